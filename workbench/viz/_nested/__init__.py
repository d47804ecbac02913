"""The nested view: which transforms ran, and what each did with an operator."""

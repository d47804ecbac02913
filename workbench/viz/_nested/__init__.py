"""The nested view: which transforms ran, and what each of them did with an operator."""

"""The tape view: a function's graph beside its source, stepped through forward and backward."""

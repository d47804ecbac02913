"""Guards: a trace of a function is valid while all that the function captures stays the same."""

"""Forward mode, reverse mode and batching, on flat lists of values and on graphs."""

"""The view of what `jit` made of a function."""

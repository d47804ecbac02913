"""The compiled view: the graphs and kernels that `jit` makes of a function."""

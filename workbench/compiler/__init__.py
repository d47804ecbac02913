"""jit: staging, passes, and the plans that run a whole graph in compiled code."""

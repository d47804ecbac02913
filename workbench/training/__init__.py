"""Training: the state of a run, one step of it, the loop, and checkpoints."""

"""The forward, reverse and batch interpreters, and the transforms that run them."""

"""Checkpoints: `nodes` turns a tree into nodes and back, and `file` keeps those on disk."""

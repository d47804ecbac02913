"""Checkpoints: `storing` turns a tree into nodes, `file` keeps them, and `restoring` reads them."""

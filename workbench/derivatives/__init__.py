"""Backends, and the calls that give a derivative at a point."""

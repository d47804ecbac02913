"""The examples in the API reference run in the modules whose docstrings they come from."""

collect_ignore = ["api"]

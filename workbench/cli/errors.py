"""The error that the command prints in one line, in place of a traceback."""


class CommandError(Exception):
    """Its message says what happened, and then what to do."""

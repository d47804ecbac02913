"""What the command says in one line, in place of a traceback."""


class CommandError(Exception):
    """What happened, and then what to do."""


def how_to_install(extra: str) -> str:
    # The package is in no registry, where its name could fetch a stranger's.
    return f'In a clone of Workbench, run: pip install ".[{extra}]"'

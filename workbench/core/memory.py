"""How much memory there is, so that work which cannot fit is refused before the system ends it."""

from __future__ import annotations

import contextlib
from pathlib import Path

from workbench.core.errors import TooLargeError

#: A tape or a graph checks the memory whenever it has grown by about this many bytes.
BYTES_PER_CHECK = 2**26
_USABLE_SHARE = 0.9


def machine_memory() -> float:
    """The bytes that the machine has, or the container if that has fewer."""
    import psutil  # Few programs come here, and it would slow the import of all.

    limits = [psutil.virtual_memory().total]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return min(limits)


def check_room(what: str, operators: int) -> None:
    """Raise if the process has nearly filled the memory, while `what` is still growing."""
    import psutil

    used, memory = psutil.Process().memory_info().rss, machine_memory()
    if used > _USABLE_SHARE * memory:
        raise TooLargeError(
            f"{what} has {operators:,} operators so far, and this process holds {used / 1e9:,.1f} "
            f"GB of the {memory / 1e9:,.1f} GB that there are.",
            "Check that the loop ends. Write a long one with wb.scan or wb.while_loop, or keep "
            "less of it with wb.checkpointed.",
        )

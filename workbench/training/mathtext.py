"""Makes it safe to lay out Matplotlib figures in several threads at once.

Matplotlib has one parser for all formulas, such as the labels of a log axis. It holds a lock while
it draws a figure, but not in ``tight_layout``, so two runs that plot corrupt the parser's state.
Those calls are in users' callbacks, so the lock has to go around the parser itself.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

_LOCK = threading.RLock()


def lock_parser() -> None:
    """Let one thread at a time parse a formula, if Matplotlib has been imported."""
    if "matplotlib" in sys.modules:
        _wrap_parser()


@functools.cache
def _wrap_parser() -> None:
    from matplotlib.mathtext import MathTextParser

    parse = MathTextParser.parse

    @functools.wraps(parse)
    def locked(*args: Any, **options: Any) -> Any:
        with _LOCK:
            return parse(*args, **options)

    MathTextParser.parse = locked  # type: ignore[method-assign]

"""Makes Python's garbage collector run less often while a graph is traced and planned.

A long graph is millions of small objects, none of them garbage. At its usual thresholds the
collector would go through them again and again, which takes a third of the time.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_THRESHOLDS = (200_000, 1000, 1000)


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    before = gc.get_threshold()
    if before == _THRESHOLDS or not before[0]:  # Another trace has set them, or it is off.
        yield
        return
    try:
        gc.set_threshold(*_THRESHOLDS)
        yield
    finally:
        gc.set_threshold(*before)

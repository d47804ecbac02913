"""Places the intermediate buffers in one block of memory, the arena.

Two buffers may share memory if the last use of one comes before the first use of the other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from workbench.compiler.program import Branch, Buffer, Item, Loop

ALIGNMENT = 64  # a cache line
_PAGE, _STAGGER = 4096, 5 * ALIGNMENT


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class _Lifetimes:
    """The first and the last item, by number, that needs each buffer of the arena."""

    def __init__(self) -> None:
        self.spans: dict[Buffer, list[int]] = {}
        self.now = 0

    def visit(self, items: Sequence[Item]) -> set[Buffer]:
        """Record the uses in these items, and give the buffers that they use."""
        used: set[Buffer] = set()
        for item in items:
            self.now += 1
            start = self.now
            own = [x.buffer.home or x.buffer for x in item.views if x.buffer.is_scratch]
            for buffer in own:
                self.spans.setdefault(buffer, [start, start])[1] = start
            used.update(own)
            if type(item) in (Loop, Branch):
                inner = set(own).union(*map(self.visit, item.bodies))
                # What was made before a loop and is used in it is needed in every iteration.
                for buffer in inner if type(item) is Loop else ():
                    if self.spans[buffer][0] <= start:
                        self.spans[buffer][1] = self.now
                used |= inner
        return used


def size_class(buffer: Buffer) -> int:
    """A buffer's size, rounded up by at most an eighth so that similar ones can share a place."""
    unit = max(ALIGNMENT, 1 << max(buffer.nbytes.bit_length() - 4, 0))
    return -(-buffer.nbytes // unit) * unit


def assign(items: Sequence[Item]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset in the arena, and the arena's size."""
    lifetimes = _Lifetimes()
    lifetimes.visit(items)
    starting, ending = defaultdict(list), defaultdict(list)
    for buffer, (first, last) in lifetimes.spans.items():
        sized = buffer, size_class(buffer)
        starting[first].append(sized)
        ending[last].append(sized)
    offsets, size = {}, 0
    free: dict[int, list[int]] = defaultdict(list)
    for moment in range(lifetimes.now + 1):
        for buffer, nbytes in starting[moment]:
            # The last place to be freed is the likeliest to be in cache.
            if places := free[nbytes]:
                offsets[buffer] = places.pop()
            else:
                # Arrays that are read side by side should not all start in one set of the cache.
                offsets[buffer], size = size, size + nbytes + _STAGGER * (nbytes % _PAGE == 0)
        for buffer, nbytes in ending[moment]:
            free[nbytes].append(offsets[buffer])
    return offsets, size

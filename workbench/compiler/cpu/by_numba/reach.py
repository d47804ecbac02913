"""The search that turns nested sets into a sparsity pattern: see `derivatives/sparse/sets.py`."""

from __future__ import annotations

import numpy as np

from workbench.compiler.cpu.by_numba.intrinsics import integers, pointers


def flatten_sets(views: int, args: int) -> int:
    """Replace the members of sets, in the given order, by the leaves that they reach.

    The members of set s are ``members[first[s]:last[s]]``, and new lists go behind the `used` ones.
    Without `always`, a set stays as it is while its longest path is short beside its size, of which
    `sizes` has a lower bound. It gives the position at which it ended or ran out of room.
    """
    Set, Place = np.int32, np.int64
    order, members, marks, stack, sizes, paths, first, last, used = pointers(
        views, (Set, Set, Set, Set, Set, Place, Place, Place, Place)
    )
    start, stop, leaves, room, always = integers(args, 5)
    for position in range(start, stop):
        whole, size, path = order[np.int64(position)], 0, 0
        for k in range(first[whole], last[whole]):
            size, path = max(size, sizes[members[k]]), max(path, paths[members[k]])
        sizes[whole], paths[whole] = size, path + last[whole] - first[whole]
        if not always and paths[whole] <= 2 * size + 16:
            continue
        if used[0] + leaves > room:
            return position
        end, height = used[0], 1
        stack[0] = marks[whole] = whole
        while height:
            height -= 1
            part = stack[height]
            for k in range(first[part], last[part]):
                member = members[k]
                if marks[member] == whole:
                    continue
                marks[member] = whole
                if member < leaves:
                    members[end] = member
                    end += 1
                else:
                    stack[height] = member
                    height += 1
        sizes[whole] = paths[whole] = end - used[0]
        first[whole], last[whole], used[0] = used[0], end, end
    return stop

"""The loop that runs a table, and the kernels that make its loops and branches.

`abi` describes tables, frames and kernels. Every address here is a plain integer.
"""

from __future__ import annotations

import numpy as np

from workbench.compiler.cpu import abi
from workbench.compiler.cpu.abi import JUMP, NEXT, STOP
from workbench.compiler.cpu.by_numba.intrinsics import call_kernel, pointers, read, ticks, words

# In CPython, a tuple's length and an array's data pointer come right after the object's header.
_OBJECT_HEADER, _TUPLE_ITEMS = object.__basicsize__, tuple.__basicsize__


def walk(table: int, frame: int, arrays: int, start: int) -> int:
    """Call the kernel of each row, from the row at `start`, or from the first if that is 0.

    `arrays` is the `id` of the tuple of arguments and results. It is 0 for the body of a `fork`,
    whose slots are filled already, and which never pauses.

    Returns 0 at the end of the table, the position of a row whose kernel stopped, or, after a
    pause, minus the position at which to go on.
    """
    header, word, slots = read(table, abi.TableHeader), words(table), words(frame)
    views = frame + 8 * header.slots
    addresses, counters = words(views), words(views + 8 * header.max_views)
    if arrays and not start:
        for k in range(words(arrays + _OBJECT_HEADER)[0]):
            array = words(arrays + _TUPLE_ITEMS)[k]
            slots[abi.FIRST_EXTERNAL_SLOT + k] = words(array + _OBJECT_HEADER)[0]

    position, spent = start or abi.FIRST_ROW, 0
    while position < header.length:
        if spent > abi.PAUSE_INTERVAL and arrays:
            return -position
        row = read(table + 8 * position, abi.RowHeader)
        spent += row.cost
        began = ticks() if header.timed else 0

        locations = position + abi.ROW_HEADER
        loops = locations + 2 * row.views
        args = table + 8 * (loops + row.loops * (1 + row.views))
        for v in range(row.views):
            addresses[v] = slots[word[locations + 2 * v]] + word[locations + 2 * v + 1]
        for axis in range(row.loops):
            counters[axis] = 0

        while True:
            status = call_kernel(row.kernel, (views, args))
            # Advance the innermost outer loop. One that ends rewinds, and the next one advances.
            axis = row.loops - 1
            while axis >= 0:
                loop = loops + axis * (1 + row.views)
                counters[axis] += 1
                moves = 1 if counters[axis] < word[loop] else 1 - word[loop]
                for v in range(row.views):
                    addresses[v] += moves * word[loop + 1 + v]
                if moves == 1:
                    break
                counters[axis] = 0
                axis -= 1
            if axis < 0 or status != NEXT:
                break

        if header.timed:
            word[position + abi.TICKS] += ticks() - began
        if status > JUMP:
            spent += row.cost * (status // abi.ITERATION)
            status %= abi.ITERATION
        if status == NEXT:
            position += row.length
        elif status == JUMP:
            position = row.target
        else:
            return position
    return 0


def python(views: int, args: int) -> int:
    """Stands for a step that has no kernel. Python does it, and goes on from the next row."""
    return STOP


def jump_unless(views: int, args: int) -> int:
    (condition,) = pointers(views, (np.bool_,))
    return NEXT if condition[0] else JUMP


def jump_if(views: int, args: int) -> int:
    (condition,) = pointers(views, (np.bool_,))
    return JUMP if condition[0] else NEXT


def enter_loop(views: int, args: int) -> int:
    """Fill a loop's slots, or jump over it. It stops if Python must first make its stacks grow.

    The views are those slots, the number of iterations, and where the cursors start. The arguments
    are the number of stacks, that of cursors, and by how much each start moves for each iteration
    after the first.
    """
    slots, count = words(words(views)[0]), words(words(views)[1])[0]
    slots[abi.LEFT] = count
    if words(args)[0] and count > slots[abi.CAPACITY]:
        return STOP
    for k in range(words(args)[1]):
        slots[abi.FIRST_CURSOR + k] = words(views)[2 + k] + (count - 1) * words(args)[2 + k]
    return NEXT if count else JUMP


def repeat_loop(views: int, args: int) -> int:
    """End some iterations. The arguments are their number, that of the cursors, and the strides."""
    slots, done = words(words(views)[0]), words(args)[0]
    for k in range(words(args)[1]):
        slots[abi.FIRST_CURSOR + k] += done * words(args)[2 + k]
    slots[abi.LEFT] -= done
    return JUMP if slots[abi.LEFT] > 0 else NEXT

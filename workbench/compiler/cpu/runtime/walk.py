"""The loop that runs a table, and the kernels that make its loops and branches."""

from __future__ import annotations

from workbench.compiler.cpu import abi
from workbench.compiler.cpu.abi import JUMP, NEXT, STOP
from workbench.compiler.cpu.ir import BOOL, WORD, Code, Function, Lanes, Pointer, Variable, where

# In CPython, a tuple's length and an array's data pointer come right after the object's header.
_OBJECT_HEADER, _TUPLE_ITEMS = object.__basicsize__, tuple.__basicsize__


def _walk(code: Code) -> None:
    """``walk(table, frame, arrays, start)`` calls the kernel of each row, from that at `start`.

    `start` is 0 for the first row. `arrays` is the `id` of the tuple of arguments and results. It
    is 0 for the body of a `fork`, whose slots are filled already, and which never pauses.

    It returns 0 at the end of the table, the position of a row whose kernel stopped, or, after a
    pause, minus the position at which to go on.
    """
    table, slots = map(code.pointer, code.parameters[:2])
    arrays, start = code.parameters[2:]
    header = abi.TableHeader._make(table[i] for i in range(abi.FIRST_ROW))
    views = slots + header.slots
    is_new = (arrays != 0) & (start == 0)
    with code.when(is_new), code.loop(code.pointer(arrays + _OBJECT_HEADER)[0]) as k:
        array = code.pointer(arrays + _TUPLE_ITEMS)[k]
        slots[abi.FIRST_EXTERNAL_SLOT + k] = code.pointer(array + _OBJECT_HEADER)[0]

    position, spent = Variable(where(start != 0, start, abi.FIRST_ROW)), Variable(code.word(0))
    with code.loop_while(lambda: position.get() < header.length):
        here, began = position.get(), Variable(code.word(0))
        code.finish_if((spent.get() > abi.PAUSE_INTERVAL) & (arrays != 0), -here)
        row = abi.RowHeader._make(table[here + i] for i in range(abi.ROW_HEADER))
        with code.when(code.word(header.timed)):
            began.set(code.ticks())
        locations = table + (here + abi.ROW_HEADER)
        with code.loop(row.views) as v:
            views[v] = slots[locations[2 * v]] + locations[2 * v + 1]
        status = _call(code, row, views, views + header.max_views, locations + 2 * row.views)
        with code.when(code.word(header.timed)):
            table[here + abi.TICKS] += code.ticks() - began.get()
        iterations, status = status / abi.ITERATION, status & (abi.ITERATION - 1)
        spent.set(spent.get() + (1 + iterations) * row.cost)
        code.finish_if(status == STOP, here)
        position.set(where(status == NEXT, here + row.length, row.target))
    code.status = 0


def _call(
    code: Code, row: abi.RowHeader, views: Pointer, counters: Pointer, loops: Pointer
) -> Lanes:
    """Call a row's kernel once for each iteration of its outer loops, and give the last status."""
    kernel, args = code.word(row.kernel), loops + row.loops * (1 + row.views)
    status = Variable(code.call(kernel, views, args))
    with code.loop(row.loops) as i:
        counters[i] = 0
    axis = Variable(code.word(row.loops - 1))
    # Advance the innermost outer loop. One that ends rewinds, and the next one advances.
    with code.loop_while(lambda: (axis.get() >= 0) & (status.get() == NEXT)):
        i = axis.get()
        loop, count = loops + i * (1 + row.views), counters[i] + 1
        goes_on = count < loop[0]
        counters[i], moves = where(goes_on, count, 0), where(goes_on, 1, 1 - count)
        with code.loop(row.views) as v:
            views[v] += moves * loop[1 + v]
        axis.set(where(goes_on, row.loops - 1, i - 1))
        with code.when(goes_on):
            status.set(code.call(kernel, views, args))
    return status.get()


def _stop(code: Code) -> None:
    code.status = STOP


def _jump(code: Code, if_true: int, if_false: int) -> None:
    code.status = where(code.view(0, BOOL)[0], code.word(if_true), if_false)


def _enter_loop(code: Code) -> None:
    """Fill a loop's slots, or jump over it. It stops if Python must first make its stacks grow.

    The views are those slots, the number of iterations, and where the cursors start. The arguments
    are the number of stacks, that of cursors, and by how much each start moves for each iteration
    after the first.
    """
    slots, count = code.view(0, WORD), code.view(1, WORD)[0]
    slots[abi.LEFT] = count
    code.finish_if((code.args[0] != 0) & (count > slots[abi.CAPACITY]))
    with code.loop(code.args[1]) as k:
        slots[abi.FIRST_CURSOR + k] = code.views[2 + k] + (count - 1) * code.args[2 + k]
    code.status = where(count != 0, code.word(NEXT), JUMP)


def _repeat_loop(code: Code) -> None:
    """End some iterations. The arguments are their number, that of the cursors, and the strides."""
    slots, done = code.view(0, WORD), code.args[0]
    with code.loop(code.args[1]) as k:
        slots[abi.FIRST_CURSOR + k] += done * code.args[2 + k]
    slots[abi.LEFT] -= done
    code.status = where(slots[abi.LEFT] > 0, code.word(JUMP), NEXT)


WALK = Function(_walk, words=4)
#: Stands for a step that has no kernel. Python does it, and goes on from the next row.
PYTHON = Function(_stop)
JUMP_IF, JUMP_UNLESS = Function(_jump, (JUMP, NEXT)), Function(_jump, (NEXT, JUMP))
ENTER_LOOP, REPEAT_LOOP = Function(_enter_loop), Function(_repeat_loop)

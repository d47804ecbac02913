"""Gathers and scatters of rows, and the checks of indices and of a path's answers."""

from __future__ import annotations

import numpy as np

from workbench.compiler.cpu.ir import BOOL, WORD, Code, Function, Lanes, where
from workbench.compiler.cpu.routines.routine import Array, Routine, joined, shared, vectors
from workbench.compiler.emitter import Emitter, constant
from workbench.compiler.loops import LANES
from workbench.compiler.program import View
from workbench.core.node import Node
from workbench.core.values import is_inexact
from workbench.ops import index

#: So many known row numbers are kept in 32 bits. They would fill as much cache as the result.
_MANY_ROWS = 2**18
#: Threads add into copies of an array only if the updates have so many times its size.
_UPDATES_PER_ELEMENT = 6


def _cost(width: int, dtype: np.dtype) -> float:
    return 1 + 0.06 * width * dtype.itemsize


def _row(code: Code, rows: Array, i: Lanes, x: Array) -> Array:
    """The row of `x` that ``rows[i]`` names."""
    number = rows[i].astype(WORD)
    code.finish_if(number.view(np.uint64) >= x.shape[1])
    return x[0, number]


def _write_take(code: Code, out: Array, rows: Array, x: Array, is_narrow: bool) -> None:
    with code.loop(out.shape[0]) as i:
        row = _row(code, rows, i, x)
        for j, width in [(0, 1)] if is_narrow else vectors(code, out.shape[1]):
            out.store(row.load(width, j), i, j)


def take(emitter: Emitter, node: Node, x: View, rows: View) -> View:
    (result,), known = node.results, node.operands[1].constant
    if rows.size >= _MANY_ROWS and known is not None and x.shape[0] < 2**31:
        rows = constant(known.astype(np.int32))
    x, rows = joined(emitter, x, 1, len(x.shape)), joined(emitter, rows, len(rows.shape))
    (count,), (length, width) = rows.shape, x.shape
    if x.strides[1] > 1 and 4 * count >= length:  # Then one pass over all of it is quicker.
        x = emitter.copy(x)
    out = emitter.new(result.shape, result.dtype)
    routine = Routine(_write_take, _cost(width, x.dtype), (width == 1,), stops_to_raise=True)
    views = out.restrided((count, width), 0, (width, 1)), rows, shared(x, count)
    emitter.emit("take", views, routine=routine)
    return out


def _write_scatter(
    code: Code, x: Array, rows: Array, updates: Array, is_narrow: bool, adds: bool
) -> None:
    with code.loop(updates.shape[0]) as i:
        row = _row(code, rows, i, x)
        for j, width in [(0, 1)] if is_narrow else vectors(code, updates.shape[1]):
            update = updates.load(width, i, j)
            row.store(row.load(width, j) + update if adds else update, j)


def scatter(emitter: Emitter, node: Node, x: View, rows: View, updates: View) -> None:
    if not updates.size:
        return
    count, width, adds = rows.size, x.row.size, node.op is index.scatter_add
    updates = joined(emitter, updates, len(rows.shape), len(updates.shape))
    may_cut = adds and is_inexact(x) and updates.size >= _UPDATES_PER_ELEMENT * x.size
    routine = Routine(
        _write_scatter, _cost(width, x.dtype), (width == 1, adds), may_cut, stops_to_raise=True
    )
    views = (
        shared(joined(emitter, x, 1, len(x.shape)), count),
        joined(emitter, rows, len(rows.shape)),
        updates,
    )
    emitter.emit(node.op.name, views, routine=routine, accumulates=True)


def _write_check(code: Code, out: Array, x: Array, is_index: bool) -> None:
    low, high = code.argument(), code.argument()
    for i, width in vectors(code, out.shape[0]):
        given = x.load(width, i)
        number = given.astype(WORD)
        is_bad = (number < low.repeated(width)) | (number > high.repeated(width))
        if given.dtype.kind == "f":
            is_bad |= (number.astype(given.dtype) != given) | (abs(given) >= 2.0**63)
        elif given.dtype == np.uint64:
            is_bad |= number < 0
        code.finish_if(is_bad.any())
        out.store(where(number < 0, number - low.repeated(width), number) if is_index else given, i)


def check(emitter: Emitter, node: Node, x: View) -> View:
    """For `check_index` and `check_bounds`."""
    params, is_index = node.params, node.op is index.check_index
    bounds = (-params["size"], params["size"] - 1) if is_index else (params["low"], params["high"])
    out = emitter.new(x.shape, node.results[0].dtype)
    views = out.restrided((x.size,), 0, (1,)), joined(emitter, x, len(x.shape))
    routine = Routine(_write_check, 0.4, (is_index,), LANES, stops_to_raise=True)
    emitter.emit(node.op.name, views, routine=routine, arguments=bounds)
    return out


def _write_guard(code: Code) -> None:
    x, answer = (code.view(k, np.dtype(np.uint8)) for k in (2, 3))
    with code.loop(code.argument()) as i:
        code.finish_if(x[i] != answer[i])
    code.view(0, BOOL)[0] = True


#: Stops unless its last two views have the same bytes, whose number is its argument.
GUARD = Function(_write_guard)

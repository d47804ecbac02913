"""The kernels that are no maps or folds: gathers, scatters, running sums, positions and checks.

In each, `out` is written and `T` is the dtype of the numbers. One that meets a bad index sets
``failed[0]`` and stays inside its arrays, so that the plan can go on and look just once.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from workbench.compiler.cuda.launch import THREADS, Launch, launch
from workbench.compiler.cuda.scalars import Scalars, type_name
from workbench.compiler.program import Step, View

#: A line of up to so many numbers is one thread's work, and so is any if there are so many lines.
_SHORT_LINE, _MANY_LINES = 128, 16_384
_EACH = "for i in range(cuda.grid(1), {work}, cuda.gridsize(1)):"

_TAKE = """
    row = rows[i // {width}]
    if row < 0 or row >= {length}:
        failed[0] = True
        out[i] = T(0)
    else:
        out[i] = xs[{back} + row * {stride} + i % {width}]
"""

# `order` sorts the rows stably. The thread at the start of a run of equal rows does the whole run,
# so updates arrive in the order that they have on the CPU, and need no atomics.
_SCATTER = """
    place, column = i // {width}, i % {width}
    row = rows[order[place]]
    if row < 0 or row >= {length}:
        failed[0] = True
    elif place == 0 or rows[order[place - 1]] != row:
        total = out[row * {width} + column]
        while place < {count} and rows[order[place]] == row:
            x = xs[order[place] * {width} + column]
            total = {update}
            place += 1
        out[row * {width} + column] = total
"""

_CHECK_INDEX = """
    x = xs[i]
    row = np.int64(x)
    if T(row) != x or (row < 0) != (x < T(0)) or row < -{size} or row >= {size}:
        failed[0] = True
        row = 0
    out[i] = row + {size} if row < 0 else row
"""

_CHECK_BOUNDS = """
    if xs[i] < T({low}) or xs[i] > T({high}):
        failed[0] = True
    out[i] = xs[i]
"""

_FIRST = "    first = i // {after} * {length} * {after} + i % {after}"
_CUMSUM = """
    total = T(0)
    for j in range({length}):
        total = T(total + xs[first + j * {after}])
        out[first + j * {after}] = total
"""

_POSITION = """
    best, place = xs[first], 0
    for j in range(1, {length}):
        x = xs[first + j * {after}]
        if best == best and (x {beats} best or x != x):
            best, place = x, j
    out[i] = place
"""

# A block has a whole line, and each of its threads a stretch of that.
_STRETCHES = """
shared = cuda.shared.array({threads}, {shared})
thread = cuda.threadIdx.x
stretch = ({length} + cuda.blockDim.x - 1) // cuda.blockDim.x
start, stop = thread * stretch, min((thread + 1) * stretch, {length})
for i in range(cuda.blockIdx.x, {lines}, cuda.gridDim.x):"""

_LONG_CUMSUM = """
    total = T(0)
    for j in range(start, stop):
        total = T(total + xs[first + j * {after}])
    shared[thread] = total
    cuda.syncthreads()
    total = T(0)
    for earlier in range(thread):
        total = T(total + shared[earlier])
    cuda.syncthreads()
    for j in range(start, stop):
        total = T(total + xs[first + j * {after}])
        out[first + j * {after}] = total
"""

_LONG_POSITION = """
    best, place = xs[first], 0
    for j in range(start, stop):
        x = xs[first + j * {after}]
        if best == best and (x {beats} best or x != x):
            best, place = x, j
    shared[thread] = place
    cuda.syncthreads()
    if thread == 0:
        for other in range(1, cuda.blockDim.x):
            x = xs[first + shared[other] * {after}]
            if best == best and (x {beats} best or x != x):
                best, place = x, shared[other]
        out[i] = place
    cuda.syncthreads()
"""

_CONVOLVE = """
    row, end = i // {width}, i % {width} + {skipped}
    total = T(0)
    for j in range(max(0, end - {length} + 1), min({taps}, end + 1)):
        total = T(total + xs[row * {length} + end - j] * ys[row * {taps} + j])
    out[i] = total
"""

# As in NumPy's order, NaN comes after every number.
_SEARCH = """
    first, y = i // {width} * {length}, ys[i]
    low, high = 0, {length}
    while low < high:
        middle = (low + high) // 2
        x = xs[first + middle]
        if {is_before}:
            low = middle + 1
        else:
            high = middle
    out[i] = low
"""
_IS_BEFORE = {"left": "x < y or (y != y and x == x)", "right": "x <= y or y != y"}


def _written(step: Step, names: str, text: str, work: int, *more: View, **fields: Any) -> Launch:
    pointers = dict(zip(names.split(), (*step.views, *more), strict=True))
    text = re.sub(r"\bT\b", type_name(pointers["xs"].dtype), text.format(work=work, **fields))
    return launch([step], pointers, text.strip().splitlines(), work, Scalars())


def _along_lines(step: Step) -> Launch:
    before, length, after = step.arguments
    lines, sums = before * after, step.kind == "cumsum"
    fields = {"length": length, "after": after, "beats": ">" if step.kind == "argmax" else "<"}
    if length <= _SHORT_LINE or lines >= _MANY_LINES:
        text = f"{_EACH}\n{_FIRST}{_CUMSUM if sums else _POSITION}"
        return _written(step, "out xs", text, lines, **fields)
    text = f"{_STRETCHES}\n{_FIRST}{_LONG_CUMSUM if sums else _LONG_POSITION}"
    fields |= {"threads": THREADS, "shared": type_name(step.views[0].dtype), "lines": lines}
    return _written(step, "out xs", text, lines * THREADS, **fields)


def launch_of(step: Step, failed: View) -> Launch | None:
    """The launch that does `step`, or None if we have no kernel for it."""
    out, last, node = step.views[0], step.views[-1], step.node
    params = node.params if node else {}

    def each(names: str, text: str, work: int = out.size, **fields: Any) -> Launch:
        more = [failed] if "failed" in names else []
        return _written(step, names, _EACH + text, work, *more, **fields)

    fields: dict[str, Any]
    call: tuple[Any, ...] = step.kind, *step.arguments
    match call:
        case "take", _, length, width, stride:
            fields = {"length": length, "width": width, "stride": stride}
            back = max(0, -stride * (length - 1))
            return each("out rows xs failed", _TAKE, back=back, **fields)
        case "scatter" | "scatter_add", count, length, width:
            fields = {"count": count, "length": length, "width": width}
            update = "x" if step.kind == "scatter" else "T(total + x)"
            names = "out rows xs order failed"
            return each(names, _SCATTER, count * width, update=update, **fields)
        case "check_index", _, size:
            return each("out xs failed", _CHECK_INDEX, size=size)
        case "check_bounds", _, low, high:
            ends = np.iinfo(out.dtype)
            if low > ends.max or high < ends.min:  # Nothing is within these.
                low, high = 1, 0
            return each(
                "out xs failed", _CHECK_BOUNDS, low=max(low, ends.min), high=min(high, ends.max)
            )
        case "cumsum" | "argmax" | "argmin", *_:
            return _along_lines(step)
        case ("convolve",):
            fields = {"length": step.views[1].shape[-1], "taps": last.shape[-1]}
            skipped = 0 if params["full"] else last.shape[-1] - 1
            return each("out xs ys", _CONVOLVE, width=out.shape[-1], skipped=skipped, **fields)
        case ("searchsorted",):
            fields = {"length": step.views[1].shape[-1], "width": out.shape[-1]}
            return each("out xs ys", _SEARCH, is_before=_IS_BEFORE[params["side"]], **fields)
    return None

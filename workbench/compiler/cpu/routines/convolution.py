"""Direct convolution along any number of axes, as z[i] = Σⱼ f[j] x[i + j + shift].

`f` is one operand backwards: the one that is shorter along the last axis. Nothing is padded, so a
NaN reaches only the sums that it belongs to.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.compiler.cpu.ir import WORD, Code, Lanes, Variable, fma, maximum, minimum, where
from workbench.compiler.cpu.processor import lanes_of
from workbench.compiler.cpu.routines.routine import Array, Routine, shared
from workbench.compiler.emitter import Emitter, constant
from workbench.compiler.program import View, dense_strides
from workbench.core.node import Node
from workbench.core.values import is_inexact
from workbench.ops.convolve import convolve

#: A row of more than twice so many results is cut into parts, which threads can share.
_PART = 2048
#: Along each axis but the last: an index of the result, and its shift or None if it is paired.
_Places = Sequence[tuple[Lanes, Lanes | None]]


def _meeting_rows(x: Array, f: Array, places: _Places) -> Iterator[tuple[Array, Array]]:
    """The rows of both, in loops over those that meet in one row of the result."""
    if not places:
        yield x, f
        return
    (i, shift), rest = places[0], places[1:]
    if shift is None:
        yield from _meeting_rows(x[i], f[i], rest)
        return
    with x.code.loop(minimum(x.shape[0] - i - shift, f.shape[0]), maximum(-i - shift, 0)) as j:
        yield from _meeting_rows(x[i + shift + j], f[j], rest)


def _write(
    code: Code, out: Array, entries: Array, x: Array, f: Array, paired: Any, skipped: int | None
) -> None:
    """A zero in the `skipped` operand, 0 for `x` or 1 for `f`, adds nothing even times NaN."""
    sizes, shifts = ([code.argument() for _ in range(len(paired) + 1)] for _ in range(2))
    length, lanes = code.word(out.shape[1]), lanes_of(out.dtype)

    def add(total: Variable, *factors: Any) -> None:
        more = fma(factors[0], factors[1], total.get())
        total.set(more if skipped is None else where(factors[skipped] == 0, total.get(), more))

    def zero(width: int) -> Variable:
        return Variable(code.constant(0, out.dtype, width))

    with code.loop(out.shape[0]) as entry:
        number, indices = entries[entry], list[Lanes]()
        for size in reversed(sizes):
            number, indices = number / size, [number % size, *indices]
        places = [(i, None if p else s) for i, s, p in zip(indices, shifts, paired, strict=False)]
        shift, n, m = indices[-1] * length + shifts[-1], x.shape[-1], f.shape[-1]
        # Where all of f lies within x, the lanes are results.
        low, high, width = maximum(-shift, 0), minimum(n - m + 1 - shift, length), 4 * lanes
        low = where(high - low < width, length, low)
        high = maximum(high, low)
        with code.loop(high, low, step=width) as start:
            i, total = minimum(start, high - width), zero(width)
            for row, taps in _meeting_rows(x[0], f[0], places):
                with code.loop(m) as j:
                    add(total, row.load(width, i + shift + j), taps[j].repeated(width))
            out.store(total.get(), entry, i)
        # Elsewhere they are terms of one result.
        with code.loop(length - (high - low)) as k:
            i, totals = where(k < low, k, k + high - low), {w: zero(w) for w in (width, lanes, 1)}
            for row, taps in _meeting_rows(x[0], f[0], places):
                first, stop = maximum(-i - shift, 0), minimum(n - i - shift, m)
                for step, total in totals.items():
                    end = first + (maximum(stop - first, 0) & -step)
                    with code.loop(end, first, step) as j:
                        add(total, row.load(step, i + shift + j), taps.load(step, j))
                    first = end
            parts = (total.get().lane(k) for w, total in totals.items() for k in range(w))
            out[entry, i] = functools.reduce(operator.add, parts)


def direct(emitter: Emitter, node: Node, x: View, y: View) -> View | None:
    """For `convolve`, and for `convolve_nd` by any method but the FFT."""
    (result,), method = node.results, node.params.get("method")
    if method == "fft" or not (is_inexact(x) and x.size and y.size and x.shape):
        return None
    if node.op is convolve:
        start = 0 if node.params["full"] else y.shape[-1] - 1
        window = [*[None] * (len(x.shape) - 1), range(start, start + result.shape[-1])]
    else:
        window = list(node.params["window"])
    if window[-1] is None:
        x, y = (each.restrided((*each.shape, 1), 0, (*each.strides, 1)) for each in (x, y))
        window.append(range(1))
    swaps = x.shape[-1] < y.shape[-1]
    x, y = (y, x) if swaps else (x, y)
    parts = list(zip(y.shape, window, strict=True))
    f = y.part(tuple(range(m)[:: 1 if part is None else -1] for m, part in parts))
    shifts = [0 if part is None else part.start - m + 1 for m, part in parts]
    *leading, length = (m if part is None else len(part) for m, part in parts)
    cuts = max(1, length // _PART)
    count, width = math.prod(leading) * cuts, -(-length // cuts)
    out = emitter.new((count, width), x.dtype)
    terms = math.prod(
        min(n, m) for n, (m, part) in zip(x.shape, parts, strict=True) if part is not None
    )
    paired, skipped = tuple(part is None for part in window[:-1]), int(not swaps)
    constants = paired, skipped if method == "nonzero" else None
    routine = Routine(_write, 20 + 0.015 * width * terms * x.dtype.itemsize, constants)
    operands = (
        shared(each if each.strides[-1] == 1 else emitter.copy(each), count) for each in (x, f)
    )
    views = out, constant(np.arange(count, dtype=WORD)), *operands
    emitter.emit("convolve", views, routine=routine, arguments=(*leading, cuts, *shifts))
    strides = dense_strides((*leading, cuts * width))
    return out.restrided(result.shape, 0, strides[: len(result.shape)])

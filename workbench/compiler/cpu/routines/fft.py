"""The fast Fourier transform along one axis, by Stockham's method, of several signals at once.

Each lane holds a signal. They are copied to a workspace that has the real and imaginary parts
apart, and go through one pass for each factor of their length, back and forth between two halves
of it. A real signal of even length is transformed as a complex one of half the length.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.cpu.complex_lanes import ComplexLanes
from workbench.compiler.cpu.ir import Code, Lanes, Pointer, fma
from workbench.compiler.cpu.processor import lanes_of
from workbench.compiler.cpu.routines.routine import (
    Array,
    Count,
    Panel,
    Routine,
    by_panels,
    joined,
    panels,
    shared,
    workspace,
)
from workbench.compiler.emitter import Emitter, constant
from workbench.compiler.program import View
from workbench.core.node import Node
from workbench.core.values import complex_dtype, real_dtype
from workbench.ops import fourier

_RADICES = (4, 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)
#: Signals share a workspace only while a half of it has at most so many bytes.
_MOST_BYTES = 2**19
#: The numbers between the workspace's parts, which keep them out of each other's sets in the cache.
_GAP = 48


class _Transform(NamedTuple):
    n: int
    is_real: bool
    #: That of the exponent: -1 forward, and 1 for the inverse.
    sign: int
    scale: float
    #: The number of signals in the workspace.
    width: int

    @property
    def is_halved(self) -> bool:
        return self.is_real and self.n % 2 == 0

    @property
    def length(self) -> int:
        """Of the complex transform."""
        return self.n // 2 if self.is_halved else self.n


def radices(n: int) -> list[int] | None:
    """The factors of n, one for each pass, or None if one is too large."""
    found = []
    for radix in _RADICES:
        while n % radix == 0:
            found.append(radix)
            n //= radix
    return found if n == 1 else None


@functools.lru_cache(maxsize=4)
def _roots(n: int, sign: int, dtype: np.dtype) -> np.ndarray:
    """exp(± 2πi k / n), which is exact at quarter turns."""
    quarters, rest = np.divmod(4 * np.arange(n), n)
    turns = np.array([1, sign * 1j, -1, -sign * 1j])[quarters]
    return (turns * np.exp(sign * 0.5j * np.pi * rest / n)).astype(dtype)


class _Signals:
    """One half of the workspace."""

    def __init__(self, start: Pointer, length: int, width: int) -> None:
        self._parts, self._width = (start, start + (length * width + _GAP)), width

    def load(self, place: Count, width: int) -> ComplexLanes:
        return ComplexLanes(*((part + place).load(width) for part in self._parts))

    def store(self, place: Count, z: ComplexLanes) -> None:
        for part, lanes in zip(self._parts, (z.real, z.imag), strict=True):
            (part + place).store(lanes)

    def __getitem__(self, k: Count) -> ComplexLanes:
        return self.load(k * self._width, self._width)

    def __setitem__(self, k: Count, z: ComplexLanes) -> None:
        self.store(k * self._width, z)


def _quarter_turn(z: ComplexLanes, sign: int) -> ComplexLanes:
    return ComplexLanes(-z.imag, z.real) if sign > 0 else ComplexLanes(z.imag, -z.real)


def _turned(z: ComplexLanes, root: ComplexLanes) -> ComplexLanes:
    c, s = root.real, root.imag
    return ComplexLanes(fma(z.real, c, -(z.imag * s)), fma(z.imag, c, z.real * s))


def _butterfly(x: Sequence[ComplexLanes], sign: int) -> list[ComplexLanes]:
    """The transform of a few numbers."""
    if (n := len(x)) == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if n == 4:
        (a, b), (c, d) = _butterfly(x[::2], sign), _butterfly(x[1::2], sign)
        d = _quarter_turn(d, sign)
        return [a + c, b + d, a - c, b - d]

    def combined(start: Any, terms: list[ComplexLanes], weights: np.ndarray) -> ComplexLanes:
        for z, weight in zip(terms, weights.tolist(), strict=True):
            start = ComplexLanes(fma(z.real, weight, start.real), fma(z.imag, weight, start.imag))
        return start

    # For an odd n, opposite numbers share a cosine, and have opposite sines.
    half, roots = np.arange(1, n // 2 + 1), _roots(n, 1, np.dtype(complex))
    pairs = list(zip(x[1 : n // 2 + 1], x[::-1], strict=False))
    sums, gaps = [a + b for a, b in pairs], [a - b for a, b in pairs]
    result = [sum(sums, x[0])] * n
    for k in half:
        even = combined(x[0], sums, roots[half * k % n].real)
        odd = _quarter_turn(combined(x[0].like(0), gaps, roots[half * k % n].imag), sign)
        result[k], result[n - k] = even + odd, even - odd
    return result


def _passes(code: Code, halves: list[_Signals], roots: Array, how: _Transform) -> _Signals:
    """Transform the first half, and give the half that then has the result.

    After some passes there are `stride` interleaved transforms, each `left` long, still to do.
    """
    left, stride = how.length, 1
    for radix in radices(how.length) or ():
        (old, new), halves, left = halves, halves[::-1], left // radix
        run = stride * how.width
        width = math.gcd(run, lanes_of(roots.dtype))
        with code.loop(left) as p:
            step = p * (stride * how.n // how.length)
            turns = [roots[k * step].repeated(width) for k in range(1, radix) if left > 1]
            with code.loop(run, step=width) as q:
                given = [old.load(q + run * p + run * j * left, width) for j in range(radix)]
                for k, z in enumerate(_butterfly(given, how.sign)):
                    z = _turned(z, turns[k - 1]) if k and turns else z
                    new.store(q + run * radix * p + run * k, z)
        stride *= radix
    return halves[0]


def _untangled(a: ComplexLanes, b: ComplexLanes, root: Any, sign: int) -> list[ComplexLanes]:
    """Between entries k and n/2 - k of a real signal's spectrum and of its complex half's.

    Their sum and difference are the transforms of the even and of the odd samples.
    """
    even, odd = a + b.conjugate(), a - b.conjugate()
    odd = _quarter_turn(_turned(odd, root.repeated(a.width)), sign)
    return [even + odd, (even - odd).conjugate()]


def _load(code: Code, z: _Signals, x: Panel, roots: Array, how: _Transform, dtype: Any) -> None:
    half = how.n // 2
    if not how.is_real or how.sign < 0:
        with code.loop(how.length) as j:
            z[j] = ComplexLanes(x[2 * j], x[2 * j + 1]) if how.is_halved else x[j].astype(dtype)
    elif how.is_halved:
        z[0] = ComplexLanes(x[0].real + x[half].real, x[0].real - x[half].real)
        with code.loop(half // 2 + 1, start=1) as k:
            z[k], z[half - k] = _untangled(x[k], x[half - k], roots[k], how.sign)
    else:
        z[0] = ComplexLanes(x[0].real, 0)
        with code.loop(half + 1, start=1) as k:
            z[k], z[how.n - k] = x[k], x[k].conjugate()


def _store(code: Code, out: Panel, z: _Signals, roots: Array, how: _Transform) -> None:
    def scaled(value: ComplexLanes, factor: float = 1) -> ComplexLanes:
        return value.each(lambda part: part * (factor * how.scale))

    half = how.n // 2
    if not how.is_real or how.sign > 0:
        with code.loop(how.length) as j:
            value: Any = scaled(z[j])
            if how.is_halved:
                out[2 * j], out[2 * j + 1] = value.real, value.imag
            else:
                out[j] = value.real if how.is_real else value
    elif how.is_halved:
        ends: list[Lanes] = [z[0].real + z[0].imag, z[0].real - z[0].imag]
        out[0], out[half] = (scaled(ComplexLanes(end, 0)) for end in ends)
        with code.loop(half // 2 + 1, start=1) as k:
            pair = _untangled(z[k], z[half - k], roots[k], how.sign)
            out[k], out[half - k] = (scaled(each, 0.5) for each in pair)
    else:
        out[0] = scaled(ComplexLanes(z[0].real, 0))
        with code.loop(half + 1, start=1) as k:
            out[k] = scaled(z[k])


def _write(code: Code, out: Array, x: Array, roots: Array, room: Array, how: _Transform) -> None:
    size = 2 * (how.length * how.width + _GAP)
    halves = [_Signals(room.start + i * size, how.length, how.width) for i in range(2)]
    with code.loop(out.shape[0]) as entry, code.loop(out.shape[2], step=how.width) as first:
        for given in panels(x[entry], first, how.width):
            _load(code, halves[0], given, roots[0], how, roots.dtype)
        result = _passes(code, halves, roots[0], how)
        for place in panels(out[entry], first, how.width):
            _store(code, place, result, roots[0], how)


def transform(emitter: Emitter, node: Node, x: View) -> View:
    """A transform along one axis, whose length has only small factors."""
    (result,), (n,) = node.results, node.params["s"]
    rank, out = len(x.shape), View.new(result.shape, result.dtype)
    axis, dtype = node.params["axes"][0] % rank, complex_dtype(x.dtype)
    views = [joined(emitter, each, axis, axis + 1, rank) for each in (out, x)]
    before, _, after = views[0].shape
    lanes = lanes_of(dtype)
    if after < min(before, lanes):  # The lanes go across the longer side.
        views = [each.with_axes([2, 1, 0]) for each in views]
    is_wide = views[0].shape[2] > lanes // 2 and n * lanes * dtype.itemsize <= _MOST_BYTES
    sign = 1 if node.op in (fourier.ifftn, fourier.irfftn) else -1
    scale = fourier.scale_of(node.op, n, node.params["norm"])
    is_real = node.op in (fourier.rfftn, fourier.irfftn)
    how = _Transform(n, is_real, sign, scale, lanes if is_wide else 1)
    roots = constant(_roots(n, how.sign, dtype))
    for part, signals in by_panels(views, how.width):
        count, _, columns = part.shape
        cost = 20 + columns * how.length * (1 + 0.03 * dtype.itemsize * math.log2(n))
        room = workspace(count, 4 * (how.length * how.width + _GAP), real_dtype(dtype))
        routine = Routine(_write, cost, (how,))
        emitter.emit("fft", (part, signals, shared(roots, count), room), routine=routine)
    return out

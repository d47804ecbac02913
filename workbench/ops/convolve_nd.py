"""Convolution along several axes: a window of z[i] = Σₖ x[k] y[i - k].

The transpose of a window of a convolution is another one, so this operator is its own derivative.
The window has a range of i for each axis, or None where the operands, which have one size there,
are paired element by element.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from workbench.core.op import CallImpl, Derivative, Op
from workbench.core.values import Spec, Value
from workbench.ops.complex_parts import conj
from workbench.ops.declare import zeros
from workbench.ops.elementwise import strong_multiply
from workbench.ops.index import add_at, assign, index
from workbench.ops.long_sums import without_drift
from workbench.ops.matrices import total
from workbench.ops.reduce import unbroadcast
from workbench.ops.shape import reshaped

Window = tuple[range | None, ...]


def _spec(x: Value, y: Value, window: Window, method: str) -> Spec:
    sizes = (n if part is None else len(part) for n, part in zip(x.shape, window, strict=True))
    return Spec(tuple(sizes), x.dtype)


def _steps(n: int, m: int, part: range | None) -> list[tuple[slice, slice, slice]]:
    """Along one axis, slices of x, y and z that meet. One step for each entry of the shortest."""
    if part is None:
        return [(slice(None),) * 3]
    if n < m:
        return [(x, y, z) for y, x, z in _steps(m, n, part)]
    steps = []
    if len(part) < m:
        for place, i in enumerate(part):
            low, high = max(0, i - m + 1), min(n, i + 1)
            backward = slice(i - low, i - high if i >= high else None, -1)
            steps.append((slice(low, high), backward, slice(place, place + 1)))
        return steps
    for j in range(m):
        low, high = max(part.start, j), min(part.stop, j + n)
        if low < high:
            reached = slice(low - part.start, high - part.start)
            steps.append((slice(low - j, high - j), slice(j, j + 1), reached))
    return steps


def _terms(x: Value, y: Value, window: Window) -> Iterator[list[tuple[slice, ...]]]:
    """The keys for ``z[c] += x[a] * y[b]``, which is summed along the axes where z[c] is short."""
    for steps in itertools.product(*map(_steps, x.shape, y.shape, window)):
        yield list(zip(*steps, strict=True))


def _by_slices(x: Value, y: Value, window: Window, z: np.ndarray, skips_zeros: bool) -> None:
    axes = list(range(z.ndim))
    for a, b, c in _terms(x, y, window):
        left, right, target = x[a], y[b], z[c]
        kept = [axis for axis in axes if target.shape[axis] > 1]
        if skips_zeros:
            target += unbroadcast(strong_multiply(left, right), target.shape)
        else:
            target += np.einsum(left, axes, right, axes, kept).reshape(target.shape)


def _by_rows(x: Value, y: Value, part: range, z: np.ndarray) -> None:
    """Along the last axis, with `x` cut or padded to just what the window reads."""
    first, n = part.start - y.shape[-1] + 1, x.shape[-1]
    x = x[..., max(first, 0) : part.stop]
    if first < 0 or part.stop > n:
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(max(-first, 0), max(part.stop - n, 0))])
    x, y = (np.broadcast_to(each, z.shape[:-1] + each.shape[-1:]) for each in (x, y))
    for row in np.ndindex(z.shape[:-1]):
        z[row] = np.convolve(x[row], y[row], "valid")


def _direct(x: Value, y: Value, window: Window, method: str) -> Value:
    z = np.zeros(*_spec(x, y, window, method))
    skips_zeros = method == "nonzero" and not np.isfinite(x).all()
    *others, last = window
    x, y = (x, y) if x.shape[-1] >= y.shape[-1] else (y, x)
    # NumPy's loop is quicker for long rows. But the padding would spread a NaN of the shorter one.
    is_rowwise = last is not None and all(
        part is None or (min(n, m) == 1 and len(part) == max(n, m))
        for n, m, part in zip(x.shape, y.shape, others, strict=False)
    )
    is_long = last is not None and y.shape[-1] > 1 and len(last) * y.shape[-1] >= 2**11
    if last and is_rowwise and is_long and not skips_zeros and np.isfinite(y).all():
        _by_rows(x, y, last, z)
    else:
        _by_slices(x, y, window, z, skips_zeros)
    return z


def fft_lengths(x: Value, y: Value, window: Window) -> dict[int, int]:
    """By axis, lengths with which what wraps around in a circular convolution misses the window."""
    return {
        axis: scipy.fft.next_fast_len(max(part.stop, n + m - 1 - part.start), x.dtype.kind == "f")
        for axis, (n, m, part) in enumerate(zip(x.shape, y.shape, window, strict=True))
        if part is not None and min(n, m) > 1
    }


def _by_fft(x: Value, y: Value, window: Window) -> Value:
    fft, is_real = scipy.fft, x.dtype.kind == "f"
    if lengths := fft_lengths(x, y, window):
        forward, back = (fft.rfftn, fft.irfftn) if is_real else (fft.fftn, fft.ifftn)
        extent = list(lengths.values()), list(lengths)
        z = back(forward(x, *extent) * forward(y, *extent), *extent)
    else:
        z = x * y
    return z[tuple(slice(part.start, part.stop) if part else slice(None) for part in window)].copy()


@np.errstate(invalid="ignore", over="ignore")  # SciPy's loops do not warn.
def _convolve(x: Value, y: Value, window: Window, method: str) -> Value:
    if not x.size or not y.size:
        return np.zeros(*_spec(x, y, window, method))
    return _by_fft(x, y, window) if method == "fft" else _direct(x, y, window, method)


def _decomposed(x: Value, y: Value, window: Window, method: str) -> Value:
    def ranges(of: Value, key: tuple[slice, ...]) -> tuple[range, ...]:
        return tuple(range(size)[part] for size, part in zip(of.shape, key, strict=True))

    z = zeros(*_spec(x, y, window, method))
    for a, b, c in _terms(x, y, window):
        term, key = index(x, key=ranges(x, a)) * index(y, key=ranges(y, b)), ranges(z, c)
        z = add_at(z, unbroadcast(term, tuple(map(len, key))), key=key)
    return z


def _accurate(x: Value, y: Value, window: Window, method: str) -> Value:
    """A convolution in a derivative rule. A zero of `y` may move, so none is skipped."""
    if method == "fft":
        return convolve_nd(x, y, window=window, method=method)
    terms = math.prod(
        min(n, m) for n, m, part in zip(x.shape, y.shape, window, strict=True) if part
    )
    return without_drift(terms, convolve_nd, x, y, window=window, method="direct")


def _jvp(
    tangents: Sequence[Value], out: Value, x: Value, y: Value, window: Window, method: str
) -> Value:
    pairs = (tangents[0], y), (x, tangents[1])
    return total(
        *(_accurate(a, b, window, method) for a, b in pairs if a is not None and b is not None)
    )


def pulled(g: Value, x: Value, y: Value, window: Window, method: str = "direct") -> Value:
    """The cotangent of `x`, from that of the window: Σᵢ g[i] ȳ[i - k]. `x` may be a `Spec`."""
    mirror, reached, shifted = [], [], list[range | None]()
    for n, m, part in zip(x.shape, y.shape, window, strict=True):
        if part is None:
            k, shift = range(n), None
        else:
            k, offset = range(max(0, part.start - m + 1), min(n, part.stop)), m - 1 - part.start
            shift = range(k.start + offset, k.stop + offset)
        mirror.append(range(m) if part is None else range(m)[::-1])
        reached.append(k)
        shifted.append(shift)
    term = _accurate(g, index(conj(y), key=tuple(mirror)), tuple(shifted), method)
    return (
        term if term.shape == x.shape else assign(zeros(x.shape, x.dtype), term, key=tuple(reached))
    )


def _vjp(
    g: Value, wanted: Sequence[int], out: Value, x: Value, y: Value, window: Window, method: str
) -> list[Value]:
    return [pulled(g, *((y, x) if i else (x, y)), window, method) for i in wanted]


def _batch(batched: Sequence[bool], x: Value, y: Value, window: Window, method: str) -> Value:
    # An operand that the examples share is a kernel of length 1 along their axis.
    part = None if all(batched) else range((x if batched[0] else y).shape[0])
    x, y = (
        a if flag else reshaped(a, (1, *a.shape)) for a, flag in zip((x, y), batched, strict=True)
    )
    return convolve_nd(x, y, window=(part, *window), method=method)


#: The `method` is "fft", "direct", or "nonzero": direct, with 0 times NaN or inf as 0.
convolve_nd: Op = Op(
    "convolve_nd",
    _convolve,
    _spec,
    Derivative(_jvp, _vjp, keeps=lambda wanted: [1 - position for position in wanted]),
    _batch,
    CallImpl(),
    decomposition=_decomposed,
)

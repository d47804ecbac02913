"""A recursive filter along the last axis: the y in a ∗ y = b ∗ x + z, where ∗ is convolution.

So a ∗ dy = db ∗ x + b ∗ dx - da ∗ y + dz, and each derivative is one more pass of the filter 1 / a,
which in reverse mode runs backward in time. The operands have equally many axes. On the leading
ones, z has the sizes of x, and b and a have those or 1.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy

from workbench.core.op import OUT, Derivative, Op
from workbench.core.values import Spec, Value
from workbench.ops.complex_parts import conj
from workbench.ops.convolve_nd import Window, convolve_nd, pulled
from workbench.ops.declare import zeros
from workbench.ops.index import assign, flip
from workbench.ops.matrices import last_axis, total
from workbench.ops.shape import batch_all, reshaped


def _filter(b: Value, a: Value, x: Value, z: Value) -> Value:
    def run(b: Value, a: Value, x: Value, z: Value) -> Value:
        return scipy.signal.lfilter(b, a, x, zi=z / a[0])[0]

    if not x.size:
        return x.copy()
    filters = np.broadcast_shapes(b.shape[:-1], a.shape[:-1])
    if all(size == 1 for size in filters):
        return run(b.ravel(), a.ravel(), x, z)
    b, a = (np.broadcast_to(taps, filters + taps.shape[-1:]) for taps in (b, a))
    y = np.empty(x.shape, x.dtype)
    for i in np.ndindex(filters):
        rows = tuple(slice(None) if size == 1 else k for k, size in zip(i, filters, strict=True))
        y[rows] = run(b[i], a[i], x[rows], z[rows])
    return y


def _window(taps: Value, x: Value) -> Window:
    pairs = zip(taps.shape[:-1], x.shape, strict=False)
    return (*(range(n) if m == 1 else None for m, n in pairs), range(x.shape[-1]))


def _convolved(taps: Value | None, x: Value | None) -> Value | None:
    if taps is None or x is None:
        return None
    return convolve_nd(x, taps, window=_window(taps, x), method="direct")


def _over(a: Value, x: Value) -> Value:
    """The filter 1 / a, from rest."""
    one, rest = np.ones((1,) * a.ndim, a.dtype), zeros((*x.shape[:-1], a.shape[-1] - 1), a.dtype)
    return linear_filter(one, a, x, rest)


def resized(x: Value, length: int) -> Value:
    """`x` with its last axis cut, or filled up with zeros."""
    if length <= x.shape[-1]:
        return last_axis(x, 0, length)
    return assign(zeros((*x.shape[:-1], length), x.dtype), x, key=tuple(map(range, x.shape)))


def _jvp(tangents: Sequence[Value], y: Value, b: Value, a: Value, x: Value, z: Value) -> Value:
    db, da, dx, dz = tangents
    feedback = None if da is None else _convolved(-da, y)
    start = None if dz is None else resized(dz, x.shape[-1])
    return _over(a, total(_convolved(db, x), _convolved(b, dx), feedback, start))


def _vjp(
    g: Value, wanted: Sequence[int], y: Value, b: Value, a: Value, x: Value, z: Value
) -> list[Value]:
    u = flip(_over(conj(a), flip(g, g.ndim - 1)), g.ndim - 1)
    rules = (
        lambda: pulled(u, b, x, _window(b, x)),
        lambda: -pulled(u, a, y, _window(a, y)),
        lambda: pulled(u, x, b, _window(b, x)),
        lambda: resized(u, z.shape[-1]),
    )
    return [rules[i]() for i in wanted]


def _batch(batched: Sequence[bool], b: Value, a: Value, x: Value, z: Value) -> Value:
    x, z = batch_all(batched, (b, a, x, z))[2:]
    b, a = (
        c if flag else reshaped(c, (1, *c.shape)) for c, flag in zip((b, a), batched, strict=False)
    )
    return linear_filter(b, a, x, z)


#: z is the initial state, and is one shorter than the longer of b and a.
linear_filter: Op = Op(
    "linear_filter",
    _filter,
    lambda b, a, x, z: Spec(x.shape, x.dtype),
    Derivative(_jvp, _vjp, keeps=lambda wanted: {1, *((2, OUT, 0, 1)[i] for i in wanted)}),
    _batch,
)

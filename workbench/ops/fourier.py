"""Discrete Fourier transforms. SciPy computes them, and each one's transpose is another.

The matrix of a transform is symmetric, so its conjugate transpose is the transform in the other
direction, with the same scale factor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from workbench.core.op import Op
from workbench.core.values import Shape, Spec, Value, complex_dtype, is_complex, real_dtype
from workbench.ops.complex_parts import real
from workbench.ops.declare import linear_op

#: For each of NumPy's names of a scaling, the one that has its factor in the other direction.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(name: str, infer: Callable[..., Spec], transpose: Callable[..., Value]) -> Op:
    """The `axes` count from the end, and differ. `s` has the signal's length along each."""

    def impl(x: Value, s: Shape, axes: Shape, norm: str) -> Value:
        return getattr(scipy.fft, name)(x, s, axes, norm)

    def pulled(cotangent: Value, wanted: Any, x: Value, norm: str, **rest: Any) -> list[Value]:
        term = transpose(cotangent, norm=OPPOSITE[norm], **rest)
        return [term if is_complex(x) else real(term)]

    op: Op = linear_op(
        name, impl, infer, transpose=pulled, batch=lambda batched, x, **params: op(x, **params)
    )
    return op


def _resized(x: Value, axis: int, size: int) -> Shape:
    shape = list(x.shape)
    shape[axis] = size
    return tuple(shape)


def copies(like: Value, s: Shape, axes: Shape) -> np.ndarray:
    """How often each frequency of half a spectrum occurs in the whole: once at the ends."""
    counts = np.ones(s[-1] // 2 + 1, like.dtype)
    counts[1 : (s[-1] + 1) // 2] = 2
    return counts.reshape((-1,) + (1,) * (-1 - axes[-1]))


def _rfftn_transpose(g: Value, s: Shape, axes: Shape, norm: str) -> Value:
    return irfftn(g * (1 / copies(g, s, axes)), s=s, axes=axes, norm=norm)


def _irfftn_transpose(g: Value, s: Shape, axes: Shape, norm: str) -> Value:
    half = rfftn(g, s=s, axes=axes, norm=norm)
    return half * copies(half, s, axes)


def _whole_spec(x: Value, **_: Any) -> Spec:
    return Spec(x.shape, complex_dtype(x.dtype))


fftn: Op = _transform("fftn", _whole_spec, lambda g, **p: ifftn(g, **p))
ifftn: Op = _transform("ifftn", _whole_spec, fftn)
#: Of a real signal. It keeps half of the last of the `axes`, since the rest is its conjugate.
rfftn: Op = _transform(
    "rfftn",
    lambda x, s, axes, norm: Spec(_resized(x, axes[-1], s[-1] // 2 + 1), complex_dtype(x.dtype)),
    _rfftn_transpose,
)
irfftn: Op = _transform(
    "irfftn",
    lambda x, s, axes, norm: Spec(_resized(x, axes[-1], s[-1]), real_dtype(x.dtype)),
    _irfftn_transpose,
)
TRANSFORMS = frozenset([fftn, ifftn, rfftn, irfftn])


def scale_of(transform: Op, n: int, norm: str) -> float:
    """The factor of a transform of n points."""
    is_inverse = transform in (ifftn, irfftn)
    return n ** -float({"backward": is_inverse, "ortho": 0.5, "forward": not is_inverse}[norm])

"""The operators that take complex numbers apart, and put them together.

To a derivative, z = x + iy is the pair (x, y). Its tangent is dx + i dy, and its cotangent is
∂L/∂x + i ∂L/∂y. The dot product of two such pairs is Re(ū v), so the transpose of multiplying by w
is multiplying by its conjugate. That is all that reverse mode needs to know.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from workbench.core.op import Map, Op
from workbench.core.values import Spec, Value, complex_dtype, is_complex, real_dtype
from workbench.ops.declare import align_batches, broadcast_shapes, linear_op, zeros


def _part(name: str, impl: Callable[[Value], Value], transpose: Callable[[Value], Value]) -> Op:
    op: Op = linear_op(
        name,
        impl,
        lambda x: Spec(x.shape, x.dtype if name == "conjugate" else real_dtype(x.dtype)),
        transpose=lambda cotangent, wanted, x: [transpose(cotangent)],
        batch=lambda batched, x: op(x),
        kernel=Map(f"{name}(x)"),
    )
    return op


# A part is copied, so that writing into it in place cannot change the whole.
real_part = _part("real", lambda z: z.real.copy(), lambda g: make_complex(g, zeros((), g.dtype)))
imag_part = _part("imag", lambda z: z.imag.copy(), lambda g: make_complex(zeros((), g.dtype), g))
conjugate: Op = _part("conjugate", np.conjugate, lambda g: conjugate(g))


def _joined_spec(x: Value, y: Value) -> Spec:
    return Spec(broadcast_shapes("complex", x.shape, y.shape), complex_dtype(x.dtype))


def _joined(x: Value, y: Value) -> Value:
    z = np.empty(*_joined_spec(x, y))
    z.real, z.imag = x, y
    return z if z.shape else z[()]


def _split(cotangent: Value, wanted: Sequence[int], x: Value, y: Value) -> list[Value]:
    return [imag_part(cotangent) if i else real_part(cotangent) for i in wanted]


#: x + iy. Unlike ``x + 1j * y``, it keeps an infinite `y` out of the real part.
make_complex: Op = linear_op(
    "complex",
    _joined,
    _joined_spec,
    transpose=_split,
    batch=lambda batched, x, y: make_complex(*align_batches(batched, (x, y))),
    kernel=Map("complex(x, y)"),
)


def real(x: Value) -> Value:
    return real_part(x) if is_complex(x) else x


def imag(x: Value) -> Value:
    return imag_part(x) if is_complex(x) else zeros(x.shape, x.dtype)


def conj(x: Value) -> Value:
    return conjugate(x) if is_complex(x) else x


def times_i(z: Value) -> Value:
    """iz, with the signs of zeros kept, since they choose the side of a branch cut."""
    return make_complex(-imag(z), real(z))

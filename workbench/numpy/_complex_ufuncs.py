"""The rules of ufuncs on complex numbers. One that has none here is refused."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.values import Value
from workbench.numpy._dispatch import numpy_name
from workbench.numpy._methods import NO_RULE
from workbench.numpy._special_rules import HOLOMORPHIC
from workbench.numpy._ufunc_rules import UFUNCS, unwrapped_ufunc
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.complex_parts import imag, make_complex, real

#: The ufuncs whose rule in `UFUNCS` holds for complex numbers too.
AS_ON_REALS: set[Any] = {
    np.add, np.subtract, np.multiply, np.divide, np.negative, np.positive, np.reciprocal,
    np.square, np.sqrt, np.power, np.float_power, np.conjugate,
    np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p,
    np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan,
    np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh,
    np.equal, np.not_equal, np.isnan, np.isfinite,
    np.logical_not, np.logical_and, np.logical_or, np.logical_xor,
    np.matmul, np.vecdot, *(getattr(np, x) for x in ("matvec", "vecmat") if hasattr(np, x)),
    *map(unwrapped_ufunc, HOLOMORPHIC),
}  # fmt: skip


def _sign(z: Value) -> Value:
    """z / |z|. It is 0 at 0, where it jumps, and there has the slope 0 as on the reals."""
    x, y = real(z), imag(z)
    return make_complex(maths.direction(x, y), maths.direction(y, x))


def _precedes(test: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """NumPy orders by real parts, and then by imaginary ones, on which it makes the `test`."""

    def compare(z: Value, w: Value) -> Value:
        (a, b), (c, d) = (real(z), imag(z)), (real(w), imag(w))
        is_ordered = ew.bitwise_and(ew.equal(b, b), ew.equal(d, d))
        return ew.where(ew.equal(a, c), test(b, d), ew.bitwise_and(ew.less(a, c), is_ordered))

    return compare


_less, _less_equal = _precedes(ew.less), _precedes(ew.less_equal)


def _chooser(test: Callable[[Value, Value], Value], keeps_nan: bool) -> Callable[..., Value]:
    def choose(z: Value, w: Value) -> Value:
        decisive = z if keeps_nan else w
        return ew.where(ew.bitwise_or(test(z, w), ew.not_equal(decisive, decisive)), z, w)

    return choose


#: The rules that differ from those on the reals.
ON_COMPLEX: dict[Any, Callable[..., Value]] = {
    np.absolute: maths.magnitude,
    np.sign: _sign,
    np.rint: lambda z: make_complex(ew.rint(real(z)), ew.rint(imag(z))),
    np.isinf: lambda z: ew.bitwise_or(UFUNCS[np.isinf](real(z)), UFUNCS[np.isinf](imag(z))),
    np.less: _less,
    np.less_equal: _less_equal,
    np.greater: lambda z, w: _less(w, z),
    np.greater_equal: lambda z, w: _less_equal(w, z),
    np.minimum: _chooser(_less_equal, keeps_nan=True),
    np.maximum: _chooser(lambda z, w: _less_equal(w, z), keeps_nan=True),
    np.fmin: _chooser(_less_equal, keeps_nan=False),
    np.fmax: _chooser(lambda z, w: _less_equal(w, z), keeps_nan=False),
}


def complex_rule(ufunc: np.ufunc) -> Callable[..., Value]:
    if ufunc in AS_ON_REALS:
        return UFUNCS[ufunc]
    if ufunc not in ON_COMPLEX:
        raise UnsupportedError(f"{numpy_name(ufunc)} has no rule for complex values.", NO_RULE)
    return ON_COMPLEX[ufunc]

"""The rules of SciPy's special ufuncs that are short formulas in operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from workbench.core.values import Value, is_complex
from workbench.ops import elementwise as ew
from workbench.ops import maths, special
from workbench.ops import special_bessel as bessel
from workbench.ops.complex_parts import times_i
from workbench.ops.special_normal import erfcx


def _at_order(op: Callable[..., Value], order: int, x: Value) -> Value:
    return op(x.dtype.type(order), x)


def _at_whole_order(op: Callable[..., Value], order: Value, x: Value) -> Value:
    return op(ew.trunc(ew.cast(order, x.dtype)), x)


def _loggamma(x: Value) -> Value:
    return special.loggamma(x) if is_complex(x) else special.gammaln(special.nan_if_negative(x))


def _kl_div(x: Value, y: Value) -> Value:
    entropy = special.rel_entr(x, y)
    return entropy + ew.where(ew.equal(entropy, x.dtype.type(np.inf)), x.dtype.type(0), y - x)


#: `_ufunc_rules` adds them to its table.
SPECIAL_UFUNCS: dict[Any, Callable[..., Value]] = {
    scipy.special.log_expit: lambda x: -maths.logaddexp(-x, x.dtype.type(0)),
    scipy.special.ndtr: lambda x: 0.5 * special.erfc(x * -math.sqrt(0.5)),
    scipy.special.loggamma: _loggamma,
    scipy.special.wofz: lambda z: erfcx(-times_i(z)),
    scipy.special.kl_div: _kl_div,
    # At order 0 the factor exp(-|x|) makes a kink, which has the conventions of `absolute`.
    scipy.special.i0e: lambda x: bessel.i0e(ew.absolute(x)),
    scipy.special.ive: lambda v, x: bessel.ive(v, ew.where(ew.is_zero(v), ew.absolute(x), x)),
    scipy.special.k0: functools.partial(_at_order, bessel.kv, 0),
    scipy.special.k1: functools.partial(_at_order, bessel.kv, 1),
    scipy.special.k0e: functools.partial(_at_order, bessel.kve, 0),
    scipy.special.k1e: functools.partial(_at_order, bessel.kve, 1),
    scipy.special.kn: functools.partial(_at_whole_order, bessel.kv),
    scipy.special.yn: functools.partial(_at_whole_order, bessel.yv),
}

#: Those of SciPy's ufuncs whose rule holds for complex numbers too.
HOLOMORPHIC = [
    getattr(scipy.special, name)
    for names in (
        "expm1 xlogy xlog1py erf erfc erfcx wofz ndtr log_ndtr",
        "gamma loggamma rgamma digamma jv yv iv kv",
    )
    for name in names.split()
]

"""The elementwise operators that JAX and PyTorch both have. All others are decomposed."""

from __future__ import annotations

import operator

from workbench_replay.library import Array, Library, Rule

_SAME_NAME = """
    add subtract negative multiply divide square remainder floor_divide maximum minimum where
    not_equal less less_equal greater greater_equal isfinite logical_not signbit gcd lcm
    bitwise_and bitwise_or bitwise_xor floor ceil trunc
    exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 sqrt hypot sinc
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh
"""
_OTHER_NAME = {
    "absolute": "abs",
    "rint": "round",
    "conjugate": "conj",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}
_SPECIAL = """
    digamma entr erf erfc erfinv expit gammaln i0 i0e i1 i1e log_ndtr logit ndtri xlogy xlog1py
"""


def _calling(path: str) -> Rule:
    function_of = operator.attrgetter(path)
    return lambda library, *operands: function_of(library)(*operands)


def _fourier(name: str) -> Rule:
    return lambda library, x, s, axes, norm: getattr(library.xp.fft, name)(x, s, axes, norm)


def _power(library: Library, x: Array, y: Array, whole: int | None = None) -> Array:
    return x ** (y if whole is None else whole)


def _nextafter(library: Library, x: Array, y: Array) -> Array:
    """JAX's has no derivative, so a zero with the slope 1 is added."""
    xp, fixed = library.xp, library.own["stop_gradient"]
    return xp.nextafter(fixed(x), fixed(y)) + xp.where(xp.isfinite(x), x - fixed(x), 0)


def _polygamma(library: Library, x: Array, order: int) -> Array:
    return library.special.polygamma(order, x) if order else library.special.digamma(x)


def _sinc_derivative(library: Library, x: Array, order: int) -> Array:
    if not order:
        return library.xp.sinc(x)
    ones = library.xp.ones_like(x)
    return library.jvp(lambda x: _sinc_derivative(library, x, order - 1), [x], [ones])


RULES: dict[str, Rule] = {
    **{name: _calling(f"xp.{name}") for name in _SAME_NAME.split()},
    **{name: _calling(f"xp.{theirs}") for name, theirs in _OTHER_NAME.items()},
    **{name: _calling(f"special.{name}") for name in _SPECIAL.split()},
    "equal": lambda library, x, y: x == y,
    "real": _calling("xp.real"),
    "imag": _calling("xp.imag"),
    **{name: _fourier(name) for name in ("fftn", "ifftn", "rfftn", "irfftn")},
    "power": _power,
    "nextafter": _nextafter,
    "polygamma": _polygamma,
    "sinc_derivative": _sinc_derivative,
}

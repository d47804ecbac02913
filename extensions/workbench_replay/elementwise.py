"""Elementwise operators: the library's function of that name, or else a formula in those."""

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
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}
_SPECIAL = "erf erfc erfinv expit gammaln logit ndtri xlogy xlog1py"


def _calling(path: str) -> Rule:
    function_of = operator.attrgetter(path)
    return lambda library, *operands: function_of(library)(*operands)


def _power(library: Library, x: Array, y: Array, whole: int | None = None) -> Array:
    return x ** (y if whole is None else whole)


def _root(library: Library, x: Array) -> Array:
    """The root in a norm. At 0 it is x ** 1.5: flat, but with no finite curvature.

    A constant there would give a smooth function of a norm a Hessian of 0.
    """
    xp = library.xp
    return xp.where(x == 0, xp.where(x == 0, x, 1) ** 1.5, xp.sqrt(xp.where(x == 0, 1, x)))


def _strong_multiply(library: Library, x: Array, y: Array, strong: Array = True) -> Array:
    def beside(factor: Array, other: Array) -> Array:
        return library.xp.where(strong & (other == 0) & ~library.xp.isfinite(factor), 0, factor)

    return beside(x, y) * beside(y, x)


def _masked_multiply(library: Library, used: Array, x: Array, y: Array) -> Array:
    return _strong_multiply(library, x, y, ~used)


def _direction(library: Library, x: Array, y: Array) -> Array:
    xp = library.xp
    flat = ((x == 0) & (y == 0)) | (xp.isinf(x) & xp.isfinite(y))
    safe = xp.where(flat, 1, x)
    return xp.where(flat, xp.sign(x), safe / xp.hypot(safe, y))


def _scale_binary(library: Library, x: Array, y: Array) -> Array:
    # In two halves, since 2 ** x alone may overflow.
    halves = (library.own["astype"](half, library.dtype(y)) for half in (x // 2, x - x // 2))
    first, second = (2.0**half for half in halves)
    return y * first * second


def _nextafter(library: Library, x: Array, y: Array) -> Array:
    xp, fixed = library.xp, library.own["stop_gradient"]
    return xp.nextafter(fixed(x), fixed(y)) + xp.where(xp.isfinite(x), x - fixed(x), 0)


def _gamma(library: Library, x: Array) -> Array:
    xp, size = library.xp, library.xp.exp(library.special.gammaln(x))
    return xp.where((x < 0) & (xp.floor(x) % 2 == 1), -size, size)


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
    "sign": lambda library, x: library.xp.where(x == x, library.xp.sign(x), x),
    "share": lambda library, x, y: 0.5 * (x >= y) + 0.5 * (x > y) + (x != x),
    "gap": lambda library, x, y: library.xp.where((x == y) & library.xp.isinf(x), 0, x - y),
    "gaussian": lambda library, x: library.xp.exp(-x * x),
    "one_minus_square": lambda library, x: (1 - x) * (1 + x),
    "sech_squared": lambda library, x: (
        4 * library.special.expit(2 * x) * library.special.expit(-2 * x)
    ),
    "recompute": lambda library, x: x,
    "slopeless": lambda library, x, y: library.xp.where(x, y, y),
    "power": _power,
    "root": _root,
    "strong_multiply": _strong_multiply,
    "masked_multiply": _masked_multiply,
    "assume": lambda library, x, evidence: x,
    "direction": _direction,
    "scale_binary": _scale_binary,
    "nextafter": _nextafter,
    "gamma": _gamma,
    "polygamma": _polygamma,
    "sinc_derivative": _sinc_derivative,
}

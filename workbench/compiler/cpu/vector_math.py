"""The dialect's functions on vectors of numbers, for the CPU.

exp, log, tanh, sin, erf and a few more are polynomials on the whole vector. The coefficients are
Taylor's, with enough terms that truncation is below rounding on the reduced range, unless a comment
says otherwise. Rarer functions call the C library or SciPy once for each element.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction

import numpy as np

from workbench.compiler.cpu.ir import Lanes, Variable, call_c, fma, where
from workbench.compiler.cpu.scipy_calls import call_scipy
from workbench.core.dialect import SCIPY_FUNCTIONS

_LN2 = Fraction(Decimal("0.6931471805599453094172321214581765680755"))
_HALF_PI = Fraction(Decimal("1.570796326794896619231321691639751442098584699687552910487472296"))

#: exp(x²) erfc(x) in t = (x - 2.5) / (x + 2.5), highest power first: Chebyshev fits for x from 1 to
#: where erf rounds to 1.
_SCALED_ERFC = {
    4: (
        *(0.000635746189, -0.00266719166, -0.00397167995, 0.0399259481),
        *(-0.125033692, 0.251713112, -0.371736729, 0.210806364),
    ),
    8: (
        *(8.134380709229634e-08, -1.562525850774316e-06, -2.2842173094341345e-06),
        *(7.484801178526281e-06, 1.8609712314617464e-05, -3.4172229273553035e-05),
        *(-0.00012887649615317198, 0.00022837955896605415, 0.0008759154019168855),
        *(-0.002642365927759658, -0.0039937011641469865, 0.0399225390747838),
        *(-0.12503305237885554, 0.251713193217456, -0.3717367339489732, 0.21080636406114356),
    ),
}
#: Beyond this, a multiple of a piece of π / 2 is not exact, and the C library takes over.
_LARGEST_ANGLE = 1e6


def _pieces(number: Fraction, bits: int, count: int) -> list[float]:
    """A number as a sum. All terms but the last are so short that small multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - bits)
        pieces.append(round(number / unit) * unit)
        number -= pieces[-1]
    return [*map(float, pieces), float(number)]


class _Format:
    """The constants for float32 or float64."""

    def __init__(self, dtype: np.dtype) -> None:
        info, self.single = np.finfo(dtype), dtype == np.float32
        self.bits = np.dtype(f"i{dtype.itemsize}")
        self.mantissa, self.bias, self.tiny = int(info.nmant), int(info.maxexp) - 1, info.tiny
        self.ln2 = _pieces(_LN2, self.mantissa - 11, 2)
        #: Adding it rounds to a whole number, and leaves that in the lowest bits.
        self.rounder = 1.5 * 2.0**self.mantissa
        self.overflows = (self.bias + 1.25) * math.log(2)
        self.underflows = -(self.bias + self.mantissa + 2) * math.log(2)
        #: From here on, 1 + exp(-x) rounds to 1.
        self.saturates = (self.mantissa + 3) * math.log(2)


_format = functools.cache(_Format)


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Horner's rule on the even and the odd powers side by side, which halves the latency."""
    first, second, *rest = map(x.like, coefficients)
    square = x * x
    for coefficient in rest:
        first, second = second, fma(first, square, coefficient)
    return fma(first, x, second)


def _at_most(x: Lanes, limit: float) -> Lanes:
    return where(x > limit, limit, x)  # It keeps a NaN.


def _at_least(x: Lanes, limit: float) -> Lanes:
    return where(x < limit, limit, x)


def _reduced(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """k, k + rounder and p, with exp(x) = 2^k (1 + p)."""
    form = _format(x.dtype)
    shifted = fma(x, 1 / math.log(2), form.rounder)
    k = shifted - form.rounder
    r = fma(k, -form.ln2[1], fma(k, -form.ln2[0], x))
    terms = [1 / math.factorial(n) for n in range(7 if form.single else 13, 1, -1)]
    return k, shifted, fma(r * r, _polynomial(r, terms), r)


def _power_of_two(shifted: Lanes) -> Lanes:
    """2^k, from k + rounder."""
    form = _format(shifted.dtype)
    return ((shifted.view(form.bits) + form.bias) << form.mantissa).view(shifted.dtype)


def exp(x: Lanes) -> Lanes:
    form = _format(x.dtype)
    k, _, p = _reduced(_at_least(_at_most(x, form.overflows), form.underflows))
    # 2^k comes in two factors, so that the result can be subnormal or infinite.
    half = fma(k, 0.5, form.rounder)
    rest = k - (half - form.rounder) + form.rounder
    return fma(p, first := _power_of_two(half), first) * _power_of_two(rest)


def expm1(x: Lanes) -> Lanes:
    form = _format(x.dtype)
    _, shifted, p = _reduced(_at_least(_at_most(x, form.overflows), -form.saturates))
    half = _power_of_two(shifted - 1)  # The whole power may be beyond the largest number.
    return where(abs(x) < 4 * form.tiny, x, 2 * fma(half, p, half - 0.5))


def tanh(x: Lanes) -> Lanes:
    _, shifted, p = _reduced(_at_most(2 * abs(x), _format(x.dtype).saturates))
    grown = fma(scale := _power_of_two(shifted), p, scale - 1)
    return (grown / (grown + 2)).call("copysign", x)


def log(x: Lanes) -> Lanes:
    # x = 2^k (1 + f) with 1 + f between √½ and √2, and log(1 + f) = 2 atanh(f / (2 + f)).
    form, subnormal = _format(x.dtype), x < _format(x.dtype).tiny
    bits = where(subnormal, x * 2.0**form.mantissa, x).view(form.bits)
    k = (bits - x.dtype.type(math.sqrt(0.5)).view(form.bits)) >> form.mantissa
    f = (bits - (k << form.mantissa)).view(x.dtype) - 1
    exponent = k.astype(np.int32).astype(x.dtype) - where(subnormal, x.like(form.mantissa), 0)
    s = f / (2 + f)
    terms = [2 / n for n in range(9 if form.single else 21, 2, -2)]
    rest = s * (s * s * _polynomial(s * s, terms) - f)
    result = fma(exponent, form.ln2[0], f + fma(exponent, form.ln2[1], rest))
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def log1p(x: Lanes) -> Lanes:
    u = 1 + x
    whole = log(u)
    corrected = whole + (x - (u - 1)) / u  # for what rounding u lost
    return where(u == 1, x, where((u > 0) & (u < math.inf), corrected, whole))


def _sine(x: Lanes, quarter_turns: int, name: str) -> Lanes:
    """sin(x + quarter_turns π / 2). The angle is reduced in float64."""
    single, r = _format(x.dtype).single, x.astype(np.float64)
    rounder = _format(r.dtype).rounder
    shifted = fma(r, 2 / math.pi, rounder)
    for piece in _pieces(_HALF_PI, 33, 2 if single else 4):
        r = fma(shifted - rounder, -piece, r)
    r, quadrant = r.astype(x.dtype), shifted.view(np.int64).astype(_format(x.dtype).bits)
    quadrant, square = quadrant + quarter_turns, r * r

    def series(last: int) -> Lanes:
        terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(last, 1, -2)]
        return _polynomial(square, terms)

    sine = where(r == 0, r, fma(r * square, series(9 if single else 17), r))
    value = where((quadrant & 1) == 0, sine, fma(square, series(10 if single else 16), 1))
    value = where((quadrant & 2) == 0, value, -value)
    result = Variable(value if quarter_turns else where(x == 0, x, value))
    large = abs(x) > _LARGEST_ANGLE
    with x.code.when(large.any()):
        result.set(where(large, x.call(name), result.get()))
    return result.get()


def sin(x: Lanes) -> Lanes:
    return _sine(x, 0, "sin")


def cos(x: Lanes) -> Lanes:
    return _sine(x, 1, "cos")


def erf(x: Lanes) -> Lanes:
    single = _format(x.dtype).single
    orders = range(10 if single else 18, 0, -1)
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in orders]
    near = fma(x, fma(x * x, _polynomial(x * x, terms), 2 / math.sqrt(math.pi) - 1), x)
    size = _at_most(abs(x), 4 if single else 6)
    scaled = _polynomial((size - 2.5) / (size + 2.5), _SCALED_ERFC[x.dtype.itemsize])
    far = fma(-exp(-size * size), scaled, 1)
    return where(size < 1, near, far).call("copysign", x)


def hypot(x: Lanes, y: Lanes) -> Lanes:
    """The squares are kept in range by a power of 2, which changes no digit."""
    x, y, limit = abs(x), abs(y), 2.0 ** (_format(x.dtype).bias // 3)
    large, small = where(x > y, x, y), where(x > y, y, x)
    scale = where(large > limit, limit**-2, where(large < 1 / limit, x.like(limit**2 * 64), 1))
    large, small = large * scale, small * scale
    size = fma(large, large, small * small).call("sqrt") / scale
    return where((x == math.inf) | (y == math.inf), math.inf, size)


def _rounding(intrinsic: str) -> Callable[[Lanes], Lanes]:
    return lambda x: x.call(intrinsic) if x.dtype.kind == "f" else x


def _power(x: Lanes, y: Lanes) -> Lanes:
    """On integers, it squares once for each bit of the largest exponent."""
    if x.dtype.kind == "f":
        return call_c("pow", x, y)
    all_bits = functools.reduce(operator.or_, map(y.lane, range(y.width))).astype(np.uint64)
    length = (all_bits.astype(np.float64).view(np.int64) >> 52) - 1022  # from the float's exponent
    result, base, exponent = Variable(x.like(1)), Variable(x), Variable(y)
    with x.code.loop(length):
        result.set(where(exponent.get() & 1, result.get() * base.get(), result.get()))
        base.set(base.get() * base.get())
        exponent.set(exponent.get() >> 1)
    return result.get()


def _divmod(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """NumPy's floored division of integers. By 0, both results are 0."""
    is_signed = x.dtype.kind == "i"
    # The processor traps on a division by 0, and on the most negative number over -1.
    divisor = where((y == 0) | (y == -1) if is_signed else y == 0, 1, y)
    quotient = x / divisor  # It is rounded towards 0.
    rest = x - quotient * divisor
    if is_signed:
        is_above = (rest != 0) & ((rest ^ y) < 0)
        quotient, rest = where(y == -1, -x, quotient - is_above), where(is_above, rest + y, rest)
    return where(y == 0, 0, quotient), rest


_SAME_IN_C = "exp2 log2 log10 cbrt fmod tan sinh cosh erfc"
_C_NAMES = {
    **{name: name for name in _SAME_IN_C.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "gammaln": "lgamma",
}
#: The dialect's functions, by name. The C library has no erfinv and ndtri.
FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    **{f.__name__: f for f in (abs, exp, expm1, log, log1p, tanh, sin, cos, erf, hypot)},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
    **{name: functools.partial(call_c, theirs) for name, theirs in _C_NAMES.items()},
    **{name: functools.partial(call_scipy, name) for name in SCIPY_FUNCTIONS},
    "sqrt": lambda x: x.call("sqrt"),
    "copysign": lambda x, y: x.call("copysign", y),
    "fma": fma,
    "power": _power,
    "floor_divide": lambda x, y: _divmod(x, y)[0],
    "remainder": lambda x, y: _divmod(x, y)[1],
}

"""For each operator, by name: operands, parameters, and the NumPy that gives the right value."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.special

from tests.harness import between, normal


class Case(NamedTuple):
    reference: object
    operands: tuple
    params: dict


CASES = {}


def case(name, reference, *operands, **params):
    CASES.setdefault(name, []).append(Case(reference, operands, params))


X, Y, COLUMN = normal(2, 9), normal(9, seed=1), normal(2, 1, seed=2)
POSITIVE, UNIT = between(0.5, 2, 2, 9), between(-0.9, 0.9, 2, 9)
# Evenly spaced in a random order, so that finite differences cross no tie.
CUBE = np.linspace(-2, 3, 108)[np.argsort(normal(108))].reshape(3, 4, 9)
INTS, MASK = np.arange(-4, 14).reshape(2, 9), X > 0

for name in (
    "negative square absolute sign floor ceil trunc rint isfinite exp exp2 expm1 cbrt "
    "sin cos arctan sinh cosh tanh arcsinh"
).split():
    case(name, getattr(np, name), X)
for name in ["log", "log2", "log10", "log1p", "sqrt"]:
    case(name, getattr(np, name), POSITIVE)
for name in ["tan", "arcsin", "arccos", "arctanh"]:
    case(name, getattr(np, name), UNIT)
for name in (
    "add subtract multiply maximum minimum hypot arctan2 logaddexp "
    "equal not_equal less less_equal greater greater_equal"
).split():
    case(name, getattr(np, name), X, Y)
for name in ["divide", "floor_divide", "remainder"]:
    case(name, getattr(np, name), 3 * X, POSITIVE[0] * np.sign(Y))
for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    case(name, getattr(np, name), INTS, INTS[1])
    case(name, getattr(np, name), MASK, Y > 0)
for name in ["add", "subtract", "multiply", "maximum", "floor_divide", "remainder"]:
    case(name, getattr(np, name), INTS.astype(np.int8) * 9, np.array([[-7], [100]], np.int8))
for name in ["left_shift", "right_shift"]:
    case(name, getattr(np, name), INTS, np.array([[3], [70]]))
case("add", np.add, COLUMN, Y)
case("add", np.add, MASK, Y > 0)
case("multiply", np.multiply, normal(), normal(seed=1))
case("multiply", np.multiply, normal(2, 1, 3, 1, 2), normal(2, 1, 3, 1))
case("multiply", np.multiply, normal(0, 9), Y)
case("sign", np.sign, INTS)
case("arccosh", np.arccosh, POSITIVE + 1)
case("expit", scipy.special.expit, X)
case("erf", scipy.special.erf, X)
case("root", np.sqrt, POSITIVE)
case("power", np.power, POSITIVE, Y)
case("power", np.power, INTS, np.array([[0], [3]]))
case("one_minus_square", lambda x: 1 - x**2, X)
case("sech_squared", lambda x: np.cosh(x) ** -2, X)
case("strong_multiply", np.multiply, X, Y)
case("masked_multiply", lambda used, x, y: x * y, np.ones(9, bool), X, Y)
case("share", lambda x, y: (np.sign(x - y) + 1) / 2, X, Y)
case("logical_not", np.logical_not, MASK)
case("where", np.where, MASK, Y, COLUMN)
case("astype", lambda x: x.astype(np.float64), X, dtype=np.dtype(np.float64))
case("astype", lambda x: x.astype(np.int32), 3 * X, dtype=np.dtype(np.int32))
case("astype", lambda x: x != 0, INTS, dtype=np.dtype(bool))
case("recompute", np.copy, X)
case("stop_gradient", np.copy, INTS)  # On floats it differs from finite differences by design.

case("reshape", lambda x: x.reshape(6, 1, 18), CUBE, shape=(6, 1, 18))
case("transpose", lambda x: x.transpose(2, 0, 1), CUBE, axes=(2, 0, 1))
case("broadcast_to", lambda x: np.broadcast_to(x, (3, 2, 4)), COLUMN, shape=(3, 2, 4))
case("concatenate", lambda *xs: np.hstack(xs), X, COLUMN, normal(2, 0), axis=1)

for name in ["sum", "max", "min"]:
    for axes, keep in [
        ((0, 1, 2), False),
        ((0,), False),
        ((2,), True),
        ((0, 2), False),
        ((1,), True),
    ]:
        reduction = getattr(np, name)
        case(
            name,
            lambda x, f=reduction, a=axes, k=keep: f(x, a, keepdims=k),
            CUBE,
            axes=axes,
            keepdims=keep,
        )
    case(name, lambda x, f=reduction: f(x, 1), INTS, axes=(1,), keepdims=False)
case("sum", lambda x: x.sum(0), normal(0, 3), axes=(0,), keepdims=False)
case("max", lambda x: x.max(0), MASK, axes=(0,), keepdims=False)
for name in ["argmax", "argmin", "cumsum"]:
    for axis in range(3):
        case(name, functools.partial(getattr(np, name), axis=axis), CUBE, axis=axis)

KEY = (1, None, range(3, -1, -2), range(2, 7))
ROWS = np.array([[2, 0], [2, 2]])


def written(x, key, part):
    x = x.copy()
    x[key] = part
    return x


def added(x, rows, updates):
    x = x.copy()
    np.add.at(x, rows, updates)
    return x


case("index", lambda x: x[1, None, ::-2, 2:7], CUBE, key=KEY)
case("index", lambda x: x[1, 3], X, key=(1, 3))
case(
    "assign", lambda x, y: written(x, np.s_[1, None, ::-2, 2:7], y), CUBE, normal(1, 2, 5), key=KEY
)
case(
    "add_at",
    lambda x, y: x + written(0 * x, np.s_[1, None, ::-2, 2:7], y),
    CUBE,
    normal(1, 2, 5),
    key=KEY,
)
case("stack", lambda *numbers: np.array(numbers), *normal(3))
case("check_index", lambda i: i % 14, INTS, size=14, axis=0)
case("check_bounds", np.copy, INTS, low=-4, high=13, what="{}", fix="")
case("take", lambda x, rows: x[rows], CUBE, ROWS)
case("take", lambda x, rows: x[rows], Y, np.int64(4))
case("scatter", written, normal(3, 2), ROWS, normal(2, 2, 2))
case("scatter_add", added, normal(3, 2), ROWS, normal(2, 2, 2))

for left, right in [
    ((3,), (3,)), ((3,), (3, 4)), ((2, 3), (3,)), ((2, 3), (3, 4)), ((2, 1), (1, 4)),
    ((2, 0), (0, 4)), ((5, 2, 3), (3, 4)), ((2, 3), (5, 3, 4)), ((3,), (5, 3, 4)),
    ((5, 2, 3), (3,)), ((2, 1, 2, 3), (5, 3, 4)),
]:  # fmt: skip
    case("matmul", np.matmul, normal(*left), normal(*right, seed=1))
case("matmul", np.matmul, INTS, INTS.T)
case("matmul", np.matmul, MASK, Y > 0)
case("assume", lambda x, evidence: x, X, INTS)

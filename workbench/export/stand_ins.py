"""Functions that are copied into a written module, which can import only NumPy and SciPy.

`STAND_INS` has those that replace a function of the standard library, or one of ours that serves
tapes and plans. If an operator's implementation calls a further one, add it there.
"""

# They are copied without their annotations, so they have none.
# mypy: allow-untyped-defs, allow-untyped-calls

import dataclasses
import itertools
import math
import operator
from typing import Any

import numpy as np
import scipy

from workbench.core import errors, interpreter, ownership
from workbench.ops import declare, sparse_solvers


def argument(x, dtype, shape):
    """The code is written for this shape and dtype."""
    x = np.asarray(x)
    if x.shape != shape:
        raise ValueError(f"Expected the shape {shape}, but got {x.shape}.")
    return x.astype(dtype, casting="same_kind", copy=False)[()]


def fixed(x, expected):
    if type(x) is not type(expected) or repr(x) != repr(expected):
        raise ValueError(f"The code is written for {expected!r}, but got {x!r}.")


def is_edge_case(*arrays):
    return not all(np.isfinite(x).all() for x in arrays)


def unwrapped(x):
    return x.value if type(x).__name__ == "Const" else x


def instance(kind, attributes):
    """An object with these attributes, made without __init__."""
    made = object.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made


def succeeds(function, *operands, raising=(), **params):
    try:
        with np.errstate(all="ignore", **dict.fromkeys(raising, "raise")):
            function(*operands, **params)
    except (np.linalg.LinAlgError, IndexError, FloatingPointError):
        return np.False_
    return np.True_


def check_index(x, size, axis):
    """Indices as numbers from 0 to size - 1."""
    if not np.all((x >= -size) & (x < size) & (x % 1 == 0)):
        raise IndexError(f"An index is out of range for axis {axis}, of size {size}.")
    return x.astype(np.int64) % max(size, 1)


def _same(x, *others):
    return x


def _ignore(*args, **kwargs):
    pass


def _copy(x):
    return np.array(x, order="C")


def _no_factors(self, stack, pattern):
    return {}


def _broadcast_shapes(name, *shapes):
    return np.broadcast_shapes(*shapes)


def _replace(old, **changes):
    return instance(type(old), vars(old) | changes)


def _prod(numbers, start=1):
    for number in numbers:
        start = start * number
    return start


def _product(*factors, repeat=1):
    tuples = [()]
    for factor in list(map(tuple, factors)) * repeat:
        tuples = [(*head, x) for head in tuples for x in factor]
    return iter(tuples)


def _combinations(items, count):
    items = tuple(items)
    if not count:
        yield ()
    for i, first in enumerate(items if count else ()):
        for rest in _combinations(items[i + 1 :], count - 1):
            yield first, *rest


def _permutations(items, count=None):
    items = tuple(items)
    count = len(items) if count is None else count
    if not count:
        yield ()
    for i, first in enumerate(items if count else ()):
        for rest in _permutations(items[:i] + items[i + 1 :], count - 1):
            yield first, *rest


def _factorial(n):
    return _prod(range(2, int(n) + 1))


def _comb(n, k):
    return scipy.special.comb(n, k, exact=True)


def _ceil(x):
    return int(np.ceil(x))


def _of_floats(ufunc):
    return lambda x: float(ufunc(float(x)))


STAND_INS: dict[Any, Any] = {
    interpreter.peek: _same,
    ownership.detached: _same,
    ownership.writable_copy: _copy,
    errors.warn: _ignore,
    declare.broadcast_shapes: _broadcast_shapes,
    sparse_solvers.LU._shared_factors: _no_factors,
    dataclasses.replace: _replace,
    itertools.combinations: _combinations,
    itertools.permutations: _permutations,
    itertools.product: _product,
    math.ceil: _ceil,
    math.comb: _comb,
    math.factorial: _factorial,
    math.prod: _prod,
    math.isfinite: np.isfinite,
    math.isinf: np.isinf,
    math.isnan: np.isnan,
    math.lgamma: _of_floats(scipy.special.gammaln),
    **{getattr(math, x): _of_floats(getattr(np, x)) for x in ("exp", "log", "log2", "sqrt")},
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
}

"""A drop-in for NumPy that also traces what NumPy does not dispatch, such as ``np.array([x])``.

Outside a transform it gives NumPy's own results.

Examples
--------
>>> import workbench.numpy as np
>>> def f(x):
...     out = np.zeros(2)
...     out[0] = x**2
...     out += np.array([x, 3 * x])
...     return np.mean([out[0], out[1]])
>>> wb.grad(f)(1.0)
np.float64(3.0)
"""

import typing as _typing

import numpy as _numpy

# Importing these modules fills the tables of supported functions.
from workbench.numpy import (  # noqa: F401
    _apply,
    _calculus,
    _creation,
    _cumulative,
    _drop_in,
    _editing,
    _einsum,
    _elementwise,
    _joining,
    _linalg,
    _linalg_norms,
    _linalg_rank,
    _nan_functions,
    _padding,
    _polynomials,
    _products,
    _quantiles,
    _ranges,
    _reductions,
    _shapes,
    _sorting,
    _statistics,
    _triangles,
    _ufunc_methods,
    linalg,
)


def __getattr__(name: str) -> _typing.Any:
    return globals().setdefault(name, _drop_in.drop_in(_numpy, name))


def __dir__() -> list[str]:
    return dir(_numpy)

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

import importlib as _importlib
import pkgutil as _pkgutil
import sys as _sys
import typing as _typing

import numpy as _numpy

from workbench.numpy import _drop_in

# Importing the modules fills the tables of supported functions.
for _module in _pkgutil.iter_modules(__path__):
    _importlib.import_module(f"{__name__}.{_module.name}")


def __getattr__(name: str) -> _typing.Any:
    if name == "ndarray":
        return _drop_in.ndarray_for(_sys._getframe(1))
    return globals().setdefault(name, _drop_in.drop_in(_numpy, name))


def __dir__() -> list[str]:
    return dir(_numpy)

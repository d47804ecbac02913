"""Calls of SciPy's and scikit-learn's own functions, and what becomes of each under a transform.

Run as a script, it prints the outcomes as JSON. That is for SCIPY_ARRAY_API=1, which SciPy reads
when it is imported.
"""

import importlib
import json
import os
import sys
import warnings

import numpy as np
import scipy
import sklearn

import workbench as wb

#: Marks a call that goes through `workbench.scipy`.
DROP_IN = "workbench.scipy."
RNG = np.random.default_rng(0)
POINT = RNG.uniform(0.1, 0.9, 12)
CONSTANTS = {
    "c": RNG.uniform(0.1, 0.9, 12),
    "labels": np.arange(12) % 2,
    "t": np.arange(12.0),
    "raw": "raw_values",
}


class _Names(dict):
    """x, y, s and the matrices X and P are traced. Any other name is a module of either library."""

    def __init__(self, x, root):
        X = x.reshape(4, 3)
        super().__init__(CONSTANTS, x=x, y=x[::-1] ** 2, s=x[0], X=X, P=X.T @ X + np.eye(3), np=np)
        self.root = root

    def __missing__(self, name):
        if name in scipy.submodules:
            return getattr(self.root, name)
        if name in sklearn.__all__:
            return importlib.import_module(f"sklearn.{name}")
        raise KeyError(name)


def function(text, root=scipy):
    def f(x):
        result = eval(text, {}, _Names(x, root))
        return np.sum(np.sin(np.real(result) + np.imag(result) / 2))

    return f


def outcome(text, transform, root=scipy):
    """It is "right", or what is wrong, or the error with its notes."""
    plain, v = function(text), np.cos(np.arange(12))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        want = plain(POINT), (plain(POINT + 1e-6 * v) - plain(POINT - 1e-6 * v)) / 2e-6
        try:
            value, gradient = transform(wb.value_and_grad(function(text, root)))(POINT)
        except Exception as error:
            return "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
    got = value, gradient @ v
    return "right" if np.allclose(got, want, rtol=1e-5, atol=1e-7) else f"wrong: {got}, not {want}"


def outcomes(text):
    if text.startswith(DROP_IN):
        return [outcome(text.removeprefix(DROP_IN), wb.jit, wb.scipy)] * 2
    return [outcome(text, lambda f: f), outcome(text, wb.jit)]


if __name__ == "__main__":
    sklearn.set_config(array_api_dispatch="SCIPY_ARRAY_API" in os.environ)
    print(json.dumps({text: outcomes(text) for text in json.load(sys.stdin)}))

"""The fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.trees import Tree, flatten, outline
from workbench.nn.inputs import as_floats
from workbench.nn.layer import Layer
from workbench.numpy._convert import as_int
from workbench.numpy._traced import Array


def _size(size: Any, name: str) -> int:
    if (size := as_int(size, name)) < 1:
        raise ArgumentValueError(f"{name} is {size}.", "Give a size of 1 or more.")
    return size


class Dense(Layer):
    """``activation(x @ weight + bias)``, from shape ``(..., n_in)`` to ``(..., n_out)``.

    Its parameters are ``{"weight": (n_in, n_out), "bias": (n_out,)}``. The weight starts
    uniform within ``±sqrt(6 / (n_in + n_out))``, and the bias at zero. The input is cast to the
    weight's dtype.

    Parameters
    ----------
    n_in, n_out : int
    activation : callable, optional
        A function of one array, such as ``np.tanh`` or ``wb.nn.relu``.

    Examples
    --------
    >>> layer = wb.nn.Dense(3, 2, np.tanh)
    >>> layer
    Dense(3, 2, tanh)  # 8 parameters
    >>> y, st = layer(np.ones((5, 3)), *wb.nn.setup(0, layer))
    >>> y.shape, y.dtype
    ((5, 2), dtype('float32'))
    """

    def __init__(
        self, n_in: int, n_out: int, activation: Callable[[Array], Array] | None = None
    ) -> None:
        self.n_in, self.n_out = _size(n_in, "n_in"), _size(n_out, "n_out")
        if activation is not None and (not callable(activation) or isinstance(activation, Layer)):
            raise ArgumentTypeError(
                f"The activation is {activation!r}.",
                "Give a function of one array, such as wb.nn.relu. Join layers with wb.nn.Chain.",
            )
        self.activation = activation

    def init(self, rng: np.random.Generator, dtype: np.dtype) -> tuple[Tree, Tree]:
        limit = math.sqrt(6 / (self.n_in + self.n_out))
        weight = rng.uniform(-limit, limit, (self.n_in, self.n_out)).astype(dtype)
        return {"weight": weight, "bias": np.zeros(self.n_out, dtype)}, {}

    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        name = f"Dense({self.n_in}, {self.n_out})"
        if not isinstance(ps, dict) or not ps.keys() >= {"weight", "bias"}:
            raise ShapeError(
                f"{name} needs a weight and a bias, but got {outline(flatten(ps)[1])}.",
                "Call model(x, ps, st), with the ps that wb.nn.setup made for this model.",
            )
        weight = as_floats(ps["weight"])
        x, bias = as_floats(x, weight.dtype), as_floats(ps["bias"], weight.dtype)
        if (weight.shape, bias.shape) != ((self.n_in, self.n_out), (self.n_out,)):
            raise ShapeError(
                f"{name} got a weight of shape {weight.shape} and a bias of shape {bias.shape}.",
                f"Give them the shapes {self.n_in, self.n_out} and {(self.n_out,)}.",
            )
        if x.shape[-1:] != (self.n_in,):
            fix = "Put the features on the last axis, or change n_in."
            raise ShapeError(
                f"{name} needs an input of shape (..., {self.n_in}), but got {x.shape}.",
                "Make it a column, with x[..., None]." if self.n_in == 1 and x.ndim < 2 else fix,
            )
        y = x @ weight + bias
        return (y if self.activation is None else self.activation(y)), st

    def _count(self) -> int:
        if type(self).init is not Dense.init:
            return super()._count()
        return (self.n_in + 1) * self.n_out

    def _arguments(self) -> list[tuple[str, Any]]:
        given = (self.n_in, self.n_out, self.activation)
        return [("", value) for value in given if value is not None]

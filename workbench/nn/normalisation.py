"""Layers that bring their input to mean 0 and variance 1, and then scale and shift it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.errors import ShapeError
from workbench.core.trees import Tree
from workbench.core.values import Shape
from workbench.nn.built_in import BuiltIn, Specs, bias_and_activation
from workbench.nn.initialisers import ones, zeros
from workbench.nn.inputs import as_floats, is_within
from workbench.nn.modes import is_training
from workbench.nn.options import Activation, as_activation, as_flag, as_number, as_size, as_sizes
from workbench.nn.reductions import standardised, without_derivative
from workbench.numpy._checks import raise_if_any
from workbench.numpy._traced import Array

_RUNNING = ("running_mean", "running_var")


class BatchNorm(BuiltIn):
    """Normalises each channel of an input ``(batch, ..., features)`` over all other axes.

    In training mode it uses the batch's mean and variance, and moves the running ones toward
    them. In test mode it uses the running ones. Its parameters are ``{"scale", "bias"}``, and
    its states ``{"running_mean", "running_var", "training"}``. The running statistics carry no
    derivative, and the running variance is the unbiased estimate.

    Parameters
    ----------
    features : int
    activation : callable, optional
    momentum : float
        The weight of the new batch: ``running += momentum * (batch - running)``.
    eps : float
        Added to the variance.
    affine, bias : bool
        Whether it has parameters at all, and whether a bias is among them.

    Examples
    --------
    >>> layer = wb.nn.BatchNorm(1)
    >>> y, st = layer(np.array([[10.0], [30.0]]), *wb.nn.setup(0, layer))
    >>> y.ravel().round(3), st["running_mean"]
    (array([-1.,  1.], dtype=float32), array([2.], dtype=float32))
    """

    def __init__(
        self,
        features: int,
        activation: Activation | None = None,
        *,
        momentum: float = 0.1,
        eps: float = 1e-5,
        affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.features, self.activation = as_size(features, "features"), as_activation(activation)
        self.momentum, self.eps = as_number(momentum, "momentum", most=1), as_number(eps, "eps")
        self.affine, self.bias = as_flag(affine, "affine"), as_flag(bias, "bias")

    def _parameter_specs(self) -> Specs:
        shape = (self.features,)
        return {"scale": (shape, ones), "bias": (shape, zeros)} if self.affine else {}

    def _initial_states(self, rng: np.random.Generator, dtype: np.dtype) -> dict[str, Any]:
        mean, variance = np.zeros(self.features, dtype), np.ones(self.features, dtype)
        return {"running_mean": mean, "running_var": variance, "training": True}

    @boundary
    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        ps = self._checked_parameters(ps)
        self._require(st, "st", *_RUNNING, "training")
        running = [
            self._check_shape(as_floats(st[name]), name, (self.features,)) for name in _RUNNING
        ]
        x = self._input(x, ps.get("scale", running[0]).dtype)
        if x.shape[-1:] != (self.features,):
            fix = "Put the channels on the last axis, or change features."
            raise self._wrong_input(x, f"batch, ..., {self.features}", fix)
        if is_training(st):
            count = self._values_per_channel(x.shape)
            batch = standardised(x, tuple(range(x.ndim - 1)), self.eps)
            y = batch.centred * (ps.get("scale", 1) * batch.factor)
            st = st | self._updated_statistics(running, *batch.mean_and_deviation(), count)
        else:
            mean, variance = (as_floats(statistic, x.dtype) for statistic in running)
            y = (x - mean) * (ps.get("scale", 1) / np.sqrt(self._check_finite(variance) + self.eps))
        return bias_and_activation(y, ps, self.activation), st

    def _values_per_channel(self, shape: Shape) -> int:
        if (count := math.prod(shape[:-1])) < 2:
            raise ShapeError(
                f"{self._name()} is in training mode, but an input of shape {shape} has "
                f"{'one value' if count else 'no values'} per channel, and so no variance.",
                "To predict, use wb.nn.testmode(st). To train, give each batch two or more "
                "examples, the last of an epoch too, or use LayerNorm.",
            )
        return count

    def _updated_statistics(
        self, running: list[Array], mean: Array, deviation: Array, count: int
    ) -> dict[str, Array]:
        """The new running statistics, from those of a batch in float64."""
        share = math.sqrt(self.momentum * count / (count - 1))
        updated = {}
        with np.errstate(over="ignore"):  # Test mode refuses an infinite variance.
            terms = self.momentum * mean, np.square(share * deviation)
            for name, old, new in zip(_RUNNING, running, terms, strict=True):
                kept = (1 - self.momentum) * as_floats(without_derivative(old), new.dtype)
                updated[name] = as_floats(kept + new.reshape(old.shape), old.dtype)
        return updated

    def _check_finite(self, variance: Array) -> Array:
        """Dividing by an infinite variance would give the bias for every input."""
        if is_within(variance):
            return variance
        return raise_if_any(
            variance == np.inf,
            variance,
            f"The running variance of {self._name()} has overflowed {variance.dtype}.",
            "Scale the inputs down and train again, or set the model up with dtype=np.float64.",
        )


class LayerNorm(BuiltIn):
    """Normalises each example by itself, over the last axis or axes. It has no states or modes.

    Its parameters are ``{"scale", "bias"}``, each of the shape `features`.

    Parameters
    ----------
    features : int or tuple of int
        The size of the last axis, or the sizes of the last few.
    activation : callable, optional
    eps : float
        Added to the variance.
    affine, bias : bool
        Whether it has parameters at all, and whether a bias is among them.

    Examples
    --------
    >>> layer = wb.nn.LayerNorm(2)
    >>> layer(np.array([[10.0, 30.0]]), *wb.nn.setup(0, layer))[0].round(3)
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(
        self,
        features: int | tuple[int, ...],
        activation: Activation | None = None,
        *,
        eps: float = 1e-5,
        affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.features, self.activation = as_sizes(features, "features"), as_activation(activation)
        self.eps = as_number(eps, "eps")
        self.affine, self.bias = as_flag(affine, "affine"), as_flag(bias, "bias")
        self._shape = self.features if isinstance(self.features, tuple) else (self.features,)

    def _parameter_specs(self) -> Specs:
        return {"scale": (self._shape, ones), "bias": (self._shape, zeros)} if self.affine else {}

    @boundary
    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        ps = self._checked_parameters(ps)
        x, axes = self._input(x, ps["scale"].dtype if ps else None), range(-len(self._shape), 0)
        if x.shape[axes.start :] != self._shape:
            fix = "Put the features on the last axes, or change features."
            raise self._wrong_input(x, ", ".join(map(str, ("...", *self._shape))), fix)
        rows = standardised(x, tuple(x.ndim + axis for axis in axes), self.eps)
        y = rows.centred * rows.factor
        return bias_and_activation(y * ps["scale"] if ps else y, ps, self.activation), st

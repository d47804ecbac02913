"""Losses. Each gives one number by default, in the dtype of the model's output."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.nn.activations import log_softmax, softplus
from workbench.nn.inputs import as_array, as_floats, as_indices, as_real, choose, is_within
from workbench.nn.masked_batches import takes_masked_batches
from workbench.nn.options import as_size
from workbench.nn.reductions import mean, total
from workbench.numpy._arguments import check_choice
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import concrete_or_none, has_traced
from workbench.numpy._traced import Array


def _reduced(terms: Array, reduction: str, loss: str) -> Array:
    check_choice("reduction", reduction, "mean", "sum", "none")
    if reduction == "none":
        return terms
    if reduction == "sum":
        return total(terms, tuple(range(terms.ndim)))
    if not terms.size:
        raise ShapeError(f"{loss} got an empty batch.", "Give at least one example.")
    return mean(terms, tuple(range(terms.ndim)))


def _paired(prediction: Array, target: Array, loss: str) -> tuple[Array, Array]:
    """Both in one real dtype, with a target for each prediction or one for all."""
    prediction = as_floats(prediction)
    target = as_floats(target, prediction.dtype)
    _check_paired(prediction, target, loss)
    return prediction, target


def _difference(prediction: Array, target: Array, loss: str) -> Array:
    """``prediction - target``, or its modulus if the prediction is complex."""
    if (prediction := as_array(prediction)).dtype.kind != "c":
        return np.subtract(*_paired(prediction, target, loss))
    _check_paired(prediction, target := as_array(target), loss)
    return np.abs(prediction - target.astype(prediction.dtype))


def _check_paired(prediction: Array, target: Array, loss: str) -> None:
    if target.shape in (prediction.shape, ()):
        return
    what = (
        f"{loss} got predictions of shape {prediction.shape} and targets of shape {target.shape}."
    )
    if target.size == prediction.size:
        raise ShapeError(
            f"{what} Broadcasting would compare each prediction with every target.",
            "Give them one shape, as with target.reshape(prediction.shape).",
        )
    raise ShapeError(
        what + _length_mismatch(prediction, target), "Give one target for each prediction."
    )


def _length_mismatch(first: Array, second: Array) -> str:
    if first.ndim and second.ndim and len(first) != len(second):
        return f" Their lengths differ: {len(first)} and {len(second)}."
    return ""


def _hyperparameter(value: Any, name: str, dtype: np.dtype, most: float = np.inf) -> Array:
    """A number from 0 to `most`, which may be traced."""
    setting = as_floats(value, dtype)
    number = concrete_or_none(setting)
    if setting.ndim or (number is not None and not 0 <= number <= most):
        fix = "Give a number, 0 or more." if most == np.inf else f"Give a number from 0 to {most}."
        raise ArgumentValueError(f"{name} is {value}.", fix)
    return setting


def _probabilities(labels: Array, loss: str, fix: str) -> Array:
    """`labels`, or an error if one is clearly not a probability, such as -1, a count or a log."""
    # The margin leaves room for rounding, and for finite differences in the labels.
    faults = (labels < -0.5) | (labels > 1.5)
    return raise_if_any(faults, labels, f"{loss} got a target that is not between 0 and 1.", fix)


def _smoothed(weights: Array, label_smoothing: Any, classes: int) -> Array:
    share = _hyperparameter(label_smoothing, "label_smoothing", weights.dtype, most=1)
    return weights if _is_zero(share) else (1 - share) * weights + share / classes


def _is_zero(label_smoothing: Any) -> bool:
    return not has_traced(label_smoothing) and np.array_equal(label_smoothing, 0)


def _weighted(weights: Array, neg_log_p: Array) -> Array:
    """``weights * neg_log_p``, with 0 * inf = 0, as in the definition of entropy."""
    return weights * choose((weights == 0) & (neg_log_p == np.inf), 0, neg_log_p)


@takes_masked_batches
@boundary
def mse(prediction: Array, target: Array, *, reduction: str = "mean") -> Array:
    """The mean of the squared differences, or for complex predictions of their squared moduli.

    Parameters
    ----------
    prediction : array
    target : array
        Of the same shape, or one number. Nothing else is broadcast, since ``(n, 1)`` against
        ``(n,)`` would compare each prediction with every target.
    reduction : {"mean", "sum", "none"}
        "none" gives the terms, to be weighted or masked.

    Examples
    --------
    >>> wb.nn.mse(np.array([1.0, 5.0]), np.array([1.0, 3.0]))
    np.float64(2.0)
    """
    difference = _difference(prediction, target, "mse")
    dtype = difference.dtype
    if reduction == "mean" and not is_within(difference, 1e19):
        difference = as_floats(difference, np.dtype(np.float64))  # It holds any float32's square.
    return as_floats(_reduced(np.square(difference), reduction, "mse"), dtype)


@takes_masked_batches
@boundary
def mae(prediction: Array, target: Array, *, reduction: str = "mean") -> Array:
    """The mean of the absolute differences, with slope 0 at 0. The arguments are those of `mse`.

    Examples
    --------
    >>> wb.nn.mae(np.array([1.0, 5.0]), np.array([1.0, 3.0]))
    np.float64(1.0)
    """
    return _reduced(np.abs(_difference(prediction, target, "mae")), reduction, "mae")


@takes_masked_batches
@boundary
def huber(
    prediction: Array, target: Array, delta: float = 1.0, *, reduction: str = "mean"
) -> Array:
    """The mean of ``d² / 2`` for differences `d` within ``±delta``, continued as a line beyond.

    The other arguments are those of `mse`.

    Examples
    --------
    >>> wb.nn.huber(np.array([0.5, 10.0]), 0, reduction="none")
    array([0.125, 9.5  ])
    """
    difference = _difference(prediction, target, "huber")
    limit = _hyperparameter(delta, "delta", difference.dtype)
    slope = choose(difference > limit, limit, choose(difference < -limit, -limit, difference))
    return _reduced(slope * (difference - slope / 2), reduction, "huber")


@takes_masked_batches
@boundary
def binary_cross_entropy(
    logits: Array, labels: Array, *, label_smoothing: float = 0.0, reduction: str = "mean"
) -> Array:
    """The mean cross-entropy between yes-or-no labels and ``sigmoid(logits)``.

    Parameters
    ----------
    logits : array
        Scores, to which no sigmoid has been applied.
    labels : array
        0 and 1, booleans or probabilities: of the same shape, or one number.
    label_smoothing : float
        The share of each label that is replaced by ½.
    reduction : {"mean", "sum", "none"}

    Examples
    --------
    >>> wb.nn.binary_cross_entropy(np.array([1000.0, -1000.0]), np.array([1, 1]))
    np.float64(500.0)
    """
    loss = "binary_cross_entropy"
    logits, labels = _paired(logits, labels, loss)
    fix = "Give the logits first, then labels of 0 and 1. For labels of ±1, use labels > 0."
    yes = _smoothed(_probabilities(labels, loss, fix), label_smoothing, 2)
    # The shorter softplus(z) - y z would cancel for a large z.
    terms = _weighted(yes, softplus(-logits)) + _weighted(1 - yes, softplus(logits))
    return _reduced(terms, reduction, loss)


def _one_hot_mask(labels: Array, classes: int) -> Array:
    indices = as_indices(
        labels,
        classes,
        f"The label {{}} is not one of the {classes} classes.",
        f"Number the classes from 0 to {classes - 1}, with one logit for each.",
    )
    return indices[..., None] == np.arange(classes)


@boundary
def one_hot(labels: Array, classes: int, dtype: Any = np.float32) -> Array:
    """Turn class numbers of shape ``(...)`` into rows ``(..., classes)`` with a single 1.

    A label that is not a class number raises an `IndexError`.

    Examples
    --------
    >>> wb.nn.one_hot([2, 0], 3)
    array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """
    return _one_hot_mask(labels, as_size(classes, "classes")).astype(dtype)


def _check_classes(logits: Array, got: str) -> None:
    if not logits.shape or logits.shape[-1] < 2:
        raise ShapeError(
            f"{got} With fewer than two classes along the last axis the loss is always 0.",
            "Give one logit for each class. For a yes-or-no score, use wb.nn.binary_cross_entropy.",
        )


@takes_masked_batches
@boundary
def cross_entropy(
    logits: Array, labels: Array, *, label_smoothing: float = 0.0, reduction: str = "mean"
) -> Array:
    """The mean cross-entropy between the labels and ``softmax(logits)``.

    Parameters
    ----------
    logits : array
        Scores of shape ``(..., classes)``, to which no softmax has been applied. A score of
        -inf rules its class out.
    labels : array
        Class numbers of shape ``(...)``; or one-hot rows or probabilities, shaped like `logits`.
    label_smoothing : float
        The share of each label that is spread evenly over all classes.
    reduction : {"mean", "sum", "none"}
        "none" gives a term for each example, to be weighted or masked.

    Examples
    --------
    >>> logits = np.array([[0.0, 1000.0], [0.0, -np.inf]])
    >>> wb.nn.cross_entropy(logits, np.array([0, 0]))
    np.float64(500.0)
    >>> wb.nn.cross_entropy(logits, np.array([[1.0, 0.0], [1.0, 0.0]]))
    np.float64(500.0)
    """
    logits, labels = as_floats(logits), as_real(labels)
    got = f"cross_entropy got logits of shape {logits.shape} and labels of shape {labels.shape}."
    _check_classes(logits, got)
    examples, classes = logits.shape[:-1], logits.shape[-1]
    if labels.shape == (*examples, 1):
        raise ShapeError(
            f"{got} Broadcasting would give that column's number to every class.",
            "Drop the last axis of the labels, as with labels[..., 0].",
        )
    if labels.shape not in (examples, logits.shape):
        raise ShapeError(
            got + (_length_mismatch(logits, labels) if examples else ""),
            f"Give class numbers of shape {examples}, or probabilities shaped like the logits.",
        )
    neg_log_p = -log_softmax(logits)
    weights = _one_hot_mask(labels, classes) if labels.shape == examples else labels
    if labels.shape == examples and _is_zero(label_smoothing):
        terms = np.where(weights, neg_log_p, 0)
    else:
        weights = _smoothed(as_floats(weights, logits.dtype), label_smoothing, classes)
        terms = _weighted(weights, neg_log_p)
    return _reduced(total(terms, (terms.ndim - 1,)), reduction, "cross_entropy")


@takes_masked_batches
@boundary
def kl_divergence(logits: Array, target: Array, *, reduction: str = "mean") -> Array:
    """The mean over the examples of ``KL(target ‖ softmax(logits))``.

    Parameters
    ----------
    logits : array
        Scores or log-probabilities, of shape ``(..., classes)``.
    target : array
        Probabilities of the same shape. One that is 0 adds nothing, and has a finite slope.
    reduction : {"mean", "sum", "none"}

    Examples
    --------
    >>> print(f"{wb.nn.kl_divergence(np.zeros((1, 2)), np.array([[1.0, 0.0]])):.4f}")
    0.6931
    """
    loss, logits = "kl_divergence", as_floats(logits)
    target = as_floats(target, logits.dtype)
    got = f"{loss} got logits of shape {logits.shape} and targets of shape {target.shape}."
    _check_classes(logits, got)
    if target.shape != logits.shape:
        fix = "Give probabilities shaped like the logits. For class numbers, use cross_entropy."
        raise ShapeError(got + _length_mismatch(logits, target), fix)
    target = _probabilities(target, loss, "Give probabilities, as with wb.nn.softmax(scores).")
    log_ratio = np.log(np.where(target == 0, 1, target)) - log_softmax(logits)
    return _reduced(total(_weighted(target, log_ratio), (target.ndim - 1,)), reduction, loss)

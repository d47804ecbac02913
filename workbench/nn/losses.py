"""Losses. Each gives one number, in the dtype of the model's output."""

from __future__ import annotations

import numpy as np

from workbench.core.errors import IndexingError, ShapeError
from workbench.core.interpreter import peek
from workbench.nn.activations import log_softmax
from workbench.nn.inputs import as_array, as_floats
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, box
from workbench.ops.index import check_index


def _mean(terms: Array, loss: str) -> Array:
    if not terms.size:
        raise ShapeError(f"{loss} got an empty batch.", "Give at least one example.")
    return np.mean(terms)


def mse(prediction: Array, target: Array) -> Array:
    """The mean of the squared differences.

    Parameters
    ----------
    prediction : array
    target : array
        Of the same shape, or one number. Nothing else is broadcast, since ``(n, 1)`` against
        ``(n,)`` would compare each prediction with every target.

    Examples
    --------
    >>> wb.nn.mse(np.array([1.0, 5.0]), np.array([1.0, 3.0]))
    np.float64(2.0)
    """
    prediction = as_floats(prediction)
    target = as_floats(target, prediction.dtype)
    if target.shape not in (prediction.shape, ()):
        what = (
            f"mse got predictions of shape {prediction.shape} and targets of shape {target.shape}."
        )
        if target.size == prediction.size:
            raise ShapeError(
                f"{what} Broadcasting would compare each prediction with every target.",
                "Give them one shape, as with target.reshape(prediction.shape).",
            )
        raise ShapeError(what, "Give one target for each prediction.")
    return _mean(np.square(prediction - target), "mse")


def _one_hot(labels: Array, classes: int, axis: int) -> Array:
    """A mask of each example's class. A label that names no class raises, compiled too."""
    if (known := peek(unbox(labels))) is not None:
        good = (known >= 0) & (known < classes) & (known == np.floor(known))
        if not np.all(good):
            bad = np.ravel(known)[np.argmin(good)]
            raise IndexingError(
                f"The label {bad} names none of the {classes} classes.",
                f"Number the classes from 0 to {classes - 1}, with one logit for each.",
            )
    if labels.dtype.kind != "f":
        labels = labels.astype(np.int64)
    # As an index, -1 would stand for the last class, so negative labels are moved out of range.
    indices = np.where(labels < 0, labels - classes, labels)
    return box(check_index(unbox(indices), size=classes, axis=axis))[..., None] == np.arange(
        classes
    )


def cross_entropy(logits: Array, labels: Array) -> Array:
    """The mean cross-entropy between the labels and ``softmax(logits)``.

    Parameters
    ----------
    logits : array
        Scores of shape ``(..., classes)``, to which no softmax has been applied. A score of
        -inf rules its class out.
    labels : array
        Class numbers of shape ``(...)``; or one-hot rows or probabilities, shaped like `logits`.

    Examples
    --------
    >>> logits = np.array([[0.0, 1000.0], [0.0, -np.inf]])
    >>> wb.nn.cross_entropy(logits, np.array([0, 0]))
    np.float64(500.0)
    >>> wb.nn.cross_entropy(logits, np.array([[1.0, 0.0], [1.0, 0.0]]))
    np.float64(500.0)
    """
    logits, labels = as_floats(logits), as_array(labels)
    got = f"cross_entropy got logits of shape {logits.shape} and labels of shape {labels.shape}."
    if not logits.shape or logits.shape[-1] < 2:
        raise ShapeError(
            f"{got} With fewer than two classes along the last axis the loss is always 0.",
            "Give one logit for each class. For a yes-or-no score z and labels y of the same "
            "shape, use np.mean(wb.nn.softplus(z) - y * z).",
        )
    examples, classes = logits.shape[:-1], logits.shape[-1]
    if labels.shape == (*examples, 1):
        raise ShapeError(
            f"{got} Broadcasting would give that column's number to every class.",
            "Drop the last axis of the labels, as with labels[..., 0].",
        )
    if labels.shape not in (examples, logits.shape):
        raise ShapeError(
            got, f"Give class numbers of shape {examples}, or probabilities shaped like the logits."
        )
    surprise = -log_softmax(logits)
    if labels.shape == examples:
        terms = np.where(_one_hot(labels, classes, len(examples)), surprise, 0)
    else:
        weights = as_floats(labels, logits.dtype)
        terms = weights * np.where((weights == 0) & (surprise == np.inf), 0, surprise)
    return _mean(np.sum(terms, -1), "cross_entropy")

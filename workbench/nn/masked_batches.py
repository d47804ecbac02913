"""Lets a loss take ``prediction[mask]`` and ``target[mask]`` without asking how many those are.

So under `jit`, and in `fit`, a new mask in each batch needs no new plan.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import traced
from workbench.numpy._subsets import deferred, is_same_mask, subset_of
from workbench.numpy._traced import Array, Traced

F = TypeVar("F", bound=Callable[..., Array])


def takes_masked_batches(loss: F) -> F:
    """Compute the terms of `loss` for the whole batch, and reduce the selected ones."""

    @functools.wraps(loss)
    def wrapper(*args: Array, **options: Any) -> Array:
        outputs, targets = map(subset_of, (*args, None, None)[:2])
        reduction = options.get("reduction", "mean")
        if not (outputs and targets and reduction in ("mean", "sum", "none")):
            return loss(*args, **options)
        if outputs.axis or targets.axis or not is_same_mask(outputs.mask, targets.mask):
            return loss(*args, **options)
        # A target that is left out may be NaN or -100, and 0 is valid for every loss.
        wholes = outputs.filled(), targets.padded(0)
        with np.errstate(all="ignore"):
            terms = traced(loss(*wholes, *args[2:], **options | {"reduction": "none"}))
        if not terms.ndim:  # The mask selects classes, and not examples.
            return loss(*args, **options)
        terms = deferred(replace(outputs, whole=terms, is_filled=False))
        if reduction != "mean":
            return terms if reduction == "none" else np.sum(terms, dtype=float).astype(terms.dtype)
        mean = np.mean(terms, dtype=float).astype(terms.dtype)
        what, fix = f"{loss.__name__} got an empty batch.", "Give at least one example."
        return raise_if_any(~np.any(Traced(outputs.mask)), mean, what, fix)

    return cast(F, wrapper)

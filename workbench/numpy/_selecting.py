"""NumPy's functions that find or select the elements at which a condition holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ShapeError
from workbench.core.interpreter import Tracer
from workbench.core.source import user_sources
from workbench.numpy._arguments import numpy_errors
from workbench.numpy._convert import flat_or_axis, traced, unbox_as
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._shapes import along
from workbench.numpy._subsets import Subset, deferred
from workbench.numpy._traced import Array, Traced

_BOOL = np.dtype(bool)


@implements_family(np.nonzero, np.flatnonzero, np.argwhere)
def nonzero(function: Any, a: Array) -> Any:
    mask, name = unbox_as(a, _BOOL), f"np.{function.__name__}"
    # These are the indices of all elements. A mask that is not known selects among them.
    with numpy_errors(name):
        if not isinstance(mask, Tracer):
            return function(mask)
        every = function(np.ones(mask.shape, bool))

    def selected(indices: np.ndarray) -> Array:
        subset = Subset(Traced(indices), mask, 0, user_sources(), f"{name}'s result")
        return deferred(subset) if len(indices) else indices

    return tuple(map(selected, every)) if function is np.nonzero else selected(every)


@implements(np.compress)
def compress(condition: Array, a: Array, axis: Any = None) -> Array:
    (a, axis), mask = flat_or_axis(a, axis), Traced(unbox_as(condition, _BOOL))
    if mask.ndim != 1:
        raise ShapeError(f"The condition has shape {mask.shape}.", "Give a vector.")
    if len(mask) > a.shape[axis]:  # That is no fault, unless it selects beyond the end.
        return a[along(axis, np.flatnonzero(mask))]
    return a[along(axis, slice(len(mask)))][along(axis, mask)]


@implements(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return compress(np.ravel(traced(condition)), arr)


@implements(np.trim_zeros, boxes=True)
def trim_zeros(filt: Array, trim: Any = "fb") -> Array:
    filt = traced(filt)
    if filt.ndim != 1:
        raise ShapeError(f"trim_zeros got shape {filt.shape}.", "Give it a vector.")
    with numpy_errors("np.trim_zeros"):
        front, back = (len(np.trim_zeros(probe, trim)) == 1 for probe in ([0, 1], [1, 0]))
    is_kept, places = filt != 0, np.arange(len(filt))
    start = np.min(np.where(is_kept, places, len(filt)), initial=len(filt)) if front else None
    stop = np.max(np.where(is_kept, places + 1, 0), initial=0) if back else None
    return filt[start:stop]

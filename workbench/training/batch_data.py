"""Converts a batch for an objective, and checks that making arrays of data frames is harmless."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.core.interpreter import inside_transform
from workbench.core.trees import Tree, flatten
from workbench.nn.inputs import as_array
from workbench.training.train_state import copied
from workbench.transforms.calling import Function
from workbench.transforms.flat_tree import is_labelled, is_mutable_array

#: The relative difference in a loss that rounding may explain.
_ROUNDING = {"float16": 1e-2, "float32": 1e-4}
_MOST_BYTES_KEPT = 2**26
#: How often each compiled function has been called with a data frame, and its largest loss.
_calls: weakref.WeakKeyDictionary[Function, tuple[int, float]] = weakref.WeakKeyDictionary()


def _is_unsupported_float(leaf: Any) -> bool:
    is_plain = is_mutable_array(leaf) or isinstance(leaf, np.generic)
    return is_plain and leaf.dtype.kind == "f" and leaf.dtype.itemsize not in (4, 8)


def _traceable(leaf: Any) -> Any:
    if not _is_unsupported_float(leaf):
        return leaf
    return leaf.astype(np.float32 if leaf.dtype.itemsize < 4 else np.float64)


def with_traceable_floats(data: Tree) -> Tree:
    """The batch with float32 for float16 and float64 for long doubles, which no operator takes."""
    leaves, structure = flatten(data)
    if not any(map(_is_unsupported_float, leaves)):
        return data
    return structure.unflatten(map(_traceable, leaves))


def for_compiling(data: Tree) -> tuple[Tree, bool]:
    """The batch as a compiled step takes it, and whether that made arrays of pandas objects."""
    leaves, structure = flatten(data)
    has_frames = any(map(is_labelled, leaves))
    if has_frames or any(map(_is_unsupported_float, leaves)):
        data = structure.unflatten(as_array(x) if is_labelled(x) else _traceable(x) for x in leaves)
    return data, has_frames


def kept_batch(data: Tree) -> tuple[Tree, ...]:
    """A tuple with a copy of the batch as a compiled step takes it, or with none if it is large."""
    batch = for_compiling(data)[0]
    size = sum(getattr(leaf, "nbytes", 0) for leaf in flatten(batch)[0])
    return (copied(batch),) if size <= _MOST_BYTES_KEPT else ()


def _loss_or_nan(loss_of: Callable[[Tree], Any], data: Tree) -> np.ndarray:
    leaves, structure = flatten(data)  # The objective may write into what it gets.
    copies = [x.copy() if is_labelled(x) or is_mutable_array(x) else x for x in leaves]
    try:
        with np.errstate(all="ignore"):
            return np.asarray(loss_of(structure.unflatten(copies)))
    except Exception:  # It fails on one of the two forms, so there is nothing to compare.
        return np.asarray(np.nan)


def check_frames(compiled: Function, loss_of: Callable[[Tree], Any], data: Tree) -> None:
    """Refuse an objective whose loss differs between data frames and their arrays.

    It is run without a transform on both, at calls 1, 2, 4 and so on, since the first parameters
    may be zeros that hide a difference.
    """
    count, scale = _calls.get(compiled, (0, 0.0))
    frames = [leaf for leaf in flatten(data)[0] if is_labelled(leaf) and leaf.size > 1]
    is_due = not count & (count + 1) and not inside_transform()
    if is_due and frames and np.isfinite(with_labels := _loss_or_nan(loss_of, data)):
        without = _loss_or_nan(loss_of, for_compiling(data)[0])
        dtypes = [without.dtype, *(dtype for x in frames for dtype in np.atleast_1d(x.dtypes))]
        tolerance = max(_ROUNDING.get(str(dtype).lower(), 1e-9) for dtype in dtypes)
        # Near a minimum the loss may be mere rounding error, so compare with the largest so far.
        scale = max(scale, abs(float(with_labels)), tolerance)
        if abs(with_labels - without) > tolerance * scale:
            raise ArgumentValueError(
                f"The objective gives the loss {with_labels:.7g} for this batch, but "
                f"{without:.7g} when its data frames are arrays, as in a compiled step. pandas "
                "aligns by label, and has its own defaults in .std(), .mean() and the like.",
                "Pass .to_numpy() of each frame for NumPy's meaning, or train with "
                "backend=wb.AutoReverse() for that of pandas.",
            )
    _calls[compiled] = count + 1, scale

"""Compares two trees of numbers, with a tolerance for rounding."""

from __future__ import annotations

from typing import Any

import numpy as np

import workbench as wb
from workbench_dask._shards import Tree, dtype_kind


def _numbers(tree: Tree) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in wb.tree_leaves(tree) if dtype_kind(leaf) in "cfiub"]


def largest_magnitude(tree: Tree) -> float:
    finite = (x[np.isfinite(x)] * 1.0 for x in _numbers(tree))
    return max((float(np.max(np.abs(x), initial=0)) for x in finite), default=0)


def to_float64(tree: Tree) -> Tree:
    def widened(leaf: Any) -> Any:
        is_single = dtype_kind(leaf) in "fc" and np.result_type(leaf) in (np.float32, np.complex64)
        return leaf.astype(np.promote_types(leaf.dtype, np.float64)) if is_single else leaf

    return wb.tree_map(widened, tree)


def same_shapes(a: Tree, b: Tree) -> bool:
    return [x.shape for x in _numbers(a)] == [x.shape for x in _numbers(b)]


def all_close(
    expected: Tree, actual: Tree, terms: Tree = None, min_scale: float = 0, digits: float = 0.5
) -> bool:
    """Whether two trees agree in that fraction of their `digits`, where `expected` is finite.

    The tolerance is relative to the largest number in `expected` and in the `terms` that were
    summed to give `actual`, since these may cancel. That scale is at least `min_scale`, because
    near a minimum a gradient is nothing but rounding error.
    """
    if not same_shapes(expected, actual):
        return False
    arrays = _numbers(expected)
    eps = max((float(np.finfo(x.dtype).eps) for x in arrays if x.dtype.kind in "fc"), default=0)
    allowed = eps**digits * max(largest_magnitude([arrays, terms]), min_scale)
    with np.errstate(all="ignore"):
        return all(
            np.all((np.abs(a * 1.0 - b) <= allowed) | ~np.isfinite(a))
            for a, b in zip(arrays, _numbers(actual), strict=True)
        )

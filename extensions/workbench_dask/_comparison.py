"""Compares what the shards give together with what the whole batch gives."""

from __future__ import annotations

from typing import Any

import numpy as np

import workbench as wb
from workbench_dask._shards import Tree, kind_of


def _numbers(tree: Tree) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in wb.tree_leaves(tree) if kind_of(leaf) in "fiub"]


def _largest(arrays: list[np.ndarray]) -> float:
    finite = (x[np.isfinite(x)] * 1.0 for x in arrays)
    return max((float(np.max(np.abs(x), initial=0)) for x in finite), default=0)


def in_float64(tree: Tree) -> Tree:
    def widened(leaf: Any) -> Any:
        is_single = kind_of(leaf) == "f" and np.result_type(leaf) == np.float32
        return leaf.astype(np.float64) if is_single else leaf

    return wb.tree_map(widened, tree)


def same_shapes(a: Tree, b: Tree) -> bool:
    return [x.shape for x in _numbers(a)] == [x.shape for x in _numbers(b)]


def close(
    whole: Tree, joined: Tree, parts: Tree = None, least: float = 0, digits: float = 0.5
) -> bool:
    """Whether two trees agree to that share of their `digits`, where `whole` is finite.

    Rounding goes by the size of the `parts` that were added up, since these may cancel. It is
    at `least` as given: near a minimum, a gradient is all rounding.
    """
    if not same_shapes(whole, joined):
        return False
    arrays = _numbers(whole)
    eps = max((float(np.finfo(x.dtype).eps) for x in arrays if x.dtype.kind == "f"), default=0)
    allowed = eps**digits * max(_largest(arrays + _numbers(parts)), least)
    with np.errstate(all="ignore"):
        return all(
            np.all((np.abs(a * 1.0 - b) <= allowed) | ~np.isfinite(a))
            for a, b in zip(arrays, _numbers(joined), strict=True)
        )


def size_of(tree: Tree) -> float:
    return _largest(_numbers(tree))

"""Compares what the shards give together with what the whole batch gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

import workbench as wb
from workbench_dask._shards import Result, Tree, kind_of


def _numbers(tree: Tree) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in wb.tree_leaves(tree) if kind_of(leaf) in "fiub"]


def _largest(arrays: list[np.ndarray]) -> float:
    finite = (x[np.isfinite(x)] * 1.0 for x in arrays)
    return max((float(np.max(np.abs(x), initial=0)) for x in finite), default=0)


def has_float32(tree: Tree) -> bool:
    return any(x.dtype == np.float32 for x in _numbers(tree))


def in_float64(tree: Tree) -> Tree:
    def widened(leaf: Any) -> Any:
        is_single = kind_of(leaf) == "f" and np.result_type(leaf) == np.float32
        return leaf.astype(np.float64) if is_single else leaf

    return wb.tree_map(widened, tree)


def same_shapes(a: Tree, b: Tree) -> bool:
    return [x.shape for x in _numbers(a)] == [x.shape for x in _numbers(b)]


def close(whole: Tree, joined: Tree, parts: Tree = None, least: float = 0) -> bool:
    """Whether two trees agree to half of their digits, where `whole` is finite.

    Rounding goes by the size of the `parts` that were added up, since these may cancel.
    """
    if not same_shapes(whole, joined):
        return False
    arrays = _numbers(whole)
    eps = max((float(np.finfo(x.dtype).eps) for x in arrays if x.dtype.kind == "f"), default=0)
    allowed = eps**0.5 * max(_largest(arrays + _numbers(parts)), least)
    with np.errstate(all="ignore"):
        return all(
            np.all((np.abs(a * 1.0 - b) <= allowed) | ~np.isfinite(a))
            for a, b in zip(arrays, _numbers(joined), strict=True)
        )


def derivatives_agree(whole: Result, joined: Result, parts: list[Result], least: float) -> bool:
    """`least` is the size of earlier gradients: near a minimum, later ones are all rounding."""
    return close(whole.grads, joined.grads, [part.grads for part in parts], least)


def size_of(tree: Tree) -> float:
    return _largest(_numbers(tree))


def differing(whole: Result, joined: Result) -> list[str]:
    """What differs apart from the gradients, in words."""
    pairs: dict[str, tuple[Any, Any]] = {
        "the loss": (whole.loss, joined.loss),
        "the states": (whole.states, joined.states),
    }
    if isinstance(whole.stats, Mapping):
        pairs |= {f"the stat {k!r}": (whole.stats[k], joined.stats[k]) for k in whole.stats}
    else:
        pairs["the stats"] = whole.stats, joined.stats
    return [name for name, pair in pairs.items() if not close(*pair, least=1e-3)]

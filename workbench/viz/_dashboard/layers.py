"""Groups the arrays of a tree into layers, and takes each layer's norm."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg

from workbench.compiler.devices import off_gpu
from workbench.core.trees import Structure
from workbench.nn import Chain, Layer
from workbench.transforms.flat_tree import is_mutable_array

MOST_LAYERS = 10

_Path: TypeAlias = tuple[Any, ...]


def is_floating(leaf: Any) -> bool:
    has_dtype = is_mutable_array(leaf) or isinstance(leaf, np.generic)
    return leaf.dtype.kind in "fc" if has_dtype else isinstance(leaf, float | complex)


def _norm(array: Any) -> float:
    flat = np.ravel(array)
    if 1e-30 < (squares := float(np.vdot(flat, flat).real)) < math.inf:
        return math.sqrt(squares)
    # The sum of squares has overflowed or underflowed. SciPy's slower norm rescales.
    return float(scipy.linalg.norm(flat, check_finite=False))


def _layer_type(model: Any, path: _Path) -> str:
    """The class of the model's layer at `path`, or "" if that cannot be told."""
    for key in path:
        if isinstance(model, Chain | list | tuple):
            model = model[key] if isinstance(key, int) and key < len(model) else None
        else:
            model = model.get(key) if isinstance(model, dict) else getattr(model, str(key), None)
    return type(model).__name__ if isinstance(model, Layer) else ""


def _group_paths(paths: list[_Path]) -> list[_Path]:
    """For each array, the path of its container, or of an outer one if those are too many."""
    levels = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda keys: len(set(keys)) == 1, levels)))
    owners = [path[:-1] if len(path) > shared + 1 else path for path in paths]
    for depth in range(max(map(len, owners)) - 1, shared, -1):
        if len(set(owners)) > MOST_LAYERS:
            owners = [owner[:depth] for owner in owners]
    return owners


class LayerGroups:
    """For each layer's name, the indices of its arrays among the leaves of a tree."""

    def __init__(self, leaves: Sequence[Any], structure: Structure, model: Any) -> None:
        self.structure = structure
        floating = [index for index, leaf in enumerate(leaves) if is_floating(leaf)]
        paths = structure.paths()
        groups: dict[_Path, list[int]] = {}
        owners = _group_paths([paths[index] for index in floating]) if floating else []
        for index, owner in zip(floating, owners, strict=True):
            groups.setdefault(owner, []).append(index)

        ordered, size = list(groups), math.ceil(len(groups) / MOST_LAYERS) or 1
        self.indices: dict[str, list[int]] = {}
        for start in range(0, len(ordered), size):
            members = ordered[start : start + size]
            first, last = (".".join(map(str, path)) for path in (members[0], members[-1]))
            name = f"{first}–{last}" if members[1:] else f"{first} {_layer_type(model, members[0])}"
            together = self.indices.setdefault(name.strip() or "parameters", [])
            together += [index for member in members for index in groups[member]]

    def norms(
        self, leaves: Sequence[Any], baseline: Sequence[Any] | None = None
    ) -> dict[str, float]:
        """The Euclidean norm of each layer of `leaves`, or of its difference from `baseline`."""

        def norm(index: int) -> float:
            if not is_floating(leaves[index]):
                return 0.0
            array = off_gpu(leaves[index])
            return _norm(array if baseline is None else array - off_gpu(baseline[index]))

        with np.errstate(all="ignore"):
            return {name: math.hypot(*map(norm, indices)) for name, indices in self.indices.items()}

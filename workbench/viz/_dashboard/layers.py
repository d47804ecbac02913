"""Sorts the arrays of a tree into layers, and takes each layer's norm."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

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
    return leaf.dtype.kind == "f" if has_dtype else isinstance(leaf, float)


def _norm(array: Any) -> float:
    flat = np.ravel(array)
    if 1e-30 < (squares := float(np.vdot(flat, flat))) < math.inf:
        return math.sqrt(squares)
    # This is slower, but it scales, so a gradient that explodes or vanishes keeps its size.
    return float(scipy.linalg.norm(flat, check_finite=False))


def _kind(model: Any, path: _Path) -> str:
    """The class of the model's layer at `path`, or "" if that cannot be told."""
    for key in path:
        if isinstance(model, Chain | list | tuple):
            model = model[key] if isinstance(key, int) and key < len(model) else None
        else:
            model = model.get(key) if isinstance(model, dict) else getattr(model, str(key), None)
    return type(model).__name__ if isinstance(model, Layer) else ""


def _owners(paths: list[_Path]) -> list[_Path]:
    """For each array, the container that holds it, or one further out if those are too many."""
    levels = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda keys: len(set(keys)) == 1, levels)))
    owners = [path[:-1] if len(path) > shared + 1 else path for path in paths]
    for depth in range(max(map(len, owners)) - 1, shared, -1):
        if len(set(owners)) > MOST_LAYERS:
            owners = [owner[:depth] for owner in owners]
    return owners


class Layers(NamedTuple):
    """For each layer's name, the places of its arrays among the leaves of a tree."""

    structure: Structure
    places: dict[str, list[int]]

    @classmethod
    def of(cls, leaves: Sequence[Any], structure: Structure, model: Any) -> Layers:
        floating = [place for place, leaf in enumerate(leaves) if is_floating(leaf)]
        paths = structure.paths()
        groups: dict[_Path, list[int]] = {}
        owners = _owners([paths[place] for place in floating]) if floating else []
        for place, owner in zip(floating, owners, strict=True):
            groups.setdefault(owner, []).append(place)

        ordered, size = list(groups), math.ceil(len(groups) / MOST_LAYERS) or 1
        places: dict[str, list[int]] = {}
        for start in range(0, len(ordered), size):
            members = ordered[start : start + size]
            first, last = (".".join(map(str, path)) for path in (members[0], members[-1]))
            name = f"{first}–{last}" if members[1:] else f"{first} {_kind(model, members[0])}"
            together = places.setdefault(name.strip() or "parameters", [])
            together += [place for member in members for place in groups[member]]
        return cls(structure, places)

    def norms(self, leaves: Sequence[Any], less: Sequence[Any] | None = None) -> dict[str, float]:
        """The Euclidean norm of each layer of `leaves`, or of its difference from `less`."""

        def norm(place: int) -> float:
            if not is_floating(leaves[place]):
                return 0.0
            array = off_gpu(leaves[place])
            return _norm(array if less is None else array - off_gpu(less[place]))

        with np.errstate(all="ignore"):
            return {name: math.hypot(*map(norm, places)) for name, places in self.places.items()}

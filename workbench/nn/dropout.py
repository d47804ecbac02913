"""Dropout, whose random key is part of the layer's states."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import random
from workbench.core.trees import Tree
from workbench.nn.built_in import BuiltIn
from workbench.nn.inputs import choose
from workbench.nn.modes import is_training
from workbench.nn.options import as_number
from workbench.numpy._traced import Array


class Dropout(BuiltIn):
    """In training mode, sets random entries to 0 and scales the others up to keep the mean.

    Its states are ``{"key", "training"}``. The same states drop the same entries, and the states
    that it returns hold a new key. In test mode it changes nothing.

    Parameters
    ----------
    drop_probability : float
        The chance, from 0 to 1, that an entry is dropped.

    Examples
    --------
    >>> layer = wb.nn.Dropout(0.75)
    >>> y, st = layer(np.ones(10_000), *wb.nn.setup(0, layer))
    >>> print(np.unique(y), f"{y.mean():.1f}")
    [0. 4.] 1.0
    """

    def __init__(self, drop_probability: float) -> None:
        self.drop_probability = as_number(drop_probability, "drop_probability", most=1)

    def _initial_states(self, rng: np.random.Generator, dtype: np.dtype) -> dict[str, Any]:
        return {"key": random.key(int(rng.integers(2**63))), "training": True}

    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        self._require(st, "st", "key", "training")
        x, keep_probability = self._input(x), 1 - self.drop_probability
        if not is_training(st) or keep_probability == 1:
            return x, st
        key, for_this_call = random.split(st["key"])
        kept = random.bernoulli(for_this_call, keep_probability, x.shape)
        scale = 1 / keep_probability if keep_probability else 1
        return choose(kept, x * scale, 0), st | {"key": key}

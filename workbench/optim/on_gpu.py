"""An update of arrays that lie on a GPU, where operators run only as a plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.compiler.devices import numbers_off_gpu
from workbench.compiler.jit import jit
from workbench.numpy._traced import Array
from workbench.optim.base import Moments
from workbench.optim.moves import Move, Recipe, moved, same_kind
from workbench.transforms.calling import Function


@functools.lru_cache(maxsize=16)
def _compiled(recipes: tuple[Recipe, ...]) -> Function:
    def update(table: Array, arrays: list[Any]) -> list[tuple[Array, Moments]]:
        return moved([Move(recipe, table[i], *arrays[i]) for i, recipe in enumerate(recipes)])

    return jit(update, device="cuda")


def moved_on_gpu(moves: Sequence[tuple[Any, ...]]) -> list[tuple[Array, Moments]]:
    """What `moved` gives, from the arguments of each `Move`."""
    recipes, rows, _, values, _ = zip(*moves, strict=True)
    table = np.zeros((len(rows), max(map(len, rows))))  # As one array, they go up in one copy.
    for place, row in zip(table, rows, strict=True):
        place[: len(row)] = numbers_off_gpu(row)
    results = numbers_off_gpu(_compiled(recipes)(table, [move[2:] for move in moves]))
    return [
        (new if new.ndim else same_kind(new, old), after)
        for (new, after), old in zip(results, values, strict=True)
    ]

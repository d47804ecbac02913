"""An update of arrays on a GPU, where operators run only in a compiled plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.compiler.devices import numbers_off_gpu
from workbench.compiler.jit import jit
from workbench.numpy._traced import Array
from workbench.optim.applying import ParameterUpdate, Recipe, guarded, same_kind
from workbench.optim.calling import Moments
from workbench.transforms.calling import Function


@functools.lru_cache(maxsize=16)
def _compiled(recipes: tuple[Recipe, ...], rows: tuple[int, ...]) -> Function:
    run = guarded(recipes)

    def update(table: Array, arrays: list[Any]) -> list[tuple[Array, Moments]]:
        each = zip(recipes, rows, arrays, strict=True)
        return run([ParameterUpdate(recipe, table[row], *rest) for recipe, row, rest in each])

    return jit(update, device="cuda")


def run_updates_on_gpu(updates: Sequence[tuple[Any, ...]]) -> list[tuple[Array, Moments]]:
    """What `run_updates` gives, from the arguments of each `ParameterUpdate`."""
    recipes, numbers, _, values, _ = zip(*updates, strict=True)
    # Equal numbers share a row, and so the kernels that compute with them.
    distinct: dict[tuple[float, ...], int] = {}
    rows = [distinct.setdefault(tuple(numbers_off_gpu(row)), len(distinct)) for row in numbers]
    table = np.zeros((len(distinct), max(map(len, distinct))))  # One array goes up in one copy.
    for row, i in distinct.items():
        table[i, : len(row)] = row
    compiled = _compiled(recipes, tuple(rows))
    results = numbers_off_gpu(compiled(table, [each[2:] for each in updates]))
    return [
        (new if new.ndim else same_kind(new, old), after)
        for (new, after), old in zip(results, values, strict=True)
    ]

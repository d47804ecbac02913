"""Applies gradients to parameters, into new arrays or in place."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.compiler.devices import numbers_off_gpu
from workbench.compiler.jit import jit
from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.trees import Tree, flatten, flatten_like, tree_map
from workbench.numpy._traced import Array
from workbench.optim.applying import ParameterUpdate, Recipe, guarded, run_updates, same_kind
from workbench.optim.calling import Moments
from workbench.optim.duplicated import FROM_SHADOW, DuplicatedTree
from workbench.optim.in_place import Commit
from workbench.optim.slots import FlatParameters, Slot
from workbench.transforms.calling import Function
from workbench.transforms.flat_tree import is_array, is_on_gpu


def _is_complex(x: Any) -> bool:
    return bool(x.dtype.kind == "c" if is_on_gpu(x) else np.iscomplexobj(x))


def gradient_leaves(flat: FlatParameters, grads: Tree) -> list[Any]:
    """The gradient at each leaf of the parameters. None may stand for a whole subtree."""
    parts, structure = flatten(grads)
    if structure != flat.structure and structure.is_prefix(flat.structure):
        subtrees = structure.flatten_up_to(flat.parameters(flat.values))
        grads = structure.unflatten(
            tree_map(lambda _: None, subtree) if part is None else part
            for part, subtree in zip(parts, subtrees, strict=True)
        )
    leaves = flatten_like(flat.structure, grads, "the gradients", "ps")
    for places, value in zip(flat.places, flat.values, strict=True):
        for place in places:
            if (leaf := leaves[place]) is None:
                continue
            if not is_array(leaf):
                raise ArgumentTypeError(
                    f"{flat.name(place, 'grads')} is a {type(leaf).__name__}.",
                    "Give an array, or None to leave that parameter as it is.",
                )
            if np.shape(leaf) != np.shape(value):
                raise ShapeError(
                    f"{flat.name(place, 'grads')} has shape {np.shape(leaf)}, but "
                    f"{flat.name(place)} has shape {np.shape(value)}.",
                    "Give each parameter a gradient of its own shape.",
                )
            if _is_complex(leaf) and not _is_complex(value):
                raise ArgumentTypeError(
                    f"{flat.name(place, 'grads')} is complex, but {flat.name(place)} is real.",
                    "Give the gradient's real part, or make the parameter complex.",
                )
    return leaves


@functools.lru_cache(maxsize=16)
def _compiled(recipes: tuple[Recipe, ...], rows: tuple[int, ...]) -> Function:
    run = guarded(recipes)

    def update(table: Array, arrays: list[Any]) -> list[tuple[Array, Moments]]:
        each = zip(recipes, rows, arrays, strict=True)
        return run([ParameterUpdate(recipe, table[row], *rest) for recipe, row, rest in each])

    return jit(update, device="cuda")


def _run_on_gpu(updates: Sequence[tuple[Any, ...]]) -> list[tuple[Array, Moments]]:
    """`run_updates` as a plan, which a GPU needs, from the arguments of each `ParameterUpdate`."""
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


def updated(flat: FlatParameters, gradients: Sequence[Any]) -> tuple[list[Slot], list[Array]]:
    """Each parameter's new slot and value, given the gradient at each leaf."""
    slots, values = [slot.replaced() for slot in flat.slots], list(flat.values)
    is_for_gpu = any(map(is_on_gpu, (*values, *gradients, *(m for s in slots for m in s.moments))))
    pending: dict[int, tuple[Any, ...]] = {}
    for i, (places, slot) in enumerate(zip(flat.places, slots, strict=True)):
        parts = [gradients[place] for place in places if gradients[place] is not None]
        if parts and (recipe := slot.recipe()):
            pending[i] = recipe, slot.numbers(), slot.moments, values[i], parts
    if is_for_gpu and pending:
        results = _run_on_gpu(list(pending.values()))
    else:
        results = run_updates([ParameterUpdate(*each) for each in pending.values()])
    for i, (value, moments) in zip(pending, results, strict=True):
        slots[i], values[i] = slots[i].after(1, moments), value
    return slots, values


@boundary
def update(state: Tree, ps: Tree, grads: Tree = FROM_SHADOW) -> tuple[Tree, Tree]:
    """Update the parameters from their gradients, and leave all arguments as they are.

    It can be differentiated, batched and compiled, also in the rule's settings.

    Parameters
    ----------
    state : tree
        From `setup`, or from an earlier update.
    ps, grads : tree
        The parameters, and a gradient for each. Where `grads` has None, nothing changes.
        If `ps` is a `wb.Duplicated`, `grads` may be left out, and is then its shadow.
        A `wb.Param` stands for its array.

    Returns
    -------
    tuple
        ``(state, ps)``, in the dtypes that they had.

    Examples
    --------
    >>> ps = {"w": np.array([1.0, 2.0])}
    >>> state = wb.optim.setup(wb.optim.Descent(0.5), ps)
    >>> state, ps = wb.optim.update(state, ps, {"w": np.ones(2)})
    >>> ps
    {'w': array([0.5, 1.5])}
    """
    tree = DuplicatedTree(ps)
    flat = FlatParameters(state, tree.bare)
    slots, values = updated(flat, gradient_leaves(flat, tree.gradients(grads)))
    return flat.state(slots), tree.with_shadows(flat.parameters(values))


@boundary
def update_(state: Tree, ps: Tree, grads: Tree = FROM_SHADOW) -> tuple[Tree, Tree]:
    """Like `update`, but write into `state` and the arrays of `ps`, and return those two.

    An error or an interrupt leaves either all of the update or none of it.

    Examples
    --------
    >>> w = np.array([1.0, 2.0])
    >>> _ = wb.optim.update_(wb.optim.setup(wb.optim.Descent(0.5), w), w, np.ones(2))
    >>> w
    array([0.5, 1.5])
    """
    tree = DuplicatedTree(ps)
    tree.check_writable()
    flat = FlatParameters(state, tree.bare)
    slots, values = updated(flat, gradient_leaves(flat, tree.gradients(grads)))
    commit = Commit("update")
    commit.set_slots(flat, slots)
    commit.set_parameters(flat, tree.bare, values)
    commit.run()
    return state, ps

"""Applies gradients to parameters, into new arrays or in place."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ad.leaves import is_array
from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.trees import Tree, flatten, flatten_like
from workbench.numpy._convert import unbox, unbox_as
from workbench.numpy._traced import Array, Traced
from workbench.optim.in_place import Commit
from workbench.optim.rules import Apply, Moments
from workbench.optim.slots import Pairing, Slot


def _as_dtype(x: Array, dtype: np.dtype) -> Array:
    if type(x) is Traced:
        return x if x.dtype == dtype and not x.weak else Traced(unbox_as(x, dtype))
    return unbox(x).astype(dtype, copy=False)


def same_kind(new: Array, old: Array) -> Array:
    """`new` as a Python float or a 0-d array if `old` is one, which arithmetic forgets."""
    if type(new) is Traced:
        is_weak = type(old) is float or (type(old) is Traced and old.weak)
        return Traced(new.value, weak=True) if is_weak else new
    if type(old) is float:
        return float(new)
    return np.asarray(new) if isinstance(old, np.ndarray) else new


def moved(
    apply: Apply,
    coefficients: Sequence[Array],
    moments: Moments,
    value: Array,
    gradients: Sequence[Array],
) -> tuple[Array, Moments]:
    """One parameter and its moments after one update, by the gradients at all of its places."""
    dtype = unbox(value).dtype
    gradient = functools.reduce(operator.add, (_as_dtype(part, dtype) for part in gradients))
    numbers = [_as_dtype(number, dtype) for number in coefficients]
    new, after = apply(numbers, moments, _as_dtype(value, dtype), gradient)
    kept = (_as_dtype(a, unbox(b).dtype) for a, b in zip(after, moments, strict=True))
    return same_kind(_as_dtype(new, dtype), value), tuple(kept)


def gradient_leaves(pairing: Pairing, grads: Tree) -> list[Any]:
    """The gradient at each leaf of the parameters. None may stand for a whole subtree."""
    parts, structure = flatten(grads)
    if structure != pairing.structure and structure.is_prefix(pairing.structure):
        subtrees = structure.flatten_up_to(pairing.parameters(pairing.values))
        grads = structure.unflatten(
            _blank(subtree) if part is None else part
            for part, subtree in zip(parts, subtrees, strict=True)
        )
    leaves = flatten_like(pairing.structure, grads, "the gradients", "ps")
    for places, value in zip(pairing.places, pairing.values, strict=True):
        for place in places:
            if (leaf := leaves[place]) is None:
                continue
            if not is_array(leaf):
                raise ArgumentTypeError(
                    f"{pairing.name(place, 'grads')} is a {type(leaf).__name__}.",
                    "Give an array, or None to leave that parameter as it is.",
                )
            if np.shape(leaf) != np.shape(value):
                raise ShapeError(
                    f"{pairing.name(place, 'grads')} has shape {np.shape(leaf)}, but "
                    f"{pairing.name(place)} has shape {np.shape(value)}.",
                    "Give each parameter a gradient of its own shape.",
                )
    return leaves


def _blank(tree: Tree) -> Tree:
    leaves, structure = flatten(tree)
    return structure.unflatten([None] * len(leaves))


def updated(pairing: Pairing, gradients: Sequence[Any]) -> tuple[list[Slot], list[Array]]:
    """Each parameter's new slot and value, given the gradient at each leaf."""
    slots, values = [], []
    for places, slot, value in zip(pairing.places, pairing.slots, pairing.values, strict=True):
        rule, count, moments = slot.rule, slot.count, slot.moments
        if parts := [gradients[place] for place in places if gradients[place] is not None]:
            value, moments = moved(rule._apply, rule._coefficients(count), moments, value, parts)
            count = count + 1
        slots.append(Slot(rule, count, moments, slot.tie))
        values.append(value)
    return slots, values


def update(state: Tree, ps: Tree, grads: Tree) -> tuple[Tree, Tree]:
    """Move the parameters by their gradients, and leave all arguments as they are.

    It can be differentiated, batched and compiled, also in the rule's settings.

    Parameters
    ----------
    state : tree
        From `setup`, or from an earlier update.
    ps, grads : tree
        The parameters, and a gradient for each. Where `grads` has None, nothing changes.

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
    pairing = Pairing(state, ps)
    slots, values = updated(pairing, gradient_leaves(pairing, grads))
    return pairing.state(slots), pairing.parameters(values)


def update_(state: Tree, ps: Tree, grads: Tree) -> tuple[Tree, Tree]:
    """Like `update`, but write into `state` and the arrays of `ps`, and return those two.

    An error or an interrupt leaves either all of the update or none of it.

    Examples
    --------
    >>> w = np.array([1.0, 2.0])
    >>> _ = wb.optim.update_(wb.optim.setup(wb.optim.Descent(0.5), w), w, np.ones(2))
    >>> w
    array([0.5, 1.5])
    """
    pairing = Pairing(state, ps)
    slots, values = updated(pairing, gradient_leaves(pairing, grads))
    commit = Commit("update")
    commit.set_parameters(pairing, ps, values)
    for places, slot in zip(pairing.places, slots, strict=True):
        for place in places:
            commit.set(pairing.entries[place], count=slot.count, moments=slot.moments)
    commit.run()
    return state, ps

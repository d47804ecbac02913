"""vmap: run a function written for one example on a whole batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.ad.batch import Batch, BatchTracer
from workbench.core.boundary import Boundary
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, AxisError, ShapeError
from workbench.core.trees import Tree, flatten, flatten_like, paths, without_caches
from workbench.core.values import Value
from workbench.guards.aliases import check_private_writes
from workbench.guards.effects import run_for_all_examples
from workbench.numpy._arguments import as_axis
from workbench.numpy._convert import DTYPES
from workbench.numpy._discrete import as_plain
from workbench.numpy._traced import Traced
from workbench.ops.shape import move_axis
from workbench.transforms.around_jit import around_jit
from workbench.transforms.calling import (
    Function,
    argument_names,
    call,
    leaf_names,
    mark_transform,
    name_inputs,
    written_arguments,
)
from workbench.transforms.flat_tree import FlatTree, check_leaf, is_array, to_operand, to_result
from workbench.transforms.named_tuples import check_named_tuples
from workbench.transforms.states import states_frozen


def _axis_of_each_leaf(axes: Tree, tree: Tree, what: str, other: str) -> list[int | None]:
    """Spread `axes`, which may stop short of the leaves, over the leaves of `tree`."""
    given, structure = flatten(axes, exact=True)
    for axis in given:
        if isinstance(axis, bool) or not isinstance(axis, int | np.integer | None):
            raise ArgumentTypeError(
                f"{what} holds {axis!r}.", "Give an axis, None, or a tree of those."
            )
    parts = flatten_like(structure, tree, other, what)
    spread = structure.unflatten(
        (inner := flatten(part, exact=True)[1]).unflatten([axis] * inner.num_leaves)
        for axis, part in zip(given, parts, strict=True)
    )
    return flatten(tree, exact=True)[1].flatten_up_to(spread)


def _batch_size(batches: dict[int, Value], names: Callable[[], list[str]]) -> int:
    sizes = {value.shape[0]: place for place, value in batches.items()}
    if not sizes:
        raise ArgumentValueError("vmap has no array to map over.", "Give one an axis in in_axes.")
    if len(sizes) > 1:
        found = " and ".join(f"{size} in {names()[place]}" for size, place in sizes.items())
        raise ShapeError(
            f"vmap found different numbers of examples: {found}.",
            "Give None in in_axes for an argument that all examples share.",
        )
    return next(iter(sizes))


def _call_mapped(f: Function, axes: Any, out_axes: Any, args: Any, kwargs: Any) -> Tree:
    def names() -> list[str]:
        return leaf_names([*argument_names(f, len(args)), *kwargs], [*args, *kwargs.values()], True)

    args, kwargs = without_caches((args, kwargs))  # They hold what is true of the whole batch.
    check_named_tuples((args, kwargs))
    leaves, structure = flatten((args, kwargs), exact=True)
    each = _axis_of_each_leaf(axes, args, "in_axes", "the arguments")
    each += [0] * (len(leaves) - len(each))
    batches, given = {}, list(leaves)
    for place, (leaf, axis) in enumerate(zip(leaves, each, strict=True)):
        if axis is None:
            leaf = as_plain(leaf)
            if type(leaf) is np.ndarray and leaf.ndim and leaf.dtype in DTYPES:
                leaves[place] = Traced(leaf)  # so that a batched index can index it
            elif type(leaf) is Traced and leaf.ndim:
                leaves[place] = Traced(leaf.value)  # A write stays inside, as for a plain one.
            continue
        where = lambda: f"The argument {names()[place]}"  # noqa: B023, E731
        check_leaf(leaf, where, "give None for it in in_axes")
        if is_array(leaf):
            value = to_operand(leaf)
            if not -value.ndim <= axis < value.ndim:
                raise AxisError(
                    f"{where()} has shape {value.shape}, and so no axis {axis} to map over.",
                    "Give None for it in in_axes. A list is a tree: make it an array.",
                )
            batches[place] = move_axis(value, axis % value.ndim, 0)
    size = _batch_size(batches, names)

    def body(level: Batch) -> FlatTree:
        tracers = [BatchTracer(level, value) for value in batches.values()]
        name_inputs(tracers, lambda: [names()[place] for place in batches])
        for place, tracer in zip(batches, tracers, strict=True):
            leaves[place] = Traced(tracer)
        copies = [None if x is old else x for x, old in zip(leaves, given, strict=True)]
        values = [x.value if type(x) is Traced else None for x in copies]
        returned = call(f, *structure.unflatten(leaves))
        if written := written_arguments(given, copies, values):
            check_private_writes("vmap", f, (args, kwargs), written)
        return FlatTree(returned, is_array, exact=True)

    def run() -> Tree:
        level = Batch("vmap", f, size, repeats=True)
        with states_frozen("vmap"):
            return _gather(level, level.run(lambda: body(level)), out_axes)

    return run_for_all_examples(f, run)


@around_jit
def vmap(f: Function, in_axes: Tree = 0, out_axes: Tree = 0) -> Function:
    """Make the function that maps `f` over an axis of its arguments, without a Python loop.

    Parameters
    ----------
    f : callable
        Written for one example. It cannot branch on that example's numbers; see `cond`.
    in_axes : int, None or tuple
        The axis that holds the examples, or None for an argument that they share. A tuple has
        an entry for each argument, and an entry may be a tree. Keyword arguments use axis 0.
    out_axes : int, None or tree
        Where the results get their axis of examples.

    Examples
    --------
    >>> wb.vmap(wb.grad(lambda x, a: a * x**2), in_axes=(0, None))(np.arange(3.0), 10.0)
    array([ 0., 20., 40.])
    """
    axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    def mapped(*args: Any, **kwargs: Any) -> Any:
        with Boundary():
            return _call_mapped(f, axes, out_axes, args, kwargs)

    return mark_transform(mapped, "vmap", f)


def _gather(level: Batch, result: FlatTree, out_axes: Tree) -> Tree:
    result.check_leaves("result", "leave it out")
    each = _axis_of_each_leaf(
        out_axes, result.structure.unflatten(result.leaves), "out_axes", "the result"
    )
    outputs = []
    for place, value in zip(result.places, result.values, strict=True):
        if (axis := each[place]) is not None:
            value = move_axis(level.examples(value), 0, as_axis(axis, value.ndim + 1))
        elif level.owns(value):
            raise ArgumentValueError(
                f"out_axes is None for {paths(result.structure, 'result')[place]}, "
                "which differs from example to example.",
                "Give it an axis.",
            )
        outputs.append(to_result(value))
    return result.replaced(outputs)

"""NumPy's functions that apply a user's function to parts of an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import (
    ArgumentValueError,
    ConcreteValueError,
    ShapeError,
    WorkbenchError,
    add_fix,
)
from workbench.core.interpreter import abstract_level, concrete
from workbench.core.op import Map, Restride
from workbench.core.stage import Stage
from workbench.core.values import Value
from workbench.numpy._arguments import as_axis, as_ints
from workbench.numpy._convert import traced, unbox, unbox_as
from workbench.numpy._dispatch import box_result, implements
from workbench.numpy._subsets import Subset
from workbench.numpy._traced import Array, Traced


@implements(np.apply_along_axis, boxes=True)
def apply_along_axis(
    func1d: Callable[..., Array], axis: Any, arr: Array, *args: Any, **kwargs: Any
) -> Array:
    arr = traced(arr)
    axis = as_axis(axis, arr.ndim)
    lines = np.moveaxis(arr, axis, -1)
    grid = lines.shape[:-1]
    if 0 in grid:
        raise ShapeError(f"Shape {arr.shape} has no slice to apply to.", "Check the size first.")
    values = [traced(func1d(lines[place], *args, **kwargs)).copy() for place in np.ndindex(grid)]
    first = values[0]
    stack = traced(np.stack(values, dtype=first.dtype, casting="unsafe"))
    result, own_axes = stack.reshape(grid + first.shape), range(-first.ndim, 0)
    return box_result(np.moveaxis(result, own_axes, range(axis, axis + first.ndim)))


@implements(np.apply_over_axes, boxes=True)
def apply_over_axes(func: Callable[..., Array], a: Array, axes: Any) -> Array:
    a = traced(a)
    for axis in as_ints(axes, "An axis"):
        axis, rank = as_axis(axis, a.ndim), a.ndim
        a = traced(func(a, axis))
        a = a if a.ndim == rank else np.expand_dims(a, axis)
        if a.ndim != rank:
            raise ShapeError("The function changed the number of axes.", "Reduce just one axis.")
    return a


def _is_elementwise(function: Callable[[Array], Array], like: Value) -> bool:
    level = Stage("np.piecewise", function)
    try:
        graph, _ = level.trace(lambda x: [unbox(function(Traced(x)))], [like])
    except WorkbenchError:  # It may need the numbers or the length of its piece.
        return False
    dependent = {graph.inputs[0]}
    for node in graph.nodes:
        if not dependent.isdisjoint(node.operands):
            kernel = getattr(node.op, "kernel", None)
            is_identity = isinstance(kernel, Restride) and not node.params
            if not (isinstance(kernel, Map) or is_identity):
                return False
            dependent.update(node.results)
    return True


def _selects_any(mask: Array) -> bool:
    """NumPy does not call the function of an empty piece."""
    try:
        return bool(concrete(unbox(np.any(mask)), "A piece whose function mixes its elements"))
    except ConcreteValueError as error:
        add_fix(error, "Keep the shape, with np.where(condition, a, b).")
        raise


@implements(np.piecewise, boxes=True)
def piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    x = traced(x)
    conditions = traced(traced(condlist).astype(bool))
    masks = [conditions] if conditions.ndim == x.ndim else list(map(traced, conditions))
    if any(mask.shape != x.shape for mask in masks):
        raise ShapeError(
            f"Conditions of shape {conditions.shape} do not fit shape {x.shape}.",
            "Give a list of masks, each of the array's shape.",
        )
    if len(funclist) == len(masks) + 1:
        masks.append(traced(~np.any(traced(masks), 0)))
    if len(funclist) != len(masks):
        raise ArgumentValueError(
            f"There are {len(funclist)} functions for {len(masks)} conditions.",
            "Give one for each, and at most one more for the rest.",
        )
    flat: Array = np.ravel(x)
    result = np.zeros_like(flat)
    for mask, piece in zip(map(np.ravel, masks), funclist, strict=True):
        function = lambda part: piece(part, *args, **kw)  # noqa: B023, E731
        if not callable(piece):
            result[mask] = piece
        elif abstract_level(unbox(mask)) and flat.size and _is_elementwise(function, flat.value):
            values = function(Subset(flat, unbox(mask), 0).filled())
            result = np.where(mask, traced(unbox_as(values, x.dtype)), result)
        elif _selects_any(mask):
            result[mask] = function(flat[mask])
    return box_result(result.reshape(x.shape))

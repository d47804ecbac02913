"""jacfwd and jacrev: a whole Jacobian, from one batched pushforward or pullback."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ad.batch import Batch, BatchTracer
from workbench.ad.boundary import (
    Function,
    Point,
    Result,
    as_positions,
    float_dtype,
    mark_transform,
    release,
)
from workbench.ad.transforms import Argnums, run_forward, run_reverse, select
from workbench.core.op import Value
from workbench.core.trees import Tree
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast
from workbench.ops.index import index
from workbench.ops.shape import move_axis, reshaped


def _spans(values: Sequence[Value]) -> list[range]:
    """Where each value's elements lie when all are laid end to end."""
    ends = itertools.accumulate((math.prod(value.shape) for value in values), initial=0)
    return [range(*pair) for pair in itertools.pairwise(ends)]


def _unit_vectors(level: Batch, values: Sequence[Value]) -> list[Value]:
    """A batch with one example for each element of `values`: 1 there, and 0 everywhere else."""
    return [
        BatchTracer(
            level,
            np.eye(level.size, len(span), -span.start, float_dtype(value)).reshape(
                level.size, *value.shape
            ),
        )
        for value, span in zip(values, _spans(values), strict=True)
    ]


def _examples_in(span: range, level: Batch, value: Value | None, like: Value) -> Value:
    if value is None:
        return zeros((len(span), *like.shape), float_dtype(like))
    examples = level.examples(value)
    return (
        examples
        if len(span) == level.size
        else index(examples, key=(span, *map(range, like.shape)))
    )


def _as_tree(blocks: list[list[Value]], point: Point, result: Result, argnums: Argnums) -> Tree:
    """A tree like the result, whose leaves are trees like the arguments."""

    def shaped(block: Value, y: Value, x: Value) -> Any:
        return release(reshaped(cast(block, x.dtype), y.shape + x.shape))

    return result.mirrored(
        select(point.mirrored(map(shaped, row, itertools.repeat(y), point.values)), argnums)
        for row, y in zip(blocks, result.values, strict=True)
    )


def _size(values: Sequence[Value]) -> int:
    return sum(math.prod(value.shape) for value in values)


def jacfwd(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make the function that gives the Jacobian of `f`, column by column, in forward mode.

    It has shape ``y.shape + x.shape`` and the dtype of `x`. It is the better choice when `f` has
    fewer inputs than outputs. The options are those of `grad`.

    Examples
    --------
    >>> wb.jacfwd(lambda x: x * x[0])(np.array([2.0, 5.0]))
    array([[4., 0.],
           [5., 2.]])
    """
    positions = as_positions(argnums, "argnums")

    def jacobian_of_f(*args: Any, **kwargs: Any) -> Any:
        point = Point(f, args, kwargs, positions)
        batch = Batch("jacfwd", f, _size(point.values))
        tangents = _unit_vectors(batch, point.values)
        level, result = batch.run(lambda: run_forward("jacfwd", point, tangents, has_aux))
        blocks = [
            [
                move_axis(_examples_in(span, batch, level.tangent(y), y), 0, y.ndim)
                for span in _spans(point.values)
            ]
            for y in result.values
        ]
        jacobian = _as_tree(blocks, point, result, argnums)
        return (jacobian, *result.extras(level.primal)) if has_aux else jacobian

    return mark_transform(jacobian_of_f, "jacfwd", f)


def jacrev(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make the function that gives the Jacobian of `f`, row by row, in reverse mode.

    It has shape ``y.shape + x.shape`` and the dtype of `x`. It is the better choice when `f` has
    fewer outputs than inputs. The options are those of `grad`.

    Examples
    --------
    >>> wb.jacrev(wb.grad(lambda x: np.sum(x**3)))(np.array([1.0, 2.0]))
    array([[ 6.,  0.],
           [ 0., 12.]])
    """
    positions = as_positions(argnums, "argnums")

    def jacobian_of_f(*args: Any, **kwargs: Any) -> Any:
        point = Point(f, args, kwargs, positions)
        level, result = run_reverse("jacrev", point, has_aux)
        batch = Batch("jacrev", f, _size(result.values))
        seeds = zip(result.values, _unit_vectors(batch, result.values), strict=True)
        rows = batch.run(lambda: level.sweep(seeds, last=True))
        blocks = [
            [_examples_in(span, batch, row, x) for row, x in zip(rows, point.values, strict=True)]
            for span in _spans(result.values)
        ]
        jacobian = _as_tree(blocks, point, result, argnums)
        return (jacobian, *result.extras(level.primal)) if has_aux else jacobian

    return mark_transform(jacobian_of_f, "jacrev", f)

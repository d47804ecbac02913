"""jacfwd and jacrev: a whole Jacobian, from batched pushforwards or pullbacks."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.ad.batch import Batch
from workbench.ad.differentiation import checked
from workbench.core.boundary import Boundary
from workbench.core.errors import UnsupportedError
from workbench.core.trees import Tree
from workbench.core.values import Value, Values, complex_dtype, is_complex
from workbench.ops.elementwise import cast
from workbench.ops.shape import move_axis, reshaped
from workbench.transforms import chunks
from workbench.transforms.around_jit import around_jit
from workbench.transforms.calling import Function, Point, Result, as_positions, mark_transform
from workbench.transforms.flat_tree import or_zero_derivatives, to_result
from workbench.transforms.grad import Argnums, run_forward, run_reverse, select
from workbench.transforms.linearized import Linearized

#: A function's result, what takes the transform's level off its values, and the Jacobian's blocks.
Blocks = tuple[Result, Callable[[Value], Value], list[list[Value]]]


def check_one_side_is_real(name: str, point: Point, result: Result) -> None:
    """From complex numbers to complex numbers, each entry would be a real 2 × 2 matrix."""
    if any(map(is_complex, point.values)) and any(map(is_complex, result.values)):
        raise UnsupportedError(
            f"{name} cannot give one matrix for complex results of complex arguments.",
            "Use wb.jvp or wb.vjp, or pass the real and imaginary parts as two real arguments.",
        )


def by_columns(
    name: str, point: Point, has_aux: bool, check: Callable[[Result], None] = lambda result: None
) -> Blocks:
    """Forward mode. `check` sees the result before the bulk of the work is done."""
    count = chunks.size_of(chunks.as_reals(point.values))
    primal: Callable[[Value], Value]
    if count <= chunks.FEW:
        batch = Batch(name, point.f, count)
        units = chunks.unit_vectors(np.arange(count), point.values)
        tangents = batch.wrap(units, [True] * len(units))
        level, result = batch.run(lambda: run_forward(name, point, tangents, has_aux))
        check(result)
        check_one_side_is_real(name, point, result)
        pushed = or_zero_derivatives([level.tangent(y) for y in result.values], result.values)
        primal, columns = level.primal, checked([batch.examples(column) for column in pushed])
    else:
        push = Linearized(name, point, has_aux)
        result, primal = push.result, push.primal
        check(result)
        check_one_side_is_real(name, point, result)
        chunks.check_fits(chunks.size_of(result.values), point.values)
        columns = push.with_retry(lambda: chunks.on_unit_vectors(name, push.of_units, point.values))
    blocks = [
        [move_axis(rows, 0, block.ndim - 1) for rows in chunks.rows_for(point.values, block)]
        for block in columns
    ]
    return result, primal, blocks


def by_rows(name: str, point: Point, has_aux: bool) -> Blocks:
    """Reverse mode."""
    level, result = run_reverse(name, point, has_aux)
    check_one_side_is_real(name, point, result)
    chunks.check_fits(chunks.size_of(result.values), point.values)

    def pull(units: Values, release_tape: bool) -> Values:
        seeds = zip(result.values, units, strict=True)
        terms = level.sweep(seeds, release_tape=release_tape, zeros_are_unused=True)
        return or_zero_derivatives(terms, point.values)

    def every_row(release_tape: bool) -> Values:
        return chunks.on_unit_vectors(name, lambda units: pull(units, release_tape), result.values)

    rows = level.with_retry(every_row, result.values, release_tape=True)
    by_argument = [chunks.rows_for(result.values, block) for block in rows]
    blocks = [[each[i] for each in by_argument] for i in range(len(result.values))]
    return result, level.primal, blocks


def as_tree(blocks: list[list[Value]], point: Point, result: Result, argnums: Argnums) -> Tree:
    """A tree like the result, whose leaves are trees like the arguments."""

    def shaped(block: Value, y: Value, x: Value) -> Any:
        dtype = complex_dtype(x.dtype) if is_complex(y) else x.dtype
        block = reshaped(cast(block, dtype), y.shape + x.shape)
        # A large block is the new array that the chunks were written into, and needs no copy.
        large = isinstance(block, np.ndarray) and block.nbytes > 2 * chunks.WORKING_MEMORY
        return (
            block
            if large and len(blocks) == len(point.values) == 1 and block.flags.writeable
            else to_result(block)
        )

    return result.with_only(
        select(point.with_only(map(shaped, row, itertools.repeat(y), point.values)), argnums)
        for row, y in zip(blocks, result.values, strict=True)
    )


def _transform(
    name: str,
    blocks_of: Callable[[str, Point, bool], Blocks],
    f: Function,
    argnums: Argnums,
    has_aux: bool,
) -> Function:
    positions = as_positions(argnums, "argnums")

    def jacobian_of_f(*args: Any, **kwargs: Any) -> Any:
        with Boundary():
            point = Point(f, args, kwargs, positions)
            result, primal, blocks = blocks_of(name, point, has_aux)
            jacobian = as_tree(blocks, point, result, argnums)
            return (jacobian, *result.extras(primal)) if has_aux else jacobian

    return mark_transform(jacobian_of_f, name, f)


@around_jit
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
    return _transform("jacfwd", by_columns, f, argnums, has_aux)


@around_jit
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
    return _transform("jacrev", by_rows, f, argnums, has_aux)

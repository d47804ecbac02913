"""Runs the one pullback that makes a row, or the one pushforward that makes a column."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.core.errors import ModeError
from workbench.core.trees import Tree
from workbench.debugging.record import record
from workbench.debugging.rows import Row, Tape, brief
from workbench.transforms.calling import argument_names
from workbench.transforms.flat_tree import FlatTree, is_differentiable
from workbench.transforms.grad import jvp, vjp
from workbench.viz._matrix.axis import Axis, joined
from workbench.viz._matrix.cells import pooled, shades
from workbench.viz._matrix.derivative import Derivative
from workbench.viz._matrix.frame import branches
from workbench.viz._matrix.heat_map import cell_texts
from workbench.viz._matrix.numbers import exact
from workbench.viz._view import counted, shortened

#: A vector is drawn this many pixels long, in at most so many cells.
_STRIP, _MOST_CELLS = 330, 82
_MOST_STEPS = 10


@dataclass
class Strip:
    """A vector as a row of cells. Each has a reading: the name and exact value of its entry."""

    shades: list[int]
    texts: list[str]
    readings: list[str]
    #: The cells at which a new block begins.
    dividers: list[int]
    width: int


@dataclass
class Product:
    title: str
    #: The call that the user could make, and what its seed is.
    code: str
    seed_text: str
    verdict: str = ""
    matches: bool = False
    seed: Strip | None = None
    result: Strip | None = None
    #: The operators that the seed passed through, in order: a formula and what it carried.
    steps: list[tuple[str, str]] = field(default_factory=list)


def _strip(vector: np.ndarray, axis: Axis, limit: float) -> Strip:
    edges = axis.edges(range(axis.size), _MOST_CELLS)
    cells = pooled(vector[None], np.arange(2), edges)
    (values,), (places,) = cells.values, cells.columns
    width = min(64, _STRIP // values.size)
    readings = [
        f"{axis.name_at(place)}: {exact(value, axis.block_at(place).dtype)}"
        for place, value in zip(places.tolist(), values.tolist(), strict=True)
    ]
    starts = [run[0].start for _, run in branches(axis.blocks)[1:]]
    dividers = np.flatnonzero(np.isin(edges, starts)).tolist()
    texts = cell_texts(values, width, width)
    return Strip(shades(values, limit).tolist(), texts, readings, dividers, width)


def _carried(array: Any) -> str:
    if array.size <= 3 and array.ndim <= 1:
        return brief(array)
    return f"{np.count_nonzero(array):,} of {array.size:,} ≠ 0"


def _steps(tape: Tape, backward: bool) -> list[tuple[str, str]]:
    """The operators of the sweep's own level whose adjoint or tangent is not zero."""
    rows = [row for row in tape.rows if row.level == tape.levels[0].number]
    for number, row in enumerate(rows, 1):  # Rows of inner levels would leave gaps.
        row.name = f"v{number}"
    carried: list[tuple[Row, Any]] = [(r, r.adjoint if backward else r.tangent) for r in rows]
    reached = [(row, array) for row, array in carried if array is not None and np.any(array)]
    if backward:
        reached.reverse()

    def told(part: list[tuple[Row, Any]]) -> list[tuple[str, str]]:
        return [(shortened(repr(row), 80), _carried(array)) for row, array in part]

    if len(reached) <= _MOST_STEPS:
        return told(reached)
    ends = _MOST_STEPS // 2 - 1
    middle = (f"… {counted(len(reached) - 2 * ends, 'more operator')}", "")
    return [*told(reached[:ends]), middle, *told(reached[-ends:])]


def _sweep(derivative: Derivative, backward: bool, seed: np.ndarray) -> tuple[Tape, Any, Any]:
    """The recorded call, the function's value and the product, both as vectors."""
    found: list[Tree] = []

    def run() -> None:
        f, args = derivative.function, derivative.arguments()
        if not backward:
            found.extend(jvp(f, args, derivative.point.with_only(derivative.columns.split(seed))))
            return
        value, pullback = vjp(f, *args)
        fits = _numbers(value).size == seed.size
        cotangent = derivative.result.with_only(derivative.rows.split(seed))
        found.extend((value, pullback(cotangent) if fits else None))

    with derivative.as_before():
        tape = record(run, mode=None)
    return tape, _numbers(found[0]), _numbers(found[1])


def _numbers(tree: Tree) -> np.ndarray:
    return joined(FlatTree(tree, is_differentiable).values)


def _code(derivative: Derivative, backward: bool) -> str:
    f = derivative.name if derivative.name.isidentifier() else "f"
    args = argument_names(derivative.function, len(derivative.point.args))
    listed = ", ".join(args)
    if derivative.kind == "Hessian":
        return (
            f"wb.vjp(wb.grad({f}), {listed})[1](seed)"
            if backward
            else f"wb.hvp({f}, {listed}, seed)"
        )
    if backward:
        return f"wb.vjp({f}, {listed})[1](seed)"
    return (
        f"wb.jvp({f}, ({listed},), (seed,))[1]"
        if len(args) == 1
        else f"wb.jvp({f}, ({listed}), seed)[1]"
    )


def product(derivative: Derivative, backward: bool, position: int) -> Product:
    """Row `position` by a pullback if `backward`, or else that column by a pushforward."""
    if backward:
        line, kind, seeded, reached = "row", "pullback", derivative.rows, derivative.columns
    else:
        line, kind, seeded, reached = "column", "pushforward", derivative.columns, derivative.rows
    shown = Product(
        title=f"{line.capitalize()} {position:,} is one {kind}",
        code=_code(derivative, backward),
        seed_text=f"1 at {seeded.name_at(position)}" + ", and 0 elsewhere" * (seeded.size > 1),
    )
    seed = (np.arange(seeded.size) == position).astype(float)
    shown.seed = _strip(seed, seeded, 1.0)
    try:
        tape, value, result = _sweep(derivative, backward, seed)
    except ModeError as error:
        shown.verdict = str(error).splitlines()[0]
        return shown
    if value.shape != derivative.value.shape or not derivative.same(value, derivative.value).all():
        shown.verdict = derivative.changed()
        return shown

    due = derivative.matrix[position] if backward else derivative.matrix[:, position]
    shown.steps, shown.result = _steps(tape, backward), _strip(result, reached, derivative.largest)
    unequal = ~derivative.same(result, due, derivative.largest)
    shown.matches = not unequal.any()
    if shown.matches:
        shown.verdict = f"It equals that {line} of the matrix."
    else:
        finite = np.isfinite(result[unequal]) & np.isfinite(due[unequal])
        shown.verdict = (
            f"It differs from that {line} in {np.count_nonzero(unequal):,} of {due.size:,} places. "
        ) + (
            "A hook or custom rule acts in one mode alone, or a variable has changed."
            if finite.any()
            else "Zero times inf is NaN, and each mode meets that in other places."
        )
    return shown

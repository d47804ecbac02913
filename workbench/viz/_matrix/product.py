"""Recomputes one row of a matrix by a pullback (VJP), or one column by a pushforward (JVP)."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.core.errors import ModeError
from workbench.debugging.record import record
from workbench.debugging.rows import Row, Tape, brief
from workbench.transforms.calling import argument_names
from workbench.viz._matrix.axis import Axis
from workbench.viz._matrix.derivative import DerivativeMatrix
from workbench.viz._matrix.formatting import exact
from workbench.viz._matrix.heat_map import cell_texts, max_pool, shades
from workbench.viz._matrix.layout import named_groups
from workbench.viz._text import counted, is_few, shortened

#: A vector is drawn this many pixels long, in at most so many cells.
_VECTOR_LENGTH, _MOST_CELLS = 308, 77
_MOST_OPERATORS = 10


@dataclass
class VectorCells:
    """A vector as a row of cells. A cell's tooltip has the name and exact value of its entry."""

    shades: list[int]
    texts: list[str]
    tooltips: list[str]
    #: The cells at which a new block begins.
    dividers: list[int]
    width: int


@dataclass
class Product:
    title: str
    #: The equivalent call, and a description of its seed.
    code: str
    seed_text: str
    verdict: str = ""
    matches: bool = False
    seed: VectorCells | None = None
    result: VectorCells | None = None
    #: The operators that the seed passed through, in order, each with its adjoint or tangent.
    operators: list[tuple[str, str]] = field(default_factory=list)


def _vector_cells(vector: np.ndarray, axis: Axis, limit: float) -> VectorCells:
    edges = axis.edges(range(axis.size), _MOST_CELLS)
    _, (positions,) = max_pool(vector[None], np.arange(2), edges)
    values = vector[positions]
    width = min(64, _VECTOR_LENGTH // values.size)
    tooltips = [
        f"{axis.name_at(position)}: {exact(value, axis.block_at(position).dtype)}"
        for position, value in zip(positions.tolist(), values.tolist(), strict=True)
    ]
    starts = [run[0].start for _, run in named_groups(axis.blocks)[1:]]
    dividers = np.flatnonzero(np.isin(edges, starts)).tolist()
    texts = cell_texts(values, width, width)
    return VectorCells(shades(values, limit).tolist(), texts, tooltips, dividers, width)


def _derivative_text(array: Any) -> str:
    return brief(array) if is_few(array) else f"{np.count_nonzero(array):,} of {array.size:,} ≠ 0"


def _operators(tape: Tape, backward: bool) -> list[tuple[str, str]]:
    """The outermost level's operators whose adjoint or tangent is not zero."""
    rows = [row for row in tape.rows if row.level == tape.levels[0].number]
    for number, row in enumerate(rows, 1):  # Rows of inner levels would leave gaps.
        row.name = f"v{number}"
    derivatives: list[tuple[Row, Any]] = [(r, r.adjoint if backward else r.tangent) for r in rows]
    reached = [(row, array) for row, array in derivatives if array is not None and np.any(array)]
    if backward:
        reached.reverse()

    def described(part: list[tuple[Row, Any]]) -> list[tuple[str, str]]:
        return [(shortened(repr(row), 80), _derivative_text(array)) for row, array in part]

    if len(reached) <= _MOST_OPERATORS:
        return described(reached)
    ends = _MOST_OPERATORS // 2 - 1
    middle = (f"… {counted(len(reached) - 2 * ends, 'more operator')}", "")
    return [*described(reached[:ends]), middle, *described(reached[-ends:])]


def _record_product(
    derivative: DerivativeMatrix, backward: bool, seed: np.ndarray
) -> tuple[Tape, Any, Any]:
    """The tape of the product, and as vectors the function's value and the product."""
    found: list[np.ndarray] = []
    with derivative.original_settings():
        tape = record(lambda: found.extend(derivative.product(backward, seed)), mode=None)
    return tape, found[0], found[1]


def _code(derivative: DerivativeMatrix, backward: bool) -> str:
    f = derivative.name if derivative.name.isidentifier() else "f"
    if derivative.keywords:
        f = f"partial({f}, {', '.join(f'{name}=…' for name in derivative.keywords)})"
    args = argument_names(derivative.function, len(derivative.point.args))
    listed = ", ".join(args)
    is_hessian = derivative.kind == "Hessian"
    if backward:
        return f"wb.vjp({f'wb.grad({f})' if is_hessian else f}, {listed})[1](seed)"
    if is_hessian:
        return f"wb.hvp({f}, {listed}, seed)"
    if len(args) == 1:
        return f"wb.jvp({f}, ({listed},), (seed,))[1]"
    return f"wb.jvp({f}, ({listed}), seed)[1]"


def product(derivative: DerivativeMatrix, backward: bool, position: int) -> Product:
    """Row `position` by a pullback if `backward`, or else that column by a pushforward."""
    if backward:
        line, kind, seeded, reached = "row", "pullback", derivative.rows, derivative.columns
    else:
        line, kind, seeded, reached = "column", "pushforward", derivative.columns, derivative.rows
    shown = Product(
        title=f"{line.capitalize()} {position:,} is one {kind} ({'VJP' if backward else 'JVP'})",
        code=_code(derivative, backward),
        seed_text=f"1 at {seeded.name_at(position)}" + ", and 0 elsewhere" * (seeded.size > 1),
    )
    seed = (np.arange(seeded.size) == position).astype(float)
    shown.seed = _vector_cells(seed, seeded, 1.0)
    try:
        tape, value, result = _record_product(derivative, backward, seed)
    except ModeError as error:
        shown.verdict = str(error).splitlines()[0]
        return shown
    if not derivative.is_unchanged(value, derivative.value):
        shown.verdict = derivative.changed_message()
        return shown

    expected = derivative.matrix[position] if backward else derivative.matrix[:, position]
    shown.operators = _operators(tape, backward)
    shown.result = _vector_cells(result, reached, derivative.max_abs)
    unequal = ~derivative.is_close(result, expected, derivative.max_abs)
    shown.matches = not unequal.any()
    if shown.matches:
        shown.verdict = f"It equals that {line} of the matrix."
    else:
        finite = np.isfinite(result[unequal]) & np.isfinite(expected[unequal])
        count = f"{np.count_nonzero(unequal):,} of {expected.size:,}"
        shown.verdict = f"It differs from that {line} in {count} entries. " + (
            "A hook or custom rule acts in only one mode, or a variable has changed."
            if finite.any()
            else "0 × inf is NaN, and the two modes meet that product in different places."
        )
    return shown

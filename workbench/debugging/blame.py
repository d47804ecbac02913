"""Follows NaN and inf through a recorded tape, element by element.

A NaN that `where` or an index leaves out does no harm, even if it is in the same array as one that
does. The masks of the derivative rules say which elements of an operand reach which of a result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.ad.edge_cases.masks import SELECTING, MaskedTracer, Masks
from workbench.core.interpreter import OPS
from workbench.core.op import Map, Op
from workbench.core.values import Shape, Spec, is_inexact
from workbench.debugging.rows import Row, Variable
from workbench.ops.reduce import unbroadcast

#: For each variable, the elements that are to blame. One that has none is left out.
Blamed = dict[Variable, Any]
#: Some elements of some operands of a row, by their positions.
ByOperand = dict[int, Any]


def not_finite(numbers: Any) -> Any:
    return np.False_ if numbers is None or isinstance(numbers, Spec) else ~np.isfinite(numbers)


def _op(row: Row) -> Op | None:
    """The row's operator, if its rules can be run to follow elements through it."""
    op = OPS[row.op] if row._is_builtin else None
    is_staged = any(isinstance(x, Spec) for x in row.inputs)
    return op if op and op.derivative and not is_staged else None


def _is_elementwise(row: Row) -> bool:
    """Whether each element of the result depends on that element of every operand."""
    return row._is_builtin and type(OPS[row.op].kernel) is Map and OPS[row.op] not in SELECTING


def _masked(level: Masks, like: Any, flags: Any) -> MaskedTracer:
    return MaskedTracer(level, np.ones_like(like)[()], np.broadcast_to(flags, like.shape)[()])


def _used(level: Masks, x: Any) -> Any:
    return np.True_ if (used := level.used(x)) is None else used


def _guess(flags: Any, shape: Shape) -> Any:
    """The elements on the other side of a call: the same ones if the shapes agree, or else all."""
    return flags if flags.shape == shape else np.True_


@np.errstate(all="ignore")
def _reaching(row: Row, positions: Sequence[int], flags: Any) -> ByOperand:
    """The elements of some operands that reach the flagged ones of the result."""
    shapes = {i: row.inputs[i].shape for i in positions}
    if _is_elementwise(row):
        counts = np.broadcast_to(flags, row.value.shape).astype(float)[()]
        return {i: unbroadcast(counts, shape) > 0 for i, shape in shapes.items()}
    if (op := _op(row)) is None:
        # The backward sweep has shown which elements a call leaves out: it gave them nothing.
        terms = {i: x for each in row._all_results or [row] for i, x in each._terms.items()}
        return {
            i: terms[i] != 0 if i in terms and np.any(row.adjoint) else _guess(flags, shape)
            for i, shape in shapes.items()
        }
    level, rules = Masks(), op.derivative
    assert rules is not None
    seed = _masked(level, row.value, flags)
    pulled = rules.vjp(seed, tuple(positions), row.value, *row.inputs, **row._params)
    return {
        i: _used(level, term if term.shape == shape else unbroadcast(term, shape))
        for (i, shape), term in zip(shapes.items(), pulled, strict=True)
    }


@np.errstate(all="ignore")
def _reached(row: Row, flags: ByOperand) -> Any:
    """The elements of the result that the flagged ones of the operands reach."""
    if (op := _op(row)) is None:
        guesses = [_guess(each, row.value.shape) for each in flags.values()]
        return np.any(np.broadcast_arrays(*guesses), axis=0)
    level, rules = Masks(), op.derivative
    assert rules is not None
    seeds = [_masked(level, x, flags[i]) if i in flags else None for i, x in enumerate(row.inputs)]
    return _used(level, rules.jvp(seeds, row.value, *row.inputs, **row._params))


def _blame(blamed: Blamed, variable: Variable, flags: Any) -> None:
    if flags.any():
        blamed[variable] = blamed.get(variable, False) | flags


def _passed_on(
    row: Row, flags: Any, operands: Sequence[Any], test: Callable[..., Any]
) -> ByOperand:
    """The elements of the operands that pass `test`, and reach the flagged ones of the result."""
    found = {i: test(x) for i, x in enumerate(operands) if not_finite(x).any()}
    if not (found and flags.any()):
        return {}
    reaching = _reaching(row, list(found), flags)
    return {i: bad for i, each in found.items() if (bad := each & reaching[i]).any()}


def _nan_or_else_inf(row: Row, flags: Any, operands: Sequence[Any]) -> ByOperand:
    """A NaN that comes in gives a NaN anyway, so an inf beside it is not to blame."""
    return _passed_on(row, flags, operands, np.isnan) or _passed_on(row, flags, operands, np.isinf)


def _causes(row: Row, flags: Any, numbers: Callable[[Variable], Any]) -> Iterable[ByOperand]:
    """The elements of the operands that make the flagged ones of the result not finite."""
    operands = [parent and numbers(parent) for parent in row.parents]
    if numbers(row) is row.value and (_is_elementwise(row) or row.op == "where"):
        operands = [x if is_inexact(x) else None for x in row.inputs]  # Constants count too.
    is_nan = np.isnan(numbers(row))
    yield _nan_or_else_inf(row, flags & is_nan, operands)
    yield _passed_on(row, flags & ~is_nan, operands, np.isinf)


def sources(
    rows: Sequence[Row], ends: Mapping[Variable, Any], numbers: Callable[[Variable], Any]
) -> Blamed:
    """The values, or tangents, that are not finite and through others like them reach `ends`."""
    blamed: Blamed = {}
    for end, flags in ends.items():
        _blame(blamed, end, flags & not_finite(numbers(end)))
    for row in reversed(rows):
        for causes in _causes(row, blamed[row], numbers) if row in blamed else ():
            for i, flags in causes.items():
                if (parent := row.parents[i]) is not None:
                    _blame(blamed, parent, flags)
    return blamed


def bad_values(rows: Sequence[Row], results: Iterable[Variable], rules: Blamed) -> Blamed:
    """The values that make the results not finite, or the flagged elements of some rows' rules."""
    ends: Blamed = dict.fromkeys(results, np.True_)
    for row, flags in rules.items():
        _blame(ends, row, flags)
        if isinstance(row, Row):
            operands = [parent and parent.value for parent in row.parents]
            for i, bad in _nan_or_else_inf(row, flags, operands).items():
                _blame(ends, row.parents[i] or row, bad)
    return sources(rows, ends, lambda each: each.value)


def has_bad_constant(row: Row) -> bool:
    pairs = zip(row.parents, row.inputs, strict=True)
    return any(parent is None and not_finite(x).any() for parent, x in pairs)


def blamed_terms(row: Row, adjoints: Blamed) -> ByOperand:
    """The elements of a row's terms that are not finite, and go to adjoints that are to blame."""
    terms = ((i, row.parents[i], term) for i, term in row._terms.items())
    found = {i: adjoints[x] & not_finite(term) for i, x, term in terms if x and x in adjoints}
    return {i: bad for i, bad in found.items() if bad.any()}


def bad_terms(rows: Sequence[Row], inputs: Iterable[Variable]) -> tuple[Blamed, Blamed]:
    """What the backward sweep brought to the inputs that is not finite.

    The first part has the adjoints that are to blame. The second has the rows whose terms are,
    each with the elements of its result that those terms come from.
    """
    adjoints: Blamed = {}
    terms: Blamed = {}
    for each in inputs:
        _blame(adjoints, each, not_finite(each.adjoint))
    for row in rows:
        if bad := blamed_terms(row, adjoints):
            # An operand that was broadcast reaches masked elements too, but they add nothing to it.
            terms[row] = _reached(row, bad) & row._used
            for result in row._all_results or [row]:
                flags = terms[row] if result is row else result._used
                _blame(adjoints, result, flags & not_finite(result.adjoint))
    return adjoints, terms

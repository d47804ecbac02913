"""Follows NaN and inf through a recorded tape, element by element.

A NaN that `where` or an index leaves out does no harm, even if it is in the same array as one that
does. The masks of the derivative rules say which elements of an operand reach which of a result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.ad.edge_cases.masks import MaskedTracer, Masks
from workbench.core.interpreter import OPS
from workbench.core.values import Spec
from workbench.debugging.rows import Row, Variable
from workbench.ops.reduce import unbroadcast

#: For each variable, the elements that are to blame. One that has none is left out.
Blamed = dict[Variable, Any]


def not_finite(numbers: Any) -> Any:
    return np.False_ if numbers is None or isinstance(numbers, Spec) else ~np.isfinite(numbers)


def _through(row: Row, position: int, flags: Any, backward: bool) -> Any:
    """Which elements of an operand reach the flagged ones of the result, or the other way."""
    operand, op = row.inputs[position], OPS[row.op] if row._is_builtin else None
    given, shape = (row.value, operand.shape) if backward else (operand, row.value.shape)
    if op is None or op.derivative is None or any(isinstance(x, Spec) for x in row.inputs):
        return flags if flags.shape == shape else np.True_
    level = Masks()
    seed = MaskedTracer(level, np.ones_like(given)[()], np.broadcast_to(flags, given.shape)[()])
    with np.errstate(all="ignore"):
        if backward:
            (term,) = op.derivative.vjp(seed, (position,), row.value, *row.inputs, **row._params)
            term = term if term.shape == shape else unbroadcast(term, shape)
        else:
            seeds = [seed if i == position else None for i in range(len(row.inputs))]
            term = op.derivative.jvp(seeds, row.value, *row.inputs, **row._params)
    used = level.used(term)
    return np.True_ if used is None else used


def _blame(blamed: Blamed, variable: Variable, flags: Any) -> None:
    if flags.any():
        blamed[variable] = blamed.get(variable, False) | flags


def sources(
    rows: Sequence[Row], ends: Mapping[Variable, Any], numbers: Callable[[Variable], Any]
) -> Blamed:
    """The values, or tangents, that are not finite and through others like them reach `ends`."""
    blamed: Blamed = {}
    for end, flags in ends.items():
        _blame(blamed, end, flags & not_finite(numbers(end)))
    for row in reversed(rows):
        for i, parent in enumerate(row.parents if row in blamed else ()):
            if parent is not None and (bad := not_finite(numbers(parent))).any():
                _blame(blamed, parent, bad & _through(row, i, blamed[row], backward=True))
    return blamed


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
        for i, term in row._terms.items():
            parent = row.parents[i]
            if parent in adjoints and (bad := adjoints[parent] & not_finite(term)).any():
                _blame(terms, row, _through(row, i, bad, backward=False))
        if row in terms:
            _blame(adjoints, row, terms[row] & not_finite(row.adjoint))
    return adjoints, terms

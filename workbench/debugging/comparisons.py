"""Finds the inputs on which a result depends only through comparisons, as in a bisection.

Such a result is a staircase, so its derivative is 0, however well it follows a smooth curve. The
tape shows which inputs are compared. It cannot show what Python does with the answer, so a few
more calls then tell whether the result changes with the input.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.source import Source
from workbench.core.values import Values, is_inexact
from workbench.debugging.rows import Row, Tape, Variable
from workbench.debugging.time_limit import OutOfTime, within
from workbench.transforms.calling import Function, Point
from workbench.transforms.grad import run_reverse
from workbench.transforms.states import StateChanges

#: Changes of the input, relative to its size.
_STEPS = (1e-3, -1e-3, 1e-2, -1e-2, 0.2, -0.2)
#: A loop may not end at a point nearby. It gets these seconds, and so many times what it took here.
_SECONDS, _TIMES_AS_LONG = 0.5, 20
#: The operators that pass on a value without its derivative.
_STOPPING = frozenset(["stop_gradient", "floor", "ceil", "trunc", "rint", "floor_divide"])
USE_CUSTOM_ROOT = (
    "If a solver such as a bisection finds it, give that to wb.custom_root, which differentiates "
    "the equation and not the steps. A minimum is a root of the gradient."
)


class Staircase(NamedTuple):
    """The result as a function of one input."""

    name: str
    #: Where that is first compared.
    source: Source | None
    #: How many other values the result took near the point.
    steps: int

    def __str__(self) -> str:
        line = f", as in “{self.source.text[:60]}”" if self.source and self.source.text else ""
        return (
            f"The result depends on {self.name} only through comparisons{line}, so its derivative "
            f"in {self.name} is 0."
        )


def compared_inputs(tape: Tape) -> dict[int, Row]:
    """For the position of each input that is compared, the first row that does so.

    An input whose derivative is stopped on purpose, or by rounding, is left out.
    """
    inputs = [x for x in tape.inputs if not x.level]
    reach: dict[Variable | None, int] = {x: 1 << i for i, x in enumerate(inputs)}  # sets, as bits
    found: dict[int, Row] = {}
    seen = stopped = 0
    for row in (row for row in tape.rows if not row.level):
        bits = 0
        for parent in row.parents:
            bits |= reach.get(parent, 0)
        reach[row] = bits
        if row.op in _STOPPING:
            stopped |= bits
        elif row._compares and (new := bits & ~seen):
            found |= {i: row for i in range(new.bit_length()) if new >> i & 1}
            seen |= new
    return {i: row for i, row in found.items() if not stopped >> i & 1}


def _flat_value(f: Function, args: Sequence[Any], position: int, step: float) -> bytes | None:
    """The result with one input moved, or None if it then fails or has a derivative in that."""
    point, random = Point.whole(f, args), np.random.default_rng(0)
    x = point.values[position]
    change = step * np.where(x == 0, 1, np.abs(x)) * random.uniform(0.5, 1.5, x.shape)
    point.values[position] = (x + change).astype(x.dtype)[()]
    try:
        with StateChanges().undone():
            level, result = run_reverse("record", point, has_aux=False)
        ys: Values = [y for y in result.values if is_inexact(y)]
        seeds = [random.uniform(1, 2, y.shape).astype(y.dtype)[()] for y in ys]
        slope = level.pull_back(ys, seeds, release_tape=True)[position]
    except Exception:  # The input may have left the function's domain.
        return None
    if slope is not None and np.any(slope):
        return None
    return b"".join(np.asarray(level.primal(y)).tobytes() for y in result.values)


@np.errstate(all="ignore")
def staircases(
    f: Function, args: Sequence[Any], tape: Tape, results: Sequence[Variable] | None = None
) -> list[Staircase]:
    """`tape` is the record of ``f(*args)``. If it has no adjoints, its `results` save calls."""
    inputs, found = [x for x in tape.inputs if not x.level], []
    smooth = set(results or ())
    for row in reversed(tape.rows if smooth else ()):
        if row in smooth and not row._compares:
            smooth.update(filter(None, row.parents))
    for position, row in compared_inputs(tape).items():
        x = inputs[position]
        if np.any(x.adjoint) if x.adjoint is not None else x in smooth:
            continue
        value_at, start = functools.partial(_flat_value, f, args, position), time.perf_counter()
        here, others = value_at(0.0), set()
        seconds = _SECONDS + _TIMES_AS_LONG * (time.perf_counter() - start)
        if here is None or here != value_at(0.0):  # It may be random.
            continue
        for step in _STEPS:
            with contextlib.suppress(OutOfTime):
                others.add(within(seconds, functools.partial(value_at, step)))
        if others := others - {here, None}:
            found.append(Staircase(x.name, row.source, len(others)))
    return found

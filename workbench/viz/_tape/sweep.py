"""A recording seen in one mode: each variable's derivative, and where a NaN or inf came from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.debugging import blame
from workbench.debugging.rows import Variable
from workbench.viz._tape.recording import Recording
from workbench.viz._tape.tangents import tangents


class Mark(NamedTuple):
    """Where a NaN or an inf first arose."""

    found: str
    variable: Variable
    #: "value", "tangent", "adjoint", or "term" for what a rule adds to an operand's adjoint.
    part: str
    time: float


def is_finite(value: Any) -> bool:
    return value is None or (bool(np.isfinite(value).all()) if value.ndim else math.isfinite(value))


class Sweep:
    """Reverse mode, or with `seeded` forward mode in the input at that position.

    Time runs over the rows and then back: row `i` is computed at `i`, and pulled at `pulled_at(i)`.
    """

    def __init__(self, recording: Recording, seeded: int | None) -> None:
        self.recording, self.seeded = recording, seeded
        self.forward = seeded is not None
        self.tangents = {} if seeded is None else tangents(recording, seeded)
        self.noun = "tangent" if self.forward else "adjoint"
        self.marks = self._marks()

    def derivative(self, variable: Variable) -> Any:
        return self.tangents.get(variable) if self.forward else variable.adjoint

    def pulled_at(self, place: int) -> int:
        return 2 * len(self.recording.rows) - place

    def _in_time(self) -> Iterator[tuple[Any, Variable, str, int]]:
        """The numbers that are to blame for a result or derivative that is not finite."""
        inputs, rows = self.recording.inputs, self.recording.rows
        ends = dict.fromkeys(self.recording.results, np.True_)
        moved = blame.sources(rows, ends, self.tangents.get)
        adjoints, terms = ({}, {}) if self.forward else blame.bad_terms(rows, inputs)
        values = blame.sources(rows, moved | terms | ends, lambda each: each.value)
        for place, each in [*((-1, each) for each in inputs), *enumerate(rows)]:
            if each in values:
                yield np.where(values[each], each.value, 0), each, "value", place
            if each in moved:
                yield np.where(moved[each], self.tangents[each], 0), each, "tangent", place
        for place, row in reversed(list(enumerate(rows))):
            if row in adjoints:
                yield np.where(adjoints[row], row.adjoint, 0), row, "adjoint", self.pulled_at(place)
            for term in row._terms.values() if row in terms else ():
                yield term, row, "term", self.pulled_at(place)
        for each in filter(adjoints.__contains__, inputs):
            yield each.adjoint, each, "adjoint", self.pulled_at(0)

    def _marks(self) -> list[Mark]:
        """The first NaN, and the first inf if that came earlier, for it is often the cause."""
        marks: list[Mark] = []
        for value, *where in self._in_time():
            if is_finite(value):
                continue
            if np.isnan(value).any():
                return [*marks, Mark("NaN", *where)]  # type: ignore[arg-type]
            marks = marks or [Mark("inf", *where)]  # type: ignore[arg-type]
        return marks

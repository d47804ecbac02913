"""The derivatives of a recording in one mode, and where a NaN or inf first arose."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.debugging import blame
from workbench.debugging.rows import Variable
from workbench.viz._tape.groups import group_tree
from workbench.viz._tape.recording import TapeRecording
from workbench.viz._tape.tangents import tangents


class NonFinite(NamedTuple):
    """Where a NaN or an inf first arose."""

    found: str
    variable: Variable
    #: "value", "tangent", "adjoint", or "term" for what a rule adds to an operand's adjoint.
    part: str
    time: float


def is_finite(value: Any) -> bool:
    return value is None or (bool(np.isfinite(value).all()) if value.ndim else math.isfinite(value))


class Sweep:
    """Reverse mode, or forward mode with respect to the input at position `wrt`.

    Time counts through the rows and then back: row `i` is computed at time `i`, and its reverse
    rule runs at `backward_time(i)`.
    """

    def __init__(self, recording: TapeRecording, wrt: int | None) -> None:
        self.recording, self.wrt = recording, wrt
        self.forward = wrt is not None
        self.tangents = {} if wrt is None else tangents(recording, wrt)
        self.noun = "tangent" if self.forward else "adjoint"
        self.nonfinite = self._first_nonfinite()
        self.root = group_tree(recording)

    def derivative(self, variable: Variable) -> Any:
        return self.tangents.get(variable) if self.forward else variable.adjoint

    def backward_time(self, index: int) -> int:
        return 2 * len(self.recording.rows) - index

    def _suspects(self) -> Iterator[tuple[Any, Variable, str, int]]:
        """In order of time, the numbers that make a result or a derivative not finite."""
        inputs, rows = self.recording.inputs, self.recording.rows
        results = dict.fromkeys(self.recording.results, np.True_)
        bad_tangents = blame.sources(rows, results, self.tangents.get)
        adjoints, terms = ({}, {}) if self.forward else blame.bad_terms(rows, inputs)
        values = blame.sources(rows, bad_tangents | terms | results, lambda each: each.value)
        for index, each in [*((-1, each) for each in inputs), *enumerate(rows)]:
            if each in values:
                yield np.where(values[each], each.value, 0), each, "value", index
            if each in bad_tangents:
                yield np.where(bad_tangents[each], self.tangents[each], 0), each, "tangent", index
        for index, row in reversed(list(enumerate(rows))):
            time = self.backward_time(index)
            if row in adjoints:
                yield np.where(adjoints[row], row.adjoint, 0), row, "adjoint", time
            for term in row._terms.values() if row in terms else ():
                yield term, row, "term", time
        for each in filter(adjoints.__contains__, inputs):
            yield each.adjoint, each, "adjoint", self.backward_time(0)

    def _first_nonfinite(self) -> list[NonFinite]:
        """The first NaN, and the first inf if that came earlier, for it is often the cause."""
        nonfinite: list[NonFinite] = []
        for value, *where in self._suspects():
            if is_finite(value):
                continue
            if np.isnan(value).any():
                return [*nonfinite, NonFinite("NaN", *where)]  # type: ignore[arg-type]
            nonfinite = nonfinite or [NonFinite("inf", *where)]  # type: ignore[arg-type]
        return nonfinite

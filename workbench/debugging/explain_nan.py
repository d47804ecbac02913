"""explain_nan: follow a NaN or inf back to the operator that made it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.interpreter import peek
from workbench.core.source import Source, user_source
from workbench.debugging import blame
from workbench.debugging.record import Recorder
from workbench.debugging.rows import Row, Tape, Variable, brief
from workbench.numpy._diagnosis import not_finite_because
from workbench.transforms.calling import Function

_FORWARD_FIXES = {
    "log": "Keep its argument above 0, as with np.log(x + 1e-12), or use np.logaddexp.",
    "sqrt": "Keep its argument at 0 or above, as with np.maximum(x, 0).",
    "divide": "Keep the denominator away from 0.",
    "exp": "Subtract the largest argument first, or use np.logaddexp or scipy.special.expit.",
    "power": "A negative base needs a whole exponent, and 0 needs one that is not negative.",
    "arcsin": "Keep its argument between -1 and 1, with np.clip.",
    "arccos": "Keep its argument between -1 and 1, with np.clip.",
}
_STEEP = "Its slope is infinite here. "
_BACKWARD_FIXES = {
    "sqrt": _STEEP + "Keep its argument above 0, as by adding a small number.",
    "power": _STEEP + "Keep the base above 0.",
    "arcsin": _STEEP + "Clip its argument to just inside -1 and 1.",
    "arccos": _STEEP + "Clip its argument to just inside -1 and 1.",
}
_OUT_OF_RANGE = (
    "Its value is not finite here, and a later operator hides that in the result but not in the "
    "derivative. Use a form that stays in range, such as scipy.special.expit or np.logaddexp."
)
_GENERAL = "Keep its arguments in the range where it, and its slope, are finite."


@dataclass(frozen=True, repr=False)
class NanReport:
    """Where a NaN or inf arose.

    Attributes
    ----------
    op : str
        The operator's name, or "input" for an argument that was not finite to begin with.
    sweep : str
        "forward" if a value or tangent was at fault, and "backward" if an adjoint was.
    source : Source
        The user's line, with `.file`, `.line` and `.text`.
    inputs : tuple
        The operator's operands, if any of them was traced.
    fix : str
        A likely way out.
    """

    op: str
    sweep: str
    source: Source | None
    inputs: tuple[Any, ...]
    fix: str

    def __repr__(self) -> str:
        operands = ", ".join(map(brief, self.inputs))
        lines = [f"The first NaN or inf arose in the {self.sweep} sweep, at {self.op}({operands})."]
        if self.source is not None:
            lines += [f"  {self.source}", f"    {self.source.text}"]
        return "\n".join([*filter(str.strip, lines), self.fix])


def _bad(value: Any) -> bool:
    return bool(blame.not_finite(value).any())


def _first_bad_ancestor(tape: Tape, ends: list[Variable]) -> Variable:
    """The earliest value that is not finite and, through others like it, reaches one of `ends`."""
    blamed = blame.bad_values(tape.rows, ends, {})
    return next(each for each in (*tape.inputs, *tape.rows) if each in blamed)


def _first_bad_pull(tape: Tape, ends: list[Variable]) -> Row:
    """The row that the sweep met first among those whose bad terms reach one of `ends`."""
    adjoints, terms = blame.bad_terms(tape.rows, ends)
    found = [row for row in tape.rows if row in terms]
    # If every term was finite, a sum of them overflowed.
    return found[-1] if found else next(r for r in tape.rows if adjoints.keys() & set(r.parents))


class _ErrorLog:
    """Takes NumPy's floating-point errors, to catch those on constants, which have no row."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        #: The errors, each with the number of rows before it.
        self.errors: list[tuple[int, NanReport]] = []
        #: The reasons that rules gave, each with the number of rows before it and the user's line.
        self.reasons: list[tuple[int, Source | None, str]] = []

    def note_reason(self, reason: str) -> None:
        self.reasons.append((len(self.recorder.tape.rows), user_source(), reason))

    def reason_for(self, row: Row) -> str | None:
        """What a rule last said on this row's line, if it then brought in a constant NaN or inf."""
        place = self.recorder.tape.rows.index(row)
        found = [why for start, line, why in self.reasons if start <= place and line == row.source]
        return found[-1] if found and blame.has_bad_constant(row) else None

    def error_for(self, row: Row | None) -> NanReport | None:
        """The error that made a constant of this row, or with None a constant result.

        Those on other lines, and before other rows, may have been masked. So it is the first error
        of the row's own line if that has one, and else of the last line before it that has.
        """
        rows = self.recorder.tape.rows
        place = rows.index(row) if row else len(rows)
        found = [(start, error) for start, error in self.errors if start <= place]
        found = [each for each in found if row and each[1].source == row.source] or found
        last = found and (found[-1][0], found[-1][1].source)
        return next((error for start, error in found if (start, error.source) == last), None)

    def write(self, message: str) -> None:
        if not self.recorder.working:
            op = message.split()[-1]
            error = NanReport(op, "forward", user_source(), (), _FORWARD_FIXES.get(op, _GENERAL))
            self.errors.append((len(self.recorder.tape.rows), error))


def _report(row: Row, sweep: str) -> NanReport:
    # Under nesting this may be a part of an inner rule: name the operator that the user wrote.
    of_slope = sweep == "backward"
    while row._cause is not None:
        outer, outer_sweep = row._cause
        of_slope = of_slope or outer_sweep == "backward" or not _bad(outer.value)
        row, sweep = outer, "backward" if outer_sweep == "backward" else sweep
    if blame.has_bad_constant(row):
        fix = "A constant operand is not finite: check the data."
    elif _bad(row.value) and sweep == "backward" and row.op not in _BACKWARD_FIXES:
        fix = _OUT_OF_RANGE
    else:
        fix = (_BACKWARD_FIXES if of_slope else _FORWARD_FIXES).get(row.op, _GENERAL)
    return NanReport(row.op, sweep, row.source, row.inputs, fix)


@boundary
def explain_nan(f: Function, *args: Any) -> NanReport | None:
    """Find where the first NaN or inf of ``f(*args)``, or of its gradient, arose.

    It looks inside nested transforms, `jit`, `scan` and `checkpointed`. A NaN or inf on the way
    that does no harm, such as one that `where` leaves out, is passed over.

    Returns
    -------
    NanReport or None
        It has `.op`, `.sweep`, `.source`, `.inputs` and `.fix`. None means that all is finite.

    Examples
    --------
    >>> found = wb.explain_nan(lambda x: np.sum(np.sqrt(x) ** 2), np.zeros(2))
    >>> found.op, found.sweep
    ('sqrt', 'backward')
    """
    recorder = Recorder(opens_calls=True)
    log = _ErrorLog(recorder)
    token = not_finite_because.set(log.note_reason)
    try:
        with np.errstate(all="log", under="ignore", call=log):
            result = recorder.run(f, args, "reverse", sum_outputs=True)
    finally:
        not_finite_because.reset(token)
    tape = recorder.tape
    bad_outputs = [value for value in result.values if _bad(peek(value))]
    if bad_outputs:
        ends = [end for value in bad_outputs if (end := recorder.origin(value, 0))]
        first = _first_bad_ancestor(tape, ends) if ends else None
        if isinstance(first, Row) and (reason := log.reason_for(first)):
            return replace(_report(first, "forward"), fix=reason)
        if first is None and (error := log.error_for(None)):
            return error
        if (
            isinstance(first, Row)
            and blame.has_bad_constant(first)
            and (error := log.error_for(first))
        ):
            return error
        if isinstance(first, Row):
            return _report(first, "forward")
        fix = (
            f"The argument {first.name} is not finite."
            if first
            else "It comes from constants alone."
        )
        return NanReport(
            "input",
            "forward",
            user_source(),
            (first.value if first else peek(bad_outputs[0]),),
            fix,
        )
    ends = [each for each in tape.inputs if each.level == 0 and _bad(each.adjoint)]
    return _report(_first_bad_pull(tape, ends), "backward") if ends else None

"""The title, the notes and the text of a tape view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.core.values import describe, is_complex
from workbench.debugging.blame import has_bad_constant
from workbench.debugging.comparisons import USE_CUSTOM_ROOT
from workbench.debugging.rows import Row, Variable, brief
from workbench.transforms.flat_tree import is_array
from workbench.viz._tape.formatting import derivative_text, formula
from workbench.viz._tape.graph import INPUTS_DRAWN, MOST_INPUTS
from workbench.viz._tape.groups import MOST_OPERATORS
from workbench.viz._tape.recording import TapeRecording
from workbench.viz._tape.sweep import NonFinite, Sweep, is_finite
from workbench.viz._text import counted, shortened, table

#: Of more than `MOST_OPERATORS`, the text lists only those at the two ends.
LISTED_AT_EACH_END = 20
_WHERE = {
    "value": "is the value of {}",
    "tangent": "is the tangent of {}",
    "adjoint": "is the adjoint of {}",
    "term": "arises in the backward sweep, in the rule of {}",
}


@dataclass
class Note:
    text: str
    #: For a NaN or inf: the `time` of the step in which it arises.
    time: float | None = None


def title(recording: TapeRecording) -> tuple[str, str]:
    counts = counted(len(recording.inputs), "input"), counted(len(recording.rows), "operator")
    return f"Tape of {recording.name}", ", ".join(counts)


def _label(variable: Variable) -> str:
    return formula(variable) if isinstance(variable, Row) else variable.name


def _nonfinite_note(first: NonFinite) -> Note:
    source = getattr(first.variable, "source", None)
    where = _WHERE[first.part].format(_label(first.variable))
    line = f", at “{shortened(source.text, 60)}”" if source and source.text else ""
    if first.owner.value.size > 1:  # The array may hold masked ones too.
        of_operand = f" of what it adds to the adjoint of {first.owner.name}"
        where += f", in element {list(first.element)}{of_operand * (first.part == 'term')}"
    return Note(f"The first {first.found} {where}{line}.", first.time)


def _masked_note(sweep: Sweep) -> list[str]:
    """Says why a NaN that the reader can see has no tag."""
    rows = sweep.recording.rows
    with_nan = (row for row in rows if not is_finite(row.value) and np.isnan(row.value).any())
    first = next(with_nan, None)
    if first is None or first in sweep.harmful or not sweep.recording.results:
        return []
    # A value whose derivative was stopped may come back as a constant, and that leaves no trail.
    if any(has_bad_constant(row) for row in rows if row in sweep.harmful):
        return []
    return [f"The NaN in {_label(first)} does not reach the result, so it has no tag."]


def notes(sweep: Sweep) -> list[Note]:
    recording, texts = sweep.recording, _masked_note(sweep)
    inputs, result = recording.inputs, recording.tape.result
    caused = {row._cause[0].level for row in recording.rows if row._cause and not row.level}
    inner = [
        level.name
        for level in recording.tape.levels[0].children
        if any(each.number in caused for _, each in level.walk())
    ]
    if recording.staircases:
        texts.append(" ".join([*map(str, recording.staircases[:3]), USE_CUSTOM_ROOT]))
    for name in recording.too_long:
        part = "it is" if name == "scan" else "its later iterations are"
        texts.append(f"A {name} is too long to open, so {part} one operator.")
    if inner:
        texts.append(
            f"This tape also has the operators of the inner {' and '.join(dict.fromkeys(inner))}. "
            "Each is shown at the source line that gave rise to it."
        )
    if not inputs:
        texts.append("No argument holds numbers to differentiate, so the tape is empty.")
    elif not recording.rows:
        texts.append(f"{recording.name} applied no operator to its arguments.")
    if inputs and not recording.swept and not sweep.forward:
        found = describe(np.asarray(result)) if is_array(result) else f"a {type(result).__name__}"
        real, how = ("real ", "np.linalg.norm") if found.startswith("complex") else ("", "np.sum")
        fix = f" Reduce it, as with {how}, to see one."
        if result is None or found.startswith("bool"):  # There is nothing to reduce.
            found, fix = "None" if result is None else found, ""
        texts.append(
            f"The result is {found}, not one {real}number, so there is no backward sweep.{fix}"
        )
    is_swept = recording.swept and not sweep.forward
    if is_swept and any(is_complex(x.value) for x in (*inputs, *recording.rows)):
        texts.append("The adjoint of a complex a + bj is ∂result/∂a + ∂result/∂b · j.")
    if len(inputs) > MOST_INPUTS:
        texts.append(f"Beyond {MOST_INPUTS} inputs, all but {INPUTS_DRAWN} share one node.")
    return [*map(_nonfinite_note, sweep.nonfinite), *map(Note, texts)]


def text(sweep: Sweep) -> str:
    """A table of the tape, whichever groups are open."""
    recording, end = sweep.recording, LISTED_AT_EACH_END

    def cells(variables: Sequence[Variable]) -> list[tuple[str, str, str]]:
        return [
            (_label(x), brief(x.value), derivative_text(sweep.derivative(x))) for x in variables
        ]

    inputs, rows = recording.inputs, recording.rows
    remarks = [note.text for note in notes(sweep)]
    if sweep.wrt is not None and inputs:
        remarks.insert(0, f"Forward mode, with respect to {inputs[sweep.wrt].name}.")
    lines = cells(inputs if len(inputs) <= MOST_INPUTS else inputs[: MOST_INPUTS - 1])
    if len(lines) < len(inputs):
        lines.append((counted(len(inputs) - len(lines), "more input"), "", ""))
    if len(rows) > MOST_OPERATORS:
        names = f"{rows[end].name} to {rows[-end - 1].name}"
        middle = counted(len(rows) - 2 * end, "operator"), names, ""
        lines += [*cells(rows[:end]), middle, *cells(rows[-end:])]
        remarks.append(
            f"Beyond {MOST_OPERATORS} operators only the first and last {end} are listed."
        )
    else:
        lines += cells(rows)
    if lines:
        lines.insert(0, ("step", "value", sweep.noun * any(row[2] for row in lines)))
    return "\n".join([": ".join(title(recording)), *remarks, *table(lines)])

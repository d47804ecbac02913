"""The captions of a matrix view, and its text, which has no digit that depends on the CPU."""

from __future__ import annotations

import math

import numpy as np

from workbench.viz._matrix.axis import Axis
from workbench.viz._matrix.derivative import DerivativeMatrix
from workbench.viz._matrix.formatting import STABLE_PRECISION, short, stable
from workbench.viz._matrix.spectrum import Spectrum
from workbench.viz._text import comma_list, counted

_MOST_ROWS, _MOST_COLUMNS, _MOST_LISTED = 12, 8, 8


def title(derivative: DerivativeMatrix) -> str:
    return f"{derivative.kind} of {derivative.name}"


def size(derivative: DerivativeMatrix) -> str:
    rows, columns = derivative.matrix.shape
    dtype = ", float32" if derivative.has_float32 else ", computed partly in float32"
    return f"{rows:,} × {columns:,}" + dtype * derivative.is_float32


def strays(derivative: DerivativeMatrix) -> str:
    if not (count := len(derivative.strays)):
        return ""
    names = [derivative.entry_name(*entry) for entry in derivative.strays[:5]]
    what = counted(count, "entry lies", "entries lie")
    return f" {what} off the pattern of the others: {comma_list(names)}."


def sparsity(derivative: DerivativeMatrix) -> str:
    matrix = derivative.matrix
    marked = matrix != 0
    count = np.count_nonzero(marked)
    if not count:
        return "Every entry is exactly zero."
    if count == matrix.size:
        return "No entry is zero."
    text = (
        f"Non-zero: {count:,} of {matrix.size:,} entries, or {short(100 * count / matrix.size)}%."
    )
    marked[tuple(derivative.strays.T)] = False
    text += strays(derivative)
    it = " The rest is" if len(derivative.strays) else " It is"
    (used,) = np.nonzero(marked.any(axis=1))
    first, last = marked.argmax(axis=1), matrix.shape[1] - 1 - marked[:, ::-1].argmax(axis=1)
    below, above = max(0, (used - first[used]).max()), max(0, (last[used] - used).max())
    if not below and not above and min(matrix.shape) > 1:
        text += f"{it} diagonal."
    elif 0 < below + above < min(matrix.shape) / 2:
        text += f"{it} banded: the band reaches {below} below the diagonal and {above} above."
    elif matrix.shape[0] == matrix.shape[1] and not (below and above):
        text += f"{it} {'upper' if above else 'lower'} triangular."
    return text


def problems(derivative: DerivativeMatrix) -> list[str]:
    """Why there is nothing to draw, or what is not finite."""
    if not derivative.columns.size:
        return ["No argument holds numbers to differentiate, so the matrix is empty."]
    if not derivative.rows.size:
        return [f"The result of {derivative.name} holds no numbers, so the matrix is empty."]
    found = []
    for name, marked in (("NaN", np.isnan), ("Infinite", np.isinf)):
        if count := np.count_nonzero(places := marked(derivative.matrix)):
            first = derivative.entry_name(*divmod(int(places.argmax()), places.shape[1]))
            which = "" if count == 1 else f"{count:,} entries, of which the first is "
            found.append(f"{name}: {which}{first}.")
    return found


def _first_and_last(items: list[str]) -> str:
    half = _MOST_LISTED // 2
    return ", ".join(items if len(items) <= _MOST_LISTED else [*items[:half], "…", *items[-2:]])


def _blocks(axis: Axis) -> str:
    return _first_and_last([f"{b.name} {b.shape}" if b.shape else b.name for b in axis.blocks])


def _table(derivative: DerivativeMatrix) -> list[str]:
    rows, columns = derivative.rows, derivative.columns
    table = [["", *map(columns.name_at, range(columns.size))]]
    for position, values in enumerate(derivative.matrix.tolist()):
        numbers = (stable(value, derivative.max_abs, derivative.is_float32) for value in values)
        table.append([rows.name_at(position), *numbers])
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, row, widths)]) for name, *row in table]


@np.errstate(over="ignore")
def _outline(derivative: DerivativeMatrix) -> list[str]:
    matrix, scale = derivative.matrix, derivative.max_abs
    lines = [f"rows: {_blocks(derivative.rows)}", f"columns: {_blocks(derivative.columns)}"]
    if (finite := np.isfinite(matrix)).any():
        ends = matrix.min(where=finite, initial=np.inf), matrix.max(where=finite, initial=-np.inf)
        low, high = (stable(float(end), scale, derivative.is_float32) for end in ends)
        total = float(np.sum(np.abs(matrix), where=finite, dtype=float))
        sizes = stable(total, total, derivative.is_float32)
        lines.append(
            f"entries: from {low} to {high}, with magnitudes that sum to {sizes}".replace("·", "0")
        )
    return lines


def _condition(ratio: float, is_float32: bool) -> str:
    """The condition number, with fewer digits the larger it is.

    The error of the smallest singular value is proportional to the largest.
    """
    most = 1e4 if is_float32 else 1e12
    if ratio > 1.0137 * most:
        return f"above 1e{math.log10(most):.0f}"
    if ratio > 0.10137 / STABLE_PRECISION[is_float32]:
        return f"about {short(float(f'{1.000137 * ratio:.0e}'))}"
    return stable(ratio, ratio**2, is_float32)


def _spectrum(spectrum: Spectrum, is_float32: bool) -> list[str]:
    if not spectrum.values.size:
        return [f"{spectrum.title}: {spectrum.note[0].lower()}{spectrum.note[1:]}"]
    sizes = np.abs(spectrum.values)
    numbers = [stable(value, float(sizes.max()), is_float32) for value in spectrum.values.tolist()]
    ratio = _condition(spectrum.condition(), is_float32)
    lines = [f"{spectrum.title.lower()}: {_first_and_last(numbers)}", f"condition number: {ratio}"]
    return lines + [spectrum.note] * bool(spectrum.note)


def text(derivative: DerivativeMatrix, spectrum: Spectrum) -> str:
    rows, columns = derivative.matrix.shape
    lines = [f"{title(derivative)}: {size(derivative)}"]
    if derivative.matrix.size:
        small = rows <= _MOST_ROWS and columns <= _MOST_COLUMNS
        lines += _table(derivative) if small else _outline(derivative)
        lines += _spectrum(spectrum, derivative.is_float32)
    return "\n".join([*lines, *problems(derivative)])

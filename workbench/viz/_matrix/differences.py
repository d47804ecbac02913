"""Checks a matrix against central finite differences, a column at a time and in float64."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from workbench.derivatives.check import _differences as extrapolated_slopes
from workbench.transforms.calling import Result
from workbench.viz._matrix.axis import concatenated
from workbench.viz._matrix.derivative import DerivativeMatrix, max_abs
from workbench.viz._matrix.formatting import short
from workbench.viz._text import counted

MOST_COLUMNS, MOST_ENTRIES = 5_000, 25_000_000
#: The tolerances relative to the entry and to the largest entry, by whether it is float32.
_TOLERANCES = {False: (1e-6, 1e-10), True: (1e-3, 1e-5)}
_STEP = 2.0**-17  # Near the cube root of float64's eps, which balances truncation and rounding.


@dataclass
class DifferenceCheck:
    verdict: str
    agrees: bool = False
    #: The finite differences, and the matrix minus them. Both are empty if the check was skipped.
    estimate: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    error: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    #: The end of the colour scale. It is no less than the tolerance, so that agreement is pale.
    limit: float = 0


class _VectorFunction:
    """The function as one from a float64 vector to another, called with plain arrays."""

    def __init__(self, derivative: DerivativeMatrix) -> None:
        self.derivative, self.point = derivative, derivative.point
        self.x = concatenated(self.point.values)
        self.failure = ""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        originals = (self.point.leaves[place] for place in self.point.places)
        # An integer that is not perturbed stays an integer, since it may be an index or a count.
        leaves = [
            np.copy(leaf)[()]
            if np.asarray(leaf).dtype.kind in "iu" and np.array_equal(leaf, part)
            else part.copy()[()]
            for leaf, part in zip(originals, self.derivative.columns.split(x), strict=True)
        ]
        try:
            returned = self.point.call_with(self.point.replaced(leaves))
            y = concatenated(Result(returned, False, self.point.f).values)
            return y.reshape(self.derivative.rows.size)
        except Exception as raised:  # A step may leave the domain. The other columns still count.
            self.failure = self.failure or type(raised).__name__
            return np.full(self.derivative.rows.size, np.nan)

    def direction(self, column: int) -> np.ndarray:
        return (np.arange(self.x.size) == column).astype(float)

    def slopes(self, column: int) -> np.ndarray:
        step = _STEP * max(1.0, abs(self.x[column]))
        ahead, behind = (self.x + h * self.direction(column) for h in (step, -step))
        return (self(ahead) - self(behind)) / (ahead[column] - behind[column])


def _entries(marked: np.ndarray) -> str:
    return counted(int(marked.sum()), "entry", "entries")


def _reason_to_skip(derivative: DerivativeMatrix) -> str:
    matrix = derivative.matrix
    if not matrix.size:
        return "The matrix is empty, so there is nothing to compare."
    if matrix.shape[1] > MOST_COLUMNS or matrix.size > MOST_ENTRIES:
        return (
            f"Finite differences are skipped beyond {MOST_COLUMNS:,} columns or "
            f"{MOST_ENTRIES:,} entries. wb.check_grads tries random directions at any size."
        )
    _, value, again = derivative.compute()
    if not all(map(derivative.is_unchanged, (value, again), (derivative.value, matrix))):
        return derivative.changed_message()
    return ""


def _verdict(
    derivative: DerivativeMatrix, estimate: np.ndarray, error: np.ndarray, wrong: np.ndarray
) -> str:
    sizes, source = np.abs(error), " of the gradient" * (derivative.kind == "Hessian")
    if wrong.any():
        row, column = map(int, np.unravel_index(np.where(wrong, sizes, -1).argmax(), error.shape))
        return (
            f"Finite differences{source} disagree in {_entries(wrong)}. "
            f"The worst is {derivative.entry_name(row, column)}: AD gives "
            f"{short(derivative.matrix[row, column], 6)}, and finite differences give "
            f"{short(estimate[row, column], 6)}. Look for a custom rule, stop_gradient or a kink."
        )
    if np.isnan(error).all():
        return ""
    within = f"to within {short(largest, 2)}" if (largest := max_abs(error)) else "exactly"
    return f"Finite differences{source} agree {within}."


def compare(derivative: DerivativeMatrix) -> DifferenceCheck:
    with derivative.original_settings():
        if reason := _reason_to_skip(derivative):
            return DifferenceCheck(reason)
        matrix, function = derivative.matrix, _VectorFunction(derivative)
        relative, share = _TOLERANCES[derivative.is_float32]
        scale = derivative.max_abs
        estimate, wrong = np.empty(matrix.shape), np.zeros(matrix.shape, bool)
        for column, ad_column in enumerate(matrix.T):
            allowed = relative * np.abs(ad_column) + share * scale + 1e-14 * (not scale)
            slopes = function.slopes(column)
            if np.any(np.isfinite(ad_column) & ~(np.abs(ad_column - slopes) <= allowed)):
                # The step size may be at fault, so try many before blaming the derivative.
                direction = function.direction(column)
                slopes, uncertainty = extrapolated_slopes(function, function.x, direction)
                # At a discontinuity, the estimates for different steps do not converge.
                slopes[~(uncertainty <= 1e-2 * max_abs(slopes) + 1e-5)] = np.nan
                wrong[:, column] = np.abs(ad_column - slopes) > allowed + 10 * uncertainty
            estimate[:, column] = slopes
        error = matrix - estimate
    unknown = ~np.isfinite(error)
    error[unknown], wrong[unknown] = np.nan, False
    verdict = _verdict(derivative, estimate, error, wrong)
    if unknown.any():
        raised = f", or {derivative.name} raised {function.failure}" * bool(function.failure)
        verdict += (
            f" {_entries(unknown)} could not be compared: a number is not finite, "
            f"or the function is discontinuous here{raised}."
        )
    limit = max_abs(error) if wrong.any() else max(max_abs(error), relative * scale)
    return DifferenceCheck(verdict.strip(), not (wrong | unknown).any(), estimate, error, limit)

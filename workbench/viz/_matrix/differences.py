"""Holds a matrix against central finite differences, a column at a time and in float64."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from workbench.derivatives.check import _differences as careful_slopes
from workbench.transforms.calling import Result
from workbench.viz._matrix.axis import joined
from workbench.viz._matrix.cells import largest
from workbench.viz._matrix.derivative import Derivative
from workbench.viz._matrix.numbers import short

MOST_COLUMNS, MOST_ENTRIES = 5_000, 25_000_000
#: An entry may be off by the first share of itself plus the second of the largest. By `single`.
_TOLERANCES = {False: (1e-6, 1e-10), True: (1e-3, 1e-5)}
_STEP = 2.0**-17  # Near the cube root of float64's eps, which balances truncation and rounding.


@dataclass
class Comparison:
    verdict: str
    agrees: bool = False
    #: The finite differences, and the matrix less them. Both are empty if they were left out.
    estimate: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    gap: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    #: The end of the colour scale. It is no less than the tolerance, so that agreement is pale.
    limit: float = 0


class _Nearby:
    """The function from one float64 vector to another, called with plain arrays."""

    def __init__(self, derivative: Derivative) -> None:
        self.derivative, self.point = derivative, derivative.point
        self.x = joined(self.point.values)
        self.failure = ""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        originals = (self.point.leaves[place] for place in self.point.places)
        # An integer stays one while others move, since it may serve as an index or a count.
        leaves = [
            np.copy(leaf)[()]
            if np.asarray(leaf).dtype.kind in "iu" and np.array_equal(leaf, part)
            else part.copy()[()]
            for leaf, part in zip(originals, self.derivative.columns.split(x), strict=True)
        ]
        try:
            returned = self.point.call_with(self.point.replaced(leaves))
            y = joined(Result(returned, False, self.point.f).values)
            return y.reshape(self.derivative.rows.size)
        except Exception as error:  # A step may leave the domain. The other columns still count.
            self.failure = self.failure or type(error).__name__
            return np.full(self.derivative.rows.size, np.nan)

    def direction(self, column: int) -> np.ndarray:
        return (np.arange(self.x.size) == column).astype(float)

    def slopes(self, column: int) -> np.ndarray:
        step = _STEP * max(1.0, abs(self.x[column]))
        ahead, behind = (self.x + h * self.direction(column) for h in (step, -step))
        return (self(ahead) - self(behind)) / (ahead[column] - behind[column])


def _entries(marked: np.ndarray) -> str:
    count = np.count_nonzero(marked)
    return f"{count:,} {'entry' if count == 1 else 'entries'}"


def _obstacle(derivative: Derivative) -> str:
    matrix = derivative.matrix
    if not matrix.size:
        return "The matrix is empty, so there is nothing to compare."
    if matrix.shape[1] > MOST_COLUMNS or matrix.size > MOST_ENTRIES:
        return (
            f"Finite differences are left out beyond {MOST_COLUMNS:,} columns or "
            f"{MOST_ENTRIES:,} entries. wb.check_grads tries random directions at any size."
        )
    _, value, again = derivative.compute()
    pairs = ((value, derivative.value), (again, matrix))
    if not all(new.shape == old.shape and derivative.same(new, old).all() for new, old in pairs):
        return derivative.changed()
    return ""


def _verdict(
    derivative: Derivative, estimate: np.ndarray, gap: np.ndarray, wrong: np.ndarray
) -> str:
    sizes, source = np.abs(gap), " of the gradient" * (derivative.kind == "Hessian")
    if wrong.any():
        row, column = map(int, np.unravel_index(np.where(wrong, sizes, -1).argmax(), gap.shape))
        return (
            f"Finite differences{source} disagree in {_entries(wrong)}. "
            f"The worst is {derivative.entry_name(row, column)}: the engine gives "
            f"{short(derivative.matrix[row, column], 6)}, and they give "
            f"{short(estimate[row, column], 6)}. Look for a custom rule, stop_gradient or a kink."
        )
    if np.isnan(gap).all():
        return ""
    return f"Finite differences{source} agree: the largest gap is {short(largest(gap), 2)}."


def compare(derivative: Derivative) -> Comparison:
    with derivative.as_before():
        if obstacle := _obstacle(derivative):
            return Comparison(obstacle)
        matrix, function = derivative.matrix, _Nearby(derivative)
        relative, share = _TOLERANCES[derivative.single]
        scale = derivative.largest
        estimate, wrong = np.empty(matrix.shape), np.zeros(matrix.shape, bool)
        for column, engine in enumerate(matrix.T):
            allowed = relative * np.abs(engine) + share * scale + 1e-14 * (not scale)
            slopes = function.slopes(column)
            if np.any(np.isfinite(engine) & ~(np.abs(engine - slopes) <= allowed)):
                # The step may be at fault, so try many before blaming the derivative.
                slopes, doubt = careful_slopes(function, function.x, function.direction(column))
                # On a jump no two steps tell the same story.
                slopes[~(doubt <= 1e-2 * largest(slopes) + 1e-5)] = np.nan
                wrong[:, column] = np.abs(engine - slopes) > allowed + 10 * doubt
            estimate[:, column] = slopes
        gap = matrix - estimate
    unknown = ~np.isfinite(gap)
    gap[unknown], wrong[unknown] = np.nan, False
    verdict = _verdict(derivative, estimate, gap, wrong)
    if unknown.any():
        raised = f", or {derivative.name} raised {function.failure}" * bool(function.failure)
        verdict += (
            f" {_entries(unknown)} could not be compared: a number is not finite, "
            f"or the point is on a jump{raised}."
        )
    limit = largest(gap) if wrong.any() else max(largest(gap), relative * scale)
    return Comparison(verdict.strip(), not (wrong | unknown).any(), estimate, gap, limit)

"""The singular values of a Jacobian or the eigenvalues of a Hessian, and a chart of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from workbench.viz._matrix.derivative import DerivativeMatrix, max_abs
from workbench.viz._matrix.formatting import short
from workbench.viz._matrix.symmetry import asymmetric_pairs
from workbench.viz._text import counted

#: Beyond the first size, the spectrum is computed only on request; beyond the second, not at all.
MOST_ENTRIES_AT_ONCE, MOST_ENTRIES = 250_000, 25_000_000
_MOST_POINTS, _MOST_LISTED = 150, 6


@dataclass
class Chart:
    """Positions run from 0 to 1, rightwards and upwards."""

    #: Each has x, y, its sign (0 if it is zero to rounding) and its tooltip.
    points: list[tuple[float, float, int, str]]
    y_ticks: list[tuple[float, str]]
    x_ticks: list[tuple[float, str]]
    #: Where the stems start.
    base: float


@dataclass
class Spectrum:
    title: str
    #: From the greatest down. If there are none, `note` says why.
    values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: Values no larger than this are zero but for rounding.
    noise: float = 0
    note: str = ""
    #: Whether it has not been computed yet, but can be on request.
    deferred: bool = False

    def signs(self) -> np.ndarray:
        return np.where(np.abs(self.values) > self.noise, np.sign(self.values), 0).astype(int)

    def condition(self) -> float:
        sizes = np.abs(self.values)
        return float(sizes.max()) / float(sizes.min()) if self.signs().all() else math.inf

    def facts(self) -> list[tuple[str, str]]:
        if not self.values.size:
            return []
        signs, condition = self.signs(), self.condition()
        numbers = [short(value, 4) for value in self.values.tolist()]
        ratio = "∞, to rounding"
        if signs.all():  # The smallest value has only the digits that are above the noise.
            signal_to_noise = float(np.abs(self.values).min()) / self.noise if self.noise else 1e4
            ratio = short(condition, min(4, 1 + int(math.log10(signal_to_noise))))
        facts = [
            ("condition number", ratio),
            ("rank", f"{np.count_nonzero(signs):,} of {signs.size:,}"),
        ]
        if self.title == "Eigenvalues":
            facts.append(("curvature", _curvature(signs)))
        if len(numbers) <= _MOST_LISTED:
            return [*facts, ("values", ", ".join(numbers))]
        return [*facts, ("largest", numbers[0]), ("smallest", numbers[-1])]

    def chart(self) -> Chart | None:
        count, signs = self.values.size, self.signs()
        if not signs.any():
            return None
        sizes = self.values[signs != 0]
        if signs.min() >= 0 and sizes[0] / 100 > sizes[-1]:
            heights, y_ticks, base = _logarithmic(self.values, signs)
        else:
            heights, y_ticks, base = _linear(self.values)
        shown = np.unique(np.linspace(0, count - 1, _MOST_POINTS).round().astype(int)).tolist()
        points = [
            ((i + 0.5) / count, float(heights[i]), int(signs[i]), f"{i + 1}: {self.values[i]}")
            for i in shown
        ]
        numbered = range(count) if count <= 10 else (0, count // 2 - 1, count - 1)
        return Chart(points, y_ticks, [((i + 0.5) / count, f"{i + 1:,}") for i in numbered], base)


Scale = tuple[np.ndarray, list[tuple[float, str]], float]


def _logarithmic(values: np.ndarray, signs: np.ndarray) -> Scale:
    powers = np.log10(values, where=signs > 0, out=np.zeros(values.size))
    low, high = math.floor(powers[signs > 0].min()), math.ceil(powers[0])
    step = math.ceil((high - low) / 5)
    low = high - step * math.ceil((high - low) / step)
    ticks = [
        ((power - low) / (high - low), short(10.0**power) if abs(power) < 4 else f"1e{power}")
        for power in range(low, high + 1, step)
    ]
    return np.where(signs > 0, (powers - low) / (high - low), 0), ticks, 0.0


def _linear(values: np.ndarray) -> Scale:
    unit = 10.0 ** max(-323, math.floor(math.log10(max_abs(values))))
    scaled = values / unit
    span = max(scaled[0], 0) - min(scaled[-1], 0)
    step = next(step for step in (0.25, 0.5, 1, 2, 5) if span / step <= 5)
    low, high = min(0, math.floor(scaled[-1] / step + 1e-9)), max(0, math.ceil(scaled[0] / step))
    ticks = [((k - low) / (high - low), short(k * step * unit)) for k in range(low, high + 1)]
    return (scaled / step - low) / (high - low), ticks, -low / (high - low)


def _curvature(signs: np.ndarray) -> str:
    up, down = np.count_nonzero(signs > 0), np.count_nonzero(signs < 0)
    if up and down:
        return f"indefinite: {up:,} > 0, {down:,} < 0"
    if not (up or down):
        return "none"
    return f"{'positive' if up else 'negative'} {'' if signs.all() else 'semi'}definite"


def spectrum(derivative: DerivativeMatrix, asked: bool = False) -> Spectrum:
    matrix, hessian = derivative.matrix, derivative.kind == "Hessian"
    title = "Eigenvalues" if hessian else "Singular values"
    if not matrix.size:
        return Spectrum(title, note="There are none, since the matrix is empty.")
    if not np.isfinite(matrix).all():
        return Spectrum(title, note="There are none, since not all entries are finite.")
    if matrix.size > MOST_ENTRIES:
        return Spectrum(title, note=f"They are not computed beyond {MOST_ENTRIES:,} entries.")
    if matrix.size > MOST_ENTRIES_AT_ONCE and not asked:
        note = f"Beyond {MOST_ENTRIES_AT_ONCE:,} entries they are computed on request."
        return Spectrum(title, note=note, deferred=True)
    scale, note = derivative.max_abs or 1.0, ""
    scaled = matrix.astype(float) / scale
    if hessian:
        if len(pairs := asymmetric_pairs(derivative)):
            note = (
                f"The matrix is not symmetric, in {counted(len(pairs), 'pair')} of entries, "
                f"starting at {derivative.entry_name(*pairs[0])}. Look for a hook or a custom "
                "rule. These are the eigenvalues of its symmetric part."
            )
        values = np.linalg.eigvalsh((scaled + scaled.T) / 2)[::-1]
    else:
        values = np.linalg.svd(scaled, compute_uv=False)
    if max_abs(values) * scale == math.inf:
        return Spectrum(title, note="They are too large for float64.")
    # The entries were rounded in their own dtype, and then the factorisation rounded in float64.
    rounding = max(derivative.eps * max(matrix.shape) ** 0.5, 2.0**-52 * max(matrix.shape))
    return Spectrum(title, values * scale, max_abs(values) * scale * rounding, note)

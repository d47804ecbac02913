"""A curve of any length in bounded memory, as buckets of consecutive points."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

MOST_BUCKETS = 400
#: What is kept of a bucket. Its extremes are included, so no spike is lost. static/chart.js reads
#: the columns in this order.
COLUMNS = ("step", "mean", "low", "high", "low_step", "high_step")


def _merged_in_pairs(table: np.ndarray) -> np.ndarray:
    left, right = table[::2], table[1::2]
    merged = left / 2 + right / 2  # A sum could overflow.
    merged[:, 2::2] = np.where(left[:, 2:3] <= right[:, 2:3], left[:, 2::2], right[:, 2::2])
    merged[:, 3::2] = np.where(left[:, 3:4] >= right[:, 3:4], left[:, 3::2], right[:, 3::2])
    return merged


class Curve:
    """At first each point has its own bucket. When the table is full, neighbours merge in pairs."""

    def __init__(self, first_step: int, most_buckets: int = MOST_BUCKETS) -> None:
        self.first_step = self.last_step = first_step
        self.latest = math.nan
        #: The step and value of the first point that was NaN or infinite. Those are not drawn.
        self.first_nonfinite: tuple[int, float] | None = None
        self.points_per_bucket = 1
        self._table = np.empty((most_buckets, len(COLUMNS)))
        self._rows = 0
        # The bucket that is filling is a list, which is much quicker to change than an array.
        self._current: list[float] = []
        self._count = 0
        self._packed: dict[str, Any] | None = None

    def add(self, step: int, value: float) -> None:
        self._packed = None
        if step >= self.last_step:
            self.last_step, self.latest = step, value
        if not math.isfinite(value):
            self.first_nonfinite = self.first_nonfinite or (step, value)
        elif 0 < self._count < self.points_per_bucket:
            bucket = self._current
            self._count = count = self._count + 1
            bucket[0] += (step - bucket[0]) / count
            bucket[1] += value / count - bucket[1] / count
            if value < bucket[2]:
                bucket[2], bucket[4] = value, step
            elif value > bucket[3]:
                bucket[3], bucket[5] = value, step
        else:
            self._store_current()
            self._current, self._count = [step, value, value, value, step, step], 1

    @classmethod
    def of(cls, steps: np.ndarray, values: np.ndarray) -> Curve:
        """The curve that adding these points in turn would give. There is at least one."""
        curve, is_finite = cls(int(steps[0])), np.isfinite(values)
        if not is_finite.all():
            curve.add(int(steps[is_finite.argmin()]), float(values[is_finite.argmin()]))
        last = int(steps[-1]), float(values[-1])
        steps, values = steps[is_finite], values[is_finite]
        size = curve.points_per_bucket = 1 << (max(len(steps) - 1, 0) // MOST_BUCKETS).bit_length()
        rows = curve._rows = max(len(steps) - 1, 0) // size
        xs, ys = (each[: rows * size].reshape(rows, size) for each in (steps, values))
        low, high = ((np.arange(rows), place) for place in (ys.argmin(1), ys.argmax(1)))
        columns = xs.mean(1), (ys / size).sum(1), ys[low], ys[high], xs[low], xs[high]
        curve._table[:rows] = np.column_stack(columns)
        rest = (each[rows * size :].tolist() for each in (steps, values))
        for step, value in zip(*rest, strict=True):
            curve.add(step, value)
        curve.last_step, curve.latest = last
        return curve

    def _store_current(self) -> None:
        if self._count:
            self._table[self._rows] = self._current
            self._rows += 1
        if self._rows == len(self._table):
            self._rows //= 2
            self._table[: self._rows] = _merged_in_pairs(self._table)
            self.points_per_bucket *= 2

    def packed(self) -> dict[str, Any]:
        """The curve as it is sent to the page, with its buckets as bytes, which is cheap."""
        if self._packed is None:
            if self._count:
                self._table[self._rows] = self._current
            table = self._table[: self._rows + bool(self._count)]
            table = table[table[:, 0].argsort(kind="stable")]
            merged = self.points_per_bucket > 1
            self._packed = {
                "latest": f"{self.latest:.4g}",
                "merged": merged,
                "range": [float(table[:, 2].min()), float(table[:, 3].max())] if len(table) else [],
                "points": (table if merged else table[:, :2]).T.astype("<f8").tobytes(),
            }
        return self._packed


def unpacked(line: dict[str, Any]) -> dict[str, np.ndarray]:
    """The columns of a packed curve, by name."""
    numbers = np.frombuffer(line["points"], "<f8")
    if line["merged"]:
        return dict(zip(COLUMNS, np.split(numbers, len(COLUMNS)), strict=True))
    step, value = np.split(numbers, 2)
    return dict(zip(COLUMNS, (step, value, value, value, step, step), strict=True))

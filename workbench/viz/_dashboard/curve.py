"""A curve of any length in bounded memory."""

from __future__ import annotations

import math
from dataclasses import dataclass

MOST_BUCKETS = 400


@dataclass(slots=True)
class _Bucket:
    """Points that were logged one after the other. Their extremes are kept, so no spike is lost."""

    count: int
    step: float
    mean: float
    low: float
    high: float

    def absorb(self, other: _Bucket) -> _Bucket:
        self.count += other.count
        share = other.count / self.count
        self.step += (other.step - self.step) * share
        self.mean = self.mean * (1 - share) + other.mean * share  # A sum could overflow.
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        return self


class Curve:
    """Every point while they are few. When the buckets run out, neighbours merge in pairs."""

    def __init__(self, first_step: int) -> None:
        self.first_step = self.last_step = first_step
        self.latest = math.nan
        #: The step and value of the first point that was NaN or infinite. Those are not drawn.
        self.broken: tuple[int, float] | None = None
        self.points_per_bucket = 1
        self._buckets: list[_Bucket] = []

    def add(self, step: int, value: float) -> None:
        if step >= self.last_step:
            self.last_step, self.latest = step, value
        if not math.isfinite(value):
            self.broken = self.broken or (step, value)
            return
        buckets, point = self._buckets, _Bucket(1, step, value, value, value)
        if buckets and buckets[-1].count < self.points_per_bucket:
            buckets[-1].absorb(point)
            return
        if len(buckets) == MOST_BUCKETS:
            buckets[:] = list(map(_Bucket.absorb, buckets[::2], buckets[1::2]))
            self.points_per_bucket *= 2
        buckets.append(point)

    def columns(self) -> dict[str, list[float]]:
        """The buckets in order of step, with no more digits than a message needs."""
        buckets = sorted(self._buckets, key=lambda bucket: bucket.step)
        columns = {"step": [round(bucket.step, 1) for bucket in buckets]}
        for name in ("mean", "low", "high"):
            columns[name] = [float(f"{getattr(bucket, name):.7g}") for bucket in buckets]
        return columns

"""What a tape view is showing. Each change gives a new state, so one that fails loses nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.debugging.rows import Row
from workbench.transforms.calling import Function
from workbench.viz._tape import folds
from workbench.viz._tape.recording import recorded
from workbench.viz._tape.sweep import Sweep


@dataclass(frozen=True)
class State:
    sweep: Sweep
    root: folds.Fold
    #: Where the sliders have moved inputs to, by position.
    changes: dict[int, float] = field(default_factory=dict)
    #: The folds that the user opened or closed, by key, the latest last.
    choices: dict[str, bool] = field(default_factory=dict)

    @classmethod
    @np.errstate(all="ignore")  # The view marks a NaN at the user's line; NumPy would name ours.
    def first(cls, f: Function, args: Sequence[Any], seeded: int | None) -> State:
        recording = recorded(f, args)
        return cls(Sweep(recording, seeded), folds.tree(recording))

    def run_again(self, f: Function, args: Sequence[Any], changes: dict[int, float]) -> State:
        return replace(
            State.first(f, args, self.sweep.seeded), changes=changes, choices=self.choices
        )

    def in_mode(self, seeded: int | None) -> State:
        return replace(self, sweep=Sweep(self.sweep.recording, seeded))

    def folded(self, key: str, opened: bool) -> State:
        earlier = {other: choice for other, choice in self.choices.items() if other != key}
        return replace(self, choices={**earlier, key: opened})

    @property
    def opened(self) -> list[str]:
        """The open folds: at first the outer ones, and those that hold the first NaN."""
        keys = folds.open_at_first(self.root)
        for mark in self.sweep.marks:
            if isinstance(mark.variable, Row):
                keys += folds.around(self.root, self.sweep.recording.rows.index(mark.variable))
        keys = [key for key in dict.fromkeys(keys) if key not in self.choices]
        return folds.within_limit(self.root, keys + [k for k, v in self.choices.items() if v])

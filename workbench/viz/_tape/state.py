"""What a tape view shows. A change makes a new state, so a change that fails loses nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.debugging.rows import Row
from workbench.transforms.calling import Function
from workbench.viz._tape import groups
from workbench.viz._tape.recording import recorded
from workbench.viz._tape.sweep import Sweep


@dataclass(frozen=True)
class TapeState:
    sweep: Sweep
    root: groups.Group
    #: The values that the sliders have given to inputs, by the input's position.
    changes: dict[int, float] = field(default_factory=dict)
    #: The groups that the user opened or closed, by key, the latest last.
    choices: dict[str, bool] = field(default_factory=dict)

    @classmethod
    @np.errstate(all="ignore")  # The view reports a NaN itself, at the user's line.
    def initial(cls, f: Function, args: Sequence[Any], wrt: int | None) -> TapeState:
        recording = recorded(f, args)
        return cls(Sweep(recording, wrt), groups.group_tree(recording))

    def run_again(self, f: Function, args: Sequence[Any], changes: dict[int, float]) -> TapeState:
        return replace(
            TapeState.initial(f, args, self.sweep.wrt), changes=changes, choices=self.choices
        )

    def in_mode(self, wrt: int | None) -> TapeState:
        return replace(self, sweep=Sweep(self.sweep.recording, wrt))

    def with_group(self, key: str, opened: bool) -> TapeState:
        earlier = {other: choice for other, choice in self.choices.items() if other != key}
        return replace(self, choices={**earlier, key: opened})

    @property
    def opened(self) -> list[str]:
        """The open groups' keys: the default ones, those around the first NaN, and the user's."""
        keys = groups.initially_open(self.root)
        for variable in (each.variable for each in self.sweep.nonfinite):
            if isinstance(variable, Row):
                keys += groups.keys_around(self.root, self.sweep.recording.rows.index(variable))
        keys = [key for key in dict.fromkeys(keys) if key not in self.choices]
        return groups.within_limit(self.root, keys + [k for k, v in self.choices.items() if v])

"""Carries out the commands of a run's controls. Each command names its run by a key."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Mapping
from typing import Any

from workbench.core.errors import ArgumentValueError, WorkbenchError
from workbench.training.run import LIVE, Run, remember, runs
from workbench.viz._dashboard import busy_kernel

_keys: weakref.WeakKeyDictionary[Run, str] = weakref.WeakKeyDictionary()
_numbers = itertools.count()


def key_of(run: Run) -> str:
    """A key that no other run of this process has had, or will have."""
    return _keys.setdefault(run, f"run {next(_numbers)}")


def why_no_control(status: str, is_background: bool) -> str:
    """Why a run's controls are off, or "" if they are on. A loop by hand has no status."""
    if not status:
        return "This run is your own loop. The controls need wb.fit."
    if status not in LIVE:
        return "This run has ended."
    if not (is_background or busy_kernel.can_answer()):
        return "The kernel is busy with this run, so its controls are off. Use background=True."
    return ""


def _parsed_rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 <= rate < math.inf:
        raise ArgumentValueError(
            f"“{text[:20]}” is not a learning rate.", "Give a number, 0 or more, such as 3e-4."
        )
    return rate


def _carry_out(run: Run, command: Mapping[str, Any]) -> str:
    action, answer = command.get("action"), ""
    if action == "rate" or (action == "resume" and "text" in command):
        rate = _parsed_rate(str(command.get("text")))
        run.adjust(lr=rate)
        answer = f"The learning rate is {rate:g} after step {run.step:,}."
    if action in ("pause", "resume", "stop"):
        getattr(run, action)()
    if action == "stop":
        remember(run)  # The program may have no variable for it.
        answer = f"It stopped after step {run.step:,}. wb.runs(ended=True) lists it."
    return answer


def reply_to(command: Mapping[str, Any]) -> dict[str, Any]:
    """Carry out a command. The reply has what to tell the user, and whether it was refused."""
    run = next((each for each in runs() if key_of(each) == command.get("run")), None)
    try:
        text, refused = (_carry_out(run, command), False) if run else ("It has ended.", True)
    except WorkbenchError as error:
        text, refused = f"{error._what} {error._fix}", True
    return {"to": command.get("ticket"), "text": text, "refused": refused}

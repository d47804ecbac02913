"""The tree of levels as table rows: what each is for, and whether the nested switch applied."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ad.observer import Switch
from workbench.viz._listing import Listing
from workbench.viz._nested.events import LevelNumbers, LevelRecord
from workbench.viz._text import shortened

MOST_LEVELS = 40

GRADIENT_CALLS = ("gradient", "withgradient", "jacobian")
_TRANSFORMS = ("grad", "value_and_grad", "vjp", "jacrev")
_SECOND = "A second derivative"
_SWITCHED = "Switched to forward over reverse."
_NOT_SWITCHED = "Not switched to forward over reverse."
SWITCH_NOTE = (
    "What is the switch? Reverse mode around reverse mode must record the whole inner backward "
    "sweep on the outer tape. But the order of two derivatives does not matter, so forward mode "
    "around the inner gradient gives the same numbers, and keeps that tape short."
)
_SWITCH_ROLES = {
    Switch.VALUE: "differentiates that graph",
    Switch.PULLBACK: "the forward mode that the switch puts in",
    Switch.GRADIENT: "the gradient again, inside that forward mode",
    Switch.OUTPUTS: "differentiates the function's value too",
}


@dataclass
class LevelRow:
    number: int
    depth: int
    title: str
    #: "forward", "reverse", "batch" or "stage".
    mode: str
    #: What the level is for, if its title does not say.
    role: str
    #: Where it was called. `line` is a position in the scene's listing.
    line_number: int | None
    line: int | None
    runs: int
    operators: int
    entries: int
    #: For a nested derivative: a sentence on whether the nested switch applied, and one on why.
    switch: str
    reason: str
    is_switched: bool

    @property
    def label(self) -> str:
        return self.title + f" ×{self.runs:,}" * (self.runs > 1)


def mode_of(level: LevelRecord) -> str:
    return "stage" if level.mode == "record" else level.mode


def _is_internal(level: LevelRecord) -> bool:
    """Whether it runs one of the library's own functions, and not one of the user's."""
    return level.name == level.function


def _role(level: LevelRecord, numbers: LevelNumbers) -> str:
    if level.switch in _SWITCH_ROLES:
        return _SWITCH_ROLES[level.switch]
    if level.is_folded:
        return "inside an implicit rule"
    if level.in_sweep and level.parent in numbers:
        return f"in the backward sweep of level {numbers[level.parent]}"
    if level.mode == "record" and level.name in ("taylor", "laplacian"):
        return "traces the function, then carries power series through its graph"
    if level.mode == "record":
        return "traces the function to a graph"
    if level.in_rule and _is_internal(level):
        return "inside an operator's rule"
    if level.name in ("jacfwd", "jacrev", "diaghessian", "pushforward", _SECOND, *GRADIENT_CALLS):
        if level.mode == "batch":
            return "over basis vectors"
        if level.mode == "stage":
            return "traced once, for many vectors"
    return ""


def _switch(level: LevelRecord, numbers: LevelNumbers) -> tuple[str, str]:
    outer = next((each for each in level.below() if each.mode == "reverse"), None)
    outer_name = f"Level {numbers[outer]}" if outer in numbers else "Reverse mode"
    tapes_sweep = f"{outer_name} records this level's backward sweep on its tape, because"
    if level.switch is Switch.TAKEN:
        return _SWITCHED, (
            f"{outer_name} records this whole call as one tape entry. When its backward sweep "
            "reaches that entry, it runs the gradient again in forward mode."
        )
    if level.switch is Switch.CUSTOM_RULE:
        return _NOT_SWITCHED, (
            f"{tapes_sweep} the function uses {' and '.join(level.custom_rules)}. With a rule of "
            "your own, the order of the two derivatives can change the result."
        )
    if level.switch is Switch.OFF:
        return _NOT_SWITCHED, f"{tapes_sweep} nested_switch is off."
    if level.switch or _is_internal(level) or level.mode not in ("forward", "reverse"):
        return "", ""
    if outer is None:
        under_forward = any(each.mode == "forward" for each in level.below())
        if level.name in GRADIENT_CALLS and level.mode == "reverse" and under_forward:
            return "Already forward over reverse.", (
                "No reverse mode differentiates this call, so there is nothing to switch."
            )
    elif level.name in _TRANSFORMS:
        return _NOT_SWITCHED, (
            f"{tapes_sweep} wb.{level.name} always runs as it is written. Only wb.gradient and "
            "wb.jacobian are switched."
        )
    elif level.name == _SECOND:
        return _NOT_SWITCHED, "A second derivative uses the modes that its backend specifies."
    elif level.name in GRADIENT_CALLS and all(x.name != _SECOND for x in level.children.values()):
        return (
            _NOT_SWITCHED,
            "Only a call with AutoReverse is switched, and this call has another backend.",
        )
    return "", ""


def _title(level: LevelRecord) -> str:
    name = "gradient" if level.name == _SECOND else level.name.removeprefix("A ")
    return shortened(name if _is_internal(level) else f"{name}({level.function})", 44)


def rows(numbers: LevelNumbers, listing: Listing) -> list[LevelRow]:
    depths: dict[LevelRecord | None, int] = {}
    table_rows = []
    for level, number in list(numbers.items())[:MOST_LEVELS]:
        depths[level] = depths.get(level.parent, -1) + 1
        switch, reason = _switch(level, numbers)
        row = LevelRow(
            number, depths[level], _title(level), mode_of(level), _role(level, numbers),
            level.source and level.source.line, listing.index(level.source),
            level.runs, level.operators, level.entries, switch, reason, switch == _SWITCHED,
        )  # fmt: skip
        table_rows.append(row)
    return table_rows

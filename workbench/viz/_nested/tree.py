"""The tree of levels as rows, with what each is for and what the nested switch did there."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ad.observer import Switch
from workbench.viz._nested.trace import Level
from workbench.viz._view import counted, shortened

MOST_LEVELS = 40

_AT_A_POINT = ("gradient", "withgradient", "jacobian")
_TRANSFORMS = ("grad", "value_and_grad", "vjp", "jacrev")
_SECOND = "A second derivative"
_SWITCH_ROLES = {
    Switch.VALUE: "replays the record",
    Switch.PULLBACK: "the switch's pullback",
    Switch.GRADIENT: "the gradient under that pullback",
    Switch.OUTPUTS: "the pullback of the function's value",
}


@dataclass
class Row:
    number: int
    depth: int
    title: str
    #: "forward", "reverse", "batch" or "stage".
    mode: str
    #: Why the engine started it, where that is not plain from its title.
    role: str
    #: Where it was called. `line` is a position in the scene's listing.
    line_number: int | None
    line: int | None
    runs: int
    operators: int
    entries: int
    #: "changed the path", "stood aside" or "", and why.
    switch: str
    reason: str

    @property
    def label(self) -> str:
        return self.title + f" ×{self.runs:,}" * (self.runs > 1)


def mode_of(level: Level) -> str:
    return "stage" if level.mode == "record" else level.mode


def _is_internal(level: Level) -> bool:
    """Whether it runs a program of the engine's own, as opposed to a function of the user's."""
    return level.name == level.function


def is_compiled(level: Level) -> bool:
    return level.name == "jit" and not any(level.below())


def _role(level: Level, numbers: dict[Level, int]) -> str:
    if level.switch in _SWITCH_ROLES:
        return _SWITCH_ROLES[level.switch]
    if level.in_sweep and level.parent in numbers:
        return f"in the backward sweep of level {numbers[level.parent]}"
    if level.mode == "record":
        return "records, to replay later"
    if level.in_rule and _is_internal(level):
        return "for one of its rules"
    if level.name in ("jacfwd", "jacrev", "diaghessian", "pushforward", _SECOND, *_AT_A_POINT):
        if level.mode == "batch":
            return "over unit vectors"
        if level.mode == "stage":
            return "for many vectors"
    return ""


def _switch(level: Level, numbers: dict[Level, int]) -> tuple[str, str]:
    outer = next((each for each in level.below() if each.mode == "reverse"), None)
    through = f"level {numbers[outer]}" if outer in numbers else "reverse mode"
    if level.switch is Switch.TAKEN:
        return "changed the path", (
            f"The call is one operator to {through}, which tapes none of its work, and pulls back "
            "through it by forward mode over the gradient."
        )
    if level.switch is Switch.CUSTOM_RULE:
        return "stood aside", (
            f"The function meets {' and '.join(level.custom_rules)}, with a rule whose mixed "
            f"partials need not be symmetric. So {through} tapes the inner sweep."
        )
    if level.switch is Switch.OFF:
        return "stood aside", f"nested_switch is off, so {through} tapes this level's sweep."
    if level.switch or _is_internal(level) or level.mode not in ("forward", "reverse"):
        return "", ""
    if outer is None:
        under_forward = any(each.mode == "forward" for each in level.below())
        if level.name in _AT_A_POINT and level.mode == "reverse" and under_forward:
            return "stood aside", "No reverse mode differentiates through this call."
    elif level.name in _TRANSFORMS:
        return "stood aside", (
            f"{level.name} runs as written, so {through} tapes its sweep. "
            "Only wb.gradient and wb.jacobian switch."
        )
    elif level.name == _SECOND:
        return "stood aside", "A second derivative runs in the modes that its backend names."
    elif level.name in _AT_A_POINT and not any(x.name == _SECOND for x in level.children.values()):
        return "stood aside", "The call has another backend than AutoReverse."
    return "", ""


def _title(level: Level) -> str:
    name = "gradient" if level.name == _SECOND else level.name.removeprefix("A ")
    return shortened(name if _is_internal(level) else f"{name}({level.function})", 44)


def numbered(numpy: Level) -> dict[Level, int]:
    return {level: number for number, level in enumerate(numpy.walk(), 1)}


def rows(numbers: dict[Level, int], lines: dict[tuple[str, int], int]) -> list[Row]:
    depths: dict[Level | None, int] = {}
    made = []
    for level, number in list(numbers.items())[:MOST_LEVELS]:
        depths[level] = depths.get(level.parent, -1) + 1
        source = level.source
        made.append(
            Row(
                number,
                depths[level],
                _title(level),
                mode_of(level),
                _role(level, numbers),
                source.line if source else None,
                lines.get((source.file, source.line)) if source else None,
                level.runs,
                level.operators,
                level.entries,
                *_switch(level, numbers),
            )
        )
    return made


def notes(numbers: dict[Level, int]) -> list[str]:
    said = []
    if any(map(is_compiled, numbers)):
        said.append("jit would compile its graph. Here NumPy replays it, so that it can be seen.")
    if len(numbers) > MOST_LEVELS:
        more = counted(len(numbers) - MOST_LEVELS, "more level")
        said.append(f"The tree stops at {MOST_LEVELS} levels, and leaves out {more}.")
    return said

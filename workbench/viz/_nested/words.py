"""What a level adds to an operator, in a few words and in a sentence."""

from __future__ import annotations

from workbench.core.interpreter import Tracer
from workbench.core.values import describe
from workbench.debugging.rows import brief
from workbench.viz._nested.names import Names, listed
from workbench.viz._nested.trace import Event, Level
from workbench.viz._nested.tree import mode_of
from workbench.viz._view import counted


def _tangent_words(event: Event, names: Names) -> tuple[str, str]:
    level = event.level
    moving = [y for y in event.results if getattr(y, "tangent", None) is not None]
    tangents = listed([names[y.tangent] for y in moving if _is_own(event, y)])
    if not tangents:
        return "no tangent", "finds the result piecewise constant, and gives it no tangent."
    wanted = listed([names.derivative("d", level, y) for y in moving if _is_own(event, y)])
    note = f"tangent {wanted}" + f" = {tangents}" * (tangents != wanted)
    return note, f"asks for the value, and at once for the operators that give its {note}."


def _tape_words(event: Event, names: Names) -> tuple[str, str]:
    if event.kept is None:
        return "no tape entry", "finds the result piecewise constant, and leaves it off the tape."
    kept = listed(list(dict.fromkeys(names[x] for x in event.kept)))
    keeps = f"keeps {kept} for its backward rule" if kept else "needs to keep no value"
    story = f"asks for the value, and writes a tape entry, which {keeps}."
    pulled = any(x.cause is event and x.relation == "rule" for x in event.followed.events)
    if not pulled and not event.followed.cut_short:
        story += " No adjoint ever reaches it."
    return f"tape entry, keeps {kept}" if kept else "tape entry", story


def _batch_words(event: Event, names: Names) -> tuple[str, str]:
    batched = [event.operands[i] for i in event.own]
    size = batched[0].interpreter.size
    shapes = listed([f"{names[x]} is really {describe(x.examples)}" for x in batched])
    return f"batch of {size:,}", f"asks for it on {counted(size, 'example')} at once: {shapes}."


def _node_words(event: Event, names: Names) -> tuple[str, str]:
    shapes = listed([describe(y) for y in event.results if _is_own(event, y)])
    if not shapes:
        return "no node", "computes it, and treats the result as a constant."
    if event.level.mode == "record":
        return f"node, {shapes}", "writes a node of a graph, and computes it if it has the numbers."
    return f"node, {shapes}", "computes nothing. It works out the shape, and writes a graph's node."


def _rule_words(event: Event, names: Names) -> tuple[str, str]:
    cause = event.cause
    assert cause is not None
    sums = [
        f"{names.derivative('∂', event.level, cause.operands[i])} += {names[term]}"
        for i, term in zip(cause.own, event.results, strict=False)
        if term is not None
    ]
    adjoints = listed([names[x] for x in event.operands if x is not None])
    note = listed(sums) or "adds nothing"
    return (
        note,
        f"comes back to the tape entry with the adjoint {adjoints}, and its rule gives {note}.",
    )


_WORDS = {
    "forward": _tangent_words,
    "reverse": _tape_words,
    "batch": _batch_words,
    "stage": _node_words,
}


def _is_own(event: Event, value: object) -> bool:
    """Whether a result belongs to the level of the event, and not just to a lower one."""
    owners = [event.operands[i].interpreter for i in event.own[:1]]
    return isinstance(value, Tracer) and (not owners or value.interpreter is owners[0])


def words(event: Event, names: Names, numbers: dict[Level, int]) -> tuple[str, str, str]:
    """A card's formula, note and story."""
    formula, note, story = _own_words(event, names, numbers.get(event.level, 0))
    if event.started:
        levels = f"level{'s' * (len(event.started) > 1)} "
        levels += listed([str(numbers[level]) for level in event.started])
        note, story = f"{note}; starts {levels}", f"{story} For that it starts {levels}."
    if event.is_call:
        story += f" The operators inside {event.op} can be followed on their own."
    return formula, note, story


def _own_words(event: Event, names: Names, number: int) -> tuple[str, str, str]:
    if event.relation == "rule" and event.cause:
        note, story = _rule_words(event, names)
        return f"rule of {names.expression(event.cause)}", note, f"Level {number} {story}"
    formula = names.formula(event)
    why = " Paths meet here: the term joins what others have added." * (event.relation == "sum")
    if event.level.mode == "numpy":
        note = listed([brief(y[()]) for y in event.results])
        if event.relation != "replay":
            return formula, note, f"No level is left, so NumPy computes it: {note}.{why}"
        often = f" {event.times:,} times, and first" if event.times > 1 else ", and"
        return (
            formula,
            note,
            f"Later the graph is replayed. NumPy runs this node{often} gets {note}.",
        )
    note, story = _WORDS[mode_of(event.level)](event, names)
    story = f"Level {number} {story}{why}"
    if not event.is_call and event.level.mode in ("forward", "reverse"):
        others = [x for i, x in enumerate(event.operands) if i not in event.own]
        if constants := listed([names[x] for x in others if isinstance(x, Tracer)]):
            note += f"; {constants} constant"
            story += f" To this level {constants} is a constant, though a lower one traces it."
    return formula, note, story

"""The texts on a card: what a level does with an operator, as a short note and as a sentence."""

from __future__ import annotations

from workbench.core.interpreter import Tracer
from workbench.core.values import describe
from workbench.debugging.rows import brief
from workbench.viz._nested.events import Event, LevelNumbers
from workbench.viz._nested.names import ValueNames
from workbench.viz._nested.tree import mode_of
from workbench.viz._text import comma_list, counted

_IMPLICIT = (
    "The solver's steps are not differentiated: the rule solves one linear system, with the "
    "Jacobian of the equation at its solution."
)
_OF_A_FIELD = (
    "The solver gave this number, and the rule differentiates its formula at the solution."
)


def _explain_forward(event: Event, names: ValueNames) -> tuple[str, str]:
    results = [y for y in event.results if _is_own(event, y) and y.tangent is not None]
    tangents = comma_list([names[y.tangent] for y in results])
    if not tangents:
        return "no tangent", "gives the result no tangent, since it is piecewise constant."
    wanted = comma_list([names.derivative("d", event.level, y) for y in results])
    note = f"tangent {wanted}" + f" = {tangents}" * (tangents != wanted)
    return note, f"passes the operator down, and then those that compute the {note}."


def _explain_reverse(event: Event, names: ValueNames) -> tuple[str, str]:
    if event.kept is None:
        return "no tape entry", "does not tape the operator, since it is piecewise constant."
    kept = comma_list(list(dict.fromkeys(names[x] for x in event.kept)))
    keeps = f"saves {kept} for its reverse rule" if kept else "needs to save no value"
    explanation = f"passes the operator down, and adds a tape entry, which {keeps}."
    is_reached = any(x.cause is event and x.relation == "rule" for x in event.followed.events)
    if not is_reached and not event.followed.is_truncated:
        explanation += " The backward sweep never reaches this entry."
    return f"tape entry, saves {kept}" if kept else "tape entry", explanation


def _explain_batch(event: Event, names: ValueNames) -> tuple[str, str]:
    batched = [event.operands[i] for i in event.own]
    size = batched[0].interpreter.size
    shapes = comma_list([f"{names[x]} holds a batch, {describe(x.examples)}" for x in batched])
    return f"batch of {size:,}", f"applies it to {counted(size, 'example')} at once: {shapes}."


def _explain_stage(event: Event, names: ValueNames) -> tuple[str, str]:
    shapes = comma_list([describe(y) for y in event.results if _is_own(event, y)])
    if not shapes:
        return "no node", "computes it, and treats the result as a constant."
    if event.level.mode == "record":
        return f"node, {shapes}", "adds a graph node, and computes it if its operands are known."
    return f"node, {shapes}", "computes nothing. It infers the shape, and adds a graph node."


def _explain_backward_rule(event: Event, names: ValueNames) -> tuple[str, str]:
    cause = event.cause
    assert cause is not None
    sums = [
        f"{names.derivative('∂', event.level, cause.operands[i])} += {names[term]}"
        for i, term in zip(cause.own, event.results, strict=False)
        if term is not None
    ]
    adjoints = comma_list([names[x] for x in event.operands if x is not None])
    note = comma_list(sums) or "adds nothing"
    return note, f"reaches the tape entry with the adjoint {adjoints}, and its rule gives {note}."


_EXPLAIN = {
    "forward": _explain_forward,
    "reverse": _explain_reverse,
    "batch": _explain_batch,
    "stage": _explain_stage,
}


def _is_own(event: Event, value: object) -> bool:
    """Whether a result belongs to the level of the event, and not just to a lower one."""
    owners = [event.operands[i].interpreter for i in event.own[:1]]
    return isinstance(value, Tracer) and (not owners or value.interpreter is owners[0])


def has_implicit_rule(event: Event) -> bool:
    """Whether it applies the derivative rule of a solver's result."""
    return event.is_implicit and (event.level.mode == "forward" or not event.is_call)


def card_texts(event: Event, names: ValueNames, numbers: LevelNumbers) -> tuple[str, str, str]:
    """A card's formula, note and explanation."""
    formula, note, explanation = _explain_event(event, names, numbers.get(event.level, 0))
    if has_implicit_rule(event):
        note = f"implicit rule; {note}" if event.relation != "transposed" else note
        explanation += f" {_OF_A_FIELD if '.' in event.op else _IMPLICIT}"
    if started := [level for level in event.started if level in numbers]:
        levels = f"level{'s' * (len(started) > 1)} "
        levels += comma_list([str(numbers[level]) for level in started])
        note += f"; starts {levels}"
        explanation += f" For that it starts {levels}."
    if event.is_call and not event.is_implicit:
        explanation += f" The operators inside {event.op} can be followed on their own."
    return formula, note, explanation


def _explain_event(event: Event, names: ValueNames, number: int) -> tuple[str, str, str]:
    if event.relation == "transposed":
        explanation = f"Level {number} taped the implicit rule too, and now sweeps back through it."
        return f"rule of the rule of {event.op}", "back through the implicit rule", explanation
    if event.relation == "rule" and event.cause:
        note, explanation = _explain_backward_rule(event, names)
        return f"rule of {names.expression(event.cause)}", note, f"Level {number} {explanation}"
    formula = names.formula(event)
    why = " This sums an adjoint over paths." if event.relation == "sum" else ""
    if event.level.mode == "numpy":
        note = comma_list([brief(y[()]) for y in event.results])
        if event.relation != "replay":
            return formula, note, f"No level is left, so NumPy computes it: {note}.{why}"
        often = f" {event.times:,} times, and first" if event.times > 1 else ", and"
        return formula, note, f"When the graph is replayed, NumPy runs it{often} gets {note}."
    note, explanation = _EXPLAIN[mode_of(event.level)](event, names)
    explanation = f"Level {number} {explanation}{why}"
    if not event.is_call and event.level.mode in ("forward", "reverse"):
        others = [x for i, x in enumerate(event.operands) if i not in event.own]
        if constants := comma_list([names[x] for x in others if isinstance(x, Tracer)]):
            note += f"; {constants} constant"
            explanation += f" Here {constants} is a constant, though an outer level traces it."
    return formula, note, explanation

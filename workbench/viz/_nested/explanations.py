"""The texts on a card: what a level does with an operator, as a short note and as a sentence."""

from __future__ import annotations

from workbench.core.interpreter import Tracer
from workbench.core.values import describe
from workbench.viz._nested.definitions import ON_A_CARD, numbers_text, stated
from workbench.viz._nested.events import Event, LevelNumbers
from workbench.viz._nested.formulas import Writer
from workbench.viz._nested.names import Name
from workbench.viz._nested.tree import mode_of
from workbench.viz._text import comma_list, counted

_IMPLICIT = (
    "The solver's steps are not differentiated: the rule solves one linear system, with the "
    "Jacobian of the equation at its solution."
)
_OF_A_FIELD = (
    "The solver gave this number, and the rule differentiates its formula at the solution."
)


def _explain_forward(event: Event, writer: Writer) -> tuple[str, str]:
    if not (pairs := writer.names[event].derivatives):
        return "no tangent", "gives the result no tangent, since it is piecewise constant."
    texts = [writer.name(x) if x is given else writer.equation(x, given) for x, given in pairs[:4]]
    note = f"tangent {', '.join(texts)}" + ", …" * (len(pairs) > 4)
    if all(x is not given for x, given in pairs):
        return note, f"passes the operator down. Its rule has nothing to compute: the {note}."
    return note, f"passes the operator down, and then those that compute the {note}."


def _explain_reverse(event: Event, writer: Writer) -> tuple[str, str]:
    if event.kept is None and event.is_call:
        return "opened", "runs the operators inside it, and tapes those one by one."
    if event.kept is None:
        return "no tape entry", "does not tape the operator, since it is piecewise constant."
    kept = writer.listed({x.text: x for x in writer.names[event].kept}.values())
    keeps = f"saves {kept} for its reverse rule" if kept else "needs to save no value"
    explanation = f"passes the operator down, and adds a tape entry, which {keeps}."
    is_reached = any(x.cause is event and x.relation == "rule" for x in event.followed.events)
    if not is_reached and not event.followed.is_truncated:
        explanation += " The backward sweep skips this entry: the level's result does not use it."
    return f"tape entry, saves {kept}" if kept else "tape entry", explanation


def _explain_batch(event: Event, writer: Writer) -> tuple[str, str]:
    size = event.operands[event.own[0]].interpreter.size if event.own else None
    if size is None:
        return "each example", "runs it for each example."
    return f"batch of {size:,}", (
        f"applies it to {counted(size, 'example')} at once. The line holds for each example. To "
        "the levels below, the examples are one more axis of the arrays."
    )


def _explain_stage(event: Event, writer: Writer) -> tuple[str, str]:
    shapes = comma_list([describe(y) for y in event.results if event.owns(y)])
    if not shapes:
        return "no node", "computes it, and treats the result as a constant."
    if event.level.mode == "record":
        return f"node, {shapes}", "adds a graph node, and computes it if its operands are known."
    return f"node, {shapes}", "computes nothing. It infers the shape, and adds a graph node."


def _explain_backward_rule(event: Event, writer: Writer) -> tuple[str, str]:
    names, parts = writer.names[event], []
    terms: dict[Name, list[Name]] = {}
    for adjoint, term in names.derivatives:
        terms.setdefault(adjoint, []).append(term)
    for adjoint, (term, *more) in list(terms.items())[:4]:
        if more:
            parts.append(f"{writer.listed([term, *more])} are terms of {writer.name(adjoint)}")
        elif not writer.names.replays.are_same(term.value, adjoint.value):
            parts.append(f"{writer.name(term)} is a term of {writer.name(adjoint)}")
        elif term is not adjoint:
            parts.append(writer.equation(adjoint, term))
        else:
            writer.name(adjoint)
            parts.append(stated(adjoint, writer.names, ON_A_CARD))
    note = "; ".join(parts + ["…"] * (len(terms) > 4)) or "adds nothing"
    given = writer.listed(filter(None, names.operands))
    explanation = f"reaches the tape entry with the adjoint {given}, and applies its rule: {note}."
    if " term" in note:
        explanation += " A value that is used more than once gets a term from each use."
    return note, explanation


_EXPLAIN = {
    "forward": _explain_forward,
    "reverse": _explain_reverse,
    "batch": _explain_batch,
    "stage": _explain_stage,
}


def has_implicit_rule(event: Event) -> bool:
    """Whether it applies the derivative rule of a solver's result."""
    return event.is_implicit and (event.level.mode == "forward" or not event.is_call)


def card_texts(event: Event, writer: Writer, numbers: LevelNumbers) -> tuple[str, str, str]:
    """A card's formula, note and explanation."""
    formula, note, explanation = _explain_event(event, writer, numbers.get(event.level, 0))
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


def _explain_event(event: Event, writer: Writer, number: int) -> tuple[str, str, str]:
    if event.relation == "transposed":
        explanation = f"Level {number} taped the implicit rule too, and now sweeps back through it."
        return f"rule of the rule of {event.op}", "back through the implicit rule", explanation
    if event.relation == "rule" and event.cause:
        note, explanation = _explain_backward_rule(event, writer)
        return f"rule of {writer.expression(event.cause)}", note, f"Level {number} {explanation}"
    formula, names = writer.formula(event), writer.names[event]
    why = " This adds up the terms of an adjoint." if event.is_sum else ""
    if event.level.mode == "numpy":
        note = comma_list([numbers_text(y, ON_A_CARD) for y in event.results])
        if event.relation != "replay":
            return formula, note, f"No level is left, so NumPy computes it: {note}.{why}"
        often = f" {event.times:,} times, and first" if event.times > 1 else ", and"
        return formula, note, f"When the graph is replayed, NumPy runs it{often} gets {note}."
    note, explanation = _EXPLAIN[mode_of(event.level)](event, writer)
    explanation = f"Level {number} {explanation}{why}"
    if not event.is_call and event.level.mode in ("forward", "reverse"):
        pairs = enumerate(zip(event.operands, names.operands, strict=True))
        others = [name for i, (x, name) in pairs if i not in event.own and isinstance(x, Tracer)]
        if constants := writer.listed(others):
            note += f"; {constants} constant"
            explanation += f" Here {constants} is a constant, though an outer level traces it."
    return formula, note, explanation

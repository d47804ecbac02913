"""The numbers behind each name, and definitions of the names that an operator's cards need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.ad.batch import BatchTracer
from workbench.core.interpreter import Tracer
from workbench.core.values import Value, describe
from workbench.debugging.rows import brief
from workbench.viz._nested.events import Event, FollowedOperator
from workbench.viz._nested.formulas import Writer
from workbench.viz._nested.names import Name, ValueNames, prefix_text

#: The most numbers of one array that are written on a card, in a definition, and for the step.
ON_A_CARD, _IN_A_DEFINITION, _FOR_A_STEP = 4, 6, 27
_PREFIXES = {
    "d": "{} marks a tangent: a value's derivative in the direction that level {} was given.",
    "∂": "{} marks an adjoint: the derivative of level {}'s result with respect to a value.",
}


@dataclass
class Definition:
    name: str
    #: The name with its numbers, or else with its dtype and shape. For an operator, just the name.
    text: str
    meaning: str
    #: The first row of cards that needs it.
    row: int
    #: The position of the operator on whose cards it is computed, if that is another one.
    operator: int | None = None


def is_written_out(value: Value, most: int) -> bool:
    return not isinstance(value, Tracer) and 0 < value.size <= most


def numbers_text(value: Value, most: int) -> str:
    """An array's numbers, if they are known and no more than `most`, or else its shape."""
    if not is_written_out(value, most):
        return describe(value)
    if not value.ndim:
        return brief(value[()])
    return f"[{', '.join(numbers_text(row, most) for row in value)}]"


def stated(name: Name, names: ValueNames, most: int) -> str:
    """Such as ``x = [1, 2]``, or for more than `most` numbers ``x: float64[100]``."""
    value = names.replays.innermost(name.value)
    return f"{name.text}{' =' if is_written_out(value, most) else ':'} {numbers_text(value, most)}"


def values(writer: Writer, event: Event) -> list[str]:
    """Each name on a card with its numbers, and the batch levels whose axes come first in those."""
    replays, texts = writer.names.replays, []
    # A name's batch axes are plain axes to the levels below, so take each value as this level does.
    on_card: dict[Name | None, Value] = {}
    for each in [event.cause, event] if event.relation == "rule" and event.cause else [event]:
        named = writer.names[each]
        on_card |= zip(named.operands, each.operands, strict=False)
        on_card |= zip(named.results, each.results, strict=True)
    for name in writer.used:
        text = stated(name, writer.names, _FOR_A_STEP)
        layers = replays.layers(on_card.get(name, name.value))
        batches = [writer.names.level_number(x) for x in layers if type(x) is BatchTracer]
        if batches:
            text += ", one for each example of level " + " and ".join(map(str, batches[::-1]))
        texts.append(text)
    return texts


def definitions(
    followed: FollowedOperator,
    writers: Sequence[Writer],
    rows: Sequence[int],
    names: ValueNames,
    every: Sequence[FollowedOperator],
) -> list[Definition]:
    """Defines what the cards in `rows` use and do not compute, and what that uses in turn."""
    defined = {name for writer in writers for name in writer.defined}
    needed: dict[Name, int] = {}
    operators: dict[str, Definition] = {}
    for writer, row in zip(writers, rows, strict=True):
        for op, meaning in writer.operators.items():
            operators.setdefault(op, Definition(op, op, meaning, row))
        each: Name | None
        for each in writer.used:
            while each:
                if each not in defined:
                    needed.setdefault(each, row)
                each = each.of
    found, variables = [], [name for name in needed if name.variable]
    for name, row in needed.items():
        origin, meaning = names.origin(name), name.meaning
        elsewhere = origin if origin is not followed else None
        if elsewhere and elsewhere.expression not in meaning:
            meaning += f"; see {elsewhere.expression}"
        # In grad(lambda y: x * y)(x), the outer levels see x * x.
        twins = (x for x in variables if names.replays.are_same(x.value, name.value))
        if name.variable and (twin := next(twins)) is not name:
            meaning += f"; the same value as {twin.text}"
        if not names.replays.is_known(name.value):
            meaning += "; staged, so only its shape is known"
        text = stated(name, names, _IN_A_DEFINITION)
        operator = every.index(elsewhere) if elsewhere else None
        found.append(Definition(name.text, text, meaning, row, operator))
    return [*found, *operators.values()]


def legend(writers: Sequence[Writer], times: int) -> str:
    """Explains the d and ∂ in front of the names that the cards use."""
    prefixes = sorted({x.prefix for writer in writers for x in writer.used if x.prefix})
    innermost = dict(prefixes)
    sentences = [_PREFIXES[x].format(prefix_text(x, at), at) for x, at in innermost.items()]
    if times > 1:
        sentences.append(f"This operator runs {times:,} times, and the cards show one of those.")
    return " ".join(sentences)

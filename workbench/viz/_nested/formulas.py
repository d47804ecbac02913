"""Writes an event as an equation, and keeps the names that a card uses and defines."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from workbench.core.printing import key_text
from workbench.viz._nested.events import Event
from workbench.viz._nested.names import Name, ValueNames
from workbench.viz._text import infix, shortened

#: What the operators do that rules apply, and that NumPy and SciPy have no such function for.
_MEANINGS = {
    "sech_squared": "1 / cosh² of its operand, which is the slope of tanh",
    "one_minus_square": "1 minus the square of its operand",
    "gaussian": "exp of minus the square of its operand",
    "strong_multiply": "a product in which 0 times inf or NaN is 0",
    "masked_multiply": "the last two operands' product; where the first is false, 0 · inf is 0",
    "share": "the slope of maximum in its first operand: 1 if that is larger, 0 if smaller, or ½",
    "gap": "the first operand minus the second, which is 0 for equal infinities",
    "direction": "the first operand over the hypot of both, and 0 at the origin",
    "root": "sqrt, with the slope 0 at 0",
    "slopeless": "its second operand, with the slope NaN where the first is true",
    "recompute": "its operand, marked so that the compiler repeats the work that follows",
    "stop_gradient": "its operand, with no derivative",
    "assign": "a copy of the first operand, with the second in place of the part at key",
    "add_at": "a copy of the first operand, with the second added to the part at key",
    "take": "the rows of the first operand whose numbers are in the second",
    "scatter": "a copy of the first operand, with the third in the rows that the second numbers",
    "scatter_add": "the first operand, with the third added to the rows that the second numbers",
    "check_index": "its indices, counted from 0 and checked against the size",
}  # fmt: skip
_CALL_MEANINGS = {
    "kink": "its operand twice, to compare the two sides of a kink, as of abs at 0",
    **dict.fromkeys(
        ("gradient", "withgradient", "jacobian"),
        "the whole inner call as one operator: the function's value, and then its derivatives",
    ),
}
_LONGEST_LIST = 8
_REDUCTIONS = ("sum", "max", "min")


def _keywords(event: Event) -> Iterator[str]:
    """An operator's params, as NumPy would be given them."""
    params = dict(event.params)
    if event.op in _REDUCTIONS:
        axes, keeps_axes = params.pop("axes"), params.pop("keepdims")
        if len(axes) < len(event.operands[0].shape):
            params["axis"] = axes[0] if len(axes) == 1 else axes
        if keeps_axes:
            params["keepdims"] = True
    for name, value in params.items():
        text = key_text(value) if name == "key" else repr(value) if type(value) is str else value
        yield f"{name}={shortened(str(text), 40)}"


class Writer:
    """Writes the texts of one card."""

    def __init__(self, names: ValueNames) -> None:
        self.names = names
        #: The names in the texts so far, and those of them that stand left of an equals sign.
        self.used: dict[Name, None] = {}
        self.defined: list[Name] = []
        self.equations: list[str] = []
        #: The operators in them that need a definition, with that definition.
        self.operators: dict[str, str] = {}

    def name(self, name: Name | None) -> str:
        if name and name.meaning:
            self.used[name] = None
        return name.text if name else "0"

    def listed(self, names: Iterable[Name | None], defines: bool = False) -> str:
        every = list(names)
        shown = every if len(every) <= _LONGEST_LIST else every[:3]
        self.defined += filter(None, shown if defines else ())
        return ", ".join(map(self.name, shown)) + ", …" * (len(shown) < len(every))

    def expression(self, event: Event) -> str:
        names = self.names[event].operands
        if event.is_call:
            if event.op in _CALL_MEANINGS:
                self.operators[event.op] = _CALL_MEANINGS[event.op]
            shown = [names[i] for i in event.own] if event.is_implicit else names
            return f"{shortened(event.op, 24)}({self.listed(shown)})"
        if event.op == "index":
            return self.name(names[0]) + key_text(event.params["key"])
        if len(names) <= 2 and (text := infix(event.op, list(map(self.name, names)))):
            return text
        if event.op in _MEANINGS:
            self.operators[event.op] = _MEANINGS[event.op]
        return f"{event.op}({', '.join([self.listed(names), *_keywords(event)])})"

    def formula(self, event: Event) -> str:
        # A reader cannot work out a call's results, so those are defined with their numbers.
        results = self.listed(self.names[event].results, defines=not event.is_call)
        return f"{results} = {self.expression(event)}" if results else self.expression(event)

    def equation(self, name: Name, other: Name) -> str:
        """Says that two names are for one value."""
        self.equations.append(f"{self.listed([name], defines=True)} = {self.name(other)}")
        return self.equations[-1]

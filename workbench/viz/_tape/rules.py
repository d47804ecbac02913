"""Writes an operator's derivative rule as a formula, for the tape view.

The rule is staged, and its graph is printed in mathematical notation. So the view has no table of
derivatives, and shows a new operator's rule by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from workbench.ad.reverse import Reverse
from workbench.ad.tape import OpEntry
from workbench.compiler.passes import producers
from workbench.core.config import settings
from workbench.core.errors import WorkbenchError
from workbench.core.interpreter import run_with
from workbench.core.node import Node, Var
from workbench.core.op import Op
from workbench.core.printing import key_text
from workbench.core.stage import Stage
from workbench.core.values import Value
from workbench.debugging.rows import Row
from workbench.viz._tape.formatting import Maths, Piece, value_text
from workbench.viz._tape.recording import Application
from workbench.viz._text import is_few

#: A rule of more operators or letters than these is not written out.
MOST_OPERATORS, MOST_LETTERS = 24, 150
#: The most operators in a rule's graph, counting the special cases that are not shown.
_MOST_STAGED = 48

# How tightly a piece of notation binds.
_TEST, _SUM, _SIGN, _PRODUCT, _POWER, _ATOM = range(6)
_INFIX = {
    "add": ("+", _SUM), "subtract": ("-", _SUM), "multiply": ("·", _PRODUCT),
    "strong_multiply": ("·", _PRODUCT), "divide": ("/", _PRODUCT), "matmul": ("@", _PRODUCT),
    "power": ("**", _POWER), "equal": ("==", _TEST), "less": ("<", _TEST), "greater": (">", _TEST),
    "less_equal": ("<=", _TEST), "greater_equal": (">=", _TEST),
}  # fmt: skip
_CALLED = {"sech_squared": "sech²", "broadcast_to": "broadcast", "conjugate": "conj"}


class Rule(NamedTuple):
    symbols: Maths
    #: The same with numbers for names, and then with the operands of its last operator worked out.
    numbers: list[str]
    #: Its value, which must equal what the transform computed.
    value: Value


class _Text(NamedTuple):
    pieces: Maths
    binds: int = _ATOM

    def within(self, binds: int) -> Maths:
        return self.pieces if self.binds >= binds else ["(", *self.pieces, ")"]


def _number(value: Value) -> _Text:
    text = value_text(value)
    return _Text([text], _SIGN if text.startswith("-") else _ATOM)


def _written(node: Node, operands: list[_Text]) -> _Text:
    name, params, first = node.op.name, node.params, operands[0]
    if name in _INFIX:
        sign, binds = _INFIX[name]
        left = first.within(_SIGN if binds == _PRODUCT else binds + (binds != _SUM))
        right = operands[1].within(max(binds + 1, _PRODUCT))
        return _Text(
            [*left, f" {sign} ", *right], _SIGN if first.binds == _SIGN < binds < _POWER else binds
        )
    if name == "negative":
        return _Text(["-", *first.within(_PRODUCT)], _SIGN)
    if name == "square":
        return _Text([*first.within(_ATOM), "²"], _POWER)
    if name == "transpose" and params["axes"] == (1, 0):
        return _Text([*first.within(_ATOM), "ᵀ"])
    if name == "index":
        return _Text([*first.within(_ATOM), key_text(params["key"])])
    if name == "assign":
        middle = f" with {key_text(params['key'])} set to "
        return _Text([*first.within(_ATOM), middle, *operands[1].within(_SIGN)], _TEST)
    if name == "sum":
        params = {"axes": params["axes"]} if node.results[0].shape else {}
    options = [
        key_text(value) if key == "key" else str(value) if key == "shape" else f"{key}={value}"
        for key, value in params.items()
    ]
    arguments = [*operands, *(_Text([option]) for option in options)]
    pieces = [piece for argument in arguments for piece in (", ", *argument.pieces)][1:]
    if len(pieces) == 1 and str(pieces[0]).endswith("j)"):  # A complex number has parentheses.
        return _Text([_CALLED.get(name, name), *pieces])
    return _Text([f"{_CALLED.get(name, name)}(", *pieces, ")"])


class _Formula:
    """The operators that a function applies to some named values."""

    def __init__(
        self, function: Callable[..., Value], given: Sequence[tuple[Piece, Value]]
    ) -> None:
        likes = [value for _, value in given]
        graph = Stage("tape", function).trace(lambda *xs: [function(*xs)], likes)[0].pruned()
        self.names = {var: name for var, (name, _) in zip(graph.inputs, given, strict=True)}
        self.values = dict(zip(graph.inputs, likes, strict=True))
        self.nodes, self.result = producers(graph), graph.outputs[0]
        self.is_short = len(graph.nodes) <= _MOST_STAGED and not any(graph.calls())
        for var, node in self.nodes.items() if self.is_short else ():
            self.values[var] = node.op(*map(self.value, node.operands), **node.params)
        self.is_short = self.is_short and len(self._shown(self.result)) <= MOST_OPERATORS

    def _shown(self, var: Var) -> set[Node]:
        """The operators that the text of `var` has."""
        shown, pending = set(), [var]
        while pending:
            if (node := self.nodes.get(self.chosen(pending.pop()))) and node not in shown:
                shown.add(node)
                pending += node.operands
        return shown

    def value(self, var: Var) -> Value:
        return self.values.get(var, var.constant)

    def chosen(self, var: Var) -> Var:
        """Skip each `where` that chooses one side throughout, such as one that avoids 0 ** -1."""
        while (node := self.nodes.get(var)) and node.op.name == "where":
            condition, if_true, if_false = node.operands
            flags = self.value(condition)
            taken = if_true if flags.all() else if_false
            is_fixed = condition not in self.nodes
            if is_fixed or flags.any() != flags.all() or taken.shape != var.shape:
                break
            var = taken
        return var

    def text(self, var: Var, named: bool, depth: int = MOST_OPERATORS) -> _Text:
        """`var` written out, with numbers for what lies over `depth` operators down."""
        var = self.chosen(var)
        if named and var in self.names:
            return _Text([self.names[var]])
        if not (node := self.nodes.get(var)) or not depth:
            return _number(self.value(var))
        return _written(node, [self.text(x, named, depth - 1) for x in node.operands])


def _plain(pieces: Maths) -> str:
    return "".join(piece if isinstance(piece, str) else piece[1] for piece in pieces)


def _rule(
    row: Row,
    use: Application,
    derivatives: Sequence[tuple[Piece, Value]],
    apply: Callable[[Op, list[Value], Value, list[Value]], Value],
) -> Rule | None:
    """Write out ``apply(op, derivatives, out, operands)``. Constant numbers stay as they are."""
    op = use.op
    if not isinstance(op, Op) or op.derivative is None or len(row.inputs) > MOST_OPERATORS:
        return None
    named = {
        i: (parent.name if parent else value_text(value), value)
        for i, (parent, value) in enumerate(zip(row.parents, row.inputs, strict=True))
        if parent or value.ndim or value.dtype == bool
    }

    def function(out: Value, *staged: Value) -> Value:
        operands = list(row.inputs)
        for i, value in zip(named, staged, strict=False):
            operands[i] = value
        return apply(op, list(staged[len(named) :]), out, operands)

    given = [(row.name, row.value), *named.values(), *derivatives]
    try:
        formula = run_with(settings, use.settings, lambda: _Formula(function, given))
    except WorkbenchError:  # A rule of the user's may need numbers, and so cannot be staged.
        return None
    if not formula.is_short:
        return None
    symbols = formula.text(formula.result, named=True).pieces
    if len(_plain(symbols)) > MOST_LETTERS:
        return None
    value = formula.value(formula.result)
    depths = (MOST_OPERATORS, 1) if is_few(value) else (MOST_OPERATORS,)
    numbers = (_plain(formula.text(formula.result, False, depth).pieces) for depth in depths)
    return Rule(symbols, list(dict.fromkeys(numbers)), value)


def backward_rule(row: Row, use: Application, position: int) -> Rule | None:
    """What `row` adds to the adjoint of one operand. None if that is too long to write."""

    def pull(op: Op, derivatives: list[Value], out: Value, operands: list[Value]) -> Value:
        entry = OpEntry(op, row._params, tuple(operands), out, (position,), (), use.settings, ())
        return Reverse("tape", op.name).pull(entry, derivatives, None)[0]

    return _rule(row, use, [(("bar", row.name), row.adjoint)], pull)


def forward_rule(row: Row, use: Application, tangents: dict[Any, Value]) -> Rule | None:
    """The tangent of `row`, from those of its operands. None if that is too long to write."""
    moved: dict[int, Any] = {i: row.parents[i] for i in use.traced if row.parents[i] in tangents}

    def push(op: Op, derivatives: list[Value], out: Value, operands: list[Value]) -> Value:
        assert op.derivative is not None
        given = dict(zip(moved, derivatives, strict=True))
        return op.derivative.jvp(
            list(map(given.get, range(len(operands)))), out, *operands, **row._params
        )

    return _rule(row, use, [(("dot", each.name), tangents[each]) for each in moved.values()], push)

"""Decides which nodes of a block get a statement, and finds how long each value is needed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from workbench.ad.differentiation import assume
from workbench.compiler.branches import guard
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.ownership import WRITES
from workbench.export.forms import INFIX, makes_array, scalar
from workbench.export.tidy import Control, Program

#: About the most characters in one expression. This also bounds how deep Python's parser must go.
_WIDTH = 76


def is_expression(node: Node) -> bool:
    return not (type(node.op) is Control or node.op in WRITES or node.op in (assume, guard))


def _read_once(node: Node) -> Sequence[Var]:
    """The operands that may be written as expressions, since the statement evaluates them once."""
    if type(node.op) is Control:
        return node.operands[: 1 if node.op.name == "if" else node.op.carried]
    return node.operands if is_expression(node) or node.op is assume else node.operands[1:]


class Layout:
    """A value is *folded* into the expression that uses it, or else has a statement and a name.

    It is folded if it is used once, has no name of the user's, and comes from the same line. Of the
    block's outputs, only the `foldable` ones can be. Positions count the nodes, and `end` is that
    of the outputs.
    """

    def __init__(self, block: Graph, program: Program, foldable: Sequence[Var]) -> None:
        self.nodes, self.end, self._program = block.nodes, len(block.nodes), program
        self.producers = {x: node for node in block.nodes for x in node.results}
        self.uses = Counter([*(x for node in block.nodes for x in node.operands), *block.outputs])
        self.folded: set[Var] = set()
        self._widths: dict[Var, int] = {}
        self._fold(foldable)

        #: The position of the last statement that reads each value, and that reads a view of it.
        self.last_use = dict.fromkeys(block.outputs, self.end)
        self.last_view_use: defaultdict[Var, int] = defaultdict(lambda: -1)
        for position, node in reversed(list(enumerate(block.nodes))):
            at = self.last_use[node.results[0]] if node.results[0] in self.folded else position
            views = [] if self._copies(node) else [x for x in node.results if x.shape]
            ends = (max(self.last_use.get(x, -1), self.last_view_use[x]) for x in views)
            seen_until = max(ends, default=-1)
            self.last_use.update({x: at for x in node.results if x not in self.last_use})
            for x in node.operands:
                self.last_use[x] = max(self.last_use.get(x, -1), at)
                self.last_view_use[x] = max(self.last_view_use[x], seen_until)
        #: The values of this block that are dead after each statement.
        self.dying: defaultdict[int, list[Var]] = defaultdict(list)
        for var in (*block.inputs, *self.producers):
            if var in self.last_use and var not in self.folded:
                self.dying[self.last_use[var]].append(var)

    @staticmethod
    def _copies(node: Node) -> bool:
        return node.op in WRITES or node.op is assume or (is_expression(node) and makes_array(node))

    def is_fresh(self, var: Var) -> bool:
        """Whether this block makes new memory for it."""
        return var in self.producers and self._copies(self.producers[var])

    def _fold(self, foldable: Sequence[Var]) -> None:
        movable: set[Var] = set()  # No value moves past a write, which may be in place.
        for node in self.nodes:
            self._fold_operands(node, _read_once(node), movable)
            if not is_expression(node):
                movable.clear()
            elif self.uses[result := node.results[0]] == 1:
                label = self._program.labels.get(result)
                movable.update(() if label and label.is_whole else [result])
        if self.nodes and self.nodes[-1].results[0] in movable and len(foldable) == 1:
            self.folded.update(x for x in foldable if x is self.nodes[-1].results[0])

    def _fold_operands(self, node: Node, operands: Sequence[Var], movable: set[Var]) -> None:
        width = 3 if node.op.name in INFIX else len(node.op.name) + 5 + 8 * len(node.params)
        line, names = self._program.line(node), {x: self._width(x) for x in operands}
        width += sum(names.values())
        for x in operands:
            is_free = x in movable and self._program.line(self.producers[x]) in (line, None)
            if is_free and (wider := width - names[x] + self._widths[x]) <= _WIDTH:
                self.folded.add(x)
                width = wider
        self._widths[node.results[0]] = width

    def _width(self, var: Var) -> int:
        if var.constant is not None:
            return 8 if var.shape else len(scalar(var, is_bare=True).text)
        return len(self._program.labels[var].name) if var in self._program.labels else 3

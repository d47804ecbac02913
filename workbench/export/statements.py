"""Writes a tidied graph as the statements of one Python function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from workbench.ad.differentiation import assume
from workbench.compiler.branches import guard
from workbench.core.flags import chosen, cut, negated
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.ownership import WRITES
from workbench.core.source import Source
from workbench.export import forms, stand_ins
from workbench.export.constants import dtype_argument, dtype_text, filled_text
from workbench.export.definitions import Definitions
from workbench.export.forms import Binding, Expression
from workbench.export.identities import uniform
from workbench.export.layout import Layout, is_expression
from workbench.export.names import Locals, identifier, one_line
from workbench.export.tidy import Control, Program
from workbench.ops import index, shape

INDENT = "    "


class Line(NamedTuple):
    """A line of the module, and the user's lines that it comes from."""

    text: str
    sources: tuple[Source, ...] = ()
    #: Whether it belongs to a backward sweep.
    is_backward: bool = False


class Writer:
    """Writes the body of a function. `fallback` is the call that takes over at an edge case."""

    def __init__(self, program: Program, definitions: Definitions, names: Locals) -> None:
        self.lines: list[Line] = []
        self.fallback = ""
        self.depth = self.deepest = 1
        self._program, self._definitions, self._names = program, definitions, names
        #: The name of each value, or for a row of a sequence the text that reads it.
        self._texts: dict[Var, str] = {}
        self._folded: dict[Var, Node] = {}
        #: The values whose names no other may take, and the names that loops and branches expect.
        self._pinned: set[Var] = set()
        self._wishes: dict[Var, str] = {}
        #: The arrays that loops have made, which a write may overwrite as it may a fresh one.
        self._owned: set[Var] = set()
        self._sources: dict[Source, None] = {}
        self._heading: object = None
        self._is_backward = False
        self._functions = {x.function for node in program.nodes() for x in node.sources}
        self._functions -= {"<lambda>"}

    def argument(self, var: Var, name: str) -> None:
        self._texts[var] = name
        self._pinned.update([var] if self.fallback else [])

    def emit(self, text: str) -> None:
        self.lines.append(Line(INDENT * self.depth + text, tuple(self._sources), self._is_backward))

    def body(self) -> list[str]:
        """Write all statements. Give an expression for each result, which shares no memory."""
        graph = self._program.graph
        layout = Layout(graph, self._program, graph.outputs)
        self._block(graph, layout)
        seen: set[Var] = set()
        return [self._result(var, layout, seen) for var in graph.outputs]

    def _result(self, var: Var, layout: Layout, seen: set[Var]) -> str:
        node, value = layout.producers.get(var), self._expression(var)
        if not var.shape:
            is_scalar = var.constant is not None or var in self._program.graph.inputs
            is_scalar |= node is not None and is_expression(node) and forms.makes_scalar(node)
            kind = dtype_text(var.dtype).replace("bool", "np.bool_")
            return value.text if is_scalar else f"{kind}({value})"
        if uniform(var) is not None:
            return value.text
        root = var
        while (node := layout.producers.get(root)) and node.op in (shape.reshape, shape.transpose):
            root = node.operands[0]
        is_own = (layout.is_fresh(root) or root in self._owned) and root not in seen
        seen.add(root)
        return value.text if is_own else f"{value.atom}.copy()"

    # Expressions and names.

    def _expression(self, var: Var) -> Expression:
        if var in self._texts:
            return Expression(self._texts[var])
        if var.constant is None:
            return self._computed(self._folded[var])
        if not var.shape:
            return forms.scalar(var, is_bare=False)
        if (number := uniform(var)) is not None:
            return Expression(filled_text(var.shape, number))
        return Expression(self._definitions.array(var.constant))

    def _computed(self, node: Node) -> Expression:
        self._sources.update(dict.fromkeys(node.sources))
        return forms.expression(node, self._expression, self._definitions)

    def _stored(self, var: Var) -> Expression:
        """A value for a place that has its dtype already."""
        is_number = var.constant is not None and (number := uniform(var)) is not None
        return forms.scalar(Var.of(number), is_bare=True) if is_number else self._expression(var)

    def _label(self, *variables: Var) -> str | None:
        """The best name that one of these has."""
        labels = (self._program.labels[x] for x in variables if x in self._program.labels)
        best = max(labels, key=lambda label: label.is_whole, default=None)
        return best and best.name

    def _name(self, var: Var) -> str:
        label, wish = self._label(var), self._wishes.get(var)
        is_granted = wish and not self._names.is_held(wish)
        if wish and is_granted and (label is None or identifier(label) == self._names.bases[wish]):
            self._texts[var] = self._names.hold(wish)
        else:
            self._texts[var] = self._names.take(label)
        return self._texts[var]

    def _release(self, variables: Iterable[Var]) -> None:
        for var in variables:
            name = None if var in self._pinned else self._texts.pop(var, None)
            if name in self._names.bases:
                self._names.release(name)

    def _assign(self, names: Sequence[str], values: Sequence[str]) -> None:
        """All at once, since a value may read another of the names."""
        pairs = [(name, value) for name, value in zip(names, values, strict=True) if name != value]
        targets = {name for name, _ in pairs}
        words = (word for _, value in pairs for word in _words(value))
        if len(pairs) > 1 and not targets.isdisjoint(words):
            pairs = [tuple(map(", ".join, zip(*pairs, strict=True)))]  # type: ignore[list-item]
        for name, value in pairs:
            self.emit(f"{name} = {value}")

    # Statements.

    def _block(self, block: Graph, layout: Layout) -> None:
        for position, node in enumerate(block.nodes):
            if node.results[0] in layout.folded:
                self._folded[node.results[0]] = node
                continue
            self._start(node)
            dying = layout.dying.get(position, [])
            if type(node.op) is Control:
                self._control(node, dying)
            elif node.op in WRITES:
                self._write(node, layout, position)
            elif node.op is guard:
                self._guard(node)
            elif node.op is assume:
                self._assume(node)
            else:
                value = self._computed(node)
                self._release(dying)
                self.emit(f"{self._name(node.results[0])} = {value}")
            self._release(dying)
        self._sources = {}
        if block.nodes and block.nodes[-1].results[0] in layout.folded:
            self._start(block.nodes[-1])

    def _start(self, node: Node) -> None:
        """Write the user's line as a comment, if it is another than the last statement's."""
        self._sources = dict.fromkeys(node.sources)
        self._is_backward = is_backward = node.results[0] in self._program.backward
        if (source := node.source) is None or self._heading == self._program.line(node):
            return
        self._heading = self._program.line(node)
        place = f"{'Back through line' if is_backward else 'Line'} {source.line}"
        if len(self._functions) > 1 and source.function in self._functions:
            place += f" of {source.function}"
        comment = one_line(f"{place}: {source.text}" if source.text else place)
        self.lines.append(Line(f"{INDENT * self.depth}# {comment}", (source,), is_backward))

    def _write(self, node: Node, layout: Layout, position: int) -> None:
        """It is in place if nothing reads the old numbers afterwards."""
        x, *rest = node.operands
        is_scatter = node.op in (index.scatter, index.scatter_add)
        old, part = self._expression(x), self._stored(rest[-1])
        key = (
            self._expression(rest[0]) if is_scatter else forms.key_text(node.params["key"], x.shape)
        )
        if node.op is index.scatter and rest[0].ndim > 1:  # The last write to a row must win.
            rows = ", ".join(map(str, (np.prod(rest[0].shape), *x.shape[1:])))
            key, part = f"{key.atom}.ravel()", f"{self._expression(rest[1]).atom}.reshape({rows})"  # type: ignore[union-attr,assignment]
        is_last = layout.last_use[x] == position
        is_unseen = layout.last_view_use[x] + is_scatter <= position
        is_own = layout.is_fresh(x) or (x in self._owned and x in layout.dying[position])
        if not x.shape:
            copy = f"np.array({old})"
        elif (is_last and is_unseen and is_own) or uniform(x) is not None:
            copy = old.text
        else:
            copy = f"{old.atom}.copy()"
        if x in layout.dying[position] and old.text in self._names.bases:
            self._wishes.setdefault(node.results[0], old.text)
            self._release([x])
        self._assign([name := self._name(node.results[0])], [copy])
        if node.op is index.scatter_add:
            self.emit(f"np.add.at({name}, {key}, {part})")
        else:
            self.emit(f"{name}[{key}] {'+=' if node.op is index.add_at else '='} {part}")

    def _guard(self, node: Node) -> None:
        """Python asked for these numbers, so the code holds only where they are the same."""
        _, var, answer = node.operands
        value, expected = self._expression(var), self._expression(answer)
        if var.dtype.kind in "fc":
            differs = f"{value.atom}.tobytes() != {expected.atom}.tobytes()"
        elif var.shape:
            differs = f"not np.array_equal({value}, {expected})"
        elif var.dtype == bool:
            differs = f"not {value}" if answer.constant else value.text
        else:
            differs = f"{value.within(Binding.OR)} != {self._stored(answer)}"
        place = f"line {node.source.line} of {node.source.function}" if node.source else "a branch"
        message = f"The code holds for one path through {place}, and this call takes another."
        self.emit(f"if {differs}:")
        self.emit(f"{INDENT}raise ValueError({message!r})")

    def _assume(self, node: Node) -> None:
        listed = ", ".join(self._expression(x).text for x in dict.fromkeys(node.operands))
        self.emit(f"if {self._definitions.refer(stand_ins.is_edge_case)}({listed}):")
        self.emit(f"{INDENT}return {self.fallback}")

    # Loops and branches.

    def _control(self, node: Node, dying: Sequence[Var]) -> None:
        op = node.op
        if op.name == "if":
            condition, names = self._expression(node.operands[0]), []
            for result, *outputs in zip(node.results, *(x.outputs for x in op.blocks), strict=True):
                own = (x for x in outputs if x not in self._texts)
                names.append(self._names.take(self._label(result) or self._label(*own)))
            for head, block in zip((f"if {condition}:", "else:"), op.blocks, strict=True):
                self.emit(head)
                self._inner(node, block, Layout(block, self._program, block.outputs), names)
        else:
            names = self._loop(node, dying)
        self._texts.update(zip(node.results, names, strict=True))

    def _loop(self, node: Node, dying: Sequence[Var]) -> list[str]:
        op, (block,) = node.op, node.op.blocks
        starts, rest = cut(node.operands, op.carried)
        (carry, rows), (following, made) = (
            cut(block.inputs, op.carried),
            cut(block.outputs, op.carried),
        )
        # A carry that is stacked is stored first, so that its name is free for the next one.
        is_early = list(map(set(carry).__contains__, made))
        late = chosen(made, negated(is_early))
        block = Graph(block.inputs, block.nodes, [*following, *late])
        layout = Layout(block, self._program, late)

        # An array that each step writes into is copied once, before the loop.
        written = {x.operands[0] for x in block.nodes if x.op in WRITES}
        values, counts = [], Counter(following)
        for start, x, y, result in zip(starts, carry, following, node.results, strict=False):
            value = self._expression(start)
            is_alone = counts[y] == 1 and layout.last_view_use[y] < layout.end
            is_fresh, is_new = layout.is_fresh(y) and is_alone, uniform(start) is not None
            if is_fresh and (x in written or is_new):
                self._owned.update([x, result])
            is_copied = is_fresh and x in written and not is_new
            values.append(f"{value.atom}.copy()" if is_copied else value.text)
        read_later = set(rest)
        self._release(x for x in dying if x not in read_later)
        labels = list(map(self._label, carry, following, node.results, starts))
        labels[:1] = [labels[0] or "running"] if op.name == "while" else labels[:1]
        names = list(map(self._names.take, labels))
        self._assign(names, values)
        self._texts.update(zip(carry, names, strict=True))
        if op.name == "while":
            self.emit(f"while {names[0]}:")
            self._inner(node, block, layout, names)
            return names

        steps, stacks = self._stored(rest[len(rows)]), []
        for result, row in zip(node.results[op.carried :], made, strict=True):
            of_rows = self._label(row)
            stacks.append(self._names.take(self._label(result) or (of_rows and f"{of_rows}_rows")))
            size = f"({steps}, {', '.join(map(str, row.shape))})" if row.shape else steps
            self.emit(f"{stacks[-1]} = np.empty({size}{dtype_argument(row.dtype)})")
            self._owned.add(result)
        step = self._names.take("i")
        self.emit(
            f"for {step} in {f'reversed(range({steps}))' if op.backward else f'range({steps})'}:"
        )
        for row, sequence in zip(rows, rest, strict=False):
            self._texts[row] = text = f"{self._expression(sequence).atom}[{step}]"
            if self._label(row):
                self.emit(f"{INDENT}{self._name(row)} = {text}")
        targets = [f"{stack}[{step}]" for stack in stacks]
        for target, var in chosen(zip(targets, made, strict=True), is_early):
            self.emit(f"{INDENT}{target} = {self._expression(var)}")
        self._inner(node, block, layout, names, chosen(targets, negated(is_early)))
        self._names.release(step)
        return [*names, *stacks]

    def _inner(
        self, node: Node, block: Graph, layout: Layout, names: list[str], rows: Sequence[str] = ()
    ) -> None:
        """Write an indented block, whose first outputs go in `names` and the rest in `rows`."""
        self.depth += 1
        self.deepest, start = max(self.deepest, self.depth), len(self.lines)
        kept, made = cut(block.outputs, len(names))
        self._wishes.update(zip(kept, names, strict=True))
        for name in names if node.op.name == "if" else ():
            self._names.release(name)
        self._release(x for x in block.inputs if x not in layout.last_use)
        self._block(block, layout)
        self._sources = self._sources or dict.fromkeys(node.sources)
        for row, var in zip(rows, made, strict=True):
            self.emit(f"{row} = {self._stored(var)}")
        self._assign(names, [self._expression(x).text for x in kept])
        if len(self.lines) == start:
            self.emit("pass")
        self._release(layout.dying[layout.end])
        for name in names:
            self._names.hold(name)
        self.depth, self._heading = self.depth - 1, None
        self._sources = dict.fromkeys(node.sources)


def _words(text: str) -> list[str]:
    return "".join(x if f"_{x}".isidentifier() else " " for x in text).split()

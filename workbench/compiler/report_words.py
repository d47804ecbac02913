"""A plan in words: one name for each value from graph to kernel, and kernels as Python loops.

The graph as traced, the graph after the passes and the nodes that steps point to are different
objects. Values that are computed alike get one number, and with it one name.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.compiler.cpu import nests
from workbench.compiler.cpu.blocks import Blocks
from workbench.compiler.fusion import Group
from workbench.compiler.passes import LONG, add_product
from workbench.compiler.program import Branch, Buffer, Item, Loop, Program, Step, View, every_item
from workbench.compiler.report_routines import routine_code
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.snapshots import without_repeats
from workbench.core.values import Shape
from workbench.ops import elementwise, linalg

_COMPARED_BY_CONTENT = 256  # bytes
_OPERAND = re.compile(r"\b(x|y|z|total|function|T)\b")
#: An expression with special cases, or with assignments, is shown by its operator's name.
_BY_NAME = re.compile(r" if (?!x else)|;")
_LITERAL = re.compile(r"\bT\(([\d.e]+)\)")


def _content(array: Any) -> Hashable:
    array = np.asarray(without_repeats(np.asarray(array)))
    if array.nbytes <= _COMPARED_BY_CONTENT:
        return array.dtype, array.shape, array.tobytes()
    return array.dtype, array.shape, array.strides, array.ctypes.data


class Names:
    """Arguments keep their names, and operators are t1, t2, … in the order that they are met."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.arguments = arguments
        self._taken = {re.split(r"[\[.]", name)[0] for name in arguments}
        self._keys: dict[Hashable, int] = {}
        self._numbers: dict[Var, int] = {}
        self._names: dict[Hashable, str] = {}
        self._counts: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        #: The variables of a kernel's loops.
        letters = [*"ijklmnpqrsuvw", *(f"i{n}" for n in range(1, 65))]
        self.letters = [x for x in letters if x not in self._taken]

    def scan_variable(self, depth: int) -> str:
        """The loop variable of a scan that is inside `depth` others: step, step2 and so on."""
        names = (f"step{n}" if n > 1 else "step" for n in itertools.count(1))
        return next(itertools.islice((x for x in names if x not in self._taken), depth, None))

    def fresh(self, prefix: str = "t") -> str:
        return next(x for n in self._counts[prefix] if (x := f"{prefix}{n}") not in self._taken)

    def learn(self, graph: Graph) -> None:
        """Number the results of a graph's nodes."""
        for node in graph.nodes:
            op, operands = node.op, [self.number(x) for x in node.operands]
            if op is add_product:
                product = self._of(linalg.matmul, operands[:2], 0)
                op, operands = elementwise.add, [product, operands[2]]
            for place, var in enumerate(node.results):
                self._numbers[var] = self._of(op, operands, place, *node.params.items())

    def number(self, var: Var) -> int:
        if var not in self._numbers:  # an input or a constant
            key = var if var.constant is None else (var.shape, _content(var.constant))
            self._numbers[var] = self._of(key)
        return self._numbers[var]

    def _of(self, op: Any, operands: Sequence[int] = (), *params: Any) -> int:
        key = op, tuple(sorted(operands) if op is elementwise.add else operands), params
        return self._keys.setdefault(key, len(self._keys))

    def give(self, var: Var, name: str) -> str:
        """Name a value, unless it has a name. Either way, give its name back."""
        return self._names.setdefault(self.number(var), name)

    def _named(self, key: Hashable, prefix: str = "t") -> str:
        return self._names.get(key) or self._names.setdefault(key, self.fresh(prefix))

    def __getitem__(self, var: Var) -> str:
        if var.constant is not None:
            return self.constant(var.constant)
        return self._named(self.number(var))

    def constant(self, array: Any) -> str:
        """The number of which it consists, or else a name."""
        distinct = np.asarray(without_repeats(np.asarray(array)))
        return str(distinct.flat[0]) if distinct.size == 1 else self._named(_content(array), "c")


class Writer:
    """Writes steps in Python's notation. Arrays are flat, as they lie in memory."""

    def __init__(self, program: Program, names: Names) -> None:
        self.names = names
        self._buffers: dict[Buffer, str] = {}
        #: The names by what fills them, for the buffers that later passes make in their place.
        self._like: dict[Hashable, str] = {}
        #: The buffers that stand for one block of rows.
        self._in_blocks: set[Buffer] = set()
        #: The loop variable of each cursor.
        self._variables: dict[Buffer, str] = {}
        #: The heading of each loop, by the id of its cursors, which the later passes keep.
        self._headings: dict[int, str] = {}
        for graph in program.graphs:
            if len(graph.nodes) <= LONG:  # In a long one, values that are alike may stay apart.
                names.learn(graph)
        self._name_buffers(program)

    def _name_buffers(self, program: Program) -> None:
        """The last array that an operator fills has its name, and earlier ones get a letter too."""
        filled: dict[Node, list[Buffer]] = defaultdict(list)
        steps = [step for step in every_item(program.steps) if type(step) is Step]
        for buffer, step in {s.views[0].buffer: s for s in reversed(steps)}.items():
            if step.node is not None and not step.node.is_call and buffer.inside is None:
                filled[program.stands_for.get(step.node, step.node)].append(buffer)
        place = {step.views[0].buffer: i for i, step in enumerate(steps)}
        for node, buffers in reversed(filled.items()):
            *earlier, last = sorted(buffers, key=place.__getitem__)
            self._buffers[last] = name = self.names[node.results[0]]
            for i, buffer in enumerate(earlier):
                self._buffers[buffer] = name + chr(ord("a") + i % 26) * (1 + i // 26)
        self._buffers |= {buffer: self.names[var] for buffer, var in program.call_results.items()}
        self._name_loops(program.steps)
        for view in (view for step in steps for view in step.views):
            self.name(view.buffer)  # Now, so that no name depends on the blocks of this machine.
        self._like = {_filling(step): self.name(step.views[0].buffer) for step in steps}

    def _name_loops(self, items: Sequence[Item], depth: int = 0) -> None:
        for item in items:
            if type(item) is Loop:
                count = self.name(item.count.buffer) if item.count else item.length
                variable, values = self.names.scan_variable(depth), f"range({count})"
                values = f"reversed({values})" if item.backward else values
                self._headings[id(item.cursors)] = f"for {variable} in {values}"
                self._variables |= {cursor.buffer: variable for cursor in item.cursors}
            for body in item.bodies:
                self._name_loops(body, depth + (type(item) is Loop))

    def meet(self, items: Sequence[Item]) -> None:
        """Name the buffers that repeating steps and cutting them into blocks have added."""
        regions = [item for item in every_item(items) if type(item) is Blocks]
        parts = {each.start.buffer for x in regions for each in x.slices if each.per_task}
        for step in every_item(items):
            if type(step) is not Step or not (out := step.views[0].buffer).in_arena:
                continue
            if out in parts and step.node is not None:
                self._buffers.setdefault(out, f"{self.names[step.node.results[0]]}_parts")
            elif _filling(step) in self._like:
                self._buffers.setdefault(out, self._like[_filling(step)])
        for blocks in regions:
            steps = (step for body in blocks.bodies for step in body)
            for buffer in {view.buffer for step in steps for view in step.views}:
                if buffer.external is not None:
                    each = blocks.slices[buffer.external]
                    where = "[part]" if each.per_task else "[block]" if each.per_block else ""
                    self._buffers[buffer] = self.name(each.start.buffer) + where
                    if where or each.start.buffer.nbytes > each.start.dtype.itemsize:
                        self._in_blocks.add(buffer)

    def name(self, buffer: Buffer) -> str:
        if buffer in self._buffers:
            return self._buffers[buffer]
        if buffer.constant is not None:
            return self.names.constant(buffer.constant)
        if (whole := buffer.inside) is not None:
            is_number = whole.constant is not None and whole.constant.size == 1
            return self.name(whole) + ("" if is_number else f"[{self._variables[buffer]}]")
        if buffer.external is not None and buffer.external < len(self.names.arguments):
            return self.names.arguments[buffer.external]
        self._buffers[buffer] = self.names.fresh("u")
        return self._buffers[buffer]

    def heading(self, item: Loop | Branch) -> str:
        if isinstance(item, Loop) and item.condition:
            return f"while {self.name(item.condition.buffer)}"
        if isinstance(item, Loop):
            return self._headings[id(item.cursors)]
        return f"if {self.name(item.choice.buffer)}"

    def _element(self, view: View, strides: Sequence[int | None] | None) -> str:
        """With no strides it is in a register."""
        name = self.name(view.buffer)
        is_number = view.buffer.nbytes <= view.dtype.itemsize and view.buffer not in self._in_blocks
        if strides is None or is_number:
            return name
        moving = [(n, i) for i, n in zip(self.names.letters, strides, strict=False) if n]
        moving.sort(key=lambda each: -abs(each[0]))
        terms = [{1: "", -1: "-"}.get(stride, f"{stride}*") + letter for stride, letter in moving]
        index = " + ".join([*terms, str(view.offset)] if view.offset or not terms else terms)
        return f"{name}[{index.replace('+ -', '- ')}]"

    def _statement(self, step: Step, elements: Sequence[str]) -> str:
        out, *operands = elements
        expression, dtypes = step.scalar.expression, [view.dtype for view in step.views]
        if expression != "x":
            operands = [f"({x})" if x.startswith("-") else x for x in operands]
        op: Any = step.node and step.node.op
        if getattr(op, "kernel", None) is step.scalar and _BY_NAME.search(expression):
            return f"{out} = {op.name}({', '.join(elements[step.kind == 'map' :])})"
        if step.kind == "fold":
            if short := re.fullmatch(r"total ([-+*|&]) x", expression):
                return f"{out} {short[1]}= {operands[0]}"
            words = {"total": out, "x": operands[0]}
        elif expression == "x":
            (x,) = operands
            return f"{out} = {x}" if dtypes[0] == dtypes[1] else f"{out} = {dtypes[0]}({x})"
        else:
            words = dict(zip("xyz", operands, strict=False))
        words["T"] = str(dtypes[-1])
        words["function"] = getattr(getattr(step.scalar, "function", None), "__name__", "function")
        plain = _LITERAL.sub(r"\1", expression)
        return f"{out} = {_OPERAND.sub(lambda word: words.get(word[0], word[0]), plain)}"

    def _loops(self, sizes: Iterable[Any], lines: Sequence[str]) -> list[str]:
        heads = [f"for {i} in range({n}):" for i, n in zip(self.names.letters, sizes, strict=False)]
        indented = ["    " * depth + head for depth, head in enumerate(heads)]
        return indented + ["    " * len(heads) + line for line in lines]

    def group(self, group: Group) -> list[str]:
        if group.shape is None:  # The machine code is unrolled, but loops are easier to read.
            return [line for step in group.steps for line in self._as_loops(step)]
        nest, _ = nests.for_group(group)
        lines = []
        for step, statement in zip(group.steps, nest.statements, strict=True):
            strides = (nest.arrays[i].strides for i in statement.arrays)
            lines.append(self._statement(step, list(map(self._element, step.views, strides))))
        return self._loops(nest.sizes if group.shape else (), lines)

    def _as_loops(self, step: Step) -> list[str]:
        elements = [self._element(view, view.strides) for view in step.views]
        return self._loops(step.shape, [self._statement(step, elements)])

    def product(self, step: Step) -> list[str]:
        out, x, y = (self._element(view, view.strides) for view in step.views)
        *outer, depth = step.shape
        terms = f"{x} * {y} for {self.names.letters[len(outer)]} in range({depth})"
        sign = "+=" if step.accumulates else "="
        return self._loops(outer, [f"{out} {sign} sum(", f"    {terms}", ")"])

    def call(self, step: Step) -> list[str]:
        out, *operands = names = [self.name(x.buffer) for x in step.views]
        if step.routine:
            return routine_code(
                step, names, [self.names[x] for x in step.node.operands] if step.node else []
            )
        if step.kind == "guard":
            x, answer = operands[1:]
            return [f"if {x} != {answer}:", "    leave for another path"]
        if step.kind in ("scatter", "scatter_add"):
            operands.insert(0, out)
        operands = operands[::-1] if step.kind == "take" else operands
        name = step.node.op.name if step.node else step.kind
        return [f"{out} = {name}({', '.join(operands)})"]


def _filling(step: Step) -> Hashable:
    return step.node, step.kind, step.scalar, step.views[0].dtype, step.views[-1].dtype


def sizes_text(shape: Shape) -> str:
    return " × ".join(f"{size:,}" for size in shape) if math.prod(shape) != 1 else "1"

"""Writes a graph as text that reads like a Python function, with the user's lines as comments."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.core.node import Node, Var
from workbench.core.snapshots import without_repeats
from workbench.core.source import Source
from workbench.core.values import describe

_INDENT = "    "


def _slice_text(part: int | range | None) -> str:
    if not isinstance(part, range):
        return str(part)
    step = f":{part.step}" if part.step != 1 else ""
    return f"{part.start}:{part.stop if part.stop >= 0 else ''}{step}"


def key_text(key: tuple[int | range | None, ...]) -> str:
    """The `key` of an indexing operator as Python writes it, with its brackets."""
    return f"[{', '.join(map(_slice_text, key))}]"


def _constant_text(var: Var) -> str:
    distinct = without_repeats(np.asarray(var.constant))
    if distinct.size != 1:
        return f"constant({describe(var)})"
    return f"full({describe(var)}, {distinct.flat[0]})" if var.shape else str(distinct.flat[0])


def _param_text(name: str, value: Any) -> str:
    if name == "key":
        return f"key={key_text(value)}"
    return f"{name}={value!r}" if isinstance(value, str) else f"{name}={value}"


def _comment(source: Source) -> str:
    return f"# {source.function}, line {source.line}: {source.text}".removesuffix(": ")


class Printer:
    """Gives each value a name, which is unique even across the graphs inside calls."""

    def __init__(self) -> None:
        self._names: dict[Var, str] = {}
        self._taken: set[str] = set()
        self._numbers = itertools.count(1)

    def lines(
        self, title: str, inputs: Sequence[Var], nodes: Sequence[Node], outputs: Sequence[Var]
    ) -> Iterator[str]:
        yield f"{title}({self._define(inputs)}):"
        sources: tuple[Source, ...] = ()
        for node in nodes:
            if node.sources and node.sources != sources:
                sources = node.sources
                yield from (_INDENT + _comment(source) for source in sources)
            yield from (_INDENT + line for line in self._node(node))
        yield f"{_INDENT}return {', '.join(map(self._use, outputs))}".rstrip()

    def _node(self, node: Node) -> Iterator[str]:
        params = node.op.params if node.is_call else node.params
        arguments = [
            *map(self._use, node.operands),
            *itertools.starmap(_param_text, params.items()),
        ]
        yield f"{self._define(node.results) or '()'} = {node.op.name}({', '.join(arguments)})"
        for title, graph in node.op.named_graphs.items() if node.is_call else ():
            inner = self.lines(title, graph.inputs, graph.nodes, graph.outputs)
            yield from (_INDENT + line for line in inner)

    def _define(self, variables: Sequence[Var]) -> str:
        for var in variables:
            name = var.name
            while not name or name in self._taken:  # A tangent has the name of its primal.
                name = f"{name}'" if var.name else f"v{next(self._numbers)}"
            self._names[var] = name
            self._taken.add(name)
        return ", ".join(f"{self._names[var]}: {describe(var)}" for var in variables)

    def _use(self, var: Var) -> str:
        return self._names[var] if var.constant is None else _constant_text(var)

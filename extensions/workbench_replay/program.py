"""A graph without its numbers, so that a library can compile it once for many points."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from workbench import extend
from workbench.extend import Call, Cond, Graph, Node, Scan, Transformation, UnsupportedError
from workbench_replay.library import Library
from workbench_replay.matrices import free_columns_start
from workbench_replay.rules import translates

_OUR_BACKEND = "use one of Workbench's own backends, such as wb.AutoReverse()"


class Line(NamedTuple):
    """One value. Its operands are places among the program's inputs and then its lines."""

    name: str
    operands: tuple[int, ...]
    params: tuple[tuple[str, Any], ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    bodies: tuple[Program, ...] = ()


class Program(NamedTuple):
    """Two programs are equal if they do the same to their inputs and constants."""

    lines: tuple[Line, ...]
    outputs: tuple[int, ...]
    steps: tuple[Transformation, ...] = ()

    def branches(self) -> bool:
        """Whether it holds a cond, at any depth."""
        return any(
            line.name == "cond" or any(body.branches() for body in line.bodies)
            for line in self.lines
        )


def _whole_exponent(node: Node) -> int | None:
    """The libraries differentiate x ** 2 at 0 better than they do x ** y."""
    y = node.operands[1].constant
    if y is None or y.shape or node.dtype.kind != "f" or not abs(y) <= 64:
        return None
    return int(y) if y == int(y) else None


class _Outliner:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.constants: list[Any] = []

    def program(self, graph: Graph, steps: tuple[Transformation, ...] = ()) -> Program:
        places = {node: place for place, node in enumerate(graph.inputs)}
        lines: list[Line] = []

        def write(node: Node, name: str, params: dict[str, Any], *bodies: Program) -> None:
            operands = tuple(map(place_of, node.operands))
            places[node] = len(graph.inputs) + len(lines)
            lines.append(Line(name, operands, (*params.items(),), node.shape, node.dtype, bodies))

        def place_of(node: Node) -> int:
            if node not in places:
                write(node, "constant", {"place": len(self.constants)})
                self.constants.append(node.constant)
            return places[node]

        graph = graph.pruned()
        for node in graph.nodes:
            write(node, *self._call(node) if isinstance(node.op, Call) else self._op(node, graph))
        outputs = tuple(map(place_of, graph.outputs))
        return Program(tuple(lines), outputs, steps)

    def _refusal(self, node: Node, what: str, fix: str) -> UnsupportedError:
        what = f"{what} cannot be translated to {self.library.name}."
        return UnsupportedError(what, f"{fix}, or {_OUR_BACKEND}.", node.source)

    def _call(self, node: Node) -> tuple[Any, ...]:
        call = node.op
        if isinstance(call, Scan):
            options = "carried", "sequences", "length", "backward"
            return "scan", {key: getattr(call, key) for key in options}, self.program(call.body)
        if isinstance(call, Cond):
            return "cond", {}, *map(self.program, call.graphs)
        if not call.symmetric or call.has_effect:  # Its derivative is not that of its graph.
            raise self._refusal(
                node, f"The custom rule of {call.name}", "Call the function without its rule"
            )
        return "call", {}, self.program(call.staged(node.operands)[0].graphs[0])

    def _op(self, node: Node, graph: Graph) -> tuple[Any, ...]:
        op: Any = node.op
        if op is extend.pick:
            return "pick", node.params
        if op is extend.foreign:
            return "foreign", {}, self.program(node.params["job"].graph, node.params["job"].steps)
        # A user's operator may have the name of one of ours.
        is_ours = extend.operators.get(op.name) is op
        if not is_ours or not translates(self.library, op.name):
            raise self._refusal(node, f"The operator {op.name}", "Write it with NumPy's functions")
        if op.name == "power" and (exponent := _whole_exponent(node)) is not None:
            return "power", {"whole": exponent}
        if op.name in ("svd", "qr"):
            self._check_free_columns(node, graph)
        return op.name, node.params

    def _check_free_columns(self, node: Node, graph: Graph) -> None:
        """Two or more extra columns of a complete basis are arbitrary, and have no derivative."""
        if (start := free_columns_start(node)) is None:
            return
        for user in graph.nodes:
            if node not in user.operands or getattr(user.op, "derivative", True) is None:
                continue
            if user.op is not extend.operators["index"] or user.params["key"][-1].stop > start:
                raise self._refusal(
                    node,
                    f"The complete basis of {node.op.name}",
                    'Pass full_matrices=False to svd and mode="reduced" to qr',
                )


def outline(
    library: Library, graph: Graph, steps: tuple[Transformation, ...]
) -> tuple[Program, list[Any]]:
    """The program and its constants. It raises for what the library cannot compute."""
    outliner = _Outliner(library)
    return outliner.program(graph, steps), outliner.constants

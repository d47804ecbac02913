"""Checks that a library can compute a graph, and sets the graph's constants apart.

With its constants as arguments, one compilation serves all graphs of the same structure.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable

from workbench import extend
from workbench.extend import Graph, Node, Sweeps, Transformation, UnsupportedError, Var, While
from workbench_replay import arrays, elementwise, matrices
from workbench_replay.library import Function, Library

_OUR_BACKEND = "use one of Workbench's own backends, such as wb.AutoReverse()"
_SHARED_RULES = {**elementwise.RULES, **arrays.RULES, **matrices.RULES}


def rule_for(library: Library, op: extend.Op) -> Function | None:
    """How the library computes an operator: by its own rule, or else by a shared one."""
    if extend.operators.get(op.name) is not op:  # A user's may have the name of one of ours.
        return None
    if op.name in library.own or op.name not in _SHARED_RULES:
        return library.own.get(op.name)
    return functools.partial(_SHARED_RULES[op.name], library)


def whole_exponent(node: Node) -> int | None:
    """The libraries differentiate x ** 2 at 0 better than they do x ** y."""
    y = node.operands[1].constant if node.op is extend.operators["power"] else None
    if y is None or y.shape or node.results[0].dtype.kind != "f" or not abs(y) <= 64:
        return None
    return int(y) if y == int(y) else None


def loop_key(body: Graph) -> int:
    return hash(body.structure)


class Program:
    """A graph and its transformations. Equal programs differ only in their constants' numbers."""

    def __init__(self, library: Library, graph: Graph, steps: tuple[Transformation, ...]) -> None:
        """Raises for what the library cannot compute."""
        self.library, self.graph, self.steps = library, graph.pruned(), steps
        #: Those of all its graphs.
        self.constants: list[Var] = []
        #: The graphs that take the place of decomposed operators, and of calls like `checkpointed`.
        self.inlined: dict[Node, Graph] = {}
        #: Those of its loops that have no fixed length.
        self.loop_keys: list[int] = []
        self._key: list[Hashable] = [steps]
        self._visit(self.graph)

    def __hash__(self) -> int:
        return hash(tuple(self._key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key

    def release(self) -> None:
        """Let go of the graph and its arrays. What is left serves as the key of a cache."""
        del self.graph, self.constants, self.inlined

    def _visit(self, graph: Graph) -> None:
        self._key.append(graph.structure)
        self.constants += graph.constants
        for node in graph.nodes:
            if node.is_call:
                self._visit_call(node)
            else:
                self._visit_op(node, graph)
                self._key.append(whole_exponent(node))

    def _refusal(self, node: Node, what: str, fix: str) -> UnsupportedError:
        what = f"{what} cannot be translated to {self.library.name}."
        return UnsupportedError(what, f"{fix}, or {_OUR_BACKEND}.", node.source)

    def _visit_call(self, node: Node) -> None:
        call = node.op
        if call.is_custom or call.has_effect:  # Its derivative is not that of its graph.
            raise self._refusal(
                node, f"The custom rule of {call.name}", "Call the function without its rule"
            )
        if call.name == "valued_as":  # Nor is that of this one.
            raise self._refusal(node, "This factorisation", "Use np.linalg's eigh, svd or qr")
        if isinstance(call, While | Sweeps):
            self.loop_keys.append(loop_key(call.body))
        if inlined := call.staged(node.operands)[0].inlined():
            self.inlined[node] = inlined
        for graph in [inlined] if inlined else call.graphs:
            self._visit(graph)

    def _visit_op(self, node: Node, graph: Graph) -> None:
        op = node.op
        if not rule_for(self.library, op):
            if op.decomposition:
                self.inlined[node] = extend.decompose(node)
                self._visit(self.inlined[node])
            elif op.derivative:  # Without one, NumPy computes it.
                fix = "Write it with NumPy's functions, or give it a decomposition"
                raise self._refusal(node, f"The operator {op.name}", fix)
        elif op.name in ("svd", "qr"):
            self._check_free_columns(node, graph)

    def _check_free_columns(self, node: Node, graph: Graph) -> None:
        """Two or more extra columns of a complete basis are arbitrary, and have no derivative."""
        if (start := matrices.free_columns_start(node)) is None:
            return
        for user in graph.nodes:
            if node.results[0] not in user.operands or getattr(user.op, "derivative", True) is None:
                continue
            if user.op is not extend.operators["index"] or user.params["key"][-1].stop > start:
                raise self._refusal(
                    node,
                    f"The complete basis of {node.op.name}",
                    'Pass full_matrices=False to svd and mode="reduced" to qr',
                )

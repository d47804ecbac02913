"""For extensions: graphs, their transformations, and the bases of operators and calls.

This module is provisional. Unlike the rest of the public interface, it may change between releases.

A `Graph` has `inputs`, `nodes` in order, and `outputs`. Its values are of the class `Var`. A `Node`
applies an `op` to `operands`, and has `results`. An `op` is an `Op`, which `operators` lists by
name, or a `Call`, which holds graphs of its own, as `Scan`, `While` and `Cond` do.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from workbench.ad.decompose import decompose
from workbench.ad.differentiation import Care, care
from workbench.ad.graphs import batch_graph, jvp_graph, partial_eval, transpose_graph, vjp_graph
from workbench.compiler.signature import Arguments
from workbench.compiler.tracing import trace
from workbench.core.boundary import boundary
from workbench.core.call import Call, Target
from workbench.core.errors import ArgumentValueError, UnsupportedError, warn
from workbench.core.graph import Graph
from workbench.core.interpreter import OPS
from workbench.core.node import Node, Var
from workbench.core.op import Op
from workbench.core.stage import Stage
from workbench.core.trees import Tree
from workbench.derivatives.foreign import Foreign, Transformation
from workbench.derivatives.graph_backend import GraphBackend
from workbench.random import Key, ShardKey
from workbench.transforms.calling import Function, check_function
from workbench.transforms.cond import Cond
from workbench.transforms.flat_tree import to_operand, to_result
from workbench.transforms.scan import Scan
from workbench.transforms.sweeps import Sweeps
from workbench.transforms.user_ops import elementwise_op, linear_op
from workbench.transforms.while_loop import While

__all__ = [
    "Call",
    "Cond",
    "Foreign",
    "Graph",
    "GraphBackend",
    "Node",
    "Op",
    "Scan",
    "Staged",
    "Sweeps",
    "Target",
    "Transformation",
    "UnsupportedError",
    "Var",
    "While",
    "apply_call",
    "batch_graph",
    "decompose",
    "elementwise_op",
    "jvp_graph",
    "key_for_rows",
    "linear_op",
    "operators",
    "partial_eval",
    "plain_chain_rule",
    "stage",
    "transpose_graph",
    "vjp_graph",
    "warn",
]

#: Every `Op` of the library, by name. It is read-only.
operators = types.MappingProxyType(OPS)


class Staged(NamedTuple):
    """A function as a graph, the arrays for its inputs, and what makes a tree of its outputs.

    Attributes
    ----------
    graph : Graph
    arrays : list
        The arguments' numbers, one for each input of the graph.
    unflatten : callable
        Takes a value for each output of the graph, and gives a tree like the function's result.

    Examples
    --------
    >>> staged = wb.extend.stage(lambda x: [x, -x], 2.0)
    >>> staged.unflatten(staged.graph.replay(staged.arrays))
    [np.float64(2.0), np.float64(-2.0)]
    """

    graph: Graph
    arrays: list[Any]
    unflatten: Callable[[Sequence[Any]], Tree]


@boundary
def stage(f: Function, *args: Tree) -> Staged:
    """Trace ``f(*args)`` by shapes alone, and give the graph. `f` cannot branch on its numbers.

    Returns
    -------
    Staged

    Examples
    --------
    >>> graph, arrays, unflatten = wb.extend.stage(lambda x: {"y": np.exp(x) * 2}, 0.0)
    >>> [node.op.name for node in graph.nodes]
    ['exp', 'multiply']
    >>> unflatten(graph.replay(arrays))
    {'y': np.float64(2.0)}
    """
    check_function("stage", f, "wb.extend.stage(f, x)")
    arguments = Arguments(f, args, {}, ())
    before = arguments.captures(data=False)
    (graph, captured, result, *_), _ = trace(f, arguments, before, lambda: Stage("stage", f))
    if captured or arguments.is_traced:
        raise UnsupportedError("stage got a traced value.", "Call it outside all transforms.")
    for var, name in zip(graph.inputs, arguments.names(), strict=True):
        var.name = name
    outputs = graph.outputs[: len(result.places)]  # The others are written arguments.
    graph = Graph(graph.inputs, graph.nodes, outputs).pruned()
    return Staged(graph, [to_result(to_operand(x)) for x in arguments.values], result.replaced)


@contextlib.contextmanager
def plain_chain_rule() -> Iterator[None]:
    """Inside this block, derivatives are the chain rule alone, so their graphs are short to read.

    Such a derivative may be NaN at a masked element or an infinity, and a higher one may be wrong
    at a kink. By default a staged derivative holds the operators that handle those cases.

    Examples
    --------
    >>> with wb.extend.plain_chain_rule():
    ...     graph = wb.extend.stage(wb.grad(lambda x: x * np.sin(x)), 1.0).graph
    >>> [node.op for node in graph.nodes]
    [sin, multiply, multiply, cos, multiply, add]
    """
    token = care.set(Care.UNCHECKED)
    try:
        yield
    finally:
        care.reset(token)


def apply_call(call: Call, *arrays: Any) -> list[Any]:
    """Apply a `Call` to the user's arrays, plain or traced, and give its results as such arrays.

    Examples
    --------
    >>> double = wb.extend.stage(lambda x: 2 * x, 0.0).graph
    >>> loop = wb.extend.Scan(double, carried=1, sequences=0, length=3)
    >>> wb.value_and_grad(lambda x: wb.extend.apply_call(loop, x)[0])(1.0)
    (np.float64(8.0), np.float64(8.0))
    """
    return [to_result(result) for result in call(*map(to_operand, arrays))]


def key_for_rows(key: Key, rows: range, total: int) -> Key:
    """Give a key whose draws are some `rows` of what `key` draws for a batch of `total` rows.

    The rows of a draw lie along the first axis that is as long as `rows`; or else along axis 0,
    if its length is a multiple of that. A split into one key for each of three or more rows gives
    the keys of those rows. Any other draw is that of `key`. With all rows, this is a plain key.

    Examples
    --------
    >>> key = wb.random.key(0)
    >>> part = wb.random.normal(wb.extend.key_for_rows(key, range(2, 5), 8), (3, 4))
    >>> np.array_equal(part, wb.random.normal(key, (8, 4))[2:5])
    True
    """
    if rows.step != 1 or not 0 <= rows.start < rows.stop <= total:
        raise ArgumentValueError(f"rows is {rows}.", f"Give a stretch of range({total}).")
    return Key(key._bits) if len(rows) == total else ShardKey(key._bits, rows, total)

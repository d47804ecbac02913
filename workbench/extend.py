"""For extensions: the staged graph, and the declarations of its operators.

This module is provisional. Unlike the rest of the public interface, it may change between releases.

A `Graph` has `inputs`, `nodes` in order, and `outputs`. A `Node` has a `shape` and a `dtype`, and
either a `constant`, or an `op` with `operands` and `params`, or neither if it is an input. An `op`
is an `Op`, which `operators` lists by name; a `Call`, which holds `graphs` of its own, as `Scan`
and `Cond` do; or `pick`, which takes one of a call's results.

A `GraphBackend` hands such a graph to another library. Where one of its derivatives is
differentiated again, the graph holds the operator `foreign`, whose `job` has a `graph` and `steps`.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from workbench.compiler.jit import trace
from workbench.compiler.signature import Arguments
from workbench.core.call import Call
from workbench.core.errors import ArgumentValueError, UnsupportedError
from workbench.core.graph import Graph, Node, pick
from workbench.core.interpreter import OPS
from workbench.core.op import Op
from workbench.core.trees import Tree
from workbench.derivatives.foreign import Transformation, foreign
from workbench.derivatives.graph_backend import GraphBackend
from workbench.random import Key, ShardKey
from workbench.transforms.calling import Function, check_function
from workbench.transforms.cond import Cond
from workbench.transforms.flat_tree import to_operand, to_result
from workbench.transforms.scan import Scan

__all__ = [
    "Call",
    "Cond",
    "Graph",
    "GraphBackend",
    "Node",
    "Op",
    "Scan",
    "Staged",
    "Transformation",
    "UnsupportedError",
    "foreign",
    "key_for_rows",
    "operators",
    "pick",
    "stage",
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


def stage(f: Function, *args: Tree) -> Staged:
    """Trace ``f(*args)`` as `jit` would, and give the graph.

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
    (graph, captured, result, _), _ = trace(f, arguments, arguments.reach(data=False))
    graph.outputs = graph.outputs[: len(result.places)]  # The others are writes into arguments.
    if captured or arguments.is_traced:
        raise UnsupportedError("stage got a traced value.", "Call it outside all transforms.")
    return Staged(
        graph.pruned(), [to_result(to_operand(x)) for x in arguments.values], result.replaced
    )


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

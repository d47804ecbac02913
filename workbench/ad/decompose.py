"""`decompose`, the graph that a back end computes in the place of an operator that it lacks."""

from __future__ import annotations

from workbench.ad import flat
from workbench.ad.differentiation import for_any_use
from workbench.ad.graphs import unobserved
from workbench.core.errors import ShapeError, UnsupportedError
from workbench.core.graph import Graph
from workbench.core.node import Node
from workbench.core.source import current_origin
from workbench.core.values import Values, describe
from workbench.ops.elementwise import stop_gradient


def decompose(node: Node) -> Graph:
    """Stage the decomposition of a node's operator, as a graph of the node's operands.

    Examples
    --------
    >>> (node,) = wb.extend.stage(np.logaddexp, 0.0, 1.0).graph.nodes
    >>> graph = wb.extend.decompose(node)
    >>> "log1p" in [each.op.name for each in graph.nodes]
    True
    >>> graph.replay(np.array([0.0, -np.inf]))
    [np.float64(0.0)]
    """
    op = node.op
    if node.is_call or op.decomposition is None:
        raise UnsupportedError(f"{op.name} has no decomposition.", "Translate it directly.")

    def function(operands: Values) -> Values:
        current_origin.set(node)
        result = op.decomposition(*operands, **node.params)
        return [result if op.derivative else stop_gradient(result)]

    graph = unobserved(lambda: for_any_use(lambda: flat.stage(op.name, function, node.operands)))
    if (found := describe(*graph.outputs)) != (due := describe(*node.results)):
        what = f"The decomposition of {op.name} gives {found}, but the operator gives {due}."
        raise ShapeError(what, "Make the two agree.", node.source)
    return graph

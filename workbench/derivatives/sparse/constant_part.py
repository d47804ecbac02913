"""Splits a pushforward into the part that is the same at every point, and the rest.

In a reaction-diffusion system the stencil is linear, and only the reactions vary. The constant part
is computed once. The rest has fewer entries, so it needs fewer colours.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.core.flags import chosen
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.op import OUT
from workbench.core.values import is_inexact
from workbench.ops.declare import zeros


def _zeros_like(var: Var) -> Var:
    return Var.of(zeros(var.shape, var.dtype))


def _has_constant_factors(node: Node, tangents: set[Var]) -> bool:
    """Whether it is linear in its tangents, and its other operands are constants."""
    flags = [x in tangents for x in node.operands]
    if node.is_call or node.op.derivative is None or not is_inexact(node.results[0]):
        return False
    wanted = tuple(chosen(range(len(flags)), flags))
    is_linear = any(flags) and {OUT, *wanted}.isdisjoint(node.op.derivative.keeps(wanted))
    return is_linear and all(x in tangents or x.constant is not None for x in node.operands)


def split(graph: Graph) -> tuple[Graph, Graph] | None:
    """Two graphs whose results add up to that of `graph`, which is linear in its first input.

    The first follows the paths from that input on which all factors are constants, and needs no
    other input. The second follows the other paths. None if there is no path of the first kind.
    """
    tangent, (output,) = graph.inputs[0], graph.outputs
    # Each tangent is the sum of its two parts. One that is missing here is zero.
    fixed, varying, tangents = {tangent: tangent}, dict[Var, Var](), {tangent}
    first, second = list[Node](), list(graph.nodes)
    for node in graph.nodes:
        if not _has_constant_factors(node, tangents):
            varying |= {x: x for x in node.results}
        else:
            for part, nodes in ((fixed, first), (varying, second)):
                if any(x in part for x in node.operands):
                    operands = [
                        part.get(x) or _zeros_like(x) if x in tangents else x for x in node.operands
                    ]
                    (result,) = node.results
                    part[result] = Var(result.shape, result.dtype)
                    nodes.append(replace(node, operands=tuple(operands), results=(part[result],)))
        tangents.update(filter(is_inexact, node.results))
    if output not in fixed:
        return None
    rest = Graph(graph.inputs, second, [varying.get(output) or _zeros_like(output)])
    return Graph([tangent], first, [fixed[output]]).pruned(), rest.pruned()

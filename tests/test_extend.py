import numpy as np
import pytest

import workbench as wb
from tests.harness import assert_same, normal


def test_a_graph_can_be_run_from_its_public_parts():
    def f(p, name):
        return {name: np.sum(np.tanh(p["x"] @ p["w"]) * 2, axis=0)}

    args = {"x": normal(2, 3), "w": normal(3, 2)}, "y"
    graph, arrays, unflatten = wb.extend.stage(f, *args)
    values = dict(zip(graph.inputs, arrays, strict=True))
    for node in graph.nodes:
        operands = [values.get(x, x.constant) for x in node.operands]
        values[node] = wb.extend.operators[node.op.name].impl(*operands, **node.params)
    assert_same(unflatten([values[node] for node in graph.outputs]), f(*args))


def test_a_loop_is_one_call():
    graph = wb.extend.stage(
        lambda x: wb.scan(lambda c, _: (c * x, None), x, length=5)[0], 2.0
    ).graph
    loop, result = graph.nodes
    assert (type(loop.op), loop.op.length, result.op) == (wb.extend.Scan, 5, wb.extend.pick)


def test_traced_values_are_refused():
    with pytest.raises(wb.WorkbenchError, match="outside"):
        wb.grad(lambda x: wb.extend.stage(np.sin, x))(1.0)

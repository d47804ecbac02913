import dataclasses

import numpy as np
import pytest

import workbench as wb
from tests.calls import Repeat, RepeatInPython, Summary, logistic, repeated
from tests.harness import assert_same, normal


def test_a_graph_can_be_run_from_its_public_parts():
    def f(p, name):
        return {name: np.sum(np.tanh(p["x"] @ p["w"]) * 2, axis=0)}

    args = {"x": normal(2, 3), "w": normal(3, 2)}, "y"
    graph, arrays, unflatten = wb.extend.stage(f, *args)
    values = dict(zip(graph.inputs, arrays, strict=True))
    for node in graph.nodes:
        operands = [values.get(x, x.constant) for x in node.operands]
        values[node.results[0]] = wb.extend.operators[node.op.name].impl(*operands, **node.params)
    assert_same(unflatten([values[var] for var in graph.outputs]), f(*args))


def test_a_loop_is_one_call():
    graph = wb.extend.stage(
        lambda x: wb.scan(lambda c, _: (c * x, None), x, length=5)[0], 2.0
    ).graph
    (loop,) = graph.nodes
    assert (type(loop.op), loop.op.length, list(loop.results)) == (wb.extend.Scan, 5, graph.outputs)


def test_traced_values_are_refused():
    with pytest.raises(wb.WorkbenchError, match="outside"):
        wb.grad(lambda x: wb.extend.stage(np.sin, x))(1.0)


class TestNewCalls:
    X = np.array([0.3, -0.1, 0.2])

    def plain(self, x):
        return logistic(logistic(logistic(logistic(x))))

    @pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
    @pytest.mark.parametrize("kind", [Repeat, RepeatInPython])
    @pytest.mark.filterwarnings("ignore:.*host")
    def test_it_is_compiled_and_differentiated(self, kind, device):
        f = wb.value_and_grad(lambda x: np.sum(repeated(x, kind)))
        expected = wb.value_and_grad(lambda x: np.sum(self.plain(x)))(self.X)
        compiled = wb.jit(lambda x: repeated(x, kind), device=device)
        np.testing.assert_allclose(compiled(self.X), self.plain(self.X))
        np.testing.assert_allclose(wb.jit(f, device=device)(self.X)[1], expected[1])

    @pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
    @pytest.mark.filterwarnings("ignore:.*host")
    def test_one_with_no_lowering_runs_in_python(self, device):
        def f(x):
            return wb.extend.apply_call(Summary(), 2 * x)

        assert_same(wb.jit(f, device=device)(self.X), f(self.X))
        assert "summary" in repr(wb.viz.compiled(f, self.X))

    def test_a_check_for_edge_cases_inside_it_is_kept(self):
        def f(x):
            slope = wb.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), x)))
            # Staged under jit, the body assumes that its gradient is finite.
            return wb.extend.apply_call(Repeat(wb.extend.stage(slope, self.X).graph, 1), x)[0]

        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(wb.jit(f)(self.X), [0.5 / 0.3**0.5, 1, 0.5 / 0.2**0.5])

    def test_it_is_printed_and_shown(self):
        assert "= repeat(x, times=4)\n        body(" in str(wb.extend.stage(repeated, self.X).graph)
        assert "for step in range(4)" in repr(wb.viz.compiled(repeated, self.X))
        assert "repeat(x)" in repr(wb.viz.tape(lambda x: np.sum(repeated(x)), self.X))

    def test_graphs_in_a_tuple_are_found(self):
        @dataclasses.dataclass(eq=False)
        class Switch(wb.extend.Call):
            branches: tuple

        graphs = tuple(wb.extend.stage(f, 1.0).graph for f in (np.sin, np.cos))
        assert (Switch(graphs).graphs, Switch(graphs).params) == (graphs, {})

    def test_a_missing_rule_is_named(self):
        with pytest.raises(wb.WorkbenchError, match=r"(?s)no rule for vmap.*Repeat\.batch"):
            wb.vmap(repeated)(np.ones((2, 3)))

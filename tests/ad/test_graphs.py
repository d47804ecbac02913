"""Graphs: their text, their keys, and the transformations from graph to graph."""

import gc
import re
import weakref

import numpy as np
import pytest

import workbench as wb
from tests.harness import assert_same, normal
from workbench import extend
from workbench.compiler.passes import simplify
from workbench.extend import batch_graph, jvp_graph, partial_eval, transpose_graph, vjp_graph


def graph_of(f, *args):
    return extend.stage(f, *args).graph


def straight(x, y):
    return np.sum(np.sin(x) * y), np.exp(y)


def looping(x, y):
    (last, _), every = wb.scan(lambda c, t: ((np.tanh(c[0] * t + y), c[0]), c[1] * t), (y, y), x)
    return last, every


def branching(x, y):
    return wb.cond(y > 0, lambda: (x[::-1] * y, 1.0), lambda: (np.cos(x), y * y))


def nested(x, y):
    def step(c, t):
        inner = wb.scan(lambda d, u: (np.sin(d + u), None), c, x)[0]
        return wb.cond(t > 0, lambda: inner * t, lambda: np.cos(c)), None

    return (wb.scan(step, y, x)[0],)


def recomputed(x, y):
    return (wb.checkpointed(lambda x: np.cumsum(x * y) ** 2, x),)


X, Y = normal(3), np.float64(0.7)
each_program = pytest.mark.parametrize("f", [straight, looping, branching, nested, recomputed])


def seeds_for(f):
    return tuple(np.full_like(y, 0.5 + i)[()] for i, y in enumerate(f(X, Y)))


def filled(values, flags, likes):
    values = iter(values)
    return [next(values) if x else 0 * like for x, like in zip(flags, likes, strict=True)]


def assert_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-12, atol=1e-14)


class TestText:
    def test_it_has_the_users_names_and_lines(self):
        def f(p):
            y = p["w"][1:] * 2
            return wb.cond(y[0] > 0, np.sum, np.max, y + np.array([1.0, 2.0]))

        assert re.sub(r"line \d+", "line", str(graph_of(f, {"w": X}))).splitlines() == [
            "graph(p['w']: float64[3]):",
            '    # f, line: y = p["w"][1:] * 2',
            "    v1: float64[2] = index(p['w'], key=[1:3])",
            "    v2: float64[2] = multiply(v1, 2.0)",
            "    # f, line: return wb.cond(y[0] > 0, np.sum, np.max, y + np.array([1.0, 2.0]))",
            "    v3: float64 = index(v2, key=[0])",
            "    v4: bool = greater(v3, 0.0)",
            "    v5: float64[2] = add(v2, constant(float64[2]))",
            "    v6: float64 = cond(v4, v5, v5)",
            "        if_true(v7: float64[2], v8: float64[2]):",
            "            # f, line: return wb.cond(y[0] > 0, np.sum, np.max, y + np.array([1.0, 2.0]))",
            "            v9: float64 = sum(v7, axes=(0,), keepdims=False)",
            "            return v9",
            "        if_false(v10: float64[2], v11: float64[2]):",
            "            # f, line: return wb.cond(y[0] > 0, np.sum, np.max, y + np.array([1.0, 2.0]))",
            "            v12: float64 = max(v11, axes=(0,), keepdims=False)",
            "            return v12",
            "    return v6",
        ]

    @each_program
    def test_no_name_is_defined_twice(self, f):
        graph = jvp_graph(graph_of(lambda v1, v2: f(v1, v2), X, Y), [True, True])[0]
        defined = re.findall(r"([\w']+): (?:float|bool|int)", str(graph))
        assert len(defined) == len(set(defined)) > 4

    def test_a_long_graph_is_cut_short_only_in_its_repr(self):
        graph = graph_of(lambda x: sum(np.sin(x + i) for i in range(200)), 1.0)
        assert len(repr(graph).splitlines()) == 201 and "print(graph)" in repr(graph)
        assert len(str(graph).splitlines()) > 600


class TestKey:
    @each_program
    def test_it_is_the_same_for_each_trace(self, f):
        one, other = graph_of(f, X, Y), graph_of(lambda a, b: f(a, b), X + 1, Y)
        assert one.key == other.key and hash(one.key) == hash(other.key)

    def test_it_tells_apart_all_that_compute_differently(self):
        large = np.arange(3000.0)
        changed = np.where(large == 1500, 0, large)
        functions = [
            lambda x: x - x[0],
            lambda x: x[0] - x,
            lambda x: x - x[1],
            lambda x: x * 0.0,
            lambda x: x * -0.0,
            lambda x: x[0] * np.zeros(0),
            lambda x: (x, -x),
            lambda x: (-x, x),
            lambda x: x[0] * large,
            lambda x: x[0] * changed,
            lambda x: wb.scan(lambda c, _: (c * 2, None), x, length=2)[0],
            lambda x: wb.scan(lambda c, _: (c * 3, None), x, length=2)[0],
            lambda x: wb.scan(lambda c, _: (c * 2, None), x, length=3)[0],
            lambda x: wb.hook(np.sin, x),
            lambda x: wb.hook(np.cos, x),
        ]
        arguments = [X, X[:2], X.astype(np.float32)]
        keys = {graph_of(f, x).key for f in functions for x in arguments}
        assert len(keys) == len(functions) * len(arguments)

    def test_the_structure_leaves_out_the_constants(self):
        one, other = (graph_of(lambda x, a=a: x * a, X) for a in (2.0, 3.0))
        assert one.structure == other.structure and one.key != other.key


@each_program
class TestTransformations:
    @pytest.mark.parametrize("active", [(True, False), (False, True), (True, True)])
    def test_forward(self, f, active):
        graph, flags = jvp_graph(graph_of(f, X, Y), active)
        tangents = [X * 2 * active[0], Y * active[1]]
        results = graph.replay([X, Y, *(t for t, x in zip(tangents, active, strict=True) if x)])
        values, pushed = wb.jvp(f, (X, Y), tangents)
        assert_close(results[: len(flags)], values)
        assert_close(filled(results[len(flags) :], flags, values), pushed)

    def test_reverse(self, f):
        seeds = seeds_for(f)
        graph, flags = vjp_graph(graph_of(f, X, Y), [True, True], [True] * len(seeds))
        expected = wb.vjp(f, X, Y)[1](seeds)
        assert_close(filled(graph.replay([X, Y, *seeds]), flags, [X, Y]), expected)

    def test_reverse_is_the_transpose_of_the_linear_part_of_forward(self, f):
        with extend.plain_chain_rule():
            pushed, flags = jvp_graph(graph_of(f, X, Y), [True, True])
            known, linear, unknown = partial_eval(pushed, [False, False, True, True])
            is_linear = [i < 2 for i in range(len(linear.inputs))]
            transposed = transpose_graph(linear, is_linear)
        assert unknown == (False,) * len(flags) + flags
        results = known.replay([X, Y])
        assert_close(results[: len(flags)], f(X, Y))
        found = transposed.replay([*results[len(flags) :], *seeds_for(f)])
        assert_close(found, wb.vjp(f, X, Y)[1](seeds_for(f)))

    @pytest.mark.parametrize("batched", [(True, False), (False, True), (True, True)])
    def test_batch(self, f, batched):
        examples = [(X * a if batched[0] else X, Y * a if batched[1] else Y) for a in (1, -2)]
        columns = zip(*examples, strict=True)
        arguments = [
            np.stack(x) if flag else x[0] for x, flag in zip(columns, batched, strict=True)
        ]
        graph, flags = batch_graph(graph_of(f, X, Y), 2, batched)
        results = graph.replay(arguments)
        for i, example in enumerate(examples):
            found = [y[i] if flag else y for y, flag in zip(results, flags, strict=True)]
            assert_close(found, f(*example))

    @pytest.mark.parametrize("unknown", [(True, False), (False, True), (False, False)])
    def test_the_two_halves_of_a_partial_evaluation_make_the_whole(self, f, unknown):
        known, rest, flags = partial_eval(graph_of(f, X, Y), unknown)
        early, late = ([x for x, u in zip((X, Y), unknown, strict=True) if u == b] for b in (0, 1))
        first = known.replay(early)
        second = iter(rest.replay(late + first[flags.count(False) :]))
        assert_close([next(second) if flag else first.pop(0) for flag in flags], f(X, Y))


def test_a_graph_that_is_not_linear_has_no_transpose():
    def f(x):
        return wb.scan(lambda c, _: ((c[1], np.sin(c[0])), None), (0.0, x), length=3)[0]

    with pytest.raises(wb.WorkbenchError, match=r"(?s)applies sin.*wb.scan"):
        transpose_graph(graph_of(f, 1.0), [True])


def test_flags_must_fit_the_graph():
    with pytest.raises(ValueError, match="1 flags for the graph's 2 inputs"):
        jvp_graph(graph_of(straight, X, Y), [True])


class TestCache:
    @pytest.mark.parametrize(
        "transform",
        [
            lambda graph: jvp_graph(graph, [True, False]),
            lambda graph: vjp_graph(graph, [True, True], [True, False]),
            lambda graph: batch_graph(graph, 4, [True, False]),
            lambda graph: partial_eval(graph, [True, False]),
            lambda graph: transpose_graph(graph.pruned(graph.outputs[:1]), [False, True]),
        ],
    )
    def test_equal_graphs_share_one_result(self, transform):
        assert transform(graph_of(straight, X, Y)) is transform(graph_of(straight, X + 1, Y))

    def test_settings_and_lines_are_not_mixed_up(self):
        first = graph_of(lambda x: np.sin(x) * x, X)
        second = graph_of(lambda x: np.sin(x) * x, X)
        assert first.key == second.key
        with extend.plain_chain_rule():
            plain = jvp_graph(first, [True])[0]
        assert len(plain.nodes) < len(jvp_graph(first, [True])[0].nodes)
        for graph in (first, second):
            lines = {x for node in jvp_graph(graph, [True])[0].nodes for x in node.sources}
            assert lines == {graph.nodes[0].source}

    def test_a_rule_that_changes_is_not_taken_from_the_cache(self):
        slopes = [2.0]
        identity = wb.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), lambda _, g: (slopes[0] * g,))
        slope = wb.grad(lambda x: wb.scan(lambda c, _: (identity(c), None), x, length=2)[0])
        assert slope(1.0) == 4
        slopes[0] = 3.0
        assert slope(1.0) == 9

    def test_it_keeps_no_large_array_alive(self):
        data = np.arange(100_000.0)
        data.flags.writeable, alive = False, weakref.ref(data)
        for part in (data, data[:3]):
            wb.grad(lambda x: wb.scan(lambda c, _: (c * np.sum(c * part), None), x, length=2)[0])(1.0)  # noqa: B023, F821  # fmt: skip
        del data, part
        gc.collect()
        assert alive() is None


class TestLines:
    def test_a_derivative_has_the_lines_of_the_function(self):
        def f(x):
            y = np.sin(x)
            return np.log(y)

        with extend.plain_chain_rule():
            lines = {node.op.name: node.source.text for node in graph_of(wb.grad(f), 1.0).nodes}
        assert (lines["cos"], lines["divide"]) == ("y = np.sin(x)", "return np.log(y)")

    def merged_twins(x):
        a = np.exp(x)
        b = np.exp(x)
        return a + b

    def merged_product(x):
        a = x @ x
        b = x.T @ x
        return a + b

    def merged_reshapes(x):
        a = x.reshape(-1)
        b = a.reshape(2, -1)
        return b

    def inlined(x):
        def inner(x):
            a = np.exp(x)
            return a**3

        return wb.checkpointed(inner, x) + 1

    @pytest.mark.parametrize("f", [merged_twins, merged_product, merged_reshapes, inlined])
    def test_every_line_survives_the_passes(self, f):
        graph = graph_of(f, normal(4, 4))
        before = {x for node in graph.walk() for x in node.sources}
        simple = simplify(graph)
        assert len(simple.nodes) != len(graph.nodes) and len(before) > 1
        assert {x for node in simple.walk() for x in node.sources} == before

    def test_merged_lines_survive_a_transformation(self):
        simple = simplify(graph_of(TestLines.merged_twins, X))
        mapped = batch_graph(simple, 2, [True])[0]
        assert [x.text for x in mapped.nodes[0].sources] == ["a = np.exp(x)", "b = np.exp(x)"]
        assert_same(mapped.replay([np.stack([X, X])])[0][1], 2 * np.exp(X))

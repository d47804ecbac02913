import json
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import workbench as wb
from workbench.viz._tape.data import MOST_INPUTS, MOST_OPERATORS, OPERATORS_AT_EACH_END


def f(x, y):
    u = x * y
    # A comment between the lines that run.
    return u + np.sin(x)


def network(ps, x):
    for p in ps:
        x = np.tanh(x @ p["weight"] + p["bias"])
    return np.mean(x**2)


def loop(a, x, count):
    for _ in range(count):
        x = x + a * np.sin(x)
    return x


NETWORK = [{"weight": np.eye(4), "bias": np.ones(4)}] * 2, np.ones((5, 4))
CASES = {
    "scalars": (f, 2.0, 3.0),
    "one operand twice": (lambda x: x * x, 3.0),
    "arrays": (network, *NETWORK),
    "nested": (wb.grad(f), 2.0, 3.0),
    "forward inside": (lambda x: wb.jvp(np.sin, (x,), (1.0,))[1], 2.0),
    "vmap": (lambda x: wb.vmap(f)(x, x).sum(), np.arange(3.0)),
    "jit": (wb.jit(f), 2.0, 3.0),
    "scan": (lambda x: wb.scan(lambda c, x: (c * x, None), 1.0, x)[0], np.arange(1.0, 4.0)),
    "choice": (lambda x: np.where(x > 0, x[::-1], 0).sum(), np.array([-1.0, 2.0])),
    "no elements": (lambda x: x.sum(), np.zeros((0, 4))),
    "long": (loop, 0.01, 1.0, wb.Const(200)),
}


def scene(*call):
    return wb.viz.tape(*call)._scene


@pytest.mark.parametrize("call", CASES.values(), ids=CASES)
def test_running_sums_end_at_the_adjoints_that_the_engine_found(call):
    view = wb.viz.tape(*call)
    nodes, steps = view._scene.nodes, view._scene.steps
    sums = {term.node: term.after for step in steps for term in step.terms}
    assert sums
    for place, total in sums.items():
        assert nodes[place].kind == "fold" or total == nodes[place].adjoint
    (seed,) = (step for step in steps if step.sweep == "seed")
    assert nodes[seed.node].adjoint == "1"
    assert json.loads(json.dumps(view._data, allow_nan=False))["title"] == view._scene.title


@pytest.mark.parametrize("name", ["scalars", "arrays", "nested"])
def test_no_text_in_the_figure_overlaps_or_is_clipped(name):
    figure = wb.viz.tape(*CASES[name]).figure()
    renderer = FigureCanvasAgg(figure).get_renderer()
    extents = [t.get_window_extent(renderer) for t in figure.axes[0].texts if t.get_text()]
    assert len(extents) > 15
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    assert all(figure.bbox.contains(*corner) for each in extents for corner in each.corners())


def test_steps_go_forward_and_then_back_and_sum_where_paths_meet():
    shown = scene(f, 2.0, 3.0)
    order = [(step.sweep, shown.nodes[step.node].name) for step in shown.steps[1:]]
    assert order == [
        *(("forward", name) for name in ("v1", "v2", "v3")),
        ("seed", "v3"),
        *(("backward", name) for name in ("v3", "v2", "v1")),
    ]
    assert shown.steps[1].numbers == "2 * 3"
    to_x = [term for step in shown.steps for term in step.terms if term.node == 0]
    cos, total = f"{np.cos(2):.4g}", f"{3 + np.cos(2):.4g}"
    assert [(t.factor, t.before, t.after) for t in to_x] == [(cos, "", cos), ("3", cos, total)]


def test_the_whole_function_is_listed_and_each_operator_has_its_line():
    shown = scene(f, 2.0, 3.0)
    assert [line.text for line in shown.lines][::2] == [
        "def f(x, y):",
        "    # A comment between the lines that run.",
    ]
    assert [node.line for node in shown.nodes] == [None, None, 1, 3, 3]
    assert {line.place for line in shown.lines} == {"test_tape.py"}


def test_a_function_with_no_source_still_has_a_graph():
    shown = scene(eval("lambda x: x * x"), 3.0)
    assert shown.lines == []
    assert [(node.label, node.adjoint) for node in shown.nodes] == [("x", "6"), ("v1 = x * x", "1")]


def test_inputs_are_named_by_their_paths_and_const_is_left_out():
    shown = scene(network, NETWORK[0][:1], wb.Const(NETWORK[1]))
    inputs = {node.name: node for node in shown.nodes if node.kind == "input"}
    assert set(inputs) == {"ps[0]['weight']", "ps[0]['bias']"}
    gradient = wb.grad(network)(NETWORK[0][:1], NETWORK[1])[0]["weight"]
    assert inputs["ps[0]['weight']"].adjoint == f"norm {np.linalg.norm(gradient):.4g}"
    assert inputs["ps[0]['weight']"].shape == "float64[4, 4]"


def test_the_tape_of_a_gradient_holds_the_inner_sweep_and_gives_the_second_derivative():
    shown = scene(wb.grad(lambda x: np.sin(x)), 0.5)
    assert [node.formula for node in shown.nodes][:3] == ["x", "v1 = sin(x)", "v2 = cos(x)"]
    assert shown.nodes[0].adjoint == f"{-np.sin(0.5):.4g}"
    assert shown.nodes[2].line == shown.nodes[1].line is not None
    assert "inner grad" in shown.notes[0]


@pytest.mark.parametrize(
    ("function", "found"), [(np.sin, "float64[3]"), (lambda x: (x + 1, x), "a tuple")]
)
def test_a_result_that_is_not_one_number_has_only_a_forward_sweep(function, found):
    shown = scene(function, np.ones(3))
    assert [step.sweep for step in shown.steps] == ["start", "forward"]
    assert f"The result is {found}, not one number" in str(shown)


def test_tapes_with_no_operator_say_so():
    assert "the tape is empty" in repr(wb.viz.tape(lambda: 1.0))
    assert "applied no operator" in repr(wb.viz.tape(lambda x: 1.0, 2.0))
    assert [step.sweep for step in scene(lambda x: x, 2.0).steps] == ["start", "seed"]
    assert wb.viz.tape(lambda: 1.0)._repr_mimebundle_()[0]["image/png"]


def test_a_long_tape_is_folded_and_says_so():
    whole = scene(loop, 0.01, 1.0, wb.Const(MOST_OPERATORS // 3))
    assert whole.notes == [] and len(whole.nodes) == 2 + MOST_OPERATORS // 3 * 3
    folded = scene(loop, 0.001, 1.0, wb.Const(1000))
    assert len(folded.nodes) == 2 + 2 * OPERATORS_AT_EACH_END + 1
    assert "2 inputs, 3,000 operators" in str(folded) and "one node stands for" in str(folded)
    assert folded.nodes[0].adjoint == f"{wb.grad(loop)(0.001, 1.0, 1000):.4g}"


def test_many_inputs_are_folded():
    shown = scene(lambda xs: sum(xs), [1.0] * 40)
    assert shown.nodes[MOST_INPUTS - 1].label == f"{41 - MOST_INPUTS} more inputs"
    assert len(shown.nodes) == MOST_INPUTS + 40


def test_the_first_value_that_is_not_finite_is_named():
    with np.errstate(invalid="ignore"):
        shown = scene(lambda x: np.log(x - 2) + 1, 1.0)
    assert [node.finite for node in shown.nodes] == [True, True, False, False]
    assert shown.notes == ["The first value that is not finite is v2."]


def test_bad_calls():
    with pytest.raises(wb.WorkbenchError, match=r"needs a function(.|\n)*wb.viz.tape\(f, x\)"):
        wb.viz.tape(f(2.0, 3.0))
    with pytest.raises(wb.WorkbenchError, match="inside a transform"):
        wb.grad(lambda x: wb.viz.tape(np.sin, x))(1.0)

"""The tape view: its numbers, steps, source, notes, sliders and picture."""

import contextlib
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import workbench as wb
from tests.viz.page import drawn, synced
from tests.viz.tapes import CASES, NETWORK, ask, f, last_shown, loop, network, scene, told


def numbers(derivative):
    """How a box should show a derivative."""
    derivative = np.asarray(derivative) + 0.0
    if derivative.size > 3 or derivative.ndim > 1:
        return f"norm {np.linalg.norm(derivative):.4g}"
    listed = ", ".join(f"{x:.4g}" for x in derivative.ravel())
    return f"[{listed}]" if derivative.ndim else listed


def differentiated(function, *args):
    """The function of its differentiated arguments alone, and those."""
    moving = tuple(x for x in args if not isinstance(x, wb.Const))
    fixed = [x.value for x in args if isinstance(x, wb.Const)]
    return lambda xs: function(*xs, *fixed), moving


@pytest.mark.parametrize("call", CASES.values(), ids=CASES)
def test_running_sums_end_at_the_gradient(call):
    view = wb.viz.tape(*call)
    nodes, sums = drawn(view).nodes, last_shown(drawn(view))
    function, point = differentiated(*call)
    gradient = list(map(numbers, wb.tree_leaves(wb.grad(function)(point))))
    assert [sums[i] for i in range(len(gradient))] == gradient
    assert all(nodes[node].derivative == total for node, total in sums.items())
    (seed,) = (step for step in drawn(view).steps if step.sweep == "seed")
    assert nodes[seed.node].derivative == "1"
    assert json.loads(json.dumps(synced(view), allow_nan=False))["title"] == drawn(view).title


@pytest.mark.parametrize("call", CASES.values(), ids=CASES)
def test_forward_mode_ends_at_the_jvp_for_each_input(call):
    view = wb.viz.tape(*call)
    result = next(step.node for step in drawn(view).steps if step.sweep == "seed")
    function, point = differentiated(*call)
    sizes = [np.size(leaf) for leaf in wb.tree_leaves(point)]
    _, unravel = wb.ravel(wb.tree_map(np.array, point))
    for wrt in range(len(sizes)):
        assert ask(view, wrt=wrt) == ""
        direction = unravel(np.repeat(np.eye(len(sizes))[wrt], sizes))
        assert last_shown(drawn(view))[result] == numbers(
            wb.jvp(function, (point,), (direction,))[1]
        )
        assert {step.sweep for step in drawn(view).steps} == {"start", "forward"}


def test_steps_go_forward_and_then_back_and_sum_where_paths_meet():
    shown = scene(f, 2.0, 3.0)
    order = [(step.sweep, shown.nodes[step.node].name) for step in shown.steps[1:]]
    assert order == [
        *(("forward", name) for name in ("v1", "v2", "v3")),
        ("seed", "v3"),
        *(("backward", name) for name in ("v3", "v2", "v1")),
    ]
    assert told(shown, "forward", "v1") == [["v1 = x * y", "= 2 * 3 = 6"]]
    assert told(shown, "backward", "v2") == [
        ["bar(x) += bar(v2) · cos(x)", "+= 1 · cos(2)", "+= 1 · (-0.4161) = -0.4161"]
    ]
    assert told(shown, "backward", "v1") == [
        ["bar(x) += bar(v1) · y", "+= 1 · 3 = 3", "sum over paths: -0.4161 + 3 = 2.584"],
        ["bar(y) += bar(v1) · x", "+= 1 · 2 = 2"],
    ]


def test_forward_mode_shows_its_rule_and_prints_tangents():
    view = wb.viz.tape(f, 2.0, 3.0, mode="forward")
    assert told(drawn(view), "forward", "v1")[1] == [
        "dot(v1) = dot(x) · y + dot(y) · x",
        "= 1 · 3 + 0 · 2",
        "= 3 + 0 = 3",
    ]
    lines = repr(view).split("\n")
    assert lines[1] == "Forward mode, with respect to x." and lines[2].split() == [
        "step",
        "value",
        "tangent",
    ]
    assert lines[-1].split()[-1] == "2.584"


def test_only_a_transform_whose_work_is_on_the_tape_is_named():
    rule = wb.custom_jvp(np.sin)
    rule.defjvp(lambda primals, tangents: (np.sin(primals[0]), 3 * tangents[0]))
    assert scene(rule, 1.0).notes == scene(*CASES["checkpoints"]).notes == []
    assert "inner vmap" in scene(*CASES["vmap"]).notes[0].text


def test_the_function_runs_once_for_both_modes():
    draws = []

    def noisy(x):
        draws.append(len(draws) + 2.0)
        return draws[-1] * x

    view = wb.viz.tape(noisy, 1.0)
    assert ask(view, wrt=0) == ""
    assert draws == [2.0] and drawn(view).nodes[-1].derivative == "2"


def test_where_forward_mode_cannot_pass_the_view_stays_as_it_was():
    double = wb.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, g: (np.clip(5 * g, -3, 3),))
    view = wb.viz.tape(double, 1.0)
    assert told(drawn(view), "backward", "v1")[0][-1] == "+= 3"
    assert "linear" in ask(view, wrt=0)
    assert synced(view)["mode"] == "reverse" and drawn(view).nodes[0].derivative == "3"


@pytest.mark.parametrize("name", ["scalars", "arrays", "nested", "long", "checkpoints"])
def test_no_text_in_the_figure_overlaps_or_is_clipped(name):
    figure = wb.viz.tape(*CASES[name]).figure()
    renderer = FigureCanvasAgg(figure).get_renderer()
    extents = [t.get_window_extent(renderer) for t in figure.axes[0].texts if t.get_text()]
    assert len(extents) > 15
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    assert all(figure.bbox.contains(*corner) for each in extents for corner in each.corners())


def test_the_whole_function_is_listed_and_each_operator_has_its_line():
    shown = scene(f, 2.0, 3.0)
    assert [line.text for line in shown.lines][::2] == [
        "def f(x, y):",
        "    # A comment between the lines that run.",
    ]
    assert [node.line for node in shown.nodes] == [None, None, 1, 3, 3]
    assert {line.location for line in shown.lines} == {"tapes.py"}


def test_a_function_with_no_source_still_has_a_graph():
    shown = scene(eval("lambda x: x * x"), 3.0)
    assert shown.lines == []
    assert [(n.label, n.derivative) for n in shown.nodes] == [("x", "6"), ("v1 = x * x", "1")]


def test_inputs_are_named_by_their_paths_and_const_is_left_out():
    shown = scene(network, NETWORK[0][:1], wb.Const(NETWORK[1]))
    inputs = {node.name: node for node in shown.nodes if node.kind == "input"}
    assert set(inputs) == {"ps[0]['weight']", "ps[0]['bias']"}
    gradient = wb.grad(network)(NETWORK[0][:1], NETWORK[1])[0]["bias"]
    assert inputs["ps[0]['weight']"].facts == "float64[4, 4]"
    assert inputs["ps[0]['bias']"].arrays[1][2].strip("[]").split() == list(map(numbers, gradient))


def test_the_tape_of_a_gradient_holds_the_inner_sweep_and_gives_the_second_derivative():
    shown = scene(wb.grad(lambda x: np.sin(x)), 0.5)
    assert [node.title for node in shown.nodes][:3] == ["x", "v1 = sin(x)", "v2 = cos(x)"]
    assert shown.nodes[0].derivative == f"{-np.sin(0.5):.4g}"
    assert shown.nodes[2].line == shown.nodes[1].line is not None
    assert "inner grad" in shown.notes[0].text
    assert [frame.label for frame in shown.frames] == ["backward sweep of <lambda>"]


@pytest.mark.parametrize(
    ("function", "found"), [(np.sin, "float64[3]"), (lambda x: (x + 1, x), "a tuple")]
)
def test_a_result_that_is_not_one_number_has_only_a_forward_sweep(function, found):
    view = wb.viz.tape(function, np.ones(3))
    assert [step.sweep for step in drawn(view).steps] == ["start", "forward"]
    assert f"The result is {found}, not one number" in repr(view)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_tapes_with_no_operator_say_so(mode):
    assert "the tape is empty" in repr(wb.viz.tape(lambda: 1.0, mode=mode))
    assert "applied no operator" in repr(wb.viz.tape(lambda x: 1.0, 2.0, mode=mode))
    assert scene(lambda x: x, 2.0, mode=mode).steps[-1].derivatives == [(0, "1")]
    assert wb.viz.tape(lambda: 1.0, mode=mode)._repr_mimebundle_()[0]["image/png"]


def test_a_write_and_a_maximum_are_told_in_words():
    def g(x):
        x = x.copy()
        x[0] = 5
        return np.maximum(x[1], 0)

    shown = scene(g, np.ones(2))
    assert told(shown, "forward", "v1")[0][0] == "v1 = x with [0] set to 5"
    assert told(shown, "backward", "v1")[0][0] == "bar(x) += bar(v1) with [0] set to 0"
    assert ["share(a, b) is 1" in step.description for step in shown.steps].count(True) == 1


def test_an_input_that_is_rounded_is_not_said_to_be_only_compared():
    assert scene(lambda x: np.floor(x) if x > 0 else x, 2.5).notes == []


def test_many_inputs_share_a_node():
    view = wb.viz.tape(lambda xs: sum(xs), [1.0] * 40)
    assert drawn(view).nodes[5].label == "35 more inputs"
    assert len(drawn(view).nodes) == 5 + 1 + 40
    assert "all but 5 share one node" in repr(view)


def tags(shown):
    return {node.name: node.tag for node in shown.nodes if node.tag}


def test_the_first_nan_is_marked():
    shown = scene(lambda x: np.log(x - 2) + 1, 1.0)
    assert [node.finite for node in shown.nodes] == [True, True, False, False]
    assert tags(shown) == {"v2": "first NaN"}
    (note,) = shown.notes
    assert note.text.startswith("The first NaN is the value of v2 = log(v1), at “shown = ")
    assert [step.node for step in shown.steps if step.time == note.time] == [2]
    assert tags(scene(np.sin, np.array([0, np.nan]))) == {"x": "first NaN"}


def test_a_nan_in_a_derivative_is_marked_with_the_inf_before_it():
    view = wb.viz.tape(lambda x: np.cbrt(x * x), 0.0)
    assert tags(drawn(view)) == {"v2": "first inf", "v1": "first NaN"}
    assert "The first NaN arises in the backward sweep, in the rule of v1 = x * x" in repr(view)
    ask(view, wrt=0)
    assert "The first NaN is the tangent of v2 = cbrt(v1)" in repr(view)
    ask(view, input=0, value=1)
    assert tags(drawn(view)) == {}


def test_a_nan_that_is_left_out_is_not_marked():
    x = np.array([-1.0, 0.5])
    assert tags(scene(lambda x: np.log(x)[1], x)) == {}
    assert tags(scene(lambda x: np.sqrt(np.log(x))[1], x)) == {"v2": "first NaN"}


def test_the_groups_around_the_first_nan_start_open():
    def falling(x):
        for _ in range(500):
            x = np.sqrt(x - 1) ** 2
        return x

    assert tags(scene(falling, 250.5)) == {"v752": "first NaN"}


def test_a_slider_runs_the_function_again_with_the_same_sorts_of_argument():
    seen, data = [], np.ones(2)

    def g(p, data, count):
        seen.append(p["rate"].dtype)
        return loop(p["rate"], p["start"], count) * data.sum()

    view = wb.viz.tape(g, {"rate": np.float32(0.5), "start": 1.0}, data, 2)
    sliders = {each["name"]: each for each in synced(view)["sliders"]}
    assert list(sliders) == ["p['rate']", "p['start']", "count"] and sliders["count"]["step"] == 1
    assert all(each["low"] < each["value"] < each["high"] for each in sliders.values())
    data[:] = 7
    assert ask(view, input=sliders["count"]["input"], value=3) == ""
    assert ask(view, input=0, value=0.25) == ""
    assert seen == [np.float32] * 3
    assert drawn(view).frames[0].label == "loop: for loop, 3 iterations"
    gradient = wb.grad(g)({"rate": np.float32(0.25), "start": 1.0}, np.ones(2), 3)
    assert drawn(view).nodes[0].derivative == numbers(gradient["rate"])
    assert [each["value"] for each in synced(view)["sliders"]] == [0.25, 1, 3]


def test_a_run_that_fails_leaves_the_tape_as_it_was():
    def fussy(x):
        assert x > 0, "too low"
        return x * x

    view = wb.viz.tape(fussy, 1.0)
    before = repr(view), synced(view)
    assert ask(view, input=0, value=-1).startswith("AssertionError: too low")
    assert "finite number" in ask(view, input=0, value="nan")
    assert (repr(view), synced(view)) == before


def heron(a):
    x = a
    while abs(x * x - a) > 1e-12:
        x = (x + a / x) / 2
    return x


def counts_down(a):
    count = 2 if a > 0 else -1
    while count:  # No operator runs in it.
        with contextlib.suppress(Exception):
            count -= 1
    return a * a


def staged_heron(a):
    return wb.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a)


@pytest.mark.parametrize("function", [heron, counts_down, staged_heron])
def test_a_run_that_does_not_end_is_stopped_in_any_thread(function, monkeypatch):
    monkeypatch.setattr("workbench.viz._tape.widget.LEAST_SECONDS", 0.4)
    monkeypatch.setattr("workbench.viz._tape.widget.TIMES_AS_LONG", 0)
    view = wb.viz.tape(function, 2.0)
    before, tracer = synced(view), sys.gettrace()
    with ThreadPoolExecutor(1) as pool:
        problems = [
            ask(view, input=0, value=-2),
            pool.submit(ask, view, input=0, value=-2).result(),
        ]
    assert all("did not return" in each for each in problems)
    assert any("It was at line" in each for each in problems)  # On a slow machine, f may not begin.
    assert synced(view) == before and sys.gettrace() is tracer
    assert wb.grad(function)(4.0) == pytest.approx(8 if function is counts_down else 0.25)


def test_a_loop_that_does_not_end_at_a_point_nearby_does_not_stop_the_view():
    def f(x):
        while x < 0.9:
            pass
        return 1.0

    assert scene(f, 1.0).nodes[0].derivative == "0"


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, RecursionError])
def test_whatever_the_function_raises_ends_only_that_run(error):
    def f(x):
        if x < 0:
            raise error
        return x * x

    view = wb.viz.tape(f, 1.0)
    problem = ask(view, input=0, value=-1)
    assert problem.startswith(f"{error.__name__}\n") and problem.endswith(": raise error")
    assert ask(view, input=0, value=3) == "" and drawn(view).nodes[0].derivative == "6"


def test_operators_have_names_that_the_function_does_not_use():
    def inputs(v1, v2):
        return v1 * v2 + v1

    def local(x, t1):
        v2 = x * t1
        return v2 + x

    def by_hand(x, y):
        v1 = x * y
        return v1 + x

    def bound_again(x, y):
        v1 = x * y
        v1 = v1 + x
        return v1

    for function, letter in (inputs, "t"), (local, "u"), (by_hand, "v"), (bound_again, "t"):
        names = [f"{letter}1", f"{letter}2"]
        assert [node.name for node in scene(function, 2.0, 3.0).nodes[2:]] == names
        assert [row.name for row in wb.record(function, 2.0, 3.0).rows] == names
    long = wb.viz.tape(eval(f"lambda v1: v1{' * 1.0' * 101}"), 1.0)
    assert set(re.findall(r"\bv\d+", repr(long) + str(synced(long)))) == {"v1"}


def test_a_slider_keeps_the_config_that_the_view_was_made_under():
    with wb.config(strong_zero=True):
        view = wb.viz.tape(lambda x: np.where(x > 0, np.sqrt(x), 0), 1.0)
    ask(view, input=0, value=-1)
    assert drawn(view).nodes[0].derivative == "0"


def test_bad_calls():
    with pytest.raises(wb.WorkbenchError, match=r"needs a function(.|\n)*wb.viz.tape\(f, x\)"):
        wb.viz.tape(f(2.0, 3.0))
    with pytest.raises(wb.WorkbenchError, match="inside a transform"):
        wb.grad(lambda x: wb.viz.tape(np.sin, x))(1.0)
    with pytest.raises(wb.WorkbenchError, match="no mode 'back'"):
        wb.viz.tape(np.sin, 1.0, mode="back")


def test_a_duplicated_gives_its_value_and_keeps_its_shadow():
    def squares(x):
        return np.sum(x * x)

    d = wb.Duplicated(np.array([1.0, 3.0]))
    assert repr(wb.viz.tape(squares, d)) == repr(wb.viz.tape(squares, d.val))
    assert not d.dval.any()


def test_implicit_parameters_are_the_inputs():
    p = wb.Param(np.array([1.0, 3.0]))
    view = wb.viz.tape(lambda: np.sum(p * p), wb.Params([p]))
    assert " ".join(repr(view).splitlines()[2].split()) == "params[0] [1, 3] [2, 6]"

"""The nested view: that it tells what the engine did, and leaves the engine as it was."""

import json
import math
import threading
import tracemalloc
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import workbench as wb
from tests import harness
from tests.ops.operators import CASES as OPERATORS
from tests.viz.page import drawn, synced
from workbench.core.interpreter import OPS
from workbench.core.op import Op
from workbench.numpy._convert import unbox
from workbench.numpy._traced import box
from workbench.scipy import optimize
from workbench.viz._nested import pairings
from workbench.viz._nested.observe import observe

X = np.array([[0.3, -0.2, 0.5], [0.1, 0.4, -0.6]])
W = np.array([0.7, -0.4, 0.2])


def wave(x):
    return x * np.sin(x)


def confusion(x):
    return x * wb.grad(lambda y: x + y)(1.0)


def penalty(w):
    (g,) = wb.gradient(lambda x: np.sum(np.tanh(x @ w)), X)
    return np.sum(g**2)


def pinn(w, ts):
    def u(t):
        return np.sum(np.tanh(t * w))

    return np.mean(wb.vmap(lambda t: wb.grad(wb.grad(u))(t) + u(t))(ts) ** 2)


def loop(x):
    return wb.scan(lambda c, _: (np.sin(c), None), x, length=10)[0]


def stack(x):
    for _ in range(3):
        x = wb.checkpointed(np.sin, x)
    return x


@wb.custom_jvp
def softplus(x):
    return np.log1p(np.exp(x))


softplus.defjvp(lambda xs, ts: (softplus(*xs), ts[0] / (1 + np.exp(-xs[0]))))


@wb.custom_vjp
def clipped(x):
    return x


def clip_plain(_, g):
    return (np.clip(g, -1, 1),)


clipped.defvjp(lambda x: (x, None), clip_plain)


def scene(f, *args):
    return drawn(wb.viz.nested(f, *args))


def called(f, *args):
    return scene(f, *args).variants[0]


def outline(variant):
    return [(row.depth, row.title, row.mode) for row in variant.levels]


def follow(variant, label):
    return next(path for path in variant.operator_paths if path.label == label)


def steps(path):
    return [(card.level, card.formula, card.note) for card in path.cards]


@pytest.fixture(autouse=True)
def _one_timed_run(monkeypatch):
    monkeypatch.setattr(pairings, "_TIMED_RUNS", 1)


@pytest.mark.parametrize(
    ("f", "args", "expected"),
    [
        (wb.grad(wb.grad(wave)), (2.0,), [(0, "grad(grad(wave))", "reverse"), (1, "grad(wave)", "reverse")]),
        (lambda x: wb.jvp(wave, (x,), (1.0,)), (2.0,), [(0, "jvp(wave)", "forward")]),
        (wb.jit(wb.vmap(wave)), (W,), [(0, "jit(vmap(wave))", "stage"), (1, "vmap(wave)", "batch")]),
        (wb.jacfwd(wave), (W,), [(0, "jacfwd(wave)", "batch"), (1, "jacfwd(wave)", "forward")]),
        (lambda x: wb.hessian(wave, x) + W, (2.0,), [(0, "jacobian(wave)", "batch"), (1, "jacobian(wave)", "forward"), (2, "gradient(wave)", "reverse")]),
        (lambda x: wb.gradient(wave, x), (2.0,), [(0, "gradient(wave)", "reverse")]),
        (wb.grad(stack), (0.5,), [(0, "grad(stack)", "reverse"), (1, "checkpointed(sin)", "stage"), (1, "checkpointed", "reverse")]),
        (wave, (W,), []),
    ],
)  # fmt: skip
def test_the_tree_of_transforms(f, args, expected):
    assert outline(called(f, *args)) == expected


CASES = [
    (wb.grad(wb.grad(wave)), (2.0,)),
    (wb.grad(confusion), (1.0,)),
    (wb.grad(penalty), (W,)),
    (wb.jit(wb.grad(pinn)), (W, np.linspace(0, 1, 4))),
    (wb.jacfwd(wb.grad(penalty)), (W,)),
    (wb.jacrev(wave), (np.linspace(0, 1, 12),)),
    (wb.grad(loop), (0.5,)),
    (wb.grad(stack), (0.5,)),
    (wb.grad(wb.grad(softplus)), (0.5,)),
    (wb.grad(lambda x: np.sum(clipped(x) ** 2)), (W,)),
    (wb.vmap(wb.grad(lambda x: wb.cond(x > 0, np.sqrt, np.negative, x))), (W,)),
    (wb.grad(lambda a: np.linalg.slogdet(a @ a.T)[1] + np.sum(np.linalg.svd(a)[1])), (X,)),
]


@pytest.mark.parametrize(("f", "args"), CASES)
def test_looking_changes_no_result_and_counts_what_record_counts(f, args):
    results = []
    levels = called(lambda: results.append(f(*args))).levels
    tape = wb.record(lambda: f(*args), mode=None)
    assert type(results[0]) is type(tape.result)
    np.testing.assert_array_equal(results[0], tape.result)

    modes = {each.number: each.mode for root in tape.levels for _, each in root.walk()}
    recorded = Counter(modes[level] for level, _ in {(r.level, id(r.inputs)) for r in tape.rows})
    counted = Counter()
    for level in levels:
        counted[level.mode] += level.operators
    assert +counted == recorded


@pytest.mark.parametrize("second", [wb.grad, lambda f: lambda x: wb.jvp(f, (x,), (x,))[1]])
def test_numpy_is_counted_as_a_level_under_all_would_count(second):
    """Rules write `t * partial`, which on plain numbers passes no operator's dispatch."""

    def f(x):
        return np.sin(x) * np.exp(x) / x

    eager = called(lambda x, seed: wb.vjp(second(f), x)[1](seed), 2.0, 1.0)
    staged = called(wb.jit(lambda x, seed: wb.vjp(second(f), x)[1](seed)), 2.0, 1.0)
    checks = 3  # Under jit, the check that a derivative is finite is an operator too.
    assert eager.operators == staged.operators - checks > 30


def test_the_checks_of_a_staged_derivative_are_not_listed_as_the_users_operators():
    def f(x):
        return np.sin(x) * wb.stop_gradient(x)

    followed = observe(wb.jit(wb.grad(wb.grad(f))), (1.0,)).followed
    assert [each.events[0].op for each in followed] == ["sin", "stop_gradient", "multiply"]


@pytest.mark.parametrize("name", OPERATORS)
def test_looking_changes_no_operator_s_derivatives(name):
    _, operands, params = OPERATORS[name][0]

    def apply(*operands):
        return box(OPS[name](*map(unbox, operands), **params))

    def both_modes():
        g, xs = harness.of_floats(apply, operands)
        value, pullback = wb.vjp(g, xs)
        results.append([pullback(value), wb.jvp(g, (xs,), (xs,))])

    results = []
    both_modes()
    assert {"forward", "reverse"} <= {level.mode for level in called(both_modes).levels}
    for unseen, seen in zip(*map(wb.tree_leaves, results), strict=True):
        assert type(seen) is type(unseen)
        np.testing.assert_array_equal(seen, unseen, strict=True)


def test_an_operator_is_followed_through_both_tapes():
    variant = called(wb.grad(wb.grad(np.sin)), 2.0)
    sin, cos = f"{np.sin(2):.4g}", f"{np.cos(2):.4g}"
    (path,) = variant.operator_paths
    assert steps(path) == [
        (2, "v1 = sin(x)", "tape entry, saves x"),
        (1, "v1 = sin(x)", "tape entry, saves x"),
        (0, "v1 = sin(x)", sin),
        (2, "rule of sin(x)", f"∂₂x = {cos}"),
        (1, "t1 = cos(x)", "tape entry, saves x"),
        (0, "t1 = cos(x)", cos),
        (1, "∂₂x = ∂₂v1 * t1", "tape entry, saves ∂₂v1"),
        (0, "∂₂x = ∂₂v1 * t1", cos),
        (1, "rule of ∂₂v1 * t1", "∂₁t1 = 1"),
        (0, "∂₁t1 = ∂₁∂₂x * ∂₂v1", "1"),
        (1, "rule of cos(x)", f"∂₁x = -{sin}"),
        (0, "t2 = sin(x)", sin),
        (0, "t3 = -t2", f"-{sin}"),
        (0, "∂₁x = ∂₁t1 * t3", f"-{sin}"),
    ]
    seed = "from which its backward sweep starts"
    assert [(x.text, x.meaning) for x in path.definitions] == [
        ("x = 2", "the argument x of sin"),
        ("∂₂v1 = 1", f"the adjoint of v1 at level 2, {seed}"),
        ("∂₁∂₂x = 1", f"the adjoint of ∂₂x at level 1, {seed}"),
    ]
    assert "skips this entry" in path.cards[1].explanation
    assert [(row.operators, row.entries) for row in variant.levels] == [(3, 3), (1, 1)]
    assert variant.operators == 7


def test_tangents_batches_and_nodes():
    variant = called(wb.jit(wb.vmap(lambda x: wb.jvp(np.exp, (x,), (x,)))), np.zeros(2))
    assert steps(variant.operator_paths[0]) == [
        (3, "v1 = exp(x)", "tangent d₃v1"),
        (2, "v1 = exp(x)", "batch of 2"),
        (1, "v1 = exp(x)", "node, float64[2]"),
        (0, "v1 = exp(x)", "[1, 1]"),
        (2, "d₃v1 = x * v1", "batch of 2"),
        (1, "d₃v1 = x * v1", "node, float64[2]"),
        (0, "d₃v1 = x * v1", "[0, 0]"),
    ]
    assert [card.replayed for card in variant.operator_paths[0].cards].count(True) == 2


def test_an_outer_value_is_a_constant_to_the_inner_level():
    variant = called(wb.grad(confusion), 1.0)
    assert variant.summary == "2 levels, result 1"
    path = follow(variant, "x + y")
    assert steps(path)[:2] == [
        (2, "v1 = x + y", "tape entry; x constant"),
        (1, "v1 = x + y", "tape entry"),
    ]
    assert variant.lines[path.line].text[slice(*path.columns)] == "x + y"


def test_a_jit_that_has_run_before_still_shows_its_levels():
    jitted = wb.jit(wb.grad(wave))
    jitted(2.0)
    variant = called(jitted, 2.0)
    assert [row.mode for row in variant.levels] == ["stage", "reverse"]
    assert "jit would compile" in variant.notes[0]
    assert jitted.explain() == "Trace 1: the first call."


def test_a_step_of_scan_is_followed_into_both_loops():
    path = follow(called(wb.grad(loop), 0.5), "sin(c)")
    in_numpy = [(card.formula, card.times) for card in path.cards if not card.level]
    # The backward loop starts from the last step, where c has another value.
    assert in_numpy == [(x, 10) for x in ("v1 = sin(c)", "t2 = cos(c_2)", "∂₄c_2 = ∂₄t1 * t2")]
    assert path.cards[1].note == f"{np.sin(0.5):.4g}"


def test_a_checkpoint_is_computed_again_and_its_loop_is_folded():
    variant = called(wb.grad(stack), 0.5)
    assert [(row.runs, row.operators) for row in variant.levels] == [(1, 3), (3, 3), (3, 3)]
    assert variant.levels[2].role == "in the backward sweep of level 1"
    path = follow(variant, "sin(x)")
    assert path.times == 3
    assert [heading.text for heading in path.headings] == [
        "The forward sweep",
        "Level 2's graph is replayed under level 3",
        "The backward sweep of level 3",
    ]


def test_a_custom_rule_is_followed_and_gets_plain_arrays():
    path = follow(called(wb.grad(softplus), 0.0), "softplus(x)")
    assert "Inside level 1's rule for softplus" in [heading.text for heading in path.headings]
    assert steps(path)[-1][2] == "0.5"

    seen = []
    f = wb.grad(lambda x: np.sum(wb.hook(lambda g: seen.append(type(g)), x) ** 2))
    wb.viz.nested(lambda: f(W))
    assert seen == [np.ndarray]


def test_a_level_that_is_opened_again_counts_each_operator_once():
    variant = called(wb.grad(lambda x: np.sum(wb.vmap(clipped)(x) ** 2)), W)
    assert (variant.levels[2].title, variant.levels[2].operators) == ("clipped", 2)  # np.clip's two


def test_two_calls_in_one_line_are_two_levels():
    variant = called(lambda x: [wb.grad(wave)(x), wb.grad(wave)(x)], 1.0)
    assert [row.runs for row in variant.levels] == [1, 1]


def test_a_function_with_no_transform():
    variant = called(wave, 2.0)
    assert variant.summary == f"no transform, result {wave(2.0):.4g}"
    assert [path.label for path in variant.operator_paths] == ["sin(x)", "x * v1"]
    assert variant.operators == 2


def test_the_switch_is_shown_beside_the_path_without_it():
    on, off = scene(wb.grad(penalty), W).variants[:2]
    assert [(row.mode, row.switch, row.role) for row in on.levels] == [
        ("reverse", "", ""),
        ("stage", "Switched to forward over reverse.", "traces the function to a graph"),
        ("reverse", "", "differentiates that graph"),
        ("forward", "", "the forward mode that the switch puts in"),
        ("reverse", "", "the gradient again, inside that forward mode"),
    ]
    assert off.name == "nested_switch=False"
    assert [row.mode for row in off.levels] == ["reverse", "reverse"]
    assert on.levels[0].entries == 3 < off.levels[0].entries
    assert on.notes[0] == off.notes[0] and on.notes[0].startswith("What is the switch?")
    assert "has 3 entries" in on.notes[1]
    assert f"With nested_switch=False: {off.levels[0].entries} and {off.operators}." in on.notes[1]
    assert steps(follow(on, "gradient(x, w)"))[0][2] == "tape entry, saves x, w; starts level 3"


def switched_off(x):
    with wb.config(nested_switch=False):
        return wb.gradient(wave, x)[0]


@pytest.mark.parametrize(
    ("f", "why"),
    [
        (wb.grad(switched_off), "nested_switch is off"),
        (wb.grad(wb.grad(wave)), "Only wb.gradient and wb.jacobian are switched"),
        (wb.grad(lambda x: wb.gradient(lambda y: clipped(y) ** 2, x)[0]), "uses clipped"),
        (wb.grad(lambda x: wb.gradient(lambda y: wb.hook(np.negative, y) ** 2, x)[0]), "uses hook"),
        (wb.grad(lambda x: wb.gradient(wave, x, backend=wb.AutoForward())[0]), "another backend"),
        (lambda x: wb.hessian_reverse(wave, x), "modes that its backend specifies"),
        (wb.jacfwd(lambda x: wb.gradient(wave, x)[0]), "No reverse mode"),
    ],
)  # fmt: skip
def test_why_a_call_is_not_switched(f, why):
    shown = scene(f, 0.3)
    (row,) = [row for row in shown.variants[0].levels if row.switch]
    assert not row.is_switched and not row.switch.startswith("Switched")
    assert why in row.reason
    assert "nested_switch=False" not in [variant.name for variant in shown.variants]


def test_the_four_pairings():
    shown = scene(wb.grad(wave), 2.0)
    comparison = shown.comparison
    assert comparison.title == "The second derivative of wave with respect to x"
    assert comparison.verdict == "All four agree to rounding."
    assert len({pairing.name for pairing in comparison.pairings}) == 4
    for pairing, variant in zip(comparison.pairings, shown.variants[1:], strict=True):
        assert pairing.result == [f"{2 * np.cos(2) - 2 * np.sin(2):.4g}"]
        assert " over ".join(row.mode for row in variant.levels) == pairing.name
        operators, _, entries, memory, time = (measure.amount for measure in pairing.measures)
        assert operators == variant.operators
        assert (entries == 0) == (pairing.name == "forward over forward")
        assert memory > 0 and time > 0


def test_pairings_differentiate_in_all_numbers_but_constants():
    def f(p, n, data):
        return p["a"] ** 3 * p["b"] * n * data

    comparison = scene(f, {"a": 2.0, "b": 5}, np.uint8(1), wb.Const(1.0)).comparison
    assert comparison.title.endswith("with respect to p['a'], p['b'], n")
    expected = ["60  12  60", "12   0   8", "60   8   0"]
    assert [pairing.result for pairing in comparison.pairings] == [expected] * 4
    assert [path.label for path in called(lambda a, b: a * b, 2, 3.0).operator_paths] == ["a * b"]


@pytest.mark.parametrize(
    ("f", "args", "variables", "why"),
    [
        (lambda x, k, n: k * x**2 * (n << 1), (1.0, 2, 2), "x, k", "only as an integer"),
        (lambda x, k, n: k * x[n] @ x, (W, 2, np.array([2, 0, 0])), "x, k", "only as an integer"),
        (lambda x, n: sum(x**k for k in range(n)), (2, 3), "x", "only as an integer"),
        (lambda x, n: 2 * x**n, (-1.0, 2), "x", "no finite derivative in its integers"),
    ],
)
def test_an_integer_is_held_fixed_only_with_a_reason(f, args, variables, why):
    shown = scene(f, *args)
    assert shown.comparison.title.endswith(f"with respect to {variables}")
    assert shown.comparison.verdict == "All four agree to rounding."
    assert "hold n fixed" in shown.variants[0].notes[-1] and why in shown.variants[0].notes[-1]


@pytest.mark.parametrize(
    "third",
    [
        wb.grad(wb.jacfwd(wb.grad(wave))),
        lambda x: wb.jvp(wb.grad(wb.grad(wave)), (x,), (1.0,))[1],
        wb.grad(lambda x: wb.hessian(wave, x)),
        wb.grad(lambda x: wb.gradient(lambda y: wb.gradient(wave, y)[0], x)[0]),
    ],
)
def test_a_third_derivative_has_eight_pairings(third):
    shown = scene(third, 2)
    assert shown.comparison.title == "The third derivative of wave with respect to x"
    assert shown.comparison.verdict == "All eight agree to rounding."
    assert len({pairing.name for pairing in shown.comparison.pairings}) == 8
    for pairing, variant in zip(shown.comparison.pairings, shown.variants[-8:], strict=True):
        assert pairing.result == [f"{-3 * np.sin(2) - 2 * np.cos(2):.4g}"]
        assert " over ".join(row.mode for row in variant.levels) == pairing.name


def test_the_third_derivative_in_two_variables_is_two_matrices():
    shown = scene(wb.grad(wb.grad(wb.grad(lambda a, b: a**3 * b))), 2, 5.0)
    assert [x.result for x in shown.comparison.pairings] == [
        ["30  12  |  12  0", "12   0  |   0  0"]
    ] * 8


def test_forward_over_forward_does_most_work_on_many_variables():
    comparison = scene(lambda x: np.sum(np.sin(x)), np.ones(150)).comparison
    assert "the first 100 of 150 numbers" in comparison.title
    assert comparison.pairings[0].result == [f"100 × 100, norm {10 * np.sin(1):.4g}"]
    by_name = {pairing.name: pairing.measures for pairing in comparison.pairings}
    for place in (1, 3):  # numbers computed, and memory
        most, least = (by_name[f"forward over {x}"][place].amount for x in ("forward", "reverse"))
        assert most > 5 * least


def test_pairings_that_fail_or_differ_say_so():
    comparison = scene(lambda x: clipped(x) ** 3, 0.5).comparison
    assert [bool(pairing.error) for pairing in comparison.pairings] == [False, False, True, True]
    assert "ModeError" in comparison.pairings[2].error
    hooked = scene(lambda x: wb.hook(np.negative, x) ** 3, 0.5).comparison
    assert hooked.verdict.startswith("They differ by up to 6")


@pytest.mark.parametrize("f", [wave, wb.vmap(wave), lambda x: None, lambda x: (x[0], x[1])])
def test_only_a_scalar_function_has_pairings(f):
    assert scene(f, W).comparison is None


def test_code_that_cannot_be_traced_as_a_whole_is_still_shown():
    variant = called(lambda x: math.cos(wb.grad(wave)(x)), 2.0)
    assert outline(variant) == [(0, "grad(wave)", "reverse")]
    assert "cannot be traced as a whole" in variant.notes[0]


def test_a_call_that_updates_in_place_does_so_once():
    m = wb.nn.StatefulLayer(wb.nn.Dense(1, 1), {"weight": np.ones((1, 1)), "bias": np.zeros(1)}, {})
    state = wb.optim.setup(wb.optim.Descent(0.25), m)

    def loss(x):
        return np.sum(wb.eager_update(m, wb.optim.update_, state, x))

    variant = called(wb.grad(loss), np.array([2.0]))
    assert variant.levels[1].title.startswith("eager_update(")
    assert m.ps["weight"] == 0.5


def test_every_run_gets_the_arguments_as_they_were_given():
    def f(x):
        x += 1
        return np.sum(x**3)

    x = np.ones(1)
    assert scene(f, x).comparison.pairings[0].result == ["12"]
    assert x == 1


def test_a_long_loop_is_folded_and_makes_a_small_message():
    def descend(x):
        for _ in range(300):
            x = x - 0.1 * wb.grad(wave)(x)
        return x

    view = wb.viz.nested(wb.grad(descend), 1.0)
    variant = drawn(view).variants[0]
    assert [(row.runs, row.operators) for row in variant.levels][1] == (300, 600)
    assert "2 grad(wave) ×300" in repr(view)
    assert [path.times for path in variant.operator_paths] == [300] * 4
    assert drawn(view).comparison is None and "descend does more" in variant.notes[1]
    assert len(json.dumps(synced(view))) < 30_000


def test_limits_are_stated():
    def slope(number, x):
        def f(x):
            return np.sin(x)

        f.__name__ = f"f{number}"
        return wb.grad(f)(x)

    variant = called(lambda x: [slope(number, x) for number in range(62)], 1.0)
    assert len(variant.levels) == 40 and "leaves out 22 more levels" in variant.notes[0]
    assert len(variant.operator_paths) == 60 and "only counted" in variant.notes[1]

    f = wave
    for _ in range(7):
        f = wb.grad(f)
    path = follow(called(f, 1.0), "sin(x)")
    assert path.is_truncated and len(path.cards) == 300


def test_the_engine_is_left_as_it_was_even_by_an_error():
    def fails(x):
        return wb.grad(lambda y: y / {}["missing"])(x)

    dispatch = Op.__call__
    wb.viz.nested(wave, 1.0)
    with pytest.raises(KeyError):
        wb.viz.nested(fails, 1.0)
    assert Op.__call__ is dispatch
    assert not tracemalloc.is_tracing()


def test_another_thread_is_not_counted():
    slopes = []

    def f(x):
        thread = threading.Thread(target=lambda: slopes.append(wb.grad(np.exp)(0.0)))
        thread.start()
        thread.join()
        return wb.grad(np.sin)(x)

    assert called(lambda: f(1.0)).operators == 3
    assert slopes == [1.0]


def test_bad_calls():
    with pytest.raises(TypeError, match="needs a function"):
        wb.viz.nested(2.0, wave)
    with pytest.raises(wb.WorkbenchError, match="inside a transform"):
        wb.grad(lambda x: wb.viz.nested(wave, x))(1.0)


def test_the_text_repeats_and_has_no_measurements():
    first, second = (wb.viz.nested(wb.grad(penalty), W) for _ in range(2))
    data, _ = first._repr_mimebundle_()
    assert data["text/plain"] == repr(second)
    assert "Level 2: Switched to forward over reverse." in repr(first)
    assert not any(word in repr(first) for word in ("time", "memory", " ms", "µs", "kB"))
    assert data["image/png"].startswith("iVBOR")


@pytest.mark.parametrize(("f", "args"), [*CASES[2:4], (wb.grad(wb.grad(wb.grad(wave))), (2.0,)), (lambda x: clipped(x) ** 3, (0.5,)), (dict, ())])  # fmt: skip
def test_no_text_of_the_figure_overlaps_or_is_cut_off(f, args):
    figure = wb.viz.nested(f, *args).figure()
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [text for text in figure.axes[0].texts if text.get_text()]
    boxes = [(text.get_text(), text.get_window_extent(renderer).padded(-1)) for text in texts]
    assert [text for text, box in boxes if not figure.bbox.contains(box.x1, box.y0)] == []
    assert [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)] == []


def test_the_figure_shows_what_the_page_shows(tmp_path):
    def f(x):
        return wave(x)

    f.__name__ = "$cost_{$"
    view = wb.viz.nested(f, 2.0)
    view.set_state({"_shown": [3, 1]})
    texts = [text.get_text() for text in view.figure().axes[0].texts]
    assert texts[0].startswith("Levels of $cost_{$, forward over forward")
    assert "Following x * v1" in texts
    view.save(tmp_path / "view.svg")
    assert (tmp_path / "view.svg").read_text("utf-8").startswith("<?xml")


@pytest.mark.parametrize(
    ("call", "order"),
    [
        (lambda f: lambda x: wb.taylor(f, x, order=6), 6),
        (lambda f: wb.grad(wb.jacfwd(wb.grad(f))), 3),
    ],
)
def test_taylor_mode_stands_beside_nested_forward_mode(call, order):
    def f(x):
        return np.exp(np.exp(x) - 1)

    view = wb.viz.nested(call(f), 0.0)
    taylor, nested = view._data["orders"]["pairings"]
    assert taylor["result"] == nested["result"] == [str({3: 5, 6: 203}[order])]
    assert len(taylor["measures"]) == order
    with wb.extend.plain_chain_rule():  # The view leaves out the checks for kinks.
        staged = wb.extend.stage(lambda x: wb.taylor(f, x, order=order)[-1], 0.0).graph.pruned()
    assert taylor["measures"][-1]["amount"] == sum(x.op.name != "assume" for x in staged.nodes)
    assert taylor["measures"][-1]["amount"] < nested["measures"][-1]["amount"] or order == 3
    assert "nested forward mode" in [x.get_text() for x in view.figure().axes[0].texts]


def cube_root(a):
    return np.sin(optimize.brentq(lambda x: x**3 - a, 0, 9))


@pytest.mark.parametrize(
    ("f", "steps"),
    [
        (wb.grad(cube_root), ["rule of brentq(a)"]),
        (wb.jit(wb.jacfwd(cube_root)), ["brentq(a)"]),
        (wb.grad(wb.grad(cube_root)), ["rule of brentq(a)", "rule of the rule of brentq"]),
    ],
)
def test_an_implicit_rule_is_one_step_that_can_be_opened(f, steps):
    closed = drawn(wb.viz.nested(f, 8.0)).variants[0]
    before, after = (each.operator_paths[closed.start] for each in (closed, closed.opened))
    assert set(steps) <= {x.formula.split(" = ")[-1] for x in before.cards if x.is_implicit}
    assert not before.is_truncated
    assert len(before.cards) < 10 < len(after.cards)
    assert any(" / " in card.formula for card in after.cards)  # the linear solve
    titles = {row.number: row.title for row in closed.opened.levels}
    assert len(titles) > len(closed.levels)
    assert all(titles[row.number] == row.title for row in closed.levels)

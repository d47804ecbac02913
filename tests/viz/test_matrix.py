"""The Jacobian and Hessian views: their matrices, labels, text and figures."""

import base64
import dataclasses
import itertools

import ipywidgets
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import workbench as wb
from tests.viz.page import send, synced

#: Not valid as mathematics, so Matplotlib raises if it takes this for some.
AWKWARD = r"$\nonsense{$ 损失"


def linear(matrix):
    matrix = np.asarray(matrix)
    return wb.viz.jacobian(lambda x: matrix @ x, np.ones(matrix.shape[1], matrix.dtype))


def quadratic(*diagonal):
    return wb.viz.hessian(lambda x: np.sum(np.array(diagonal) * x**2) / 2, np.ones(len(diagonal)))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def network(layers=3):
    model = wb.nn.Chain(*(wb.nn.Dense(3, 3, np.tanh) for _ in range(layers)))
    ps, st = wb.nn.setup(0, model)
    data = np.random.default_rng(0).normal(size=(4, 3))
    return (lambda ps: np.sum(model(data, ps, st)[0] ** 2)), ps


def names(view, side):
    return [label["text"] for label in synced(view)["map"]["layout"][side]["labels"]]


def facts(view):
    return dict(synced(view)["spectrum"]["facts"])


def test_trees_on_both_sides_are_laid_end_to_end():
    @dataclasses.dataclass
    class Line:
        slope: np.ndarray
        offset: float

    def g(line, x, power, unit):
        return {"y": line.slope @ x + line.offset, "more": (unit, x[0] ** power)}

    line = Line(np.array([[1.0, 2.0], [3.0, 4.0]]), 0.5)
    view = wb.viz.jacobian(g, line, np.array([5, 6]), wb.Const(2), "metres")
    assert view.matrix.tolist() == [
        [0, 0, 0, 0, 0, 10, 0],
        [5, 6, 0, 0, 1, 1, 2],
        [0, 0, 5, 6, 1, 3, 4],
    ]
    assert names(view, "rows") == ["g['more'][1]", "g['y']"]
    assert names(view, "columns") == ["line.slope", "line.offset", "x"]
    assert "line.slope[1, 0]" in repr(view)
    assert not view.matrix.flags.writeable


def test_a_hessian_in_a_tree_is_that_of_its_vector():
    loss, ps = network()
    vector, unravel = wb.ravel(ps)
    view = wb.viz.hessian(loss, ps)
    assert view.matrix.dtype == np.float32
    due = wb.hessian(lambda v: loss(unravel(v)), vector)
    np.testing.assert_allclose(view.matrix, due, atol=1e-5)
    assert names(view, "rows") == names(view, "columns")
    assert names(view, "rows")[:2] == ["ps[0]['bias']", "ps[0]['weight']"]


def test_many_leaves_are_labelled_by_their_branch():
    tree = [{"a]['": 1.0, "b.c": 2.0} for _ in range(11)]
    view = wb.viz.jacobian(lambda ps, s: s * sum(wb.tree_leaves(ps)), tree, 1.0)
    assert names(view, "columns") == [*(f"ps[{i}]" for i in range(11)), "s"]
    assert names(wb.viz.jacobian(lambda xs, s: s * sum(xs), [1.0] * 300, 1.0), "columns") == [
        "xs",
        "s",
    ]


def test_the_result_is_not_named_like_an_argument():
    assert names(wb.viz.jacobian(lambda f: 2 * f, 1.0), "rows") == ["result"]


def test_implicit_parameters():
    p, q = wb.Param(np.array([1.0, 2.0])), wb.Param(np.array([3.0]))
    view = wb.viz.jacobian(lambda: p * q, wb.Params([p, q]))
    assert view.matrix.tolist() == [[3, 0, 1], [0, 3, 2]]
    assert names(view, "columns") == ["params[0]", "params[1]"]


def test_a_shadow_is_no_part_of_the_matrix():
    view = wb.viz.hessian(lambda d: np.sum(d["w"] ** 2), wb.Duplicated({"w": np.ones(2)}))
    assert view.matrix.tolist() == [[2, 0], [0, 2]]


def test_the_function_runs_once():
    calls = []

    def f(x):
        calls.append(1)
        return np.sum(x**3)

    for make in (wb.viz.jacobian, wb.viz.hessian):
        make(f, np.ones(12))._repr_mimebundle_()
    assert len(calls) == 2


def test_a_tall_jacobian_is_computed_forwards_if_it_can_be():
    @wb.custom_vjp
    def double(x):
        return 2 * x

    double.defvjp(lambda x: (2 * x, None), lambda _, g: (np.clip(2 * g, -1e9, 1e9),))
    grid = np.arange(1500.0)
    for f, mode in ((lambda s: 2 * s * grid, "forward"), (lambda s: double(s) * grid, "reverse")):
        view = wb.viz.jacobian(f, 1.0)
        assert view.matrix[:, 0].tolist() == (2 * grid).tolist()
        assert f"{mode} mode" in synced(view)["captions"]["values"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "matrix", "words"),
    [
        (lambda: wb.viz.jacobian(np.exp, 0), [[1]], "condition number: 1"),
        (lambda: wb.viz.hessian(lambda n: n**3, 2), [[12]], "eigenvalues: 12"),
        (lambda: wb.viz.hessian(lambda x: x**2, np.array(1.0)), [[2]], "1 × 1"),
        (lambda: wb.viz.jacobian(lambda x: 7, np.ones(2)), [[0, 0]], "above 1e12"),
        (lambda: wb.viz.hessian(np.sum, np.ones(2)), np.zeros((2, 2)), "eigenvalues: ·, ·"),
        (lambda: wb.viz.jacobian(np.sin, np.zeros(0)), np.zeros((0, 0)), "matrix is empty"),
        (lambda: wb.viz.hessian(np.sum, np.zeros(0)), np.zeros((0, 0)), "No argument holds"),
        (lambda: wb.viz.hessian(lambda d: 1.0, {}), np.zeros((0, 0)), "No argument holds"),
        (lambda: wb.viz.jacobian(np.sin, wb.Const(1.0)), np.zeros((1, 0)), "No argument holds"),
        (lambda: wb.viz.jacobian(lambda x: None, 1.0), np.zeros((0, 1)), "holds no numbers"),
        (lambda: wb.viz.jacobian(lambda x: x > 0, 1.0), np.zeros((0, 1)), "holds no numbers"),
        (lambda: wb.viz.jacobian(lambda e, x: (e, x), np.ones((2, 0)), 1.0), [[1]], "f[1]"),
        (lambda: wb.viz.jacobian(np.square, np.float32(3)), [[6]], "float32"),
        (lambda: wb.viz.jacobian(lambda x, n: x[:n], np.ones(2), 1), [[1, 0, 0]], "1 × 3"),
        (lambda: wb.viz.jacobian(lambda d: 2 * d[AWKWARD], {AWKWARD: 1.0}), [[2]], "损失"),
        (lambda: linear([[1e308, 0], [0, 5e-324]]), [[1e308, 0], [0, 5e-324]], "1e308"),
        (lambda: linear([[5e-324]]), [[5e-324]], "1 × 1"),
        (lambda: linear([[1.5e308, -1.5e308]]), [[1.5e308, -1.5e308]], "too large"),
        (lambda: wb.viz.jacobian(lambda x: x * np.nan, 1.0), [[np.nan]], "NaN: ∂f/∂x."),
    ],
)
def test_odd_cases_give_a_widget_a_picture_and_a_text(make, matrix, words):
    view = make()
    assert isinstance(view, ipywidgets.DOMWidget)
    np.testing.assert_array_equal(view.matrix, np.array(matrix, view.matrix.dtype), strict=True)
    view.showing = "differences"
    data, _ = view._repr_mimebundle_()
    assert base64.b64decode(data["image/png"]).startswith(b"\x89PNG")
    assert words in data["text/plain"]


def test_bad_calls_say_what_to_write():
    for call, message in (
        (lambda: wb.viz.jacobian(3, 1.0), "needs a function"),
        (lambda: wb.viz.jacobian(np.sin), "got no point"),
        (lambda: wb.viz.hessian(np.sin), "got no point"),
        (lambda: wb.viz.hessian(np.sin, np.ones(2)), r"hessian needs a scalar, but sin"),
        (lambda: wb.viz.jacobian(lambda x: x, object()), "wb.Const"),
        (lambda: wb.viz.jacobian(lambda x: x * 1j, 1.0), "(?i)complex"),
        (lambda: wb.viz.jacobian(np.sin, np.ones(10**6)), "GB"),
        (lambda: wb.grad(lambda x: wb.viz.jacobian(np.sin, x))(1.0), "inside a transform"),
        (lambda: setattr(linear([[1.0]]), "showing", "heat"), '"sparsity"'),
    ):
        with pytest.raises(wb.WorkbenchError, match=message):
            call()


def test_singular_values_and_the_condition_number():
    assert facts(linear([[0, 3.0, 0], [-0.5, 0, 0]])) == {
        "condition number": "6",
        "rank": "2 of 2",
        "values": "3, 0.5",
    }
    for dtype in (np.float32, np.float64):
        singular = facts(linear(np.outer([1, 2, 3], [0.1, 0.7, 0.3]).astype(dtype)))
        assert (singular["condition number"], singular["rank"]) == ("∞, to rounding", "1 of 3")


@pytest.mark.parametrize(
    ("diagonal", "curvature", "condition"),
    [
        ((1.0, 4.0), "positive definite", "4"),
        ((-1.0, -4.0), "negative definite", "4"),
        ((2.0, 0.0), "positive semidefinite", "∞, to rounding"),
        ((2.0, 0.5, -8.0), "indefinite: 2 > 0, 1 < 0", "16"),
    ],
)
def test_eigenvalues_keep_their_signs(diagonal, curvature, condition):
    found = facts(quadratic(*diagonal))
    assert (found["curvature"], found["condition number"]) == (curvature, condition)
    assert found["values"] == ", ".join(f"{value:g}" for value in sorted(diagonal, reverse=True))


def test_a_chart_puts_values_at_their_ticks():
    for diagonal, labels in (((1e3, 1.0), ("1000", "1")), ((4.0, -2.0), ("4", "-2"))):
        chart = synced(quadratic(*diagonal))["spectrum"]["chart"]
        heights = {text: y for y, text in chart["y_ticks"]}
        assert [y for _, y, _, _ in chart["points"]] == pytest.approx([heights[t] for t in labels])


def test_an_asymmetric_hessian_is_called_so():
    view = wb.viz.hessian(lambda x: x[0] * wb.hook(lambda g: 3 * g, x[1]), np.ones(2))
    assert "not symmetric, in 1 pair" in repr(view)


def test_a_large_spectrum_waits_to_be_asked_for():
    def spectrum(view):
        ((reply, _),) = send(view, id="a", ask="spectrum")
        return reply["answer"]

    view = linear(np.diag(np.linspace(2.0, 8.0, 501)))
    before = repr(view)
    assert "on request" in before and not facts(view)
    assert dict(spectrum(view)["facts"])["condition number"] == "4"
    assert repr(view) == before
    huge = wb.viz.jacobian(lambda x: np.tile(x, 62_501), np.ones(20, np.float32))
    assert "not computed beyond 25,000,000 entries" in spectrum(huge)["note"]


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (np.eye(3), "3 of 9 entries, or 33.3%. It is diagonal."),
        (np.triu(np.ones((3, 3))), "upper triangular."),
        (np.eye(9, k=-1) + np.eye(9, k=2), "1 below the diagonal and 2 above."),
        (np.eye(2)[::-1], "2 of 4 entries, or 50%."),
        (np.ones((2, 2)), "No entry is zero."),
        (np.zeros((2, 2)), "exactly zero."),
    ],
)
def test_sparsity(matrix, words):
    assert synced(linear(matrix))["captions"]["sparsity"].endswith(words)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [4, 20])
def test_the_text_does_not_follow_the_last_bits(dtype, size):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    # With ties, powers of ten, zeros that rounding may miss, and in one a singular value of zero.
    regular = rng.choice([0, 0.5, 0.0625, 0.12345, 1, -0.1], (size, size)) + np.eye(size)
    for matrix in (regular, regular[[0, *range(size - 1)]]):
        texts = {
            repr(linear((matrix + rng.integers(-2, 3, matrix.shape) * eps).astype(dtype)))
            for _ in range(8)
        }
        assert texts == {repr(linear(matrix.astype(dtype)))}


def test_a_large_condition_number_has_only_the_digits_that_hold():
    view = linear(np.float32([[1, 0], [0, 1 / 123_456]]))
    assert facts(view)["condition number"] == "1.2e5" and repr(view).endswith("above 1e4")
    assert repr(linear(np.float32([[254, 0], [0, 1]]))).endswith("condition number: about 300")


def test_the_text_has_only_digits_that_are_the_same_on_any_cpu():
    row = repr(linear([[2000, 1234.5678, -0.5, 1.234e-5, 1e-12]])).splitlines()[2]
    assert row.split()[1:] == ["2000", "1235", "-0.5", "1.2e-5", "·"]
    assert repr(wb.viz.jacobian(lambda x: np.inf * x, 1.0)).splitlines()[2].split() == ["f", "inf"]


def test_a_large_text_outlines_the_matrix():
    assert repr(quadratic(*np.arange(1.0, 21))).splitlines() == [
        "Hessian of <lambda>: 20 × 20",
        "rows: x (20,)",
        "columns: x (20,)",
        "entries: from 0 to 20, with magnitudes that sum to 210",
        "eigenvalues: 20, 19, 18, 17, …, 2, 1",
        "condition number: 20",
    ]


def test_the_figure_has_blue_below_zero_and_orange_above(tmp_path):
    view = linear([[-2.0, 0.0, 1e-30, 2.0]])
    (negative, zero, tiny, positive), *_ = view.figure().axes[0].images[0].get_array()
    assert negative[2] > negative[0] and positive[0] > positive[2]
    assert zero.tolist() == [1, 1, 1] and positive[2] < tiny[2] < 0.9
    view.showing = "sparsity"
    (negative, zero, tiny, _), *_ = view.figure().axes[0].images[0].get_array()
    assert negative.tolist() == tiny.tolist() != zero.tolist()
    view.save(tmp_path / "matrix.pdf")
    assert (tmp_path / "matrix.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    "make",
    [
        lambda: wb.viz.hessian(rosenbrock, np.linspace(-1, 1, 5)),
        lambda: wb.viz.hessian(*network(6)),
        lambda: wb.viz.jacobian(lambda d: d, {"k" * 60: 1.0, "l" * 60: np.ones((9, 30)), "m": 1.0}),
        lambda: wb.viz.jacobian(lambda alpha, beta: [alpha * beta] * 20, 1e-7 / 3, 1e9 / 7),
        lambda: wb.viz.jacobian(lambda a_long_name_for_one_number: np.arange(300) * np.nan, 1.0),
    ],
)
def test_no_text_of_a_figure_overlaps_or_is_cut(make):
    figure = make().figure()
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [text for text in figure.axes[0].texts if text.get_text()]
    boxes = {text: text.get_window_extent(renderer).padded(-1) for text in texts}
    for text, box in boxes.items():
        assert figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1), text
    for a, b in itertools.combinations(texts, 2):
        if a.get_rotation() and b.get_rotation():
            apart = abs(a.get_position()[0] - b.get_position()[0])
            assert apart * np.sin(np.radians(a.get_rotation())) >= 14, (a, b)
        else:
            assert not boxes[a].overlaps(boxes[b]), (a, b)


def mixed(wrap=lambda f: f, inner=lambda x: x):
    """A float32 network as a function of a float64 vector, with a float64 result."""
    model = wb.nn.Chain(wb.nn.Dense(6, 16, np.tanh), wb.nn.Dense(16, 3))
    ps, st = wb.nn.setup(0, model)
    loss = wrap(lambda x: np.sum(model(inner(x).astype(np.float32), ps, st)[0] ** 2))
    return wb.viz.hessian(lambda x: np.float64(1) * loss(x), np.linspace(-1, 1, 6))


def in_a_scan(f):
    return lambda x: wb.scan(lambda c, s: (c + f(s * x), None), 0.0, np.ones(2))[0]


def in_a_custom_rule(f):
    g = wb.custom_vjp(lambda x: np.float64(1) * f(x))
    g.defvjp(lambda x: (g(x), x), lambda x, seed: (seed * wb.grad(f)(x),))
    return g


@pytest.mark.parametrize("wrap", [lambda f: f, wb.jit, in_a_scan, in_a_custom_rule])
def test_rounding_in_float32_is_no_asymmetry(wrap):
    view = mixed(wrap)
    assert view.matrix.dtype == np.float64 and abs(view.matrix - view.matrix.T).max() > 1e-10
    assert "not symmetric" not in repr(view)
    if wrap is not in_a_custom_rule:
        assert "6 × 6, computed partly in float32" in repr(view)
    skewed = mixed(wrap, lambda x: wb.hook(lambda g: g * [1, 1, 1.01, 1, 1, 1], x))
    assert "not symmetric, in 5 pairs of entries, starting at ∂²f/∂x[0] ∂x[2]" in repr(skewed)


def test_work_in_float32_sets_the_rank_and_the_tolerance_of_finite_differences():
    view = mixed()
    ((reply, _),) = send(view, id="a", ask="map", rows=(0, 6), columns=(0, 6), differences=True)
    assert reply["answer"]["agrees"], reply["answer"]["verdict"]
    low = np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32)
    view = wb.viz.jacobian(lambda x: np.ones(4) * (x.astype("f") @ low @ low.T), np.ones(4))
    assert facts(view)["rank"] == "2 of 4"


def test_terms_that_cancel_are_no_asymmetry():
    def constant(x):
        return np.sum(np.exp(x) / np.sum(np.exp(x)))

    view = wb.viz.hessian(constant, np.linspace(-1, 2, 7))
    assert (view.matrix != view.matrix.T).any() and "not symmetric" not in repr(view)


def test_long_labels_keep_what_tells_them_apart():
    def labels(tree):
        return names(wb.viz.jacobian(lambda ps: ps, tree), "columns")

    block = {"self_attention": {"projection": {"weight": 1.0, "bias": 1.0}}}
    assert labels({"encoder": {"layers": [block, block]}}) == [
        f"ps…[{layer}]…{end}"
        for layer in (0, 1)
        for end in ("['projection']['bias']", "['weight']")
    ]
    assert labels({f"a_very_long_prefix_{x}_and_the_same_long_ending": 1.0 for x in "qv"}) == [
        f"ps…_{x}…_the_same_long_ending']" for x in "qv"
    ]
    for keys in (["k" * 40 + x + "k" * 40 for x in "12"], ["k" * n for n in (40, 50, 60)]):
        assert len(set(labels(dict.fromkeys(keys, 1.0)))) == len(keys)

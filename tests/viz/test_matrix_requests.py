"""What the page of a matrix view asks the kernel for: windows, products and finite differences."""

import itertools

import numpy as np
import pytest

import workbench as wb
from tests.viz.page import send, synced


def ask(view, **request):
    """The kernel's answer to a request, and its buffers."""
    ((reply, buffers),) = send(view, id="a", **request)
    assert reply["id"] == "a"
    return reply["answer"], buffers


def window(view, rows=None, columns=None, differences=False):
    """The kernel's answer, with the arrays of its map."""
    rows, columns = rows or (0, view.matrix.shape[0]), columns or (0, view.matrix.shape[1])
    answer, buffers = ask(view, ask="map", rows=rows, columns=columns, differences=differences)
    if found := answer["map"]:
        shape = [len(found["layout"][side]["edges"]) - 1 for side in ("rows", "columns")]
        arrays = np.frombuffer(*buffers).reshape(-1, *shape)
        answer |= found | dict(zip(found["arrays"], arrays, strict=True))
    return answer


def check(view):
    return window(view, differences=True)


def row(view, position):
    return ask(view, ask="product", backward=True, position=position)[0]


def column(view, position):
    return ask(view, ask="product", backward=False, position=position)[0]


def with_slope(slope):
    """np.sin, with a derivative that may be wrong."""
    f = wb.custom_jvp(lambda x: np.sin(x))
    f.defjvp(lambda primals, tangents: (np.sin(primals[0]), slope(primals[0]) * tangents[0]))
    return f


def test_each_cell_shows_its_largest_entry():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(300, 400))
    matrix.flat[rng.choice(matrix.size, 120)] = [np.nan, np.inf, -np.inf] * 40
    with wb.config(strong_zero=True), np.errstate(all="ignore"):
        view = wb.viz.jacobian(lambda x: np.sum(matrix * x, axis=1), np.ones(400))
    np.testing.assert_array_equal(view.matrix, matrix)
    cells = window(view, (2, 300), (5, 388))
    rows, columns = (cells[side].astype(int) for side in ("rows", "columns"))
    row_edges, column_edges = (cells["layout"][side]["edges"] for side in ("rows", "columns"))
    np.testing.assert_array_equal(cells["values"], matrix[rows, columns])
    for i, j in np.ndindex(rows.shape):
        largest = np.abs(
            matrix[slice(*row_edges[i : i + 2]), slice(*column_edges[j : j + 2])]
        ).max()
        assert np.array_equal(abs(cells["values"][i, j]), largest, equal_nan=True)
        assert row_edges[i] <= rows[i, j] < row_edges[i + 1]
        assert column_edges[j] <= columns[i, j] < column_edges[j + 1]


def test_a_large_matrix_hides_neither_a_tiny_entry_nor_a_nan():
    def f(x):
        y = 1e6 * x
        y[1500] += 1e-300 * x[301]
        y[7] += np.nan * x[1999]
        return y

    with wb.config(strong_zero=True):  # Or else the NaN fills its column.
        view = wb.viz.jacobian(f, np.ones(2000))
    whole = window(view)
    assert len(synced(view)["map"]["bytes"]) <= 500_000 and "16 × 16" in whole["note"]
    tiny, broken = (1500 // 16, 301 // 16), (0, 124)
    assert sorted(whole["rings"]) == [(*broken, 8), (*tiny, 8)]
    found = [whole[name][tiny] for name in ("values", "rows", "columns", "shades")]
    assert found == [1e-300, 1500, 301, 1]
    assert whole["shades"][broken] == synced(view)["style"]["nonfinite"]
    assert repr(view).endswith("NaN: ∂f[7]/∂x[1999].")
    near = window(view, (1490, 1510), (290, 320))
    np.testing.assert_array_equal(near["values"], view.matrix[1490:1510, 290:320])


def test_of_many_lone_entries_the_faint_ones_get_rings():
    matrix = np.zeros((100, 100))
    matrix[::10, ::10], matrix[5::10, 5::10] = 1.0, 1e-9
    found = window(wb.viz.jacobian(lambda x: matrix @ x, np.ones(100)))["rings"]
    assert [[i, j] for i, j, _ in found] == np.argwhere(matrix == 1e-9).tolist()


def test_a_small_block_has_cells_of_its_own():
    view = wb.viz.jacobian(lambda x, s, y: np.sum(x) + s + np.sum(y), np.ones(999), 1, np.ones(500))
    edges = window(view)["layout"]["columns"]["edges"]
    assert {999, 1000} < set(edges) and len(edges) <= 126


def test_a_row_is_a_pullback_and_a_column_a_pushforward():
    def f(x, s, n):
        return {"a": np.exp(x[0]) ** n, "b": s * x}

    view = wb.viz.jacobian(f, np.array([0.0, 3.0]), 2, wb.Const(2))
    back, forth = row(view, 2), column(view, 0)
    assert back["code"] == "wb.vjp(f, x, s, n)[1](seed)"
    assert back["seed"]["tooltips"] == ["f['a']: 0", "f['b'][0]: 0", "f['b'][1]: 1"]
    assert back["result"]["tooltips"] == ["x[0]: 0", "x[1]: 2", "s: 3"]
    assert [carried for _, carried in back["operators"]] == ["[0, 1]"]
    assert forth["seed_text"] == "1 at x[0], and 0 elsewhere"
    assert forth["result"]["texts"] == ["2", "2", "0"]
    assert [carried for _, carried in forth["operators"]] == ["1", "1", "2", "[2, 0]"]
    assert all(pick(view, i)["matches"] for pick, i in itertools.product((row, column), range(3)))


def test_a_hessians_column_is_a_product_with_it():
    def g(p):
        return p["a"] ** 2 * np.sum(p["b"] ** 3)

    view = wb.viz.hessian(g, {"a": np.float32(2), "b": np.float32([1, 0.5]), "name": "text"})
    assert column(view, 1)["code"] == "wb.hvp(g, p, seed)"
    for pick in (row, column):
        assert pick(view, 1)["result"]["texts"] == ["12", "24", "0"]


def test_a_product_is_computed_and_not_copied_from_the_matrix():
    view = wb.viz.jacobian(lambda x: wb.hook(lambda g: 5 * g, x), 1.0)
    forth = column(view, 0)
    assert view.matrix.tolist() == [[5]] and forth["result"]["texts"] == ["1"]
    assert not forth["matches"] and "differs from that column" in forth["verdict"]


def test_an_inf_stays_in_its_place_in_both_modes():
    with np.errstate(all="ignore"):
        view = wb.viz.jacobian(np.sqrt, np.array([0.0, 1.0]))
    assert row(view, 1)["matches"] and column(view, 0)["matches"] and column(view, 1)["matches"]


def test_a_mode_that_a_rule_cannot_serve_is_explained():
    f = wb.custom_vjp(lambda x: 2 * x)
    f.defvjp(lambda x: (2 * x, None), lambda _, g: (np.clip(2 * g, -1e9, 1e9),))
    view = wb.viz.jacobian(f, 1.0)
    forth = column(view, 0)
    assert row(view, 0)["matches"]
    assert forth["result"] is None and "Forward mode needs" in forth["verdict"]


def test_a_long_sweep_shows_its_ends():
    def f(x):
        for _ in range(30):
            x = 2 * x
        return x

    steps = row(wb.viz.jacobian(f, 1.0), 0)["operators"]
    assert [carried for _, carried in steps[:2]] == ["1", "2"]
    assert len(steps) == 9 and steps[4][0] == "… 22 more operators"


def test_later_writes_and_settings_do_not_reach_the_view():
    x = np.array([-1.0, 4.0])
    with wb.config(strong_zero=True), np.errstate(all="ignore"):
        view = wb.viz.jacobian(lambda x: np.where(x > 0, np.sqrt(x), 0), x)
    x[:] = 9
    assert row(view, 1)["result"]["texts"] == ["0", "0.25"]
    assert check(view)["agrees"]


@pytest.mark.parametrize("later", [np.array([3.0, 3.0]), np.ones((3, 2))])
def test_a_function_that_has_changed_is_not_taken_for_a_wrong_derivative(later):
    weights = np.ones(2)
    view = wb.viz.jacobian(lambda x: weights * x, np.ones(2))
    weights = later
    for answer in (row(view, 0), column(view, 0), check(view)):
        assert "no longer gives" in answer["verdict"]


def test_an_error_reaches_the_page():
    table = {"k": 2.0}
    view = wb.viz.jacobian(lambda x: table["k"] * x, 1.0)
    table.clear()
    assert row(view, 0) == {"error": "KeyError: 'k'"}


def in_place(x):
    x *= x
    return x


def layer():
    model = wb.nn.Dense(3, 2, np.tanh)
    ps, st = wb.nn.setup(0, model)
    return (lambda x, ps=ps: model(x, ps, st)[0]), ps


@pytest.mark.parametrize(
    "make",
    [
        lambda: wb.viz.jacobian(np.log, np.array([1e-9, 1.0, 1e9])),
        lambda: wb.viz.jacobian(lambda x: np.sin(1e3 * x), np.array([0.1, 0.2])),
        lambda: wb.viz.jacobian(lambda x: 1e9 + np.sin(x), np.array([0.1, 0.2])),
        lambda: wb.viz.jacobian(lambda x: np.sin(x) ** 2 + np.cos(x) ** 2, np.array([0.3, 2.0])),
        lambda: wb.viz.jacobian(lambda x: x**3, np.zeros(2)),
        lambda: wb.viz.jacobian(lambda x: 1.0, np.ones(2)),
        lambda: wb.viz.jacobian(in_place, np.array([2, 3])),
        lambda: wb.viz.jacobian(np.tanh, np.float32([0.5, 3.0, 8.0])),
        lambda: wb.viz.jacobian(layer()[0], np.array([0.1, 0.2, 0.3])),
        lambda: wb.viz.jacobian(layer()[0], wb.Const(np.ones(3)), layer()[1]),
        lambda: wb.viz.jacobian(lambda x, n: x**n, 2, -1),
        lambda: wb.viz.hessian(lambda p: np.exp(p[0] * p[1]), (0.5, 2)),
    ],
)
def test_finite_differences_raise_no_false_alarm(make):
    answer = check(make())
    assert answer["agrees"], answer["verdict"]


@pytest.mark.parametrize("slope", [np.sin, np.zeros_like, lambda x: 1.0001 * np.cos(x)])
def test_finite_differences_find_a_wrong_rule(slope):
    def f(x):
        return np.stack([1e3 * x[0], with_slope(slope)(x[1])])

    answer = check(wb.viz.jacobian(f, np.array([1.0, 2.0])))
    assert not answer["agrees"]
    assert "disagree in 1 entry. The worst is ∂f[1]/∂x[1]" in answer["verdict"]
    assert answer["estimate"][1, 1] == pytest.approx(np.cos(2))
    assert answer["values"][1, 1] == pytest.approx(slope(2.0) - np.cos(2))


def test_what_cannot_be_compared_is_not_called_right():
    jump = check(wb.viz.jacobian(np.floor, np.array([1.0, 1.5])))
    index = check(wb.viz.jacobian(lambda x, i: x[i] ** 2, np.array([1.0, 3.0]), 1))
    for answer in (jump, index):
        assert not answer["agrees"] and "1 entry could not be compared" in answer["verdict"]
    assert "raised IndexError" in index["verdict"]
    assert index["estimate"][0, 1] == pytest.approx(6)


def test_finite_differences_have_a_limit():
    answer = check(wb.viz.jacobian(np.sum, np.ones(5001)))
    assert answer["map"] is None and "skipped beyond 5,000 columns" in answer["verdict"]


def band(n, *offsets):
    return sum(np.eye(n, k=k) for k in offsets)


@pytest.mark.parametrize(
    ("pattern", "stray"),
    [
        (band(400, -1, 0, 1), (200, 202)),  # It touches the band, in the same cell.
        (band(400, -1, 0, 1), (203, 197)),
        (band(400, *range(-30, 31)), (100, 131)),
        (band(400, -20, -1, 0, 1, 20), (100, 118)),
        (np.tril(np.ones((400, 400))), (100, 101)),
        (np.kron(np.eye(40), np.ones((10, 10))), (100, 110)),
        (band(400, 0, 1)[::2], (50, 102)),
        (np.eye(400)[:, ::2], (101, 52)),
    ],
)
def test_a_stray_entry_beside_a_pattern_is_ringed_and_named(pattern, stray):
    def overview(matrix):
        view = wb.viz.jacobian(lambda x: matrix @ x, np.ones(matrix.shape[1]))
        return window(view), synced(view)["captions"]

    cells, captions = overview(pattern)
    assert cells["rings"] == [] and "off the pattern" not in captions["sparsity"]
    cells, captions = overview(pattern + 1e-9 * np.outer(*map(unit, pattern.shape, stray)))
    ((*cell, _),) = cells["rings"]
    assert [cells[x][tuple(cell)] for x in ("rows", "columns", "values")] == [*stray, 1e-9]
    for caption in captions.values():
        assert "off the pattern of the others: ∂f[{}]/∂x[{}].".format(*stray) in caption


def unit(size, position):
    return np.arange(size) == position


@pytest.mark.parametrize("density", [0.02, 0.2, 0.6, 0.99])
def test_a_random_pattern_has_no_strays(density):
    matrix = 1.0 * (np.random.default_rng(0).random((200, 200)) < density)
    view = wb.viz.jacobian(lambda x: matrix @ x, np.ones(200))
    assert "off the pattern" not in synced(view)["captions"]["sparsity"]

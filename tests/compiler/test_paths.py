"""Python's branches under jit: one plan for each path, chosen by guards."""

import math
import re
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
import workbench.numpy as wnp
from workbench.compiler import path_policy


def counted(f):
    calls = []

    def counting(*args):
        calls.append(None)
        return f(*args)

    return counting, calls


def headings(compiled):
    return [line for line in compiled.explain().splitlines() if line.startswith("Path")]


def newton(x):
    root = 1 + x[0] ** 2
    while abs(miss := root * root - 1 - x[0] ** 2) > 1e-9:
        root = root - miss / (2 * root)
    return root * x[1]


def early(x):
    for i in range(len(x)):
        if x[i] < 0:
            return np.sum(x[: i + 1] ** 2)
    return np.prod(x)


@wb.custom_jvp
def folded(y):
    return y**2 if y > 0 else -3 * y


folded.defjvp(lambda ys, ts: (folded(*ys), ts[0] * (2 * ys[0] if ys[0] > 0 else -3.0)))


def with_jitter(x):
    a = np.diag(x) + 0.125
    while True:
        try:
            return np.sum(np.linalg.cholesky(a) ** 3)
        except np.linalg.LinAlgError:
            a = a + np.eye(2)


def if_definite(x):
    try:
        with np.errstate(all="ignore"):
            np.linalg.cholesky(np.diag(x))
    except np.linalg.LinAlgError:
        return x[0] ** 3
    return x[1] ** 2


def if_invalid(x):
    try:
        with np.errstate(all="raise"):
            y = np.sum(np.log(x[0] * np.ones(300)))
            np.sqrt(x[1])
    except FloatingPointError:
        return x[0] * x[1] ** 2
    return y * x[1] if np.sum(x * np.ones((200, 1))) > 0 else y


def if_in_range(x):
    try:
        return x[np.sum(x > 0)] ** 3
    except IndexError:
        return x[0] * x[1]


BRANCHING = {
    "text as a key": lambda x: {"0": x[0] ** 2, "1": x[1] ** 3}.get(str(np.argmax(x)), 7.0),
    "formatted key": lambda x: {"w0": x[0] ** 2, "w1": x[1] ** 3}[f"w{np.argmin(x):d}"],
    "try": with_jitter,
    "try, with an unused result": if_definite,
    "try in an inner jit": wb.jit(if_definite),
    "try, under errstate": if_invalid,
    "try, around an index": if_in_range,
    "while": newton,
    "early return": early,
    "truth of a float": lambda x: x[1] * 2 if x[0] - np.floor(x[0]) else x[1] ** 2,
    "max and sorted": lambda x: max(x[0], x[1]) * sorted(x)[0] ** 2,
    "int": lambda x: x[1] ** (int(x[0]) + 3),
    "rounding": lambda x: x[1] * math.floor(x[0]) * math.ceil(x[0]) + round(x[0]) * x[1],
    "list index": lambda x: [np.sin, np.cos][np.argmax(x)](x[0]),
    "range": lambda x: sum(x[1] ** k for k in range(np.sum(x > 0) + 1)),
    "item": lambda x: x[1] * np.sum(x > 0).item(),
    "in a custom rule": lambda x: folded(x[0]) * x[1],
    "in a checkpoint": lambda x: wb.checkpointed(early, x),
    "in an inner jit": wb.jit(early),
    "on a derivative": lambda x: x[0] ** 2 if wb.grad(early)(x)[0] > 0 else x[1] ** 3,
    "in a hook": lambda x: early(wb.hook(lambda g: g if g[0] > 0 else 2 * g, x)),
    "in a nested gradient": lambda x: np.sum(wb.gradient(early, x)[0] ** 2),
    "outside a scan": lambda x: wb.scan(
        lambda c, _, up=x[0] > 0: (c * x[1] if up else c + x[1], None), x[0], length=3
    )[0],
}
POINTS = np.array([[1.5, 2.0], [-0.25, 3.0], [2.0, -1.0], [-1.75, -0.5]])


@pytest.mark.parametrize("f", BRANCHING.values(), ids=BRANCHING)
@pytest.mark.parametrize("transform", [lambda f: f, wb.grad, lambda f: wb.jacfwd(wb.grad(f))])
def test_each_path_is_right_and_is_traced_once(f, transform):
    f, calls = counted(f)
    expected = [transform(f)(x) for x in POINTS]
    compiled = wb.jit(transform(f))
    for _ in range(4):  # From the third round on, the paths are merged.
        calls.clear()
        np.testing.assert_allclose([compiled(x) for x in POINTS], expected, rtol=1e-9)
    assert not calls
    assert all("merged" in line for line in headings(compiled))


def test_numbers_that_give_the_same_answers_share_a_plan():
    compiled = wb.jit(lambda x: x * int(x) if x else x)
    assert [compiled(x) for x in (0.25, -0.5, 0.75, 2.5, 2.25)] == [0, 0, 0, 5, 4.5]
    first, second = compiled.explain().splitlines()[:2]
    assert first == "Trace 1: the first call."
    assert "a new path" in second and "gets 2, not 0" in second
    assert "Trace 3" not in compiled.explain()


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_paths_may_differ_in_results_and_writes(device):
    def f(x):
        if x[0] > 0:
            return {"total": x.sum()}
        x[0] = 7
        return x[:1], None

    compiled = wb.jit(f, device=device)
    for _ in range(3):
        assert compiled(np.ones(2)) == {"total": 2}
        part, nothing = compiled(x := -np.ones(2))
        assert (part.tolist(), nothing, x.tolist()) == ([7], None, [7, -1])


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_plan_stops_before_what_its_condition_protects(size):
    def f(table, i):
        table = np.sin(table)
        return np.sum(table * table[i]) if i < len(table) else -np.sum(table)

    compiled, table = wb.jit(f), np.linspace(0, 1, size)
    for _ in range(2):
        for i in (1, size + 5):
            assert compiled(table, i) == pytest.approx(f(table, i))
        compiled.optimize(table, 1)


def test_an_error_on_one_path_leaves_the_others():
    def f(x):
        if x < 0:
            raise ValueError("negative")
        return np.sqrt(x)

    compiled = wb.jit(f)
    for _ in range(2):
        assert compiled(4.0) == 2
        with pytest.raises(ValueError, match="negative"):
            compiled(-1.0)


def test_a_close_call_that_the_plan_rounds_otherwise_settles_on_a_plan():
    x = np.random.default_rng(0).standard_normal(1000)
    candidates = (x * scale for scale in np.linspace(1, 2, 50))
    x = next(x for x in candidates if wb.jit(np.sum)(x) != np.sum(x))
    f, calls = counted(lambda x, total: x[0] if np.sum(x) == total else x[0] + 1e-12)
    compiled = wb.jit(f)
    for _ in range(5):
        assert compiled(x, np.sum(x)) == pytest.approx(x[0])
    assert len(calls) == 2


def test_a_branch_on_a_derivative_that_needs_care():
    def f(x):
        slope = wb.grad(lambda x: np.where(x > 0, np.sqrt(x), 0.0))(x)
        return 1.0 + x if slope >= 0 else x

    with np.errstate(all="ignore"):
        for points in ([4.0, -1.0, 9.0], [-1.0, 4.0]):
            assert list(map(wb.jit(f), points)) == [1 + x for x in points]


def test_ever_new_paths_run_eagerly_and_old_ones_stay_compiled():
    f, calls = counted(lambda x: sum(y if y > 0 else 2 * y for y in x))
    compiled, xs = wb.jit(f), np.random.default_rng(0).standard_normal((120, 20))
    with pytest.warns(UserWarning, match=r"keeps taking new paths(?s:.*)np\.where") as warned:
        found = [compiled(x) for x in xs]
    assert len(warned) == 1
    np.testing.assert_allclose(found, np.where(xs > 0, xs, 2 * xs).sum(1))
    assert compiled.explain().count("Trace ") < 40
    for _ in range(8):
        compiled(xs[0])
    calls.clear()
    assert [compiled(x) for x in xs[:20]] == found[:20]
    assert not calls


def test_many_paths_that_come_again_are_all_compiled_in_the_end():
    f, calls = counted(lambda x: x * int(x))
    compiled, xs = wb.jit(f), np.arange(100) + 0.5
    with warnings.catch_warnings(action="ignore"):
        for _ in range(3):
            calls.clear()
            assert [compiled(x) for x in xs] == list(xs * np.arange(100))
    assert not calls


def test_on_a_gpu_every_new_path_is_traced_with_one_warning(monkeypatch):
    monkeypatch.setattr(path_policy, "_ON_TRUST", 2)
    compiled = wb.jit(lambda x: x * int(x), device="cuda-sim")
    with pytest.warns(UserWarning, match="each must be traced") as warned:
        assert [compiled(x) for x in np.tile(np.arange(4.0), 3)] == [0, 1, 4, 9] * 3
    assert len(warned) == 1
    assert headings(compiled) == [f"Path {n}, 3 calls, merged:" for n in range(1, 5)]


def test_one_masked_nan_leaves_the_other_calls_on_the_quick_plans():
    compiled = wb.jit(wb.grad(lambda x: np.where(x > 0, np.sqrt(x), 0.0) if x < 5 else x))
    assert [compiled(x) for x in (4.0, 6.0, -1.0, 6.0, 1.0)] == [0.25, 1, 0, 1, 0.5]
    assert compiled.explain().count("Trace ") == 3


def test_a_path_whose_trace_shows_that_it_needs_care_is_not_traced_again():
    def f(x):
        if x > 0:
            return x
        slope = wb.grad(lambda x: np.where(x > 0, np.sqrt(x), 0.0))(x)
        return 1.0 + x if slope >= 0 else x

    f, calls = counted(f)
    compiled = wb.jit(f)
    for _ in range(2):
        calls.clear()
        assert [compiled(x) for x in (4.0, -3.0)] == [4, -2]
    assert not calls


def test_a_function_that_settles_after_many_new_paths_is_compiled_again():
    f, calls = counted(lambda x: x * int(x))
    compiled = wb.jit(f)
    with pytest.warns(UserWarning, match="new paths"):
        assert all(compiled(x) == x * x for x in np.minimum(np.arange(400.0), 300))
    assert 300 < len(calls) < 350
    assert compiled.explain().count("Trace ") == 33


def test_beyond_the_limit_the_paths_that_are_used_stay(monkeypatch):
    monkeypatch.setattr(path_policy, "_MOST_PATHS", 8)
    f, calls = counted(lambda x: x * int(x))
    compiled = wb.jit(f)
    with warnings.catch_warnings(action="ignore"):
        for x in np.arange(1.0, 20):
            for _ in range(70):
                assert compiled(x) == x * x
            calls.clear()
            assert (compiled(x), calls) == (x * x, [])
            assert len(headings(compiled)) <= 8


MERGING = {
    "a whole mask": lambda x: np.sum(x[[i for i, y in enumerate((x > 0).tolist()) if y]]),
    "shapes that differ": lambda x: x[x > 0] * 2,
    "trees and dtypes that differ": lambda x: {"a": x} if x[0] > 0 else (0, x[1] > 0, "b"),
    "large results that differ": lambda x: np.resize(x, 2000 if x[0] > 0 else 3000) * int(x[1]),
    "a write on one path": lambda x: x.fill(x[1]) if x[0] > 0 else None,
    "a tanh before the fork": wb.grad(lambda x: y * y if (y := np.tanh(x).sum()) > 0 else x[0]),
    "a loop before the fork": lambda x: early(wb.scan(lambda c, y: (c + y, c * y), 1.0, x)[1]),
    "a while_loop before the fork": wb.grad(
        lambda x: early(wb.while_loop(lambda y: y @ y < 50, lambda y: 2 * y, x))
    ),
    "a callback before the fork": lambda x: early(wb.callback(lambda y: y[::-1], x, x)),
    "a derivative that needs care": wb.grad(lambda x: early(np.where(x > 0, np.sqrt(x), x))),
}


@pytest.mark.parametrize("f", MERGING.values(), ids=MERGING)
@np.errstate(all="ignore")
def test_paths_that_alternate_stay_right_and_a_new_one_is_found(f):
    compiled = wb.jit(f)
    for x in [*POINTS[:3]] * 4 + [*POINTS] * 4:
        ours, theirs = x.copy(), x.copy()
        found, expected = (wb.tree_leaves(y) for y in ((compiled(ours), ours), (f(theirs), theirs)))
        for a, b in zip(found, expected, strict=True):
            assert (
                a == b if isinstance(b, str) else np.allclose(a, b) and np.shape(a) == np.shape(b)
            )
    assert len(headings(compiled)) > 1


def test_long_paths_are_merged_with_their_tapes():
    def f(x):
        y = x[1]
        for _ in range(2):
            for k in range(400):
                y = np.sin(y) + x[k % 2] / 8 if x[0] > 0 else np.cos(y) * x[1] / 4 + k % 3
            if y > 1:
                y = y + np.sum(wb.scan(lambda c, z: (c * z, c), y, x)[1]) / 4
        return y

    compiled, expected = wb.jit(wb.grad(f)), list(map(wb.grad(f), POINTS))
    for _ in range(4):
        np.testing.assert_allclose(list(map(compiled, POINTS)), expected, atol=1e-12)
    assert ["merged" in line for line in headings(compiled)] == [True] * 3


def test_a_merged_plan_does_the_work_before_a_late_branch_once():
    def foreign(x):
        log.append(None)
        return x

    log, compiled = [], wb.jit(lambda x: early(wb.callback(foreign, x, x)))
    for _ in range(4):
        log.clear()
        assert [compiled(x) for x in POINTS] == list(map(early, POINTS))
    assert len(log) == len(POINTS)


def test_traces_that_differ_before_their_fork_are_not_merged():
    class Factor:  # Where it comes in a set depends on its address, as with any plain object.
        def __init__(self, value):
            self.value = value

    def f(x):
        terms = {each.value: x[1] * each.value for each in {Factor(k) for k in range(2, 30)}}
        return terms[int(x[0]) + 4]

    compiled = wb.jit(f)
    for x in [*POINTS] * 5:
        assert compiled(x) == f(x)


def test_threads_that_take_different_paths():
    compiled, xs = wb.jit(newton), np.random.default_rng(0).uniform(0.1, 30, (400, 2))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(compiled, xs)), list(map(newton, xs)))


def test_paths_share_captured_data_and_only_a_few_keep_their_memory():
    data = np.linspace(1, 2, 250_000)
    compiled = wb.jit(lambda x: np.cumsum(np.cumsum(x * data))[-1] * np.ones(int(x)))
    compiled(1.0)
    tracemalloc.start()
    try:
        for x in np.arange(2.0, 22):
            compiled(float(x))
        assert tracemalloc.get_traced_memory()[0] < 12 * data.nbytes
    finally:
        tracemalloc.stop()


def test_explain_lists_the_paths_for_each_kind_of_arguments():
    compiled = wb.jit(early)
    for x in (np.ones(2), np.ones(2), np.array([1.0, -1.0]), np.array([1.0, 1.0, -1.0])):
        compiled(x)
    lines = [re.sub(r"line \d+ of ", "", x) for x in compiled.explain().splitlines()[3:]]
    assert lines == [
        "With `x` as float64[2]:",
        "Path 1, 2 calls:",
        "  early (`if x[i] < 0:`): False ×2",
        "Path 2, 1 call:",
        "  early (`if x[i] < 0:`): False, True",
        "With `x` as float64[3]:",
        "Path 1, 1 call:",
        "  early (`if x[i] < 0:`): False ×2, True",
    ]


def test_the_trace_computes_with_writes_in_place_and_loses_nothing():
    def f(x):
        table, kept = wnp.zeros(2000), []
        for i in range(1, 6):
            table[i] = table[i - 1] + x[i] if table[i - 1] < 2 else -x[i]
            if i % 2:
                kept.append(table.copy())
        return sum(each[4] if each[2] > 0 else -1.0 for each in kept)

    x = np.linspace(0.5, 1.5, 6)
    assert wb.jit(f)(x) == pytest.approx(f(x))


@pytest.mark.parametrize(
    "f",
    [
        wb.vmap(lambda y: y if y > 0 else -y),
        lambda x: wb.scan(lambda c, y: (c if y > 0 else -c, None), 1.0, x),
        lambda x: wb.cond(x[0] > 0, lambda y: y if y > 0 else -y, np.sin, x[1]),
    ],
)
def test_a_branch_on_many_values_at_once_raises(f):
    with pytest.raises(TypeError, match=r"`if`(?s:.*)np\.where"):
        wb.jit(f)(np.ones(2))


def test_printing_a_whole_number_makes_no_path(capsys):
    def f(x):
        print("largest:", np.argmax(x), f"{np.argmin(x)}")
        return x

    compiled = wb.jit(f)
    compiled(np.array([1.0, 2.0]))
    compiled(np.array([2.0, 1.0]))
    assert capsys.readouterr().out.count("Traced(int64") == 2

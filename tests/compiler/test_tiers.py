"""The two tiers, the threads, and what must hold however a plan is run."""

import gc
import multiprocessing
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.compiler import programs
from tests.harness import assert_same, interrupted_after, normal
from workbench.compiler.cpu import blas, blocks, products


def plan_of(compiled):
    (entry,) = compiled._plans.entries.values()
    return entry.plan


def both_tiers(f, *args):
    compiled = wb.jit(f)
    first = compiled(*args)
    compiled.optimize(*args)
    assert plan_of(compiled).is_fused
    for a, b in zip(wb.tree_leaves(first), wb.tree_leaves(compiled(*args)), strict=True):
        assert a.tobytes() == b.tobytes()
    return first


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed, monkeypatch):
    if seed % 2:  # Small arrays then go through blocks and threads too.
        for name, value in {"WORTH_THREADS": 100, "_LARGE": 16, "_BLOCK_BYTES": 256, "_PRODUCT_ROWS": 2}.items():  # fmt: skip
            monkeypatch.setattr(blocks, name, value)
    programs.check(seed)


def test_a_plan_is_fused_by_itself_once_it_is_hot_and_not_before():
    compiled, x = wb.jit(lambda x: np.sum(np.tanh(x) * x)), normal(1000)
    first = compiled(x)
    assert not plan_of(compiled).is_fused
    for _ in range(10**7):
        assert compiled(x) == first
        if plan_of(compiled).is_fused:
            break
    assert plan_of(compiled).is_fused


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 300, 125), (3, 20, 61), (13, 5, 37), (7, 700, 9), (200, 33, 1), (3, 2000, 3), (70, 300, 130), (500, 3, 2)],
)  # fmt: skip
def test_products_in_every_layout(rows, depth, columns, dtype):
    def f(x, y):
        lefts, rights = (
            (x, x.T.copy().T, x[::-1]),
            (y, np.sin(y.T).T, np.broadcast_to(y[:1], y.shape)),
        )
        return [a @ b + a @ y for a in lefts for b in rights], np.stack([x, -x]) @ y

    x, y = normal(rows, depth).astype(dtype), normal(depth, columns).astype(dtype)
    for got, want in zip(wb.tree_leaves(both_tiers(f, x, y)), wb.tree_leaves(f(x, y)), strict=True):
        close(got, want, atol=10 * depth * np.finfo(dtype).eps)


@pytest.mark.parametrize("library", ["numpy", "scipy"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_products_in_either_blas(library, dtype, monkeypatch):
    monkeypatch.setattr(products, "_FOR_BLAS", 20)
    monkeypatch.setattr(blas, "address", blas.address.__wrapped__)
    if library == "scipy":
        monkeypatch.setattr(blas, "_from_numpy", lambda routine: None)

    def f(x):
        views = [x[:32, :32], x.T[1:33, :32], x[::2, ::2], np.stack([x[:32, :32], x[32:, 32:]])]
        return [a @ b + b @ a for a in views for b in views]

    x = normal(64, 64).astype(dtype)
    compiled = wb.jit(f)
    for got, want in zip(compiled(x), f(x), strict=True):
        close(got, want, atol=300 * np.finfo(dtype).eps)
    assert any(step.kind == "blas" for step in plan_of(compiled).program.steps)


@pytest.mark.parametrize("size", [100, 129, 5000, 3_000_001])
def test_float32_sums_and_dots_are_as_accurate_as_numpys(size):
    x = np.random.default_rng(0).uniform(size=(4, size)).astype(np.float32)
    exact = np.sum(x, axis=1, dtype=float)
    bound = max(np.max(np.abs(np.sum(x, axis=1) / exact - 1)), 1.5 * np.finfo(np.float32).eps)
    total, dot = both_tiers(
        lambda x, y: (np.sum(x, axis=1), x[0] @ y), x, np.ones(size, np.float32)
    )
    assert max(*np.abs(total / exact - 1), abs(dot / exact[0] - 1)) <= bound


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float32])
@pytest.mark.parametrize("shape", [(3, 5), (20, 19), (3000, 70)])
def test_folds_of_every_dtype(shape, dtype):
    x = (np.random.default_rng(0).normal(size=shape) * 2).astype(int).astype(dtype)

    def f(x):
        return [how(x, axis) for how in (np.sum, np.max, np.min, np.all) for axis in (0, 1, None)]

    assert_same(both_tiers(f, x), f(x))


@pytest.mark.parametrize("place", [0, 7, 8, 50_000, 100_002])
def test_a_nan_anywhere_reaches_the_maximum(place):
    x = normal(100_003)
    x[place] = np.nan
    assert np.isnan(both_tiers(lambda x: (np.max(x), np.min(2 * x)), x)).all()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_users_operator_is_fused_and_its_error_comes_through():
    def positive(x):
        if x < 0:
            raise ValueError
        return x * x

    square = wb.elementwise(positive, lambda x: 2 * x)
    compiled, x = wb.jit(lambda x: np.sum(square(x + 1) * 2)), np.ones(200_000)
    compiled.optimize(x)
    assert compiled(x) == 1_600_000
    rows = plan_of(compiled).executable.table.every_row()
    assert any(len(getattr(row.item, "steps", ())) == 4 for row in rows)
    x[150_000] = -5
    with pytest.raises(ValueError, match="positive"):
        compiled(x)


def _heavy(w, x):
    return wb.grad(lambda w: np.sum(np.tanh(x @ w) ** 2))(w)


HEAVY = normal(32, 32), normal(3000, 32)


def test_many_threads_get_the_same_bits_while_the_tier_changes():
    compiled = wb.jit(_heavy)
    want = [compiled(HEAVY[0] + i, HEAVY[1]) for i in range(4)]

    def work(i):
        if i == 40:
            compiled.optimize(*HEAVY)
        return np.array_equal(compiled(HEAVY[0] + i % 4, HEAVY[1]), want[i % 4])

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(200)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_can_run_a_threaded_plan():
    compiled = wb.jit(_heavy)
    want = compiled(*HEAVY)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(0 if np.array_equal(compiled(*HEAVY), want) else 1)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("threads", ["1", "5"])
def test_any_number_of_threads(threads):
    script = "from tests.compiler.test_tiers import HEAVY, _heavy, both_tiers, close; [close(both_tiers(_heavy, *HEAVY), _heavy(*HEAVY)) for _ in range(3)]"
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "WORKBENCH_NUM_THREADS": threads}, check=True)  # fmt: skip


def _endless_scan(x):
    return wb.scan(lambda u, _: (np.sin(u) + 1, None), x[0], None, 10**12)[0]


def _endless_blocks(x):
    return np.sum(np.sin(x[:, None] * x))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("f", [_endless_scan, _endless_blocks])
def test_a_long_plan_can_be_interrupted(f, fused):
    x, compiled = np.ones(10**6), wb.jit(f)
    if fused:
        compiled.optimize(x)
    with interrupted_after(0.5):
        compiled(x)
    close(wb.jit(_heavy)(*HEAVY), _heavy(*HEAVY))


def test_fused_code_is_freed_with_its_function():
    compiled = wb.jit(lambda x: np.sin(x) * 2)
    compiled.optimize(normal(100))
    code = weakref.ref(plan_of(compiled).executable._library)
    del compiled
    gc.collect()
    assert code() is None


def test_a_call_that_is_only_nearly_like_the_last_is_not_taken_for_it():
    def f(x, scale, how="sum"):
        return getattr(np, how)(x["a"] * scale, axis=0), list(x)

    compiled, a = wb.jit(f), normal(3, 3)
    for args in [
        ({"a": a, "b": 0}, 2, "sum"), ({"a": a.T, "b": 0}, 2, "sum"), ({"b": 0, "a": a}, 2, "sum"),
        ({"a": a, "b": 0}, 2.5, "sum"), ({"a": a, "b": 0}, 2, "max"), ({"a": a.view(int), "b": 0}, 1, "max"),
        ({"a": a[:2], "b": 0}, 2, "sum"), ({"a": a.astype(">f8"), "b": 0}, 2, "sum"), ({"a": a, "b": 0}, True, "sum"),
    ]:  # fmt: skip
        for _ in range(2):
            (got, order), (want, keys) = compiled(*args), f(*args)
            close(got, want)
            assert (order, got.dtype) == (keys, want.dtype)


def test_one_long_call_is_fused_before_it_starts():
    compiled = wb.jit(lambda u: wb.scan(lambda u, _: (u * 0.5 + 1, None), u, None, 10**8)[0])
    assert compiled(0.0) == 2
    assert plan_of(compiled).is_fused


@pytest.mark.parametrize(
    "f",
    [
        wb.grad(lambda x, y: wb.cond(x[0] > 0, lambda u, v: np.sum(u * u) + np.sum(v), lambda u, v: np.sum(u), 2 * x, np.exp(y))),
        lambda x, y: np.concatenate([np.exp(y)[:0], x]),
        lambda x, y: wb.scan(lambda c, row: (c + row, None), x, np.exp(y)[:0])[0],
        lambda x, y: np.exp(x)[:, None][:, :0] @ np.exp(y)[None][:0],
    ],
)  # fmt: skip
def test_a_step_that_nothing_reads(f):
    args = np.linspace(1, 2, 50), np.linspace(1, 2, 21)
    assert_same(both_tiers(f, *args), f(*args))


def test_many_small_updates_are_not_lost_beside_a_large_total():
    def f(total, rows, updates):
        return total + wb.grad(lambda z: np.sum(z[rows] * updates))(total)

    args = np.full(2, 1e4, np.float32), np.zeros(100_000, int), np.full(100_000, 4e-4, np.float32)
    close(both_tiers(f, *args), [10_040, 10_000], rtol=1e-5)


def test_the_gradient_of_a_long_chain_of_slices():
    def f(x):
        rest = x
        for _ in range(600):
            rest = rest[1:]
        return np.sum(np.sin(x)) + np.sum(rest * rest)

    assert_same(wb.jit(wb.grad(f))(normal(650)), wb.grad(f)(normal(650)))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64])
@pytest.mark.parametrize("shape", [(3, 3), (130, 70), (2, 150, 150), (1, 200)])
def test_products_of_integers_and_booleans_need_no_array_of_terms(shape, dtype):
    def f(x, y):
        return x.mT @ y + y.mT @ x, x @ y.mT

    x, y = (np.random.default_rng(0).normal(size=(2, *shape)) ** 5 / 50).astype(int).astype(dtype)
    assert_same(both_tiers(f, x, y), f(x, y))
    compiled = wb.jit(f)
    compiled(x, y)
    assert plan_of(compiled).executable.table.frame_bytes < 4_000_000


def test_a_long_sum_of_wide_rows_needs_no_wide_copy():
    compiled, x = wb.jit(lambda x: np.sum(x * np.ones((5000, 1), np.float32), axis=0)), np.ones(40_000, np.float32)  # fmt: skip
    close(compiled(x), 5000)
    assert plan_of(compiled).executable.table.frame_bytes < 20_000_000

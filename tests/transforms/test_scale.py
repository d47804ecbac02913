"""Memory, as tracemalloc counts it, and sizes at which recursion would fail."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.harness import normal, peak_memory

MB = 2**20


def chain(length):
    def f(x):
        for _ in range(length):
            x = x * 1.000001
        return x

    return f


def test_a_million_operations():
    close(wb.grad(chain(10**6))(1.0), 1.000001**10**6)


def test_a_tapes_memory_is_linear():
    small, large = (peak_memory(wb.grad(chain(length)), 1.0)[0] for length in (5000, 20000))
    assert 3 < large / small < 5


def test_long_graphs_and_chains_of_views():
    close(wb.jit(wb.grad(chain(5000)))(1.0), 1.000001**5000)

    def f(x):
        view = x = x.copy()
        for _ in range(3000):
            view = view[::-1]
        x *= 2
        view[0] *= 3
        return np.sum(x)

    close(wb.grad(f)(np.ones(2)), [6, 2])


def test_the_tape_keeps_only_what_rules_read():
    def f(x):
        for _ in range(50):
            x = 2 * x + 1
        return np.sum(x)

    assert peak_memory(wb.grad(f), np.zeros(MB // 8))[0] < 8 * MB


def test_a_constant_in_a_loop_is_kept_once():
    matrix = np.eye(362)  # 1 MB

    def f(x):
        for _ in range(50):
            x = matrix @ x
        return np.sum(x)

    assert peak_memory(wb.grad(f), np.ones(362))[0] < 3 * MB
    matrix.flags.writeable = False
    assert peak_memory(wb.grad(f), np.ones(362))[0] < MB / 2


def test_the_backward_pass_frees_what_it_has_used():
    held = []

    def f(x):
        x = wb.hook(lambda g: held.append(tracemalloc.get_traced_memory()[0]), x)
        for _ in range(40):
            x = np.sin(x)
        return np.sum(x)

    assert peak_memory(wb.grad(f), np.ones(MB // 8))[0] > 40 * MB
    assert held[0] < 8 * MB


@pytest.mark.parametrize("compile_", [lambda f: f, wb.jit])
def test_checkpointing_cuts_memory_fourfold(compile_):
    w, x = normal(32, 32) / 6, normal(512, 32)

    def loss(run):
        def f(w, h):
            def block(h):
                for _ in range(20):
                    h = np.tanh(h @ w)
                return h

            for _ in range(20):
                h = run(block, h)
            return np.sum(h)

        gradient = compile_(wb.grad(f))
        if compile_ is wb.jit:
            gradient.optimize(w, x)
        return peak_memory(gradient, w, x)

    (plain, want), (saved, got) = loss(lambda f, h: f(h)), loss(wb.checkpointed)
    close(got, want)
    assert plain > 4 * saved


def test_twenty_thousand_inputs_in_bounded_memory():
    x = np.linspace(1, 2, 20_000)
    used, (diagonal,) = peak_memory(wb.diaghessian, lambda x: np.sum(x**3), x)
    close(diagonal, 6 * x)
    assert used < 64 * MB
    used, jacobian = peak_memory(wb.jacfwd(lambda x: np.stack([np.sum(x * x), x[0]])), x)
    close(jacobian[0], 2 * x)
    assert used < 64 * MB
    used, jacobian = peak_memory(wb.jacrev(lambda s: s[0] * x + s[1]), np.ones(2))
    close(jacobian[:, 0], x)
    assert used < 64 * MB


@pytest.mark.parametrize("compile_", [lambda f: f, wb.jit])
@pytest.mark.parametrize("jacobian", [wb.jacfwd, wb.jacrev])
def test_chunks_that_do_not_divide_the_inputs(compile_, jacobian):
    x = np.linspace(1, 2, 1501)
    close(compile_(jacobian(lambda x: np.cumsum(x**2)))(x), np.tril(np.tile(2 * x, (1501, 1))))


def test_chunks_nest():
    x = np.linspace(1, 2, 1501)
    close(wb.grad(lambda x: np.sum(wb.diaghessian(lambda x: np.sum(x**4), x)[0]))(x), 24 * x)


def test_a_large_result_is_not_held_twice():
    used, jacobian = peak_memory(wb.jacfwd(np.square), np.ones(4000))
    assert jacobian.flags.writeable
    assert used < jacobian.nbytes + 64 * MB


@pytest.mark.parametrize(
    "dense",
    [
        lambda x: wb.hessian(lambda x: x @ x, x),
        lambda x: wb.hessian_reverse(lambda x: x @ x, x),
        lambda x: wb.jacobian(np.sin, x),
        lambda x: wb.jacobian(np.sin, x, backend=wb.AutoFiniteDiff()),
        wb.jacfwd(np.sin),
        wb.jit(wb.jacrev(np.sin)),
    ],
)
def test_what_cannot_fit_is_refused_at_once(dense):
    with pytest.raises(wb.WorkbenchError, match=r"(?s)32,000.0 GB.*hvp.*diaghessian"):
        dense(np.ones(2_000_000))

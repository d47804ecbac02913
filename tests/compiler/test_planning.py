import numpy as np

import workbench as wb
from tests.harness import normal
from workbench.compiler import arena
from workbench.compiler.lower import lower
from workbench.core.stage import stage
from workbench.numpy._traced import Traced


def program(f, *args):
    return lower(stage("jit", lambda *xs: [f(*map(Traced, xs)).value], args)[0])


def kinds(f, *args):
    return [step.kernel.kind for step in program(f, *args).steps]


def test_common_dead_and_constant_work_is_dropped():
    def f(x):
        np.cos(x)
        return (np.sin(x) + x) * (x + np.sin(1.0 * wb.stop_gradient(x))) * np.exp(0.0)

    assert kinds(f, normal(3)) == ["map"] * 3


def test_views_and_transposes_move_nothing():
    assert kinds(lambda x: x.T[1:, ::-1][None] * 2, normal(3, 4)) == ["map"]
    assert kinds(lambda x: x.reshape(6, 2).T @ x.reshape(2, 6).T, normal(3, 4)) == ["gemm"]


def test_the_arena_is_reused():
    def f(x):
        for _ in range(100):
            x = np.sin(x)
        return x

    assert arena.assign(program(f, normal(1024)))[1] == 2 * 8 * 1024

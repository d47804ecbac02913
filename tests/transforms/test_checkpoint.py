import numpy as np
from numpy.testing import assert_allclose as close

import workbench as wb
import workbench.numpy as drop_in
from tests.harness import check, normal


def program(checkpointed):
    def f(w, x):
        def block(pair, label):
            inner = checkpointed(lambda h: np.sin(h @ w), pair["h"])
            return {"h": inner * np.sum(w), "label": label, "best": np.argmax(inner)}

        out = checkpointed(block, {"h": x}, "text")
        assert out["label"] == "text"
        return out["h"] * drop_in.take(x, out["best"])

    return f


def test_it_is_the_function_under_every_transform():
    check(
        program(wb.checkpointed), normal(2, 2), normal(2), reference=program(lambda f, *xs: f(*xs))
    )


def test_the_function_runs_once_and_its_draws_and_closures_stay():
    rng, draws = np.random.default_rng(0), []

    def f(h):
        for w in (2.0, 3.0):

            def block(h):
                draws.append(rng.normal())
                return np.sin(h * w * draws[-1])  # noqa: B023

            h = wb.checkpointed(block, h)
        return h

    _, pullback = wb.vjp(f, 0.0)
    assert pullback(1.0) == pullback(1.0)
    assert len(draws) == 2
    close(pullback(1.0), 6 * np.prod(draws))


def test_python_may_branch_inside():
    def block(x):
        while np.sum(x) < 10:
            x = x * x
        return np.sum(x[x > 5])

    def f(x):
        return wb.checkpointed(block, x)

    close(wb.grad(f)(np.array([1.0, 2.0])), [0, 32])
    close(wb.jacrev(wb.jacfwd(f))(np.array([1.0, 2.0])), [[0, 0], [0, 48]])


def test_later_writes_do_not_reach_the_replay():
    c, data = np.array([2.0]), np.array([3.0])
    _, pullback = wb.vjp(lambda w: wb.checkpointed(lambda d: np.sin(w * c * d), data), np.zeros(1))
    c[0] = data[0] = 100
    close(pullback(np.ones(1))[0], [6])


def test_a_write_into_an_argument_is_seen_by_the_caller():
    def f(x):
        def double(y):
            y *= 2
            return np.sum(y)

        y = x.copy()
        return wb.checkpointed(double, y) + np.sum(y)

    assert wb.value_and_grad(f)(np.ones(1)) == (f(np.ones(1)), [4])


def test_captured_arrays_may_be_written_and_views_returned():
    def f(x, run):
        log, y = np.zeros_like(x), x.copy()
        tail = log[1:]

        def block():
            log[1] = x[0] ** 2
            return y[:1], (x * tail[0]).reshape(1, 2)

        view, shaped = run(block)
        view *= 3
        return np.sum(y * log) + np.sum(shaped) + tail[0] + y[0]

    check(lambda x: f(x, wb.checkpointed), normal(2), reference=lambda x: f(x, lambda g: g()))

"""Random programs of views, copies and writes in place: each is right, or is refused."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
import workbench.numpy as wnp
from tests.harness import assert_same, normal
from tests.numpy.common import batched, compiled, eagerly
from workbench.core.errors import ViewWriteError

MAKERS = [
    lambda a: a[1:] if len(a) > 1 else a[:],
    lambda a: a[::-1],
    lambda a: a[..., ::2],
    lambda a: a[0] if a.ndim > 1 else a[None],
    lambda a: a.T,
    lambda a: a.reshape(-1),
    lambda a: a.reshape(2, -1) if a.size % 2 == 0 else a.reshape(-1, 1),
    lambda a: a.reshape(a.shape[::-1], order="F"),
    lambda a: a.ravel(),
    lambda a: a.ravel("F"),
    lambda a: a.flatten(),
    lambda a: a.copy(),
    lambda a: np.copy(a),
    lambda a: a * 0.5,
    lambda a: +a,
    lambda a: a.real,
    lambda a: a.conj(),
    lambda a: a[[0, -1]],
    lambda a: a[np.array(0), ...] if a.ndim > 1 else a,
    lambda a: a.astype(float, copy=False),
    lambda a: a.astype(float),
    lambda a: np.atleast_1d(np.squeeze(a)),
    lambda a: np.atleast_2d(a),
    lambda a: np.moveaxis(a, 0, -1),
    lambda a: np.flip(a),
    lambda a: np.rot90(np.atleast_2d(a)),
    lambda a: np.array_split(a, 2)[0],
    lambda a: np.broadcast_arrays(a, a[..., :1])[0],
    lambda a: np.meshgrid(a, copy=False, sparse=True)[0],
    lambda a: np.broadcast_to(a, (2, *a.shape))[1],
    lambda a: np.diagonal(np.atleast_2d(a), 0, -2, -1),
    lambda a: np.lib.stride_tricks.sliding_window_view(a, 1, 0),
    lambda a: np.zeros_like(a),
    lambda a: np.roll(a, 0),
    lambda a: np.tile(a, 1),
    lambda a: np.clip(a, None, None),
    lambda a: np.pad(a, 0),
    lambda a: np.sum(a, ()),
    lambda a: np.diff(a, 0),
    lambda a: np.polyder(a, 0) if a.ndim == 1 else np.nan_to_num(a),
    lambda a: np.concatenate([a]),
    lambda a: wnp.asarray(a),
    lambda a: wnp.array(a),
    lambda a: wnp.array(a, order="F"),
    lambda a: wnp.ascontiguousarray(a),
]
WRITERS = [
    lambda a, b: a.__iadd__(np.sin(np.sum(b))),
    lambda a, b: a.__imul__(np.cos(a[::-1])),
    lambda a, b: a.__setitem__(0, b.flat[0] ** 2),
    lambda a, b: a.__setitem__(slice(None), a[::-1]),
    lambda a, b: a.__setitem__([-1, -1], np.mean(b)),
    lambda a, b: np.tanh(a, out=a),
    lambda a, b: a.flat.__setitem__(-1, np.sum(b) / 9),
    lambda a, b: a.fill(0.25),
]


def program(seed):
    def f(x):
        rng, arrays = random.Random(seed), [x.copy()]
        for _ in range(8):
            a, b = rng.choice(arrays[-3:]), rng.choice(arrays)
            if rng.random() < 0.65:
                arrays.append(rng.choice(MAKERS)(a))
            else:
                rng.choice(WRITERS)(a, b)
        return np.concatenate([np.sin(a) for a in rng.sample(arrays, min(3, len(arrays)))], None)

    return f


def test_random_programs_are_right_or_refused():
    x, v, right = normal(4, 6), normal(4, 6, seed=1), 0
    for seed in range(800):
        f = program(seed)
        try:
            want = f(x)
        except ValueError:  # It writes into a read-only view.
            with pytest.raises(ViewWriteError):
                eagerly(f, x)
            continue
        try:
            value, tangent = wb.jvp(f, (x,), (v,))
        except ViewWriteError:
            continue
        right += 1
        slope = (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6
        assert_allclose(value, want, atol=1e-12, err_msg=f"seed {seed}")
        assert_allclose(tangent, slope, rtol=1e-5, atol=1e-6, err_msg=f"seed {seed}")
        (cotangent,) = wb.vjp(f, x)[1](want)
        assert_allclose(np.sum(cotangent * v), want @ tangent, atol=1e-10)
        if seed % 20 == 0:
            assert_same([compiled(f, x), batched(f, x)], [want, want])
    assert right > 600  # Refusing is safe, but must stay rare.


def test_a_write_that_depends_on_the_layout_is_refused():
    def f(x):
        flat = x.T.reshape(-1)
        flat[0] = 0.0
        return np.sum(x)

    with pytest.raises(ViewWriteError, match="copy"):
        wb.grad(f)(np.ones((2, 3)))


def test_a_write_does_not_reach_the_callers_array():
    def f(x):
        x *= 3
        return np.sum(x * x)

    x = np.ones(2)
    assert_same(wb.grad(f)(x), np.full(2, 18.0))
    assert_same(x, np.ones(2))


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_a_plain_array_is_read_when_it_is_used(run):
    def f(x):
        buffer, y = np.ones(3), np.zeros_like(x)
        np.positive(buffer, out=y)
        results = [y, np.clip(x, buffer, None), np.broadcast_arrays(x, buffer)[1] * x]
        results += [np.append(x[:0], buffer), np.where(x > 0, buffer, x)]
        buffer[:] = 7
        return results

    x = normal(3)
    assert_same(run(f, x), f(x))


@pytest.mark.parametrize("transform", [wb.grad, wb.jit, wb.vmap])
@pytest.mark.parametrize("kind", [wb.custom_vjp, wb.custom_jvp])
def test_a_write_by_a_function_with_a_rule_is_not_lost_unseen(transform, kind):
    def doubled_sum(u):
        u *= 2
        return np.sum(u)

    custom = kind(doubled_sum)
    if kind is wb.custom_vjp:
        custom.defvjp(lambda u: (doubled_sum(u), np.ones_like(u)), lambda ones, g: (2 * g * ones,))
    else:
        custom.defjvp(lambda primals, tangents: wb.jvp(doubled_sum, primals, tangents))

    def f(x, reads_again):
        u = x.copy()
        return custom(u[1:]) + (np.sum(u) if reads_again else 0)

    x = np.ones((2, 2))
    want = transform(lambda x: 2 * np.sum(x[1:]))(x)
    np.testing.assert_array_equal(transform(lambda x: f(x, False))(x), want)
    with pytest.raises(wb.WorkbenchError, match="doubled_sum wrote into this array"):
        transform(lambda x: f(x, True))(x)


def test_a_write_into_a_shared_argument_stays_inside_vmap():
    def scaled(a, u):
        u += 1
        return a * u

    def f(x):
        return np.sum(wb.vmap(scaled, (0, None))(np.ones(2), x)) + np.sum(x)

    assert wb.value_and_grad(f)(np.ones(3))[0] == f(np.ones(3)) == 15


def test_a_write_into_a_constant_array_is_not_undone_by_a_view_that_was_read():
    def f(x):
        grid = wnp.arange(9.0).reshape(3, 3).copy()
        row = grid[0]
        np.sin(row, out=grid[:, 1])
        np.add(grid[2], 1, out=grid[:, 2], where=grid[2] > 0)
        return x * np.sum(grid * np.arange(9).reshape(3, 3))

    assert wb.grad(f)(1.0) == pytest.approx(f(1.0))

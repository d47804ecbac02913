"""Random programs, made to meet every pass: odd shapes, views, writes, sums, products and loops."""

import numpy as np

import workbench as wb

SIZES = (1, 2, 3, 5, 8, 9, 16, 17, 32, 40)
ROWS = (1, 2, 7, 24, 64, 100, 257, 600)


def _smooth(rng):
    unary = [np.tanh, np.sin, np.cos, np.negative, np.arctan, lambda x: np.exp(-x * x), lambda x: 0.5 * x + 1, lambda x: (2 + np.cos(x)) ** -2, lambda x: np.log1p(x * x), lambda x: x.astype(np.float64).astype(x.dtype)]  # fmt: skip
    return unary[rng.integers(len(unary))]


def _fitting(rng, values, shape):
    """Another value, cut, repeated or summed until it broadcasts to `shape`."""
    alike = [v for v in values if v.shape == shape]
    y = alike[rng.integers(len(alike))] if alike and rng.random() < 0.6 else values[rng.integers(len(values))]  # fmt: skip
    while y.ndim > len(shape):
        y = np.mean(y, axis=0)
    for axis in range(-y.ndim, 0):
        if y.shape[axis] > shape[axis]:
            y = y[(..., slice(shape[axis]), *[slice(None)] * (-1 - axis))]
        elif y.shape[axis] < shape[axis]:
            y = np.mean(y, axis=axis, keepdims=True)
    return y


def _key(rng, shape):
    parts = [slice(None), slice(None), slice(None, None, -1), slice(None, None, 2)]
    return tuple([*parts, slice(n // 2, None), slice(-(-n // 2))][rng.integers(6)] for n in shape)


def _step(rng, values, depth):
    x = values[-1 - min(rng.geometric(0.4) - 1, len(values) - 1)]
    x = x[None] if not x.ndim else x
    axis, other = int(rng.integers(x.ndim)), _fitting(rng, values, x.shape)
    kind = rng.choice(["unary", "binary", "fold", "view", "product", "write", "join", "take", "loop", "branch"], p=[0.15, 0.25, 0.12, 0.12, 0.14, 0.07, 0.05, 0.03, 0.04, 0.03])  # fmt: skip
    if kind == "binary":
        return [x + other, x * np.tanh(other), x - other, x / (2 + other**2)][rng.integers(4)]
    if kind == "fold":
        axes = [axis, None, tuple(range(axis, x.ndim))][rng.integers(3)]
        return [np.mean, np.mean, np.max, np.min][rng.integers(4)](x, axes, keepdims=bool(rng.integers(2)))  # fmt: skip
    if kind == "view":
        views = [np.transpose(x, rng.permutation(x.ndim)), x[_key(rng, x.shape)], x.reshape(x.shape[0], -1), np.broadcast_to(other, x.shape)]  # fmt: skip
        return views[rng.integers(4)]
    if kind == "product":
        z, columns = x + other, int(rng.choice(SIZES))
        w = rng.normal(size=(columns, x.shape[-1])).astype(x.dtype).T + np.mean(other)
        if x.ndim == 1 or x.shape[-1] > 64 or rng.random() < 0.5:
            return (x @ w + z @ np.cos(w)) / x.shape[-1]
        return (x.mT @ z + z.mT @ np.sin(x)) / x.shape[-2]
    if kind == "write":
        x, key = np.tanh(x), _key(rng, x.shape)
        before = x[_key(rng, x.shape)] * 2
        x[key] = np.flip(x[key]) + _fitting(rng, values, x[key].shape)
        return x + np.mean(before)
    if kind == "join" and x.size < 20_000:
        return [np.concatenate([x, x * other], axis), np.roll(x, 1, axis)][rng.integers(2)]
    if kind == "take":
        return np.take(x, rng.integers(x.shape[axis], size=3), axis)
    seed = rng.integers(2**32)

    def inner(*given):
        made = _run(np.random.default_rng(seed), [*values[:2], *given], 4, depth + 1)
        return np.tanh(given[0] + _fitting(np.random.default_rng(seed), made[-1:], given[0].shape))

    if kind == "loop" and depth < 2 and len(x) <= 24:
        start = x[0], np.cos(x[-1])
        (a, b), ys = wb.scan(lambda c, row: ((inner(c[1], row, c[0]), c[0]), c[1] * row), start, x)
        return ys + a * b
    if kind == "branch" and depth < 2:
        return wb.cond(np.mean(other) > 0.1234, inner, np.sin, x)
    return _smooth(rng)(x)


def _run(rng, values, length, depth=0):
    for _ in range(length):
        values.append(_step(rng, values, depth))
    return values


def program(seed):
    """A function that gives some results and a gradient, and its arguments."""
    rng = np.random.default_rng(seed)
    rows, dtype = int(rng.choice(ROWS)), np.float32 if seed % 4 == 0 else np.float64
    shape = (rows, *map(int, rng.choice(SIZES, rng.integers(3))))
    args = [rng.normal(size=each).astype(dtype) for each in (shape[1:], shape, shape)]

    def loss(*args):
        values = _run(np.random.default_rng([seed, 1]), list(args), 14)
        return sum(np.mean(np.sin(v)) for v in values[-4:]), values[-2:]

    return wb.value_and_grad(loss, argnums=(0, 1, 2), has_aux=True), args


def check(seed):
    """Eager and compiled agree to rounding, and the two tiers bit for bit."""
    f, args = program(seed)
    kept, compiled = [x.copy() for x in args], wb.jit(f)
    first = wb.tree_leaves(compiled(*args))
    compiled.optimize(*args)
    tolerance = 1e-9 if args[0].dtype == np.float64 else 2e-4
    for want, a, b in zip(wb.tree_leaves(f(*args)), first, wb.tree_leaves(compiled(*args)), strict=True):  # fmt: skip
        assert (a.shape, a.dtype) == (want.shape, want.dtype)
        assert a.tobytes() == b.tobytes()
        assert np.max(np.abs(a - want), initial=0) <= tolerance * (1e-2 + np.max(np.abs(want), initial=0))  # fmt: skip
    assert all(map(np.array_equal, args, kept))

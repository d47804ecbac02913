"""Further jobs, of other kinds than those in workloads.py, and written in the same way."""

import numpy as np
from workloads import _adam_step, _logsumexp, _mlp, _rng, _weights, classifier, pinn


def _normal(rng, *shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("f4")


def maml(xp, ad):
    """One Adam step of meta-learning: 16 sine tasks, each with two inner steps on 10 points."""
    rng = _rng()
    x = rng.uniform(-5, 5, (16, 2, 10, 1)).astype("f4")
    y = np.sin(x + _normal(rng, 16, 1, 1, 1))

    def error(params, x, y):
        return xp.mean((_mlp(params, x, xp.tanh) - y) ** 2)

    def loss(params, x, y):
        def after_adapting(x, y):
            fast = params
            for _ in range(2):
                grads = ad.grad(error)(fast, x[0], y[0])
                fast = [p - 0.01 * g for p, g in zip(fast, grads, strict=True)]
            return error(fast, x[1], y[1])

        return xp.mean(ad.vmap(after_adapting)(x, y))

    return _adam_step(xp, ad, loss, _weights([1, 40, 40, 1], rng), x, y)


def rnn(xp, ad):
    """Value and gradient of a tanh recurrent network: 100 steps, 16 sequences, 32 units."""
    rng = _rng()
    params = [_normal(rng, 8, 32, scale=0.3), _normal(rng, 32, 32, scale=0.15), _normal(rng, 32)]

    def loss(params, xs, ys):
        def step(h, x):
            h = xp.tanh(x @ params[0] + h @ params[1] + params[2])
            return h, h[:, 0]

        return xp.mean((ad.scan(step, xp.zeros((16, 32), dtype=xs.dtype), xs)[1] - ys) ** 2)

    return ad.value_and_grad(loss), (params, _normal(rng, 100, 16, 8), _normal(rng, 100, 16))


def gru(xp, ad):
    """Value and gradient of a gated recurrent unit: 50 steps, 32 sequences, 64 units."""
    rng = _rng()
    params = [_normal(rng, 16, 192, scale=0.2), _normal(rng, 64, 192, scale=0.1), _normal(rng, 192)]

    def loss(params, xs):
        def step(h, x):
            a, b = x @ params[0] + params[2], h @ params[1]
            reset = 1 / (1 + xp.exp(-(a[:, :64] + b[:, :64])))
            keep = 1 / (1 + xp.exp(-(a[:, 64:128] + b[:, 64:128])))
            h = keep * h + (1 - keep) * xp.tanh(a[:, 128:] + reset * b[:, 128:])
            return h, xp.mean(h * h)

        return xp.mean(ad.scan(step, xp.zeros((32, 64), dtype=xs.dtype), xs)[1])

    return ad.value_and_grad(loss), (params, _normal(rng, 50, 32, 16))


def attention(xp, ad):
    """Value and gradient of a causal transformer block: 8 × 32 tokens, 4 heads, 64 features."""
    rng = _rng()
    params = [_normal(rng, 64, 64, scale=0.12) for _ in range(4)] + _weights([64, 128, 64], rng)
    mask = xp.asarray(np.tril(np.ones((32, 32), bool)))

    def normalised(x):
        centred = x - xp.mean(x, axis=-1, keepdims=True)
        return centred / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5)

    def loss(params, x):
        h = normalised(x)
        q, k, v = (xp.swapaxes(xp.reshape(h @ w, (8, 32, 4, 16)), 1, 2) for w in params[:3])
        scores = xp.where(mask, q @ xp.swapaxes(k, -1, -2) / 4, -1e9)
        mixed = xp.exp(scores - _logsumexp(xp, scores)) @ v
        x = x + xp.reshape(xp.swapaxes(mixed, 1, 2), x.shape) @ params[3]
        x = x + _mlp(params[4:], normalised(x), lambda h: xp.maximum(h, 0.0))
        return xp.mean(x**2)

    return ad.value_and_grad(loss), (params, _normal(rng, 8, 32, 64))


def pair_potential(xp, ad):
    """Energy and forces of 216 Lennard-Jones particles, float64."""
    grid = np.indices((6, 6, 6)).reshape(3, -1).T * 1.1 + 0.05 * _rng().standard_normal((216, 3))
    diagonal = xp.asarray(np.eye(216))

    def energy(x):
        squares = xp.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=-1) + diagonal
        return 2 * xp.sum((1 - diagonal) * (squares**-6 - squares**-3))

    return ad.value_and_grad(energy), (np.ascontiguousarray(grid),)


def heat(xp, ad):
    """Value and gradient through 50 steps of a periodic five-point stencil on 64 × 64, float64."""
    rng = _rng()

    def loss(start, target):
        def step(u, _):
            near = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
            return u + 0.1 * (near - 4 * u) + 0.05 * u * (1 - u * u), None

        return xp.mean((ad.scan(step, start, None, length=50)[0] - target) ** 2)

    return ad.value_and_grad(loss), (rng.uniform(size=(64, 64)), rng.uniform(size=(64, 64)))


def denoise(xp, ad):
    """Value and gradient of total variation and a Laplacian on a 256 × 256 image, by slices."""
    rng = _rng()

    def loss(u, noisy):
        down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
        bend = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        variation = xp.sum(xp.sqrt(down**2 + across**2 + 1e-3))
        return xp.sum((u - noisy) ** 2) + 0.1 * variation + 0.01 * xp.sum(bend**2)

    return ad.value_and_grad(loss), (_normal(rng, 256, 256), _normal(rng, 256, 256))


def large_pinn(xp, ad):
    """`pinn` at 100,000 points, a size for a GPU."""
    step, (*state, _) = pinn(xp, ad)
    return step, (*state, _rng().uniform(size=(100_000, 2)).astype("f4"))


def large_classifier(xp, ad):
    """`classifier` on 4,096 rows, a size for a GPU."""
    step, (*state, _, labels) = classifier(xp, ad)
    return step, (*state, _normal(_rng(), 4096, 784), np.tile(labels, (32, 1)))


def scalar_call(xp, ad):
    """One multiplication of a number: the cost of a call."""
    return (lambda x: 2 * x), (np.float64(1.0),)


MORE = [maml, rnn, gru, attention, pair_potential, heat, denoise]

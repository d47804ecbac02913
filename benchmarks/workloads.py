"""The jobs on which speed is judged, written once for any library.

Each builder takes an array namespace `xp` and a module `ad` that has `grad`,
`value_and_grad`, `jvp`, `jacfwd`, `vmap` and `scan`, and returns `(function, arguments)`.
The arguments are NumPy arrays, or lists of them.
"""

import itertools

import numpy as np


def _rng():
    return np.random.default_rng(0)


def _weights(sizes, rng):
    params = []
    for fan_in, fan_out in itertools.pairwise(sizes):
        params.append((rng.standard_normal((fan_in, fan_out)) / fan_in**0.5).astype("f4"))
        params.append((0.1 * rng.standard_normal(fan_out)).astype("f4"))
    return params


def _mlp(params, x, activation):
    for w, b in zip(params[:-2:2], params[1:-2:2], strict=True):
        x = activation(x @ w + b)
    return x @ params[-2] + params[-1]


def _logsumexp(xp, x):
    top = xp.max(x, axis=-1, keepdims=True)
    return top + xp.log(xp.sum(xp.exp(x - top), axis=-1, keepdims=True))


def _adam_step(xp, ad, loss, params, *data):
    def step(params, means, squares, *data):
        value, grads = ad.value_and_grad(loss)(params, *data)
        means = [0.9 * m + 0.1 * g for m, g in zip(means, grads, strict=True)]
        squares = [0.999 * s + 0.001 * g * g for s, g in zip(squares, grads, strict=True)]
        params = [
            p - 1e-3 * m / (xp.sqrt(s) + 1e-8)
            for p, m, s in zip(params, means, squares, strict=True)
        ]
        return value, params, means, squares

    means = [np.zeros_like(p) for p in params]
    squares = [np.full_like(p, 1e-3) for p in params]
    return step, (params, means, squares, *data)


def small_mlp(xp, ad):
    """One Adam step of a 2-32-32-1 tanh network on 128 points."""
    rng = _rng()
    x, y = rng.standard_normal((128, 2)).astype("f4"), rng.standard_normal((128, 1)).astype("f4")

    def loss(params, x, y):
        return xp.mean((_mlp(params, x, xp.tanh) - y) ** 2)

    return _adam_step(xp, ad, loss, _weights([2, 32, 32, 1], rng), x, y)


def classifier(xp, ad):
    """One Adam step of a 784-256-10 ReLU classifier on 128 rows: bound by matrix products."""
    rng = _rng()
    x = rng.standard_normal((128, 784)).astype("f4")
    labels = np.eye(10, dtype="f4")[rng.integers(10, size=128)]

    def loss(params, x, labels):
        logits = _mlp(params, x, lambda h: xp.maximum(h, 0.0))
        return xp.mean(xp.sum(labels * (_logsumexp(xp, logits) - logits), axis=-1))

    return _adam_step(xp, ad, loss, _weights([784, 256, 10], rng), x, labels)


def pinn(xp, ad):
    """One Adam step on a 2-D Poisson residual at 1,000 points: third-order nested AD."""
    rng = _rng()
    points = rng.uniform(size=(1000, 2)).astype("f4")

    def loss(params, points):
        def residual(point):
            curvature = ad.jacfwd(ad.grad(lambda p: _mlp(params, p, xp.tanh)[0]))(point)
            return curvature[0, 0] + curvature[1, 1] + xp.sin(point[0]) * xp.sin(point[1])

        return xp.mean(ad.vmap(residual)(points) ** 2)

    return _adam_step(xp, ad, loss, _weights([2, 32, 32, 32, 1], rng), points)


def gradient_penalty(xp, ad):
    """One Adam step of a critic whose loss holds the norm of its input gradient."""
    rng = _rng()
    x = rng.standard_normal((256, 16)).astype("f4")

    def loss(params, x):
        score, slope = ad.value_and_grad(lambda x: xp.sum(_mlp(params, x, xp.tanh)))(x)
        return score / 256 + 10 * xp.mean((xp.sqrt(xp.sum(slope**2, axis=1)) - 1) ** 2)

    return _adam_step(xp, ad, loss, _weights([16, 64, 64, 1], rng), x)


def rosenbrock_hessian(xp, ad):
    """The dense Hessian of the Rosenbrock function in 100 variables, float64."""

    def f(x):
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return ad.jacfwd(ad.grad(f)), (_rng().standard_normal(100),)


def logsumexp_gradient(xp, ad):
    """The gradient of log-sum-exp over a million float64 numbers: bound by exp and memory."""
    return ad.grad(lambda x: _logsumexp(xp, x)[0]), (_rng().standard_normal(1_000_000),)


def mixture(xp, ad):
    """Value and gradient of a diagonal Gaussian mixture: 2,000 points, 16 parts, 8 dimensions."""
    rng = _rng()
    params = [rng.standard_normal(shape) * 0.3 for shape in (16, (16, 8), (16, 8))]

    def loss(params, x):
        logits, centres, log_scales = params
        z = (x[:, None, :] - centres) * xp.exp(-log_scales)
        log_density = -0.5 * xp.sum(z * z, axis=-1) - xp.sum(log_scales, axis=-1)
        return -xp.mean(_logsumexp(xp, log_density + logits - _logsumexp(xp, logits)))

    return ad.value_and_grad(loss), (params, rng.standard_normal((2000, 8)))


def ode_fit(xp, ad):
    """Value and gradient through 1,000 Runge-Kutta steps of a predator-prey model."""

    def loss(rates, observed):
        def slope(u):
            meet = u[0] * u[1]
            return xp.stack([rates[0] * u[0] - rates[1] * meet, rates[2] * meet - rates[3] * u[1]])

        def step(u, target):
            a = slope(u)
            b = slope(u + 0.005 * a)
            c = slope(u + 0.005 * b)
            d = slope(u + 0.01 * c)
            u = u + 0.01 / 6 * (a + 2 * b + 2 * c + d)
            return u, xp.sum((u - target) ** 2)

        return xp.mean(ad.scan(step, observed[0], observed)[1])

    return ad.value_and_grad(loss), (np.array([1.5, 1, 1, 3]), _rng().uniform(1, 2, (1000, 2)))


COMPILED = [
    small_mlp, classifier, pinn, gradient_penalty,
    rosenbrock_hessian, logsumexp_gradient, mixture, ode_fit,
]  # fmt: skip


def scalar_loop(xp, ad):
    """The gradient through 1,000 rounds of scalar Python code: the cost of one taped operation."""

    def f(x):
        for _ in range(1000):
            x = 0.9 * x + 0.1 * xp.sin(x)
        return x

    return ad.grad(f), (np.float64(1.0),)


def fourth_derivative(xp, ad):
    """Four nested `grad` calls on a scalar function: the cost of nesting."""

    def f(x):
        return xp.tanh(x) * xp.exp(-x * x)

    return ad.grad(ad.grad(ad.grad(ad.grad(f)))), (np.float64(0.5),)


EAGER = [scalar_loop, fourth_derivative, small_mlp, gradient_penalty]

"""Whole models and linear algebra, written as the jobs in workloads.py are."""

import numpy as np
from workloads import _adam_step, _logsumexp, _mlp, _rng, _weights


def transformer(xp, ad):
    """One Adam step of two causal transformer blocks: 8 sequences of 64 tokens, width 128."""
    rng = _rng()
    tokens = rng.integers(256, size=(8, 65))
    shapes = [(256, 128)] + 2 * [(128, 384), (128, 128), (128, 512), (512, 128)]
    params = [(rng.standard_normal(shape) / shape[0] ** 0.5).astype("f4") for shape in shapes]
    future = np.triu(np.full((64, 64), -1e9, "f4"), 1)

    def normalised(h):
        h = h - xp.mean(h, axis=-1, keepdims=True)
        return h / xp.sqrt(xp.mean(h * h, axis=-1, keepdims=True) + 1e-5)

    def block(h, qkv, out, up, down):
        heads = xp.transpose((normalised(h) @ qkv).reshape(8, 64, 3, 4, 32), (2, 0, 3, 1, 4))
        scores = heads[0] @ xp.swapaxes(heads[1], -1, -2) / 32**0.5 + xp.asarray(future)
        mixed = xp.exp(scores - _logsumexp(xp, scores)) @ heads[2]
        h = h + xp.swapaxes(mixed, 1, 2).reshape(8, 64, 128) @ out
        wide = normalised(h) @ up
        return h + (0.5 * wide * (1 + xp.tanh(0.8 * wide))) @ down

    def loss(params):
        h = block(block(params[0][tokens[:, :-1]], *params[1:5]), *params[5:9])
        logits = normalised(h) @ params[0].T
        return xp.mean(_logsumexp(xp, logits) - xp.take_along_axis(logits, tokens[:, 1:, None], -1))

    return _adam_step(xp, ad, loss, params)


def wide_mlp(xp, ad):
    """One Adam step of a 1024-1024-1024-10 network on 1,024 rows: large matrix products."""
    rng = _rng()
    x, y = (rng.standard_normal((1024, n)).astype("f4") for n in (1024, 10))

    def loss(params, x, y):
        return xp.mean((_mlp(params, x, xp.tanh) - y) ** 2)

    return _adam_step(xp, ad, loss, _weights([1024, 1024, 1024, 10], rng), x, y)


def gaussian_process(xp, ad):
    """Value and gradient of a marginal likelihood on 500 points: factorisations."""
    rng = _rng()

    def loss(logs, x, y):
        z = x / xp.exp(logs[:4])
        kernel = xp.exp(logs[4] - 0.5 * xp.sum((z[:, None] - z) ** 2, axis=-1))
        kernel = kernel + xp.exp(logs[5]) * xp.asarray(np.eye(500))
        half_logdet = xp.sum(xp.log(xp.diagonal(xp.linalg.cholesky(kernel))))
        return 0.5 * y @ xp.linalg.solve(kernel, y) + half_logdet

    data = rng.standard_normal((500, 4)), rng.standard_normal(500)
    return ad.value_and_grad(loss), (np.full(6, -0.3), *data)


def kalman(xp, ad):
    """Value and gradient of a Kalman filter over 500 steps: small solves inside a scan."""
    rng = _rng()

    def loss(params, readings):
        move, see = params

        def step(belief, reading):
            mean, cov = move @ belief[0], move @ belief[1] @ move.T + 0.1 * np.eye(4)
            surprise, spread = reading - see @ mean, see @ cov @ see.T + np.eye(2)
            gain = xp.linalg.solve(spread, see @ cov).T
            cost = surprise @ xp.linalg.solve(spread, surprise) + xp.linalg.slogdet(spread)[1]
            return (mean + gain @ surprise, cov - gain @ see @ cov), cost

        return xp.sum(ad.scan(step, (np.zeros(4), np.eye(4)), readings)[1])

    params = [0.3 * rng.standard_normal((4, 4)), rng.standard_normal((2, 4))]
    return ad.value_and_grad(loss), (params, rng.standard_normal((500, 2)))


def graph_network(xp, ad):
    """Value and gradient of two rounds of messages among 5,000 nodes: gathers and scatters."""
    rng = _rng()
    neighbours = rng.integers(5000, size=(5000, 8))

    def loss(params, h):
        for w, b in zip(params[::2], params[1::2], strict=False):
            h = xp.tanh((h + xp.mean(xp.tanh(h[neighbours] - h[:, None]), axis=1)) @ w + b)
        return xp.mean(h**2)

    features = rng.standard_normal((5000, 32)).astype("f4")
    return ad.value_and_grad(loss), (_weights([32, 32, 32], rng), features)


def rigid_bodies(xp, ad):
    """The gradient of an elastic energy on 20,000 tetrahedra: a batch of 3 x 3 matrices."""
    rng = _rng()
    rest = np.eye(3) + 0.1 * rng.standard_normal((20_000, 3, 3))

    def energy(edges, rest):
        strain = edges @ xp.linalg.inv(rest)
        volume = xp.linalg.det(strain)
        twist = xp.cross(strain[..., 0], strain[..., 1])
        return xp.sum(strain**2) + xp.sum((volume - 1) ** 2) + xp.sum(twist**2)

    return ad.grad(energy), (rest + 0.05 * rng.standard_normal(rest.shape), rest)


LARGER = [transformer, wide_mlp, gaussian_process, kalman, graph_network, rigid_bodies]

"""Jobs from the sciences, written as those in workloads.py are. `ad.scipy` stands for SciPy."""

import numpy as np
from workloads import _adam_step, _logsumexp, _mlp, _rng, _weights


def phase_retrieval(xp, ad):
    """Value and gradient of the misfit of a 256 x 256 diffraction pattern: 2-D FFTs."""
    rng = _rng()
    pupil = np.hypot(*np.mgrid[-1:1:256j, -1:1:256j]) < 0.8

    def loss(phase, seen):
        field = xp.fft.fft2(pupil * xp.exp(1j * phase)) / 256
        return xp.mean((field.real**2 + field.imag**2 - seen) ** 2)

    return ad.value_and_grad(loss), (rng.standard_normal((256, 256)), rng.uniform(size=(256, 256)))


def fourier_operator(xp, ad):
    """One Adam step of two Fourier layers on 16 signals of 256 points and 32 channels."""
    rng = _rng()
    x, y = rng.standard_normal((2, 16, 32, 256)).astype("f4")
    shapes = 2 * [(2, 16, 32, 32), (32, 32)]
    params = [(rng.standard_normal(shape) / 8).astype("f4") for shape in shapes]

    def loss(params, h, y):
        for spectral, local in zip(params[::2], params[1::2], strict=True):
            low = xp.fft.rfft(h)[..., :16]
            mixed = xp.einsum("bik,kio->bok", low, spectral[0] + 1j * spectral[1])
            h = xp.tanh(xp.fft.irfft(mixed, 256) + local @ h)
        return xp.mean((h - y) ** 2)

    return _adam_step(xp, ad, loss, params, x, y)


def burgers(xp, ad):
    """The gradient through 200 pseudo-spectral steps on 512 points: FFTs inside a scan."""
    waves = np.arange(257.0)

    def loss(start, target):
        def step(u, _):
            change = -0.5j * waves * xp.fft.rfft(u * u)
            return xp.fft.irfft((xp.fft.rfft(u) + 1e-3 * change) * np.exp(-1e-4 * waves**2)), None

        return xp.mean((ad.scan(step, start, None, length=200)[0] - target) ** 2)

    points = np.linspace(0, 2 * np.pi, 512, endpoint=False)
    return ad.value_and_grad(loss), (np.sin(points), np.cos(points))


def quantum_circuit(xp, ad):
    """Value and gradient of an energy after four layers of gates on 12 qubits: complex numbers."""
    rng = _rng()
    bits = (np.arange(4096)[:, None] >> np.arange(12)) & 1
    entangler = (-1.0) ** np.sum(bits[:, 1:] * bits[:, :-1], axis=1)

    def energy(angles, levels):
        state = np.full(4096, 1 / 64, complex)
        for layer in range(4):
            for qubit in range(12):
                c, s = xp.cos(angles[layer, qubit]), -1j * xp.sin(angles[layer, qubit])
                gate = xp.stack([xp.stack([c + 0j, s]), xp.stack([s, c + 0j])])
                state = xp.einsum("ij,ajb->aib", gate, state.reshape(2**qubit, 2, -1)).reshape(-1)
            state = state * entangler
        return xp.sum(levels * (state.real**2 + state.imag**2))

    return ad.value_and_grad(energy), (rng.standard_normal((4, 12)), rng.standard_normal(4096))


def hierarchical_model(xp, ad):
    """Value and gradient of a log density made of `stats`: 20,000 rows in 200 groups."""
    rng, stats = _rng(), ad.scipy.stats
    groups, counts = rng.integers(200, size=20_000), rng.poisson(3, 20_000)

    def log_density(params, x, y):
        slopes, effects, logs = params
        spread, noise, freedom = xp.exp(logs)
        mean = x @ slopes + effects[groups]
        prior = xp.sum(stats.norm.logpdf(effects, 0, spread)) + xp.sum(stats.laplace.logpdf(slopes))
        prior += stats.gamma.logpdf(freedom, 2.0, scale=10.0) + stats.expon.logpdf(noise)
        readings = xp.sum(stats.t.logpdf(y, freedom, mean, noise))
        return prior + readings + xp.sum(stats.poisson.logpmf(counts, xp.exp(mean)))

    params = [0.1 * rng.standard_normal(size) for size in (8, 200, 3)]
    data = rng.standard_normal((20_000, 8)), rng.standard_normal(20_000)
    return ad.value_and_grad(log_density), (params, *data)


def riccati(xp, ad):
    """Value and gradient of a regulator's cost: 200 Riccati steps, 12 states and 4 controls."""
    rng = _rng()

    def cost(params):
        a, b = params

        def step(p, _):
            gain = xp.linalg.solve(np.eye(4) + b.T @ p @ b, b.T @ p @ a)
            return np.eye(12) + a.T @ p @ (a - b @ gain), None

        return xp.trace(ad.scan(step, np.eye(12), None, length=200)[0])

    params = [0.2 * rng.standard_normal((12, 12)), rng.standard_normal((12, 4))]
    return ad.value_and_grad(cost), (params,)


def full_mixture(xp, ad):
    """Value and gradient of a mixture of 8 full Gaussians: 2,000 points in 10 dimensions."""
    rng = _rng()

    def loss(params, x):
        logits, centres, roots = params
        low = xp.linalg.cholesky(roots @ xp.swapaxes(roots, 1, 2) + np.eye(10))
        z = xp.linalg.solve(low, xp.swapaxes(x - centres[:, None], 1, 2))
        half_logdets = xp.sum(xp.log(xp.diagonal(low, axis1=1, axis2=2)), axis=1)
        return -xp.mean(_logsumexp(xp, -0.5 * xp.sum(z * z, axis=1).T - half_logdets + logits))

    params = [0.3 * rng.standard_normal(shape) for shape in (8, (8, 10), (8, 10, 10))]
    return ad.value_and_grad(loss), (params, rng.standard_normal((2000, 10)))


def embeddings(xp, ad):
    """One Adam step of skip-gram: two tables of 10,000 x 64, 2,048 words with 6 contexts each."""
    rng = _rng()
    words, contexts = rng.integers(10_000, size=2048), rng.integers(10_000, size=(2048, 6))
    signs = np.array([1, -1, -1, -1, -1, -1], "f4")

    def loss(params):
        scores = xp.sum(params[0][words][:, None] * params[1][contexts], axis=-1)
        return xp.mean(xp.logaddexp(0, -signs * scores))

    return _adam_step(xp, ad, loss, [*(0.1 * rng.standard_normal((2, 10_000, 64))).astype("f4")])


def sliced_wasserstein(xp, ad):
    """Value and gradient of a distance between two clouds of 2,000 points: 64 sorts of each."""
    rng = _rng()
    directions = rng.standard_normal((8, 64))

    def loss(x, y):
        return xp.mean((xp.sort(x @ directions, axis=0) - xp.sort(y @ directions, axis=0)) ** 2)

    return ad.value_and_grad(loss), tuple(rng.standard_normal((2, 2000, 8)))


def autoencoder(xp, ad):
    """One Adam step of a variational 784-400-20-400-784 autoencoder on 256 rows."""
    rng = _rng()
    x, noise = rng.uniform(size=(256, 784)).astype("f4"), rng.standard_normal((256, 20), "f4")

    def loss(params, x, noise):
        code = _mlp(params[:4], x, lambda h: xp.maximum(h, 0))
        mean, log_spread = code[:, :20], code[:, 20:]
        logits = _mlp(params[4:], mean + xp.exp(log_spread) * noise, lambda h: xp.maximum(h, 0))
        divergence = xp.sum(0.5 * (mean**2 + xp.exp(2 * log_spread)) - log_spread)
        return (xp.sum(xp.logaddexp(0, logits) - x * logits) + divergence) / 256

    params = _weights([784, 400, 40], rng) + _weights([20, 400, 784], rng)
    return _adam_step(xp, ad, loss, params, x, noise)


def convnet(xp, ad):
    """One Adam step of two 3 x 3 convolutions, written with slices, on 32 images of 16 x 16."""
    rng = _rng()
    shapes = (3, 3, 3, 16), (3, 3, 16, 32), (32, 10)
    params = [(0.1 * rng.standard_normal(shape)).astype("f4") for shape in shapes]

    def layer(h, w):
        n = h.shape[1] - 2
        parts = [h[:, i : i + n, j : j + n] @ w[i, j] for i in range(3) for j in range(3)]
        return xp.tanh(sum(parts[1:], parts[0]))

    def loss(params, x):
        logits = xp.mean(layer(layer(x, params[0]), params[1]), axis=(1, 2)) @ params[2]
        return xp.mean(_logsumexp(xp, logits) - logits[:, :1])

    return _adam_step(xp, ad, loss, params, rng.standard_normal((32, 16, 16, 3), "f4"))


def principal_axes(xp, ad):
    """The gradient of a loss on the eigenvalues of 5,000 symmetric 3 x 3 matrices."""

    def loss(x):
        return xp.sum(xp.log(xp.linalg.eigvalsh(xp.swapaxes(x, 1, 2) @ x + np.eye(3))) ** 2)

    return ad.grad(loss), (_rng().standard_normal((5000, 3, 3)),)


def ridge_path(xp, ad):
    """Value and gradient of a ridge fit's test error, with a penalty for each of 200 features."""
    rng = _rng()

    def loss(logs, x, y):
        gram = x[:600].T @ x[:600] + xp.diag(xp.exp(logs))
        weights = xp.linalg.solve(gram, x[:600].T @ y[:600])
        return xp.mean((x[600:] @ weights - y[600:]) ** 2) + 1e-3 * xp.linalg.slogdet(gram)[1]

    data = rng.standard_normal((800, 200)), rng.standard_normal(800)
    return ad.value_and_grad(loss), (np.zeros(200), *data)


SCIENCE = [
    phase_retrieval, fourier_operator, burgers, quantum_circuit, hierarchical_model,
    riccati, full_mixture, embeddings, sliced_wasserstein, autoencoder,
    convnet, principal_axes, ridge_path,
]  # fmt: skip

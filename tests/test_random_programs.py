"""Random programs, held to NumPy, to finite differences, and to themselves in every mode."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.harness import check, normal


def written(a, b):
    a = a.copy()
    a[1, ::2] = b[0, :2]
    a[[0, 2]] *= b[1]
    view = a.T[1]
    view += b[2, 2]
    return a


def scanned(a, b):
    carry, rows = wb.scan(lambda c, row: (np.sin(c) * row + b[0], c * row), b[1], a)
    return rows + carry


# Each is smooth, and keeps 3 x 3 arrays of moderate numbers so.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract a row": lambda a, b: a - b[0],
    "multiply": lambda a, b: np.tanh(a * b),
    "divide": lambda a, b: a / (1 + b**2),
    "power": lambda a, b: (2 + np.sin(a)) ** np.cos(b),
    "softplus": lambda a, b: np.logaddexp(a, b[:, :1]),
    "softmax": lambda a, b: np.exp(a - a.max()) / np.sum(np.exp(a - a.max()), 1, keepdims=True),
    "norm": lambda a, b: np.log1p(np.sqrt(1 + np.sum(a * a, 0))) * np.cos(b),
    "matmul": lambda a, b: np.sin(a @ b.T / 3),
    "outer": lambda a, b: np.sin(np.outer(a[:, 1], b.mean(0))),
    "einsum": lambda a, b: np.tanh(np.einsum("ij,kk->ji", a, b) / 3),
    "solve": lambda a, b: np.linalg.solve(4 * np.eye(3, dtype=a.dtype) + np.tanh(a), b),
    "reshape": lambda a, b: a.T.reshape(9)[::-1].reshape(3, 3),
    "join": lambda a, b: np.concatenate([a[2:], b[::-2]]),
    "gather": lambda a, b: a[np.array([[2], [2], [0]]), np.array([1, -1, 1])],
    "where": lambda a, b: np.where(np.tri(3, dtype=bool), a, b),
    "cumsum": lambda a, b: np.cumsum(a, 1) / 3,
    "write": lambda a, b: np.tanh(written(a, b)),
    "scan": lambda a, b: np.tanh(scanned(a, b)),
    "cond": lambda a, b: wb.cond(
        np.sum(a * a) < 1e9, lambda: np.cos(a) - b, lambda: np.log(-(a * a))
    ),
    "checkpointed": lambda a, b: wb.checkpointed(lambda a: np.sin(a) * np.cos(b), a),
    "vmap": lambda a, b: wb.vmap(lambda x, y: np.tanh(x * y[0]), (1, 0))(a, b),
    "jit": wb.jit(lambda a, b: np.sin(a - b)),
    "grad": lambda a, b: wb.grad(lambda x: np.sum(np.sin(x) * np.cos(b - a)))(a),
    "gradient": lambda a, b: wb.gradient(lambda x: np.sum(np.tanh(x + b.T)), a)[0],
    "jvp": lambda a, b: wb.jvp(lambda x: np.sin(x + b), (a,), (np.cos(b),))[1],
}

earlier = st.integers(0, 3)
programs = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), earlier, earlier), min_size=2, max_size=6
)


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(programs, st.integers(0, 1000))
def test_all_modes_agree(program, seed):
    def f(x, y):
        values = [x, y]
        for name, first, second in program:
            a, b = (values[-1 - back % len(values)] for back in (first, second))
            values.append(STEPS[name](a, b))
        return values[-1] + values[-2]

    check(f, normal(3, 3, seed=seed), normal(3, 3, seed=seed + 1))

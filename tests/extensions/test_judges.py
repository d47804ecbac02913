"""JAX and PyTorch judge every operator: its value, and its first and second derivatives."""

import numpy as np
import pytest

import workbench as wb
from tests.harness import assert_same, is_float, normal
from tests.ops.operators import CASES, operator

pytestmark = pytest.mark.peers
#: SciPy computes these, and the libraries have no counterpart.
REFUSED = [
    *"gammainc gammaincc gammaincinv gammainccinv gammainc_derivative hurwitz_zeta".split(),
    *"betainc betaincc betaincinv betainccinv stdtr stdtrit".split(),
    *"j0 j1 y0 y1 jv yv iv kv ive kve scaled_bessel_derivative".split(),
    *"loggamma moment_ratio polygamma_difference rgamma_derivative".split(),
    "linear_filter",
    *"sparse_solve conjugate_gradients".split(),
    *"banded_solve lu eig sylvester expm sqrtm logm log_tangent".split(),
]
JUDGED = {name: op for name, op in wb.extend.operators.items() if name not in REFUSED}
every_operator = pytest.mark.parametrize("name", JUDGED)
#: PyTorch's trigamma function is good to about nine digits.
ROUGH = {*"gamma gammaln digamma polygamma digamma_difference beta betaln poch rgamma".split()}


def tolerance(peer, name):
    return 1e-8 if name in ROUGH and type(peer).__name__ == "AutoTorch" else 1e-10


@every_operator
def test_value(peer, name):
    for case in CASES[name]:
        graph, arrays, _ = wb.extend.stage(operator(name, case.params), *case.operands)
        assert [node.op.name for node in graph.nodes] == [name]
        assert_same(peer.compute(graph, (), arrays), case.reference(*case.operands), 1e-10)


@pytest.mark.parametrize("name", REFUSED)
def test_refusal(peer, name):
    case = CASES[name][0]
    graph, arrays, _ = wb.extend.stage(operator(name, case.params), *case.operands)
    with pytest.raises(wb.WorkbenchError, match=name):
        peer.compute(graph, (), arrays)


@pytest.mark.parametrize("name", [name for name, op in JUDGED.items() if op.derivative])
def test_derivatives(peer, name):
    judged = [case for case in CASES[name] if any(map(is_float, case.operands))]
    assert judged
    for case in judged:
        judge(peer, name, case)


def judge(peer, name, case):
    def loss(floats):
        rest = iter(floats)
        y = operator(name, case.params)(*(next(rest) if is_float(x) else x for x in case.operands))
        # Not linear in the result, so that second derivatives pass through linear rules too.
        total = np.sum(normal(*np.shape(y), seed=5) * (y + np.sin(y) / 4))
        return np.real(total) + np.imag(total) / 2

    xs = [x for x in case.operands if is_float(x)]
    v = [normal(*np.shape(x), seed=6 + i) for i, x in enumerate(xs)]
    first, second = wb.gradient(loss, xs, backend=peer), wb.hvp(loss, xs, v, backend=peer)

    def assert_agrees(ours, theirs):
        # As one vector, since an operand's part may be exactly 0 here and a rounding error there.
        assert_same(wb.ravel(ours)[0], wb.ravel(theirs)[0], tolerance(peer, name))

    def slope(xs):
        return sum(np.sum(np.real(g) * t) for g, t in zip(wb.grad(loss)(xs), v, strict=True))

    modes = wb.AutoReverse(), wb.AutoForward()
    for inner in modes:
        assert_agrees(wb.gradient(loss, xs, backend=inner)[0], first[0])
        for outer in modes:
            assert_agrees(wb.hvp(loss, xs, v, backend=wb.SecondOrder(outer, inner)), second)
    assert_agrees(wb.grad(slope)(xs), second)  # Reverse over reverse, without the nested switch.


@pytest.mark.parametrize(
    "name", ["det", "slogdet", "cholesky", "eigh", "eigvalsh", "qr", "svd", "pinv"]
)
def test_complex_matrices(peer, name):
    def loss(parts):
        results = wb.tree_leaves(getattr(np.linalg, name)(parts[0] + 1j * parts[1]))
        return sum(np.sum(np.real(y * (1 + 2j)) ** 3) for y in results)

    parts = normal(2, 3, 3) / 4 + np.eye(3)
    assert_same(wb.gradient(loss, parts, backend=peer)[0], wb.grad(loss)(parts), 1e-9)

"""Taylor mode and the Laplacian against nested forward mode, for each operator's cases."""

import numpy as np
import pytest

import workbench as wb
from tests import harness
from tests.ops.operators import EVERY_CASE, operator


def nested(f, x, v, order):
    found = [f(x)]
    for _ in range(order):
        f = lambda x, f=f: wb.jvp(f, (x,), (v,))[1]  # noqa: E731
        found.append(f(x))
    return found


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(*x, id=key)
        for key, x in EVERY_CASE.items()
        if any(map(harness.is_float, x[1].operands))
    ],
)
def test_operator(name, case):
    g, xs = harness.of_floats(operator(name, case.params), case.operands)
    first, second = harness.random_like(xs, 1), harness.random_like(xs, 2)

    def curved(t):
        return g(
            [
                x + t[0] * a / 4 + np.sin(t[1] + t[0] ** 2) * b / 4
                for x, a, b in zip(xs, first, second, strict=True)
            ]
        )

    zero, along, across = np.zeros(2), np.array([1.0, 0]), np.array([0, 1.0])
    want = nested(curved, zero, along, 3)
    harness.assert_same(wb.taylor(curved, zero, along, order=3), want, 1e-9)
    trace = wb.tree_map(np.add, want[2], nested(curved, zero, across, 2)[2])
    harness.assert_same(wb.laplacian(curved)(zero), trace, 1e-9)

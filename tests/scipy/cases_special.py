"""Cases for the functions of `scipy.special` that are not ufuncs. The ufuncs' are in tests/ops."""

import numpy as np

from tests.harness import between, normal
from tests.scipy.common import Cases

CASES = Cases()
call, use = CASES.call, CASES.use

SCORES, POSITIVE = normal(2, 3), between(1.5, 3, 3)

call("special.logsumexp", SCORES, axis=1, keepdims=True)
use(
    "special.logsumexp",
    lambda sp, a, b: sp.special.logsumexp(a, -1, b, return_sign=True),
    SCORES,
    np.array([0.4, -2.0, 0.7]),
)
call("special.softmax", SCORES)
call("special.log_softmax", SCORES, axis=0)
call("special.softplus", SCORES)
call("special.sinc", SCORES)
use("special.zeta", lambda sp, q: sp.special.zeta(2.5, q), POSITIVE)
use("special.polygamma", lambda sp, x: sp.special.polygamma(2, x), POSITIVE)
use(
    "special.polygamma",
    lambda sp, n, x: sp.special.polygamma(n, x.astype(float)),
    np.array([0, 1, 3]),
    POSITIVE,
)
use("special.multigammaln", lambda sp, a: sp.special.multigammaln(a.astype(float), 3), POSITIVE)

"""The case for the operator behind Poisson draws."""

import scipy.stats

from tests.ops.cases import POSITIVE, UNIT, case

case(
    "poisson_quantile",
    lambda mean, p: scipy.stats.poisson.ppf(p, mean).astype(p.dtype),
    POSITIVE,
    (UNIT + 1) / 2,
)

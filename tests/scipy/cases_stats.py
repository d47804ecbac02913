"""Each distribution's log density goes through the harness. test_stats.py has the other methods."""

import numpy as np

from tests.scipy.common import Cases, member

CASES = Cases()
POINTS, COUNTS = np.array([0.3, 0.8]), np.array([0, 1])


def density(name, points, *parameters, fixed=()):
    """With one vector of parameters. SciPy would compute a part in float32, and we do not."""

    def program(sp, p):
        return member(sp, f"stats.{name}")(points, *fixed, *p.astype(float))

    CASES.use(f"stats.{name}", program, np.array(parameters))


for name in ["norm", "cauchy", "laplace", "expon", "uniform"]:
    density(f"{name}.logpdf", POINTS, 0.1, 1.3)
for name in ["t", "chi2", "gamma", "lognorm"]:
    density(f"{name}.logpdf", POINTS, 2.4, 0.1, 1.3)
density("beta.logpdf", POINTS, 2.4, 0.7, 0.1, 1.3)
density("poisson.logpmf", COUNTS, 2.4)
density("binom.logpmf", COUNTS, 0.3, fixed=[5])
density("bernoulli.logpmf", COUNTS, 0.3)
density("nbinom.logpmf", COUNTS, 2.4, 0.3)

CASES.use(
    "stats.multivariate_normal.logpdf",
    lambda sp, x, cov: sp.stats.multivariate_normal.logpdf(x, [0.1, -0.4], cov),
    np.array([[0.3, 0.8], [-1.0, 0.2], [0.0, 2.0]]),
    np.array([[2.0, 0.1], [0.4, 1.0]]),
)
CASES.use(
    "stats.dirichlet.logpdf",
    lambda sp, x, alpha: sp.stats.dirichlet.logpdf(x.astype(float), alpha.astype(float)),
    np.array([[0.2, 0.5], [0.3, 0.1]]),
    np.array([0.7, 2.0, 3.5]),
)

import numpy as np

from tests.scipy.common import Cases

CASES = Cases()
Y = np.sin(np.arange(12.0)).reshape(3, 4)
X = np.array([0.0, 0.3, 1.0, 1.4])

CASES.call("integrate.trapezoid", Y, X)
CASES.call("integrate.cumulative_trapezoid", Y, X, initial=0)
CASES.call("integrate.simpson", Y, X)
CASES.use(
    "integrate.quad",
    lambda sp, a, k: sp.integrate.quad(lambda x: np.sin(k * x), a, 2)[0],
    np.float64(0.3),
    np.float64(1.2),
)
CASES.use(
    "integrate.solve_ivp",
    lambda sp, y0: sp.integrate.solve_ivp(
        lambda t, y: -y * y, (0, 1), y0, "RK23", rtol=1e-9, atol=1e-11
    ).y[:, -1],
    np.array([0.5]),
)

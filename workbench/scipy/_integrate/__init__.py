"""The rules for `scipy.integrate`.

`ivp` and `quad` turn the user's functions into graphs (`functions`) and compute SciPy's values with
no derivative. `expansion` gives those values their derivatives, which are solved for separately: by
`runge_kutta` in a compiled loop, or by SciPy in `staggered`.
"""

from workbench.scipy._integrate import ivp, quad, samples  # noqa: F401

"""The operators that are only for complex numbers, and those whose rules differ on them."""

import functools

import numpy as np

from tests.harness import complex_normal, normal
from tests.ops.cases import case

Z, W = complex_normal(2, 9), complex_normal(9, seed=1)

case("real", np.real, Z)
case("imag", np.imag, Z)
case("conjugate", np.conjugate, Z)
case("complex", lambda x, y: x + 1j * y, normal(2, 9), normal(9))
case("multiply", np.multiply, Z, W)
case("divide", np.divide, Z, W)
case("matmul", np.matmul, Z, W)
for name, x, s in [
    ("fftn", Z, (2, 9)),
    ("ifftn", Z, (2, 9)),
    ("rfftn", Z.real, (2, 9)),
    ("irfftn", Z, (2, 16)),
]:
    options = {"s": s, "axes": (-2, -1), "norm": "backward"}
    case(name, functools.partial(getattr(np.fft, name), **options), x, **options)

"""The operators that are only for complex numbers, and those whose rules differ on them."""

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

"""The two ways in which SciPy solves a sparse system for us, on plain arrays.

A solver that serves a derivative checks its answer, and gives NaN where that has no meaning.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from workbench.core.errors import warn
from workbench.core.locks import cached_property
from workbench.core.ownership import kept_by_plan
from workbench.core.snapshots import memory_owner
from workbench.ops.sparse_pattern import Contents, Pattern

#: A derivative warns above the first relative error, in double precision, and is NaN at the other.
_TOLERATED, _USELESS = 1e-4, 1e-2


class _Factorisation:
    """The LU factors of one matrix, in the "csc" format."""

    def __init__(self, matrix: Any, ordering: str | None) -> None:
        self._matrix = matrix.copy()
        try:
            self._factors = scipy.sparse.linalg.splu(self._matrix, ordering)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            self._factors = None

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        if self._factors is None:
            warn("Matrix is exactly singular", scipy.sparse.linalg.MatrixRankWarning)
            return np.full_like(b, np.nan)
        return self._factors.solve(b, "T" if transposed else "N")

    @cached_property
    @np.errstate(all="ignore")
    def error(self) -> float:
        """The relative error of a typical solution, as one step of refinement shows it.

        It is about 1 if the matrix is singular, and rounding has left a tiny pivot for the zero.
        """
        if self._factors is None:
            return 0.0
        b = np.random.default_rng(0).random(self._matrix.shape[0]).astype(self._matrix.dtype)
        x = self._factors.solve(b)
        size = np.abs(x).max()
        # The condition number gives an upper estimate, which scaled rows can make far too large.
        if (bound := np.finfo(x.dtype).eps * np.abs(self._matrix.data).max() * size) < _TOLERATED:
            return bound
        return np.abs(self._factors.solve(b - self._matrix @ x)).max() / size


class _Factors(dict[bytes, _Factorisation]):
    """The factorisation of each matrix in a stack, by its entries. A single matrix needs no key."""


#: The factors that are alive, by all that they depend on. So they are never stale.
_factors: weakref.WeakValueDictionary[Any, _Factors] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class LU:
    """SuperLU. A solve and its derivatives share one factorisation."""

    ordering: str | None = None
    is_checked: bool = False

    def for_derivatives(self) -> LU:
        return replace(self, is_checked=True)

    def prepared(self, stack: np.ndarray, pattern: Pattern, adjoint: bool) -> Any:
        """The function that solves with one of the matrices in `stack`."""
        factors, is_csr = self._shared_factors(stack, pattern), pattern.format == "csr"

        def solve(data: np.ndarray, b: np.ndarray) -> np.ndarray:
            entries = data.tobytes() if stack.ndim > 2 else b""
            if (lu := factors.get(entries)) is None:
                matrix = (pattern.T if is_csr else pattern).matrix(data[:, 0])
                lu = factors[entries] = _Factorisation(matrix, self.ordering)
            if self.is_checked and lu.error > (_TOLERATED if b.real.itemsize == 8 else _USELESS):
                warn(
                    "The matrix of spsolve is singular or nearly so, and a derivative has a "
                    f"relative error of about {lu.error:.0e}. Above {_USELESS} it is NaN. Check "
                    "the boundary conditions, or add a small multiple of the identity."
                )
            if self.is_checked and lu.error > _USELESS:
                return np.full_like(b, np.nan)
            # Aᴴ x = b is Aᵀ conj(x) = conj(b).
            return lu.solve(b.conj(), not is_csr).conj() if adjoint else lu.solve(b, is_csr)

        return solve

    def _shared_factors(self, stack: np.ndarray, pattern: Pattern) -> _Factors:
        """They live as long as the entries, which a tape keeps, or until a plan's run ends."""
        key = (self.ordering, pattern.contents, stack.ndim > 2, Contents(stack))
        factors = _factors.setdefault(key, _Factors())
        if (kept := kept_by_plan.get()) is None:
            weakref.finalize(memory_owner(stack), id, factors)
        elif not any(each is factors for each in kept):
            kept.append(factors)
        return factors


@dataclass(frozen=True)
class ConjugateGradients:
    """SciPy's `cg`. A preconditioner is a `LinearOperator`, or a pattern with an operand."""

    rtol: float
    atol: float
    maxiter: int
    preconditioner: Any = None

    def for_derivatives(self) -> ConjugateGradients:
        return self

    def iterate(self, matrix: Any, b: np.ndarray, x0: Any, *entries: np.ndarray) -> Any:
        M = self.preconditioner.matrix(entries[0][:, 0]) if entries else self.preconditioner
        return scipy.sparse.linalg.cg(
            matrix, b, x0, rtol=self.rtol, atol=self.atol, maxiter=self.maxiter, M=M
        )

    def prepared(self, stack: np.ndarray, pattern: Pattern, adjoint: bool) -> Any:
        """The function that solves for a derivative, whose size has nothing to do with `atol`."""
        eps, steps = np.finfo(stack.dtype).eps, max(self.maxiter, 10 * pattern.shape[0])
        solver = replace(self, rtol=self.rtol or eps**0.75, atol=0.0, maxiter=steps)

        @np.errstate(all="ignore")
        def solve(data: np.ndarray, b: np.ndarray, *entries: np.ndarray) -> np.ndarray:
            matrix, result = pattern.matrix(data[:, 0]), np.full_like(b, np.nan)
            matrix = matrix.conj().T if adjoint else matrix
            usable = np.isfinite(b).all(axis=0) & np.isfinite(data).all()
            for column in np.flatnonzero(usable):
                scale = np.abs(b[:, column]).max() or 1  # so that no square underflows
                side = b[:, column] / scale
                x, info = solver.iterate(matrix, side, None, *entries)
                # The residual that cg updates can reach 0 with a singular matrix.
                residual = np.linalg.norm(side - matrix @ x)
                if not info and residual <= max(2 * solver.rtol, 0.01) * np.linalg.norm(side):
                    result[:, column] = x * scale
                else:
                    warn(
                        "cg did not converge for a derivative, which is NaN. Check that the matrix "
                        "is symmetric and positive definite, or use spsolve."
                    )
            return result

        return solve

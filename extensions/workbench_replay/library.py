"""`Library`, the protocol that a library implements so that graphs can be replayed in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any  # the library's own
#: A function of arrays with one result.
Function: TypeAlias = Callable[..., Array]
#: A function of arrays with a list of results.
Flat: TypeAlias = Callable[..., list[Array]]
#: ``rule(library, *operands, **params)`` computes one of Workbench's operators.
Rule: TypeAlias = Callable[..., Array]


class Library(Protocol):
    """An array library with AD."""

    name: str
    #: Its counterparts of `numpy` and `scipy.special`.
    xp: Any
    special: Any
    #: ``function(*operands, **params)`` for the operators that it writes in its own way. These
    #: override the shared rules, and must include those that `workbench_jax` lists.
    own: Mapping[str, Function]

    def array(self, x: np.ndarray) -> Array:
        """A NumPy array as one of the library's."""

    def dtype(self, x: Array) -> np.dtype:
        """An array's dtype, as NumPy's."""

    def on_host(
        self, f: Function, operands: Sequence[Array], shape: tuple[int, ...], dtype: np.dtype
    ) -> Array:
        """Call a NumPy function. The operands and the result carry no derivative."""

    def jvp(self, f: Function, xs: Sequence[Array], tangents: Sequence[Array]) -> Array:
        """The tangent of ``f(*xs)``."""

    def vjp(self, f: Function, xs: Sequence[Array], cotangent: Array) -> Sequence[Array]:
        """The cotangents of `xs`."""

    def vmap(self, f: Function, xs: Sequence[Array], branches: bool) -> Array:
        """Map over the first axis of `xs`. `branches` says whether `f` may branch."""

    def scan(
        self, step: Flat, carry: list[Array], xs: list[Array], length: int, backward: bool
    ) -> list[Array]:
        """The last carry and the stacked rest, where ``step(*carry, *rows)`` gives both."""

    def while_loop(self, step: Flat, carry: list[Array], key: int) -> list[Array]:
        """Repeat ``carry = step(*carry)`` while ``carry[0]``. Equal loops have an equal `key`."""

    def bound(self, count: Array, key: int) -> int:
        """A length for a scan that is at least 1, and at least the integer `count`."""

    def cond(self, choice: Array, if_true: Flat, if_false: Flat, xs: list[Array]) -> list[Array]:
        """The results of one branch."""

    def scatter_max(self, x: Array, rows: Array, updates: Array) -> Array:
        """The vector `x` after ``np.maximum.at(x, rows, updates)``."""

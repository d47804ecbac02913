"""`Op`, the record that declares an operator: its value, shape, derivative, batching and kernel.

Operators are strict and pure. Their operands are NumPy arrays, NumPy scalars or tracers, already
cast to the dtypes they need, and no operator writes into one. Promotion, Python numbers, views and
mutation are left to `workbench.numpy`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.core import dialect
from workbench.core.interpreter import OPS, bind
from workbench.core.source import Source
from workbench.core.values import Shape, Spec, Value

OUT = -1  # the result's position among the values that a rule keeps


class Derivative(NamedTuple):
    """An operator's derivative in both modes. Rules are written in operators, so they nest.

    ``jvp(tangents, out, *operands, **params)`` gives the result's tangent; None stands for a
    zero tangent. ``vjp(cotangent, wanted, out, *operands, **params)`` gives one cotangent for
    each operand position in `wanted`. Either may leave broadcasting to the interpreter.
    ``keeps(wanted)`` names the positions whose numbers `vjp` reads; of others it sees a `Spec`.
    """

    jvp: Callable[..., Value]
    vjp: Callable[..., Sequence[Value]]
    keeps: Callable[[tuple[int, ...]], Collection[int]]


class Diagonal(Derivative):
    """The derivative of an operator that broadcasts its operands and works element by element."""


@functools.lru_cache(maxsize=1024)
def _in_core(expression: str, operands: tuple[str, ...], on_floats: bool) -> dialect.Term:
    return dialect.inlined(dialect.parse(expression, operands), on_floats)


class Map(NamedTuple):
    """The kernel of an elementwise operator: an expression of the `dialect` in `x`, `y` and `z`."""

    expression: str
    #: A user's scalar function, for Numba to compile. The expression is then just a call of it.
    function: Callable[..., Any] | None = None
    #: The expression for integers, if theirs is another.
    on_integers: str | None = None

    def term(self, dtype: np.dtype) -> dialect.Term:
        """What a back end computes if the last operand has this dtype. None for a `function`."""
        if self.function is not None:
            return None
        on_floats = dtype.kind in "fc"
        expression = self.expression if on_floats else self.on_integers or self.expression
        return _in_core(expression, dialect.OPERANDS, on_floats)


class Fold(NamedTuple):
    """The kernel of a reduction: an expression of the `dialect` that takes `x` into `total`."""

    expression: str
    #: ``start(dtype)`` is the total of no numbers.
    start: Callable[[np.dtype], np.generic] = lambda dtype: dtype.type(0)

    def term(self, dtype: np.dtype) -> dialect.Term:
        """What a back end computes for numbers of this dtype."""
        return _in_core(self.expression, ("total", "x"), dtype.kind in "fc")


class Restride(NamedTuple):
    """The kernel of a view, which moves no numbers.

    ``rule(shape, strides, **params)`` gives the result's offset and strides, counted in
    elements, or None if the operand must be made contiguous first.
    """

    rule: Callable[..., tuple[int, Shape] | None]


class CallImpl:
    """In the place of a kernel: plans call `impl`, which is better than the decomposition."""


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Op:
    """All there is to know about one operator.

    Call it with NumPy values or tracers that have the dtypes it needs; it promotes nothing.

    Attributes
    ----------
    name : str
    impl : callable
        ``impl(*arrays, **params)`` computes it with NumPy.
    infer : callable
        ``infer(*operands, **params)`` gives the result's shape and dtype, or raises.
    derivative : object or None
        Its rules, `jvp` and `vjp`. None where the result is piecewise constant.
    batch : callable
        Its rule under `vmap`: ``batch(batched, *operands, **params)``. The operands that `batched`
        flags, and the result, have a leading batch axis.
    kernel : object or None
        What the compiler makes its loops from. Without one, the compiler has loops of its own, as
        for matmul; or else it compiles the decomposition; or else a plan calls `impl`.
    source : Source
        Where it is declared.
    decomposition : callable or None
        ``decomposition(*operands, **params)`` computes it with other operators, for a back end
        that lacks it. Another library differentiates this, so its derivatives must be right too.

    Examples
    --------
    >>> exp = wb.extend.operators["exp"]
    >>> exp(np.zeros(2)), exp.impl is np.exp
    (array([1., 1.]), True)
    """

    name: str
    impl: Callable[..., Value]
    infer: Callable[..., Spec]
    derivative: Derivative | None
    batch: Callable[..., Value]
    kernel: Map | Fold | Restride | CallImpl | None = None
    source: Source | None = None
    decomposition: Callable[..., Value] | None = None

    def __post_init__(self) -> None:
        # An operator that one of our modules declares as it is imported joins the library's table.
        if self.source is None:
            frame: Any = sys._getframe()
            while _is_ours(frame) and frame.f_code.co_name != "<module>":
                frame = frame.f_back
            source = Source(frame.f_code.co_filename, frame.f_lineno, self.name)
            object.__setattr__(self, "source", source)
            if _is_ours(frame):
                OPS[self.name] = self
                return  # Its expression is parsed on first use, which keeps the import quick.
        if isinstance(self.kernel, Map | Fold):  # A mistake in an expression raises here.
            self.kernel.term(np.dtype(float))

    def __repr__(self) -> str:
        return self.name

    __call__ = bind


def _is_ours(frame: Any) -> bool:
    return frame.f_globals.get("__name__", "").startswith("workbench.")

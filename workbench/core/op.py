"""`Op`, the record that declares an operator: its value, shape, derivative, batching and kernel.

Operators are strict and pure. Their operands are NumPy arrays, NumPy scalars or tracers, already
cast to the dtypes they need, and no operator writes into one. Promotion, Python numbers, views and
mutation are left to `workbench.numpy`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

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


class Map(NamedTuple):
    """The kernel of an elementwise operator: an expression in the scalars `x`, `y` and `z`.

    ``T(0.5)`` is a literal of the operands' dtype. Each back end supplies the maths functions.
    """

    expression: str
    #: A user's scalar function, which the expression calls as `function`.
    function: Callable[..., Any] | None = None


class Fold(NamedTuple):
    """The kernel of a reduction: an expression that takes the scalar `x` into `total`."""

    expression: str
    #: ``start(dtype)`` is the total of no numbers.
    start: Callable[[np.dtype], np.generic] = lambda dtype: dtype.type(0)


class Restride(NamedTuple):
    """The kernel of a view, which moves no numbers.

    ``rule(shape, strides, **params)`` gives the result's offset and strides, counted in
    elements, or None if the operand must be made contiguous first.
    """

    rule: Callable[..., tuple[int, Shape] | None]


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
        Its rule under `vmap`.
    kernel : object or None
        What the compiler makes its loops from.
    source : Source
        Where it is declared.

    Examples
    --------
    >>> exp = wb.extend.operators["exp"]
    >>> exp(np.zeros(2)), exp.impl is np.exp
    (array([1., 1.]), True)
    """

    name: str
    #: ``impl(*arrays, **params)`` computes it with NumPy.
    impl: Callable[..., Value]
    #: ``infer(*operands, **params)`` gives the result's `Spec`, or raises if shapes do not fit.
    infer: Callable[..., Spec]
    #: None where the result is piecewise constant.
    derivative: Derivative | None
    #: ``batch(batched, *operands, **params)``: the flagged operands, and the result, have a
    #: leading batch axis.
    batch: Callable[..., Value]
    #: None for the few whose loops the compiler writes itself, such as matmul, and for rare heavy
    #: ones, for which a plan calls `impl`.
    kernel: Map | Fold | Restride | None = None
    #: Where it is declared. The library's own operators find that out, and are listed in `OPS`.
    source: Source | None = None

    def __post_init__(self) -> None:
        if self.source is None:
            frame: Any = sys._getframe()
            while frame.f_code.co_name != "<module>":
                frame = frame.f_back
            source = Source(frame.f_code.co_filename, frame.f_lineno, self.name)
            object.__setattr__(self, "source", source)
            OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    __call__ = bind

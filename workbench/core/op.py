"""The record that declares an operator, and the one place where operators are dispatched.

Operators are strict and pure. Their operands are NumPy arrays, NumPy scalars or tracers, already
cast to the dtypes they need, and no operator writes into one. NumPy's looser manners (promotion,
Python numbers, views, mutation) are the business of `workbench.numpy`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from workbench.core.source import Source

if TYPE_CHECKING:
    from workbench.core.interpreter import Interpreter

Value: TypeAlias = Any  # np.ndarray, np.generic or Tracer
Shape: TypeAlias = tuple[int, ...]
Params: TypeAlias = dict[str, Any]

OUT = -1  # the result's position among the values that a rule keeps
OPS: dict[str, Op] = {}
#: A level that also takes the operators on lower levels' values alone. A branch of `cond` needs
#: one, or what it computes from captured values would run whether it is taken or not.
capturing: ContextVar[Interpreter | None] = ContextVar("capturing", default=None)


class Spec(NamedTuple):
    """An array's shape and dtype, without its numbers."""

    shape: Shape
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


def describe(value: Value) -> str:
    """A value's dtype and shape, as in ``float32[2, 3]``."""
    return f"{value.dtype}{list(value.shape) or ''}"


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

    def __call__(self, *operands: Value, **params: Any) -> Value:
        """Hand the operator to the highest level among its operands, or else to NumPy."""
        top = None
        for operand in operands:
            if isinstance(operand, Tracer):
                interpreter = operand.interpreter
                if top is None or interpreter.level > top.level:
                    top = interpreter
        if top is not None:
            if top.closed:
                raise top.escaped()
            if (greedy := capturing.get()) is not None and greedy.level > top.level:
                top = greedy
            return top.apply(self, operands, params)
        try:
            return self.impl(*operands, **params)
        except ValueError as error:
            failure = error
        self.infer(*operands, **params)  # Says it in our words, if shapes are at fault.
        raise failure


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Tracer, Any], Value]:
    def method(self: Tracer, other: Any) -> Value:
        if type(other) in (int, float):
            other = self.dtype.type(other)
        return OPS[name](other, self) if reflected else OPS[name](self, other)

    return method


class Tracer:
    """An immutable value that belongs to one interpreter. Users never hold one.

    It has just enough arithmetic for rules to read as formulas.
    """

    __slots__ = ("dtype", "interpreter", "shape")
    __array_ufunc__ = None  # so that `array * tracer` comes here

    interpreter: Interpreter
    shape: Shape
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def below(self) -> Value | None:
        """The same value as the next level down sees it, or None if it is not known."""
        return None

    def hidden_by(self) -> Interpreter | None:
        """The level, if any, for whose sake `below` is not one known value."""
        return self.interpreter if self.interpreter.hides_values else None

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", True)

    def __neg__(self) -> Value:
        return OPS["negative"](self)

"""`elementwise_op` and `linear_op` for operators outside the library, written in plain NumPy.

They wrap the library's own two, whose operators and rules take tracers and not the user's arrays.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.core import dialect
from workbench.core.errors import ArgumentTypeError, ShapeError, WorkbenchError
from workbench.core.op import Op
from workbench.core.source import user_source
from workbench.core.values import Spec, Value
from workbench.guards.wrappers import Guarded
from workbench.numpy._checks import check_real
from workbench.numpy._convert import promote, unbox_as
from workbench.numpy._traced import Array, Traced, box
from workbench.ops import declare
from workbench.transforms.calling import Function


@dataclass(eq=False)
class UserOperator(Guarded):
    """An operator as a function of the user's arrays. It promotes them to one float dtype."""

    _operator: Op
    _arity: int
    _takes_keywords: bool
    #: Declares it again, as in another process.
    _declaration: functools.partial[UserOperator]
    _guarded = ("_declaration",)

    def __post_init__(self) -> None:
        self.__name__ = self._operator.name
        names, kind = dialect.OPERANDS[: self._arity], inspect.Parameter.POSITIONAL_ONLY
        self.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def __call__(self, *arrays: Array, **params: Any) -> Array:
        name = self.__name__
        if len(arrays) != self._arity:
            raise ArgumentTypeError(f"{name} got {len(arrays)} arrays.", f"Give it {self._arity}.")
        if params and not self._takes_keywords:
            raise ArgumentTypeError(f"{name} takes no keywords.", "Pass its operands by position.")
        try:
            hash(tuple(params.values()))
        except (TypeError, WorkbenchError):
            what = f"{name} got a keyword that is traced, or cannot be hashed."
            raise ArgumentTypeError(what, "Give constants: numbers, strings or tuples.") from None
        check_real(f"The operands of {name}", *arrays)  # Its rules may not hold for others.
        return box(self._operator(*promote(*arrays, 0.0)[:-1], **params))

    def __reduce__(self) -> tuple[Any, ...]:
        # A rule may refer to the operator, and pickle cannot call a partial that is in that cycle.
        again = self._declaration
        return functools.partial(again.func, **again.keywords), again.args

    def __repr__(self) -> str:
        return f"<operator {self.__name__}>"


def _check_functions(name: str, *functions: Function) -> None:
    if not isinstance(name, str) or not all(map(callable, functions)):
        raise ArgumentTypeError(
            "An operator's name must be a string, and its implementation and rules functions.",
            "Pass the name first, and then the implementation.",
        )


def _on_numpy(impl: Function) -> Callable[..., Value]:
    return lambda *xs, **params: np.asarray(impl(*xs, **params), xs[0].dtype)[()]


def _on_operands(function: Function) -> Callable[..., Value]:
    """A function of the user's arrays as one of tracers. It keeps its parameters' names."""

    @functools.wraps(function)
    def wrapped(*operands: Value, **params: Any) -> Value:
        return unbox_as(function(*map(Traced, operands), **params), operands[0].dtype)

    return wrapped


def elementwise_op(
    name: str,
    impl: Function,
    kernel: str | None,
    *partials: Function,
    decomposition: Function | None = None,
) -> UserOperator:
    """Declare an operator that broadcasts its float operands, and works on each element alone.

    Parameters
    ----------
    name : str
    impl : callable
        Computes it from NumPy's arrays.
    kernel : str or None
        An expression in the scalars `x`, `y` and `z`, which is compiled for the CPU and CUDA. It
        may hold numbers, `inf`, `nan`, `pi`, arithmetic, comparisons joined by ``&`` and ``|``,
        ``a if test else b``, assignments such as ``d = x - y; d * d``, and calls of `abs`,
        `copysign`, `fmod`, `fma` and the elementwise `operators`, such as `exp` and `maximum`.
        With None, `jit` compiles the decomposition, or else calls `impl`.
    *partials : callable
        The partial derivative in each of one to three operands, written in NumPy. Its parameters
        name what it reads: `x`, `y`, `z`, and the result `out`. It serves both modes, to any order.
    decomposition : callable, optional
        The operator written in NumPy, which JAX and PyTorch differentiate. By default they
        differentiate the kernel, which is wrong at a special case, as in ``1 if x == 0 else ...``.

    Examples
    --------
    >>> gauss = wb.extend.elementwise_op(
    ...     "gauss", lambda x: np.exp(-x * x / 2), "exp(-x * x / 2)", lambda x, out: -x * out
    ... )
    >>> wb.jit(wb.grad(wb.grad(gauss)))(0.0)
    np.float64(-1.0)
    """
    _check_functions(name, impl, *partials, *filter(None, [decomposition]))
    if not 1 <= len(partials) <= len(dialect.OPERANDS) or not isinstance(kernel, str | None):
        raise ArgumentTypeError(
            f"{name} got the kernel {kernel!r} and {len(partials)} partial derivatives.",
            "Give an expression or None, and then a partial for each of one to three operands.",
        )
    if kernel is not None:
        dialect.check_on_floats(kernel, dialect.OPERANDS[: len(partials)])
    rules, composed = map(_on_operands, partials), decomposition and _on_operands(decomposition)
    op = declare.elementwise_op(
        name, _on_numpy(impl), kernel, *rules, decomposition=composed, source=user_source()
    )
    again = functools.partial(elementwise_op, name, impl, kernel, *partials)
    return UserOperator(
        op, len(partials), False, functools.partial(again, decomposition=decomposition)
    )


def linear_op(
    name: str, impl: Function, decomposition: Function, transpose: Function
) -> UserOperator:
    """Declare an operator that is linear in its one float operand. It may take constant keywords.

    Parameters
    ----------
    name : str
    impl : callable
        ``impl(x, **keywords)`` computes it from a NumPy array, with any library.
    decomposition : callable
        The same in NumPy's functions that Workbench traces. It gives the result's shape, and
        `vmap`, `jit`, JAX and PyTorch use it.
    transpose : callable
        ``transpose(cotangent, shape, **keywords)`` gives the cotangent of an operand of that shape.

    Examples
    --------
    >>> difference = wb.extend.linear_op(
    ...     "difference",
    ...     np.diff,
    ...     lambda x: x[1:] - x[:-1],
    ...     lambda g, shape: -difference(np.pad(g, 1)),
    ... )
    >>> wb.jit(wb.grad(lambda x: np.sum(difference(x) ** 2)))(np.array([0.0, 1.0, 4.0]))
    array([-2., -4.,  6.])
    """
    _check_functions(name, impl, decomposition, transpose)
    composed = _on_operands(decomposition)

    def infer(x: Value, **params: Any) -> Spec:
        (y,) = flat.stage(name, lambda xs: [composed(*xs, **params)], [x]).outputs
        return Spec(y.shape, y.dtype)

    def batch(batched: Sequence[bool], x: Value, **params: Any) -> Value:
        size = x.shape[0]
        ys, flags = flat.vmap(name, lambda xs: [composed(*xs, **params)], size, batched, [x])
        return flat.with_batch_axis(size, ys, flags, [True])[0]

    def transposed(cotangent: Value, wanted: Sequence[int], x: Value, **params: Any) -> list[Value]:
        result = unbox_as(transpose(Traced(cotangent), x.shape, **params), x.dtype)
        if result.shape != x.shape:
            what = f"The transpose of {name} gave the shape {result.shape}."
            raise ShapeError(what, f"Return the shape of the operand, {x.shape}.")
        return [result]

    op = declare.linear_op(
        name, _on_numpy(impl), infer, transpose=transposed, batch=batch, decomposition=composed
    )
    return UserOperator(
        op, 1, True, functools.partial(linear_op, name, impl, decomposition, transpose)
    )

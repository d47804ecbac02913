"""Short ways to declare an operator: by its partial derivatives, or by its transpose."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core import dialect
from workbench.core.config import settings
from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.interpreter import OPS
from workbench.core.op import OUT, CallImpl, Derivative, Diagonal, Fold, Map, Op, Restride
from workbench.core.source import Source
from workbench.core.values import Shape, Spec, Value, is_complex
from workbench.ops.expressions import apply_expression

#: Makes a `Spec` from a tuple, without the cost of a Python call.
_new_spec = functools.partial(tuple.__new__, Spec)
_POSITIONS = {"x": 0, "y": 1, "z": 2, "out": OUT}
#: Multiplies a tangent or a cotangent by a partial derivative, given the operands and the result.
_Linear = Callable[[Value, Sequence[Value]], Value]


def repeated(number: np.generic, shape: Shape) -> np.ndarray:
    """``np.broadcast_to(number, shape)``, in a tenth of the time."""
    return np.ndarray(shape, number.dtype, number, 0, (0,) * len(shape))


@functools.cache
def _zero(dtype: np.dtype) -> np.generic:
    return dtype.type(0)


def zeros(shape: Shape, dtype: np.dtype) -> Value:
    """A zero derivative. It takes no memory, and the compiler may treat it as 0.0 or -0.0."""
    return repeated(_zero(dtype), shape) if shape else dtype.type(0)


def is_from_zeros(array: Any) -> bool:
    """Whether `zeros` made this array, or the array that it is a view of."""
    base = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base is not None and base is _zero(array.dtype)


@functools.lru_cache(maxsize=1024)
def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    """NumPy's broadcasting, with our error."""
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        pass
    raise ShapeError(
        f"{name} cannot broadcast the shapes {' and '.join(map(str, shapes))} together.",
        "Counted from the last axis, sizes must be equal or 1. Reshape one, as in x[:, None].",
    )


def chain(t: Value, factor: Value) -> Value:
    """One step of the chain rule: a tangent or cotangent times a partial derivative."""
    return OPS["strong_multiply"](t, factor) if settings.get().strong_zero else t * factor


def _partial(formula: Callable[..., Value], arity: int) -> tuple[_Linear, _Linear, list[int]]:
    """One operand's partial derivative as a linear map, and the positions that it reads.

    Between them stands the map's transpose on complex numbers, which multiplies by the conjugate.
    """
    names = list(inspect.signature(formula).parameters)
    known = [*dialect.OPERANDS[:arity], "out"]
    if not names or not set(names[names[0] == "t" :]) <= set(known):
        raise ArgumentTypeError(
            f"A partial derivative has the parameters ({', '.join(names)}).",
            f"Name them after what it reads, of {', '.join(known)}.",
        )
    reads = [_POSITIONS[name] for name in names if name != "t"]
    linear: _Linear
    match names[0], *reads:  # The two commonest forms need no list of arguments.
        case ["t"]:
            linear = lambda t, values: formula(t)  # noqa: E731
        case ["t", *_]:
            linear = lambda t, values: formula(t, *[values[i] for i in reads])  # noqa: E731
        case [_, _]:
            (only,) = reads
            linear = lambda t, values: chain(t, formula(values[only]))  # noqa: E731
        case _:
            linear = lambda t, values: chain(t, formula(*[values[i] for i in reads]))  # noqa: E731

    def conjugated(t: Value, values: Sequence[Value]) -> Value:
        conj, given = OPS["conjugate"], [values[i] for i in reads]
        if names[0] != "t":
            return chain(t, conj(factor) if is_complex(factor := formula(*given)) else factor)
        return conj(formula(conj(t), *given)) if any(map(is_complex, given)) else linear(t, values)

    return linear, conjugated, reads


def _diagonal_derivative(formulas: Sequence[Callable[..., Value] | None]) -> Derivative:
    """The Jacobian of an elementwise operator is diagonal, so both modes multiply by partials."""
    maps: dict[int, _Linear] = {}
    conjugates: dict[int, _Linear] = {}
    reads: dict[int, list[int]] = {}
    for i, formula in enumerate(formulas):
        if formula is not None:
            maps[i], conjugates[i], reads[i] = _partial(formula, len(formulas))

    def jvp(tangents: Sequence[Value], out: Value, *operands: Value, **_: Any) -> Value:
        values, total = (*operands, out), None
        for i, tangent in enumerate(tangents):
            if tangent is not None:
                term = maps[i](tangent, values)
                total = term if total is None else total + term
        return total

    def vjp(cotangent: Value, wanted: Sequence[int], out: Value, *operands: Value) -> list[Value]:
        values = (*operands, out)
        transposes = conjugates if out.dtype.kind == "c" else maps
        if len(wanted) == 1:  # This is common, and quicker without a loop.
            return [transposes[wanted[0]](cotangent, values)]
        return [transposes[i](cotangent, values) for i in wanted]

    @functools.cache
    def keeps(wanted: tuple[int, ...]) -> set[int]:
        return {position for i in wanted for position in reads[i]}

    return Diagonal(jvp, vjp, keeps)


def align_batches(batched: Sequence[bool], operands: Sequence[Value]) -> list[Value]:
    """Give batched operands axes of size 1 behind the batch axis, so that they broadcast."""
    rank = max(x.ndim - flag for x, flag in zip(operands, batched, strict=True))
    return [
        OPS["reshape"](x, shape=x.shape[:1] + (1,) * (rank + 1 - x.ndim) + x.shape[1:])
        if flag and x.ndim <= rank
        else x
        for x, flag in zip(operands, batched, strict=True)
    ]


def elementwise_op(
    name: str,
    impl: Callable[..., Value],
    kernel: str | Map | CallImpl | None,
    *partials: Callable[..., Value] | None,
    decomposition: str | Callable[..., Value] | None = None,
    dtype: type | None = None,
    source: Source | None = None,
) -> Op:
    """Declare an operator that broadcasts its operands and works on each element alone.

    Each operand has one partial derivative, which serves both modes. Its parameters name what it
    reads, and so what the tape keeps: the operands `x`, `y` and `z`, and the result `out`. One
    whose first parameter is `t` gives ``t * partial`` itself. An operator with no partials is
    piecewise constant. The result has the last operand's dtype, unless `dtype` is given. On complex
    operands the function must be holomorphic.

    `kernel` is an expression of the dialect, and by default is the `decomposition` too. Give
    another, as an expression or a function of operators, where the chain rule would go wrong on
    the kernel's: at a special case or an `abs` where the operator is smooth.
    """
    kernel = Map(kernel) if isinstance(kernel, str) else kernel
    if isinstance(decomposition, str):
        dialect.parse(decomposition)  # It raises for a mistake.
    elif decomposition is None and isinstance(kernel, Map) and kernel.function is None:
        is_core = source is None and name in ("absolute", *dialect.core(on_floats=False))
        decomposition = None if is_core else kernel.expression

    def infer(*operands: Value) -> Spec:
        shape = operands[-1].shape
        for x in operands:
            if x.shape != shape:
                shape = broadcast_shapes(name, *[x.shape for x in operands])
                break
        return _new_spec((shape, np.dtype(dtype) if dtype else operands[-1].dtype))

    def batch(batched: Sequence[bool], *operands: Value) -> Value:
        return op(*align_batches(batched, operands))

    def decomposed(*operands: Value) -> Value:
        result, spec = formula(*operands), infer(*operands)
        result = result if result.dtype == spec.dtype else OPS["astype"](result, dtype=spec.dtype)
        return (
            result if result.shape == spec.shape else OPS["broadcast_to"](result, shape=spec.shape)
        )

    formula: Any = decomposition
    if isinstance(formula, str):
        formula = functools.partial(apply_expression, formula)
    derivative = _diagonal_derivative(partials) if partials else None
    op = Op(name, impl, infer, derivative, batch, kernel, source, formula and decomposed)
    return op


def linear_op(
    name: str,
    impl: Callable[..., Value],
    infer: Callable[..., Spec],
    *,
    transpose: Callable[..., Sequence[Value]],
    batch: Callable[..., Value],
    kernel: Map | Fold | Restride | None = None,
    decomposition: Callable[..., Value] | None = None,
    indices: int | None = None,
    on_tangents: Callable[..., Value] | None = None,
) -> Op:
    """Declare an operator that is linear in its operands, and so is its own forward derivative.

    ``transpose(cotangent, wanted, *operands, **params)`` is the reverse one. `indices` is the
    position of the operand, if any, that holds indices and so has no tangent. `on_tangents` is
    applied to tangents in the place of the operator, where that would lose digits.
    """

    def jvp(tangents: Sequence[Value], out: Value, *operands: Value, **params: Any) -> Value:
        filled = [
            x if i == indices else zeros(x.shape, x.dtype) if tangent is None else tangent
            for i, (x, tangent) in enumerate(zip(operands, tangents, strict=True))
        ]
        return (on_tangents or op)(*filled, **params)

    def vjp(cotangent: Value, wanted: Sequence[int], out: Value, *operands: Value, **p: Any) -> Any:
        return transpose(cotangent, wanted, *operands, **p)

    kept = () if indices is None else (indices,)
    derivative = Derivative(jvp, vjp, lambda wanted: kept)
    op = Op(name, impl, infer, derivative, batch, kernel, decomposition=decomposition)
    return op


def constant_op(name: str, impl: Callable[..., Value], infer: Callable[..., Spec]) -> Op:
    """Declare an operator of one operand that has no derivative, and takes any leading axes."""
    op: Op = Op(name, impl, infer, None, lambda batched, x, **params: op(x, **params))
    return op

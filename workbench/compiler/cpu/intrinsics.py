"""The few things that kernels need and Numba has no Python for."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def at(typing: Any, address: Any, dtype: Any) -> Any:
    """A pointer to numbers of `dtype`. Booleans are bytes."""
    number = dtype.instance_type
    pointer = types.CPointer(types.uint8 if number == types.boolean else number)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return pointer(types.int64, dtype), build


def _caller(result: Any) -> Any:
    @intrinsic
    def call(typing: Any, address: Any, arguments: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            words = cgutils.unpack_tuple(builder, args[1])
            kind = ir.VoidType() if result is types.void else context.get_value_type(result)
            function = ir.FunctionType(kind, [word.type for word in words])
            value = builder.call(builder.inttoptr(args[0], function.as_pointer()), words)
            return context.get_dummy_value() if result is types.void else value

        return result(types.int64, types.UniTuple(types.int64, len(arguments))), build

    return call


#: Call the C function at an address with a tuple of addresses.
call_kernel, call_routine = _caller(types.int64), _caller(types.void)


@intrinsic
def reinterpret(typing: Any, value: Any, dtype: Any) -> Any:
    """The same bits as a number of `dtype`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return dtype.instance_type(value, dtype), build


def _call_named(builder: Any, name: str, args: Any) -> Any:
    kind = args[0].type
    function = ir.FunctionType(kind, [kind] * len(args))
    return builder.call(cgutils.get_or_insert_function(builder.module, function, name), args)


def _multiply_add(builder: Any, *args: Any) -> Any:
    width = 32 if isinstance(args[0].type, ir.FloatType) else 64
    return _call_named(builder, f"llvm.fmuladd.f{width}", args)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the processor can."""
    return a(a, a, a), lambda context, builder, signature, args: _multiply_add(builder, *args)


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """A polynomial whose coefficients start with that of the highest power.

    Horner's rule runs on the even and the odd powers side by side, which halves the wait.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second, *rest = cgutils.unpack_tuple(builder, args[1])
        square = builder.fmul(args[0], args[0])
        for coefficient in rest:
            first, second = second, _multiply_add(builder, first, square, coefficient)
        return _multiply_add(builder, first, args[0], second)

    return x(x, coefficients), build


@intrinsic
def add_in_any_order(typing: Any, a: Any, b: Any) -> Any:
    """A float sum that LLVM may regroup, and so vectorise."""
    return a(a, a), lambda context, builder, signature, args: builder.fadd(*args, flags=["reassoc"])


@intrinsic(prefer_literal=True)
def libm(typing: Any, name: Any, x: Any) -> Any:
    """The C library's function of that name, as in ``libm("cbrt", x)``."""
    if not isinstance(name, types.StringLiteral):
        return None
    symbol = name.literal_value + ("f" if x == types.float32 else "")
    return x(name, x), lambda context, builder, signature, args: _call_named(
        builder, symbol, args[1:]
    )

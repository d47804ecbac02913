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


def _call_named(builder: Any, name: str, result: Any, args: Any) -> Any:
    function = ir.FunctionType(result, [x.type for x in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function, name), args)


def _word_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, address.type.as_pointer())


@intrinsic
def fetch(typing: Any, address: Any) -> Any:
    """Read a word, and see all that the thread which published it had written before."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_word_at(builder, args[0]), "acquire", 8)

    return types.int64(types.int64), build


@intrinsic
def publish(typing: Any, address: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[1], _word_at(builder, args[0]), "release", 8)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), build


def _atomic(operation: str) -> Any:
    @intrinsic
    def change(typing: Any, address: Any, word: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, _word_at(builder, args[0]), args[1], "seq_cst")

        return types.int64(types.int64, types.int64), build

    return change


#: Change a word in one go, and give what it was.
exchange, add = _atomic("xchg"), _atomic("add")


@intrinsic
def relax(typing: Any) -> Any:
    """Tell the processor that this is a wait."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if builder.module.triple.startswith("x86"):
            _call_named(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
        return context.get_dummy_value()

    return types.void(), build


@intrinsic
def ticks(typing: Any) -> Any:
    """The processor's clock."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_named(builder, "llvm.readcyclecounter", ir.IntType(64), [])

    return types.int64(), build


@intrinsic(prefer_literal=True)
def libm(typing: Any, name: Any, x: Any) -> Any:
    """The C library's function of that name, as in ``libm("cbrt", x)``."""
    if not isinstance(name, types.StringLiteral):
        return None
    symbol = name.literal_value + ("f" if x == types.float32 else "")
    return x(name, x), lambda context, builder, signature, args: _call_named(
        builder, symbol, args[1].type, args[1:]
    )

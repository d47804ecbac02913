"""What the kernels need and Python cannot say: raw memory, calls by address, atomics, the clock.

A Numba intrinsic gets the types of its arguments. It gives its signature, and a function that
writes its instructions. Callers leave out the first parameter, a typing context or a builder.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = types.int64
_WORDS = types.CPointer(_WORD)


def _instructions(signature: Any) -> Callable[..., Any]:
    """Make ``write(builder, *arguments)`` an intrinsic whose types are always these."""

    def define(write: Callable[..., Any]) -> Any:
        @functools.wraps(write)
        def typed(typing: Any, *arguments: Any) -> Any:
            return signature, lambda context, builder, _, args: write(builder, *args)

        return intrinsic(typed)

    return define


@_instructions(_WORDS(_WORD))
def words(builder: Any, address: Any) -> Any:
    """A pointer to the words at an address."""
    return builder.inttoptr(address, address.type.as_pointer())


def _load_tuple(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Read the result, a tuple, from the address in the first argument, item by item."""
    items = []
    for i, kind in enumerate(map(context.get_value_type, signature.return_type)):
        address = builder.add(args[0], args[0].type(8 * i))
        items.append(builder.load(builder.inttoptr(address, kind.as_pointer())))
    return context.make_tuple(builder, signature.return_type, items)


@intrinsic
def read(typing: Any, address: Any, header: Any) -> Any:
    """The words at an address as a named tuple: ``read(address, RowHeader)``."""
    kind = header.instance_class
    return types.NamedUniTuple(_WORD, len(kind._fields), kind)(_WORD, header), _load_tuple


@intrinsic(prefer_literal=True)
def integers(typing: Any, address: Any, count: Any) -> Any:
    """The first words at an address: ``rows, columns = integers(args, 2)``."""
    return types.UniTuple(_WORD, count.literal_value)(_WORD, count), _load_tuple


@intrinsic(prefer_literal=True)
def floats_on_stack(typing: Any, count: Any) -> Any:
    """Room for so many float64 numbers, which lasts until the kernel returns."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, ir.DoubleType(), count.literal_value)

    return types.CPointer(types.float64)(count), write


@intrinsic
def pointers(typing: Any, views: Any, dtypes: Any) -> Any:
    """A kernel's arrays: ``out, xs = pointers(views, (np.int64, T))``. Booleans are bytes."""
    numbers = [x.instance_type for x in dtypes]
    result = types.Tuple([types.CPointer(types.uint8 if x == types.bool_ else x) for x in numbers])
    return result(_WORD, dtypes), _load_tuple


@intrinsic
def elements(typing: Any, arrays: Any, index: Any) -> Any:
    """``tuple(array[index] for array in arrays)``"""
    result = types.Tuple([array.dtype for array in arrays])

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = (builder.gep(x, [args[1]]) for x in cgutils.unpack_tuple(builder, args[0]))
        return context.make_tuple(builder, result, list(map(builder.load, addresses)))

    return result(arrays, _WORD), build


def _caller(result: Any) -> Any:
    @intrinsic
    def call(typing: Any, address: Any, arguments: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            given = cgutils.unpack_tuple(builder, args[1])
            kind = ir.VoidType() if result is types.void else context.get_value_type(result)
            function = ir.FunctionType(kind, [word.type for word in given])
            value = builder.call(builder.inttoptr(args[0], function.as_pointer()), given)
            return None if result is types.void else value

        return result(_WORD, types.UniTuple(_WORD, len(arguments))), build

    return call


#: Call the C function at an address with a tuple of words. It returns a word, or nothing.
call_kernel, call_void = _caller(_WORD), _caller(types.void)


@_instructions(_WORD(_WORDS, _WORD))
def atomic_load(builder: Any, pointer: Any, index: Any) -> Any:
    """Read ``pointer[index]``, and see all that its writer had written before."""
    return builder.load_atomic(builder.gep(pointer, [index]), "acquire", 8)


@_instructions(types.void(_WORDS, _WORD, _WORD))
def atomic_store(builder: Any, pointer: Any, index: Any, word: Any) -> None:
    """Write ``pointer[index]``, after all earlier writes."""
    builder.store_atomic(word, builder.gep(pointer, [index]), "release", 8)


@_instructions(_WORD(_WORDS, _WORD, _WORD))
def atomic_swap(builder: Any, pointer: Any, index: Any, word: Any) -> Any:
    """Replace ``pointer[index]`` in one indivisible step, and give what it was."""
    return builder.atomic_rmw("xchg", builder.gep(pointer, [index]), word, "seq_cst")


@_instructions(_WORD(_WORDS, _WORD, _WORD))
def atomic_add(builder: Any, pointer: Any, index: Any, word: Any) -> Any:
    return builder.atomic_rmw("add", builder.gep(pointer, [index]), word, "seq_cst")


# Numba's own `min` and `max` would each be one more function to compile.
@_instructions(_WORD(_WORD, _WORD))
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


@_instructions(_WORD(_WORD, _WORD))
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


def _call_named(builder: Any, name: str, result: Any) -> Any:
    return builder.call(builder.module.declare_intrinsic(name, (), ir.FunctionType(result, [])), [])


@_instructions(types.void())
def spin_hint(builder: Any) -> None:
    """Tell the processor that this loop is a busy wait."""
    if builder.module.triple.startswith("x86"):
        _call_named(builder, "llvm.x86.sse2.pause", ir.VoidType())


@_instructions(_WORD())
def ticks(builder: Any) -> Any:
    """The processor's clock."""
    return _call_named(builder, "llvm.readcyclecounter", ir.IntType(64))

"""What the kernels need and Python cannot say: raw memory, calls by address, atomics, the clock.

A Numba intrinsic gets the types of its arguments. It gives its signature, and a function that
writes its instructions. Callers leave out the first parameter, Numba's typing context.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = types.int64
_WORDS = types.CPointer(_WORD)


@intrinsic
def words(typing: Any, address: Any) -> Any:
    """A pointer to the words at an address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(_WORDS))

    return _WORDS(_WORD), build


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
            return context.get_dummy_value() if result is types.void else value

        return result(_WORD, types.UniTuple(_WORD, len(arguments))), build

    return call


#: Call the C function at an address with a tuple of words. It returns a word, or nothing.
call_kernel, call_void = _caller(_WORD), _caller(types.void)


@intrinsic
def atomic_load(typing: Any, pointer: Any, index: Any) -> Any:
    """Read ``pointer[index]``, and see all that its writer had written before."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.gep(args[0], [args[1]]), "acquire", 8)

    return _WORD(_WORDS, _WORD), build


@intrinsic
def atomic_store(typing: Any, pointer: Any, index: Any, word: Any) -> Any:
    """Write ``pointer[index]``, after all earlier writes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[2], builder.gep(args[0], [args[1]]), "release", 8)
        return context.get_dummy_value()

    return types.void(_WORDS, _WORD, _WORD), build


def _atomic_update(operation: str) -> Any:
    @intrinsic
    def update(typing: Any, pointer: Any, index: Any, word: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = builder.gep(args[0], [args[1]])
            return builder.atomic_rmw(operation, address, args[2], "seq_cst")

        return _WORD(_WORDS, _WORD, _WORD), build

    return update


#: Change ``pointer[index]`` in one indivisible step, and give what it was.
atomic_swap, atomic_add = _atomic_update("xchg"), _atomic_update("add")


def _choice(test: str) -> Any:
    @intrinsic
    def choose(typing: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.icmp_signed(test, *args), *args)

        return _WORD(_WORD, _WORD), build

    return choose


#: Numba's own `min` and `max` would each be one more function to compile.
minimum, maximum = _choice("<"), _choice(">")


def _call_named(builder: Any, name: str, result: Any, args: Any) -> Any:
    function = ir.FunctionType(result, [x.type for x in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function, name), args)


@intrinsic
def spin_hint(typing: Any) -> Any:
    """Tell the processor that this loop is a busy wait."""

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

    return _WORD(), build

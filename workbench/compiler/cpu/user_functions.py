"""Has Numba compile a user's scalar function, as a kernel that a vector kernel calls.

Importing Numba takes most of a second, so this is imported only for a plan with such a function.
"""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.compiler.cpu.abi import NEXT


@intrinsic
def _pointers(typing: Any, address: Any, dtypes: Any) -> Any:
    """The words at an address, as a tuple of pointers to these types."""
    result = types.Tuple([types.CPointer(x.instance_type) for x in dtypes])

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = []
        for i, kind in enumerate(map(context.get_value_type, result)):
            place = builder.add(args[0], args[0].type(8 * i))
            items.append(builder.load(builder.inttoptr(place, kind.as_pointer())))
        return context.make_tuple(builder, result, items)

    return result(types.int64, dtypes), build


@intrinsic
def _elements(typing: Any, arrays: Any, index: Any) -> Any:
    """``tuple(array[index] for array in arrays)``"""
    result = types.Tuple([array.dtype for array in arrays])

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = (builder.gep(x, [args[1]]) for x in cgutils.unpack_tuple(builder, args[0]))
        return context.make_tuple(builder, result, list(map(builder.load, addresses)))

    return result(arrays, types.int64), build


@functools.lru_cache(maxsize=64)
def compiled(function: Any, dtypes: tuple[np.dtype, ...]) -> Any:
    """A `cfunc` that applies the function to as many lanes as its one argument says."""
    T, *rest = (dtype.type for dtype in dtypes)
    operand_types = tuple(rest)

    def kernel(views: int, args: Any) -> int:
        (out,), operands = _pointers(views, (T,)), _pointers(views + 8, operand_types)
        for i in range(args[0]):
            out[i] = T(function(*_elements(operands, i)))
        return NEXT

    signature = types.int64(types.int64, types.CPointer(types.int64))
    return numba.cfunc(signature, error_model="numpy", forceinline=True)(kernel)

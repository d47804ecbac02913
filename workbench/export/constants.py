"""Writes numbers and arrays as expressions that give back the very same bits."""

from __future__ import annotations

import math
import textwrap
from typing import Any

import numpy as np

from workbench.core.snapshots import same_bits, without_repeats
from workbench.core.values import Shape, Value

#: An array with more elements is written in hexadecimal, which is shorter and quicker to read in.
_MOST_LISTED = 256
_NARROW_DTYPES = [np.dtype(x) for x in ("?", "i1", "u1", "i2", "i4", "f4")]
_WIDTH = 96


def dtype_text(dtype: np.dtype) -> str:
    return "bool" if dtype.kind == "b" else f"np.{dtype.name}"


def dtype_argument(dtype: np.dtype) -> str:
    """What follows the shape in a call such as `np.zeros`."""
    return "" if dtype == np.float64 else f", {dtype_text(dtype)}"


def shape_text(shape: Shape) -> str:
    return str(shape[0]) if len(shape) == 1 else str(tuple(map(int, shape)))


def number_text(number: Any) -> str:
    """A Python number, which NumPy turns into this one when it casts it to this one's dtype."""
    if isinstance(number, complex | np.complexfloating):
        return f"complex({number_text(number.real)}, {number_text(number.imag)})"
    if not isinstance(number, float | np.floating):
        return repr(number.item() if isinstance(number, np.generic) else number)
    if not math.isfinite(number):
        return "-" * bool(np.signbit(number)) + ("np.inf" if math.isinf(number) else "np.nan")
    shortest = float(np.format_float_scientific(number))
    return repr(shortest if type(number)(shortest) == number else float(number))


def scalar_text(number: np.generic) -> str:
    """A NumPy scalar."""
    if number.dtype == bool:
        return f"np.{number}_"
    return f"{dtype_text(number.dtype)}({number_text(number)})"


def filled_text(shape: Shape, number: np.generic) -> str:
    """A new array of one number."""
    size, dtype = shape_text(shape), number.dtype
    for name, usual in (("zeros", 0), ("ones", 1)):
        if number.tobytes() == dtype.type(usual).tobytes():
            return f"np.{name}({size}{dtype_argument(dtype)})"
    return f"np.full({size}, {number_text(number)}{dtype_argument(dtype)})"


def array_text(array: Value) -> str:
    """Any array. The text may have several lines."""
    array = np.asarray(array)
    shape, dtype = array.shape, array.dtype
    if not array.size:
        return filled_text(shape, dtype.type(0))
    if (distinct := without_repeats(array)).shape != shape:
        return f"np.broadcast_to({array_text(distinct)}, {shape})"
    typed = "" if dtype == np.float64 else f", dtype={dtype_text(dtype)}"
    if array.ndim == 2 and array.size > 1:
        for name in ("eye", "tri"):
            if same_bits(array, getattr(np, name)(*shape, dtype=dtype)):
                return f"np.{name}({shape[0]}, {shape[1]}{typed})"
    reshape = "" if array.ndim == 1 else f".reshape({shape_text(shape)})"
    may_count = dtype.kind in "if" and 2 < array.size < 2 ** (4 * dtype.itemsize)
    if may_count and same_bits(array.ravel(), np.arange(array.size, dtype=dtype)):
        return f"np.arange({array.size}, dtype={dtype_text(dtype)}){reshape}"
    if array.size > _MOST_LISTED:
        return _in_hexadecimal(array.ravel()) + reshape
    typed = typed if dtype.name not in ("bool", "int64") else ""
    if len(nested := _nested(array)) < 70:
        return f"np.array({nested}{typed})"
    numbers = ", ".join(number_text(x).replace(" ", "") for x in array.flat)
    rows = textwrap.wrap(numbers, _WIDTH - 4, break_on_hyphens=False)
    return "np.array([\n" + "".join(f"    {row}\n" for row in rows) + f"]{typed}){reshape}"


def _nested(array: Value) -> str:
    return f"[{', '.join(map(_nested, array))}]" if array.ndim else number_text(array[()])


def _in_hexadecimal(vector: np.ndarray) -> str:
    """Its bytes, in the smallest dtype that loses nothing."""
    stored = vector
    with np.errstate(all="ignore"):
        for dtype in _NARROW_DTYPES if vector.dtype.kind != "c" else ():
            is_smaller = dtype.itemsize < vector.itemsize or dtype.kind == "b"
            if is_smaller and same_bits(vector.astype(dtype).astype(vector.dtype), vector):
                stored = vector.astype(dtype)
                break
    are_bits = stored.dtype == bool
    stored = np.packbits(stored) if are_bits else stored.astype(stored.dtype.newbyteorder("<"))
    digits = stored.tobytes().hex()
    rows = "".join(f'    "{digits[i : i + _WIDTH]}"\n' for i in range(0, len(digits), _WIDTH))
    text = f'np.frombuffer(bytes.fromhex(\n{rows}), "{stored.dtype.str}")'
    text = f"np.unpackbits({text}, count={vector.size})" if are_bits else text
    return f"{text}.astype({dtype_text(vector.dtype)})"

"""What `ndimage`'s functions share. They compute in double precision, and cast to `output`."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.numpy._arguments import check_choice
from workbench.numpy._convert import checked_dtype, strong
from workbench.numpy._dispatch import write_out
from workbench.numpy._traced import Array, Traced

#: For each mode, how the samples go on beyond the edges.
_EXTENSIONS = {
    "reflect": "reflect", "grid-mirror": "reflect", "mirror": "mirror", "nearest": "nearest",
    "wrap": "wrap", "grid-wrap": "wrap", "constant": "constant", "grid-constant": "constant",
}  # fmt: skip


def extension(mode: Any) -> str:
    check_choice("mode", mode, *_EXTENSIONS)
    return _EXTENSIONS[mode]


def widened(x: Array) -> Array:
    x = strong(x)
    return x.astype(np.result_type(x.dtype, np.float64))


def fill_for(image: Array, cval: Array) -> Array:
    fill = widened(cval)
    if fill.ndim or (fill.dtype.kind == "c" and image.dtype.kind != "c"):
        raise ArgumentTypeError(
            f"cval is of {fill.dtype} and has the shape {fill.shape}.",
            "Give one number, which may be complex only if the input is.",
        )
    return fill


def _is_array(output: Any) -> bool:
    return isinstance(output, np.ndarray | Traced)


def output_dtype(output: Any, image: Array, is_complex: bool = False) -> np.dtype:
    is_complex = is_complex or image.dtype.kind == "c"
    if output is None:
        return np.promote_types(image.dtype, np.complex64) if is_complex else image.dtype
    dtype = checked_dtype(output.dtype if _is_array(output) else output)
    if is_complex and dtype.kind != "c":
        raise ArgumentTypeError(f"The result is complex, but output is {dtype}.", "Leave it out.")
    return dtype


def delivered(result: Array, output: Any) -> Array:
    """The result, written into `output` if that is an array."""
    if not _is_array(output):
        return result
    if output.shape != result.shape:
        raise ShapeError(
            f"output has the shape {output.shape}.", f"Give it the shape {result.shape}."
        )
    return write_out(output, result)

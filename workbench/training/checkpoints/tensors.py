"""Reads the safetensors format, whoever wrote the file.

A file is the length of its header, the header as JSON, and the tensors' bytes. The safetensors
package gives NumPy no bfloat16, and does not say where a file is cut, so this reads them itself.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.training.checkpoints.atomic import MissingFileError

#: The bytes that open the file, and hold the length of its header.
_PREFIX = 8
LONGEST_HEADER = 100_000_000  # safetensors reads no more
_RECOVERY = "Copy it again from where it came, or load an earlier checkpoint."

_NUMPY_DTYPES = {
    "BOOL": "?",
    "C64": "<c8",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}
#: The 8-bit floats with a sign: the bits of the fraction, the exponent's bias, and the NaNs.
_SMALL_FLOATS = {
    "F8_E4M3": (3, 7, [0x7F, 0xFF]),
    "F8_E4M3FNUZ": (3, 8, [0x80]),
    "F8_E5M2FNUZ": (2, 16, [0x80]),
}
#: The floats that NumPy lacks, with the integers that hold their bits. They become float32.
_CODES = {"BF16": "<u2", **dict.fromkeys([*_SMALL_FLOATS, "F8_E5M2", "F8_E8M0"], "u1")}
_CHUNK = 2**16


class CheckpointError(WorkbenchError, ValueError):
    """A file is not a complete checkpoint, or does not fit what it is to be loaded into."""


def damaged(path: str, what: str) -> CheckpointError:
    return CheckpointError(f"{path!r} is damaged: {what}.", _RECOVERY)


def _truncated(path: str, where: str) -> CheckpointError:
    return CheckpointError(f"{path!r} is cut short: it ends {where}.", _RECOVERY)


def header_length(content: bytes) -> int:
    return int.from_bytes(content[:_PREFIX], "little")


@functools.cache
def _values_of_codes(dtype: str) -> np.ndarray:
    """The float32 that each pattern of bits stands for."""
    if dtype == "BF16":  # the upper half of a float32
        return (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)
    codes = np.arange(256)
    if dtype == "F8_E5M2":  # the upper half of a float16
        return (codes.astype(np.uint16) << 8).view(np.float16).astype(np.float32)
    if dtype == "F8_E8M0":
        return np.where(codes < 255, 2.0 ** (codes - 127), np.nan).astype(np.float32)
    bits, bias, nans = _SMALL_FLOATS[dtype]
    exponent, fraction = divmod(codes % 128, 2**bits)
    values = ((exponent > 0) + fraction / 2**bits) * 2.0 ** (np.maximum(exponent, 1) - bias)
    values[128:] *= -1
    values[nans] = np.nan
    return values.astype(np.float32)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("A name is repeated.")
    return entries


class TensorFile:
    """An open file. All is read through one handle, so a concurrent save cannot mix two files."""

    def __init__(self, path: str, handle: BinaryIO) -> None:
        self.path, self._handle = path, handle
        start = handle.read(_PREFIX + 1)
        if len(start) <= _PREFIX:
            raise _truncated(path, f"after {len(start)} bytes")
        if start[_PREFIX:] != b"{" or not 0 < header_length(start) <= LONGEST_HEADER:
            raise CheckpointError(
                f"{path!r} is not a Workbench checkpoint: it is not in the safetensors format.",
                "It is a pointer of Git LFS. Fetch the file itself, with git lfs pull."
                if start == b"version h"
                else "Give a file that wb.save wrote, or a .safetensors file.",
            )
        self._room = os.fstat(handle.fileno()).st_size - _PREFIX - header_length(start)
        if self._room < 0:
            raise _truncated(path, "inside its header")
        text = b"{" + handle.read(header_length(start) - 1)
        self._entries = json.loads(text, object_pairs_hook=_without_repeats)
        self.metadata: Any = self._entries.pop("__metadata__", None)

    def _stored_dtype(self, name: str) -> np.dtype:
        dtype = self._entries[name]["dtype"]
        if (stored := _NUMPY_DTYPES.get(dtype) or _CODES.get(dtype)) is None:
            raise CheckpointError(
                f"{self.path!r} has {name} in the dtype {dtype}, which cannot be read.",
                f"Convert it to one of {', '.join([*_NUMPY_DTYPES, *_CODES])}.",
            )
        return np.dtype(stored)

    def _names_in_order(self) -> list[str]:
        """The tensors as they are stored. They must fill the file, with no gap or overlap."""
        names, end = sorted(self._entries, key=lambda name: self._entries[name]["data_offsets"]), 0
        for name in names:
            entry = self._entries[name]
            shape = entry["shape"]
            if type(shape) is not list or not all(type(n) is int and n >= 0 for n in shape):
                raise damaged(self.path, f"{name} has the shape {shape}")
            start, end = end, end + math.prod(shape) * self._stored_dtype(name).itemsize
            if entry["data_offsets"] != [start, end]:
                raise damaged(self.path, f"the offsets of {name} do not fit the shapes")
            if end > self._room:
                raise _truncated(self.path, f"before the end of {name}")
        if end < self._room:
            raise damaged(self.path, "it has bytes after its last tensor")
        return names

    def _next_array(self, name: str, size: int) -> np.ndarray:
        array = np.empty(size, self._stored_dtype(name))
        if self._handle.readinto(array.view(np.uint8)) != array.nbytes:  # type: ignore[attr-defined]
            raise _truncated(self.path, f"before the end of {name}")
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def _next_tensor(self, name: str) -> np.ndarray:
        dtype, shape = self._entries[name]["dtype"], self._entries[name]["shape"]
        if dtype in _NUMPY_DTYPES:
            return self._next_array(name, math.prod(shape)).reshape(shape)
        tensor = np.empty(shape, np.float32)
        for start in range(0, tensor.size, _CHUNK):
            part = tensor.reshape(-1)[start : start + _CHUNK]
            part[:] = _values_of_codes(dtype)[self._next_array(name, len(part))]
        return tensor

    def tensors(self) -> dict[str, np.ndarray]:
        """Read all tensors, once. They come in the order of the header."""
        found = {name: self._next_tensor(name) for name in self._names_in_order()}
        return {name: found[name] for name in self._entries}


@contextlib.contextmanager
def opened(path: str) -> Iterator[TensorFile]:
    """Open a file. Within the block, an error from JSON of the wrong form is reported as damage."""
    if os.path.isdir(path):
        raise CheckpointError(f"{path!r} is a folder.", "Give the path of a file in it.")
    try:
        with open(path, "rb") as handle:
            yield TensorFile(path, handle)
    except FileNotFoundError:
        raise MissingFileError(
            f"There is no file {path!r}.", "Give the path that wb.save was given."
        ) from None
    except CheckpointError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as why:
        raise damaged(path, "its header cannot be read") from why

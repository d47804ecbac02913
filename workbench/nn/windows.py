"""The windows that convolution and pooling slide over ``(batch, *space, channels)``."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.nn.options import as_size, is_sequence
from workbench.numpy._shapes import along
from workbench.numpy._traced import Array

#: One number for all spatial axes, or one for each.
Sizes: TypeAlias = int | tuple[int, ...]
Padding: TypeAlias = str | int | tuple[int | tuple[int, int], ...]

_PADDINGS = "Give 'same', 'valid', a number, or for each axis a number or a pair (before, after)."


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int
    #: The number of window positions, which is the output's length.
    outputs: int


def as_padding(padding: Any) -> Padding:
    def width(number: Any) -> int:
        return as_size(number, "The padding", least=0)

    def of_axis(entry: Any) -> Any:
        if not is_sequence(entry):
            return width(entry)
        if len(entry) != 2:
            raise ArgumentValueError(f"padding is {padding!r}.", _PADDINGS)
        return tuple(map(width, entry))

    if not isinstance(padding, str):
        return tuple(map(of_axis, padding)) if is_sequence(padding) else width(padding)
    if padding.lower() not in ("same", "valid"):
        raise ArgumentValueError(f"padding is {padding!r}.", _PADDINGS)
    return padding.lower()


def per_axis(value: Any, axes: int, name: str) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        return (value,) * axes
    if len(value) != axes:
        raise ShapeError(
            f"{name} is {value}, but the window has {axes} {'axis' if axes == 1 else 'axes'}.",
            "Give one number, or an entry for each axis of kernel_size.",
        )
    return value


def padding_per_axis(padding: Padding, axes: int) -> list[Any]:
    """For each axis, "same" or a pair of widths."""
    if axes == 1 and isinstance(padding, tuple) and list(map(type, padding)) == [int, int]:
        return [padding]
    entries = per_axis(0 if padding == "valid" else padding, axes, "padding")
    return [(entry, entry) if isinstance(entry, int) else entry for entry in entries]


def slides(
    shape: tuple[int, ...], sizes: Sizes, strides: Sizes, dilations: Sizes, padding: Padding
) -> list[Slide]:
    """How the window moves along each spatial axis of an input of `shape`."""
    result: list[Slide] = []
    axes = len(shape) - 2
    for length, size, stride, dilation, widths in zip(
        shape[1:-1],
        per_axis(sizes, axes, "kernel_size"),
        per_axis(strides, axes, "stride"),
        per_axis(dilations, axes, "dilation"),
        padding_per_axis(padding, axes),
        strict=True,
    ):
        span = (size - 1) * dilation + 1
        if widths == "same":  # Just enough for ceil(length / stride) outputs.
            total = max((length - 1) // stride * stride + span - length, 0)
            widths = total // 2, total - total // 2
        if not length or length + sum(widths) < span:
            raise ShapeError(
                f"A window that spans {span} entries does not fit axis {len(result) + 1} of an "
                f"input of shape {shape}, read as (batch, *space, channels).",
                "Put the channels last, pad the input with padding='same', or shrink the window.",
            )
        outputs = (length + sum(widths) - span) // stride + 1
        result.append(Slide(size, stride, dilation, widths[0], widths[1], outputs))
    return result


def patches(x: Array, sliding: list[Slide], filling: float = 0) -> Array:
    """The entries of every window, also known as im2col: ``(batch, *space, taps * channels)``.

    Each axis is unfolded in turn, so a 3 × 3 × 3 window takes 9 slices and not 27.
    """
    widths = [(move.before, move.after) for move in sliding]
    if any(map(any, widths)):
        x = np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=filling)
    for axis, move in reversed(list(enumerate(sliding, 1))):
        reach = (move.outputs - 1) * move.stride + 1
        starts = range(0, move.size * move.dilation, move.dilation)
        parts = [x[along(axis, slice(start, start + reach, move.stride))] for start in starts]
        x = np.concatenate(parts, -1) if len(parts) > 1 else parts[0]
    return x

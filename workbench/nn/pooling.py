"""Layers that shrink or drop the spatial axes: pooling and flattening."""

from __future__ import annotations

import math

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.core.trees import Tree
from workbench.nn.built_in import BuiltIn
from workbench.nn.inputs import as_real, one_input
from workbench.nn.options import as_sizes
from workbench.nn.reductions import mean
from workbench.nn.windows import Padding, Sizes, as_padding, patches, slides
from workbench.numpy._traced import Array


class Pool(BuiltIn):
    """The base of layers that reduce each window of each channel to one number."""

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, *, padding: Padding = 0
    ) -> None:
        self.kernel_size = as_sizes(kernel_size, "kernel_size")
        self.stride = None if stride is None else as_sizes(stride, "stride")
        self.padding = as_padding(padding)

    def _windows(self, x: Array, filling: float) -> tuple[Array, tuple[int, ...]]:
        """`x` rearranged into windows, and the axes to reduce over."""
        x, sizes = self._input(x), self.kernel_size
        if x.ndim < 3 or (isinstance(sizes, tuple) and x.ndim != len(sizes) + 2):
            space = ", ".join(["size"] * len(sizes)) if isinstance(sizes, tuple) else "*space"
            fix = "Add an axis for the batch with x[None], or for the channels with x[..., None]."
            if isinstance(sizes, tuple) and x.ndim > len(sizes) + 2:
                fix = "Give kernel_size an entry for each spatial axis."
            raise self._wrong_input(x, f"batch, {space}, channels", fix)
        sliding = slides(x.shape, sizes, self.stride or sizes, 1, self.padding)
        if any(max(move.before, move.after) >= move.size for move in sliding):
            raise ArgumentValueError(
                f"With padding={self.padding}, a window of {self._name()} can hold only padding.",
                "Pad by less than kernel_size.",
            )
        batch, channels = x.shape[0], x.shape[-1]
        if all(move.stride == move.size and not (move.before or move.after) for move in sliding):
            # Windows that tile the input need no copy.
            x = x[:, *(slice(move.outputs * move.size) for move in sliding)]
            split = [count for move in sliding for count in (move.outputs, move.size)]
            return x.reshape(batch, *split, channels), tuple(range(2, len(split) + 1, 2))
        windows, taps = patches(x, sliding, filling), math.prod(move.size for move in sliding)
        return windows.reshape(*windows.shape[:-1], taps, channels), (windows.ndim - 1,)


class MaxPool(Pool):
    """The largest entry of each window, over an input of shape ``(batch, *space, channels)``.

    As in ``np.max``, entries that tie share the derivative equally.

    Parameters
    ----------
    kernel_size : int or tuple of int
        The window's size: one number for all spatial axes, or one for each.
    stride : int or tuple of int, optional
        The step between windows; by default their size.
    padding : int, tuple, "same" or "valid"
        As in `Conv`. The padding is never the largest.

    Examples
    --------
    >>> x = np.arange(16.0).reshape(1, 4, 4, 1)
    >>> wb.nn.MaxPool(2)(x, {}, {})[0][0, :, :, 0]
    array([[ 5.,  7.],
           [13., 15.]])
    """

    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        return np.max(*self._windows(x, -np.inf)), st


class MeanPool(Pool):
    """The mean of each window. The options are those of `MaxPool`, and padding counts as zeros.

    Examples
    --------
    >>> x = np.arange(4.0).reshape(1, 4, 1)
    >>> wb.nn.MeanPool(2, stride=1)(x, {}, {})[0][0, :, 0]
    array([0.5, 1.5, 2.5])
    """

    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        return mean(*self._windows(x, 0)), st


class Flatten(BuiltIn):
    """Makes each example one vector, in C order: from ``(batch, ...)`` to ``(batch, size)``.

    Examples
    --------
    >>> wb.nn.Flatten()(np.ones((5, 4, 4, 3)), {}, {})[0].shape
    (5, 48)
    """

    def __init__(self) -> None:
        """It has no options."""

    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        x = as_real(one_input(x, type(self).__name__))
        if not x.ndim:
            raise self._wrong_input(x, "batch, ...", "Add the batch axis, with x[None].")
        return x.reshape(x.shape[0], math.prod(x.shape[1:])), st

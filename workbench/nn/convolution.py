"""Convolution, as one matrix product over the input's patches."""

from __future__ import annotations

import math

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, add_fix
from workbench.core.trees import Tree
from workbench.nn.built_in import BuiltIn, Specs, bias_and_activation, times_matrix
from workbench.nn.initialisers import Initialiser, as_initialiser, glorot_uniform, zeros
from workbench.nn.options import Activation, as_activation, as_flag, as_size, as_sizes
from workbench.nn.windows import (
    Padding,
    Sizes,
    as_padding,
    padding_per_axis,
    patches,
    per_axis,
    slides,
)
from workbench.numpy._traced import Array

_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


class Conv(BuiltIn):
    """A convolution, from shape ``(batch, *space, n_in)`` to ``(batch, *new_space, n_out)``.

    As in other libraries for neural networks, the kernel is not flipped. The parameters are
    ``{"weight": (*kernel_size, n_in // groups, n_out), "bias": (n_out,)}``.

    Parameters
    ----------
    n_in, n_out : int
        The numbers of channels.
    kernel_size : int or tuple of int
        A size for each spatial axis: ``(5,)`` for sequences, ``(3, 3, 3)`` for volumes. One
        number means a square, for images.
    activation : callable, optional
    stride, dilation : int or tuple of int
        The step between windows, and that between a window's entries.
    padding : int, tuple, "same" or "valid"
        The zeros at both ends of each axis; or for each axis a number or a pair
        ``(before, after)``. "same" gives ``ceil(length / stride)`` outputs, with any extra zero
        at the end. "valid" is 0.
    groups : int
        Splits the channels into so many groups, which do not mix.
    bias : bool
        Whether there is a bias.
    init_weight, init_bias : callable
        Functions ``(rng, shape, dtype) -> array``.

    Examples
    --------
    >>> layer = wb.nn.Conv(3, 16, 3, wb.nn.relu, stride=2, padding="same")
    >>> layer
    Conv(3, 16, (3, 3), relu, stride=2, padding='same')  # 448 parameters
    >>> layer(np.ones((5, 28, 28, 3)), *wb.nn.setup(0, layer))[0].shape
    (5, 14, 14, 16)
    """

    def __init__(
        self,
        n_in: int,
        n_out: int,
        kernel_size: Sizes,
        activation: Activation | None = None,
        *,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        init_weight: Initialiser = glorot_uniform,
        init_bias: Initialiser = zeros,
    ) -> None:
        try:
            self.n_in, self.n_out = as_size(n_in, "n_in"), as_size(n_out, "n_out")
            sizes = as_sizes(kernel_size, "kernel_size")
            self.activation = as_activation(activation)
        except ArgumentTypeError as error:
            add_fix(error, "Write Conv(n_in, n_out, kernel_size, activation, stride=, padding=).")
            raise
        self.kernel_size = sizes if isinstance(sizes, tuple) else (sizes, sizes)
        self.stride, self.dilation = as_sizes(stride, "stride"), as_sizes(dilation, "dilation")
        self.padding = as_padding(padding)
        per_axis(self.stride, len(self.kernel_size), "stride")
        per_axis(self.dilation, len(self.kernel_size), "dilation")
        padding_per_axis(self.padding, len(self.kernel_size))
        self.groups, self.bias = as_size(groups, "groups"), as_flag(bias, "bias")
        if self.n_in % self.groups or self.n_out % self.groups:
            raise ArgumentValueError(
                f"{self.n_in} and {self.n_out} channels cannot be split into {groups} groups.",
                "Give a number of groups that divides both n_in and n_out.",
            )
        self.init_weight = as_initialiser(init_weight, "init_weight")
        self.init_bias = as_initialiser(init_bias, "init_bias")

    def _parameter_specs(self) -> Specs:
        shape = (*self.kernel_size, self.n_in // self.groups, self.n_out)
        return {"weight": (shape, self.init_weight), "bias": ((self.n_out,), self.init_bias)}

    @boundary
    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        ps = self._checked_parameters(ps)
        x, axes = self._input(x, ps["weight"].dtype), len(self.kernel_size)
        if x.ndim != axes + 2 or x.shape[-1] != self.n_in:
            layout = f"batch, {_AXES.get(axes, f'{axes} spatial axes')}, {self.n_in}"
            raise self._wrong_input(x, layout, self._fix_for(x.shape))
        sliding = slides(x.shape, self.kernel_size, self.stride, self.dilation, self.padding)
        windows = patches(x, sliding)
        if self.groups == 1:
            y = times_matrix(windows, ps["weight"].reshape(-1, self.n_out))
        else:
            y = self._by_groups(windows, ps["weight"])
        return bias_and_activation(y, ps, self.activation), st

    def _by_groups(self, windows: Array, weight: Array) -> Array:
        """A stack of products, one for each group."""
        positions, taps = math.prod(windows.shape[:-1]), math.prod(self.kernel_size)
        groups, width = self.groups, self.n_in // self.groups
        rows = windows.reshape(positions, taps, groups, width).transpose(2, 0, 1, 3)
        matrices = weight.reshape(taps * width, groups, -1).transpose(1, 0, 2)
        products = rows.reshape(groups, positions, taps * width) @ matrices
        return products.transpose(1, 0, 2).reshape(*windows.shape[:-1], self.n_out)

    def _fix_for(self, shape: tuple[int, ...]) -> str:
        missing = len(self.kernel_size) + 2 - len(shape)
        if not missing:
            if shape[1] == self.n_in:
                return "Put the channels last, with np.moveaxis(x, 1, -1)."
            return "Put the channels on the last axis, or change n_in."
        if shape[-1:] != (self.n_in,):
            if missing == 1 and self.n_in == 1:
                return "Add the axis of channels, with x[..., None]."
            return "Reshape it to that, with the channels last."
        fixes = ["For one example, add the batch axis, with x[None]."] if missing == 1 else []
        if len(shape) > 2:
            sizes = self.kernel_size[:1] * (len(shape) - 2)
            fixes.append(f"For a batch of that shape, give kernel_size={sizes}.")
        return " ".join(fixes) or "Reshape it to that."

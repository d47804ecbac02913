"""The fully connected layer."""

from __future__ import annotations

import math

from workbench.core.boundary import boundary
from workbench.core.trees import Tree
from workbench.nn.built_in import BuiltIn, Specs, bias_and_activation
from workbench.nn.initialisers import Initialiser, as_initialiser, glorot_uniform, zeros
from workbench.nn.options import Activation, as_activation, as_flag, as_size
from workbench.numpy._traced import Array


class Dense(BuiltIn):
    """``activation(x @ weight + bias)``, from shape ``(..., n_in)`` to ``(..., n_out)``.

    Its parameters are ``{"weight": (n_in, n_out), "bias": (n_out,)}``. By default the weight
    starts uniform within ``±sqrt(6 / (n_in + n_out))``, and the bias at zero. The input is cast
    to the weight's dtype.

    Parameters
    ----------
    n_in, n_out : int
    activation : callable, optional
        A function of one array, such as ``np.tanh`` or ``wb.nn.relu``.
    bias : bool
        Whether there is a bias.
    init_weight, init_bias : callable
        Functions ``(rng, shape, dtype) -> array``, such as ``wb.nn.he_normal``.

    Examples
    --------
    >>> layer = wb.nn.Dense(3, 2, np.tanh)
    >>> layer
    Dense(3, 2, tanh)  # 8 parameters
    >>> y, st = layer(np.ones((5, 3)), *wb.nn.setup(0, layer))
    >>> y.shape, y.dtype
    ((5, 2), dtype('float32'))
    """

    # Defaults for a layer from a pickle that was saved without these options.
    bias = True
    init_weight: Initialiser = staticmethod(glorot_uniform)
    init_bias: Initialiser = staticmethod(zeros)

    def __init__(
        self,
        n_in: int,
        n_out: int,
        activation: Activation | None = None,
        *,
        bias: bool = True,
        init_weight: Initialiser = glorot_uniform,
        init_bias: Initialiser = zeros,
    ) -> None:
        self.n_in, self.n_out = as_size(n_in, "n_in"), as_size(n_out, "n_out")
        self.activation, self.bias = as_activation(activation), as_flag(bias, "bias")
        self.init_weight = as_initialiser(init_weight, "init_weight")
        self.init_bias = as_initialiser(init_bias, "init_bias")

    def _parameter_specs(self) -> Specs:
        shape = (self.n_in, self.n_out)
        return {"weight": (shape, self.init_weight), "bias": ((self.n_out,), self.init_bias)}

    @boundary
    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        ps = self._checked_parameters(ps)
        x = self._input(x, ps["weight"].dtype)
        if x.shape[-1:] != (self.n_in,):
            fix = "Put the features on the last axis, or change n_in."
            if self.n_in == 1 and x.ndim < 2:
                fix = "Make it a column, with x[..., None]."
            elif x.ndim > 2 and math.prod(x.shape[1:]) == self.n_in:
                fix = "Put wb.nn.Flatten() before it."
            raise self._wrong_input(x, f"..., {self.n_in}", fix)
        return bias_and_activation(x @ ps["weight"], ps, self.activation), st

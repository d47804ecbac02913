"""Recurrent layers. Each is one `scan`, so its graph does not grow with the sequence."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.errors import ShapeError
from workbench.core.trees import Tree
from workbench.core.values import Shape
from workbench.nn.activations import sigmoid, tanh
from workbench.nn.built_in import BuiltIn, Specs, bias_and_activation, times_matrix
from workbench.nn.initialisers import (
    Initialiser,
    as_initialiser,
    glorot_uniform,
    initialised,
    orthogonal,
    zeros,
)
from workbench.nn.inputs import as_floats, as_mask
from workbench.nn.options import Activation, as_activation, as_flag, as_size
from workbench.numpy._traced import Array
from workbench.transforms.scan import scan

Carry = tuple[Array, ...]  # The output comes first.


class Recurrent(BuiltIn):
    """The base of layers that carry a vector along ``(batch, time, features)``."""

    _GATES: ClassVar[int] = 1
    _CARRIED: ClassVar[int] = 1

    def __init__(
        self,
        n_in: int,
        n_hidden: int,
        *,
        return_sequences: bool = True,
        reverse: bool = False,
        bias: bool = True,
        init_weight: Initialiser = glorot_uniform,
        init_hidden_weight: Initialiser = orthogonal,
        init_bias: Initialiser = zeros,
    ) -> None:
        self.n_in, self.n_hidden = as_size(n_in, "n_in"), as_size(n_hidden, "n_hidden")
        self.return_sequences = as_flag(return_sequences, "return_sequences")
        self.reverse, self.bias = as_flag(reverse, "reverse"), as_flag(bias, "bias")
        self.init_weight = as_initialiser(init_weight, "init_weight")
        self.init_hidden_weight = as_initialiser(init_hidden_weight, "init_hidden_weight")
        self.init_bias = as_initialiser(init_bias, "init_bias")

    def _parameter_specs(self) -> Specs:
        def gates(initialiser: Initialiser, *rows: int) -> tuple[Shape, Initialiser]:
            def side_by_side(rng: np.random.Generator, _: Shape, dtype: np.dtype) -> np.ndarray:
                one = (*rows, self.n_hidden)
                return np.hstack([initialised(initialiser, rng, one, dtype) for _ in range(count)])

            count = self._GATES
            return (*rows, count * self.n_hidden), side_by_side

        return {
            "weight": gates(self.init_weight, self.n_in),
            "hidden_weight": gates(self.init_hidden_weight, self.n_hidden),
            "bias": gates(self.init_bias),
        }

    def _step(self, carry: Carry, projected: Array, ps: dict[str, Array]) -> Carry:
        """The next carry. `projected` is this step's ``x @ weight + bias``."""
        raise NotImplementedError

    def _split(self, gates: Array) -> list[Array]:
        return [gates[:, i * self.n_hidden : (i + 1) * self.n_hidden] for i in range(self._GATES)]

    @boundary
    def __call__(
        self, x: Array, ps: Tree, st: Tree, *, mask: Array | None = None
    ) -> tuple[Array, Tree]:
        """Give the output from a carry of zeros, and `st`. For `mask`, see `run`."""
        return self.run(x, ps, mask=mask)[0], st

    def run(
        self, x: Array, ps: Tree, carry: Any = None, *, mask: Array | None = None
    ) -> tuple[Array, Any]:
        """Run from a given carry, and give the last one too.

        Parameters
        ----------
        x : array
            Of shape ``(batch, time, n_in)``.
        ps : dict
        carry : array or pair of arrays, optional
            Of shape ``(batch, n_hidden)``; for `LSTM` the pair ``(h, c)``. By default zeros.
        mask : array of bool, optional
            Of shape ``(batch, time)``. Where it is False the step is skipped: the carry stays,
            and the output is 0.

        Returns
        -------
        tuple
            ``(y, carry)``.

        Examples
        --------
        >>> layer, x = wb.nn.LSTM(2, 3), np.ones((1, 10, 2))
        >>> ps, st = wb.nn.setup(0, layer)
        >>> _, carry = layer.run(x[:, :4], ps)
        >>> rest, _ = layer.run(x[:, 4:], ps, carry)
        >>> np.allclose(rest, layer(x, ps, st)[0][:, 4:])
        True
        """
        ps = self._checked_parameters(ps)
        x = self._sequences(x, ps["weight"].dtype)
        if mask is not None:
            mask = self._check_shape(as_mask(mask, "The mask"), "mask", x.shape[:2])[..., None]
            x = np.where(mask, x, 0)  # Padding may be NaN.

        def step(old: Carry, row: tuple[Array, Array]) -> tuple[Carry, Array]:
            projected, is_active = row
            new = self._step(old, projected, ps)
            if is_active is None:
                return new, new[0]
            kept = tuple(np.where(is_active, a, b) for a, b in zip(new, old, strict=True))
            return kept, np.where(is_active, new[0], 0)

        # All steps' inputs are projected in one product, outside the loop.
        order = slice(None, None, -1 if self.reverse else 1)
        steps = np.swapaxes(x, 0, 1)[order]
        projections = bias_and_activation(times_matrix(steps, ps["weight"]), ps, None)
        active = None if mask is None else np.swapaxes(mask, 0, 1)[order]
        last, ys = scan(step, self._initial_carry(carry, x), (projections, active))
        y = np.swapaxes(ys[order], 0, 1) if self.return_sequences else last[0].copy()
        return y, (last if self._CARRIED > 1 else last[0])

    def _sequences(self, x: Array, dtype: np.dtype) -> Array:
        x = self._input(x, dtype)
        if x.ndim != 3 or x.shape[-1] != self.n_in:
            fix = "Put the features on the last axis, or change n_in."
            if x.ndim == 2 and x.shape[-1] == self.n_in:
                fix = "Add the batch axis with x[None], or for a single step time with x[:, None]."
            elif x.ndim == 2 and self.n_in == 1:
                fix = "Add the axis of features, with x[..., None]."
            raise self._wrong_input(x, f"batch, time, {self.n_in}", fix)
        return x

    def _initial_carry(self, carry: Any, x: Array) -> Carry:
        shape = (x.shape[0], self.n_hidden)
        if carry is None:
            return tuple(np.zeros(shape, x.dtype) for _ in range(self._CARRIED))
        if self._CARRIED == 1:
            carry = (carry,)
        elif not isinstance(carry, tuple | list) or len(carry) != self._CARRIED:
            raise ShapeError(
                f"The carry of {self._name()} is not a pair.",
                f"Give (h, c), each of shape {shape}, as run returns them.",
            )
        return tuple(self._check_shape(as_floats(part, x.dtype), "carry", shape) for part in carry)


class RNN(Recurrent):
    """``h = activation(x @ weight + h @ hidden_weight + bias)``, step by step from ``h = 0``.

    It takes ``(batch, time, n_in)``, and gives each step's `h`: ``(batch, time, n_hidden)``. The
    method `run` takes and gives the carry.

    Parameters
    ----------
    n_in, n_hidden : int
    activation : callable or None
    return_sequences : bool
        If False, it gives just the last `h`, of shape ``(batch, n_hidden)``.
    reverse : bool
        Whether it runs from the last step to the first. Each output stays at its input's place.
    bias : bool
        Whether there is a bias.
    init_weight, init_hidden_weight, init_bias : callable
        Functions ``(rng, shape, dtype) -> array``. In `GRU` and `LSTM`, they are called per gate.

    Examples
    --------
    >>> layer = wb.nn.RNN(2, 8)
    >>> layer(np.ones((5, 10, 2)), *wb.nn.setup(0, layer))[0].shape
    (5, 10, 8)
    """

    def __init__(
        self,
        n_in: int,
        n_hidden: int,
        activation: Activation | None = tanh,
        *,
        return_sequences: bool = True,
        reverse: bool = False,
        bias: bool = True,
        init_weight: Initialiser = glorot_uniform,
        init_hidden_weight: Initialiser = orthogonal,
        init_bias: Initialiser = zeros,
    ) -> None:
        super().__init__(
            n_in,
            n_hidden,
            return_sequences=return_sequences,
            reverse=reverse,
            bias=bias,
            init_weight=init_weight,
            init_hidden_weight=init_hidden_weight,
            init_bias=init_bias,
        )
        self.activation = as_activation(activation)

    def _step(self, carry: Carry, projected: Array, ps: dict[str, Array]) -> Carry:
        h = projected + carry[0] @ ps["hidden_weight"]
        return (h if self.activation is None else self.activation(h),)


class GRU(Recurrent):
    """A gated recurrent unit, with the shapes and options of `RNN` except `activation`.

    The weights and the bias hold three gates side by side: reset, update and candidate. With
    ``a = x @ weight + bias`` and ``b = h @ hidden_weight``, a step is::

        reset, update = sigmoid(a₀ + b₀), sigmoid(a₁ + b₁)
        candidate = tanh(a₂ + reset * (b₂ + hidden_bias))
        h = (1 - update) * candidate + update * h

    Examples
    --------
    >>> layer = wb.nn.GRU(2, 8, return_sequences=False)
    >>> layer(np.ones((5, 10, 2)), *wb.nn.setup(0, layer))[0].shape
    (5, 8)
    """

    _GATES = 3

    def _parameter_specs(self) -> Specs:
        return super()._parameter_specs() | {"hidden_bias": ((self.n_hidden,), self.init_bias)}

    def _step(self, carry: Carry, projected: Array, ps: dict[str, Array]) -> Carry:
        (h,) = carry
        a, b = self._split(projected), self._split(h @ ps["hidden_weight"])
        reset, update_logit = sigmoid(a[0] + b[0]), a[1] + b[1]
        candidate = np.tanh(a[2] + reset * (b[2] + ps["hidden_bias"] if self.bias else b[2]))
        # 1 - update would cancel where the gate is nearly 1, and with it the candidate's slope.
        return (sigmoid(-update_logit) * candidate + sigmoid(update_logit) * h,)


class LSTM(Recurrent):
    """Long short-term memory, with the shapes and options of `RNN` except `activation`.

    The weights and the bias hold four gates side by side: input, forget, candidate and output.
    The carry is the pair ``(h, c)``. With ``a = x @ weight + h @ hidden_weight + bias``, a step
    is::

        c = sigmoid(a₁) * c + sigmoid(a₀) * tanh(a₂)
        h = sigmoid(a₃) * tanh(c)

    Examples
    --------
    >>> layer = wb.nn.LSTM(2, 8)
    >>> layer
    LSTM(2, 8)  # 352 parameters
    >>> y, (h, c) = layer.run(np.ones((5, 10, 2)), wb.nn.setup(0, layer)[0])
    >>> y.shape, c.shape
    ((5, 10, 8), (5, 8))
    """

    _GATES, _CARRIED = 4, 2

    def _step(self, carry: Carry, projected: Array, ps: dict[str, Array]) -> Carry:
        h, c = carry
        gates = projected + h @ ps["hidden_weight"]
        input_gate, forget_gate, candidate, output_gate = self._split(gates)
        c = sigmoid(forget_gate) * c + sigmoid(input_gate) * np.tanh(candidate)
        return sigmoid(output_gate) * np.tanh(c), c

"""Layers one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.trees import Tree
from workbench.nn.layer import Layer, check_layer, init_part
from workbench.numpy._traced import Array


class Chain(Layer):
    """Feeds each layer's output to the next.

    Its parameters and states are lists with an entry for each layer. It can be indexed and
    sliced like them, so ``model[:2](x, ps[:2], st[:2])`` runs the first two layers.

    Parameters
    ----------
    *layers : Layer or callable
        A plain function of one array serves as a layer with no parameters.

    Examples
    --------
    >>> wb.nn.Chain(wb.nn.Dense(64, 32), np.tanh, wb.nn.Dense(32, 10))
    Chain(
        Dense(64, 32),  # 2,080 parameters
        tanh,
        Dense(32, 10),  # 330 parameters
    )  # 2,410 parameters
    """

    def __init__(self, *layers: Layer | Callable[[Array], Array]) -> None:
        for position, layer in enumerate(layers):
            check_layer(layer, f"Layer {position} of the chain")
        self.layers = layers

    def init(self, rng: np.random.Generator, dtype: np.dtype) -> tuple[Tree, Tree]:
        return init_part(self.layers, rng, dtype)

    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        for name, given in (("ps", ps), ("st", st)):
            is_list = isinstance(given, list | tuple)
            if not is_list or len(given) != len(self.layers):
                found = f"has {len(given)} entries" if is_list else f"is a {type(given).__name__}"
                raise ShapeError(
                    f"The chain has {len(self.layers)} layers, but {name} {found}.",
                    "Give a list with an entry for each layer, as wb.nn.setup makes it.",
                )
        states = []
        for layer, own, state in zip(self.layers, ps, st, strict=True):
            result = layer(x, own, state) if isinstance(layer, Layer) else (layer(x), state)
            if not isinstance(result, tuple) or len(result) != 2:
                raise ArgumentTypeError(
                    f"The layer {type(layer).__name__} did not return a pair.", "Return (y, st)."
                )
            x, state = result
            states.append(state)
        return x, states

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, place: int | slice) -> Any:
        return Chain(*self.layers[place]) if isinstance(place, slice) else self.layers[place]

    def _count(self) -> int:
        if type(self).init is not Chain.init:
            return super()._count()
        return sum(layer._count() for layer in self.layers if isinstance(layer, Layer))

    def _arguments(self) -> list[tuple[str, Any]]:
        return [("", layer) for layer in self.layers]

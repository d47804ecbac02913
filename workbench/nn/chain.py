"""Layers that combine layers: `Chain` and `SkipConnection`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.trees import Tree
from workbench.nn.inputs import as_array, as_floats, is_batch_tuple, one_input
from workbench.nn.layer import Layer, check_layer, init_part
from workbench.nn.options import is_layer
from workbench.numpy._traced import Array
from workbench.transforms.flat_tree import is_array


def _call_layer(layer: Any, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
    """Call a layer, or a plain function in the place of one."""
    if isinstance(layer, np.ufunc):
        x = one_input(x, layer.__name__)
    result = layer(x, ps, st) if isinstance(layer, Layer) else (layer(x), st)
    if not isinstance(result, tuple) or len(result) != 2:
        raise ArgumentTypeError(
            f"The layer {type(layer).__name__} did not return a pair.", "Return (y, st)."
        )
    return result


class Chain(Layer):
    """Feeds each layer's output to the next.

    Its parameters and states are lists with an entry for each layer. It can be indexed and
    sliced like them, so ``model[:2](x, ps[:2], st[:2])`` runs the first two layers.

    Parameters
    ----------
    *layers : Layer or callable
        A plain function of one array can be used as a layer with no parameters.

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

    @boundary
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
            x, state = _call_layer(layer, x, own, state)
            states.append(state)
        return x, states

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, place: int | slice) -> Any:
        return Chain(*self.layers[place]) if isinstance(place, slice) else self.layers[place]

    def _parameter_count(self) -> int:
        if type(self).init is not Chain.init:
            return super()._parameter_count()
        return sum(layer._parameter_count() for layer in self.layers if isinstance(layer, Layer))

    def _repr_arguments(self) -> list[tuple[str, Any]]:
        return [("", layer) for layer in self.layers]


class SkipConnection(Layer):
    """``layer(x) + x``, or ``combine(layer(x), x)``. Its parameters and states are the layer's.

    Parameters
    ----------
    layer : Layer or callable
    combine : callable, optional
        A function of the layer's output and the input, which comes in the output's dtype. By
        default the two are added, and must have one shape.

    Examples
    --------
    >>> wb.nn.SkipConnection(np.square)(np.array([3.0]), {}, {})[0]
    array([12.])
    >>> dense = wb.nn.SkipConnection(wb.nn.Dense(3, 2), lambda y, x: np.concatenate([y, x], -1))
    >>> dense(np.ones((4, 3)), *wb.nn.setup(0, dense))[0].shape
    (4, 5)
    """

    def __init__(
        self,
        layer: Layer | Callable[[Array], Array],
        combine: Callable[[Array, Array], Array] | None = None,
    ) -> None:
        check_layer(layer, "The layer to be skipped")
        if combine is not None and (not callable(combine) or is_layer(combine)):
            raise ArgumentTypeError(
                f"combine is a {type(combine).__name__}.",
                "Give a function of two arrays. To skip several layers, join them in a Chain.",
            )
        self.layer, self.combine = layer, combine

    def init(self, rng: np.random.Generator, dtype: np.dtype) -> tuple[Tree, Tree]:
        return init_part(self.layer, rng, dtype)

    @boundary
    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        if is_batch_tuple(x) and len(x) == 1:
            if self.combine is not None:
                raise ArgumentTypeError(
                    "SkipConnection got a tuple of one array, in which combine would see a new "
                    "axis.",
                    "Give the array itself, as with batch[0].",
                )
            (x,) = x
        y, st = _call_layer(self.layer, x, ps, st)
        if self.combine is None or (is_array(y) and not isinstance(x, tuple | dict)):
            y = as_array(y)
            x = as_floats(x, y.dtype) if y.dtype.kind == "f" else as_array(x)
        if self.combine is not None:
            return self.combine(y, x), st
        if y.shape != x.shape:
            raise ShapeError(
                f"SkipConnection cannot add an input of shape {x.shape} to an output of shape "
                f"{y.shape}.",
                "Make the layer keep the shape, as a Conv does with padding='same', or say how "
                "to join them, with combine=.",
            )
        return y + x, st

    def _parameter_count(self) -> int:
        if type(self).init is not SkipConnection.init:
            return super()._parameter_count()
        return self.layer._parameter_count() if isinstance(self.layer, Layer) else 0

    def _repr_arguments(self) -> list[tuple[str, Any]]:
        return [("", part) for part in (self.layer, self.combine) if part is not None]

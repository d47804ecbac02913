"""The base of the built-in layers, which makes and checks their parameters and prints them."""

from __future__ import annotations

import inspect
import math
from typing import Any

import numpy as np

from workbench.core.errors import ShapeError
from workbench.core.trees import Tree, flatten, outline
from workbench.core.values import Shape
from workbench.nn.initialisers import Initialiser, initialised
from workbench.nn.inputs import as_floats, one_input
from workbench.nn.layer import Layer
from workbench.nn.options import Activation
from workbench.numpy._traced import Array

#: The shape and the initialiser of each parameter, by name.
Specs = dict[str, tuple[Shape, Initialiser]]


class BuiltIn(Layer):
    """A layer that lists its parameters, and stores each option in an attribute of that name."""

    def _parameter_specs(self) -> Specs:
        """All the parameters that the layer has with ``bias=True``."""
        return {}

    def _used_specs(self) -> Specs:
        specs = self._parameter_specs()
        if getattr(self, "bias", True):
            return specs
        return {name: spec for name, spec in specs.items() if not name.endswith("bias")}

    def _initial_states(self, rng: np.random.Generator, dtype: np.dtype) -> dict[str, Any]:
        return {}

    def init(self, rng: np.random.Generator, dtype: np.dtype) -> tuple[Tree, Tree]:
        specs = self._used_specs().items()
        ps = {name: initialised(make, rng, shape, dtype) for name, (shape, make) in specs}
        return ps, self._initial_states(rng, dtype)

    def _checked_parameters(self, ps: Tree) -> dict[str, Array]:
        """The parameters from `ps`, with their shapes checked, in the dtype of the first."""
        specs, arrays, dtype = self._used_specs(), {}, None
        self._require(ps, "ps", *specs)
        for name, (shape, _) in specs.items():
            arrays[name] = self._check_shape(as_floats(ps[name], dtype), name, shape)
            dtype = arrays[name].dtype
        return arrays

    def _input(self, x: Any, dtype: np.dtype | None = None) -> Array:
        return as_floats(one_input(x, type(self).__name__), dtype)

    def _require(self, tree: Tree, role: str, *names: str) -> None:
        """Raise unless `tree`, which is the layer's "ps" or "st", has these entries."""
        if names and not (isinstance(tree, dict) and tree.keys() >= set(names)):
            needed = [_with_article(name) if role == "ps" else repr(name) for name in names]
            raise ShapeError(
                f"{self._name()} needs {' and '.join(needed)} in {role}, "
                f"but got {outline(flatten(tree)[1])}.",
                f"Call model(x, ps, st), with the {role} that wb.nn.setup made for this model.",
            )

    def _check_shape(self, array: Array, name: str, shape: Shape) -> Array:
        if array.shape != shape:
            raise ShapeError(
                f"{self._name()} got {_with_article(name)} of shape {array.shape}.",
                f"Give it the shape {shape}.",
            )
        return array

    def _wrong_input(self, x: Array, layout: str, fix: str) -> ShapeError:
        return ShapeError(
            f"{self._name()} needs an input of shape ({layout}), but got {x.shape}.", fix
        )

    def _options(self) -> list[inspect.Parameter]:
        # Those of the built-in class: a user's subclass need not store its own options.
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(__package__))
        return list(inspect.signature(ours.__init__).parameters.values())[1:]  # type: ignore[misc]

    def _name(self) -> str:
        """The layer in short, for messages."""
        required = (option.name for option in self._options() if option.default is option.empty)
        return f"{type(self).__name__}({', '.join(repr(getattr(self, n)) for n in required)})"

    def _repr_arguments(self) -> list[tuple[str, Any]]:
        shown = []
        for option in self._options():
            if (value := getattr(self, option.name)) != option.default:
                is_bare = option.default is option.empty or option.name == "activation"
                shown.append(("" if is_bare else f"{option.name}=", value))
        return shown

    def _parameter_count(self) -> int:
        if type(self).init is not BuiltIn.init:
            return super()._parameter_count()
        return sum(math.prod(shape) for shape, _ in self._used_specs().values())


def _with_article(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeio" else f"a {noun}"


def bias_and_activation(y: Array, ps: dict[str, Array], activation: Activation | None) -> Array:
    """`y` after the bias and the activation, where the layer has them."""
    y = y + ps["bias"] if "bias" in ps else y
    return y if activation is None else activation(y)


def times_matrix(x: Array, weight: Array) -> Array:
    """``x @ weight`` as one large product, which is faster than a stack of small ones."""
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return (rows @ weight).reshape(*x.shape[:-1], weight.shape[1])

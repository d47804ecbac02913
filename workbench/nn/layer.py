"""`Layer`, the base of all layers, and `setup`, which makes a model's parameters and states."""

from __future__ import annotations

import abc
import contextlib
import inspect
import math
import textwrap
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, UnsupportedAttributeError
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree, flatten, is_record_class
from workbench.numpy._traced import Array, Traced
from workbench.random import Key
from workbench.transforms.flat_tree import is_array, is_mutable_array


def count_numbers(tree: Tree) -> int:
    """How many numbers a tree holds. A tied array counts once."""
    leaves = [leaf for leaf in flatten(tree)[0] if is_array(leaf)]
    arrays = {id(leaf): leaf for leaf in leaves if is_mutable_array(leaf)}
    others = [leaf for leaf in leaves if id(leaf) not in arrays]
    return sum(math.prod(np.shape(leaf)) for leaf in [*arrays.values(), *others])


def _comparable(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_comparable, value))
    if isinstance(value, dict):
        return tuple((key, _comparable(part)) for key, part in value.items())
    return value if isinstance(value, Hashable) else id(value)


def _layers_in(value: Any) -> Iterator[Layer]:
    if isinstance(value, Layer):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _layers_in(part)


def _holds_layers(value: Any) -> bool:
    return next(_layers_in(value), None) is not None


class _SealedAfterInit(abc.ABCMeta):
    """The metaclass of layers. It makes each one immutable once its constructor has returned."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        layer = super().__call__(*args, **kwargs)
        # A record is a tree, in which the mark would be a leaf. A dataclass has `frozen=True`.
        if cls._constructor() and not is_record_class(cls):
            vars(layer)["_sealed"] = True
        return layer

    @property
    def __signature__(cls) -> inspect.Signature:
        """What `help` shows: the parameters of ``__init__``, and not those of `__call__` above."""
        init = cls._constructor()
        return inspect.signature(types.MethodType(init, cls)) if init else inspect.Signature()

    def _constructor(cls: Any) -> Callable[..., None] | None:
        return None if cls.__init__ is object.__init__ else cls.__init__


class Layer(metaclass=_SealedAfterInit):
    """The base of all layers: a description of a computation, which holds no arrays.

    A subclass keeps its sizes and inner layers in attributes, and defines
    ``__call__(x, ps, st) -> (y, st)``. If it has arrays of its own it defines `init` too.
    After ``__init__`` a layer cannot change, and layers with equal attributes are equal.

    Examples
    --------
    >>> class Scale(wb.nn.Layer):
    ...     def __init__(self, size):
    ...         self.size = size
    ...
    ...     def init(self, rng, dtype):
    ...         return {"scale": np.full(self.size, 2, dtype)}, {}
    ...
    ...     def __call__(self, x, ps, st):
    ...         return x * ps["scale"], st
    >>> model = Scale(3)
    >>> model
    Scale(size=3)  # 3 parameters
    >>> model(np.ones(3), *wb.nn.setup(0, model))
    (array([2., 2., 2.]), {})
    """

    def init(self, rng: np.random.Generator, dtype: np.dtype) -> tuple[Tree, Tree]:
        """Make the layer's parameters and states. `setup` calls this.

        By default each is a dict with an entry for each attribute that holds a layer, or a list
        or dict of layers.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of all random numbers.
        dtype : numpy.dtype
            The dtype for floating arrays.

        Examples
        --------
        >>> class Residual(wb.nn.Layer):
        ...     def __init__(self, inner):
        ...         self.inner = inner
        >>> ps, st = wb.nn.setup(0, Residual(wb.nn.Dense(2, 2)))
        >>> ps["inner"]["weight"].shape
        (2, 2)
        """
        return init_part(self._inner_layers(), rng, dtype)

    def __call__(self, x: Array, ps: Tree, st: Tree) -> tuple[Array, Tree]:
        """Give the output for the input `x`, and the new states."""
        raise ArgumentTypeError(
            f"{type(self).__name__} has no __call__ method.",
            "Define __call__(self, x, ps, st), and return (y, st).",
        )

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sealed"}

    def _inner_layers(self) -> dict[str, Any]:
        """The attributes that hold layers."""
        return {name: x for name, x in self._attributes().items() if _holds_layers(x)}

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_mutable(name)
        if any(isinstance(leaf, np.ndarray | Traced) for leaf in flatten(value)[0]):
            raise ArgumentTypeError(
                f"{type(self).__name__}.{name} is given an array, but a layer holds none.",
                "Return it from init(rng, dtype): in ps if it is to be trained, or else in st.",
            )
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._check_mutable(name)
        super().__delattr__(name)

    def _check_mutable(self, name: str) -> None:
        if "_sealed" in self.__dict__:
            raise UnsupportedAttributeError(
                f"{type(self).__name__}.{name} cannot be changed: a layer is immutable.",
                "Make a new layer. Keep what changes from call to call in st.",
            )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layer) or type(other) is not type(self):
            return NotImplemented
        return self is other or _comparable(self._attributes()) == _comparable(other._attributes())

    def __hash__(self) -> int:
        return hash((type(self), _comparable(self._attributes())))

    def _parameter_count(self) -> int:
        """The number of parameters."""
        if type(self).init is Layer.init:
            return sum(layer._parameter_count() for layer in _layers_in(self._inner_layers()))
        return count_numbers(self.init(np.random.default_rng(0), np.dtype(np.float32))[0])

    def _repr_arguments(self) -> list[tuple[str, Any]]:
        """What the repr shows between the parentheses, as pairs of a prefix and a value."""
        return [(f"{k}=", value) for k, value in self._attributes().items() if k[0] != "_"]

    def __repr__(self) -> str:
        return _format("", self, "")


def _format(prefix: str, value: Any, suffix: str) -> str:
    """A layer or its attribute as text, with a line for each part if it holds layers."""
    note = ""
    if isinstance(value, Layer):
        start, parts, end = f"{type(value).__name__}(", value._repr_arguments(), ")"
        if count := value._parameter_count():
            note = f"  # {count:,} parameter{'s' * (count != 1)}"
    elif isinstance(value, dict):
        start, parts, end = "{", [(f"{key!r}: ", part) for key, part in value.items()], "}"
    elif isinstance(value, list) or (isinstance(value, tuple) and any(map(callable, value))):
        start, parts, end = "[", [("", part) for part in value], "]"
    else:
        return f"{prefix}{name_of(value) if callable(value) else repr(value)}{suffix}"
    if not _holds_layers(parts):
        inside = ", ".join(_format(label, part, "") for label, part in parts)
    else:
        lines = "".join(_format(label, part, ",") + "\n" for label, part in parts)
        inside = "\n" + textwrap.indent(lines, "    ")
    return f"{prefix}{start}{inside}{end}{suffix}{note}"


def init_part(part: Any, rng: np.random.Generator, dtype: np.dtype) -> tuple[Tree, Tree]:
    """The parameters and states of a layer, or of a list or dict of them. A function has none."""
    if isinstance(part, list | tuple):
        pairs = [init_part(inner, rng, dtype) for inner in part]
        return [ps for ps, _ in pairs], [st for _, st in pairs]
    if isinstance(part, dict):
        ps, st = init_part(list(part.values()), rng, dtype)
        return dict(zip(part, ps, strict=True)), dict(zip(part, st, strict=True))
    if not isinstance(part, Layer):
        return {}, {}
    made = part.init(rng, dtype)
    if not isinstance(made, tuple) or len(made) != 2:
        raise ArgumentTypeError(
            f"{type(part).__name__}.init did not return a pair.",
            "Return (ps, st), with {} for one that is empty.",
        )
    return made


def check_layer(layer: Any, what: str) -> None:
    if isinstance(layer, type) and issubclass(layer, Layer):
        raise ArgumentTypeError(
            f"{what} is the class {layer.__name__}.", f"Make a layer of it: {layer.__name__}(...)."
        )
    if not callable(layer):
        fix = "Give a layer, such as wb.nn.Dense(2, 3), or a function of one array."
        if isinstance(layer, list | tuple):
            fix = "Join layers with wb.nn.Chain(*layers)."
        raise ArgumentTypeError(f"{what} is a {type(layer).__name__}.", fix)


def _float_dtype(dtype: Any) -> np.dtype:
    with contextlib.suppress(TypeError):
        if (dtype := np.dtype(dtype)) in (np.float32, np.float64):
            return dtype
    raise ArgumentTypeError(f"Parameters cannot be {dtype}.", "Use np.float32 or np.float64.")


def _as_seed(key: Key) -> int:
    if type(key._bits) is Traced or key._bits.ndim:
        found = "a traced key" if type(key._bits) is Traced else "a row of keys"
        raise ArgumentTypeError(
            f"The seed is {found}.", "Call wb.nn.setup outside any jit or vmap, once for each key."
        )
    return int(key._bits)


def setup(
    seed_or_generator: int | np.random.Generator | Key,
    model: Layer | Callable[..., Any],
    dtype: Any = np.float32,
) -> tuple[Tree, Tree]:
    """Make a model's parameters and states.

    Parameters
    ----------
    seed_or_generator : int, numpy.random.Generator or key
        The same seed gives the same parameters.
    model : Layer
    dtype : float32 or float64

    Returns
    -------
    tuple
        ``(ps, st)``, to be used as in ``y, st = model(x, ps, st)``.

    Examples
    --------
    >>> ps, st = wb.nn.setup(0, wb.nn.Dense(3, 2))
    >>> ps["weight"].shape, ps["bias"]
    ((3, 2), array([0., 0.], dtype=float32))
    """
    seed = _as_seed(seed_or_generator) if isinstance(seed_or_generator, Key) else seed_or_generator
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer | np.random.Generator):
        raise ArgumentTypeError(
            f"The seed is a {type(seed).__name__}.",
            "Give a whole number, a NumPy generator or a key first, as in wb.nn.setup(0, model).",
        )
    if not isinstance(seed, np.random.Generator) and seed < 0:
        raise ArgumentValueError(f"The seed is {seed}.", "Give a whole number, 0 or more.")
    check_layer(model, "The model")
    return init_part(model, np.random.default_rng(seed), _float_dtype(dtype))

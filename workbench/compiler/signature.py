"""Splits a call's arguments into the arrays that a plan takes and the key that finds the plan."""

from __future__ import annotations

import copy
import inspect
import operator
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from workbench.compiler.devices import from_dlpack, is_foreign
from workbench.core.config import settings
from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import Tracer, check_alive
from workbench.core.trees import Const, flatten, flatten_with_types, is_node
from workbench.core.values import Value, describe, is_inexact
from workbench.guards.captures import Captures
from workbench.numpy._convert import DTYPES, checked_dtype, is_weak, unbox
from workbench.numpy._operand_types import is_sparse
from workbench.numpy._pandas import Labelled
from workbench.numpy._sparse import opened
from workbench.numpy._traced import Traced
from workbench.transforms.calling import Function, argument_names, leaf_names, resolve_positions
from workbench.transforms.flat_tree import (
    check_leaf,
    is_array,
    is_on_gpu,
    is_writable,
    refuse_if_on_gpu,
    to_argument,
)
from workbench.transforms.named_tuples import check_named_tuples

_FLOATS = (float, np.float32, np.float64)
_layout = operator.attrgetter("shape", "dtype", "strides")


class Static:
    """Wraps an argument in static_argnums, so that it is one leaf whatever it holds."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Arguments:
    """The arguments of one call of a jitted function.

    Each leaf is an *operand*, which is traced and puts its shape and dtype in the key, or is
    *fixed*, and puts its value there.
    """

    def __init__(
        self,
        f: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        static: Sequence[int],
        device: str = "cpu",
    ) -> None:
        if static:
            args, kwargs = _with_static(f, args, kwargs, static)
        self._f, self.device = f, device
        #: The positional and the keyword arguments, with the static ones wrapped.
        self.given = args, kwargs
        self._leaves, self._structure = flatten(self.given, exact=True)
        if any(map(_holds_sparse, self._leaves)):
            self._leaves, self._structure = flatten(with_sparse_opened(self.given), exact=True)
        #: The operands: C-ordered arrays, arrays on the GPU, or tracers if `is_traced`.
        self.values: list[Value] = []
        self.is_traced = self.has_labels = False
        #: The objects among the arguments, such as functions, whose variables need guards.
        self.roots: list[Any] = []
        key: list[Any] = []
        for leaf in self._leaves:
            if type(leaf) is np.ndarray and leaf.dtype in DTYPES:  # by far the most common
                self.values.append(np.asarray(leaf, order="C"))
                key += leaf.shape, leaf.dtype
            elif type(leaf) in _FLOATS:
                self.values.append(np.asarray(leaf))
                key.append(type(leaf))
            elif type(leaf) is Traced:
                key += self._add_traced(leaf)
            elif device != "cpu" and is_foreign(leaf):  # It shares a NumPy array's plan.
                key += self._add_operand(leaf)[:2]
            else:
                key.append(self._key_of(leaf))
        self.key = (self._structure, settings.get(), *key)
        #: Those of the roots that are leaves, which `with_objects` can replace.
        self.objects = list(self.roots)
        #: The captured arrays that a plan takes as further operands: their names, and the arrays.
        self.lifted: tuple[Sequence[str], Sequence[Any]] = ((), ())
        #: The `Validity.generation` for which those were found.
        self.generation = -1
        self._count = len(self.values)

    def lift(self, names: Sequence[str], leaves: Sequence[Any]) -> None:
        """Let these captured arrays be the last operands, in the place of any earlier ones."""
        self.generation = -1
        if leaves or self.lifted[1]:
            self.lifted = names, leaves
            self.values[self._count :] = as_operands(leaves)
            self.is_traced = any(isinstance(x, Tracer) for x in self.values)

    def with_objects(self, new: Callable[[Any], Any]) -> Arguments:
        """A copy for tracing, in which the function gets ``new(x)`` for each of the `objects`."""

        def replaced(leaf: Any) -> Any:
            if type(leaf) not in (Const, Static):
                return leaf if is_array(leaf) else new(leaf)
            leaves, structure = flatten(leaf.value, exact=True)
            others = list(map(replaced, leaves))
            is_same = all(map(operator.is_, leaves, others))
            return leaf if is_same else type(leaf)(structure.unflatten(others))

        twin = copy.copy(self)
        twin._leaves = list(map(replaced, self._leaves))
        return twin

    def _add_traced(self, leaf: Traced) -> tuple[Any, ...]:
        """Its part of the key, which is that of the plain value that it stands for."""
        shape, dtype, weak, is_mutable, was_int = part = self._add_operand(leaf)
        if is_mutable:
            return shape, dtype
        if dtype.kind != "f" or was_int or (weak and dtype != np.float64):
            return (part,)
        return (float if weak else dtype.type,)

    def _key_of(self, leaf: Any) -> Any:
        """A leaf's part of the key. Its operands go into `values`."""
        if is_array(leaf):
            return self._add_operand(leaf)
        if type(leaf) not in (Const, Static):
            check_leaf(
                leaf, lambda: f"The argument {self._name(leaf)}", "list it in static_argnums"
            )
            return self._add_fixed(leaf, leaf)
        leaves, structure = flatten(leaf.value, exact=True)
        key = [
            self._add_operand(x) if _is_operand_in(leaf, x) else self._add_fixed(x, leaf)
            for x in leaves
        ]
        return type(leaf), structure, *key

    def _add_operand(self, leaf: Any) -> Any:
        if self.device == "cpu":
            refuse_if_on_gpu(leaf)
        by_dlpack = is_foreign(leaf) and (self.device != "cpu" or not hasattr(leaf, "__array__"))
        value = from_dlpack(leaf, self.device) if by_dlpack else leaf
        if is_on_gpu(value):
            self.values.append(value)
            return value.shape, checked_dtype(value.dtype), False, True, False
        value = unbox(value)
        if isinstance(value, Tracer):
            check_alive(value)
            self.is_traced = True
        self.values.append(value if isinstance(value, Tracer) else np.asarray(value, order="C"))
        self.has_labels |= type(leaf) is Labelled
        was_int = type(leaf) is Traced and leaf.was_int and is_inexact(value)
        is_mutable = bool(value.shape) or is_writable(leaf) or is_foreign(leaf)
        return value.shape, value.dtype, is_weak(leaf), is_mutable, was_int

    def _add_fixed(self, value: Any, leaf: Any) -> Any:
        """The part of the key for a fixed value, which is the argument `leaf` or is within it."""
        if isinstance(value, slice):
            return slice, repr(value)
        try:
            hash(value)
        except TypeError:
            kind = "traced value" if type(value) is Traced else type(value).__name__
            raise ArgumentTypeError(
                f"The argument {self._name(leaf)} is static, but a {kind} cannot be hashed.",
                "Pass arrays as ordinary arguments, and give other objects a __hash__.",
            ) from None
        if not isinstance(value, str | int | float | None):
            self.roots.append(value)
        # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but a function can tell them apart.
        has_signed_zero = isinstance(value, float | complex | np.inexact)
        return type(value), repr(value) if has_signed_zero else value

    def captures(self, data: bool = True, others: Iterable[Any] = ()) -> Captures:
        """What the function captures, also through its arguments and their classes' methods."""

        def note_fixed(kind: type, fixed: Any, children: Any) -> None:
            if is_node(fixed):  # such as the model of a StatefulLayer
                self.roots.append(fixed)

        self.roots += flatten_with_types(self.given, exact=True)[2]
        self._structure.walk(self._leaves, note_fixed)
        return Captures([self._f, *self.roots, *others], data)

    def with_operands(self, values: Iterable[Value]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments as the function should get them, with `values` for the operands."""
        check_named_tuples(self.given)
        rest = iter(values)

        def replaced(leaf: Any) -> Any:
            if type(leaf) not in (Const, Static):
                return to_argument(next(rest), leaf) if is_array(leaf) else leaf
            if type(leaf) is Static:
                return leaf.value
            leaves, structure = flatten(leaf.value, exact=True)
            return Const(
                structure.unflatten(replaced(x) if _is_operand_in(leaf, x) else x for x in leaves)
            )

        return self._structure.unflatten(map(replaced, self._leaves))

    def _leaf_names(self) -> list[str]:
        args, kwargs = self.given
        names = [*argument_names(self._f, len(args)), *kwargs]
        return leaf_names(names, [*args, *kwargs.values()], exact=True)

    def _name(self, leaf: Any) -> str:
        return next(
            name for name, x in zip(self._leaf_names(), self._leaves, strict=True) if x is leaf
        )

    def names(self) -> list[str]:
        """What each operand is called."""
        given = [
            name
            for name, leaf in zip(self._leaf_names(), self._leaves, strict=True)
            for x in (flatten(leaf.value, exact=True)[0] if type(leaf) is Const else [leaf])
            if (_is_operand_in(leaf, x) if type(leaf) is Const else is_array(x))
        ]
        return [*given, *self.lifted[0]]

    def describe(self) -> dict[str, str]:
        """The parts of the key in words, by name, to explain why a function was traced again."""
        words = dict(zip(self._leaf_names(), map(_in_words, self._leaves), strict=True))
        return words | {f"config {name}": str(x) for name, x in settings.get()._asdict().items()}


def as_operands(leaves: Iterable[Any]) -> list[Value]:
    """Arrays and numbers as a plan takes them, and traced arrays as their values."""
    values = [x.value if type(x) is Traced else x for x in leaves]
    return [x if isinstance(x, Tracer) else np.asarray(x, order="C") for x in values]


def _holds_sparse(leaf: Any) -> bool:
    if type(leaf) is Const:
        return any(map(_holds_sparse, flatten(leaf.value, exact=True)[0]))
    return is_sparse(type(leaf))


def with_sparse_opened(tree: Any) -> Any:
    """A sparse matrix's numbers become an array of the tree, and its pattern a part of that."""

    def changed(leaf: Any) -> Any:
        if type(leaf) is Const:
            return Const(with_sparse_opened(leaf.value))
        return opened(leaf) if is_sparse(type(leaf)) else leaf

    leaves, structure = flatten(tree, exact=True)
    return structure.unflatten(map(changed, leaves))


def _with_static(
    f: Function, args: tuple[Any, ...], kwargs: dict[str, Any], static: Sequence[int]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    # Those not given by position are given by keyword, or left at their defaults.
    names = _parameter_names(f) if max(static) >= len(args) else []
    keywords = [names[i] for i in static if len(args) <= i < len(names)]
    given = [i for i in static if not len(args) <= i < len(names)]
    positions = resolve_positions(given, len(args), "static_argnums")
    return (
        tuple(Static(x) if i in positions else x for i, x in enumerate(args)),
        {name: Static(x) if name in keywords else x for name, x in kwargs.items()},
    )


def _parameter_names(f: Function) -> list[str]:
    try:
        return list(inspect.signature(f).parameters)
    except (TypeError, ValueError):
        return []


def _is_operand_in(wrapper: Any, leaf: Any) -> bool:
    """In a Const, arrays are traced and numbers are fixed."""
    is_number = isinstance(leaf, int | float | np.generic)
    return type(wrapper) is Const and is_array(leaf) and not is_number


def _in_words(leaf: Any) -> str:
    if type(leaf) in (Const, Static):
        value = leaf.value
        return describe(value) if isinstance(value, np.ndarray) else reprlib.repr(value)
    if is_foreign(leaf):  # It is not converted, which might copy it from a GPU.
        if isinstance(getattr(leaf, "dtype", None), np.dtype):
            return describe(leaf)
        return f"a {type(leaf).__name__}{list(getattr(leaf, 'shape', ()))}"
    if type(leaf) in (int, float):
        return f"a Python {type(leaf).__name__}"
    if is_array(leaf):
        return describe(unbox(leaf))
    return getattr(leaf, "__name__", None) or reprlib.repr(leaf)


class FastPath:
    """Recognises arguments like an earlier call's `args`, of which `Arguments` made `operands`.

    That takes far less Python than working out a key.
    """

    def __init__(self, args: tuple[Any, ...], operands: Sequence[Any]) -> None:
        leaves, self._structure, kinds = flatten_with_types(args, exact=True)
        #: Whether to go along the known structure. That is ten times as quick as finding one, but
        #: takes no notice of a dict's order, and is slow to fail.
        self._follows = kinds <= {tuple, list, *map(type, leaves)}
        self._is_flat = len(leaves) == len(args) and all(map(operator.is_, leaves, args))
        self._types = list(map(type, leaves))
        self._fixed = [(i, leaf) for i, leaf in enumerate(leaves) if not is_array(leaf)]
        # These are positions among the leaves.
        self._operands = [i for i, leaf in enumerate(leaves) if is_array(leaf)]
        made = dict(zip(self._operands, operands, strict=False))
        self._arrays = [i for i, x in made.items() if x is leaves[i] and type(x) is np.ndarray]
        self._layouts = [_layout(leaves[i]) for i in self._arrays]
        self._numbers = [(i, x.dtype) for i, x in made.items() if _is_number(leaves[i], x.dtype)]
        #: Whether each operand is an array that needed no copy, or a number. A Const's contents
        #: may change while it stays the same object.
        self.is_usable = len(self._arrays + self._numbers) == len(made) and Const not in self._types
        self.is_usable &= not any(map(is_sparse, self._types))

    def operands(self, args: tuple[Any, ...]) -> list[np.ndarray] | None:
        """The arrays for the plan, if these arguments would have the same key."""
        if self._is_flat:
            leaves = list(args)
        elif self._follows:
            try:
                leaves = self._structure.flatten_up_to(args)
            except ValueError:
                self._follows = False
                return None
        else:
            leaves, structure = flatten(args, exact=True)
            if structure != self._structure:
                return None
        if list(map(type, leaves)) != self._types:
            return None
        if self._arrays:
            is_all = len(self._arrays) == len(leaves)
            arrays = leaves if is_all else map(leaves.__getitem__, self._arrays)
            if list(map(_layout, arrays)) != self._layouts:
                return None
        try:
            for i, dtype in self._numbers:
                leaves[i] = np.array(leaves[i], dtype)
        except OverflowError:
            return None
        for i, leaf in self._fixed:
            if leaves[i] is not leaf:
                return None
        return list(map(leaves.__getitem__, self._operands)) if self._fixed else leaves


def _is_number(leaf: Any, dtype: np.dtype) -> bool:
    """Whether it is a number that got the dtype of its type, as a huge `int` does not."""
    is_number = type(leaf) in (int, float) or isinstance(leaf, np.generic)
    return is_number and dtype == np.dtype(type(leaf))

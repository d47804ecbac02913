"""Turns the user's trees of arrays into flat lists of operands, and results back into trees.

Interpreters know only flat lists of immutable values. The functions here convert one leaf, and
`FlatTree` converts a whole tree.
"""

from __future__ import annotations

import contextlib
import enum
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.interpreter import Tracer, check_alive
from workbench.core.snapshots import snapshot
from workbench.core.trees import (
    Const,
    Opaque,
    Tree,
    flatten,
    flatten_like,
    flatten_with_types,
    paths,
)
from workbench.core.values import FLOAT, Spec, Value, Values, is_complex, is_inexact
from workbench.guards.introspection import is_users_class
from workbench.numpy._convert import DTYPES, NUMPY_TYPES, check_fits, has_traced, is_weak, unbox
from workbench.numpy._operand_types import has_own_arithmetic, is_sparse, refusal
from workbench.numpy._pandas import Labelled, Labels, aligned
from workbench.numpy._traced import Traced, new_array
from workbench.ops import shape
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast
from workbench.transforms.named_tuples import rebuilt, with_own_constructor

_ONE_LEAF = flatten(0)[1]
_AN_ARRAY = np.empty(())
_COMMON_TYPES = frozenset([tuple, list, dict, Traced, np.ndarray, float, int, np.float64])
_PASSIVE = (
    str,
    bytes,
    bool,
    type(None),
    Const,
    Opaque,
    enum.Enum,
    np.dtype,
    slice,
    range,
    type(...),
)


def is_array(leaf: Any) -> bool:
    """Whether a leaf is a number or an array. Python's booleans count as flags, not numbers."""
    if type(leaf) in (Traced, float, int, complex, Labelled):
        return True
    if isinstance(leaf, NUMPY_TYPES):
        return leaf.dtype.kind not in "SUT"
    if isinstance(leaf, (*_PASSIVE, type)):
        return False
    return _holds_numbers(leaf) and not has_own_arithmetic(type(leaf))


def is_operand(leaf: Any) -> bool:
    """Whether a rule or a callback gets a leaf as an array. Python's numbers stay as they are."""
    if type(leaf) in (int, float, complex) or not is_array(leaf):
        return False
    return getattr(leaf, "dtype", FLOAT) in DTYPES or has_traced(leaf)


def _holds_numbers(leaf: Any) -> bool:
    is_number = isinstance(leaf, int | float | complex)
    return is_number or hasattr(type(leaf), "__dlpack__") or hasattr(type(leaf), "__array__")


def is_labelled(leaf: Any) -> bool:
    """Whether it is a pandas frame or series, whose indexing and statistics are not NumPy's."""
    return hasattr(type(leaf), "iloc") and type(leaf) is not Labelled


def is_on_gpu(leaf: Any) -> bool:
    """Whether it is CuPy's array. Nobody can have one before CuPy is imported."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(leaf, getattr(cupy, "ndarray", ()))


def is_mutable_array(leaf: Any) -> bool:
    """Whether it is NumPy's array or CuPy's, which can be written into and can be tied."""
    return isinstance(leaf, np.ndarray) or is_on_gpu(leaf)


def is_writable(leaf: Any) -> bool:
    """Whether it is or stands for a NumPy array, even one with no axes, and not a number."""
    return not leaf.is_scalar if type(leaf) is Traced else isinstance(leaf, np.ndarray)


def spec_of(leaf: Any) -> Value:
    """Something with the shape and dtype of a leaf, which may be on a GPU."""
    return leaf if is_on_gpu(leaf) else unbox(leaf)


def refuse_if_on_gpu(leaf: Any) -> None:
    if is_on_gpu(leaf):
        raise ArgumentTypeError(
            "An array is on the GPU, but this runs on the CPU.",
            'Put wb.jit(..., device="cuda") outermost and pass it the array, or fetch that with '
            "wb.to_numpy.",
        ) from None


def is_differentiable(leaf: Any) -> bool:
    return is_array(leaf) and getattr(leaf, "dtype", None) != np.bool_


def _is_function(leaf: Any) -> bool:
    """Whether it can be called and is no model, which is an object of the user's with arrays."""
    if (
        not callable(leaf)
        or type(leaf).__hash__ is not object.__hash__
        or not is_users_class(type(leaf))
    ):
        return callable(leaf)
    held = flatten(getattr(leaf, "__dict__", None))[0]
    return not any(isinstance(x, np.ndarray | Traced) for x in held)


def how_to_open(leaf: Any) -> str:
    """The start of a fix for an object that is no tree."""
    kind: type = type(leaf)
    if is_users_class(kind):
        return f"Write @wb.tree above `class {kind.__name__}`, or make that a dataclass"
    return "Hold its numbers in a dataclass, dict, list or tuple"


def check_leaf(leaf: Any, where: Callable[[], str], fix: str = "wrap it in wb.Const") -> None:
    """Refuse an object that may hide numbers from a transform."""
    if is_labelled(leaf):
        raise ArgumentTypeError(
            f"{where()} is a {type(leaf).__name__}, whose labels a traced value cannot keep.",
            "Pass its .to_numpy().",
        )
    if isinstance(leaf, np.ndarray) and not is_array(leaf):
        raise ArgumentTypeError(
            f"{where()} is an array of text, of dtype {leaf.dtype}.",
            f"Turn it into numbers; or if it is fixed, {fix}.",
        )
    if is_array(leaf) or isinstance(leaf, (*_PASSIVE, type)):
        return
    if _holds_numbers(leaf) or is_sparse(type(leaf)):
        raise refusal(leaf, where())
    if not _is_function(leaf):
        raise ArgumentTypeError(
            f"{where()} is a {type(leaf).__name__}, which a transform cannot look into.",
            f"{how_to_open(leaf)}; or if it is fixed, {fix}.",
        )


def to_operand(leaf: Any) -> Value:
    """A leaf as an operand that no later write of the user's can change."""
    try:
        value = unbox(leaf)
    except TypeError:
        refuse_if_on_gpu(leaf)
        raise
    check_alive(value)
    is_callers = isinstance(value, np.ndarray) and type(leaf) not in (Traced, Labelled)
    return snapshot(value) if is_callers else value


def to_argument(value: Value, leaf: Any) -> Any:
    """What the function gets for `leaf`: a private array, or a number of the same sort."""
    if type(leaf) is Labelled:
        return Labels.of(leaf).put_on(Traced(value))
    if not is_inexact(value) and not isinstance(value, Tracer):
        return to_result_like(value, leaf)
    if not is_inexact(value):
        check_fits(leaf)
    array = Traced(value, is_weak(leaf))
    array.is_scalar = array.is_scalar and not is_writable(leaf)
    array.was_int = type(leaf) is int or (type(leaf) is Traced and leaf.was_int)
    return array


def to_result(value: Value) -> Any:
    """A result that the caller owns: plain NumPy, unless an enclosing transform traces it."""
    if isinstance(value, Tracer):
        return Traced(value)
    return np.array(value, order="C") if value.shape else value[()]


def to_result_like(value: Value, leaf: Any) -> Any:
    """The same, but a Python number or an array with no axes again, if `leaf` is one."""
    if not value.shape and is_writable(leaf):
        return new_array(value) if isinstance(value, Tracer) else np.array(value)
    if not is_weak(leaf):
        return to_result(value)
    return Traced(value, weak=True) if isinstance(value, Tracer) else value.item()


def float_dtype(value: Value) -> np.dtype:
    """The dtype of a value's derivative."""
    return value.dtype if is_inexact(value) else FLOAT


def or_zero_derivatives(derivatives: Values, of: Values) -> list[Value]:
    """The derivatives of some values, with zeros for None."""
    pairs = zip(derivatives, of, strict=True)
    return [zeros(x.shape, float_dtype(x)) if d is None else d for d, x in pairs]


class FlatTree:
    """A tree as a list: `values` has an operand for each chosen leaf, and `places` its index."""

    def __init__(self, tree: Tree, chosen: Callable[[Any], bool], exact: bool = False) -> None:
        #: The classes in the tree, but for the commonest.
        self.kinds: set[type]
        self.leaves: list[Any]
        if type(tree) is Traced:  # as most results are
            self.leaves, self.structure, self.kinds = [tree], _ONE_LEAF, set()
        else:
            self.leaves, self.structure, kinds = flatten_with_types(tree, exact)
            self.kinds = kinds - _COMMON_TYPES
        self._named_tuples = with_own_constructor(self.kinds) if self.kinds else []
        if self._named_tuples:
            rebuilt(self.structure, self.leaves, self._named_tuples)
        self.places = [place for place, leaf in enumerate(self.leaves) if chosen(leaf)]
        self.values = [to_operand(self.leaves[place]) for place in self.places]
        #: The labels of the leaves that are traced pandas data, by their place.
        self.labels: dict[int, Labels] = {}
        if Labelled in self.kinds:
            found = enumerate(self.leaves)
            self.labels = {place: Labels.of(x) for place, x in found if type(x) is Labelled}

    def check_leaves(self, name: str, fix: str = "wrap it in wb.Const") -> None:
        for place, leaf in enumerate(self.leaves):
            check_leaf(leaf, lambda: paths(self.structure, name)[place], fix)  # noqa: B023

    def without_values(self) -> FlatTree:
        """Drop the chosen leaves and keep their shapes, so that this holds no large array."""
        for place in self.places:
            leaf = self.leaves[place]
            self.leaves[place] = 0.0 if is_weak(leaf) else _AN_ARRAY if is_writable(leaf) else None
        self.values = [Spec(value.shape, value.dtype) for value in self.values]
        return self

    def replaced(self, new: Iterable[Any]) -> Tree:
        """The tree with `new` for the chosen leaves."""
        if self.labels:
            new = map(self._relabelled, self.places, new)
        return self._filled(list(self.leaves), new)

    def _relabelled(self, place: int, leaf: Any) -> Any:
        labels = self.labels.get(place)
        fits = labels is not None and getattr(leaf, "shape", None) == labels.shape
        return labels.put_on(leaf) if labels and fits else leaf

    def with_only(self, new: Iterable[Any]) -> Tree:
        """The tree with `new` for the chosen leaves, and None for the others."""
        return self._filled([None] * len(self.leaves), new)

    def _filled(self, leaves: list[Any], new: Iterable[Any]) -> Tree:
        if len(self.places) == len(leaves) and not self._named_tuples:
            return self.structure.unflatten(new)
        for place, leaf in zip(self.places, new, strict=True):
            leaves[place] = leaf
        if self._named_tuples:
            return rebuilt(self.structure, leaves, self._named_tuples)
        return self.structure.unflatten(leaves)

    def as_result(self, values: Iterable[Value]) -> Tree:
        """The tree with `values` in it, as plain NumPy where they are known."""
        return self.replaced(
            map(to_result_like, values, (self.leaves[place] for place in self.places))
        )

    def as_arguments(self, values: Iterable[Value]) -> Tree:
        """The tree as a function should get it, with `values` boxed."""
        return self.replaced(
            map(to_argument, values, (self.leaves[place] for place in self.places))
        )

    def derivatives(self, values: Iterable[Value | None]) -> Tree:
        """A tangent or cotangent of the tree, for the caller. None stands for zero."""
        return self.with_only(
            to_result(zeros(like.shape, float_dtype(like)) if value is None else value)
            for value, like in zip(values, self.values, strict=True)
        )

    def matching(
        self,
        tree: Tree,
        what: str,
        other: str,
        *,
        broadcast: bool = False,
        none_is_zero: bool = False,
    ) -> list[Value]:
        """The values of a tangent or cotangent that the user gave for this tree."""
        if none_is_zero:  # None may stand for a whole argument.
            children = zip(self.structure.children(), tree, strict=True)
            tree = tuple(
                s.unflatten([None] * s.num_leaves) if x is None else x for s, x in children
            )
        parts = flatten_like(self.structure, tree, what, other)
        values: list[Value] = []
        for place, like in zip(self.places, self.values, strict=True):
            part = parts[place]
            if place in self.labels:
                part = aligned(part, self.labels[place].axes)
            if part is None and (none_is_zero or not is_inexact(like)):
                values.append(None)
                continue
            value = to_operand(part) if is_array(part) else None
            if broadcast and value is not None:
                with contextlib.suppress(ShapeError):
                    value = shape.broadcast(value, like.shape)
            if value is None or value.shape != like.shape:
                found = (
                    f"is a {type(part).__name__}" if value is None else f"has shape {value.shape}"
                )
                raise (ArgumentTypeError if value is None else ShapeError)(
                    f"{paths(self.structure, what)[place]} {found}, "
                    f"but {paths(self.structure, other)[place]} has shape {like.shape}.",
                    "Give an array of that shape.",
                )
            if is_complex(value) and not is_complex(like):
                raise ArgumentTypeError(
                    f"{paths(self.structure, what)[place]} is complex, "
                    f"but {paths(self.structure, other)[place]} is real.",
                    "Give its real part.",
                )
            values.append(cast(value, float_dtype(like)))
        return values

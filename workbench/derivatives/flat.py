"""Turns a function of trees into one from float arrays to one array, as backends expect."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree
from workbench.core.values import Shape, Value, Values, is_inexact
from workbench.numpy._convert import concrete_or_none, unbox
from workbench.numpy._traced import Array
from workbench.ops.elementwise import cast
from workbench.ops.shape import concatenate, reshaped
from workbench.transforms.calling import Function, Point, Result
from workbench.transforms.chunks import rows_in, size_of, spans
from workbench.transforms.flat_tree import float_dtype, or_zero_derivatives, to_operand, to_result


def _joined(values: Values) -> Value:
    """The values as one float array: a single value keeps its shape, and several are raveled."""
    floats = [cast(value, float_dtype(value)) for value in values]
    if len(floats) == 1:
        return floats[0]
    if not floats:
        return np.zeros(0)
    dtype = np.result_type(*(value.dtype for value in floats))
    return concatenate(*(reshaped(cast(x, dtype), (size_of([x]),)) for x in floats), axis=0)


class FlatFunction:
    """`f` as a function of the float arrays `xs` in `args`. Its value there is `y`."""

    _calls = 0

    def __init__(self, f: Function, args: Sequence[Tree], has_aux: bool = False) -> None:
        self.__name__, self._has_aux = name_of(f), has_aux
        self.point = Point.whole(f, args)
        self.xs = [to_result(value) for value in self.point.values]
        leaves = [self.point.leaves[place] for place in self.point.places]
        self._has_integers = any(not is_inexact(to_operand(leaf)) for leaf in leaves)
        self.result = self._run(self.xs)
        self.y = _joined(self.result.values)

    def _run(self, xs: Sequence[Array]) -> Result:
        try:
            returned = self.point.call_with(self.point.as_result(map(to_operand, xs)))
        except (TypeError, IndexError) as error:
            if self._has_integers:
                error.add_note(
                    "A differentiated integer becomes a float. "
                    "Wrap a count, index or axis in wb.Const."
                )
            raise
        return Result(returned, self._has_aux, self.point.f)

    def __call__(self, *xs: Array) -> Array:
        self._calls += 1
        return to_result(_joined(self._run(xs).values))

    def checking_unchanged(self, product: Function) -> Function:
        """Wrap a pushforward or pullback, to raise if it calls `f` again and `f` has changed."""

        def checked_product(vector: Any) -> Any:
            calls, result = self._calls, product(vector)
            if self._calls > calls:
                self.check_unchanged()
            return result

        return checked_product

    def check_unchanged(self) -> None:
        """Raise unless `f` still gives its first value, to rounding."""
        first, now = concrete_or_none(self.y), concrete_or_none(self(*self.xs))
        if first is None or now is None:
            return
        size = np.max(np.abs(first), initial=0, where=np.isfinite(first))
        margin = np.finfo(first.dtype).eps ** 0.75 * size
        if first.shape != now.shape or not np.allclose(first, now, 0, margin, equal_nan=True):
            raise ArgumentValueError(
                f"{self.__name__} now gives another value at the same point, but this backend "
                "finds derivatives by calling it again.",
                "Draw random numbers outside it or from a fixed key, and keep what it captures as "
                "it is while a pushforward or pullback is in use.",
            )

    def value(self) -> Tree:
        return self.result.value(lambda value: value)

    def flat_tangents(self, tangents: Tree) -> list[Array]:
        return list(map(to_result, self.point.matching(tangents, "tangents", "arguments")))

    def tangent(self, flat: Array) -> Tree:
        """The tangent of `y`, in the structure of the result of `f`."""
        whole, ys = reshaped(unbox(flat), (size_of([self.y]),)), self.result.values
        return self.result.derivatives(
            cast(reshaped(rows_in(span, whole), y.shape), float_dtype(y))
            for span, y in zip(spans(ys), ys, strict=True)
        )

    def flat_cotangent(self, cotangent: Tree) -> Array:
        parts = self.result.matching(cotangent, "cotangent", "value")
        return to_result(_joined(or_zero_derivatives(parts, self.result.values)))

    def cotangents(self, flat: Sequence[Array]) -> Tree:
        """The cotangents of `xs`, in the structure of the arguments of `f`."""
        pairs = zip(flat, self.point.values, strict=True)
        return self.point.derivatives(cast(unbox(term), x.dtype) for term, x in pairs)


def with_shapes(returned: Any, shapes: Sequence[Shape], backend: object) -> list[Array]:
    """`with_shape` for a tuple that has a derivative for each argument."""
    if not isinstance(returned, tuple | list) or len(returned) != len(shapes):
        raise ArgumentTypeError(
            f"The backend {type(backend).__name__} did not give a tuple of {len(shapes)}.",
            "Give a tuple with one derivative for each argument.",
        )
    return [with_shape(x, shape, backend) for x, shape in zip(returned, shapes, strict=True)]


def with_shape(returned: Array, shape: Shape, backend: object) -> Array:
    """Reshape what a backend returned. Axes may be split or merged, but a transpose is an error."""
    value = to_operand(returned)
    # The sizes of the leading axes: (2, 3) gives {1, 2, 6}, (6,) gives {1, 6} and (3, 2) {1, 3, 6}.
    got, wanted = ({math.prod(s[:i]) for i in range(len(s) + 1)} for s in (value.shape, shape))
    if size_of([value]) != math.prod(shape) or not (got <= wanted or wanted <= got):
        raise ShapeError(
            f"The backend {type(backend).__name__} gave shape {value.shape} instead of {shape}.",
            "Shape a tangent like the value, a cotangent like its argument, "
            "and a Jacobian (y.size, a.size).",
        )
    return to_result(reshaped(value, shape))

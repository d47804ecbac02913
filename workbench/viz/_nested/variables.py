"""Picks the arguments to differentiate with respect to, and copies the rest for each run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from workbench.core.interpreter import Tracer, name_of
from workbench.core.snapshots import snapshot
from workbench.core.trees import flatten
from workbench.core.values import FLOAT, Values, is_inexact
from workbench.numpy._traced import Traced
from workbench.transforms.calling import (
    Function,
    Point,
    argument_names,
    call,
    is_transform,
    leaf_names,
    without_const,
)
from workbench.transforms.flat_tree import to_argument, to_operand, to_result
from workbench.transforms.grad import run_reverse, sweep_scalar
from workbench.viz._nested.call_site import at_each_level
from workbench.viz._nested.events import Observation
from workbench.viz._nested.observe import observe

_NUMBERS = ("f", "c", "i", "u")
#: If some integer must stay one, this many are tried as variables, with a call for each.
_MOST_INTEGERS = 16


def _kind(leaf: Any) -> str:
    if (
        type(leaf) in (int, float, complex)
        or type(leaf) is np.ndarray
        or isinstance(leaf, np.number)
    ):
        return np.asarray(leaf).dtype.kind if np.size(leaf) else ""
    return ""


def unwrap_transforms(f: Function) -> Function:
    """The function inside grad, jit and the like. It stops at vmap, which changes the arguments."""
    while is_transform(f) and not name_of(f).startswith("vmap("):
        f = f.__wrapped__  # type: ignore[attr-defined]
    return f


def plain_call(point: Point) -> tuple[Function, Sequence[Any]] | None:
    """A function that was differentiated, and its arguments as plain numbers if they are known."""
    leaves, structure = flatten((point.args, point.kwargs), exact=True)
    for index, leaf in enumerate(leaves):
        if type(leaf) is Traced:
            layers = list(at_each_level(leaf._value))
            if any(isinstance(x, Tracer) and x.abstracted_by() for x in layers):
                return None
            leaves[index] = to_result(layers[-1])
    args, kwargs = structure.unflatten(leaves)
    f = unwrap_transforms(point.f)
    return functools.partial(f, **without_const(kwargs)) if kwargs else f, args


class Variables:
    """The numbers in a call's arguments, but for those integers whose positions are `fixed`."""

    def __init__(self, args: Sequence[Any], fixed: Collection[int] = ()) -> None:
        self._args = args
        self._leaves, self._structure = flatten(tuple(args), exact=True)
        kinds = {index: _kind(leaf) for index, leaf in enumerate(self._leaves)}
        self._integers = [index for index, kind in kinds.items() if kind in ("i", "u")]
        self._fixed = fixed
        self._indices = [i for i, kind in kinds.items() if kind in _NUMBERS and i not in fixed]

    def arguments(self, variables: Sequence[Any] = ()) -> tuple[Any, ...]:
        """The arguments with copies of their arrays, and `variables` for the first variables."""
        given = dict(zip(self._indices, variables, strict=False))
        others = {id(x): x for index, x in enumerate(self._leaves) if index not in given}
        copies = {key: snapshot(x) if type(x) is np.ndarray else x for key, x in others.items()}
        return self._structure.unflatten(
            given[index] if index in given else copies[id(x)]
            for index, x in enumerate(self._leaves)
        )

    def values(self) -> Values:
        values = [to_operand(self._leaves[index]) for index in self._indices]
        return [x if is_inexact(x) else x.astype(FLOAT) for x in values]

    def numbers(self) -> list[Any]:
        """The `values`, as a function is given them."""
        return list(map(to_result, self.values()))

    def names(self, f: Function) -> list[str]:
        return self._names(f, self._indices)

    def fixed_names(self, f: Function) -> list[str]:
        return self._names(f, self._fixed)

    def _names(self, f: Function, indices: Collection[int]) -> list[str]:
        every = leaf_names(argument_names(f, len(self._args)), self._args, exact=True)
        return [every[index] for index in indices]

    def without_integers(self) -> Variables:
        return Variables(self._args, self._integers)

    def without_counts(self, f: Function) -> Variables:
        """Without the integers that the gradient of `f` does not reach, such as an index."""
        if set(self._integers) <= set(self._fixed):
            return self
        point = Point.whole(lambda *xs: call(f, self.arguments(xs), {}), self.numbers())
        try:
            with np.errstate(all="ignore"):
                gradient = sweep_scalar(*run_reverse("grad", point, has_aux=False))
        except Exception:  # The pairings will show the error.
            return self
        pairs = zip(self._indices, gradient, strict=True)
        counts = [index for index, x in pairs if x is None and index in self._integers]
        return (
            Variables(self._args, [*self._fixed, *counts]) if len(counts) < len(gradient) else self
        )

    def traced(self, f: Function) -> tuple[Variables, Observation]:
        """`observe_traced`, without the integers that `f` cannot take as floats."""
        try:
            return self, self.observe_traced(f)
        except Exception:
            if not self._integers:
                raise
        variables = self.without_integers()
        observed = variables.observe_traced(f)
        for index in self._integers[:_MOST_INTEGERS]:
            more = Variables(self._args, [i for i in variables._fixed if i != index])
            with contextlib.suppress(Exception):
                variables, observed = more, more.observe_traced(f)
        return variables, observed

    def observe_traced(self, f: Function) -> Observation:
        """Observe a run in which the variables are traced, so that plain NumPy calls show too."""

        def run(tracers: Values = ()) -> Any:
            leaves = [self._leaves[index] for index in self._indices]
            return call(f, self.arguments(list(map(to_argument, tracers, leaves))), {})

        return observe(run, (), self.values())

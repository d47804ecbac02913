"""``x[mask]`` for a mask that `jit` traces, without asking how many elements it selects.

Many programs never need that count: ``w[m] = np.log(w[m])`` is a `where`, and ``x[m].mean()`` is a
quotient of two sums. So the result is a `Traced` that has no value yet. It holds a `Subset`: the
whole array, and the mask. `_subset_rules` and `_mask_indexing` work on those. Any other use reads
the value, which gathers the elements then. That needs their count, and so a guard.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.core.errors import ConcreteValueError
from workbench.core.interpreter import Tracer, abstract_level, capturing
from workbench.core.node import Node, Var
from workbench.core.source import Source, current_origin
from workbench.core.stage import StageTracer
from workbench.core.values import Value
from workbench.numpy._lengths import KEEP_THE_SHAPE, flattened, true_positions
from workbench.numpy._operators import HANDLERS
from workbench.numpy._traced import Array, Traced
from workbench.ops import elementwise as ew
from workbench.ops.index import take
from workbench.ops.reduce import argmax
from workbench.ops.shape import move_axis, reshaped

#: A mask's expression is compared only among so many of the latest nodes.
_NODES_COMPARED = 1000
#: Work on the whole array may make so many more elements than it got. Beyond that it is gathered.
MOST_GROWTH = 2**22


@dataclass(eq=False, slots=True)
class Subset:
    """The elements of `whole` along `axis` at which the flattened `mask` is true."""

    whole: Traced
    mask: Value
    axis: int
    #: For a guard or an error: the user's line that made it, and what it is called.
    sources: tuple[Source, ...] = ()
    name: str = "x[mask]"
    #: Whether the other elements are safe to compute with, as those of `filled` are.
    is_filled: bool = False

    @property
    def dtype(self) -> np.dtype:
        return self.whole.dtype

    @property
    def ndim(self) -> int:
        return self.whole.ndim

    def spread_mask(self) -> Value:
        """The mask, shaped to broadcast against `whole`."""
        return spread(self.mask, self.ndim - self.axis)

    def padded(self, number: Any) -> Traced:
        """`whole` with `number` for the elements that are left out."""
        return Traced(ew.where(self.spread_mask(), self.whole.value, self.dtype.type(number)))

    def filled(self) -> Traced:
        """`whole` with copies of the first selected element for those that are left out.

        So these meet no NaN, kink or error that the selected elements do not meet.
        """
        if self.is_filled:
            return self.whole
        value, first = self.whole.value, argmax(flattened(self.mask), axis=0)
        filler = take(move_axis(ew.stop_gradient(value), self.axis, 0), first)
        filler = reshaped(filler, (*value.shape[: self.axis], 1, *value.shape[self.axis + 1 :]))
        return Traced(ew.where(self.spread_mask(), value, filler))

    def check_count_can_be_had(self) -> None:
        """Refuse a mask of a `vmap` or of a body, even for a use that would not need its count."""
        level = abstract_level(self.mask)
        if level and (level.mode == "batch" or level.is_control_flow):
            raise ConcreteValueError(
                f"The shape of {self.name} depends on the mask's numbers, which {level.name} does "
                "not know.",
                KEEP_THE_SHAPE,
            )

    def gathered(self) -> Traced:
        return copy_context().run(self._gather)

    def _gather(self) -> Traced:
        capturing.set(None)  # The array may outlive the level that is capturing.
        current_origin.set(self)
        rows = true_positions(self.mask, self.name)
        return Traced(
            move_axis(take(move_axis(self.whole.value, self.axis, 0), rows), 0, self.axis)
        )


@dataclass(slots=True)
class SubsetView:
    """``parent[key]``, for a basic index that keeps all of a subset's first axis."""

    parent: Traced
    key: tuple[Any, ...]
    dtype: np.dtype
    ndim: int

    def gathered(self) -> Traced:
        context = copy_context()
        context.run(capturing.set, None)
        return context.run(HANDLERS["getitem"], self.parent, self.key)


@dataclass(slots=True)
class Unsized:
    """An array whose length depends on numbers in another way, as the steps of a solver do."""

    #: What decides its length.
    mask: Value
    dtype: np.dtype
    ndim: int
    whole: Callable[[], Traced]
    #: ``part(key)`` gives ``array[key]``, or None if that needs the length.
    part: Callable[[Any], Array | None]

    def gathered(self) -> Traced:
        context = copy_context()
        context.run(capturing.set, None)
        return Traced(context.run(self.whole).value)


def spread(mask: Value, ndim: int) -> Value:
    """The flattened mask, as the first of `ndim` axes."""
    mask = flattened(mask)
    return reshaped(mask, mask.shape + (1,) * (ndim - 1))


def deferred(subset: Subset | SubsetView | Unsized) -> Traced:
    """An array that gets its value from `subset` when that is first read."""
    if type(subset) is Subset:
        subset.check_count_can_be_had()
    array = Traced(np.zeros(0))
    del array._value, array._link
    array.subset, array.c_order = subset, subset.ndim == 1 and type(subset) is Subset
    return array


def subset_of(x: Array) -> Subset | None:
    """The subset that `x` stands for, unless it has a value."""
    subset = x.subset if type(x) is Traced else None
    if type(subset) is not SubsetView:
        return subset if type(subset) is Subset else None
    if (base := subset_of(subset.parent)) is None:
        return None
    return replace(base, whole=base.whole[subset.key])


def is_same_mask(first: Value, second: Value) -> bool:
    """Whether two masks are surely equal, as when ``w > 0`` is written twice."""
    while first is not second:
        if not isinstance(first, Tracer) or not isinstance(second, Tracer):
            return _are_equal_constants(first, second)
        if first.interpreter is not second.interpreter:
            return False
        if isinstance(first, StageTracer):
            nodes = first.interpreter.nodes[-_NODES_COMPARED:]  # type: ignore[attr-defined]
            return _are_computed_alike(first.var, second.var, nodes)  # type: ignore[attr-defined]
        first, second = first.below(), second.below()
    return first is not None


def _are_equal_constants(x: Any, y: Any) -> bool:
    if not isinstance(x, np.ndarray | np.generic) or not isinstance(y, np.ndarray | np.generic):
        return False
    return x is y or (x.shape == y.shape and x.dtype == y.dtype and x.tobytes() == y.tobytes())


def _are_computed_alike(first: Var, second: Var, nodes: list[Node]) -> bool:
    """Whether the same operators make both variables from the same operands."""
    producers = {node.results[0]: node for node in nodes if not node.is_call}
    pending, seen = [(first, second)], set()
    while pending:
        x, y = pair = pending.pop()
        if x is y or pair in seen or _are_equal_constants(x.constant, y.constant):
            continue
        seen.add(pair)
        a, b = producers.get(x), producers.get(y)
        if not (a and b and (a.op, a.params, len(a.operands)) == (b.op, b.params, len(b.operands))):
            return False
        pending += zip(a.operands, b.operands, strict=True)
    return True

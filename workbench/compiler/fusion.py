"""Groups maps and folds into kernels that keep what lies between them in registers.

Fusing changes no bit, but for those of a NaN. Each element goes through the same operations, each
rounded as before, and a fold joins a group only if that adds its terms in the same order.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.compiler.costs import is_cheap
from workbench.compiler.loops import LANES, common_loops, split, vector_axis
from workbench.compiler.program import (
    Buffer,
    Item,
    Step,
    View,
    count_uses,
    every_item,
    private_buffers,
    rewritten,
)
from workbench.core.values import Shape

#: A step of up to this many elements is unrolled into scalar code. The second is for a cheap step.
_TINY, _TINY_CHEAP = 4, 32
#: Limits that keep a kernel quick to compile.
_MAX_STEPS, _MAX_SCALARS = 64, 600
#: How many of the newest groups a step tries, besides that of its first reader.
_NEIGHBOURS = 4
_LONG_RUN = 1000
#: Beyond so many kinds of group in a plan, only those that come so often get a kernel.
_MOST_KINDS, _RECURRING = 250, 4
#: Says whether one kernel with these loops can make the folds that have these results.
FoldsFit = Callable[[Sequence[View], Shape], bool]


@dataclass(eq=False)
class Group:
    """Steps that run as one kernel."""

    #: The loops, into which the views of all steps are split. With None there are no loops: each
    #: step is unrolled, element by element.
    shape: Shape | None
    steps: list[Step] = field(default_factory=list)
    #: The buffers that nothing else uses, which therefore need no memory.
    private: set[Buffer] = field(default_factory=set)
    #: The steps as they were before they were grouped.
    parts: Sequence[Step] = ()
    bodies = ()

    @property
    def views(self) -> tuple[View, ...]:
        return tuple(v for step in self.steps for v in step.views if v.buffer not in self.private)


class Hazards:
    """Tells how late a step may run, to a pass that groups steps from the last to the first.

    Groups are numbered in that order too, so a higher number runs earlier.
    """

    def __init__(self) -> None:
        self._used: dict[Buffer, int] = {}
        self._written: dict[Buffer, int] = {}
        self._first = -1

    def latest(self, step: Step) -> int:
        """The latest group in which `step` may run, or -1 if no group so far depends on it.

        A group depends on a step if it uses what that writes, or overwrites what that reads. All
        depend on a guard, since they might fail on a path for which they were not traced.
        """
        if step.kind == "guard":
            return self._first
        overwritten = [self._written.get(view.buffer, -1) for view in step.views]
        return max(self._used.get(step.views[0].buffer, -1), *overwritten)

    def place(self, step: Step, group: int) -> None:
        """Record that `step` runs in this group."""
        self._first = max(self._first, group)
        for view in step.views:
            self._used[view.buffer] = max(group, self._used.get(view.buffer, -1))
        out = step.views[0].buffer
        self._written[out] = max(group, self._written.get(out, -1))


def reach(steps: Sequence[Step]) -> int:
    """Past how many groups a step of this run may be moved, to join its reader.

    In an unrolled loop a running sum would draw all its terms to the end, and keep their operands.
    """
    return len(steps) if len(steps) < _LONG_RUN else _NEIGHBOURS


def _is_tiny(step: Step) -> bool:
    size = math.prod(step.shape)
    return size <= _TINY or (size <= _TINY_CHEAP and max(step.shape) < LANES and is_cheap(step))


def _lanes(out: View) -> tuple[int, int] | None:
    """If a fold adds along its vectors: the length of that axis, and the size of the later axes."""
    axis = vector_axis(out.shape)
    if axis < 0 or out.strides[axis] or out.shape[axis] < LANES:
        return None
    return out.shape[axis], math.prod(out.shape[axis + 1 :])


def _keep_their_order(totals: Sequence[View], shape: Shape) -> bool:
    """Whether splitting the loops into `shape` keeps the order of each fold's terms."""
    return all(_lanes(total) == _lanes(split(total, shape)) for total in totals)


class _GroupBuilder:
    """A group while it is made. It grows from its last step to its first."""

    def __init__(self, step: Step, unrolls: bool, folds_fit: FoldsFit) -> None:
        self._folds_fit = folds_fit
        self.fusable = step.kind in ("map", "fold")
        self.shape = None if self.fusable and unrolls and _is_tiny(step) else step.shape
        self.steps: list[Step] = []
        self._scalars = 0
        self._views: dict[Buffer, list[View]] = {}
        self._written: set[Buffer] = set()
        self._folds: list[View] = []
        self.add(step)

    def add(self, step: Step) -> None:
        if self.shape is not None and self.steps:
            self.shape = common_loops(self.shape, step.shape)
        self.steps.append(step)
        self._scalars += math.prod(step.shape)
        for view in step.views:
            self._views.setdefault(view.buffer, []).append(view)
        self._written.add(step.views[0].buffer)
        if step.kind == "fold":
            self._folds.append(step.views[0])

    def shares_an_array(self, step: Step) -> bool:
        return any(x.buffer in self._views and x.distinct_size > 1 for x in step.views)

    def can_take(self, step: Step) -> bool:
        if not self.fusable or step.kind not in ("map", "fold"):
            return False
        if self.shape is None:
            return _is_tiny(step) and self._scalars < _MAX_SCALARS
        shape = common_loops(self.shape, step.shape)
        if shape is None or len(self.steps) >= _MAX_STEPS:
            return False
        out = step.views[0]
        folds = [*self._folds, out] if step.kind == "fold" else self._folds
        if not self._folds_fit(folds, shape):
            return False
        for view in step.views:
            if view.buffer is out.buffer or view.buffer in self._written:
                # What one step writes, the others may use only element for element.
                others = self._views.get(view.buffer, ())
                if others and any(total.buffer is view.buffer for total in folds):
                    return False
                if any(split(other, shape) != split(view, shape) for other in others):
                    return False
        return True

    def finished(self, uses: Counter[Buffer]) -> Item:
        steps, shape = self.steps[::-1], self.shape
        if not self.fusable:
            return steps[0]
        if shape is not None:
            steps = [s._replace(views=tuple(split(v, shape) for v in s.views)) for s in steps]
        return Group(shape, steps, private_buffers(steps, uses), self.steps[::-1])


def _grouped(
    steps: Sequence[Step], uses: Counter[Buffer], unrolls: bool, folds_fit: FoldsFit
) -> Iterable[Item]:
    """Group a run of steps, from the last to the first.

    Each joins the group of its first reader if it can, so that its result need not be stored.
    Else it joins a recent group that reads one of its arrays too, or starts a new one.
    """
    groups: list[_GroupBuilder] = []
    hazards = Hazards()
    for step in reversed(steps):
        latest = hazards.latest(step)
        if latest >= max(0, len(groups) - reach(steps)) and groups[latest].can_take(step):
            index = latest
        else:
            nearby = range(len(groups) - 1, max(latest, len(groups) - 1 - _NEIGHBOURS), -1)
            fitting = (
                i
                for i in nearby
                if (groups[i].shape is None or groups[i].shares_an_array(step))
                and groups[i].can_take(step)
            )
            index = next(fitting, len(groups))
        if index == len(groups):
            groups.append(_GroupBuilder(step, unrolls, folds_fit))
        else:
            groups[index].add(step)
        hazards.place(step, index)
    return (group.finished(uses) for group in reversed(groups))


def in_each_run(items: Sequence[Item], change: Callable[[Any], Iterable[Item]]) -> list[Item]:
    """Apply `change` to each run of consecutive steps, also in the bodies of other items."""
    result: list[Item] = []
    for are_steps, run in itertools.groupby(items, lambda item: type(item) is Step):
        if are_steps:
            result += change(list(run))
            continue
        result += [replace(x, bodies=[in_each_run(b, change) for b in x.bodies]) for x in run]
    return result


def fuse(
    items: Sequence[Item], unrolls: bool = True, folds_fit: FoldsFit = _keep_their_order
) -> list[Item]:
    """The items with every map and fold in a `Group`. `unrolls` allows groups without loops."""
    uses = count_uses(items)
    return in_each_run(items, lambda steps: _grouped(steps, uses, unrolls, folds_fit))


def without_rare_groups(items: Sequence[Item]) -> list[Item]:
    """The items, with the groups that seldom recur taken apart again, if there are very many.

    Each kind of group is compiled. A factorisation by rows has new shapes in each iteration.
    """

    def kind(group: Group) -> Hashable:
        return group.shape, *(step.scalar for step in group.steps)

    counts = Counter(kind(item) for item in every_item(items) if type(item) is Group)
    if len(counts) <= _MOST_KINDS:
        return list(items)
    common = {each for each, count in counts.most_common(_MOST_KINDS) if count >= _RECURRING}
    return rewritten(
        items, lambda x: x.parts if type(x) is Group and kind(x) not in common else [x]
    )

"""Loop tiling: runs many steps on one block of rows before the next, so that it stays in cache.

`in_blocks` first gathers steps that can share blocks into *regions*, and then makes each region a
`Blocks`, whose body is those steps for one block.

Blocks are independent, so threads share them. A *total*, the result of a sum over the rows, is made
in a few parts, each for a fixed run of blocks, and the parts are added afterwards. That changes
rounding, so it is chosen here, for both tiers, and does not depend on which thread runs a part.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from workbench.compiler.arena import aligned
from workbench.compiler.costs import cost
from workbench.compiler.cpu.processor import threads
from workbench.compiler.emitter import COPY, SUM, constant
from workbench.compiler.fusion import Hazards, in_each_run, reach
from workbench.compiler.loops import LANES, merged
from workbench.compiler.program import NESTS, Buffer, Item, Step, View, count_uses, private_buffers
from workbench.core.values import Shape

#: Nanoseconds of work from which threads pay. `benchmarks/threads.py` measures it.
WORTH_THREADS = 15_000
#: A step with fewer elements, or a routine of fewer nanoseconds, starts no region but may join one.
_LARGE = 2048
#: The bytes that a block's largest array should have.
_BLOCK_BYTES = 16 * 1024
#: Arrays of this many bytes in all stay in cache without blocks.
_IN_CACHE = 384 * 1024
#: A product reads its other operand once for each block, so a block needs this many of its rows.
#: The second is for an operand that is not in cache.
_PRODUCT_ROWS, _PRODUCT_ROWS_UNCACHED = 32, 64
#: A sum over the rows is made in parts only if its result has no more elements than this.
_MAX_TOTAL_SIZE = 2**15
#: How many of the newest regions a step tries, besides that of its first reader.
_NEIGHBOURS = 4
_LONG_STRETCH, _LAST_MAPS = 1000, 50


class Slice(NamedTuple):
    """An array that a body gets from outside. Its start moves by these bytes per block and task."""

    start: View
    per_block: int
    per_task: int


@dataclass(eq=False)
class Blocks:
    """Runs a body `count` times. Its external buffers are the `slices`, by position."""

    count: int
    #: The number of tasks, each a run of consecutive blocks, and whether threads share them.
    tasks: int
    threaded: bool
    slices: list[Slice]
    #: The steps for a block, and for the last one if that is shorter.
    bodies: list[list[Item]]
    #: The nanoseconds for all blocks.
    cost: float

    @property
    def views(self) -> tuple[View, ...]:
        return tuple(each.start for each in self.slices)


def _is_outermost(view: View, axis: int) -> bool:
    """Whether stepping along `axis` cuts the view's whole buffer into equal consecutive pieces."""
    stride = view.strides[axis]
    if view.shape[axis] * stride * view.dtype.itemsize != view.buffer.nbytes:
        return False
    low, high = _extent(view.shape, view.strides, axis)
    return view.offset + low >= 0 and view.offset + high < stride


@functools.lru_cache(maxsize=4096)
def _extent(shape: Shape, strides: Shape, without: int) -> tuple[int, int]:
    """The lowest and the highest offset that the axes reach, leaving one out."""
    ends = [(shape[i] - 1) * step for i, step in enumerate(strides) if i != without]
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)


def is_cut_along_depth(shape: Shape, depth: int, over_rows: bool = True) -> bool:
    """For a product's result. `over_rows` says that both operands have the depth outermost."""
    is_deep = depth > 8 * shape[0] or (over_rows and 2 * depth >= shape[0])
    return is_deep and math.prod(shape) <= _MAX_TOTAL_SIZE and depth >= 2 * _PRODUCT_ROWS


def _axis(step: Step) -> int | None:
    """The axis along which a step is cut into blocks, if it can be."""
    if step.routine:
        return 0 if step.routine.least and step.shape[0] > 1 else None
    if step.kind not in NESTS or not step.shape:
        return None
    out, shape = step.views[0], step.shape
    is_whole = out.distinct_size * out.dtype.itemsize == out.buffer.nbytes
    can_total = is_whole and out.distinct_size <= _MAX_TOTAL_SIZE
    if step.kind == "product" and len(shape) == 3:
        # A long depth is cut, as in a weight's gradient, which sums over the examples.
        rows, columns, depth = shape
        over_rows = all(_is_outermost(view, 2) for view in step.views[1:])
        if step.arguments:  # Its right operand is packed.
            return 0
        if is_whole and is_cut_along_depth((rows, columns), depth, over_rows):
            return 2
        return 1 if rows < _PRODUCT_ROWS < columns else 0
    # A sum over the first axis is cut along it only if the rows far outweigh the total's parts.
    if out.strides[0] or (is_whole and shape[0] >= (LANES if can_total else 8 * LANES)):
        return 0
    return next((axis for axis, stride in enumerate(out.strides) if stride), 0)


def _is_large(step: Step) -> bool:
    if step.routine:
        return cost(step) >= _LARGE
    return step.kind in NESTS and math.prod(step.shape) >= _LARGE


def _accesses(step: Step, axis: int) -> Iterator[tuple[Buffer, Hashable]]:
    """How a block accesses each buffer: by its own rows, by another pattern, whole, or as a total.

    Steps can share a region only if they access each written buffer in one way.
    """
    for index, view in enumerate(step.views):
        if _is_outermost(view, axis):
            yield view.buffer, "rows"
        elif view.strides[axis]:
            yield view.buffer, (view, axis)
        else:
            yield view.buffer, "whole" if index else ("total", step.scalar or SUM)


@dataclass(eq=False)
class _Region:
    """Steps that run block by block. It grows from its last step to its first."""

    #: The greatest common divisor of the lengths along which its steps are cut.
    rows: int = 0
    #: Each with the axis along which it is cut.
    steps: list[tuple[Step, int]] = field(default_factory=list)
    #: The steps that run just before it.
    before: list[Step] = field(default_factory=list)
    accesses: dict[Buffer, set[Hashable]] = field(default_factory=dict)
    written: set[Buffer] = field(default_factory=set)
    #: The totals that one of its steps initialises, rather than adds to.
    initialised: set[Buffer] = field(default_factory=set)

    def can_take(self, step: Step, axis: int, is_read: bool) -> bool:
        """`is_read` says that the region reads the step's result, so that joining gains more."""
        size, out = step.shape[axis], step.views[0].buffer
        shared, least = math.gcd(self.rows, size), min(self.rows, size)
        if not self.rows or shared < (min(least, 2 * LANES) if is_read else least):
            return False
        if shared < min(self.rows, LANES) and cost(step) < WORTH_THREADS:
            return False
        return out not in self.initialised and all(
            self.accesses.get(buffer, {access}) == {access}
            for buffer, access in _accesses(step, axis)
            if buffer is out or buffer in self.written
        )

    def reads_whole(self, step: Step) -> bool:
        return "whole" in self.accesses.get(step.views[0].buffer, ())

    def shares_rows(self, step: Step) -> bool:
        return any("rows" in self.accesses.get(view.buffer, ()) for view in step.views)

    def add(self, step: Step, axis: int) -> None:
        out = step.views[0]
        self.rows = math.gcd(self.rows, step.shape[axis])
        self.steps.append((step, axis))
        for buffer, access in _accesses(step, axis):
            self.accesses.setdefault(buffer, set()).add(access)
        self.written.add(out.buffer)
        if not out.strides[axis] and not step.accumulates:
            self.initialised.add(out.buffer)


def _region_for(
    step: Step, axis: int, regions: list[_Region], latest: int, reach: int
) -> int | None:
    """The region for a step to join, if any. One past the last means a new one.

    `latest` is the number, among the hazards, of the first steps that must run after it.
    """
    is_read = latest >= 0 and not latest % 2 and len(regions) - latest // 2 <= reach
    if is_read and regions[latest // 2].can_take(step, axis, is_read):
        return latest // 2
    if not _is_large(step):
        return None
    # A cheap step whose result a region reads whole, such as a weight's transpose, runs before it.
    if is_read and cost(step) < WORTH_THREADS / 2 and regions[latest // 2].reads_whole(step):
        return None
    nearby = range(max(-(-latest // 2), len(regions) - _NEIGHBOURS), len(regions))
    fitting = [i for i in nearby if regions[i].can_take(step, axis, False)]
    return max(fitting, key=lambda i: (regions[i].shares_rows(step), i), default=len(regions))


def _regions(steps: Sequence[Step]) -> list[_Region]:
    """Gather steps into regions, from the last step to the first.

    Among the hazards, region i has the number 2 i, and the steps just before it 2 i + 1.
    """
    regions, hazards, far = [_Region()], Hazards(), reach(steps) + 1
    for step in reversed(steps):
        latest, axis = hazards.latest(step), _axis(step)
        if axis is None or (index := _region_for(step, axis, regions, latest, far)) is None:
            index = max(latest // 2, len(regions) - _NEIGHBOURS, 0)
            regions[index].before.append(step)
            hazards.place(step, 2 * index + 1)
            continue
        if index == len(regions):
            regions.append(_Region())
        regions[index].add(step, axis)
        hazards.place(step, 2 * index)
    return regions[::-1]


def _block_rows(steps: Sequence[tuple[Step, int]], rows: int, threaded: bool) -> int:
    """How many rows go in a block."""
    # The most bytes in a row, the fewest rows that suit the products, and the rows in a vector.
    widest, least, unit = 1.0, 1.0, 1
    for step, axis in steps:
        per_row = step.shape[axis] // rows
        moving = [view for view in step.views if view.strides[axis]]
        widest = max(
            widest, *(view.distinct_size * view.dtype.itemsize / rows for view in moving), 1
        )
        if step.routine:
            least = max(least, step.routine.least / per_row)
            unit = math.lcm(unit, step.routine.least) if step.routine.is_fixed else unit
        elif step.kind == "product" and axis >= len(step.shape) - 3:
            shared = sum(
                v.distinct_size * v.dtype.itemsize for v in step.views if not v.strides[axis]
            )
            wanted = _PRODUCT_ROWS_UNCACHED if shared > _IN_CACHE // 2 else _PRODUCT_ROWS
            least = max(least, wanted / per_row)
        elif all(size < LANES for size in step.shape[axis + 1 :]):
            unit = max(unit, LANES // math.gcd(per_row, LANES))  # The vectors run along the rows.
    workers = threads() if threaded else 1
    target = min(max(_BLOCK_BYTES / widest, least, 1), math.ceil(rows / workers))

    def waste(size: int) -> float:
        """Penalises missing the target, a shorter last block, part of a vector, idle threads."""
        count = -(-rows // size)
        idle = -count % workers / count
        miss = abs(math.log(size / target))
        return miss + 0.6 * bool(rows % size) + 0.2 * bool(size % unit) + 2 * idle

    counts = range(max(1, int(rows / target / 1.6)), int(rows / target * 1.6) + 2)
    if len(counts) > 256:  # Any size then leaves little over.
        return max(unit, int(target) // unit * unit)
    return min({-(-rows // count) for count in counts}, key=lambda size: (waste(size), size))


class _BlocksBuilder:
    """Makes the `Blocks` of a region, with the steps that start and finish its totals."""

    def __init__(self, region: _Region, uses: Counter[Buffer]) -> None:
        self.steps, self.rows = region.steps[::-1], region.rows
        self.initialised = region.initialised
        private = private_buffers((step for step, _ in self.steps), uses)
        #: The buffers that need memory for just one block, since nothing else reads them.
        self.local = {buffer for buffer in private if region.accesses[buffer] == {"rows"}}
        self.slices: list[Slice] = []
        self._outside: dict[tuple[Buffer, int], Buffer] = {}
        self._parts: dict[Buffer, View] = {}

    def items(self) -> list[Item]:
        work = sum(cost(step) for step, _ in self.steps)
        threaded = threads() > 1 and work >= WORTH_THREADS
        touched = {v.buffer for step, axis in self.steps for v in step.views if v.strides[axis]}
        is_cached = sum(buffer.nbytes for buffer in touched) <= _IN_CACHE
        is_cached |= len(self.steps) == 1 and self.steps[0][0].kind != "product"
        if is_cached and not threaded:
            size = self.rows
        else:
            size = _block_rows(self.steps, self.rows, threaded)
        if size >= self.rows:
            return [step for step, _ in self.steps]
        count = -(-self.rows // size)
        totals = {s.views[0].buffer: s for s, axis in self.steps if not s.views[0].strides[axis]}
        # Each task has its own part of a total, which must be filled and added up.
        is_large = any(buffer.nbytes > _IN_CACHE // 2 for buffer in totals)
        most = threads() if is_large else max(4, threads()) if totals else 4 * threads()
        tasks = min(count, most) if threaded else 1
        before, after = [], []
        for buffer, step in totals.items():
            start, finish = self._total(buffer, step, tasks)
            before += start
            after += finish
        sizes = [size, self.rows % size] if self.rows % size else [size]
        bodies: list[list[Item]] = [list(self._body(size, each)) for each in sizes]
        return [*before, Blocks(count, tasks, threaded, self.slices, bodies, work), *after]

    def _total(self, buffer: Buffer, step: Step, tasks: int) -> tuple[list[Step], list[Step]]:
        """The steps that initialise a total's parts, one for each task, and that add them up."""
        dtype, scalar = step.views[0].dtype, step.scalar or SUM
        size, spacing = buffer.nbytes // dtype.itemsize, aligned(buffer.nbytes) // dtype.itemsize
        whole, parts = View(buffer, dtype, (size,), (1,)), View.new((tasks * spacing,), dtype)
        self._parts[buffer] = parts

        def nest(kind: str, scalar: object, *views: View) -> Step:
            order = range(len(views[0].shape))
            return Step(kind, merged(views, order), scalar, kind == "fold", node=step.node)

        def fill(view: View) -> Step:
            start = constant(scalar.start(dtype))
            return nest("map", COPY, view, start.restrided(view.shape, 0, (0,)))

        out = whole.restrided((tasks, size), 0, (0, 1))
        add = nest("fold", scalar, out, parts.restrided((tasks, size), 0, (spacing, 1)))
        return [fill(parts)], [fill(whole), add] if buffer in self.initialised else [add]

    def _body(self, size: int, rows: int) -> Iterable[Step]:
        """The steps for `rows` rows, where a whole block has `size`."""
        own = {buffer: Buffer(buffer.nbytes // self.rows * rows) for buffer in self.local}
        for step, axis in self.steps:
            per_row, views = step.shape[axis] // self.rows, []
            for view in step.views:
                if view.buffer.is_workspace:
                    own[view.buffer] = replace(view.buffer)
                moves = size * per_row * view.strides[axis] * view.dtype.itemsize
                buffer = own.get(view.buffer) or self._slice(view, moves)
                shape = (*view.shape[:axis], per_row * rows, *view.shape[axis + 1 :])
                views.append(View(buffer, view.dtype, shape, view.strides, view.offset))
            if shape[axis] == 1 and not step.routine and (step.kind != "product" or len(shape) > 3):
                views = [
                    view.with_axes(i for i in range(len(shape)) if i != axis) for view in views
                ]
            is_total = not step.views[0].strides[axis]
            yield step._replace(views=tuple(views), accumulates=step.accumulates or is_total)

    def _slice(self, view: View, moves: int) -> Buffer:
        """The body's buffer for an outside array, which moves by this many bytes per block."""
        if (view.buffer, moves) not in self._outside:
            parts = self._parts.get(view.buffer)
            start = parts or View(view.buffer, view.dtype, (), ())
            self._outside[view.buffer, moves] = Buffer(0, external=len(self.slices))
            self.slices.append(Slice(start, moves, aligned(view.buffer.nbytes) if parts else 0))
        return self._outside[view.buffer, moves]


def in_blocks(items: Sequence[Item], is_first_tier: bool = False) -> list[Item]:
    """The items, with `Blocks` for the runs of steps that gain by it.

    The first tier leaves out the long stretches of maps in an unrolled loop. They take longer to
    cut into blocks than to run, and blocks change none of their bits.
    """
    uses = count_uses(items)

    def cut(steps: Sequence[Step]) -> Iterator[Item]:
        if not any(map(_is_large, steps)):
            yield from steps
            return
        for region in _regions(steps):
            yield from reversed(region.before)
            if region.steps:
                yield from _BlocksBuilder(region, uses).items()

    def by_stretches(steps: Sequence[Step]) -> Iterator[Item]:
        done = 0
        for start, stop in long_stretches(steps):
            yield from cut(steps[done:start])
            yield from steps[start:stop] if is_first_tier else cut(steps[start:stop])
            done = stop
        yield from cut(steps[done:])

    return in_each_run(items, by_stretches)


def long_stretches(items: Sequence[Item]) -> Iterator[tuple[int, int]]:
    """Where very many maps follow each other. The last few may have to share blocks with a sum."""
    position = 0
    for are_maps, run in itertools.groupby(items, lambda x: type(x) is Step and x.kind == "map"):
        length = len(list(run))
        if are_maps and length >= _LONG_STRETCH:
            yield position, position + length - _LAST_MAPS
        position += length

"""Writes a group of maps and folds as the Python source of one kernel.

Without folds, a thread does all the steps for one element at a time. With them, each element of
a result is a *total*. Some threads of a block, its *lanes*, share its terms, and then add up their
parts in a tree in shared memory.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.compiler.cuda.launch import Launch, offset_of_first
from workbench.compiler.cuda.runtime import THREADS, Kernel
from workbench.compiler.cuda.scalars import Scalars, literal, type_name
from workbench.compiler.fusion import Group
from workbench.compiler.loops import split
from workbench.compiler.program import Step, View, dense_strides
from workbench.core.values import Shape

_WARP = 32
#: A total of up to this many terms is one thread's work, and no lane gets fewer than the second.
_SERIAL, _MIN_TERMS = 32, 4
#: About as many threads as a large GPU runs at once. Long totals are cut up until there are.
_ENOUGH_THREADS, _MAX_PARTS = 2**17, 256


def have_same_axes(totals: Sequence[View], shape: Shape) -> bool:
    """Whether folds can share a kernel: they must all run along the same axes."""
    return len({tuple(map(bool, split(total, shape).strides)) for total in totals}) <= 1


def _indented(lines: Iterable[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


class _Counter(NamedTuple):
    """A variable that counts through some of the axes, in C order."""

    name: str
    axes: list[int]
    sizes: Shape

    def terms(self, view: View) -> list[str]:
        """The terms that it adds to the index of an element of `view`."""
        runs: list[list[int]] = []  # Axes that the view walks as one: size, divisor and stride.
        for axis, size, divisor in zip(
            self.axes, self.sizes, dense_strides(self.sizes), strict=True
        ):
            if runs and runs[-1][2] == size * view.strides[axis]:
                size *= runs.pop()[0]
            runs.append([size, divisor, view.strides[axis]])
        return [
            self.name
            + (f" // {divisor}" if divisor != 1 else "")
            + (f" % {size}" if place else "")
            + (f" * {stride}" if stride != 1 else "")
            for place, (size, divisor, stride) in enumerate(runs)
            if stride
        ]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class _KernelWriter:
    def __init__(self, group: Group) -> None:
        self.group, self.scalars = group, Scalars()
        self.folds = [step for step in group.steps if step.kind == "fold"]
        shape = group.steps[0].shape
        along = [
            i for i in range(len(shape)) if self.folds and not self.folds[0].views[0].strides[i]
        ]
        kept = [i for i in range(len(shape)) if i not in along]
        # `i` counts the elements or the totals, and `j` the terms of a total.
        self.outer = _Counter("i", kept, tuple(shape[i] for i in kept))
        self.inner = _Counter("j", along, tuple(shape[i] for i in along))
        self.count, self.terms = math.prod(self.outer.sizes), math.prod(self.inner.sizes)
        #: Neighbouring threads must read neighbouring elements, be those terms or totals.
        self.along_last = len(shape) - 1 in along
        self._pointers: dict[View, str] = {}

    def element(self, view: View) -> str:
        pointer = self._pointers.setdefault(view, f"array{len(self._pointers)}")
        start = [str(back)] if (back := offset_of_first(view)) else []
        terms = [*start, *self.outer.terms(view), *self.inner.terms(view)]
        return f"{pointer}[{' + '.join(terms) or 0}]"

    def statements(self) -> list[str]:
        """All the steps, for one element."""
        lines: list[str] = []
        values: dict[View, str] = {}

        def value(view: View) -> str:
            if (fixed := view.buffer.constant) is not None and view.distinct_size == 1:
                return literal(fixed.flat[view.offset])
            if view not in values:
                values[view] = f"v{len(lines)}"
                read = "np.bool_({})" if view.dtype.kind == "b" else "{}"  # It is stored as a byte.
                lines.append(f"{values[view]} = {read.format(self.element(view))}")
            return values[view]

        stores = {}
        for step in self.group.steps:
            out, names = step.views[0], list(map(value, step.views[1:]))
            if step.kind == "fold":
                lines.append(self._folded(self.folds.index(step), *names))
                continue
            operands = dict(zip("xyz", names, strict=False))
            code = self.scalars.expression(step.scalar, step.views[-1].dtype, lines, **operands)
            # Numba widens integers, and only float arithmetic is sure to keep its dtype.
            if out.dtype.kind != "f" or out.dtype != step.views[-1].dtype or step.scalar.function:
                code = f"{type_name(out.dtype)}({code})"
            values[out] = f"v{len(lines)}"
            name = step.node.op.name if step.node else ""
            lines.append(f"{values[out]} = {code}" + (f"  # {name}" if name.isidentifier() else ""))
            if out.buffer not in self.group.private:
                stores[out] = values[out]
        return lines + [f"{self.element(out)} = {name}" for out, name in stores.items()]

    def _folded(self, number: int, term: str) -> str:
        """The statement that takes a term into the total of the fold with this number."""
        step, total = self.folds[number], f"total{number}"
        dtype = step.views[0].dtype
        code = self.scalars.expression(step.scalar, dtype, total=total, x=term)
        return f"{total} = " + (code if dtype.kind == "f" else f"{type_name(dtype)}({code})")

    def _starts(self) -> list[str]:
        return [
            f"total{n} = {literal(step.scalar.start(step.views[0].dtype))}"
            for n, step in enumerate(self.folds)
        ]

    def _stores(self, partial: Sequence[View]) -> list[str]:
        if not partial:
            return [f"{self.element(s.views[0])} = total{n}" for n, s in enumerate(self.folds)]
        self._pointers |= {view: f"parts{n}" for n, view in enumerate(partial)}
        return [f"parts{n}[task] = total{n}" for n in range(len(partial))]

    def _launch(self, body: list[str], work: int) -> Launch:
        parts = [f"@device_function\n{code}" for code in self.scalars.definitions.values()]
        head = f"def kernel({', '.join(self._pointers.values())}):"
        source = "\n\n\n".join([*parts, "\n".join([head, *_indented(body)])]) + "\n"
        dtypes = tuple(view.dtype for view in self._pointers)
        kernel = Kernel(source, dtypes, tuple(self.scalars.functions.items()))
        return Launch(self.group.steps, kernel, tuple(self._pointers), work)

    def by_threads(self) -> Launch:
        """The kernel in which one thread computes a whole element or total."""
        lines = self.statements()
        if self.folds:
            loop = [f"for j in range({self.terms}):", *_indented(lines)]
            lines = [*self._starts(), *loop, *self._stores([])]
        loop = [f"for i in range(cuda.grid(1), {self.count}, cuda.gridsize(1)):", *_indented(lines)]
        return self._launch(loop, self.count)

    def by_lanes(self, lanes: int, parts: int, partial: Sequence[View]) -> Launch:
        """The kernel in which `lanes` threads share a task, which is one of a total's `parts`.

        If there are several parts, they go into `partial`, for a second kernel to add up.
        """
        tasks, numbers = self.count * parts, range(len(self.folds))
        if self.along_last:
            places, other = "lane, slot = thread % lanes, thread // lanes", "thread + half"
        else:
            places, other = "lane, slot = thread // width, thread % width", "thread + half * width"
        if parts == 1:
            which, terms = "i = task", f"lane, {self.terms}, lanes"
        else:
            which = f"i, part = task % {self.count}, task // {self.count}"
            terms = f"part * lanes + lane, {self.terms}, {parts} * lanes"
        sharing = [f"shared{n}[thread] = total{n}" for n in numbers]
        adding = [self._folded(n, f"shared{n}[{other}]") for n in numbers]
        task = [
            "task = first + slot",
            which,
            *self._starts(),
            f"if task < {tasks}:",
            *_indented([f"for j in range({terms}):", *_indented(self.statements())]),
            *sharing,
            "cuda.syncthreads()",
            "half = lanes // 2",
            "while half:",
            *_indented(["if lane < half:", *_indented(adding + sharing)]),
            *_indented(["cuda.syncthreads()", "half //= 2"]),
            f"if lane == 0 and task < {tasks}:",
            *_indented(self._stores(partial)),
        ]
        body = [
            *(
                f"shared{n} = cuda.shared.array({THREADS}, {type_name(step.views[0].dtype)})"
                for n, step in enumerate(self.folds)
            ),
            f"thread, lanes = cuda.threadIdx.x, min(cuda.blockDim.x, {lanes})",
            "width = cuda.blockDim.x // lanes",
            places,
            f"for first in range(cuda.blockIdx.x * width, {tasks}, cuda.gridDim.x * width):",
            *_indented(task),
        ]
        return self._launch(body, tasks * lanes)


def launches(group: Group) -> list[Launch]:
    """The group's kernel, and a second one if long totals are made in parts."""
    writer = _KernelWriter(group)
    count, terms, along_last = writer.count, writer.terms, writer.along_last
    if terms <= _SERIAL or (count >= _ENOUGH_THREADS and not along_last):
        return [writer.by_threads()]
    lanes = THREADS if along_last else THREADS // min(_WARP, _power_of_two(count))
    lanes = min(lanes, _power_of_two(terms // _MIN_TERMS))
    parts = min(terms // (lanes * _SERIAL), _ENOUGH_THREADS // (count * lanes), _MAX_PARTS)
    if parts <= 1:
        return [writer.by_lanes(lanes, 1, [])]
    shape, partial, rest = (parts, *writer.outer.sizes), [], []
    for step in writer.folds:
        out = step.views[0].with_axes(writer.outer.axes)
        partial.append(View.new(shape, out.dtype))
        views = (out.restrided(shape, 0, (0, *out.strides)), partial[-1])
        rest.append(Step("fold", views, step.scalar, node=step.node))
    return [writer.by_lanes(lanes, parts, partial), *launches(Group(shape, rest))]

"""What became of one call of a jitted function, as data for `wb.viz.compiled`.

It works on a copy of the function's traces and on tables of its own, so it changes neither.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.assumptions import AssumingPlan
from workbench.compiler.branches import GuardFailed
from workbench.compiler.cpu import abi, library
from workbench.compiler.cpu.blocks import Blocks
from workbench.compiler.cpu.executable import Executable
from workbench.compiler.cpu.ir import WORD, Code
from workbench.compiler.cpu.processor import threads
from workbench.compiler.cpu.table import Row, Table
from workbench.compiler.cpu.tape import Tape
from workbench.compiler.emitter import COPY
from workbench.compiler.fusion import Group, fuse
from workbench.compiler.jit import Jitted
from workbench.compiler.loops import loop_order
from workbench.compiler.passes import add_product
from workbench.compiler.program import Branch, Loop, Step
from workbench.compiler.recompute import recompute_cheap_steps
from workbench.compiler.report_plan import find_plan, listed_paths
from workbench.compiler.report_routines import routine_how, routine_shape
from workbench.compiler.report_sections import sections
from workbench.compiler.report_words import Names, Writer, sizes_text
from workbench.compiler.signature import Arguments
from workbench.core.graph import Graph
from workbench.core.node import Node
from workbench.core.op import Restride
from workbench.ops.linalg import matmul

#: A plan with more kernels is neither compiled nor timed.
MOST_TIMED = 1000
_MOST_RUNS, _SECONDS = 50, 0.2
_CALLED = {
    "python": ("Python", "It has no kernel: the plan returns to Python, and NumPy does it."),
    "host": ("on the host", "It has no GPU kernel: its operands are copied to the host."),
    "library": ("library", "A library's routine does it."),
}
_TAPE = "A tape: one compiled loop interprets these small operators, so none has a kernel compiled."
_CHECK = (
    "sum_to_check adds up a derivative, from 0. If that is not finite, the call goes to a more "
    "careful plan."
)
#: The loops, branches and blocks around a kernel, outermost first: an identity and a heading.
_Within = tuple[tuple[Any, str], ...]


@dataclass(eq=False)
class Kernel:
    steps: Sequence[Step]
    within: _Within
    #: Its loops, or who does the work, in a few words.
    shape: str
    how: str
    in_registers: list[str]
    #: What gives its code, by language.
    code: Mapping[str, Callable[[], str]]
    rows: list[tuple[Table, Row]] = field(default_factory=list)
    seconds: float | None = None
    #: A tape has no steps. These are the operators that it computes.
    taped: Sequence[Node] = ()

    def readable(self) -> str:
        """Its code in the first of the languages."""
        return next(iter(self.code.values()))()


class Report:
    def __init__(
        self,
        jitted: Jitted,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        renamed: Mapping[str, str] = {},
    ) -> None:
        """`renamed` has other names for some of the arguments' leaves."""
        arguments = Arguments(jitted._f, args, kwargs, jitted._static, jitted._device)
        found = find_plan(jitted, arguments)
        #: Why each trace was made, and whether the last was made for this report alone.
        self.reasons, self.is_new, entry = found.reasons, found.is_new, found.entry
        #: If the function branches: its paths, which of them these arguments take, and notes.
        self.paths, self.taken, self.path_notes = listed_paths(found)
        plan, self.names = entry.plan, Names([renamed.get(x, x) for x in arguments.names()])
        #: Whether the last output is no result, but the sum that checks the derivatives.
        self.has_check = isinstance(plan, AssumingPlan)
        self.sections = sections(plan.graph, plan.program.graphs[0], self.names)
        self._writer, self._graphs = Writer(plan.program, self.names), plan.program.graphs
        self.device, self._stands_for = jitted._device, plan.program.stands_for
        #: The kernels that run here, and those that any machine has before it cuts out blocks.
        self.kernels: list[Kernel]
        self.portable: list[Kernel]
        if self.device != "cpu":
            self.kernels = self.portable = list(self._on_gpu(plan.steps))
            return
        externals = plan.program.arguments + len(plan.program.results)
        self._writer.meet(steps := recompute_cheap_steps(plan.program.steps))
        self.kernels = self.portable = list(self._of_table(Table(fuse(steps), externals)))
        if len(self.portable) > MOST_TIMED:
            return
        self._writer.meet(plan.steps)
        self.kernels = list(self._of_table(table := plan.fused_table()))
        if len(self.kernels) <= MOST_TIMED:
            results = [np.empty(view.shape, view.dtype) for view in plan.program.results]
            # A condition may be so close that the plan rounds it otherwise than the trace did.
            with contextlib.suppress(GuardFailed):
                _time(table, self.kernels, (*arguments.values, *results))

    def value_of(self, node: Node) -> int:
        """The number of the value in the simplified graphs that a step's node works on."""
        return self.names.number(self._stands_for.get(node, node).results[0])

    def _of_table(self, table: Table, within: _Within = ()) -> Iterator[Kernel]:
        #: The open loops and branches, each with the row at which it ends, if that is known.
        opened: list[tuple[Any, str, int | None]] = []
        for _, alike in itertools.groupby(enumerate(table.rows), lambda each: id(each[1].item)):
            places, rows = zip(*alike, strict=True)
            opened = [each for each in opened if each[2] is None or each[2] > places[0]]
            around = (*within, *(each[:2] for each in opened))
            item = rows[0].item
            if type(item) is Blocks:
                yield from self._of_blocks(item, rows[0].bodies, around)
            elif type(item) is Tape:
                yield self._of_tape(item, table, rows[0], around)
            elif type(item) is Branch or (type(item) is Loop and not rows[0].is_fused):
                for row in rows:
                    if not opened or opened[-1][0] is not item:
                        opened.append((item, self._writer.heading(item), None))
                    elif type(item) is Loop:
                        opened.pop()
                    else:
                        opened[-1] = (item, "else", row.target)
            else:
                yield self._kernel(item, table, rows, around)

    def _of_blocks(self, blocks: Blocks, bodies: list[Table], within: _Within) -> Iterator[Kernel]:
        used = min(threads(), blocks.tasks) if blocks.threaded else 1
        heading = f"{blocks.count:,} blocks, on {used} thread{'s' * (used > 1)}"
        kernels = list(self._of_table(bodies[0], (*within, (blocks, heading))))
        yield from kernels
        for body in bodies[1:]:
            last = list(self._of_table(body, (*within, (blocks, "the last block, a shorter one"))))
            if list(map(_work, last)) != list(map(_work, kernels)):
                yield from last
                continue
            for kernel, shorter in zip(kernels, last, strict=True):
                kernel.rows += shorter.rows

    @functools.cached_property
    def _places(self) -> dict[Node, tuple[Graph, int]]:
        return {node: (graph, i) for graph in self._graphs for i, node in enumerate(graph.nodes)}

    def _of_tape(self, tape: Tape, table: Table, row: Row, within: _Within) -> Kernel:
        nodes: Sequence[Node] = ()
        if tape.first_node in self._places:
            graph, start = self._places[tape.first_node]
            while start and isinstance(getattr(graph.nodes[start - 1].op, "kernel", 0), Restride):
                start -= 1  # The views that it starts from need no instruction.
            other, end = self._places.get(tape.next_node, (None, 0))  # type: ignore[arg-type]
            nodes = graph.nodes[start : max(end, start + 1) if other is graph else None]
        interpreter: Any = row.kernel
        code = {"LLVM": lambda: library.assembly(interpreter)}
        shape = f"{tape.instructions:,} instruction{'s' * (tape.instructions != 1)}"
        return Kernel((), within, shape, _TAPE, [], code, [(table, row)], taped=nodes)

    def _kernel(self, item: Any, table: Table, rows: Sequence[Row], within: _Within) -> Kernel:
        writer, first, scan = self._writer, rows[0].kernel, None
        if type(item) is Loop:
            scan, item = item, item.bodies[0][0]
        elif type(item) is Step and item.kind in ("map", "fold"):
            item = Group(item.shape, [item])
        write: Callable[[Any], list[str]] = writer.group
        if type(item) is not Group:
            write = writer.product if item.kind in ("product", "blas") else writer.call

        def loops() -> str:
            head = [f"{writer.heading(scan)}:"] if scan else []
            return "\n".join(head + ["    " * len(head) + line for line in write(item)])

        code = {"call" if write == writer.call else "loops": loops}
        if type(item) is Group or item.kind != "python":
            written: Any = [row.kernel for row in rows]
            code["LLVM"] = lambda: "\n".join(map(library.assembly, written))
        steps = getattr(item, "steps", [item])
        private = self._named(steps, getattr(item, "private", ()))
        shape, how = _description(scan or item, first)
        how = " ".join(dict.fromkeys([how, *filter(None, map(self._purpose, steps))]))
        return Kernel(steps, within, shape, how, private, code, [(table, row) for row in rows])

    def _purpose(self, step: Step) -> str:
        """What a step is for, where neither its name nor its code tells."""
        if (node := step.node) is None:
            return ""
        if whole := self._stands_for.get(node):
            return f"It is one of the steps of {whole.op.name}, for {self.names[whole.results[0]]}."
        if node.op is add_product and step.accumulates:
            held = self._writer.name(step.views[0].buffer)
            return f"It is added to {held} in place, which gives {self.names[node.results[0]]}."
        if node.op.name == "sum_to_check":
            return _CHECK
        is_copy = step.kind == "copy" or (step.scalar == COPY and step.views[1].distinct_size > 1)
        if node.op in (matmul, add_product) and is_copy:
            return "It lays out an operand as the matrix product reads it fastest."
        return ""

    def _named(self, steps: Sequence[Step], private: Any) -> list[str]:
        buffers = (step.views[0].buffer for step in steps)
        return list(dict.fromkeys(self._writer.name(x) for x in buffers if x in private))

    def _on_gpu(self, items: Sequence[Any], within: _Within = ()) -> Iterator[Kernel]:
        for item in items:
            if isinstance(item, Loop | Branch):
                headings = self._writer.heading(item), "else"
                for heading, body in zip(headings, item.bodies, strict=False):
                    yield from self._on_gpu(body, (*within, (item, heading)))
            elif type(item) is Step:
                code = {"call": functools.partial("\n".join, self._writer.call(item))}
                who = _CALLED["host" if item.kind == "host" else "library"]
                yield Kernel([item], within, *who, [], code)
            else:
                stored = {view.buffer for view in item.views}
                made = {step.views[0].buffer for step in item.steps if step.kind == "map"}
                how = f"One launch, with work for {item.work:,} thread{'s' * (item.work != 1)}."
                code = {"CUDA": functools.partial(str.strip, item.source), "PTX": item.ptx}
                kept = self._named(item.steps, made - stored)
                yield Kernel(item.steps, within, sizes_text(item.steps[0].shape), how, kept, code)


def _work(kernel: Kernel) -> list[Any]:
    return [(step.node, step.kind) for step in kernel.steps]


def _description(item: Loop | Group | Step, kernel: Any) -> tuple[str, str]:
    """The `shape` and the `how` of a CPU's kernel."""
    if isinstance(item, Loop):
        how = "The whole scan is one kernel, of scalar code."
        how += " Its carry stays in registers between iterations."
        return f"{item.length:,} iteration{'s' * (item.length != 1)}", how
    if isinstance(item, Group):
        if item.shape is None:
            return "unrolled", "Scalar code, with its loops written out."
        shape = sizes_text(tuple(item.shape[axis] for axis in loop_order(item.shape)))
        return shape, "The innermost loop runs on vectors." if item.shape else "Scalar code."
    if item.kind == "python":
        return _CALLED["python"]
    if item.kind == "guard":
        return sizes_text(item.views[2].shape), "It checks that Python would get the same answer."
    if item.kind == "blas":
        return sizes_text(item.shape), "BLAS does this product."
    if item.kind == "product":
        tile = f"{kernel.heights[0]} × {kernel.width}"
        return sizes_text(item.shape), f"A product, summed in tiles of {tile} in registers."
    return sizes_text(routine_shape(item)), routine_how(item)


class _Timed(Executable):
    """Also counts the seconds of the steps that return to Python, which have no ticks."""

    def __init__(self, table: Table) -> None:
        super().__init__(table, timed=True)
        self.in_python: dict[Row, float] = defaultdict(float)

    def _do_in_python(self, table: Table, start: int, slots: np.ndarray) -> int:
        began = perf_counter()
        following = super()._do_in_python(table, start, slots)
        self.in_python[table.row_at(start)] += perf_counter() - began
        return following


class _Clock(NamedTuple):
    """A kernel that reads the clock whose ticks a timed table counts."""

    def write(self, code: Code) -> None:
        code.view(0, WORD).store(code.ticks())


def _now() -> tuple[int, float]:
    """In ticks and in seconds."""
    read = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(library.address(_Clock()))
    ticks = ctypes.c_int64()
    views = ctypes.pointer(ticks)
    read(ctypes.addressof(views), 0)
    return ticks.value, perf_counter()


def _time(table: Table, kernels: list[Kernel], arrays: tuple[np.ndarray, ...]) -> None:
    """Give each kernel the median of its times in some runs."""
    executable, ticks, in_python = _Timed(table), [], []
    first_tick, began = _now()
    for _ in range(_MOST_RUNS):
        with np.errstate(all="ignore"):
            executable.run(arrays)
        ticks.append([sum(_take_ticks(*each) for each in kernel.rows) for kernel in kernels])
        in_python.append(
            [
                sum(executable.in_python.pop(row, 0.0) for _, row in kernel.rows)
                for kernel in kernels
            ]
        )
        if perf_counter() > began + _SECONDS:
            break
    last_tick, ended = _now()
    seconds = np.array(ticks) * (ended - began) / max(1, last_tick - first_tick) + in_python
    for kernel, median in zip(kernels, np.median(seconds, axis=0).tolist(), strict=True):
        kernel.seconds = median


def _take_ticks(table: Table, row: Row) -> int:
    place = row.start + abi.TICKS
    ticks, table.words[place] = int(table.words[place]), 0
    return ticks

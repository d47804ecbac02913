"""A graph, ready to run on the CPU, in two tiers.

The first tier starts at once: each step calls a kernel that serves all shapes, and is most likely
on disk. The second fuses steps into kernels that are compiled for this plan. Both give the same
bits, so it does not matter when the second takes over.
"""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from workbench.compiler.costs import cost
from workbench.compiler.cpu import library
from workbench.compiler.cpu.blocks import Blocks, in_blocks, long_stretches
from workbench.compiler.cpu.emitter import CpuEmitter
from workbench.compiler.cpu.executable import Executable
from workbench.compiler.cpu.processor import threads
from workbench.compiler.cpu.superinstructions import with_superinstructions
from workbench.compiler.cpu.table import Table
from workbench.compiler.cpu.tape import Tape
from workbench.compiler.cpu.tape_numbers import NumberEmitter
from workbench.compiler.fusion import fuse, without_rare_groups
from workbench.compiler.lower import lower
from workbench.compiler.program import Item, Loop, Step, every_item
from workbench.compiler.recompute import recompute_cheap_steps
from workbench.core.graph import Graph
from workbench.core.locks import cached_property, fork_safe_lock

#: A plan is fused once it has run this many times as long as fusing takes. So compiling adds at
#: most half to a program's time, however soon that ends.
_RUN_PER_COMPILE = 2
#: The time to compile a fused kernel, and each step in it, as multiples of the measured time to
#: group and encode one step. So the estimate follows the speed of the machine.
_PER_KERNEL, _PER_STEP = 125, 25


def _least_nanoseconds(item: Item) -> float:
    if type(item) is Step:
        return cost(item)
    if type(item) is Tape:
        return item.cost
    if type(item) is Blocks:
        return item.cost / threads()
    cheapest = min(sum(map(_least_nanoseconds, body)) for body in item.bodies)
    return item.length * cheapest if type(item) is Loop else cheapest


class _Fused(Exception):
    """Ends a run in the first tier."""


class Plan:
    """Lowers a graph to steps, encodes those as a table, and runs it when called."""

    def __init__(self, graph: Graph) -> None:
        began = perf_counter()
        self.graph, self.program = graph, lower(graph, CpuEmitter(), NumberEmitter())
        self._uncut = recompute_cheap_steps(self.program.steps)
        first_tier = in_blocks(self._uncut, is_first_tier=True)
        if not any(long_stretches(list(every_item(self._uncut)))):
            self.steps = first_tier
        self._externals = self.program.arguments + len(self.program.results)
        table = Table(first_tier, self._externals)
        self.is_fused = False
        #: The seconds that it has run, and those from which fusing pays. At first they cover just
        #: the grouping of steps, which takes about as long as the planning so far.
        self._spent, self._threshold = 0.0, _RUN_PER_COMPILE * (perf_counter() - began)
        #: The next run counts ahead of time, so that one long run does not stay in the first tier.
        self._expected = sum(map(_least_nanoseconds, first_tier)) * 1e-9
        #: Nothing tells how long a while loop will run, so such a run may start again once fused.
        self._may_restart = graph.is_pure and any(call.may_not_end for call in graph.calls())
        self._fused: Table | None = None
        self._lock = fork_safe_lock()
        self.executable = Executable(table)
        self._shapes = [view.shape for view in self.program.results]
        self._dtypes = [view.dtype for view in self.program.results]
        self._scalars = [i for i, shape in enumerate(self._shapes) if not shape]

    @cached_property
    def steps(self) -> list[Item]:
        """The steps and blocks that the second tier fuses."""
        return in_blocks(self._uncut)

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[Any]:
        """Run on C-ordered arrays with exactly the shapes and dtypes that were planned for."""
        results: list[Any] = list(map(np.empty, self._shapes, self._dtypes))
        if self.is_fused:
            self.executable.run((*arguments, *results))
        else:
            self._run_first_tier((*arguments, *results))
        for i in self._scalars:
            results[i] = results[i][()]
        return results

    def _run_first_tier(self, arrays: tuple[np.ndarray, ...]) -> None:
        self._fuse_if_hot()
        began, may_restart = perf_counter(), self._may_restart and not self.is_fused

        def restart_if_fused() -> None:
            nonlocal began
            self._spent += perf_counter() - began
            self._fuse_if_hot()
            if self.is_fused:
                raise _Fused
            began = perf_counter()

        try:
            self.executable.run(arrays, restart_if_fused if may_restart else None)
        except _Fused:
            self.executable.run(arrays)
        self._spent += perf_counter() - began

    def _fuse_if_hot(self) -> None:
        # While one thread fuses, the others go on in the first tier.
        if self._is_hot() and self._lock.acquire(blocking=False):
            try:
                self._fuse_if_it_pays()
            finally:
                self._lock.release()

    def _is_hot(self) -> bool:
        return self._spent + self._expected > self._threshold

    def _fuse_if_it_pays(self) -> None:
        """Group the steps, and estimate the time to compile them. If that pays too, compile."""
        if self._fused is None and not self.is_fused:
            began = perf_counter()
            self._fused = self.fused_table()
            rows = list(self._fused.every_row())
            steps = sum(getattr(row.item, "instructions", row.step_count) for row in rows)
            per_step = (perf_counter() - began) / max(1, steps)
            kernels = {row.kernel: row for row in rows if row.is_fused}
            missing = [row for kernel, row in kernels.items() if not library.is_on_disk(kernel)]
            work = sum(_PER_KERNEL + _PER_STEP * row.step_count for row in missing)
            self._threshold += _RUN_PER_COMPILE * per_step * work
        if self._is_hot():
            self.optimize()

    def free_memory(self) -> None:
        """Let go of the memory for intermediate values. The next run allocates it again."""
        self.executable.free_frames()

    def fused_table(self) -> Table:
        items = with_superinstructions(without_rare_groups(fuse(self.steps)))
        return Table(items, self._externals)

    def optimize(self) -> None:
        """Go to the fused tier now."""
        with self._lock:
            if not self.is_fused:
                self.executable = Executable(self._fused or self.fused_table())
                self.is_fused, self._fused = True, None

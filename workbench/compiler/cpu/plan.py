"""A graph, ready to run on the CPU: at once from the kernel library, and fused when that pays."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from workbench.compiler.costs import cost
from workbench.compiler.cpu import library
from workbench.compiler.cpu.blocks import Blocks, in_blocks
from workbench.compiler.cpu.executable import Executable
from workbench.compiler.cpu.processor import threads
from workbench.compiler.cpu.products import CpuEmitter
from workbench.compiler.cpu.table import Row, Table
from workbench.compiler.fusion import fuse
from workbench.compiler.lower import lower
from workbench.compiler.program import Item, Step
from workbench.compiler.repeating import repeat_cheap_steps
from workbench.core.graph import Graph
from workbench.core.locks import fork_safe_lock

#: A plan is fused once it has run so many times as long as that takes, so that no run, however
#: it ends, has lost more than half its time.
_PATIENCE = 2
#: The time to compile a fused kernel, and each further step in it, as multiples of that to group
#: and encode one step. So the estimate follows the speed of the machine.
_PER_KERNEL, _PER_STEP = 125, 25


def _step_count(row: Row) -> int:
    return len(getattr(row.kernel, "statements", None) or getattr(row.kernel, "steps", [None]))


def _nanoseconds(items: Sequence[Item]) -> float:
    """About how long the items take at least."""

    def of(item: Item) -> float:
        if type(item) is Step:
            return cost(item)
        if type(item) is Blocks:
            return item.cost / threads()
        return getattr(item, "turns", 1) * min(map(_nanoseconds, item.bodies))

    return sum(map(of, items))


class Plan:
    """Both tiers give the same bits, so when the second takes over does not matter."""

    def __init__(self, graph: Graph) -> None:
        began = perf_counter()
        self.graph, self.program = graph, lower(graph, CpuEmitter())
        self.steps = in_blocks(repeat_cheap_steps(self.program.steps))
        self._externals = self.program.arguments + len(self.program.results)
        table = Table(self.steps, self._externals)
        self.is_fused = False
        #: The seconds that it has run, and at which it is to take the next step towards fusing.
        self._spent, self._due = 0.0, _PATIENCE * (perf_counter() - began)
        #: Counted in ahead of each run, so that one long run does not stay in the first tier.
        self._expected = _nanoseconds(self.steps) * 1e-9
        self._fused: Table | None = None
        self._lock = fork_safe_lock()
        self.executable = Executable(table)
        self._shapes = [view.shape for view in self.program.results]
        self._dtypes = [view.dtype for view in self.program.results]
        self._scalars = [i for i, shape in enumerate(self._shapes) if not shape]

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[Any]:
        """Run on C-ordered arrays with exactly the shapes and dtypes that were planned for."""
        results: list[Any] = list(map(np.empty, self._shapes, self._dtypes))
        if self.is_fused:
            self.executable.run((*arguments, *results))
        else:
            self._run_and_count((*arguments, *results))
        for i in self._scalars:
            results[i] = results[i][()]
        return results

    def _run_and_count(self, arrays: tuple[np.ndarray, ...]) -> None:
        # While one thread fuses, the others go on in the first tier.
        if self._is_due() and self._lock.acquire(blocking=False):
            try:
                self._advance()
            finally:
                self._lock.release()
        began = perf_counter()
        self.executable.run(arrays)
        self._spent += perf_counter() - began

    def _is_due(self) -> bool:
        return self._spent + self._expected > self._due

    def _advance(self) -> None:
        """First find out what compiling would take, and when that has been earned, compile."""
        if self._fused is None and not self.is_fused:
            began = perf_counter()
            self._fused = self.fused_table()
            rows = list(self._fused.every_row())
            unit = (perf_counter() - began) / max(1, sum(map(_step_count, rows)))
            kernels = {row.kernel: row for row in rows if row.is_fused}
            missing = [row for kernel, row in kernels.items() if not library.is_on_disk(kernel)]
            work = sum(_PER_KERNEL + _PER_STEP * _step_count(row) for row in missing)
            self._due += _PATIENCE * unit * work
        if self._is_due():
            self.optimize()

    def fused_table(self) -> Table:
        return Table(fuse(self.steps), self._externals)

    def optimize(self) -> None:
        """Go to the fused tier now."""
        with self._lock:
            if not self.is_fused:
                self.executable = Executable(self._fused or self.fused_table())
                self.is_fused, self._fused = True, None

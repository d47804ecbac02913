"""A graph, ready to run on a GPU or in the simulator: one launch or call after another."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.compiler import arena
from workbench.compiler.cuda import groups, kernels, library
from workbench.compiler.cuda.emitter import CudaEmitter
from workbench.compiler.cuda.launch import Launch, offset_of_first
from workbench.compiler.cuda.runtime import Kernel, Place, Runtime, Start
from workbench.compiler.fusion import Group, fuse
from workbench.compiler.lower import lower
from workbench.compiler.program import (
    Branch,
    Buffer,
    Item,
    Loop,
    Step,
    View,
    dense_strides,
    every_item,
)
from workbench.compiler.python_calls import out_of_range, run_in_python
from workbench.core.errors import WorkbenchError, warn
from workbench.core.graph import Graph
from workbench.core.source import current_origin
from workbench.ops.sort import argsort

#: The operators that have warned that they run on the host, or that are meant to.
_warned = {"callback"}


def _scheduled(items: Sequence[Item], failed: View) -> list[Item]:
    """The items with launches in place of groups, and of the steps that have a kernel."""
    result: list[Item] = []
    for item in items:
        if type(item) is Group:
            result += groups.launches(item)
        elif type(item) is Step:
            result.append(kernels.launch_of(item, failed))
        else:
            result.append(replace(item, bodies=[_scheduled(body, failed) for body in item.bodies]))
    return result


def _warn_of_host(step: Any) -> None:
    if (name := step.node.op.name) not in _warned:
        _warned.add(name)
        current_origin.set(step.node)
        warn(
            f"{name} has no GPU kernel, so on each call its operands are copied to the host, and "
            "its result back."
        )


class Plan:
    """Unlike the CPU's it has one tier, which is fused. It never writes into an argument."""

    def __init__(self, graph: Graph, runtime: Runtime) -> None:
        self.graph, self.runtime = graph, runtime
        self.program = program = lower(graph, CudaEmitter())
        externals = program.arguments + len(program.results)
        #: The flag that a kernel sets when it meets a bad index.
        self.failed = View.new((1,), np.dtype(bool), external=externals)
        fused = fuse(program.steps, unrolls=False, folds_fit=groups.have_same_axes)
        self.steps = _scheduled(fused, self.failed)
        self.offsets, self.arena_bytes = arena.assign(self.steps)
        items = list(every_item(self.steps))
        #: Those of a loop or a branch are listed once.
        self.launches: list[Launch] = [item for item in items if type(item) is Launch]
        self.can_fail = any(self.failed in launch.views for launch in self.launches)
        self._buffers = {view.buffer for item in items for view in item.views}
        self.externals = [buffer for buffer in self._buffers if buffer.external is not None]
        self.starts: dict[Kernel, Start] = {}
        #: The constants on the device, once `optimize` has put them there.
        self.constants: dict[Buffer, Place] | None = None
        self._lock = threading.Lock()
        for item in items:
            if type(item) is Step and item.kind == "host":
                copy_context().run(_warn_of_host, item)

    def optimize(self) -> None:
        """Compile the kernels, and put the constants on the device."""
        with self._lock, self.runtime.active():
            if self.constants is not None:
                return
            for launch in self.launches:
                if launch.kernel not in self.starts:
                    self.starts[launch.kernel] = self.runtime.load(launch.kernel)
            self.constants = {
                buffer: (self.runtime.put(buffer.constant), 0)
                for buffer in self._buffers
                if buffer.constant is not None
            }

    def free_memory(self) -> None:
        """It keeps no memory for intermediate values between runs."""

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        """Run on arrays of the planned shapes and dtypes, on the device or on the host."""
        self.optimize()
        runtime = self.runtime
        with runtime.active():
            arguments = list(map(runtime.put, arguments))
            run = _Run(self, arguments)
            try:
                run.do(self.steps)
            except WorkbenchError:  # A bad index before it may be the real cause.
                if not run.has_failed():
                    raise
            if run.has_failed():
                # Reading the flag after each kernel would stall the GPU, so only a second run does.
                _Run(self, arguments, check_each=True).do(self.steps)
                raise out_of_range()
            return list(map(runtime.result, run.results))


class _Run:
    """One call of a plan, with memory of its own."""

    def __init__(self, plan: Plan, arguments: Sequence[Any], check_each: bool = False) -> None:
        self._plan, self._runtime, self._check_each = plan, plan.runtime, check_each
        xp = plan.runtime.xp
        self.results = [xp.empty(view.shape, view.dtype) for view in plan.program.results]
        self._flag = xp.zeros(1, bool) if plan.can_fail else None
        arrays: Any = [*arguments, *self.results, self._flag]
        memory = xp.empty(plan.arena_bytes, np.uint8)
        self._places = {buffer: (memory, offset) for buffer, offset in plan.offsets.items()}
        self._places |= {buffer: (arrays[buffer.external], 0) for buffer in plan.externals}
        self._places |= plan.constants or {}

    def has_failed(self) -> bool:
        return self._flag is not None and bool(self._runtime.get(self._flag)[0])

    def _place(self, view: View, shift: int = 0) -> Place:
        array, start = self._places[view.buffer]
        return array, start + (view.offset + shift) * view.dtype.itemsize if view.size else start

    def _array(self, view: View) -> Any:
        if not view.size:
            return self._runtime.xp.empty(view.shape, view.dtype)
        if view.is_dense:  # Libraries may read the stride of an axis of size 1.
            view = view._replace(strides=dense_strides(view.shape))
        return self._runtime.array(self._place(view), view)

    def do(self, items: Sequence[Item]) -> None:
        for item in items:
            if type(item) is Launch:
                self._launch(item)
            elif type(item) is Step:
                self._call(item)
            elif type(item) is Branch:
                self.do(item.bodies[0 if self._runtime.get(self._array(item.choice)) else 1])
            elif item.condition is not None:
                # After a bad index the numbers mean nothing, and the loop might never end.
                while self._runtime.get(self._array(item.condition)) and not self.has_failed():
                    self.do(item.bodies[0])
            else:
                self._loop(item)

    def _loop(self, loop: Loop) -> None:
        length, first = loop.length, 0
        if loop.count is not None:
            length = int(self._runtime.get(self._array(loop.count)))
            first = 1 - length if loop.backward else 0
        for stack in loop.stacks:
            memory = self._runtime.xp.empty(length * stack.buffer.nbytes, np.uint8)
            self._places[stack.buffer] = memory, 0
        for iteration in range(first, first + length):
            for buffer, start, stride in loop.cursors:
                self._places[buffer] = self._place(start, iteration * stride)
            self.do(loop.bodies[0])

    def _launch(self, launch: Launch) -> None:
        geometry = self._runtime.geometry
        places = [self._place(view, -offset_of_first(view)) for view in launch.views]
        self._plan.starts[launch.kernel](geometry.blocks(launch.work), geometry.threads, places)
        if self._check_each and self._plan.failed in launch.views and self.has_failed():
            self._on_host(launch.steps[0])  # It raises the step's error, at the user's line.

    def _call(self, step: Step) -> None:
        xp, node = self._runtime.xp, step.node
        out, *operands = map(self._array, step.views)
        assert node is not None
        if step.kind == "blas":
            with np.errstate(all="ignore"):
                xp.matmul(*operands, out=out)
            return
        result = None
        if step.kind == "order" or (step.kind == "library" and node.op is argsort):
            result = library.order(xp, *operands)
        elif step.kind == "library":
            result = library.factorised(xp, node.op, operands, node.params)
        # A factorisation that fails is repeated on the host, which decides if that is an error.
        if result is None:
            result = self._runtime.put(self._on_host(step))
        out[...] = result

    def _on_host(self, step: Step) -> np.ndarray:
        operands = (self._runtime.get(self._array(view)) for view in step.views[1:])
        return np.asarray(copy_context().run(run_in_python, step, operands))

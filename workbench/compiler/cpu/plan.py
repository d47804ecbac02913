"""A program as a table of kernel calls, and the call into the compiled loop that walks it."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from workbench.compiler import arena
from workbench.compiler.cpu import blas, kernels, library
from workbench.compiler.program import Kernel, Program, Step, View
from workbench.core.errors import ArgumentValueError, IndexingError
from workbench.core.source import on_behalf_of

# A view's address is that in a slot plus an offset. After these two come the arguments, the
# results and the cursors of scans.
_ARENA_SLOT, _ZERO_SLOT, _FIRST_EXTERNAL_SLOT = range(3)
_WORD = 8


@functools.cache
def _walk() -> Any:
    # ctypes lets go of the GIL for the call.
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(library.address(Kernel("walk")))


class Plan:
    """Runs a program on the CPU. Many threads may do so at once: each gets an arena."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._results = [(view.shape, view.dtype) for view in program.results]
        self._scalars = [i for i, view in enumerate(program.results) if not view.shape]
        cursors = dict.fromkeys(
            v.buffer for step in program.steps for v in step.views if v.buffer.inside
        )
        first_cursor = _FIRST_EXTERNAL_SLOT + program.arguments + len(program.results)
        self._cursors = dict(zip(cursors, itertools.count(first_cursor)))
        head = (kernels.SLOTS + first_cursor + len(cursors)) * _WORD
        self._head = -(-head // arena.ALIGNMENT) * arena.ALIGNMENT
        self._offsets, self.arena_bytes = arena.assign(program)
        self._spare_arenas: list[tuple[np.ndarray, int]] = []

        rows = [self._encode(step) for step in program.steps]
        starts = list(itertools.accumulate(map(len, rows), initial=1))
        for row, step in zip(rows, program.steps, strict=True):
            row[kernels.LENGTH], row[kernels.TARGET] = len(row), starts[step.target]
        self._steps = dict(zip(starts, program.steps, strict=False))
        self._table = np.array([starts[-1], *itertools.chain.from_iterable(rows)], np.int64)
        self._table_address = self._table.ctypes.data
        self._walk = _walk()

    def _locate(self, view: View) -> tuple[int, int]:
        buffer, offset = view.buffer, view.offset * view.dtype.itemsize
        if buffer.inside is not None:
            return self._cursors[buffer], offset
        if buffer.external is not None:
            return _FIRST_EXTERNAL_SLOT + buffer.external, offset
        if buffer.constant is not None:
            return _ZERO_SLOT, buffer.constant.ctypes.data + offset
        return _ARENA_SLOT, self._head + self._offsets[buffer] + offset

    def _encode(self, step: Step) -> list[int]:
        kind, arguments = step.kernel.kind, step.arguments
        places = [] if kind == "python" else list(map(self._locate, step.views))
        if kind == "point":  # It writes the cursor's slot, not what the cursor points at.
            places[0] = _ARENA_SLOT, (kernels.SLOTS + places[0][0]) * _WORD
        elif kind == "gemm":
            arguments += blas.gemm(step.kernel.dtypes[0])
        row = [library.address(step.kernel), 0, 0, len(places), len(step.outer)]
        row += itertools.chain.from_iterable(places)
        for size, strides in step.outer:
            row += [
                size,
                *(n * view.dtype.itemsize for n, view in zip(strides, step.views, strict=True)),
            ]
        return row + list(arguments)

    def _new_arena(self) -> tuple[np.ndarray, int]:
        memory = np.empty(self._head + self.arena_bytes + arena.ALIGNMENT, np.uint8)
        skipped = -memory.ctypes.data % arena.ALIGNMENT
        words = memory[skipped : skipped + self._head].view(np.int64)
        slots = words[kernels.SLOTS :]
        slots[_ARENA_SLOT], slots[_ZERO_SLOT] = words.ctypes.data, 0
        return slots, words.ctypes.data

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[Any]:
        """Run on C-ordered arrays with exactly the shapes and dtypes that were planned for."""
        results: list[Any] = [np.empty(shape, dtype) for shape, dtype in self._results]
        arrays = (*arguments, *results)
        try:
            slots, address = self._spare_arenas.pop()
        except IndexError:
            slots, address = self._new_arena()
        stop = self._walk(self._table_address, address, id(arrays), 0)
        while stop:  # Below zero it only paused, so that Python could see an interrupt.
            start = -stop if stop < 0 else copy_context().run(self._do_in_python, stop, slots)
            stop = self._walk(self._table_address, address, id(arrays), start)
        self._spare_arenas.append((slots, address))
        for i in self._scalars:
            results[i] = results[i][()]
        return results

    def _do_in_python(self, start: int, slots: np.ndarray) -> int:
        """Do a step that has no kernel, or raise the error of one that failed."""
        step = self._steps[start]
        node = step.node
        if step.kernel.kind == "map":
            raise ArgumentValueError(
                f"The scalar function {step.kernel.scalar.function.__name__} raised an exception.",
                "Call it without jit to see which.",
            )
        assert node is not None
        on_behalf_of.set(node.source)
        if step.kernel.kind not in ("python", "check_index", "check_bounds"):
            raise IndexingError("An index is out of range.", "Keep indices inside the array.")
        out, *operands = (self._array(view, slots) for view in step.views)
        out[...] = node.op(*(x[()] for x in operands), **node.params)
        return start + int(self._table[start + kernels.LENGTH])

    def _array(self, view: View, slots: np.ndarray) -> np.ndarray:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        slot, offset = self._locate(view)
        first: Any = (ctypes.c_char * view.dtype.itemsize).from_address(int(slots[slot]) + offset)
        strides = [step * view.dtype.itemsize for step in view.strides]
        return np.lib.stride_tricks.as_strided(
            np.frombuffer(first, view.dtype), view.shape, strides
        )

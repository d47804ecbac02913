"""Runs one table: the call into the compiled loop, and the steps that return to Python."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.compiler.arena import ALIGNMENT
from workbench.compiler.branches import GuardFailed
from workbench.compiler.cpu import abi, library
from workbench.compiler.cpu.blocks import Blocks
from workbench.compiler.cpu.runtime.walk import WALK
from workbench.compiler.cpu.stacks import Stacks
from workbench.compiler.cpu.table import Table
from workbench.compiler.cpu.tape import Tape
from workbench.compiler.fusion import Group
from workbench.compiler.program import Loop, Step, View, every_item
from workbench.compiler.python_calls import run_in_python
from workbench.core.errors import ArgumentValueError
from workbench.core.ownership import MOST_KEPT, kept_by_plan

_MAX_IDLE_FRAMES, _LARGE_FRAME = 4, 2**20
#: A frame whose stacks have grown beyond this many bytes is not kept for the next run.
_MAX_IDLE_STACKS = 2**27


@functools.cache
def _walk() -> Any:
    # ctypes releases the GIL for the call.
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(library.address(WALK))


def _context_for_python() -> Context:
    """The context in which one run of a plan does its steps that have no kernel."""
    context = copy_context()
    context.run(kept_by_plan.set, deque(maxlen=MOST_KEPT))
    return context


#: The executable that runs each body of blocks, by the address of the body's words.
_owners: weakref.WeakValueDictionary[int, Executable] = weakref.WeakValueDictionary()
#: What Python has raised in a block, by the address of the frames that the run has for threads.
_errors: dict[int, BaseException] = {}


@ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)  # type: ignore[untyped-decorator]
def _resume(frames: int, body: int, frame: int, position: int) -> int:
    """Do the step at which a block has stopped. Any thread may call this, from machine code."""
    try:
        owner = _owners[body]
        table: Any = owner._bodies[body]
        slots = np.frombuffer((ctypes.c_int64 * table.slots).from_address(frame), np.int64)
        return Context().run(np.errstate(all="ignore")(owner._do_in_python), table, position, slots)
    except BaseException as error:
        _errors[frames] = error
        return 0


_RESUME_ADDRESS = ctypes.cast(_resume, ctypes.c_void_p).value or 0


class Executable:
    """A table with its kernels loaded. Many threads may run it at once: each gets a frame."""

    def __init__(self, table: Table, timed: bool = False) -> None:
        self.table, self._library = table, library.Library()
        self._walk = _walk()
        table.link(self._library, _RESUME_ADDRESS, timed)
        self._bodies = {x.words.ctypes.data: x for row in table.rows for x in row.bodies}
        _owners.update(dict.fromkeys(self._bodies, self))
        self._address = table.words.ctypes.data
        #: The frames of finished runs, each with its address, to be used again.
        self._idle_frames: list[tuple[np.ndarray, int, Stacks]] = []

    def _new_frame(self) -> tuple[np.ndarray, int, Stacks]:
        memory = np.empty(self.table.frame_bytes + ALIGNMENT, np.uint8)
        skipped = -memory.ctypes.data % ALIGNMENT
        slots = memory[skipped : skipped + self.table.frame_bytes].view(np.int64)
        slots[: self.table.slots], slots[abi.FRAME_SLOT] = 0, slots.ctypes.data
        return slots, slots.ctypes.data, Stacks()

    def run(
        self, arrays: tuple[np.ndarray, ...], on_pause: Callable[[], None] | None = None
    ) -> None:
        """`arrays` are the arguments and then the results, in C order."""
        idle = self._idle_frames
        try:
            frame = idle.pop()
        except IndexError:
            frame = self._new_frame()
        stop = self._walk(self._address, frame[1], id(arrays), 0)
        try:
            context: Any = stop and _context_for_python()
            while stop:
                if stop < 0:  # It only paused, so that Python could see an interrupt.
                    start = -stop
                    if on_pause:
                        on_pause()
                elif type(loop := self.table.row_at(stop).item) is Loop and loop.stacks:
                    frame[2].grow(self.table, self.table.row_at(start := stop), frame[0])
                else:
                    start = context.run(self._do_in_python, self.table, stop, frame[0])
                stop = self._walk(self._address, frame[1], id(arrays), start)
        finally:  # A guard that fails is no rare error, and a new frame would cost page faults.
            if len(idle) < _MAX_IDLE_FRAMES and frame[2].nbytes <= _MAX_IDLE_STACKS:
                idle.append(frame)

    def free_frames(self) -> None:
        """Let go of the idle frames, if they are large."""
        stacks = sum(frame[2].nbytes for frame in self._idle_frames)
        if self.table.frame_bytes + stacks > _LARGE_FRAME:
            self._idle_frames.clear()

    def _do_in_python(self, table: Table, start: int, slots: np.ndarray) -> int:
        """Do the row at `start`, whose kernel stopped, and give the position of the next row."""
        step = (row := table.row_at(start)).item
        if type(step) is Blocks:  # Only an interrupt can end `_resume` before it keeps the error.
            raise _errors.pop(_address(row.views[0], table, slots), KeyboardInterrupt())
        if type(step) is Tape:  # Its steps all have kernels, so this one will raise.
            position = _array(step.views[0]._replace(dtype=np.dtype(np.int64)), table, slots)
            step = step.checks[int(position)]
        if type(step) is not Step or step.kind == "map":
            raise _scalar_function_error(step)
        if step.kind == "guard" and step.node:  # This is common, and needs just one of the arrays.
            met = _array(step.views[2], table, slots).copy()[()]
            raise GuardFailed(step.node.params["number"], met)
        result = run_in_python(step, (_array(view, table, slots) for view in step.views[1:]))
        _array(step.views[0], table, slots)[...] = result
        return start + int(table.words[start + abi.LENGTH])


def _address(view: View, table: Table, slots: np.ndarray) -> int:
    slot, offset = table.locate(view)
    return int(slots[slot]) + offset


def _array(view: View, table: Table, slots: np.ndarray) -> np.ndarray:
    """The view's memory as a NumPy array."""
    if not view.size:
        return np.empty(view.shape, view.dtype)
    address = _address(view, table, slots)
    if view.is_dense:  # This is several times as quick.
        whole: Any = ctypes.c_char * (view.size * view.dtype.itemsize)
        return np.ndarray(view.shape, view.dtype, whole.from_address(address))
    first: Any = (ctypes.c_char * view.dtype.itemsize).from_address(address)
    return as_strided(np.frombuffer(first, view.dtype), view.shape, view.byte_strides)


def _scalar_function_error(item: Any) -> ArgumentValueError:
    """The error for a map, a group or a loop in which a user's function has raised."""
    steps = (step for x in every_item([item]) for step in (x.steps if type(x) is Group else [x]))
    maps = (step.scalar for step in steps if type(step) is Step and step.kind == "map")
    names = dict.fromkeys(scalar.function.__name__ for scalar in maps if scalar.function)
    return ArgumentValueError(
        f"The scalar function {' or '.join(names)} raised an exception.",
        "Call it without jit to see which.",
    )

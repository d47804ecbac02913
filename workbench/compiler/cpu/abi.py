"""The data that Python and the machine code share: tables, frames and the pool of threads.

All of it is 64-bit integers, called words. An address is a word too.

A *kernel* is a C function ``kernel(views, args) -> status``. `views` is the address of the
addresses of its arrays, the written one first, and `args` that of its integer arguments.

A *table* is a plan's program: a `TableHeader`, and then a row for each call of a kernel. A row is

1. a `RowHeader`;
2. for each view, a slot of the frame and an offset in bytes, which add up to its address;
3. for each outer loop, its length and then each view's stride in bytes;
4. the kernel's arguments.

A *frame* is the memory of one run of a table: the slots, room for one row's addresses and loop
counters, and then the arena.
"""

from __future__ import annotations

from typing import NamedTuple

#: A kernel's status: return to Python, go on to the next row, or jump to the row's target. Numba
#: returns 0 if a user's function raises, so that is a stop too.
STOP, NEXT, JUMP = 0, 1, 2
#: A kernel that has made n iterations of a loop adds n times this, and its row's cost is for one.
ITERATION = 4


class TableHeader(NamedTuple):
    #: The number of words in the table.
    length: int
    #: The number of slots in a frame.
    slots: int
    #: The most views that a row has.
    max_views: int
    #: Whether to count each row's `ticks`.
    timed: int


class RowHeader(NamedTuple):
    #: The kernel's address.
    kernel: int
    #: The number of words in the row.
    length: int
    #: Where in the table to go on if the kernel returns `JUMP`.
    target: int
    views: int
    loops: int
    #: The estimated nanoseconds.
    cost: int
    #: The ticks of the processor's clock that it has taken so far, in a timed table.
    ticks: int


class ForkHeader(NamedTuple):
    """The first arguments of the kernel `fork`, which runs a body on each block of rows.

    Two strides follow for each slice: its bytes per block and per task. The kernel's first view
    has room for a frame for each thread, and the others are the slices.
    """

    #: The address of the pool, or 0 to use the calling thread alone.
    pool: int
    #: The addresses of the functions `walk` and `run_task`.
    walk: int
    run_task: int
    #: The address of ``resume(frames, body, frame, position)``, by which Python does the row of a
    #: body that stopped. It gives the position at which to go on, or 0 after an error.
    resume: int
    #: The addresses of the tables for a block, and for the last block.
    body: int
    last_body: int
    blocks: int
    #: A task is a run of consecutive blocks, which one thread does in order.
    tasks: int
    #: This call does ``blocks_of_task[start:stop]`` for every task.
    start: int
    stop: int
    frame_bytes: int
    slices: int


FIRST_ROW, ROW_HEADER, FORK_HEADER = (len(x._fields) for x in (TableHeader, RowHeader, ForkHeader))
LENGTH, TARGET, TICKS = map(RowHeader._fields.index, ("length", "target", "ticks"))

#: The first slots hold the frame's own address and zero. The arguments and results follow.
FRAME_SLOT, ZERO_SLOT, FIRST_EXTERNAL_SLOT = range(3)
#: A loop's slots: the iterations that are left, the rows that its stacks can hold, each cursor.
LEFT, CAPACITY, FIRST_CURSOR = range(3)
#: A row has no more outer loops than an array has axes.
MAX_LOOPS = 64
#: After about this many nanoseconds a run returns to Python, which can then see an interrupt.
PAUSE_INTERVAL = 20_000_000

# The pool is an array of words, and these are indices into it. Words that different threads write
# lie in different cache lines, of `LINE` words each.
LINE, MAX_THREADS, MAX_TASKS = 8, 256, 1024
#: Whether a plan is using the pool, and the tick until which plans are to do without it.
IN_USE, SUSPENDED_UNTIL = range(2)
#: The number of the current job, the views and arguments of its `fork`, and how many tasks it has.
JOB_NUMBER, JOB_VIEWS, JOB_ARGS, JOB_TASKS = range(LINE, LINE + 4)
#: How many of the job's tasks are not finished, and whether one has failed.
UNFINISHED, FAILED = 2 * LINE, 3 * LINE
#: The number of threads, and the addresses of the functions that they call.
THREADS, ACQUIRE_LOCK, RELEASE_LOCK, SCHED_YIELD, TAKE_TASKS = range(4 * LINE, 4 * LINE + 5)
#: At ``+ LINE * thread``: the lock on which a worker sleeps, and whether it does.
LOCKS, ASLEEP = 5 * LINE, 5 * LINE + 1
#: At ``+ LINE * task``: whether the task is still to be taken.
AVAILABLE = LOCKS + MAX_THREADS * LINE
POOL_WORDS = AVAILABLE + MAX_TASKS * LINE

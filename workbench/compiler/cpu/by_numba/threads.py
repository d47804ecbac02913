"""Shares the blocks of a plan among threads, without the GIL.

The calling thread posts a job in `fork`. Workers wait for one in `serve`. Both then call
`take_tasks`, which gives each task to the first thread that asks for it. The caller waits only for
tasks that another thread has begun, so a worker that is slow to wake costs nothing but its help.
"""

from __future__ import annotations

from workbench.compiler.cpu import abi
from workbench.compiler.cpu.abi import LINE, NEXT, STOP
from workbench.compiler.cpu.by_numba.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_store,
    atomic_swap,
    call_kernel,
    call_void,
    maximum,
    minimum,
    read,
    spin_hint,
    ticks,
    words,
)

#: A worker spins for this many ticks of the clock, about half a millisecond, before it sleeps.
#: Where the clock is slow, the number of spins ends the wait.
_TICKS_BEFORE_SLEEP, _SPINS_BEFORE_SLEEP = 1_000_000, 200_000
#: The spins between offers of the core to other threads: a worker's, and the caller's.
_WORKER_YIELDS, _CALLER_YIELDS = 256, 12_000
#: The ticks over which the caller's waits for workers are added up.
_WINDOW = 200_000_000


def fork(views: int, args: int) -> int:
    """The kernel that runs all tasks of a job. `abi.ForkHeader` describes its arguments."""
    job, began = read(args, abi.ForkHeader), ticks()
    pool = words(job.pool)
    is_alone = not job.pool or began < atomic_load(pool, abi.SUSPENDED_UNTIL)
    if is_alone or atomic_swap(pool, abi.IN_USE, 1):
        for task in range(job.tasks):
            if call_kernel(job.run_task, (views, args, task, 0)) != NEXT:
                return STOP
        return NEXT

    pool[abi.JOB_VIEWS], pool[abi.JOB_ARGS], pool[abi.JOB_TASKS] = views, args, job.tasks
    pool[abi.UNFINISHED], pool[abi.FAILED] = job.tasks, 0
    for task in range(job.tasks):
        atomic_store(pool, abi.AVAILABLE + LINE * task, 1)
    atomic_add(pool, abi.JOB_NUMBER, 1)
    for thread in range(1, minimum(job.tasks, pool[abi.THREADS])):
        asleep = abi.ASLEEP + LINE * thread
        if atomic_load(pool, asleep) and atomic_swap(pool, asleep, 0):
            call_void(pool[abi.RELEASE_LOCK], (pool[abi.LOCKS + LINE * thread],))
    call_kernel(pool[abi.TAKE_TASKS], (job.pool, 0))

    spins, done = 0, ticks()
    while atomic_load(pool, abi.UNFINISHED):
        spins += 1
        spin_hint()
        if spins % _CALLER_YIELDS == 0 and pool[abi.SCHED_YIELD]:
            call_void(pool[abi.SCHED_YIELD], (0,))
    # On a busy machine the system may stop a worker in the middle of a task. Once waits for such
    # workers take a sixth of the time, plans do without the pool for a while.
    waited = ticks() - done
    if waited > 2 * (done - began):
        pool[abi.SUSPENDED_UNTIL] = maximum(pool[abi.SUSPENDED_UNTIL], done - _WINDOW) + 6 * waited
    status = STOP if pool[abi.FAILED] else NEXT
    atomic_store(pool, abi.IN_USE, 0)
    return status


def serve(address: int, thread: int) -> int:
    """All that a worker does, for as long as the process lives. `address` is the pool's."""
    pool, last_job = words(address), 0
    while True:
        spins, since = 0, ticks()
        while atomic_load(pool, abi.JOB_NUMBER) == last_job:
            spins += 1
            spin_hint()
            if spins % _WORKER_YIELDS:
                continue
            if ticks() - since > _TICKS_BEFORE_SLEEP or spins > _SPINS_BEFORE_SLEEP:
                atomic_store(pool, abi.ASLEEP + LINE * thread, 1)
                call_void(pool[abi.ACQUIRE_LOCK], (pool[abi.LOCKS + LINE * thread], 1))
                spins, since = 0, ticks()
            elif pool[abi.SCHED_YIELD]:
                call_void(pool[abi.SCHED_YIELD], (0,))
        last_job = atomic_load(pool, abi.JOB_NUMBER)
        call_kernel(pool[abi.TAKE_TASKS], (address, thread))


def take_tasks(address: int, thread: int) -> int:
    """Run the tasks that no other thread has taken.

    A thread starts with its own share, so that it meets the same rows in each job and finds them
    in its cache. Then it goes through the others' shares backwards.
    """
    pool = words(address)
    tasks, threads = pool[abi.JOB_TASKS], pool[abi.THREADS]
    first, end = thread * tasks // threads, (thread + 1) * tasks // threads
    for i in range(tasks):
        task = first + i if first + i < end else (end - 1 - i + tasks) % tasks
        available = abi.AVAILABLE + LINE * task
        if atomic_load(pool, available) and atomic_swap(pool, available, 0):
            # Only now is the job read: it cannot end while this thread holds one of its tasks.
            views, args = atomic_load(pool, abi.JOB_VIEWS), atomic_load(pool, abi.JOB_ARGS)
            job = read(args, abi.ForkHeader)
            if call_kernel(job.run_task, (views, args, task, thread)) != NEXT:
                pool[abi.FAILED] = 1
            atomic_add(pool, abi.UNFINISHED, -1)
    return NEXT


def run_task(views: int, args: int, task: int, thread: int) -> int:
    """Walk the body's table once for each block of a task, in the thread's own frame."""
    job, starts = read(args, abi.ForkHeader), words(views)
    strides = words(args + 8 * abi.FORK_HEADER)
    frame = starts[0] + thread * job.frame_bytes
    slots = words(frame)
    slots[abi.FRAME_SLOT], slots[abi.ZERO_SLOT] = frame, 0
    first, end = task * job.blocks // job.tasks, (task + 1) * job.blocks // job.tasks
    for block in range(first + job.start, minimum(end, first + job.stop)):
        for k in range(job.slices):
            offset = block * strides[2 * k] + task * strides[2 * k + 1]
            slots[abi.FIRST_EXTERNAL_SLOT + k] = starts[1 + k] + offset
        body = job.last_body if block == job.blocks - 1 else job.body
        if call_kernel(job.walk, (body, frame, 0, 0)):
            return STOP
    return NEXT

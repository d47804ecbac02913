"""Shares the blocks of a plan among threads, without the GIL.

The calling thread posts a job in `fork`. Workers wait for one in `serve`. Both then call
`take_tasks`, which gives each task to the first thread that asks for it. The caller waits only for
tasks that another thread has begun, so a worker that is slow to wake costs nothing but its help.
"""

from __future__ import annotations

from typing import Any

from workbench.compiler.cpu import abi
from workbench.compiler.cpu.abi import LINE, NEXT, STOP
from workbench.compiler.cpu.ir import Code, Function, Pointer, Variable, maximum, minimum, where

#: A worker spins for this many ticks of the clock, about half a millisecond, before it sleeps.
#: Where the clock is slow, the number of spins ends the wait.
_TICKS_BEFORE_SLEEP, _SPINS_BEFORE_SLEEP = 1_000_000, 200_000
#: The spins between offers of the core to other threads: a worker's, and the caller's.
_WORKER_YIELDS, _CALLER_YIELDS = 256, 12_000
#: The ticks over which the caller's waits for workers are added up.
_WINDOW = 200_000_000


def _job(args: Pointer) -> Any:
    return abi.ForkHeader._make(args[i] for i in range(abi.FORK_HEADER))


def _offer_core(code: Code, pool: Pointer) -> None:
    with code.when(pool[abi.SCHED_YIELD]):
        code.call(pool[abi.SCHED_YIELD])


def _fork(code: Code) -> None:
    """The kernel that runs all tasks of a job. `abi.ForkHeader` describes its arguments."""
    job, began = _job(code.args), code.ticks()
    pool, is_alone = code.pointer(job.pool), Variable(code.word(1))
    with code.when(job.pool), code.when(began >= (pool + abi.SUSPENDED_UNTIL).acquire()):
        is_alone.set((pool + abi.IN_USE).exchange(1))
    with code.when(is_alone.get()):
        with code.loop(job.tasks) as task:
            code.finish_if(code.call(job.run_task, code.views, code.args, task, 0) != NEXT)
        code.finish(NEXT)

    pool[abi.JOB_VIEWS], pool[abi.JOB_ARGS] = code.views.address, code.args.address
    pool[abi.JOB_TASKS], pool[abi.UNFINISHED], pool[abi.FAILED] = job.tasks, job.tasks, 0
    with code.loop(job.tasks) as task:
        (pool + (abi.AVAILABLE + LINE * task)).release(1)
    (pool + abi.JOB_NUMBER).exchange(1, "add")
    with code.loop(minimum(job.tasks, pool[abi.THREADS]), start=1) as thread:
        asleep = pool + (abi.ASLEEP + LINE * thread)
        with code.when(asleep.acquire()), code.when(asleep.exchange(0)):
            code.call(pool[abi.RELEASE_LOCK], pool[abi.LOCKS + LINE * thread])
    code.call(pool[abi.TAKE_TASKS], pool, 0)

    spins, done = Variable(code.word(0)), code.ticks()
    with code.loop_while(lambda: (pool + abi.UNFINISHED).acquire() != 0):
        spins.set(spins.get() + 1)
        code.spin_hint()
        with code.when(spins.get() % _CALLER_YIELDS == 0):
            _offer_core(code, pool)
    # On a busy machine the system may stop a worker in the middle of a task. Once waits for such
    # workers take a sixth of the time, plans do without the pool for a while.
    waited = code.ticks() - done
    with code.when(waited > 2 * (done - began)):
        pool[abi.SUSPENDED_UNTIL] = maximum(pool[abi.SUSPENDED_UNTIL], done - _WINDOW) + 6 * waited
    code.status = where(pool[abi.FAILED], code.word(STOP), NEXT)
    (pool + abi.IN_USE).release(0)


def _serve(code: Code) -> None:
    """``serve(pool, thread)`` is all that a worker does, for as long as the process lives."""
    pool, thread = code.pointer(code.parameters[0]), code.parameters[1]
    last_job = Variable(code.word(0))
    with code.loop_while(lambda: code.word(1) != 0):
        spins, since = Variable(code.word(0)), Variable(code.ticks())
        with code.loop_while(lambda: (pool + abi.JOB_NUMBER).acquire() == last_job.get()):
            spins.set(spins.get() + 1)
            code.spin_hint()
            with code.when(spins.get() % _WORKER_YIELDS == 0):
                is_late = code.ticks() - since.get() > _TICKS_BEFORE_SLEEP
                with code.either(is_late | (spins.get() > _SPINS_BEFORE_SLEEP)) as (
                    then,
                    otherwise,
                ):
                    with then:
                        (pool + (abi.ASLEEP + LINE * thread)).release(1)
                        code.call(pool[abi.ACQUIRE_LOCK], pool[abi.LOCKS + LINE * thread], 1)
                        spins.set(code.word(0))
                        since.set(code.ticks())
                    with otherwise:
                        _offer_core(code, pool)
        last_job.set((pool + abi.JOB_NUMBER).acquire())
        code.call(pool[abi.TAKE_TASKS], pool, thread)


def _take_tasks(code: Code) -> None:
    """``take_tasks(pool, thread)`` runs the tasks that no other thread has taken.

    A thread starts with its own share, so that it meets the same rows in each job and finds them
    in its cache. Then it goes through the others' shares backwards.
    """
    pool, thread = code.pointer(code.parameters[0]), code.parameters[1]
    tasks, threads = pool[abi.JOB_TASKS], pool[abi.THREADS]
    first, end = thread * tasks / threads, (thread + 1) * tasks / threads
    with code.loop(tasks) as i:
        task = where(first + i < end, first + i, (end - 1 - i + tasks) % tasks)
        available = pool + (abi.AVAILABLE + LINE * task)
        with code.when(available.acquire()), code.when(available.exchange(0)):
            # Only now is the job read: it cannot end while this thread holds one of its tasks.
            views, args = (pool + abi.JOB_VIEWS).acquire(), (pool + abi.JOB_ARGS).acquire()
            status = code.call(_job(code.pointer(args)).run_task, views, args, task, thread)
            with code.when(status != NEXT):
                pool[abi.FAILED] = 1
            (pool + abi.UNFINISHED).exchange(-1, "add")


def _run_task(code: Code) -> None:
    """``run_task(views, args, task, thread)`` walks the body for each block of a task.

    It does so in the thread's own frame.
    """
    starts, args = map(code.pointer, code.parameters[:2])
    (task, thread), job, strides = code.parameters[2:], _job(args), args + abi.FORK_HEADER
    frame = code.pointer(starts[0] + thread * job.frame_bytes)
    frame[abi.FRAME_SLOT], frame[abi.ZERO_SLOT] = frame.address, 0
    first, end = task * job.blocks / job.tasks, (task + 1) * job.blocks / job.tasks
    with code.loop(minimum(end, first + job.stop), start=first + job.start) as block:
        with code.loop(job.slices) as k:
            offset = block * strides[2 * k] + task * strides[2 * k + 1]
            frame[abi.FIRST_EXTERNAL_SLOT + k] = starts[1 + k] + offset
        body = where(block == job.blocks - 1, job.last_body, job.body)
        stopped = Variable(code.call(job.walk, body, frame, 0, 0))
        with code.loop_while(lambda: stopped.get() != 0):
            following = code.call(job.resume, starts[0], body, frame, stopped.get())
            code.finish_if(following == 0)
            stopped.set(code.call(job.walk, body, frame, 0, following))


FORK, RUN_TASK = Function(_fork, is_brief=True), Function(_run_task, words=4, is_brief=True)
SERVE, TAKE_TASKS = (Function(each, words=2, is_brief=True) for each in (_serve, _take_tasks))

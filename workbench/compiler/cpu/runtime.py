"""The source of the loop that walks a plan's table, and of the threads' share in it, for Numba.

A *frame* is the memory of one walk: slots that hold the addresses of arrays, then room for one
step's addresses and loop counters, and then the arena.
"""

from __future__ import annotations

from workbench.compiler.cpu.ir import JUMP, LEAVE, NEXT

#: A table starts with its length, the number of slots in a frame, the most views that a step has,
#: and whether steps are to be timed.
TABLE_HEAD = END, SLOTS, MOST_VIEWS, TIMED = range(4)
#: A step starts with these, followed by its views, outer loops and arguments.
STEP_HEAD = KERNEL, LENGTH, TARGET, VIEWS, LOOPS, COST, TICKS = range(7)
#: The first slots hold the frame's own address and zero. The arguments and results follow.
FRAME_SLOT, ZERO_SLOT, FIRST_EXTERNAL_SLOT = range(3)
MOST_LOOPS = 64
#: After about so many nanoseconds a walk returns to Python, which can then see an interrupt.
BETWEEN_PAUSES = 20_000_000

#: The words of the pool. Those that different threads write lie in different cache lines.
LINE = 8
OWNER, EPOCH, LEFT, FAILED = (i * LINE for i in range(4))
RESTS_UNTIL = OWNER + 1
JOB_VIEWS, JOB_ARGS, JOB_TASKS = EPOCH + 1, EPOCH + 2, EPOCH + 3
THREADS, ACQUIRE, RELEASE, YIELD, SHARE = range(4 * LINE, 4 * LINE + 5)
#: Each worker has a line with its lock and whether it sleeps, and each task one with its claim.
WORKERS, MOST_WORKERS, MOST_TASKS = 5 * LINE, 256, 1024
CLAIMS = WORKERS + MOST_WORKERS * LINE
POOL_WORDS = CLAIMS + MOST_TASKS * LINE
#: A worker waits for more work for so many ticks of the clock, about half a millisecond, before it
#: sleeps. Where the clock is slow, the number of turns ends the wait.
_PATIENCE, _MOST_SPINS = 1_000_000, 200_000
#: The ticks over which waits for a worker are averaged.
_CREDIT = 200_000_000
#: The turns of a wait between offers of the core to other threads: a worker's, and the caller's.
_WORKER_YIELDS, _CALLER_YIELDS = 256, 12_000

#: The arguments of `fork`, which two strides for each slice follow. Its first view is room for a
#: frame for each thread. It runs the rounds from `ROUND` to `ROUND_END`; in each, every task does
#: one of its blocks.
FORK_HEAD = POOL, WALK, TASK, BODY, LAST_BODY, BLOCKS, TASKS, ROUND, ROUND_END, FRAME, SLICES = (
    range(11)
)

# A tuple holds its items, and an array its data pointer, right after the object's header.
_WALK = f"""
def kernel(plan, frame, arrays, start):
    table, slots = at(plan, np.int64), at(frame, np.int64)
    views = frame + 8 * table[{SLOTS}]
    addresses, turns = at(views, np.int64), at(views + 8 * table[{MOST_VIEWS}], np.int64)
    if arrays and not start:
        for k in range(at(arrays + {object.__basicsize__}, np.int64)[0]):
            array = at(arrays + {tuple.__basicsize__}, np.int64)[k]
            slots[{FIRST_EXTERNAL_SLOT} + k] = at(array + {object.__basicsize__}, np.int64)[0]
    step, spent, timed = max(start, {len(TABLE_HEAD)}), 0, table[{TIMED}]
    while step < table[{END}]:
        if spent > {BETWEEN_PAUSES} and arrays:
            return -step
        spent += table[step + {COST}]
        began = ticks() if timed else 0
        count, loops = table[step + {VIEWS}], table[step + {LOOPS}]
        first = step + {len(STEP_HEAD)}
        for v in range(count):
            addresses[v] = slots[table[first + 2 * v]] + table[first + 2 * v + 1]
        first += 2 * count
        args = plan + 8 * (first + loops * (count + 1))
        for loop in range(loops):
            turns[loop] = 0
        while True:
            status = call_kernel(table[step + {KERNEL}], (views, args))
            loop = loops - 1
            while loop >= 0:  # Count on, as an odometer does.
                axis = first + loop * (count + 1)
                turns[loop] += 1
                moves = 1 if turns[loop] < table[axis] else 1 - table[axis]
                for v in range(count):
                    addresses[v] += moves * table[axis + 1 + v]
                if moves == 1:
                    break
                turns[loop] = 0
                loop -= 1
            if loop < 0 or status != {NEXT}:
                break
        if timed:
            table[step + {TICKS}] += ticks() - began
        if status == {NEXT}:
            step += table[step + {LENGTH}]
        elif status == {JUMP}:
            step = table[step + {TARGET}]
        else:
            return step
    return 0
"""

_TASK = f"""
def kernel(views, args, task, thread):
    p, a = at(views, np.int64), at(args, np.int64)
    frame = p[0] + thread * a[{FRAME}]
    slots = at(frame, np.int64)
    slots[{FRAME_SLOT}], slots[{ZERO_SLOT}] = frame, 0
    first, end = task * a[{BLOCKS}] // a[{TASKS}], (task + 1) * a[{BLOCKS}] // a[{TASKS}]
    for block in range(first + a[{ROUND}], min(end, first + a[{ROUND_END}])):
        for k in range(a[{SLICES}]):
            strides = {len(FORK_HEAD)} + 2 * k
            slots[{FIRST_EXTERNAL_SLOT} + k] = p[1 + k] + block * a[strides] + task * a[strides + 1]
        body = a[{LAST_BODY}] if block == a[{BLOCKS}] - 1 else a[{BODY}]
        if call_kernel(a[{WALK}], (body, frame, 0, 0)):
            return {LEAVE}
    return {NEXT}
"""

# A thread starts at its own part of the tasks, so that it meets the same rows each time, and then
# helps from the far end. It reads the job only once it has claimed a task, so the job is not over.
_SHARE = f"""
def kernel(address, thread):
    pool = at(address, np.int64)
    tasks = pool[{JOB_TASKS}]
    first, end = thread * tasks // pool[{THREADS}], (thread + 1) * tasks // pool[{THREADS}]
    for turn in range(tasks):
        task = first + turn if first + turn < end else (end - 1 - turn + tasks) % tasks
        claim = address + 8 * ({CLAIMS} + {LINE} * task)
        if fetch(claim) and exchange(claim, 0):
            args = fetch(address + {8 * JOB_ARGS})
            job = fetch(address + {8 * JOB_VIEWS}), args, task, thread
            if call_kernel(at(args, np.int64)[{TASK}], job) != {NEXT}:
                pool[{FAILED}] = 1
            add(address + {8 * LEFT}, -1)
    return {NEXT}
"""

# The caller waits only for tasks that another thread has begun, so a worker that sleeps, or that
# the system does not run, costs nothing but its help. On a busy machine a worker may be stopped in
# the middle of a task. Once such waits take a sixth of the time, the pool rests.
_FORK = f"""
def kernel(views, args):
    a = at(args, np.int64)
    address, tasks = a[{POOL}], a[{TASKS}]
    began = ticks()
    alone = not address or began < fetch(address + {8 * RESTS_UNTIL})
    if alone or exchange(address + {8 * OWNER}, 1):  # Another plan may have the pool.
        for task in range(tasks):
            if call_kernel(a[{TASK}], (views, args, task, 0)) != {NEXT}:
                return {LEAVE}
        return {NEXT}
    pool = at(address, np.int64)
    pool[{JOB_VIEWS}], pool[{JOB_ARGS}], pool[{JOB_TASKS}] = views, args, tasks
    pool[{LEFT}], pool[{FAILED}] = tasks, 0
    for task in range(tasks):
        publish(address + 8 * ({CLAIMS} + {LINE} * task), 1)
    add(address + {8 * EPOCH}, 1)
    for thread in range(1, min(tasks, pool[{THREADS}])):
        line = {WORKERS} + {LINE} * thread
        if fetch(address + 8 * (line + 1)) and exchange(address + 8 * (line + 1), 0):
            call_routine(pool[{RELEASE}], (pool[line],))
    call_kernel(pool[{SHARE}], (address, 0))
    spins = 0
    done = ticks()
    while fetch(address + {8 * LEFT}):
        spins += 1
        relax()
        if spins % {_CALLER_YIELDS} == 0 and pool[{YIELD}]:
            call_routine(pool[{YIELD}], (0,))
    waited = ticks() - done
    if waited > 2 * (done - began):
        pool[{RESTS_UNTIL}] = max(pool[{RESTS_UNTIL}], done - {_CREDIT}) + 6 * waited
    status = {LEAVE} if pool[{FAILED}] else {NEXT}
    publish(address + {8 * OWNER}, 0)
    return status
"""

_SERVE = f"""
def kernel(address, thread):
    pool, line, seen = at(address, np.int64), {WORKERS} + {LINE} * thread, 0
    while True:
        spins = 0
        since = ticks()
        while fetch(address + {8 * EPOCH}) == seen:
            spins += 1
            relax()
            if spins % {_WORKER_YIELDS}:
                continue
            waited = ticks() - since
            if waited > {_PATIENCE} or spins > {_MOST_SPINS}:
                publish(address + 8 * (line + 1), 1)
                call_routine(pool[{ACQUIRE}], (pool[line], 1))
                spins = 0
                since = ticks()
            elif pool[{YIELD}]:
                call_routine(pool[{YIELD}], (0,))
        seen = fetch(address + {8 * EPOCH})
        call_kernel(pool[{SHARE}], (address, thread))
    return {NEXT}
"""

SOURCES = {"walk": _WALK, "task": _TASK, "share": _SHARE, "fork": _FORK, "serve": _SERVE}

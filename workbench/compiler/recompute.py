"""Computes a large array again for each of its readers, where that is cheaper than storing it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from workbench.compiler.costs import is_cheap
from workbench.compiler.fusion import in_each_run
from workbench.compiler.program import Buffer, Item, Step, count_uses

#: The bytes from which an array leaves the cache before it is read.
_LARGE = 2**20
_MAX_READERS, _MAX_CHAIN = 3, 3


def _with_buffer(step: Step, old: Buffer, new: Buffer) -> Step:
    views = tuple(v._replace(buffer=new) if v.buffer is old else v for v in step.views)
    return step._replace(views=views)


def _recomputed(steps: Sequence[Step], uses: Counter[Buffer]) -> Iterable[Step]:
    done: list[Step] = []  # from the last to the first
    # The steps that read each buffer, by their index in `done`.
    readers: dict[Buffer, list[int]] = defaultdict(list)
    written: set[Buffer] = set()
    # For a step that is recomputed, the length of the chain of such steps that it starts.
    chain: dict[int, int] = {}
    for step in reversed(steps):
        out, *operands = (view.buffer for view in step.views)
        indices = list(dict.fromkeys(readers[out]))
        length = 1 + max((chain.get(index, 0) for index in indices), default=0)
        copies = [step]
        if (
            step.kind == "map"
            and max(view.buffer.nbytes for view in step.views) >= _LARGE
            and out.in_arena
            and uses[out] == 1 + len(readers[out])  # Nothing outside this run uses it.
            and 1 < len(indices) <= _MAX_READERS
            and length <= _MAX_CHAIN
            and is_cheap(step)
            # A copy must read no more memory than it saves, and its operands must not change.
            and sum(view.distinct_size == view.size for view in step.views[1:]) <= 1
            and written.isdisjoint(operands)
            and all(done[index].kind in ("map", "fold") for index in indices)
        ):
            for index in indices[1:]:
                new = Buffer(out.nbytes)
                done[index] = _with_buffer(done[index], out, new)
                copies.append(_with_buffer(step, out, new))
                uses.update(operands)
            chain.update((len(done) + i, length) for i in range(len(copies)))
        for copy in copies:
            for buffer in operands:
                readers[buffer].append(len(done))
            done.append(copy)
        written.add(out)
    return reversed(done)


def recompute_cheap_steps(items: Sequence[Item]) -> list[Item]:
    """Give each reader of a cheap map of one large array its own copy, with which it can fuse."""
    uses = count_uses(items)
    if all(buffer.nbytes < _LARGE for buffer in uses):
        return list(items)
    return in_each_run(items, lambda steps: _recomputed(steps, uses))

"""Gives each intermediate buffer a place in one arena, and reuses places that are free again."""

from __future__ import annotations

from collections import defaultdict

from workbench.compiler.program import Buffer, Program

ALIGNMENT = 64  # a cache line


def _lifetimes(program: Program) -> dict[Buffer, list[int]]:
    """The first and the last step that needs each buffer of the arena."""
    spans: dict[Buffer, list[int]] = {}
    loops_ending = defaultdict(list)
    for top, end in program.loops:
        loops_ending[end].append(top)
    used: list[list[Buffer]] = []
    for number, step in enumerate(program.steps):
        used.append([])
        for view in step.views:
            buffer = view.buffer
            while buffer.inside is not None:
                buffer = buffer.inside
            if buffer.external is None and buffer.constant is None:
                spans.setdefault(buffer, [number, number])[1] = number
                used[-1].append(buffer)
        # What was made before a loop and is used in it is needed again on each turn.
        for top in loops_ending[number]:
            for buffers in used[top:]:
                for buffer in buffers:
                    if spans[buffer][0] < top:
                        spans[buffer][1] = number
    return spans


def _room(buffer: Buffer) -> int:
    """A buffer's size, rounded up by at most an eighth so that similar ones can share a place."""
    unit = max(ALIGNMENT, 1 << max(buffer.nbytes.bit_length() - 4, 0))
    return -(-buffer.nbytes // unit) * unit


def assign(program: Program) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset in the arena, and the arena's size."""
    starting, ending = defaultdict(list), defaultdict(list)
    for buffer, (first, last) in _lifetimes(program).items():
        starting[first].append(buffer)
        ending[last].append(buffer)
    offsets, size = {}, 0
    free: dict[int, list[int]] = defaultdict(list)
    for number in range(len(program.steps)):
        for buffer in starting[number]:
            if places := free[_room(buffer)]:
                offsets[buffer] = (
                    places.pop()
                )  # The last one freed is the likeliest to be in cache.
            else:
                offsets[buffer], size = size, size + _room(buffer)
        for buffer in ending[number]:
            free[_room(buffer)].append(offsets[buffer])
    return offsets, size

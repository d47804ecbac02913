"""The second tier of a tape: the body of a Python loop becomes one instruction.

Most of the time of an instruction goes to finding its case and its operands. So where a sequence
of opcodes repeats, the interpreter gets a case for the whole sequence, in which results stay in
the processor's registers. Each number goes through the same operations as before.
"""

from __future__ import annotations

import itertools
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from workbench.compiler.cpu.tape import CALL, LOADED, Superinstruction, Tape
from workbench.compiler.program import Item, every_item, rewritten

#: Opcodes that repeat, with no call among them.
_REPEATS = re.compile(rb"([^\0]{6,100}?)\1{7,}")
#: Limits that keep the interpreter quick to compile: all cases have at most so many parts, and
#: each is used at least so often.
_MOST_PARTS, _LEAST_USES = 500, 16


class _Iteration(NamedTuple):
    """The words from `start` to `stop`, as a superinstruction and the words that it reads."""

    start: int
    stop: int
    sequence: Superinstruction
    words: array[int]


def _iterations(
    tape: Tape, known: dict[Superinstruction, Superinstruction]
) -> Iterator[_Iteration]:
    words, starts, position = tape.words, [], 0
    lengths = [0, *(1 + len(formula.dtypes) for formula in tape.formulas)]
    while position < len(words):
        starts.append(position)
        position += lengths[words[position]] or 4 + words[position + 3]
    opcodes = bytes([x if x < 256 else CALL for x in map(words.__getitem__, starts)])
    starts.append(position)
    for match in _REPEATS.finditer(opcodes):
        period = len(match[1])
        for first in range(match.start(), match.end(), period):
            bounds = starts[first : first + period + 1]
            sequence, read = _joined([words[a:b] for a, b in itertools.pairwise(bounds)])
            yield _Iteration(bounds[0], bounds[-1], known.setdefault(sequence, sequence), read)


def _joined(instructions: Sequence[Sequence[int]]) -> tuple[Superinstruction, array[int]]:
    """Values are numbered as they are loaded or computed. Only a place's last value is stored."""
    last_writer = {each[1]: i for i, each in enumerate(instructions)}
    numbers: dict[int, int] = {}
    parts, words, count = [], array("i"), 0
    for i, (opcode, out, *operands) in enumerate(instructions):
        sources = []
        for word in operands:
            sources.append(numbers.get(word, LOADED))
            if word not in numbers:
                words.append(word)
                numbers[word], count = count, count + 1
        numbers[out], count = count, count + 1
        if is_stored := last_writer[out] == i:
            words.append(out)
        parts.append((opcode, tuple(sources), is_stored))
    return tuple(parts), words


def with_superinstructions(items: Sequence[Item]) -> list[Item]:
    """The items, with the commonest sequences on their tapes as single instructions."""
    known: dict[Superinstruction, Superinstruction] = {}
    found = {x: list(_iterations(x, known)) for x in every_item(items) if type(x) is Tape}
    counts = Counter(id(each.sequence) for iterations in found.values() for each in iterations)
    common = sorted(known, key=lambda sequence: -counts[id(sequence)])
    sizes = itertools.accumulate(map(len, common))
    chosen = tuple(
        sequence
        for sequence, size in zip(common, sizes, strict=True)
        if size <= _MOST_PARTS and counts[id(sequence)] >= _LEAST_USES
    )
    numbers = {id(sequence): i for i, sequence in enumerate(chosen)}

    def shortened(tape: Tape) -> Tape:
        words, checks, done = array("i"), {}, 0
        old_checks = sorted(tape.checks, reverse=True)

        def copy_until(stop: int) -> None:
            while old_checks and old_checks[-1] < stop:
                position = old_checks.pop()
                checks[len(words) + position - done] = tape.checks[position]
            words.extend(tape.words[done:stop])

        for start, stop, sequence, read in found[tape]:
            if id(sequence) in numbers:
                copy_until(start)
                words.append(1 + len(tape.formulas) + numbers[id(sequence)])
                words.extend(read)
                done = stop
        copy_until(len(tape.words))
        return replace(tape, words=words, checks=checks, superinstructions=chosen)

    return rewritten(items, lambda x: [shortened(x) if chosen and type(x) is Tape else x])

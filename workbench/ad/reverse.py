"""Reverse mode: write each operator on a tape, then sweep it backward with cotangents."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from contextvars import copy_context
from typing import NamedTuple

from workbench.core.call import Call, Pull, Values
from workbench.core.config import Settings, settings
from workbench.core.interpreter import Interpreter
from workbench.core.op import OUT, Op, Params, Spec, Tracer, Value
from workbench.core.snapshots import Snapshots
from workbench.ops.reduce import unbroadcast


class ReverseTracer(Tracer):
    __slots__ = ("place", "primal")

    def __init__(self, interpreter: Reverse, primal: Value, place: int) -> None:
        self.interpreter, self.primal, self.place = interpreter, primal, place
        self.shape, self.dtype = primal.shape, primal.dtype

    def below(self) -> Value:
        return self.primal


class Entry(NamedTuple):
    """One operator on the tape. Values that its rule does not read are reduced to a `Spec`."""

    op: Op
    params: Params
    operands: tuple[Value, ...]
    out: Value
    #: The positions of the operands that depend on the inputs, and their places on the tape.
    wanted: tuple[int, ...]
    parents: tuple[int, ...]
    settings: Settings


class CallEntry(NamedTuple):
    """A call on the tape. Its results have the places just after it."""

    pull: Pull
    residuals: Values
    results: int
    wanted: tuple[int, ...]
    parents: tuple[int, ...]
    settings: Settings
    has_effect: bool


#: A tape meets the same few shapes again and again, so its entries share their specs.
_spec = functools.lru_cache(maxsize=1024)(Spec)
#: Makes an entry from a tuple of its fields, without the cost of a Python call.
_entry = functools.partial(tuple.__new__, Entry)


class Reverse(Interpreter):
    mode = "reverse"

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        #: The inputs come first. They, and the results of calls, hold a place with None.
        self.tape: list[Entry | CallEntry | None] = []
        self.inputs = 0
        self._snapshots = Snapshots()

    def input(self, primal: Value) -> ReverseTracer:
        self.tape.append(None)
        self.inputs += 1
        return ReverseTracer(self, primal, self.inputs - 1)

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        primals, wanted, parents = self._split(operands)
        out = op(*primals, **params)
        if op.derivative is None or out.dtype.kind != "f":
            return out

        keeps = op.derivative.keeps(wanted)
        for i, primal in enumerate(primals):
            if i not in keeps:
                if primal.shape:
                    primals[i] = _spec(primal.shape, primal.dtype)
            elif primal is operands[i]:  # A constant may be the caller's, who may write into it.
                primals[i] = self._snapshots.take(primal)
        kept_out = out if OUT in keeps or not out.shape else _spec(out.shape, out.dtype)
        entry = _entry((op, params, tuple(primals), kept_out, wanted, parents, settings.get()))
        self.tape.append(entry)
        return ReverseTracer(self, out, self._place_of(entry))

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        primals, wanted, parents = self._split([self._snapshots.take(x) for x in operands])
        results, active, residuals, pull = call.vjp(primals, wanted)
        call.check_results([*results, *residuals], self)
        entry = CallEntry(
            pull, residuals, len(results), wanted, parents, settings.get(), call.has_effect
        )
        self.tape.extend([entry, *[None] * len(results)])
        first = self._place_of(entry) + 1
        return [
            ReverseTracer(self, result, first + i) if active[i] else result
            for i, result in enumerate(results)
        ]

    def _place_of(self, entry: Entry | CallEntry) -> int:
        """Where an entry was just written. The function's threads may have written more since."""
        place = len(self.tape) - 1
        while self.tape[place] is not entry:
            place -= 1
        return place

    def _split(self, operands: Values) -> tuple[list[Value], tuple[int, ...], tuple[int, ...]]:
        primals: list[Value] = []
        wanted, parents = [], []
        for operand in operands:
            if type(operand) is ReverseTracer and operand.interpreter is self:
                wanted.append(len(primals))
                parents.append(operand.place)
                operand = operand.primal
            primals.append(operand)
        return primals, tuple(wanted), tuple(parents)

    def primal(self, value: Value) -> Value:
        return value.primal if self.owns(value) else value

    def sweep(self, seeds: Iterable[tuple[Value, Value]], *, last: bool) -> list[Value | None]:
        """Pull cotangents of some outputs back, and return that of each input. None is zero.

        The `last` sweep frees the tape as it goes.
        """
        cotangents: list[Value | None] = [None] * len(self.tape)
        for output, cotangent in seeds:
            if self.owns(output):
                _add(cotangents, [output.place], [cotangent])
        if last:
            self._snapshots = Snapshots()
        copy_context().run(self._sweep, cotangents, last)
        return cotangents[: self.inputs]

    def _sweep(self, cotangents: list[Value | None], last: bool) -> None:
        tape = self.tape
        for place in reversed(range(self.inputs, len(tape))):
            entry = tape[place]
            if entry is None:
                continue
            if last:
                tape[place] = None
            if entry.settings is not settings.get():
                settings.set(entry.settings)
            if isinstance(entry, Entry):
                if (cotangent := cotangents[place]) is not None:
                    cotangents[place] = None
                    _add(cotangents, entry.parents, self.pull(place, entry, cotangent))
                continue
            span = slice(place + 1, place + 1 + entry.results)
            several, cotangents[span] = cotangents[span], [None] * entry.results
            if entry.has_effect or any(cotangent is not None for cotangent in several):
                _add(cotangents, entry.parents, self.pull_call(place, entry, several))

    def pull(self, place: int, entry: Entry, cotangent: Value) -> Values:
        """What the entry at `place` adds to the cotangent of each of its parents."""
        op, params, operands, out, wanted, _, _ = entry
        assert op.derivative is not None
        terms = op.derivative.vjp(cotangent, wanted, out, *operands, **params)
        fitted = []
        for n, i in enumerate(wanted):
            term, shape = terms[n], operands[i].shape
            fitted.append(term if term.shape == shape else unbroadcast(term, shape))
        return fitted

    def pull_call(self, place: int, entry: CallEntry, cotangents: Values) -> Values:
        return entry.pull(entry.residuals, cotangents)


def _add(cotangents: list[Value | None], places: Sequence[int], terms: Values) -> None:
    for n, term in enumerate(terms):
        if term is not None:
            earlier = cotangents[place := places[n]]
            cotangents[place] = term if earlier is None else earlier + term

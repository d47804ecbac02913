"""Reverse mode: write each operator on a tape, then sweep it backward with cotangents."""

from __future__ import annotations

import threading
from collections.abc import Iterable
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


def _spec(value: Value) -> Value:
    return Spec(value.shape, value.dtype) if value.shape else value


class Reverse(Interpreter):
    mode = "reverse"

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        #: The inputs come first. They, and the results of calls, hold a place with None.
        self.tape: list[Entry | CallEntry | None] = []
        self.inputs = 0
        self._snapshots = Snapshots()
        self._writing = threading.Lock()  # The function may hand its values to threads.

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
                primals[i] = _spec(primal)
            elif primal is operands[i]:  # A constant may be the caller's, who may write into it.
                primals[i] = self._snapshots.take(primal)
        kept_out = out if OUT in keeps else _spec(out)
        entry = Entry(op, params, tuple(primals), kept_out, wanted, parents, settings.get())
        with self._writing:
            self.tape.append(entry)
            return ReverseTracer(self, out, len(self.tape) - 1)

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        primals, wanted, parents = self._split([self._snapshots.take(x) for x in operands])
        results, active, residuals, pull = call.vjp(primals, wanted)
        call.check_results([*results, *residuals], self)
        entry = CallEntry(
            pull, residuals, len(results), wanted, parents, settings.get(), call.has_effect
        )
        with self._writing:
            first = len(self.tape) + 1
            self.tape += [entry, *[None] * len(results)]
        return [
            ReverseTracer(self, result, first + i) if active[i] else result
            for i, result in enumerate(results)
        ]

    def _split(self, operands: Values) -> tuple[list[Value], tuple[int, ...], tuple[int, ...]]:
        primals, wanted, parents = list(operands), [], []
        for i, operand in enumerate(operands):
            if type(operand) is ReverseTracer and operand.interpreter is self:
                primals[i] = operand.primal
                wanted.append(i)
                parents.append(operand.place)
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
                _add(cotangents, output.place, cotangent)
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
            terms: Values = ()
            if isinstance(entry, CallEntry):
                span = slice(place + 1, place + 1 + entry.results)
                several, cotangents[span] = cotangents[span], [None] * entry.results
                if entry.has_effect or any(cotangent is not None for cotangent in several):
                    terms = self.pull_call(place, entry, several)
            elif (cotangent := cotangents[place]) is not None:
                cotangents[place] = None
                terms = self.pull(place, entry, cotangent)
            for parent, term in zip(entry.parents, terms, strict=False):
                _add(cotangents, parent, term)

    def pull(self, place: int, entry: Entry, cotangent: Value) -> Values:
        """What the entry at `place` adds to the cotangent of each of its parents."""
        op, params, operands, out, wanted = entry[:5]
        assert op.derivative is not None
        terms = op.derivative.vjp(cotangent, wanted, out, *operands, **params)
        return [
            term if term.shape == operands[i].shape else unbroadcast(term, operands[i].shape)
            for i, term in zip(wanted, terms, strict=True)
        ]

    def pull_call(self, place: int, entry: CallEntry, cotangents: Values) -> Values:
        return entry.pull(entry.residuals, cotangents)


def _add(cotangents: list[Value | None], place: int, term: Value | None) -> None:
    if term is not None:
        earlier = cotangents[place]
        cotangents[place] = term if earlier is None else earlier + term

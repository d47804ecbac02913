"""Reverse mode: write each operator on a tape, then sweep it backward with cotangents."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextvars import copy_context
from typing import NamedTuple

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
    operands: list[Value]
    out: Value
    #: The positions of the operands that depend on the inputs, and their places on the tape.
    wanted: tuple[int, ...]
    parents: list[int]
    settings: Settings


def _spec(value: Value) -> Value:
    return Spec(value.shape, value.dtype) if value.shape else value


class Reverse(Interpreter):
    mode = "reverse"

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        self.tape: list[Entry | None] = []  # None stands for an input.
        self._snapshots = Snapshots()
        self._writing = threading.Lock()  # The function may hand its values to threads.

    def input(self, primal: Value) -> ReverseTracer:
        self.tape.append(None)
        return ReverseTracer(self, primal, len(self.tape) - 1)

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        primals, positions, parents = list(operands), [], []
        for i, operand in enumerate(operands):
            if type(operand) is ReverseTracer and operand.interpreter is self:
                primals[i] = operand.primal
                positions.append(i)
                parents.append(operand.place)
        out = op(*primals, **params)
        if op.derivative is None or out.dtype.kind != "f":
            return out

        wanted = tuple(positions)
        keeps = op.derivative.keeps(wanted)
        for i, primal in enumerate(primals):
            if i not in keeps:
                primals[i] = _spec(primal)
            elif primal is operands[i]:  # A constant may be the caller's, who may write into it.
                primals[i] = self._snapshots.take(primal)
        kept_out = out if OUT in keeps else _spec(out)
        entry = Entry(op, params, primals, kept_out, wanted, parents, settings.get())
        with self._writing:
            self.tape.append(entry)
            return ReverseTracer(self, out, len(self.tape) - 1)

    def primal(self, value: Value) -> Value:
        return value.primal if self.owns(value) else value

    def sweep(self, seeds: Iterable[tuple[Value, Value]], *, last: bool) -> list[Value | None]:
        """Pull cotangents of some outputs back, and return that of each input, None for zero.

        The `last` sweep frees the tape as it goes.
        """
        cotangents: list[Value | None] = [None] * len(self.tape)
        for output, cotangent in seeds:
            if self.owns(output):
                _add(cotangents, output.place, cotangent)
        inputs = [place for place, entry in enumerate(self.tape) if entry is None]
        if last:
            self._snapshots = Snapshots()
        copy_context().run(self._sweep, cotangents, last)
        return [cotangents[place] for place in inputs]

    def _sweep(self, cotangents: list[Value | None], last: bool) -> None:
        tape = self.tape
        for place in reversed(range(len(tape))):
            entry, cotangent = tape[place], cotangents[place]
            if entry is None:
                continue
            if last:
                tape[place] = None
            if cotangent is None:
                continue
            cotangents[place] = None
            if entry.settings is not settings.get():
                settings.set(entry.settings)
            for parent, term in zip(entry.parents, self.pull(place, entry, cotangent), strict=True):
                _add(cotangents, parent, term)

    def pull(self, place: int, entry: Entry, cotangent: Value) -> list[Value]:
        """What the entry at `place` adds to the cotangent of each of its parents."""
        op, params, operands, out, wanted = entry[:5]
        assert op.derivative is not None
        terms = op.derivative.vjp(cotangent, wanted, out, *operands, **params)
        return [
            term if term.shape == operands[i].shape else unbroadcast(term, operands[i].shape)
            for i, term in zip(wanted, terms, strict=True)
        ]


def _add(cotangents: list[Value | None], place: int, term: Value) -> None:
    earlier = cotangents[place]
    cotangents[place] = term if earlier is None else earlier + term

"""Reverse mode: write each operator on a tape, then sweep it backward with cotangents."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, copy_context
from typing import NamedTuple

import numpy as np

from workbench.ad.differentiation import (
    Care,
    Differentiation,
    are_known,
    care,
    checked,
    for_seeds,
    is_constant,
    optimistically,
    order,
    runs_user_code,
)
from workbench.ad.edge_cases import infinities
from workbench.ad.edge_cases.expansions import StoreOnTape
from workbench.ad.edge_cases.kinks import KINKED, Kinks, may_have_kink
from workbench.ad.edge_cases.masks import SELECTING, MaskedTracer, Masks
from workbench.core.call import Call, Pullback
from workbench.core.config import Settings, settings
from workbench.core.interpreter import Tracer
from workbench.core.op import OUT, Op
from workbench.core.snapshots import shared_snapshot
from workbench.core.values import Params, Spec, Value, Values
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

    call: Call
    operands: Values
    pull: Pullback
    residuals: Values
    results: int
    wanted: tuple[int, ...]
    parents: tuple[int, ...]
    settings: Settings


#: A tape meets the same few shapes again and again, so its entries share their specs.
_spec = functools.lru_cache(maxsize=1024)(Spec)
#: Makes an entry from a tuple of its fields, without the cost of a Python call.
_entry = functools.partial(tuple.__new__, Entry)
#: The level that tracks the unused elements of the running sweep's cotangents, if any does.
_masks: ContextVar[Masks | None] = ContextVar("masks", default=None)


class Reverse(Differentiation):
    mode = "reverse"

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        #: The inputs come first. They, and the results of calls, hold a place with None.
        self.tape: list[Entry | CallEntry | None] = []
        self.inputs = 0
        self._snapshots: dict[object, np.ndarray] = {}
        self._runs_user_code = False

    @functools.cached_property
    def kinks(self) -> Kinks:
        return Kinks(self, StoreOnTape(self.tape, lines=min(self.order, 2)))

    def input(self, primal: Value) -> ReverseTracer:
        self.tape.append(None)
        self.inputs += 1
        return ReverseTracer(self, primal, self.inputs - 1)

    def apply(
        self, op: Op, operands: tuple[Value, ...], params: Params, out: Value = None
    ) -> Value:
        primals, wanted, parents = self._split(operands)
        if out is None:
            out = op(*primals, **params)
            if op.derivative is None or out.dtype.kind != "f":
                return out
            if self.has_met_kink or (op in KINKED and may_have_kink(op, primals)):
                return self.kinks.link(op, operands, params, out)

        assert op.derivative is not None
        keeps = op.derivative.keeps(wanted)
        for i, primal in enumerate(primals):
            if i not in keeps:
                if primal.shape:
                    primals[i] = _spec(primal.shape, primal.dtype)
            elif primal is operands[i]:  # A constant may be the caller's, who may write into it.
                primals[i] = shared_snapshot(primal, self._snapshots)
        kept_out = out if OUT in keeps or not out.shape else _spec(out.shape, out.dtype)
        entry = _entry((op, params, tuple(primals), kept_out, wanted, parents, settings.get()))
        tape = self.tape
        place = len(tape)
        tape.append(entry)
        return ReverseTracer(self, out, place if tape[place] is entry else self._place_of(entry))

    def link(self, op: Op, operands: tuple[Value, ...], params: Params, out: Value) -> Value:
        return Reverse.apply(self, op, operands, params, out)

    def with_derivative_of(self, tracer: Value, primal: Value) -> Value:
        return ReverseTracer(self, primal, tracer.place)

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        return self.kinks.apply_call(call, operands, self._record_call)

    def _record_call(self, call: Call, operands: Values) -> list[Value]:
        primals, wanted, parents = self._split(
            [shared_snapshot(x, self._snapshots) for x in operands]
        )
        results, active, residuals, pull = self.on_primals(lambda: call.vjp(primals, wanted))
        call.check_results([*results, *residuals], self)
        if runs_user_code(call):
            self._runs_user_code, primals = True, [_spec(x.shape, x.dtype) for x in primals]
        entry = CallEntry(
            call, primals, pull, residuals, len(results), wanted, parents, settings.get()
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

    def pull_back(self, outputs: Values, cotangents: Values, *, last: bool) -> Values:
        """The sweep for cotangents from the user, with no more care than it turns out to need."""
        seeds = list(zip(outputs, cotangents, strict=True))
        given = not order.get() or all(map(is_constant, cotangents))
        sweep = functools.partial(self.sweep, seeds, zeros_are_unused=given)
        return for_seeds(cotangents, self.attempt, sweep, [*outputs, *cotangents], last)

    def attempt(self, derive: Callable[..., Values], outputs: Values, last: bool) -> Values:
        """``derive(last=...)``, which sweeps from `outputs`, and may be repeated with more care."""
        can_repeat = not self._runs_user_code and are_known(outputs)
        frees = last and not can_repeat
        derivatives = optimistically(functools.partial(derive, last=frees), can_repeat)
        if last:
            self.tape[:] = [None] * len(self.tape)
            self._snapshots.clear()
        return derivatives

    def sweep(
        self, seeds: Iterable[tuple[Value, Value]], *, last: bool, zeros_are_unused: bool = False
    ) -> list[Value | None]:
        """Pull cotangents of some outputs back, and return that of each input. None is zero.

        The `last` sweep frees the tape as it goes.
        """
        masks = Masks() if care.get() > Care.NONE else None
        cotangents: list[Value | None] = [None] * len(self.tape)
        for output, cotangent in seeds:
            if self.owns(output):
                seed = masks.seed(cotangent) if masks and zeros_are_unused else cotangent
                _add(cotangents, [output.place], [seed])
        if last:
            self._snapshots.clear()
        copy_context().run(self._sweep, cotangents, last, masks)
        of_inputs = cotangents[: self.inputs]
        return list(map(masks.value, of_inputs)) if masks else of_inputs

    def _sweep(self, cotangents: list[Value | None], last: bool, masks: Masks | None) -> None:
        _masks.set(masks)
        tape, pull, current = self.tape, self.pull, settings.get()
        for place in reversed(range(self.inputs, len(tape))):
            entry = tape[place]
            if entry is None:
                continue
            if last:
                tape[place] = None
            if entry.settings is not current:
                settings.set(current := entry.settings)
            if isinstance(entry, Entry):
                if (cotangent := cotangents[place]) is not None:
                    cotangents[place] = None
                    _add(cotangents, entry.parents, pull(place, entry, cotangent))
                continue
            span = slice(place + 1, place + 1 + entry.results)
            several, cotangents[span] = cotangents[span], [None] * entry.results
            if entry.call.has_effect or any(cotangent is not None for cotangent in several):
                _add(cotangents, entry.parents, self.pull_call(place, entry, several))

    def pull(self, place: int, entry: Entry, cotangent: Value) -> Values:
        """What the entry at `place` adds to the cotangent of each of its parents."""
        op, params, operands, out, wanted, _, _ = entry
        assert op.derivative is not None
        if (masks := _masks.get()) and op in SELECTING:
            cotangent = masks.wrap(cotangent)
        terms = op.derivative.vjp(cotangent, wanted, out, *operands, **params)
        if masks and masks.sees_infinities:
            terms = [infinities.absorbed(x, cotangent, op, operands, out) for x in terms]
        fitted = []
        for n, i in enumerate(wanted):
            term, shape = terms[n], operands[i].shape
            fitted.append(term if term.shape == shape else unbroadcast(term, shape))
        return (
            list(map(masks.unwrap, fitted)) if masks and type(cotangent) is MaskedTracer else fitted
        )

    def pull_call(self, place: int, entry: CallEntry, cotangents: Values) -> Values:
        pull, masks = functools.partial(entry.pull, entry.residuals), _masks.get()
        if entry.call.symmetric and not entry.call.has_effect:
            terms = pull(masks.around(entry.call, cotangents) if masks else cotangents)
        else:  # A rule of the user's may hide a NaN from the check at the end.
            cotangents = checked(cotangents)
            terms = masks.through_user_rule(pull, cotangents) if masks else pull(cotangents)
        return list(map(masks.unwrap, terms)) if masks else terms


def _add(cotangents: list[Value | None], places: Sequence[int], terms: Values) -> None:
    for n, term in enumerate(terms):
        if term is not None:
            earlier = cotangents[place := places[n]]
            cotangents[place] = term if earlier is None else earlier + term


# A tape is freed all at once, and glibc would hand that memory back to the system, only to fault it
# in again for the next gradient. Freeing one large block tells it to keep twice that much.
np.empty(16 * 2**20, np.uint8)

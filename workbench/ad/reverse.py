"""Reverse mode: write each operator on a tape, then sweep the tape backward with cotangents.

The cotangent of a value is the derivative of the result with respect to that value. Each
operator's `vjp` rule turns the cotangent of its result into one term for each operand, and the
terms that a value gets from all its uses are added up. `Reverse.apply` writes the tape, and
`Reverse.sweep` and `Reverse.pull` are the backward pass.

The lines on masks and kinks serve `edge_cases`, and `_pull_in_place` only saves time. Both can be
skipped on a first reading.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from workbench.ad.differentiation import (
    Care,
    Differentiation,
    are_known,
    care,
    checked,
    is_constant,
    optimistically,
    order,
    runs_user_code,
    unchecked_if_transposed,
    with_callbacks_done,
)
from workbench.ad.edge_cases import infinities
from workbench.ad.edge_cases.expansions import ReverseExpansions
from workbench.ad.edge_cases.kinks import KINKED, Kinks, may_have_kink
from workbench.ad.edge_cases.masks import SELECTING, MaskedTracer, Masks
from workbench.ad.tape import CallEntry, OpEntry
from workbench.core.call import Call
from workbench.core.config import settings
from workbench.core.interpreter import Tracer, dispatch, observer
from workbench.core.memory import BYTES_PER_CHECK, check_room
from workbench.core.op import OUT, Op
from workbench.core.ownership import WRITES, replacing
from workbench.core.snapshots import shared_snapshot
from workbench.core.source import Source, current_origin, user_sources
from workbench.core.stage import StageTracer, staging
from workbench.core.values import Params, Shape, Spec, Value, Values
from workbench.ops.elementwise import add
from workbench.ops.index import add_part, adds_in_place, assign, index, scatter, take
from workbench.ops.reduce import unbroadcast
from workbench.ops.shape import reshape, reshaped

#: A tape meets the same few shapes again and again, so its entries share their specs.
_spec = functools.lru_cache(maxsize=1024)(Spec)
#: Makes an entry from a tuple of its fields, without the cost of a Python call.
_op_entry = functools.partial(tuple.__new__, OpEntry)
_ENTRY_BYTES = 500
_ON_PARTS = frozenset([index, take, assign, scatter])


class ReverseTracer(Tracer):
    __slots__ = ("place", "primal")
    parts = ("primal",)

    def __init__(self, interpreter: Reverse, primal: Value, place: int) -> None:
        #: `place` is its position on the tape.
        self.interpreter, self.primal, self.place = interpreter, primal, place
        self.shape, self.dtype = primal.shape, primal.dtype

    def below(self) -> Value:
        return self.primal


class Reverse(Differentiation):
    mode = "reverse"

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        #: The inputs come first. They, and the results of calls, hold their position with None.
        self.tape: list[OpEntry | CallEntry | None] = []
        self.inputs = 0
        self._snapshots: dict[object, np.ndarray] = {}
        self._runs_user_code = False
        self._until_check = BYTES_PER_CHECK
        # Finding the user's line takes time, so it is done only if somebody will see the line.
        self._keeps_lines = observer.get() is not None or staging.get()

    @functools.cached_property
    def kinks(self) -> Kinks:
        # A second derivative at a kink looks along two random directions, a first along one.
        return Kinks(self, ReverseExpansions(self.tape, directions=min(self.order, 2)))

    # The forward pass.

    def input(self, primal: Value) -> ReverseTracer:
        self.tape.append(None)
        self.inputs += 1
        return ReverseTracer(self, primal, self.inputs - 1)

    def apply(
        self, op: Op, operands: tuple[Value, ...], params: Params, out: Value = None
    ) -> Value:
        """Compute an operator, unless its result `out` is given, and write it on the tape."""
        primals, wanted, parents = self._split(operands)
        if out is None:
            out = dispatch(op, primals, params)
            if op.derivative is None or out.dtype.kind not in "fc":
                return out
            if self.has_met_kink or (op in KINKED and may_have_kink(op, primals)):
                return self.kinks.link(op, operands, params, out)

        kept = out
        self._until_check -= _ENTRY_BYTES
        for x in (out, *primals):
            if x.shape or type(x) is np.ndarray:  # Numbers cannot change, and take no room.
                primals, kept = self._residuals(op, operands, primals, wanted, out)
                break
        if self._until_check < 0:
            self._until_check = BYTES_PER_CHECK
            check_room(f"The tape of {self.name}({self.function})", len(self.tape))
        lines = self._lines_of(out) if self._keeps_lines else ()
        entry = _op_entry((op, params, primals, kept, wanted, parents, settings.get(), lines))
        tape = self.tape
        place = len(tape)
        tape.append(entry)
        return ReverseTracer(self, out, place if tape[place] is entry else self._place_of(entry))

    def _residuals(
        self, op: Op, operands: Values, primals: Values, wanted: tuple[int, ...], out: Value
    ) -> tuple[tuple[Value, ...], Value]:
        """The operands and the result, with just a `Spec` for each that the rule will not read."""
        keeps, kept = op.derivative.keeps(wanted), list(primals)  # type: ignore[union-attr]
        for i, primal in enumerate(primals):
            if i not in keeps:
                if primal.shape:
                    kept[i] = _spec(primal.shape, primal.dtype)
            elif primal is operands[i] and isinstance(primal, np.ndarray):
                # A constant may be the caller's array, which the caller may write into.
                kept[i] = shared_snapshot(primal, self._snapshots)
        self._until_check -= 8 * math.prod(out.shape)
        return tuple(kept), out if OUT in keeps or not out.shape else _spec(out.shape, out.dtype)

    def _lines_of(self, out: Value) -> tuple[Source, ...]:
        """The user's running line. A stage has just found it, if that made the result."""
        nodes = out.interpreter.nodes if type(out) is StageTracer else None  # type: ignore[attr-defined]
        return nodes[-1].sources if nodes and out.var in nodes[-1].results else user_sources()

    def link(self, op: Op, operands: tuple[Value, ...], params: Params, out: Value) -> Value:
        result = self.apply(op, operands, params, out)
        if self.observer is not None:
            self.observer.linked(self, result)
        return result

    def with_derivative_of(self, tracer: Value, primal: Value) -> Value:
        return ReverseTracer(self, primal, tracer.place)

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        return self.kinks.apply_call(*with_callbacks_done(call, operands), self._record_call)

    def _record_call(self, call: Call, operands: Values) -> list[Value]:
        copies = [shared_snapshot(x, self._snapshots) for x in operands]
        given, wanted, parents = self._split(copies)
        primals = list(given)
        results, active, residuals, pullback = self.on_primals(lambda: call.vjp(primals, wanted))
        call.check_results([*results, *residuals], self)
        if runs_user_code(call):  # Such a call is never run again, so its operands can go.
            self._runs_user_code, primals = True, [_spec(x.shape, x.dtype) for x in primals]
        lines = user_sources() if self._keeps_lines else ()
        entry = CallEntry(
            call, primals, pullback, residuals, len(results), wanted, parents, settings.get(), lines
        )
        self.tape.extend([entry, *[None] * len(results)])
        first = self._place_of(entry) + 1
        return [
            ReverseTracer(self, result, first + i) if active[i] else result
            for i, result in enumerate(results)
        ]

    def _place_of(self, entry: OpEntry | CallEntry) -> int:
        """Where an entry was just written. The function's threads may have written more since."""
        place = len(self.tape) - 1
        while self.tape[place] is not entry:
            place -= 1
        return place

    def _split(
        self, operands: Values
    ) -> tuple[tuple[Value, ...], tuple[int, ...], tuple[int, ...]]:
        """The primals; which operands are its own tracers; and where on the tape those are."""
        primals: list[Value] = []
        wanted, parents = [], []
        for operand in operands:
            if type(operand) is ReverseTracer and operand.interpreter is self:
                wanted.append(len(primals))
                parents.append(operand.place)
                operand = operand.primal
            primals.append(operand)
        return tuple(primals), tuple(wanted), tuple(parents)

    # The backward pass. Throughout, None stands for a zero cotangent.

    def pull_back(self, outputs: Values, cotangents: Values, *, release_tape: bool) -> Values:
        """The cotangents of the inputs. It sweeps a second time if the first meets an edge case."""
        seeds = list(zip(outputs, cotangents, strict=True))
        are_constant = not order.get() or all(map(is_constant, cotangents))
        sweep = functools.partial(self.sweep, seeds, zeros_are_unused=are_constant)
        return unchecked_if_transposed(
            cotangents, self.with_retry, sweep, [*outputs, *cotangents], release_tape
        )

    def with_retry(
        self, derive: Callable[..., Values], outputs: Values, release_tape: bool
    ) -> Values:
        """Call `derive`, which sweeps from `outputs`, and call it again at an edge case."""
        can_repeat = not self._runs_user_code and are_known(outputs)
        frees = release_tape and not can_repeat
        derivatives = optimistically(functools.partial(derive, release_tape=frees), can_repeat)
        if release_tape:
            self.tape[:] = [None] * len(self.tape)
            self._snapshots.clear()
        return derivatives

    def sweep(
        self,
        seeds: Iterable[tuple[Value, Value]],
        *,
        release_tape: bool,
        zeros_are_unused: bool = False,
    ) -> Values:
        """One backward pass, from pairs of an output and its cotangent, to those of the inputs.

        With `release_tape` it frees each entry once that is used, so no sweep can follow. With
        `zeros_are_unused`, a 0 in a seed means that this output element is not asked for, so that
        a NaN on its way does no harm.
        """
        seeds = list(seeds)

        def run() -> Values:
            return copy_context().run(self._sweep, seeds, release_tape, zeros_are_unused)

        return run() if self.observer is None else self.observer.sweep(self, seeds, run)

    def _sweep(
        self, seeds: Sequence[tuple[Value, Value]], release_tape: bool, zeros_are_unused: bool
    ) -> Values:
        tape, looking, current = self.tape, self.observer, settings.get()
        pull_op, keeps_lines = self.pull, self._keeps_lines
        masks = Masks() if care.get() > Care.NONE else None
        cotangents: list[Value | None] = [None] * len(tape)
        for output, cotangent in seeds:
            if self.owns(output) and cotangent is not None:
                seed = masks.seed(cotangent) if masks and zeros_are_unused else cotangent
                earlier = cotangents[output.place]
                cotangents[output.place] = seed if earlier is None else add(earlier, seed)
        if release_tape:
            self._snapshots.clear()

        for place in reversed(range(self.inputs, len(tape))):
            if (entry := tape[place]) is None:
                continue
            if release_tape:
                tape[place] = None
            # The cotangents of the entry's results are complete, and are not needed again.
            pull: Any
            if type(entry) is OpEntry:
                pull, given = pull_op, [cotangents[place]]
                if given[0] is None:
                    continue
                cotangents[place] = None
            else:
                assert isinstance(entry, CallEntry)
                span = slice(place + 1, place + 1 + entry.result_count)
                pull, given = self.pull_call, cotangents[span]
                if all(x is None for x in given) and not entry.call.has_effect:
                    continue
                cotangents[span] = [None] * entry.result_count
            if entry.settings is not current:
                settings.set(current := entry.settings)
            if keeps_lines:
                current_origin.set(entry)
            if looking is not None:
                run = functools.partial(pull, entry, given, masks)
                terms = looking.pull(self, place, entry, given, run)
            elif pull is pull_op and entry[0] in _ON_PARTS:
                terms = self._pull_in_place(entry, given, cotangents, masks)
            else:
                terms = pull(entry, given, masks)
            # Each parent adds up the terms from all its uses.
            for i, parent in enumerate(entry.parents):
                term, earlier = terms[i], cotangents[parent]
                if term is None or earlier is None:
                    cotangents[parent] = earlier if term is None else term
                else:  # An observer sees only operators.
                    cotangents[parent] = earlier + term if looking is None else add(earlier, term)
            terms = term = earlier = None  # They may be large, and the next rule needs the memory.

        of_inputs = cotangents[: self.inputs]
        return list(map(masks.value, of_inputs)) if masks else of_inputs

    def pull(self, entry: OpEntry, cotangents: Values, masks: Masks | None) -> Values:
        """Apply an operator's `vjp` rule: what it adds to the cotangent of each of its parents."""
        op, params, operands, out, wanted, _, _, _ = entry
        (cotangent,) = cotangents
        rules = op.derivative if self.observer is None else self.observer.derivative(op)
        if masks and op in SELECTING:
            cotangent = masks.wrap(cotangent)
        terms = rules.vjp(cotangent, wanted, out, *operands, **params)  # type: ignore[union-attr]
        if masks and masks.sees_infinities:  # 0 * inf is 0 where an operand is infinite.
            terms = [infinities.absorbed(x, cotangent, op, operands, out) for x in terms]
        fitted = []
        for term, i in zip(terms, wanted):  # noqa: B905  (The check would take a tenth of the time.)
            shape = operands[i].shape  # If it was broadcast, its copies add up.
            fitted.append(term if term.shape == shape else unbroadcast(term, shape))
        if masks and type(cotangent) is MaskedTracer:
            return list(map(masks.unwrap, fitted))
        return fitted

    def _pull_in_place(
        self, entry: Any, given: list[Value], cotangents: list[Value], masks: Masks | None
    ) -> Values:
        """`pull` for a read or a write of a part of an array, at the cost of that part alone."""
        op, parent = entry.op, entry.parents[0]
        if op in WRITES:
            return replacing(given, 0, lambda cotangent: self.pull(entry, [cotangent], masks))
        add_to: Any = functools.partial(add_part, op, entry.operands, entry.params)
        before: Any = self.tape[parent]
        if cotangents[parent] is None and type(before) is OpEntry and before.op is reshape:
            # An index with several arrays reads the rows of a reshaped array.
            add_to, parent = _through_reshape(add_to, before.out.shape), before.parents[0]
        if cotangents[parent] is None or not adds_in_place(op, entry.operands):
            return self.pull(entry, given, masks)
        if masks:
            total = replacing(cotangents, parent, lambda x: add_to(*map(masks.wrap, (*given, x))))
            cotangents[parent] = masks.unwrap(total)
        else:
            cotangents[parent] = replacing(cotangents, parent, functools.partial(add_to, *given))
        return [None]

    def pull_call(self, entry: CallEntry, cotangents: Values, masks: Masks | None) -> Values:
        """The same for a call, which gave its pullback when it was recorded."""
        call, pullback = entry.call, functools.partial(entry.pullback, entry.residuals)
        if call.is_custom or call.has_effect:
            cotangents = checked(cotangents)  # The user's code may hide a NaN from the last check.
            terms = masks.through_user_rule(pullback, cotangents) if masks else pullback(cotangents)
        else:
            terms = pullback(masks.wrap_for_call(call, cotangents) if masks else cotangents)
        return list(map(masks.unwrap, terms)) if masks else terms


def _through_reshape(add_to: Callable[[Value, Value], Value], shape: Shape) -> Callable[..., Value]:
    return lambda part, total: reshaped(add_to(part, reshaped(total, shape)), total.shape)


# A tape is freed all at once, and glibc would hand that memory back to the system, only to fault it
# in again for the next gradient. Freeing one large block tells it to keep twice that much.
np.empty(16 * 2**20, np.uint8)

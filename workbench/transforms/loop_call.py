"""`LoopCall`, the base of the calls that repeat one graph, with the rules that they share.

Each rule transforms the graph of one step, and makes a new loop of it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.flat import or_zeros
from workbench.ad.graph_cache import cached
from workbench.ad.graphs import (
    Derived,
    active_outputs,
    batch_graph,
    jvp_graph,
    partial_eval,
    unobserved,
    vjp_graph,
    with_batched_outputs,
    with_zero_outputs,
)
from workbench.core.call import Call, Pushforward
from workbench.core.evaluator import evaluator
from workbench.core.flags import Flags, chosen, cut, either, flagged, negated, present, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import run_with
from workbench.core.source import current_origin
from workbench.core.values import Spec, Value, Values
from workbench.ops.elementwise import cast
from workbench.ops.long_sums import dtype_of_total
from workbench.ops.shape import move_axis

_evaluator = cached(evaluator)


class LoopCall(Call):
    """A loop. Its operands, and the inputs of `body`, are the carry, sequences, then constants."""

    body: Graph
    carried: int
    sequences: int
    is_self_contained = True

    def _with_body(self, body: Graph, origins: Sequence[int], sequences: int) -> LoopCall:
        """Such a loop of another body. Part i of its carry comes from part ``origins[i]``."""
        raise NotImplementedError

    def _decides_length(self, flags: Flags) -> bool:
        """Whether the number of steps depends on a flagged input of the body."""
        return False

    def _parts(self, operands: Sequence[Any]) -> list[list[Any]]:
        """The operands, cut into the carry, the sequences and the constants."""
        return cut(operands, self.carried, self.sequences)

    def _fixed_point(
        self, flags: Flags, outputs_of: Callable[[Flags], Flags]
    ) -> tuple[Flags, Flags]:
        """Flags for the body's inputs and outputs that agree on the carry.

        If a step flags a part of the carry, as when that becomes active, the next step gets it so.
        """
        while True:
            before, rest = cut(flags, self.carried)
            after, made = cut(unobserved(functools.partial(outputs_of, flags)), self.carried)
            carry = either(before, after)
            if carry == before:
                return flags, carry + made
            flags = carry + rest

    def _active(self, wanted: Sequence[int]) -> tuple[Flags, Flags]:
        """The inputs and outputs of the body that depend on the wanted operands, in some step."""
        return self._fixed_point(
            flagged(wanted, len(self.body.inputs)),
            lambda flags: active_outputs(self.body, flags, self.name),
        )

    def _batched(self, size: int, batched: Flags) -> tuple[Flags, Flags]:
        """The inputs and outputs of the body that have a batch axis, in some step."""
        return self._fixed_point(
            list(batched), lambda flags: batch_graph(self.body, size, flags, self.name)[1]
        )

    def _batched_if_uneven(self, batched: Flags) -> list[bool]:
        """The same for the inputs, if examples stop at different steps: all that a step changes."""
        changes = [y is not x for x, y in zip(self.body.inputs, self.body.outputs, strict=False)]
        return [*either(batched[: self.carried], changes), *batched[self.carried :]]

    def _step(self, constants: Values) -> Callable[[Values], list[Value]]:
        """The body as a function of the carry and rows. What needs neither is computed now."""
        varies = [i < self.carried + self.sequences for i in range(len(self.body.inputs))]
        once, rest, varying = partial_eval(self.body, varies)
        fixed, residuals = cut(once.replay(constants), varying.count(False))
        outputs = spread(fixed, negated(varying))
        places, evaluate = chosen(range(len(outputs)), varying), _evaluator(rest)

        def step(operands: Values) -> list[Value]:
            for place, result in zip(places, evaluate([*operands, *residuals]), strict=True):
                outputs[place] = result
            return outputs

        return step

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self.push_through(flat.jvp, primals, tangents)

    def push_through(
        self, push: Pushforward, primals: Values, tangents: Values
    ) -> tuple[Values, Values]:
        # One loop computes both. A tangent is carried, scanned or constant as its primal is.
        def pushed(active: Flags) -> Derived:
            return jvp_graph(self.body, active, self.name, push)

        active, active_out = self._fixed_point(present(tangents), lambda flags: pushed(flags)[1])
        body, found = pushed(active)
        body = with_zero_outputs(body, self.body.outputs, found, active_out)
        carried, sequences, _ = map(sum, self._parts(active))
        count = len(active_out)

        def by_part(both: Sequence[Any], count: int, old: list[int], new: list[int]) -> list[Any]:
            pairs = zip(cut(both[:count], *old), cut(both[count:], *new), strict=True)
            return [x for of_primals, of_tangents in pairs for x in of_primals + of_tangents]

        parts = len(primals), [self.carried, self.sequences], [carried, sequences]
        outputs = by_part(body.outputs, count, [self.carried], [carried])
        loop = self._with_body(
            Graph(by_part(body.inputs, *parts), body.nodes, outputs),
            [*range(self.carried), *chosen(range(self.carried), active[: self.carried])],
            self.sequences + sequences,
        )
        results = loop(*by_part([*primals, *chosen(or_zeros(tangents, primals), active)], *parts))
        carry, of_carry, ys, of_ys = cut(results, self.carried, carried, count - self.carried)
        return carry + ys, spread(of_carry + of_ys, active_out)

    def _seeded(self, active: Flags, seeded: Flags) -> Flags:
        """Which outputs of the body have a cotangent in some step. Zeros might meet an inf."""
        while True:
            trial = functools.partial(vjp_graph, self.body, active, seeded, self.name)
            carry = either(seeded[: self.carried], unobserved(trial)[1][: self.carried])
            if carry == seeded[: self.carried]:
                return seeded
            seeded = [*carry, *seeded[self.carried :]]

    def _pulled_back(
        self,
        cotangents: Values,
        active: Flags,
        length: int,
        run: Callable[[Graph, Values, Flags], Values],
    ) -> Values:
        """The cotangents of all operands, from a loop in the other direction.

        `run` makes that loop from the `_backward_body`, its first carry, and flags for the parts of
        this carry that have a cotangent in it.
        """
        seeded = self._seeded(active, present(cotangents))
        pulled, reached = vjp_graph(self.body, active, seeded, self.name)
        body, in_carry, summed = _backward_body(
            pulled, self.name, self.carried, self.sequences, length, seeded, reached
        )
        start = [*chosen(cotangents[: self.carried], in_carry), *[None] * len(summed)]
        results = run(body, or_zeros(start, body.inputs[: len(start)]), in_carry)
        carry, totals, xs = cut(results, sum(in_carry), len(summed))
        rest = spread([*xs, *map(cast, totals, summed)], reached[self.carried :])
        return spread(carry, in_carry) + rest

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        flags, out_flags = self._batched(size, batched)
        operands = flat.with_batch_axis(size, operands, batched, flags)
        body, found = batch_graph(self.body, size, flags, self.name)
        body = with_batched_outputs(body, size, found, out_flags)

        def swapped(values: Values, flags: Flags, places: range) -> list[Value]:
            """A sequence has the axis of steps first, and a batch that of examples."""
            return [
                move_axis(x, 0, 1) if flags[i] and i in places else x for i, x in enumerate(values)
            ]

        operands = swapped(operands, flags, range(self.carried, self.carried + self.sequences))
        results = self._with_body(body, range(self.carried), self.sequences)(*operands)
        return swapped(results, out_flags, range(self.carried, len(results))), out_flags

    def dependents(self, flags: Flags, through: Callable[[Graph, Flags], Flags]) -> Flags | None:
        flags, out_flags = self._fixed_point(flags, functools.partial(through, self.body))
        return None if self._decides_length(flags) else out_flags

    def known_part(self, unknown: Flags) -> tuple[Call, Flags, Flags] | None:
        unknown, unknown_out = self._fixed_point(unknown, lambda x: partial_eval(self.body, x)[2])
        if self._decides_length(unknown):
            return None
        known, _, found = partial_eval(self.body, unknown)
        takes, gives = negated(unknown), negated(unknown_out)
        body = known.pruned(chosen(spread(known.outputs, negated(found)), gives))
        carry, xs, _ = self._parts(takes)
        return self._with_body(body, chosen(range(self.carried), carry), sum(xs)), takes, gives


def _added(total: Value, term: Value) -> Value:
    return total + cast(term, total.dtype)


@cached
def _backward_body(
    pulled: Graph,
    name: str,
    carried: int,
    sequences: int,
    length: int,
    seeded: Flags,
    reached: Flags,
) -> tuple[Graph, Flags, list[np.dtype]]:
    """The body of a backward loop, from the `vjp_graph` of the forward one's.

    It carries the cotangents of the flagged parts of the carry, and running sums of those of the
    constants, which have the given dtypes in the end. Its sequences start with the cotangents of
    the stacked results.
    """
    primals, seeds = cut(pulled.inputs, len(reached))
    in_carry = seeded[:carried]
    of_carry, of_ys = cut(seeds, sum(in_carry))
    summed = chosen(primals[carried + sequences :], reached[carried + sequences :])
    totals = [Spec(x.shape, dtype_of_total(x.dtype, length)) for x in summed]
    # A running sum has the line of its term.
    made_by = {var: node for node in pulled.nodes for var in node.results}

    def step(operands: Values) -> Values:
        given, sums, y_terms, xs = cut(operands, len(of_carry), len(totals), len(of_ys))
        every = spread(pulled.replay([*xs, *given, *y_terms]), reached)
        carry, x_terms, terms = cut(every, carried, sequences)
        terms = chosen(terms, present(terms))
        origins = map(made_by.get, pulled.outputs[len(pulled.outputs) - len(terms) :])
        sums = [
            run_with(current_origin, origin, functools.partial(_added, total, term))
            for total, term, origin in zip(sums, terms, origins, strict=True)
        ]
        carry = or_zeros(chosen(carry, in_carry), of_carry)
        return [*carry, *sums, *chosen(x_terms, present(x_terms))]

    body = flat.stage(name, step, [*of_carry, *totals, *of_ys, *primals])
    return body, in_carry, [x.dtype for x in summed]

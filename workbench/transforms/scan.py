"""scan: a loop that stays one node under every transform, however many steps it makes.

`Scan` is the call. Each of its rules transforms the graph of one step, and makes a new scan of it.
The function `scan` stages the user's step, and applies the call.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
    split_graph,
    unobserved,
    vjp_graph,
    with_batched_outputs,
    with_zero_outputs,
)
from workbench.core.call import Call, Pullback, Pushforward, Split, Target
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.flags import Flags, chosen, cut, either, negated, present, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, calls_are_opened, name_of
from workbench.core.node import Node
from workbench.core.stage import BodyStage
from workbench.core.trees import Tree, flatten_like, paths, without_caches
from workbench.core.values import Spec, Value, Values, describe
from workbench.guards.effects import traced_for_all_steps
from workbench.numpy._arguments import as_shape
from workbench.numpy._convert import cast_weak, check_fits, is_weak, result_type, stacked
from workbench.numpy._traced import Traced
from workbench.ops.elementwise import cast
from workbench.ops.index import index
from workbench.ops.long_sums import dtype_of_total
from workbench.ops.shape import move_axis
from workbench.transforms.calling import call_traced, check_function
from workbench.transforms.flat_tree import FlatTree, is_array, is_writable, to_operand, to_result
from workbench.transforms.states import states_frozen


@dataclass(eq=False)
class Scan(Call):
    """The `Call` that `wb.scan` makes.

    Its operands, and the inputs of `body`, are the carry, the sequences, then constants. Its
    results, and the outputs of `body`, are the carry, then the sequences that it makes.

    Attributes
    ----------
    body : Graph
        One step.
    carried, sequences : int
        How many of the operands are the carry, and how many are sequences.
    length : int
        The number of steps.
    backward : bool
        Whether it runs from the last row to the first.

    Examples
    --------
    >>> total = lambda xs: wb.scan(lambda total, x: (total + x, None), 0.0, xs)[0]
    >>> (call,) = wb.extend.stage(total, np.ones(5)).graph.calls()
    >>> call.carried, call.sequences, call.length
    (1, 1, 5)
    """

    body: Graph
    carried: int
    sequences: int
    length: int
    backward: bool = False
    name = "scan"
    is_self_contained = True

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

    def infer(self) -> list[Spec]:
        is_stacked = [i >= self.carried for i in range(len(self.body.outputs))]
        return flat.batch_specs(self.length, self.body.outputs, is_stacked)

    def evaluate(self, operands: Values) -> Values:
        carry, xs, constants = self._parts(operands)
        ys = [np.empty(*spec) for spec in self.infer()[self.carried :]]
        if not self.length:
            return [*carry, *ys]
        # What depends on the constants alone is computed just once.
        varies = [i < len(carry) + len(xs) for i in range(len(operands))]
        once, step, varying = partial_eval(self.body, varies)
        fixed, residuals = cut(once.replay(constants), varying.count(False))
        outputs = spread(fixed, negated(varying))
        places = chosen(range(len(outputs)), varying)
        for i in range(self.length)[:: -1 if self.backward else 1]:
            results = step.replay([*carry, *[x[i] for x in xs], *residuals])
            for place, result in zip(places, results, strict=True):
                outputs[place] = result
            carry = outputs[: self.carried]
            for y, row in zip(ys, outputs[self.carried :], strict=True):
                y[i] = row
        return [*carry, *ys]

    def lower(self, target: Target, operands: Values) -> Values:
        carry, xs, constants = self._parts(operands)
        return target.loop(self.body, carry, xs, constants, self.length, self.backward)

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self.push_through(flat.jvp, primals, tangents)

    def push_through(
        self, push: Pushforward, primals: Values, tangents: Values
    ) -> tuple[Values, Values]:
        # One scan computes both. A tangent is carried, scanned or constant as its primal is.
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
        loop = replace(
            self,
            body=Graph(by_part(body.inputs, *parts), body.nodes, outputs),
            carried=self.carried + carried,
            sequences=self.sequences + sequences,
        )
        results = loop(*by_part([*primals, *chosen(or_zeros(tangents, primals), active)], *parts))
        carry, of_carry, ys, of_ys = cut(results, self.carried, carried, count - self.carried)
        return carry + ys, spread(of_carry + of_ys, active_out)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        # The residuals are the carries that the steps got. The backward scan runs each step again.
        body = self.body
        active, active_out = self._fixed_point(
            [i in wanted for i in range(len(primals))],
            lambda flags: active_outputs(body, flags, self.name),
        )
        keeping = Graph(body.inputs, body.nodes, [*body.outputs, *body.inputs[: self.carried]])
        results, carries = cut(replace(self, body=keeping)(*primals), len(active_out))

        def pullback(residuals: Values, cotangents: Values) -> Values:
            every = self._backward_scan(residuals, cotangents, active)
            return [every[i] for i in wanted]

        return results, active_out, [*carries, *primals[self.carried :]], pullback

    def _seeded(self, active: Flags, seeded: Flags) -> Flags:
        """Which outputs of the body have a cotangent in some step. Zeros might meet an inf."""
        while True:
            trial = functools.partial(vjp_graph, self.body, active, seeded, self.name)
            carry = either(seeded[: self.carried], unobserved(trial)[1][: self.carried])
            if carry == seeded[: self.carried]:
                return seeded
            seeded = [*carry, *seeded[self.carried :]]

    def _backward_scan(self, residuals: Values, cotangents: Values, active: Flags) -> Values:
        """The cotangents of all operands, from a scan in the other direction."""
        seeded = self._seeded(active, present(cotangents))
        pulled, reached = vjp_graph(self.body, active, seeded, self.name)
        body, in_carry, summed = _backward_body(
            pulled, self.carried, self.sequences, self.length, seeded, reached
        )
        of_carry, of_ys = cut(cotangents, self.carried)
        start = [*chosen(of_carry, in_carry), *[None] * len(summed)]
        ys = chosen(of_ys, present(of_ys))
        sequences = len(ys) + self.carried + self.sequences
        loop = Scan(body, len(start), sequences, self.length, not self.backward)
        results = loop(*or_zeros(start, body.inputs[: len(start)]), *ys, *residuals)
        carry, totals, xs = cut(results, sum(in_carry), len(summed))
        rest = spread([*xs, *map(cast, totals, summed)], reached[self.carried :])
        return spread(carry, in_carry) + rest

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        def mapped(flags: Flags) -> Derived:
            return batch_graph(self.body, size, flags, self.name)

        flags, out_flags = self._fixed_point(list(batched), lambda flags: mapped(flags)[1])
        body, found = mapped(flags)

        def swapped(values: Values, flags: Flags, places: range) -> list[Value]:
            """A scan has the axis of steps first, and a batch that of examples."""
            return [
                move_axis(x, 0, 1) if flags[i] and i in places else x for i, x in enumerate(values)
            ]

        operands = flat.with_batch_axis(size, operands, batched, flags)
        operands = swapped(operands, flags, range(self.carried, self.carried + self.sequences))
        results = replace(self, body=with_batched_outputs(body, size, found, out_flags))(*operands)
        return swapped(results, out_flags, range(self.carried, len(results))), out_flags

    def dependents(self, flags: Flags, through: Callable[[Graph, Flags], Flags]) -> Flags:
        return self._fixed_point(flags, functools.partial(through, self.body))[1]

    def known_part(self, unknown: Flags) -> tuple[Call, Flags, Flags]:
        unknown, unknown_out = self._fixed_point(unknown, lambda x: partial_eval(self.body, x)[2])
        known, _, found = partial_eval(self.body, unknown)
        takes, gives = negated(unknown), negated(unknown_out)
        body = known.pruned(chosen(spread(known.outputs, negated(found)), gives))
        carried, sequences, _ = map(sum, self._parts(takes))
        return replace(self, body=body, carried=carried, sequences=sequences), takes, gives

    def split(self) -> Split | None:
        # The record of each step is stacked, and the second scan reads it as more sequences.
        if (graphs := split_graph(self.body)) is None:
            return None
        (recorder, replayer), place = graphs, self.carried + self.sequences
        before, constants, record = cut(replayer.inputs, place, len(self.body.inputs) - place)
        body = Graph([*before, *record, *constants], replayer.nodes, replayer.outputs)
        second = replace(self, body=body, sequences=self.sequences + len(record))
        return Split(replace(self, body=recorder), len(body.outputs), second, place)

    def exposing(
        self,
        is_kink: Callable[[Node], bool],
        operands: Values,
        apply: Callable[[Call, Values], Values],
    ) -> Values:
        # A first scan gives each step's carry, from which a batch gives the kinks' results in all
        # steps. A second scan reads those as sequences.
        body, (start, xs, constants) = self.body, self._parts(operands)
        exposed = [var for node in body.nodes if is_kink(node) for var in node.results]
        carry_inputs, x_inputs, constant_inputs = self._parts(body.inputs)
        first = replace(self, body=body.pruned([*body.outputs[: self.carried], *carry_inputs]))
        carries = (apply(first, operands) if self.carried else [])[self.carried :]
        flags = [i < self.carried + self.sequences for i in range(len(operands))]
        of_step = body.pruned(exposed).replay
        made, have = flat.vmap(self.name, of_step, self.length, flags, [*carries, *xs, *constants])
        made = flat.with_batch_axis(self.length, made, have, [True] * len(made))
        inputs = [*carry_inputs, *x_inputs, *exposed, *constant_inputs]
        rest = Graph(inputs, [node for node in body.nodes if not is_kink(node)], body.outputs)
        second = replace(self, body=rest.pruned(), sequences=self.sequences + len(exposed))
        return second(*start, *xs, *made, *constants)


@cached
def _backward_body(
    pulled: Graph, carried: int, sequences: int, length: int, seeded: Flags, reached: Flags
) -> tuple[Graph, Flags, list[np.dtype]]:
    """The body of a backward scan, from the `vjp_graph` of the forward one's.

    It carries the cotangents of the flagged parts of the carry, and running sums of those of the
    constants, which have the given dtypes in the end. Its sequences start with the cotangents of
    the stacked results.
    """
    primals, seeds = cut(pulled.inputs, len(reached))
    in_carry = seeded[:carried]
    of_carry, of_ys = cut(seeds, sum(in_carry))
    summed = chosen(primals[carried + sequences :], reached[carried + sequences :])
    totals = [Spec(x.shape, dtype_of_total(x.dtype, length)) for x in summed]

    def step(operands: Values) -> Values:
        given, sums, y_terms, xs = cut(operands, len(of_carry), len(totals), len(of_ys))
        every = spread(pulled.replay([*xs, *given, *y_terms]), reached)
        carry, x_terms, terms = cut(every, carried, sequences)
        terms = chosen(terms, present(terms))
        sums = [total + cast(term, total.dtype) for total, term in zip(sums, terms, strict=True)]
        carry = or_zeros(chosen(carry, in_carry), of_carry)
        return [*carry, *sums, *chosen(x_terms, present(x_terms))]

    body = flat.stage("scan", step, [*of_carry, *totals, *of_ys, *primals])
    return body, in_carry, [x.dtype for x in summed]


def _length(xs: FlatTree, length: Any) -> int:
    lengths = {x.shape[:1] for x in xs.values} | (
        {as_shape(length)} if length is not None else set()
    )
    if not lengths:
        raise ArgumentValueError("scan cannot tell how many steps to make.", "Give xs or length.")
    if len(lengths) > 1 or () in lengths:
        given = "" if length is None else f", and length is {length}"
        raise ShapeError(
            "scan needs one number of steps, but xs has the shapes "
            f"{[x.shape for x in xs.values]}{given}.",
            "Give arrays with the same first axis. A list is a tree: make it an array.",
        )
    return lengths.pop()[0]


class _StepFunction:
    """The user's step as a function of operands. It learns the carry's dtypes as it is traced."""

    def __init__(self, f: Callable[..., Any], carry: FlatTree, xs: FlatTree) -> None:
        self.f, self.carry, self.xs = f, carry, xs
        for leaf in carry.leaves:
            check_fits(leaf)
        self.dtypes = [value.dtype for value in carry.values]
        self.weak = [is_weak(carry.leaves[place]) for place in carry.places]
        #: Which parts are arrays in every step, even if they have no axes.
        self.arrays = [is_writable(carry.leaves[place]) for place in carry.places]

    def __call__(self, *operands: Value) -> Values:
        carry, xs = cut(operands, len(self.dtypes))
        boxes = list(map(Traced, carry, self.weak))
        for box, writable in zip(boxes, self.arrays, strict=True):
            box.is_scalar = box.is_scalar and not writable
        given = self.carry.replaced(boxes)
        with states_frozen("scan"):
            returned = call_traced(self.f, given, self.xs.replaced(map(Traced, xs)))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ArgumentTypeError(
                f"The step of scan, {name_of(self.f)}, did not return a pair.",
                "Return (carry, y), or (carry, None) if there is nothing to collect.",
            )
        self.ys = FlatTree(returned[1], is_array, exact=True)
        return [*self._next_carry(returned[0]), *self.ys.values]

    def _next_carry(self, tree: Tree) -> list[Value]:
        structure, result = self.carry.structure, []
        leaves = flatten_like(structure, tree, "the carry that the step returns", "init")
        for place, (old, new) in enumerate(zip(self.carry.leaves, leaves, strict=True)):
            if place not in self.carry.places and not (
                new is old or (not is_array(new) and new == old)
            ):
                raise ArgumentTypeError(
                    f"{paths(structure, 'carry')[place]} is {old!r}, which a step cannot change.",
                    "Make it a NumPy value, such as np.False_ for False.",
                )
        for i, (place, old) in enumerate(zip(self.carry.places, self.carry.values, strict=True)):
            leaf = leaves[place]
            value = to_operand(leaf) if is_array(leaf) else None
            if value is None or value.shape != old.shape:
                found = type(leaf).__name__ if value is None else describe(value)
                raise ShapeError(
                    f"{paths(structure, 'carry')[place]} starts as {describe(old)}, "
                    f"but the step returns {found}.",
                    "Give init the shapes that the step returns.",
                )
            # As in a Python loop, a carry that starts as 0 takes the dtype of what is added to it.
            self.dtypes[i] = result_type(Traced(self.dtypes[i].type(0), self.weak[i]), leaf)
            self.weak[i] = self.weak[i] and is_weak(leaf)
            self.arrays[i] = self.arrays[i] and (is_writable(leaf) or bool(value.shape))
            result.append((cast_weak if is_weak(leaf) else cast)(value, self.dtypes[i]))
        return result


def scan(
    f: Callable[..., Any], init: Tree, xs: Tree = None, length: Any = None
) -> tuple[Tree, Tree]:
    """Loop ``carry, y = f(carry, x)`` over the first axis of `xs`, and stack the `y`.

    `f` is traced, not run for each step, so it cannot branch on its arguments. Reverse mode keeps
    each step's carry and computes the rest again.

    Parameters
    ----------
    f : callable
        ``f(carry, x) -> (carry, y)``. `y` is a tree, or None.
    init : tree
        The first carry. Its structure and shapes stay the same in all steps.
    xs : tree or None
        Arrays with one row for each step.
    length : int, optional
        The number of steps, needed if `xs` is None.

    Returns
    -------
    tuple
        The last carry, and the stacked `y`.

    Examples
    --------
    >>> wb.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    check_function("scan", f, "wb.scan(f, init, xs)")
    carry, rows = (
        FlatTree(init, is_array, exact=True),
        FlatTree(without_caches(xs), is_array, exact=True),
    )
    for numbers, name in ((carry, "init"), (rows, "xs")):
        numbers.check_leaves(name)
    steps, step = _length(rows, length), _StepFunction(f, carry, rows)
    row_likes = [Spec(x.shape[1:], x.dtype) for x in rows.values]
    assumed = None
    casts = [cast_weak if weak else cast for weak in step.weak]
    while assumed != (step.dtypes, step.weak, step.arrays):
        assumed = (list(step.dtypes), list(step.weak), list(step.arrays))
        start = list(map(operator.call, casts, carry.values, step.dtypes))
        trace = functools.partial(_stage_step, step, [*start, *row_likes])
        body, captured = traced_for_all_steps("scan", f, trace)
    if calls_are_opened() and steps:
        results = _unrolled(step, start, rows.values, steps)
    else:
        loop = Scan(body.pruned(), len(start), len(row_likes), steps)
        results = loop(*start, *rows.values, *captured)
    last, ys = cut(results, len(start))
    return carry.replaced(map(to_result, last)), step.ys.replaced(map(to_result, ys))


def _stage_step(step: _StepFunction, likes: Values) -> tuple[Graph, list[Tracer]]:
    return BodyStage("scan", step.f).trace(step, likes)


def _unrolled(step: _StepFunction, carry: Values, xs: Values, length: int) -> Values:
    made = []
    for i in range(length):
        rows = [index(x, key=(i, *map(range, x.shape[1:]))) for x in xs]
        carry, ys = cut(step(*carry, *rows), len(carry))
        made.append(ys)
    return [*carry, *(stacked(column) for column in zip(*made, strict=True))]

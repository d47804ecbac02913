"""scan: a loop that stays one operator under every transform."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.flat import or_zeros
from workbench.core.call import Call, Pullback, Pushforward
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.flags import Flags, chosen, cut, either, present, spread
from workbench.core.graph import Graph, Node
from workbench.core.interpreter import calls_are_opened, name_of
from workbench.core.stage import stage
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

    def __post_init__(self) -> None:
        self.graphs = (self.body,)

    def parts(self, operands: Sequence[Any]) -> list[list[Any]]:
        """The operands, cut into the carry, the sequences and the constants."""
        return cut(operands, self.carried, self.sequences)

    def infer(self) -> list[Spec]:
        made = [i >= self.carried for i in range(len(self.body.outputs))]
        return flat.batch_specs(self.length, self.body.outputs, made)

    def evaluate(self, operands: Values) -> Values:
        carry, xs, constants = self.parts(operands)
        ys = [np.empty(*spec) for spec in self.infer()[self.carried :]]
        for step in range(self.length)[:: -1 if self.backward else 1]:
            results = self.body.replay([*carry, *(x[step] for x in xs), *constants])
            carry, made = cut(results, self.carried)
            for y, value in zip(ys, made, strict=True):
                y[step] = value
        return [*carry, *ys]

    def settle(self, flags: Flags, outputs_of: Callable[[Flags], Flags]) -> tuple[Flags, Flags]:
        """Flags for inputs and outputs that agree on the carry, which spreads them as it loops."""
        while True:
            before, rest = cut(flags, self.carried)
            after, made = cut(outputs_of(flags), self.carried)
            carry = either(before, after)
            if carry == before:
                return flags, carry + made
            flags = carry + rest

    def _moved(self, flags: Flags) -> tuple[Flags, Flags]:
        return self.settle(flags, lambda moved: flat.moved_outputs("scan", self.body, moved))

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self.carrying(flat.push, primals, tangents)

    def carrying(
        self, push: Pushforward, primals: Values, tangents: Values
    ) -> tuple[Values, Values]:
        outputs_of = functools.partial(flat.pushed_outputs, "scan", push, self.body)
        moved, moved_out = self.settle(present(tangents), outputs_of)
        count, results = len(primals), len(moved_out)
        carried, sequences, _ = map(sum, self.parts(moved))

        # Each tangent joins the part that its primal is in.
        def paired(total: int, extra: int, old: list[int], new: list[int]) -> list[int]:
            pieces = zip(
                cut(range(total), *old), cut(range(total, total + extra), *new), strict=True
            )
            return [place for first, second in pieces for place in first + second]

        order = paired(count, sum(moved), [self.carried, self.sequences], [carried, sequences])
        out_order = paired(results, sum(moved_out), [self.carried], [carried])
        body = flat.rearranged(
            flat.pushed_graph("scan", push, self.body, moved, moved_out), order, out_order
        )
        loop = replace(
            self, body=body, carried=self.carried + carried, sequences=self.sequences + sequences
        )
        operands = [*primals, *chosen(or_zeros(tangents, primals), moved)]
        outs = dict(zip(out_order, loop(*(operands[i] for i in order)), strict=True))
        values, out_tangents = cut([outs[i] for i in range(len(outs))], results)
        return values, spread(out_tangents, moved_out)

    def opened(
        self,
        operands: Values,
        wanted: Callable[[Node], bool],
        apply: Callable[[Call, Values], Values],
    ) -> Values | None:
        # A first loop gives each step's carry, from which a batch gives the wanted values of all
        # steps. A second loop reads those as sequences.
        body, (start, xs, constants) = self.body, self.parts(operands)
        moved = [node for node in body.nodes if wanted(node)]
        carry_inputs, x_inputs, constant_inputs = self.parts(body.inputs)
        keeping = Graph(body.inputs, body.nodes, body.outputs[: self.carried] + carry_inputs)
        first = replace(self, body=keeping.pruned())
        carries = (apply(first, operands) if self.carried else [])[self.carried :]
        flags = [i < self.carried + self.sequences for i in range(len(operands))]
        of_step = Graph(body.inputs, body.nodes, moved).pruned().replay
        made, have = flat.map_batch(
            "scan", of_step, self.length, flags, [*carries, *xs, *constants]
        )
        made = flat.with_batch_axis(self.length, made, have, [True] * len(made))
        inputs = [*carry_inputs, *x_inputs, *moved, *constant_inputs]
        rest = Graph(inputs, [node for node in body.nodes if not wanted(node)], body.outputs)
        fresh = flat.closed("scan", rest.pruned().replay, inputs)
        second = replace(self, body=fresh, sequences=self.sequences + len(moved))
        return second(*start, *xs, *made, *constants)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        # Each step's carry is all that is kept: the backward loop runs the step again.
        moved, moved_out = self._moved([i in wanted for i in range(len(primals))])
        body = self.body
        keeping = Graph(body.inputs, body.nodes, body.outputs + body.inputs[: self.carried])
        results, carries = cut(replace(self, body=keeping)(*primals), len(moved_out))

        def pull(residuals: Values, cotangents: Values) -> Values:
            reached = self._reached(moved, present(cotangents))
            every = spread(self._backward(residuals, cotangents, reached), reached)
            return [every[i] for i in wanted]

        return results, moved_out, [*carries, *primals[self.carried :]], pull

    def _reached(self, moved: Flags, seeded: Flags) -> Flags:
        """The moved operands that get a cotangent. Zeros for the others might meet an inf."""
        while True:
            reached = flat.reached_inputs("scan", self.body, moved, seeded)
            carry = either(seeded[: self.carried], reached[: self.carried])
            if carry == seeded[: self.carried]:
                return carry + reached[self.carried :]
            seeded = [*carry, *seeded[self.carried :]]

    def _backward(self, residuals: Values, cotangents: Values, moved: Flags) -> Values:
        """The cotangents of the moved operands, from a scan in the other direction."""
        moved_carry, moved_xs, moved_constants = self.parts(moved)
        carry_likes, _, constant_likes = self.parts(self.body.inputs)
        of_carry, of_ys = cut(cotangents, self.carried)
        start = chosen(or_zeros(of_carry, carry_likes), moved_carry)
        summed = chosen(constant_likes, moved_constants)
        total_likes = [Spec(x.shape, dtype_of_total(x.dtype, self.length)) for x in summed]
        totals = or_zeros([None] * len(summed), total_likes)
        given = present(of_ys)

        def step(operands: Values) -> Values:
            carry, sums, y_terms, primals = cut(operands, len(start), len(totals), sum(given))
            seeds = [*spread(carry, moved_carry), *spread(y_terms, given)]
            terms = flat.pull("scan", self.body.replay, primals, moved, seeds)
            carry, xs, constants = cut(
                or_zeros(terms, chosen(primals, moved)), len(start), sum(moved_xs)
            )
            sums = [a + cast(b, a.dtype) for a, b in zip(sums, constants, strict=True)]
            return [*carry, *sums, *xs]

        y_likes = chosen(self.body.outputs[self.carried :], given)
        body = flat.closed("scan", step, [*start, *totals, *y_likes, *self.body.inputs])
        sequences = sum(given) + self.carried + self.sequences
        loop = Scan(body, len(start) + len(totals), sequences, self.length, not self.backward)
        carry, constants, xs = cut(
            loop(*start, *totals, *chosen(of_ys, given), *residuals), len(start), len(totals)
        )
        return [*carry, *xs, *map(cast, constants, [x.dtype for x in summed])]

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        flags, out_flags = self.settle(
            list(batched), lambda flags: flat.batched_outputs("scan", self.body, size, flags)
        )
        body = flat.batched_graph("scan", self.body, size, flags, out_flags)

        def steps_first(values: Values, flags: Flags, places: range) -> list[Value]:
            return [
                move_axis(x, 0, 1) if flags[i] and i in places else x for i, x in enumerate(values)
            ]

        operands = flat.with_batch_axis(size, operands, batched, flags)
        operands = steps_first(operands, flags, range(self.carried, self.carried + self.sequences))
        results = replace(self, body=body)(*operands)
        return steps_first(results, out_flags, range(self.carried, len(results))), out_flags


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


class _Step:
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
    steps, step = _length(rows, length), _Step(f, carry, rows)
    row_likes = [Spec(x.shape[1:], x.dtype) for x in rows.values]
    assumed = None
    casts = [cast_weak if weak else cast for weak in step.weak]
    while assumed != (step.dtypes, step.weak, step.arrays):
        assumed = (list(step.dtypes), list(step.weak), list(step.arrays))
        start = list(map(operator.call, casts, carry.values, step.dtypes))
        trace = functools.partial(stage, "scan", step, [*start, *row_likes], f)
        body, captured = traced_for_all_steps("scan", f, trace)
    if calls_are_opened() and steps:
        results = _unrolled(step, start, rows.values, steps)
    else:
        loop = Scan(body.pruned(), len(start), len(row_likes), steps)
        results = loop(*start, *rows.values, *captured)
    last, ys = cut(results, len(start))
    return carry.replaced(map(to_result, last)), step.ys.replaced(map(to_result, ys))


def _unrolled(step: _Step, carry: Values, xs: Values, length: int) -> Values:
    made = []
    for i in range(length):
        rows = [index(x, key=(i, *map(range, x.shape[1:]))) for x in xs]
        carry, ys = cut(step(*carry, *rows), len(carry))
        made.append(ys)
    return [*carry, *(stacked(column) for column in zip(*made, strict=True))]

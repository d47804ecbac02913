"""Runs a program in a library's operators, under that library's own transforms."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from workbench.extend import (
    Call,
    Foreign,
    Graph,
    Node,
    Scan,
    Sweeps,
    Transformation,
    UnsupportedError,
    Var,
)
from workbench_replay.library import Array, Function
from workbench_replay.program import Program, loop_key, rule_for, whole_exponent

Arrays = Sequence[Array]


class _Runner:
    """Interprets graphs on the library's arrays, and is the `Target` of their calls."""

    def __init__(self, program: Program, constants: Arrays) -> None:
        self.library, self._inlined = program.library, program.inlined
        self._constants = dict(zip(program.constants, constants, strict=True))

    def outputs(self, graph: Graph, *inputs: Array) -> list[Array]:
        return graph.interpret(inputs, self._apply, self._constant)

    def function(self, graph: Graph, steps: Sequence[Transformation]) -> Function:
        """The function that gives the graph's one output, transformed by each step in turn."""

        def f(*inputs: Array) -> Array:
            return self.outputs(graph, *inputs)[0]

        transformed: Function = f
        for step in steps:
            transformed = functools.partial(self._transformed, graph, step, transformed)
        return transformed

    def _transformed(
        self, graph: Graph, step: Transformation, f: Function, *arrays: Array
    ) -> Array:
        library, xp = self.library, self.library.xp
        count = len(arrays) - {"push": len(step.places), "pull": 1, "map": 0}[step.kind]
        chosen, further = [arrays[place] for place in step.places], arrays[count:]

        def of_chosen(*xs: Array) -> Array:
            new = dict(zip(step.places, xs, strict=True))
            return f(*(new.get(place, x) for place, x in enumerate(arrays[:count])))

        if step.kind == "push":
            return library.jvp(of_chosen, chosen, further)
        if step.kind == "map":
            return library.vmap(of_chosen, chosen, self._may_branch(graph))
        terms = library.vjp(of_chosen, chosen, *further)
        return xp.concat([xp.reshape(term, (-1,)) for term in terms])

    def _may_branch(self, graph: Graph) -> bool:
        """Whether it has a call, at any depth, that is not known to run straight through."""
        for node in graph.nodes:
            inlined = self._inlined.get(node)
            if node.is_call and not inlined and not isinstance(node.op, Scan | Foreign):
                return True
            inner = [inlined] if inlined else node.op.graphs if node.is_call else ()
            if any(map(self._may_branch, inner)):
                return True
        return False

    def _empty(self, var: Var) -> Array:
        """Libraries differ most on arrays with no elements, so none is computed."""
        return self.library.array(np.zeros(var.shape, var.dtype))

    def _constant(self, var: Var) -> Array:
        return self._empty(var) if 0 in var.shape else self._constants[var]

    def _apply(self, node: Node, operands: list[Array]) -> Sequence[Array]:
        if all(0 in var.shape for var in node.results):
            return list(map(self._empty, node.results))
        if node in self._inlined:
            return self.outputs(self._inlined[node], *operands)
        if node.is_call:
            pairs = zip(node.results, node.op.lower(self, operands), strict=True)
            return [self._empty(var) if 0 in var.shape else x for var, x in pairs]
        try:
            return [self._apply_op(node, operands)]
        except NotImplementedError as error:
            raise UnsupportedError(
                f"The operator {node.op.name} cannot be translated to {self.library.name}: {error}",
                "Use another dtype, or one of Workbench's own backends.",
            ) from error

    def _apply_op(self, node: Node, operands: Arrays) -> Array:
        library, op, (like,) = self.library, node.op, node.results
        params = node.params if (whole := whole_exponent(node)) is None else {"whole": whole}
        if op.derivative is None:
            operands = [library.own["stop_gradient"](x) for x in operands]
        if rule := rule_for(library, op):
            result = rule(*operands, **params)
        else:  # `Program` has checked that it has no derivative, so NumPy can compute it.
            impl = functools.partial(op.impl, **params)
            result = library.on_host(impl, operands, like.shape, like.dtype)
        return library.own["astype"](result, like.dtype)

    def loop(
        self, body: Graph, carry: Arrays, xs: Arrays, constants: Arrays, length: int, backward: bool
    ) -> list[Array]:
        if not length:
            stacked = (Var((0, *y.shape), y.dtype) for y in body.outputs[len(carry) :])
            return [*carry, *map(self._empty, stacked)]

        def step(*carry_and_rows: Array) -> list[Array]:
            return self.outputs(body, *carry_and_rows, *constants)

        return self.library.scan(step, list(carry), list(xs), length, backward)

    def while_loop(self, body: Graph, carry: Arrays, constants: Arrays) -> list[Array]:
        def step(*carry: Array) -> list[Array]:
            return self.outputs(body, *carry, *constants)

        return self.library.while_loop(step, list(carry), loop_key(body))

    def sweeps(self, call: Sweeps, operands: Arrays) -> Arrays:
        """Each is a scan that is long enough, and skips the steps beyond the count."""
        library, count = self.library, operands[call.carried]
        length = library.bound(count, loop_key(call.body))
        is_taken = library.array(np.arange(length)) < count

        def loop(body: Graph, carry: Arrays, xs: Arrays, rest: Arrays, backward: bool) -> Arrays:
            def take(*values: Array) -> list[Array]:
                return self.outputs(body, *values, *rest)

            def skip(*values: Array) -> list[Array]:
                return [*values[: len(carry)], *map(self._empty, body.outputs[len(carry) :])]

            def step(*values: Array) -> list[Array]:
                return library.cond(values[-1], take, skip, list(values[:-1]))

            return library.scan(step, list(carry), [*xs, is_taken], length, backward)

        return call.run(operands, loop)

    def branch(
        self, choice: Array, if_true: Graph, if_false: Graph, operands: Arrays
    ) -> list[Array]:
        first, second = (functools.partial(self.outputs, x) for x in (if_true, if_false))
        return self.library.cond(choice, first, second, list(operands))

    def in_python(self, call: Call, operands: Arrays) -> list[Array]:
        if not isinstance(call, Foreign):
            raise UnsupportedError(
                f"The call {call.name} cannot be translated to {self.library.name}.",
                "Give it the method `inlined` or `lower`, or use one of Workbench's own backends.",
            )
        return [self.function(call.graph, call.steps)(*operands)]


def run(program: Program, constants: Arrays, inputs: Arrays) -> Array:
    """The result of a program, from and as the library's own arrays."""
    return _Runner(program, constants).function(program.graph, program.steps)(*inputs)

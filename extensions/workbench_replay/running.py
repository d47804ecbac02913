"""Runs a program in a library's operators, under that library's own transforms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.extend import Transformation, UnsupportedError
from workbench_replay import rules
from workbench_replay.library import Array, Function, Library
from workbench_replay.program import Line, Program


@dataclass
class _Runner:
    library: Library
    constants: Sequence[Array]

    def outputs(self, program: Program, *inputs: Array) -> list[Array]:
        values = list(inputs)
        for line in program.lines:
            values.append(self._line(line, [values[place] for place in line.operands]))
        return [values[place] for place in program.outputs]

    def function(self, program: Program) -> Function:
        """The program's one output, after its steps."""

        def f(*inputs: Array) -> Array:
            return self.outputs(program, *inputs)[0]

        stepped: Function = f
        for step in program.steps:
            stepped = functools.partial(self._step, program, step, stepped)
        return stepped

    def _step(self, program: Program, step: Transformation, f: Function, *arrays: Array) -> Array:
        library, xp = self.library, self.library.xp
        count = len(arrays) - {"push": len(step.places), "pull": 1, "map": 0}[step.kind]
        chosen, further = [arrays[place] for place in step.places], arrays[count:]

        def of_chosen(*xs: Array) -> Array:
            new = dict(zip(step.places, xs, strict=True))
            return f(*(new.get(place, x) for place, x in enumerate(arrays[:count])))

        if step.kind == "push":
            return library.jvp(of_chosen, chosen, further)
        if step.kind == "map":
            return library.vmap(of_chosen, chosen, program.branches())
        terms = library.vjp(of_chosen, chosen, *further)
        return xp.concat([xp.reshape(term, (-1,)) for term in terms])

    def _line(self, line: Line, operands: list[Any]) -> Any:
        params = dict(line.params)
        bodies = [functools.partial(self.outputs, body) for body in line.bodies]
        if 0 in line.shape:  # Libraries differ most on what is empty.
            return self.library.array(np.zeros(line.shape, line.dtype))
        match line.name:
            case "constant":
                return self.constants[params["place"]]
            case "pick":
                return operands[0][params["place"]]
            case "call":
                return bodies[0](*operands)
            case "foreign":
                return self.function(line.bodies[0])(*operands)
            case "cond":
                return self.library.cond(operands[0], bodies[0], bodies[1], operands[1:])
            case "scan":
                return self._scan(bodies[0], operands, **params)
        try:
            return rules.apply(self.library, line, operands)
        except NotImplementedError as error:
            raise UnsupportedError(
                f"The operator {line.name} cannot be translated to {self.library.name}: {error}",
                "Use another dtype, or one of Workbench's own backends.",
            ) from error

    def _scan(
        self,
        body: Function,
        operands: list[Array],
        carried: int,
        sequences: int,
        length: int,
        backward: bool,
    ) -> list[Array]:
        end = carried + sequences
        carry, xs, fixed = operands[:carried], operands[carried:end], operands[end:]
        if not length:
            return carry
        return self.library.scan(lambda *step: body(*step, *fixed), carry, xs, length, backward)


def run(
    library: Library, program: Program, constants: Sequence[Array], inputs: Sequence[Array]
) -> Array:
    """The result of a program and its steps, from and as the library's own arrays."""
    return _Runner(library, constants).function(program)(*inputs)

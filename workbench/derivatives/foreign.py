"""An operator whose value, and every derivative, another library computes from a graph.

Each of its rules only adds a step to the job, so it nests under all transforms, and none of our
operators' rules takes part.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from workbench.core.graph import Graph
from workbench.core.op import Derivative, Op
from workbench.core.source import Source
from workbench.core.values import Spec, Value, Values
from workbench.ops.elementwise import cast
from workbench.ops.shape import reshaped
from workbench.transforms.chunks import rows_in, size_of, spans


class Transformation(NamedTuple):
    """Makes one function of arrays, with one result, from another.

    - ``"push"`` takes further arguments, the tangents of those at `places`, and gives the
      result's tangent.
    - ``"pull"`` takes one further argument, the result's cotangent, and gives the cotangents of
      those at `places`, laid end to end in a vector of their common dtype.
    - ``"map"`` maps over the first axis of the arguments at `places`.

    Examples
    --------
    >>> wb.extend.Transformation("pull", (0,))
    Transformation(kind='pull', places=(0,))
    """

    kind: Literal["push", "pull", "map"]
    places: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Job:
    """A graph with one output, what is to be made of it, and who computes that."""

    compute: Callable[[Graph, tuple[Transformation, ...], Values], Value]
    graph: Graph
    steps: tuple[Transformation, ...]
    result: Spec

    def _then(self, step: Transformation, result: Spec, *operands: Value) -> Value:
        return foreign(*operands, job=replace(self, steps=(*self.steps, step), result=result))

    def push(self, operands: Values, tangents: Values) -> Value:
        """The result's tangent. None stands for a zero tangent, and not all may be None."""
        places = tuple(i for i, tangent in enumerate(tangents) if tangent is not None)
        given = (cast(tangents[i], operands[i].dtype) for i in places)
        return self._then(Transformation("push", places), self.result, *operands, *given)

    def pull(self, operands: Values, wanted: Sequence[int], cotangent: Value) -> list[Value]:
        """The cotangents of the wanted operands."""
        if not (xs := [operands[i] for i in wanted]):
            return []
        joined = self._then(
            Transformation("pull", tuple(wanted)),
            Spec((size_of(xs),), np.result_type(*(x.dtype for x in xs))),
            *operands,
            cast(cotangent, self.result.dtype),
        )
        return [
            cast(reshaped(rows_in(span, joined), x.shape), x.dtype)
            for span, x in zip(spans(xs), xs, strict=True)
        ]

    def map(self, operands: Values, batched: Sequence[bool]) -> Value:
        """The results for a batch."""
        places = tuple(i for i, flag in enumerate(batched) if flag)
        shape = (operands[places[0]].shape[0], *self.result.shape)
        return self._then(Transformation("map", places), Spec(shape, self.result.dtype), *operands)


def _compute(*operands: Value, job: Job) -> Value:
    if not math.prod(job.result.shape):
        return np.zeros(*job.result)
    return np.array(job.compute(job.graph, job.steps, operands), job.result.dtype, order="C")[()]


#: The `Op` that stands for a derivative by a `GraphBackend`. Its `job` has a `graph` and `steps`.
#: A source of its own keeps it out of `operators`.
foreign = Op(
    "foreign",
    _compute,
    lambda *operands, job: job.result,
    Derivative(
        lambda tangents, out, *operands, job: job.push(operands, tangents),
        lambda cotangent, wanted, out, *operands, job: job.pull(operands, wanted, cotangent),
        keeps=lambda wanted: range(2**20),  # Every operand.
    ),
    lambda batched, *operands, job: job.map(operands, batched),
    source=Source(__file__, 1, "foreign"),
)

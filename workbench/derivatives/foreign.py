"""A call whose value, and every derivative, another library computes from a graph.

Each of its rules only appends a `Transformation` for that library to apply. So it nests under all
transforms, and none of our operators' rules takes part.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from workbench.core.call import Call, Pullback
from workbench.core.flags import Flags, chosen
from workbench.core.graph import Graph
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


@dataclass(eq=False)
class Foreign(Call):
    """The `Call` that stands for a derivative by a `GraphBackend`. It has one result.

    A backend meets it in its graph when one of its derivatives is differentiated again.

    Attributes
    ----------
    graph : Graph
        A function with one output.
    steps : tuple of Transformation
        What is to be made of that function, in order.

    Examples
    --------
    >>> class Zeros(wb.extend.GraphBackend):
    ...     def compute(self, graph, steps, arrays):
    ...         return [0.0]
    >>> graph = wb.extend.stage(lambda x: wb.gradient(np.sin, x, backend=Zeros()), 0.0).graph
    >>> [call.steps for call in graph.calls()]
    [(Transformation(kind='pull', places=(0,)),)]
    """

    graph: Graph
    steps: tuple[Transformation, ...]
    _result: Spec = field(repr=False)
    _compute: Callable[[Graph, tuple[Transformation, ...], Values], Value] = field(repr=False)
    name = "foreign"

    def infer(self) -> list[Spec]:
        return [self._result]

    def evaluate(self, operands: Values) -> Values:
        if not math.prod(self._result.shape):
            return [np.zeros(*self._result)]
        result = self._compute(self.graph, self.steps, operands)
        return [np.array(result, self._result.dtype, order="C")[()]]

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self(*primals), [self.push(primals, tangents)]

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        return self(*primals), [True], primals, lambda xs, seeds: self.pull(xs, wanted, *seeds)

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        step = Transformation("map", tuple(chosen(range(len(batched)), batched)))
        result = self._result._replace(shape=(size, *self._result.shape))
        return [self._then(step, result, *operands)], [True]

    def _then(self, step: Transformation, result: Spec, *operands: Value) -> Value:
        return replace(self, steps=(*self.steps, step), _result=result)(*operands)[0]

    def push(self, operands: Values, tangents: Values) -> Value:
        """The result's tangent. None stands for a zero tangent, and not all may be None."""
        places = tuple(i for i, tangent in enumerate(tangents) if tangent is not None)
        given = (cast(tangents[i], operands[i].dtype) for i in places)
        return self._then(Transformation("push", places), self._result, *operands, *given)

    def pull(self, operands: Values, wanted: Sequence[int], cotangent: Value) -> list[Value]:
        """The cotangents of the wanted operands."""
        if not (xs := [operands[i] for i in wanted]):
            return []
        joined = self._then(
            Transformation("pull", tuple(wanted)),
            Spec((size_of(xs),), np.result_type(*(x.dtype for x in xs))),
            *operands,
            cast(cotangent, self._result.dtype),
        )
        return [
            cast(reshaped(rows_in(span, joined), x.shape), x.dtype)
            for span, x in zip(spans(xs), xs, strict=True)
        ]

"""What a plan leaves to Python: steps with no kernel, failed steps, and calls with no lowering."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from workbench.compiler.program import Step
from workbench.core.call import Call
from workbench.core.errors import IndexingError
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.source import current_origin
from workbench.core.values import Spec, Value, Values
from workbench.ops.elementwise import add


def out_of_range() -> IndexingError:
    return IndexingError("An index is out of range.", "Keep indices inside the array.")


def run_in_python(step: Step, operands: Iterable[np.ndarray]) -> Value:
    """The result of a step that has no kernel, or the error of one whose kernel failed.

    It sets the line that errors name, so call it in a copy of the context.
    """
    assert step.node is not None
    current_origin.set(step.node)
    if step.kind in ("take", "scatter", "scatter_add"):
        raise out_of_range()
    # A check that failed is repeated by its operator, which raises the precise error.
    own = itertools.islice(operands, len(step.node.operands))
    return step.node.op(*(x[()] for x in own), **step.node.params)


def as_python_operators(call: Call, likes: Values) -> Graph:
    """A graph that computes `call` with operators that have no kernel, and so run in Python.

    A step of a plan has one result. So if the call has several, a first operator gives their bytes
    end to end, and one more for each result takes that out. It gives one byte more, since a step
    with an empty result would not run.
    """
    inputs = [Var(x.shape, x.dtype) for x in likes]
    specs = [Spec(y.shape, y.dtype) for y in call.infer()]
    nodes: list[Node] = []

    def apply(impl: Callable[..., Value], result: Spec, *operands: Var) -> Var:
        op = replace(add, name=call.name, impl=impl, infer=lambda *_: result, kernel=None)
        nodes.append(Node.of(op, operands))
        return nodes[-1].results[0]

    if len(specs) == 1 and 0 not in specs[0].shape:
        return Graph(inputs, nodes, [apply(lambda *xs: call.evaluate(xs)[0], specs[0], *inputs)])

    def pack(*operands: Value) -> Value:
        pairs = zip(call.evaluate(operands), specs, strict=True)
        parts = [np.asarray(y, spec.dtype).tobytes() for y, spec in pairs]
        return np.frombuffer(b"".join([*parts, b"0"]), np.uint8)

    def unpack(start: int, spec: Spec, packed: Value) -> Value:
        return np.ndarray(spec.shape, spec.dtype, packed, start)

    starts = np.cumsum([0, *(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs)])
    packed = apply(pack, Spec((int(starts[-1]) + 1,), np.dtype(np.uint8)), *inputs)
    outputs = [
        apply(functools.partial(unpack, start, spec), spec, packed)
        for start, spec in zip(starts[:-1], specs, strict=True)
    ]
    return Graph(inputs, nodes, outputs)

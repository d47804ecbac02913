"""Runs a call that has no lowering of its own in Python, from inside a plan."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from workbench.core.call import Call
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.values import Spec, Value, Values
from workbench.ops.elementwise import add


def as_python_operators(call: Call, likes: Values) -> Graph:
    """A graph that computes `call` with operators that have no kernel, and so run in Python.

    A step of a plan has one result. So if the call has several, a first operator gives their bytes
    end to end, and one more for each result takes that out.
    """
    inputs = [Var(x.shape, x.dtype) for x in likes]
    specs = [Spec(y.shape, y.dtype) for y in call.infer()]
    nodes: list[Node] = []

    def apply(impl: Callable[..., Value], result: Spec, *operands: Var) -> Var:
        op = replace(add, name=call.name, impl=impl, infer=lambda *_: result, kernel=None)
        nodes.append(Node.of(op, operands))
        return nodes[-1].results[0]

    if len(specs) == 1:
        return Graph(inputs, nodes, [apply(lambda *xs: call.evaluate(xs)[0], specs[0], *inputs)])

    def pack(*operands: Value) -> Value:
        pairs = zip(call.evaluate(operands), specs, strict=True)
        parts = b"".join(np.asarray(y, spec.dtype).tobytes() for y, spec in pairs)
        return np.frombuffer(parts, np.uint8)

    def unpack(start: int, spec: Spec, packed: Value) -> Value:
        return np.ndarray(spec.shape, spec.dtype, packed, start)

    starts = np.cumsum([0, *(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs)])
    packed = apply(pack, Spec((int(starts[-1]),), np.dtype(np.uint8)), *inputs)
    outputs = [
        apply(functools.partial(unpack, start, spec), spec, packed)
        for start, spec in zip(starts[:-1], specs, strict=True)
    ]
    return Graph(inputs, nodes, outputs)

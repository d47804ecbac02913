"""Operators that rearrange an array: reshape, transpose, broadcast and concatenate."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from workbench.core.errors import ShapeError
from workbench.core.interpreter import OPS
from workbench.core.op import Op, Restride
from workbench.core.values import Shape, Spec, Value
from workbench.ops.declare import linear_op, repeated


def _reshape_spec(x: Value, shape: Shape) -> Spec:
    if math.prod(shape) != math.prod(x.shape):
        raise ShapeError(
            f"An array of shape {x.shape} cannot be reshaped to {shape}.",
            "Give a shape with as many elements, or -1 for one of its sizes.",
        )
    return Spec(shape, x.dtype)


def _reshape_strides(old: Shape, strides: Shape, shape: Shape) -> tuple[int, Shape] | None:
    # From the last axis on, old axes merge into runs of evenly spaced elements, and each new axis
    # is split from such a run. If that fails, there is no view.
    axes = [(size, step) for size, step in zip(old, strides, strict=True) if size != 1]
    result, run, step = [], 1, 0
    for size in reversed(shape):
        while run % size:
            more, next_step = axes.pop()
            if run == 1:
                step = next_step
            elif next_step != run * step:
                return None
            run *= more
        result.append(step)
        run, step = run // size, step * size
    return 0, tuple(reversed(result))


reshape: Op = linear_op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    _reshape_spec,
    transpose=lambda cotangent, wanted, x, shape: [reshaped(cotangent, x.shape)],
    batch=lambda batched, x, shape: reshape(x, shape=(x.shape[0], *shape)),
    kernel=Restride(_reshape_strides),
)

transpose: Op = linear_op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda x, axes: Spec(tuple(x.shape[axis] for axis in axes), x.dtype),
    transpose=lambda cotangent, wanted, x, axes: [transpose(cotangent, axes=inverse(axes))],
    batch=lambda batched, x, axes: transpose(x, axes=(0, *(axis + 1 for axis in axes))),
    kernel=Restride(lambda shape, strides, axes: (0, tuple(strides[axis] for axis in axes))),
)


def _broadcast_spec(x: Value, shape: Shape) -> Spec:
    sizes = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(old not in (1, new) for old, new in sizes):
        raise ShapeError(
            f"An array of shape {x.shape} cannot be broadcast to {shape}.",
            "Counted from the last axis, each of its sizes must be the new one or 1.",
        )
    return Spec(shape, x.dtype)


def _broadcast_batch(batched: Sequence[bool], x: Value, shape: Shape) -> Value:
    size, padding = x.shape[0], (1,) * (len(shape) + 1 - x.ndim)
    return broadcast_to(reshaped(x, (size, *padding, *x.shape[1:])), shape=(size, *shape))


def broadcast_strides(old: Shape, strides: Shape, shape: Shape) -> tuple[int, Shape]:
    kept = (0 if size == 1 else step for size, step in zip(old, strides, strict=True))
    return 0, (0,) * (len(shape) - len(old)) + tuple(kept)


broadcast_to: Op = linear_op(
    "broadcast_to",
    lambda x, shape: repeated(x, shape) if isinstance(x, np.generic) else np.broadcast_to(x, shape),
    _broadcast_spec,
    # The reverse interpreter undoes broadcasting, for every operator.
    transpose=lambda cotangent, wanted, x, shape: [cotangent],
    batch=_broadcast_batch,
    kernel=Restride(broadcast_strides),
)


def _concatenate_spec(*parts: Value, axis: int) -> Spec:
    first = parts[0]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        others = part.shape[:axis], part.shape[axis + 1 :]
        if part.ndim != first.ndim or others != (before, after):
            raise ShapeError(
                f"Arrays of shapes {first.shape} and {part.shape} cannot be joined on axis {axis}.",
                "Give them the same sizes on all other axes.",
            )
    return Spec((*before, sum(part.shape[axis] for part in parts), *after), first.dtype)


def _split(cotangent: Value, wanted: Sequence[int], *parts: Value, axis: int) -> list[Value]:
    ends = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    whole = tuple(map(range, cotangent.shape))
    keys = ((*whole[:axis], range(ends[i], ends[i + 1]), *whole[axis + 1 :]) for i in wanted)
    return [OPS["index"](cotangent, key=key) for key in keys]


concatenate: Op = linear_op(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    _concatenate_spec,
    transpose=_split,
    batch=lambda batched, *parts, axis: concatenate(*batch_all(batched, parts), axis=axis + 1),
)


def _stack_by_joining(*numbers: Value) -> Value:
    return concatenate(*(reshape(x, shape=(1,)) for x in numbers), axis=0)


def _stack_batch(batched: Sequence[bool], *numbers: Value) -> Value:
    columns = (reshape(x, shape=(*x.shape, 1)) for x in batch_all(batched, numbers))
    return concatenate(*columns, axis=1)


#: A vector of single numbers, as a loop collects them in a list. It saves a reshape of each.
stack: Op = linear_op(
    "stack",
    lambda *numbers: np.array(numbers, numbers[0].dtype),
    lambda *numbers: Spec((len(numbers),), numbers[0].dtype),
    transpose=lambda cotangent, wanted, *_: [OPS["index"](cotangent, key=(i,)) for i in wanted],
    batch=_stack_batch,
    decomposition=_stack_by_joining,
)


def reshaped(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else reshape(x, shape=shape)


def broadcast(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else broadcast_to(x, shape=shape)


def permuted(x: Value, axes: Sequence[int]) -> Value:
    return x if list(axes) == sorted(axes) else transpose(x, axes=tuple(axes))


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes `axes`."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return permuted(x, axes)


def batch_all(batched: Sequence[bool], operands: Sequence[Value]) -> list[Value]:
    """Give the batch axis to the operands that lack it."""
    size = operands[batched.index(True)].shape[0]
    return [
        x if flag else broadcast(x, (size, *x.shape))
        for x, flag in zip(operands, batched, strict=True)
    ]

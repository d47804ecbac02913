"""How values change along lines through the point, which is what a kink must know of its operand.

Forward mode uses its own tangent as the line, and keeps this on its tracers. Reverse mode has no
line of its own, so when it is asked, it pushes random ones forward over its tape.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.differentiation import order, runs_user_code
from workbench.ad.forward import Forward
from workbench.core.call import Call
from workbench.core.interpreter import Tracer, peek, setting
from workbench.core.node import Node
from workbench.core.op import Map, Op
from workbench.core.values import Params, Spec, Value, Values
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.declare import zeros
from workbench.ops.linalg import matmul
from workbench.ops.reduce import sum_
from workbench.ops.shape import broadcast

_PRODUCTS = frozenset([ew.square, ew.multiply, matmul])
_ROUGH_AT_ZERO = frozenset([ew.absolute, maths.hypot, maths.root, maths.sqrt, maths.power])
#: How many elements may wait for their bends, and what an operator counts for beside its own.
_MOST_WAITING, _OVERHEAD = 2**19, 2**7


class Line(NamedTuple):
    """A value at the point x + t v, for a small t > 0: it has changed by slope t + bend t²."""

    slope: Value
    #: None if it is not known, as after a call. A product of such values gets the bend that is
    #: right where its factors vanish.
    bend: Value = None
    #: For a value that comes from a kink: the two tangents of `curvature`.
    rate: Value = None
    change: Value = None


class Nearby(NamedTuple):
    #: Whether it may have no slope at 0 and yet grow faster than a square, as x ** 1.5 does.
    #: True or False, or a staged boolean if that depends on numbers that are not known yet.
    rough: Value
    lines: tuple[Line, ...]


def constant(x: Value) -> Value:
    return x if isinstance(x, Spec) else ew.stop_gradient(x)


def exponent(op: Op, primals: Values) -> Any:
    """The exponent of a power, if it is one known number."""
    is_known = op is maths.power and isinstance(primals[1], np.ndarray | np.generic)
    return primals[1][()] if is_known and not primals[1].shape else None


# In the lists below, None stands for an operand that is a constant.


def _is_product(op: Op, primals: Values, moving: Sequence[Any]) -> bool:
    return (op in _PRODUCTS and all(x is not None for x in moving)) or exponent(op, primals) == 2


def _any(flags: Values) -> Value:
    """Whether one of the flags is set. They are bools, staged booleans or None."""
    staged = {id(flag): flag for flag in flags if isinstance(flag, Tracer)}
    is_set = any(flag is True for flag in flags)
    return is_set if is_set or not staged else functools.reduce(ew.bitwise_or, staged.values())


def _has_zero(x: Value) -> Value:
    if (known := peek(x)) is not None:
        return not known.all()
    return sum_(ew.is_zero(x), axes=tuple(range(x.ndim)), keepdims=False)


def _is_rough(op: Op, primals: Values, out: Value, rough: Values) -> Value:
    if _is_product(op, primals, rough):
        if op is not ew.multiply or (either := _any(rough)) is False:
            return False
        # Two factors that vanish together make a square, but one that vanishes alone stays rough.
        alone = _has_zero(ew.equal(*map(ew.is_zero, primals)))
        if isinstance(alone, bool):
            return alone and either
        return alone if either is True else ew.bitwise_and(alone, either)
    if op is ew.divide:  # It vanishes as its numerator does.
        return _any(rough[:1])
    if op in _ROUGH_AT_ZERO and (exponent(op, primals) or 0) < 2:
        kept = next(x for x in (out, *primals) if not isinstance(x, Spec))
        return _any([*rough, _has_zero(kept)])
    return _any(rough)


def _is_rough_call(call: Call, rough: Values) -> Value:
    def is_rough(node: Node) -> bool:
        power = exponent(node.op, [x.constant for x in node.operands])
        return node.op in _ROUGH_AT_ZERO and (power or 0) < 2

    return runs_user_code(call) or any(map(is_rough, call.walk())) or _any(rough)


def _pushed(op: Op, params: Params, primals: Values, out: Value, tangents: Values) -> Value:
    assert op.derivative is not None
    tangent = op.derivative.jvp(tangents, constant(out), *map(constant, primals), **params)
    return broadcast(tangent, out.shape)


def _bend(op: Op, params: Params, primals: Values, out: Value, lines: Sequence[Any]) -> Value:
    assert op.derivative is not None
    moving = tuple(i for i, line in enumerate(lines) if line is not None)
    if _is_product(op, primals, lines):
        first, second = (constant(lines[i].slope) for i in (moving[0], moving[-1]))
        return (matmul if op is matmul else ew.multiply)(first, second)
    bends = [line and line.bend for line in lines]
    is_linear = set(moving).isdisjoint(op.derivative.keeps(moving)) and op not in _ROUGH_AT_ZERO
    is_linear |= op in (ew.maximum, ew.minimum)
    is_known = is_linear and all(bends[i] is not None for i in moving)
    return _pushed(op, params, primals, out, bends) if is_known else None


def _line(op: Op, params: Params, primals: Values, out: Value, lines: Sequence[Any]) -> Line:
    """The result's line. If the operands' bends are known, its own is f′ bend + ½ f″ slope²."""
    assert op.derivative is not None
    slopes = [line and line.slope for line in lines]
    slope = _pushed(op, params, primals, out, slopes)
    is_exact = type(op.kernel) is Map or op is matmul
    if not is_exact or any(line and line.bend is None for line in lines):
        return Line(slope, _bend(op, params, primals, out, lines))
    level = Forward("kink", op)
    moved = [
        x if isinstance(x, Spec) else level.wrap([constant(x)], [t])[0]
        for x, t in zip((out, *primals), (slope, *slopes), strict=True)
    ]
    second = level.tangent(op.derivative.jvp(slopes, *moved, **params))
    bend = _pushed(op, params, primals, out, [line and line.bend for line in lines])
    return Line(slope, bend if second is None else bend + second / 2)


def _by_line(given: Sequence[Nearby | None]) -> list[list[Line | None]]:
    count = len(next(filter(None, given)).lines)
    return [[x and x.lines[n] for x in given] for n in range(count)]


@np.errstate(all="ignore")
def advanced(
    op: Op, params: Params, primals: Values, out: Value, given: Sequence[Nearby | None]
) -> Nearby:
    """The `Nearby` of a result, from those of the operands, with no regard for kinks."""
    lines = (_line(op, params, primals, out, lines) for lines in _by_line(given))
    rough = _is_rough(op, primals, out, [x and x.rough for x in given])
    return Nearby(rough, tuple(lines))


@np.errstate(all="ignore")
def advanced_call(call: Call, primals: Values, given: Sequence[Nearby | None]) -> list[Nearby]:
    """The same for the results of a call."""

    def push(lines: Sequence[Line | None]) -> list[Line]:
        results, slopes = call.jvp(list(map(constant, primals)), [x and x.slope for x in lines])
        pairs = zip(results, slopes, strict=True)
        return [Line(zeros(x.shape, x.dtype) if t is None else t) for x, t in pairs]

    by_line = [setting(order, 0, functools.partial(push, lines)) for lines in _by_line(given)]
    rough = _is_rough_call(call, [x and x.rough for x in given])
    return [Nearby(rough, lines) for lines in zip(*by_line, strict=True)]


class Store:
    """The `Nearby` of each tracer of one level."""

    def get(self, tracer: Value) -> Nearby:
        raise NotImplementedError

    def put(self, tracer: Value, nearby: Nearby) -> None:
        raise NotImplementedError

    def is_from_kink(self, tracer: Value) -> bool:
        raise NotImplementedError

    def note(self, op: Op, operands: Values, params: Params, result: Value) -> None:
        """Be told of an operator, if there is no tape to look it up on later."""

    def note_call(self, level: Any, call: Call, operands: Values, results: Values) -> None:
        """The same for a call."""


class StoreOnTracers(Store):
    """Bends are seldom asked for, so they are worked out only then, or when too many wait."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Op, Values, Params, Value]] = []
        self._elements = 0

    def get(self, tracer: Value) -> Nearby:
        self._work_out_bends()
        known, level = tracer.nearby, tracer.interpreter
        if known is not None and known.lines:
            return known
        straight = zeros(tracer.shape, tracer.dtype) if level.order > 1 else None
        line = Line(constant(level.tangent(tracer)), straight)
        return Nearby(known is not None and known.rough, (line,))

    def _work_out_bends(self) -> None:
        waiting, self._waiting, self._elements = self._waiting, [], 0
        for op, operands, params, result in waiting:
            level, known = result.interpreter, self.get(result)
            primals = [level.primal(x) for x in operands]
            given = [self.get(x).lines[0] if level.owns(x) else None for x in operands]
            with np.errstate(all="ignore"):
                bend = _line(op, params, primals, result.primal, given).bend
            result.nearby = known._replace(lines=(known.lines[0]._replace(bend=bend),))

    def put(self, tracer: Value, nearby: Nearby) -> None:
        may_be_rough = nearby.rough is not False
        tracer.nearby = nearby if may_be_rough or nearby.lines else None
        tracer.interpreter.has_met_kink |= may_be_rough

    def is_from_kink(self, tracer: Value) -> bool:
        known = tracer.nearby
        return known is not None and bool(known.lines) and known.lines[0].rate is not None

    def note(self, op: Op, operands: Values, params: Params, result: Value) -> None:
        level = result.interpreter
        rough = _roughness(level, operands)
        if op in _ROUGH_AT_ZERO or _any(rough) is not False:
            primals = [level.primal(x) for x in operands]
            self.put(result, Nearby(_is_rough(op, primals, result.primal, rough), ()))
        if level.order > 1:  # Only `curvature` asks for the bend.
            self._waiting.append((op, operands, params, result))
            self._elements += _OVERHEAD + math.prod(result.shape)
            if self._elements > _MOST_WAITING:
                self._work_out_bends()

    def note_call(self, level: Any, call: Call, operands: Values, results: Values) -> None:
        rough = _is_rough_call(call, _roughness(level, operands))
        for result in filter(level.owns, results):
            unknown_bend = (Line(constant(level.tangent(result))),) * (level.order > 1)
            self.put(result, Nearby(rough, unknown_bend))


def _roughness(level: Any, operands: Values) -> Values:
    return [x.nearby is not None and x.nearby.rough if level.owns(x) else None for x in operands]


class StoreOnTape(Store):
    def __init__(self, tape: list[Any], lines: int) -> None:
        self._tape, self._count = tape, lines
        self._known: dict[int, Nearby] = {}

    def put(self, tracer: Value, nearby: Nearby) -> None:
        self._known[tracer.place] = nearby

    def is_from_kink(self, tracer: Value) -> bool:
        known = self._known.get(tracer.place)
        return known is not None and known.lines[0].rate is not None

    def get(self, tracer: Value) -> Nearby:
        needed: dict[int, Value] = {}
        pending = [(tracer.place, tracer)]
        while pending:
            place, like = pending.pop()
            if place not in self._known and place not in needed:
                needed[place] = like
                if entry := self._tape[self._start_of(place)]:
                    likes = (entry.operands[i] for i in entry.wanted)
                    pending += zip(entry.parents, likes, strict=True)
        for place in sorted(needed):
            if place not in self._known:
                self._push(place, needed[place])
        return self._known[tracer.place]

    def _start_of(self, place: int) -> int:
        """The place of the entry that made a value. A call's results come after it."""
        start = place
        while start and self._tape[start] is None:
            start -= 1
        return start if self._tape[start] else place

    def _push(self, place: int, like: Value) -> None:
        entry = self._tape[start := self._start_of(place)]
        # A rule of the user's is not called for this. Its result counts as one more input.
        if entry is None or (start != place and runs_user_code(entry.call)):
            rng, shape = np.random.default_rng(place), (self._count, *like.shape)
            draws = rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)
            straight = zeros(like.shape, like.dtype) if entry is None and self._count > 1 else None
            lines = tuple(Line(slope, straight) for slope in draws.astype(like.dtype))
            self._known[place] = Nearby(False, lines)
            return
        parents = dict(zip(entry.wanted, map(self._known.get, entry.parents), strict=True))
        given = [parents.get(i) for i in range(len(entry.operands))]
        if start == place:
            self._known[place] = advanced(entry.op, entry.params, entry.operands, entry.out, given)
        else:
            results = advanced_call(entry.call, entry.operands, given)
            self._known.update(enumerate(results, start + 1))

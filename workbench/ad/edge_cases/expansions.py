"""Taylor expansions of values near the point, which tell how an operand passes through a kink.

Move the inputs from x to x + t v, for a small t > 0. A value then changes by about
``slope * t + quadratic * t**2``, and those two coefficients are its `Jet` in the direction v. For
example, the operand of ``sqrt(sum(x**2))`` has no slope at 0, which shows that the root is a norm.

Forward mode takes its own tangent as the direction. Reverse mode has none, so when a kink asks, it
pushes one or two random directions forward along its tape.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.block import Block
from workbench.ad.differentiation import order, runs_user_code
from workbench.ad.forward import Forward
from workbench.core.call import Call
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, peek, run_with
from workbench.core.node import Node
from workbench.core.op import Map, Op
from workbench.core.values import Params, Spec, Value, Values, is_complex, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.declare import zeros
from workbench.ops.linalg import matmul
from workbench.ops.reduce import sum_
from workbench.ops.shape import broadcast

_PRODUCTS = frozenset([ew.square, ew.multiply, matmul])
_ROUGH_AT_ZERO = frozenset([ew.absolute, maths.hypot, maths.root, maths.sqrt, maths.power])
#: Forward mode puts off the quadratic terms of so many elements. An operator counts for some more.
_MOST_WAITING, _OVERHEAD = 2**19, 2**7


class Jet(NamedTuple):
    """The Taylor coefficients of a value in one direction."""

    slope: Value
    #: None if it is not known, as after a call. A product of such values gets the product of their
    #: slopes, which is right where both factors are 0.
    quadratic: Value = None
    #: For a value that comes from a kink: the two tangents that curvature.py explains.
    rate: Value = None
    change: Value = None


class Expansion(NamedTuple):
    """A value's jets, one for each direction."""

    #: A value is rough if it may have no slope where it is 0, and yet grow faster than t², as
    #: ``abs(x) ** 1.5`` does. Its root is then no norm. A bool, or a staged one.
    rough: Value
    jets: tuple[Jet, ...]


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


def is_rough_at_zero(node: Node) -> bool:
    power = exponent(node.op, [x.constant for x in node.operands])
    return node.op in _ROUGH_AT_ZERO and (power or 0) < 2


def _is_rough_call(call: Call, rough: Values) -> Value:
    return runs_user_code(call) or any(map(is_rough_at_zero, call.walk())) or _any(rough)


def _has_rough_call(graph: Graph) -> tuple[bool]:
    return (any(_is_rough_call(node.op, []) for node in graph.nodes if node.is_call),)


def _pushed(op: Op, params: Params, primals: Values, out: Value, tangents: Values) -> Value:
    assert op.derivative is not None
    tangent = op.derivative.jvp(tangents, constant(out), *map(constant, primals), **params)
    return broadcast(tangent, out.shape)


def _quadratic(op: Op, params: Params, primals: Values, out: Value, jets: Sequence[Any]) -> Value:
    assert op.derivative is not None
    moving = tuple(i for i, jet in enumerate(jets) if jet is not None)
    if _is_product(op, primals, jets):
        first, second = (constant(jets[i].slope) for i in (moving[0], moving[-1]))
        return (matmul if op is matmul else ew.multiply)(first, second)
    quadratics = [jet and jet.quadratic for jet in jets]
    is_linear = set(moving).isdisjoint(op.derivative.keeps(moving)) and op not in _ROUGH_AT_ZERO
    is_linear |= op in (ew.maximum, ew.minimum)
    is_known = is_linear and all(quadratics[i] is not None for i in moving)
    return _pushed(op, params, primals, out, quadratics) if is_known else None


def _jet(op: Op, params: Params, primals: Values, out: Value, jets: Sequence[Any]) -> Jet:
    """The result's jet. Its quadratic term is f′ quadratic + ½ f″ slope², if the first is known."""
    assert op.derivative is not None
    slopes = [jet and jet.slope for jet in jets]
    slope = _pushed(op, params, primals, out, slopes)
    is_exact = type(op.kernel) is Map or op is matmul
    if not is_exact or any(jet and jet.quadratic is None for jet in jets):
        return Jet(slope, _quadratic(op, params, primals, out, jets))
    level = Forward("kink", op)
    moved = [
        x if isinstance(x, Spec) else level.wrap([constant(x)], [t])[0]
        for x, t in zip((out, *primals), (slope, *slopes), strict=True)
    ]
    second = level.tangent(op.derivative.jvp(slopes, *moved, **params))
    quadratic = _pushed(op, params, primals, out, [jet and jet.quadratic for jet in jets])
    return Jet(slope, quadratic if second is None else quadratic + second / 2)


def _by_direction(given: Sequence[Expansion | None]) -> list[list[Jet | None]]:
    count = len(next(filter(None, given)).jets)
    return [[x and x.jets[n] for x in given] for n in range(count)]


@np.errstate(all="ignore")
def expand(
    op: Op, params: Params, primals: Values, out: Value, given: Sequence[Expansion | None]
) -> Expansion:
    """The `Expansion` of a result, from those of the operands, with no regard for kinks."""
    jets = (_jet(op, params, primals, out, jets) for jets in _by_direction(given))
    rough = _is_rough(op, primals, out, [x and x.rough for x in given])
    return Expansion(rough, tuple(jets))


@np.errstate(all="ignore")
def expand_call(call: Call, primals: Values, given: Sequence[Expansion | None]) -> list[Expansion]:
    """The same for the results of a call."""
    if isinstance(call, Block):
        return _expand_graph(call.body, primals, given)

    def push(jets: Sequence[Jet | None]) -> list[Jet]:
        results, slopes = call.jvp(list(map(constant, primals)), [x and x.slope for x in jets])
        pairs = zip(results, slopes, strict=True)
        return [Jet(zeros(x.shape, x.dtype) if t is None else t) for x, t in pairs]

    by_direction = [
        run_with(order, 0, functools.partial(push, jets)) for jets in _by_direction(given)
    ]
    rough = _is_rough_call(call, [x and x.rough for x in given])
    return [Expansion(rough, jets) for jets in zip(*by_direction, strict=True)]


def _expand_graph(
    graph: Graph, primals: Values, given: Sequence[Expansion | None]
) -> list[Expansion]:
    """The same, operator by operator, as if the graph had been replayed."""

    def apply(node: Node, operands: list[tuple[Value, Any]]) -> list[tuple[Value, Any]]:
        xs, known = [x for x, _ in operands], [each for _, each in operands]
        op, params = node.op, node.params
        results = op(*xs) if node.is_call else [op(*xs, **params)]
        if not any(known) or not (node.is_call or (op.derivative and is_inexact(results[0]))):
            return [(y, None) for y in results]
        if node.is_call:
            pairs = zip(results, expand_call(op, xs, known), strict=True)
            return [(y, each if is_inexact(y) else None) for y, each in pairs]
        (out,) = results
        made = expand(op, params, xs, out, known)
        if (op is maths.sqrt or exponent(op, xs) == 0.5) and known[0].rough is False:
            flat = ew.bitwise_and(ew.is_zero(out), ew.is_zero(known[0].jets[0].slope))  # a norm
            jets = (Jet(ew.where(flat, out, x.slope), x.quadratic) for x in made.jets)
            made = made._replace(jets=tuple(jets))
        return [(out, made)]

    inputs = list(zip(map(constant, primals), given, strict=True))
    count = len(next(filter(None, given)).jets)
    return [
        each or Expansion(False, (Jet(*[zeros(y.shape, y.dtype)] * 2),) * count)
        for y, each in graph.interpret(inputs, apply, lambda var: (var.constant, None), frees=True)
    ]


class Expansions:
    """Keeps the `Expansion` of each tracer of one interpreter."""

    def get(self, tracer: Value) -> Expansion:
        raise NotImplementedError

    def put(self, tracer: Value, expansion: Expansion) -> None:
        raise NotImplementedError

    def is_from_kink(self, tracer: Value) -> bool:
        raise NotImplementedError

    def note(self, op: Op, operands: Values, params: Params, result: Value) -> None:
        """Note an operator. Reverse mode need not, since it can look it up on the tape."""

    def note_call(self, level: Any, call: Call, operands: Values, results: Values) -> None:
        """The same for a call."""

    def has_rough(self, level: Any, operands: Values) -> bool:
        """Whether one is known to be rough. Reverse mode finds that out only when it needs to."""
        return False


class ForwardExpansions(Expansions):
    """Keeps them on the tracers. Quadratic terms are seldom needed, so they are computed late."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Any, Values, Params, Values]] = []
        self._elements = 0

    def get(self, tracer: Value) -> Expansion:
        self._compute_quadratics()
        known, level = tracer.expansion, tracer.interpreter
        if known is not None and known.jets:
            return known
        flat = zeros(tracer.shape, tracer.dtype) if level.order > 1 else None
        jet = Jet(constant(level.tangent(tracer)), flat)
        return Expansion(known is not None and known.rough, (jet,))

    def _compute_quadratics(self) -> None:
        waiting, self._waiting, self._elements = self._waiting, [], 0
        for op, operands, params, results in waiting:
            level = next(x for x in results if x is not None).interpreter
            primals = [level.primal(x) for x in operands]
            given = [self.get(x) if level.owns(x) else None for x in operands]
            if isinstance(op, Block):
                jets = [each.jets[0] for each in expand_call(op, primals, given)]
            else:
                with np.errstate(all="ignore"):
                    jets = [_jet(op, params, primals, results[0].primal, _by_direction(given)[0])]
            for result, jet in zip(results, jets, strict=True):
                if result is not None:
                    known = self.get(result)
                    first = known.jets[0]._replace(quadratic=jet.quadratic)
                    result.expansion = known._replace(jets=(first,))

    def _wait(self, op: Any, operands: Values, params: Params, results: Values) -> None:
        """Put off the quadratic terms of the results. None stands for one that needs none."""
        self._waiting.append((op, operands, params, results))
        self._elements += sum(_OVERHEAD + math.prod(x.shape) for x in results if x is not None)
        if self._elements > _MOST_WAITING:
            self._compute_quadratics()

    def put(self, tracer: Value, expansion: Expansion) -> None:
        may_be_rough = expansion.rough is not False
        tracer.expansion = expansion if may_be_rough or expansion.jets else None
        tracer.interpreter.has_met_kink |= may_be_rough

    def is_from_kink(self, tracer: Value) -> bool:
        known = tracer.expansion
        return known is not None and bool(known.jets) and known.jets[0].rate is not None

    def note(self, op: Op, operands: Values, params: Params, result: Value) -> None:
        level = result.interpreter
        rough = _roughness(level, operands)
        if op in _ROUGH_AT_ZERO or _any(rough) is not False:
            primals = [level.primal(x) for x in operands]
            self.put(result, Expansion(_is_rough(op, primals, result.primal, rough), ()))
        if level.order > 1:  # Only `curvature` asks for the quadratic term.
            self._wait(op, operands, params, [result])

    def note_call(self, level: Any, call: Call, operands: Values, results: Values) -> None:
        if isinstance(call, Block):  # With a rough operand or a root of 0, it would be open.
            (rough,) = call.derived(_has_rough_call)
        else:
            rough = _is_rough_call(call, _roughness(level, operands))
        for result in filter(level.owns, results):
            first_order = (Jet(constant(level.tangent(result))),) * (level.order > 1)
            self.put(result, Expansion(rough, first_order))
        if isinstance(call, Block) and level.order > 1 and any(map(level.owns, results)):
            self._wait(call, operands, {}, [x if level.owns(x) else None for x in results])

    def has_rough(self, level: Any, operands: Values) -> bool:
        return _any(_roughness(level, operands)) is not False


def _roughness(level: Any, operands: Values) -> Values:
    return [
        x.expansion is not None and x.expansion.rough if level.owns(x) else None for x in operands
    ]


class ReverseExpansions(Expansions):
    """Computes them on demand, from the tape."""

    def __init__(self, tape: list[Any], directions: int) -> None:
        self._tape, self._count = tape, directions
        self._known: dict[int, Expansion] = {}

    def put(self, tracer: Value, expansion: Expansion) -> None:
        self._known[tracer.place] = expansion

    def is_from_kink(self, tracer: Value) -> bool:
        known = self._known.get(tracer.place)
        return known is not None and known.jets[0].rate is not None

    def get(self, tracer: Value) -> Expansion:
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
            if is_complex(like):
                draws = draws * np.exp(1j * rng.uniform(0, np.pi, shape))
            flat = zeros(like.shape, like.dtype) if entry is None and self._count > 1 else None
            jets = tuple(Jet(slope, flat) for slope in draws.astype(like.dtype))
            self._known[place] = Expansion(False, jets)
            return
        parents = dict(zip(entry.wanted, map(self._known.get, entry.parents), strict=True))
        given = [parents.get(i) for i in range(len(entry.operands))]
        if start == place:
            self._known[place] = expand(entry.op, entry.params, entry.operands, entry.out, given)
        else:
            results = expand_call(entry.call, entry.operands, given)
            self._known.update(enumerate(results, start + 1))

"""Finds out whether an enclosing derivative can pass through a custom rule.

A second derivative differentiates the rule's own code. If that code gets the function's value from
a raw solver, such as bisection, no derivative passes through the value, and the result would be
wrong. So the code's derivative is compared with finite differences, near the point in question.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import NamedTuple

import numpy as np

from workbench.ad import flat
from workbench.core.interpreter import Interpreter, Tracer, abstract_level, peek
from workbench.core.values import Value, Values, is_inexact

#: ``rule(primals, direction)`` gives the function's values, and the rule's slopes: the
#: tangents for that direction, or the cotangents for some fixed ones.
Rule = Callable[[Values, Values], tuple[Values, Values]]

#: Relative steps. The second serves a solver whose tolerance is too coarse for the first.
_STEPS = (1e-3, 3e-2)
_OFFSETS = (-1, -0.5, 0.5, 1)
#: Where to try next if the function is flat at the point, as a solver is outside its bracket.
_SCALES = (10.0, 0.1, 100.0, -1.0)


class LostDerivatives(NamedTuple):
    """Whether derivatives are lost on the way to the rule's value, and on that to its slope."""

    in_value: bool
    in_slope: bool


def levels_of(value: Value) -> Iterator[Interpreter]:
    while isinstance(value, Tracer):
        yield value.interpreter
        value = value.below()


def is_differentiated(value: Value) -> bool:
    return any(level.mode in ("forward", "reverse") for level in levels_of(value))


def _like(numbers: Value, like: Value) -> Value:
    return np.asarray(numbers, like.dtype)[()]


def _point(value: Value, scale: float | None, rng: np.random.Generator) -> Value:
    """A point near `value` but off any kink that it lies on, or any point of about that scale."""
    noise = rng.uniform(0.5, 1.5, value.shape)
    if abstract_level(value) or (scale and is_differentiated(value)):
        return _like(noise * (scale or 1) if is_inexact(value) else 1 + 0 * noise, value)
    known = peek(value)
    if not is_differentiated(value):
        return known
    return _like(np.where(known == 0, 1e-2 * noise, known * (1 + 1e-3 * noise)), value)


def _disagree(tangent: Value | None, at: Value, moved: Values, step: float) -> bool:
    """Whether some element's difference quotients agree with each other and not with `tangent`."""
    quotients = np.array([(x - at) / (k * step) for x, k in zip(moved, _OFFSETS, strict=True)])
    mean, spread = quotients.mean(0), np.ptp(quotients.real, 0) + np.ptp(quotients.imag, 0)
    rounding = 100 * np.finfo(at.dtype).eps * np.abs(at) / step
    error = np.abs(mean - (0 if tangent is None else tangent))
    return bool(np.any(error > 2 * spread + 1e-2 * np.abs(mean) + rounding))


def _compare(rule: Rule, primals: Values, scale: float | None) -> tuple[LostDerivatives, bool]:
    """What is lost at one point, and whether the values change there, so that it can show."""
    rng = np.random.default_rng(0)
    point = [_point(x, scale, rng) for x in primals]
    direction = [
        _like(x * rng.uniform(0.5, 1, x.shape), x) if is_differentiated(primal) else None
        for x, primal in zip(point, primals, strict=True)
    ]
    counts: list[int] = []

    def outputs(xs: Values) -> Values:
        values, slopes = (
            [x for x in part if x is not None and is_inexact(x)] for part in rule(xs, direction)
        )
        counts.append(len(values))
        return [*values, *slopes]

    def moved(h: float) -> Values:
        pairs = zip(point, direction, strict=True)
        return list(map(peek, outputs([x if v is None else _like(x + h * v, x) for x, v in pairs])))

    at, tangents = (list(map(peek, x)) for x in flat.jvp("a rule", outputs, point, direction))
    count, wrong, changes = counts[0], np.zeros(len(at), bool), False
    for step in _STEPS:
        with contextlib.suppress(Exception):  # The step may have left the function's domain.
            around = list(zip(*(moved(k * step) for k in _OFFSETS), strict=True))
            wrong |= [_disagree(*parts, step) for parts in zip(tangents, at, around, strict=True)]
            changes |= any(np.any(np.abs(xs[0] - xs[-1]) > 0) for xs in around[:count])
    is_cut = all(tangent is None for tangent in tangents[:count])
    return LostDerivatives(is_cut or bool(wrong[:count].any()), bool(wrong[count:].any())), changes


def lost_derivatives(rule: Rule, primals: Values) -> LostDerivatives | None:
    """Try the rule near `primals`, outside all running transforms. None if it raises there."""

    def quietly(scale: float | None) -> tuple[LostDerivatives, bool]:
        with np.errstate(all="ignore"):
            return _compare(rule, primals, scale)

    found = None
    with contextlib.suppress(Exception):
        for scale in (None, *_SCALES):
            found, changes = Context().run(quietly, scale)
            if changes or found.in_slope:
                break
    return found

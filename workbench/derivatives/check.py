"""`check_grads`: compares forward and reverse mode, to some order, with finite differences."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentValueError, GradientCheckError, ModeError, add_fix, warn
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree, paths, tree_map
from workbench.core.values import is_complex, is_inexact
from workbench.debugging.comparisons import USE_CUSTOM_ROOT, Staircase, compared_inputs, staircases
from workbench.debugging.record import record
from workbench.debugging.rows import Tape
from workbench.derivatives.flat import FlatFunction
from workbench.transforms.calling import Function
from workbench.transforms.chunks import as_reals, spans
from workbench.transforms.flat_tree import FlatTree, is_differentiable, to_operand
from workbench.transforms.grad import jvp, vjp
from workbench.transforms.ravel import ravel
from workbench.transforms.states import StateChanges

#: Up to this size each unit vector is checked. Above it, a few random directions are.
_MOST_ELEMENTS, _RANDOM_DIRECTIONS = 64, 6
_STEPS = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
_RELATIVE_TOLERANCE = 1e-6
#: A derivative below this is rounding noise.
_NOISE = 1e-14
#: A result that takes at most so many other values near the point is a plain step function.
_FEW_STEPS = 1
_EPS = float(np.finfo(float).eps)

Vector = Any


@dataclass
class _VectorFunction:
    """A function from a vector to a vector: the user's, or a derivative of it."""

    function: Callable[[Vector], Vector]
    modes: tuple[str, ...]
    name_output: Callable[[int], str]


def _element_namer(numbers: FlatTree, names: list[str]) -> Callable[[int], str]:
    """A function from an index into the raveled leaves to a name such as ``x[0, 1]``."""

    def name(place: int) -> str:
        for leaf, x, span in zip(
            names, numbers.values, spans(as_reals(numbers.values)), strict=True
        ):
            if place in span:
                part, element = divmod(place - span.start, math.prod(x.shape))
                index = list(map(int, np.unravel_index(element, x.shape)))
                return f"{leaf}{index or ''}{('.real', '.imag')[part] * is_complex(x)}"
        raise IndexError(place)

    return name


def _differences(
    function: Callable[[Vector], Vector], x: Vector, v: Vector
) -> tuple[Vector, Vector]:
    """The derivative along `v` by Richardson-extrapolated central differences, and its error.

    Several step sizes are tried, and each element uses the one with the smallest error estimate.
    """
    size = float(np.max(np.abs(x * v)) / np.max(np.abs(v)))
    scales = [1.0, size] if size > 1e2 or 0 < size < 1e-2 else [max(size, 1.0)]
    estimates, errors = [], []
    for h in (step * scale for scale in scales for step in _STEPS):
        h = 2.0 ** round(math.log2(h))  # so that x + h is exact
        far, near = ([function(x + sign * d * v) for sign in (1, -1)] for d in (2 * h, h))
        coarse, fine = (far[0] - far[1]) / (4 * h), (near[0] - near[1]) / (2 * h)
        estimates.append(fine + (fine - coarse) / 3)
        errors.append(np.abs(fine - coarse) + _EPS * (np.abs(near[0]) + np.abs(near[1])) / h)
    # Rounding inside the function shows as disagreement between neighbouring steps.
    shape = (len(scales), len(_STEPS), -1)
    slopes = np.reshape(estimates, shape)
    gaps = np.abs(np.diff(slopes, axis=1))
    spread = np.fmin(np.hstack([gaps[:, :1], gaps]), np.hstack([gaps, gaps[:, -1:]]))
    uncertainties = np.reshape(errors, shape) + spread
    # Between scales, compare relative errors: too large a step misses the function's features, and
    # gives a slope near 0 with a small absolute error.
    for axis, relative in ((1, False), (0, True)):
        score = (
            uncertainties / (np.abs(slopes) + uncertainties + 1e-300) if relative else uncertainties
        )
        best = np.argmin(np.nan_to_num(score, nan=np.inf), axis, keepdims=True)
        slopes, uncertainties = (
            np.take_along_axis(each, best, axis) for each in (slopes, uncertainties)
        )
    return slopes.ravel(), uncertainties.ravel()


def _worst_mismatch(got: Vector, want: Vector, error: Vector) -> tuple[Any, ...] | None:
    """The index of the largest difference among those that the `error` of `want` cannot explain."""
    floor = 1e-10 * np.max(np.abs(want), where=np.isfinite(want), initial=0) + _NOISE
    allowed, gaps = _RELATIVE_TOLERANCE * np.abs(want) + 10 * error + floor, np.abs(got - want)
    if np.all(is_close := gaps / allowed <= 1):
        return None
    worst = np.argmax(np.where(is_close, -1, np.nan_to_num(gaps, nan=np.inf)))
    return np.unravel_index(worst, got.shape)


class _Checker:
    def __init__(self, x: Vector, name_input: Callable[[int], str], name: str) -> None:
        self.x, self.name_input, self.name = x, name_input, name
        self.random = np.random.default_rng(0)
        self.skipped: list[str] = []
        self.inconclusive = False
        #: For a wrong first derivative: the name of the input, and what AD gave.
        self.wrong: tuple[str, float] | None = None

    def probes(self, size: int) -> Vector:
        """The directions to check, one in each row."""
        if size <= _MOST_ELEMENTS:
            return np.eye(size)
        return self.random.standard_normal((_RANDOM_DIRECTIONS, size))

    def check(self, target: _VectorFunction, order: int) -> None:
        function, x = target.function, self.x
        outputs = np.size(function(x))
        if not outputs:
            return
        vs, us = self.probes(x.size), self.probes(outputs)
        want, error = map(np.array, zip(*(_differences(function, x, v) for v in vs), strict=True))
        want, error = want @ us.T, error @ np.abs(us.T)
        u, v = self.random.standard_normal(outputs), self.random.standard_normal(x.size)
        u = u if outputs > 1 else np.ones(1)
        derived = {
            "reverse": (lambda x: vjp(function, x)[1](u)[0], self.name_input),
            "forward": (lambda x: jvp(function, (x,), (v,))[1], target.name_output),
        }
        for mode, (derivative, name_output) in derived.items():
            modes = (mode, *target.modes)
            try:
                got = self.products(mode, function, vs, us)
            except ModeError:
                self.skipped.append(" over ".join(modes))
                continue
            self.inconclusive |= bool(np.any(error > 1e-2 * np.max(np.abs(want)) + 1e-5))
            if worst := _worst_mismatch(got, want, error):
                raise self.failure(target, mode, vs[worst[0]], us[worst[1]])
            if order > 1:
                self.check(_VectorFunction(derivative, modes, name_output), order - 1)

    def products(self, mode: str, function: Function, vs: Vector, us: Vector) -> Vector:
        """uᵀ J v, with a row for each v and a column for each u."""
        if mode == "forward":
            return np.array([jvp(function, (self.x,), (v,))[1] for v in vs]) @ us.T
        pullback = vjp(function, self.x)[1]
        return vs @ np.array([pullback(u)[0] for u in us]).T

    def failure(self, target: _VectorFunction, mode: str, v: Vector, u: Vector) -> Exception:
        output, place, found, expected = self.locate(target.function, mode, v, u)
        self.wrong = None if target.modes else (self.name_input(place), found)
        modes, entry = " over ".join((mode, *target.modes)), target.name_output(output)
        entry = f"the derivative for {entry}" if target.modes else entry
        return GradientCheckError(
            f"{self.name} has a wrong derivative in the mode {modes}. "
            f"The worst entry is that of {entry} in {self.name_input(place)}: "
            f"it is {found:.10g}, but finite differences give {expected:.10g}.",
            "Check its custom rules, stop_gradient and hook, and that the point is not on a kink.",
        )

    def locate(
        self, function: Function, mode: str, v: Vector, u: Vector
    ) -> tuple[int, int, float, float]:
        """Bisect the failed directions `v` and `u` down to one entry of the Jacobian.

        Give its row and column, its value by AD, and its value by finite differences.
        """

        def both(v: Vector, u: Vector) -> tuple[float, float]:
            found = self.products(mode, function, v[None], u[None])[0, 0]
            return found, _differences(function, self.x, v)[0] @ u

        def gap(v: Vector, u: Vector) -> float:
            return float(np.nan_to_num(abs(np.subtract(*both(v, u))), nan=np.inf))

        while np.count_nonzero(v) > 1:
            v = max(_halves(v), key=functools.partial(gap, u=u))
        while np.count_nonzero(u) > 1:
            u = max(_halves(u), key=functools.partial(gap, v))
        v, u = np.abs(np.sign(v)), np.abs(np.sign(u))
        return int(np.argmax(u)), int(np.argmax(v)), *both(v, u)


def _halves(vector: Vector) -> Iterator[Vector]:
    for places in np.array_split(np.flatnonzero(vector), 2):
        half = np.zeros_like(vector)
        half[places] = vector[places]
        yield half


def _widened(x: Any) -> Any:
    value = to_operand(x)
    return value.astype(np.result_type(value, float)) if is_inexact(value) else value


def _as_reals(arrays: Sequence[Any]) -> list[Any]:
    return [np.stack([x.real, x.imag]) if is_complex(x) else x for x in arrays]


def _tape_of(f: Function, args: Sequence[Tree]) -> Tape:
    with StateChanges().undone():
        return record(f, *args)


def _explain_comparisons(
    error: GradientCheckError, f: Function, args: Sequence[Tree], element: str, found: float
) -> None:
    """Add to the error if the input with the wrong derivative is compared, as in a bisection."""
    tape = _tape_of(f, args)
    for position, row in compared_inputs(tape).items():
        if element == (name := tape.inputs[position].name) or element.startswith(f"{name}["):
            if found == 0:
                what = str(Staircase(element, row.source, 0))
            else:
                what = f"{element} is compared, and what a comparison decides has no derivative."
            add_fix(error, f"{what} {USE_CUSTOM_ROOT}")


@boundary
def check_grads(f: Function, *args: Tree, order: int = 2) -> None:
    """Compare the derivatives of `f` with finite differences, in float64, and raise if they differ.

    Forward and reverse mode are checked, and at each higher order both of them over each before.
    The error names the mode and the worst entry. A mode that a custom rule does not support is
    skipped, with a warning. If the result depends on an input only through comparisons, as in a
    bisection, the error says so, or a warning if the steps are too coarse for an error.

    Parameters
    ----------
    f : callable
    *args : trees
        The point. Wrap data in `Const` to leave it out.
    order : int
        The highest order to check.

    Examples
    --------
    >>> wb.check_grads(lambda x: np.sum(np.tanh(x) ** 2), np.array([0.5, 2.0]))
    >>> wb.check_grads(lambda x: x * wb.stop_gradient(x), 3.0)
    Traceback (most recent call last):
    workbench.core.errors.GradientCheckError: ... it is 3, but finite differences give 6...
    """
    if type(order) is not int or order < 1:
        raise ArgumentValueError(f"The order is {order!r}.", "Give 1 or more.")
    args = tree_map(lambda x: _widened(x) if is_differentiable(x) else x, args)
    g = FlatFunction(f, args)
    x, unravel = ravel(_as_reals([np.array(x) for x in g.xs]))
    if not x.size:
        raise ArgumentValueError(
            "check_grads got no numbers to differentiate in.", "Write wb.check_grads(f, x)."
        )
    every = paths(g.result.structure, "the result")
    name_output = _element_namer(g.result, [every[i] for i in g.result.places])

    def on_reals(vector: Vector) -> Vector:
        pairs = zip(unravel(vector), g.point.values, strict=True)
        y = np.ravel(g(*(x[0] + 1j * x[1] if is_complex(like) else x for x, like in pairs)))
        if not is_complex(g.y):
            return y
        ys = zip(g.result.values, spans(g.result.values), strict=True)
        parts = [
            y[s.start : s.stop] if is_complex(like) else y[s.start : s.stop].real for like, s in ys
        ]
        return np.concatenate(_as_reals(parts), axis=None)

    target = _VectorFunction(on_reals, (), name_output)
    checker = _Checker(x, _element_namer(g.point, g.point.names()), name_of(f))
    with np.errstate(all="ignore"):  # A large step may leave the function's domain.
        try:
            checker.check(target, order)
        except GradientCheckError as error:
            if checker.wrong:
                _explain_comparisons(error, f, args, *checker.wrong)
            raise
        stairs = [x for x in staircases(f, args, _tape_of(f, args)) if x.steps > _FEW_STEPS]
    if stairs:
        warn(" ".join([*map(str, stairs), USE_CUSTOM_ROOT]))
    elif checker.inconclusive:
        warn("check_grads could not check all entries: the point may be on a discontinuity.")
    if checker.skipped:
        skipped = ", ".join(checker.skipped)
        warn(f"check_grads skipped modes that a custom rule does not support: {skipped}.")

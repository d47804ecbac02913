"""SciPy's explicit Runge-Kutta methods, as one loop that compiles.

`record` takes the steps that SciPy takes. `flow` is the loop that is differentiated. It chooses its
steps for the solution and for a *probe*: its derivatives along one random direction, up to the
order that is needed. A step that is too long for some derivative is too long for the probe, but for
a rare coincidence. So the steps do not depend on any seed, and serve both modes.

The formulas are those of Hairer, Nørsett and Wanner, with SciPy's tables and constants.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import DOP853

from workbench.ad.differentiation import Care, care
from workbench.ad.graph_cache import cached
from workbench.compiler.compiled_call import Compiled
from workbench.core.flags import Flags, chosen
from workbench.core.graph import Graph
from workbench.core.interpreter import observer, run_with
from workbench.core.values import Spec
from workbench.numpy._convert import constant, traced
from workbench.numpy._traced import Array
from workbench.scipy._integrate.expansion import nan_unless, random_direction
from workbench.scipy._integrate.functions import apply, push_forward, specs_of, stage
from workbench.scipy._integrate.jumps import jump_test, refuse_jump
from workbench.scipy._integrate.problem import (
    FAILED,
    FINISHED,
    TERMINATED,
    Event,
    Record,
    direction_of,
)
from workbench.transforms.scan import scan
from workbench.transforms.while_loop import while_loop

Rates = Callable[[Array, Array], Array]
_RUNNING = 2
_EPS = np.finfo(float).eps
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0


class Step(NamedTuple):
    """A step from the time `start`, where the state is `y`, to `end`."""

    start: Array
    end: Array
    y: Array
    y_end: Array
    #: The slope at each stage. The last is that at the end.
    slopes: list[Array]


class Interpolant(NamedTuple):
    """The polynomial that stands for the solution within a step."""

    start: Array
    length: Array
    y: Array
    coefficients: list[Array]

    def __call__(self, t: Array) -> Array:
        x = (t - self.start) / np.where(self.length == 0, 1.0, self.length)
        alternates, total = len(self.coefficients) == 3 + len(DOP853.D), None
        for i, term in reversed(list(enumerate(self.coefficients))):
            total = (term if total is None else total + term) * (
                1 - x if alternates and i % 2 else x
            )
        return self.y + total


def _combination(weights: np.ndarray, slopes: Sequence[Array]) -> Array:
    terms = (w * slope for w, slope in zip(weights.tolist(), slopes, strict=False) if w)
    return functools.reduce(lambda total, term: total + term, terms)


def _mean_square(x: Array) -> Array:
    squares = x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x
    return np.sum(squares, axis=-1) / x.shape[-1]


def _worst(errors: Array) -> Array:
    """The state is the solution, or has a row for it and for each derivative of the probe."""
    return np.max(errors) if errors.ndim else errors


def _zeros(like: Array, *rows: int) -> Array:
    return traced(np.zeros((*rows, *like.shape), like.dtype))


class RungeKutta(NamedTuple):
    """A `Solver`."""

    #: SciPy's class, which has the tables.
    method: Any
    rtol: tuple[float, ...]
    atol: tuple[float, ...]
    max_step: float
    first_step: float | None
    events: tuple[Event, ...]
    #: Whether SciPy would make an interpolant for every step.
    is_dense: bool

    # One step.

    def step(self, rates: Rates, t: Array, end: Array, y: Array, slope: Array) -> Step:
        h, slopes = end - t, [slope]
        for a, c in zip(self.method.A[1:], self.method.C[1:].tolist(), strict=True):
            slopes.append(rates(t + c * h, y + h * _combination(a, slopes)))
        y_end = y + h * _combination(self.method.B, slopes)
        return Step(t, end, y, y_end, [*slopes, rates(t + h, y_end)])

    def interpolant(self, rates: Rates, step: Step) -> Interpolant:
        t, h, y, slopes = step.start, step.end - step.start, step.y, list(step.slopes)
        if self.method is not DOP853:
            return Interpolant(t, h, y, [h * _combination(p, slopes) for p in self.method.P.T])
        for a, c in zip(DOP853.A_EXTRA, DOP853.C_EXTRA.tolist(), strict=True):
            slopes.append(rates(t + c * h, y + h * _combination(a, slopes)))
        rise, first, last = step.y_end - y, step.slopes[0], step.slopes[-1]
        hermite = [rise, h * first - rise, 2 * rise - h * (first + last)]
        return Interpolant(t, h, y, [*hermite, *(h * _combination(d, slopes) for d in DOP853.D)])

    def _blank_interpolant(self, t: Array, y: Array) -> Interpolant:
        count = 3 + len(DOP853.D) if self.method is DOP853 else self.method.P.shape[1]
        return Interpolant(t, _zeros(t), y, [_zeros(y) for _ in range(count)])

    # The choice of its length.

    def _tolerance(self, size: Array) -> Array:
        rtol, atol = (np.array(x) if len(x) > 1 else x[0] for x in (self.rtol, self.atol))
        if size.ndim > 1:  # A derivative may be 0 but for rounding, and `atol` may be 0.
            size = size + (1e-7 * size[0] + 1e-290)
        return atol + size * rtol

    def _error(self, step: Step) -> Array:
        """The step's error, as a multiple of the tolerance."""
        scale = self._tolerance(np.maximum(np.abs(step.y), np.abs(step.y_end)))
        length = np.abs(step.end - step.start)

        def squared(weights: np.ndarray) -> Array:
            return _mean_square(_combination(weights, step.slopes) / scale)

        if self.method is not DOP853:
            return length * np.sqrt(_worst(squared(self.method.E)))
        fifth = squared(DOP853.E5)
        both = fifth + 0.01 * squared(DOP853.E3)
        return length * _worst(np.where(both == 0, 0.0, fifth / np.sqrt(both)))

    def _first_length(self, rates: Rates, t: Array, bound: Array, y: Array, slope: Array) -> Array:
        if self.first_step is not None:
            return traced(np.float64(self.first_step))
        scale, span = self._tolerance(np.abs(y)), np.abs(bound - t)

        def norm(x: Array) -> Array:
            return np.sqrt(_worst(_mean_square(x / scale)))

        size, speed = norm(y), norm(slope)
        trial = np.minimum(
            np.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span
        )
        h = trial * direction_of(t, bound)
        most = np.fmax(speed, norm(rates(t + h, y + h * slope) - slope) / trial)
        power = 1 / (self.method.error_estimator_order + 1)
        guess = np.where(most <= 1e-15, np.maximum(1e-6, trial * 1e-3), (0.01 / most) ** power)
        return np.minimum(np.minimum(100 * trial, guess), span)

    def _accepted(
        self, rates: Rates, t: Array, bound: Array, y: Array, slope: Array, length: Array
    ) -> tuple[Step, Array, Array, Array]:
        """Try shorter steps until one is accurate.

        Gives that step, the length to try next, the number of tries, and whether one succeeded.
        """
        direction = direction_of(t, bound)
        # Adding between a half and the whole of the gap to the next float gives that float.
        shortest = 10 * np.maximum(np.abs((t + direction * np.abs(t) * (0.625 * _EPS)) - t), 1e-307)
        length = np.where(length > self.max_step, self.max_step, np.maximum(length, shortest))
        power = -1 / (self.method.error_estimator_order + 1)

        def attempt(carry: Any) -> Any:
            _, length, tries, _ = carry
            end = t + length * direction
            step = self.step(
                rates, t, np.where(direction * (end - bound) > 0, bound, end), y, slope
            )
            error = self._error(step)
            most = np.where(tries == 0, _MOST_FACTOR, 1.0)
            factor = np.minimum(np.fmax(_SAFETY * error**power, _LEAST_FACTOR), most)
            made = step.end, step.y_end, step.slopes[1:]
            return made, np.abs(step.end - t) * factor, tries + 1, error < 1

        blank = t, y, [slope] * self.method.n_stages
        (end, y_end, slopes), length, tries, is_accurate = while_loop(
            lambda carry: ~carry[3] & (carry[1] >= shortest),
            attempt,
            (blank, length, np.int64(0), np.False_),
        )
        return Step(t, end, y, y_end, [slope, *slopes]), length, tries, is_accurate

    # SciPy's solve.

    def record(self, system: Graph, room: int, operands: Sequence[Array]) -> Record:
        return Record.of(apply(_recorder(system, self, room, specs_of(operands)), *operands))

    def _record(self, system: Graph, room: int, *operands: Array) -> list[Array]:
        t0, tf, y0, targets, *params = operands
        rates, *events = (_function(system, i, params) for i in range(len(system.outputs)))
        direction, slope = direction_of(t0, tf), rates(t0, y0)
        interpolates = bool(targets.size or events or self.is_dense)

        def advance(target: Array, is_asked: Array, now: dict[str, Any]) -> dict[str, Any]:
            t, y = now["t"], now["y"]
            step, length, tries, is_good = self._accepted(rates, t, tf, y, now["slope"], now["h"])
            status = np.where(is_good, np.where(step.end == tf, FINISHED, _RUNNING), FAILED)
            new = {"t": step.end, "y": step.y_end, "slope": step.slopes[-1], "h": length}
            new |= {"status": status, "nfev": now["nfev"] + self.method.n_stages * tries}
            occurs, found = [is_good], list[Array]()
            if interpolates:
                new["inside"] = self.interpolant(rates, step)
            if events:
                new["signs"] = [event(step.end, step.y_end) for event in events]
                crossed, found, stop = self._events_in(events, now, new, is_good, direction)
                occurs += crossed
                new["status"] = np.where(np.isnan(stop), status, TERMINATED)
                new["t"] = np.where(np.isnan(stop), step.end, stop)
                new["y"] = np.where(np.isnan(stop), step.y_end, new["inside"](new["t"]))
            if self.method is DOP853 and interpolates:  # SciPy makes one only if it is needed.
                needs = [is_asked & (direction * (target - new["t"]) <= 0), *occurs[1:]]
                is_needed = functools.reduce(np.logical_or, needs, self.is_dense)
                new["nfev"] = new["nfev"] + len(DOP853.C_EXTRA) * (is_good & is_needed)
            points = [(new["t"], new["y"]), *((t, new["inside"](t)) for t in found)]
            logs = zip(now["logs"], occurs, points, strict=True)
            return new | {"logs": [_logged(log, flag, *point) for log, flag, point in logs]}

        def solve_to(now: dict[str, Any], target: tuple[Array, Array]) -> tuple[Any, Array]:
            def goes_on(now: dict[str, Any]) -> Array:
                is_short = (direction * (target[0] - now["t"]) > 0) | (now["logs"][0][0] == 1)
                return (now["status"] == _RUNNING) & is_short

            now = while_loop(goes_on, functools.partial(advance, *target), now)
            return now, now["inside"](target[0]) if targets.size else None

        logs = [(np.int64(0), _zeros(t0, room), _zeros(y0, room)) for _ in system.outputs]
        logs[0] = _logged(logs[0], np.True_, t0, y0)
        now = {"t": t0, "y": y0, "slope": slope, "h": self._first_length(rates, t0, tf, y0, slope)}
        now |= {"status": np.int64(_RUNNING), "nfev": np.int64(1 + (self.first_step is None))}
        now |= {"logs": logs} | ({"signs": [event(t0, y0) for event in events]} if events else {})
        now |= {"inside": self._blank_interpolant(t0, y0)} if interpolates else {}
        if targets.size:  # After the last time that is asked for, it goes on to the end.
            is_asked = np.arange(targets.size + 1) < targets.size
            now, values = scan(solve_to, now, (np.append(targets, tf), is_asked))
        else:
            now, values = solve_to(now, (tf, np.False_))[0], _zeros(y0, 1)
        nfev, none = np.where(t0 == tf, 1, now["nfev"]), np.int64(0)
        counts, times, states = zip(*now["logs"], strict=True)
        return Record(now["status"], nfev, none, none, values[:-1], counts, times, states).flat()

    def _events_in(
        self, events: Sequence[Rates], old: Any, new: Any, is_good: Array, direction: Array
    ) -> tuple[list[Array], list[Array], Array]:
        """Which events occur in a step, their times, and the time of a stop or else NaN."""
        occurs, times, stop = [], [], traced(np.float64(np.nan))
        rows = zip(events, self.events, old["signs"], new["signs"], old["logs"][1:], strict=True)
        for function, event, before, after, (count, _, _) in rows:
            up, down = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
            crosses = is_good & (
                up if event.direction > 0 else down if event.direction else up | down
            )
            last = np.where(crosses & (before != 0), new["t"], old["t"])
            time = _root(function, new["inside"], old["t"], last, before)
            # Of events at the very same time, those after the first terminal one do not count.
            occurs.append(crosses & ~(direction * (time - stop) >= 0))
            times.append(time)
            stop = np.where(occurs[-1] & (count + 1 >= event.last), time, stop)
        pairs = zip(occurs, times, strict=True)
        return [flag & ~(direction * (time - stop) > 0) for flag, time in pairs], times, stop

    # The solve for derivatives.

    def flow(
        self, rates: Graph, order: int, moving: Flags, t0: Array, times: Array, *inputs: Array
    ) -> Array:
        y0, *params = inputs
        bound, f = times[-1], _function(rates, 0, params)
        direction, fixed = direction_of(t0, bound), [constant(x) for x in inputs]
        probe_rates, probe = _probe(rates, order, moving, fixed)
        has_jump = jump_test(rates, 2, [False, True, *moving[1:]], order)
        interpolates = times.size > 1

        # The end of a step is found in the round before it, so that a backward sweep can read it
        # from the carry. The first step has length 0.
        def advance(now: dict[str, Any]) -> dict[str, Any]:
            step = self.step(f, now["t"], now["end"], now["y"], now["slope"])
            ahead, length, _, is_good = self._accepted(probe_rates, step.end, bound, *now["probe"])
            if has_jump is not None:
                ends = ahead.start, ahead.y[0], ahead.end, ahead.y_end[0]
                is_good = is_good & ~refuse_jump(is_good & apply(has_jump, *ends, *fixed[1:])[0])
            new = {"t": step.end, "end": ahead.end, "y": step.y_end, "slope": step.slopes[-1]}
            new |= {"probe": (ahead.y_end, ahead.slopes[-1], length), "is_good": is_good}
            return new | ({"inside": self.interpolant(f, step)} if interpolates else {})

        def solve_to(now: dict[str, Any], target: Array) -> tuple[Any, Array]:
            now = while_loop(
                lambda x: x["is_good"] & (direction * (target - x["t"]) > 0), advance, now
            )
            y = now["inside"](target) if interpolates else now["y"]
            return now, (y, direction * (target - now["t"]) <= 0)

        slope = probe_rates(t0, probe)
        length = self._first_length(probe_rates, t0, bound, probe, slope)
        now = {"t": t0, "end": t0, "y": y0, "slope": _zeros(y0), "is_good": np.True_}
        now |= {"probe": (probe, slope, length)}
        if interpolates:
            now["inside"] = self._blank_interpolant(t0, y0)
            _, (states, is_reached) = scan(solve_to, now, times)
        else:
            states, is_reached = (x[None] for x in solve_to(now, bound)[1])
        return nan_unless(np.all(is_reached), states, chosen(inputs, moving))


@cached
def _recorder(system: Graph, solver: RungeKutta, room: int, likes: Sequence[Spec]) -> Compiled:
    record = functools.partial(solver._record, system, room)
    return Compiled(run_with(observer, None, lambda: stage("solve_ivp", record, likes)))


def _function(system: Graph, output: int, params: Sequence[Array]) -> Rates:
    graph = system.pruned([system.outputs[output]])
    return lambda t, y: apply(graph, t, y, *params)[0]


def _logged(log: Sequence[Array], occurs: Array, t: Array, y: Array) -> tuple[Array, Array, Array]:
    """A count and its rows of times and states, with one more if it `occurs`."""
    count, times, states = map(traced, log)
    if len(times) == 1:
        return count + occurs, np.where(occurs, t, times), np.where(occurs, y, states)
    row = np.minimum(count, len(times) - 1)
    times[row], states[row] = np.where(occurs, t, times[row]), np.where(occurs, y, states[row])
    return count + occurs, times, states


def _root(event: Rates, inside: Interpolant, first: Array, last: Array, at_first: Array) -> Array:
    """Where the event's function loses the sign that it has at `first`, by bisection."""
    precision = _EPS * (np.abs(first) + np.abs(last))

    def halved(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        is_before = event(middle, inside(middle)) * np.sign(at_first) > 0
        return np.where(is_before, middle, ends[0]), np.where(is_before, ends[1], middle)

    return while_loop(lambda ends: np.abs(ends[1] - ends[0]) > precision, halved, (first, last))[1]


def _probe(rates: Graph, order: int, moving: Flags, inputs: Sequence[Array]) -> tuple[Rates, Array]:
    """The ODE of the solution and its derivatives along a random direction, and its first state.

    The state has a row for each order. A derivative that is not finite is left out, since it may be
    that of an element which nobody asks for.
    """
    (y0, *params), (of_y0, *of_params) = inputs, random_direction(inputs, moving)

    def slopes(t: Array, rows: Sequence[Array], params: Sequence[Array]) -> list[Array]:
        """As all moves along the direction, the tangent of each row is the next row."""
        if (count := len(rows) - 1) == 0:
            return apply(rates, t, rows[0], *params)
        lower, higher = push_forward(
            lambda *xs: slopes(t, xs[:count], xs[count:]),
            [*rows[:-1], *params],
            [*rows[1:], *of_params],
        )
        return [*lower, higher[-1]]

    def probe_rates(t: Array, state: Array) -> Array:
        # Nothing needs checks here. If the derivative itself fails one, both get full care.
        degree = Care.FULL if care.get() is Care.FULL else Care.UNCHECKED
        first, *rest = run_with(care, degree, lambda: slopes(t, list(state), params))
        return np.stack([first, *(np.where(np.isfinite(x), x, 0) for x in rest)])

    rows = [y0, _zeros(y0) if of_y0 is None else of_y0, *[_zeros(y0)] * (order - 1)]
    return probe_rates, np.stack(rows)

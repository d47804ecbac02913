"""solve_ivp: reads SciPy's arguments, chooses a solver, and makes SciPy's result.

The arrays of the result are *unsized* until they are used, since their lengths depend on the
numbers. Their last element needs no length, and so serves under `vmap` and in loops too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.integrate

from workbench.ad.edge_cases.ties import may_have_kink
from workbench.ad.graph_cache import cached
from workbench.core.errors import ArgumentValueError, ConcreteValueError, IndexingError, ShapeError
from workbench.core.flags import Flags, chosen, cut
from workbench.core.graph import Graph
from workbench.core.trees import is_node, register_node
from workbench.core.values import FLOAT, Spec, Value
from workbench.guards.wrappers import Guarded
from workbench.numpy._convert import (
    concrete_or_none,
    constant,
    has_tracer,
    require_concrete,
    strong,
    unbox,
    unbox_as,
)
from workbench.numpy._dispatch import call_numpy
from workbench.numpy._subsets import Unsized, deferred
from workbench.numpy._traced import Array, Traced
from workbench.ops.index import INDEX, check_bounds
from workbench.scipy._dispatch import implements
from workbench.scipy._integrate.expansion import Expanded, nan_unless, shifted
from workbench.scipy._integrate.functions import (
    PinnedCopy,
    apply,
    as_graph,
    push_forward,
    specs_of,
    stage,
)
from workbench.scipy._integrate.problem import (
    FAILED,
    FINISHED,
    TERMINATED,
    Event,
    Record,
    Solver,
    direction_of,
)
from workbench.scipy._integrate.runge_kutta import RungeKutta
from workbench.scipy._integrate.staggered import BySciPy
from workbench.transforms.flat_tree import to_result
from workbench.transforms.vmap import vmap

_EXPLICIT = scipy.integrate.RK23, scipy.integrate.RK45, scipy.integrate.DOP853
_TIME = Spec((), FLOAT)
_MESSAGES = {
    FAILED: scipy.integrate.OdeSolver.TOO_SMALL_STEP,
    FINISHED: "The solver successfully reached the end of the integration interval.",
    TERMINATED: "A termination event occurred.",
}


def _checked(x: Array, is_bad: Array, what: str, fix: str, error: type = ArgumentValueError) -> Any:
    """`x`, or an error. Under `jit` that comes when the plan runs, and only if `x` is used."""
    count = unbox_as(np.any(is_bad), INDEX)
    passed = Traced(check_bounds(count, low=0, high=0, what=what, fix=fix, error=error))
    return x if concrete_or_none(passed) is not None else np.where(passed == 0, x, np.nan)


def _system(
    fun: Any, events: Sequence[Any], args: tuple[Any, ...], y: Spec, vectorized: bool, first: Any
) -> tuple[Graph, list[Array]]:
    """One graph for the rates and the events, and its parameters, which start with `first`."""

    def rates(fun: Any, args: Any, t: Array, state: Array) -> Value:
        found = (
            np.ravel(strong(fun(t, state[:, None], *args))) if vectorized else fun(t, state, *args)
        )
        found = Traced(unbox_as(found, y.dtype))
        if found.shape not in (y.shape, (), (1,), (1, *y.shape)):
            raise ShapeError(
                f"The function of solve_ivp gives shape {found.shape}, not {y.shape}.",
                "Return one rate for each element of the state.",
            )
        return unbox(found if found.shape == y.shape else np.broadcast_to(found.ravel(), y.shape))

    def sign(event: Any, args: Any, t: Array, state: Array) -> Value:
        return unbox(Traced(unbox_as(event(t, state, *args), FLOAT)).reshape(()))

    parts = [as_graph("solve_ivp", fun, args, (_TIME, y), y, rates)]
    parts += [as_graph("solve_ivp", event, args, (_TIME, y), _TIME, sign) for event in events]
    params = [*first, *(x for _, captured in parts for x in captured)]

    def system(t: Array, state: Array, *values: Array) -> list[Array]:
        _, *own = cut(values, len(first), *(len(captured) for _, captured in parts[:-1]))
        return [apply(graph, t, state, *xs)[0] for (graph, _), xs in zip(parts, own, strict=True)]

    return stage("solve_ivp", system, specs_of([_TIME, y, *params])), list(map(Traced, params))


def _event(function: Any) -> Event:
    terminal = getattr(function, "terminal", None) or 0
    if terminal < 0 or int(terminal) != terminal:
        raise ArgumentValueError(
            f"The `terminal` attribute of an event is {terminal}.",
            "Make it a boolean or a positive integer.",
        )
    return Event(float(getattr(function, "direction", 0)), float(terminal or np.inf))


def _runge_kutta(method: Any, span: Any, y: Spec, options: Any, *rest: Any) -> RungeKutta:
    """SciPy's own solver checks the options."""
    given = {
        name: require_concrete(x, f"`{name}` of solve_ivp") if has_tracer(x) else x
        for name, x in options.items()
    }
    t0, tf = ends if None not in (ends := list(map(concrete_or_none, span))) else (0.0, np.inf)
    with np.errstate(all="ignore"):
        checked = method(lambda t, y: y, t0, np.ones(*y), tf, **given)
    rtol, atol = (tuple(np.ravel(x).astype(float).tolist()) for x in (checked.rtol, checked.atol))
    first = None if given.get("first_step") is None else float(given["first_step"])
    return RungeKutta(method, rtol, atol, float(checked.max_step), first, *rest)


def _model(
    system: Graph, solver: Solver, events: Sequence[int], order: int, moving: Flags, *xs: Array
) -> list[Array]:
    """The times and states of some points of the solution, for `Expanded`.

    The points are at the given `times`, or else where the event `which` occurs, if that is among
    `events`. The outputs of the system are numbered, so the first event is 1.
    """
    found, _, is_good, which, t0, times, y0, *params = xs
    _, _, _, _, start_moves, times_move, y0_moves, *params_move = moving
    graphs = [system.pruned([output]) for output in system.outputs]

    def rates(t: Array, y: Array) -> Array:
        return apply(graphs[0], t, y, *params)[0]

    def located(t: Array, y: Array, time: Array) -> tuple[Array, Array]:
        def residual(t: Array, y: Array) -> Array:
            signs = (apply(graphs[i], t, y, *params)[0] for i in events)
            return np.select([which == i for i in events], list(signs), t - time)

        delta = time - constant(time)
        if events:  # With the slope held fixed, each Newton step makes one more order right.
            direction = np.float64(1), rates(t, y)
            (now,), (slope,) = push_forward(lambda t, y: [residual(t, y)], (t, y), direction)
            level, slope = constant(now), constant(slope)
            delta = nan_unless(slope != 0, (level - now) / slope, chosen(xs, moving))
            for _ in range(order - 1):
                moved = shifted(rates, t, y, delta, order)
                delta = delta + (level - residual(t + delta, moved)) / slope
        return t + delta, shifted(rates, t, y, delta, order)

    start = constant(t0)
    if start_moves:
        y0 = shifted(rates, t0, y0, start - t0, order)
    # After a failure it has no steps to take.
    ends = np.where(is_good, found, start)
    flags = [y0_moves or start_moves, *params_move]
    states = solver.flow(graphs[0], order, flags, start, ends, y0, *params) if any(flags) else xs[1]
    if events or times_move:
        if len(ends) > 1:
            ends, states = vmap(located)(ends, states, times)
        else:
            ends, states = (x[None] for x in located(ends[0], states[0], times[0]))
    return [nan_unless(is_good, x, chosen(xs, moving)) for x in (ends, states)]


def _expanded(system: Graph, solver: Solver, events: Sequence[int], likes: Any) -> Expanded:
    nodes = (node for node in system.walk() if not node.is_call)
    is_smooth = not any(may_have_kink(x.op, [y.constant for y in x.operands]) for x in nodes)
    model = functools.partial(_model, system, solver, events)
    return Expanded.of("solve_ivp", model, likes, 2, is_smooth)


_shared_expanded = cached(_expanded)


@dataclass(eq=False)
class _Solution(Guarded):
    """One solve, and the differentiable arrays that can be had from it."""

    _guarded = ("t0", "tf", "y0", "params", "record", "direction", "_end")
    _is_plain_wrapper = True

    system: Graph
    solver: Solver
    t0: Array
    tf: Array
    y0: Array
    t_eval: Array | None
    params: Sequence[Array]

    def __post_init__(self) -> None:
        self.direction = direction_of(self.t0, self.tf)
        self.record = self._solved(np.zeros(0) if self.t_eval is None else self.t_eval, 1)
        self._end = self.record.times[0][0]

    def _solved(self, targets: Array, room: int) -> Record:
        operands = self.t0, self.tf, self.y0, targets, *self.params
        return self.solver.record(self.system, room, list(map(constant, operands)))

    def _points(
        self,
        times: Array,
        states: Array,
        events: Sequence[int] = (),
        which: Array = 0,
        asked: Array | None = None,
        is_good: Array = True,
    ) -> list[Array]:
        """Give points of the solution their derivatives, as `_model` describes.

        Where no event sets a time, it moves as that in `asked` does, by default in `times`.
        """
        operands = (
            constant(times), states, (self.record.status != FAILED) & is_good, strong(which),
            self.t0, times if asked is None else asked, self.y0, *self.params,
        )  # fmt: skip
        make = _shared_expanded if isinstance(self.solver, RungeKutta) else _expanded
        return apply(make(self.system, self.solver, tuple(events), specs_of(operands)), *operands)

    def _until_end(self, times: Array) -> Array:
        return np.where(self.direction * (times - self._end) > 0, self._end, times)

    def last(self, kind: int) -> list[Array]:
        """The time and state of the last step, or of an event's last occurrence."""
        times, states = self.record.times[kind], self.record.states[kind]
        if kind:
            is_good = self.record.counts[kind] > 0
            return [x[0] for x in self._points(times, states, [kind], kind, is_good=is_good)]
        terminal = [i + 1 for i, event in enumerate(self.solver.events) if event.last < np.inf]
        counts = self.record.counts
        which = sum(i * (counts[i] >= self.solver.events[i - 1].last) for i in terminal)
        return [x[0] for x in self._points(times, states, terminal, which, asked=self.tf[None])]

    def every(self, kind: int) -> list[Array]:
        """The times and states of all steps, or of all occurrences of an event."""
        count = _length(self.record.counts[kind])
        if count <= 1:
            return [x[None][:count] for x in self.last(kind)]
        # Few sizes are used, so that few plans are made.
        room = 1 << (count - 1).bit_length()
        found = self._solved(np.zeros(0), room)
        rows = np.minimum(np.arange(room), count - 1)
        points = found.times[kind][rows], found.states[kind][rows]
        if kind:
            return [x[:count] for x in self._points(*points, [kind], kind)]
        columns = zip((self.t0, self.y0), self._points(*points), self.last(0), strict=True)
        return [np.concatenate([a[None], x[1 : count - 1], b[None]]) for a, x, b in columns]

    def reached(self) -> Array:
        """How many of the times in `t_eval` it has reached."""
        is_reached = self.direction * (self.t_eval - self._end) <= 0
        return np.sum(is_reached & (self.record.counts[0] > 1))

    def evaluated(self) -> list[Array]:
        """The times in `t_eval` and their states, including those that it has not reached."""
        if not self.t_eval.size:  # type: ignore[union-attr]
            return [self.t_eval, self.record.values]
        times = self._until_end(self.t_eval)
        return [self.t_eval, self._points(times, self.record.values, asked=self.t_eval)[1]]

    def at(self, t: Array) -> Array:
        """SciPy's interpolant. Beyond the ends of the solve, its derivatives are NaN."""
        t = strong(t).astype(float)
        if t.ndim > 1:
            raise ShapeError(f"`t` has shape {t.shape}.", "Give a number or a 1-D array.")
        order = np.argsort(constant(self.direction * t.ravel()))
        times = t.ravel()[order]
        is_inside = (self.direction * (times - self.t0) >= 0) & (self._until_end(times) == times)
        states = self._points(times, self._solved(times, 1).values, is_good=np.all(is_inside))[1]
        return _result(states[np.argsort(order)].T.reshape(self.y0.shape + t.shape))


def _length(count: Array) -> int:
    try:
        return int(require_concrete(count, "The length of an array from solve_ivp"))
    except ConcreteValueError as error:
        raise ConcreteValueError(
            "The number of steps or events of solve_ivp depends on the numbers, so under vmap and "
            "in loops its arrays have no length.",
            "Take the last one, as in sol.y[:, -1] and sol.t_events[0][-1], or give t_eval.",
        ) from error


def _result(x: Array) -> Any:
    return to_result(unbox(x))


def _unsized(
    count: Array, like: Any, axis: int, whole: Callable[[], Array], one: Callable[[int], Any]
) -> Array:
    """An array with `count` items like `like` along an axis. ``one(i)`` gives an item, or None."""

    def part(key: Any) -> Array | None:
        keys = list(key) if isinstance(key, tuple) else [key]
        missing = [slice(None)] * (len(like.shape) + 1 - len(keys))
        keys = [*missing, slice(None), *keys[1:]] if keys and keys[0] is ... else keys + missing
        if len(keys) != len(like.shape) + 1 or not {int, slice}.issuperset(map(type, keys)):
            return None
        along, rest = keys.pop(axis), tuple(keys)
        if type(along) is int:
            return None if (item := one(along)) is None else item[rest]
        if along != slice(None) or not rest or type(rest[0]) is not int:
            return None

        def element(i: int) -> Array | None:
            return None if (item := one(i)) is None else item[rest]

        return _unsized(count, Spec((), like.dtype), 0, lambda: whole()[key], element)

    return deferred(Unsized(unbox(count), like.dtype, len(like.shape) + 1, whole, part))


def _series(solution: _Solution, kind: int) -> list[Array]:
    """The times and the states of the steps, which are columns, or of an event, which are rows."""
    count, every = solution.record.counts[kind], functools.cache(lambda: solution.every(kind))
    last = functools.cache(lambda: solution.last(kind))
    is_single = kind > 0 and solution.solver.events[kind - 1].last == 1

    def one(place: int, i: int) -> Array | None:
        if not kind:
            return {0: (solution.t0, solution.y0)[place]}.get(i) if i != -1 else last()[place]
        if i != -1 and not (i == 0 and is_single):
            return None
        what, fix = "The event did not occur.", "Test sol.status first, or solve for longer."
        return _checked(last()[place], count == 0, what, fix, IndexingError)

    def states() -> Array:
        found = every()[1]
        return (found if len(found) else found.reshape(0)) if kind else found.T

    return [
        _unsized(count, _TIME, 0, lambda: every()[0], functools.partial(one, 0)),
        _unsized(count, solution.y0, 0 if kind else 1, states, functools.partial(one, 1)),
    ]


def _at_t_eval(solution: _Solution) -> list[Array]:
    """The same for `t_eval`, of which a solve that stops early gives only a part."""
    count, (times, states) = solution.reached(), solution.evaluated()
    if (known := concrete_or_none(count)) is not None:
        return [_result(times[: int(known)]), _result(states[: int(known)].T)]
    if all(event.last == np.inf for event in solution.solver.events):
        what = "solve_ivp failed before the last time in t_eval, so its arrays would be shorter."
        fix = "Find the cause without jit and vmap, where sol.message gives it."
        return [_checked(x, count < len(times), what, fix) for x in (times, states.T)]

    def unsized(rows: Array) -> Array:
        def one(i: int) -> Array:
            what, fix = "solve_ivp stopped before this time in t_eval.", "Use a smaller index."
            row = rows[i if i >= 0 else np.maximum(count + i, 0)]
            return _checked(row, count <= max(i, -i - 1), what, fix, IndexingError)

        like = Spec(rows.shape[1:], rows.dtype)
        return _unsized(count, like, rows.ndim - 1, lambda: rows[: _length(count)].T, one)

    return [unsized(times), unsized(states)]


class _Interpolant:
    """`sol.sol`. Each call solves again, so give it all the times at once."""

    def __init__(self, solution: _Solution) -> None:
        self._solution = solution

    def __call__(self, t: Array) -> Array:
        return self._solution.at(t)

    @property
    def t_min(self) -> Array:
        return _result(np.minimum(self._solution.t0, self._solution.last(0)[0]))

    @property
    def t_max(self) -> Array:
        return _result(np.maximum(self._solution.t0, self._solution.last(0)[0]))


class _Message:
    """`sol.message` under `jit` and `vmap`, which asks for the status only if it is read."""

    def __init__(self, status: Array) -> None:
        self._status = status

    def __str__(self) -> str:
        try:
            return _MESSAGES[int(self._status)]
        except ConcreteValueError:
            return "See `status`, which is 0 at the end, 1 at a terminal event, and -1 on failure."

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return str(self) == other

    def __contains__(self, words: str) -> bool:
        return words in str(self)


def _split_result(result: Any) -> tuple[list[Any], tuple[str, ...], tuple[str, ...]]:
    values = [str(x) if type(x) is _Message else x for x in result.values()]
    return values, tuple(result), tuple(result)


# SciPy does not export the class. It is a tree, so that a transformed function can return one.
_Result: Any = type(scipy.integrate.solve_ivp(lambda t, y: y, (0, 0), [0]))
if not is_node(_Result()):
    register_node(_Result, _split_result, lambda names, xs: _Result(zip(names, xs, strict=True)))


@implements(scipy.integrate.solve_ivp, takes_functions=True)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Array,
    method: Any = "RK45",
    t_eval: Array | None = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    def by_scipy() -> Any:
        given = fun, t_span, y0, method, t_eval, dense_output, events, vectorized, args
        return call_numpy(scipy.integrate.solve_ivp, given, options)

    kind = getattr(scipy.integrate, method, None) if isinstance(method, str) else method
    is_method = isinstance(kind, type) and issubclass(kind, scipy.integrate.OdeSolver)
    if not is_method or not (args is None or np.iterable(args)):
        return scipy.integrate.solve_ivp(fun, (0, 0), [0], method, args=args)  # It raises.
    t0, tf = (Traced(unbox_as(t, FLOAT)).reshape(()) for t in t_span)
    start, extra = strong(y0), () if args is None else tuple(args)
    start = start.astype(np.result_type(start.dtype, float))
    times = None if t_eval is None else Traced(unbox_as(t_eval, FLOAT))
    for name, x in (("y0", start), ("t_eval", times)):
        if x is not None and x.ndim != 1:
            raise ShapeError(f"`{name}` has shape {x.shape}.", "Make it 1-dimensional.")

    functions = [] if events is None else [events] if callable(events) else list(events)
    kinds, like = tuple(map(_event, functions)), Spec(start.shape, start.dtype)
    is_compiled = kind in _EXPLICIT and start.size > 0
    pinned = None if is_compiled else PinnedCopy(options, extra if "jac" in options else ())
    first = pinned.captured if pinned else []
    system, params = _system(fun, functions, extra, like, vectorized, first)
    if not has_tracer([t0, tf, start, times, params, list(options.values())]):
        return by_scipy()
    solver: Solver
    if pinned is None:
        solver = _runge_kutta(kind, (t0, tf), like, options, kinds, bool(dense_output))
    else:
        solver = BySciPy(kind, pinned, kinds, bool(dense_output))

    start = _checked(
        start, ~np.isfinite(start), "`y0` is not finite.", "Start from finite numbers."
    )
    if times is not None:
        direction = direction_of(t0, tf)
        is_outside = (direction * (times - t0) < 0) | (direction * (times - tf) > 0)
        what = "Values in `t_eval` are not within `t_span`."
        times = _checked(times, is_outside, what, "Widen `t_span`.")
        what, fix = "Values in `t_eval` are not properly sorted.", "Sort them as `t_span` runs."
        times = _checked(times, direction * np.diff(times) <= 0, what, fix)

    solution = _Solution(system, solver, t0, tf, start, times, params)
    t, y = _series(solution, 0) if times is None else _at_t_eval(solution)
    of_events = [_series(solution, i + 1) for i in range(len(functions))]
    counts = [x if (n := concrete_or_none(x)) is None else int(n) for x in solution.record[:4]]
    status = counts[0]
    return _Result(
        t=t,
        y=y,
        sol=_Interpolant(solution) if dense_output else None,
        t_events=None if events is None else [x for x, _ in of_events],
        y_events=None if events is None else [x for _, x in of_events],
        **dict(zip(("status", "nfev", "njev", "nlu"), counts, strict=True)),
        message=_MESSAGES[status] if type(status) is int else _Message(status),
        success=status >= 0,
    )

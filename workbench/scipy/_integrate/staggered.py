"""Solves with SciPy's own solvers, as the stiff methods need, and differentiates the equations.

The tangent of z' = F(z, p) obeys a linear ODE along z, and so does the cotangent, backward in time.
So each derivative adds *parts* to the state. A part depends on itself and on earlier parts alone,
and they are solved one after the other, each with its own error control, reading the earlier ones
from their interpolants. In itself, each has the Jacobian of the user's function or its adjoint. So
no linear system is larger than the user's, and the user's sparsity serves for all.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.sparse

from workbench.ad import flat
from workbench.ad.differentiation import Care, care
from workbench.core.call import Pullback
from workbench.core.flags import Flags, chosen, cut, flagged, present, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import run_with
from workbench.core.values import Spec, Value, Values
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, Traced
from workbench.scipy._integrate.expansion import scale_of, unit_of
from workbench.scipy._integrate.functions import (
    PinnedCopy,
    PlainCall,
    PythonCall,
    apply,
    compiled,
    push_forward,
    specs_of,
    stage,
)
from workbench.scipy._integrate.jumps import jump_test, refuse_jump
from workbench.scipy._integrate.problem import Event, Record

Options = dict[str, Any]


def _runner(graph: Graph) -> Callable[..., Values]:
    """The graph as a quick function of plain arrays."""
    if len(graph.nodes) == 1:
        return lambda *xs: graph.replay([np.asarray(x)[()] for x in xs])
    call = compiled(graph)
    return lambda *xs: call.evaluate(xs)


@dataclass(eq=False)
class BySciPy:
    """A `Solver`. The first parameters of its system are the tracers that its options capture."""

    method: Any
    #: Holds the options, and then `args`.
    options: PinnedCopy
    events: tuple[Event, ...]
    #: Whether the times that it is asked for are for `sol.sol`, and not `t_eval`.
    is_dense: bool

    def options_for(self, params: Values) -> Options:
        values = params[: len(self.options.captured)]

        def jac(t: float, y: np.ndarray) -> Any:
            return self.options.call(lambda given, args: _plain(given["jac"](t, y, *args)), values)

        def as_options(given: Options, args: Any) -> Options:
            options = {name: _plain(x) for name, x in given.items()}
            return options | ({"jac": jac} if callable(given.get("jac")) else {})

        return self.options.call(as_options, values)

    def record(self, system: Graph, room: int, operands: Sequence[Array]) -> Record:
        _, _, y0, targets = specs_of(operands[:4])
        specs = Record.specs(y0, targets.shape[0], len(system.outputs), room)
        function = functools.partial(self._record, system, room)
        return Record.of(apply(PythonCall("solve_ivp", function, specs), *operands))

    def _record(self, system: Graph, room: int, operands: Values) -> Values:
        t0, tf, y0, targets, *params = operands

        def function(output: Any, event: Event | None) -> Any:
            run = _runner(system.pruned([output]))
            call: Any = lambda t, y: run(t, y, *params)[0]  # noqa: E731
            if event is not None:
                call.direction = event.direction
                call.terminal = int(event.last) if event.last < np.inf else False
            return call

        rates, *events = map(function, system.outputs, [None, *self.events])
        is_dense = self.is_dense or bool(targets.size)
        found = scipy.integrate.solve_ivp(
            rates, (t0, tf), y0, self.method, None, is_dense, events or None,
            **self.options_for(params),
        )  # fmt: skip
        values = np.zeros((targets.size, y0.size), y0.dtype)
        if targets.size and found.t.size > 1:
            values = found.sol(targets).T
        times, states = [found.t, *(found.t_events or ())], [found.y.T, *(found.y_events or ())]
        return Record(
            found.status, found.nfev, found.njev, found.nlu, values, list(map(len, times)),
            [_in_rows(x, room, t0) for x in times], [_in_rows(x, room, y0) for x in states],
        ).flat()  # fmt: skip

    def flow(
        self, rates: Graph, order: int, moving: Flags, t0: Array, times: Array, *inputs: Array
    ) -> Array:
        y0, *params = inputs
        has_jump = jump_test(rates, 2, [False, True, *moving[1:]], order)
        call = Staggered(rates, (Part("solution", False),), times.size + 1, self, has_jump)
        kicks = np.concatenate([y0[None], np.zeros((times.size, y0.size))])
        return apply(call, np.append(t0, times), kicks, *params)[0][1:]


def _plain(x: Any) -> Any:
    return np.asarray(unbox(x))[()] if type(x) is Traced else x


def _in_rows(rows: np.ndarray, room: int, like: Value) -> np.ndarray:
    held = np.zeros((room, *like.shape), like.dtype)
    if count := min(len(rows), room):
        held[:count], held[count - 1] = rows[:count], rows[-1]
    return held


class Part(NamedTuple):
    #: How its rate depends on itself: as the "solution", a "tangent", an "adjoint", or as a "sum",
    #: which does not.
    kind: str
    is_backward: bool

    def pushed(self) -> Part:
        return Part("tangent", False) if self.kind == "solution" else self

    def pulled(self) -> Part:
        kind = {"adjoint": "tangent", "sum": "sum"}.get(self.kind, "adjoint")
        return Part(kind, not self.is_backward)


@dataclass(eq=False)
class Staggered(PlainCall):
    """Solves for its parts, and gives each at all the nodes.

    The operands are the sorted times of the nodes, a *kick* for each part and node, and parameters.
    A part starts from 0, at the last node if it runs backward. At each node its kick is added, and
    then its result is read. So the kicks of a part's adjoint are the cotangents of its results, and
    the adjoint's results are the cotangents of its kicks.
    """

    #: Takes the time, the parts and the parameters. Gives the rate of each along its own direction.
    rates: Graph = field(repr=False)
    parts: tuple[Part, ...] = field(repr=False)
    nodes: int = field(repr=False)
    solver: BySciPy = field(repr=False)
    has_jump: Graph | None = field(repr=False)
    name = "solve_ivp"

    def infer(self) -> Values:
        return [Spec((self.nodes, *y.shape), y.dtype) for y in self.rates.outputs]

    def _extended(self, parts: Sequence[Part], rates: Any, states: Values, params: Values) -> Any:
        """The call with more parts and parameters. `rates` takes them after the old ones."""
        (t,), old_states, old_params = cut(self.rates.inputs, 1, len(self.parts))
        likes = specs_of([t, *old_states, *states, *old_params, *params])

        def every_rate(t: Array, *xs: Array) -> list[Array]:
            old, new, given, more = cut(xs, len(old_states), len(states), len(old_params))
            return [*apply(self.rates, t, *old, *given), *rates(t, [*old, *given], [*new, *more])]

        graph = run_with(care, Care.FULL, lambda: stage(self.name, every_rate, likes))
        return replace(self, rates=graph, parts=(*self.parts, *parts))

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        count = len(self.parts)
        (times,), kicks, params = cut(list(map(Traced, primals)), 1, count)
        active = [True] * count + list(present(tangents[1 + count :]))
        seeds = list(map(Traced, chosen(flat.or_zeros(tangents, primals)[1:], active)))
        unit = unit_of(seeds, chosen([*kicks, *params], active))
        of_kicks, of_params = cut([(x / unit).astype(x.dtype) for x in seeds], count)

        def rates(t: Array, old: Values, new: Values) -> Values:
            return push_forward(lambda *xs: apply(self.rates, t, *xs), old, spread(new, active))[1]

        parts = [part.pushed() for part in self.parts]
        call = self._extended(parts, rates, self.rates.outputs, of_params)
        pushed = apply(call, times, *kicks, *of_kicks, *params, *of_params)[count:]
        return self(*primals), [unbox((x * unit).astype(x.dtype)) for x in pushed]

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        count = len(self.parts)
        summed = flagged(wanted, len(primals))[1 + count :]
        active = [True] * count + list(summed)

        # The adjoints come in reverse order. Then come the sums, for the parameters.
        def rates(t: Array, old: Values, new: Values) -> Values:
            xs, adjoints = list(map(unbox, old)), list(map(unbox, new[:count]))[::-1]
            terms = flat.vjp(
                self.name, lambda xs: self.rates.replay([unbox(t), *xs]), xs, active, adjoints
            )
            of_parts, of_params = cut(flat.or_zeros(terms, chosen(xs, active)), count)
            pairs = zip(of_params, chosen(old[count:], summed), strict=True)
            return [*of_parts[::-1], *(Traced(term) * scale_of(x) for term, x in pairs)]

        def pullback(residuals: Values, cotangents: Values) -> Values:
            (times,), kicks, params = cut(list(map(Traced, residuals)), 1, count)
            seeds = list(map(Traced, flat.or_zeros(cotangents, self.infer())))[::-1]
            unit, moving = unit_of(seeds), chosen(params, summed)
            parts = [part.pulled() for part in self.parts[::-1]] + [Part("sum", False)] * len(
                moving
            )
            call = self._extended(parts, rates, [*self.rates.outputs[::-1], *moving], [])
            more = [(x / unit).astype(x.dtype) for x in seeds]
            more += [np.zeros((self.nodes, *x.shape), x.dtype) for x in moving]
            _, adjoints, sums = cut(apply(call, times, *kicks, *more, *params), count, count)
            totals = [total[-1] / scale_of(x) for total, x in zip(sums, moving, strict=True)]
            terms = [unbox((x * unit).astype(x.dtype)) for x in (*adjoints[::-1], *totals)]
            every = spread(terms, [False, *active])
            return [every[i] for i in wanted]

        return self(*primals), [True] * count, primals, pullback

    def compute(self, operands: Values) -> Values:
        (times,), kicks, params = cut(operands, 1, len(self.parts))
        solve, results = _Solve(self, times, params), list[Value]()

        def key(i: int) -> Any:  # Neighbouring sums are solved together.
            return self.parts[i] if self.parts[i].kind == "sum" else i

        for _, group in itertools.groupby(range(len(self.parts)), key):
            places = list(group)
            if (found := solve.parts(places, [kicks[i] for i in places])) is None:
                break
            results += found
        return [*results, *(np.full(x.shape, np.nan) for x in self.infer()[len(results) :])]


class _Solve:
    """One run of a `Staggered`, with the interpolants of the parts so far."""

    def __init__(self, call: Staggered, times: np.ndarray, params: Values) -> None:
        self._call, self._times, self._params = call, times, params
        self._options = call.solver.options_for(params)
        self._options.pop("first_step", None)
        #: The nodes at which some part so far has a kick. A solver must start anew at those.
        self._breaks = {0, len(times) - 1}
        #: For each group of parts and each gap between nodes, a function from a time to the parts.
        self._pieces: list[list[Any]] = []
        #: The longest step of the solution and its largest element, once it is known.
        self._longest, self._size = 0.0, 0.0

    def parts(self, places: Sequence[int], kicks: Values) -> Values | None:
        """Solve for the next parts, and give their results. None if the solver fails."""
        times, graph, part = self._times, self._call.rates, self._call.parts[places[0]]
        likes = [graph.outputs[i] for i in places]
        ends = np.cumsum([x[0].size for x in kicks])[:-1]

        def unpacked(packed: Array) -> Values:
            pairs = zip(np.split(packed, ends, axis=-1), likes, strict=True)
            return [_like(x.reshape(x.shape[:-1] + like.shape), like) for x, like in pairs]

        def packed_rates(t: Array, own: Array, *rest: Array) -> list[Array]:
            earlier, params = cut(rest, places[0])
            later = [np.zeros(x.shape, x.dtype) for x in graph.outputs[places[-1] + 1 :]]
            some = graph.pruned(likes)
            found = apply(some, t, *earlier, *unpacked(own), *later, *params)
            rates = np.concatenate([np.ravel(x) for x in found]).astype(own.dtype)
            return [-rates if part.is_backward else rates]

        packed = np.hstack([x.reshape(len(times), -1) for x in kicks])
        packed = packed.astype(np.result_type(packed, float))
        if not np.isfinite(packed).all():
            return None
        inputs = [times[0], packed[0], *graph.outputs[: places[0]], *self._params]
        run = _runner(stage("solve_ivp", packed_rates, specs_of(inputs)))
        read = unpacked if part.kind == "sum" else lambda z: [z]
        self._breaks.update(np.flatnonzero(packed.any(axis=1)).tolist())
        nodes = sorted(self._breaks, reverse=part.is_backward)
        results = packed.copy()
        pieces: list[Any] = [None] * (len(times) - 1)
        for start, end in itertools.pairwise(nodes):
            low, high = sorted((start, end))
            found = self._between(part, run, low, (times[start], times[end]), results[start])
            if found is None:
                return None
            reached = slice(low, high) if part.is_backward else slice(low + 1, high + 1)
            results[reached] += found(times[reached]).T
            pieces[low:high] = [lambda t, found=found: read(found(t))] * (high - low)
        self._pieces.append(pieces)
        return unpacked(results)

    def _between(self, part: Part, run: Any, gap: int, span: tuple[float, float], z: Value) -> Any:
        """The interpolant of a part from one break to the next, or None if the solver fails."""
        if span[0] == span[1] or not z.size:
            return lambda t: np.multiply.outer(z, np.ones_like(t))

        @functools.lru_cache(maxsize=4)  # An implicit step asks for the same times again.
        def earlier(t: float) -> Values:
            return [x for pieces in self._pieces for x in pieces[gap](t)]

        def rates(t: float, z: np.ndarray) -> np.ndarray:
            found = run(t, z, *earlier(t), *self._params)[0]
            if part.kind != "solution" and not np.isfinite(found).all():
                raise FloatingPointError  # Some solvers would never end.
            return found

        try:
            options = self._options_for(part, lambda t: earlier(t)[0])
            found = scipy.integrate.solve_ivp(rates, span, z, dense_output=True, **options)
        except FloatingPointError:
            return None
        if found.success and part.kind == "solution":
            self._longest = max(self._longest, np.abs(np.diff(found.t)).max())
            self._size = max(self._size, np.abs(found.y).max())
            self._check_for_jumps(found.t, found.y.T)
        return found.sol if found.success else None

    def _check_for_jumps(self, times: np.ndarray, states: np.ndarray) -> None:
        if (test := self._call.has_jump) is not None:
            run, params = _runner(test), self._params[: len(test.inputs) - 4]
            steps = itertools.pairwise(zip(times, states, strict=True))
            refuse_jump(np.any([run(*a, *b, *params)[0] for a, b in steps]))

    def _options_for(self, part: Part, solution: Callable[[float], np.ndarray]) -> Options:
        options = self._options | {"method": self._call.solver.method}
        if part.kind == "solution":
            return options
        # The seeds have size 1. A derivative may be 0 but for rounding, so `atol` has a floor.
        rtol, atol = np.min(options.get("rtol", 1e-3)), options.get("atol", 1e-6)
        if part.kind == "tangent":
            atol = np.maximum(atol, 1e-7 * rtol * (self._size or 1))
        else:
            atol = max(min(np.min(atol), rtol), 1e-7 * rtol)
        # Longer steps than the solution's might pass over something that it has met.
        longest = min(options.get("max_step", np.inf), 2 * self._longest or np.inf)
        own = {"rtol": rtol, "atol": atol, "max_step": longest}
        if part.kind == "sum":  # RK45 underrates the error of the thin layer after each kick.
            return own | {"rtol": max(rtol / 100, 1e-13)}
        return options | own | _jacobian_options(options, part, solution)


def _like(x: Array, like: Value) -> Array:
    return (x if like.dtype.kind == "c" else x.real).astype(like.dtype)


def _jacobian_options(options: Options, part: Part, solution: Callable[[float], Any]) -> Options:
    """The options that describe the Jacobian of a part, from those for the user's function."""

    def own(matrix: Any) -> Any:
        matrix = matrix if scipy.sparse.issparse(matrix) else np.asarray(matrix)
        matrix = matrix.conj().T if part.kind == "adjoint" else matrix
        return -matrix if part.is_backward else matrix

    jac, pattern = options.get("jac"), options.get("jac_sparsity")
    bands = options.get("lband"), options.get("uband")
    changed: Options = {}
    if jac is not None:
        changed["jac"] = (lambda t, z: own(jac(t, solution(t)))) if callable(jac) else own(jac)
    if part.kind == "adjoint" and pattern is not None:
        changed["jac_sparsity"] = (
            pattern if scipy.sparse.issparse(pattern) else np.asarray(pattern)
        ).T
    if part.kind == "adjoint" and bands != (None, None):  # A packed matrix has no simple adjoint.
        changed |= {"lband": bands[1], "uband": bands[0], "jac": None}
    return changed

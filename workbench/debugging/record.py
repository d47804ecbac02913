"""record: run a function while looking over the shoulder of every interpreter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ad.differentiation import Care, care, rerun_with_care
from workbench.ad.forward import ForwardTracer
from workbench.ad.reverse import Reverse, ReverseTracer
from workbench.core.call import Call
from workbench.core.errors import ArgumentValueError
from workbench.core.interpreter import Interpreter, Tracer, observer, peek, setting
from workbench.core.op import Op
from workbench.core.snapshots import shared_snapshot
from workbench.core.source import on_behalf_of, user_source
from workbench.core.values import Params, Spec, Value, Values
from workbench.debugging.rows import Level, Row, Tape, Variable
from workbench.transforms.calling import Function, Point, Result
from workbench.transforms.grad import is_scalar, run_forward, run_reverse


class _WatchTracer(Tracer):
    __slots__ = ("primal",)

    def __init__(self, interpreter: Interpreter, primal: Value) -> None:
        self.interpreter, self.primal = interpreter, primal
        self.shape, self.dtype = primal.shape, primal.dtype

    def below(self) -> Value:
        return self.primal


class _Watch(Interpreter):
    """Changes nothing. It is there so that operators pass through a level and can be seen."""

    mode = "watch"

    def primal(self, value: Value) -> Value:
        return value.primal if self.owns(value) else value

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        out = op(*map(self.primal, operands), **params)
        return _WatchTracer(self, out) if op.derivative and out.dtype.kind == "f" else out

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        results = call(*map(self.primal, operands))
        call.check_results(results, self)
        return [_WatchTracer(self, x) if x.dtype.kind == "f" else x for x in results]


class Recorder:
    """Wraps the methods of each interpreter that starts, so that others pay nothing for it."""

    def __init__(self, opens_calls: bool = False, inner_care: Care = Care.FULL) -> None:
        self.opens_calls, self._inner_care = opens_calls, inner_care
        self.tape = Tape([], [], [], None)
        self._levels: dict[Interpreter, Level] = {}
        self._snapshots: dict[object, np.ndarray] = {}
        # By level and id; the value is kept so that its id is not used again.
        self._origins: dict[tuple[int, int], tuple[Variable, Value]] = {}
        self._on_tape: dict[Interpreter, dict[int, Variable]] = {}
        #: The rows whose rules are running, innermost last, each with the sweep that it is in.
        self.working: list[tuple[Row, str]] = []
        self._sweeping: list[Interpreter] = []

    def started(self, interpreter: Any) -> None:
        if interpreter in self._levels:  # It is opened again, for a backward pass.
            return
        number, outer = len(self._levels), interpreter.outer
        if not number:  # This runs in the context of the outermost level's function.
            care.set(self._inner_care)
        level = Level(
            interpreter.name, interpreter.function, interpreter.mode, number, user_source()
        )
        if self._sweeping and (outer is None or outer.level < self._sweeping[-1].level):
            outer = self._sweeping[-1]
        if interpreter.mode != "watch":
            parent = self._levels.get(outer) if outer and outer.mode != "watch" else None
            (parent.children if parent else self.tape.levels).append(level)
        self._levels[interpreter] = level
        self._on_tape[interpreter] = {}
        self._watch_operators(interpreter)
        if isinstance(interpreter, Reverse):
            self._watch_sweeps(interpreter)

    def named(self, tracers: Sequence[Value], names: Sequence[str]) -> None:
        for tracer, name in zip(tracers, names, strict=True):
            if isinstance(tracer, Tracer):
                variable = Variable(name=name, level=self._levels[tracer.interpreter].number)
                self.tape.inputs.append(variable)
                self._fill(variable, tracer, tracer.interpreter)

    def noted(
        self, rows: list[Row], op: Op | Call, operands: Values, results: Values, interpreter: Any
    ) -> None:
        """An operator has run, and has a row for each result. A view may want to know more."""

    def origin(self, value: Value, level: int) -> Variable | None:
        if isinstance(value, ReverseTracer):  # Near a kink, several tracers share a place.
            variable = self._on_tape.get(value.interpreter, {}).get(value.place)
            if variable is not None and variable.level == level:
                return variable
        return self._origins.get((level, id(value)), (None,))[0]

    def _numbers(self, value: Value) -> Any:
        numbers = peek(value)
        if isinstance(numbers, np.generic):  # Indexing one is slow, and changes nothing.
            return numbers
        return Spec(value.shape, value.dtype) if numbers is None else numbers[()]

    def _fill(self, variable: Variable, value: Value, interpreter: Interpreter) -> None:
        variable.value = self._numbers(value)
        if not isinstance(value, np.bool_):  # There are just two of those.
            self._origins[variable.level, id(value)] = variable, value
        if interpreter.owns(value):
            if isinstance(value, ForwardTracer):
                variable.tangent = self._numbers(value.tangent)
            elif isinstance(value, ReverseTracer):
                self._on_tape[interpreter].setdefault(value.place, variable)

    def _at_work(self, row: Row, sweep: str, run: Callable[[], Values]) -> Values:
        self.working.append((row, sweep))
        try:
            return run()
        finally:
            self.working.pop()

    def _watch_operators(self, interpreter: Any) -> None:
        apply, apply_call, rows = interpreter.apply, interpreter.apply_call, self.tape.rows
        level = self._levels[interpreter].number

        def note(
            op: Op | Call, operands: Values, params: Params, run: Callable[[], Values]
        ) -> Values:
            parents = tuple(self.origin(x, level) for x in operands)
            inputs = tuple(
                parent.value if parent else self._numbers(shared_snapshot(x, self._snapshots))
                for parent, x in zip(parents, operands, strict=True)
            )
            place = len(rows)
            row = Row(
                name=f"v{place + 1}", level=level, op=op.name, inputs=inputs, parents=parents,
                source=user_source(), _params=params, _cause=next(reversed(self.working), None),
            )  # fmt: skip
            rows.append(row)
            try:
                results = self._at_work(row, "forward", run)
            except BaseException:
                del rows[place:]
                raise
            made = []
            for i, result in enumerate(results):  # A call has a row for each result.
                if i:
                    rows.append(
                        row := replace(row, name=f"v{len(rows) + 1}", tangent=None, _terms={})
                    )
                self._fill(row, result, interpreter)
                made.append(row)
            self.noted(made, op, operands, results, interpreter)
            return results

        interpreter.apply = lambda op, xs, params: note(
            op, xs, params, lambda: [apply(op, xs, params)]
        )[0]
        interpreter.apply_call = lambda call, xs: note(call, xs, {}, lambda: apply_call(call, xs))

    def _watch_sweeps(self, interpreter: Any) -> None:
        pull, pull_call, sweep = interpreter.pull, interpreter.pull_call, interpreter.sweep
        link = interpreter.link
        variables: dict[int, Any] = self._on_tape[interpreter]

        # Near a kink, more operators follow the entry that a row makes, before the row is done.
        def watched_link(*args: Any) -> Value:
            self._fill(self.working[-1][0], result := link(*args), interpreter)
            return result

        def note(first: int, cotangents: Values, entry: Any, run: Callable[[], Values]) -> Values:
            row = variables.get(first)  # A call with an effect is pulled with no cotangent too.
            for place, cotangent in enumerate(cotangents, first):
                if cotangent is not None and place in variables:
                    row = variables[place]
                    row.adjoint = self._numbers(cotangent)
            if row is None:
                return run()
            on_behalf_of.set(row.source)  # The sweep has a context of its own.
            terms = self._at_work(row, "backward", run)
            pairs = zip(entry.wanted, terms, strict=True)
            row._terms = {i: self._numbers(term) for i, term in pairs if term is not None}
            return terms

        def watched_sweep(*args: Any, **kwargs: Any) -> Values:
            for variable in variables.values():
                variable.adjoint = np.zeros(variable.value.shape, variable.value.dtype)[()]
            self._sweeping.append(interpreter)
            try:
                cotangents = sweep(*args, **kwargs)
            finally:
                self._sweeping.pop()
            for place, cotangent in enumerate(cotangents):
                if cotangent is not None and place in variables:
                    variables[place].adjoint = self._numbers(cotangent)
            return cotangents

        interpreter.link, interpreter.sweep = watched_link, watched_sweep
        interpreter.pull = lambda place, entry, ct: note(
            place, [ct], entry, lambda: pull(place, entry, ct)
        )
        interpreter.pull_call = lambda place, entry, cts: note(
            place + 1, cts, entry, lambda: pull_call(place, entry, cts)
        )

    def run(
        self, f: Function, args: Sequence[Any], mode: str | None, sum_outputs: bool = False
    ) -> Result:
        context = copy_context()
        context.run(observer.set, self)
        level, result = context.run(_run, Point.whole(f, args), mode, sum_outputs)
        self.tape.result = result.value(level.primal)
        return result


def _run(point: Point, mode: str | None, sum_outputs: bool) -> tuple[Any, Result]:
    level: Any
    if mode == "reverse":
        level, result = run_reverse("record", point, has_aux=False)
        if sum_outputs or is_scalar(result):
            ones = [np.ones(y.shape, y.dtype)[()] for y in result.values]
            level.pull_back(result.values, ones, last=True)
    elif mode == "forward":
        ones = [np.ones(value.shape, value.dtype)[()] for value in point.values]
        level, result = run_forward("record", point, ones, has_aux=False)
    else:
        level = _Watch("record", point.f)
        tracers = [_WatchTracer(level, value) for value in point.values]
        result = level.run(lambda: Result(point.call(tracers), False, point.f))
    return level, result


def record(f: Function, *args: Any, mode: str | None = "reverse") -> Tape:
    """Run ``f(*args)`` and give the `Tape` of what the engine did.

    Parameters
    ----------
    f : callable
    *args : trees
        Wrap data in `Const` to leave it out of the differentiation.
    mode : {"reverse", "forward", None}
        "reverse" also runs the backward sweep, if the result is one number, and fills in
        adjoints. "forward" carries a tangent of ones for every argument. None adds no sweep of
        its own, which suits a function that is itself a derivative.

    Returns
    -------
    Tape

    Examples
    --------
    >>> tape = wb.record(lambda x: np.exp(np.sin(x)), 0.0)
    >>> [(row.op, float(row.value), float(row.adjoint)) for row in tape.rows]
    [('sin', 0.0, 1.0), ('exp', 1.0, 1.0)]
    """
    if mode not in ("reverse", "forward", None):
        raise ArgumentValueError(
            f"record has no mode {mode!r}.", 'Use "reverse", "forward" or None.'
        )

    def recorded() -> Tape:
        # Its own level takes full care. So only a transform inside `f` can make `f` run again.
        recorder = Recorder(inner_care=care.get())
        setting(care, Care.FULL, lambda: recorder.run(f, args, mode))
        return recorder.tape

    return rerun_with_care(recorded)

"""record: run a function while looking over the shoulder of every interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from workbench.ad.boundary import Function, Point, Result
from workbench.ad.forward import ForwardTracer
from workbench.ad.reverse import Entry, Reverse, ReverseTracer
from workbench.ad.tape import Level, Row, Tape, Variable
from workbench.ad.transforms import is_scalar, run_forward, run_reverse, sweep_scalar
from workbench.core.errors import ArgumentValueError
from workbench.core.interpreter import Interpreter, observer, peek
from workbench.core.op import Op, Params, Spec, Tracer, Value
from workbench.core.snapshots import Snapshots
from workbench.core.source import on_behalf_of, user_source
from workbench.ops.declare import zeros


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


class _Recorder:
    """Wraps the methods of each interpreter that starts, so that others pay nothing for it."""

    def __init__(self) -> None:
        self.tape = Tape([], [], [], None)
        self._levels: dict[Interpreter, Level] = {}
        self._snapshots = Snapshots()
        # By level and id; the value is kept so that its id is not used again.
        self._origins: dict[tuple[int, int], tuple[Variable, Value]] = {}
        self._on_tape: dict[Interpreter, dict[int, Variable]] = {}

    opens_calls = False

    def started(self, interpreter: Any) -> None:
        outer = interpreter.outer
        level = Level(
            interpreter.name,
            interpreter.function,
            interpreter.mode,
            len(self._levels),
            user_source(),
        )
        if interpreter.mode != "watch":
            parent = self._levels.get(outer) if outer and outer.mode != "watch" else None
            (parent.children if parent else self.tape.levels).append(level)
        self._levels[interpreter] = level
        self._on_tape[interpreter] = {}
        self._watch_operators(interpreter, level.number)
        if isinstance(interpreter, Reverse):
            self._watch_sweeps(interpreter)

    def named(self, tracers: Sequence[Tracer], names: Sequence[str]) -> None:
        for tracer, name in zip(tracers, names, strict=True):
            variable = Variable(name=name, level=self._levels[tracer.interpreter].number)
            self.tape.inputs.append(variable)
            self._fill(variable, tracer, tracer.interpreter)

    def _numbers(self, value: Value) -> Any:
        numbers = peek(value)
        return Spec(value.shape, value.dtype) if numbers is None else numbers[()]

    def _fill(self, variable: Variable, value: Value, interpreter: Interpreter) -> None:
        variable.value = self._numbers(value)
        if not isinstance(value, np.bool_):  # There are just two of those.
            self._origins[variable.level, id(value)] = variable, value
        if interpreter.owns(value):
            if isinstance(value, ForwardTracer):
                variable.tangent = self._numbers(value.tangent)
            elif isinstance(value, ReverseTracer):
                self._on_tape[interpreter][value.place] = variable

    def _watch_operators(self, interpreter: Any, level: int) -> None:
        apply, rows = interpreter.apply, self.tape.rows

        def watched(op: Op, operands: tuple[Value, ...], params: Params) -> Value:
            parents = tuple(self._origins.get((level, id(x)), (None,))[0] for x in operands)
            inputs = tuple(
                parent.value if parent else self._numbers(self._snapshots.take(x))
                for parent, x in zip(parents, operands, strict=True)
            )
            place = len(rows)
            row = Row(
                name=f"v{place + 1}", level=level, op=op.name, inputs=inputs, parents=parents,
                source=user_source(), _params=params,
            )  # fmt: skip
            rows.append(row)
            try:
                out = apply(op, operands, params)
            except BaseException:
                del rows[place:]
                raise
            self._fill(row, out, interpreter)
            return out

        interpreter.apply = watched

    def _watch_sweeps(self, interpreter: Any) -> None:
        pull, sweep, variables = interpreter.pull, interpreter.sweep, self._on_tape[interpreter]

        def watched_pull(place: int, entry: Entry, cotangent: Value) -> list[Value]:
            row = variables[place]
            assert isinstance(row, Row)
            row.adjoint = self._numbers(cotangent)
            on_behalf_of.set(row.source)  # The sweep has a context of its own.
            terms = pull(place, entry, cotangent)
            row._terms = dict(zip(entry.wanted, map(self._numbers, terms), strict=True))
            return terms

        def watched_sweep(*args: Any, **kwargs: Any) -> list[Value | None]:
            for variable in variables.values():
                variable.adjoint = zeros(variable.value.shape, variable.value.dtype)
            cotangents = sweep(*args, **kwargs)
            for place, cotangent in enumerate(cotangents):  # The inputs come first on a tape.
                if cotangent is not None:
                    variables[place].adjoint = self._numbers(cotangent)
            return cotangents

        interpreter.pull, interpreter.sweep = watched_pull, watched_sweep


def _run(point: Point, mode: str | None) -> Any:
    level: Any
    if mode == "reverse":
        level, result = run_reverse("record", point, has_aux=False)
        if is_scalar(result):
            sweep_scalar(level, result)
    elif mode == "forward":
        ones = [np.ones(value.shape, value.dtype)[()] for value in point.values]
        level, result = run_forward("record", point, ones, has_aux=False)
    else:
        level = _Watch("record", point.f)
        tracers = [_WatchTracer(level, value) for value in point.values]
        result = level.run(lambda: Result(point.call(tracers), False, point.f))
    return result.value(level.primal)


def record(f: Function, *args: Any, mode: str | None = "reverse") -> Tape:
    """Run ``f(*args)`` and give the `Tape` of what the engine did.

    Parameters
    ----------
    mode : {"reverse", "forward", None}
        "reverse" also runs the backward sweep, if the result is one number, and fills in
        adjoints. "forward" carries a tangent of ones for every argument. None adds no sweep of
        its own, which suits a function that is itself a derivative.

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
    point, recorder = Point(f, args, {}, range(len(args))), _Recorder()
    context = copy_context()
    context.run(observer.set, recorder)
    recorder.tape.result = context.run(_run, point, mode)
    return recorder.tape

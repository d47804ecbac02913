"""record: run a function, and note every operator that every interpreter handles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ad.differentiation import Care, care, rerun_with_care
from workbench.ad.edge_cases.masks import MaskedTracer
from workbench.ad.forward import ForwardTracer
from workbench.ad.identity import Identity
from workbench.ad.observer import Observer, Run
from workbench.ad.reverse import ReverseTracer
from workbench.ad.tape import CallEntry, OpEntry
from workbench.core.boundary import boundary
from workbench.core.call import Call
from workbench.core.errors import ArgumentValueError
from workbench.core.interpreter import OPS, Interpreter, Tracer, peek, run_with
from workbench.core.op import Op
from workbench.core.snapshots import shared_snapshot
from workbench.core.source import user_source
from workbench.core.values import Params, Spec, Value, Values, is_complex
from workbench.debugging.names import name_rows
from workbench.debugging.rows import Level, Row, Tape, Variable
from workbench.transforms.calling import Function, Point, Result
from workbench.transforms.grad import is_scalar, run_forward, run_reverse

_COMPARISONS = frozenset(
    ["less", "less_equal", "greater", "greater_equal", "sign", "signbit", "argmin", "argmax"]
)


def _compares(op: Op | Call) -> bool:
    inside = op.operators if isinstance(op, Call) else [op]
    return any(each.name in _COMPARISONS for each in inside)


class Recorder(Observer):
    """Writes a `Row` for each operator that each interpreter handles."""

    def __init__(self, opens_calls: bool = False, inner_care: Care = Care.FULL) -> None:
        """`inner_care` is for the transforms inside the function."""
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

    def started(self, level: Interpreter) -> None:
        number, outer = len(self._levels), level.outer
        if not number:  # This runs in the context of the outermost level's function.
            care.set(self._inner_care)
        noted = Level(level.name, level.function, level.mode, number, user_source())
        if self._sweeping and (outer is None or outer.number < self._sweeping[-1].number):
            outer = self._sweeping[-1]
        if not isinstance(level, Identity):
            parent = self._levels.get(outer) if outer and not isinstance(outer, Identity) else None
            (parent.children if parent else self.tape.levels).append(noted)
        self._levels[level] = noted
        self._on_tape[level] = {}

    def named(self, tracers: Sequence[Value], names: Sequence[str]) -> None:
        for tracer, name in zip(tracers, names, strict=True):
            if isinstance(tracer, Tracer):
                variable = Variable(name=name, level=self._levels[tracer.interpreter].number)
                self.tape.inputs.append(variable)
                self._fill(variable, tracer, tracer.interpreter)

    def noted(
        self, rows: list[Row], op: Op | Call, operands: Values, results: Values, level: Interpreter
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

    def apply(
        self, level: Interpreter, op: Op | Call, operands: Values, params: Params, run: Run
    ) -> Values:
        rows, number = self.tape.rows, self._levels[level].number
        parents = tuple(self.origin(x, number) for x in operands)
        inputs = tuple(
            parent.value if parent else self._numbers(shared_snapshot(x, self._snapshots))
            for parent, x in zip(parents, operands, strict=True)
        )
        place = len(rows)
        row = Row(
            name=f"v{place + 1}", level=number, op=op.name, inputs=inputs, parents=parents,
            source=user_source(), _params=params, _is_builtin=OPS.get(op.name) is op,
            _is_implicit=isinstance(op, Call) and op.is_implicit, _compares=_compares(op),
            _cause=next(reversed(self.working), None),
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
                rows.append(row := replace(row, name=f"v{len(rows) + 1}", tangent=None, _terms={}))
            self._fill(row, result, level)
            made.append(row)
        for row in made if len(made) > 1 else ():
            row._all_results = made
        self.noted(made, op, operands, results, level)
        return results

    def linked(self, level: Interpreter, result: Value) -> None:
        self._fill(self.working[-1][0], result, level)

    def sweep(self, level: Interpreter, seeds: Sequence[tuple[Value, Value]], run: Run) -> Values:
        variables = self._on_tape[level]
        for variable in variables.values():
            variable.adjoint = np.zeros(variable.value.shape, variable.value.dtype)[()]
        self._sweeping.append(level)
        try:
            cotangents = run()
        finally:
            self._sweeping.pop()
        for place, cotangent in enumerate(cotangents):
            if cotangent is not None and place in variables:
                variables[place].adjoint = self._numbers(cotangent)
        return cotangents

    def pull(
        self, level: Interpreter, place: int, entry: OpEntry | CallEntry, given: Values, run: Run
    ) -> Values:
        variables: dict[int, Any] = self._on_tape[level]
        first = place + isinstance(entry, CallEntry)
        row = variables.get(first)  # A call with an effect is pulled with no cotangent too.
        for place, cotangent in enumerate(given, first):
            if cotangent is not None and place in variables:
                row = variables[place]
                row.adjoint = self._numbers(cotangent)
                used = peek(cotangent.used) if isinstance(cotangent, MaskedTracer) else None
                row._used = np.True_ if used is None else used
        if row is None:
            return run()
        terms = self._at_work(row, "backward", run)
        pairs = zip(entry.wanted, terms, strict=True)
        row._terms = {i: self._numbers(term) for i, term in pairs if term is not None}
        return terms

    def run(
        self, f: Function, args: Sequence[Any], mode: str | None, sum_outputs: bool = False
    ) -> Result:
        point = Point.whole(f, args)
        level, result = self.observe(lambda: _run(point, mode, sum_outputs))
        self.tape.result = result.value(level.primal)
        lines = {row.source for row in self.tape.rows}
        name_rows(self.tape.rows, self.tape.inputs, (line.text for line in lines if line))
        return result


def has_gradient(result: Result) -> bool:
    """Whether it is one real number."""
    return is_scalar(result) and not is_complex(result.values[0])


def _run(point: Point, mode: str | None, sum_outputs: bool) -> tuple[Any, Result]:
    level: Any
    if mode == "reverse":
        level, result = run_reverse("record", point, has_aux=False)
        if sum_outputs or has_gradient(result):
            ones = [
                np.full(y.shape, 1 + 1j if is_complex(y) else 1, y.dtype)[()] for y in result.values
            ]
            level.pull_back(result.values, ones, release_tape=True)
    elif mode == "forward":
        ones = [np.ones(value.shape, value.dtype)[()] for value in point.values]
        level, result = run_forward("record", point, ones, has_aux=False)
    else:
        level = Identity("record", point.f)
        tracers = list(map(level.wrap, point.values))
        result = level.run(lambda: Result(point.call(tracers), False, point.f))
    return level, result


@boundary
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
        run_with(care, Care.FULL, lambda: recorder.run(f, args, mode))
        return recorder.tape

    return rerun_with_care(recorded)

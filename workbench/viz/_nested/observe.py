"""Runs a function under an observer that follows each operator from level to level.

It counts all operators, but keeps events only for the first execution of each in the user's code,
so that a long loop costs no memory. Each event has a cause; `Event.relation` lists the kinds. For
``grad(sin)``, reverse mode handling `sin` causes NumPy to compute it, and later causes the rule in
the sweep, which causes `cos` and `multiply`.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.differentiation import rerun_with_care
from workbench.ad.identity import Identity
from workbench.ad.observer import Observer, Run, Switch
from workbench.ad.reverse import Reverse
from workbench.ad.tape import CallEntry, OpEntry
from workbench.core.call import Call
from workbench.core.interpreter import Interpreter, Tracer, next_number, peek, run_with, running
from workbench.core.node import Node
from workbench.core.op import OUT, Derivative, Op
from workbench.core.recording import Recording
from workbench.core.snapshots import snapshot
from workbench.core.source import current_origin
from workbench.core.stage import Stage
from workbench.core.values import Params, Value, Values
from workbench.numpy._traced import Traced
from workbench.series.recorded import Line
from workbench.transforms.calling import Function, Point, call
from workbench.transforms.flat_tree import to_operand
from workbench.viz._nested.call_site import CallSite, at_each_level
from workbench.viz._nested.events import Event, FollowedOperator, LevelRecord, Observation
from workbench.viz._nested.rules import through_operators
from workbench.viz._nested.tree import GRADIENT_CALLS

#: The most operators that are followed, and the most events that are kept of each and in all.
MOST_OPERATORS, MOST_EVENTS, MOST_EVENTS_IN_ALL = 60, 300, 4000


class _Handling(NamedTuple):
    """The operator that is being handled, and so causes any that come now.

    `event` is None if it is only counted.
    """

    event: Event | None
    relation: str
    #: Levels with a higher number started inside it.
    began: int
    #: The `current_origin` when it began. A replay inside it sets another.
    origin: object
    #: The level whose backward sweep this is part of, and when that began.
    sweep: tuple[LevelRecord, int] | None
    #: Whether it is part of an implicit rule, and the event that stands for that rule.
    is_folded: bool = False
    step: Event | None = None


_handling: ContextVar[_Handling | None] = ContextVar("handling", default=None)


def _begin(event: Event | None, relation: str = "applied") -> _Handling:
    around = _handling.get()
    inherited = around[-3:] if around else (None,)
    return _Handling(event, relation, next_number(), current_origin.get(), *inherited)


def _is_folded() -> bool:
    return (handling := _handling.get()) is not None and handling.is_folded


class _EventRecorder(Observer):
    """Counts every operator, and keeps the events that follow from the user's own."""

    def __init__(self, lists_numpy: bool, most_operators: int) -> None:
        self.numpy = LevelRecord("NumPy", "", "numpy")
        self.followed: dict[Hashable, FollowedOperator] = {}
        self.unfollowed: set[Hashable] = set()
        self.work = self._events = 0
        self.line: Line | None = None
        self.identifiers: set[str] = set()
        self.deepest: tuple[int, Point] | None = None
        self.levels = weakref.WeakKeyDictionary[Interpreter, LevelRecord]()
        self._lists_numpy, self._most_operators = lists_numpy, most_operators
        #: The ids of the arrays that the user cannot write into: arguments, and results of events.
        self._private: set[int] = set()
        #: By its id, each other array with its latest copy.
        self._copies: dict[int, tuple[Value, Value]] = {}
        #: For each running sweep: its seeds, and by place the rules that add to an adjoint.
        self._seeds: dict[Interpreter, Values] = {}
        self._terms: dict[tuple[Interpreter, int], list[tuple[Event, int, int]]] = {}
        self._arguments: dict[int, tuple[str, Value]] = {}
        #: The event that staged each node, and that made each entry of each tape.
        self._nodes: dict[Node, Event] = {}
        self._taped: dict[tuple[Interpreter, int], Event] = {}
        #: For the entries that an implicit rule made, the event that stands for that rule.
        self._folded: dict[tuple[Interpreter, int], Event | None] = {}
        #: What the nested switch has said of the interpreter that starts next.
        self._switch: Switch | None = None

    def taylor_started(self, line: Line) -> None:
        self.line = self.line or line

    def switched(
        self, decision: Switch, level: Interpreter | None = None, custom: Sequence[str] = ()
    ) -> None:
        if level is None:
            self._switch = decision
        else:
            self.levels[level].switch = decision
            self.levels[level].custom_rules = list(dict.fromkeys(custom))

    def started(self, interpreter: Any) -> None:
        if isinstance(interpreter, Identity):
            self.levels[interpreter] = self.numpy
            return
        outer, handling, site = interpreter.outer, _handling.get(), CallSite()
        parent, in_sweep = (outer and self.levels.get(outer)) or self.numpy, False
        if handling and handling.sweep and (outer is None or outer.number < handling.sweep[1]):
            parent, in_sweep = handling.sweep[0], True
        mode = "record" if isinstance(interpreter, Recording) else interpreter.mode
        switch, self._switch = self._switch, None
        what = (interpreter.name, interpreter.function, mode)
        why = (handling is not None, in_sweep, switch)
        level = parent.children.setdefault(
            (what, site.key, why, _is_folded()), LevelRecord(*what, site.source, parent, *why)
        )
        level.is_folded = _is_folded() or parent.is_folded
        level.runs += 1
        if handling and handling.event and level not in handling.event.started:
            handling.event.started.append(level)
        self.levels[interpreter] = level

    def named(self, tracers: Sequence[Value], names: Sequence[str]) -> None:
        if len(self.followed) < self._most_operators:
            self._arguments = self._arguments if len(self._arguments) < 1000 else {}
            self._private.update(id(peek(x)) for x in tracers)
            self._arguments |= {id(x): (name, x) for x, name in zip(tracers, names, strict=True)}

    def differentiating(self, point: Point) -> None:
        # A gradient that the nested switch takes is recorded first, and differentiated later.
        order = sum(
            level.mode in ("forward", "reverse")
            or (isinstance(level, Recording) and level.name in GRADIENT_CALLS)
            for level in running()
        )
        if _handling.get() is None and order > (self.deepest[0] if self.deepest else 0):
            self.deepest = order, point

    def derivative(self, op: Op) -> Derivative | None:
        return op.derivative and through_operators(op.derivative)

    def compute(self, op: Op, operands: Values, params: Params, run: Run) -> Values:
        event = self._record(self.numpy, -1, op.name, operands, params)
        results = self._handle(event, (lambda: _distinct(run(), operands)) if event else run)
        self.work += results[0].size
        return results

    def check(self, run: Run) -> Values:
        return self._handle(None, run)

    def _record(
        self, level: LevelRecord, number: int, op: str, operands: Values, params: Params
    ) -> Event | None:
        """Count an operator that reaches a level, and return its event if that is to be kept."""
        level.operators += 1
        handling, origin = _handling.get(), current_origin.get()
        is_new = origin is not (handling and handling.origin) and not _is_folded()
        if isinstance(origin, Node) and is_new:
            node = self._nodes.get(origin)
            if node is None or node.op != op:
                return None
            if level in node.replays:
                node.replays[level].times += 1
                return None
            if event := self._add(level, op, operands, params, "replay", node):
                node.replays[level] = event
            return event
        if handling is not None:
            relation = "inside" if number > handling.began else handling.relation
            return handling.event and self._add(
                level, op, operands, params, relation, handling.event
            )
        if level is self.numpy and not self._lists_numpy:  # It is a transform's own set-up.
            return None
        return self._follow(level, op, operands, params)

    def _follow(
        self, level: LevelRecord, op: str, operands: Values, params: Params
    ) -> Event | None:
        site = CallSite()
        key = (site.key, level, op)
        if earlier := self.followed.get(key):
            earlier.times += 1
            # If a graph is traced again before any replay, as in scan, follow the new one.
            if level.mode != "stage" or earlier.run == level.runs or len(earlier.events) > 1:
                return None
        elif len(self.followed) >= self._most_operators:
            self.unfollowed.add(key)
            return None
        self.identifiers |= site.identifiers()
        variables, names, arguments = site.variables(), [], {}
        for x in operands:
            ids = list(map(id, at_each_level(x)))
            name = next(filter(None, map(variables.get, ids)), "")
            if not name and (argument := next(filter(None, map(self._arguments.get, ids)), None)):
                name, tracer = argument
                arguments[name] = tracer.interpreter.function if isinstance(tracer, Tracer) else ""
            names.append(name)
        times = earlier.times if earlier else 1
        followed = FollowedOperator(site.source, site.columns(), names, level.runs, times)
        self.followed[key], followed.arguments = followed, arguments
        followed.copies = {
            id(x): self._copy(x)
            for x in operands
            if type(x) is np.ndarray and id(x) not in self._private
        }
        operands = _copied(operands, followed)
        followed.events.append(Event(level, op, operands, params, "applied", None, followed))
        return followed.events[0]

    def _copy(self, array: Value) -> Value:
        """A constant as it is now, since the user may write into it later."""
        _, earlier = self._copies.get(id(array), (None, None))
        if earlier is None or not np.array_equal(earlier, array, equal_nan=True):
            self._copies[id(array)] = array, snapshot(array)
        return self._copies[id(array)][1]

    def _add(
        self, level: LevelRecord, op: str, operands: Values, params: Params, how: str, cause: Event
    ) -> Event | None:
        followed = cause.followed
        # A solver's result that is only passed down to the next level is no part of its rule.
        is_passed_down = how == "applied" and cause.is_call and op == cause.op
        is_folded = cause.is_folded or level.is_folded or (_is_folded() and not is_passed_down)
        count = followed.folded if is_folded else len(followed.events) - followed.folded
        if count >= MOST_EVENTS or self._events >= MOST_EVENTS_IN_ALL:
            followed.is_truncated |= not is_folded
            followed.is_truncated_inside = True
            return None
        self._events += 1
        followed.folded += is_folded
        operands = _copied(operands, followed)
        event = Event(level, op, operands, params, how, cause, followed, is_folded=is_folded)
        followed.events.append(event)
        return event

    def _handle(
        self, event: Event | None, run: Callable[[], Values], is_implicit: bool = False
    ) -> Values:
        handling = _begin(event)
        if is_implicit and event:
            event.is_implicit = True
        if is_implicit and not (handling.is_folded and (event is None or event.is_folded)):
            handling = handling._replace(is_folded=True, step=event)
        token = _handling.set(handling)
        try:
            results = run()
        finally:
            _handling.reset(token)
        if event:
            event.results = results
            self._private.update(map(id, results))
        return results

    def apply(
        self, interpreter: Interpreter, op: Op | Call, operands: Values, params: Params, run: Run
    ) -> Values:
        if isinstance(interpreter, Identity):
            return run()
        level = self.levels[interpreter]
        event = self._record(level, interpreter.number, op.name, operands, params)
        if event:
            event.is_call = isinstance(op, Call)
            event.own = tuple(i for i, x in enumerate(operands) if interpreter.owns(x))
        tape = interpreter.tape if isinstance(interpreter, Reverse) else []
        place = len(tape)
        results = self._handle(event, run, isinstance(op, Call) and op.is_implicit)
        level.entries += len(tape) > place
        around, is_shown = _handling.get(), event is not None and not event.is_folded
        if len(tape) > place and around and around.is_folded and not is_shown:
            self._folded[interpreter, place] = around.step
        if event and len(tape) > place and _is_entry_of(tape[place], op):
            # At a kink, the level may first have taped operators of its own.
            self._taped.setdefault((interpreter, place), event)
            event.kept = _copied(_saved_values(tape[place], operands, results), event.followed)
            if event.is_implicit:  # The solver's other operands mean nothing to a reader.
                event.kept = [*results, *(operands[i] for i in event.own)]
        elif event and isinstance(interpreter, Stage) and any(map(interpreter.owns, results)):
            self._nodes[interpreter.nodes[-1]] = event
        return results

    def sweep(self, level: Interpreter, seeds: Sequence[tuple[Value, Value]], run: Run) -> Values:
        handling = _begin(None)._replace(sweep=(self.levels[level], next_number()))
        self._seeds[level] = [cotangent for _, cotangent in seeds]
        of_inputs = run_with(_handling, handling, run)
        self._note_adjoints(level, 0, of_inputs)
        del self._seeds[level]
        return of_inputs

    def _note_adjoints(self, level: Interpreter, first: int, adjoints: Values) -> None:
        """Tell the rules that added to them the finished adjoints of some places on a tape."""
        for place, adjoint in enumerate(adjoints, first):
            for event, term, operand in self._terms.pop((level, place), ()):
                if adjoint is not None:
                    event.adjoints[term] = operand, adjoint

    def pull(
        self, level: Interpreter, place: int, entry: OpEntry | CallEntry, given: Values, run: Run
    ) -> Values:
        self._note_adjoints(level, place + (type(entry) is CallEntry), given)
        cause, record = self._taped.get((level, place)), self.levels[level]
        is_folded, step = (level, place) in self._folded, self._folded.get((level, place))
        if step and not record.is_folded:
            _handling.set(_begin(None)._replace(is_folded=False))
            self._note_transposed(record, step)
        _handling.set(_begin(None)._replace(is_folded=is_folded or record.is_folded, step=step))
        event = cause and self._add(record, cause.op, given, {}, "rule", cause)
        if event and cause:
            event.seeds = self._seeds[level]
            for term, (operand, parent) in enumerate(zip(cause.own, entry.parents, strict=False)):
                self._terms.setdefault((level, parent), []).append((event, term, operand))
        terms = self._handle(event, run, type(entry) is CallEntry and entry.call.is_implicit)
        # The sweep adds the terms next, in a context of its own.
        _handling.set(_begin(event, "sum"))
        return terms

    def _note_transposed(self, level: LevelRecord, step: Event) -> None:
        events = step.followed.events
        is_new = not any(x.relation == "transposed" and x.level is level for x in events)
        if is_new and (event := self._add(level, step.op, (), {}, "transposed", step)):
            event.is_implicit = True


def _distinct(results: Values, operands: Values) -> Values:
    """A result is named by its identity, so it must not be an operand, as stop_gradient's is."""
    (y,) = results
    if not any(y is x for x in operands):
        return results
    return [y.view() if isinstance(y, np.ndarray) else copy.copy(y)]


def _copied(values: Values, followed: FollowedOperator) -> Values:
    return [followed.copies.get(id(x), x) for x in values]


def _is_entry_of(entry: OpEntry | CallEntry | None, op: Op | Call) -> bool:
    """False for a call that was opened, so that its operators went on the tape one by one."""
    return isinstance(entry, CallEntry) == isinstance(op, Call)


def _is_copy(kept: Value, operand: Value) -> bool:
    return type(kept) is type(operand) is np.ndarray and np.array_equal(kept, operand)


def _saved_values(entry: Any, operands: Values, results: Values) -> Values:
    if isinstance(entry, CallEntry):
        return [next((x for x in operands if _is_copy(kept, x)), kept) for kept in entry.residuals]
    keeps = entry.op.derivative.keeps(entry.wanted)
    return [x for i, x in (*enumerate(operands), (OUT, results[0])) if i in keeps]


def _scalar_result(result: Any) -> Any:
    is_value = isinstance(result, Traced | float | complex | np.inexact | np.ndarray)
    if not is_value or np.shape(result) or np.result_type(result).kind not in "fc":
        return None
    return peek(to_operand(result))[()]


def observe(
    f: Function,
    args: Sequence[Any],
    traced: Values = (),
    bare: bool = False,
    most_operators: int = MOST_OPERATORS,
) -> Observation:
    """Observe ``f(*args)``.

    With `traced`, `f` first gets those values as tracers, so that its plain NumPy calls show too.
    With `bare`, it runs outside all levels, so jit may run a compiled plan, which is not seen.
    """
    return rerun_with_care(lambda: _observe(f, args, traced, bare, most_operators))


def _observe(
    f: Function, args: Sequence[Any], traced: Values, bare: bool, most: int
) -> Observation:
    recorder = _EventRecorder(bool(traced), most)
    # Under any level, even one that does nothing, jit traces again and does not run its plan.
    idle = Identity("nested", f)
    given = [list(map(idle.wrap, traced))] if traced else []

    def body() -> Any:
        return _scalar_result(call(f, [*given, *args], {}))

    number = recorder.observe(body if bare else lambda: idle.run(body))
    followed = [each for each in recorder.followed.values() if each.events[0].results]
    return Observation(
        recorder.numpy, followed, len(recorder.unfollowed), recorder.work, number, recorder.line,
        recorder.levels, recorder.identifiers, recorder.deepest,
    )  # fmt: skip

"""Runs a function under the observer of `record`, and follows operators from level to level.

Unlike `record` it counts all operators but keeps only the first use of each in the user's code,
so that a long loop costs no memory.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.differentiation import rerun_with_care
from workbench.ad.reverse import CallEntry, Entry, Reverse
from workbench.core.call import Call
from workbench.core.interpreter import Interpreter, next_number, observer, peek
from workbench.core.op import OUT, Op
from workbench.core.source import Source, on_behalf_of, user_source
from workbench.core.stage import Recording, Stage
from workbench.core.values import Params, Value, Values
from workbench.debugging.record import _Watch, _WatchTracer
from workbench.numpy._traced import Traced
from workbench.transforms.calling import Function, call
from workbench.transforms.flat_tree import to_operand
from workbench.viz._nested.floor import WithHeardRule, heard, plain, watching_numpy
from workbench.viz._nested.place import Place, layers
from workbench.viz._nested.trace import Event, Followed, Level, Trace

#: The places in the code that are followed, and the events that are kept of each and of all.
MOST_OPERATORS, MOST_EVENTS, MOST_EVENTS_IN_ALL = 60, 300, 4000


class _Work(NamedTuple):
    """The rule that is running. `event` is None if it is only counted."""

    event: Event | None
    relation: str
    #: Levels with a higher number started inside it.
    began: int
    #: A replay inside it shows by setting another line than this.
    behalf: Source | None
    #: The level whose backward sweep this is part of, and when that began.
    sweep: tuple[Level, int] | None


_work: ContextVar[_Work | None] = ContextVar("work", default=None)


def _begin(event: Event | None, relation: str = "asked") -> _Work:
    around = _work.get()
    return _Work(event, relation, next_number(), on_behalf_of.get(), around and around.sweep)


class _Follower:
    """An `Observer` that also hears of NumPy's operators and of the nested switch."""

    opens_calls = False

    def __init__(self, lists_numpy: bool) -> None:
        self.floor = Level("NumPy", "", "numpy")
        self.followed: dict[Hashable, Followed] = {}
        self.unfollowed: set[Hashable] = set()
        self.work = self._events = 0
        self._lists_numpy = lists_numpy
        self._levels: dict[Interpreter, Level] = {}
        self._arguments: dict[int, tuple[str, Value]] = {}
        # A replay runs on behalf of each node's own `Source` object, which so identifies the node.
        self._nodes: dict[int, tuple[Event, Source]] = {}
        self._news = ""

    def switched(self, news: str, level: Any = None, asymmetric: Sequence[str] = ()) -> None:
        if level is None:
            self._news = news
        else:
            self._levels[level].news = news
            self._levels[level].asymmetric = list(dict.fromkeys(asymmetric))

    def started(self, interpreter: Any) -> None:
        if interpreter.mode not in ("forward", "reverse", "batch", "stage"):
            self._levels[interpreter] = self._levels.get(interpreter.outer, self.floor)
            return
        if interpreter in self._levels:  # It was opened again.
            return
        outer, work, place = interpreter.outer, _work.get(), Place()
        parent, in_sweep = self._levels.get(outer, self.floor), False
        if work and work.sweep and (outer is None or outer.level < work.sweep[1]):
            parent, in_sweep = work.sweep[0], True
        mode = "record" if isinstance(interpreter, Recording) else interpreter.mode
        news, self._news = self._news, ""
        what = (interpreter.name, interpreter.function, mode)
        why = (work is not None, in_sweep, news)
        level = parent.children.setdefault(
            (what, place.key, why), Level(*what, place.source, parent, *why)
        )
        level.runs += 1
        if work and work.event and level not in work.event.started:
            work.event.started.append(level)
        self._levels[interpreter] = level
        self._watch(interpreter, level)

    def named(self, tracers: Sequence[Value], names: Sequence[str]) -> None:
        if len(self.followed) < MOST_OPERATORS:
            self._arguments = self._arguments if len(self._arguments) < 1000 else {}
            self._arguments |= {id(x): (name, x) for x, name in zip(tracers, names, strict=True)}

    def computed(
        self, op: str, operands: Values, params: Params, run: Callable[[], Value]
    ) -> Value:
        event = self._meet(self.floor, -1, op, operands, params)
        (result,) = self._handle(event, lambda: [run()])
        self.work += result.size
        return result

    def _meet(
        self, level: Level, number: int, op: str, operands: Values, params: Params
    ) -> Event | None:
        """Count an operator that the level with this number gets. Its event, if that is kept."""
        level.operators += 1
        work, behalf = _work.get(), on_behalf_of.get()
        if behalf is not (work.behalf if work else None):
            node = self._nodes.get(id(behalf), (None,))[0]
            if node is None or node.op != op:
                return None
            if level in node.replays:
                node.replays[level].times += 1
                return None
            if event := self._add(level, op, operands, params, "replay", node):
                node.replays[level] = event
            return event
        if work is not None:
            relation = "inside" if number > work.began else work.relation
            return work.event and self._add(level, op, operands, params, relation, work.event)
        if level is self.floor and not self._lists_numpy:  # a transform's own preparations
            return None
        return self._follow(level, op, operands, params)

    def _follow(self, level: Level, op: str, operands: Values, params: Params) -> Event | None:
        place = Place()
        key = (place.key, level, op)
        if earlier := self.followed.get(key):
            earlier.times += 1
            # A graph that is staged anew before any replay, as scan's can be, was thrown away.
            if level.mode != "stage" or earlier.run == level.runs or len(earlier.events) > 1:
                return None
        elif len(self.followed) >= MOST_OPERATORS:
            self.unfollowed.add(key)
            return None
        known = {at: name for at, (name, _) in self._arguments.items()} | place.variables()
        names = [next(filter(None, map(known.get, map(id, layers(x)))), "") for x in operands]
        times = earlier.times if earlier else 1
        followed = Followed(place.source, place.columns(), names, level.runs, times)
        self.followed[key] = followed
        followed.events.append(Event(level, op, operands, params, "asked", None, followed))
        return followed.events[0]

    def _add(
        self, level: Level, op: str, operands: Values, params: Params, relation: str, cause: Event
    ) -> Event | None:
        followed = cause.followed
        if len(followed.events) >= MOST_EVENTS or self._events >= MOST_EVENTS_IN_ALL:
            followed.cut_short = True
            return None
        self._events += 1
        followed.events.append(
            event := Event(level, op, operands, params, relation, cause, followed)
        )
        return event

    def _handle(self, event: Event | None, run: Callable[[], Values]) -> Values:
        token = _work.set(_begin(event))
        try:
            results = run()
        finally:
            _work.reset(token)
        if event:
            event.results = results
        return results

    def _watch(self, interpreter: Any, level: Level) -> None:
        apply, apply_call = interpreter.apply, interpreter.apply_call
        taped: dict[int, tuple[Event | None, Source | None]] = {}

        def note(op: Any, operands: Values, params: Params, run: Callable[[], Values]) -> Values:
            event = self._meet(level, interpreter.level, op.name, operands, params)
            if event:
                event.is_call = not isinstance(op, Op)
                event.own = tuple(i for i, x in enumerate(operands) if interpreter.owns(x))
            place = len(interpreter.tape) if isinstance(interpreter, Reverse) else 0
            results = self._handle(event, run)
            if isinstance(interpreter, Stage):
                self._mark_node(interpreter, op, results, event)
            elif isinstance(interpreter, Reverse) and len(interpreter.tape) > place:
                level.entries += 1
                if event or not isinstance(op, Op):  # A call's rule may start levels.
                    taped[place] = event, user_source()
                if event:
                    event.kept = _kept(interpreter.tape[place], operands, results)
            return results

        def watched_apply(op: Op, operands: Values, params: Params) -> Value:
            given = WithHeardRule(op) if level.mode == "forward" else op
            return note(op, operands, params, lambda: [apply(given, operands, params)])[0]

        def watched_call(op: Call, operands: Values) -> Values:
            operands = tuple(map(plain, operands))
            return note(op, operands, {}, lambda: apply_call(op, operands))

        interpreter.apply, interpreter.apply_call = watched_apply, watched_call
        if isinstance(interpreter, Reverse):
            self._watch_sweeps(interpreter, level, taped)

    def _mark_node(self, stage: Stage, op: Any, results: Values, event: Event | None) -> None:
        if result := next(filter(stage.owns, results), None):
            node = result.node if isinstance(op, Op) else result.node.operands[0]
            node.source = node.source and Source(*node.source)
            if event and node.source:
                self._nodes[id(node.source)] = event, node.source

    def _watch_sweeps(
        self, interpreter: Any, level: Level, taped: dict[int, tuple[Event | None, Source | None]]
    ) -> None:
        pull, pull_call, sweep = interpreter.pull, interpreter.pull_call, interpreter.sweep

        def note(place: int, cotangents: Values, run: Callable[[], Values]) -> Values:
            cause, source = taped.get(place, (None, None))
            event = cause and self._add(level, cause.op, cotangents, {}, "rule", cause)
            on_behalf_of.set(source and Source(*source))  # The sweep has a context of its own.
            terms = self._handle(event, lambda: list(map(plain, run())))
            _work.set(_begin(event, "sum"))
            return list(map(heard, terms))

        def watched_pull(place: int, entry: Entry, cotangent: Value) -> Values:
            entry = entry._replace(operands=tuple(map(heard, entry.operands)), out=heard(entry.out))
            return note(place, [plain(cotangent)], lambda: pull(place, entry, heard(cotangent)))

        def watched_pull_call(place: int, entry: CallEntry, cotangents: Values) -> Values:
            cotangents = list(map(plain, cotangents))
            return note(place, cotangents, lambda: pull_call(place, entry, cotangents))

        def watched_sweep(*args: Any, **kwargs: Any) -> Values:
            context = copy_context()
            context.run(_work.set, _begin(None)._replace(sweep=(level, next_number())))
            return list(map(plain, context.run(sweep, *args, **kwargs)))

        interpreter.sweep = watched_sweep
        interpreter.pull, interpreter.pull_call = watched_pull, watched_pull_call


def _is_copy(kept: Value, operand: Value) -> bool:
    return type(kept) is type(operand) is np.ndarray and np.array_equal(kept, operand)


def _kept(entry: Any, operands: Values, results: Values) -> Values:
    if isinstance(entry, CallEntry):
        return [next((x for x in operands if _is_copy(kept, x)), kept) for kept in entry.residuals]
    keeps = entry.op.derivative.keeps(entry.wanted)
    return [x for i, x in (*enumerate(operands), (OUT, results[0])) if i in keeps]


def _number(result: Any) -> Any:
    is_value = isinstance(result, Traced | float | np.floating | np.ndarray)
    if not is_value or np.shape(result) or np.result_type(result).kind != "f":
        return None
    return peek(to_operand(result))[()]


def observe(f: Function, args: Sequence[Any], traced: Values = (), bare: bool = False) -> Trace:
    """What the engine does in ``f(*args)``.

    With `traced`, `f` gets these values first, in a form that shows its plain NumPy calls too.
    With `bare`, it runs under no level of ours, and a plan that jit has kept runs unseen.
    """
    return rerun_with_care(lambda: _observe(f, args, traced, bare))


def _observe(f: Function, args: Sequence[Any], traced: Values, bare: bool) -> Trace:
    follower = _Follower(lists_numpy=bool(traced))
    # Under a level, even an idle one, jit stages anew, where it would run a plan that it has kept.
    idle = _Watch("nested", f)
    given = [[_WatchTracer(idle, value) for value in traced]] if traced else []
    context = copy_context()
    context.run(observer.set, follower)

    def body() -> Any:
        return _number(call(f, [*given, *args], {}))

    with watching_numpy():
        number = context.run(body) if bare else context.run(idle.run, body)
    followed = [each for each in follower.followed.values() if each.events[0].results]
    return Trace(follower.floor, followed, len(follower.unfollowed), follower.work, number)

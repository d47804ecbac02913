"""Finds a name for each value of a graph: `h` for a variable, `d_h` for its derivative."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

from workbench.ad.forward import ForwardTracer
from workbench.ad.observer import Observer, Run
from workbench.ad.reverse import ReverseTracer
from workbench.ad.tape import CallEntry, OpEntry
from workbench.core.call import Call
from workbench.core.interpreter import Interpreter, Tracer
from workbench.core.node import Node, Var
from workbench.core.op import Op
from workbench.core.source import current_origin, is_third_party_file, is_users_file
from workbench.core.stage import StageTracer
from workbench.core.values import Params, Value, Values
from workbench.numpy._traced import Traced

#: A function with n times so many variables is read at every n-th operator, for linear time.
_MANY_VARIABLES = 128
#: A value gets its name from one of the first so many values that it is linked to.
_MOST_LINKS = 4


class Label(NamedTuple):
    name: str
    #: False for one term of a sum of cotangents, which needs a name only if it gets a statement.
    is_whole: bool = True


class _Link(NamedTuple):
    """The name is that of `var`, after a prefix."""

    prefix: str
    var: Var
    is_whole: bool = True


def _var(value: Value) -> Var | None:
    """The staged variable under all tracers."""
    while isinstance(value, Tracer):
        if isinstance(value, StageTracer):
            return value.var
        value = value.below()
    return None


class Labeller(Observer):
    """Reads the variables of the user's frames, and follows values through sweeps and replays."""

    def __init__(self) -> None:
        self.has_derivatives = False
        #: The values that a backward sweep computed.
        self.backward: set[Var] = set()
        #: Names for the values that get no other.
        self.defaults: dict[Var, str] = {}
        self._names: dict[Var, str] = {}
        self._links: defaultdict[Var, list[_Link]] = defaultdict(list)
        self._labels: dict[Var, Label | None] = {}
        self._on_tape: dict[tuple[Interpreter, int], Var | None] = {}
        self._frames: list[FrameType] = []
        self._replaying: set[Node] = set()
        self._readings = self._sweeps = 0
        self._is_in_operator = self._is_in_rule = False

    def observe(self, run: Any) -> Any:
        result = super().observe(run)
        self._read(self._frames)
        self._frames, self._on_tape = [], {}
        return result

    def call_it(self, var: Var, name: str) -> None:
        self._names[var] = name

    def label(self, var: Var) -> Label | None:
        """Ask only once the trace is over."""
        if var in self._names:
            return Label(self._names[var])
        if var not in self._labels:
            self._labels[var] = None  # The links may go round in a circle.
            found = [
                Label(link.prefix + label.name, link.is_whole and label.is_whole)
                for link in self._links.get(var, ())
                if (label := self.label(link.var)) and (label.is_whole or not link.prefix)
            ]
            found += [Label(self.defaults[var])] if var in self.defaults else []
            self._labels[var] = max(found, key=lambda x: x.is_whole, default=None)
        return self._labels[var]

    def _link(self, value: Value, prefix: str, other: Var | None, is_whole: bool = True) -> None:
        var = _var(value)
        if var is not None and other is not None and len(self._links[var]) < _MOST_LINKS:
            self._links[var].append(_Link(prefix, other, is_whole))

    def _read_frames(self) -> None:
        """A caller's name comes first. A function that has returned is read one last time."""
        frames, frame = [], sys._getframe(2)
        while frame.f_back is not None and frame.f_code is not Labeller.observe.__code__:
            file = frame.f_code.co_filename
            if is_users_file(file) or is_third_party_file(file):
                frames.append(frame)
            frame = frame.f_back
        self._readings += 1
        self._read(
            [x for x in frames[::-1] if not self._readings % _interval(x)]
            + [x for x in self._frames if x not in frames]
        )
        self._frames = frames[::-1]

    def _read(self, frames: Sequence[FrameType]) -> None:
        for frame in frames:
            for name, value in frame.f_locals.items():
                # Not `.value`, which would stage an operator for a view that is out of date.
                if type(value) is Traced and name != "_" and (var := _var(value._value)):
                    self._names.setdefault(var, name)

    def started(self, level: Interpreter) -> None:
        self.has_derivatives |= level.mode in ("forward", "reverse")

    def apply(
        self, level: Interpreter, op: Op | Call, operands: Values, params: Params, run: Run
    ) -> Values:
        origin, was_in_operator = current_origin.get(), self._is_in_operator
        if origin is None and not was_in_operator:
            self._read_frames()
        node = origin if type(origin) is Node and origin not in self._replaying else None
        if node is not None:
            self._replaying.add(node)
        self._is_in_operator = type(op) is Op  # A call may run functions of the user's.
        try:
            results = run()
        finally:
            self._is_in_operator = was_in_operator
            self._replaying.discard(node)  # type: ignore[arg-type]

        made = [var for var in map(_var, results) if var]
        if self._sweeps:
            self.backward.update(made)
        if node is not None and node.op is op:  # A replay computes the same values again.
            pairs = zip((*operands, *results), (*node.operands, *node.results), strict=False)
            for value, old in pairs:
                self._link(value, "", old)
            if not self.backward.isdisjoint(node.results):
                self.backward.update(made)
            elif type(op) is Op:
                self.backward.difference_update(made)
        for value in (*operands, *results):
            if type(value) is ReverseTracer:
                self._on_tape.setdefault((value.interpreter, value.place), _var(value))
            elif type(value) is ForwardTracer:
                self._link(value.tangent, "d_", _var(value))
        if self._sweeps and not self._is_in_rule and op.name == "add":  # It adds up terms.
            for link in self._links.get(_var(operands[-1]), ())[-1:]:  # type: ignore[arg-type]
                self._link(results[0], link.prefix, link.var, is_whole=False)
        return results

    def sweep(self, level: Interpreter, seeds: Sequence[tuple[Value, Value]], run: Run) -> Values:
        was_in_rule, self._is_in_rule = self._is_in_rule, False
        self._sweeps += 1
        try:
            cotangents = run()
        finally:
            self._sweeps -= 1
            self._is_in_rule = was_in_rule
        for place, cotangent in enumerate(cotangents):
            self._link(cotangent, "d_", self._on_tape.get((level, place)))
        return cotangents

    def pull(
        self, level: Interpreter, place: int, entry: OpEntry | CallEntry, given: Values, run: Run
    ) -> Values:
        for at, cotangent in enumerate(given, place + (type(entry) is CallEntry)):
            self._link(cotangent, "d_", self._on_tape.get((level, at)))
        self._is_in_rule = type(entry) is OpEntry
        terms = run()
        self._is_in_rule = False
        for term, parent in zip(terms, entry.parents, strict=False):
            self._link(term, "d_", self._on_tape.get((level, parent)), is_whole=False)
        return terms


def _interval(frame: FrameType) -> int:
    return 1 + frame.f_code.co_nlocals // _MANY_VARIABLES

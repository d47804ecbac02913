"""Records one call for the tape view: the outermost level's rows, as `record` gives them.

It adds each row's operator and scopes. It replaces each `scan` and `while_loop` by the operators of
its steps, and each checkpoint by those that the backward sweep recomputed for it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.ad.differentiation import Differentiation
from workbench.ad.observer import Run
from workbench.ad.reverse import Reverse
from workbench.core.call import Call
from workbench.core.config import Settings, settings
from workbench.core.interpreter import Interpreter, Tracer, abstract_level
from workbench.core.node import Node
from workbench.core.op import Op
from workbench.core.source import current_origin, user_source
from workbench.core.stage import Stage
from workbench.core.values import Params, Value, Values
from workbench.debugging.comparisons import Staircase, staircases
from workbench.debugging.names import name_rows
from workbench.debugging.record import Recorder, has_gradient
from workbench.debugging.rows import Row, Tape, Variable
from workbench.debugging.time_limit import within
from workbench.transforms.calling import Function
from workbench.transforms.checkpoint import Checkpointed
from workbench.transforms.scan import Scan
from workbench.transforms.while_loop import While
from workbench.viz._listing import Listing
from workbench.viz._tape.scopes import Scope, ScopePath, Scopes
from workbench.viz._tape.staged_loops import OpenLoop, StagedLoops, outside_tracing, size_of_step


class Application(NamedTuple):
    """One application of an operator."""

    op: Op | Call
    #: One for each result.
    rows: list[Row]
    #: The positions of the operands that depend on the inputs.
    traced: tuple[int, ...]
    settings: Settings
    path: ScopePath


@dataclass
class TapeRecording:
    tape: Tape
    inputs: list[Variable]
    rows: list[Row]
    uses: dict[Row, Application]
    #: Those of the function's results that depend on the inputs.
    results: list[Variable]
    #: Whether the result is one number, so that there was a backward sweep.
    swept: bool
    #: The inputs on which the result depends only through comparisons.
    staircases: list[Staircase]
    #: The kinds of loop, "scan" and "while_loop", of which one was too long to open.
    too_long: list[str]

    @property
    def name(self) -> str:
        return self.tape.levels[0].function


@dataclass
class _Recomputation:
    """The recomputation of a checkpoint, which has a tape of its own."""

    call: Application
    rows: list[Row] = field(default_factory=list)
    #: What each of the call's results is on that tape, or None if it is not there.
    results: list[Any] = field(default_factory=list)


class _Recorder(Recorder):
    def __init__(self, scopes: Scopes) -> None:
        super().__init__()
        self.scopes = scopes
        self.rows: list[Row] = []
        self.uses: dict[Row, Application] = {}
        #: By the number of its level, and by the first row of its call.
        self._replays: dict[int, _Recomputation] = {}
        self._replay_of: dict[Row, _Recomputation] = {}
        #: Where each staged operator was written, for when it is replayed.
        self._staged_in: dict[Node, ScopePath] = {}
        self.staged_loops = StagedLoops()

    def started(self, level: Interpreter) -> None:
        super().started(level)
        if self.working and isinstance(level, Reverse):
            row, sweep = self.working[-1]
            call = self.uses.get(row)
            if sweep == "backward" and call is not None and isinstance(call.op, Checkpointed):
                number = self._levels[level].number
                self._replays[number] = self._replay_of[call.rows[0]] = _Recomputation(call)

    def apply(
        self, level: Interpreter, op: Op | Call, operands: Values, params: Params, run: Run
    ) -> Values:
        if isinstance(op, Scan | While) and (tape := self._tape_for(level, operands)) is not None:
            steps = op.length if isinstance(op, Scan) else 1
            if steps * size_of_step(op) > self.staged_loops.room:
                self.staged_loops.too_long.add(op.name)
            elif steps:
                origin = functools.partial(self._origin_below, tape)
                loop = OpenLoop(tape, op.name, user_source(), self._path_on(tape), self._path())
                return self.staged_loops.run(loop, op, operands, origin)
        return self.scopes.loops.unwatched(super().apply, level, op, operands, params, run)

    def _tape_for(self, level: Interpreter, operands: Values) -> int | None:
        """The number of the level that records the steps, if `level` can run a loop by steps."""
        number = self._levels[level].number
        if not number or number in self._replays:
            return number
        if not isinstance(level, Differentiation) or any(map(abstract_level, operands)):
            return None
        return 0 if any(self._origin_below(0, x) for x in operands) else None

    def _origin_below(self, level: int, value: Value) -> Variable | None:
        """The origin of a value that may still be inside the tracers of inner levels."""
        while isinstance(value, Tracer) and self._levels[value.interpreter].number > level:
            value = value.below()
        return self.origin(value, level)

    def sweep(self, level: Interpreter, seeds: Sequence[tuple[Value, Value]], run: Run) -> Values:
        if not (number := self._levels[level].number):  # The user's function has returned.
            self.scopes.loops.close()
        elif replay := self._replays.get(number):
            replay.results = [self.origin(result, number) for result, _ in seeds]
        return super().sweep(level, seeds, run)

    def origin(self, value: Value, level: int) -> Variable | None:
        found = super().origin(value, level)
        if found is None and level in self._replays and hasattr(value, "place"):
            call = self._replays[level].call  # The inputs of a replay are its call's operands.
            return call.rows[0].parents[call.traced[value.place]]
        return found

    def noted(
        self, rows: list[Row], op: Op | Call, operands: Values, results: Values, level: Interpreter
    ) -> None:
        if not rows:
            return
        if isinstance(level, Stage):
            if level.owns(results[0]):
                self._staged_in.setdefault(level.nodes[-1], self._path())
            return
        replay = self._replays.get(rows[0].level)
        if replay is None and rows[0].level:
            return
        path = self._path_on(rows[0].level)
        if isinstance(op, Scan | While):
            path = outside_tracing(path)
        self.staged_loops.note(rows, path)
        traced = tuple(i for i, operand in enumerate(operands) if level.owns(operand))
        self.uses.update(dict.fromkeys(rows, Application(op, rows, traced, settings.get(), path)))
        (self.rows if replay is None else replay.rows).extend(rows)

    def _path_on(self, level: int) -> ScopePath:
        """The scopes of the running operator, for the outermost tape or that of a recomputation."""
        if (running := self.staged_loops.running) and running[-1].level == level:
            return running[-1].path(self._staged_path() or ())
        if not level:
            return self._path()
        # A recomputed operator keeps its first scopes, if those are in the checkpoint.
        outer, path = self._replays[level].call.path, self._staged_path() or ()
        return path if path[: len(outer)] == outer else outer

    def _staged_path(self) -> ScopePath | None:
        origin = current_origin.get()
        return self._staged_in.get(origin) if isinstance(origin, Node) else None

    def _path(self) -> ScopePath:
        if not self._sweeping:
            return self._staged_path() or self.scopes.here()
        inner = self._sweeping[0]
        path = (*self.scopes.here(), Scope(inner, "sweep", f"backward sweep of {inner.function}"))
        for row, sweep in self.working:
            if row.op == Checkpointed.name and sweep == "backward":
                path += (Scope(row, "sweep", "checkpointed, recomputed", row.source),)
        return path

    def expanded(self, rows: list[Row], inside: dict[Any, Variable]) -> Iterator[Row]:
        """`rows`, with each checkpoint replaced by the rows of its recomputation.

        `inside` is filled with a map from each checkpoint's results to those rows.
        """
        for row in rows:
            made = self.uses[row].rows
            replay = self._replay_of.get(made[0])
            if replay is None or not replay.results or None in replay.results:
                row.parents = tuple(inside.get(parent, parent) for parent in row.parents)
                yield row
            elif row is made[0]:
                yield from self.expanded(replay.rows, inside)
                for outer, inner in zip(made, replay.results, strict=True):
                    inside[outer] = inside.get(inner, inner)


def recorded(f: Function, args: Sequence[Any], seconds: float | None = None) -> TapeRecording:
    """Run ``f(*args)`` as `wb.record` does. Raise `OutOfTime` if that takes over `seconds`."""
    recorder = _Recorder(Scopes(sys._getframe()))
    run = functools.partial(recorder.run, f, args, "reverse")
    try:
        result = within(seconds, run) if seconds else run()
    finally:
        recorder.scopes.loops.close()
    origins = [recorder.origin(value, 0) for value in result.values]
    found = staircases(f, args, recorder.tape, [each for each in origins if each is not None])
    inside: dict[Any, Variable] = {}
    rows = list(recorder.expanded(recorder.rows, inside))
    results = [inside.get(each, each) for each in origins if each is not None]
    rows = recorder.staged_loops.pruned(rows, results, inside)
    inputs = [each for each in recorder.tape.inputs if each.level == 0]
    # Rows of inner levels would leave gaps, and the view shows more lines than the rows have.
    name_rows(rows, inputs, (line.text for line in Listing(row.source for row in rows).lines))
    return TapeRecording(
        tape=recorder.tape,
        inputs=inputs,
        rows=rows,
        uses=recorder.uses,
        results=results,
        swept=has_gradient(result),
        staircases=found,
        too_long=sorted(recorder.staged_loops.too_long),
    )

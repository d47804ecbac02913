"""Records one call for the tape view: the outermost level's rows, as `record` gives them.

It adds each row's operator and scopes, and replaces each checkpoint by the operators that the
backward sweep recomputed for it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.ad.observer import Run
from workbench.ad.reverse import Reverse
from workbench.core.call import Call
from workbench.core.config import Settings, settings
from workbench.core.interpreter import Interpreter
from workbench.core.op import Op
from workbench.core.source import current_origin
from workbench.core.stage import Stage
from workbench.core.values import Params, Value, Values
from workbench.debugging.comparisons import Staircase, staircases
from workbench.debugging.record import Recorder, has_gradient
from workbench.debugging.rows import Row, Tape, Variable
from workbench.transforms.calling import Function
from workbench.transforms.checkpoint import Checkpointed
from workbench.viz._tape.scopes import Scope, ScopePath, Scopes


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
        self._staged_in: dict[object, ScopePath] = {}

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
        return self.scopes.loops.unwatched(super().apply, level, op, operands, params, run)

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
        if replay is None:
            path = self._path()
        else:  # A recomputed operator keeps its first scopes, if those are in the checkpoint.
            outer, path = replay.call.path, self._staged_path() or ()
            path = path if path[: len(outer)] == outer else outer
        traced = tuple(i for i, operand in enumerate(operands) if level.owns(operand))
        self.uses.update(dict.fromkeys(rows, Application(op, rows, traced, settings.get(), path)))
        (self.rows if replay is None else replay.rows).extend(rows)

    def _staged_path(self) -> ScopePath | None:
        return self._staged_in.get(current_origin.get())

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


def recorded(f: Function, args: Sequence[Any]) -> TapeRecording:
    """Run ``f(*args)`` as `wb.record` does."""
    recorder = _Recorder(Scopes(sys._getframe()))
    try:
        result = recorder.run(f, args, "reverse")
    finally:
        recorder.scopes.loops.close()
    origins = [recorder.origin(value, 0) for value in result.values]
    found = staircases(f, args, recorder.tape, [each for each in origins if each is not None])
    inside: dict[Any, Variable] = {}
    rows = list(recorder.expanded(recorder.rows, inside))
    for number, row in enumerate(rows, 1):  # Rows of inner levels would leave gaps.
        row.name = f"v{number}"
    return TapeRecording(
        tape=recorder.tape,
        inputs=[each for each in recorder.tape.inputs if each.level == 0],
        rows=rows,
        uses=recorder.uses,
        results=[inside.get(each, each) for each in origins if each is not None],
        swept=has_gradient(result),
        staircases=found,
    )

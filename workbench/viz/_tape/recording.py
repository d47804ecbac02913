"""One run of the user's function: the outermost level's rows, and what `record` leaves out.

That is each row's operator and scopes, and the inside of each checkpointed part, as the backward
sweep computed it again.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.ad.reverse import Reverse
from workbench.core.call import Call
from workbench.core.config import Settings, settings
from workbench.core.op import Op
from workbench.core.source import Source, on_behalf_of
from workbench.core.values import Value, Values
from workbench.debugging.record import Recorder
from workbench.debugging.rows import Row, Tape, Variable
from workbench.transforms.calling import Function
from workbench.transforms.checkpoint import Checkpoint
from workbench.transforms.grad import is_scalar
from workbench.viz._tape.scopes import Path, Scope, Scopes


class Use(NamedTuple):
    """One application of an operator."""

    op: Op | Call
    #: One for each result.
    rows: list[Row]
    #: The positions of the operands that depend on the inputs.
    traced: tuple[int, ...]
    settings: Settings
    path: Path


@dataclass
class Recording:
    tape: Tape
    inputs: list[Variable]
    rows: list[Row]
    uses: dict[Row, Use]
    #: Those of the function's results that depend on the inputs.
    results: list[Variable]
    #: Whether the result is one number, so that there was a backward sweep.
    swept: bool

    @property
    def name(self) -> str:
        return self.tape.levels[0].function


@dataclass
class _Replay:
    """A checkpointed part, run again on a tape of its own."""

    call: Use
    rows: list[Row] = field(default_factory=list)
    #: What each of the call's results is on that tape, or None if it is not there.
    results: list[Any] = field(default_factory=list)


class _Recorder(Recorder):
    def __init__(self, scopes: Scopes) -> None:
        super().__init__()
        self.scopes = scopes
        self.rows: list[Row] = []
        self.uses: dict[Row, Use] = {}
        #: By the number of its level, and by the first row of its call.
        self._replays: dict[int, _Replay] = {}
        self._replay_of: dict[Row, _Replay] = {}
        # A staged operator is replayed on behalf of the very Source that it was staged with.
        self._staged_in: dict[int, tuple[Path, Source]] = {}

    def started(self, interpreter: Any) -> None:
        super().started(interpreter)
        interpreter.apply = self.scopes.loops.between(interpreter.apply)
        interpreter.apply_call = self.scopes.loops.between(interpreter.apply_call)
        if not self._levels[interpreter].number:
            self._stop_watching_at_sweep(interpreter)
        elif self.working and isinstance(interpreter, Reverse):
            self._note_if_replay(interpreter)

    def _stop_watching_at_sweep(self, interpreter: Any) -> None:
        sweep = interpreter.sweep

        def unwatched(*args: Any, **options: Any) -> Values:
            self.scopes.loops.close()
            return sweep(*args, **options)

        interpreter.sweep = unwatched

    def _note_if_replay(self, interpreter: Any) -> None:
        row, sweep = self.working[-1]
        call = self.uses.get(row)
        if sweep != "backward" or call is None or not isinstance(call.op, Checkpoint):
            return
        level, watched_sweep = self._levels[interpreter].number, interpreter.sweep
        replay = self._replays[level] = self._replay_of[call.rows[0]] = _Replay(call)

        def noting_results(seeds: Iterable[tuple[Value, Value]], **options: Any) -> Values:
            seeds = list(seeds)
            replay.results = [self.origin(result, level) for result, _ in seeds]
            return watched_sweep(seeds, **options)

        interpreter.sweep = noting_results

    def origin(self, value: Value, level: int) -> Variable | None:
        found = super().origin(value, level)
        if found is None and level in self._replays and hasattr(value, "place"):
            call = self._replays[level].call  # The inputs of a replay are its call's operands.
            return call.rows[0].parents[call.traced[value.place]]
        return found

    def noted(
        self, rows: list[Row], op: Op | Call, operands: Values, results: Values, interpreter: Any
    ) -> None:
        if not rows:
            return
        if interpreter.mode == "stage":
            if interpreter.owns(results[0]):
                node = results[0].node
                source = (node.operands[0] if isinstance(op, Call) else node).source
                self._staged_in.setdefault(id(source), (self._path(), source))
            return
        replay = self._replays.get(rows[0].level)
        if replay is None and rows[0].level:
            return
        if replay is None:
            path = self._path()
        else:  # Its operators belong where they first ran, if that is known to be inside it.
            outer, path = replay.call.path, self._staged_path() or ()
            path = path if path[: len(outer)] == outer else outer
        traced = tuple(i for i, operand in enumerate(operands) if interpreter.owns(operand))
        self.uses.update(dict.fromkeys(rows, Use(op, rows, traced, settings.get(), path)))
        (self.rows if replay is None else replay.rows).extend(rows)

    def _staged_path(self) -> Path | None:
        return self._staged_in.get(id(on_behalf_of.get()), (None,))[0]

    def _path(self) -> Path:
        if not self._sweeping:
            return self._staged_path() or self.scopes.here()
        inner = self._sweeping[0]
        path = (*self.scopes.here(), Scope(inner, "sweep", f"backward sweep of {inner.function}"))
        for row, sweep in self.working:
            if row.op == Checkpoint.name and sweep == "backward":
                path += (Scope(row, "sweep", "checkpointed, recomputed", row.source),)
        return path

    def opened(self, rows: list[Row], inside: dict[Any, Variable]) -> Iterator[Row]:
        """`rows`, with each checkpointed call's own in its place. `inside` gains its results."""
        for row in rows:
            made = self.uses[row].rows
            replay = self._replay_of.get(made[0])
            if replay is None or not replay.results or None in replay.results:
                row.parents = tuple(inside.get(parent, parent) for parent in row.parents)
                yield row
            elif row is made[0]:
                yield from self.opened(replay.rows, inside)
                for outer, inner in zip(made, replay.results, strict=True):
                    inside[outer] = inside.get(inner, inner)


def recorded(f: Function, args: Sequence[Any]) -> Recording:
    """Run ``f(*args)`` as `wb.record` does."""
    recorder = _Recorder(Scopes(sys._getframe()))
    try:
        result = recorder.run(f, args, "reverse")
    finally:
        recorder.scopes.loops.close()
    inside: dict[Any, Variable] = {}
    rows = list(recorder.opened(recorder.rows, inside))
    for number, row in enumerate(rows, 1):  # Rows of inner levels would leave gaps.
        row.name = f"v{number}"
    origins = [recorder.origin(value, 0) for value in result.values]
    return Recording(
        tape=recorder.tape,
        inputs=[each for each in recorder.tape.inputs if each.level == 0],
        rows=rows,
        uses=recorder.uses,
        results=[inside.get(each, each) for each in origins if each is not None],
        swept=is_scalar(result),
    )

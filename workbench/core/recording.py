"""`Recording`, the interpreter that stages a function while it computes it."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.core.call import Call
from workbench.core.interpreter import Interpreter, abstract_level, peek
from workbench.core.op import Op
from workbench.core.point_stage import PointStage
from workbench.core.stage import Stage, StageTracer
from workbench.core.values import Params, Value, Values, is_inexact


class _RecordedTracer(StageTracer):
    __slots__ = ("known",)

    def __init__(self, tracer: StageTracer, known: Value | Interpreter) -> None:
        super().__init__(tracer.interpreter, tracer.var)  # type: ignore[arg-type]
        #: Its numbers, or else the enclosing `jit` or `vmap` that makes it abstract.
        self.known = known

    def below(self) -> Value | None:
        return None if isinstance(self.known, Interpreter) else self.known

    def abstracted_by(self) -> Interpreter | None:
        return self.known if isinstance(self.known, Interpreter) else None


class Recording(PointStage):
    """Stages a function and also computes it, so that Python's `if` still works.

    It computes on plain arrays, so enclosing interpreters see nothing until the graph is replayed.
    Masks, indices and other results without a derivative become constants, so the graph is right
    only at the inputs where it was recorded.
    """

    is_abstract = repeats = False

    def input(self, like: Value) -> StageTracer:
        return _RecordedTracer(super().input(like), abstract_level(like) or peek(like))

    _tracer = Stage._tracer  # It wraps each tracer again, so their ends tell nothing.

    def known(self, results: Values) -> Values | None:
        """The numbers of some of its tracers, if all are known."""
        numbers = [x.below() for x in results]
        return None if any(x is None for x in numbers) else numbers

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        if abstract := _first_abstract_level(operands):
            return _RecordedTracer(super().apply(op, operands, params), abstract)
        known = op(*map(peek, operands), **params)
        if op.derivative is None or not is_inexact(known):
            return known
        return _RecordedTracer(super().apply(op, operands, params), known)

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        is_repeated = self.repeated_by is not None and not call.is_pure
        if abstract := _first_abstract_level(operands) or (is_repeated and self.repeated_by):
            return [
                _RecordedTracer(x, abstract) if type(x) is StageTracer and self.owns(x) else x
                for x in super().apply_call(call, operands)
            ]
        if not call.is_pure and (split := call.split()):
            recorded = split.recorder(*map(peek, operands))
            call, operands = split.replayer, split.with_record(operands, recorded)
        # The numbers are known, so the call's Python need not be staged, and may branch.
        results = call(*map(peek, operands))
        call.check_results(results, self)
        call.remember_results(results)
        return [
            _RecordedTracer(tracer, abstract_level(x) or peek(x)) if is_inexact(x) else x
            for tracer, x in zip(self._append_call(call, operands, results), results, strict=True)
        ]


def _first_abstract_level(operands: Iterable[Value]) -> Interpreter | None:
    return next(filter(None, map(abstract_level, operands)), None)

"""Batching, as in `vmap`: each tracer stands for many examples, which lie along a leading axis.

The function sees the shape of one example. Each operator's `batch` rule does the work of all the
examples in one call.
"""

from __future__ import annotations

from collections.abc import Sequence

from workbench.core.call import Call
from workbench.core.errors import ConcreteValueError, WorkbenchError
from workbench.core.interpreter import Interpreter, Tracer
from workbench.core.op import Op
from workbench.core.values import Params, Value, Values
from workbench.ops.shape import broadcast


class BatchTracer(Tracer):
    __slots__ = ("examples",)
    parts = ("examples",)

    def __init__(self, interpreter: Batch, examples: Value) -> None:
        self.interpreter, self.examples = interpreter, examples
        self.shape, self.dtype = examples.shape[1:], examples.dtype

    def below(self) -> Value:
        return self.examples


class Batch(Interpreter):
    mode = "batch"
    is_abstract = True

    def __init__(self, name: str, function: object, size: int, repeats: bool = False) -> None:
        """It `repeats` if it maps the user's function, and not just a derivative's tangents."""
        super().__init__(name, function)
        self.size, self.repeats = size, repeats

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        op.infer(*operands, **params)  # Shapes must fit for one example, not just for the batch.
        batched = [self.owns(operand) for operand in operands]
        return BatchTracer(self, op.batch(batched, *map(self.unwrap, operands), **params))

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        batched = [self.owns(operand) for operand in operands]
        results, flags = call.batch(self.size, batched, [self.unwrap(x) for x in operands])
        call.check_results(results, self)
        return self.wrap(results, flags)

    def wrap(self, values: Values, batched: Sequence[bool]) -> list[Value]:
        return [
            BatchTracer(self, x) if flag else x for x, flag in zip(values, batched, strict=True)
        ]

    def unwrap(self, value: Value) -> Value:
        """A value with its batch axis in front, if it has one."""
        return value.examples if self.owns(value) else value

    def examples(self, value: Value) -> Value:
        """A value with its batch axis in front, even if it is the same for all examples."""
        return value.examples if self.owns(value) else broadcast(value, (self.size, *value.shape))

    def unknown(self, need: str) -> WorkbenchError:
        return ConcreteValueError(
            f"{need} needs one value, but inside {self.name} there is one for each example.",
            "Choose with np.where(condition, a, b) or wb.cond. If the value is an argument that "
            "is the same for all, give None for it in in_axes or wrap it in wb.Const.",
        )

"""Maps a call over a batch with a loop, where each example may take its own way through it.

`cond` and `while_loop` otherwise run all examples together, and discard what some do not need. A
callback must not run for those.
"""

from __future__ import annotations

from workbench.ad import flat
from workbench.core.call import Call
from workbench.core.flags import Flags, chosen, cut, negated
from workbench.core.values import Spec, Values
from workbench.transforms.scan import Scan


def one_by_one(call: Call, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
    """Do the work of `Call.batch` by a scan over the examples."""
    rows, shared = chosen(operands, batched), chosen(operands, negated(batched))

    def example(xs: Values) -> Values:
        own, common = map(iter, cut(xs, len(rows)))
        return call(*[next(own if flag else common) for flag in batched])

    body = flat.stage(call.name, example, [*(Spec(x.shape[1:], x.dtype) for x in rows), *shared])
    results = Scan(body, carried=0, sequences=len(rows), length=size)(*rows, *shared)
    return results, [True] * len(results)

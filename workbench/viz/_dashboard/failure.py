"""Explains why a run failed, and for a NaN or an inf, which operator produced it."""

from __future__ import annotations

from typing import Any, NamedTuple

from workbench.compiler.devices import off_gpu
from workbench.debugging.explain_nan import NanReport, explain_nan
from workbench.debugging.rows import brief
from workbench.optim.slots import FlatParameters
from workbench.training.batch_data import for_compiling, with_traceable_floats
from workbench.training.finite import NonFiniteLossError
from workbench.training.objective import Layout
from workbench.training.train_state import copied

_LONGEST = 2000


class Problem(NamedTuple):
    """Something that went wrong. `what`, `origin` and `code` are the same on every machine."""

    what: str
    origin: str = ""
    #: The user's line: where it is, what it says, and what its operator was given.
    location: str = ""
    code: str = ""
    operands: str = ""
    advice: str = ""

    def lines(self) -> list[str]:
        """Its lines in the view's text and figure."""
        return [line for line in (self.what, self.origin, self.code and f"  {self.code}") if line]


def _find_nan(error: NonFiniteLossError, objective: Any) -> NanReport | None:
    """Run the failed step again, eagerly, under `explain_nan`."""
    state, data = error.state, with_traceable_floats(off_gpu(error.data))
    if error.run.record.backend.compile:
        data, _ = for_compiling(data)
    flat = FlatParameters(state.optimizer_state, state.parameters)
    layout = Layout.of(flat)
    fixed = flat.fixed()

    def loss(ps: list[Any]) -> Any:
        trained = [[value] * len(places) for value, places in zip(ps, layout.places, strict=True)]
        return objective(state.model, layout.tree(trained, fixed), copied(state.states), data)[0]

    return explain_nan(loss, flat.values)


def explain_failure(error: BaseException, objective: Any) -> Problem:
    first, _, rest = str(error)[:_LONGEST].partition("\n")
    plain = Problem(f"{type(error).__name__}: {first}", advice=rest)
    if not isinstance(error, NonFiniteLossError):
        return plain
    try:
        found = _find_nan(error, objective)
    except Exception:  # Such as an objective that only its own backend can differentiate.
        return plain
    if found is None:
        return plain
    if found.op == "input":
        return plain._replace(
            origin="No operator produced it: it was in the batch, the states or the parameters."
        )
    return Problem(
        plain.what,
        f"It arose at {found.op}, in the {found.sweep} sweep.",
        str(found.source or ""),
        found.source.text if found.source else "",
        f"{found.op}({', '.join(map(brief, found.inputs))})" if found.inputs else "",
        f"{found.fix}\nThe step was not taken. The error's .state is the last good TrainState, and "
        "its .data is the batch.",
    )

"""Forward mode over a recording: its operators again, under the engine's forward interpreter.

The user's function is not called a second time, where a random draw or a closure might differ.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ad.edge_cases.forward import forward_mode
from workbench.core.call import Call
from workbench.core.config import settings
from workbench.core.source import on_behalf_of
from workbench.debugging.rows import Variable
from workbench.viz._tape.recording import Recording


def tangents(recording: Recording, seeded: int) -> dict[Variable, Any]:
    """The tangent of each variable that has one, from ones for one input and zeros for the rest."""
    level, inputs = forward_mode("tape", recording.name), recording.inputs
    seeds = [np.full_like(each.value, place == seeded)[()] for place, each in enumerate(inputs)]
    known: dict[Any, Any] = dict(
        zip(inputs, level.seeded([each.value for each in inputs], seeds, True), strict=True)
    )

    def replay() -> None:
        for row in recording.rows:
            use = recording.uses[row]
            if row is not use.rows[0]:
                continue
            settings.set(use.settings)
            on_behalf_of.set(row.source)
            operands = list(row.inputs)
            for i in use.traced:
                operands[i] = known[row.parents[i]]
            results = use.op(*operands, **row._params)
            known.update(
                zip(use.rows, results if isinstance(use.op, Call) else [results], strict=True)
            )

    with np.errstate(all="ignore"):
        level.run(replay)
    return {
        each: np.asarray(level.tangent(value))[()]
        for each, value in known.items()
        if level.owns(value)
    }

"""The train step: gradient, update and check as one function of flat lists.

A `Stepper` takes a TrainState apart once. Between steps only a `Carry` changes hands, so a loop
does not pay for taking trees apart and building them again.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.calling import Function
from workbench.compiler.jit import jit
from workbench.core.interpreter import inside_transform
from workbench.core.trees import Tree, flatten
from workbench.derivatives.backends import Backend
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array
from workbench.optim.rules import Apply, Moments, Rule
from workbench.optim.slots import Pairing, Slot
from workbench.optim.updates import moved, same_kind
from workbench.training.finite import diagnose, screen
from workbench.training.objective import Layout, call_compiled, gradient_function
from workbench.training.train_state import TrainState


class Carry(NamedTuple):
    """What a step changes."""

    values: list[Array]
    moments: list[Moments]
    states: Tree
    #: The number of steps since the stepper's TrainState.
    done: int


class Outcome(NamedTuple):
    """A step that has been computed, but not yet committed."""

    carry: Carry
    gradients: list[list[Array]]
    loss: Array
    stats: Tree
    #: What is not finite and the likely fix, or None if the step is good.
    fault: tuple[str, str] | None


def _step_function(gradient: Function, applies: Sequence[Apply]) -> Function:
    def step(
        values: list[Array],
        moments: list[Moments],
        fixed: list[Any],
        st: Tree,
        coefficients: Array,
        data: Any,
    ) -> tuple[Any, ...]:
        gradients, loss, st, stats = gradient(values, fixed, st, data)
        dtypes = [unbox(value).dtype for value in values]
        tables = {dtype: coefficients.astype(dtype) for dtype in dict.fromkeys(dtypes)}
        with np.errstate(all="ignore"):  # What is not finite is reported, with its path.
            results = [
                moved(apply, list(tables[dtypes[i]][i]), moments[i], values[i], gradients[i])
                for i, apply in enumerate(applies)
            ]
            values = [value for value, _ in results]
            total = screen([loss, *itertools.chain(*gradients), *values])
        return values, [after for _, after in results], st, gradients, loss, stats, total

    step.__name__ = step.__qualname__ = f"train_step({gradient.__name__})"
    return step


def _python_numbers_kept(new: Tree, old: Tree) -> Tree:
    """A plan gives NumPy's numbers for Python's, and the next call would be traced anew."""
    (after, structure), (before, earlier) = flatten(new), flatten(old)
    if structure != earlier:
        return new
    return structure.unflatten(
        a.item() if (type(a), type(b)) in ((np.int64, int), (np.float64, float)) else a
        for a, b in zip(after, before, strict=True)
    )


class Stepper:
    """Makes steps from one TrainState on, with one objective and one backend."""

    def __init__(
        self, backend: Backend, objective: Function, ts: TrainState, for_a_loop: bool = False
    ) -> None:
        self.backend, self.objective, self.ts = backend, objective, ts
        self.pairing = pairing = Pairing(ts.optimizer_state, ts.parameters)
        self.layout = layout = Layout.of(pairing)
        self.start = Carry(pairing.values, [slot.moments for slot in pairing.slots], ts.states, 0)
        self._fixed = [pairing.leaves[place] for place in layout.fixed]
        self._plain_states = not {int, float}.isdisjoint(map(type, flatten(ts.states)[0]))
        self._numbers = [i for i, value in enumerate(pairing.values) if not np.ndim(value)]

        # Most parameters share their rule and count, and so their coefficients.
        groups: dict[Any, int] = {}
        self._groups: list[tuple[Rule, Any]] = []
        self._rows = np.empty(len(pairing.slots), np.intp)
        for i, slot in enumerate(pairing.slots):
            key = id(slot.rule), slot.count if type(slot.count) is int else (id(slot.count),)
            if key not in groups:
                groups[key] = len(groups)
                self._groups.append((slot.rule, slot.count))
            self._rows[i] = groups[key]

        applies = tuple(slot.rule._apply for slot in pairing.slots)

        def plain() -> Function:
            return _step_function(gradient_function(backend, objective, ts.model, layout), applies)

        self._traced = inside_transform()
        self._compiled = backend.compile
        if self._compiled:
            self._step = ts._plans.get(
                "step",
                objective,
                ts.model,
                (backend, layout, applies),
                lambda: jit(plain(), device=backend.device),
                for_a_loop,
            )
        else:
            self._step = plain()

    def _coefficients(self, done: int) -> Array:
        """A row for each parameter. Schedules run here, in Python, so they may branch."""
        rows = [rule._coefficients(count + done) for rule, count in self._groups]
        if len(rows) != 1:
            width = max(map(len, rows), default=0)
            rows = [(*row, *[0.0] * (width - len(row))) for row in rows] or [()]
        table = np.stack([np.stack(row) for row in rows]) if self._traced else np.array(rows)
        return table.take(self._rows, 0)

    def advance(self, carry: Carry, data: Any) -> Outcome:
        """Compute the step that follows `carry`, and change nothing."""
        values, moments, states, done = carry
        args = values, moments, self._fixed, states, self._coefficients(done), data
        results = call_compiled(self._step, *args) if self._compiled else self._step(*args)
        new, moments, states, gradients, loss, stats, total = results
        for i in self._numbers:
            new[i] = same_kind(new[i], values[i])
        if self._plain_states and self._compiled:
            states = _python_numbers_kept(states, carry.states)
        fault = None
        if self._traced or not math.isfinite(total):
            fault = diagnose(loss, self.layout.tree(gradients), self.pairing.parameters(new))
        return Outcome(Carry(new, moments, states, done + 1), gradients, loss, stats, fault)

    def state(self, carry: Carry) -> TrainState:
        """The TrainState that `carry` stands for. It shares the carry's arrays."""
        slots = [
            Slot(slot.rule, slot.count + carry.done, moments, slot.tie)
            for slot, moments in zip(self.pairing.slots, carry.moments, strict=True)
        ]
        return self.ts._with(
            parameters=self.pairing.parameters(carry.values),
            states=carry.states,
            optimizer_state=self.pairing.state(slots),
            step=self.ts.step + carry.done,
        )

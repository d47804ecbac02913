"""The train step: gradient, update and check as one function of flat lists.

A `Stepper` flattens a TrainState once. Each step maps a `Carry` of flat lists to the next, so a
loop does not pay for flattening trees and building them again.

Each parameter has a `Slot` of the optimiser's state, with its rule and the rule's arrays, the
moments. A rule is split into a `Recipe`, which is traced, and numbers such as the learning rate.
Those enter the step as a table, so that changing them needs no new trace.

The lists have an entry for each unit of the `Packing`, which in a small tree is each parameter.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.devices import numbers_off_gpu, to_device
from workbench.core.interpreter import inside_transform
from workbench.core.trees import Tree, flatten
from workbench.derivatives.backends import Backend
from workbench.numpy._traced import Array
from workbench.optim.applying import ParameterUpdate, Recipe, guarded, same_kind
from workbench.optim.calling import Moments
from workbench.optim.slots import FlatParameters, Slot
from workbench.training.finite import (
    arrays_to_check,
    changed_states,
    diagnose,
    diagnose_states,
    floats_in,
)
from workbench.training.objective import (
    Layout,
    backend_gradients,
    call_on_batch,
    gradient_function,
    plain_loss,
)
from workbench.training.packing import MANY, Packing
from workbench.training.train_state import TrainState
from workbench.transforms.calling import Function
from workbench.transforms.states import StateCell, StateChanges


class Carry(NamedTuple):
    """What a step changes."""

    values: list[Array]
    moments: list[Moments]
    states: Tree
    #: The number of steps since the stepper's TrainState.
    done: int


class StepResult(NamedTuple):
    """A step that has been computed, but not yet committed."""

    carry: Carry
    gradients: list[list[Array]]
    loss: Array
    stats: Tree
    #: What is not finite and the likely fix, or None if the step is good.
    problem: tuple[str, str] | None
    #: The new states of the StatefulLayers that the objective called. None is stored yet.
    cells: Sequence[tuple[StateCell, Tree]] = ()


def _step_function(
    gradient: Function, packing: Packing, recipes: dict[int, Recipe], rows: list[int]
) -> Function:
    """The step for the units in `recipes`, which are not frozen. It returns only those.

    `rows` has the row of each in the table of numbers.
    """
    run = guarded(recipes.values())

    def step(
        values: list[Array],
        moments: list[Moments],
        fixed: list[Any],
        st: Tree,
        numbers: Array,
        data: Any,
    ) -> tuple[Any, ...]:
        before = floats_in(st)
        gradients, loss, st, stats = gradient(packing.unpacked(values), fixed, st, data)
        gradients = packing.packed_tuples(gradients)
        table = {row: list(numbers[row]) for row in dict.fromkeys(rows)}
        with np.errstate(all="ignore"):  # What is not finite is reported, with its path.
            results = run(
                [
                    ParameterUpdate(recipe, table[row], moments[i], values[i], gradients[i])
                    for row, (i, recipe) in zip(rows, recipes.items(), strict=True)
                ]
            )
            checked = [loss]
            for (i, recipe), result in zip(recipes.items(), results, strict=True):
                checked += arrays_to_check(recipe, gradients[i], *result)
            checked += changed_states(before, floats_in(st)).values() if before else ()
            # It is finite only if they all are. It can also overflow, so `diagnose` checks again.
            total = sum(map(np.sum, checked))
            total = total.real + total.imag if np.iscomplexobj(total) else total
        values = [value for value, _ in results]
        return values, [after for _, after in results], st, gradients, loss, stats, total

    step.__name__ = step.__qualname__ = f"train_step({gradient.__name__})"
    return step


def given_gradients(values: list[Array], fixed: list[Any], st: Tree, given: Any) -> tuple[Any, ...]:
    """The gradient function of a step that gets ``(gradients, loss)`` in place of its data."""
    return *given, None, None


_PYTHON_NUMBERS = ((np.int64, int), (np.float64, float), (np.complex128, complex))


def _python_numbers_kept(new: Tree, old: Tree) -> Tree:
    """Turn NumPy scalars back into the Python numbers that they were, to avoid a new trace."""
    (after, structure), (before, earlier) = flatten(new), flatten(old)
    if structure != earlier:
        return new
    return structure.unflatten(
        a.item() if (type(a), type(b)) in _PYTHON_NUMBERS else a
        for a, b in zip(after, before, strict=True)
    )


def _grouped(slots: Sequence[Slot]) -> tuple[list[Slot], list[int]]:
    """One slot for each different rule and count, and which of those each slot is like."""
    groups: list[Slot] = []
    rules: dict[int, Any] = {}
    found: dict[Any, int] = {}
    rows = []
    for slot in slots:
        # By value, since a state that was loaded has an equal rule of its own in each slot.
        if id(slot.rule) not in rules:
            leaves, structure = flatten(slot.rule)
            rules[id(slot.rule)] = structure, *map(_identity, leaves)
        numbers = slot.count, slot.frozen, *(n for tally in slot.tallies for n in tally)
        key = rules[id(slot.rule)], *map(_identity, numbers)
        rows.append(found.setdefault(key, len(groups)))
        if rows[-1] == len(groups):
            groups.append(slot)
    return groups, rows


def _identity(leaf: Any) -> Any:
    return leaf if isinstance(leaf, int | float | np.generic) else (id(leaf),)


class Stepper:
    """Computes the steps that follow one TrainState, with one objective and one backend."""

    def __init__(
        self, backend: Backend, objective: Function, ts: TrainState, is_reused: bool = False
    ) -> None:
        self.backend, self.objective, self.ts = backend, objective, ts
        self.flat = flat = FlatParameters(ts.optimizer_state, ts.parameters)
        self.layout = layout = Layout.of(flat)
        self._traced = inside_transform()
        # Most parameters share their rule and count, and so their numbers.
        groups, group_of = _grouped(flat.slots)
        of_groups = [() if group.is_frozen else group.recipe() for group in groups]
        is_large = len(flat.slots) >= MANY and not self._traced
        self._packing = packing = (
            Packing.of(flat, group_of, of_groups)
            if is_large and backend.device == "cpu"
            else Packing(tuple(range(len(flat.slots))))
        )
        values = packing.packed(flat.values)
        self.start = Carry(
            values, packing.packed_tuples([x.moments for x in flat.slots]), ts.states, 0
        )
        self._fixed = flat.fixed()
        if backend.device == "cuda" and not inside_transform():
            # What a step does not return, such as a frozen array, would be copied on each call.
            self.start, self._fixed = to_device((self.start, self._fixed), backend.device)
        self._has_python_numbers = not {int, float}.isdisjoint(map(type, flatten(ts.states)[0]))
        self._scalars = [i for i, value in enumerate(values) if not np.ndim(value)]

        units = enumerate(group_of[first] for first in packing.firsts)
        unfrozen = {unit: group for unit, group in units if of_groups[group]}
        recipes = {unit: of_groups[group] for unit, group in unfrozen.items()}
        row_of = {group: row for row, group in enumerate(dict.fromkeys(unfrozen.values()))}
        self._unfrozen, self._groups = list(unfrozen), [groups[group] for group in row_of]
        rows = [row_of[group] for group in unfrozen.values()]
        if backend.device == "cpu" and not is_large:
            # With a row for each parameter, one plan serves however the settings of parts differ.
            self._group_of_row, rows = np.array(rows, np.intp), list(range(len(rows)))
        else:
            # Each row costs operators, and on a GPU kernel launches, so a group shares one.
            self._group_of_row = np.arange(len(self._groups))

        self._uses_backend = backend._takes_over_training

        def make(objective: Function) -> Function:
            if self._uses_backend:
                return _step_function(given_gradients, packing, recipes, rows)
            gradient = gradient_function(backend, objective, ts.model, layout)
            return _step_function(gradient, packing, recipes, rows)

        key = layout, packing, recipes, rows
        self.step = ts._cache.get("step", backend, objective, ts.model, key, make, is_reused)

    def _numbers(self, done: int) -> Array:
        """The table of settings and counts. Schedules run here, in Python, so they may branch."""
        rows = [group.numbers(done) for group in self._groups]
        if len(rows) != 1:
            width = max(map(len, rows), default=0)
            rows = [row + [0.0] * (width - len(row)) for row in rows] or [[0.0]]
        table = np.stack([np.stack(row) for row in rows]) if self._traced else np.array(rows)
        return table.take(self._group_of_row, 0)

    def arguments(self, carry: Carry) -> tuple[Any, ...]:
        """Those of `step`, but for the batch."""
        return carry.values, carry.moments, self._fixed, carry.states, self._numbers(carry.done)

    def argument_names(self) -> dict[str, str]:
        """What the user calls the arrays that `step` takes in lists, as in ``ps['weight']``."""
        flat, packing = self.flat, self._packing
        paths = [flat.name(flat.places[i][0], "") for i in packing.single]
        paths += [f"_joined[{i}]" for i in range(len(packing.packs))]
        names = {f"fixed[{i}]": flat.name(place) for i, place in enumerate(self.layout.fixed)}
        for i, (path, moments) in enumerate(zip(paths, self.start.moments, strict=True)):
            names[f"values[{i}]"] = f"ps{path}"
            names |= {f"moments[{i}][{k}]": f"moment{k + 1}{path}" for k in range(len(moments))}
        return names | {"numbers": "settings"}

    def _merged(self, every: list[Any], of_unfrozen: list[Any]) -> list[Any]:
        """`every` has an entry for each unit. Give it with new ones for the unfrozen."""
        every = list(every)
        for i, entry in zip(self._unfrozen, of_unfrozen, strict=True):
            every[i] = entry
        return every

    def _with_backends_gradients(self, carry: Carry, data: Any) -> tuple[Any, ...]:
        """The results of a step whose gradients the backend computes. Only the update is ours."""
        gradients, loss, states, stats = backend_gradients(
            self.backend, self.objective, data, self.state(carry), self.flat
        )
        results = self.step(
            carry.values, carry.moments, [], None, self._numbers(carry.done), (gradients, loss)
        )
        new, moments, _, packed, *_, total = numbers_off_gpu(results)
        gradients = packed if self._packing.packs else gradients
        return new, moments, states, gradients, loss, stats, total

    def _plain_loss(self, carry: Carry, data: Any) -> Array:
        ps = self.flat.parameters(self.values(carry.values))
        return plain_loss(self.objective, self.ts.model, ps, carry.states, data)

    def advance(self, carry: Carry, data: Any) -> StepResult:
        """Compute the step that follows `carry`, and change nothing."""
        if self.backend.compile and not self._uses_backend:
            return self._advance(carry, data)  # jit refuses to change a captured layer.
        changes = StateChanges()  # It notes the new states, which are then rolled back.
        with StateChanges().undone(), changes.logged():
            result = self._advance(carry, data)
            cells = [(cell, cell.tree) for cell in changes.before]
        problem = result.problem
        for cell, states in cells:
            problem = problem or diagnose_states(cell.tree, states, " of a StatefulLayer")
        return result._replace(problem=problem, cells=cells)

    def _advance(self, carry: Carry, data: Any) -> StepResult:
        values, _, _, done = carry
        if self._uses_backend:
            results = self._with_backends_gradients(carry, data)
        else:
            loss_of = functools.partial(self._plain_loss, carry)
            results = call_on_batch(self.backend, self.step, self.arguments(carry), data, loss_of)
        new, moments, states, gradients, loss, stats, total = results
        if len(new) < len(values):
            new, moments = self._merged(values, new), self._merged(carry.moments, moments)
        for i in self._scalars:
            new[i] = same_kind(new[i], values[i])
        if self._has_python_numbers and self.backend.compile:
            states = _python_numbers_kept(states, carry.states)
        problem, needs_check = None, self._traced or not math.isfinite(total)
        if needs_check:
            unpacked = self._packing.unpacked_tuples
            problem = diagnose(
                loss, self.flat, unpacked(gradients), self.values(new), unpacked(moments)
            )
        if needs_check or self._uses_backend:
            problem = problem or diagnose_states(carry.states, states)
        return StepResult(Carry(new, moments, states, done + 1), gradients, loss, stats, problem)

    def values(self, units: list[Array]) -> list[Array]:
        """Each parameter, from the `values` of a carry. One that no step changed is the old one."""
        values = self._packing.unpacked(units)
        for unit, pack in enumerate(self._packing.packs, len(self._packing.single)):
            for member in pack.members if units[unit] is self.start.values[unit] else ():
                values[member.number] = self.flat.values[member.number]
        return values

    def gradient_tree(self, gradients: list[list[Array]]) -> Tree:
        """The `gradients` of a step, in the structure of the parameters."""
        return self.layout.tree(self._packing.unpacked_tuples(gradients))

    def slots(self, carry: Carry) -> list[Slot]:
        """Each parameter's slot, as of `carry`."""
        pairs = zip(self.flat.slots, self._packing.unpacked_tuples(carry.moments), strict=True)
        return [slot.after(carry.done, moments) for slot, moments in pairs]

    def state(self, carry: Carry) -> TrainState:
        """The TrainState that `carry` stands for. It may share the carry's arrays."""
        return self.ts._with(
            parameters=self.flat.parameters(self.values(carry.values)),
            states=carry.states,
            optimizer_state=self.flat.state(self.slots(carry)),
            step=self.ts.step + carry.done,
        )

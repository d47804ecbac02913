"""Measures a run's gradient norms, update sizes and learning rate, and summarises its state."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.devices import off_gpu
from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Structure, Tree, flatten
from workbench.optim.slots import Slot
from workbench.training.train_state import TrainState
from workbench.viz._dashboard.curve import Curve
from workbench.viz._dashboard.layers import MOST_LAYERS, LayerGroups, is_floating
from workbench.viz._dashboard.timing import Throttle

_MOST_BUCKETS = 160
_MOST_LINES = 60


class _CachedRepr(str):
    """Replaces a model in a TrainState's repr. Its own is slow, since it sets up each layer."""

    def __repr__(self) -> str:
        return str(self)


class _ParameterCopy(NamedTuple):
    """The parameters from one call of `log`, kept to measure the update at the next."""

    step: int
    updates: int
    leaves: list[Any]
    structure: Structure


def _slots(state: TrainState) -> list[Slot]:
    leaves, _ = flatten(state.optimizer_state, lambda node: type(node) is Slot)
    return [slot for slot in leaves if slot is not None]


def _learning_rates(slots: list[Slot], back: int = 0) -> list[float]:
    """The learning rates of the next update, or of one `back` before it, in rising order."""
    distinct = {(id(slot.rule), int(slot.count)): slot for slot in slots if not slot.is_frozen}
    try:
        rates = {slot.learning_rate(back) for slot in distinct.values()}
    except Exception:  # A schedule may end at the last step, and the run must not fail for that.
        return []
    return sorted(float(rate) for rate in rates if rate is not None)


def _nonfinite(norms: Mapping[str, float]) -> list[str]:
    return [name for name, norm in norms.items() if not math.isfinite(norm)]


def _gradient_tree(grads: Tree) -> Tree:
    grads = getattr(grads, "dval", grads)
    if isinstance(grads, Mapping) and not isinstance(grads, dict):  # wb.Grads
        return list(grads.values())
    return grads


def gradient_leaves(grads: Tree) -> tuple[list[Any], Structure]:
    """Flatten the `grads` of `Dashboard.log`."""
    leaves, structure = flatten(grads := _gradient_tree(grads))
    if not any(map(is_floating, leaves)):
        raise ArgumentTypeError(
            f"log found no floating-point array in grads, which is a {type(grads).__name__}.",
            "Give the tree that wb.grad or wb.single_train_step returned, and log outside the "
            "function that is differentiated.",
        )
    return leaves, structure


class Diagnostics:
    """The diagnostics of one run. They read all its arrays, so only some steps are measured."""

    def __init__(self) -> None:
        self.gradient_norms: dict[str, Curve] = {}
        self.update_sizes: dict[str, Curve] = {}
        self.rate_curve: Curve | None = None
        #: The learning rates of the next update, and the TrainState as it prints.
        self.rates: list[float] = []
        self.summary = ""
        #: The first step at which a gradient was found not to be finite, and in which layers.
        self.nonfinite_gradients: tuple[int, list[str]] | None = None
        self._has_seen_nonfinite = False
        #: The step and the `grads` of the last call of `Dashboard.log` that had them.
        self.last_gradients: tuple[int, Tree] | None = None
        self._gradient_throttle, self._state_throttle = Throttle(), Throttle()
        self._model: Any = None
        self._model_repr: _CachedRepr | None = None
        self._layers: LayerGroups | None = None
        self._copy: _ParameterCopy | None = None
        self._new_state: TrainState | None = None

    def set_state(self, state: TrainState) -> None:
        """Note the newest state. It is not read until a message needs it."""
        self._new_state = state
        if state.model is not self._model:
            self._model, self._model_repr = state.model, None

    def update_summary(self) -> None:
        if (state := self._new_state) is not None:
            self._new_state = None
            self._model_repr = self._model_repr or _CachedRepr(repr(state.model))
            lines = repr(state._with(model=self._model_repr)).splitlines()
            if len(lines) > _MOST_LINES:
                left_out = len(lines) - _MOST_LINES + 1
                lines[_MOST_LINES - 10 : -9] = [f"      … {left_out} more lines"]
            self.summary = "\n".join(line[:200] for line in lines)
            self.rates = _learning_rates(_slots(state)) or self.rates

    def add_update(self, step: int, slots: list[Slot], trees: tuple[Tree, Tree, Tree]) -> None:
        """Measure one step of `fit`, from its parameters before and after, and its gradients."""
        (before, _), (after, _), (grads, structure) = map(flatten, trees)
        layers = self._layers_of(grads, structure)
        _extend(self.gradient_norms, step, layers.norms(grads))
        _extend(self.update_sizes, step, layers.norms(after, before))
        self._add_rate(step, slots)

    def add_adjustment(self, step: int, slots: list[Slot]) -> None:
        """Show a new learning rate as a jump at its step, not as a slope between two samples."""
        if (curve := self.rate_curve) and curve.last_step < step - 1:
            curve.add(step - 1, curve.latest)
        self._add_rate(step, slots)

    def can_skip(self, step: int, now: float, has_state: bool, has_grads: bool) -> bool:
        """Whether there is nothing to measure in this call of `Dashboard.log`."""
        if has_state and (self._copy is not None or self._state_throttle.is_due(step, now)):
            return False
        return not (has_grads and self._gradient_throttle.is_due(step, now))

    def _is_first_nonfinite(self, values: Mapping[str, float]) -> bool:
        return not (self._has_seen_nonfinite or all(map(math.isfinite, values.values())))

    def wants_gradients(self, step: int, values: Mapping[str, float], now: float) -> bool:
        """Whether to measure the gradients that come with these values in `Dashboard.log`."""
        return self._is_first_nonfinite(values) or self._gradient_throttle.is_due(step, now)

    def add_gradients(
        self, step: int, values: Mapping[str, float], leaves: list[Any], structure: Structure
    ) -> None:
        with self._gradient_throttle.measuring(step):
            norms = self._layers_of(leaves, structure).norms(leaves)
            _extend(self.gradient_norms, step, norms)
        self._has_seen_nonfinite |= self._is_first_nonfinite(values)
        if self.nonfinite_gradients is None and (names := _nonfinite(norms)):
            self.nonfinite_gradients = self._nonfinite_before(leaves, structure) or (step, names)

    def _nonfinite_before(
        self, leaves: list[Any], structure: Structure
    ) -> tuple[int, list[str]] | None:
        """The same for the call before. A bad gradient shows in the loss only at the next step."""
        if self.last_gradients is None:
            return None
        step, grads = self.last_gradients
        earlier, earlier_structure = flatten(_gradient_tree(grads))
        if earlier_structure != structure:
            return None
        # Gradients that are written in place now hold those of the later step.
        if all(a is b for a, b in zip(earlier, leaves, strict=True)) or any(
            isinstance(a, np.ndarray) and np.may_share_memory(a, b)
            for a, b in zip(earlier, leaves, strict=True)
        ):
            return None
        names = _nonfinite(self._layers_of(earlier, structure).norms(earlier))
        return (step, names) if names else None

    def add_state(self, step: int, state: TrainState, now: float) -> None:
        """Take a state from `Dashboard.log`. An update's size is the distance between two."""
        self.set_state(state)
        copy, is_due = self._copy, self._state_throttle.is_due(step, now)
        if not (is_due or copy) or (copy and step <= copy.step):
            return
        with self._state_throttle.measuring(step):
            leaves, structure = flatten(state.parameters)
            shapes = list(map(np.shape, leaves))
            if copy and (structure, shapes) == (copy.structure, list(map(np.shape, copy.leaves))):
                updates = max(int(state.step) - copy.updates, 0) or step - copy.step
                norms = self._layers_of(leaves, structure).norms(leaves, copy.leaves)
                _extend(self.update_sizes, step, {name: norms[name] / updates for name in norms})
            self._add_rate(step, _slots(state))
            self._copy = None
            if is_due:  # The next step may write into these very arrays.
                kept = [x.copy() if isinstance(x, np.ndarray) else off_gpu(x) for x in leaves]
                self._copy = _ParameterCopy(step, int(state.step), kept, structure)

    def _layers_of(self, leaves: list[Any], structure: Structure) -> LayerGroups:
        if self._layers is None or self._layers.structure != structure:
            self._layers = LayerGroups(leaves, structure, self._model)
        return self._layers

    def _add_rate(self, step: int, slots: list[Slot]) -> None:
        if rates := _learning_rates(slots, back=1):
            self.rate_curve = self.rate_curve or Curve(step, _MOST_BUCKETS)
            self.rate_curve.add(step, rates[-1])


def _extend(curves: dict[str, Curve], step: int, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        if name not in curves and len(curves) < MOST_LAYERS:
            curves[name] = Curve(step, _MOST_BUCKETS)
        if name in curves:
            curves[name].add(step, value)

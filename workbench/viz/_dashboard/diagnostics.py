"""What is measured inside a run: its gradients, its updates, its learning rate and its state."""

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
from workbench.viz._dashboard.layers import MOST_LAYERS, Layers, is_floating
from workbench.viz._dashboard.timing import Throttle

_MOST_BUCKETS = 160
_MOST_LINES = 60


class _Written(str):
    """Stands in for a model, whose own repr is slow: it sets up each layer to count its numbers."""

    def __repr__(self) -> str:
        return str(self)


class _Copy(NamedTuple):
    """The parameters of a loop written by hand, kept until it logs the next ones."""

    step: int
    updates: int
    leaves: list[Any]
    structure: Structure


class _Gradients(NamedTuple):
    leaves: list[Any]
    structure: Structure
    #: Whether they come with a run's first value that is not finite.
    is_suspect: bool


def _rates(state: TrainState, back: int = 0) -> list[float]:
    """The learning rates of the next update, or of one `back` before it, in rising order."""
    leaves, _ = flatten(state.optimizer_state, lambda node: type(node) is Slot)
    moving = (slot for slot in leaves if slot is not None and not slot.is_frozen)
    slots = {(id(slot.rule), int(slot.count)): slot for slot in moving}
    try:
        rates = {slot.rule._current_rate(max(slot.count - back, 0)) for slot in slots.values()}
    except Exception:  # A schedule need not go on past the last step, and the run must not fail.
        return []
    return sorted(float(rate) for rate in rates if rate is not None)


def _gradient_leaves(grads: Tree) -> tuple[list[Any], Structure]:
    """Take apart what `log` was given for gradients."""
    grads = getattr(grads, "dval", grads)
    if isinstance(grads, Mapping) and not isinstance(grads, dict):  # wb.Grads
        grads = list(grads.values())
    leaves, structure = flatten(grads)
    if not any(map(is_floating, leaves)):
        raise ArgumentTypeError(
            f"log found no floating-point array in grads, which is a {type(grads).__name__}.",
            "Give the tree that wb.grad or wb.single_train_step returned, and log outside the "
            "function that is differentiated.",
        )
    return leaves, structure


class Diagnostics:
    """The measurements of one run. They pass over all its arrays, so only some steps get them."""

    def __init__(self) -> None:
        self.gradient_norms: dict[str, Curve] = {}
        self.update_sizes: dict[str, Curve] = {}
        self.rate_curve: Curve | None = None
        #: The learning rates of the next update, and the TrainState as it prints.
        self.rates: list[float] = []
        self.summary = ""
        #: The first step with a value that was not finite, and the layers whose gradients were not.
        self.nonfinite_gradients: tuple[int, list[str]] | None = None
        self._has_blamed = False
        self._for_gradients, self._for_states = Throttle(), Throttle()
        self._model: Any = None
        self._written: _Written | None = None
        self._layers: Layers | None = None
        self._copy: _Copy | None = None
        self._unread: TrainState | None = None

    def show_state(self, state: TrainState) -> None:
        """Note the newest state. It is not read until a message needs it."""
        self._unread = state
        if state.model is not self._model:
            self._model, self._written = state.model, None

    def read_state(self) -> None:
        if (state := self._unread) is not None:
            self._unread = None
            self._written = self._written or _Written(repr(state.model))
            lines = repr(state._with(model=self._written)).splitlines()
            if len(lines) > _MOST_LINES:
                lines[_MOST_LINES - 10 : -9] = [
                    f"      … {len(lines) - _MOST_LINES + 1} more lines"
                ]
            self.summary = "\n".join(line[:200] for line in lines)
            self.rates = _rates(state) or self.rates

    def add_update(self, step: int, state: TrainState, trees: tuple[Tree, Tree, Tree]) -> None:
        """Measure one step of `fit`, from its parameters before and after, and its gradients."""
        self.show_state(state)
        (before, _), (after, _), (grads, structure) = map(flatten, trees)
        layers = self._layers_of(grads, structure)
        _extend(self.gradient_norms, step, layers.norms(grads))
        _extend(self.update_sizes, step, layers.norms(after, before))
        self._add_rate(step, state)

    def add_adjustment(self, step: int, state: TrainState) -> None:
        """Show a new learning rate as a jump at its step, not as a slope between two samples."""
        if (curve := self.rate_curve) and curve.last_step < step - 1:
            curve.add(step - 1, curve.latest)
        self._add_rate(step, state)

    def can_skip(self, step: int, now: float, has_state: bool, has_grads: bool) -> bool:
        """Whether there is nothing to measure at this step of a loop written by hand."""
        if has_state and (self._copy is not None or self._for_states.is_due(step, now)):
            return False
        return not (has_grads and self._for_gradients.is_due(step, now))

    def wanted_gradients(
        self, step: int, grads: Tree, values: Mapping[str, float], now: float
    ) -> _Gradients | None:
        """The gradients of a loop written by hand, taken apart, if this step is one to measure."""
        is_suspect = not (self._has_blamed or all(map(math.isfinite, values.values())))
        if is_suspect or self._for_gradients.is_due(step, now):
            return _Gradients(*_gradient_leaves(grads), is_suspect)
        return None

    def add_gradients(self, step: int, gradients: _Gradients) -> None:
        leaves, structure, is_suspect = gradients
        with self._for_gradients.measuring(step):
            norms = self._layers_of(leaves, structure).norms(leaves)
            _extend(self.gradient_norms, step, norms)
        if is_suspect:
            self._has_blamed = True
            names = [name for name, norm in norms.items() if not math.isfinite(norm)]
            self.nonfinite_gradients = (step, names) if names else None

    def add_state(self, step: int, state: TrainState, now: float) -> None:
        """Take the state of a loop written by hand. An update's size takes two of them."""
        self.show_state(state)
        copy, is_due = self._copy, self._for_states.is_due(step, now)
        if not (is_due or copy) or (copy and step <= copy.step):
            return
        with self._for_states.measuring(step):
            leaves, structure = flatten(state.parameters)
            shapes = list(map(np.shape, leaves))
            if copy and (structure, shapes) == (copy.structure, list(map(np.shape, copy.leaves))):
                updates = max(int(state.step) - copy.updates, 0) or step - copy.step
                moves = self._layers_of(leaves, structure).norms(leaves, copy.leaves)
                _extend(self.update_sizes, step, {k: move / updates for k, move in moves.items()})
            self._add_rate(step, state)
            self._copy = None
            if is_due:  # The next step may write into these very arrays.
                kept = [
                    leaf.copy() if isinstance(leaf, np.ndarray) else off_gpu(leaf)
                    for leaf in leaves
                ]
                self._copy = _Copy(step, int(state.step), kept, structure)

    def _layers_of(self, leaves: list[Any], structure: Structure) -> Layers:
        if self._layers is None or self._layers.structure != structure:
            self._layers = Layers.of(leaves, structure, self._model)
        return self._layers

    def _add_rate(self, step: int, state: TrainState) -> None:
        if rates := _rates(state, back=1):
            self.rate_curve = self.rate_curve or Curve(step, _MOST_BUCKETS)
            self.rate_curve.add(step, rates[-1])


def _extend(curves: dict[str, Curve], step: int, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        if name not in curves and len(curves) < MOST_LAYERS:
            curves[name] = Curve(step, _MOST_BUCKETS)
        if name in curves:
            curves[name].add(step, value)

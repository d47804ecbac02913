"""Tells the states of a diverging run, which are huge but finite, from healthy ones."""

from __future__ import annotations

import numpy as np

from workbench.compiler.devices import off_gpu
from workbench.core.trees import Tree, flatten
from workbench.training.finite import NonFiniteLossError
from workbench.training.record import RunRecord
from workbench.transforms.flat_tree import is_array, is_labelled

#: Growth by this factor over the start of the run, or over 1, is divergence.
_HUGE = 1e6
#: A single huge loss may be the fault of its batch.
_HUGE_IN_A_ROW = 3
_LONGEST_WINDOW = 32


def _float_arrays(tree: Tree) -> list[np.ndarray]:
    leaves = flatten(off_gpu(tree))[0]
    arrays = (np.asarray(leaf) for leaf in leaves if is_array(leaf) or is_labelled(leaf))
    parts = (x for a in arrays for x in ([a.real, a.imag] if a.dtype.kind == "c" else [a]))
    return [part for part in parts if part.dtype.kind == "f" and part.size]


def _largest(tree: Tree) -> float:
    return max((float(max(a.max(), -a.min())) for a in _float_arrays(tree)), default=0.0)


def is_fault_of_state(error: BaseException | None) -> bool:
    """Whether a step was not finite although its batch was, so that resuming would fail again."""
    return isinstance(error, NonFiniteLossError) and all(
        np.isfinite(array).all() for array in _float_arrays(error.data)
    )


class DivergenceCheck:
    """Finds divergence in one run. The loss of the state at step n is in the row of step n + 1."""

    def __init__(self, start: RunRecord) -> None:
        self._size = max(1.0, _largest(start.state.parameters))
        firsts = [abs(loss) for part in start.inherited.histories for loss in part["loss"][:1]]
        self._scale = max([1.0, *firsts])

    def _is_huge(self, loss: float, first: float) -> bool:
        return bool(abs(loss) / _HUGE > max(self._scale, abs(first)))

    def has_diverged(self, record: RunRecord) -> bool:
        """Whether the last few losses are huge, or the parameters have grown hugely.

        Parameters may also be large because they should be. So their growth counts only if the
        loss has not fallen, or if it came in the last step, whose loss is not known yet.
        """
        if not len(losses := record.history["loss"]):
            return False
        if self._is_huge(np.abs(losses[-_HUGE_IN_A_ROW:]).min(), losses[0]):
            return True
        if (size := _largest(record.state.parameters) / _HUGE) <= self._size:
            return False
        update = record.last_update
        return bool(losses[-1] >= losses[0] or (update and size > _largest(update[0])))

    def _losses_to(self, record: RunRecord, step: int) -> np.ndarray | None:
        """The losses up to that of the state at `step`, unless that is unknown or huge."""
        losses = record.history["loss"]
        count = len(losses) - (record.step - step) + 1
        is_usable = 0 < count <= len(losses) and not self._is_huge(losses[count - 1], losses[0])
        return losses[:count] if is_usable else None

    def was_usable(self, record: RunRecord, step: int) -> bool:
        """Whether the state at an earlier step had a loss that was not huge."""
        return self._losses_to(record, step) is not None

    def was_healthy(self, record: RunRecord, step: int) -> bool:
        """Whether the state at an earlier step was as good as any before it, allowing for noise.

        Its loss must not exceed the highest loss in the best window of steps so far.
        """
        if (losses := self._losses_to(record, step)) is None:
            return False
        width = min(max(len(losses) // 8, 1), _LONGEST_WINDOW)
        windows = losses[len(losses) % width :].reshape(-1, width)
        return bool(losses[-1] <= windows.max(axis=1).min())

"""eager_update: update a layer during the backward pass, so that its gradient need not be kept."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.core.call import Call, Pullback
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from workbench.core.flags import Flags
from workbench.core.graph import Graph
from workbench.core.interpreter import (
    Interpreter,
    calls_are_opened,
    inside_transform,
    name_of,
    running,
    send_call,
)
from workbench.core.recording import Recording
from workbench.core.snapshots import memory_owner
from workbench.core.trees import Tree, is_node, paths
from workbench.core.values import Value, Values, is_inexact
from workbench.derivatives.shadows import Duplicated
from workbench.numpy._convert import has_traced, unbox
from workbench.ops.elementwise import cast
from workbench.transforms.calling import Function, check_function
from workbench.transforms.checkpoint import record_as_call
from workbench.transforms.derived import without_derived
from workbench.transforms.flat_tree import FlatTree, float_dtype, is_differentiable
from workbench.transforms.states import share_cells

_ORDINARY = "Take the whole gradient, and then call wb.optim.update."
#: For each differentiation, the arrays that it is going to update, by the memory that they are in.
_claimed: weakref.WeakKeyDictionary[Interpreter, dict[int, list[np.ndarray]]]
_claimed = weakref.WeakKeyDictionary()


class _Parameters(FlatTree):
    """The numbers of a callable tree. They are not copied, since that would undo the saving."""

    def __init__(self, f: Tree) -> None:
        super().__init__(f, lambda leaf: False)
        self.check_leaves("f")
        self.places = [i for i, leaf in enumerate(self.leaves) if is_differentiable(leaf)]
        if not self.places and not is_node(f):
            raise ArgumentTypeError(
                f"eager_update found no parameters in {name_of(f)}.",
                "Give a tree that can be called, such as a wb.nn.StatefulLayer or a dataclass "
                "with __call__.",
            )
        if has_traced(self.leaves):
            raise ArgumentTypeError(
                "The parameters that eager_update is to change are being differentiated.",
                "Let the function capture the model, and differentiate in its input.",
            )
        values = (unbox(self.leaves[place]) for place in self.places)
        self.values = [cast(value, float_dtype(value)) for value in values]

    def name(self, place: int) -> str:
        return paths(self.structure, "f")[place]

    def arrays(self) -> dict[int, np.ndarray]:
        return {i: x for i in self.places if isinstance(x := self.leaves[i], np.ndarray)}

    def checksums(self) -> dict[int, int]:
        """They show a change, and take no memory."""
        return {i: zlib.crc32(np.ravel(x, "K").data) for i, x in self.arrays().items()}

    def claim(self, level: Interpreter) -> None:
        claimed = _claimed.setdefault(level, {})
        for place, array in self.arrays().items():
            if any(np.shares_memory(array, x) for x in claimed.get(id(memory_owner(array)), ())):
                raise ArgumentValueError(
                    f"{self.name(place)} is a parameter of two calls of "
                    "eager_update, and the first update would spoil the other's gradient.",
                    f"Put all its uses inside one call. Or: {_ORDINARY}",
                )
        for array in self.arrays().values():
            claimed.setdefault(id(memory_owner(array)), []).append(array)

    def apart(self, value: Value) -> Value:
        """`value`, or a copy if the update would change it."""
        shared = any(np.may_share_memory(value, array) for array in self.arrays().values())
        return value.copy() if shared else value


class _Updating(Call):
    """A recorded call of `f`. The graph takes the parameters, and then the call's operands."""

    name = "eager_update"
    has_effect = True

    def __init__(
        self, graph: Graph, results: Values, parameters: _Parameters, update: Function
    ) -> None:
        self._graph, self._results = graph, results
        self._parameters, self._update = parameters, update

    @property
    def named_graphs(self) -> dict[str, Graph]:
        return {"layer": self._graph}

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        raise UnsupportedError("eager_update has no forward mode.", _ORDINARY)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        own, done, checksums = self._parameters.values, False, self._parameters.checksums()
        active = [True] * len(own) + [i in wanted for i in range(len(primals))]

        def pullback(residuals: Values, cotangents: Values) -> Values:
            nonlocal done
            if done or inside_transform():
                raise UnsupportedError(
                    "A function that calls eager_update can be pulled back just once, with one "
                    "cotangent, since that changes its parameters.",
                    _ORDINARY,
                )
            done = True
            self._check_unchanged(checksums)
            replay = self._graph.replay
            terms = list(flat.vjp(self.name, replay, [*own, *residuals], active, cotangents))
            self._check_finite(terms[: len(own)])
            # One by one, so that no more than one array of the gradient exists twice.
            gradient = self._parameters.derivatives(terms.pop(0) for _ in own)
            self._update(gradient)
            return terms

        results, self._results = self._results, ()
        return results, [is_inexact(x) for x in results], primals, pullback

    def _check_unchanged(self, checksums: dict[int, int]) -> None:
        for place, checksum in self._parameters.checksums().items():
            if checksum != checksums[place]:
                raise ArgumentValueError(
                    f"{self._parameters.name(place)} was changed between the call of eager_update "
                    "and the backward pass, which would differentiate another function.",
                    "Change it after the backward pass.",
                )

    def _check_finite(self, gradients: Values) -> None:
        for place, gradient in zip(self._parameters.places, gradients, strict=True):
            if gradient is not None and not np.all(np.isfinite(gradient)):
                raise ArgumentValueError(
                    f"The gradient of {self._parameters.name(place)} is not finite, so "
                    "eager_update has left this layer and those before it as they were.",
                    "Look for NaN or inf in the batch, or lower the learning rate.",
                )


def _reverse_level() -> Interpreter:
    level, *outer = running()
    if outer or level.mode != "reverse":
        names = " inside ".join(dict.fromkeys(each.name for each in (level, *outer)))
        nested = "nested " if outer else ""
        raise UnsupportedError(
            f"eager_update needs one plain backward pass, but it runs under {nested}{names}.",
            f"Call it under a single wb.gradient or wb.grad. Or: {_ORDINARY}",
        )
    return level


def eager_update(f: Tree, update: Function, state: Any, *xs: Tree) -> Tree:
    """Give ``f(*xs)``, and update `f` as soon as the backward pass has its gradient.

    Then no more than one layer's gradient exists at a time. Like `checkpointed`, it keeps none of
    the intermediates of `f`. It works under one plain reverse-mode differentiation, and with
    none it just calls `f`.

    Parameters
    ----------
    f : callable tree
        Such as a `wb.nn.StatefulLayer`. Its arrays are not copied, and must stay as they are
        until the backward pass. No other call may use them.
    update : callable
        ``update(state, f, gradient_of_f)``, such as `wb.optim.update_`. It is called once.
    state : object
        Handed to `update`.

    Examples
    --------
    >>> layer = wb.nn.Dense(1, 1)
    >>> m = wb.nn.StatefulLayer(layer, {"weight": np.ones((1, 1)), "bias": np.zeros(1)}, {})
    >>> state = wb.optim.setup(wb.optim.Descent(0.25), m)
    >>> def loss(x):
    ...     return np.sum(wb.eager_update(m, wb.optim.update_, state, x))
    >>> wb.gradient(loss, np.array([2.0])), m.ps["weight"]
    ((array([1.]),), array([[0.5]]))
    """
    for function in (f, update):
        check_function("eager_update", function, "wb.eager_update(m, wb.optim.update_, state, x)")
    f = f.val if isinstance(f, Duplicated) else f
    # explain_nan looks inside calls, and must not change what it looks at.
    if not inside_transform() or calls_are_opened():
        return f(*xs)
    tape, parameters = _reverse_level(), _Parameters(f)
    parameters.claim(tape)

    def apply(gradient: Tree) -> None:
        returned = update(state, f, gradient)
        new = returned[-1] if isinstance(returned, tuple) and returned else None
        if type(new) is type(f) and new is not f:
            raise ArgumentTypeError(
                f"{name_of(update)} returned a new model, which eager_update cannot keep.",
                "Give a function that updates in place, such as wb.optim.update_.",
            )

    level = Recording("eager_update", f)
    stand_in = without_derived(parameters.as_arguments(map(level.input, parameters.values)))
    share_cells(f, stand_in)

    def as_call(graph: Graph, known: Values | None, captured: Values) -> Values:
        assert known is not None  # Only a level that stages or batches hides numbers.
        results = list(map(parameters.apart, known))
        return send_call(tape, _Updating(graph, results, parameters, apply), captured)

    return record_as_call(level, stand_in, xs, as_call)

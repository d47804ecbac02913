"""callback: code that cannot be traced, as one call that runs it on plain arrays.

It is the one call that is not pure. So it goes to the innermost `jit`, loop or `vmap` even if no
operand is traced, no pass drops, merges or moves it, and a derivative that computes a part of the
program again reads its results from a record.
"""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.ad.differentiation import Care, care, order, transposing
from workbench.ad.flat import with_batch_axis
from workbench.core.boundary import boundary
from workbench.core.call import Call, Pullback, Split
from workbench.core.errors import EscapedValueError, ModeError
from workbench.core.flags import Flags
from workbench.core.graph import Graph
from workbench.core.interpreter import inside_transform, leave_transforms, name_of
from workbench.core.node import Var
from workbench.core.source import Source, current_origin, user_source
from workbench.core.stage import staging
from workbench.core.trees import Tree
from workbench.core.values import Spec, Values, is_inexact
from workbench.guards.callbacks import CallbackState
from workbench.transforms.callback_results import Like, captured_value_error
from workbench.transforms.calling import Function, check_function, without_const
from workbench.transforms.flat_tree import FlatTree, is_operand, to_result, to_result_like
from workbench.transforms.journal import journal


@dataclass(eq=False)
class Callback(Call):
    """The `Call` that `wb.callback` makes. Its operands are the arrays among the arguments."""

    function: Function = field(repr=False)
    args: FlatTree = field(repr=False)
    like: Like = field(repr=False)
    #: What the function captures, if the call was made inside a transform.
    state: CallbackState | None = field(repr=False)
    source: Source | None = field(repr=False)
    #: For each `vmap` around it, from the outermost in: its size, and which operands it maps.
    batches: tuple[tuple[int, Flags], ...] = field(default=(), repr=False)
    name = "callback"
    is_pure = False

    @property
    def params(self) -> dict[str, Any]:
        return {"function": name_of(self.function)}

    def infer(self) -> list[Spec]:
        sizes = tuple(size for size, _ in self.batches)
        return [Spec(sizes + x.shape, x.dtype) for x in self.like.specs]

    def evaluate(self, operands: Values) -> Values:
        def on_all(function: Function) -> Values:
            return copy_context().run(self._on_all, function, operands)

        def run() -> Values:
            if self.state is None:
                return on_all(self.function)
            return self.state.run(on_all, inside_transform())

        if (kept := journal.get()) is None or kept.is_idle:
            return run()
        signature = name_of(self.function), self.infer(), [(x.shape, x.dtype) for x in operands]
        return kept.results(signature, operands, run)

    def _on_all(self, function: Function, operands: Values) -> Values:
        """Call the function for each example, outside all transforms."""
        go_outside()
        results = [np.empty(*spec) for spec in self.infer()]
        for place in itertools.product(*[range(size) for size, _ in self.batches]):
            example = list(operands)
            for row, (_, batched) in zip(place, self.batches, strict=True):
                example = [x[row] if flag else x for x, flag in zip(example, batched, strict=True)]
            returned = self._on_one(function, example)
            for result, part in zip(results, self.like.checked(returned, self), strict=True):
                result[place] = part
        return [result[()] for result in results]

    def _on_one(self, function: Function, operands: Values) -> Tree:
        # An array that cannot be traced, such as one of text, is copied too.
        leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in self.args.leaves]
        for place, operand in zip(self.args.places, operands, strict=True):
            leaves[place] = to_result_like(operand, leaves[place])
        try:
            return function(*self.args.structure.unflatten(leaves))
        except EscapedValueError as error:
            raise captured_value_error(self) from error

    def staged(self, operands: Values) -> tuple[Call, Values]:
        if self.state is not None:
            self.state.announce()
        return self, ()

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        results = replace(self, batches=((size, tuple(batched)), *self.batches))(*operands)
        return results, [True] * len(results)

    def split(self) -> Split:
        count = len(self.args.values)
        return Split(self, 0, _Recorded(self, count), count)


_OUTSIDE: list[tuple[Any, Any]] = [
    (care, Care.FULL), (order, 0), (transposing, False), (staging, False),
    (current_origin, None), (journal, None),
]  # fmt: skip


def go_outside() -> None:
    """Let the present context, which should be a copy, be as it is outside all transforms."""
    leave_transforms()
    for variable, default in _OUTSIDE:
        variable.set(default)


@dataclass(eq=False)
class _Recorded(Call):
    """A callback that has run. Its results follow its own operands, to refuse a derivative."""

    callback: Callback = field(repr=False)
    own: int = field(repr=False)
    #: The shapes and dtypes of its operands, once it is staged.
    likes: Values = field(default=(), repr=False)
    name = "callback"
    is_custom = True  # Its derivative is not that of its graph.

    def evaluate(self, operands: Values) -> Values:
        return operands[self.own :]

    def staged(self, operands: Values) -> tuple[Call, Values]:
        return replace(self, likes=[Spec(x.shape, x.dtype) for x in operands]), ()

    def infer(self) -> Values:
        return self.likes[self.own :]

    def inlined(self) -> Graph:
        inputs = [Var(*like) for like in self.likes]
        return Graph(inputs, [], inputs[self.own :])

    def dependents(self, flags: Flags, through: object) -> None:
        return None

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        every = [True] * len(operands)
        return self(*with_batch_axis(size, operands, batched, every)), every[self.own :]

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        results = self(*primals)
        if any(is_inexact(x) for x in results):
            raise self._refusal()
        return results, [None] * len(results)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        def pullback(residuals: Values, cotangents: Values) -> Values:
            raise self._refusal()  # Not before, since a result may be just an aux.

        results = self(*primals)
        return results, [is_inexact(x) for x in results], (), pullback

    def _refusal(self) -> ModeError:
        return ModeError(
            f"The callback {name_of(self.callback.function)} is being differentiated, but it has "
            "no derivative.",
            "Put it in a function with a rule, by wb.custom_vjp or wb.custom_jvp. For higher "
            "derivatives, let that rule call such functions too, and not wb.callback itself. If no "
            "derivative should pass, wrap its arguments in wb.stop_gradient.",
            self.callback.source,
        )


def is_from_callback(error: BaseException) -> bool:
    """Whether the function of a callback raised it."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is Callback._on_all.__code__ for frame, _ in frames)


@boundary
def callback(function: Function, like: Tree, *args: Tree) -> Tree:
    """Give ``function(*args)``, for a function that cannot be traced, under any transform.

    It runs in Python, on plain arrays of its own, wherever the program reaches it: on each call of
    a plan, in each step of a loop, and for each example of a `vmap`. So it may use any library, and
    keep state. It has no derivative, unless `custom_vjp` or `custom_jvp` is around it.

    Parameters
    ----------
    function : callable
    like : tree
        The result's structure, with an array or number of the right shape and dtype for each leaf.
        Where it has None, what the function returns is ignored.
    *args : trees
        The function gets copies of the arrays in them, and all other leaves as they are.

    Examples
    --------
    >>> import scipy.stats
    >>> ranks = wb.jit(wb.vmap(lambda x: wb.callback(scipy.stats.rankdata, np.zeros(3), -x)))
    >>> ranks(np.array([[0.5, 2.0, 1.0], [7.0, 7.0, 0.0]]))
    array([[3. , 1. , 2. ],
           [1.5, 1.5, 3. ]])
    """
    check_function("callback", function, "wb.callback(function, like, x)")
    given, expected = FlatTree(without_const(args), is_operand, exact=True), Like(like)
    operands, state = given.values, None
    if inside_transform():
        static = set(range(len(given.leaves))).difference(given.places)
        state = CallbackState(function, [given.leaves[place] for place in static])
    call = Callback(function, given.without_values(), expected, state, user_source())
    return expected.filled(map(to_result, call(*operands)))

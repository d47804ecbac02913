"""Chains of rules, and the rules that are meant for one: clipping, decay and accumulation."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Const, Tree
from workbench.core.values import is_complex, real_dtype
from workbench.numpy._traced import Array
from workbench.optim.rule import Rule, check_rule
from workbench.optim.settings import setting
from workbench.transforms.grad import stop_gradient


class Chain(Rule):
    """Rules in a row. The first gets the gradient, and each later one the previous step.

    The last step is subtracted from the parameter. So `ClipGrad` before `Adam` bounds the
    gradient, and after it how far the parameter moves.

    Parameters
    ----------
    *rules : rule
        A chain among them is spliced in.

    Examples
    --------
    >>> rule = wb.optim.Chain(wb.optim.ClipGrad(1.0), wb.optim.Descent(0.5))
    >>> wb.optim.update(wb.optim.setup(rule, 3.0), 3.0, 100.0)[1]
    2.5
    """

    rules: tuple[Rule, ...]

    _is_special = True

    def __init__(self, *rules: Rule) -> None:
        if not rules:
            raise ArgumentTypeError(
                "This Chain has no rules.",
                "Give some, as in wb.optim.Chain(wb.optim.ClipNorm(1.0), wb.optim.Adam()).",
            )
        for place, rule in enumerate(rules):
            check_rule(rule, f"Argument {place} of wb.optim.Chain")
        vars(self)["rules"] = tuple(link for rule in rules for link in rule._links())

    def __repr__(self) -> str:
        return f"Chain({', '.join(map(repr, self.rules))})"

    def _settings(self) -> dict[str, Any]:
        return {name: value for rule in self.rules for name, value in rule._settings().items()}

    def _adjusted(self, changes: dict[str, Any]) -> Self:
        return type(self)(*(rule._adjusted(changes) for rule in self.rules))

    def _links(self) -> tuple[Rule, ...]:
        return self.rules


class ClipGrad(Rule):
    """Bounds each entry of the gradient to ``[-max_value, max_value]``.

    A complex entry keeps its phase, and has its modulus bounded.

    Examples
    --------
    >>> p = np.zeros(3)
    >>> rule = wb.optim.Chain(wb.optim.ClipGrad(2.0), wb.optim.Descent(1.0))
    >>> wb.optim.update(wb.optim.setup(rule, p), p, np.array([-5.0, 1.0, 5.0]))[1]
    array([ 2., -1., -2.])
    """

    max_value: float = setting(10.0, within="(0, inf)")

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        if is_complex(g):
            return np.where(abs(g) > self.max_value, self.max_value * np.sign(g), g)[()], None
        return np.minimum(np.maximum(g, -self.max_value), self.max_value), None


class ClipNorm(Rule):
    """Scales all gradients by one factor, so that their joint length is at most `max_norm`.

    The length is the 2-norm over all updated parameters whose rule has a ClipNorm. A tied
    array counts once, with the sum of its gradients.

    Examples
    --------
    >>> ps = [0.0, 0.0]
    >>> rule = wb.optim.Chain(wb.optim.ClipNorm(1.0), wb.optim.Descent(1.0))
    >>> np.array(wb.optim.update(wb.optim.setup(rule, ps), ps, [30.0, 40.0])[1])
    array([-0.6, -0.8])
    """

    max_norm: float = setting(10.0, within="(0, inf)")

    _is_special = True

    @staticmethod
    def _root_of_norm(steps: Sequence[Array]) -> Array:
        """The square root of the joint length, which is in range even where the length is not.

        It is computed in float64, which holds the square of any float32.
        """
        steps = [x for s in steps for x in ([s.real, s.imag] if is_complex(s) else [s])]
        unit: Array = None
        if any(step.dtype == np.float64 for step in steps):
            # The result does not depend on the unit, so that may count as a constant.
            sizes = (np.max(np.abs(stop_gradient(step))) for step in steps if step.size)
            size = functools.reduce(np.maximum, sizes, np.float64(0))
            unit = np.where(size > 0, size, 1)
        scaled = (step.astype(np.float64) if unit is None else step / unit for step in steps)
        squares = functools.reduce(operator.add, (np.sum(np.square(x)) for x in scaled))
        # The floor keeps the value and its derivatives finite at a zero gradient.
        root = np.sqrt(np.sqrt(np.maximum(squares, 1e-100)))
        return root if unit is None else root * np.sqrt(unit)

    def _clipped(self, step: Array, root_of_norm: Array) -> Array:
        # The factor max_norm / norm could underflow, so its root is applied twice.
        root = np.minimum(self.max_norm**0.5 / root_of_norm, 1).astype(real_dtype(step.dtype))
        return root * (root * step)


class WeightDecay(Rule):
    """Adds ``weight_decay * p`` to the step.

    Before a rule, that is the gradient of the penalty ``weight_decay / 2 * sum(p**2)``. After
    one, each update takes that share off `p`, whatever the learning rate. `AdamW` scales it by
    the learning rate.

    Examples
    --------
    >>> rule = wb.optim.Chain(wb.optim.WeightDecay(0.25), wb.optim.Descent(0.5))
    >>> wb.optim.update(wb.optim.setup(rule, 8.0), 8.0, 0.0)[1]
    7.0
    """

    weight_decay: float = setting(0.0005, within="[0, inf)")

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        return g + self.weight_decay * p, None


class Tally(NamedTuple):
    """The two counts that one `AccumGrad` keeps for one parameter."""

    #: How many gradients are in its sum.
    held: Any
    #: How many means it has passed on, which is the count of the rules after it.
    released: Any


class AccumGrad(Rule):
    """Holds gradients back, and passes their mean on at every `n`-th update.

    In between the parameters stay as they are, and the rules after it in the chain are not run:
    their moments, counts and schedules advance only when a mean is passed on.

    Examples
    --------
    >>> rule = wb.optim.Chain(wb.optim.AccumGrad(2), wb.optim.Descent(1.0))
    >>> state, p = wb.optim.update(wb.optim.setup(rule, 0.0), 0.0, 1.0)
    >>> p, wb.optim.update(state, p, 5.0)[1]
    (0.0, -3.0)
    """

    n: int = setting(within="[1, inf)")

    _is_special = True

    def __post_init__(self) -> None:
        if isinstance(self.n, Const):  # The counts are computed outside the traced update.
            vars(self)["n"] = self.n.value

    def init(self, p: Array) -> Tree:
        return np.zeros_like(p)

    def _tally_after(self, tally: Tally, updates: Any) -> Tally:
        # After `adjust` to a smaller n, more than n gradients may be held. They all go into the
        # next mean. There is no branch here, since the counts may be traced.
        surplus = (tally.held >= self.n) * (tally.held - self.n + 1)
        total = tally.held - surplus + updates
        return Tally(total % self.n + (updates == 0) * surplus, tally.released + total // self.n)

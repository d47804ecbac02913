"""Calls that give numbers which a solver has found, and attach a derivative to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.ad import flat
from workbench.core.call import Call, Pullback
from workbench.core.flags import Flags, chosen, cut, flagged, present
from workbench.core.graph import Graph
from workbench.core.node import Var
from workbench.core.values import Spec, Values
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Traced
from workbench.ops import elementwise as ew
from workbench.ops.reduce import sum_
from workbench.ops.shape import broadcast, reshaped


@dataclass(eq=False, kw_only=True)
class Attached(Call):
    """Gives its first operands as they are. A subclass says how they move with the others."""

    name: str = field(repr=False)
    count: int = field(default=1, repr=False)
    #: For each `vmap` around it, from the outermost in: its size, and which operands it maps.
    batches: tuple[tuple[int, Flags], ...] = field(default=(), repr=False)
    #: The shapes and dtypes of its operands, once it is staged.
    likes: Values = field(default=(), repr=False)
    is_implicit = True

    def push(self, operands: Values, tangents: Values) -> Values:
        """The tangents of the results, for one example."""
        raise NotImplementedError

    def pull(self, operands: Values, active: Flags, cotangents: Values) -> Values:
        """The cotangents of the active operands, for one example."""
        raise NotImplementedError

    def evaluate(self, operands: Values) -> Values:
        return operands[: self.count]

    def staged(self, operands: Values) -> tuple[Call, Values]:
        return replace(self, likes=[Spec(x.shape, x.dtype) for x in operands]), ()

    def infer(self) -> Values:
        return self.likes[: self.count]

    def inlined(self) -> Graph:
        inputs = [Var(*like) for like in self.likes]
        return Graph(inputs, [], inputs[: self.count])

    def dependents(self, flags: Flags, through: object) -> None:
        return None

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        flags = (*[True] * self.count, *batched[self.count :])
        operands = flat.with_batch_axis(size, operands, batched, flags)
        return replace(self, batches=((size, flags), *self.batches))(*operands), flags[: self.count]

    def _mapped(self, rule: flat.Flat, flags: Flags, values: Values) -> Values:
        """`rule` for each example of the outermost batch."""
        size, flags = self.batches[0][0], [a and b for a, b in zip(flags, present(values))]  # noqa: B905
        results, have = flat.vmap(self.name, rule, size, flags, values)
        return flat.with_batch_axis(size, results, have, [True] * len(results))

    def _pushed(self, operands: Values, tangents: Values) -> Values:
        if not self.batches:
            return self.push(operands, tangents)
        one, flags = replace(self, batches=self.batches[1:]), self.batches[0][1]
        return self._mapped(
            lambda xs: one._pushed(*cut(xs, len(flags))), [*flags, *flags], [*operands, *tangents]
        )

    def _pulled(self, operands: Values, active: Flags, cotangents: Values) -> Values:
        if not self.batches:
            return self.pull(operands, active, cotangents)
        one, flags = replace(self, batches=self.batches[1:]), self.batches[0][1]
        terms = self._mapped(
            lambda xs: one._pulled(xs[: len(flags)], active, xs[len(flags) :]),
            [*flags, *flags[: self.count]],
            [*operands, *cotangents],
        )
        # What all examples share gets the sum of their cotangents.
        return [
            term if term is None or is_mapped else sum_(term, axes=(0,), keepdims=False)
            for term, is_mapped in zip(terms, chosen(flags, active), strict=True)
        ]

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self(*primals), self._pushed(primals, tangents)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        active = flagged(wanted, len(primals))

        def pullback(operands: Values, cotangents: Values) -> Values:
            return self._pulled(operands, active, cotangents)

        return self(*primals), [True] * self.count, primals, pullback


@dataclass(eq=False, kw_only=True)
class Known(Attached):
    """Numbers that `function` would give for the operands. It runs only for a derivative."""

    function: flat.Flat = field(repr=False)

    def _fitted(self, operands: Values) -> flat.Flat:
        def function(xs: Values) -> Values:
            pairs = zip(self.function(xs), operands, strict=False)
            return [reshaped(ew.cast(y, like.dtype), like.shape) for y, like in pairs]

        return function

    @np.errstate(all="ignore")
    def push(self, operands: Values, tangents: Values) -> Values:
        return flat.jvp(self.name, self._fitted(operands), operands, tangents)[1]

    @np.errstate(all="ignore")
    def pull(self, operands: Values, active: Flags, cotangents: Values) -> Values:
        return flat.vjp(self.name, self._fitted(operands), operands, active, cotangents)


@dataclass(eq=False, kw_only=True)
class Refused(Attached):
    """A number that depends on the other operands in a way that has no rule.

    Forward mode cannot wait to see whether it is used, so there its tangent is NaN.
    """

    fix: str = field(repr=False)

    def push(self, operands: Values, tangents: Values) -> Values:
        return [broadcast(operands[0].dtype.type(np.nan), operands[0].shape)]

    def pull(self, operands: Values, active: Flags, cotangents: Values) -> Values:
        # A plan may hold the pullback of each result, so this raises only when it is used.
        is_used = ew.not_equal(cotangents[0], operands[0].dtype.type(0))
        what = f"{self.name} is being differentiated, but it has no derivative."
        zero = unbox(raise_if_any(Traced(is_used), Traced(np.float64(0)), what, self.fix))
        return [broadcast(ew.cast(zero, x.dtype), x.shape) for x in chosen(operands, active)]

"""Wraps derivative rules so that an observer sees their arithmetic on plain arrays."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from workbench.ad.identity import Identity
from workbench.core.interpreter import Tracer
from workbench.core.op import Derivative
from workbench.core.values import Spec, Value, Values


def _wrapped(level: Identity, values: Values) -> list[Value]:
    return [x if x is None or isinstance(x, Tracer | Spec) else level.wrap(x) for x in values]


def _operands(level: Identity, operands: Values, active: Collection[int]) -> list[Value]:
    """A constant number stays plain, since a rule may choose its formula by it, as x ** 2 does."""
    pairs = enumerate(zip(operands, _wrapped(level, operands), strict=True))
    return [wrapped if x.shape or i in active else x for i, (x, wrapped) in pairs]


def through_operators(rules: Derivative) -> Derivative:
    """The same rules, with all their arithmetic done by operators, so that an observer sees it.

    On plain arrays NumPy does a rule's ``t * partial`` without calling any operator. So the rule
    gets its arrays as tracers of an `Identity` interpreter, which turns ``*`` into `multiply`.
    """

    def jvp(tangents: Values, out: Value, *operands: Value, **params: Any) -> Value:
        level = Identity("rule", "rule")
        active = [i for i, tangent in enumerate(tangents) if tangent is not None]
        values = [*_wrapped(level, [out]), *_operands(level, operands, active)]
        return level.primal(rules.jvp(_wrapped(level, tangents), *values, **params))

    def vjp(seed: Value, wanted: Sequence[int], out: Value, *operands: Value, **params: Any) -> Any:
        level = Identity("rule", "rule")
        seed, out = _wrapped(level, [seed, out])
        terms = rules.vjp(seed, wanted, out, *_operands(level, operands, wanted), **params)
        return list(map(level.primal, terms))

    return rules._replace(jvp=jvp, vjp=vjp)

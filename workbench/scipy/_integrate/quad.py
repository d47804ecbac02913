"""quad: SciPy computes the value, and each derivative is the integral of the integrand's."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.integrate

from workbench.ad import flat
from workbench.ad.differentiation import Care, care
from workbench.core.call import Pullback
from workbench.core.errors import ShapeError, UnsupportedError
from workbench.core.evaluator import evaluator
from workbench.core.flags import Flags, chosen, cut, flagged, present, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import run_with
from workbench.core.numpy_warnings import call_for_user
from workbench.core.values import FLOAT, Spec, Value, Values
from workbench.numpy._convert import concrete_or_none, constant, has_tracer, strong, unbox, unbox_as
from workbench.numpy._dispatch import call_numpy
from workbench.numpy._traced import Array, Traced
from workbench.scipy._dispatch import implements
from workbench.scipy._integrate.expansion import Expanded, nan_unless, scale_of, shifted, unit_of
from workbench.scipy._integrate.functions import (
    PlainCall,
    PythonCall,
    apply,
    as_graph,
    compiled,
    outside_transforms,
    push_forward,
    specs_of,
    stage,
)
from workbench.scipy._integrate.jumps import jump_test, refuse_jump
from workbench.transforms.flat_tree import to_result, to_result_like

#: Up to so many integrals are each done by `quad`, and more together by `quad_vec`.
_FEW = 16
#: An integral that did not converge still counts if its error is within so many tolerances.
_SLACK = 100
_REAL = Spec((), FLOAT)


def _integrated(function: Callable[[float], float], limits: Values, options: Any) -> float:
    """One real integral, or NaN if it did not converge. The limits end with the break points."""
    a, b, points = limits
    found = scipy.integrate.quad(function, a, b, full_output=1, **_with_points(options, points))
    value, error, _, *messages = found
    tolerance = max(options["epsabs"], options["epsrel"] * abs(value))
    if messages and ("divergent, or slowly" in messages[0] or not error <= _SLACK * tolerance):
        return np.nan
    return value


def _with_points(options: Any, points: np.ndarray) -> dict[str, Any]:
    return options | ({"points": points} if points.size else {})


@dataclass(eq=False)
class Integrals(PlainCall):
    """Integrates each output of a graph over its first input.

    The operands are the two limits and the break points, which have no derivative here, and then
    the graph's other inputs.
    """

    integrand: Graph = field(repr=False)
    options: dict[str, Any] = field(repr=False)
    has_jump: Graph | None = field(repr=False)
    name = "quad"

    def infer(self) -> Values:
        return self.integrand.outputs

    def _of(self, integrand: Callable[..., Values], seeds: Values) -> Integrals:
        likes = specs_of([*self.integrand.inputs, *seeds])
        graph = run_with(care, Care.FULL, lambda: stage(self.name, integrand, likes))
        return replace(self, integrand=graph)

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        active = present(tangents[3:])
        seeds = list(map(Traced, chosen(tangents[3:], active)))
        unit = unit_of(seeds, chosen(primals[3:], active))

        def integrand(x: Array, *rest: Array) -> Values:
            params, given = cut(rest, len(active))
            function = functools.partial(apply, self.integrand, x)
            return push_forward(function, params, spread(given, active))[1]

        pushed = apply(self._of(integrand, seeds), *primals, *(_scaled(x, 1 / unit) for x in seeds))
        return self(*primals), [unbox(_scaled(x, unit)) for x in pushed]

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        active = flagged(wanted, len(primals))[3:]

        def integrand(x: Array, *rest: Array) -> Values:
            params, seeds = cut(list(map(unbox, rest)), len(active))
            moving = chosen(params, active)
            terms = flat.vjp(
                self.name, lambda xs: self.integrand.replay([unbox(x), *xs]), params, active, seeds
            )
            pairs = zip(flat.or_zeros(terms, moving), moving, strict=True)
            return [_scaled(Traced(term), scale_of(param)) for term, param in pairs]

        def pullback(residuals: Values, cotangents: Values) -> Values:
            seeds = list(map(Traced, flat.or_zeros(cotangents, self.infer())))
            unit, call = unit_of(seeds), self._of(integrand, seeds)
            terms = apply(call, *residuals, *(_scaled(x, 1 / unit) for x in seeds))
            pairs = zip(terms, chosen(residuals[3:], active), strict=True)
            return [unbox(_scaled(term, unit / scale_of(param))) for term, param in pairs]

        return self(*primals), [True] * len(self.infer()), primals, pullback

    def compute(self, operands: Values) -> Values:
        limits, params = cut(operands, 3)
        run, likes, visited = evaluator(self.integrand), self.infer(), set()

        @functools.lru_cache(maxsize=1024)  # The integrals share most of their points.
        def reals(x: float) -> np.ndarray:
            visited.add(x)
            values = (np.ravel(y) for y in run([np.float64(x), *params]))
            return np.concatenate([y.astype(np.result_type(y, float)).view(float) for y in values])

        sizes = [math.prod(x.shape) * (1 + (x.dtype.kind == "c")) for x in likes]
        if sum(sizes) <= _FEW or self.options["weight"]:
            each = (lambda x, i=i: reals(x)[i] for i in range(sum(sizes)))
            totals = np.array([_integrated(function, limits, self.options) for function in each])
        else:
            options = {name: self.options[name] for name in ("epsabs", "epsrel")}
            totals, _, report = scipy.integrate.quad_vec(
                reals.__wrapped__, *limits[:2], norm="max", full_output=True,
                **_with_points(options, limits[2]),
            )  # fmt: skip
            totals = totals if report.status in (0, 2) else totals * np.nan  # 2 is rounding error.
        if self.has_jump is not None:
            test, rest = compiled(self.has_jump), params[: len(self.has_jump.inputs) - 2]
            gaps = itertools.pairwise(np.sort(list(visited)))
            refuse_jump(np.any([test(a, b, *rest)[0] for a, b in gaps]))
        parts = zip(np.split(totals, np.cumsum(sizes)[:-1]), likes, strict=True)
        return [y.view(np.result_type(x.dtype, float)).reshape(x.shape) for y, x in parts]


def _scaled(x: Array, factor: Array) -> Array:
    return (x * factor).astype(x.dtype)


def _model(integrand: Graph, options: Any, order: int, moving: Flags, *xs: Array) -> list[Array]:
    """The integral, for `Expanded`: between fixed limits, and from those to the moving ones."""
    total, is_good, a, b, points, *params = xs
    _, _, a_moves, b_moves, _, *params_move = moving
    if any(params_move):
        call = Integrals(integrand, options, jump_test(integrand, 1, [False, *params_move], order))
        (total,) = apply(call, constant(a), constant(b), constant(points), *params)
    for limit, sign, moves in ((a, -1, a_moves), (b, 1, b_moves)):
        if moves and options["weight"]:
            raise UnsupportedError(
                "quad has no derivative in its limits if it has a weight.",
                "Multiply the integrand by the weight.",
            )
        if moves:
            is_finite = np.isfinite(limit)
            fixed, nothing = np.where(is_finite, constant(limit), 0), np.zeros((), total.dtype)
            delta = np.where(is_finite, limit, 0) - fixed
            more = shifted(
                lambda x, _: apply(integrand, x, *params)[0], fixed, nothing, delta, order
            )
            total = total + sign * np.where(is_finite, more, 0)
    return [nan_unless(is_good, total, chosen(xs, moving))]


@implements(scipy.integrate.quad, takes_functions=True)
def quad(
    func: Any,
    a: Array,
    b: Array,
    args: Any = (),
    full_output: Any = 0,
    epsabs: float = 1.49e-08,
    epsrel: float = 1.49e-08,
    limit: int = 50,
    points: Array | None = None,
    weight: str | None = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: int = 50,
    limlst: int = 50,
    complex_func: bool = False,
) -> tuple[Any, ...]:
    options = {"epsabs": epsabs, "epsrel": epsrel, "limit": limit, "weight": weight, "wvar": wvar}
    options |= {"wopts": wopts, "maxp1": maxp1, "limlst": limlst}
    for name in (name for name, x in options.items() if has_tracer(x)):
        fix = "Multiply the integrand by the weight." if name == "wvar" else "Give a plain number."
        raise UnsupportedError(f"quad cannot take a traced `{name}`.", fix)
    args, result = args if isinstance(args, tuple) else (args,), _REAL
    if complex_func:
        result = Spec((), np.dtype(complex))

    def number(func: Any, args: Any, x: Array) -> Value:
        found = strong(func(to_result_like(unbox(x), 0.0), *args))  # SciPy passes a Python float.
        if found.size != 1:
            raise ShapeError(
                f"The function of quad gives shape {found.shape}.",
                "Return one number, and use wb.vmap for several integrals.",
            )
        return unbox_as(found.reshape(()), result.dtype)

    integrand, params = as_graph("quad", func, args, [_REAL], result, number)
    limits = [Traced(unbox_as(x, FLOAT)).reshape(()) for x in (a, b)]
    limits.append(Traced(unbox_as(() if points is None else points, FLOAT)))
    operands = [*limits, *map(Traced, params)]
    if not has_tracer(operands):
        given = options | {"points": points, "complex_func": complex_func}
        return call_numpy(scipy.integrate.quad, (func, a, b, args, full_output), given)

    def by_scipy(xs: Values, full_output: Any = 0) -> tuple[Any, ...]:
        run, given = evaluator(integrand), _with_points(options, xs[2])
        function = functools.cache(lambda x: run([np.float64(x), *xs[3:]])[0])
        found = call_for_user(
            scipy.integrate.quad,
            function,
            *xs[:2],
            (),
            full_output,
            **given,
            complex_func=complex_func,
        )
        parts = [lambda x: function(x).real, lambda x: function(x).imag][: 1 + complex_func]
        again = [_integrated(part, xs[:3], options) for part in parts]  # to judge its convergence
        return *found[:2], np.isfinite(again).all(), *found[2:]

    call = PythonCall("quad", by_scipy, [result, result, Spec((), np.dtype(bool))])
    if full_output:
        known = list(map(concrete_or_none, operands))
        if any(x is None for x in known):
            raise UnsupportedError(
                "Under jit and vmap, quad cannot give `full_output`.", "Leave that option out."
            )
        value, error, is_good, *rest = outside_transforms(by_scipy, known, full_output)
    else:
        (value, error, is_good), rest = apply(call, *map(constant, operands)), []
    operands = [strong(value), strong(is_good), *operands]
    model = functools.partial(_model, integrand, options)
    (value,) = apply(Expanded.of("quad", model, specs_of(operands), 1), *operands)
    return to_result(unbox(value)), to_result(unbox(error)), *rest

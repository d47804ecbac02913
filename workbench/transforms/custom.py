"""Derivative rules of the user's own: custom_jvp and custom_vjp.

Each call of such a function on traced values is a `Call`. Its `jvp` or `vjp` runs the user's rule,
and the other of the two is the transpose of that rule.
"""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.linear import Linear, Linearity
from workbench.core.call import Call, Pullback
from workbench.core.errors import (
    ArgumentTypeError,
    ModeError,
    ShapeError,
    UnsupportedError,
    WorkbenchError,
)
from workbench.core.flags import Flags, chosen, flagged, spread
from workbench.core.interpreter import abstract_level, name_of, peek, run_with, running
from workbench.core.trees import Tree, flatten, flatten_like, tree_map
from workbench.core.values import Value, Values, is_inexact
from workbench.guards.captures import Captures
from workbench.guards.pinning import FunctionCopier, SavedScope, variables_of
from workbench.guards.wrappers import Copyable
from workbench.numpy._convert import has_tracer
from workbench.numpy._pandas import boxed
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast
from workbench.transforms.callback import is_from_callback
from workbench.transforms.calling import Function, call, without_const
from workbench.transforms.flat_tree import (
    FlatTree,
    float_dtype,
    is_array,
    is_operand,
    to_operand,
    to_result,
)
from workbench.transforms.lost_writes import Copies
from workbench.transforms.opaque import OpaqueCall, call_rule, replayed_error, unwrapped
from workbench.transforms.rule_check import (
    LostDerivatives,
    is_differentiated,
    levels_of,
    lost_derivatives,
)
from workbench.transforms.states import stateful_in

Rules = tuple[Function, ...]
#: The forward rules whose transposes are running, each by the `Linearity` that all copies share.
_transposed: ContextVar[tuple[Linearity, ...]] = ContextVar("transposed", default=())


def _checksums(values: Values) -> np.ndarray | None:
    """A few numbers that change when any of the values does, or None if those are not known."""
    if any(map(abstract_level, values)):
        return None
    vectors = [np.nan_to_num(np.ravel(peek(x)).astype(float), posinf=1, neginf=-1) for x in values]
    with np.errstate(over="ignore"):
        pairs = [[x @ np.cos(np.arange(x.size)), np.linalg.norm(x)] for x in vectors]
    return np.reshape(pairs, (-1, 2))


def _pair(returned: Any, rule: Function, parts: str) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ArgumentTypeError(
            f"The rule {name_of(rule)} did not return a pair.", f"Return ({parts})."
        )
    return returned[0], returned[1]


def _are_floats(values: Values) -> list[bool]:
    return [is_inexact(value) for value in values]


class _OutsideCustomFunctions(Captures):
    """A search that does not enter custom functions, whose derivatives are their own concern."""

    has_met_one = False

    def _visit(self, thing: Any, route: Any) -> None:
        if isinstance(thing, _CustomFunction):
            self.has_met_one = True
        else:
            super()._visit(thing, route)


def _call_only_custom_functions(rules: Rules) -> bool:
    search = _OutsideCustomFunctions(rules, data=False)
    own = {id(getattr(rule, "__func__", rule)) for rule in rules}
    functions = (x for x in search.covered.values() if type(x) is types.FunctionType)
    # A search takes in the special methods of each object, whether the rules use them or not.
    return search.has_met_one and all(id(x) in own or x.__name__[:2] == "__" for x in functions)


class _CustomCall(OpaqueCall):
    """One call of a function with rules."""

    def __init__(self, custom: _CustomFunction, args: tuple[Any, ...]) -> None:
        self.custom, self.f, self.rules = custom, custom._f, custom._rules
        self.name = name_of(self.f)
        self.args = FlatTree(args, is_operand)
        self.copies = Copies(self.args)
        self._cells = [layer._cell for layer in stateful_in(args)]
        self.result: FlatTree | None = None
        #: The variables of the function and its rules, saved when the call returned.
        self.scope: SavedScope | None = None
        self._recorded: np.ndarray | None = None

    def remember_results(self, results: Values) -> None:
        self._recorded = _checksums(results)

    def _check_repeated(self, results: Values) -> None:
        then = self._recorded
        if then is None or (now := _checksums(results)) is None:
            return
        if np.any(np.abs(now - then) > 1e-4 * then[:, 1:] + 1e-12):
            raise replayed_error(self.name)

    def outputs(self, returned: Tree) -> Values:
        """The values in a result. All ways of computing it must agree on its shapes and dtypes."""
        if self.result is None:
            self.result = FlatTree(tree_map(boxed, returned), is_array)
            values = self.result.values
            self.result.check_leaves("result", "leave it out")
            self.result.without_values()
            return values
        leaves = flatten_like(self.result.structure, returned, "the rule's value", self.name)
        values = [to_operand(leaves[place]) for place in self.result.places]
        for value, like in zip(values, self.result.values, strict=True):
            if value.shape != like.shape:
                raise ShapeError(
                    f"{self.name} gives shape {like.shape}, but its rule gives {value.shape}.",
                    "Return the function's own value from the rule.",
                )
        self._check_repeated(values)
        return [
            cast(value, like.dtype) for value, like in zip(values, self.result.values, strict=True)
        ]

    def arguments(self, operands: Values) -> Tree:
        """The arguments, with these values in them. Stateful layers share the caller's states."""
        args = self.args.as_result(operands)
        self.copies.note(args, operands)
        for layer, cell in zip(stateful_in(args), self._cells, strict=True):
            layer._cell = cell
        return args

    def evaluate(self, operands: Values) -> Values:
        args = self.arguments(operands)
        try:
            returned = call_rule(self.f, args, self.scope)
        except Exception as error:
            is_foreign = not (isinstance(error, WorkbenchError) or is_from_callback(error))
            if is_foreign and any(map(abstract_level, operands)):
                error.add_note(
                    f"Under jit, vmap and loops, and in Jacobians, {self.name} gets traced values "
                    "and not numbers. Let it call other libraries through wb.callback."
                )
            raise
        return self.outputs(returned)

    def slopes(self, rules: Rules, primals: Values, direction: Values) -> tuple[Values, Values]:
        """The values and the slopes that `rules` give, for `lost_derivatives`."""
        raise NotImplementedError

    def differentiable_rules(self, primals: Values) -> tuple[Rules, bool]:
        """The rules, in a form that an enclosing derivative of `primals` can pass through.

        Also says whether that derivative is lost on the way to the rules' value.
        """
        if not any(map(is_differentiated, primals)):
            return self.rules, False
        rules = tuple(map(self.scope.as_before, self.rules)) if self.scope else self.rules
        if _call_only_custom_functions(rules):  # The usual case, as opposed to a raw solver.
            return self.rules, False
        variables = variables_of(Captures(rules, data=False, skipped=[id(self.custom)]))
        functions = [
            x for x in variables.values() if isinstance(x, _CustomFunction | types.FunctionType)
        ]
        lost = self._lost(rules, primals)
        # A slope that has nothing in common with the function may be stopped on purpose.
        if lost and not (lost.in_slope and (lost.in_value or self._is_built_on(functions))):
            return self.rules, lost.in_value
        if any(x is self.f for x in variables.values()):  # Let them call the custom one instead.
            replacements = {id(self.f): self.custom, id(self.custom): self.custom}
            rules = FunctionCopier(variables, replacements)(rules)
            if (left := self._lost(rules, primals)) and not left.in_slope:
                return rules, left.in_value
        if lost is None:  # Unless the trial's point was at fault, the real call raises too.
            return self.rules, False
        raise UnsupportedError(
            f"The rule of {self.name} is being differentiated, but it computes its slope from a "
            "value through which no derivative passes, such as that of a raw solver.",
            "In the rule, get the value by calling the function that wb.custom_jvp or "
            "wb.custom_vjp returned.",
        )

    def _is_built_on(self, functions: list[Any]) -> bool:
        """Whether the raw function is one of these, or calls one."""
        own = Captures([self.f], data=False).covered
        return any(id(x) in own for x in functions if not isinstance(x, _CustomFunction))

    def _lost(self, rules: Rules, primals: Values) -> LostDerivatives | None:
        trial = copy.copy(self)
        trial.result = trial.scope = trial._recorded = None
        return lost_derivatives(functools.partial(trial.slopes, rules), primals)


class _CustomJvpCall(_CustomCall):
    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        rules, is_value_lost = self.differentiable_rules(primals)
        results, result_tangents = self._pushed(rules, primals, tangents)
        return self(*primals) if is_value_lost else results, result_tangents

    def slopes(self, rules: Rules, primals: Values, direction: Values) -> tuple[Values, Values]:
        return self._pushed(rules, primals, direction)

    def _pushed(self, rules: Rules, primals: Values, tangents: Values) -> tuple[Values, Values]:
        leaves = [0.0 if type(leaf) in (int, float) else None for leaf in self.args.leaves]
        for place, primal, tangent in zip(self.args.places, primals, tangents, strict=True):
            leaves[place] = to_result(
                zeros(primal.shape, float_dtype(primal)) if tangent is None else tangent
            )
        (rule,) = rules
        returned = call_rule(
            rule, (self.arguments(primals), self.args.structure.unflatten(leaves)), self.scope
        )
        value, tangent = _pair(returned, rule, "value, tangent")
        results = self.outputs(value)
        assert self.result is not None
        directions = self.result.matching(tangent, "tangent", "value", broadcast=True)
        return results, spread(chosen(directions, _are_floats(results)), _are_floats(results))

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        active = flagged(wanted, len(primals))

        def rule(*tangents: Value) -> Values:
            results, result_tangents = self.jvp(primals, spread(tangents, active))
            return [*results, *flat.or_zeros(result_tangents, results)]

        def is_circular(call: Call) -> bool:
            """Whether the rule applies to tangents a function whose transpose it is to give."""
            inner = unwrapped(call)
            return isinstance(inner, _CustomJvpCall) and inner.custom._linearity in pending

        pending = (*_transposed.get(), self.custom._linearity)
        linear = Linear(self.name, rule, chosen(primals, active), is_circular)
        count = len(linear.graph.outputs) // 2
        linear.require_linear(
            slice(count, None),
            f"Reverse mode needs the rule of {self.name} to be linear in the tangents",
            "Only add, scale and rearrange tangents, or write the rule with custom_vjp.",
            self.custom._linearity,
        )
        results = linear.at_zero(count)

        def pullback(residuals: Values, cotangents: Values) -> Values:
            seeds = [*[None] * count, *cotangents]
            return run_with(_transposed, pending, lambda: linear.transposed(residuals, seeds))

        return results, _are_floats(results), linear.captured, pullback


class _CustomVjpCall(_CustomCall):
    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        rules, is_value_lost = self.differentiable_rules(primals)
        results, residuals, pullback = self._forward(rules, primals, wanted)
        return (
            self(*primals) if is_value_lost else results,
            _are_floats(results),
            residuals,
            pullback,
        )

    def slopes(self, rules: Rules, primals: Values, direction: Values) -> tuple[Values, Values]:
        wanted = [i for i, primal in enumerate(primals) if is_inexact(primal)]
        results, residuals, pullback = self._forward(rules, primals, wanted)
        rng = np.random.default_rng(0)
        cotangents = [np.asarray(rng.uniform(0.5, 1, x.shape), float_dtype(x))[()] for x in results]
        return results, pullback(residuals, cotangents)

    def _forward(
        self, rules: Rules, primals: Values, wanted: Sequence[int]
    ) -> tuple[Values, Values, Pullback]:
        forward, backward = rules
        returned = call_rule(forward, self.arguments(primals), self.scope)
        value, saved = _pair(returned, forward, "value, residuals")
        results, kept = self.outputs(value), FlatTree(saved, is_operand, exact=True)

        def pullback(residuals: Values, cotangents: Values) -> Values:
            assert self.result is not None
            terms = call_rule(
                backward,
                (kept.as_result(residuals), self.result.derivatives(cotangents)),
                self.scope,
            )
            count = self.args.structure.num_children
            if not isinstance(terms, tuple | list) or len(terms) != count:
                raise ArgumentTypeError(
                    f"The rule {name_of(backward)} must return a tuple of {count}.",
                    "Return a cotangent, or None, for each argument, as in `return (g,)`.",
                )
            every = self.args.matching(tuple(terms), "cotangent", "argument", none_is_zero=True)
            return [every[i] for i in wanted]

        return results, kept.values, pullback

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        wanted = [i for i, tangent in enumerate(tangents) if tangent is not None]
        results, active, residuals, pullback = self.vjp(primals, wanted)
        what = f"Forward mode needs the backward rule of {self.name} to be linear in the cotangents"
        fix = (
            "Use reverse mode, or give the function a custom_jvp. If the rule calls a solver, give "
            "that a custom_vjp of its own."
        )
        try:
            linear = Linear(
                self.name,
                lambda *cotangents: flat.or_zeros(
                    pullback(residuals, spread(cotangents, active)), [primals[i] for i in wanted]
                ),
                chosen(results, active),
            )
        except (WorkbenchError, TypeError) as error:
            if is_from_callback(error):
                raise
            raise ModeError(f"{what}, and to be plain NumPy that can be traced.", fix) from error
        linear.require_linear(slice(None), what, fix, self.custom._linearity)
        return results, spread(
            linear.transposed(linear.captured, [tangents[i] for i in wanted]), active
        )


class _CustomFunction(Copyable):
    _guarded = ("_f", "_rules")
    _call_class: type[_CustomCall]
    _definer: str

    def __init__(self, f: Function) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f = f
        self._set_rules()

    def _set_rules(self, *rules: Function) -> None:
        self._rules, self._linearity = rules, Linearity()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self._by_position(args, kwargs)
        if not has_tracer(flatten(without_const(args))[0]):
            return call(self._f, args, {})
        if not self._rules:
            raise ArgumentTypeError(
                f"{name_of(self._f)} has no rule yet.", f"Call its .{self._definer} first."
            )
        custom_call = self._call_class(self, without_const(args))
        operands = custom_call.args.values
        custom_call.args.without_values()  # A graph may keep the call, but not the arrays.
        results = custom_call.copies.call(custom_call.name, custom_call, operands)
        # A graph may run the function and all its rules later, and a tape only the backward rule.
        levels = [*running(), *(level for x in operands for level in levels_of(x))]
        is_staged = any(level.mode == "stage" for level in levels)
        custom_call.scope = SavedScope(
            *((custom_call.f, *custom_call.rules) if is_staged else custom_call.rules[1:])
        )
        assert custom_call.result is not None
        return custom_call.result.as_result(results)

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            signature = inspect.signature(self._f)
        except ValueError:
            signature = None
        if isinstance(self._f, types.FunctionType) and signature:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise ArgumentTypeError(
                f"The rule of {name_of(self._f)} cannot be given the keyword {next(iter(kwargs))}.",
                "Make it a positional parameter.",
            )
        return args


class custom_jvp(_CustomFunction):
    """Give a function a forward rule of its own, from which reverse mode follows.

    The rule takes a tuple of the arguments and one of their tangents, and returns the value and
    its tangent. It must be linear in the tangents. Where the arguments are known, the function
    gets plain NumPy arrays, so it may call any library. Elsewhere it may do so through `callback`.

    Examples
    --------
    >>> @wb.custom_jvp
    ... def softplus(x):
    ...     return np.log(1 + np.exp(x))
    >>> @softplus.defjvp
    ... def rule(primals, tangents):
    ...     (x,), (t,) = primals, tangents
    ...     return softplus(x), t / (1 + np.exp(-x))
    >>> wb.grad(softplus)(0.0)
    np.float64(0.5)
    """

    _call_class, _definer = _CustomJvpCall, "defjvp"

    def defjvp(self, rule: Function) -> Function:
        """Set the rule. It can serve as a decorator.

        Parameters
        ----------
        rule : callable
            ``rule(primals, tangents) -> (value, tangent)``. It gets a tuple of the arguments and
            one of their tangents, and must be linear in the tangents.

        Examples
        --------
        >>> rounded = wb.custom_jvp(np.round)
        >>> _ = rounded.defjvp(lambda primals, tangents: (rounded(*primals), tangents[0]))
        >>> wb.value_and_grad(rounded)(2.25)
        (np.float64(2.0), np.float64(1.0))
        """
        self._set_rules(rule)
        return rule


class custom_vjp(_CustomFunction):
    """Give a function a reverse rule of its own. Forward mode follows if the rule is linear.

    The rules may call the function itself and other custom functions, as those of a solver call
    the transposed solver. Then it has derivatives of every order.

    Examples
    --------
    >>> @wb.custom_vjp
    ... def clipped(x):
    ...     return x
    >>> clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    >>> wb.grad(lambda x: 10 * clipped(x))(2.0)
    np.float64(1.0)
    """

    _call_class, _definer = _CustomVjpCall, "defvjp"

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Set the rule.

        Parameters
        ----------
        fwd : callable
            ``fwd(*args) -> (value, residuals)``. The residuals are a tree of what `bwd` needs.
        bwd : callable
            ``bwd(residuals, cotangent)`` returns a tuple with a cotangent, or None for zero, for
            each argument.

        Examples
        --------
        >>> sine = wb.custom_vjp(np.sin)
        >>> sine.defvjp(lambda x: (np.sin(x), np.cos(x)), lambda slope, g: (slope * g,))
        >>> wb.grad(sine)(0.0)
        np.float64(1.0)
        """
        self._set_rules(fwd, bwd)

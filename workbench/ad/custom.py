"""Derivative rules of the user's own: custom_jvp and custom_vjp."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ad import operands as flat
from workbench.ad.boundary import Numbers
from workbench.ad.calling import Function, call, without_const
from workbench.ad.closures import Closures
from workbench.ad.leaves import FLOAT, enter, float_dtype, is_array, release
from workbench.ad.opaque import OpaqueCall
from workbench.ad.operands import Flags, chosen, spread
from workbench.ad.states import stateful_in
from workbench.ad.transpose import Linear
from workbench.core.call import Pull, Values
from workbench.core.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    ModeError,
    ShapeError,
    WorkbenchError,
)
from workbench.core.interpreter import hiding_level, peek
from workbench.core.op import Value
from workbench.core.source import name_of
from workbench.core.trees import Tree, flatten, flatten_like
from workbench.core.watch import Watched
from workbench.numpy._convert import DTYPES, has_traced, has_tracer
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast


def _is_operand(leaf: Any) -> bool:
    """Python numbers are not, so that they reach a rule as they are."""
    if type(leaf) in (int, float) or not is_array(leaf):
        return False
    return getattr(leaf, "dtype", FLOAT) in DTYPES or has_traced(leaf)


def _fingerprint(values: Values) -> np.ndarray | None:
    """A few numbers that change when any of the values does, or None if those are not known."""
    if any(map(hiding_level, values)):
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
    return [value.dtype.kind == "f" for value in values]


class _Use(OpaqueCall):
    """One call of a function with rules."""

    def __init__(self, f: Function, rules: Sequence[Function], args: tuple[Any, ...]) -> None:
        self.name, self.f, self.rules = name_of(f), f, rules
        self.args = Numbers(args, _is_operand)
        self._cells = [layer._cell for layer in stateful_in(args)]
        self.result: Numbers | None = None
        self.closures = Closures(f, *rules)
        self._pinned: np.ndarray | None = None

    def pin(self, results: Values) -> None:
        self._pinned = _fingerprint(results)

    def _check_repeated(self, results: Values) -> None:
        then = self._pinned
        if then is None or (now := _fingerprint(results)) is None:
            return
        if np.any(np.abs(now - then) > 1e-4 * then[:, 1:] + 1e-12):
            raise ArgumentValueError(
                f"{self.name} gave another value when it was replayed, so its derivative would not "
                "be that of the first call.",
                "Pass it what changes, such as random numbers, as arguments.",
            )

    def outputs(self, returned: Tree) -> Values:
        """The values in a result. All ways of computing it must agree on its shapes and dtypes."""
        if self.result is None:
            self.result = Numbers(returned, is_array)
            values = self.result.values
            self.result.check_leaves("result", "leave it out")
            self.result.without_values()
            return values
        leaves = flatten_like(self.result.structure, returned, "the rule's value", self.name)
        values = [enter(leaves[place]) for place in self.result.places]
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
        """The arguments with these values. Their states are those of the caller's."""
        args = self.args.released(operands)
        for layer, cell in zip(stateful_in(args), self._cells, strict=True):
            layer._cell = cell
        return args

    def evaluate(self, operands: Values) -> Values:
        args = self.arguments(operands)
        try:
            returned = self.closures.call(self.f, *args)
        except Exception as error:
            if not isinstance(error, WorkbenchError) and any(map(hiding_level, operands)):
                error.add_note(
                    f"Under jit, vmap and scan, {self.name} gets traced values and not numbers, so "
                    "it cannot call other libraries. Use it outside those, or use wb.elementwise."
                )
            raise
        return self.outputs(returned)


class _JvpUse(_Use):
    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        leaves = [0.0 if type(leaf) in (int, float) else None for leaf in self.args.leaves]
        for place, primal, tangent in zip(self.args.places, primals, tangents, strict=True):
            leaves[place] = release(
                zeros(primal.shape, float_dtype(primal)) if tangent is None else tangent
            )
        (rule,) = self.rules
        returned = self.closures.call(
            rule, self.arguments(primals), self.args.structure.unflatten(leaves)
        )
        value, tangent = _pair(returned, rule, "value, tangent")
        results = self.outputs(value)
        assert self.result is not None
        directions = self.result.matching(tangent, "tangent", "value", broadcast=True)
        return results, spread(chosen(directions, _are_floats(results)), _are_floats(results))

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pull]:
        moved = [i in wanted for i in range(len(primals))]

        def rule(*tangents: Value) -> Values:
            results, result_tangents = self.jvp(primals, spread(tangents, moved))
            return [*results, *flat.or_zeros(result_tangents, results)]

        linear = Linear(self.name, rule, chosen(primals, moved))
        count = len(linear.graph.outputs) // 2
        linear.require_linear(
            slice(count, None),
            f"Reverse mode needs the rule of {self.name} to be linear in the tangents",
            "Only add, scale and rearrange tangents, or write the rule with custom_vjp.",
        )
        results = linear.at_zero(count)

        def pull(residuals: Values, cotangents: Values) -> Values:
            return linear.transposed(residuals, [*[None] * count, *cotangents])

        return results, _are_floats(results), linear.captured, pull


class _VjpUse(_Use):
    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pull]:
        forward, backward = self.rules
        returned = self.closures.call(forward, *self.arguments(primals))
        value, saved = _pair(returned, forward, "value, residuals")
        results, kept = self.outputs(value), Numbers(saved, _is_operand, exact=True)

        def pull(residuals: Values, cotangents: Values) -> Values:
            assert self.result is not None
            terms = self.closures.call(
                backward, kept.released(residuals), self.result.derivatives(cotangents)
            )
            count = self.args.structure.num_children
            if not isinstance(terms, tuple | list) or len(terms) != count:
                raise ArgumentTypeError(
                    f"The rule {name_of(backward)} must return a tuple of {count}.",
                    "Return a cotangent, or None, for each argument, as in `return (g,)`.",
                )
            every = self.args.matching(tuple(terms), "cotangent", "argument", none_is_zero=True)
            return [every[i] for i in wanted]

        return results, _are_floats(results), kept.values, pull

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        wanted = [i for i, tangent in enumerate(tangents) if tangent is not None]
        results, active, residuals, pull = self.vjp(primals, wanted)
        what = f"Forward mode needs the backward rule of {self.name} to be linear in the cotangents"
        fix = "Use reverse mode, or give the function a custom_jvp."
        try:
            linear = Linear(
                self.name,
                lambda *cotangents: flat.or_zeros(
                    pull(residuals, spread(cotangents, active)), [primals[i] for i in wanted]
                ),
                chosen(results, active),
            )
        except (WorkbenchError, TypeError) as error:
            raise ModeError(f"{what}, and to be plain NumPy that can be traced.", fix) from error
        linear.require_linear(slice(None), what, fix)
        return results, spread(
            linear.transposed(linear.captured, [tangents[i] for i in wanted]), active
        )


class _Custom(Watched):
    _use: type[_Use]
    _definer: str

    def __init__(self, f: Function) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f = f
        self._rules: tuple[Function, ...] = ()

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
        use = self._use(self._f, self._rules, without_const(args))
        operands = use.args.values
        use.args.without_values()  # The use may be kept for a replay, but they must not be.
        results = use(*operands)
        assert use.result is not None
        return use.result.released(results)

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


class custom_jvp(_Custom):
    """Give a function a forward rule of its own, from which reverse mode follows.

    The rule takes a tuple of the arguments and one of their tangents, and returns the value and
    its tangent. It must be linear in the tangents. Where the arguments are known, the function
    gets plain NumPy arrays, so it may call any library.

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

    _use, _definer = _JvpUse, "defjvp"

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
        self._rules = (rule,)
        return rule


class custom_vjp(_Custom):
    """Give a function a reverse rule of its own. Forward mode follows if the rule is linear.

    Examples
    --------
    >>> @wb.custom_vjp
    ... def clipped(x):
    ...     return x
    >>> clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    >>> wb.grad(lambda x: 10 * clipped(x))(2.0)
    np.float64(1.0)
    """

    _use, _definer = _VjpUse, "defvjp"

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
        self._rules = (fwd, bwd)

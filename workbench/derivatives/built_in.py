"""The built-in backends: reverse mode, forward mode, finite differences, and `SecondOrder`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.compiler.devices import check_device
from workbench.compiler.jit import jit
from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.trees import Tree
from workbench.derivatives.backends import Arguments, Backend, checked
from workbench.derivatives.flat import FlatFunction
from workbench.numpy._traced import Array
from workbench.transforms.calling import Function, Point
from workbench.transforms.grad import (
    jvp,
    require_scalar,
    run_reverse,
    stop_gradient,
    sweep_scalar,
    vjp,
)
from workbench.transforms.jacobians import Blocks, as_tree, by_columns, by_rows
from workbench.transforms.linearized import Linearized


def value_and_jacobians(point: Point, found: Blocks) -> tuple[Any, ...]:
    """The value, the aux if there is one, and a tuple with the Jacobian in each argument."""
    result, primal, blocks = found
    jacobians = as_tree(blocks, point, result, point.positions)
    return result.value(primal), *result.extras(primal), jacobians


@dataclass(frozen=True)
class Automatic(Backend):
    """The base of `AutoReverse` and `AutoForward`."""

    compile: bool = False
    device: str = "cpu"

    def __post_init__(self) -> None:
        if not isinstance(self.compile, bool):
            raise ArgumentTypeError(f"compile is {self.compile!r}.", "Give True or False.")
        check_device(self.device)
        if self.device != "cpu" and not self.compile:
            raise ArgumentValueError(
                f"Only compiled plans run on {self.device}, but compile is False.",
                f'Write {type(self).__name__}(compile=True, device="{self.device}").',
            )

    def _check(self) -> None:
        """Nothing to check: it overrides the private methods instead of the public ones."""

    def _uncompiled(self) -> Backend:
        return replace(self, compile=False, device="cpu") if self.compile else self

    def _tangent(self, f: Function, args: Arguments, tangents: Arguments) -> Tree:
        return jvp(f, args, tangents)[1]

    def _jit_if_compiled(self, linear: Function) -> Function:
        return jit(linear, device=self.device) if self.compile else linear

    def _pushforward(self, f: Function, args: Arguments) -> tuple[Tree, Function]:
        point = Point.whole(f, args)
        push = Linearized("pushforward", point)

        def pushforward(tangents: Arguments) -> Tree:
            directions = point.matching(tangents, "tangents", "arguments")
            return push.result.derivatives(push(flat.or_zeros(directions, point.values)))

        return push.result.value(push.primal), self._jit_if_compiled(pushforward)

    def _pullback(self, f: Function, args: Arguments) -> tuple[Tree, Function]:
        value, pullback = vjp(f, *args)
        return value, self._jit_if_compiled(pullback)


@dataclass(frozen=True)
class AutoReverse(Automatic):
    """Reverse mode, the default. Pushforwards use forward mode, and so do outer derivatives.

    Parameters
    ----------
    compile : bool
        Whether to run as a compiled plan, which is kept for later calls with the same function.
    device : {"cpu", "cuda", "cuda-sim"}
        Where the plan runs, as in `jit`. A device other than "cpu" needs `compile`.

    Examples
    --------
    >>> wb.gradient(np.sin, 0.0, backend=wb.AutoReverse(compile=True))
    (np.float64(1.0),)
    """

    def _second_order(self) -> tuple[Backend, Backend]:
        return AutoForward(self.compile, self.device), self

    def _gradient(self, name: str, f: Function, args: Arguments) -> tuple[Tree, Tree, Arguments]:
        point = Point.whole(f, args)
        level, result = run_reverse(name, point, has_aux=True)
        gradients = point.derivatives(sweep_scalar(level, result))
        return result.value(level.primal), *result.extras(level.primal), gradients

    def _jacobian(self, f: Function, args: Arguments) -> tuple[Tree, Tree]:
        point = Point.whole(f, args)
        return value_and_jacobians(point, by_rows("jacobian", point, has_aux=False))


@dataclass(frozen=True)
class AutoForward(Automatic):
    """Forward mode, with a pass for each number in the arguments. Pullbacks use reverse mode.

    Parameters
    ----------
    compile, device
        As for `AutoReverse`.

    Examples
    --------
    >>> wb.jacobian(lambda t: t * np.array([1.0, 2.0]), 5.0, backend=wb.AutoForward())
    (array([1., 2.]),)
    """

    def _gradient(self, name: str, f: Function, args: Arguments) -> tuple[Tree, Tree, Arguments]:
        point, check = Point.whole(f, args), functools.partial(require_scalar, name, f)
        return value_and_jacobians(point, by_columns(name, point, has_aux=True, check=check))

    def _jacobian(self, f: Function, args: Arguments) -> tuple[Tree, Tree]:
        point = Point.whole(f, args)
        return value_and_jacobians(point, by_columns("jacobian", point, has_aux=False))


@dataclass(frozen=True)
class AutoFiniteDiff(Backend):
    """Central finite differences, for any function of floats, traceable or not.

    They are good to about two thirds of the dtype's digits, and half for second derivatives,
    if `f` varies on the scale of ``max(1, |x|)``.

    Examples
    --------
    >>> (slope,) = wb.gradient(np.exp, 0.0, backend=wb.AutoFiniteDiff())
    >>> print(f"{slope:.8f}")
    1.00000000
    """

    #: The step eps ** (1 / root) balances truncation and rounding. Second order takes 4.
    _root: int = field(default=3, repr=False, kw_only=True)

    def _second_order(self) -> tuple[Backend, Backend]:
        return AutoFiniteDiff(_root=4), AutoFiniteDiff(_root=4)

    def pushforward_function(self, f: Function, *args: Array) -> Function:
        if not isinstance(f, FlatFunction):
            return super().pushforward_function(f, *args)
        f.check_unchanged()
        eps = max(float(np.finfo(x.dtype).eps) for x in (*args, f.y))

        def push(tangents: Sequence[Array]) -> Array:
            pairs = list(zip(args, tangents, strict=True))
            # Choose h so that no element moves by more than the step times max(1, |x|).
            speeds = (np.max(np.abs(t) / np.maximum(1, np.abs(x))) for x, t in pairs if np.size(x))
            speed = stop_gradient(functools.reduce(np.maximum, speeds, np.float64(0)))
            h = eps ** (1 / self._root) / (speed + (speed == 0))
            ahead, behind = (f(*((x + s * t).astype(x.dtype) for x, t in pairs)) for s in (h, -h))
            return (ahead - behind) / (2 * h)

        return push


@dataclass(frozen=True)
class SecondOrder(Backend):
    """Second derivatives by exactly `outer` over `inner`. First derivatives use `inner`.

    Parameters
    ----------
    outer : Backend
        Differentiates the gradient.
    inner : Backend
        Computes that gradient.

    Examples
    --------
    >>> backend = wb.SecondOrder(wb.AutoReverse(), wb.AutoForward())
    >>> wb.hessian(lambda x: x**3, 2.0, backend=backend)
    np.float64(12.0)
    """

    outer: Backend
    inner: Backend

    def __post_init__(self) -> None:
        self._check()

    def _check(self) -> None:
        for part in (self.outer, self.inner):
            if isinstance(checked(part), SecondOrder):
                raise ArgumentTypeError(
                    "SecondOrder takes two first-order backends.", "Nest calls for higher orders."
                )
        devices = {self.outer.device, self.inner.device} - {"cpu"}
        if devices and (len(devices) > 1 or not self.compile):
            raise ArgumentValueError(
                f"{self.outer} over {self.inner} cannot run as one plan on {self.device}.",
                "Pair AutoReverse and AutoForward, on one device.",
            )

    @property
    def device(self) -> str:  # type: ignore[override]
        return self.inner.device if self.outer.device == "cpu" else self.outer.device

    @property
    def compile(self) -> bool:  # type: ignore[override]
        """Only `AutoReverse` and `AutoForward` can be compiled."""
        parts = (self.outer, self.inner)
        return all(isinstance(part, Automatic) for part in parts) and any(
            part.compile for part in parts
        )

    def _uncompiled(self) -> Backend:
        return SecondOrder(self.outer._uncompiled(), self.inner._uncompiled())

    def _second_order(self) -> tuple[Backend, Backend]:
        if isinstance(self.outer, AutoFiniteDiff) and isinstance(self.inner, AutoFiniteDiff):
            return self.inner._second_order()
        return self.outer, self.inner

    def _pushforward(self, f: Function, args: Arguments) -> tuple[Tree, Function]:
        return self.inner._pushforward(f, args)

    def _tangent(self, f: Function, args: Arguments, tangents: Arguments) -> Tree:
        return self.inner._tangent(f, args, tangents)

    def _pullback(self, f: Function, args: Arguments) -> tuple[Tree, Function]:
        return self.inner._pullback(f, args)

    def _gradient(self, name: str, f: Function, args: Arguments) -> Any:
        return self.inner._gradient(name, f, args)

    def _jacobian(self, f: Function, args: Arguments) -> tuple[Tree, Tree]:
        return self.inner._jacobian(f, args)


REVERSE = AutoReverse()

"""Tracers, the stack of interpreters, and `bind`, which sends each operator to one of them.

A running transform, such as `grad` or `vmap`, is an `Interpreter`. It calls the user's function
with tracers in the place of arrays. An operator goes to the innermost interpreter that has a tracer
among its operands. That one treats the other operands as constants, and does its own work by
calling operators, which the enclosing interpreters see in their turn. So transforms nest to any
depth, and two derivatives never mix up their perturbations.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from workbench.core.errors import EscapedValueError, WorkbenchError
from workbench.core.values import Params, Shape, Value, Values

T = TypeVar("T")
#: An `Op` or a `Call`. Their modules build on this one.
Operator: TypeAlias = Any

#: The library's operators, by name.
OPS: dict[str, Operator] = {}
#: One counter numbers interpreters and the user's arrays, which tells if an array is from outside.
next_number = itertools.count().__next__
_innermost: ContextVar[Interpreter | None] = ContextVar("innermost", default=None)
#: An interpreter that also gets the operators whose tracers all belong to enclosing ones. A branch
#: of `cond` needs that, or what it computes from outer values would run even if it is not taken.
capturing: ContextVar[Interpreter | None] = ContextVar("capturing", default=None)
#: The innermost interpreter that `repeats`. It gets each call that is not pure, tracers or not.
repeating: ContextVar[Interpreter | None] = ContextVar("repeating", default=None)
#: The `Observer` (see `ad/observer.py`) of the interpreters that start from now on, or None.
observer: ContextVar[Any] = ContextVar("observer", default=None)


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Tracer, Any], Value]:
    def method(self: Tracer, other: Any) -> Value:
        if type(other) is float or type(other) is int:
            other = self.dtype.type(other)
        return dispatch(OPS[name], (other, self) if reflected else (self, other), {})

    return method


class Tracer:
    """An immutable value that belongs to one interpreter.

    The user's code gets it inside a mutable array, `Traced`. The arithmetic here is for derivative
    rules, on floats, so that they read as formulas.
    """

    __slots__ = ("dtype", "interpreter", "shape")
    __array_ufunc__ = None  # so that `array * tracer` comes here

    interpreter: Interpreter
    shape: Shape
    dtype: np.dtype
    #: The names of its attributes that hold values: see `ownership`.
    parts: ClassVar[tuple[str, ...]] = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def below(self) -> Value | None:
        """The value that this tracer wraps, or None if only its shape is known."""
        return None

    def abstracted_by(self) -> Interpreter | None:
        """The `jit` or `vmap` that makes this very tracer abstract, if any."""
        return self.interpreter if self.interpreter.is_abstract else None

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", True)

    def __neg__(self) -> Value:
        return OPS["negative"](self)


class Interpreter:
    """One running transform, also called a level. A subclass defines `apply` and `apply_call`."""

    #: What it does, such as "forward", "reverse", "batch" or "stage".
    mode: ClassVar[str]
    #: Whether its tracers stand for unknown values, or for several, so Python cannot test them.
    is_abstract: ClassVar[bool] = False
    #: Whether its function is traced once and then run any number of times, as a loop's body is.
    is_control_flow: ClassVar[bool] = False
    #: Whether one run of its function stands for many: for each call, step or example.
    repeats = False

    def __init__(self, name: str, function: object) -> None:
        #: The transform and the function that it was given, for messages.
        self.name, self.function = name, name_of(function)
        #: An inner interpreter has a higher number than those around it. None is used twice.
        self.number = next_number()
        self.closed = False
        self.outer: Interpreter | None = None
        self.repeated_by = repeating.get()
        self.observer: Any = None
        #: The last error of `concrete`, which NumPy may have replaced with one of its own.
        self.last_refusal: WorkbenchError | None = None

    def apply(self, op: Operator, operands: tuple[Value, ...], params: Params) -> Value:
        """Interpret an `Op`. Some operand is its own tracer, unless it is `capturing`."""
        raise NotImplementedError

    def apply_call(self, call: Operator, operands: Values) -> list[Value]:
        """Interpret a `Call`, which has several results."""
        raise NotImplementedError

    def owns(self, value: Value) -> bool:
        return isinstance(value, Tracer) and value.interpreter is self

    def run(self, body: Callable[[], T]) -> T:
        """Run `body` as the innermost interpreter. Afterwards its tracers cannot be used."""
        try:
            # In a copy of the context, not even an interrupt can leave the stack changed.
            return copy_context().run(self._run, body)
        finally:
            self.closed = True

    def run_again(self, body: Callable[[], T]) -> T:
        """Reopen it as the innermost one, for a pullback that still holds its tracers."""
        self.number, self.closed = next_number(), False
        return self.run(body)

    def _run(self, body: Callable[[], T]) -> T:
        self.outer = _innermost.get()
        if self.observer is None and (looking := observer.get()) is not None:
            self.observer = looking
            looking.started(self)
        _innermost.set(self)
        if self.repeats:
            repeating.set(self)
        return body()

    def escaped(self) -> WorkbenchError:
        """The error for one of its tracers that is used after it has closed."""
        return EscapedValueError(
            f"A traced value escaped from {self.name}({self.function}), which has returned.",
            "Return the value from the function (under grad, with has_aux=True) instead of "
            "keeping it in a variable, list or attribute outside.",
        )

    def unknown(self, need: str) -> WorkbenchError:
        """The error for Python code, described by `need`, that tests one of its abstract values."""
        raise NotImplementedError

    def numbers(self, tracer: Tracer, need: str) -> Value:
        """The numbers of one of its abstract tracers, for `concrete`. By default it has none."""
        self.last_refusal = self.unknown(need)
        raise self.last_refusal


def bind(op: Operator, *operands: Value, **params: Any) -> Value:
    """Call an `Op`. This is what ``op(*operands, **params)`` does."""
    return dispatch(op, operands, params)


def dispatch(op: Operator, operands: tuple[Value, ...], params: Params) -> Value:
    """Apply an `Op`: in the innermost interpreter among its operands, or with none in NumPy."""
    top = None
    for operand in operands:
        if isinstance(operand, Tracer):
            interpreter = operand.interpreter
            if top is None or interpreter.number > top.number:
                top = interpreter
    if top is not None:
        if top.closed:
            raise top.escaped()
        if (inner := capturing.get()) is not None and inner.number > top.number:
            top = inner
        if top.observer is None:
            return top.apply(op, operands, params)
        run = partial(_in_list, top.apply, op, operands, params)
        return top.observer.apply(top, op, operands, params, run)[0]
    try:
        if (looking := observer.get()) is None:
            return op.impl(*operands, **params) if params else op.impl(*operands)
        run = partial(_in_list, op.impl, *operands, **params)
        return looking.compute(op, operands, params, run)[0]
    except ValueError as error:
        failure = error
    op.infer(*operands, **params)  # If shapes are at fault, this raises a clearer error.
    raise failure


def _in_list(function: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Values:
    return [function(*args, **kwargs)]


def bind_call(call: Operator, *operands: Value) -> list[Value]:
    """The same as `bind`, for a `Call`."""
    levels = [x.interpreter for x in operands if isinstance(x, Tracer)]
    # A custom function passes its callbacks on by itself, when it is evaluated.
    if (repeater := repeating.get()) is not None and not (call.is_custom or call.is_pure):
        levels.append(repeater)
    if not levels:
        return list(call.evaluate(operands))
    top = max(levels, key=lambda interpreter: interpreter.number)
    if top.closed:
        raise top.escaped()
    if (inner := capturing.get()) is not None and inner.number > top.number:
        top = inner
    return send_call(top, call, operands)


def send_call(level: Interpreter, call: Operator, operands: Values) -> list[Value]:
    """Have one interpreter handle a call."""
    run = partial(level.apply_call, call, operands)
    if repeating.get() is not level.repeated_by:  # What it calls in turn goes further out.
        run = partial(run_with, repeating, level.repeated_by, run)
    return run() if level.observer is None else level.observer.apply(level, call, operands, {}, run)


def running() -> Iterator[Interpreter]:
    """The interpreters that this thread or task runs under, from the innermost out."""
    level = _innermost.get()
    while level is not None and not level.closed:
        yield level
        level = level.outer


def inside_transform() -> bool:
    level = _innermost.get()
    return level is not None and not level.closed


def leave_transforms() -> None:
    """Let the present context, which should be a copy, be outside all interpreters."""
    for variable in (_innermost, capturing, repeating, observer):
        variable.set(None)


def run_with(variable: ContextVar[Any], value: Any, run: Callable[[], T]) -> T:
    """``run()``, with a context variable set meanwhile."""
    context = copy_context()
    context.run(variable.set, value)
    return context.run(run)


def calls_are_opened() -> bool:
    """Whether an observer wants `jit` and `scan` to run as plain Python, to see their numbers."""
    looking = observer.get()
    return looking is not None and looking.opens_calls


def check_alive(value: Any) -> None:
    if isinstance(value, Tracer) and value.interpreter.closed:
        raise value.interpreter.escaped()


def abstract_level(value: Value) -> Interpreter | None:
    """The enclosing `jit` or `vmap` that makes this value abstract, if any."""
    while isinstance(value, Tracer):
        check_alive(value)
        if level := value.abstracted_by():
            return level
        value = value.below()
    return None


def concrete(value: Value, need: str) -> Value:
    """The NumPy value inside all tracers, for the Python code that `need` describes.

    Under `jit`, the plan then holds only for these very numbers. Under `vmap` it raises.
    """
    while isinstance(value, Tracer):
        check_alive(value)
        if value.abstracted_by():
            return value.interpreter.numbers(value, need)
        value = value.below()
    return value


def peek(value: Value) -> Value:
    """The numbers inside all tracers, with any batch axes in front. None for a staged value."""
    while isinstance(value, Tracer):
        value = value.below()
    return value


def name_of(function: object) -> str:
    """A function's name, for messages."""
    if isinstance(function, str):
        return function
    function = getattr(function, "func", function)  # functools.partial
    return getattr(function, "__name__", type(function).__name__)

"""The stack of running transforms.

Each running transform is an interpreter with a level that is never reused. The highest level
among an operator's operands handles it first, treats all lower ones as constants, and does its
work with operators, which the lower levels then see. That keeps nested perturbations apart.
"""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, ClassVar, Protocol, TypeVar

from workbench.core.call import Call, Values
from workbench.core.columns import blame_column
from workbench.core.errors import (
    ConcreteValueError,
    EscapedValueError,
    UnsupportedError,
    WorkbenchError,
)
from workbench.core.op import Op, Params, Tracer, Value
from workbench.core.source import name_of

T = TypeVar("T")

#: Numbers the levels, and the user's arrays among them, in the order that they were made.
next_number = itertools.count().__next__
_innermost: ContextVar[Interpreter | None] = ContextVar("innermost", default=None)
#: Set by `record` while someone is looking.
observer: ContextVar[Observer | None] = ContextVar("observer", default=None)

_PLAIN_NUMPY_NOTE = (
    "Plain NumPy was given a traced value in a place where it does not let Workbench take part. "
    "Use `import workbench.numpy as np`. With it, copy an array from outside with np.array(a) "
    "before you write a traced value into it, and index one by a traced value with "
    "workbench.numpy.take. For a function of another library, give its rule with wb.custom_jvp."
)
_LIBRARY_FIXES = {
    "pandas": "Use operators and NumPy's functions, such as np.dot(frame, x) for frame @ x and "
    "s = s + x for s += x, or call .to_numpy() on the series or frame first.",
    "numpy.random": "Draw the order, and index with it, as in x[:, rng.permutation(x.shape[1])].",
    "numpy.ma": "Use the masked array's .filled(0), and apply its mask yourself with np.where.",
}


class Observer(Protocol):
    #: Whether it wants to see inside jit, scan and checkpointed, which then run as plain Python.
    opens_calls: bool

    def started(self, interpreter: Interpreter) -> None:
        """An interpreter starts to run."""

    def named(self, tracers: Sequence[Tracer], names: Sequence[str]) -> None:
        """These tracers stand for the function's arguments."""


class Interpreter:
    """One running transform."""

    mode: ClassVar[str]
    #: Whether Python cannot branch on its values.
    hides_values: ClassVar[bool] = False

    def __init__(self, name: str, function: object) -> None:
        self.name = name
        self.function = name_of(function)
        self.level = next_number()
        self.closed = False
        self.outer: Interpreter | None = None
        #: Arrays that the library itself read for the function, and may later update in place.
        self.constants_read: dict[int, Value] = {}
        #: Whether plain NumPy took one of its values apart into an object array.
        self.met_plain_numpy = False
        #: Its last refusal of a value, which NumPy may have replaced with an error of its own.
        self.refused: WorkbenchError | None = None

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        """Interpret one operator. At least one operand is this interpreter's."""
        raise NotImplementedError

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        """The same for an operator that holds a program."""
        raise NotImplementedError

    def owns(self, value: Value) -> bool:
        return isinstance(value, Tracer) and value.interpreter is self

    def run(self, body: Callable[[], T]) -> T:
        """Run `body` as the innermost transform, and close this level for good."""
        try:
            # In a copy of the context, not even an interrupt can leave the stack changed.
            return copy_context().run(self._run, body)
        except Exception as error:
            self._explain(error)
            raise
        finally:
            self.closed = True

    def run_again(self, body: Callable[[], T]) -> T:
        """Open this level once more, above all that have started since."""
        self.level, self.closed = next_number(), False
        return self.run(body)

    def _run(self, body: Callable[[], T]) -> T:
        self.outer = _innermost.get()
        if (watching := observer.get()) is not None:
            watching.started(self)
        _innermost.set(self)
        return body()

    def _explain(self, error: Exception) -> None:
        refused, self.refused = self.refused, None
        if refused and not isinstance(error, WorkbenchError) and not self.met_plain_numpy:
            error.add_note(str(refused))
        if isinstance(error, WorkbenchError) and not isinstance(error, ConcreteValueError):
            return
        blame_column(error)
        library = _library_that_choked(error, self.met_plain_numpy)
        if library and not isinstance(error, WorkbenchError):
            raise UnsupportedError(
                f"{library} cannot compute this on traced values.", _LIBRARY_FIXES[library]
            ) from error
        suspect = self.met_plain_numpy or isinstance(error.__cause__, WorkbenchError)
        if suspect and _PLAIN_NUMPY_NOTE not in getattr(error, "__notes__", ()):
            error.add_note(_PLAIN_NUMPY_NOTE)

    def escaped(self) -> WorkbenchError:
        """The error for a value of this level that is used after the level closed."""
        return EscapedValueError(
            f"A traced value escaped from {self.name}({self.function}), which has returned.",
            "Return the value from the function (under grad, with has_aux=True) instead of "
            "keeping it in a variable, list or attribute outside.",
        )

    def unknown(self, need: str) -> WorkbenchError:
        """The error for Python's need of a value that this level cannot give."""
        raise NotImplementedError


class Unusable(Tracer):
    """Takes the place of a value, and raises the error that `refusal` makes on any use."""

    def __init__(self, like: Value, refusal: Callable[[], WorkbenchError]) -> None:
        self.shape, self.dtype = like.shape, like.dtype
        self.interpreter = Interpreter("no transform", None)
        self.interpreter.closed = True
        self.interpreter.escaped = refusal  # type: ignore[method-assign]


def _library_that_choked(error: Exception, met_plain_numpy: bool) -> str | None:
    """The library with arrays of its own that raised `error` over a traced value, if any."""
    if not isinstance(error, TypeError | AttributeError | NotImplementedError):
        return None
    # Compiled code shows no variables, but these words are said only of what is no ndarray.
    wants_array = str(error).endswith(("ndarray objects", "must be a numpy array"))
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        library = next((name for name in _LIBRARY_FIXES if module.startswith(name + ".")), None)
        given = (type(x).__module__ for x in frame.f_locals.values())
        is_ours = any(name.startswith("workbench.") for name in given)
        if library and (met_plain_numpy or wants_array or is_ours):
            return library
    return None


def running() -> Iterator[Interpreter]:
    """The transforms that this thread or task runs under, from the innermost out."""
    level = _innermost.get()
    while level is not None and not level.closed:
        yield level
        level = level.outer


def inside_transform() -> bool:
    level = _innermost.get()
    return level is not None and not level.closed


def calls_are_opened() -> bool:
    watching = observer.get()
    return watching is not None and watching.opens_calls


def check_alive(value: Any) -> None:
    if isinstance(value, Tracer) and value.interpreter.closed:
        raise value.interpreter.escaped()


def hiding_level(value: Value) -> Interpreter | None:
    """The level that stages or batches `value`, if there is one."""
    while isinstance(value, Tracer):
        check_alive(value)
        if level := value.hidden_by():
            return level
        value = value.below()
    return None


def concrete(value: Value, need: str) -> Value:
    """The NumPy value under all tracers. `need` says who asks, for the error if there is none."""
    if level := hiding_level(value):
        level.refused = level.unknown(need)
        raise level.refused
    return peek(value)


def peek(value: Value) -> Value:
    """The numbers under all tracers, for display: with batch axes in front, None if staged."""
    while isinstance(value, Tracer):
        value = value.below()
    return value

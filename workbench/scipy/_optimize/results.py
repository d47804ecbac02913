"""Runs one of SciPy's solvers, and gives each number in its result a derivative or a refusal."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import scipy.optimize

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import Tracer
from workbench.core.trees import Opaque, is_node, register_node
from workbench.core.values import FLOAT, Spec, Value, Values, is_inexact
from workbench.implicit.attached import Known, Refused
from workbench.implicit.closure import Closure, run_solver
from workbench.numpy._convert import is_weak, unbox
from workbench.numpy._traced import Traced, box
from workbench.ops import elementwise as ew
from workbench.ops.shape import broadcast

NUMBER, COUNT, FLAG = (Spec((), np.dtype(kind)) for kind in (float, np.int64, bool))
#: The fields that are one whole number or flag, whichever solver has them.
_COUNTS = dict.fromkeys(
    ["status", "nit", "nfev", "njev", "nhev", "iterations", "function_calls"], COUNT
) | dict.fromkeys(["success", "converged"], FLAG)
_FROM_THE_SOLUTION = "Compute it from the solution, as with wb.hessian or wb.jacobian"
_NEEDS_A_TRACE = "One of its functions cannot be traced: write it in NumPy, without math or float()"


def _new(kind: type, names: Sequence[str], values: Any) -> Any:
    result: Any = dict.__new__(kind)  # RootResults has an __init__ of its own.
    result.update(zip(names, values, strict=True))
    return result


for _kind in (scipy.optimize.OptimizeResult, scipy.optimize.RootResults):
    if not is_node(_kind):  # So that a transformed function can return one.
        register_node(
            _kind,
            lambda result: (list(result.values()), tuple(result), tuple(result)),
            lambda names, values, kind=_kind: _new(kind, names, values),  # type: ignore[misc]
        )


class Unavailable(Opaque):
    """Stands for a field of a result that cannot be given. It prints, and any other use raises."""

    __slots__ = ("_fix", "_what")

    def __init__(self, what: str, fix: str) -> None:
        self._what, self._fix = what, fix

    def __repr__(self) -> str:
        return f"<{self._what.removesuffix('.')}>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(self._what, self._fix)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("dtype", "shape"):  # Such as transforms look for.
            raise AttributeError(f"{self._what} {self._fix}" if name[0] != "_" else name)
        self._refuse()

    __hash__ = object.__hash__
    __eq__ = __ne__ = __lt__ = __gt__ = __bool__ = __contains__ = __iter__ = __getitem__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse
    __matmul__ = __rmatmul__ = __float__ = __array_function__ = __array_ufunc__ = _refuse


class Solution:
    """The result of a solver, while its fields are given their derivatives."""

    def __init__(
        self,
        name: str,
        solve: Callable[..., Mapping[str, Any]],
        closures: Sequence[Closure],
        args: Sequence[Any],
        like: Mapping[str, Spec],
        others: str,
        kind: type = scipy.optimize.OptimizeResult,
    ) -> None:
        """It runs ``solve(*functions, *args)``.

        Under `jit` and `vmap` the fields must be known beforehand. The arrays in `like` are then
        served, and of the `others`, which are names between spaces, just the counts and flags.
        """
        self._name, self._done, self._fix = name, set[str](), _FROM_THE_SOLUTION
        like = {**like, **{key: _COUNTS[key] for key in others.split() if key in _COUNTS}}

        def numbers(*args: Any) -> Any:
            found = solve(*args)
            pairs = like.items()  # A field that SciPy leaves out in a special case is 0.
            return [np.resize(found.get(k, 0), x.shape).astype(x.dtype) for k, x in pairs], found

        arrays, self.fields = run_solver(numbers, ([*like.values()], None), closures, *args)
        if self.fields is None:
            self.fields = _new(kind, list(like), arrays)
            for key in (key for key in others.split() if key not in like):
                self.fields[key] = Unavailable(
                    f"The `{key}` of {name} is not known under jit or vmap.",
                    "Read its other fields, such as the flag of success, or call it outside those.",
                )

    def __getitem__(self, key: str) -> Value:
        return unbox(self.fields[key])

    def set(self, key: str, value: Value, weak: bool = False) -> None:
        """`value` has its derivative. It is `weak` if SciPy gives a Python number."""
        if isinstance(value, Tracer):
            self.fields[key] = box(value, weak or is_weak(self.fields[key]))
        self._done.add(key)

    def derive(self, key: str, function: Callable[..., Value], *operands: Value) -> None:
        """Let the field, if there is one, have the derivative of ``function(*operands)``."""
        if _is_numbers(self.fields.get(key)):
            call = Known(name=f"{self._name}.{key}", function=lambda xs: [function(*xs[1:])])
            self.set(key, call(self[key], *operands)[0])

    def finish(self, causes: Values) -> Any:
        """The result. Its other floats refuse a derivative in the `causes`."""
        causes = [x for x in causes if isinstance(x, Tracer) and is_inexact(x)]
        for key in [key for key in self.fields if key not in self._done]:
            self.fields[key] = self._refusing(key, self.fields[key], causes)
        return self.fields

    def _refusing(self, key: str, field: Any, causes: Values) -> Any:
        if not causes or field is None or isinstance(field, str | int | Unavailable):
            return field
        name = f"The `{key}` of {self._name}"
        if isinstance(field, list | tuple):
            return type(field)(self._refusing(key, part, causes) for part in field)
        if not _is_numbers(field):
            what = f"{name} is a {type(field).__name__}, which cannot hold a derivative."
            return Unavailable(what, f"{_FROM_THE_SOLUTION}.")
        if not is_inexact(unbox(field)):
            return field
        fix = f"{self._fix}. If no derivative should pass, wrap it in wb.stop_gradient."
        call = Refused(name=f"{self._name}.{key}", fix=fix)
        return box(call(unbox(field), *causes)[0], is_weak(field))

    def set_untraced(self, keys: str, has_converged: Value, starts: Values, others: Values) -> None:
        """For a function that cannot be traced, and so depends on no traced value.

        Its solution does not move with the start, if the solver has converged. If any of the
        `others` is traced, as a bound may be, it has no derivative.
        """
        if any(isinstance(x, Tracer) and is_inexact(x) for x in others):
            self._fix = _NEEDS_A_TRACE
            return

        def unmoved(like: Value, has_converged: Value, *starts: Value) -> Value:
            zero = ew.where(has_converged, FLOAT.type(0), FLOAT.type(np.nan))
            return broadcast(sum(zero * ew.cast(_total(x), FLOAT) for x in starts), like.shape)

        for key in keys.split():
            if starts and _is_numbers(self.fields.get(key)):
                self.derive(key, unmoved, self[key], has_converged, *starts)


def _total(x: Value) -> Value:
    return unbox(np.sum(box(x)))


def _is_numbers(field: Any) -> bool:
    return isinstance(field, float | complex | np.ndarray | np.generic | Traced)

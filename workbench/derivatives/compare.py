"""`compare_backends`: one derivative by every backend, with a table of errors and times."""

from __future__ import annotations

import contextlib
import html
import inspect
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.core import plugins
from workbench.core.boundary import boundary
from workbench.core.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    NonScalarError,
    UnsupportedError,
)
from workbench.core.interpreter import inside_transform
from workbench.core.trees import Tree, flatten
from workbench.derivatives.arguments import require_point
from workbench.derivatives.backends import Arguments, Backend, checked
from workbench.derivatives.built_in import AutoFiniteDiff, AutoForward, AutoReverse
from workbench.derivatives.first_order import gradient, jacobian
from workbench.transforms.calling import Function
from workbench.transforms.states import StateChanges

#: Calls after the first go on until there are this many, or they have taken this long.
_REPEATS, _SECONDS = 10, 0.2
#: Above this many numbers, backends that make a pass for each are left out unless asked for.
_MANY = 2000


class Row(NamedTuple):
    """One backend's result. Where it gave none, the numbers are NaN and `note` says why.

    Attributes
    ----------
    backend : str
        Its name.
    disagreement : float
        The largest difference from the first row's result, relative to its largest entry.
    first_seconds : float
        The time of the first call, with any compilation.
    seconds : float
        The best time of up to 10 further calls.
    note : str
        Why it gave no result, such as its error.
    """

    backend: str
    disagreement: float = math.nan
    first_seconds: float = math.nan
    seconds: float = math.nan
    note: str = ""

    def _cells(self) -> list[str]:
        if math.isnan(self.seconds):
            return [self.backend, "", "", "", self.note]
        times = (f"{1000 * each:,.3f} ms" for each in (self.first_seconds, self.seconds))
        return [self.backend, f"{self.disagreement:.1e}", *times, self.note]


class Comparison(tuple[Row, ...]):
    """The rows of `compare_backends`, which show as a table."""

    def _table(self) -> list[list[str]]:
        return [
            ["backend", "disagreement", "first call", "later calls", ""],
            *map(Row._cells, self),
        ]

    def __repr__(self) -> str:
        table = self._table()
        first, *widths, _ = (max(map(len, column)) for column in zip(*table, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, numbers, widths), note]).rstrip()
            for name, *numbers, note in table
        )

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            sides = "left", "right", "right", "right", "left"
            return "".join(
                f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )

        head, *rows = self._table()
        body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
        return f"<table><thead><tr>{line('th', head)}</tr></thead><tbody>{body}</tbody></table>"


def _name(backend: Backend) -> str:
    if type(backend) in (AutoReverse, AutoForward):
        return f"{type(backend).__name__}({'compile=True' * backend.compile})"
    plain = type(backend).__repr__ is object.__repr__
    return f"{type(backend).__name__}()" if plain else repr(backend)


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"


def _installed(size: int) -> Iterator[Backend | Row]:
    """Each backend but the reference, or a row that says why it is skipped."""
    yield AutoReverse(compile=True)
    for slow in (AutoForward(), AutoFiniteDiff()):
        note = f"left out: it makes a pass for each of {size:,} numbers"
        yield slow if size <= _MANY else Row(_name(slow), note=note)
    for name in plugins.object_names():
        try:
            kind = plugins.load(name)
            if isinstance(kind, type) and issubclass(kind, Backend) and _needs_no_arguments(kind):
                yield kind()
        except Exception as error:
            if not isinstance(error.__cause__, ModuleNotFoundError):  # Else it is not installed.
                yield Row(f"{name}()", note=_summary(error))


def _needs_no_arguments(kind: type) -> bool:
    with contextlib.suppress(TypeError):
        inspect.signature(kind).bind()
        return True
    return False


def _numbers(derivatives: Tree) -> np.ndarray:
    by_param = isinstance(derivatives, Mapping)
    leaves = flatten(list(derivatives.values() if by_param else derivatives))[0]
    return np.concatenate([np.zeros(0), *(np.ravel(x) for x in leaves if x is not None)])


def _disagreement(found: np.ndarray, reference: np.ndarray) -> float:
    same = (found == reference) | (np.isnan(found) & np.isnan(reference))
    gap = np.max(np.abs(found[~same] - reference[~same]), initial=0)
    scale = np.max(np.abs(reference[np.isfinite(reference)]), initial=0)
    return math.inf if np.isnan(gap) else float(gap / (scale or 1))


def _timed(
    derivative: Function, f: Function, args: Arguments, backend: Backend
) -> tuple[np.ndarray, float, float]:
    """The derivative's numbers, the time of the first call, and the best of the later ones."""
    times: list[float] = []
    while len(times) <= _REPEATS and sum(times[1:]) < _SECONDS:
        with StateChanges().undone():  # Each call starts from the same states.
            start = time.perf_counter()
            result = derivative(f, *args, backend=backend)
            times.append(time.perf_counter() - start)
        if len(times) == 1:
            numbers = _numbers(result)
    return numbers, times[0], min(times[1:])


@boundary
def compare_backends(
    f: Function, *args: Tree, backends: Sequence[Backend] | None = None
) -> Comparison:
    """Differentiate `f` at a point with each installed backend, and give a table of the results.

    It takes the gradient, or the Jacobian if `f` returns an array. A backend's disagreement is
    its largest difference from the first backend, relative to the largest entry of the first.
    It is inf if only one of them has NaN in a place. One that fails gets its error as a note.

    Parameters
    ----------
    f : callable
    *args : trees
        The point.
    backends : sequence of Backend, optional
        By default all built-in backends, and those of the extensions that can be loaded.

    Returns
    -------
    tuple
        A row for each, with `backend`, `disagreement`, `first_seconds`, `seconds` and `note`.

    Examples
    --------
    >>> table = wb.compare_backends(np.sin, 1.0, backends=[wb.AutoReverse(), wb.AutoForward()])
    >>> [(row.backend, row.disagreement) for row in table]
    [('AutoReverse()', 0.0), ('AutoForward()', 0.0)]
    """
    require_point("compare_backends", f, args, "wb.grad(f)")
    if inside_transform():
        raise UnsupportedError("compare_backends needs numbers.", "Call it outside all transforms.")
    if not isinstance(backends, Sequence | None):
        raise ArgumentTypeError(f"backends is {backends!r}.", "Give a list of backends.")
    if backends is not None and not backends:
        raise ArgumentValueError("backends is empty.", "Give at least one, or leave it out.")
    first, *others = [AutoReverse()] if backends is None else map(checked, backends)

    derivative: Function = gradient
    try:
        reference, *times = _timed(derivative, f, args, first)
    except NonScalarError:
        derivative = jacobian
    if derivative is jacobian:
        reference, *times = _timed(derivative, f, args, first)
    rows = [Row(_name(first), 0.0, times[0], times[1], "the reference")]

    size = sum(np.size(x) for x in flatten(args)[0]) if derivative is jacobian else reference.size
    for backend in _installed(size) if backends is None else others:
        if isinstance(backend, Row):
            rows.append(backend)
            continue
        try:
            found, first_call, later = _timed(derivative, f, args, backend)
        except Exception as error:
            rows.append(Row(_name(backend), note=_summary(error)))
        else:
            rows.append(Row(_name(backend), _disagreement(found, reference), first_call, later))
    return Comparison(rows)

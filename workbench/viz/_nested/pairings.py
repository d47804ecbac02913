"""A scalar function's second derivative in the four pairings of forward and reverse mode."""

from __future__ import annotations

import functools
import itertools
import math
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.core.interpreter import name_of
from workbench.derivatives.arguments import named_like
from workbench.transforms.calling import Function, call
from workbench.transforms.flat_tree import to_result
from workbench.transforms.grad import grad, jvp
from workbench.transforms.jacobians import jacfwd, jacrev
from workbench.transforms.ravel import ravel
from workbench.viz._nested.names import listed
from workbench.viz._nested.observe import observe
from workbench.viz._nested.subject import Subject
from workbench.viz._nested.trace import Trace
from workbench.viz._view import counted, shortened

#: A function that runs more operators, or computes more numbers, is not compared.
MOST_OPERATORS, MOST_NUMBERS = 500, 1_000_000
#: Forward over forward does a function's work once for each pair of variables. The number of
#: variables is held down so that it computes about this many numbers, and has a limit of its own.
_MOST_WORK, MOST_VARIABLES = 12_000_000, 100
_TIMED_RUNS, _SECONDS_OF_TIMING = 15, 0.1
COUNTED = 3


@dataclass
class Measure:
    name: str
    amount: float
    text: str
    #: Its part of the largest amount among the pairings.
    share: float = 0.0


@dataclass
class Pairing:
    name: str
    code: str
    #: The lines of the result, or the error if the pairing does not run.
    result: list[str] = field(default_factory=list)
    error: str = ""
    #: The first `COUNTED` are the same on every run. Memory and time follow.
    measures: list[Measure] = field(default_factory=list)


@dataclass
class Comparison:
    title: str
    verdict: str
    pairings: list[Pairing]


def _in_units(amount: float, *units: str) -> str:
    for unit in units:
        if amount < 999.5 or unit == units[-1]:
            break
        amount /= 1000
    return f"{amount:.3g} {unit}"


def first_line(error: Exception) -> str:
    return shortened(f"{type(error).__name__}: {error}".split("\n")[0], 200)


def _slope(f: Function) -> Function:
    slope = named_like(f, lambda x: jvp(f, (x,), (1.0,))[1])
    slope.__name__ = f"jvp({name_of(f)})"
    return slope


def _peak_bytes(run: Callable[[], Any]) -> int:
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        run()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _best_seconds(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < _TIMED_RUNS and sum(times) < _SECONDS_OF_TIMING:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def _measures(trace: Trace, run: Callable[[], Any]) -> list[Measure]:
    operators, entries = trace.numpy.operators, sum(x.entries for x in trace.numpy.walk())
    seconds, memory = _best_seconds(run), _peak_bytes(run)
    return [
        Measure("operators", operators, f"{operators:,}"),
        Measure("numbers computed", trace.work, f"{trace.work:,}"),
        Measure("tape entries", entries, f"{entries:,}"),
        Measure("peak memory", memory, _in_units(memory, "B", "kB", "MB", "GB")),
        Measure("time", seconds, _in_units(seconds * 1e6, "µs", "ms", "s")),
    ]


def _result_lines(hessian: np.ndarray) -> list[str]:
    if len(hessian) > 3:
        norm = np.hypot.reduce(hessian.ravel(), dtype=np.float64)
        return [f"{len(hessian)} × {len(hessian)}, norm {norm:.4g}"]
    # What is left where terms cancel differs from machine to machine.
    noise = 100 * np.finfo(hessian.dtype).eps * _largest(hessian)
    cells = [[f"{0 if abs(x) < noise else x + 0:.4g}" for x in row] for row in hessian]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in cells]


def _largest(array: np.ndarray) -> float:
    return float(np.max(np.abs(array), where=np.isfinite(array), initial=0))


def _verdict(results: list[np.ndarray]) -> str:
    if len(results) < 2:
        return ""
    if not all(np.isfinite(each).all() for each in results):
        return "Not all results are finite."
    gap = max(_largest(each - results[0]) for each in results)
    if gap > np.sqrt(np.finfo(results[0].dtype).eps) * max(1e-3, *map(_largest, results)):
        return f"They differ by up to {gap:.2g}, as they can with a hook or a custom rule."
    return f"{'All four' if len(results) == 4 else 'Those that run'} agree to rounding."


def _of_first(count: int, f: Function, subject: Subject) -> tuple[Function, Any, list[str]]:
    """`f` as a function of its first `count` variable numbers, those numbers, and their names."""
    values = subject.values()
    ends = itertools.accumulate(x.size for x in values)
    leaves = [to_result(x) for x in values[: 1 + sum(end < count for end in ends)]]
    names = subject.names(f)[: len(leaves)]
    if len(leaves) == 1 and leaves[0].size == count:
        return lambda x: call(f, subject.arguments([x]), {}), leaves[0], names
    vector, unravel = ravel(leaves)

    def of_vector(x: Any) -> Any:
        whole = np.concatenate([x, vector[count:]]) if count < len(vector) else x
        return call(f, subject.arguments(unravel(whole)), {})

    return of_vector, vector[:count], names


@np.errstate(all="ignore")  # The user's function has had its warnings.
def compare(f: Function, subject: Subject, work: int) -> tuple[Comparison, list[Trace | None]]:
    """The pairings for `f`, which computes `work` numbers, and what the engine did in each."""
    total = sum(x.size for x in subject.values())
    count = max(1, min(total, MOST_VARIABLES, math.isqrt(_MOST_WORK // max(1, work))))
    g, x, names = _of_first(count, f, subject)
    g.__name__ = name = shortened(name_of(f), 24)
    modes = {"forward": jacfwd if x.shape else _slope, "reverse": grad}
    pairings, traces, results = [], list[Trace | None](), []
    for inner, outer in itertools.product(("reverse", "forward"), ("forward", "reverse")):
        second = (jacrev if x.shape and outer == "reverse" else modes[outer])(modes[inner](g))
        pairings.append(pairing := Pairing(f"{outer} over {inner}", name_of(second)))
        try:
            trace = observe(second, (x,))
            results.append(np.reshape(second(x), (count, count)))
        except Exception as error:  # One mode may refuse what another takes.
            pairing.error = first_line(error)
            traces.append(None)
            continue
        traces.append(trace)
        pairing.result = _result_lines(results[-1])
        pairing.measures = _measures(trace, functools.partial(second, x))
    for alike in zip(*(each.measures for each in pairings if each.measures), strict=True):
        for measure in alike:
            measure.share = measure.amount / (max(each.amount for each in alike) or 1)
    variables = listed([shortened(each, 24) for each in names])
    if count < total:
        variables = f"the first {count} of {counted(total, 'number')} ({variables})"
    title = f"The second derivative of {name} in {variables}"
    return Comparison(title, _verdict(results), pairings), traces

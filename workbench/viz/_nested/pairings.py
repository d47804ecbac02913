"""Computes a second or third derivative in each pairing of forward and reverse mode."""

from __future__ import annotations

import functools
import itertools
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
from workbench.viz._matrix.derivative import max_abs
from workbench.viz._nested.events import Observation
from workbench.viz._nested.observe import observe
from workbench.viz._nested.variables import Variables
from workbench.viz._text import comma_list, counted, duration, in_units, shortened

#: A function that runs more operators, by order, or computes more numbers, is not compared.
MOST_OPERATORS, MOST_NUMBERS = {2: 500, 3: 100}, 1_000_000
#: Forward mode repeats a function's work for each pair or triple of variables. So the variables are
#: limited, by order, and to as many as keep that work under `_MOST_WORK` numbers.
_MOST_WORK, _MOST_VARIABLES = 12_000_000, {2: 100, 3: 6}
#: The page holds the cards of all pairings, and a third derivative has eight with many each.
_MOST_FOLLOWED = {2: 60, 3: 12}
ORDINALS = {2: "second", 3: "third"}
_TIMED_RUNS, _SECONDS_OF_TIMING = 15, 0.1
DETERMINISTIC_MEASURES = 3
NOT_FINITE = "Not all results are finite."
_ALL = {2: "Both", 4: "All four", 8: "All eight"}


@dataclass
class Measure:
    name: str
    amount: float
    text: str
    #: Its ratio to the largest amount among the pairings.
    share: float = 0.0


@dataclass
class ModePairing:
    name: str
    code: str
    #: The lines of the result, or the error if the pairing does not run.
    result: list[str] = field(default_factory=list)
    error: str = ""
    #: The first `DETERMINISTIC_MEASURES` are the same on every run. Memory and time follow.
    measures: list[Measure] = field(default_factory=list)


@dataclass
class PairingComparison:
    title: str
    verdict: str
    pairings: list[ModePairing]


def error_summary(error: Exception) -> str:
    return shortened(f"{type(error).__name__}: {error}".split("\n")[0], 200)


def _forward_derivative(f: Function) -> Function:
    derivative = named_like(f, lambda x: jvp(f, (x,), (1.0,))[1])
    derivative.__name__ = f"jvp({name_of(f)})"
    return derivative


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


def _measures(observed: Observation, run: Callable[[], Any]) -> list[Measure]:
    operators, entries = observed.numpy.operators, sum(x.entries for x in observed.numpy.walk())
    seconds, memory = _best_seconds(run), _peak_bytes(run)
    return [
        Measure("operators", operators, f"{operators:,}"),
        Measure("numbers computed", observed.work, f"{observed.work:,}"),
        Measure("tape entries", entries, f"{entries:,}"),
        Measure("peak memory", memory, in_units(memory, "B", "kB", "MB", "GB")),
        Measure("time", seconds, duration(seconds)),
    ]


def _result_lines(derivative: np.ndarray) -> list[str]:
    """A small derivative as a matrix. Of a third derivative, the matrices stand side by side."""
    count = len(derivative)
    if derivative.size > 9:
        norm = np.hypot.reduce(derivative.ravel(), dtype=np.float64)
        return [f"{' × '.join(map(str, derivative.shape))}, norm {norm:.4g}"]
    # Where terms cancel, the rounding error differs between machines, so show 0.
    noise = 100 * np.finfo(derivative.dtype).eps * max_abs(derivative)
    rows = derivative.reshape(count, -1)
    cells = [[f"{0 if abs(x) < noise else x + 0:.4g}" for x in row] for row in rows]
    if derivative.ndim == 3 and count > 1:
        cells = [[*row[:count], "|", *row[count:]] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in cells]


def verdict_on(results: list[np.ndarray], tried: int) -> str:
    if len(results) < 2:
        return ""
    if not all(np.isfinite(each).all() for each in results):
        return NOT_FINITE
    difference = max(max_abs(each - results[0]) for each in results)
    if difference > np.sqrt(np.finfo(results[0].dtype).eps) * max(1e-3, *map(max_abs, results)):
        return f"They differ by up to {difference:.2g}, as they can with a hook or a custom rule."
    return f"{_ALL[tried] if len(results) == tried else 'Those that run'} agree to rounding."


def _restricted(count: int, f: Function, variables: Variables) -> tuple[Function, Any, list[str]]:
    """`f` as a function of its first `count` variable numbers, those numbers, and their names."""
    values = variables.values()
    ends = itertools.accumulate(x.size for x in values)
    leaves = [to_result(x) for x in values[: 1 + sum(end < count for end in ends)]]
    names = variables.names(f)[: len(leaves)]
    if len(leaves) == 1 and leaves[0].size == count:
        return lambda x: call(f, variables.arguments([x]), {}), leaves[0], names
    vector, unravel = ravel(leaves)

    def of_vector(x: Any) -> Any:
        whole = np.concatenate([x, vector[count:]]) if count < len(vector) else x
        return call(f, variables.arguments(unravel(whole)), {})

    return of_vector, vector[:count], names


@np.errstate(all="ignore")  # The first run has already given the function's warnings.
def compare(
    f: Function, variables: Variables, work: int, order: int
) -> tuple[PairingComparison, dict[str, Observation]]:
    """The pairings for `f`, which computes `work` numbers, and by name the observation of each."""
    total = sum(x.size for x in variables.values())
    most = int((_MOST_WORK / max(1, work)) ** (1 / order))
    count = max(1, min(total, _MOST_VARIABLES[order], most))
    g, x, names = _restricted(count, f, variables)
    g.__name__ = name = shortened(name_of(f), 24)
    forward = jacfwd if x.shape else _forward_derivative
    pairings, observations, results = [], {}, []
    for modes in itertools.product(("reverse", "forward"), *[("forward", "reverse")] * (order - 1)):
        derivative = g
        for mode in modes:  # from the inside out
            reverse = jacrev if x.shape and derivative is not g else grad
            derivative = (forward if mode == "forward" else reverse)(derivative)
        pairings.append(pairing := ModePairing(" over ".join(modes[::-1]), name_of(derivative)))
        try:
            observed = observe(derivative, (x,), most_operators=_MOST_FOLLOWED[order])
            results.append(np.reshape(derivative(x), (count,) * order))
        except Exception as error:  # A custom rule may support only one mode.
            pairing.error = error_summary(error)
            continue
        observations[pairing.name] = observed
        pairing.result = _result_lines(results[-1])
        pairing.measures = _measures(observed, functools.partial(derivative, x))
    for alike in zip(*(each.measures for each in pairings if each.measures), strict=True):
        for measure in alike:
            measure.share = measure.amount / (max(each.amount for each in alike) or 1)
    wrt = comma_list([shortened(each, 24) for each in names])
    if count < total:
        wrt = f"the first {count} of {counted(total, 'number')} ({wrt})"
    title = f"The {ORDINALS[order]} derivative of {name} with respect to {wrt}"
    return PairingComparison(title, verdict_on(results, len(pairings)), pairings), observations

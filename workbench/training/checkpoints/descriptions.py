"""Descriptions, as JSON, of what a file cannot hold: models, functions and schedules.

`load` takes those from `like`, and compares the descriptions to find out whether they have changed.
In the file format, a description is called an outline.
"""

from __future__ import annotations

import dataclasses
import dis
import enum
import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from workbench.core.interpreter import name_of
from workbench.core.source import is_users_file
from workbench.guards.introspection import cell_contents
from workbench.nn.layer import Layer

#: Beyond this depth only the names of classes count, which ends the recursion on a cyclic object.
_DEEPEST = 64
_READS = ("LOAD_CONST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")
_TOLERANCE = 1e-9  # Another machine's cos or exp may round in another way.


def _lambda_summary(function: FunctionType) -> str:
    """The names, numbers and operators in a lambda, which has no name to compare."""
    cells = map(cell_contents, function.__closure__ or ())
    captured = dict(zip(function.__code__.co_freevars, cells, strict=True))
    words = []
    for instruction in dis.get_instructions(function):
        name, value = instruction.opname, instruction.argval
        if name == "LOAD_DEREF" and isinstance(captured.get(value), int | float):
            words.append(str(captured[value]))
        elif name in _READS and isinstance(value, str | int | float):
            words.append(str(value))
        elif name.startswith(("BINARY_", "COMPARE_", "UNARY_")):
            words.append(instruction.argrepr or name)
    return " ".join(words)


def _settings(thing: Any) -> dict[str, Any]:
    if isinstance(thing, FunctionType):
        if thing.__name__ != "<lambda>" or not is_users_file(thing.__code__.co_filename):
            return {}
        # Bytecode differs between versions of Python. So does this key, so those are not compared.
        return {f" (in Python 3.{sys.version_info.minor})": _lambda_summary(thing)}
    if isinstance(thing, functools.partial):
        return {".args": thing.args, **{f".keywords[{k!r}]": v for k, v in thing.keywords.items()}}
    if isinstance(thing, Mapping):
        return {f"[{key!r}]": part for key, part in thing.items() if isinstance(key, str | int)}
    if isinstance(thing, Layer):
        names = list(vars(thing))
    elif dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        names = [field.name for field in dataclasses.fields(thing)]
    else:
        names = []
    # An initialiser has no effect once the parameters have been loaded.
    counted = (name for name in names if not name.startswith(("_", "init_")))
    return {f".{name}": getattr(thing, name, None) for name in counted}


def describe_object(thing: Any, depth: int = 0) -> Any:
    """A plain value as it is, a list for a sequence, and else a name with any settings."""
    if isinstance(thing, enum.Enum):
        return {"name": f"{type(thing).__name__}.{thing.name}"}
    if isinstance(thing, np.bool_ | np.integer | np.floating):
        thing = float(thing) if isinstance(thing, np.floating) else thing.item()
    if isinstance(thing, complex | np.complexfloating):
        return {"name": repr(complex(thing))}
    if isinstance(thing, float) and not math.isfinite(thing):
        return {"name": repr(thing)}
    if thing is None or isinstance(thing, int | float | str):
        return thing
    if isinstance(thing, np.dtype | slice | range):
        return {"name": str(thing)}
    if depth < _DEEPEST and isinstance(thing, list | tuple):
        return [describe_object(part, depth + 1) for part in thing]
    settings = _settings(thing) if depth < _DEEPEST else {}
    name = type(thing).__name__ if isinstance(thing, Layer) else str(name_of(thing))
    if not settings:
        return {"name": name}
    return {"name": name, "with": {k: describe_object(v, depth + 1) for k, v in settings.items()}}


def short_text(description: Any) -> str:
    if isinstance(description, list):
        return f"a sequence of {len(description)}"
    return description["name"] if isinstance(description, dict) else repr(description)


def difference(saved: Any, given: Any, path: str) -> tuple[str, str, str] | None:
    """The first place where two descriptions differ, and what each has there.

    A setting that only one of them has is ignored, so that a class may gain settings.
    """
    if isinstance(saved, list) and isinstance(given, list) and len(saved) == len(given):
        parts = {f"[{i}]": pair for i, pair in enumerate(zip(saved, given, strict=True))}
    elif isinstance(saved, dict) and isinstance(given, dict) and saved["name"] == given["name"]:
        own, other = saved.get("with", {}), given.get("with", {})
        parts = {label: (own[label], other[label]) for label in own if label in other}
    else:
        return None if saved == given else (path, short_text(saved), short_text(given))
    found = (difference(*pair, path + label) for label, pair in parts.items())
    return next(filter(None, found), None)


def _rate(schedule: Callable[[int], Any], count: int) -> float | None:
    """The rate, or None where the schedule is undefined, as it may be after the end of its run."""
    try:
        with np.errstate(all="ignore"):
            rate = float(schedule(count))
    except Exception:
        return None
    return rate if math.isfinite(rate) else None


def sample_rates(schedule: Callable[[int], Any], count: int) -> list[list[Any]]:
    """A schedule's rates at the start, now and further on. They say more than its name would."""
    counts = {0, count // 2, max(count - 1, 0), count, *(count + 4**i for i in range(11))}
    return [[at, _rate(schedule, at)] for at in sorted(counts)]


def first_other_rate(
    saved: Sequence[Sequence[Any]], schedule: Callable[[int], Any]
) -> tuple[int, float | None, float | None] | None:
    """The first sampled count at which a schedule gives another rate, and the two rates."""
    for count, rate in saved:
        given = _rate(schedule, count)
        if given is None or rate is None:
            if given is not rate:
                return count, rate, given
        elif not math.isclose(rate, given, rel_tol=_TOLERANCE, abs_tol=1e-18):
            return count, rate, given
    return None

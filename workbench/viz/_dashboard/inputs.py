"""Checks the arguments of `Dashboard.log`, and splits the values into numbers and PNGs."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from workbench.core.errors import ArgumentTypeError
from workbench.core.values import describe
from workbench.training.train_state import TrainState
from workbench.transforms.flat_tree import is_on_gpu
from workbench.viz._dashboard.logged_figures import to_png


def check_log_arguments(step: Any, values: Any, run: Any, state: Any) -> None:
    # The concrete classes come first, since isinstance is slow for an abstract one.
    is_whole = isinstance(step, (int, numbers.Integral))
    is_mapping = isinstance(values, (dict, Mapping))
    if not (is_whole and is_mapping and isinstance(run, str)):
        kinds = ", ".join(type(each).__name__ for each in (step, values, run))
        raise ArgumentTypeError(
            f"log needs an integer step, a dict and the name of a run, but got {kinds}.",
            'Write dashboard.log(step, {"loss": loss}, run="train").',
        )
    if state is not None and not isinstance(state, TrainState):
        raise ArgumentTypeError(
            f"log needs a TrainState for state, but got a {type(state).__name__}.",
            "Give the ts that wb.single_train_step returned, or leave state out.",
        )


def _number(name: str, value: Any) -> float:
    is_numpy = isinstance(value, np.ndarray | np.generic)
    if is_numpy and value.size == 1 and value.dtype.kind in "biuf":
        return float(value.item())
    if isinstance(value, numbers.Real):
        return float(value)
    if is_on_gpu(value):
        return _number(name, value.get())
    found = describe(value) if is_numpy else f"a {type(value).__name__}"
    fix = "Reduce an array with np.mean, and log outside the function that is differentiated."
    if isinstance(value, complex | np.complexfloating):
        fix = "Log its real and imaginary parts, or its modulus."
    raise ArgumentTypeError(
        f"log needs one real number or a Matplotlib figure for {name!r}, but got {found}.",
        "Give its .figure." if isinstance(getattr(value, "figure", None), Figure) else fix,
    )


def split_values(values: Mapping[Any, Any]) -> tuple[dict[str, float], dict[str, bytes]]:
    """The numbers, and a PNG for each figure."""
    floats, figures = {}, {}
    for name, value in values.items():
        if not isinstance(name, str):
            raise ArgumentTypeError(
                f"A curve's name must be a string, but log got {name!r}.", 'Write {"loss": loss}.'
            )
        if isinstance(value, (float, np.floating)):
            floats[name] = float(value)
        elif isinstance(value, Figure):
            figures[name] = value
        else:
            floats[name] = _number(name, value)
    return floats, pictures_in(figures) if figures else {}


def pictures_in(logged: Mapping[Any, Any], prefix: str = "") -> dict[str, bytes]:
    """A PNG for each figure in a dict. Inner dicts give dotted names, as in a run's history."""
    pictures = {}
    for name, value in logged.items():
        if isinstance(value, Figure):
            pictures[f"{prefix}{name}"] = to_png(value)
        elif isinstance(value, dict):
            pictures |= pictures_in(value, f"{prefix}{name}.")
    return pictures

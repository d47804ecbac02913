"""NumPy's `pad`. As in NumPy, axes are padded in order, so later ones fill the corners."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError, UnsupportedError
from workbench.core.values import is_inexact
from workbench.numpy._arguments import as_axis, as_shape, check_choice, check_supported
from workbench.numpy._convert import strong, traced
from workbench.numpy._dispatch import implements
from workbench.numpy._shapes import along
from workbench.numpy._traced import Array

_STATISTICS: dict[str, Any] = {
    "maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median,
}  # fmt: skip
#: Each mode's one option, and its default.
_OPTIONS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "empty": {},
    "edge": {},
    "wrap": {},
    "reflect": {"reflect_type": "even"},
    "symmetric": {"reflect_type": "even"},
    "linear_ramp": {"end_values": 0},
    **{mode: {"stat_length": None} for mode in _STATISTICS},
}


def _pairs(given: Array, ndim: int, what: str) -> Array:
    """One value before and one after, for each axis."""
    given = traced(given)
    try:
        return np.broadcast_to(given, (ndim, 2))
    except ShapeError:
        raise ShapeError(
            f"{what} has shape {given.shape}, for an array of {ndim} dimensions.",
            "Give one value, one pair (before, after), or one pair for each axis.",
        ) from None


def _widths(pad_width: Any, ndim: int) -> list[tuple[int, ...]]:
    if isinstance(pad_width, dict):
        named = {as_axis(axis, ndim): width for axis, width in pad_width.items()}
        pad_width = [_pairs(named.get(axis, 0), 1, "pad_width")[0] for axis in range(ndim)]
    return [as_shape(pair) for pair in _pairs(pad_width, ndim, "pad_width")]


def _odd_reflection(a: Array, axis: int, widths: tuple[int, ...], mode: str) -> Array:
    """Mirror the array through its end points, again and again until it is wide enough."""
    size = a.shape[axis]
    skip = int(mode == "reflect" and size > 1)  # `reflect` does not repeat the end.
    step, (before, after) = size - skip, widths
    a = np.moveaxis(a, axis, 0)
    while before > 0:
        a = np.concatenate([2 * a[:1] - a[skip : skip + min(step, before)][::-1], a])
        before -= step
    while after > 0:
        a = np.concatenate([a, 2 * a[-1:] - a[::-1][skip : skip + min(step, after)]])
        after -= step
    return np.moveaxis(traced(a), 0, axis)


def _margin(a: Array, axis: int, width: int, mode: str, option: Array) -> Array:
    """The padding to put before `a` along `axis`."""
    if mode == "linear_ramp":
        edge = a[along(axis, 0)]
        return np.linspace(option, edge, width, endpoint=False, dtype=a.dtype, axis=axis)
    if mode in _STATISTICS:
        length = None if option is None else as_shape(option)[0]
        option = _STATISTICS[mode](a[along(axis, slice(length))], axis, keepdims=True)
        option = option if is_inexact(a) else np.round(option)
    shape = (*a.shape[:axis], width, *a.shape[axis + 1 :])
    return np.broadcast_to(traced(option).astype(a.dtype), shape)


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    check_supported("mode", mode, *_OPTIONS)
    if unknown := options.keys() - _OPTIONS[mode].keys():
        raise UnsupportedError(
            f"np.pad takes no {min(unknown)}= in the mode {mode!r}.", "Leave it out."
        )
    a = strong(array)
    name, option = next(iter((_OPTIONS[mode] | options).items()), ("the filling", 0))
    if name == "reflect_type":
        check_choice(name, option, "even", "odd")
    for axis, widths in enumerate(_widths(pad_width, a.ndim)):
        if not any(widths):
            continue
        if not a.shape[axis] and mode not in ("constant", "empty"):
            raise ArgumentValueError(
                f"The mode {mode!r} cannot extend axis {axis}, which is empty.",
                "Use mode='constant'.",
            )
        if name == "reflect_type" and option == "odd":
            a = _odd_reflection(a, axis, widths, mode)
        elif mode in ("edge", "wrap", "reflect", "symmetric"):
            a = traced(a[along(axis, np.pad(np.arange(a.shape[axis]), widths, mode))])
        else:
            first, last = (None, None) if option is None else _pairs(option, a.ndim, name)[axis]
            before = _margin(a, axis, widths[0], mode, first)
            after = np.flip(_margin(np.flip(a, axis), axis, widths[1], mode, last), axis)
            a = traced(np.concatenate([before, a, after], axis))
    return a

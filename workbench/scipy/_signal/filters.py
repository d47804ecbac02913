"""Recursive filters: `lfilter`, and those that are made of several passes of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.signal

from workbench.core.errors import ShapeError
from workbench.numpy._arguments import as_axis, as_int, as_shape, check_choice
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import promote, strong, traced
from workbench.numpy._traced import Array, Traced
from workbench.ops.linear_filter import linear_filter, resized
from workbench.scipy._dispatch import implements
from workbench.scipy._signal.convolution import convolved

_PADDINGS: dict[str | None, dict[str, Any]] = {
    "odd": {"mode": "reflect", "reflect_type": "odd"},
    "even": {"mode": "reflect"},
    "constant": {"mode": "edge"},
    None: {},
}


def _inexact(*arrays: Array) -> list[Array]:
    """The arrays in their common dtype, or as float64 if that is an integer."""
    values = map(Traced, promote(*map(strong, arrays)))
    return [x if x.dtype.kind in "fc" else x.astype(float) for x in values]


def _resized(x: Array, length: int) -> Array:
    return Traced(resized(traced(x).value, length))


def _normalised(b: Array, a: Array) -> tuple[Array, Array]:
    b, a = np.atleast_1d(b, a)
    if b.ndim != 1 or a.ndim != 1 or not b.size or not a.size:
        raise ShapeError(
            f"A filter has coefficients of shapes {b.shape} and {a.shape}.",
            "Give b and a as vectors that are not empty, and use wb.vmap for several filters.",
        )
    first = raise_if_any(a[0] == 0, a[0], "The filter's a[0] is 0.", "Remove the leading zeros.")
    return b / first, a / first


def _state(zi: Array, x: Array, axis: int, length: int) -> Array:
    """`zi` for each signal in `x`, with the filter's axis last."""
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    fits = zi.ndim == x.ndim and zi.shape[axis] == length
    if not fits or any(n not in (1, m) for n, m in zip(zi.shape, shape, strict=True)):
        raise ShapeError(f"zi has the shape {zi.shape}.", f"Give it the shape {shape}.")
    return np.moveaxis(np.broadcast_to(zi, shape), axis, -1)


def _part_of_convolution(taps: Array, x: Array, start: int, stop: int) -> Array:
    window = (*map(range, x.shape[:-1]), range(start, stop))
    return convolved(x, taps.reshape((1,) * (x.ndim - 1) + (-1,)), window, "direct")


def _overhang(taps: Array, x: Array, length: int) -> Array:
    """What the convolution with `x` adds to the samples after its end."""
    n = min(x.shape[-1], len(taps) - 1)
    if not n:
        return np.zeros((*x.shape[:-1], length), x.dtype)
    return _resized(_part_of_convolution(taps, x[..., -n:], n, n + len(taps) - 1), length)


@implements(scipy.signal.lfilter)
def lfilter(b: Array, a: Array, x: Array, axis: Any = -1, zi: Array = None) -> Any:
    b, a, x, *given = _inexact(b, a, x, *([] if zi is None else [zi]))
    (b, a), axis = _normalised(b, a), as_axis(axis, x.ndim)
    n, order = x.shape[axis], max(len(b), len(a)) - 1
    state = _state(given[0], x, axis, order) if given else None
    x = np.moveaxis(x, axis, -1)
    if not x.size:
        y = x
    elif len(a) == 1:
        y = _part_of_convolution(b, x, 0, n)
        y = y if state is None else y + _resized(state, n)
    else:
        rest = np.broadcast_to(x.dtype.type(0), (*x.shape[:-1], order))
        taps = (each.reshape((1,) * (x.ndim - 1) + (-1,)) for each in (b, a))
        y = Traced(linear_filter(*promote(*taps, x, rest if state is None else state)))
    if state is None:
        return np.moveaxis(y, -1, axis)
    final = _overhang(b, x, order) - _overhang(a, y, order) + _resized(state[..., n:], order)
    return np.moveaxis(y, -1, axis), np.moveaxis(final, -1, axis)


@implements(scipy.signal.lfilter_zi)
def lfilter_zi(b: Array, a: Array) -> Array:
    b, a = _normalised(*_inexact(b, a))
    length = max(len(b), len(a))
    # After a unit step the output settles at Σb / Σa, and each state sums the later taps.
    flows = _resized(b, length) - _resized(a, length) * (np.sum(b) / np.sum(a))
    return np.cumsum(flows[:0:-1])[::-1]


def _rows_of_six(sos: Array) -> Array:
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ShapeError(f"sos has the shape {sos.shape}.", "Give six numbers for each section.")
    return sos


def _sections(sos: Array) -> Array:
    sos = _rows_of_six(np.atleast_2d(strong(sos)))
    what, fix = "sos[:, 3] is not all ones.", "Divide each section by its fourth number."
    return raise_if_any(sos[:, 3] != 1, sos, what, fix)


@implements(scipy.signal.sosfilt)
def sosfilt(sos: Array, x: Array, axis: Any = -1, zi: Array = None) -> Any:
    sos, x = _sections(sos), strong(x)
    axis = as_axis(axis, x.ndim)
    if zi is None:
        for section in sos:
            x = lfilter(section[:3], section[3:], x, axis)
        return x
    zi, shape = strong(zi), (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])
    if zi.shape != shape:
        raise ShapeError(f"zi has the shape {zi.shape}.", f"Give it the shape {shape}.")
    finals = []
    for section, state in zip(sos, zi, strict=True):
        x, final = lfilter(section[:3], section[3:], x, axis, state)
        finals.append(final)
    return x, np.stack(finals)


@implements(scipy.signal.sosfilt_zi)
def sosfilt_zi(sos: Array) -> Array:
    sos, states, level = _rows_of_six(*_inexact(sos)), [], 1.0
    for b, a in zip(sos[:, :3], sos[:, 3:], strict=True):
        states.append(level * lfilter_zi(b, a))
        level = level * np.sum(b) / np.sum(a)
    return np.stack(states)


def _there_and_back(
    run: Callable[[Array], Array], x: Array, axis: Any, padtype: str | None, padlen: Any
) -> Array:
    """Apply `run` along the last axis of the padded signal, and then to its reversed result."""
    check_choice("padtype", padtype, *_PADDINGS)
    x = strong(x)
    axis, (edge,) = as_axis(axis, x.ndim), as_shape(padlen if padtype else 0)
    if (n := x.shape[axis]) <= edge:
        raise ShapeError(
            f"A signal of {n} samples is too short for padlen={edge}.", "Give a smaller padlen."
        )
    x = np.pad(
        np.moveaxis(x, axis, -1), [(0, 0)] * (x.ndim - 1) + [(edge, edge)], **_PADDINGS[padtype]
    )
    y = run(run(x)[..., ::-1])[..., ::-1]
    return np.moveaxis(y[..., edge : edge + n], -1, axis)


@implements(scipy.signal.filtfilt)
def filtfilt(
    b: Array, a: Array, x: Array, axis: Any = -1, padtype: str | None = "odd", padlen: Any = None
) -> Array:
    steady = lfilter_zi(b, a)
    padlen = 3 * (len(steady) + 1) if padlen is None else padlen
    return _there_and_back(
        lambda x: lfilter(b, a, x, zi=steady * x[..., :1])[0], x, axis, padtype, padlen
    )


@implements(scipy.signal.sosfiltfilt)
def sosfiltfilt(
    sos: Array, x: Array, axis: Any = -1, padtype: str | None = "odd", padlen: Any = None
) -> Array:
    sos = _sections(sos)
    steady = sosfilt_zi(sos).reshape(len(sos), *[1] * (strong(x).ndim - 1), 2)
    if padlen is None and padtype:
        first_order = as_int(np.min(np.sum(sos[:, 2::3] == 0, axis=0)), "The default padlen")
        padlen = 3 * (2 * len(sos) + 1 - first_order)
    return _there_and_back(
        lambda x: sosfilt(sos, x, zi=steady * x[..., :1])[0], x, axis, padtype, padlen
    )

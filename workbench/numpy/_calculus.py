"""NumPy's functions on sampled signals: differences, integrals, interpolation and convolution."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.values import Value
from workbench.numpy._arguments import as_axes, as_axis, as_shape, check_choice
from workbench.numpy._checks import check_real, raise_if_any
from workbench.numpy._convert import as_float, constant, promote, strong, traced, unbox, unbox_as
from workbench.numpy._dispatch import box_result, implements
from workbench.numpy._shapes import along
from workbench.numpy._traced import Array, Traced
from workbench.ops import convolve as ops
from workbench.ops.complex_parts import make_complex


def _neighbours(a: Array, axis: int) -> tuple[Array, Array]:
    return a[along(axis, slice(-1))], a[along(axis, slice(1, None))]


@implements(np.diff, boxes=True)
def diff(
    a: Array, n: Any = 1, axis: Any = -1, prepend: Array = None, append: Array = None
) -> Array:
    a, (n,) = traced(a), as_shape(n)
    axis = as_axis(axis, a.ndim)
    if not n:
        return a  # NumPy gives the array itself.
    if prepend is not None or append is not None:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = (traced(part) for part in (prepend, a, append) if part is not None)
        a = traced(np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis))
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = traced(later != earlier if a.dtype == bool else later - earlier)
    return box_result(a)


@implements(np.ediff1d)
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    earlier, later = _neighbours(np.ravel(traced(ary)), 0)
    parts = [traced(part) for part in (to_begin, later - earlier, to_end) if part is not None]
    return np.concatenate(parts, None, dtype=later.dtype)


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """Along the first axis, the slope of the parabola through each point and its neighbours."""
    if len(f) <= edge_order:
        raise ShapeError(
            f"np.gradient needs {edge_order + 1} samples along each axis, but one has {len(f)}.",
            "Name the longer axes with axis=.",
        )
    if spacing.shape not in ((), f.shape[:1]):
        raise ShapeError(
            f"Coordinates of shape {spacing.shape} do not fit {len(f)} samples.",
            "Give one step, or one coordinate for each sample.",
        )
    steps = traced(diff(spacing)) if spacing.ndim else np.broadcast_to(spacing, len(f) - 1)
    steps = steps.reshape((-1,) + (1,) * (f.ndim - 1))
    secants = diff(f, axis=0) / steps
    left, right = _neighbours(steps, 0)
    if spacing.ndim:
        inner = (right * secants[:-1] + left * secants[1:]) / (left + right)
    else:
        inner = (f[2:] - f[:-2]) / (2 * spacing)
    first, last = secants[:1], secants[-1:]
    if edge_order == 2:
        first = first - left[0] * (secants[1] - secants[0]) / (left[0] + right[0])
        last = last + right[-1] * (secants[-1] - secants[-2]) / (left[-1] + right[-1])
    return np.concatenate([first, inner, last], dtype=f.dtype)


@implements(np.gradient)
def gradient(f: Array, *varargs: Array, axis: Any = None, edge_order: int = 1) -> Any:
    check_choice("edge_order", edge_order, 1, 2)
    f = as_float(f)
    axes, spacings = as_axes(axis, f.ndim), [as_float(x) for x in varargs or (1.0,)]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentTypeError(
            f"np.gradient got {len(spacings)} spacings for {len(axes)} axes.",
            "Give one step for all, or one step or vector of coordinates for each.",
        )
    results = tuple(
        np.moveaxis(_slopes(np.moveaxis(f, i, 0), spacing, edge_order), 0, i)
        for i, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: Any = -1) -> Array:
    y = traced(y)
    own_axis = as_axis(axis, y.ndim)
    if x is not None:
        x = traced(x)
        trailing = (1,) * (y.ndim - 1 - own_axis)
        dx = diff(x).reshape(-1, *trailing) if x.ndim == 1 else diff(x, axis=axis)
    earlier, later = _neighbours(y, own_axis)
    return np.sum(dx * (later + earlier) / 2.0, axis)


def _doubles(x: Array) -> Array:
    return Traced(unbox_as(x, np.dtype(np.float64)))


def _one_period(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """The samples in order within one period, and one more from each period beside it."""
    xp = xp % period
    order = np.argsort(xp)
    xp, fp = xp[order], fp[order]
    xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
    return xp, np.concatenate([fp[-1:], fp, fp[:1]])


@implements(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Array:
    check_real("np.interp's x and xp", x, xp)
    if np.iscomplexobj(fp := traced(fp)):

        def of(part: Callable[[Array], Array]) -> Value:
            low, high = (end if end is None else part(end) for end in (left, right))
            return unbox(interp(x, xp, part(fp), low, high, period))

        return Traced(make_complex(of(np.real), of(np.imag)))
    x, xp, fp = map(_doubles, (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(
            f"np.interp got samples of shapes {xp.shape} and {fp.shape}.",
            "Give xp and fp as vectors of one length, not 0.",
        )
    if period is not None:
        period = raise_if_any(
            period == 0, period, "The period is 0.", "Give a period other than 0."
        )
        period, left, right = abs(_doubles(period)), None, None
        x, (xp, fp) = x % period, _one_period(xp, fp, period)
    below, above = x < xp[0], x > xp[-1]
    high = np.clip(np.searchsorted(xp, x, "right"), min(1, len(xp) - 1), len(xp) - 1)
    low = np.maximum(high - 1, 0)
    width = xp[high] - xp[low]
    # At the last sample, start from that sample, so that it too is reproduced exactly.
    start = np.where(x >= xp[high], high, low)
    offset = np.where(below | above, 0, x - xp[start])
    # An inf or NaN sample fills the intervals beside it, but leaves the next sample intact.
    not_finite = ~(np.isfinite(fp[low]) & np.isfinite(fp[high]))
    is_flat = (width == 0) | not_finite
    rise = np.where(is_flat, 0, fp[high]) - np.where(is_flat, 0, fp[low])
    fills = not_finite & (offset != 0)
    base = np.where(fills, fp[low], fp[start]) + np.where(fills, fp[high], -0.0)
    step = rise / np.where(is_flat, 1, width) * offset
    result = np.where(offset == 0, base - (0.0 - step), base + step)  # A sample of -0.0 stays so.
    for outside, value in ((below, left), (above, right)):
        result = result if value is None else np.where(outside, _doubles(value), result)
    return result


@implements(np.unwrap)
def unwrap(p: Array, discont: Array = None, axis: Any = -1, *, period: Array = 2 * np.pi) -> Array:
    check_real("The phases for np.unwrap", p)
    p = traced(p)
    axis, half, jumps = as_axis(axis, p.ndim), period / 2, diff(constant(p), axis=axis)
    turns = np.where(jumps > 0, np.ceil(jumps / period - 0.5), np.floor(jumps / period + 0.5))
    turns = np.where(abs(jumps) < (half if discont is None else discont), 0, turns)
    total = np.cumulative_sum(turns, axis=axis, include_initial=bool(p.shape[axis]))
    # As in NumPy, the first entry is copied, and +0.0 is added to those that need no turn.
    parts = [p[along(axis, slice(1))], (p + (0.0 - total * period))[along(axis, slice(1, None))]]
    return np.concatenate(parts, axis).astype(np.result_type(p, period))


def _sliding_product(is_correlation: bool, default_mode: str) -> Callable[..., Array]:
    def product(a: Array, v: Array, mode: str = default_mode) -> Array:
        check_choice("mode", mode, "full", "same", "valid")
        a, v = np.atleast_1d(strong(a), strong(v))
        if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
            raise ShapeError(
                f"Shapes {a.shape} and {v.shape} cannot be convolved or correlated.",
                "Give two vectors that are not empty, and use wb.vmap for several.",
            )
        v = v[::-1].conj() if is_correlation else v
        longer, shorter = (a, v) if len(a) >= len(v) else (v, a)
        result: Array = Traced(ops.convolve(*promote(longer, shorter), full=mode != "valid"))
        if mode != "same":
            return result
        start = (len(shorter) - (not is_correlation or longer is a)) // 2
        return result[start : start + len(longer)]

    return product


implements(np.convolve)(_sliding_product(is_correlation=False, default_mode="full"))
implements(np.correlate)(_sliding_product(is_correlation=True, default_mode="valid"))

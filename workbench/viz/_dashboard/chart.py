"""One chart of the dashboard in Matplotlib, drawn as static/chart.js draws it in the page."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from workbench.viz._dashboard.curve import unpacked
from workbench.viz._drawing import ALARM, MUTED, RULE, SERIES, text_style

#: Runs differ in their dashes as well as in colour.
_DASHES = ("-", (0, (5, 2)), (0, (1.5, 1.5)), (0, (6, 2, 1.5, 2)), (0, (9, 3)), (0, (3, 3)))
#: Layers run from dark to light, as in the light theme of static/dashboard.css.
_LAYER_COLORS = LinearSegmentedColormap.from_list("depths", ["#3f1f7a", "#1f8a8c", "#a89400"])
#: Matplotlib's axes overflow near the largest float, which a loss that diverges does reach.
_LARGEST = 1e150
_LABEL_HEIGHT = 12


def line_style(line: dict[str, Any]) -> dict[str, Any]:
    """Matplotlib's options for the line of a run or of a layer."""
    if "depth" in line:
        return {"color": _LAYER_COLORS(line["depth"]), "linewidth": 1.1}
    return {"color": SERIES[line["color"]], "linestyle": _DASHES[line["color"]], "linewidth": 1.3}


def smoothed(values: np.ndarray, weight: float, log_scale: bool) -> np.ndarray:
    """An exponential moving average with decay `weight`; on a log scale, of the logarithms."""
    heights = np.log(np.maximum(values, 1 / _LARGEST)) if log_scale else values
    means, total, mass = np.empty(len(values)), 0.0, 0.0
    for i, height in enumerate(heights):
        total, mass = weight * total + height, weight * mass + 1
        means[i] = total / mass
    return np.exp(means) if log_scale else means


def _tick_text(value: float, _: Any = None) -> str:
    if value and not 1e-3 <= abs(value) < 1e7:
        digits, power = f"{value:.5e}".split("e")
        return f"{float(digits):g}e{int(power)}"
    return f"{value:,.8g}"


def _draw_line(axes: Axes, line: dict[str, Any], log_scale: bool, smoothing: float) -> float | None:
    """Draw a curve, and return the value at which it ends."""
    columns, style = unpacked(line), line_style(line)
    low, mean, high = (
        np.clip(columns[name], -_LARGEST, _LARGEST) for name in ("low", "mean", "high")
    )
    step, faint = columns["step"], {"color": style["color"], "linewidth": 0.7, "alpha": 0.45}
    shown = smoothed(mean, smoothing, log_scale) if smoothing else mean
    axes.plot(step, shown, marker="o" if len(step) == 1 else "", markersize=4, zorder=3, **style)
    # The raw values stay visible under the smoothed line, so a spike is never hidden.
    if line["merged"]:
        axes.fill_between(step, low, high, color=style["color"], alpha=0.15, linewidth=0)
        if "depth" not in line:
            axes.plot(step, low, step, high, **faint)
    elif smoothing:
        axes.plot(step, mean, **faint)
    if line["resumed_at"] is not None:
        axes.axvline(line["resumed_at"], color=MUTED, linewidth=3, alpha=0.3)
    if line["nonfinite_step"] is not None:
        axes.axvline(line["nonfinite_step"], color=ALARM, linestyle=":", clip_on=False)
    return shown[-1] if len(step) else None


def _label_layers(axes: Axes, ends: list[tuple[float, dict[str, Any]]]) -> None:
    """Name each line beside its end, and move the names apart where they would overlap."""
    ends = sorted(ends, key=lambda end: end[0])
    bottom, gap = axes.get_ylim()[0], _LABEL_HEIGHT / axes.bbox.height
    to_axes = axes.transData + axes.transAxes.inverted()
    heights = [to_axes.transform((0, max(value, bottom)))[1] for value, _ in ends]
    for i in range(1, len(heights)):
        heights[i] = max(heights[i], heights[i - 1] + gap)
    for above, (height, (_, line)) in enumerate(reversed(list(zip(heights, ends, strict=True)))):
        options = text_style(10, line_style(line)["color"], va="center", transform=axes.transAxes)
        axes.text(1 + 6 / axes.bbox.width, min(height, 1 - above * gap), line["tag"], **options)


def _set_value_axis(axes: Axes, log_scale: bool) -> None:
    low, high = axes.get_ylim()
    decades = np.log10(high) - np.log10(low) if log_scale else 0
    if decades > 0.8:
        digits = (1,) if decades > 3 else (1, 3) if decades > 2 else (1, 2, 5)
        axes.yaxis.set_major_locator(LogLocator(subs=digits, numticks=8))
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_minor_locator(NullLocator())
    # Plain text: Matplotlib's parser for mathematics is slow, and unsafe in a background thread.
    axes.yaxis.set_major_formatter(FuncFormatter(_tick_text))


def draw_chart(
    axes: Axes, chart: dict[str, Any], steps: list[int], log_scale: bool, smoothing: float
) -> None:
    if log_scale:
        axes.set_yscale("log")
    smoothing *= chart["is_noisy"]
    ends = [(_draw_line(axes, line, log_scale, smoothing), line) for line in chart["lines"]]
    axes.set_xlabel("step", labelpad=2, **text_style(11, MUTED))
    axes.set(xlim=steps, facecolor="white", axisbelow=True)
    room = max(50, 16 + 7 * len(_tick_text(steps[1])))
    axes.xaxis.set_major_locator(
        MaxNLocator(max(2, int(axes.bbox.width / room)), integer=True, steps=[1, 2, 5, 10])
    )
    axes.xaxis.set_major_formatter(FuncFormatter(_tick_text))
    _set_value_axis(axes, log_scale)
    axes.tick_params(which="both", labelsize=8, labelcolor=MUTED, length=0)
    axes.grid(color=RULE, linewidth=0.5)
    axes.spines[:].set_visible(False)
    if chart["by_layer"]:
        _label_layers(axes, [(value, line) for value, line in ends if value is not None])

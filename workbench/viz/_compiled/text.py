"""The text of the compiled view. It has no times and no blocks, so it is the same everywhere."""

from __future__ import annotations

import textwrap

from workbench.compiler.report import Report
from workbench.viz._compiled import data
from workbench.viz._text import counted, first_lines, shortened

_MOST_KERNELS, _MOST_LINES, _LONGEST_LIST = 20, 16, 70


def text(title: str, report: Report) -> str:
    kernels = report.portable
    lines = [f"{title}: {data.summary(report, kernels)}"]
    if done := data.passes(report):
        lines.append(f"Passes: {done}")
    for number, kernel in enumerate(kernels[:_MOST_KERNELS], 1):
        headings = data.new_headings(kernel, kernels[number - 2] if number > 1 else None)
        depth = len(kernel.within)
        lines += ["  " * i + f"{x}:" for i, x in enumerate(headings, depth - len(headings))]
        numbers = list(dict.fromkeys(str(source.line) for source in data.sources_of(kernel)))
        where = f", line{'s' * (len(numbers) > 1)} {' '.join(numbers[:8])}" if numbers else ""
        operators = shortened(" ".join(data.operator_names(kernel).split()), _LONGEST_LIST)
        part = [f"Kernel {number}{where}: {operators}"]
        if kernel.shape == "Python":
            part[0] += ", in Python"
        if kernel.in_registers:
            part.append(
                f"  in registers: {shortened(', '.join(kernel.in_registers), _LONGEST_LIST)}"
            )
        code = first_lines(kernel.readable(), _MOST_LINES)
        lines.append(textwrap.indent("\n".join(part + [f"  {x}" for x in code]), "  " * depth))
    if len(kernels) > _MOST_KERNELS:
        lines.append(f"… and {counted(len(kernels) - _MOST_KERNELS, 'more kernel')}")
    return "\n".join(lines + data.traces(report))

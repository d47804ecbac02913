"""The view as text that is the same on every run and machine: it has no times and no blocks."""

from __future__ import annotations

import textwrap

from workbench.compiler.report import Report
from workbench.viz._compiled.data import new_headings, passes, sources_of, summary, traces, work_of
from workbench.viz._view import counted, shortened

_MOST_KERNELS, _MOST_LINES, _LONGEST_LIST = 20, 16, 70


def text(title: str, report: Report) -> str:
    kernels = report.portable
    lines = [f"{title}: {summary(report, kernels)}"]
    if done := passes(report):
        lines.append(f"Passes: {done}")
    for number, kernel in enumerate(kernels[:_MOST_KERNELS], 1):
        headings = new_headings(kernel, kernels[number - 2] if number > 1 else None)
        depth = len(kernel.within)
        lines += ["  " * i + f"{x}:" for i, x in enumerate(headings, depth - len(headings))]
        numbers = list(dict.fromkeys(str(source.line) for source in sources_of(kernel)))
        where = f", line{'s' * (len(numbers) > 1)} {' '.join(numbers[:8])}" if numbers else ""
        part = [
            f"Kernel {number}{where}: {shortened(' '.join(work_of(kernel).split()), _LONGEST_LIST)}"
        ]
        if kernel.shape == "Python":
            part[0] += ", in Python"
        if kernel.in_registers:
            part.append(
                f"  in registers: {shortened(', '.join(kernel.in_registers), _LONGEST_LIST)}"
            )
        code = kernel.readable().splitlines()
        if len(code) > _MOST_LINES:
            code[_MOST_LINES - 1 :] = [f"… {len(code) - _MOST_LINES + 1:,} more lines"]
        lines.append(textwrap.indent("\n".join(part + [f"  {x}" for x in code]), "  " * depth))
    if len(kernels) > _MOST_KERNELS:
        lines.append(f"… and {counted(len(kernels) - _MOST_KERNELS, 'more kernel')}")
    return "\n".join(lines + traces(report))

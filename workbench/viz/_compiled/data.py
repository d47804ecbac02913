"""Builds the `CompiledScene` that the page and the figure draw, from the compiler's report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.compiler.program import Step
from workbench.compiler.report import MOST_TIMED, Kernel, Report
from workbench.core.source import Source
from workbench.viz._compiled.graphs import GraphBuilder, GraphPicture
from workbench.viz._listing import Listing, SourceLine
from workbench.viz._text import counted, duration, shortened

MOST_KERNELS, MOST_TRACES, MOST_LINES = 200, 20, 200
#: The steps into which a small or thin matrix product is lowered, and their names.
_PARTS_OF_PRODUCTS = {"x * y": "multiply", "x + y": "add", "total + x": "sum"}


@dataclass
class KernelRow:
    """One kernel in the list."""

    number: int
    #: How many loops, branches and blocks it is in, and the headings of those that start at it.
    depth: int
    headings: list[str]
    operators: str
    shape: str
    how: str
    in_registers: list[str]
    #: Positions in the listing.
    lines: list[int]
    #: Its fraction of the plan's time, if that was measured.
    share: float | None
    time: str
    languages: list[str]
    #: In the first of the languages. The page asks for the others.
    code: str


@dataclass
class CompiledScene:
    title: str
    summary: str
    before: list[GraphPicture]
    after: list[GraphPicture]
    #: What the passes did, in a few words.
    passes: str
    kernels: list[KernelRow]
    #: What the shares are of, or why there are none.
    timing: str
    lines: list[SourceLine]
    traces: list[str]
    notes: list[str]


def _operator_name(step: Step) -> str:
    if step.kind == "map" and step.scalar.expression == "x":
        out, x = step.views
        is_number = x.buffer.constant is not None and x.distinct_size == 1
        return "fill" if is_number else "copy" if out.dtype == x.dtype else "cast"
    op = step.node.op if step.node else None
    if step.scalar is not None and step.scalar is not getattr(op, "kernel", None):
        return _PARTS_OF_PRODUCTS.get(step.scalar.expression, step.kind)
    return "matmul" if step.kind in ("product", "blas") else getattr(op, "name", step.kind)


def operator_names(kernel: Kernel) -> str:
    """Its operators by name. One that takes several steps counts once."""
    done = dict.fromkeys(
        (_operator_name(step), step.node or i) for i, step in enumerate(kernel.steps)
    )
    counts = Counter(name for name, _ in done)
    return ", ".join(
        name if n == 1 else f"{name}\N{NO-BREAK SPACE}×{n}" for name, n in counts.items()
    )


def sources_of(kernel: Kernel) -> list[Source]:
    return sorted({x for step in kernel.steps if step.node for x in step.node.sources})


def new_headings(kernel: Kernel, previous: Kernel | None) -> list[str]:
    """The headings of the loops, branches and blocks that start at this kernel."""
    around = previous.within if previous else ()
    same = 0
    while same < min(len(around), len(kernel.within)) and around[same] == kernel.within[same]:
        same += 1
    return [heading for _, heading in kernel.within[same:]]


def summary(report: Report, kernels: Sequence[Kernel]) -> str:
    before = sum(len(section.staged.nodes) for section in report.sections)
    after = sum(len(section.simplified.nodes) for section in report.sections)
    return (
        f"{counted(before, 'operator')} as traced, {after:,} after the passes, "
        f"in {counted(len(kernels), 'kernel')}"
    )


def passes(report: Report) -> str:
    fates = Counter(
        "merged" if fate.startswith("is ") else fate
        for section in report.sections
        for fate in section.fates.values()
    )
    return ", ".join(f"{fates[fate]:,} {fate}" for fate in sorted(fates, reverse=True))


def traces(report: Report) -> list[str]:
    shown = report.reasons[-MOST_TRACES:]
    if report.is_new:
        shown[-1] += " It was made for this view, and is not kept."
    return ["The earlier traces are in .explain()."] * (len(report.reasons) > len(shown)) + shown


def listed_kernels(report: Report) -> dict[int, Kernel]:
    """The kernels to show, by number: all, or else the slowest, or else the first."""
    numbered = sorted(enumerate(report.kernels, 1), key=lambda each: -(each[1].seconds or 0))
    return dict(sorted(numbered[:MOST_KERNELS], key=lambda each: each[0]))


def _timing(report: Report, total: float) -> str:
    if report.device != "cpu":
        return "Only the CPU's kernels are timed."
    if len(report.kernels) > MOST_TIMED:
        return f"A plan of over {MOST_TIMED:,} kernels is not timed."
    if not report.kernels:
        return "The plan has no kernels."
    return f"{duration(total)} in all, timed on one thread"


def build_scene(title: str, report: Report, kernels: dict[int, Kernel]) -> CompiledScene:
    graphs = GraphBuilder(report, kernels)
    used = [*graphs.sources(), *(x for kernel in kernels.values() for x in sources_of(kernel))]
    listing = Listing(used, MOST_LINES)
    total = sum(kernel.seconds or 0 for kernel in report.kernels)
    rows: list[KernelRow] = []
    previous: Any = None
    for number, kernel in kernels.items():
        row = KernelRow(
            number,
            len(kernel.within),
            new_headings(kernel, previous),
            operator_names(kernel),
            kernel.shape,
            kernel.how,
            kernel.in_registers,
            sorted({i for i in map(listing.index, sources_of(kernel)) if i is not None}),
            None if kernel.seconds is None else kernel.seconds / (total or 1),
            "" if kernel.seconds is None else duration(kernel.seconds),
            list(kernel.code),
            kernel.readable(),
        )
        rows.append(row)
        previous = kernel
    notes = []
    if len(kernels) < len(report.kernels):
        which = "slowest" if total else "first"
        notes.append(f"Of {len(report.kernels):,} kernels, the {which} {len(kernels)} are listed.")
    if left_out := len(report.sections) - len(graphs.sections):
        notes.append(f"The graphs leave out {counted(left_out, 'part')} of scans and conds.")
    if listing.total > MOST_LINES:
        notes.append(f"Of {listing.total:,} lines of source, the first {MOST_LINES} are shown.")
    return CompiledScene(
        shortened(title, 80),
        summary(report, report.kernels),
        graphs.pictures(True, listing),
        graphs.pictures(False, listing),
        passes(report),
        rows,
        _timing(report, total),
        listing.lines,
        traces(report),
        notes,
    )

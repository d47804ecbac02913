"""Turns the compiler's report into the view's text, and the `CompiledScene` that is drawn."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from workbench.compiler.passes import add_product
from workbench.compiler.path_words import Condition
from workbench.compiler.program import Step
from workbench.compiler.report import MOST_TIMED, Kernel, Report
from workbench.compiler.report_routines import routine_name
from workbench.core.source import Source
from workbench.viz._compiled.graphs import GraphBuilder, GraphPicture, operator_lines
from workbench.viz._listing import Listing, SourceLine
from workbench.viz._text import counted, duration, first_lines, shortened

MOST_KERNELS, MOST_TRACES, MOST_LINES = 200, 20, 200
_KERNELS_IN_TEXT, _LINES_IN_TEXT, _LINES_OF_TAPE, _LONGEST_LIST = 20, 16, 24, 70
#: The steps into which a small or thin matrix product is lowered, and their names.
_PARTS_OF_PRODUCTS = {
    "x * y": "multiply",
    "x * y + T(0)": "multiply",
    "x + y": "add",
    "total + x": "sum",
}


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
class PathRow:
    """One path of a function that branches."""

    heading: str
    is_taken: bool
    #: For each line that asked for numbers: its number, its code, and the answers.
    conditions: list[tuple[str, str, str]]
    more: str


@dataclass
class CompiledScene:
    title: str
    summary: str
    paths: list[PathRow]
    path_notes: list[str]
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
    if step.routine:
        return routine_name(step)
    if step.kind == "map" and step.scalar.expression == "x":
        out, x = step.views
        is_number = x.buffer.constant is not None and x.distinct_size == 1
        return "fill" if is_number else "copy" if out.dtype == x.dtype else "cast"
    op = step.node.op if step.node else None
    if step.scalar is not None and step.scalar is not getattr(op, "kernel", None):
        return _PARTS_OF_PRODUCTS.get(step.scalar.expression, getattr(op, "name", step.kind))
    if step.kind in ("product", "blas"):
        return "matmul, add" if op is add_product and step.accumulates else "matmul"
    return getattr(op, "name", step.kind)


def _operator_names(kernel: Kernel) -> str:
    """Its operators by name. One that takes several steps counts once."""
    done = dict.fromkeys(
        (_operator_name(step), step.node or i) for i, step in enumerate(kernel.steps)
    )
    counts: dict[str, int] = Counter(name for name, _ in done)
    if kernel.taped:
        counts = dict(Counter(node.op.name for node in kernel.taped).most_common())
    return ", ".join(
        name if n == 1 else f"{name}\N{NO-BREAK SPACE}×{n:,}" for name, n in counts.items()
    )


def _sources_of(kernel: Kernel) -> list[Source]:
    nodes = kernel.taped or [step.node for step in kernel.steps if step.node]
    return sorted({x for sources in {node.sources for node in nodes} for x in sources})


def _code(kernel: Kernel, report: Report, most: int) -> str:
    """Its code in the first of its languages. Of a tape, just `most` lines."""
    if kernel.steps:
        return kernel.readable()
    return "\n".join(operator_lines(kernel.taped, report.names, most))


def _with_headings(kernels: Iterable[Kernel]) -> Iterator[tuple[Kernel, list[str]]]:
    """Each kernel, with the headings of the loops, branches and blocks that start at it."""
    around: Sequence[object] = ()  # Those that the previous kernel is in.
    for kernel in kernels:
        yield kernel, [heading for _, heading in dropwhile(around.__contains__, kernel.within)]
        around = kernel.within


def _summary(report: Report, kernels: Sequence[Kernel]) -> str:
    before = sum(len(section.staged.nodes) for section in report.sections)
    after = sum(len(section.simplified.nodes) for section in report.sections)
    return (
        f"{counted(before, 'operator')} as traced, {after:,} after the passes, "
        f"in {counted(len(kernels), 'kernel')}"
    )


def _passes(report: Report) -> str:
    fates = Counter(
        "merged" if fate.startswith("is ") else fate
        for section in report.sections
        for fate in section.fates.values()
    )
    return ", ".join(f"{fates[fate]:,} {fate}" for fate in sorted(fates, reverse=True))


def _traces(report: Report) -> list[str]:
    shown = report.reasons[-MOST_TRACES:]
    if report.is_new:
        shown[-1] += " It was made for this view, and is not kept."
    return ["The earlier traces are in .explain()."] * (len(report.reasons) > len(shown)) + shown


def _path_rows(report: Report) -> list[PathRow]:
    def cells(condition: Condition) -> tuple[str, str, str]:
        source, need = condition.first.source, condition.first.need
        code = shortened((source and source.text) or need, _LONGEST_LIST)
        return f"line {source.line}" if source else "", code, condition.answers

    return [
        PathRow(path.heading, path is report.taken, list(map(cells, path.conditions)), path.more)
        for path in report.paths
    ]


def _paths_text(report: Report) -> Iterator[str]:
    for path in report.paths:
        yield from path.lines(", which these arguments take" * (path is report.taken))
    yield from report.path_notes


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
    if report.kernels[0].seconds is None:
        return "Not timed, since a condition is too close to call."
    return f"{duration(total)} in all, timed on one thread"


def build_scene(title: str, report: Report, kernels: dict[int, Kernel], note: str) -> CompiledScene:
    graphs = GraphBuilder(report, kernels)
    used = [*graphs.sources(), *(x for kernel in kernels.values() for x in _sources_of(kernel))]
    listing = Listing(used, MOST_LINES)
    total = sum(kernel.seconds or 0 for kernel in report.kernels)
    rows: list[KernelRow] = []
    for number, (kernel, headings) in zip(kernels, _with_headings(kernels.values()), strict=True):
        row = KernelRow(
            number,
            len(kernel.within),
            headings,
            _operator_names(kernel),
            kernel.shape,
            kernel.how,
            kernel.in_registers,
            sorted({i for i in map(listing.index, _sources_of(kernel)) if i is not None}),
            None if kernel.seconds is None else kernel.seconds / (total or 1),
            "" if kernel.seconds is None else duration(kernel.seconds),
            ["operators"] * (not kernel.steps) + list(kernel.code),
            _code(kernel, report, _LINES_OF_TAPE),
        )
        rows.append(row)
    notes = [note] * bool(note)
    if len(kernels) < len(report.kernels):
        which = "slowest" if total else "first"
        notes.append(f"Of {len(report.kernels):,} kernels, the {which} {len(kernels)} are listed.")
    if left_out := len(report.sections) - len(graphs.sections):
        notes.append(f"The graphs leave out {counted(left_out, 'part')} of scans and conds.")
    if listing.total > MOST_LINES:
        notes.append(f"Of {listing.total:,} lines of source, the first {MOST_LINES} are shown.")
    return CompiledScene(
        shortened(title, 80),
        _summary(report, report.kernels),
        _path_rows(report),
        report.path_notes,
        graphs.pictures(True, listing),
        graphs.pictures(False, listing),
        _passes(report),
        rows,
        _timing(report, total),
        listing.lines,
        _traces(report),
        notes,
    )


def text(title: str, report: Report) -> str:
    """The view as text. It has no times and no blocks, so it is the same on every machine."""
    kernels = report.portable
    lines = [f"{title}: {_summary(report, kernels)}"]
    if done := _passes(report):
        lines.append(f"Passes: {done}")
    lines += _paths_text(report)
    for number, (kernel, headings) in enumerate(_with_headings(kernels[:_KERNELS_IN_TEXT]), 1):
        depth = len(kernel.within)
        lines += ["  " * i + f"{x}:" for i, x in enumerate(headings, depth - len(headings))]
        numbers = list(dict.fromkeys(str(source.line) for source in _sources_of(kernel)))
        where = f", line{'s' * (len(numbers) > 1)} {' '.join(numbers[:8])}" if numbers else ""
        operators = shortened(" ".join(_operator_names(kernel).split()), _LONGEST_LIST)
        part = [f"Kernel {number}{where}: {operators}"]
        if kernel.shape == "Python":
            part[0] += ", in Python"
        if not kernel.steps:
            part.append(f"  a tape of {kernel.shape}")
        if kernel.in_registers:
            names = shortened(", ".join(kernel.in_registers), _LONGEST_LIST)
            part.append(f"  in registers: {names}")
        code = first_lines(_code(kernel, report, _LINES_IN_TEXT), _LINES_IN_TEXT)
        lines.append(textwrap.indent("\n".join(part + [f"  {x}" for x in code]), "  " * depth))
    if len(kernels) > _KERNELS_IN_TEXT:
        lines.append(f"… and {counted(len(kernels) - _KERNELS_IN_TEXT, 'more kernel')}")
    return "\n".join(lines + _traces(report))

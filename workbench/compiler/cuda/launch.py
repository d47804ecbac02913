"""What a plan runs: launches of our own kernels, and calls into CuPy or on the host."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.compiler.cuda import toolkit
from workbench.compiler.cuda.runtime import Kernel
from workbench.compiler.cuda.scalars import Scalars
from workbench.compiler.program import Step, View
from workbench.core.errors import ArgumentValueError

#: The compute capability for which PTX is shown, that of an H100.
SHOWN_FOR = (9, 0)


@dataclass(eq=False)
class Launch:
    """A kernel on its arrays. Its pointer for each of `views` is to the view's lowest address."""

    steps: Sequence[Step]
    kernel: Kernel
    views: tuple[View, ...]
    #: The number of threads that it could keep busy.
    work: int

    @property
    def source(self) -> str:
        return self.kernel.source

    def ptx(self) -> str:
        return toolkit.ptx(self.kernel, SHOWN_FOR)


@dataclass(eq=False)
class Call:
    """A step that CuPy does, or that goes through the host."""

    steps: Sequence[Step]
    source = None

    @property
    def views(self) -> tuple[View, ...]:
        return self.steps[0].views

    def ptx(self) -> str:
        raise ArgumentValueError(
            "This step is a call into a library, and has no PTX of ours.",
            "Ask for that of a kernel whose .source is not None.",
        )


def offset_of_first(view: View) -> int:
    """By how many elements negative strides put a view's first above its lowest address."""
    return sum(max(0, -step * (n - 1)) for n, step in zip(view.shape, view.strides, strict=True))


def indented(lines: Iterable[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def launch(
    steps: Sequence[Step], pointers: dict[str, View], body: list[str], work: int, scalars: Scalars
) -> Launch:
    """Put a kernel together from its parameters and its lines."""
    parts = [f"@device_function\n{code}" for code in scalars.definitions.values()]
    parts.append("\n".join([f"def kernel({', '.join(pointers)}):", *indented(body)]))
    views = tuple(pointers.values())
    dtypes = tuple(view.dtype for view in views)
    kernel = Kernel("\n\n\n".join(parts) + "\n", dtypes, tuple(scalars.functions.items()))
    return Launch(steps, kernel, views, work)

"""What a plan runs: launches of our own kernels, and calls into CuPy or on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.compiler.cuda import toolkit
from workbench.compiler.cuda.runtime import Kernel
from workbench.compiler.program import Step, View
from workbench.core.errors import ArgumentValueError

#: The compute capability for which PTX is shown, that of an H100.
SHOWN_FOR = (9, 0)


@dataclass(eq=False)
class Launch:
    """A kernel with its arrays. Its pointer for each of `views` is to the view's lowest address."""

    steps: Sequence[Step]
    kernel: Kernel
    views: tuple[View, ...]
    #: The number of threads that it could keep busy.
    work: int
    bodies = ()

    @property
    def source(self) -> str:
        return self.kernel.source

    def ptx(self) -> str:
        return toolkit.ptx(self.kernel, SHOWN_FOR)


@dataclass(eq=False)
class ExternalCall:
    """A step that CuPy computes, or that is computed on the host."""

    steps: Sequence[Step]
    source, bodies = None, ()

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

"""A launch of one of our own kernels: what a group or a step becomes on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.compiler.cuda import toolkit
from workbench.compiler.cuda.runtime import Kernel
from workbench.compiler.program import Step, View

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


def offset_of_first(view: View) -> int:
    """By how many elements negative strides put a view's first above its lowest address."""
    return sum(max(0, -step * (n - 1)) for n, step in zip(view.shape, view.strides, strict=True))

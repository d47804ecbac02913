"""The two kinds of kernel. Each is a hashable description, from which `library` makes the code."""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from workbench.compiler.cpu.ir import Code
from workbench.core.op import Map


class VectorKernel(Protocol):
    """A kernel that writes itself in LLVM's IR. Its `repr` must tell it from all others."""

    def write(self, code: Code) -> None: ...


class NumbaKernel(NamedTuple):
    """Names a function in `by_numba`. It holds no shape, so that all graphs share it."""

    kind: str
    dtypes: tuple[np.dtype, ...] = ()
    #: For the kind "map", which applies a user's scalar function to some lanes.
    scalar: Map | None = None

    @property
    def calls_user(self) -> bool:
        """Whether it calls a user's scalar function, whose code the disk cache cannot know."""
        return self.scalar is not None


Kernel: TypeAlias = VectorKernel | NumbaKernel

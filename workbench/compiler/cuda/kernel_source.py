"""The source of a kernel that is a closure over its dtype and sizes.

Numba takes the variables that a function closes over as constants, so a closure is how one Python
function becomes a kernel for each dtype or shape.
"""

from __future__ import annotations

import functools
import inspect
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import Any


@functools.cache
def _source(code: CodeType) -> str:
    return textwrap.dedent(inspect.getsource(code))


def specialised_source(kernel: Callable[..., Any]) -> str:
    """Python that sets the kernel's constants, integers and NumPy's types, and then defines it."""
    values = (cell.cell_contents for cell in kernel.__closure__ or ())
    lines = [
        f"{name} = np.{value.__name__}\n" if isinstance(value, type) else f"{name} = {value}\n"
        for name, value in zip(kernel.__code__.co_freevars, values, strict=True)
    ]
    return "".join([*lines, "\n" * bool(lines), _source(kernel.__code__)])

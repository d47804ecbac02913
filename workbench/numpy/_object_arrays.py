"""Guards the arrays of objects into which plain NumPy takes traced values apart."""

from __future__ import annotations

import opcode
from types import FrameType
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import Tracer
from workbench.core.source import is_our_file
from workbench.numpy._convert import known
from workbench.numpy._diagnosis import in_object_arrays
from workbench.numpy._traced import Traced

_COMPARE = opcode.opmap["COMPARE_OP"]


def check_ordered(x: Traced, other: Any, caller: FrameType) -> None:
    """Refuse to compare a NaN for a function such as ``max`` or ``sort`` of an array of objects.

    Those go by comparisons alone, and so would lose it. A comparison that is written out is right.
    """
    value, code = x.value, caller.f_code
    if not (isinstance(value, Tracer) and value.interpreter in in_object_arrays):
        return
    if code.co_code[caller.f_lasti] == _COMPARE or is_our_file(code.co_filename):
        return
    if any(number is not None and np.isnan(number).any() for number in map(known, (x, other))):
        raise UnsupportedError(
            "Plain NumPy holds these traced numbers as objects, whose order ignores a NaN.",
            "Join them with np.stack, or use `import workbench.numpy as np`.",
        )

"""Keeps a NaN from being lost when plain NumPy sorts an object array of traced numbers."""

from __future__ import annotations

import opcode
from types import FrameType
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import Tracer
from workbench.core.source import is_our_file
from workbench.numpy._convert import concrete_or_none
from workbench.numpy._diagnosis import in_object_arrays
from workbench.numpy._traced import Traced

_COMPARE = opcode.opmap["COMPARE_OP"]


def check_ordered(x: Traced, other: Any, caller: FrameType) -> None:
    """Raise if a function such as ``max`` or ``sort`` compares a NaN in an object array.

    On objects those functions use only comparisons, so they do not propagate NaN as they do on
    floats. A comparison that the user wrote is allowed.
    """
    value, code = x.value, caller.f_code
    if not (isinstance(value, Tracer) and value.interpreter in in_object_arrays):
        return
    if code.co_code[caller.f_lasti] == _COMPARE or is_our_file(code.co_filename):
        return
    if any(
        number is not None and np.isnan(number).any()
        for number in map(concrete_or_none, (x, other))
    ):
        raise UnsupportedError(
            "Plain NumPy holds these traced numbers as objects, whose order ignores a NaN.",
            "Join them with np.stack, or use `import workbench.numpy as np`.",
        )

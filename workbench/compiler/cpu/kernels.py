"""The source of the kernels that Numba compiles: all but maps, folds and products.

Every kernel is ``kernel(views, args) -> status``. `views` is the address of the operands'
addresses, the written one first, and `args` that of the step's integer arguments. Strides count
elements. `T` is the dtype that the kernel works in.
"""

from __future__ import annotations

import textwrap
from typing import NamedTuple

import numpy as np

from workbench.compiler.cpu import runtime
from workbench.compiler.cpu.ir import JUMP, LEAVE, NEXT
from workbench.core.op import Map

_ROWS = """
out, rows, xs = at(p[0], T), at(p[1], np.int64), at(p[2], T)
count, length, width = a[0], a[1], a[2]
for i in range(count):
    row = rows[i]
    if row < 0 or row >= length:
        return {leave}
    for j in range(width):
        {statement}
"""

_POSITION = """
out, xs = at(p[0], np.int64), at(p[1], T)
before, length, after = a[0], a[1], a[2]
for i in range(before):
    for k in range(after):
        first = i * length * after + k
        best, place = xs[first], 0
        for j in range(1, length):
            x = xs[first + j * after]
            if best == best and (x {beats} best or x != x):
                best, place = x, j
        out[i * after + k] = place
"""

_FIXED = {
    "python": f"return {LEAVE}",
    "jump_unless": f"if not at(p[0], np.bool_)[0]:\n    return {JUMP}",
    # A loop has a slot for the turns that are left, and after that one for each cursor.
    "enter": """
slots = at(p[0], np.int64)
slots[0] = a[0]
for k in range(1, a[1] + 1):
    slots[k] = p[k]
""",
    "turn": f"""
slots = at(p[0], np.int64)
for k in range(1, a[0] + 1):
    slots[k] += a[k]
slots[0] -= 1
if slots[0]:
    return {JUMP}
""",
    "take": _ROWS.format(leave=LEAVE, statement="out[i * width + j] = xs[row * a[3] + j]"),
    "scatter": _ROWS.format(leave=LEAVE, statement="out[row * width + j] = xs[i * width + j]"),
    "scatter_add": _ROWS.format(
        leave=LEAVE, statement="out[row * width + j] = T(out[row * width + j] + xs[i * width + j])"
    ),
    "argmax": _POSITION.format(beats=">"),
    "argmin": _POSITION.format(beats="<"),
    "check_index": f"""
out, xs, size = at(p[0], np.int64), at(p[1], T), a[1]
for i in range(a[0]):
    x = xs[i]
    if not (np.float64(x) >= -size and np.float64(x) < size and np.int64(x) == x):
        return {LEAVE}
    out[i] = np.int64(x) + size if x < 0 else np.int64(x)
""",
    "check_bounds": f"""
out, xs = at(p[0], T), at(p[1], T)
for i in range(a[0]):
    if xs[i] < a[1] or xs[i] > a[2]:
        return {LEAVE}
    out[i] = xs[i]
""",
    "cumsum": """
before, length, after = a[0], a[1], a[2]
out, xs = at(p[0], T), at(p[1], T)
for i in range(before):
    first = i * length * after
    for k in range(first, first + after):
        out[k] = xs[k]
    for k in range(first + after, first + length * after):
        out[k] = T(out[k - after] + xs[k])
""",
    # Fortran takes all by address, so it is pointed at the arguments where they lie in the table.
    # After the plan's own come the routine, and the addresses of its two factors.
    "blas": """
call_routine(a[8], (
    args, args + 8, args + 16, args + 24, args + 32,
    a[9], p[2], args + 40, p[1], args + 48, a[10], p[0], args + 56,
))
""",
}


def _name(dtype: np.dtype) -> str:
    return f"np.{'bool_' if dtype.kind == 'b' else dtype.name}"


def _map(dtypes: tuple[np.dtype, ...], expression: str) -> str:
    """For the lanes of a vector, where the expression needs a function that has no vector form."""
    names = dict(zip(("out", "x", "y", "z"), map(_name, dtypes), strict=False))
    lines = [f"{name}s = at(p[{i}], {dtype})" for i, (name, dtype) in enumerate(names.items())]
    lines.append("for i in range(a[0]):")
    lines += [f"    {name} = {dtype}({name}s[i])" for name, dtype in list(names.items())[1:]]
    return "\n".join([*lines, f"    outs[i] = {names['out']}({expression})"])


class NumbaKernel(NamedTuple):
    """Names a kernel. It holds no shape, so that graphs share it."""

    kind: str
    dtypes: tuple[np.dtype, ...] = ()
    scalar: Map | None = None

    def source(self) -> str:
        """Python that defines the function `kernel`."""
        if self.kind in runtime.SOURCES:
            return runtime.SOURCES[self.kind]
        body = _map(self.dtypes, self.scalar.expression) if self.scalar else _FIXED[self.kind]
        lines = ["p, a = at(views, np.int64), at(args, np.int64)", body.strip(), f"return {NEXT}"]
        dtype = f"T = {_name(self.dtypes[-1])}\n" if self.dtypes else ""
        return f"{dtype}def kernel(views, args):\n" + textwrap.indent("\n".join(lines), "    ")

"""The source of each CPU kernel, for Numba to compile.

Every kernel is ``kernel(views, args) -> status``. `views` is the address of the operands'
addresses, the written one first, and `args` that of the step's integer arguments. Strides count
elements. `T` is the dtype that the kernel works in.
"""

from __future__ import annotations

import textwrap

import numpy as np

from workbench.compiler.program import Kernel
from workbench.ops.reduce import sum_

#: A kernel's status: return to Python, go on, or go to the step's target. Numba gives the first
#: if a user's function raises.
LEAVE, NEXT, JUMP = 0, 1, 2
#: A step in the table starts with these, followed by its views, outer loops and arguments.
HEADER = KERNEL, LENGTH, TARGET, VIEWS, LOOPS = range(5)
#: The arena starts with room for a kernel's addresses and loop counters, and then the slots.
MOST_VIEWS, MOST_LOOPS = 4, 64
SLOTS = MOST_VIEWS + MOST_LOOPS

_SUM_BLOCK = 512  # Sums of blocks are added up in float64, which keeps long sums accurate.
_TURNS_BETWEEN_PAUSES = 1024  # A loop returns to Python now and then, to see an interrupt.

# A tuple holds its items, and an array its data pointer, right after the object's header.
_WALK = f"""
table, words = at(plan, np.int64), at(arena, np.int64)
if start == 0:
    for k in range(at(arrays + {object.__basicsize__}, np.int64)[0]):
        array = at(arrays + {tuple.__basicsize__}, np.int64)[k]
        words[{SLOTS} + 2 + k] = at(array + {object.__basicsize__}, np.int64)[0]
step, turns = max(start, 1), 0
while step < table[0]:
    views, loops = table[step + {VIEWS}], table[step + {LOOPS}]
    first = step + {len(HEADER)}
    for v in range(views):
        words[v] = words[{SLOTS} + table[first + 2 * v]] + table[first + 2 * v + 1]
    first += 2 * views
    args = plan + 8 * (first + loops * (views + 1))
    for loop in range(loops):
        words[{MOST_VIEWS} + loop] = 0
    while True:
        status = call_kernel(table[step + {KERNEL}], (arena, args))
        loop = loops - 1
        while loop >= 0:  # Count on, as an odometer does.
            axis = first + loop * (views + 1)
            words[{MOST_VIEWS} + loop] += 1
            moves = 1 if words[{MOST_VIEWS} + loop] < table[axis] else 1 - table[axis]
            for v in range(views):
                words[v] += moves * table[axis + 1 + v]
            if moves == 1:
                break
            words[{MOST_VIEWS} + loop] = 0
            loop -= 1
        if loop < 0 or status != {NEXT}:
            break
    if status == {NEXT}:
        step += table[step + {LENGTH}]
    elif status == {JUMP}:
        step = table[step + {TARGET}]
        turns += 1
        if turns == {_TURNS_BETWEEN_PAUSES}:
            return -step
    else:
        return step
return 0
"""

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
    "point": "at(p[0], np.int64)[0] = p[1]",
    "jump_unless": f"if not at(p[0], np.bool_)[0]:\n    return {JUMP}",
    "count_down": f"left = at(p[0], np.int64)\nleft[0] -= 1\nif left[0]:\n    return {JUMP}",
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
    "matmul": """
out, xs, ys = at(p[0], T), at(p[1], T), at(p[2], T)
for i in range(a[0]):
    for j in range(a[1]):
        total = T(0)
        for k in range(a[2]):
            total = T(total + xs[i * a[3] + k * a[4]] * ys[k * a[5] + j * a[6]])
        out[i * a[1] + j] = total
""",
    # Fortran takes all by address, so it is pointed at the arguments where they lie in the table.
    # After the plan's own come the routine, and the addresses of 1 and 0.
    "gemm": """
call_routine(a[8], (
    args, args + 8, args + 16, args + 24, args + 32,
    a[9], p[2], args + 40, p[1], args + 48, a[10], p[0], args + 56,
))
""",
}


def _name(dtype: np.dtype) -> str:
    return f"np.{'bool_' if dtype.kind == 'b' else dtype.name}"


def _map(kernel: Kernel) -> str:
    count = len(kernel.dtypes)
    setup = ["rows, length = a[0], a[1]"]
    row: list[str] = []
    element: list[str] = []
    places = {}
    for i, (name, dtype) in enumerate(zip(("out", "x", "y", "z"), kernel.dtypes, strict=False)):
        setup.append(f"{name}_row, {name}_step = a[{2 + i}], a[{2 + count + i}]")
        setup.append(f"{name}_first = p[{i}]")
        start = f"{name}_first + row * {name}_row * {dtype.itemsize}"
        row.append(f"{name}s = at({start}, {_name(dtype)})")
        step = kernel.variant[i : i + 1]
        places[name] = f"{name}s[{ {'0': '0', '1': 'i'}.get(step, f'i * {name}_step') }]"
        if i:
            (row if step == "0" else element).append(f"{name} = {_name(dtype)}({places[name]})")
    element.append(f"{places['out']} = {_name(kernel.dtypes[0])}({kernel.scalar.expression})")
    lines = [*setup, "for row in range(rows):", *(f"    {line}" for line in row)]
    return "\n".join(
        [*lines, "    for i in range(length):", *(f"        {line}" for line in element)]
    )


def _fold(kernel: Kernel) -> str:
    setup = """
out, xs = at(p[0], T), at(p[1], T)
count, out_step, x_step, length, step = a[0], a[1], a[2], a[3], a[4]
"""
    expression = f"T({kernel.scalar.expression})"
    if kernel.variant == "rows":
        return f"""{setup}
for i in range(count):
    out[i] = xs[i]
for j in range(1, length):
    for i in range(count):
        total, x = out[i], xs[j * step + i]
        out[i] = {expression}
"""
    element = "xs[i * x_step + j]" if kernel.variant == "dense" else "xs[i * x_step + j * step]"
    if kernel.scalar is sum_.kernel and kernel.dtypes[0].kind == "f":
        # Where vectors are of no use, float64 costs no more.
        partial = "T" if kernel.variant == "dense" else "np.float64"
        return f"""{setup}
for i in range(count):
    whole, start = 0.0, 0
    while start < length:
        total = {partial}(0)
        for j in range(start, min(start + {_SUM_BLOCK}, length)):
            total = add_in_any_order(total, {partial}({element}))
        whole += total
        start += {_SUM_BLOCK}
    out[i * out_step] = whole
"""
    return f"""{setup}
for i in range(count):
    total = xs[i * x_step]
    for j in range(1, length):
        x = {element}
        total = {expression}
    out[i * out_step] = total
"""


def source(kernel: Kernel) -> str:
    """Python that defines the function `kernel`."""
    if kernel.kind == "walk":
        return "def kernel(plan, arena, arrays, start):" + textwrap.indent(_WALK, "    ")
    body = _FIXED.get(kernel.kind) or {"map": _map, "fold": _fold}[kernel.kind](kernel)
    lines = ["p, a = at(views, np.int64), at(args, np.int64)", body.strip(), f"return {NEXT}"]
    dtype = f"T = {_name(kernel.dtypes[-1])}\n" if kernel.dtypes else ""
    return f"{dtype}def kernel(views, args):\n" + textwrap.indent("\n".join(lines), "    ")

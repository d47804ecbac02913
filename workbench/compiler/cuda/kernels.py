"""The kernels that are no maps or folds: gathers, scatters, running sums, searches and checks.

Each function here takes a step, and defines its `kernel` as a closure over the sizes and `T`,
the dtype of `xs`. These are constants in the compiled code. Arrays are flat, and `out` is written.
A kernel that meets a bad index sets ``failed[0]`` and stays inside its arrays, so that the plan
can go on and read that flag just once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import cuda

from workbench.compiler.cuda.kernel_source import specialised_source
from workbench.compiler.cuda.launch import Launch
from workbench.compiler.cuda.runtime import THREADS, Kernel
from workbench.compiler.program import Step, View

Pointer: TypeAlias = Any
#: A kernel, and the number of threads that it could keep busy.
_Defined: TypeAlias = tuple[Callable[..., None], int]

#: A line along an axis is one thread's work if it is this short, or if there are this many lines.
_SHORT_LINE, _MANY_LINES = 128, 16_384


def _take(step: Step, T: Any) -> _Defined:
    size, (_, length, width, stride) = step.views[0].size, step.arguments
    first_row = max(0, -stride * (length - 1))  # The pointer is to the lowest address.

    def kernel(out: Pointer, rows: Pointer, xs: Pointer, failed: Pointer) -> None:
        for i in range(cuda.grid(1), size, cuda.gridsize(1)):
            row = rows[i // width]
            if row < 0 or row >= length:
                failed[0] = True
                out[i] = T(0)
            else:
                out[i] = xs[first_row + row * stride + i % width]

    return kernel, size


def _scatter(step: Step, T: Any) -> _Defined:
    """`order` sorts the rows stably, and one thread does each run of equal rows.

    So updates arrive in the order that they have on the CPU, and need no atomics.
    """
    (count, length, width), adds = step.arguments, step.kind == "scatter_add"

    def kernel(out: Pointer, rows: Pointer, xs: Pointer, order: Pointer, failed: Pointer) -> None:
        for i in range(cuda.grid(1), count * width, cuda.gridsize(1)):
            k, column = i // width, i % width
            row = rows[order[k]]
            if row < 0 or row >= length:
                failed[0] = True
            elif k == 0 or rows[order[k - 1]] != row:
                total = out[row * width + column]
                while k < count and rows[order[k]] == row:
                    x = xs[order[k] * width + column]
                    total = T(total + x) if adds else x
                    k += 1
                out[row * width + column] = total

    return kernel, count * width


def _check_index(step: Step, T: Any) -> _Defined:
    count, size = step.arguments

    def kernel(out: Pointer, xs: Pointer, failed: Pointer) -> None:
        for i in range(cuda.grid(1), count, cuda.gridsize(1)):
            x = xs[i]
            row = np.int64(x)
            if T(row) != x or (row < 0) != (x < T(0)) or row < -size or row >= size:
                failed[0] = True
                row = np.int64(0)
            out[i] = row + size if row < 0 else row

    return kernel, count


def _check_bounds(step: Step, T: Any) -> _Defined:
    (count, low, high), limits = step.arguments, np.iinfo(T)
    if low > limits.max or high < limits.min:  # No number of this dtype is within the bounds.
        low, high = 1, 0
    low, high = max(low, limits.min), min(high, limits.max)

    def kernel(out: Pointer, xs: Pointer, failed: Pointer) -> None:
        for i in range(cuda.grid(1), count, cuda.gridsize(1)):
            if xs[i] < T(low) or xs[i] > T(high):
                failed[0] = True
            out[i] = xs[i]

    return kernel, count


def _cumsum(step: Step, T: Any) -> _Defined:
    before, length, after = step.arguments
    lines, threads = before * after, THREADS

    def by_threads(out: Pointer, xs: Pointer) -> None:
        for i in range(cuda.grid(1), lines, cuda.gridsize(1)):
            first, total = i // after * length * after + i % after, T(0)
            for j in range(length):
                total = T(total + xs[first + j * after])
                out[first + j * after] = total

    def by_blocks(out: Pointer, xs: Pointer) -> None:
        # A block has a whole line. Each thread sums a chunk, and starts from the sums before it.
        sums = cuda.shared.array(threads, T)
        thread, chunk = cuda.threadIdx.x, (length + cuda.blockDim.x - 1) // cuda.blockDim.x
        start, stop = thread * chunk, min((thread + 1) * chunk, length)
        for i in range(cuda.blockIdx.x, lines, cuda.gridDim.x):
            first, total = i // after * length * after + i % after, T(0)
            for j in range(start, stop):
                total = T(total + xs[first + j * after])
            sums[thread] = total
            cuda.syncthreads()
            total = T(0)
            for earlier in range(thread):
                total = T(total + sums[earlier])
            cuda.syncthreads()
            for j in range(start, stop):
                total = T(total + xs[first + j * after])
                out[first + j * after] = total

    is_short = length <= _SHORT_LINE or lines >= _MANY_LINES
    return (by_threads, lines) if is_short else (by_blocks, lines * threads)


def _argmax(step: Step, T: Any) -> _Defined:
    """As in NumPy, the first NaN wins."""
    (before, length, after), largest = step.arguments, step.kind == "argmax"
    lines, threads = before * after, THREADS

    def by_threads(out: Pointer, xs: Pointer) -> None:
        for i in range(cuda.grid(1), lines, cuda.gridsize(1)):
            first = i // after * length * after + i % after
            best, index = xs[first], 0
            for j in range(1, length):
                x = xs[first + j * after]
                if best == best and ((x > best if largest else x < best) or x != x):
                    best, index = x, j
            out[i] = index

    def by_blocks(out: Pointer, xs: Pointer) -> None:
        # A block has a whole line. Each thread searches a chunk, and the first compares the finds.
        found = cuda.shared.array(threads, np.int64)
        thread, chunk = cuda.threadIdx.x, (length + cuda.blockDim.x - 1) // cuda.blockDim.x
        for i in range(cuda.blockIdx.x, lines, cuda.gridDim.x):
            first = i // after * length * after + i % after
            best, index = xs[first], 0
            for j in range(thread * chunk, min((thread + 1) * chunk, length)):
                x = xs[first + j * after]
                if best == best and ((x > best if largest else x < best) or x != x):
                    best, index = x, j
            found[thread] = index
            cuda.syncthreads()
            if thread == 0:
                for other in range(1, cuda.blockDim.x):
                    x = xs[first + found[other] * after]
                    if best == best and ((x > best if largest else x < best) or x != x):
                        best, index = x, found[other]
                out[i] = index
            cuda.syncthreads()

    is_short = length <= _SHORT_LINE or lines >= _MANY_LINES
    return (by_threads, lines) if is_short else (by_blocks, lines * threads)


def _convolve(step: Step, T: Any) -> _Defined:
    size, (width, length, taps) = step.views[0].size, (view.shape[-1] for view in step.views)
    skipped = 0 if width == length + taps - 1 else taps - 1  # for the modes "full" and "valid"

    def kernel(out: Pointer, xs: Pointer, ys: Pointer) -> None:
        for i in range(cuda.grid(1), size, cuda.gridsize(1)):
            row, end = i // width, i % width + skipped
            total = T(0)
            for j in range(max(0, end - length + 1), min(taps, end + 1)):
                total = T(total + xs[row * length + end - j] * ys[row * taps + j])
            out[i] = total

    return kernel, size


def _searchsorted(step: Step, T: Any) -> _Defined:
    """As in NumPy's order, NaN comes after every number."""
    assert step.node is not None
    size, (width, length, _) = step.views[0].size, (view.shape[-1] for view in step.views)
    left = step.node.params["side"] == "left"

    def kernel(out: Pointer, xs: Pointer, ys: Pointer) -> None:
        for i in range(cuda.grid(1), size, cuda.gridsize(1)):
            first, y = i // width * length, ys[i]
            low, high = 0, length
            while low < high:
                middle = (low + high) // 2
                x = xs[first + middle]
                if (x < y or (y != y and x == x)) if left else (x <= y or y != y):
                    low = middle + 1
                else:
                    high = middle
            out[i] = low

    return kernel, size


_KERNELS: dict[str, Callable[[Step, Any], _Defined]] = {
    "take": _take,
    "scatter": _scatter,
    "scatter_add": _scatter,
    "check_index": _check_index,
    "check_bounds": _check_bounds,
    "cumsum": _cumsum,
    "argmax": _argmax,
    "argmin": _argmax,
    "convolve": _convolve,
    "searchsorted": _searchsorted,
}


def launch_of(step: Step, failed: View) -> Launch | Step:
    """The launch that does `step`. With no kernel of ours it stays a step, for CuPy or the host."""
    if step.kind not in _KERNELS:
        return step
    xs = step.views[2 if step.kind in ("take", "scatter", "scatter_add") else 1]
    function, work = _KERNELS[step.kind](step, xs.dtype.type)
    views = (*step.views, failed) if "failed" in function.__code__.co_varnames else step.views
    source = specialised_source(function).replace(f"def {function.__name__}(", "def kernel(")
    return Launch([step], Kernel(source, tuple(view.dtype for view in views)), views, work)

"""The devices that a plan can run on, and moving trees between them.

Nothing here imports CuPy or the CUDA back end until a device other than the CPU is named.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.compiler.compile_lock import compiling
from workbench.core.errors import ArgumentValueError
from workbench.core.graph import Graph
from workbench.core.trees import Const, Tree, flatten
from workbench.numpy._convert import DTYPES
from workbench.transforms.flat_tree import is_on_gpu

DEVICES = ("cpu", "cuda", "cuda-sim")
#: DLPack's numbers for the host's memory: plain, and pinned for CUDA or ROCm.
_HOST = (1, 3, 11)


def check_device(device: Any) -> None:
    """Raise unless plans can run on `device`."""
    if not isinstance(device, str) or device not in DEVICES:
        raise ArgumentValueError(
            f"There is no device {device!r}.", 'Use device="cpu", "cuda" or "cuda-sim".'
        )
    if device == "cuda":
        from workbench.compiler.cuda import gpu

        gpu.check()


def _runtime(device: str) -> Any:
    if device == "cuda":
        from workbench.compiler.cuda.gpu import Gpu

        return Gpu()
    from workbench.compiler.cuda.simulator import Simulator

    return Simulator()


@functools.cache
@compiling()
def _planner(device: str) -> Callable[[Graph], Any]:
    """The function from a graph to its plan. The first call imports LLVM or Numba."""
    if device == "cpu":
        from workbench.compiler.cpu.plan import Plan as CpuPlan

        return CpuPlan
    from workbench.compiler.cuda.plan import Plan

    _runtime(device)  # So that its imports too happen under the lock.
    return lambda graph: Plan(graph, _runtime(device))


def plan_for(graph: Graph, device: str) -> Any:
    return _planner(device)(graph)


def is_foreign(leaf: Any) -> bool:
    """Whether it is an array that is not NumPy's, but has DLPack."""
    return hasattr(type(leaf), "__dlpack__") and not isinstance(leaf, np.ndarray)


def on_host(leaf: Any) -> Any:
    """A NumPy array for one of another library's. Anything else is left as it is."""
    if is_on_gpu(leaf):
        return leaf.get()
    if not is_foreign(leaf):
        return leaf
    if leaf.__dlpack_device__()[0] in _HOST:
        return np.from_dlpack(leaf)
    return np.from_dlpack(leaf, device="cpu")


def from_dlpack(leaf: Any, device: str) -> Any:
    """Another library's array as CuPy's, if it and the plan are on a GPU, or else as NumPy's."""
    if device != "cuda" or leaf.__dlpack_device__()[0] in _HOST:
        return np.asarray(on_host(leaf), order="C")
    return leaf if is_on_gpu(leaf) else sys.modules["cupy"].from_dlpack(leaf)


def _map_leaves(change: Callable[[Any], Any], tree: Tree) -> Tree:
    """The tree with its leaves changed, also within a Const, or itself if none has changed."""
    leaves, structure = flatten(tree, exact=True)
    moved: dict[int, Any] = {}  # An array that occurs twice is a tied weight, and stays so.
    for leaf in leaves:
        if id(leaf) in moved:
            continue
        if type(leaf) is Const:
            value = _map_leaves(change, leaf.value)
            moved[id(leaf)] = leaf if value is leaf.value else Const(value)
        else:
            moved[id(leaf)] = change(leaf)
    if all(moved[id(leaf)] is leaf for leaf in leaves):
        return tree
    return structure.unflatten(moved[id(leaf)] for leaf in leaves)


def off_gpu(tree: Tree) -> Tree:
    """`tree` with copies on the host of its arrays on a GPU. Without CuPy it costs nothing."""
    if "cupy" not in sys.modules:
        return tree
    return _map_leaves(lambda leaf: leaf.get() if is_on_gpu(leaf) else leaf, tree)


def numbers_off_gpu(tree: Tree) -> Tree:
    """`tree` with its single numbers on the host, as a plan on the CPU would give them."""
    if "cupy" not in sys.modules:
        return tree
    return _map_leaves(lambda x: x.get()[()] if is_on_gpu(x) and not x.shape else x, tree)


def written_like(new: Any, old: Any) -> Any:
    """`new` on the device of the array `old`, so that it can be written into that."""
    if is_on_gpu(old):
        return sys.modules["cupy"].asarray(new)
    return new.get() if is_on_gpu(new) else new


def to_device(tree: Tree, device: str) -> Tree:
    """Give `tree` with its arrays on a device, so that calls there need not copy them.

    Parameters
    ----------
    tree : tree
        Its arrays may be NumPy's, or any that have DLPack. Single numbers and other leaves are
        left as they are.
    device : {"cuda", "cuda-sim", "cpu"}
        Arrays become CuPy's for the first, and NumPy's for the others. One that is there already
        is not copied.

    Examples
    --------
    >>> wb.to_device({"w": np.ones(2), "rate": 0.1}, "cuda-sim")
    {'w': array([1., 1.]), 'rate': 0.1}
    """
    check_device(device)
    if device != "cuda":
        return to_numpy(tree)
    runtime = _runtime(device)

    def move(leaf: Any) -> Any:
        if is_foreign(leaf):
            return runtime.put(from_dlpack(leaf, device))
        is_numbers = type(leaf) is np.ndarray and leaf.ndim and leaf.dtype in DTYPES
        return runtime.put(leaf) if is_numbers else leaf

    with runtime.active():
        return _map_leaves(move, tree)


def to_numpy(tree: Tree) -> Tree:
    """Give `tree` with NumPy's arrays in place of those on a GPU or of another library.

    Examples
    --------
    >>> wb.to_numpy(wb.jit(lambda x: {"twice": 2 * x}, device="cuda-sim")(np.ones(2)))
    {'twice': array([2., 2.])}
    """
    return _map_leaves(on_host, tree)

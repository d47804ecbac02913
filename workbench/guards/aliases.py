"""Refuses a write into an argument that the function can also see under another name.

A transform gives the function a copy of each argument, so the other name would miss the write.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench.core.errors import ViewWriteError
from workbench.core.interpreter import name_of
from workbench.core.trees import Const, Tree, flatten
from workbench.guards.captures import Captures
from workbench.numpy._traced import Traced

#: If it is set, it collects the arguments whose copies were written into under a transform.
private_writes: ContextVar[list[Any] | None] = ContextVar("private_writes", default=None)


def _elements(array: Traced) -> np.ndarray:
    """The flat indices, in its base array, of the elements that a traced view may cover."""
    *views, root = array.lineage()
    places = np.arange(math.prod(root.shape)).reshape(root.shape)
    for view in reversed(views):
        if view._link is None or view._link.read is None:
            break
        places = view._link.read(places)
    return places


def _overlap(a: Any, b: Any) -> bool:
    if type(a) is Traced and type(b) is Traced:
        return a.root is b.root and bool(np.isin(_elements(a), _elements(b)).any())
    if type(a) is not Traced and type(b) is not Traced:
        both = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        return np.shares_memory(a, b) if both else a is b
    return False


def _extent(x: Any) -> tuple[int, int, int]:
    """A key for the memory that `x` lies in, and its start and end there."""
    if isinstance(x, np.ndarray):
        return 0, *byte_bounds(x)
    return id(x.root if type(x) is Traced else x), 0, 1


def _neighbours(first: Sequence[Any], second: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """The pairs of indices whose extents meet, found in one sweep through memory."""
    sides = enumerate((first, second))
    events = sorted((_extent(x), side, i) for side, xs in sides for i, x in enumerate(xs))
    started: list[list[tuple[int, int, int]]] = [[], []]
    for (memory, start, end), side, i in events:
        started[1 - side] = [x for x in started[1 - side] if x[:2] > (memory, start)]
        yield from ((j, i) if side else (i, j) for *_, j in started[1 - side])
        started[side].append((memory, end, i))


def _all_leaves(tree: Tree) -> list[Any]:
    leaves = flatten(tree, exact=True)[0]
    return [
        x for leaf in leaves for x in (_all_leaves(leaf.value) if type(leaf) is Const else [leaf])
    ]


def aliased_error(transform: str, f: Any, other: str) -> ViewWriteError:
    return ViewWriteError(
        f"{name_of(f)} writes into an argument that shares memory with {other}. Under {transform} "
        "it works on a copy of the argument, so the write would not show there.",
        "Pass a copy, or start the function with x = x.copy().",
    )


def check_unaliased(
    transform: str, f: Any, written: Iterable[Any], arguments: Tree, captured: Iterable[Any]
) -> None:
    """Raise if a `written` leaf overlaps another argument, or a (name, array) in `captured`."""
    written, leaves, captured = list(written), _all_leaves(arguments), list(captured)
    found = [i for i, j in _neighbours(written, leaves) if _overlap(written[i], leaves[j])]
    if len(set(found)) < len(found):  # Each overlaps itself.
        raise aliased_error(transform, f, "another argument")
    for i, j in _neighbours(written, [array for _, array in captured]):
        if _overlap(written[i], captured[j][1]):
            raise aliased_error(transform, f, f"`{captured[j][0]}`")


def check_private_writes(transform: str, f: Any, arguments: Tree, written: Sequence[Any]) -> None:
    """Raise if `f` wrote into its copy of an aliased argument. `written` lists such leaves."""
    check_unaliased(transform, f, written, arguments, Captures([f], data=False).arrays.values())
    if (collected := private_writes.get()) is not None:
        collected += written

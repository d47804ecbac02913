"""The state of a `StatefulLayer`, such as running means, which a function changes as it runs.

Under a differentiation a change takes effect once, and the new state holds primals, not tracers.
`jit`, `vmap`, `scan` and `cond` do not run the function once for each use, so they refuse it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import Tracer, next_number
from workbench.core.trees import Tree, flatten
from workbench.core.values import Value
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Traced
from workbench.transforms.flat_tree import to_result_like

_logs: ContextVar[tuple[StateChanges, ...]] = ContextVar("logs", default=())
#: The innermost transform that refuses changes, and when it started.
_frozen_by: ContextVar[tuple[str, int]] = ContextVar("frozen_by", default=("", -1))


class StateCell:
    """Holds a tree that is replaced as a whole, and never written into."""

    #: Until a cell has been made, no transform needs to look for one.
    in_use: ClassVar[bool] = False

    def __init__(self, tree: Tree, born: int | None = None) -> None:
        StateCell.in_use = True
        self.tree, self.born = tree, next_number() if born is None else born

    def write(self, tree: Tree) -> None:
        if _same(self.tree, tree):
            return
        name, number = _frozen_by.get()
        if self.born < number:
            raise UnsupportedError(
                f"This changes the state of a StatefulLayer that was made outside {name}, and the "
                "change could not get out.",
                "Write y, st = model(x, ps, st), and return st. Or make the StatefulLayer inside "
                "and return its .st, or use wb.nn.testmode.",
            )
        for log in _logs.get():
            log.before.setdefault(self, self.tree)
        self.tree = tree


class Stateful:
    """The base of branches of trees that keep a `StateCell` beside their parameters."""

    ps: Tree
    _cell: StateCell


def _same(old: Tree, new: Tree) -> bool:
    (before, structure), (after, other) = flatten(old, exact=True), flatten(new, exact=True)
    return structure == other and all(map(_same_leaf, before, after))


def _same_leaf(old: Any, new: Any) -> bool:
    old, new = (x.value if type(x) is Traced else x for x in (old, new))
    if old is new or isinstance(old, Tracer) or isinstance(new, Tracer):
        return old is new
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return (old.shape, old.dtype, old.tobytes()) == (new.shape, new.dtype, new.tobytes())
    return type(old) is type(new) and bool(old == new)


@contextlib.contextmanager
def states_frozen(name: str) -> Iterator[None]:
    """Refuse changes to the cells that exist already."""
    token = _frozen_by.set((name, next_number()))
    try:
        yield
    finally:
        _frozen_by.reset(token)


def stateful_in(tree: Tree) -> list[Any]:
    """The stateful branches of a tree, in the order of its leaves."""
    if not StateCell.in_use:
        return []
    leaves = flatten(tree, lambda node: isinstance(node, Stateful))[0]
    return [
        each
        for leaf in leaves
        if isinstance(leaf, Stateful)
        for each in (leaf, *stateful_in(leaf.ps))
    ]


def share_cells(originals: Tree, stand_ins: Tree) -> None:
    """Let the changes that are made through a copy of a tree reach the original."""
    for original, stand_in in zip(stateful_in(originals), stateful_in(stand_ins), strict=True):
        stand_in._cell = original._cell


class StateChanges:
    """The cells that one call of a function changed, with what they held before."""

    def __init__(self) -> None:
        self.before: dict[StateCell, Tree] = {}

    @contextlib.contextmanager
    def logged(self) -> Iterator[None]:
        """Note each change, and undo them all if there is an error."""
        token = _logs.set((*_logs.get(), self))
        try:
            yield
        except BaseException:
            _put(self.before.items())
            raise
        finally:
            _logs.reset(token)

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """For a further call of the function: it starts from the old states, and changes none."""
        now, again = [(cell, cell.tree) for cell in self.before], StateChanges()
        try:
            _put(self.before.items())
            with again.logged():
                yield
        finally:
            _put([*again.before.items(), *now])

    def boxes(self) -> list[Traced]:
        """The traced arrays that the changed cells hold."""
        leaves = flatten([cell.tree for cell in self.before], exact=True)[0]
        return [leaf for leaf in leaves if type(leaf) is Traced]

    def unwrap(self, primal: Callable[[Value], Value]) -> None:
        """Replace the tracers in the changed cells by their primals."""
        for cell in self.before:
            leaves, structure = flatten(cell.tree, exact=True)
            cell.tree = structure.unflatten(
                to_result_like(primal(unbox(x)), x) if type(x) is Traced else x for x in leaves
            )


def _put(contents: Iterable[tuple[StateCell, Tree]]) -> None:
    for cell, tree in contents:
        cell.tree = tree

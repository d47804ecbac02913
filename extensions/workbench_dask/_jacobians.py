"""A Jacobian whose rows or columns are shared out among the workers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client

import workbench as wb
from workbench_dask._comparison import close
from workbench_dask._errors import ArgumentTypeError, ArgumentValueError, check_backend
from workbench_dask._shards import Tree, span
from workbench_dask._workers import WorkerPool

Function = Callable[..., Any]


def _with_no_rows(args: tuple[Tree, ...]) -> Tree:
    """A result of `wb.jacobian` that shows which leaves have a matrix, and how wide each is."""
    return wb.jacobian(lambda *args: np.zeros(0), *args)


def _value(f: Function, args: tuple[Tree, ...], backend: wb.Backend) -> Any:
    """``f(*args)``, called as a differentiation calls it."""
    return wb.value_and_pushforward_function(f, *args, backend=backend)[0]


def _piece(f: Function, args: tuple[Tree, ...], backend: wb.Backend, *place: int) -> Any:
    before = _value(f, args, backend)
    some = _some_rows if isinstance(backend, wb.AutoReverse) else _some_columns
    blocks = some(f, args, backend, *place)
    if not close(before, _value(f, args, backend), digits=0.75):
        raise ArgumentValueError(
            "The function gives another result at each call, so the workers would each "
            "differentiate another function.",
            "Draw random numbers before the call, or from a fixed wb.random.key, and put a "
            "StatefulLayer in test mode.",
        )
    return blocks


def _some_rows(
    f: Function, args: tuple[Tree, ...], backend: wb.Backend, piece: int, pieces: int
) -> list[np.ndarray]:
    def rows(*args: Tree) -> Any:
        y = f(*args)
        if not isinstance(y, int | float) and not hasattr(y, "dtype"):
            return y  # for wb.jacobian to refuse
        return np.ravel(y)[span(np.size(y), piece, pieces)]

    rows.__name__ = rows.__qualname__ = getattr(f, "__name__", type(f).__name__)
    return wb.tree_leaves(wb.jacobian(rows, *args, backend=backend))


def _some_columns(
    f: Function, args: tuple[Tree, ...], backend: wb.Backend, piece: int, pieces: int
) -> list[np.ndarray]:
    """Of each array it takes a share. A number has one column, which goes to one of the pieces."""
    blank = _with_no_rows(args)
    leaves = wb.tree_leaves(wb.tree_map(lambda x, j: None if j is None else x, args, blank))
    is_number = [matrix.ndim == 1 for matrix in wb.tree_leaves(blank)]
    spans = [span(np.size(x), (piece + i) % pieces, pieces) for i, x in enumerate(leaves)]
    shares = [
        x if number and own.stop > own.start else np.ravel(x)[own]
        for x, own, number in zip(leaves, spans, is_number, strict=True)
    ]

    def put_back(i: int, share: Any) -> Any:
        if is_number[i] or not np.size(share):
            return share if np.size(share) else leaves[i]
        flat, own = np.ravel(leaves[i]), spans[i]
        whole = np.concatenate([flat[: own.start], share, flat[own.stop :]])
        return np.reshape(whole, np.shape(leaves[i]))

    def columns(shares: list[Any]) -> Any:
        whole = itertools.starmap(put_back, enumerate(shares))
        given = wb.tree_map(lambda x, matrix: x if matrix is None else next(whole), args, blank)
        return f(*wb.tree_map(_bare, given))

    columns.__name__ = columns.__qualname__ = getattr(f, "__name__", type(f).__name__)
    return wb.jacobian(columns, shares, backend=backend)[0]


def _bare(leaf: Any) -> Any:
    return wb.tree_map(_bare, leaf.value) if isinstance(leaf, wb.Const) else leaf


def _side_by_side(i: int, blank: np.ndarray, blocks: tuple[np.ndarray, ...]) -> np.ndarray:
    """Join the columns of leaf `i`, whose first share went to piece ``-i``."""
    first = -i % len(blocks)
    matrix = np.column_stack([*blocks[first:], *blocks[:first]])
    return matrix[:, 0] if blank.ndim == 1 else matrix


def jacobian(
    client: Client,
    f: Function,
    *args: Tree,
    backend: wb.Backend = wb.AutoReverse(),  # noqa: B008
    pieces: int | None = None,
) -> Any:
    """Give what ``wb.jacobian(f, *args)`` gives, with a part of the work on each worker.

    Parameters
    ----------
    client : distributed.Client
    f : callable
        It returns an array or a number. Every piece calls it, so one that varies is refused.
    *args : tree
    backend : Backend
        With `wb.AutoReverse`, each piece has some of the rows. With any other it has some of the
        columns, so use `wb.AutoForward` where `f` has more outputs than inputs.
    pieces : int, optional
        By default the number of workers.

    Examples
    --------
    >>> from distributed import Client
    >>> with wb.dask.local_cluster(2) as cluster, Client(cluster) as client:
    ...     wb.dask.jacobian(client, lambda a, s: s * a**2, np.array([1.0, 3.0]), 1.0)
    (array([[2., 0.],
            [0., 6.]]), array([1., 9.]))
    """
    pool = WorkerPool(client, pieces, "pieces")
    check_backend(backend)
    if not callable(f) or not args or any(isinstance(x, wb.Params) for x in args):
        raise ArgumentTypeError(
            "wb.dask.jacobian needs a function and then its arguments, and takes no Params.",
            "Write wb.dask.jacobian(client, f, x).",
        )
    blank, by_rows = _with_no_rows(args), isinstance(backend, wb.AutoReverse)
    sent = pool.send(functools.partial(_piece, f, args, backend))
    results = pool.run(sent, [(piece, pool.pieces) for piece in range(pool.pieces)])
    _value(f, args, backend)  # For what it changes here, such as the states of a StatefulLayer.
    of_leaves = enumerate(zip(*results, strict=True))

    def whole(matrix: np.ndarray) -> np.ndarray:
        i, blocks = next(of_leaves)
        return np.concatenate(blocks) if by_rows else _side_by_side(i, matrix, blocks)

    return wb.tree_map(whole, blank)

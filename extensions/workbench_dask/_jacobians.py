"""Computes a Jacobian with some of its rows or columns on each worker."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client

import workbench as wb
from workbench_dask._comparison import all_close
from workbench_dask._errors import ArgumentTypeError, ArgumentValueError, check_backend
from workbench_dask._shards import Tree, share_of
from workbench_dask._workers import WorkerPool

Function = Callable[..., Any]
Args = tuple[Tree, ...]


def _empty_jacobian(args: Args) -> Tree:
    """A Jacobian with no rows. It shows which leaves of `args` have columns, and how many."""
    return wb.jacobian(lambda *args: np.zeros(0), *args)


def _value(f: Function, args: Args, backend: wb.Backend) -> Any:
    """``f(*args)``, called as under a transform: with `wb.Const` unwrapped, for example."""
    return wb.value_and_pushforward_function(f, *args, backend=backend)[0]


def _piece(f: Function, args: Args, backend: wb.Backend, piece: int, pieces: int) -> Any:
    """What one worker computes: its share of the rows or of the columns, for each leaf."""
    before = _value(f, args, backend)
    some = _some_rows if isinstance(backend, wb.AutoReverse) else _some_columns
    blocks = some(f, args, backend, piece, pieces)
    if not all_close(before, _value(f, args, backend), digits=0.75):
        raise ArgumentValueError(
            "The function gives a different result at each call, so the workers would disagree.",
            "Draw random numbers before the call, or from a fixed wb.random.key, and put a "
            "StatefulLayer in test mode.",
        )
    return blocks


def _some_rows(f: Function, args: Args, backend: wb.Backend, piece: int, pieces: int) -> Any:
    def rows(*args: Tree) -> Any:
        y = f(*args)
        if not isinstance(y, int | float) and not hasattr(y, "dtype"):
            return y  # wb.jacobian raises the error for this.
        return np.ravel(y)[share_of(np.size(y), piece, pieces)]

    rows.__name__ = rows.__qualname__ = getattr(f, "__name__", type(f).__name__)
    return wb.tree_leaves(wb.jacobian(rows, *args, backend=backend))


def _some_columns(f: Function, args: Args, backend: wb.Backend, piece: int, pieces: int) -> Any:
    """This piece's columns for each leaf.

    The shares rotate from leaf to leaf, so that leaves with a single column go to different pieces.
    """
    empty = _empty_jacobian(args)
    leaves = wb.tree_leaves(wb.tree_map(lambda x, j: None if j is None else x, args, empty))
    is_number = [matrix.ndim == 1 for matrix in wb.tree_leaves(empty)]
    spans = [share_of(np.size(x), (piece + i) % pieces, pieces) for i, x in enumerate(leaves)]
    shares = [
        x if number and own.stop > own.start else np.ravel(x)[own]
        for x, own, number in zip(leaves, spans, is_number, strict=True)
    ]

    def with_share(i: int, share: Any) -> Any:
        if is_number[i] or not np.size(share):
            return share if np.size(share) else leaves[i]
        flat, own = np.ravel(leaves[i]), spans[i]
        whole = np.concatenate([flat[: own.start], share, flat[own.stop :]])
        return np.reshape(whole, np.shape(leaves[i]))

    def columns(shares: list[Any]) -> Any:
        whole = itertools.starmap(with_share, enumerate(shares))
        given = wb.tree_map(lambda x, matrix: x if matrix is None else next(whole), args, empty)
        return f(*wb.tree_map(_without_const, given))

    columns.__name__ = columns.__qualname__ = getattr(f, "__name__", type(f).__name__)
    return wb.jacobian(columns, shares, backend=backend)[0]


def _without_const(leaf: Any) -> Any:
    return wb.tree_map(_without_const, leaf.value) if isinstance(leaf, wb.Const) else leaf


def _join_columns(i: int, empty: np.ndarray, blocks: tuple[np.ndarray, ...]) -> np.ndarray:
    """Join the columns of leaf `i`, whose first share went to piece ``-i``."""
    first = -i % len(blocks)
    matrix = np.column_stack([*blocks[first:], *blocks[:first]])
    return matrix[:, 0] if empty.ndim == 1 else matrix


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
        It returns an array or a number. Every worker calls it, so it must be deterministic.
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
    empty, by_rows = _empty_jacobian(args), isinstance(backend, wb.AutoReverse)
    sent = pool.send(functools.partial(_piece, f, args, backend))
    results = pool.run(sent, [(piece, pool.pieces) for piece in range(pool.pieces)])
    _value(f, args, backend)  # For its side effects, such as a StatefulLayer's new states.
    of_leaves = enumerate(zip(*results, strict=True))

    def whole(matrix: np.ndarray) -> np.ndarray:
        i, blocks = next(of_leaves)
        return np.concatenate(blocks) if by_rows else _join_columns(i, matrix, blocks)

    return wb.tree_map(whole, empty)

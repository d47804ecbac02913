"""Cuts arrays and data frames into batches, and decides which batch each step of a run gets."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, TypeAlias

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.training.train_state import as_count
from workbench.transforms.flat_tree import is_on_gpu

#: The epoch, the item within it, and the batch.
Item: TypeAlias = tuple[int, int, Any]
#: A run's items, and how many there will be if that is known.
BatchStream: TypeAlias = tuple[Iterator[Item], int | None]


def _numeric(values: Any, name: str) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ArgumentValueError(
            f"Batches have no gaps, but {name} has masked entries.",
            "Fill them, as with .filled(0), or drop those rows.",
        )
    try:
        array = np.asarray(values.get() if is_on_gpu(values) else values)
    except ValueError as error:
        raise ShapeError(f"The rows of {name} differ in length.", "Pad them to one.") from error
    if not array.ndim:
        raise ArgumentTypeError(
            f"Batches are cut from arrays, but {name} is a {type(values).__name__}.",
            "Give dense arrays or data frames, as in wb.batches(x, y, size=32).",
        )
    if array.dtype.kind in "biufc":
        return array
    for item in array.flat:
        if array.dtype != object or not isinstance(item, numbers.Complex | np.bool_):
            found = f"text, such as {str(item)!r}" if isinstance(item, str) else repr(item)
            raise ArgumentTypeError(
                f"Batches hold numbers, but {name} holds {found}.",
                "Drop it, or encode it as numbers, as with pandas.get_dummies or "
                "np.unique(labels, return_inverse=True).",
            )
    return np.array(array.tolist())


def _table(source: Any, name: str) -> np.ndarray:
    if not hasattr(source, "columns"):
        return _numeric(source, name)
    # Column by column, since a frame that mixes booleans and floats converts to objects.
    columns = [_numeric(source[key], f"the column {key!r} of {name}") for key in source.columns]
    if len(set(source.columns)) < len(columns) or not columns:
        return _numeric(source, name)
    return np.column_stack(columns)


def _rows_of(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # take is the faster, but it would first copy all of a strided or unaligned array.
    flags = array.flags
    return array.take(rows, 0) if flags.c_contiguous and flags.aligned else array[rows]


class Batches:
    """What `batches` returns. Each pass over it is a new epoch."""

    def __init__(self, arrays: list[np.ndarray], size: int, shuffle: bool, seed: int) -> None:
        self._arrays, self._size, self._shuffle, self._seed = arrays, size, shuffle, seed
        self._rows = len(arrays[0])
        self._passes = 0
        self._last_order: tuple[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return -(-self._rows // self._size)

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        self._passes += 1
        return map(self._batch, itertools.repeat(self._passes - 1), range(len(self)))

    def _order(self, epoch: int) -> np.ndarray:
        known = self._last_order
        if known is None or known[0] != epoch:
            order = np.arange(self._rows)
            if self._shuffle:
                np.random.default_rng([self._seed, epoch]).shuffle(order)
            known = self._last_order = epoch, order
        return known[1]

    def _batch(self, epoch: int, item: int) -> tuple[np.ndarray, ...]:
        rows = self._order(epoch)[item * self._size : (item + 1) * self._size]
        return tuple([_rows_of(array, rows) for array in self._arrays])

    def _in_order(self) -> Batches:
        """The same rows without shuffling, and with a count of passes of their own."""
        return Batches(self._arrays, self._size, False, self._seed)

    def __repr__(self) -> str:
        order = f"shuffled with seed {self._seed}" if self._shuffle else "in order"
        return f"<{len(self)} batches of up to {self._size} from {self._rows} rows, {order}>"


def batches(*arrays: Any, size: int, shuffle: bool = True, seed: int = 0) -> Batches:
    """Cut arrays into batches of matching rows.

    Parameters
    ----------
    *arrays : array, data frame or series
        All of one length, with no text and no masked entries. Their dtypes are kept. Read-only and
        strided ones serve too, since only the rows of a batch are copied.
    size : int
        The rows in a batch. The last batch of an epoch may have fewer.
    shuffle : bool
        Whether the rows are shuffled, once in each epoch.
    seed : int
        The order depends only on this and on the number of the epoch.

    Returns
    -------
    iterable
        It has a length, can be passed over again and again, and gives tuples of new arrays.

    Examples
    --------
    >>> list(wb.batches(np.arange(3), np.array([0.0, 0.5, 1.0]), size=2, shuffle=False))
    [(array([0, 1]), array([0. , 0.5])), (array([2]), array([1.]))]
    """
    size, seed = as_count(size, "size", least=1), as_count(seed, "seed")
    if not arrays:
        raise ArgumentTypeError("batches got no arrays.", "Write wb.batches(x, y, size=32).")
    if any(isinstance(a, tuple) and a and getattr(a[0], "ndim", 0) for a in arrays):
        raise ArgumentTypeError(
            "batches got a tuple of arrays.", "Give them one by one: wb.batches(x, y, size=32)."
        )
    tables = [_table(source, f"argument {i}") for i, source in enumerate(arrays)]
    lengths = [len(table) for table in tables]
    if len(set(lengths)) > 1:
        raise ShapeError(
            f"batches got arrays of unequal lengths: {', '.join(map(str, lengths))}.",
            "Give each array one row for each example, along its first axis.",
        )
    if not lengths[0]:
        raise ArgumentValueError("batches got arrays with no rows.", "Give at least one example.")
    return Batches(tables, size, bool(shuffle), seed)


def check_data(data: Any, who: str = "fit") -> None:
    several = isinstance(data, tuple) and any(hasattr(part, "__array__") for part in data)
    if several or hasattr(data, "__array__") or isinstance(data, Mapping):
        found = "a tuple of arrays" if several else f"one {type(data).__name__}"
        raise ArgumentTypeError(
            f"data is {found}, but {who} needs an iterable of batches.",
            "Write wb.batches(x, y, size=32), or [(x, y)] for one batch that holds everything.",
        )
    takes_functions = who != "train"
    is_source = isinstance(data, Iterable) or (callable(data) and takes_functions)
    if isinstance(data, str | bytes) or not is_source:
        also = ", or a function from the step to a batch" if takes_functions else ""
        raise ArgumentTypeError(
            f"data is a {type(data).__name__}.",
            f"Give an iterable of batches, such as wb.batches(x, y, size=32){also}. For a loss "
            "that needs no data, give [None].",
        )
    if isinstance(data, Sized) and not len(data):
        raise ArgumentValueError("data holds no batches.", "Give at least one.")


def _by_step(batch: Callable[[int, int], Any], length: int, steps: range) -> Iterator[Item]:
    for step in steps:
        epoch, item = divmod(step, length)
        yield epoch, item, batch(epoch, item)


def _by_passes(data: Iterable[Any], epochs: Iterable[int]) -> Iterator[Item]:
    for epoch in epochs:
        item = -1
        for item, batch in enumerate(data):
            yield epoch, item, batch
        if item < 0:
            raise ArgumentValueError(
                f"data gave no batches for epoch {epoch}.",
                "An iterator serves just one pass. Give a list, or wb.batches(x, y, size=32).",
            )


def _until(data: Any, steps: range) -> Iterator[Item]:
    if isinstance(data, Batches):
        return _by_step(data._batch, len(data), steps)
    if isinstance(data, Sequence):
        return _by_step(lambda epoch, item: data[item], len(data), steps)
    if isinstance(data, Iterable):
        return itertools.islice(_by_passes(data, itertools.count()), len(steps))
    return ((0, step, data(step)) for step in steps)


def batch_stream(data: Any, step: int, epochs: Any, until: Any, who: str = "fit") -> BatchStream:
    """The batches for a run that starts at `step`."""
    check_data(data, who)
    epochs = as_count(epochs, "epochs")
    if until is not None:
        if epochs != 1:
            raise ArgumentValueError("fit got both epochs and until.", "Give just one of them.")
        steps = range(step, as_count(until, "until"))
        return _until(data, steps), len(steps)
    if not isinstance(data, Iterable):
        raise ArgumentValueError(
            "data is a function, which has no epochs.", "Say when to end, as in until=1000."
        )
    if isinstance(data, Iterator) and epochs > 1:
        raise ArgumentValueError(
            f"data is an iterator, which serves just one pass, but epochs={epochs}.",
            "Give a list, as with list(data), or wb.batches(x, y, size=32).",
        )
    total = epochs * len(data) if isinstance(data, Sized) else None
    if isinstance(data, Batches):
        # Whole epochs, starting with the first that the earlier steps have not begun.
        first = -(-step // len(data))
        steps = range(epochs * len(data))
        return _by_step(lambda e, i: data._batch(first + e, i), len(data), steps), total
    return _by_passes(data, range(epochs)), total

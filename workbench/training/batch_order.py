"""Decides which batch each step of a run gets."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, TypeAlias

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.training.batching import Batches
from workbench.training.train_state import as_count

#: The epoch, the item within it, and the batch.
Item: TypeAlias = tuple[int, int, Any]


class BatchStream(NamedTuple):
    items: Iterator[Item]
    #: How many items there will be, if that is known.
    total: int | None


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
        return BatchStream(_until(data, steps), len(steps))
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
        return BatchStream(
            _by_step(lambda e, i: data._batch(first + e, i), len(data), steps), total
        )
    return BatchStream(_by_passes(data, range(epochs)), total)

"""Runs the pieces of one computation, each on a worker of its own.

A piece is a pure function of bytes that the scheduler holds. So when a worker dies, Dask runs the
piece again elsewhere, and the caller gets each result exactly once.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distributed import Client, Future, get_worker

import workbench as wb
from workbench_dask._errors import ArgumentTypeError, ArgumentValueError, as_count
from workbench_dask._serialization import Payload, has_strong_zero

_MOST_KEPT = 8
_opening = threading.Lock()
#: A worker keeps what it has opened, and with it the plans that were compiled from it.
_opened = functools.lru_cache(maxsize=_MOST_KEPT)(Payload.opened)


def _work(packed: bytes, message: bytes) -> tuple[str, bytes]:
    with _opening:
        payload = _opened(packed)
    strong_zero, args = payload.decode(message)
    with wb.config(strong_zero=strong_zero):
        return get_worker().address, payload.encode(payload.contents(*args))


def check_client(client: Any) -> None:
    if not isinstance(client, Client):
        raise ArgumentTypeError(
            f"The client is a {type(client).__name__}.",
            "Give a distributed.Client first, as from Client(cluster).",
        )
    if client.asynchronous or client.status != "running":
        state = "asynchronous" if client.asynchronous else client.status
        raise ArgumentValueError(f"The client is {state}.", "Give an open, blocking Client.")


class WorkerPool:
    """The workers of a client, and the function that they were last sent."""

    def __init__(self, client: Client, pieces: int | None, name: str) -> None:
        check_client(client)
        self._client, self._workers = client, sorted(client.nthreads())
        if pieces is None and not self._workers:
            raise ArgumentValueError(
                "The cluster has no workers yet.",
                f"Call client.wait_for_workers(n) first, or give {name}=n.",
            )
        self.pieces = len(self._workers) if pieces is None else as_count(pieces, name)
        self._sent: tuple[Payload, Future] | None = None

    def send(self, function: Callable[..., Any]) -> tuple[Payload, Future]:
        """Send `function`, unless it and all that it names are as they were the last time."""
        check_client(self._client)
        payload, sent = Payload.of(function), self._sent
        if sent is None or sent[0].packed != payload.packed:
            # Pickling an object for the first time leaves a note in its class, and so in the bytes.
            payload = Payload.of(function)
            future = self._client.submit(bytes, payload.packed, key=f"workbench-{uuid.uuid4().hex}")
            sent = self._sent = payload, future
        elif sent[1].status == "cancelled":  # as by client.restart()
            self._sent = None
            return self.send(function)
        return sent

    def run(self, sent: tuple[Payload, Future], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """The results of the function that was sent, for each tuple of arguments."""
        with self.running(sent, calls) as gather:
            return gather()

    @contextlib.contextmanager
    def running(
        self, sent: tuple[Payload, Future], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[Callable[[], list[Any]]]:
        """Start the calls, and give the function that waits for their results."""
        (payload, packed), strong_zero = sent, has_strong_zero()
        if len(self._workers) < len(calls):
            self._workers = sorted(self._client.nthreads())
        # A piece goes to the same worker each time, which has the plan for its shape.
        workers = self._workers
        wanted = [workers[i % len(workers)] if workers else None for i in range(len(calls))]
        futures = [
            self._client.submit(
                _work,
                packed,
                payload.encode((strong_zero, args)),
                key=f"workbench-piece-{uuid.uuid4().hex}",
                workers=worker,
                allow_other_workers=worker is not None,
            )
            for args, worker in zip(calls, wanted, strict=True)
        ]

        def gather() -> list[Any]:
            replies = self._client.gather(futures)
            if [address for address, _ in replies] != wanted:
                self._workers = []  # One may have died.
            return [payload.decode(reply) for _, reply in replies]

        try:
            yield gather
        finally:
            for future in futures:
                future.release()

"""Sends a function to the workers, and runs one call of it on each.

Each call is a pure function of bytes that the scheduler holds. So when a worker dies, Dask runs the
call again elsewhere, and the caller gets each result exactly once.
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

#: A function that has been sent, and the future that holds its bytes on the cluster.
Sent = tuple[Payload, Future]
_CACHE_SIZE = 8
_cache_lock = threading.Lock()
#: A worker caches each function that it has unpickled, and with it the compiled plans.
_load_cached = functools.lru_cache(maxsize=_CACHE_SIZE)(Payload.load)


def _call_on_worker(pickled: bytes, message: bytes) -> tuple[str, bytes]:
    with _cache_lock:
        payload = _load_cached(pickled)
    (function, _), (strong_zero, args) = payload.contents, payload.decode(message)
    with wb.config(strong_zero=strong_zero):
        return get_worker().address, payload.encode(function(*args))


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
    """A client's workers, and the function that was last sent to them."""

    def __init__(self, client: Client, pieces: int | None, name: str) -> None:
        """`pieces` is the number of calls to share the work among, and `name` its keyword."""
        check_client(client)
        self._client, self._workers = client, sorted(client.nthreads())
        if pieces is None and not self._workers:
            raise ArgumentValueError(
                "The cluster has no workers yet.",
                f"Call client.wait_for_workers(n) first, or give {name}=n.",
            )
        self.pieces = len(self._workers) if pieces is None else as_count(pieces, name)
        self._sent: Sent | None = None

    def send(self, function: Callable[..., Any], classes: Sequence[type] = ()) -> Sent:
        """Send `function` and some `classes`, unless they pickle to the bytes sent last time."""
        check_client(self._client)
        payload, sent = Payload.dump((function, classes)), self._sent
        if sent is None or sent[0].pickled != payload.pickled:
            # The first pickling of an object caches `__slotnames__` in its class. That changes the
            # bytes, so pickle again to get those that later steps will compare with.
            payload, key = Payload.dump((function, classes)), f"workbench-{uuid.uuid4().hex}"
            future = self._client.submit(bytes, payload.pickled, key=key)
            sent = self._sent = payload, future
        elif sent[1].status == "cancelled":  # as by client.restart()
            self._sent = None
            return self.send(function, classes)
        return sent

    def run(self, sent: Sent, calls: Sequence[tuple]) -> list[Any]:
        """Call the function that was sent with each tuple of arguments, and return the results."""
        with self.running(sent, calls) as gather:
            return gather()

    @contextlib.contextmanager
    def running(self, sent: Sent, calls: Sequence[tuple]) -> Iterator[Callable[[], list[Any]]]:
        """Start the calls, and yield a function that waits for their results."""
        (payload, pickled), strong_zero = sent, has_strong_zero()
        if len(self._workers) < len(calls):
            self._workers = sorted(self._client.nthreads())
        # Call i always goes to the same worker, which has the compiled plan for its shapes.
        workers = self._workers
        wanted = [workers[i % len(workers)] if workers else None for i in range(len(calls))]
        futures = [
            self._client.submit(
                _call_on_worker,
                pickled,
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
                self._workers = []  # A worker may have died, so list them again next time.
            return [payload.decode(reply) for _, reply in replies]

        try:
            yield gather
        finally:
            for future in futures:
                future.release()

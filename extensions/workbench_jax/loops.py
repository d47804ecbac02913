"""While loops in JAX, whose own have no reverse mode.

Each becomes a scan with a limit of steps, which skips those that it does not need. A loop that
reaches its limit raises that, and the program is then compiled and run again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax

from workbench_replay import Array, Flat

T = TypeVar("T")
_FIRST_LIMIT, _GROWTH = 16, 4
#: By the loops' keys. They only grow.
_limits: dict[int, int] = {}


def _limit(key: int) -> int:
    return _limits.get(key, _FIRST_LIMIT)


def _raise_limit(key: int, limit: int) -> None:
    _limits[key] = max(_limit(key), _GROWTH * limit)


def _report(is_exceeded: Array, key: int, limit: int) -> None:
    report = functools.partial(_raise_limit, key, limit)
    jax.lax.cond(is_exceeded, lambda: jax.debug.callback(report), lambda: None)


def bound(count: Array, key: int) -> int:
    limit = _limit(key)
    _report(count > limit, key, limit)
    return limit


def while_loop(step: Flat, carry: list[Array], key: int) -> list[Array]:
    @functools.partial(jax.checkpoint, prevent_cse=False)  # Or each step would keep the constants.
    def maybe_step(carry: list[Array], _: None) -> tuple[list[Array], None]:
        return jax.lax.cond(carry[0], step, lambda *same: list(same), *carry), None

    limit = _limit(key)
    carry, _ = jax.lax.scan(maybe_step, carry, length=limit)
    _report(carry[0], key, limit)
    return carry


def within_limits(keys: Sequence[int], run: Callable[[tuple[int, ...]], T]) -> T:
    """Call `run` on the limits of these loops, until none of them reaches its own."""
    while True:
        limits = tuple(map(_limit, keys))
        try:
            result = run(limits)
        except jax.errors.JaxRuntimeError:  # A loop that ended early may have given a bad index.
            if not _have_grown(keys, limits):
                raise
        else:
            if not _have_grown(keys, limits):
                return result


def _have_grown(keys: Sequence[int], limits: tuple[int, ...]) -> bool:
    if limits:
        jax.effects_barrier()
    return limits != tuple(map(_limit, keys))

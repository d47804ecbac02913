"""JAX's transforms, and the operators that have no shared rule."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from workbench_jax import loops
from workbench_replay import Array, Flat, Function, as_slices

#: JAX copies a callback's larger arguments in its thread pool. On one core, that deadlocks.
_MOST_BYTES = 2**16


def _in_pieces(x: Array) -> list[Array]:
    raw = x.ravel().view(np.uint8)
    return [raw[start : start + _MOST_BYTES] for start in range(0, raw.size or 1, _MOST_BYTES)]


def _convolve(x: Array, y: Array, full: bool) -> Array:
    def one(x: Array, y: Array) -> Array:
        return jnp.convolve(x, y, "full" if full else "valid")

    return jnp.vectorize(one, signature="(n),(m)->(k)")(x, y)


class Jax:
    """JAX as a `workbench_replay.Library`."""

    name = "JAX"
    xp: Any = jnp
    special: Any = jax.scipy.special
    own: Mapping[str, Function] = {
        "astype": lambda x, dtype: x.astype(dtype),
        "stop_gradient": jax.lax.stop_gradient,
        "transpose": jnp.transpose,
        "index": lambda x, key: x[as_slices(key)],
        "assign": lambda x, part, key: x.at[as_slices(key)].set(part),
        "take": lambda x, rows: x[rows],
        "scatter_add": lambda x, rows, updates: x.at[rows].add(updates),
        "cbrt": jnp.cbrt,
        "complex": lambda x, y: jax.lax.complex(*jnp.broadcast_arrays(x, y)),
        "det": jnp.linalg.det,
        "inv": lambda a, raises: jnp.linalg.inv(a),
        "convolve": _convolve,
    }

    def array(self, x: np.ndarray) -> Array:
        return jnp.asarray(x)

    def dtype(self, x: Array) -> np.dtype:
        return x.dtype

    def on_host(
        self, f: Function, operands: Sequence[Array], shape: tuple[int, ...], dtype: np.dtype
    ) -> Array:
        # The callback may run in a thread without 64-bit numbers, so they travel as bytes.
        operands = [x.astype(np.uint8) if x.dtype == bool else x for x in operands]
        likes = [(x.dtype, x.shape) for x in operands]

        def on_bytes(*raw: list[Array]) -> np.ndarray:
            pairs = zip((np.concatenate([*map(np.asarray, x)]) for x in raw), likes, strict=True)
            result = f(*(x.view(kind).reshape(size) for x, (kind, size) in pairs))
            return np.asarray(result, dtype).ravel().view(np.uint8)

        raw = jax.pure_callback(
            on_bytes,
            jax.ShapeDtypeStruct((math.prod(shape) * dtype.itemsize,), np.uint8),
            *map(_in_pieces, operands),
            vmap_method="sequential",
        )
        return raw.view(dtype).reshape(shape)

    def jvp(self, f: Function, xs: Sequence[Array], tangents: Sequence[Array]) -> Array:
        return jax.jvp(f, tuple(xs), tuple(tangents))[1]

    def vjp(self, f: Function, xs: Sequence[Array], cotangent: Array) -> list[Array]:
        # JAX's complex cotangents are the conjugates of ours.
        return list(map(jnp.conj, jax.vjp(f, *xs)[1](jnp.conj(cotangent))))

    def vmap(self, f: Function, xs: Sequence[Array], branches: bool) -> Array:
        # A batched cond would run both branches, and let one's NaN into the other's derivative.
        return jax.lax.map(lambda row: f(*row), xs) if branches else jax.vmap(f)(*xs)

    def scan(
        self, step: Flat, carry: list[Array], xs: list[Array], length: int, backward: bool
    ) -> list[Array]:
        def body(carry: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
            results = step(*carry, *rows)
            return results[: len(carry)], results[len(carry) :]

        last, stacked = jax.lax.scan(body, carry, xs, length, reverse=backward)
        return [*last, *stacked]

    def while_loop(self, step: Flat, carry: list[Array], key: int) -> list[Array]:
        return loops.while_loop(step, carry, key)

    def bound(self, count: Array, key: int) -> int:
        return loops.bound(count, key)

    def cond(self, choice: Array, if_true: Flat, if_false: Flat, xs: list[Array]) -> list[Array]:
        return jax.lax.cond(choice, if_true, if_false, *xs)

    def scatter_max(self, x: Array, rows: Array, updates: Array) -> Array:
        return x.at[rows].max(updates)

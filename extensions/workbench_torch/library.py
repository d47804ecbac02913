"""PyTorch's transforms, and the operators that have no shared rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from workbench_replay import Array, Flat, Function, as_slices


def _tensor(x: Any) -> Array:
    # A copy, since PyTorch takes neither read-only memory nor negative strides.
    return torch.from_numpy(np.array(x, order="C"))


def _index(x: Array, key: tuple[Any, ...]) -> Array:
    """PyTorch's slices go forward only."""
    kept = [part for part in key if not isinstance(part, int)]
    backward = [axis for axis, part in enumerate(kept) if part is not None and part.step < 0]
    forward = (part[::-1] if isinstance(part, range) and part.step < 0 else part for part in key)
    result = x[as_slices(tuple(forward))]
    return result.flip(backward) if backward else result


def _assign(x: Array, part: Array, key: tuple[Any, ...]) -> Array:
    places = np.arange(x.numel()).reshape(x.shape)[as_slices(key)]
    return x.reshape(-1).scatter(0, _tensor(np.ravel(places)), part.reshape(-1)).reshape(x.shape)


def _take(x: Array, rows: Array) -> Array:
    return x.index_select(0, rows.reshape(-1)).reshape((*rows.shape, *x.shape[1:]))


def _scatter_add(x: Array, rows: Array, updates: Array) -> Array:
    return x.index_add(0, rows.reshape(-1), updates.reshape(rows.numel(), *x.shape[1:]))


def _convolve(x: Array, y: Array, full: bool) -> Array:
    rows, width = math.prod(x.shape[:-1]), y.shape[-1]
    signals, kernels = x.reshape(1, rows, -1), y.flip(-1).reshape(rows, 1, width)
    result = torch.conv1d(signals, kernels, padding=width - 1 if full else 0, groups=rows)
    return result.reshape(*x.shape[:-1], -1)


def _det(a: Array) -> Array:
    """The second derivative of PyTorch's det is NaN where singular values tie, as at the identity.

    That of its slogdet is not, but needs an inverse. So slogdet serves the regular matrices.
    """
    if not (size := a.shape[-1]):
        return torch.linalg.det(a)
    values = torch.linalg.svdvals(a.detach().nan_to_num(0, 0, 0))
    regular = values[..., -1] > 1e-4 * values[..., 0]
    harmless = torch.linspace(0.9, 1.1, size, dtype=a.dtype).diag()
    sign, logarithm = torch.linalg.slogdet(torch.where(regular[..., None, None], a, harmless))
    others = torch.linalg.det(torch.where(regular[..., None, None], harmless, a))
    return torch.where(regular, sign * logarithm.exp(), others)


class _OnHost(torch.autograd.Function):
    """Calls NumPy. Under `torch.func`, only a custom function gets tensors that NumPy can read."""

    @staticmethod
    def forward(f: Callable[..., Any], *operands: Array) -> Array:
        return _tensor(f(*(x.numpy() for x in operands)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, axes: Any, f: Callable[..., Any], *operands: Array) -> tuple[Array, int]:
        def example(i: int) -> list[Array]:
            pairs = zip(operands, axes[1:], strict=True)
            return [x if axis is None else x.select(axis, i) for x, axis in pairs]

        return torch.stack([_OnHost.apply(f, *example(i)) for i in range(info.batch_size)]), 0


class Torch:
    """PyTorch as a `workbench_replay.Library`."""

    name = "PyTorch"
    xp: Any = torch
    special: Any = torch.special
    own: Mapping[str, Function] = {
        "astype": lambda x, dtype: x.to(getattr(torch, dtype.name)),
        "stop_gradient": torch.detach,
        "transpose": lambda x, axes: x.permute(axes),
        "index": _index,
        "assign": _assign,
        "take": _take,
        "scatter_add": _scatter_add,
        "cbrt": lambda x: torch.where(x < 0, -1, 1) * torch.where(x < 0, -x, x) ** (1 / 3),
        "complex": torch.complex,
        "conjugate": torch.conj_physical,
        "det": _det,
        "inv": lambda a, raises: torch.linalg.inv_ex(a).inverse,
        "convolve": _convolve,
    }

    def array(self, x: np.ndarray) -> Array:
        return _tensor(x)

    def dtype(self, x: Array) -> np.dtype:
        return np.dtype(str(x.dtype).removeprefix("torch."))

    def on_host(
        self, f: Function, operands: Sequence[Array], shape: tuple[int, ...], dtype: np.dtype
    ) -> Array:
        return _OnHost.apply(f, *operands)

    def jvp(self, f: Function, xs: Sequence[Array], tangents: Sequence[Array]) -> Array:
        # The pullback of the pullback: reverse mode is the one that PyTorch has for every operator.
        y, pull = torch.func.vjp(f, *xs)[:2]
        return torch.func.vjp(pull, torch.zeros_like(y))[1](tuple(tangents))[0]

    def vjp(self, f: Function, xs: Sequence[Array], cotangent: Array) -> list[Array]:
        return list(torch.func.vjp(f, *xs)[1](cotangent))

    def vmap(self, f: Function, xs: Sequence[Array], branches: bool) -> Array:
        if branches:  # Python's `if` needs one example at a time.
            return torch.stack([f(*row) for row in zip(*xs, strict=True)])
        return torch.func.vmap(f)(*xs)

    def scan(
        self, step: Flat, carry: list[Array], xs: list[Array], length: int, backward: bool
    ) -> list[Array]:
        order = slice(None, None, -1 if backward else 1)
        rows, made = [x.unbind() for x in xs], []
        for i in range(length)[order]:
            results = step(*carry, *(x[i] for x in rows))
            carry = results[: len(carry)]
            made.append(results[len(carry) :])
        return [*carry, *map(torch.stack, zip(*made[order], strict=True))]

    def while_loop(self, step: Flat, carry: list[Array], key: int) -> list[Array]:
        while carry[0]:
            carry = step(*carry)
        return carry

    def bound(self, count: Array, key: int) -> int:
        return max(1, int(count))

    def cond(self, choice: Array, if_true: Flat, if_false: Flat, xs: list[Array]) -> list[Array]:
        return if_true(*xs) if choice else if_false(*xs)

    def scatter_max(self, x: Array, rows: Array, updates: Array) -> Array:
        return x.scatter_reduce(0, rows, updates, "amax")

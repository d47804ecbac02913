"""NumPy's products of arrays, all composed from matmul."""

from __future__ import annotations

import math
import string
from collections import Counter
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError, UnsupportedError
from workbench.numpy._convert import as_axes, as_shape, result_type, traced
from workbench.numpy._dispatch import implements
from workbench.numpy._traced import Array, Traced


@implements(np.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = traced(a), traced(b)
    if not isinstance(axes, list | tuple) and not np.ndim(axes):
        (count,) = as_shape(axes)
        axes = range(-count, 0), range(count)
    a_summed, b_summed = as_axes(axes[0], a.ndim), as_axes(axes[1], b.ndim)
    summed = [a.shape[i] for i in a_summed]
    if summed != [b.shape[i] for i in b_summed]:
        raise ShapeError(
            f"Axes {a_summed} of shape {a.shape} cannot be summed against axes {b_summed} of "
            f"shape {b.shape}.",
            "Give them the same sizes.",
        )
    a_free = [i for i in range(a.ndim) if i not in a_summed]
    b_free = [i for i in range(b.ndim) if i not in b_summed]
    rows, columns = [a.shape[i] for i in a_free], [b.shape[i] for i in b_free]
    left = a.transpose([*a_free, *a_summed]).reshape(math.prod(rows), math.prod(summed))
    right = b.transpose([*b_summed, *b_free]).reshape(math.prod(summed), math.prod(columns))
    return (left @ right).reshape(rows + columns)


@implements(np.dot)
def dot(a: Array, b: Array) -> Array:
    a, b = traced(a), traced(b)
    if not a.ndim or not b.ndim:
        return Traced(a.value) * Traced(b.value)  # To dot, no number is weak.
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Array, b: Array) -> Array:
    a, b = traced(a), traced(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else dot(a, b)


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Array:
    return np.ravel(traced(a)) @ np.ravel(traced(b))


@implements(np.outer)
def outer(a: Array, b: Array) -> Array:
    return np.ravel(traced(a))[:, None] * np.ravel(traced(b))


def _parse(subscripts: str, arrays: list[Traced]) -> tuple[list[str], str]:
    """Each operand's letters and the result's, with letters of our own for the ellipsis."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = [a.ndim - len(term.replace("...", "")) for term, a in zip(terms, arrays, strict=False)]
    fits = len(terms) == len(arrays) and all(
        n == 0 or (n > 0 and "..." in term) for term, n in zip(terms, spare, strict=True)
    )
    letters = "".join(term.replace("...", "", 1) for term in terms)
    if not fits or not set(letters) <= set(string.ascii_letters):
        raise ShapeError(
            f"The subscripts {subscripts!r} do not fit the shapes {[a.shape for a in arrays]}.",
            "Give each operand one letter for each axis.",
        )
    dots = "".join(chr(ord("α") + i) for i in range(max(spare)))
    if not arrow:
        result = "..." + "".join(sorted(c for c, n in Counter(letters).items() if n == 1))
    result = result.replace("...", dots, 1)
    if len(set(result)) < len(result) or not set(dots) <= set(result) <= set(letters + dots):
        raise ArgumentValueError(
            f"The subscripts {subscripts!r} name no possible result.",
            "After ->, write letters of the operands, each once, and ... if they have one.",
        )
    return [
        t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, spare, strict=True)
    ], result


def _arranged(a: Array, letters: str, order: str) -> Array:
    """`a` with its axes in `order`, summed over the letters that are not in it."""
    summed = [i for i, letter in enumerate(letters) if letter not in order]
    if summed:
        a = traced(np.sum(a, tuple(summed), a.dtype))
    left = [letter for letter in letters if letter in order]
    return a.transpose([left.index(letter) for letter in order])


def _without_repeats(a: Array, letters: str) -> tuple[Array, str]:
    for letter, count in Counter(letters).items():
        for _ in range(count - 1):
            first, last = letters.index(letter), letters.rindex(letter)
            if a.shape[first] != a.shape[last]:
                raise ShapeError(f"Shape {a.shape} has no diagonal {letters!r}.", "Make it square.")
            a = np.diagonal(a, 0, first, last)
            letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + letter
    return a, letters


def _contract(a: Array, left: str, b: Array, right: str, needed: str) -> tuple[Array, str]:
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))

    def grouped(x: Array, letters: str, *groups: str) -> Array:
        shape = [math.prod(sizes[letter] for letter in group) for group in groups]
        return _arranged(x, letters, "".join(groups)).reshape(shape)

    stack = "".join(c for c in left if c in right and c in needed)
    summed = "".join(c for c in left if c in right and c not in needed)
    rows = "".join(c for c in left if c not in right and c in needed)
    columns = "".join(c for c in right if c not in left and c in needed)
    product = grouped(a, left, stack, rows, summed) @ grouped(b, right, stack, summed, columns)
    letters = stack + rows + columns
    return traced(product).reshape([sizes[letter] for letter in letters]), letters


@implements(np.einsum, boxes=True)
def einsum(subscripts: str, *operands: Array, optimize: Any = False) -> Array:
    # `optimize` cannot change the result. Operands are contracted in pairs, from the left.
    if not isinstance(subscripts, str):
        raise UnsupportedError("einsum got lists of subscripts.", "Write them as a string.")
    arrays = [traced(x) for x in operands]
    dtype = result_type(*(Traced(a.value) for a in arrays))
    terms, result = _parse(subscripts, arrays)
    pairs = [_without_repeats(a, term) for a, term in zip(arrays, terms, strict=True)]
    sizes: dict[str, int] = {}
    for a, letters in pairs:
        for letter, size in zip(letters, a.shape, strict=True):
            if size != 1 and sizes.setdefault(letter, size) != size:
                raise ShapeError(
                    f"The subscripts {subscripts!r} give one axis the sizes {sizes[letter]} and {size}.",
                    "Give axes with the same letter the same size.",
                )
    if len(pairs) > 1:
        pairs = [
            (np.broadcast_to(traced(a.astype(dtype)), [sizes.get(c, 1) for c in letters]), letters)
            for a, letters in pairs
        ]
    a, letters = pairs[0]
    for i, (b, more) in enumerate(pairs[1:], 2):
        a, letters = _contract(a, letters, b, more, result + "".join(t for _, t in pairs[i:]))
    a = _arranged(a, letters, result)
    return a if result and len(pairs) == 1 else Traced(a.value)

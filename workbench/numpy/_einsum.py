"""`np.einsum`, as diagonals, sums and a sequence of matrix products."""

from __future__ import annotations

import itertools
import math
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.values import is_inexact
from workbench.numpy._arguments import as_int, check_casting, check_supported
from workbench.numpy._convert import checked_dtype, traced, unbox_as
from workbench.numpy._dispatch import implements
from workbench.numpy._traced import Array, Traced, box

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    """An array, and a letter for each of its axes."""

    array: Array
    letters: str


def _as_letters(labels: Iterable[Any]) -> str:
    """A list of subscripts, as letters."""

    def letter(label: Any) -> str:
        if not 0 <= (number := as_int(label, "A subscript")) < len(_LETTERS):
            raise ArgumentValueError(f"A subscript is {number}.", "Use 0 to 51, or Ellipsis.")
        return _LETTERS[number]

    if not np.iterable(labels):
        raise ArgumentTypeError(
            f"einsum got {labels!r} for a list of subscripts.",
            'Write np.einsum("ij,j", a, b) or np.einsum(a, [0, 1], b, [1]).',
        )
    return "".join("..." if label is Ellipsis else letter(label) for label in labels)


def _split(arguments: Sequence[Any]) -> tuple[str, Sequence[Array]]:
    """The subscripts and the operands, from either way to call einsum."""
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    subscripts = ",".join(map(_as_letters, arguments[1::2]))
    if len(arguments) % 2:
        subscripts += "->" + _as_letters(arguments[-1])
    return subscripts, arguments[:-1:2]


def _parse(subscripts: str, arrays: list[Traced]) -> tuple[list[str], str]:
    """Each operand's letters and the result's, with Greek letters for the axes of an ellipsis."""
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
            f"The subscripts {subscripts!r} have an invalid result.",
            "After ->, write letters of the operands, each once, and ... if they have one.",
        )
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, spare, strict=True)]
    return terms, result


def _arranged(term: _Term, order: str) -> Array:
    """The array with its axes in `order`, summed over the letters that are not in it."""
    a, letters = term
    summed = [i for i, letter in enumerate(letters) if letter not in order]
    if summed:
        a = traced(np.sum(a, tuple(summed), a.dtype))
    left = [letter for letter in letters if letter in order]
    return np.transpose(a, [left.index(letter) for letter in order])


def _take_diagonals(a: Array, letters: str) -> _Term:
    """Take the diagonal for each letter that is repeated, as in "ii"."""
    for letter, count in Counter(letters).items():
        for _ in range(count - 1):
            first, last = letters.index(letter), letters.rindex(letter)
            if a.shape[first] != a.shape[last]:
                raise ShapeError(f"Shape {a.shape} has no diagonal {letters!r}.", "Make it square.")
            a = np.diagonal(a, 0, first, last)
            letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + letter
    return _Term(a, letters)


def _sizes(terms: Sequence[_Term], subscripts: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for a, letters in terms:
        for letter, size in zip(letters, a.shape, strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter] = size
            elif size not in (1, sizes[letter]):
                raise ShapeError(
                    f"The subscripts {subscripts!r} give one axis the sizes {sizes[letter]} and "
                    f"{size}.",
                    "Give axes with the same letter the same size.",
                )
    return sizes


def _without_broadcast_axes(term: _Term, sizes: dict[str, int]) -> _Term:
    """Drop the axes of size 1 that broadcast: the term is constant along them."""
    kept = [c for c, size in zip(term.letters, term.array.shape, strict=True) if size == sizes[c]]
    if len(kept) == len(term.letters):
        return term
    return _Term(np.reshape(term.array, [sizes[c] for c in kept]), "".join(kept))


def _contracted(a: _Term, b: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    """The product of two terms, summed over the letters that are not `needed`."""

    def grouped(term: _Term, *groups: str) -> Array:
        shape = [math.prod(sizes[letter] for letter in group) for group in groups]
        return np.reshape(_arranged(term, "".join(groups)), shape)

    stack = "".join(c for c in a.letters if c in b.letters and c in needed)
    summed = "".join(c for c in a.letters if c in b.letters and c not in needed)
    rows = "".join(c for c in a.letters if c not in b.letters and c in needed)
    columns = "".join(c for c in b.letters if c not in a.letters and c in needed)
    left, right = grouped(a, stack, rows, summed), grouped(b, stack, summed, columns)
    letters = stack + rows + columns
    product = traced(left @ right if summed else left * right)
    return _Term(np.reshape(product, [sizes[letter] for letter in letters]), letters)


def _best_pair(terms: Sequence[_Term], result: str, sizes: dict[str, int]) -> tuple[int, int]:
    """The pair to contract next, chosen greedily: by least growth in memory, then least work."""
    uses = Counter(result + "".join(term.letters for term in terms))

    def count(letters: Iterable[str]) -> int:
        return math.prod(sizes[letter] for letter in letters)

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        left, right = (terms[i].letters for i in pair)
        here = Counter(left + right)
        growth = count(c for c in here if uses[c] > here[c]) - count(left) - count(right)
        is_outer = bool(left and right) and set(left).isdisjoint(right)
        return is_outer, growth, count(here)

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def _path(optimize: Any, count: int) -> list[Sequence[int]]:
    """The steps of a path from np.einsum_path. For any other `optimize`, `_best_pair` chooses."""
    if not isinstance(optimize, list | tuple) or list(optimize[:1]) != ["einsum_path"]:
        check_supported("optimize", optimize, False, True, None, "greedy", "optimal")
        return []
    for step in optimize[1:]:
        if not step or len(set(step) & set(range(count))) < len(step):
            raise ArgumentValueError(
                f"The step {step} of the path does not fit {count} operands.",
                "Make the path with np.einsum_path, for the same subscripts.",
            )
        count -= len(step) - 1
    return list(optimize[1:])


def _cast(arrays: list[Traced], dtype: Any, casting: Any) -> list[Traced]:
    common = np.result_type(*(a.dtype for a in arrays)) if dtype is None else checked_dtype(dtype)
    for a in arrays:
        check_casting(a.dtype, common, casting)
    return [a if a.dtype == common else Traced(unbox_as(a, common)) for a in arrays]


@implements(np.einsum, boxes=True)
def einsum(
    *operands: Any, optimize: Any = False, dtype: Any = None, casting: str = "safe"
) -> Array:
    subscripts, given = _split(operands)
    arrays = [traced(x) for x in given]
    letters, result = _parse(subscripts, arrays)
    terms = list(map(_take_diagonals, _cast(arrays, dtype, casting), letters))
    sizes, path = _sizes(terms, subscripts), _path(optimize, len(terms))
    terms = [_without_broadcast_axes(term, sizes) for term in terms]
    while len(terms) > 1:
        step = path.pop(0) if path else _best_pair(terms, result, sizes)
        product, *factors = (terms[i] for i in step)
        terms = [term for i, term in enumerate(terms) if i not in step]
        while factors:
            factor = factors.pop()
            needed = result + "".join(term.letters for term in terms + factors)
            product = _contracted(product, factor, needed, sizes)
        terms.append(product)
    a = _arranged(terms[0], result)
    if len(arrays) > 1 and not optimize and is_inexact(a) and not set(sizes) - set(result):
        a = a + 0  # NumPy adds even a lone product to 0.0, so it is never -0.0.
    # As in NumPy, one operand that is only rearranged gives a view.
    return a if result and len(arrays) == 1 else box(a.value)

"""Builds traced sparse matrices: from entries, from diagonals and from blocks."""

from __future__ import annotations

import abc
import functools
from typing import Any

import numpy as np
import scipy.sparse

from workbench.core.errors import ShapeError, UnsupportedError
from workbench.numpy._convert import traced
from workbench.numpy._sparse import (
    TracedSparse,
    as_class,
    class_of,
    is_any_sparse,
    known,
    rearranged,
)
from workbench.numpy._sparse_entries import FLAT_FORMATS, Entries
from workbench.numpy._traced import Array
from workbench.scipy._dispatch import STAND_INS, call, implements


def _construct(
    kind: type, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Any:
    shape = known(shape)
    if not isinstance(arg1, tuple):
        contents = Entries.of(arg1) if is_any_sparse(arg1) else _of_dense(arg1)
        if shape is not None and tuple(shape) != contents.shape:
            what = f"The matrix has the shape {contents.shape}, not {tuple(shape)}."
            raise ShapeError(what, "Leave the shape out.")
    elif np.ndim(arg1[0]) == 0:  # It is a shape.
        return kind(known(arg1), shape=shape, dtype=dtype)
    else:
        data, *indices = arg1
        # SciPy checks the indices and infers the shape. As "coo" it leaves the entries in order.
        checker = scipy.sparse.coo_array if len(indices) == 1 else kind
        flags = checker((np.ones(np.shape(data), bool), *known(indices)), shape=shape)
        if len(indices) == 2:
            flags.check_format()
        pattern, data = Entries.of(flags).pattern, traced(data)
        contents = Entries(pattern, data if len(data) == pattern.size else data[: pattern.size])
    data = traced(contents.data)
    data = data.astype(data.dtype if dtype is None else dtype, copy=copy)
    return as_class(kind, contents._replace(data=data))


def _of_dense(x: Array) -> Entries:
    if np.ndim(x) != 2:
        raise UnsupportedError(
            f"A traced sparse array needs two axes, but got the shape {np.shape(x)}.",
            "Give it two, as with x[None].",
        )
    return Entries.of_dense(x)


class _StandsForClass(abc.ABCMeta):
    """The metaclass of a constructor's stand-in. Except when it is called, that acts as SciPy's."""

    original: Any

    def __new__(cls, name: str, bases: tuple[type, ...], *args: Any, **kwargs: Any) -> Any:
        if not any(type(base) is cls for base in bases):
            return super().__new__(cls, name, bases, *args, **kwargs)
        bases = tuple(base.original if type(base) is cls else base for base in bases)  # type: ignore[attr-defined]
        return type(name, bases, *args, **kwargs)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return call(cls.original, f"scipy.sparse.{cls.__name__}", args, kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.original in class_of(instance).__mro__

    def __subclasscheck__(cls, subclass: type) -> bool:
        return cls.original in subclass.__mro__

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.original

    def __hash__(cls) -> int:
        return hash(cls.original)


for _name in [f"{format}_{kind}" for format in FLAT_FORMATS for kind in ("array", "matrix")]:
    _class = getattr(scipy.sparse, _name)
    implements(_class)(functools.partial(_construct, _class))
    _members = {
        "original": _class,
        "__doc__": _class.__doc__,
        "__module__": "workbench.scipy.sparse",
    }
    STAND_INS[_class] = _StandsForClass(_name, (_class,), _members)


def _from_diagonals(
    function: Any, diagonals: Any, offsets: Any = 0, shape: Any = None, format: str | None = None,
    dtype: Any = None,
) -> TracedSparse:  # fmt: skip
    offsets = known(offsets)
    is_single = np.ndim(offsets) == 0
    parts = [traced(x) for x in ([diagonals] if is_single else diagonals)]
    data = np.concatenate([np.ravel(x) for x in parts])
    # SciPy lays out the numbers of the elements, which count from 1.
    ends = np.cumsum([x.size for x in parts])
    numbers = [
        np.arange(end - x.size, end).reshape(x.shape) + 1.0
        for x, end in zip(parts, ends, strict=True)
    ]
    laid_out = function(
        numbers[0] if is_single else numbers, offsets=offsets, shape=known(shape), format=format
    )
    pattern, positions = Entries.of(laid_out)
    if dtype is None:
        dtype = data.dtype if data.dtype.kind in "fc" else float
    picked = Entries(pattern, data.astype(dtype)).by_numbers(positions)
    return as_class(type(laid_out), Entries(pattern, picked))


for _function in (scipy.sparse.diags_array, scipy.sparse.diags):
    implements(_function)(functools.partial(_from_diagonals, _function))


@implements(scipy.sparse.spdiags)
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: str | None = None) -> Any:
    data = traced(data)
    numbers = np.arange(1, data.size + 1).reshape(data.shape)
    laid_out = scipy.sparse.spdiags(numbers, known(diags), known(m), known(n), format)
    pattern, positions = Entries.of(laid_out)
    picked = Entries(pattern, np.ravel(data)).by_numbers(positions)
    return as_class(type(laid_out), Entries(pattern, picked))


def _from_blocks(function: Any, blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    """`blocks` is a list of matrices, or a list of lists, in which None stands for zeros."""
    is_grid = function in (scipy.sparse.block_array, scipy.sparse.bmat)
    given = [
        x for x in ([x for row in blocks for x in row] if is_grid else blocks) if x is not None
    ]

    def joined(*numbered: Any) -> Any:
        rest = iter(numbered)
        if not is_grid:
            return function(list(rest), format=format)
        return function(
            [[x if x is None else next(rest) for x in row] for row in blocks], format=format
        )

    kind = _coo_class(given)
    matrices = [x if is_any_sparse(x) else as_class(kind, Entries.of_dense(x)) for x in given]
    result = rearranged(joined, *matrices)
    return result if dtype is None else result.astype(dtype)


for _function in (
    scipy.sparse.vstack, scipy.sparse.hstack, scipy.sparse.block_array, scipy.sparse.bmat
):  # fmt: skip
    implements(_function)(functools.partial(_from_blocks, _function))


@implements(scipy.sparse.block_diag)
def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Any:
    return _from_blocks(scipy.sparse.block_diag, mats, format, dtype)


@implements(scipy.sparse.kron)
def kron(A: Any, B: Any, format: str | None = None) -> Any:
    a, b = (Entries.of(x) if is_any_sparse(x) else Entries.of_dense(x) for x in (A, B))
    rows, columns = (
        np.add.outer(outer * size, inner).ravel()
        for outer, inner, size in zip(a.pattern.places, b.pattern.places, b.shape, strict=True)
    )
    data = np.outer(traced(a.data), b.data).ravel()
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    product = as_class(_coo_class([A, B]), Entries.at(rows, columns, data, shape))
    return product.asformat(format)


def _coo_class(matrices: list[Any]) -> type:
    """As in SciPy, the result is an array if one of the `matrices` is a sparse array."""
    has_array = any(issubclass(class_of(x), scipy.sparse.sparray) for x in matrices)
    return scipy.sparse.coo_array if has_array else scipy.sparse.coo_matrix


def _triangle(function: Any, A: Any, k: int = 0, format: str | None = None) -> Any:
    A = A if is_any_sparse(A) else as_class(scipy.sparse.coo_matrix, _of_dense(A))
    return rearranged(lambda numbered: function(numbered, known(k), format), A)


for _function in (scipy.sparse.tril, scipy.sparse.triu):
    implements(_function)(functools.partial(_triangle, _function))

# These only look at the class.
for _name in ("issparse", "isspmatrix", "isspmatrix_csr", "isspmatrix_csc", "isspmatrix_coo"):
    if _test := getattr(scipy.sparse, _name, None):
        STAND_INS[_test] = _test

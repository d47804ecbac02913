"""`TracedSparse`, a SciPy sparse matrix whose numbers are traced, while their places are known."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy

from workbench.core.errors import ShapeError, UnsupportedAttributeError, UnsupportedError
from workbench.core.source import is_our_file
from workbench.core.trees import register_node
from workbench.core.values import Shape
from workbench.numpy import _sparse_entries as entries
from workbench.numpy._arguments import as_axis, as_int, check_supported
from workbench.numpy._convert import has_traced, has_tracer, require_concrete, traced
from workbench.numpy._dispatch import box_result
from workbench.numpy._operand_types import is_sparse
from workbench.numpy._sparse_entries import FLAT_FORMATS, Entries
from workbench.numpy._traced import Array, Traced
from workbench.numpy._type_tests import is_operand_of_sparse
from workbench.ops.sparse_pattern import Pattern

_NO_RULE = (
    "Write it with the operations that docs/sparse.md lists, or on .data, or through wb.callback. "
    "If the matrix is a fixed argument of a jitted function, let the function capture it instead."
)


def is_any_sparse(x: Any) -> bool:
    return type(x) is TracedSparse or is_sparse(type(x))


def class_of(matrix: Any) -> type:
    """The SciPy class that a matrix has, or would have without the transform."""
    return matrix._class if type(matrix) is TracedSparse else type(matrix)


def _is_matrix(kind: type) -> bool:
    return issubclass(kind, scipy.sparse.spmatrix)


@functools.lru_cache(maxsize=256)
def _example(kind: type) -> Any:
    return kind(np.eye(2))


@functools.lru_cache(maxsize=1024)
def _result_class(function: Callable[..., Any], *kinds: type) -> type:
    return type(function(*map(_example, kinds)))


def as_class(kind: type, contents: Entries) -> TracedSparse:
    """A traced matrix that stands for a `kind`. Formats such as "dia" are held as "csr"."""
    format = _example(kind).format
    if format == "coo":
        return TracedSparse(
            kind, Entries.at(*contents.pattern.places, *contents[1:], contents.shape)
        )
    if format != contents.pattern.format:
        contents = contents.compressed("csc" if format == "csc" else "csr")
    return TracedSparse(kind, contents)


def rearranged(function: Callable[..., Any], *matrices: Any) -> Any:
    """Apply a function of SciPy's that only selects, moves or joins the entries of matrices."""
    parts = [Entries.of(x) for x in matrices]
    parts = [x.compressed("csc" if x.pattern.format == "csc" else "csr") for x in parts]
    starts = np.cumsum([1, *(x.pattern.size for x in parts)])
    triples = zip(matrices, parts, starts, strict=False)
    moved = function(*(class_of(x)(part.numbered(start)) for x, part, start in triples))
    every = Entries(parts[0].pattern, np.concatenate([traced(x.data) for x in parts]))
    if not is_sparse(type(moved)):
        _refuse_np_matrix(isinstance(moved, np.matrix), "This index")
        return box_result(every.by_numbers(moved))
    if moved.ndim != 2:
        raise UnsupportedError(
            "A traced sparse array cannot have one axis.", "Keep both, as in A[[i]] or A[:, [j]]."
        )
    pattern, numbers = Entries.of(moved)
    return as_class(type(moved), Entries(pattern, every.by_numbers(numbers)))


def _refuse_np_matrix(would_be: bool, what: str) -> None:
    if would_be:
        raise UnsupportedError(
            f"{what} would give a np.matrix, which cannot be traced.",
            "Use a sparse array, as in workbench.scipy.sparse.csr_array(A), or call .toarray().",
        )


def known(x: Any) -> Any:
    """`x`, with plain arrays for the traced indices or sizes in it."""
    if isinstance(x, tuple | list) and has_traced(x):
        return type(x)(map(known, x))
    return require_concrete(x, "The pattern of a sparse matrix") if type(x) is Traced else x


def _with_data(a: Any, change: Callable[[Array], Array]) -> TracedSparse:
    pattern, data = Entries.of(a)
    return TracedSparse(class_of(a), Entries(pattern, traced(box_result(change(traced(data))))))


def _add(x: Any, y: Any, sign: Callable[[Array], Array] = operator.pos) -> Any:
    if is_any_sparse(x) and is_any_sparse(y):
        kind = _result_class(operator.add, class_of(x), class_of(y))
        return as_class(kind, entries.add(Entries.of(x), _with_data(y, sign)._entries))
    a, other = (x, y) if is_any_sparse(x) else (y, x)
    if np.ndim(other) == 0:
        if has_tracer(other) or other != 0:
            raise UnsupportedError(
                "A number cannot be added to a sparse matrix.",
                "Add a multiple of scipy.sparse.eye_array(n), or call .toarray() first.",
            )
        return _with_data(a, operator.pos if a is x else sign)
    _refuse_np_matrix(_is_matrix(class_of(a)), "A sparse matrix plus a dense one")
    dense, other = Entries.of(a).dense(), np.broadcast_to(other, a.shape)
    return box_result(dense + sign(other) if a is x else other + sign(dense))


def _matmul(x: Any, y: Any) -> Any:
    if is_any_sparse(x) and is_any_sparse(y):
        kind = _result_class(operator.matmul, class_of(x), class_of(y))
        return as_class(kind, entries.times_sparse(Entries.of(x), Entries.of(y)))
    if is_any_sparse(x):
        return box_result(entries.times_dense(Entries.of(x), y))
    return box_result(entries.times_dense(Entries.of(y).T, traced(x).T).T)


def _multiply(x: Any, y: Any, combine: Callable[[Array, Array], Array] = operator.mul) -> Any:
    a, other = (x, y) if is_any_sparse(x) else (y, x)
    if is_any_sparse(other):
        kind = _result_class(_multiply_examples, class_of(a), class_of(other))
        return as_class(kind, entries.multiply(Entries.of(a), Entries.of(other)))
    if np.ndim(other) == 0:
        return _with_data(a, lambda data: combine(data, other))
    kind = _result_class(_multiply_examples, class_of(a))
    return as_class(kind, entries.with_dense(combine, Entries.of(a), other))


def _multiply_examples(a: Any, other: Any = ((1, 1), (1, 1))) -> Any:
    return a.multiply(other if is_sparse(type(other)) else np.array(other))


def _star(x: Any, y: Any) -> Any:
    """``x * y``, which for the ``_matrix`` classes is the matrix product."""
    a, other = (x, y) if is_any_sparse(x) else (y, x)
    is_product = _is_matrix(class_of(a)) and (is_any_sparse(other) or np.ndim(other))
    return _matmul(x, y) if is_product else _multiply(x, y)


def _divide(x: Any, y: Any) -> Any:
    if is_any_sparse(y):
        raise UnsupportedError("Division by a sparse matrix cannot be traced.", _NO_RULE)
    if np.ndim(y) == 0 and np.can_cast(x.dtype, float):  # SciPy divides in double precision.
        x = _with_data(x, lambda data: data.astype(float))
    return _multiply(x, y, operator.truediv)


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": _add,
    "sub": functools.partial(_add, sign=operator.neg),
    "mul": _star,
    "matmul": _matmul,
    "truediv": _divide,
}


def sparse_operator(name: str, x: Any, y: Any) -> Any:
    """Python's operator `name`, where one operand is sparse and one is traced."""
    if name not in _OPERATORS:
        raise UnsupportedError(f"The operator `{name}` has no rule for sparse matrices.", _NO_RULE)
    return _OPERATORS[name](x, y)


def _both_ways(name: str) -> tuple[Any, Any]:
    return lambda a, x: sparse_operator(name, a, x), lambda a, x: sparse_operator(name, x, a)


def _in_place(combine: Callable[[Array, Any], Array]) -> Any:
    def method(a: TracedSparse, x: Any) -> Any:
        if is_any_sparse(x) or np.ndim(x):
            return NotImplemented
        combine(a._entries.data, x)
        return a

    return method


def _index_array(formats: tuple[str, ...], position: int) -> property:
    def read(a: TracedSparse) -> np.ndarray:
        if a.format not in formats:
            raise AttributeError  # `__getattr__` explains.
        return a._entries.pattern.arrays[position]

    return property(read)


class TracedSparse:
    """A sparse array or matrix, as a function sees it under a transform."""

    __slots__ = ("_class", "_entries")
    __array_priority__ = 10.1  # As SciPy's, so that `array @ matrix` comes here.
    __hash__ = None  # type: ignore[assignment]
    ndim = 2

    def __init__(self, kind: type, contents: Entries) -> None:
        self._class, self._entries = kind, contents

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For ``issparse`` and ``isinstance``. SciPy's operators must leave it to us, though."""
        caller: Any = sys._getframe().f_back
        while caller.f_back and caller.f_code.co_name == "__instancecheck__":
            caller = caller.f_back
        is_hidden = is_our_file(caller.f_code.co_filename) or is_operand_of_sparse(self, caller)
        return TracedSparse if is_hidden else self._class

    format = property(lambda self: _example(self._class).format)
    shape = property(lambda self: self._entries.shape)
    dtype = property(lambda self: self._entries.data.dtype)
    nnz = size = property(lambda self: self._entries.pattern.size)
    indices, indptr = _index_array(("csr", "csc"), 0), _index_array(("csr", "csc"), 1)
    row, col = _index_array(("coo",), 0), _index_array(("coo",), 1)
    coords = property(lambda self: (self.row, self.col))
    T = property(lambda self: self.transpose())
    real = property(lambda self: _with_data(self, np.real))
    imag = property(lambda self: _with_data(self, np.imag))

    @property
    def data(self) -> Array:
        if self.format not in FLAT_FORMATS:
            raise AttributeError
        return self._entries.data

    @data.setter
    def data(self, new: Array) -> None:
        if np.shape(new) != self.data.shape:
            what = f"The matrix has {self.nnz} entries, but its new data has shape {np.shape(new)}."
            raise ShapeError(what, "Build a new matrix to change the pattern.")
        self._entries = self._entries._replace(data=traced(new))

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __truediv__, __rtruediv__ = _both_ways("truediv")
    __eq__, __ne__ = _both_ways("eq")[0], _both_ways("ne")[0]
    (__lt__, __gt__), (__le__, __ge__) = _both_ways("lt"), _both_ways("le")
    __imul__, __itruediv__ = _in_place(operator.imul), _in_place(operator.itruediv)
    multiply = _multiply

    def __neg__(self) -> TracedSparse:
        return _with_data(self, operator.neg)

    def __abs__(self) -> TracedSparse:
        return _with_data(self._summed(), abs)

    def __pow__(self, n: Any) -> TracedSparse:
        if not _is_matrix(self._class):
            return self.power(n)
        if (count := as_int(n, "The power of a sparse matrix")) < 1:
            raise UnsupportedError(f"A traced sparse matrix has no power {count}.", _NO_RULE)
        return functools.reduce(_matmul, [self] * count).copy()

    def power(self, n: Any) -> TracedSparse:
        if np.ndim(n) or (not has_tracer(n) and n == 0):
            raise UnsupportedError("The power must be one number, other than 0.", _NO_RULE)
        return _with_data(self._summed(), lambda data: data**n)

    def dot(self, other: Any) -> Any:
        return self @ other if is_any_sparse(other) or np.ndim(other) else self * other

    def __getitem__(self, key: Any) -> Any:
        return rearranged(lambda numbered: numbered[known(key)], self)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise UnsupportedError(
            "A traced sparse matrix cannot be written into.",
            "Select the free rows and columns, as in A[free][:, free], or add another matrix.",
        )

    def __bool__(self) -> bool:
        raise UnsupportedError("A traced sparse matrix has no truth value.", "Test its .data.")

    def transpose(self, axes: Any = None, copy: bool = False) -> TracedSparse:
        if axes is not None:
            check_supported("axes", tuple(axes), (1, 0))
        flipped = as_class(_result_class(np.transpose, self._class), self._entries.T)
        return flipped.copy() if copy else flipped

    def conj(self, copy: bool = True) -> TracedSparse:
        return _with_data(self, np.conj)

    conjugate = conj

    def copy(self) -> TracedSparse:
        return _with_data(self, np.copy)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> TracedSparse:
        return self.copy()

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> TracedSparse:
        if self.dtype == dtype:
            return self.copy() if copy else self
        return _with_data(self._summed(), lambda data: data.astype(dtype, casting=casting))

    def asformat(self, format: str | None, copy: bool = False) -> TracedSparse:
        if format in (None, self.format):
            return self.copy() if copy else self
        converted = as_class(type(_example(self._class).asformat(format)), self._entries)
        return converted if format == "coo" and not copy else converted.copy()

    tocsr, tocsc = (
        functools.partialmethod(asformat, "csr"),
        functools.partialmethod(asformat, "csc"),
    )
    tocoo = functools.partialmethod(asformat, "coo")

    def _summed(self) -> TracedSparse:
        return as_class(
            self._class, self._entries.compressed("csc" if self.format == "csc" else "csr")
        )

    def sum_duplicates(self) -> None:
        self._entries = self._summed()._entries

    def toarray(self) -> Array:
        return box_result(self._entries.dense())

    def todense(self) -> Array:
        _refuse_np_matrix(_is_matrix(self._class), ".todense()")
        return self.toarray()

    def diagonal(self, k: int = 0) -> Array:
        return rearranged(lambda numbered: numbered.diagonal(known(k)), self)

    def trace(self, offset: int = 0) -> Array:
        return self.diagonal(offset).sum()

    def sum(self, axis: Any = None, dtype: Any = None, out: None = None) -> Array:
        check_supported("out", out, None)
        data = self._entries.data
        data = data.astype(np.zeros(0, data.dtype).sum(dtype=dtype).dtype)
        if axis is None:
            return box_result(data.sum())
        _refuse_np_matrix(_is_matrix(self._class), "A sum along an axis")
        kept, pattern = 1 - as_axis(axis, 2), self._entries.pattern
        return box_result(Entries(pattern, data).added_at(pattern.places[kept], self.shape[kept]))

    def mean(self, axis: Any = None, dtype: Any = None, out: None = None) -> Array:
        count = math.prod(self.shape) if axis is None else self.shape[as_axis(axis, 2)]
        return self.sum(axis, dtype, out) / count

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(_example(self._class), name):
            raise AttributeError(f"A traced {self._class.__name__} has no attribute {name!r}.")
        needs_csr = self.format not in FLAT_FORMATS and hasattr(TracedSparse, name)
        fix = f"Call .tocsr() first. {_NO_RULE}" if needs_csr else _NO_RULE
        what = f".{name} has no rule for a traced {self._class.__name__}."
        raise UnsupportedAttributeError(what, fix)

    def __repr__(self) -> str:
        return f"Traced({self._class.__name__} of shape {self.shape}, with {self.nnz} entries)"


def opened(matrix: Any) -> TracedSparse:
    """A SciPy matrix as a tree, so that its numbers can be an input of a plan."""
    return TracedSparse(type(matrix), Entries.of(matrix))


def _split(a: TracedSparse) -> tuple[list[Any], Any, Any]:
    return [a._entries.data], (a._class, a._entries.pattern), ("data",)


def _join(fixed: tuple[type, Pattern], children: Iterable[Any]) -> Any:
    """Plain numbers, such as a transform returns, make a real SciPy matrix."""
    (kind, pattern), (data,) = fixed, children
    shape: Shape = data.shape if type(data) in (Traced, np.ndarray) else (pattern.size,)
    if shape != (pattern.size,):
        raise ShapeError(
            "A sparse matrix cannot be stacked, or split along an axis.",
            "Pass or return its .data or its .toarray().",
        )
    if type(data) is np.ndarray:
        return kind(pattern.matrix(data).copy())
    return TracedSparse(kind, Entries(pattern, data))


register_node(TracedSparse, _split, _join)

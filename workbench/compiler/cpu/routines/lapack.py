"""Calls LAPACK from a plan as NumPy would, for eigenvalues, singular values, QR and large LU.

All that the calls for one matrix read and write lies in one *record*, in double precision and with
matrices by columns. Copies fill it before, and take the results from it after.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.cpu import blas
from workbench.compiler.cpu.ir import WORD, Code, Variable, where
from workbench.compiler.cpu.routines import pivots
from workbench.compiler.cpu.routines.routine import Array, Routine, vectors, workspace
from workbench.compiler.emitter import Emitter, constant, transposed
from workbench.compiler.program import View
from workbench.core.node import Node
from workbench.core.op import Map
from workbench.core.values import is_complex, real_dtype
from workbench.ops import spectral, triangular
from workbench.ops.elementwise import where as where_op

#: Threads share a stack if its matrices have at most so many elements. LAPACK has its own threads
#: for larger ones.
_SMALL = 4096
#: LAPACK's blocks have no more columns than this.
_BLOCK = 64
_CONJUGATE = Map("conjugate(x)")


class Part(NamedTuple):
    """As an argument, an address so many elements into the record, or else into the workspace."""

    start: int
    in_record: bool


def _write(code: Code, records: Array, room: Array, calls: Sequence[Sequence[str]]) -> None:
    """Make the calls if the matrix is finite, and end its record with whether all went well.

    Each call takes an address and then its arguments from the kernel's, which are of three kinds.
    """
    size, info = code.argument(), code.scratch(WORD, 1)
    words = [[code.next_argument() for _ in range(1 + len(kinds))] for kinds in calls]
    with code.loop(records.shape[0]) as entry:
        is_well = Variable(code.word(1))
        for i, width in vectors(code, size):
            is_bad = (pivots.is_finite(records.load(width, entry, i)) == 0).any()
            is_well.set(where(is_bad, 0, is_well.get()))
        for kinds, (function, *arguments) in zip(calls, words, strict=True):
            starts = {"record": records.at(entry), "room": room.start}
            given = [
                word if kind == "word" else starts[kind] + word[0]
                for kind, word in zip(kinds, arguments, strict=True)
            ]
            with code.when(is_well.get()):
                info[0] = 0
                code.call(function[0], *given, info)
                is_well.set(where(info[0], 0, is_well.get()))
        records[entry, records.shape[1] - 1] = is_well.get()


class Record:
    """Lays out the records of a stack of matrices, and gathers the calls."""

    def __init__(self, emitter: Emitter, a: View, *sizes: int) -> None:
        """The record has the matrix, `parts` of these further sizes, and its last number."""
        (self._count, *self._shape), self._emitter = a.shape, emitter
        starts = np.cumsum([0, a.row.size, *sizes]).tolist()
        self._view = View.new((self._count, starts[-1] + 1), pivots.wide(a.dtype))
        self.parts = [Part(start, True) for start in starts[:-1]]
        self._room, self._calls = 0, list[Sequence[Any]]()
        emitter.copy(a, self.matrix(self.parts[0], self._shape))

    def matrix(self, part: Part, shape: Sequence[int]) -> View:
        strides = self._view.strides[0], 1, shape[0]
        return self._view.restrided((self._count, *shape), part.start, strides)

    def reals(self, part: Part, length: int) -> View:
        """A row of real numbers, as LAPACK gives even for a complex matrix."""
        dtype, each = real_dtype(self._view.dtype), 1 + is_complex(self._view)
        strides = each * self._view.strides[0], 0, 1
        return View(self._view.buffer, dtype, (self._count, 1, length), strides, each * part.start)

    def room(self, size: int) -> Part:
        self._room += size
        return Part(self._room - size, False)

    def call(self, name: str, *arguments: Part | int | str) -> None:
        """Call a routine, such as "geqrf". Its last argument, `info`, is left out."""
        self._calls.append(
            (blas.address(("z" if is_complex(self._view) else "d") + name), *arguments)
        )

    def emit(self) -> View:
        """Emit the calls, and give for each matrix whether they succeeded."""
        kinds = tuple(
            tuple(
                "word" if type(x) is not Part else "record" if x.in_record else "room"
                for x in call[1:]
            )
            for call in self._calls
        )
        words = [
            x.start if type(x) is Part else ord(x) if type(x) is str else x
            for call in self._calls
            for x in call
        ]
        size = math.prod(self._shape)
        routine = Routine(_write, 500 + 10 * size * min(self._shape), (kinds,), size <= _SMALL)
        views = self._view, workspace(self._count, max(1, self._room), self._view.dtype)
        self._emitter.emit(
            "lapack", views, routine=routine, arguments=(size, *words), accumulates=True
        )
        return self._view.part((range(self._count), self._view.shape[1] - 1))


def _eigh(emitter: Emitter, a: View, has_vectors: bool, upper: bool) -> tuple[list[View], View]:
    n = a.shape[-1]
    record, size = Record(emitter, a, n), 1 + (6 + _BLOCK) * n + 2 * n * n
    (matrix, w), sizes = record.parts, [size] * (1 + is_complex(a)) + [3 + 5 * n]
    work = [x for each in sizes for x in (record.room(each), each)]
    job = "V" if has_vectors else "N", "U" if upper else "L"
    record.call("heevd" if is_complex(a) else "syevd", *job, n, matrix, n, w, *work)
    return [record.reals(w, n), record.matrix(matrix, (n, n))][: 1 + has_vectors], record.emit()


def _svd(
    emitter: Emitter, a: View, has_vectors: bool, full: bool = False
) -> tuple[list[View], View]:
    _, m, n = a.shape
    k, most = min(m, n), max(m, n)
    shapes = [(m, m if full else k), (n if full else k, n)] if has_vectors else [(1, 1)] * 2
    record = Record(emitter, a, k, *map(math.prod, shapes))
    (matrix, s, u, vh), size = record.parts, 5 * k * k + (7 + 2 * _BLOCK) * most
    work: list[Any] = [
        record.room(size),
        size,
        *[record.room(size + most * k)] * is_complex(a),
        record.room(8 * k),
    ]
    job = "N" if not has_vectors else "A" if full else "S"
    record.call("gesdd", job, m, n, matrix, m, s, u, shapes[0][0], vh, shapes[1][0], *work)
    is_well = record.emit()
    if not has_vectors:
        return [record.reals(s, k)], is_well
    left, right = record.matrix(u, shapes[0]), transposed(record.matrix(vh, shapes[1]))
    if is_complex(a):
        right = emitter.map(_CONJUGATE, [right], right.shape, right.dtype)
    left, right = (right, left) if m < n else (left, right)
    own, extra = _columns(left, k)
    return [own, record.reals(s, k), right, extra], is_well


def _columns(x: View, k: int) -> tuple[View, ...]:
    """The first k columns, and the others."""
    count, rows, columns = x.shape
    return tuple(
        x.part((range(count), range(rows), part)) for part in (range(k), range(k, columns))
    )


def _qr(emitter: Emitter, a: View, complete: bool) -> tuple[list[View], View]:
    count, m, n = a.shape
    k, columns = min(m, n), m if complete else min(m, n)
    record = Record(emitter, a, m * columns)
    (matrix, q), tau, size = record.parts, record.room(k), _BLOCK * (max(n, columns) + _BLOCK + 2)
    work = record.room(size), size
    record.call("geqrf", m, n, matrix, m, tau, *work)
    record.call("lacpy", "L", m, k, matrix, m, q, m)
    record.call("ungqr" if is_complex(a) else "orgqr", m, columns, k, q, m, tau, *work)
    is_well, both = record.emit(), record.matrix(matrix, (m, n))
    r = both.part((range(count), range(k), range(n)))
    upper = constant(np.arange(1 - k, n) >= 0).restrided(r.shape, k - 1, (0, -1, 1))
    r = emitter.map(where_op.kernel, [upper, r, constant(r.dtype.type(0))], r.shape, r.dtype)  # type: ignore[arg-type]
    own, extra = _columns(record.matrix(q, (m, columns)), k)
    return [own, r, extra], is_well


def factor(emitter: Emitter, node: Node, out: View, a: View) -> View:
    """Fill `out` with the packed factors of each matrix, and give whether each has succeeded."""
    if node.op is triangular.qr:
        factors, is_well = _qr(emitter, a, **node.params)
    else:
        function: Any = _eigh if node.op in (spectral.eigh, spectral.eigvalsh) else _svd
        has_vectors = node.op in (spectral.eigh, spectral.svd)
        factors, is_well = function(emitter, a, has_vectors, **node.params)
    start = 0
    for x in factors:
        emitter.copy(x, out.restrided(x.shape, start, (out.strides[0], x.shape[2], 1)))
        start += x.row.size
    return is_well


def _write_order(code: Code, out: Array, swaps: Array, is_well: Array) -> None:
    """The order of the rows and its sign, as `elimination` has them, from LAPACK's exchanges."""
    n = swaps.shape[1]
    with code.loop(out.shape[0]) as entry:
        order, sign = out[entry, 0], Variable(is_well[entry])
        with code.loop(n) as i:
            order[i] = i
        with code.when(sign.get()), code.loop(n) as i:
            other = swaps[entry, i].astype(WORD) - 1
            order[i], order[other] = order[other], order[i]
            sign.set(where(other == i, sign.get(), -sign.get()))
        out[entry, 1, 0] = sign.get()


def lu(emitter: Emitter, a: View) -> tuple[View, View]:
    """L and U in one matrix, and the two rows that follow them in `elimination`'s factors."""
    count, n, _ = a.shape
    record = Record(emitter, a, n)
    matrix, swaps = record.parts
    record.call("getrf", n, n, matrix, n, swaps)
    is_well, both = record.emit(), record.matrix(matrix, (n, n))
    integer, rows = blas.integer(), View.new((count, 2, n), both.dtype)
    each = both.dtype.itemsize // integer.itemsize
    numbers = View(
        both.buffer, integer, (count, n), (each * both.strides[0], 1), each * swaps.start
    )
    emitter.emit("order", (rows, numbers, is_well), routine=Routine(_write_order, 2 * n))
    return both, rows

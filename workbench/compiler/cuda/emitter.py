"""The choices in lowering that differ on a GPU: products, folds, and what has a kernel."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.compiler.cuda.library import ROUTINES
from workbench.compiler.emitter import ADD, MULTIPLY, SUM, Emitter, reshaped, transposed
from workbench.compiler.loops import merged
from workbench.compiler.program import View
from workbench.core import dialect
from workbench.core.node import Node
from workbench.core.op import Fold, Map
from workbench.core.values import is_complex, is_inexact
from workbench.guards.bytecode import uses_of
from workbench.guards.introspection import cell_contents
from workbench.ops import convolve, index, reduce, sort

#: Up to this many multiplications, a product is elementwise work, which can be fused.
_TINY = 128
_KERNELS = (convolve.convolve, sort.searchsorted)
_EXTREMES = (reduce.argmax, reduce.argmin)
#: What kernels do with complex numbers. For all else, such as a quotient, NumPy takes more care.
_ON_COMPLEX = {"T", "where", "add", "subtract", "multiply", "negative", "equal", "not_equal"}
_ON_COMPLEX |= dialect.COMPLEX_FUNCTIONS.keys()


def _may_raise(function: Any, seen: set[Any]) -> bool:
    """Whether a scalar function, or one that it calls, has a ``raise`` or an ``assert``."""
    function = getattr(function, "py_func", function)
    if not inspect.isfunction(function) or function in seen:
        return False
    seen.add(function)
    uses, cells = uses_of(function), function.__closure__ or ()
    named = [*map(cell_contents, cells), *map(function.__globals__.get, uses.loaded["global"])]
    return uses.raises or any(_may_raise(x, seen) for x in named)


class CudaEmitter(Emitter):
    def compiles(self, scalar: Map | Fold, dtype: np.dtype) -> bool:
        """On a GPU an exception ends its thread unseen, so such a function runs on the host."""
        if (term := scalar.term(dtype)) is not None and dtype.kind == "c":
            return dialect.called(term) <= _ON_COMPLEX
        if term is not None:
            return dialect.called(term).isdisjoint(dialect.SCIPY_FUNCTIONS)
        return type(scalar) is Map and not _may_raise(scalar.function, set())

    def emit(self, kind: str, views: Sequence[View], **rest: Any) -> None:
        out, *operands = views
        op: Any = self.node and self.node.op
        if kind == "python":
            operands = list(map(self.dense, operands))
            kind = op.name if op in _KERNELS else "library" if op in ROUTINES else "host"
            kind = "host" if any(map(is_complex, views)) else kind
        super().emit(kind, (out, *operands), **rest)

    def routine(self, node: Node, operands: Sequence[View]) -> View | None:
        op, params = node.op, node.params
        arguments: tuple[int, ...]
        if op is index.take:
            x, rows = operands
            x = x if x.row.is_dense else self.copy(x)
            views, arguments = (
                [self.dense(rows), x],
                (rows.size, x.shape[0], x.row.size, x.strides[0]),
            )
        elif op in (index.check_index, index.check_bounds):
            views = [x := self.dense(operands[0])]
            arguments = x.size, *(params[key] for key in ("size", "low", "high") if key in params)
        elif op is reduce.cumsum or (op in _EXTREMES and not is_complex(operands[0])):
            views, axis = [x := self.dense(operands[0])], params["axis"]
            arguments = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
        else:
            return None
        out = View.new(node.results[0].shape, node.results[0].dtype)
        self.emit(op.name, (out, *views), arguments=arguments)
        return out

    def scatter(self, node: Node, x: View, rows: View, updates: View) -> None:
        if rows.size:
            rows, order = self.dense(rows), View.new((rows.size,), index.INDEX)
            self.emit("order", (order, rows.restrided(order.shape, 0, (1,))))
            views = x, rows, self.dense(updates), order
            self.emit(node.op.name, views, arguments=(rows.size, x.shape[0], x.row.size))

    def fold_into(self, out: View, scalar: Fold, x: View, order: Sequence[int]) -> None:
        """A thread starts its totals in registers, which saves a launch to fill them."""
        self.emit("fold", merged([out, x], order), scalar=scalar)

    def product(self, x: View, y: View, into: View | None) -> View:
        if not is_inexact(x) or x.size * y.shape[-1] <= _TINY:
            out = self._by_sums(x, y)
        else:
            out = self._by_cublas(x, y)
        return out if into is None else self.map_into(into, ADD, (into, out))

    def _by_sums(self, x: View, y: View) -> View:
        x, y = reshaped(x, (*x.shape, 1)), reshaped(y, (*y.shape[:-2], 1, *y.shape[-2:]))
        terms = self.map(MULTIPLY, (x, y), (*x.shape[:-1], y.shape[-1]), x.dtype)
        total = self.fold(SUM, terms, [len(x.shape) - 2])
        return reshaped(total, (*x.shape[:-2], y.shape[-1]))

    def _by_cublas(self, x: View, y: View) -> View:
        out = View.new((*x.shape[:-1], y.shape[-1]), x.dtype)
        rank = len(out.shape)
        if rank == 2:
            views = out, self._matrix(x), self._matrix(y)
        elif not any(y.strides[:-2]):  # Against one matrix, the rows of a stack are one product.
            rows = math.prod(x.shape[:-1])
            tall = (
                v.restrided((rows, v.shape[-1]), 0, (v.shape[-1], 1)) for v in (out, self.dense(x))
            )
            views = *tall, self._matrix(y.with_axes([rank - 2, rank - 1]))  # type: ignore[assignment]
        else:
            views = out, self.dense(x), self.dense(y)
        self.emit("blas", views)
        return out

    def _matrix(self, view: View) -> View:
        """cuBLAS reads a transposed matrix without a copy."""
        return view if transposed(view).is_dense else self.dense(view)

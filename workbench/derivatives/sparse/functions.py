"""The public functions: `sparsity`, `sparse_jacobian` and `sparse_hessian`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy

from workbench.ad.differentiation import Care, care
from workbench.compiler.jit import jit
from workbench.core.boundary import Boundary, boundary
from workbench.core.interpreter import inside_transform, run_with
from workbench.core.trees import Tree
from workbench.derivatives.sparse.problem import Problem
from workbench.numpy._convert import has_tracer
from workbench.numpy._sparse import as_class
from workbench.numpy._sparse_entries import Entries
from workbench.ops.sparse_pattern import Pattern
from workbench.transforms.calling import Function, Point, check_function, mark_transform
from workbench.transforms.flat_tree import to_result


@boundary
def sparsity(f: Function, x: Tree, /, *args: Any, **kwargs: Any) -> Any:
    """Find the entries of the Jacobian of `f` that may be nonzero, at any point shaped like `x`.

    `f` is traced and not computed, so a Python branch on the numbers of `x` raises. `np.where`,
    `wb.cond`, loops and traced indices give the union of all that they may do. The zeros of
    constants count as zeros. For the Hessian's pattern, pass ``wb.grad(f)``.

    Parameters
    ----------
    f : callable
    x : array or tree
        Only its shapes and dtypes matter.
    *args, **kwargs
        Further arguments of `f`, which are constants.

    Returns
    -------
    scipy.sparse.csr_array
        Booleans, with a row for each element of the result and a column for each element of `x`,
        both in C order.

    Examples
    --------
    >>> wb.sparsity(lambda x: np.diff(x) ** 2, np.zeros(4)).toarray().astype(int)
    array([[1, 1, 0, 0],
           [0, 1, 1, 0],
           [0, 0, 1, 1]])
    """
    check_function("sparsity", f, "wb.sparsity(f, x)")
    point = Point(f, (x, *args), kwargs, [0])
    return run_with(care, Care.UNCHECKED, lambda: Problem("sparsity", point, 1, False).pattern)


def _matrix(pattern: Pattern, data: Any) -> Any:
    if has_tracer(data):
        return as_class(scipy.sparse.csr_array, Entries(pattern, data))
    # The caller may write into the matrix, so it gets indices of its own.
    return scipy.sparse.csr_array((data, *map(np.array, pattern.arrays)), shape=pattern.shape)


def _sparse_derivative(name: str, f: Function, degree: int) -> Function:
    def numbers(is_outermost: bool, /, *args: Any, **kwargs: Any) -> Any:
        problem = Problem(name, Point(f, args, kwargs, [0]), degree, is_outermost)
        return to_result(problem.entries()), functools.partial(_matrix, Pattern.of(problem.pattern))

    compiled = jit(mark_transform(numbers, name, f))

    def derivative(*args: Any, **kwargs: Any) -> Any:
        with Boundary():
            data, matrix = compiled(not inside_transform(), *args, **kwargs)
            return matrix(data)

    return mark_transform(derivative, name, f)


def sparse_jacobian(f: Function) -> Function:
    """Make the function that gives the Jacobian of `f` in its first argument, as a sparse matrix.

    The first call finds the `sparsity`, colours its columns or rows, and compiles one sweep for
    each colour. As with `jit`, later calls with such shapes and dtypes use all that again, unless
    something that `f` captures has changed.

    Returns
    -------
    callable
        It takes the arguments of `f`, and gives a new ``scipy.sparse.csr_array`` with the dtype of
        the first. That holds every entry of the pattern, even one that is 0 at this point.

    Examples
    --------
    >>> jacobian = wb.sparse_jacobian(lambda x: x[1:] * x[:-1])
    >>> jacobian(np.array([1.0, 2.0, 3.0])).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    >>> jacobian(np.ones(100_000)).nnz
    199998
    """
    return _sparse_derivative("sparse_jacobian", f, 1)


def sparse_hessian(f: Function) -> Function:
    """Like `sparse_jacobian`, for the Hessian of a function that returns one number.

    Each colour takes a product with the Hessian, forward over reverse. Only one of two mirrored
    entries has to be computed, so a few full rows and columns cost one colour each.

    Examples
    --------
    >>> wb.sparse_hessian(lambda x: np.sum(np.diff(x) ** 2))(np.zeros(3)).toarray()
    array([[ 2., -2.,  0.],
           [-2.,  4., -2.],
           [ 0., -2.,  2.]])
    """
    return _sparse_derivative("sparse_hessian", f, 2)

"""`numpy.linalg.eig` and `eigvals`, whose results may be real before NumPy 2.5."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.errors import ConcreteValueError, add_fix
from workbench.core.interpreter import abstract_level, concrete
from workbench.core.point_stage import PointStage
from workbench.core.values import Value, Values, is_complex
from workbench.numpy._convert import constant, traced, unbox
from workbench.numpy._dispatch import implements
from workbench.numpy._linalg import as_floats, results, row_as_vector
from workbench.numpy._traced import Array, Traced
from workbench.ops import eig as general
from workbench.ops.arbitrary import Identity
from workbench.ops.matrices import unpack
from workbench.ops.phases import with_phases
from workbench.ops.reduce import sum_
from workbench.ops.scipy_factors import valued_as

_MAY_BE_REAL = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"


class _AnyExample(Identity):
    """The identity on one boolean. Under `vmap` all examples get whether any has it set."""

    name = "any_example"

    def evaluate(self, operands: Values) -> Values:
        return operands

    def batch(self, size: int, batched: Sequence[bool], operands: Values) -> Any:
        return _AnyExample()(sum_(*operands, axes=(0,), keepdims=False)), [False]


def needs_complex(flags: Array) -> bool | None:
    """Whether any flag is set, which makes a result complex. `vmap`'s examples count as a stack.

    Under `jit` a guard checks the answer. In the body of control flow there is none.
    """
    (flag,) = _AnyExample()(unbox(np.any(flags)))
    if not isinstance(abstract_level(flag), PointStage | None):
        return None
    try:
        return bool(concrete(flag, "Whether the result is complex"))
    except ConcreteValueError as error:
        add_fix(error, "Pass a.astype(complex), whose result is always complex.")
        raise


def stays_real(matrices: Values, w: Array) -> bool:
    """Whether the matrices and their eigenvalues are known to be real."""
    return not any(map(is_complex, matrices)) and needs_complex(np.imag(w) != 0) is False


def eigensystem(a: Value) -> tuple[Array, Array, Array]:
    """The eigenvalues, and the right and the left vectors as columns, all complex."""
    w, v, y, *_ = unpack(general.eig(a), general.eig_shapes(a))
    return row_as_vector(w), Traced(v), np.conj(Traced(y)).mT


def anchored(v: Array, like: Array, has_anchors: Array = np.True_) -> Array:
    """The columns of `v`, with the derivative that keeps real the largest real entry of `like`."""
    if not v.size:
        return v
    like, eps = constant(like), np.finfo(v.dtype).eps
    places = np.argmax(np.where(like.imag == 0, abs(like), 0), -2, keepdims=True)
    anchors = np.where(has_anchors, np.take_along_axis(v, places, -2), 0)
    # LAPACK takes the largest entry, so among several of one size rounding decides.
    rivals = abs(like) >= abs(constant(anchors)) * (1 - eps**0.5)
    is_unsure = np.count_nonzero(rivals, -2, keepdims=True) > 1
    return Traced(with_phases([unbox(v)], unbox(anchors), is_unsure=unbox(is_unsure))[0])


def matched(ours: Array, theirs: Array) -> Array:
    """For each of `theirs`, the place of the same eigenvalue among `ours`."""
    ours, places = constant(ours), np.arange(ours.shape[-1])
    if not ours.size:
        return np.zeros(ours.shape, int)
    distances = abs(ours[..., None, :] - theirs[..., None])
    # The copies of a repeated value must not all go to one place.
    is_in_place = abs(ours - theirs) <= 64 * np.finfo(theirs.dtype).eps * abs(ours)
    return np.where(is_in_place, places, np.argmin(distances, -1))


@implements(np.linalg.eig)
def eig(a: Array) -> Any:
    (a,) = as_floats(a)
    w, v, _ = eigensystem(a)
    if _MAY_BE_REAL and stays_real([a], w):
        return results.EigResult(w.real, v.real)
    if is_complex(a):
        return results.EigResult(w, anchored(v, v))
    return results.EigResult(w, np.where(w.imag[..., None, :] == 0, v, anchored(v, v)))


@implements(np.linalg.eigvals)
def eigvals(a: Array) -> Array:
    (a,) = as_floats(a)
    ours, theirs = eigensystem(a)[0], traced(general.eigvals(a))
    ours = np.take_along_axis(ours, matched(ours, theirs), -1)
    w: Array = Traced(valued_as(unbox(ours), unbox(theirs)))
    return w.real if _MAY_BE_REAL and stays_real([a], theirs) else w

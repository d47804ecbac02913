"""ravel: a tree as one vector, for SciPy's optimisers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.interpreter import Tracer
from workbench.core.trees import Tree
from workbench.core.values import Spec, is_complex
from workbench.numpy._traced import Array
from workbench.ops.elementwise import cast
from workbench.ops.shape import concatenate, reshaped
from workbench.transforms.chunks import rows_in, size_of, spans
from workbench.transforms.derived import derived_leaves
from workbench.transforms.flat_tree import (
    FlatTree,
    float_dtype,
    is_differentiable,
    to_operand,
    to_result,
)


def ravel(tree: Tree, dtype: Any = None) -> tuple[Array, Callable[[Array], Tree]]:
    """Lay a tree's numbers end to end in one vector, and give the function that undoes it.

    An array that stands twice in the tree is laid down once, and comes back as one object.
    Integers become float64, and other leaves pass through. Both ways can be differentiated.

    Parameters
    ----------
    tree : tree
    dtype : float32 or float64, optional
        The dtype of the vector and of the unravelled leaves. Without it the vector has the widest
        of the leaves' dtypes, and each leaf gets its own back.

    Returns
    -------
    tuple
        ``(vector, unravel)``, where ``unravel(vector)`` gives a tree like `tree`.

    Examples
    --------
    >>> vector, unravel = wb.ravel({"a": np.ones(2), "b": 5.0})
    >>> vector
    array([1., 1., 5.])
    >>> unravel(2 * vector)
    {'a': array([2., 2.]), 'b': np.float64(10.0)}
    """
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
        raise ArgumentTypeError(f"ravel cannot give {np.dtype(dtype)}.", "Use float32 or float64.")
    flat = FlatTree(tree, is_differentiable)
    flat.check_leaves("tree")
    if dtype is not None and any(map(is_complex, flat.values)):
        raise ArgumentTypeError(
            f"ravel cannot give complex numbers as {np.dtype(dtype)}.", "Leave dtype out."
        )
    # Only arrays are tied by identity, since Python and NumPy may share equal numbers.
    keys = [
        id(flat.leaves[place])
        if value.shape or type(flat.leaves[place]) is np.ndarray
        else -1 - place
        for place, value in zip(flat.places, flat.values, strict=True)
    ]
    distinct = dict(zip(keys, flat.values, strict=True))
    likes = {key: Spec(x.shape, np.dtype(dtype or float_dtype(x))) for key, x in distinct.items()}
    specs = list(likes.values())
    common = np.result_type(*(like.dtype for like in specs)) if specs else np.dtype(dtype)
    parts = [reshaped(cast(x, common), (size_of([x]),)) for x in distinct.values()]
    vector = to_result(concatenate(*parts, axis=0) if parts else np.zeros(0, common))
    derived = derived_leaves(flat)
    flat.without_values()

    def unravel(vector: Array) -> Tree:
        value = to_operand(vector)
        if value.shape != (size_of(specs),):
            raise ShapeError(
                f"unravel got shape {value.shape}.", f"Give a vector of {size_of(specs)} numbers."
            )
        leaves = {
            key: to_result(cast(reshaped(rows_in(span, value), like.shape), like.dtype))
            for (key, like), span in zip(likes.items(), spans(specs), strict=True)
        }
        new: Iterable[Any] = (leaves[key] for key in keys)
        is_traced = isinstance(value, Tracer) and derived
        return flat.replaced(map(derived.get, flat.places, new) if is_traced else new)

    return vector, unravel

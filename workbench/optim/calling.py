"""Calls a rule's `init` and `update`, and checks that they keep to the protocol.

A rule's state is stored as its *moments*, the flat tuple of its arrays, beside its structure.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from workbench.compiler.devices import off_gpu
from workbench.core.errors import ArgumentTypeError, ConcreteValueError, ShapeError, add_fix
from workbench.core.interpreter import Tracer
from workbench.core.source import Source
from workbench.core.trees import Structure, flatten, outline
from workbench.core.values import describe
from workbench.numpy._convert import unbox, unbox_as
from workbench.numpy._traced import Array, Traced
from workbench.optim.rule import Rule, is_built_in
from workbench.transforms.flat_tree import is_array

Moments: TypeAlias = tuple[Array, ...]

_AS_INIT = "Return a state with the structure, the shapes and the kinds of number that init gave."
_TRACED = (
    "In a rule's update, `count` and the settings are traced too. Use np.where and NumPy's "
    "functions on them. A setting in wb.Const is fixed at trace time."
)


def definition_of(function: Any) -> Source | None:
    """The line that defines a function, for errors about what it returned."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    return Source(code.co_filename, code.co_firstlineno, code.co_name) if code else None


def read_only_view(x: Any) -> Any:
    """A view of a NumPy array that cannot be written into, and anything else as it is."""
    if isinstance(x, np.ndarray):
        x = x.view()
        x.setflags(write=False)
    return x


def as_dtype(x: Array, dtype: np.dtype) -> Array:
    if type(x) is Traced:
        return x if not x.weak and x.dtype == dtype else Traced(unbox_as(x, dtype))
    return unbox(x).astype(dtype, copy=False)


def _error(kind: Any, rule: Rule, method: str, what: str, fix: str) -> Exception:
    return kind(
        f"{type(rule).__name__}.{method} {what}.", fix, definition_of(getattr(rule, method))
    )


def _wrote(rule: Rule, method: str) -> Exception:
    fix = "Make new arrays, as with `m = beta * m` in place of `m *= beta`, and return them."
    return _error(ArgumentTypeError, rule, method, "writes into one of its arguments", fix)


def _described(x: Any) -> str:
    return describe(unbox(x)) if is_array(x) else "None" if x is None else f"a {type(x).__name__}"


def _call(rule: Rule, method: str, arrays: list[Array], arguments: Any) -> Any:
    """Call a method on ``arguments(arrays)``, and refuse a write into any of the arrays."""
    if is_built_in(function := getattr(rule, method)):
        return function(*arguments(arrays))
    given = [Traced(x.value) if type(x) is Traced else read_only_view(x) for x in arrays]
    try:
        result = function(*arguments(given))
    except ConcreteValueError as error:
        add_fix(error, _TRACED)
        raise
    except Exception as error:
        if isinstance(error, ValueError) and "read-only" in str(error):
            raise _wrote(rule, method) from error
        if method == "update" and type(rule).init is Rule.init:
            error.add_note(f"{type(rule).__name__} has no method init, so its state is None.")
        raise
    for x, original in zip(given, arrays, strict=True):
        if type(x) is Traced and x.value is not original.value:
            raise _wrote(rule, method)
    return result


def call_init(rule: Rule, p: Array) -> tuple[Moments, Structure | None]:
    """A rule's first moments for `p`, and the structure of its state if it has one."""
    p = p if type(p) is Traced else np.asarray(off_gpu(p))
    if (state := _call(rule, "init", [p], tuple)) is None:
        return (), None
    leaves, structure = flatten(state)
    moments = []
    for leaf in leaves:
        if not is_array(leaf):
            fix = "Return an array, or a tuple or dict of arrays."
            raise _error(ArgumentTypeError, rule, "init", f"returned {_described(leaf)}", fix)
        is_weak = type(leaf) in (float, complex)
        value = unbox_as(leaf, np.result_type(leaf, unbox(p).dtype)) if is_weak else unbox(leaf)
        # It is copied, since it may be `p` itself, which an update in place writes into.
        moments.append(Traced(value) if isinstance(value, Tracer) else value.copy()[()])
    return tuple(moments), structure


def _like(old: Array, new: Any, rule: Rule, role: str) -> Array:
    """An array that `update` returned, in the dtype of the one that it takes the place of."""
    if type(new) is type(old) is np.ndarray and new.shape == old.shape and new.dtype == old.dtype:
        return new
    fix = _AS_INIT if role == "state" else "Return (step, state), with a step in the shape of p."
    wanted, found = unbox(old), unbox(new) if is_array(new) else None
    if found is not None and found.shape == wanted.shape:
        if np.can_cast(found.dtype, wanted.dtype, "same_kind"):
            return as_dtype(new, wanted.dtype)
        fix = "Start it in init as floats of the dtype of p, as with np.zeros_like(p)."
        if role == "step":
            fix = "Return a real step for a real parameter."
    raise _error(
        ShapeError if found is not None and found.shape != wanted.shape else ArgumentTypeError,
        rule,
        "update",
        f"returned {_described(new)} for a {role} of {describe(wanted)}",
        fix,
    )


def call_update(
    rule: Rule, structure: Structure | None, g: Array, moments: Moments, p: Array, count: Any
) -> tuple[Array, list[Array]]:
    """A rule's step and its new moments, in the dtypes of `p` and of the old moments."""

    def arguments(arrays: list[Array]) -> tuple[Any, ...]:
        g, p, *moments = arrays
        return g, None if structure is None else structure.unflatten(moments), p, count

    result = _call(rule, "update", [g, p, *moments], arguments)
    if type(result) is not tuple or len(result) != 2:
        found = f"{len(result)} values" if type(result) is tuple else _described(result)
        fix = "Return (step, state). The step is subtracted from p."
        raise _error(ArgumentTypeError, rule, "update", f"returned {found}", fix)
    step, state = result
    leaves, returned = ([], None) if state is None else flatten(state)
    # By its text too, since a cell that is run again makes a new class for a named tuple.
    if returned != structure and repr(returned) != repr(structure):
        found, wanted = ("None" if x is None else outline(x) for x in (returned, structure))
        what = f"returned the state {found}, but init gave {wanted}"
        raise _error(ShapeError, rule, "update", what, _AS_INIT)
    new = [_like(old, leaf, rule, "state") for old, leaf in zip(moments, leaves, strict=True)]
    # A read-only one is a view of an argument, such as a gradient whose buffer is used again.
    new = [x.copy() if type(x) is np.ndarray and not x.flags.writeable else x for x in new]
    return _like(p, step, rule, "step"), new

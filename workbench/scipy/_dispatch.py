"""The table of SciPy's functions that take traced values, and how calls go through it."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import scipy.special

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import inside_transform
from workbench.core.numpy_warnings import call_for_user
from workbench.numpy._convert import has_traced, has_tracer, traced_in
from workbench.numpy._dispatch import box_result, call_numpy, call_rule, map_results
from workbench.numpy._drop_in import Ufunc, published, writable_result
from workbench.numpy._operand_types import is_sparse
from workbench.numpy._sparse import TracedSparse
from workbench.numpy._traced import Traced
from workbench.numpy._ufunc_rules import UFUNCS, unwrapped_ufunc

F = TypeVar("F", bound=Callable[..., Any])

#: For each function of SciPy's, the rule that computes it on traced values.
RULES: dict[Any, Callable[..., Any]] = {}
#: What the drop-in offers in the place of a class, or of an object such as ``stats.norm``.
STAND_INS: dict[Any, Any] = {}
#: For such an object, the class that has its formulas.
SERVERS: dict[Any, type] = {}
_TAKE_FUNCTIONS: set[Any] = set()
#: For a module, what makes a stand-in from any other callable object in it, and its name.
ADAPTERS: dict[str, Callable[[Any, str], Any]] = {}

NO_RULE = (
    "Call it through wb.callback, and give its derivative with wb.custom_jvp or wb.custom_vjp."
)
_ARRAY_API = "If docs/array-api.md lists it as reached, set SCIPY_ARRAY_API=1 before Python starts."


def implements(*functions: Any, takes_functions: bool = False) -> Callable[[F], F]:
    """Register a rule for SciPy's functions. It may call NumPy and other rules.

    Its parameters have SciPy's names and defaults. It leaves out those that it does not support,
    and a call that sets one of them raises. If they include functions, which may capture traced
    values, the rule is called whenever a transform is running.
    """

    def register(rule: F) -> F:
        RULES.update(dict.fromkeys(map(unwrapped_ufunc, functions), rule))
        _TAKE_FUNCTIONS.update(functions if takes_functions else ())
        return rule

    return register


def drop_in(member: Any, module: str, name: str) -> Any:
    """The `member` that SciPy's `module` has under `name`, as `workbench.scipy` offers it."""
    if not callable(member):
        return member
    member = unwrapped_ufunc(member)
    if member in STAND_INS:
        return STAND_INS[member]
    if isinstance(member, np.ufunc) and member not in RULES:
        return Ufunc(member)
    if isinstance(member, type):
        return member
    if not hasattr(member, "__name__"):
        return ADAPTERS[module](member, name) if module in ADAPTERS else member

    @functools.wraps(member)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not inside_transform() and Traced not in map(type, args):
            return call_for_user(member, *args, **kwargs)
        return call(member, f"{module}.{name}", args, kwargs)

    return published(wrapper, f"{module}.{name}")


def _load_rules(member: Any) -> None:
    package = str(getattr(member, "__module__", "")).split(".")[:2]
    if package[0] == "scipy" and not package[-1].startswith("_"):
        importlib.import_module(".".join(["workbench", *package]))


def server_of(member: Any) -> Any:
    """The rule or the class that serves this member of SciPy or of the drop-in, or else None."""
    owner = getattr(member, "__self__", member)
    member = vars(member).get("original", member) if isinstance(member, type) else member
    _load_rules(owner if owner is not member else inspect.unwrap(member))
    for function, rule in RULES.items():
        if inspect.unwrap(function) is inspect.unwrap(member):
            return rule
    for own, ours in STAND_INS.items():
        if owner is not own and owner is not ours:
            continue
        server = SERVERS.get(own, ours)
        return server if owner is member or hasattr(server, member.__name__) else None
    return None


def has_rule(member: Any) -> bool:
    """Whether the drop-in has its own version of this function, class or object of SciPy's."""
    _load_rules(member)
    if isinstance(member, type | np.ufunc):
        return member in RULES or member in STAND_INS or member in UFUNCS
    if hasattr(member, "__name__"):
        return any(inspect.unwrap(x) is inspect.unwrap(member) for x in RULES)
    return any(type(x) is type(member) for x in STAND_INS if not hasattr(x, "__name__"))


def differentiable_special(name: str) -> Any:
    """The drop-in's function of `scipy.special`, or an AttributeError if it has no rule."""
    member = getattr(importlib.import_module("workbench.scipy.special"), name)
    if not has_rule(unwrapped_ufunc(getattr(scipy.special, name))):
        raise AttributeError(f"scipy.special.{name} has no rule for traced values.")
    return member


def call(function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call SciPy's `function`, or its rule if an argument holds a tracer."""
    given = [*args, *kwargs.values()]
    has_sparse = _has_traced_sparse(given)
    may_capture = function in _TAKE_FUNCTIONS and inside_transform()
    if not (may_capture or has_sparse or has_traced(given)):
        return writable_result(call_for_user(function, *args, **kwargs), function, given)
    rule = RULES.get(function)
    if rule is not None and (may_capture or has_sparse or has_tracer(given)):
        args, kwargs = _arguments_for(rule, function, name, args, kwargs)
        result = call_rule(name, rule, args, kwargs)
        return map_results(_boxed_number, result) if may_capture else box_result(result)
    if has_sparse or any(x.dtype.kind in "fc" and has_tracer(x) for x in traced_in(given)):
        # SciPy's own code for the array API standard may take them. A bound method's does not.
        if os.environ.get("SCIPY_ARRAY_API") and not has_sparse and not inspect.ismethod(function):
            return function(*args, **kwargs)
        raise UnsupportedError(f"{name} has no rule for traced values.", f"{NO_RULE} {_ARRAY_API}")
    return call_numpy(function, args, kwargs)


def _boxed_number(x: Any) -> Any:
    """A solver may give a Python float, which takes the dtype of the arrays that it meets."""
    return x if type(x) is Traced and x.weak else box_result(x)


def _has_traced_sparse(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_has_traced_sparse, x))
    return type(x) is TracedSparse or (is_sparse(type(x)) and type(vars(x).get("data")) is Traced)


@functools.cache
def _signature(function: Any) -> inspect.Signature | None:
    """None where arguments cannot be passed by name."""
    if isinstance(function, np.ufunc):
        return None
    signature = inspect.signature(function)
    kinds = {p.kind for p in signature.parameters.values()}
    by_name = {inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY}
    return signature if kinds <= by_name else None


def _arguments_for(
    rule: Any, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Name the arguments as SciPy does, and drop those that the rule lacks if they are defaults."""
    theirs, ours = _signature(function), _signature(rule)
    if theirs is None or ours is None:
        return args, kwargs
    named: Mapping[str, Any] = theirs.bind(*args, **kwargs).arguments
    for key in named.keys() - ours.parameters.keys():
        default = theirs.parameters[key].default
        if type(named[key]) is not type(default) or named[key] != default:
            raise UnsupportedError(
                f"{name} cannot take `{key}` with a traced value.",
                f"It supports: {', '.join(ours.parameters)}. {NO_RULE}",
            )
    return (), {key: value for key, value in named.items() if key in ours.parameters}

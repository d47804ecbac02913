"""Copies of functions whose variables keep the values that they had at one moment.

A custom rule runs later than its call, and a background run outlives its notebook cell. By then,
the variables that they use may have been rebound. A copy has the same code, with globals and
closure cells of its own, so the user's are never written.
"""

from __future__ import annotations

import copy
import functools
import types
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import name_of
from workbench.core.source import is_users_file
from workbench.guards.bytecode import uses_of
from workbench.guards.captures import Captures
from workbench.guards.introspection import Key, cell_contents, cells_of, variable_key
from workbench.guards.kinds import UNBOUND, ArrayGuard, Guard, IteratorGuard, same
from workbench.guards.wrappers import Copyable, Guarded

_SPECIAL = ("__name__", "__builtins__", "__package__", "__spec__", "__path__", "__file__")


class LayeredGlobals(dict[str, Any]):
    """The globals of a copy. Names that are not pinned are looked up in the original's."""

    def __init__(self, live: dict[str, Any]) -> None:
        # Python looks these up without __missing__.
        super().__init__({name: x for name, x in list(live.items()) if name in _SPECIAL})
        self._live = live

    def __missing__(self, name: str) -> Any:
        return self._live[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._live

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class FunctionCopier:
    """Copies functions, and the wrappers and tuples that hold them, with given variables.

    Mutable objects, such as lists and instances, are shared and not copied. So the functions that
    they hold, and their methods, keep the live variables.
    """

    def __init__(self, values: Mapping[Key, Any], replacements: Mapping[int, Any]) -> None:
        """`values` maps a variable's key to its value, and `replacements` an id to an object."""
        self._values, self._copies = values, dict(replacements)

    def __call__(self, thing: Any) -> Any:
        if id(thing) not in self._copies:
            # This ends the recursion for an object that refers to itself.
            self._copies[id(thing)] = thing
            self._copies[id(thing)] = self._copy(thing)
        return self._copies[id(thing)]

    def _copy(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is types.FunctionType:
            return self._function(thing)
        if kind is types.MethodType:
            return types.MethodType(self(thing.__func__), thing.__self__)
        if kind is functools.partial:
            keywords = {name: self(x) for name, x in thing.keywords.items()}
            return functools.partial(self(thing.func), *self(thing.args), **keywords)
        if kind is tuple:
            parts = tuple(map(self, thing))
            return thing if all(a is b for a, b in zip(parts, thing, strict=True)) else parts
        if issubclass(kind, Copyable):
            self._copies[id(thing)] = clone = copy.copy(thing)
            clone._replace_functions(self)
            return clone
        return thing

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        code, cells, scope = function.__code__, cells_of(function), function.__globals__
        values: dict[str, Any] = {}
        compared: set[str] = set()
        if is_users_file(code.co_filename):
            uses = uses_of(function)
            if any(kind == "global" for kind, _ in uses.stored) or "globals" in code.co_names:
                return function  # A copy would assign to its own globals.
            scope, compared = LayeredGlobals(scope), uses.compared
            for kind, names in (("cell", cells), ("global", uses.loaded["global"])):
                for name in names:
                    key = variable_key(function, kind, name)
                    if (value := self._values.get(key, UNBOUND)) is not UNBOUND:
                        values[name] = value
                    elif key in self._values and name in function.__builtins__:  # type: ignore[attr-defined]
                        values[name] = function.__builtins__[name]  # type: ignore[attr-defined]
        elif hasattr(function, "__wrapped__"):  # a transform or a library's decorator
            held = {name: cell_contents(cell) for name, cell in cells.items()}
            values = {name: x for name, x in held.items() if x is function.__wrapped__}
        if not values and scope is function.__globals__:
            return function
        cells = {name: types.CellType() if name in values else x for name, x in cells.items()}
        clone = types.FunctionType(code, scope, function.__name__, None, tuple(cells.values()))
        self._copies[id(function)] = clone
        clone.__qualname__, clone.__module__ = function.__qualname__, function.__module__
        clone.__defaults__ = self(function.__defaults__)
        clone.__kwdefaults__ = {
            name: self(x) for name, x in (function.__kwdefaults__ or {}).items()
        }
        clone.__dict__ = vars(function)
        if hasattr(function, "__wrapped__"):
            clone.__dict__ = vars(function) | {"__wrapped__": self(function.__wrapped__)}
            if vars(clone).get("_transform_id") == id(function):
                vars(clone)["_transform_id"] = id(clone)
        for name, value in values.items():
            # A copy is unequal to its original, so a function that is compared is not copied.
            pinned = value if name in compared else self(value)
            if name in cells:
                cells[name].cell_contents = pinned
            else:
                scope[name] = pinned
        return clone


def variables_of(captures: Captures, live: Iterable[Key] = ()) -> dict[Key, Any]:
    """The value of each captured variable, except those in `live` and those assigned to."""
    skipped = {*captures.assigned, *live}
    return {
        key: x.objects[0]
        for key, x in captures.guards.items()
        if x.is_variable and key not in skipped
    }


class _Flag:
    """A boolean that can be shared, and referred to weakly."""

    is_set = False


#: For each piece of state, whether a rule has been seen to change it. Such state belongs to the
#: rule, as a counter does, and a change to it is no error.
_changed_by_rules: weakref.WeakValueDictionary[Key, _Flag] = weakref.WeakValueDictionary()


def note_changes_by_callback(guards: Mapping[Key, Guard]) -> None:
    """Let the state that a callback has changed, since `guards` were made, count as the rules'."""
    for key, guard in guards.items():
        if (flag := _changed_by_rules.get(key)) and not flag.is_set:
            flag.is_set = not guard.holds()


def _must_stay_unchanged(guard: Guard) -> bool:
    """False for state that the functions change themselves, and for a library's caches."""
    is_cache = guard.is_in_library and type(guard) is not ArrayGuard
    return not (guard.is_written or is_cache or type(guard) is IteratorGuard)


class SavedScope:
    """Calls functions later, such as a rule in the backward pass, as they would run now."""

    def __init__(self, *functions: Any) -> None:
        self._captures = Captures(functions)
        self._guards = {
            key: x for key, x in self._captures.guards.items() if _must_stay_unchanged(x)
        }
        self._changed_by_rules = {
            key: _changed_by_rules.setdefault(key, _Flag())
            for key, guard in self._guards.items()
            if not guard.is_variable
        }

    def call(self, function: Any, run: Callable[[Any], Any]) -> Any:
        """Give ``run(function)``, with the variables and arrays of `function` as they were."""
        changed = self._changed()
        result = run(self._restored(function, changed))
        for key, flag in self._changed_by_rules.items():
            flag.is_set = flag.is_set or not (key in changed or self._guards[key].holds())
        return result

    def as_before(self, function: Any) -> Any:
        """One of the functions, or a copy of it if something that it uses has changed."""
        return self._restored(function, self._changed())

    def _changed(self) -> dict[Key, Guard]:
        exempt = {key for key, flag in self._changed_by_rules.items() if flag.is_set}
        return {key: x for key, x in self._guards.items() if key not in exempt and not x.holds()}

    def _restored(self, function: Any, changed: dict[Key, Guard]) -> Any:
        if not changed:
            return function
        arrays = {id(x.array): x.old_array() for x in changed.values() if type(x) is ArrayGuard}
        clone = FunctionCopier(variables_of(self._captures), arrays)(function)
        for key, guard in Captures([clone], data=False).guards.items():
            if key in changed and guard.is_read:
                raise UnsupportedError(
                    f"The rule {name_of(function)} runs later than the call that it belongs to, "
                    f"and in between {changed[key]}.",
                    "Pass that value as an argument, and keep it among the residuals.",
                )
        return clone


def _is_equivalent(old: Any, new: Any) -> bool:
    """Like `same`, but also true for the equal functions that a rerun notebook cell makes."""
    if type(old) is not types.FunctionType or type(new) is not types.FunctionType:
        return same(old, new)
    has_no_state = not any(f.__closure__ or f.__defaults__ or f.__kwdefaults__ for f in (old, new))
    return has_no_state and old.__code__ == new.__code__ and old.__globals__ is new.__globals__


class Pinned(Guarded):
    """A function whose variables keep the values that they have now, however they are rebound.

    Objects that the variables refer to are shared, so a write into an array is still seen. The
    methods of an object cannot be copied. If a variable of theirs is rebound, a plan goes on with
    the old value, and a call in Python raises.
    """

    _guarded, _is_plain_wrapper = ("_copy",), True

    def __init__(self, function: Any, arguments: Iterable[Any], writers: Iterable[Any]) -> None:
        """`function` will get `arguments`. The variables that `writers` assign to stay live."""
        self.__wrapped__, self.func = function, getattr(function, "func", function)
        self.__name__ = name_of(function)
        method = type(function).__call__
        if type(method) is types.FunctionType and not isinstance(function, Guarded):
            function = types.MethodType(method, function)
        captures = Captures([function, *arguments], data=False)
        self._values = variables_of(captures, Captures(writers, data=False).assigned)
        self._copy = FunctionCopier(self._values, {})(function)
        is_copied = (
            type(function) is types.MethodType and self._copy.__func__ is not function.__func__
        )
        replaced = function.__func__ if is_copied else None
        found = Captures([self._copy, *arguments], data=False, skipped=[id(replaced)]).guards
        # The copy still reaches these live variables. `_checked` checks them, so `jit` need not.
        self._unguarded_keys = [key for key in self._values if key in found]
        self._unpinned: list[Any] = [found[key] for key in self._unguarded_keys]

    def _checked(self) -> Any:
        for guard in self._unpinned:
            if (now := guard.read()) is not guard.value and not _is_equivalent(guard.value, now):
                raise UnsupportedError(
                    f"{guard} during a background run. The run uses it in a method, or in a "
                    "function that a list, dict or module holds or that assigns to a global, "
                    "where its old value cannot be kept.",
                    "Continue from the run's .state. To keep such a value, put it in an attribute "
                    "or a default argument.",
                )
        return self._copy

    def __call__(self, *args: Any) -> Any:
        result = self._checked()(*args)
        self._checked()  # It may have been rebound during the call.
        return result

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Pinned
            and (self.__wrapped__ is other.__wrapped__ or self.__wrapped__ == other.__wrapped__)
            and self._values.keys() == other._values.keys()
            and all(same(value, other._values[key]) for key, value in self._values.items())
        )

    def __hash__(self) -> int:
        return hash(self.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self._checked(),)

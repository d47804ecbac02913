"""Copies of functions that keep the values which their variables had at one moment.

A copy has the same code, with globals and closure cells of its own. The user's are never written.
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
from workbench.guards.kinds import UNBOUND, Contents, Guard, same
from workbench.guards.objects import Key, cell_contents, cells_of, variable_key

_SPECIAL = ("__name__", "__builtins__", "__package__", "__spec__", "__path__", "__file__")


class _Globals(dict[str, Any]):
    """The pinned globals of a copy. It reads all others from the original's."""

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
    """Copies functions, and the wrappers and tuples that hold them, with other variables.

    It cannot copy what may change, such as a list or an object, and so not the methods of one.
    A class of ours can be copied if it has ``_with_functions(copy)``.
    """

    def __init__(self, values: Mapping[Key, Any], replacements: Mapping[int, Any]) -> None:
        """`values` are those of the variables. `replacements` are for objects, by their id."""
        self._values, self._copies = values, dict(replacements)

    def __call__(self, thing: Any) -> Any:
        if id(thing) not in self._copies:
            self._copies[id(thing)] = thing  # For what holds itself.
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
        if hasattr(kind, "_with_functions"):
            self._copies[id(thing)] = twin = copy.copy(thing)
            twin._with_functions(self)
            return twin
        return thing

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        code, cells, scope = function.__code__, cells_of(function), function.__globals__
        values: dict[str, Any] = {}
        compared: set[str] = set()
        if is_users_file(code.co_filename):
            uses = uses_of(code, code.co_filename)
            if any(kind == "global" for kind, _ in uses.stored) or "globals" in code.co_names:
                return function  # A copy would assign to its own globals.
            scope, compared = _Globals(scope), uses.compared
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
        twin = types.FunctionType(code, scope, function.__name__, None, tuple(cells.values()))
        self._copies[id(function)] = twin
        twin.__qualname__, twin.__module__ = function.__qualname__, function.__module__
        twin.__defaults__ = self(function.__defaults__)
        twin.__kwdefaults__ = {name: self(x) for name, x in (function.__kwdefaults__ or {}).items()}
        twin.__dict__ = vars(function)
        if hasattr(function, "__wrapped__"):
            twin.__dict__ = vars(function) | {"__wrapped__": self(function.__wrapped__)}
            if vars(twin).get("_transform_id") == id(function):
                vars(twin)["_transform_id"] = id(twin)
        for name, value in values.items():
            pinned = value if name in compared else self(value)  # A copy is equal to nothing else.
            if name in cells:
                cells[name].cell_contents = pinned
            else:
                scope[name] = pinned
        return twin


def variables_of(reach: Captures, live: Iterable[Key] = ()) -> dict[Key, Any]:
    """The values that were found in variables, but for those that the functions assign to."""
    skipped = {*reach.assigned, *live}
    return {
        key: x.seen[0] for key, x in reach.guards.items() if x.is_variable and key not in skipped
    }


class _Owner:
    """Says whether rules have been seen to change a piece of state, which is then their own."""

    is_rule = False


_owners: weakref.WeakValueDictionary[Key, _Owner] = weakref.WeakValueDictionary()


def _is_judged(guard: Guard) -> bool:
    """What the functions change themselves does not count, and nor does a library's cache."""
    is_data = type(guard) is Contents or not (guard.is_internal or type(guard) is Guard)
    return is_data and not guard.is_written


class SavedScope:
    """Calls functions later, such as a rule in the backward pass, as they would run now."""

    def __init__(self, *functions: Any) -> None:
        self._reach = Captures(functions)
        self._guards = {key: x for key, x in self._reach.guards.items() if _is_judged(x)}
        self._owners = {
            key: _owners.setdefault(key, _Owner())
            for key, guard in self._guards.items()
            if not guard.is_variable
        }

    def call(self, function: Any, run: Callable[[Any], Any]) -> Any:
        """Give ``run(function)``, with `function` as it was."""
        changed = self._changed()
        result = run(self._restored(function, changed))
        for key, owner in self._owners.items():
            owner.is_rule = owner.is_rule or not (key in changed or self._guards[key].holds())
        return result

    def as_before(self, function: Any) -> Any:
        """One of the functions, or a copy of it if something that it uses has changed."""
        return self._restored(function, self._changed())

    def _changed(self) -> dict[Key, Guard]:
        own = {key for key, owner in self._owners.items() if owner.is_rule}
        return {key: x for key, x in self._guards.items() if key not in own and not x.holds()}

    def _restored(self, function: Any, changed: dict[Key, Guard]) -> Any:
        if not changed:
            return function
        arrays = {id(x.array): x.old_array() for x in changed.values() if type(x) is Contents}
        twin = FunctionCopier(variables_of(self._reach), arrays)(function)
        for key, guard in Captures([twin], data=False).guards.items():
            if key in changed and guard.is_read:
                raise UnsupportedError(
                    f"The rule {name_of(function)} runs later than the call that it belongs to, "
                    f"and in between {changed[key]}.",
                    "Pass that value as an argument, and keep it among the residuals.",
                )
        return twin


def _is_same_definition(old: Any, new: Any) -> bool:
    """Running a cell again makes new functions, but equal ones compute the same."""
    if type(old) is not types.FunctionType or type(new) is not types.FunctionType:
        return same(old, new)
    has_no_state = not any(f.__closure__ or f.__defaults__ or f.__kwdefaults__ for f in (old, new))
    return has_no_state and old.__code__ == new.__code__ and old.__globals__ is new.__globals__


class Pinned:
    """A function whose variables keep the values that they have now, however they are rebound.

    Objects that the variables refer to are shared, so a write into an array is still seen. The
    methods of an object cannot be copied. If a variable of theirs is rebound, a plan goes on with
    the old value, and a call in Python raises.
    """

    _guarded = ("_copy",)

    def __init__(self, function: Any, arguments: Iterable[Any], writers: Iterable[Any]) -> None:
        """It is to get `arguments`. The variables that `writers` assign to are not pinned."""
        self.__wrapped__, self.func = function, getattr(function, "func", function)
        self.__name__ = name_of(function)
        if type(method := type(function).__call__) is types.FunctionType:
            function = (
                function if hasattr(function, "_guarded") else types.MethodType(method, function)
            )
        reach = Captures([function, *arguments], data=False)
        self._values = variables_of(reach, Captures(writers, data=False).assigned)
        self._copy = FunctionCopier(self._values, {})(function)
        is_copied = (
            type(function) is types.MethodType and self._copy.__func__ is not function.__func__
        )
        replaced = function.__func__ if is_copied else None
        found = Captures([self._copy, *arguments], data=False, skipped=replaced).guards
        self._exposed: list[Any] = [found[key] for key in self._values if key in found]
        #: `Captures` makes no guards for these.
        self._unguarded_keys = [key for key in self._values if key in found]

    def _checked(self) -> Any:
        for guard in self._exposed:
            if (now := guard.read()) is not guard.value and not _is_same_definition(
                guard.value, now
            ):
                raise UnsupportedError(
                    f"{guard} during a background run. The run uses it in a method, or in a "
                    "function that a list, dict or module holds or that assigns to a global, "
                    "where its old value cannot be kept.",
                    "Go on from the run's .state. To keep such a value, put it in an attribute or "
                    "a default argument.",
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

"""Keeps track of what the function of a `wb.callback` captures, while a transform is running.

Such a function runs on each call, step and example, so it needs no guards, and may change what it
likes, but for what the traced code reads too: see `direct_reads`. Two more cases need care,
since it runs later than the traced code around it. That code may go on to change what the function
reads, such as a loop's variable. And it may have made the state that the function changes, which a
second call of it would have made anew.
"""

from __future__ import annotations

import functools
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import Interpreter, name_of, run_with, running
from workbench.core.source import is_users_file, user_source
from workbench.guards.captures import Captures
from workbench.guards.captures.called_back import CalledBack
from workbench.guards.captures.frames import Variables
from workbench.guards.direct_reads import Reach, is_state, stale_read_error
from workbench.guards.introspection import Key, cells_of, generator_state
from workbench.guards.kinds import ArrayGuard, BindingGuard, Guard, IteratorGuard
from workbench.guards.pinning import FunctionCopier, note_changes_by_callback
from workbench.guards.reads import note_read

T = TypeVar("T")
_GLOBAL_GENERATOR = np.random.random.__self__  # type: ignore[attr-defined]
_watches: ContextVar[tuple[CallbackWatch, ...]] = ContextVar("watches", default=())


class CallbackWatch:
    """Finds the callbacks of a run, and tells their draws from `np.random` apart from others."""

    def __init__(self, before: Captures, is_staged: bool) -> None:
        """`before` is what the run's function captures. If it `is_staged`, callbacks run later."""
        self.before, self._is_staged = before, is_staged
        self.callbacks: dict[CallbackState, None] = {}
        self.variables: dict[types.CodeType, Variables] = {}
        #: The state that callbacks have changed during the run, and which of them did.
        self.changed: dict[Key, CallbackState] = {}
        #: The state that NumPy's global generator has if nothing but callbacks has drawn from it.
        self.expected = generator_state(_GLOBAL_GENERATOR)

    def run(self, run: Callable[[], T]) -> T:
        token = _watches.set((*_watches.get(), self))
        try:
            return run()
        finally:
            _watches.reset(token)

    def saw_other_draws(self) -> bool:
        return generator_state(_GLOBAL_GENERATOR) != self.expected

    def finish(self) -> None:
        """Leave the callbacks out of `before`, and forbid them to change what the run has read."""
        if not self.callbacks:
            return
        every, variables = CalledBack(), list(self.variables.values())
        every.add(self.callbacks)
        uses = next(iter(self.callbacks)).uses
        for each in variables:
            for identity, found in each.uses_of_arguments(every):
                uses[identity] = [*uses.get(identity, ()), *found]
        self.before.leave_out(self.callbacks)
        read = self.before.direct_reads(variables, data=False).guards
        parts = {callback: callback.reach.part_of(read) for callback in self.callbacks}
        if any(parts.values()):
            read = self.before.direct_reads(variables, data=True).guards
        for callback, part in parts.items():
            # An iterator counts as changed, which must not be laid to code that just hands it on.
            for key, guard in callback.reach.part_of(self.before.guards).items():
                if type(guard) is IteratorGuard and key not in read:
                    del self.before.guards[key]
            for key in part.keys() & read.keys():
                is_advanced = type(read[key]) is IteratorGuard and callback.reads(key)
                if is_advanced or self.changed.get(key) is callback:
                    raise callback.stale_read_error(read[key])
                if self._is_staged:
                    callback.read_outside[key] = read[key]


class _Trace:
    """The callbacks that were staged under one outermost stage."""

    #: How many times any callback has run. After a run, a change to an object may be its doing.
    runs = 0

    def __init__(self, level: Interpreter) -> None:
        self._level = weakref.ref(level)
        self._callbacks: list[CallbackState] = []
        #: The variables that they assign to themselves.
        self._assigned: set[Key] = set()
        self._runs_before = _Trace.runs

    def add(self, callback: CallbackState) -> None:
        self._callbacks.append(callback)
        self._assigned |= callback.captures.assigned

    def settle(self, callback: CallbackState, will_run: bool) -> None:
        """Undo for `callback` what the traced code has changed since it was staged.

        Do so for the others too if this is the last chance: before any runs, or after the trace.
        """
        if not self._callbacks:
            return
        is_over = (level := self._level()) is None or level.closed
        has_run = _Trace.runs != self._runs_before
        for each in self._callbacks if is_over or (will_run and not has_run) else [callback]:
            each.pin(self._assigned, variables_only=has_run)
        if is_over:
            self._callbacks = []


_traces: weakref.WeakKeyDictionary[Interpreter, _Trace] = weakref.WeakKeyDictionary()


class CallbackState(CalledBack):
    """One callback's function, with what it captured when `wb.callback` was reached."""

    def __init__(self, function: Any, static: Iterable[Any]) -> None:
        """`static` are the function's arguments that are not traced."""
        super().__init__()
        self.function, self._original, self._source = function, function, user_source()
        given = list(static)
        self.captures = captures = Captures([function, *given])
        self._generators = {
            (i, "state"): BindingGuard(functools.partial(generator_state, generator))
            for i, (_, generator, _) in captures.generators.items()
        }
        for (i, _), guard in self._generators.items():
            guard.name, guard.failure = captures.generators[i][0], IteratorGuard.failure
            guard.is_read = True
        self._pinned: dict[Key, Guard] = {}

        while isinstance(function, functools.partial):
            self.functions.add(id(function))
            given += [*function.args, *function.keywords.values()]
            function = function.func
        self.functions |= {id(function), id(getattr(function, "__func__", function))}
        if hasattr(type(function), "__self__"):
            self.methods.add((id(function.__self__), name_of(function)))
        self.arguments |= {id(x) for x in given if not hasattr(type(x), "__len__")}
        reached = captures.covered.values()
        self.codes = frozenset(x.__code__ for x in reached if type(x) is types.FunctionType)
        uses = captures.attribute_uses.items()
        self.written_attributes |= {name for name, each in uses if any(x.is_written for x in each)}
        self.written_attributes |= captures.assigned_attributes
        self.reach = Reach(captures)
        self.reached = self.reach.ids
        #: The guards on what the traced code has read, of the state that it may change.
        self.read_outside: dict[Key, Guard] = {}
        self._note_callers([x for x in reached if type(x) is types.FunctionType])

        self._trace: _Trace | None = None
        if stages := [level for level in running() if level.mode == "stage" and level.repeats]:
            self._trace = _traces.setdefault(stages[-1], _Trace(stages[-1]))
            self._trace.add(self)
        self.announce()

    def _note_callers(self, functions: Iterable[types.FunctionType]) -> None:
        """Give each watch the variables of the user's functions that are running inside it."""
        cells = {name: cell for each in functions for name, cell in cells_of(each).items()}
        watches, frame = list(_watches.get()), sys._getframe()
        while watches and (frame := frame.f_back):  # type: ignore[assignment]
            if (code := frame.f_code) is CallbackWatch.run.__code__:
                watches.pop()
            elif is_users_file(code.co_filename):
                (own := Variables(code)).add(frame, cells, self.reached)
                self.callers |= {code.co_name}
                self.passed |= {id(value) for _, value in own.parameters()}
                for watch in watches:
                    watch.variables.setdefault(code, Variables(code)).update(own)

    def reads(self, key: Key) -> bool:
        return key in self.captures.guards and self.captures.guards[key].is_read

    def stale_read_error(self, guard: Guard) -> UnsupportedError:
        return stale_read_error(name_of(self._original), guard.name, self._source)

    def announce(self) -> None:
        """Tell the transforms that are running of this callback."""
        note_read(self)
        for watch in _watches.get():
            watch.callbacks[self] = None

    def pin(self, assigned: set[Key], variables_only: bool) -> None:
        """Let `function` see what has changed as it was, but for the variables in `assigned`."""
        changed = {
            key: guard
            for key, guard in self.captures.guards.items()
            if key not in assigned and key not in self._pinned and type(guard) is not IteratorGuard
            if (guard.is_variable or not variables_only) and is_state(guard) and not guard.holds()
        }
        if not changed:
            return
        self._pinned |= changed
        pinned = self._pinned.items()
        self.function = FunctionCopier(
            {key: x.objects[0] for key, x in pinned if x.is_variable} | self._holders(assigned),
            {id(x.array): x.old_array() for _, x in pinned if type(x) is ArrayGuard},
        )(self._original)
        for key in changed.keys() & Captures([self.function], data=False).guards.keys():
            raise UnsupportedError(
                f"The callback {name_of(self._original)} runs later than the code around it, and "
                f"in between {changed[key]}.",
                "Pass that value to wb.callback as an argument.",
                self._source,
            )

    def _holders(self, assigned: set[Key]) -> dict[Key, Any]:
        """The variables through which a copy must be led to the pinned functions and arrays."""
        arrays = {id(x.array) for x in self._pinned.values() if type(x) is ArrayGuard}

        def leads_to_pinned(value: Any) -> bool:
            found = Captures([value], data=False).guards if callable(value) else ()
            return id(value) in arrays or not self._pinned.keys().isdisjoint(found)

        variables = ((key, x) for key, x in self.captures.guards.items() if x.is_variable)
        return {
            key: x.objects[0]
            for key, x in variables
            if key not in assigned and leads_to_pinned(x.objects[0])
        }

    def guards_on_new_state(self, lasting: Any) -> dict[Key, Guard]:
        """The trace made that state. If the callback changes it, the next call traces again."""
        if self._trace:
            self._trace.settle(self, will_run=False)
        guards = {key: x for key, x in self._generators.items() if key[0] not in lasting.generators}
        return guards | {
            key: x
            for key, x in self.captures.guards.items()
            if is_state(x) and key not in lasting.guards and key not in self._pinned
        }

    def run(self, run: Callable[[Any], T], is_watched: bool) -> T:
        """``run(function)``. It `is_watched` if a transform is running, which may see changes."""
        if self._trace:
            self._trace.settle(self, will_run=True)
        _Trace.runs += 1
        held = [guard for guard in self.read_outside.values() if guard.holds()]
        result = self._run_watched(run) if is_watched else run(self.function)
        for guard in held:
            if not guard.holds():
                raise self.stale_read_error(guard)
        return result

    def _run_watched(self, run: Callable[[Any], T]) -> T:
        self.announce()
        watches = [watch for watch in _watches.get() if not watch.saw_other_draws()]
        # What the traced code reads is not known yet, so all that it may read is checked.
        guards = dict(self.captures.guards) if _watches.get() else {}
        for watch in _watches.get():
            guards |= self.reach.with_data(watch.before.guards)
        held = [key for key, guard in guards.items() if guard.holds()]
        result = run_with(_watches, (), lambda: run(self.function))
        changed = {key: self for key in held if not guards[key].holds()}
        for watch in _watches.get():
            watch.changed |= changed
        for watch in watches:
            watch.expected = generator_state(_GLOBAL_GENERATOR)
        note_changes_by_callback(self.captures.guards)
        return result

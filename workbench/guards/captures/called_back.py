"""The functions that a trace gave to `wb.callback`, whose state a search need not guard.

They run on each call of the plan, and so see that state as it is then. But the traced code may
call such a function too, so each place that names one is judged by its `Role`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from workbench.guards.bytecode import Codes, Names, Role, Use
from workbench.guards.introspection import Key
from workbench.guards.kinds import Guard


class CalledBack:
    """The parts of some callbacks. Objects go by their ids, so something else must keep them."""

    def __init__(self) -> None:
        self.functions: set[int] = set()
        #: The bound methods among the functions, each as its object and its name.
        self.methods: set[tuple[int, str]] = set()
        #: The objects, other than arrays and containers, that they get as arguments.
        self.arguments: set[int] = set()
        #: All the objects that they reach.
        self.reached: set[int] = set()
        #: The code that they may run, and the names of the attributes which that changes.
        self.codes: Codes = frozenset()
        self.written_attributes: set[str] = set()
        #: The names of the functions through which they were reached, and those ones' arguments.
        self.callers: Names = frozenset()
        self.passed: set[int] = set()
        #: How those functions use the objects in the trees of their arguments.
        self.uses: dict[int, list[Use]] = {}

    def add(self, others: Iterable[CalledBack]) -> None:
        for other in others:
            self.functions |= other.functions
            self.methods |= other.methods
            self.arguments |= other.arguments
            self.reached |= other.reached
            self.codes |= other.codes
            self.written_attributes |= other.written_attributes
            self.callers |= other.callers
            self.passed |= other.passed
            for identity, uses in other.uses.items():
                self.uses[identity] = [*self.uses.get(identity, ()), *uses]

    def holds(self, thing: Any, use: Use) -> bool:
        """Whether `use` only hands `thing`, or a method of it, to one of the callbacks."""
        if use.role is Role.RUN or not self.functions:
            return False
        if use.role is Role.PASSED and id(thing) in self.passed and not use.path:
            return True
        if use.path:
            how, name = use.path[0]
            member = vars(thing).get(name) if isinstance(thing, type) else None
            is_method = how == "attribute" and (id(thing), name) in self.methods
            return is_method or id(member) in self.functions
        is_argument = use.role is Role.DEFERRED and id(thing) in self.arguments
        return is_argument or id(thing) in self.functions

    def guards_on_new_state(self, lasting: Any) -> dict[Key, Guard]:
        """The guards that are needed after all, on state that is not in the search `lasting`."""
        return {}

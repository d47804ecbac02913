"""Names the values of one run, so that a name stands for the same numbers on every card.

The user's variables keep their names. The results of their other operators are v1, v2 and so on,
the steps of derivative rules t1, t2, and constant arrays c1, c2. The tangent of x at level 1 is
d₁x, and its adjoint at level 2 is ∂₂x.

A value may have several names: in ``v1 = x + 1``, ∂₁x is the very array that ∂₁v1 is. It is
computed under the first, and each rule that reads it uses the name that fits that rule.
"""

from __future__ import annotations

import itertools
import re
from collections import ChainMap
from collections.abc import Collection, Iterator, MutableMapping
from dataclasses import dataclass, field

import numpy as np

from workbench.ad.forward import ForwardTracer
from workbench.core.interpreter import Tracer
from workbench.core.values import Value
from workbench.debugging.rows import brief
from workbench.viz._nested.call_site import at_each_level
from workbench.viz._nested.events import Event, FollowedOperator, LevelNumbers, Observation
from workbench.viz._nested.replays import Replays, identity
from workbench.viz._text import shortened

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_LONGEST_NAME = 16
_STEP = "a step in differentiating"
_REPLAYED = " in another run of the graph, such as another step of a loop"


@dataclass(eq=False)
class Name:
    """What a value is called, and what that means. A number written as itself has no meaning."""

    text: str
    value: Value
    meaning: str = ""
    #: The name that `meaning` refers to.
    of: Name | None = None
    #: The user's variable that it stands for, in full.
    variable: str = ""
    #: For a tangent or adjoint: "d" or "∂", and the level's number.
    prefix: tuple[str, int] | None = None


#: The names of values, by their `identity` at each level.
_Scope = MutableMapping[int, Name]


@dataclass
class EventNames:
    """The names of an event's values. Those of a reverse rule have None for a zero."""

    operands: list[Name | None]
    results: list[Name | None] = field(default_factory=list)
    kept: list[Name] = field(default_factory=list)
    #: For forward mode, each result's tangent; for a reverse rule, each adjoint that it adds to.
    #: With each is the name under which the tangent, or the rule's term, was computed.
    derivatives: list[tuple[Name, Name]] = field(default_factory=list)


def prefix_text(sign: str, level: int) -> str:
    return sign + str(level).translate(_SUBSCRIPTS)


def _series(letters: str, taken: Collection[str]) -> Iterator[str]:
    """v1, v2 and so on, with the first of the letters that starts no such name of the user's."""
    used = {found[1] for name in taken if (found := re.fullmatch(r"([a-z]+)\d+", name))}
    stems = (letter * count for count in itertools.count(1) for letter in letters)
    stem = next(stem for stem in stems if stem not in used)
    return (f"{stem}{i}" for i in itertools.count(1))


class ValueNames:
    """``names[event]`` gives the `EventNames` of each event of a run."""

    def __init__(self, observed: Observation, numbers: LevelNumbers) -> None:
        events = [event for each in observed.followed for event in each.events]
        # The steps of implicit rules come last, so that no name depends on whether they are shown.
        events.sort(key=lambda event: (event.is_folded, event.began))
        self.replays = Replays(events)
        self._numbers, self._levels = numbers, observed.levels
        variables = {name for each in observed.followed for name in each.names}
        self._taken = observed.identifiers | variables
        self._reserved = {"inf", "nan", *(event.op for event in events)}
        self._results, self._steps, self._constants = (
            _series(letters, self._taken | self._reserved) for letters in ("vuz", "tsq", "ck")
        )
        self._by_text: dict[str, Name] = {}
        self._first_names: _Scope = {}
        self._scopes: dict[Event | None, ChainMap[int, Name]] = {None: ChainMap()}
        self._events: dict[Event, EventNames] = {}
        self._adjoints: dict[Event, dict[int, Name]] = {}
        #: For a derivative that a rule only passes on, the event that gives it its second name.
        self._renamed: dict[Name, Event] = {}
        self._producers: dict[int, Event] = {}
        # A rule counts only for those of its terms that no operator is seen to compute.
        for event in sorted(events, key=lambda event: event.relation == "rule"):
            operands = {self.replays.key(x) for x in event.operands if x is not None}
            for key in {self.replays.key(y) for y in event.results if y is not None} - operands:
                self._producers.setdefault(key, event)
        #: The variable that holds a value, by the function that has it and the value's identity.
        self._variables = {
            (each.function, identity(value)): name
            for each in reversed(observed.followed)
            for value, name in zip(each.events[0].operands, each.names, strict=True)
            if name
        }
        for event in events:
            self._scopes[event] = self._scopes[event.cause].new_child()
            name_all = self._name_rule if event.relation == "rule" else self._name_operator
            self._events[event] = name_all(event)
        for event in events:  # Last, so that steps are numbered in the order that they run.
            if event.relation == "rule":
                self._name_terms(event)
            elif event.is_sum and event.cause:
                self._explain_sum(self[event], self[event.cause])
            for name, given in self[event].derivatives:
                if name is not given and self.replays.are_same(name.value, given.value):
                    self._renamed.setdefault(name, event)

    def __getitem__(self, event: Event) -> EventNames:
        return self._events[event]

    def origin(self, name: Name) -> FollowedOperator | None:
        """The operator on whose cards a value gets a name, or else is computed, if there is one."""
        event = self._renamed.get(name) or self._producers.get(self.replays.key(name.value))
        return event.followed if event else None

    def level_number(self, tracer: Tracer) -> int:
        return self._numbers[self._levels[tracer.interpreter]]

    def _keys(self, value: Value) -> list[int]:
        # np.True_ and np.False_ are one object each, which many values share.
        return [identity(x) for x in self.replays.layers(value) if not isinstance(x, np.bool_)]

    def _find(self, value: Value, *scopes: _Scope) -> Name | None:
        keys = self._keys(value)
        return next((scope[key] for scope in scopes for key in keys if key in scope), None)

    def _use(self, name: Name, value: Value, event: Event) -> Name:
        """Call `value` by `name` in an event, and in all that the event causes."""
        for key in self._keys(value) if name.meaning else ():
            self._scopes[event].maps[0].setdefault(key, name)
        return self._remember(name, value)

    def _remember(self, name: Name, value: Value) -> Name:
        if name.meaning:
            self._by_text[name.text] = name
            for key in self._keys(value):
                self._first_names.setdefault(key, name)
        return name

    def _variable(
        self, variable: str, value: Value, followed: FollowedOperator, when: str = ""
    ) -> Name:
        """The user's name for a value. If that has named another, x becomes x_2."""
        stem = shortened(variable, _LONGEST_NAME)
        texts = itertools.chain([stem], (f"{stem}_{i}" for i in itertools.count(2)))
        while True:
            text = next(texts)
            if known := self._by_text.get(text):
                if known.variable == variable and self._are_one_variable(known.value, value):
                    return known
            elif text not in self._reserved and (text == stem or text not in self._taken):
                whole = shortened(variable, 60)
                if function := followed.arguments.get(variable):
                    meaning = f"the argument {whole} of {shortened(function, 40)}{when}"
                else:
                    meaning = f"your {whole}{when or followed.place}"
                if stem in self._by_text and not when:
                    meaning += ", where it has another value"
                return self._remember(Name(text, value, meaning, variable=variable), value)

    def _are_one_variable(self, a: Value, b: Value) -> bool:
        """After ``x = wb.hook(f, x)``, x has the numbers that it had, but another adjoint."""
        tracers = {x.interpreter: identity(x) for x in at_each_level(a) if isinstance(x, Tracer)}
        return self.replays.are_same(a, b) and all(
            tracers.get(x.interpreter, identity(x)) == identity(x)
            for x in at_each_level(b)
            if isinstance(x, Tracer)
        )

    def _derivative(self, sign: str, event: Event, of: Name, value: Value) -> Name:
        level = self._numbers[event.level]
        text = prefix_text(sign, level) + of.text
        meaning = f"the {'tangent' if sign == 'd' else 'adjoint'} of {of.text} at level {level}"
        if any(value is seed for seed in event.seeds):
            meaning += ", from which its backward sweep starts"
        if (known := self._by_text.get(text)) is None:
            return self._remember(Name(text, value, meaning, of, prefix=(sign, level)), value)
        if self.replays.are_equal(known.value, value):
            return self._remember(known, value)
        other = Name(next(self._steps), value, f"{meaning}, in another run of that level", of)
        found = self._find(value, self._first_names)
        return found if found and found.meaning == other.meaning else self._remember(other, value)

    def _step(self, value: Value, event: Event) -> Name:
        meaning = f"{_STEP} {event.followed.expression}"
        return self._remember(Name(next(self._steps), value, meaning), value)

    def _operand(self, value: Value, event: Event) -> Name:
        if name := self._find(value, self._scopes[event], self._first_names):
            return name
        producer = self._producers.get(self.replays.key(value))
        if producer and not isinstance(value, np.bool_):
            return self._step(value, producer)
        if not isinstance(value, Tracer) and not value.shape:
            return Name(brief(value[()]), value)
        if name := self._original(value, event):
            return name
        if event.cause:
            is_zero = isinstance(value, np.ndarray) and not value.any()
            text = next(self._steps)
            meaning = "an array of zeros" if is_zero else "made in steps that are not shown"
        elif isinstance(value, Tracer):
            text, meaning = next(self._results), f"an operand of {event.followed.expression}"
        else:
            text, meaning = next(self._constants), f"a constant in {event.followed.expression}"
        return self._remember(Name(text, value, meaning), value)

    def _original(self, copy: Value, event: Event) -> Name | None:
        """The name of a constant array, for the copy that a tape entry has saved of it."""
        rule: Event | None = event
        while rule and rule.relation != "rule":
            rule = rule.cause
        if rule is None or rule.cause is None or not isinstance(copy, np.ndarray):
            return None
        pairs = zip(rule.cause.operands, self[rule.cause].operands, strict=True)
        constants = (name for x, name in pairs if isinstance(x, np.ndarray) and name)
        return next((x for x in constants if self.replays.are_equal(x.value, copy)), None)

    def _replayed_operand(self, value: Value, staged: Name | None, event: Event) -> Name:
        if staged is None or not staged.meaning:
            return self._operand(value, event)
        if self.replays.are_equal(staged.value, value):
            return staged
        if staged.variable and not isinstance(value, np.bool_):
            return self._variable(staged.variable, value, event.followed, _REPLAYED)
        meaning = f"stands for {staged.text}{_REPLAYED}"
        return self._find(value, self._first_names) or Name(
            next(self._steps), value, meaning, staged
        )

    def _name_operands(self, event: Event) -> Iterator[Name]:
        cause = event.cause
        for i, value in enumerate(event.operands):
            if cause is None and (variable := event.followed.names[i]):
                name = self._variable(variable, value, event.followed)
            elif cause and event.relation == "replay" and i < len(cause.operands):
                name = self._replayed_operand(value, self[cause].operands[i], event)
            elif cause and event.is_sum and not self._find(value, self._first_names):
                name = Name(next(self._steps), value, "a sum of terms that are not shown")
            else:
                name = self._operand(value, event)
            yield self._use(name, value, event)

    def _result(self, position: int, event: Event, operands: list[Name | None]) -> Name:
        value, cause, followed = event.results[position], event.cause, event.followed
        candidates: list[Name | None] = []
        if cause is None and (
            variable := self._variables.get((followed.function, identity(value)))
        ):
            candidates.append(self._variable(variable, value, followed))
        is_alike = cause and cause.op == event.op and cause.relation != "rule"
        if cause and is_alike and len(cause.results) == len(event.results):
            then, now = self[cause], [x and x.text for x in operands]
            # The same line, as the next level or a replay sees it.
            if name := then.results[position]:
                is_repeated = [x and x.text for x in then.operands] == now
                is_staged = not all(map(self.replays.is_known, (value, name.value)))
                is_equal = self.replays.are_equal(name.value, value)
                if self.replays.are_same(name.value, value) or (
                    is_repeated and (is_equal or (is_staged and not event.is_call))
                ):
                    candidates.append(name)
                    name.value = name.value if self.replays.is_known(name.value) else value
        candidates.append(self._find(value, self._first_names))
        if name := next((x for x in candidates if x and x not in operands), None):
            return name
        if cause:
            return self._step(value, event)
        which = f"result {position + 1}" if len(event.results) > 1 else "the result"
        return Name(next(self._results), value, f"{which} of {event.op} in {followed.expression}")

    def _name_operator(self, event: Event) -> EventNames:
        names = EventNames([*self._name_operands(event)])
        for i, value in enumerate(event.results):
            names.results.append(self._use(self._result(i, event, names.operands), value, event))
        names.kept = [self._operand(x, event) for x in event.kept or () if x is not None]
        if event.level.mode == "forward":
            for i in event.own:
                if (name := names.operands[i]) and type(x := event.operands[i]) is ForwardTracer:
                    self._use(self._derivative("d", event, name, x.tangent), x.tangent, event)
            for y, name in zip(event.results, names.results, strict=True):
                if name and event.owns(y) and type(y) is ForwardTracer:
                    tangent = self._derivative("d", event, name, y.tangent)
                    names.derivatives.append((tangent, self._computed(y.tangent, event)))
        return names

    def _computed(self, value: Value, event: Event) -> Name:
        """The name of a tangent or a term that a rule gives, which is never just a number."""
        found = self._find(value, self._scopes[event], self._first_names)
        return found or self._step(value, event)

    def _name_rule(self, event: Event) -> EventNames:
        assert event.cause is not None
        taped, names = self[event.cause], EventNames([])
        for cotangent, y in zip(event.operands, taped.results, strict=False):
            name = (
                None if cotangent is None or not y else self._derivative("∂", event, y, cotangent)
            )
            names.operands.append(name and self._use(name, cotangent, event))
        self._adjoints[event] = {
            at: self._derivative("∂", event, x, total)
            for at, (i, total) in event.adjoints.items()
            if (x := taped.operands[i]) and event.results[at] is not None
        }
        for term in event.results:
            if term is not None and self._producers.get(self.replays.key(term)) is event:
                self._computed(term, event)
        return names

    def _explain_sum(self, total: EventNames, rule: EventNames) -> None:
        for adjoint, term in rule.derivatives:
            for name in filter(None, total.results if term is total.operands[-1] else ()):
                if name.meaning.startswith(_STEP):
                    name.meaning, name.of = f"a sum of terms of {adjoint.text}", adjoint

    def _name_terms(self, event: Event) -> None:
        names, adjoints = self[event], self._adjoints[event]
        names.results = [x if x is None else self._computed(x, event) for x in event.results]
        names.derivatives = [(adjoints[i], x) for i in sorted(adjoints) if (x := names.results[i])]
        for adjoint, term in names.derivatives:
            if term.meaning.startswith(_STEP):
                term.meaning, term.of = f"a term of {adjoint.text}", adjoint

"""Copies of functions in which some captured arrays are traced, and how to find those arrays later.

Only the objects on the way to those arrays are copied, and the copies are called *twins*. A plan
that was traced on them holds while the guards on the twins do, and while the user's own objects
still look like the twins in every part that is read. A `Template` checks that.
"""

from __future__ import annotations

import types
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from workbench.core.source import is_users_file
from workbench.core.values import Spec, Value
from workbench.guards.bytecode import Uses, uses_of
from workbench.guards.captures import Captures
from workbench.guards.introspection import is_generated, variable_key
from workbench.guards.kinds import ATOMS, UNBOUND, Guard, same
from workbench.guards.parts import SHARED, Label, Parts, Scopes
from workbench.guards.reads import Implicit
from workbench.guards.survey import Form, Item, form_of, watched_parts
from workbench.numpy._traced import Traced

#: With these a function could tell a twin from its original, or a traced array from a plain one.
_INSPECTING = ("type", "id", "hash", "globals", "eval", "exec")


class CannotLift(Exception):
    """The function might compute something else if these arrays were traced. It says why."""


class _Step(NamedTuple):
    """What a `Template` expects of one object."""

    place: int
    name: str
    kind: type
    parts: Parts
    labels: Sequence[Label]
    #: The position and the value of each part that must stay the same.
    fixed: list[tuple[int, Any]]
    #: The position of each other part, its place, and whether an earlier step has found it.
    children: list[tuple[int, int, bool]]


class Template:
    """Finds the arrays that now stand where the traced ones stood."""

    def __init__(self, items: Sequence[Item], steps: list[_Step], tests_identity: bool) -> None:
        # The first step that finds an item overwrites its place, so only the roots are kept.
        found = {place for step in steps for _, place, is_known in step.children if not is_known}
        self._start = [None if i in found else item.thing for i, item in enumerate(items)]
        self._steps = steps
        self.roots = [x.thing for i, x in enumerate(items) if x.parts and i not in found]
        self._leaves = [i for i, item in enumerate(items) if not item.parts]
        self._implicit = [i for i in self._leaves if issubclass(type(items[i].thing), Implicit)]
        self._forms = [form_of(items[i].value) for i in self._leaves]
        #: The places of the objects that must not come to be one and the same.
        self._distinct = [
            i for i, x in enumerate(items) if tests_identity and not isinstance(x.thing, ATOMS)
        ]
        self.names = [items[i].name for i in self._leaves]

    def objects(self) -> list[Any] | str:
        """All the objects that it passes, or else what has changed."""
        found: list[Any] = self._start.copy()
        for place, name, kind, parts, labels, fixed, children in self._steps:
            thing = found[place]
            if type(thing) is not kind or parts.labels(thing) != labels:
                return f"the structure of `{name}` changed"
            values = parts.values(thing)
            for position, value in fixed:
                if values[position] is not value and not same(value, values[position]):
                    return f"`{parts.name(name, labels[position])}` was rebound"
            for position, child, is_known in children:
                if not is_known:
                    found[child] = values[position]
                elif found[child] is not values[position]:
                    return f"`{parts.name(name, labels[position])}` is no longer shared"
        for place in self._implicit:
            found[place] = found[place]._as_operand()
        if self._distinct and len({id(found[i]) for i in self._distinct}) < len(self._distinct):
            return "two objects that it captures became one"
        return found

    def leaves(self) -> list[Any] | str:
        """The arrays, or else what has changed."""
        if isinstance(found := self.objects(), str):
            return found
        leaves = list(map(found.__getitem__, self._leaves))
        if (forms := list(map(form_of, leaves))) == self._forms:
            return leaves
        changed = next(i for i, form in enumerate(forms) if form != self._forms[i])
        return f"`{self.names[changed]}` changed its shape or type"


def _uses_in(captures: Captures) -> list[Uses]:
    """Those of the functions that the user wrote, which a dataclass's own methods are not."""
    functions = (x for x in captures.covered.values() if type(x) is types.FunctionType)
    written = (x for x in functions if not is_generated(x))
    return [uses_of(x) for x in written if is_users_file(x.__code__.co_filename)]


def _with_owners(chosen: Collection[Item]) -> set[Item]:
    found, pending = set(chosen), list(chosen)
    while pending:
        new = set(pending.pop().owners) - found
        found |= new
        pending += new
    return found


def _parts(item: Item, thing: Any) -> dict[Label, Any]:
    """The parts of an item's object, or of its twin."""
    assert item.parts is not None
    return dict(zip(item.parts.labels(thing), item.parts.values(thing), strict=True))


def _box(leaf: Any) -> Traced:
    """A traced array like `leaf`. It gets its tracer when a trace begins."""
    form = Form(*form_of(leaf) or ())
    box = Traced(Spec(form.shape, form.dtype), form.weak)
    box.is_scalar, box.was_int = form.is_scalar, form.was_int
    return box


class Twins:
    """Copies the `chosen` among the `items` of a survey, and all that leads to them."""

    def __init__(self, items: Sequence[Item], chosen: Collection[Item]) -> None:
        included = _with_owners(chosen)
        self._items = [item for item in items if item in included]
        self._children = {
            item: {label: x for label, x in item.children.items() if x in included}
            for item in self._items
            if item.parts
        }
        self.leaves = [item for item in self._items if not item.parts]
        self._twins: dict[Item, Any] = {item: _box(item.value) for item in self.leaves}
        self.boxes: list[Traced] = list(self._twins.values())
        self._bound = {
            id(x.thing): self._twins[x] for x in self.leaves if issubclass(type(x.thing), Implicit)
        }
        #: The ids of what needs no guard.
        self.skipped = {*map(id, self.boxes), *self._bound}
        self._tracers: Sequence[Value] = ()

        # Mutable objects come first and are filled last, since they may refer to each other.
        scopes: Scopes = {}
        mutable = [(x, x.parts) for x in self._items if x.parts and x.parts.is_mutable]
        for item, parts in mutable:
            self._twins[item] = parts.copy(item.thing, self._children[item], scopes)
        for item, parts in mutable:
            for label, child in self._children[item].items():
                parts.put(self._twins[item], label, self._twin(child))
        self._by_id = {id(item.thing): self._twin(item) for item in self._children}
        self._as_made = {item: _parts(item, self._twins[item]) for item in self._children}
        #: Equal for twins of the same roots, whose leaves have the same places and forms.
        self.layout = [
            (x.paths[0], id(x.thing) if len(x.paths[0]) == 1 else None, form_of(x.value))
            for x in self._items
        ]

    def _twin(self, item: Item) -> Any:
        if item not in self._twins:
            assert item.parts is not None
            thing, children = item.thing, self._children[item]
            pairs = _parts(item, thing).items()
            values = [self._twin(children[label]) if label in children else x for label, x in pairs]
            self._twins[item] = item.parts.build(thing, values)
        return self._twins[item]

    def of(self, thing: Any) -> Any:
        """The twin of an object, or the object itself if it has none."""
        return self._by_id.get(id(thing), thing)

    def are_reached(self, captures: Captures) -> bool:
        """Whether that search has found a twin."""
        return not captures.covered.keys().isdisjoint(map(id, self._by_id.values()))

    def are_bound(self, captures: Captures) -> bool:
        """Whether that search has found an `Implicit` that is lifted."""
        return not captures.covered.keys().isdisjoint(self._bound)

    def start(self, tracers: Sequence[Value]) -> dict[int, Traced]:
        """Give each leaf its tracer. Return what each `Implicit` must be bound to, by its id."""
        self._tracers = tracers
        for box, tracer in zip(self.boxes, tracers, strict=True):
            box.substitute({id(box.value): tracer})
        return self._bound

    def check(self, captures: Captures) -> None:
        """Raise if the twins, which have these `captures`, might not act as their originals."""
        for item in self._items:
            if id(item.thing) in captures.covered and id(item.thing) not in self._bound:
                raise CannotLift(f"`{item.name}` is also reached by a way that cannot be copied")
        for uses in _uses_in(captures):
            names = uses.loaded["global"]
            if uses.catches or "suppress" in (*names, *uses.loaded["attribute"]):
                raise CannotLift("the function catches exceptions")
            for name in _INSPECTING:
                if any(use.is_read for use in names.get(name, ())):
                    raise CannotLift(f"the function calls `{name}`")

    def finish(self, captures: Captures) -> None:
        """Pass on to the originals what the function has assigned to, such as a count of its calls.

        If there is anything that they should not get, raise and pass on nothing.
        """
        for item, box, tracer in zip(self.leaves, self.boxes, self._tracers, strict=True):
            if box.value is not tracer:
                raise CannotLift(f"the function writes into `{item.name}`")
        assignments = []
        for item, children in self._children.items():
            parts, twin = item.parts, self._twins[item]
            assert parts is not None
            old, new, live = self._as_made[item], _parts(item, twin), _parts(item, item.thing)
            is_resized = isinstance(parts.labels(twin), range) and len(new) != len(old)
            is_allowed = not is_resized and old.keys() <= new.keys()
            for label, value in new.items():
                was = old.get(label, UNBOUND)
                if label in SHARED or value is was or value is live.get(label, UNBOUND):
                    continue
                # A traced value is allowed where an earlier trace has left one too.
                is_allowed &= issubclass(type(value), ATOMS) or type(value) is type(was) is Traced
                is_allowed &= label not in children
                if type(twin) is types.FunctionType and label[0] == "global":
                    guard = captures.guards.get(variable_key(item.thing, *label))
                    is_allowed &= not (guard and guard.is_read)  # by a function that is no twin
                assignments.append((parts, item.thing, label, value))
            if not is_allowed:
                raise CannotLift(f"the function changes `{item.name}`")
        for parts, thing, label, value in assignments:
            parts.put(thing, label, value)

    def template(
        self, captures: Captures, roots: Collection[Any], logs: Collection[Guard]
    ) -> Template:
        """`captures` are those of the twins of `roots`. The guards in `logs` do not count."""
        places = {item: place for place, item in enumerate(self._items)}
        root_ids = set(map(id, roots))
        known = {item for item in self._children if id(item.thing) in root_ids}
        steps = []
        for item, children in self._children.items():
            parts, thing = item.parts, item.thing
            assert parts is not None
            labels, values = parts.labels(thing), _parts(item, thing)
            positions = {label: position for position, label in enumerate(labels)}
            fixed = [
                (positions[label], values[label])
                for label, _, guard in watched_parts(self._twins[item], parts, captures)
                if label not in children and guard not in logs
            ]
            links = []
            for label, child in children.items():
                links.append((positions[label], places[child], child in known))
                known.add(child)
            steps.append(_Step(places[item], item.name, type(thing), parts, labels, fixed, links))
        return Template(self._items, steps, any(x.tests_identity for x in _uses_in(captures)))

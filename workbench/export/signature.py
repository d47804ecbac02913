"""Writes how the function takes its trees of arguments apart, and puts its result together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optree

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Const, Opaque, Tree, flatten, is_record_class
from workbench.export import stand_ins
from workbench.export.definitions import Definitions, NotWritable, literal
from workbench.export.names import identifier, is_plain_name
from workbench.numpy._operand_types import is_sparse
from workbench.numpy._sparse import TracedSparse
from workbench.transforms.flat_tree import FlatTree, is_array

_WIDTH = 80


class Place(NamedTuple):
    """A node or a leaf among the arguments."""

    #: Which argument, and the texts before and after that argument's name which lead here.
    position: int
    before: str
    after: str
    value: Any
    is_operand: bool

    def text(self, parameters: Sequence[str]) -> str:
        return self.before + parameters[self.position] + self.after


def _children(node: Any) -> tuple[list[Any], Any] | None:
    children, structure = flatten(node, lambda x: x is not node, exact=True)
    return None if structure.is_leaf() else (children, structure)


def _refusal(what: str, thing: Any, fix: str) -> ArgumentTypeError:
    kind = "sparse matrix" if type(thing) is TracedSparse else type(thing).__name__
    return ArgumentTypeError(f"to_source cannot write {what}, a {kind}.", fix)


def _key(key: Any) -> str:
    try:
        return literal(key)
    except NotWritable:
        raise _refusal("a key of a dict", key, "Use strings, numbers or tuples of those.") from None


def _step(node: Any, name: Any, child: Any) -> tuple[str, str]:
    """The texts before and after that of a node, which give its child."""
    if type(name) is str and not isinstance(node, Mapping):
        if getattr(node, name, node) is child:
            return ("", f".{name}") if is_plain_name(name) else ("getattr(", f", {name!r})")
    elif isinstance(node, Mapping | Sequence) and node[name] is child:
        return "", f"[{_key(name)}]"
    raise _refusal("an argument", node, "Pass its arrays in a dict, list or dataclass.")


def places(args: Sequence[Any], definitions: Definitions) -> list[Place]:
    """All nodes and leaves. The operands among them are in the order of the graph's inputs."""

    def walk(place: Place, is_const: bool) -> Iterator[Place]:
        position, before, after, node, _ = place
        if is_sparse(type(node)):
            raise _refusal("an argument", node, "Let the function capture it, or pass its numbers.")
        if type(node) is Const:  # The caller may leave the wrapper out.
            unwrap = f"{definitions.refer(stand_ins.unwrapped)}({before}", f"{after})"
            yield from walk(Place(position, *unwrap, node.value, False), True)
            return
        if (opened := _children(node)) is None:
            is_fixed = is_const and isinstance(node, int | float | np.generic)
            yield place._replace(is_operand=is_array(node) and not is_fixed)
            return
        yield place
        names = getattr(node, "_fields", None) or opened[1].entries()
        for name, child in zip(names, opened[0], strict=True):
            start, end = _step(node, name, child)
            yield from walk(Place(position, start + before, after + end, child, False), is_const)

    return [x for i, arg in enumerate(args) for x in walk(Place(i, "", "", arg, False), False)]


class _Slot(str):
    """The expression for an array of the result."""

    __slots__ = ()


class Results:
    """Writes a result's tree. Of the user's classes it can make those that an argument has."""

    def __init__(self, classes: Mapping[type, str], definitions: Definitions) -> None:
        self._classes, self._definitions = classes, definitions
        #: The classes that come back as something else, and as what.
        self.replaced: dict[str, str] = {}

    def text(self, result: FlatTree, values: Sequence[str]) -> str:
        leaves = list(result.leaves)
        for place, value in zip(result.places, values, strict=True):
            leaves[place] = _Slot(value)
        return self._tree(result.structure, iter(leaves))

    def _tree(self, structure: Any, leaves: Iterator[Any]) -> str:
        if structure.is_leaf():
            return self._leaf(next(leaves))
        kind, entries = structure.type, structure.entries()
        if kind is TracedSparse:
            fix = "Return its .data or its .toarray()."
            raise ArgumentTypeError("to_source cannot write a sparse matrix as a result.", fix)
        parts = [self._tree(child, leaves) for child in structure.children()]
        given, is_named = self._classes.get(kind), any(type(x) is not int for x in entries)
        plain: type
        if issubclass(kind, dict) or is_named:
            pairs = zip(entries, parts, strict=True)
            plain, text = dict, _joined("{}", [f"{_key(key)}: {part}" for key, part in pairs])
        elif issubclass(kind, tuple):
            plain, text = tuple, _joined("()", parts)
        else:
            plain, text = list, _joined("[]", parts)
        if kind is plain:
            return text
        if given and optree.is_namedtuple_class(kind):
            return f"type({given})._make({text})"
        if given and plain is dict and (is_record_class(kind) or issubclass(kind, Opaque)):
            return f"{self._definitions.refer(stand_ins.instance)}(type({given}), {text})"
        self.replaced[identifier(kind.__name__)] = plain.__name__
        return text

    def _leaf(self, leaf: Tree) -> str:
        try:
            return str(leaf) if type(leaf) is _Slot else literal(leaf)
        except NotWritable:
            fix = "Return arrays, numbers and strings, in any tree."
            raise _refusal("a part of the result", leaf, fix) from None


def _joined(brackets: str, parts: Sequence[str]) -> str:
    line = ", ".join(parts) + "," * (brackets == "()" and len(parts) == 1)
    if len(line) > _WIDTH or "\n" in line:
        line = "".join(f"\n{part}," for part in parts).replace("\n", "\n    ") + "\n"
    return brackets[0] + line + brackets[1]

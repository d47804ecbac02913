"""Finds the attributes that a dataclass's constructor computes from its other fields.

Such an attribute is a leaf of its own, so a derivative in it would never reach the fields that it
came from. The constructor is read and not run, since it may draw random numbers or check its input.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from workbench.core.errors import ArgumentTypeError, WorkbenchError
from workbench.core.trees import Structure, Tree, flatten_with_types
from workbench.core.values import Value, is_inexact
from workbench.guards.bytecode import uses_of
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Traced
from workbench.numpy._unusable import Unusable
from workbench.transforms.flat_tree import FlatTree, is_differentiable

#: Attributes and functions whose results have no derivative in their argument.
_NO_DERIVATIVE = frozenset([
    "shape", "ndim", "size", "dtype", "len", "range", "int", "bool", "str", "type", "isinstance",
    "zeros", "ones", "empty", "eye", "zeros_like", "ones_like", "empty_like",
])  # fmt: skip
#: As a source, every attribute. As a target, all that are no arguments of the constructor.
_ANY = "*"
#: As a source, a random draw.
_DRAW = "?"
#: The functions that draw, such as ``rng.normal``, ``np.random.randn`` and ``glorot_uniform``.
_DRAWS = re.compile(
    r"(?i)((rng|random|random_?state|generator|\bgen|\brs)_?(\(.*\))?\.(normal|uniform|random|gauss)"
    r"|\brandn?|\brvs|(standard|truncated|multivariate|glorot|kaiming)_(normal|uniform))$"
)


def _name(node: ast.AST) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _is_draw(call: ast.Call) -> bool:
    return bool(_DRAWS.search(ast.unparse(call.func)))


def _sets_attributes(function: Any) -> bool:
    return inspect.isfunction(function) and uses_of(function).sets_attributes


class _Flows:
    """For each name that a constructor assigns, the names that it is computed from.

    The order of statements is ignored, and ``x`` and ``self.x`` are one name.
    """

    def __init__(self, kind: type) -> None:
        self.sources: defaultdict[str, set[str]] = defaultdict(set)
        self._kind, self._read = kind, set[str]()
        self._self = "self"
        for name in ("__init__", "__post_init__"):
            self._read_method(name)
        for name, member in inspect.getmembers_static(kind):
            if isinstance(member, property) and _sets_attributes(member.fget):  # a cache of its own
                self._read_method(name)

    def _read_method(self, name: str) -> None:
        if name in self._read:
            return
        self._read.add(name)
        for base in self._kind.__mro__:
            member = vars(base).get(name)
            function: Any = getattr(member, "fget", None) or getattr(member, "func", member)
            code = getattr(function, "__code__", None)
            if code is None or "__create_fn__" in code.co_qualname:  # as dataclasses writes it
                continue
            try:
                tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
            except (OSError, SyntaxError):
                self.sources[_ANY].update(code.co_names, code.co_varnames[1:])
                continue
            outer, self._self = self._self, code.co_varnames[0] if code.co_argcount else ""
            for node in ast.walk(tree):
                self._statement(name, node)
            self._self = outer

    def _names(self, node: ast.AST | None) -> Iterator[str]:
        """The names on which the derivative of an expression depends."""
        match node:
            case None | ast.Compare():
                pass
            case ast.Name():
                yield _ANY if node.id == self._self else node.id
            case ast.Attribute(value=ast.Name(id=owner)) if owner == self._self:
                self._read_method(node.attr)
                yield _ANY if node.attr == "__dict__" else node.attr
            case ast.Attribute(attr=name) if name in _NO_DERIVATIVE:
                pass
            case ast.Call() if _name(node.func) in _NO_DERIVATIVE:
                pass
            case _:
                if isinstance(node, ast.Call) and _is_draw(node):
                    yield _DRAW
                for child in ast.iter_child_nodes(node):
                    yield from self._names(child)

    def _assign(self, target: ast.AST, value: ast.AST | None) -> None:
        match target, value:
            case ast.Tuple(elts=targets), ast.Tuple(elts=values) if len(targets) == len(values):
                for pair in zip(targets, values, strict=True):
                    self._assign(*pair)
            case ast.Subscript(value=whole), _:
                self._assign(whole, value)
            case _:
                for name in list(self._names(target)):
                    self.sources[name].update(self._names(value))
                    # After ``self.a = b``, what is computed from b is computed from a.
                    if isinstance(target, ast.Attribute) and isinstance(value, ast.Name):
                        self.sources[value.id] = self.sources[value.id] or {name}

    def _statement(self, method: str, node: ast.AST) -> None:
        match node:
            case ast.Assign():
                for target in node.targets:
                    self._assign(target, node.value)
            case ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr():
                self._assign(node.target, node.value)
            case ast.For():
                self._assign(node.target, node.iter)
            case ast.Return() | ast.Lambda():
                self._assign(ast.Name(method), getattr(node, "value", None) or node)
            case ast.Expr(value=ast.Call(func=function, args=[*_, key, value])) if _name(
                function
            ) in ("setattr", "__setattr__"):
                self._assign(ast.Name(str(getattr(key, "value", _ANY))), value)
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=name)) as call):
                if _name(owner) == self._self:
                    self._read_method(name)
                if name != "__init__":
                    self._assign(owner, ast.Tuple([*call.args, *call.keywords]))  # type: ignore[list-item]
            case ast.Expr(value=ast.Call(args=args)) if self._self in map(_name, args):
                self.sources[_ANY].add(_ANY)


@functools.lru_cache(maxsize=256)
def _flows(kind: type) -> dict[str, set[str]]:
    """What `_Flows` finds, for a dataclass that computes any name from another."""
    flows = _Flows(kind).sources if dataclasses.is_dataclass(kind) else {}
    return {name: sources for name, sources in flows.items() if sources - {name}}


def may_derive(kind: type) -> bool:
    return bool(_flows(kind))


def _origin(kind: Any, name: str, candidates: set[str]) -> str | None:
    """One of `candidates` from which the attribute `name` is computed.

    One that has a random draw of its own, as ``scale * rng.normal()`` has, is a parameter.
    """
    flows, field = _flows(kind), kind.__dataclass_fields__.get(name)
    found, waiting = set[str](), [name] if field and field.init else [name, _ANY]
    while waiting:
        new = flows.get(waiting.pop(), set()) - found
        found |= new
        waiting += new - {_ANY} - candidates
    if _DRAW in found:
        return None
    return min((candidates if _ANY in found else candidates & found) - {name}, default=None)


def _is_count(kind: Any, name: str, value: Value) -> bool:
    """Whether it is an integer that is not declared to be a float, as a layer's size is."""
    declared = str(getattr(kind.__dataclass_fields__.get(name), "type", "int"))
    return not is_inexact(value) and "float" not in declared and "array" not in declared.lower()


def derived_leaves(tree: FlatTree) -> dict[int, Traced]:
    """By position, stand-ins that raise for the leaves that a constructor made from others."""
    if not any(map(may_derive, tree.kinds)):
        return {}
    return _stand_ins(tree.structure, tree.places, tree.values)


def _stand_ins(
    structure: Structure, places: Sequence[int], values: Sequence[Value], fixed: Container[int] = ()
) -> dict[int, Traced]:
    """The leaves at the positions `fixed` are not differentiated."""
    accessors = structure.accessors()
    owners = [
        (place, value, accessors[place][:depth], entry)
        for place, value in zip(places, values, strict=True)
        for depth, entry in enumerate(accessors[place])
        if may_derive(entry.type)
    ]
    differentiated = defaultdict(set)
    for place, value, node, entry in owners:
        if place not in fixed and not _is_count(entry.type, entry.entry, value):
            differentiated[node].add(entry.entry)
    stand_ins = {}
    for place, value, node, entry in owners:
        origin = _origin(entry.type, entry.entry, differentiated[node])
        if origin and not _is_count(entry.type, entry.entry, value):
            refuse = functools.partial(_refusal, entry.type, entry.entry, origin)
            stand_ins[place] = Traced(Unusable(value, refuse))
    return stand_ins


def without_derived(tree: Tree, fixed: Container[int] = ()) -> Tree:
    """A tree that is being differentiated, with `derived_leaves` in their places."""
    leaves, structure, kinds = flatten_with_types(tree)
    if not any(map(may_derive, kinds)):
        return tree
    places = [place for place, leaf in enumerate(leaves) if is_differentiable(leaf)]
    derived = _stand_ins(structure, places, [unbox(leaves[i]) for i in places], fixed)
    return structure.unflatten(map(derived.get, range(len(leaves)), leaves))


def _refusal(kind: type, name: str, origin: str) -> WorkbenchError:
    return ArgumentTypeError(
        f"{kind.__name__} computes `{name}` from `{origin}`, and a derivative "
        f"in `{name}` would not reach `{origin}`.",
        f"Make `{name}` a functools.cached_property, or a property that stores nothing. If it is a "
        "parameter of its own, compute it outside the class and pass it in as an ordinary field.",
    )

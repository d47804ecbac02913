"""Trees: numbers and arrays inside tuples, lists, dicts, named tuples and records.

A *record* is an instance of a dataclass, or of a class that `tree` has marked.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Container, Iterable
from functools import cached_property
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any, TypeAlias, TypeVar

import optree

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.locks import fork_safe_lock

Tree: TypeAlias = Any
Structure: TypeAlias = Any  # optree.PyTreeSpec
_Class = TypeVar("_Class", bound=type)

#: `tree` sets this on the class, so that subclasses inherit it and cloudpickle keeps it.
_MARK = "__workbench_tree__"

# There are two ways to flatten. The default sorts a dict's keys, so that equal dicts give equal
# leaves, and takes a random key for a leaf. The `exact` one, for jit and vmap, keeps the order of
# insertion, which a function can tell, looks inside random keys, and keeps cached properties.
_SORTED, _EXACT = "workbench", "workbench.exact"
_kept_open = optree.dict_insertion_ordered(True, namespace=_EXACT)
_kept_open.__enter__()

_node_types: set[type] = set()
_seen_types: set[type] = set()
_caching_types: set[type] = set()
_registering = fork_safe_lock()


class Const:
    """Marks an argument that is not to be differentiated or batched.

    The function receives the bare value, and its gradient is None. Under `jit`, a number in it
    is fixed at trace time, so that it can serve as a shape or a loop count.

    Examples
    --------
    >>> wb.grad(lambda x, n: x**n, argnums=(0, 1))(2.0, wb.Const(3))
    (np.float64(12.0), None)
    """

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"Const({self.value!r})"


def register_node(
    kind: type,
    split: Callable[[Any], Any],
    join: Callable[[Any, Iterable[Any]], Any],
    *,
    named: bool = True,
    exact_only: bool = False,
    exactly: tuple[Callable[[Any], Any], Callable[[Any, Iterable[Any]], Any]] | None = None,
) -> None:
    """Make a class a branch of trees.

    ``split(node)`` gives ``(children, fixed_data, child_names)``, and ``join(fixed_data,
    children)`` undoes it. The names are attributes of the node, and appear in paths;
    if it is not `named`, they are left out and children go by position. `exactly` is
    another split and join, for the exact flattening.
    """
    with _registering:
        for namespace in (_EXACT,) if exact_only else (_SORTED, _EXACT):
            optree.register_pytree_node(
                kind,
                *(exactly if exactly and namespace == _EXACT else (split, join)),
                path_entry_type=optree.GetAttrEntry if named else optree.GetItemEntry,
                namespace=namespace,
            )
        _node_types.add(kind)
        _seen_types.add(kind)


class Opaque:
    """The base of leaves that hold arrays which are never differentiated, such as random keys."""

    __slots__ = ()


class TupleLike(tuple):
    """The base of our tuples that, as branches of trees, match plain ones."""

    __slots__ = ()


def _with_plain_tuples(tree: Tree) -> Tree:
    leaves, structure = flatten(tree, lambda node: isinstance(node, TupleLike))
    return structure.unflatten(
        _with_plain_tuples(tuple(x)) if isinstance(x, TupleLike) else x for x in leaves
    )


def tree(kind: _Class) -> _Class:
    """Make the instances of a class, and of its subclasses, trees of their attributes.

    A gradient is then an instance too. New instances are made without ``__init__``, so each
    attribute is a parameter of its own, even one that ``__init__`` computed from another.

    Examples
    --------
    >>> @wb.tree
    ... class Line:
    ...     def __init__(self, slope):
    ...         self.slope, self.offset = slope, 0.0
    ...
    ...     def at(self, x):
    ...         return self.slope * x + self.offset
    >>> vars(wb.grad(Line.at)(Line(2.0), 3.0))
    {'slope': np.float64(3.0), 'offset': np.float64(1.0)}
    """
    if not isinstance(kind, type):
        raise ArgumentTypeError(
            f"wb.tree takes a class, but got a {type(kind).__name__}.",
            "Write @wb.tree on the line above `class`.",
        )
    if kind in _node_types or is_record_class(kind) or optree.is_namedtuple_class(kind):
        return kind
    if base := _built_in_base(kind):
        raise ArgumentTypeError(
            f"{kind.__name__} is a {base.__name__}, which holds more than its attributes.",
            f"Write a plain class that has the {base.__name__} as an attribute.",
        )
    setattr(kind, _MARK, True)
    with _registering:  # It may have been met as a leaf.
        _seen_types.difference_update(
            [seen for seen in _seen_types - _node_types if kind in seen.__mro__]
        )
    return kind


def _built_in_base(kind: type) -> type | None:
    """A base that keeps data outside the attributes, such as `dict`."""
    bases = kind.__mro__[:-1]
    own = (base for base in bases if type(vars(base).get("__new__")) is BuiltinFunctionType)
    return enum.Enum if enum.Enum in bases else next(own, None)


def is_record_class(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or (hasattr(kind, _MARK) and not _built_in_base(kind))


def is_mutable_record(thing: Any) -> bool:
    options = getattr(type(thing), "__dataclass_params__", None)
    return is_record_class(type(thing)) and not (options and options.frozen)


class _SortedNames(tuple):
    """Attributes' names. They equal the same names in another `order` of assignment."""

    order: tuple[str, ...]


def _members(kind: type, member_type: type) -> dict[str, Any]:
    members = {name: member for base in kind.__mro__[::-1] for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if isinstance(member, member_type)}


def _register_marked(kind: type, caches: Container[str]) -> None:
    # These go past properties, __getattr__ and __setattr__, to where the values are stored.
    slots = _members(kind, MemberDescriptorType)

    def stored(node: Any) -> dict[str, Any]:
        found = {}
        for name, slot in slots.items():
            with contextlib.suppress(AttributeError):
                found[name] = slot.__get__(node)
        return found | (vars(node) if kind.__dictoffset__ else {})

    def split(node: Any) -> tuple[list[Any], Any, Any]:
        found = stored(node)
        return list(found.values()), tuple(found), tuple(found)

    def join(names: Iterable[str], children: Iterable[Any]) -> Any:
        node: Any = object.__new__(kind)
        for name, child in zip(names, children, strict=True):
            if name in slots:
                slots[name].__set__(node, child)
            else:
                vars(node)[name] = child
        return node

    def split_sorted(node: Any) -> tuple[list[Any], Any, Any]:
        found = {name: child for name, child in stored(node).items() if name not in caches}
        names = _SortedNames(sorted(found))
        names.order = tuple(found)
        return [found[name] for name in names], names, tuple(names)

    def join_sorted(names: _SortedNames, children: Iterable[Any]) -> Any:
        return join(names.order, map(dict(zip(names, children, strict=True)).get, names.order))

    register_node(kind, split_sorted, join_sorted, exactly=(split, join))


def _register_dataclass(kind: type, caches: Container[str]) -> None:
    fields = [field.name for field in dataclasses.fields(kind)]
    slots = _members(kind, MemberDescriptorType)

    def split(node: Any, skipped: Container[str] = ()) -> tuple[list[Any], Any, Any]:
        # Attributes that __post_init__ added are children too.
        every = dict.fromkeys([*fields, *slots, *getattr(node, "__dict__", ())])
        names = tuple(name for name in every if name not in skipped and hasattr(node, name))
        return [getattr(node, name) for name in names], names, names

    def join(names: tuple[str, ...], children: Iterable[Any]) -> Any:
        # Not through __init__, whose checks and conversions are not meant for a gradient.
        node: Any = object.__new__(kind)
        for name, child in zip(names, children, strict=True):
            object.__setattr__(node, name, child)
        return node

    register_node(kind, lambda node: split(node, caches), join, exactly=(split, join))


def _register_record(kind: type) -> None:
    # A cached property is computed again from the new leaves, and so passes its derivative on.
    if caches := _members(kind, cached_property):
        _caching_types.add(kind)
    (_register_dataclass if dataclasses.is_dataclass(kind) else _register_marked)(kind, caches)


def without_caches(tree: Tree) -> Tree:
    """The tree without the values that its records' cached properties hold."""
    if not _caching_types or _caching_types.isdisjoint(flatten_with_types(tree)[2]):
        return tree
    leaves, structure = flatten(tree)
    return structure.unflatten(leaves)


def flatten(
    tree: Tree, is_leaf: Callable[[Any], bool] | None = None, *, exact: bool = False
) -> tuple[list[Any], Structure]:
    """The leaves of a tree, None among them, and the structure that puts them back."""
    namespace = _EXACT if exact else _SORTED
    while True:
        known = len(_seen_types)
        try:
            leaves, structure = optree.tree_flatten(
                tree, is_leaf, none_is_leaf=True, namespace=namespace
            )
        except RecursionError as error:
            if "flattening" not in str(error):  # Python's own stack is full.
                raise
            raise ArgumentValueError(
                f"A tree holds itself, or is more than {optree.MAX_RECURSION_DEPTH} levels deep.",
                "Remove the reference that leads back, such as a child's to its parent.",
            ) from None
        if _seen_types.issuperset(map(type, leaves)) and known == len(_seen_types):
            return leaves, structure
        with _registering:  # A record's class becomes a branch when it is first met.
            for kind in set(map(type, leaves)) - _seen_types:
                if is_record_class(kind):
                    _register_record(kind)
                _seen_types.add(kind)


def flatten_with_types(tree: Tree, exact: bool = False) -> tuple[list[Any], Structure, set[type]]:
    """The same as `flatten`, and the classes of all branches and leaves."""
    kinds: set[type] = set()
    note: Any = kinds.add
    return *flatten(tree, lambda node: note(type(node)), exact=exact), kinds


def is_node(thing: Any) -> bool:
    """Whether `thing` is a record, or of a class that `register_node` was given."""
    return type(thing) in _node_types or is_record_class(
        thing if isinstance(thing, type) else type(thing)
    )


def paths(structure: Structure, root: str = "") -> list[str]:
    """Each leaf's place as Python would write it, such as ``ps[0]['weight']``."""
    return [accessor.codify(root) for accessor in structure.accessors()]


def flatten_like(structure: Structure, tree: Tree, what: str, other: str) -> list[Any]:
    """The parts of `tree` at the leaves of `structure`. `what` and `other` name the two."""
    with contextlib.suppress(ValueError):
        return structure.flatten_up_to(tree)
    with contextlib.suppress(ValueError, TypeError):
        # Numbered leaves keep their order, however the second flattening sorts them.
        numbers, plain = flatten(
            _with_plain_tuples(structure.unflatten(range(structure.num_leaves)))
        )
        parts = dict(zip(numbers, plain.flatten_up_to(_with_plain_tuples(tree)), strict=True))
        if parts.keys() == set(range(structure.num_leaves)):
            return [parts[place] for place in range(structure.num_leaves)]
    found = flatten(tree)[1]
    raise ShapeError(
        f"The structure of {what}, {outline(found)}, "
        f"does not match that of {other}, {outline(structure)}.",
        "They hold two classes of one name. If a class was defined again, make its instances again."
        if _outlined(found) == _outlined(structure)
        else "Give both the same containers, lengths and keys.",
    )


def _outlined(structure: Structure) -> str:
    if structure.is_leaf():
        return "*"
    kind, parts = structure.type, list(map(_outlined, structure.children()))
    if getattr(kind, "_outlined_by_name", False):
        return str(kind.__name__)
    names = getattr(kind, "_fields", None) or structure.entries()
    pairs = list(zip(names, parts, strict=True))
    if issubclass(kind, dict):
        text = "{" + ", ".join(f"{key!r}: {part}" for key, part in pairs) + "}"
        return text if kind is dict else f"{kind.__name__}({text})"
    inside = ", ".join(f"{name}={part}" if isinstance(name, str) else part for name, part in pairs)
    if kind is tuple or issubclass(kind, TupleLike):
        return f"({inside}{',' * (len(parts) == 1)})"
    return f"[{inside}]" if kind is list else f"{kind.__name__}({inside})"


def outline(structure: Structure) -> str:
    """A structure in short, with * for each leaf."""
    text = _outlined(structure)
    return text if len(text) <= 120 else text[:117] + "..."


def tree_leaves(tree: Tree) -> list[Any]:
    """List the leaves of a tree. None is no leaf, and a dict goes by its sorted keys.

    Examples
    --------
    >>> wb.tree_leaves({"b": [1, None], "a": (2, 3)})
    [2, 3, 1]
    """
    return [leaf for leaf in flatten(tree)[0] if leaf is not None]


def tree_map(f: Callable[..., Any], tree: Tree, *rest: Tree) -> Tree:
    """Apply `f` to each leaf of `tree`, along with the matching parts of the other trees.

    Where `tree` holds None, so does the result.

    Parameters
    ----------
    f : callable
        Takes one argument from each tree.
    tree : tree
        Numbers and arrays inside tuples, lists, dicts, named tuples, dataclasses and classes
        that `tree` marks.
    *rest : trees
        Of the structure of `tree`.

    Examples
    --------
    >>> wb.tree_map(lambda p, g: p - 0.5 * g, {"w": 1.0, "b": 2.0}, {"w": 1.0, "b": 1.0})
    {'w': 0.5, 'b': 1.5}
    """
    leaves, structure = flatten(tree)
    others = [flatten_like(structure, other, "a later tree", "the first") for other in rest]
    return structure.unflatten(
        None if parts[0] is None else f(*parts) for parts in zip(leaves, *others, strict=True)
    )

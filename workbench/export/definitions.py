"""The definitions that a written module needs besides its function: imports, helpers, constants.

An operator that NumPy and SciPy have no name for gets a copy of its implementation, with all that
this calls. So a new operator needs no work here, and the module computes it just as we do.
"""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import importlib
import inspect
import linecache
from collections.abc import Hashable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.graph import content
from workbench.core.interpreter import OPS, Tracer
from workbench.core.op import Op
from workbench.core.source import is_our_file
from workbench.export import stand_ins
from workbench.export.constants import array_text, dtype_text, number_text, scalar_text
from workbench.export.names import Globals, identifier
from workbench.ops.matrices import FAILURES

_PACKAGES = ("numpy", "scipy")
_BRACKETS: dict[Any, str] = {
    tuple: "({})",
    list: "[{}]",
    set: "{{*[{}]}}",
    frozenset: "frozenset([{}])",
}
_Scope = ast.FunctionDef | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class NotWritable(Exception):
    """No text in NumPy and SciPy gives this object."""

    def __init__(self, value: Any) -> None:
        super().__init__(getattr(value, "__name__", None) or f"a {type(value).__name__}")


def public_name(value: Any) -> tuple[str, str] | None:
    """The module of NumPy or SciPy that has `value`, and its name there."""
    name, home = getattr(value, "__name__", ""), str(getattr(value, "__module__", ""))
    parts = home.split(".") if home.startswith(_PACKAGES) else []
    modules = [".".join(parts[:n]) for n in range(1, len(parts) + 1) if parts[0] in _PACKAGES]
    for module in ["numpy", "scipy.special", *modules] if type(name) is str else ():
        if "._" not in module and vars(importlib.import_module(module)).get(name) is value:
            return module, name
    return None


def implementation(op: Op) -> Any:
    """What computes an operator, without the wrapper that words LAPACK's errors."""
    return op.impl.__wrapped__ if op in FAILURES else op.impl  # type: ignore[attr-defined]


def literal(value: Any) -> str:
    """The text of a number, a string or the like, or of a tuple of those."""
    if value is None or value is ... or type(value) in (bool, str, bytes, range):
        return repr(value)
    if type(value) is np.str_:
        return repr(str(value))
    if isinstance(value, np.number | np.bool_):
        return scalar_text(value)
    if type(value) in (int, float, complex):
        return number_text(value)
    if isinstance(value, np.dtype) and value.kind in "biufc":
        return f"np.dtype({dtype_text(value)})"
    if type(value) is slice:
        return f"slice{literal((value.start, value.stop, value.step))}"
    if type(value) is tuple:
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    raise NotWritable(value)


class Definitions:
    """Gives an expression for an object, and collects what that needs."""

    def __init__(self) -> None:
        self.names = Globals()
        self.imports: set[str] = set()
        #: The attributes that the copied functions read. A class is copied with just those.
        self.attributes = {"__init__", "__call__"}
        self._functions: list[str] = []
        self._classes: dict[Any, dict[str, str]] = {}
        self._constants: list[str] = []
        #: By the id of the object, which is kept alive.
        self._known: dict[int, tuple[Any, str]] = {}
        self._arrays: dict[Hashable, str] = {}
        self._array_names: dict[Hashable, str] = {}

    def name_array(self, array: np.ndarray, name: str) -> None:
        """Say what a constant with these numbers is called."""
        self._array_names.setdefault(_key(array), name)

    def array(self, array: np.ndarray) -> str:
        """The global that holds these numbers."""
        if (key := _key(array)) not in self._arrays:
            if array.ndim == 2 and (flipped := _key(array.T)) != key:
                is_named = flipped in self._array_names and key not in self._array_names
                if is_named or flipped in self._arrays:
                    return f"{self.array(array.T)}.T"
            name = identifier(self._array_names.get(key, "constant"))
            self._arrays[key] = self._constant(name, array_text(array))
        return self._arrays[key]

    def _constant(self, name: str, text: str) -> str:
        name = self.names.take(name)
        self._constants.append(f"{name} = {text}")
        return name

    def module(self, name: str) -> str:
        """The expression for a module of NumPy or SciPy."""
        if name.startswith("numpy"):
            return name.replace("numpy", "np", 1)
        self.imports.add(name)
        return name

    def refer(self, value: Any, name: str = "") -> str:
        """An expression for `value`. If that must be defined, it gets a name like `name`."""
        if id(value) not in self._known:
            self._known[id(value)] = value, self._expression(value, name)
        return self._known[id(value)][1]

    def _expression(self, value: Any, name: str) -> str:
        if callable(value) and isinstance(value, Hashable) and value in stand_ins.STAND_INS:
            return self.refer(stand_ins.STAND_INS[value], name)
        if type(value) is Op:
            return self.refer(implementation(value), value.name)
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] in _PACKAGES:
            return self.module(value.__name__)
        if found := callable(value) and public_name(value):
            return f"{self.module(found[0])}.{found[1]}"
        if callable(value) and vars(builtins).get(own := getattr(value, "__name__", "")) is value:
            return own
        if type(value) is FunctionType and is_our_file(value.__code__.co_filename):
            return self._function(value, name)
        if callable(value) and hasattr(value, "__wrapped__"):  # by a cache, or by np.errstate
            return self.refer(value.__wrapped__, name)
        if isinstance(value, type):
            return self._class(value)
        owner: Any = getattr(value, "__objclass__", None) or getattr(value, "__self__", None)
        if owner is np.ndarray or isinstance(owner, np.ufunc):  # such as np.add.at
            return f"{self.refer(owner)}.{value.__name__}"
        return self._data(value, name)

    def _data(self, value: Any, name: str) -> str:
        if type(value) is np.ndarray:
            self.name_array(value, name or "constant")
            return self.array(value)
        if type(value) is dict:
            text = ", ".join(f"{self.refer(key)}: {self.refer(x)}" for key, x in value.items())
            text = f"{{{text}}}"
        elif type(value) in _BRACKETS:
            comma = "," * (type(value) is tuple and len(value) == 1)
            text = _BRACKETS[type(value)].format(", ".join(map(self.refer, value)) + comma)
        elif _is_ours(kind := type(value)) and isinstance(value, tuple):
            text = f"{self.refer(kind)}({', '.join(map(self.refer, value))})"
        elif _is_ours(kind) and hasattr(value, "__dict__") and not isinstance(value, ModuleType):
            # What a cached property has stored is left out.
            stored = {key: x for key, x in vars(value).items() if not _is_property(kind, key)}
            text = f"{self.refer(stand_ins.instance)}({self.refer(kind)}, {self.refer(stored)})"
            name = name or kind.__name__.lower()
        else:
            return literal(value)
        return self._constant(f"_{identifier(name)}", text) if name and len(text) > 40 else text

    def _function(self, function: FunctionType, name: str) -> str:
        is_nameless = "<" in function.__qualname__ and name
        name = self.names.take(f"_{identifier(name if is_nameless else function.__name__)}")
        self._known[id(function)] = function, name  # It may call itself.
        tree = copy.deepcopy(_syntax(function.__code__))
        if isinstance(tree, ast.Lambda):
            (whole,) = ast.parse("def f(): pass").body
            whole.args, whole.body, tree = tree.args, [ast.Return(tree.body)], whole  # type: ignore[attr-defined]
        tree.name = name
        tree.decorator_list = [x for x in tree.decorator_list if "np.errstate" in ast.unparse(x)]
        # Defaults were evaluated in another scope than the body is.
        arguments, keywords = tree.args, function.__kwdefaults__ or {}
        arguments.defaults = [_code(self.refer(x)) for x in function.__defaults__ or ()]
        arguments.kw_defaults = [
            _code(self.refer(keywords[x.arg])) if x.arg in keywords else None
            for x in arguments.kwonlyargs
        ]
        self._functions.append(ast.unparse(_Linker(function, self).visit(tree)))
        return name

    def _class(self, kind: type) -> str:
        if issubclass(kind, WorkbenchError):
            return self.refer(next(x for x in kind.__mro__ if not issubclass(x, WorkbenchError)))
        if issubclass(kind, Tracer):  # For isinstance. There are none in the module.
            return "()"
        if not _is_ours(kind) or kind.__bases__ not in ((object,), (tuple,)):
            raise NotWritable(kind)
        self._classes[kind] = {}
        return self.names.take(f"_{identifier(kind.__name__)}")

    def _add_members(self, kind: type, members: dict[str, str]) -> None:
        fields = getattr(kind, "_fields", ())
        if fields:
            listed = ", ".join(fields)
            members["__new__"] = f"lambda cls, {listed}: tuple.__new__(cls, ({listed},))"
        for name in sorted(self.attributes & vars(kind).keys() - members.keys()):
            member = vars(kind)[name]
            if name in fields:
                members[name] = f"property(lambda self: self[{fields.index(name)}])"
            elif _is_property(kind, name):
                members[name] = f"property({self.refer(_getter(member))})"
            elif isinstance(member, classmethod | staticmethod):
                members[name] = f"{type(member).__name__}({self.refer(member.__func__)})"
            elif name != "__init__" or is_our_file(member.__code__.co_filename):
                members[name] = self.refer(member)

    def complete(self) -> None:
        """Copy the members of classes that the functions so far may read."""
        count = -1
        while count != (count := len(self._known)):  # A method may need further ones.
            for kind, members in list(self._classes.items()):
                self._add_members(kind, members)

    def texts(self) -> list[str]:
        """All definitions, in an order in which they can run."""
        classes = [
            f"class {self.refer(kind)}{'(tuple)' * issubclass(kind, tuple)}:\n    "
            + ("\n    ".join(f"{name} = {text}" for name, text in members.items()) or "pass")
            for kind, members in self._classes.items()
        ]
        return [*self._functions, *classes, *filter(None, ["\n".join(self._constants)])]


def _key(array: np.ndarray) -> Hashable:
    return array.shape, array.dtype, content(array)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("workbench.")


def _getter(member: Any) -> Any:
    """The function of a property, cached or not."""
    return next(filter(None, (getattr(member, x, None) for x in ("fget", "func"))), None)


def _is_property(kind: type, name: str) -> bool:
    return _getter(vars(kind).get(name)) is not None


def _code(text: str) -> ast.expr:
    """A node that is unparsed as `text`, and that `_Linker` leaves alone."""
    return ast.Name(f"({text})" if text.startswith("-") else text, ast.Del())


@functools.lru_cache(maxsize=64)
def _functions_in(file: str) -> dict[int, list[Any]]:
    """The functions of a file, by their first line."""
    found: dict[int, list[Any]] = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def _syntax(code: CodeType) -> Any:
    """The definition of a function. Of the lambdas on one line, it is the one with this code."""
    on_line = _functions_in(code.co_filename).get(code.co_firstlineno, [])
    nodes = [x for x in on_line if getattr(x, "name", "<lambda>") == code.co_name]
    if len(nodes) > 1:
        spans = set(code.co_positions())
        bodies = ((x, x.body) for x in nodes)
        nodes = [
            x
            for x, y in bodies
            if (y.lineno, y.end_lineno, y.col_offset, y.end_col_offset) in spans
        ]
    if not nodes:
        raise NotWritable(code)
    return nodes[0]


def _bound_in(scope: Any) -> set[str]:
    """The local names of a function or a comprehension."""
    names, pending = set(), list(ast.iter_child_nodes(scope))
    for node in pending:
        match node:
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
                names.add(name)
            case ast.FunctionDef(name=name) | ast.ExceptHandler(name=str(name)):
                names.add(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                names.add(name)
        if not isinstance(node, _Scope):
            pending += ast.iter_child_nodes(node)
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):  # `:=` binds outside it.
            names.update(x.target.id for x in ast.walk(node) if isinstance(x, ast.NamedExpr))
    return names


class _Linker(ast.NodeTransformer):
    """Drops a function's annotations, and refers to what it reads from its closure and globals."""

    def __init__(self, function: FunctionType, definitions: Definitions) -> None:
        self._outer = {**function.__globals__, **_closure(function)}
        self._definitions, self._bound = definitions, set[str]()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Global):
            raise NotWritable(node)
        if found := self._resolved(node):
            return _code(found[1] or self._definitions.refer(found[0], _last_name(node)))
        around = self._bound
        match node:
            case ast.AnnAssign(target, _, value):
                node = ast.Assign([target], value, lineno=0) if value else ast.Pass()
            case ast.arg():
                node.annotation = None
            case ast.FunctionDef():
                node.returns = None
            case ast.Attribute(attr=name) if not name.startswith("__"):
                self._definitions.attributes.add(name)
        if isinstance(node, _Scope):
            self._bound = around | _bound_in(node)
        node, self._bound = self.generic_visit(node), around
        return node

    def _resolved(self, node: ast.AST) -> tuple[Any, str] | None:
        """The object outside the function that `node` stands for, and its text if that is known."""
        match node:
            case ast.Name(name, ast.Load()) if name not in self._bound and name in self._outer:
                return self._outer[name], ""
            case ast.Subscript(base, ast.Constant(str(name))) if found := self._resolved(base):
                return (OPS[name], "") if found[0] is OPS else None
            case ast.Attribute(base, name) if found := self._resolved(base):
                owner = found[0]
                if not isinstance(owner, ModuleType | Op):
                    return None
                member = owner if type(owner) is Op and name == "impl" else getattr(owner, name)
                is_public = getattr(owner, "__name__", "").partition(".")[0] in _PACKAGES
                if is_public and not inspect.ismodule(member):
                    return member, f"{self._definitions.refer(owner)}.{name}"
                return member, ""
        return None


def _closure(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def _last_name(node: Any) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")

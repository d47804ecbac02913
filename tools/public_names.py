"""The public interface as plain data: names, signatures and docstrings, area by area.

It is the same on every Python, and with or without JAX, PyTorch and Dask.
"""

import ast
import functools
import importlib.machinery
import inspect
import operator
import re
import sys
from dataclasses import dataclass, field
from typing import NamedTuple
from unittest import mock


class Area(NamedTuple):
    page: str
    title: str
    #: The page of the manual that explains it.
    guide: str
    #: What stands before each name. With no `names`, the area is that module's `__all__`.
    prefix: str
    names: str = ""
    #: The classes of what its calls give. They have no public name, but their members are public.
    results: str = ""


AREAS = [
    Area(
        "transforms",
        "Transforms",
        "transforms.md",
        "wb",
        "grad value_and_grad jacfwd jacrev jvp vjp vmap scan while_loop cond stop_gradient hook "
        "custom_jvp custom_vjp callback elementwise checkpointed Const tree tree_map tree_leaves "
        "ravel config custom_root taylor laplacian",
    ),
    Area("jit", "Compiling", "jit.md", "wb", "jit to_device to_numpy", "compiler.jit.Jitted"),
    Area(
        "derivatives",
        "Derivatives at a point",
        "derivatives.md",
        "wb",
        "gradient withgradient jacobian withjacobian hessian hessian_reverse diaghessian hvp "
        "derivative pushforward_function pullback_function value_and_pushforward_function "
        "value_and_pullback_function Param Params Grads Duplicated eager_update",
        "derivatives.results.ValueAndGrad",
    ),
    Area(
        "sparsity",
        "Sparse derivatives",
        "sparsity.md",
        "wb",
        "sparsity sparse_jacobian sparse_hessian",
    ),
    Area("source", "Derivatives as source", "source.md", "wb", "to_source"),
    Area(
        "backends",
        "Backends",
        "derivatives.md#backends",
        "wb",
        "AutoReverse AutoForward AutoFiniteDiff SecondOrder AutoJax AutoTorch Backend "
        "compare_backends",
        "derivatives.compare.Row",
    ),
    Area(
        "debugging",
        "Debugging",
        "debugging.md",
        "wb",
        "record Tape explain_nan check_grads which WorkbenchError",
        "debugging.rows.Row debugging.rows.Variable debugging.rows.Level core.source.Source "
        "debugging.explain_nan.NanReport debugging.which.Served",
    ),
    Area("random", "Random numbers", "transforms.md#random-numbers", "wb.random"),
    Area("nn", "Layers and losses", "layers.md", "wb.nn"),
    Area("optim", "Optimisers and schedules", "optimisers.md", "wb.optim", "", "optim.slots.Slot"),
    Area(
        "training",
        "Training",
        "training.md",
        "wb",
        "TrainState fit Run runs batches every Callback Validation EarlyStopping compute_gradients "
        "apply_gradients apply_gradients_ single_train_step single_train_step_ adjust adjust_ "
        "train NonFiniteLossError",
        "training.record.RunRecord",
    ),
    Area(
        "checkpoints",
        "Checkpoints",
        "checkpoints.md",
        "wb",
        "save load load_history Checkpoint state load_state_",
    ),
    Area(
        "viz",
        "Views",
        "views.md",
        "wb.viz",
        "",
        "viz._tape.widget.TapeView viz._matrix.widget.MatrixView "
        "viz._matrix.sparse.widget.SparseView viz._nested.widget.NestedView "
        "viz._compiled.widget.CompiledView viz._source.SourceView",
    ),
    Area("dask", "Dask", "dask.md", "wb.dask"),
    Area("extend", "For extensions (provisional)", "extensions.md", "wb.extend"),
]

#: Classes whose instances come from a call, so that their constructors are private.
_MADE_FOR_USERS = {"Run", "Tape", "Grads", "Key", "SweepRun", "WorkbenchError"}
_MADE_FOR_USERS |= {"NonFiniteLossError", "Call", "Graph", "Node", "Op", "Staged"}
_MADE_FOR_USERS |= {"Var", "Foreign", "Target", "Callback", "Rule"}
#: Members that have no underscore only because other modules of the library use them.
_INTERNAL = {
    "Slot": {"replaced", "recipe", "numbers", "after", "is_frozen", "tie"},
    "SecondOrder": {"compile", "device"},
    "Call": {"check_results", "remember_results"},
    "Foreign": {"push", "pull"},
    "Graph": {"derived"},
    "Var": {"of"},
    "Node": {"of"},
}
#: Its own name is also that of a tape's row.
_SHOWN_AS = {"derivatives.compare.Row": "Row of compare_backends"}
_PEERS = ("jax", "torch", "dask", "distributed", "cloudpickle")


@dataclass
class Entry:
    #: As users write it: "wb.nn.Dense", or "Jitted" for a class that has no public name.
    name: str
    #: "function", "class", "result" (a class with no public name), "value", "method", "property".
    kind: str
    doc: str
    #: Each as it stands in a call's signature. None if users do not call it.
    parameters: list[str] | None = None
    members: list["Entry"] = field(default_factory=list)
    #: The public classes whose members it has too.
    bases: list[str] = field(default_factory=list)


class _AbsentPeers:
    """An importer that gives a mock for each library that the extensions need."""

    def find_spec(self, name, path, target=None):
        is_peer = name.partition(".")[0] in _PEERS
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_peer else None

    def create_module(self, spec):
        return mock.MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def _default_text(value):
    if inspect.isfunction(value):
        return value.__name__
    if isinstance(value, type):
        return f"np.{value.__name__}"
    if repr(value).startswith(("<", "MISSING")):  # It stands for an argument that was left out.
        return "..."
    text = repr(value).replace("'", '"').replace("e-0", "e-")
    # A backend's repr has all its options.
    return re.sub(r'compile=False|(, )?device="cpu"', "", text)


def _parameters(function):
    from workbench.derivatives.arguments import MISSING

    texts = []
    for name, each in inspect.signature(function).parameters.items():
        if name == "self" or name.startswith("_"):
            continue
        if each.kind is each.KEYWORD_ONLY and not any(text.startswith("*") for text in texts):
            texts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        # MISSING is a default only so that a call with no point gets an error of ours.
        is_required = each.default is each.empty or each.default is MISSING
        texts.append(stars + name if is_required else f"{name}={_default_text(each.default)}")
    return texts


def _doc(thing):
    """Its own docstring. Python makes one up from the signature of a dataclass or named tuple."""
    doc = inspect.cleandoc(thing.__doc__ or "")
    return "" if doc.startswith(f"{getattr(thing, '__name__', None)}(") else doc


def _comment(module, name):
    """The `#:` comment over a value's assignment, in the module or in one that it imports from."""
    source = inspect.getsource(module)
    if found := re.search(rf"((?:^#: .*\n)*)^{name}\b.* = ", source, re.MULTILINE):
        return found[1].replace("#: ", "").strip()
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return _comment(sys.modules[node.module], name)
    return ""


def _members(cls, public):
    """Its methods and properties, but for those that a public base class explains."""
    ours = [each for each in cls.__mro__ if each.__module__.startswith("workbench")]
    bases = [each for each in ours[1:] if each in public]
    internal = {name for each in ours for name in _INTERNAL.get(each.__name__, ())}
    members = []
    for name in dict.fromkeys(name for each in ours for name in vars(each)):
        member = inspect.getattr_static(cls, name)
        function = getattr(member, "__func__", member)
        if (name.startswith("_") and name != "__call__") or name in internal:
            continue
        if not (inspect.isfunction(function) or isinstance(member, property)):
            continue
        inherited = [inspect.getattr_static(base, name, None) for base in bases]
        if member in inherited or (not _doc(function) and (any(inherited) or name == "__call__")):
            continue
        if isinstance(member, property):
            members.append(Entry(name, "property", _doc(member)))
        elif function.__name__ == name:  # Others are the defaults of attributes.
            members.append(Entry(name, "method", _doc(function), _parameters(getattr(cls, name))))
    return members, [public[base] for base in bases[:1]]


def _entry(name, thing, module, public):
    if isinstance(thing, type):
        is_called = "." in name and thing.__name__ not in _MADE_FOR_USERS
        members, bases = _members(thing, public)
        for member in members:
            member.name = f"{name}.{member.name}"
        is_own = inspect.isfunction(thing.__init__) and not hasattr(thing, "__signature__")
        constructor = thing.__init__ if is_own else thing
        parameters = _parameters(constructor) if is_called else None
        kind = "class" if "." in name else "result"
        return Entry(name, kind, _doc(thing), parameters, members, bases)
    if inspect.isroutine(thing):
        return Entry(name, "function", _doc(thing), _parameters(thing))
    return Entry(name, "value", _comment(module, name.rpartition(".")[2]))


@functools.cache
def read():
    """The entries of each area. Call it in a process of its own: it mocks the peers for good."""
    sys.meta_path.insert(0, _AbsentPeers())
    import workbench as wb

    found = {}
    for area in AREAS:
        module = wb if area.prefix == "wb" else operator.attrgetter(area.prefix[3:])(wb)
        names = area.names.split() or sorted(module.__all__, key=str.lower)
        found[area] = [(f"{area.prefix}.{name}", getattr(module, name), module) for name in names]
        for path in area.results.split():
            home, _, name = f"workbench.{path}".rpartition(".")
            cls = getattr(importlib.import_module(home), name)
            found[area].append((_SHOWN_AS.get(path, name), cls, None))
    every = [each for things in found.values() for each in things]
    public = {thing: name for name, thing, _ in every if isinstance(thing, type)}
    return {area: [_entry(*each, public) for each in things] for area, things in found.items()}

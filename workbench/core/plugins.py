"""Finds extensions by their entry points, and says what to install for one that cannot load."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.core.errors import WorkbenchError, install_hint

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "workbench.extensions"


class ExtensionError(WorkbenchError, ImportError):
    """An extension, or a package that it needs, is not installed, or two claim one name."""


class _Shipped(NamedTuple):
    target: str
    extra: str


#: Our own extensions. A source tree that was never installed has no entry points to name them.
SHIPPED = {
    "AutoJax": _Shipped("workbench_jax:AutoJax", "jax"),
    "AutoTorch": _Shipped("workbench_torch:AutoTorch", "torch"),
    "dask": _Shipped("workbench_dask", "dask"),
}


def _entry_points() -> list[EntryPoint]:
    # Reading the metadata is slow, so it waits until an unknown name is asked for.
    from importlib.metadata import EntryPoint, entry_points

    ours = [EntryPoint(name, each.target, GROUP) for name, each in SHIPPED.items()]
    return ours + [entry for entry in entry_points(group=GROUP) if entry.name not in SHIPPED]


def object_names() -> list[str]:
    """The names that extensions give to objects, as opposed to modules. None is loaded."""
    return sorted({entry.name for entry in _entry_points() if entry.attr})


def _how_to_install(entry: EntryPoint, missing: str) -> str:
    if entry.name in SHIPPED:
        return install_hint(SHIPPED[entry.name].extra)
    if entry.dist is not None and entry.extras:
        return f'Run `pip install "{entry.dist.name}[{",".join(entry.extras)}]"`.'
    return f"Install the package that provides {missing}."


def load(name: str) -> Any:
    """What the entry point `name` refers to."""
    # Tools probe modules for private names all the time.
    entries = [] if name.startswith("_") else [e for e in _entry_points() if e.name == name]
    if not entries:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}", name=name)
    if len(targets := sorted({entry.value for entry in entries})) > 1:
        raise ExtensionError(
            f"Several extensions claim the name wb.{name}: {' and '.join(targets)}.",
            "Import the one that you mean from its own package, or uninstall the others.",
        )
    try:
        return entries[0].load()
    except ModuleNotFoundError as error:
        missing = (error.name or "a package").partition(".")[0]
        raise ExtensionError(
            f"wb.{name} needs {missing}, which is not installed.",
            _how_to_install(entries[0], missing),
        ) from error
    except AttributeError as error:  # As it is, it would say that Workbench has no such name.
        raise ExtensionError(
            f"wb.{name} could not be loaded from {entries[0].value}: {error}.",
            "Correct that extension's entry point, or install another version of it.",
        ) from error

"""Makes a module ``workbench.scipy.x`` for each ``scipy.x``, as it is imported.

The rules for ``scipy.x`` and its submodules are in ``workbench.scipy._x``.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from workbench.scipy._dispatch import drop_in

_PREFIX = "workbench."


def mirror(module: ModuleType, original: ModuleType) -> None:
    """Give `module` the names of SciPy's `original`, each wrapped when it is first read."""

    def attribute(name: str) -> Any:
        if name.startswith("__") and name not in ("__version__", "__all__"):
            raise AttributeError(name)
        member = getattr(original, name)
        if isinstance(member, ModuleType) and _is_public(member.__name__):
            return importlib.import_module(_PREFIX + member.__name__)
        return vars(module).setdefault(name, drop_in(member, original.__name__, name))

    vars(module).update(__getattr__=attribute, __dir__=lambda: dir(original))


def _is_public(name: str) -> bool:
    return name.startswith("scipy.") and "._" not in name


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds and loads those modules, and no others."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        original = name.removeprefix(_PREFIX)
        if name == original or not _is_public(original) or not importlib.util.find_spec(original):
            return None
        spec = ModuleSpec(name, self, origin=__file__, is_package=True)
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        original = importlib.import_module(module.__name__.removeprefix(_PREFIX))
        module.__doc__ = f"The drop-in for `{original.__name__}`."
        rules = f"{__package__}._{original.__name__.split('.')[1]}"
        if importlib.util.find_spec(rules):
            importlib.import_module(rules)
        mirror(module, original)

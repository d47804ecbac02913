"""Views for JupyterLab: widgets that also give a picture and a text, for where no kernel runs."""

from importlib.util import find_spec as _find_spec

from workbench.core import errors as _errors


class _MissingExtraError(_errors.WorkbenchError, ImportError):
    """A package that the views need is not installed."""


if _missing := [name for name in ("anywidget", "ipywidgets", "matplotlib") if not _find_spec(name)]:
    raise _MissingExtraError(
        f"wb.viz needs {', '.join(_missing)}.",
        'Install the lab extra. In a clone of Workbench: pip install ".[lab]"',
    )

_HOMES = {
    "Dashboard": "_dashboard",
    "hessian": "_matrix",
    "jacobian": "_matrix",
    "nested": "_nested",
    "tape": "_tape",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'workbench.viz' has no attribute {name!r}")
    return getattr(import_module(f"workbench.viz.{_HOMES[name]}.widget"), name)

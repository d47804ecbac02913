"""Views for JupyterLab. Each is a widget, with a picture and a text for where no kernel runs."""

from importlib.util import find_spec as _find_spec

from workbench.core import errors as _errors
from workbench.core.boundary import boundary as _boundary


class _MissingExtraError(_errors.WorkbenchError, ImportError):
    """A package that the views need is not installed."""


if _missing := [name for name in ("anywidget", "ipywidgets", "matplotlib") if not _find_spec(name)]:
    raise _MissingExtraError(f"wb.viz needs {', '.join(_missing)}.", _errors.install_hint("lab"))

from workbench.viz._compiled.function import compiled  # noqa: E402
from workbench.viz._dashboard.widget import Dashboard  # noqa: E402
from workbench.viz._matrix.widget import hessian, jacobian  # noqa: E402
from workbench.viz._nested.widget import nested  # noqa: E402
from workbench.viz._source import source  # noqa: E402
from workbench.viz._tape.widget import tape  # noqa: E402

compiled, hessian, jacobian = _boundary(compiled), _boundary(hessian), _boundary(jacobian)
nested, source, tape = _boundary(nested), _boundary(source), _boundary(tape)

__all__ = ["Dashboard", "compiled", "hessian", "jacobian", "nested", "source", "tape"]

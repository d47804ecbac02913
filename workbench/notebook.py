"""What Workbench knows of the IPython shell that it runs in, if there is one."""

from __future__ import annotations

import sys
from typing import Any


def shell() -> Any:
    """The running IPython shell, or None. This does not import IPython."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def cell_name(file: str) -> str | None:
    """The name, such as ``Cell In[3]``, of the cell whose code Python keeps as `file`."""
    running = shell()
    parts = running.compile.format_code_name(file) if running else None
    return " ".join(parts) if parts else None

"""The compiled view as a widget. The page requests a kernel's assembly only when it shows it."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import traitlets
from matplotlib.figure import Figure

from workbench.compiler.report import Report
from workbench.core.errors import WorkbenchError
from workbench.viz._compiled.data import build_scene, listed_kernels, text
from workbench.viz._compiled.figure import draw
from workbench.viz._text import first_lines
from workbench.viz._view import View, script, styles

_MOST_LINES_SENT = 3000


class CompiledView(View):
    """The widget that `wb.viz.compiled` returns."""

    _esm = script("compiled-graph", "compiled")
    _css = styles("compiled")
    #: The position in the list of the kernel that the page shows.
    _chosen = traitlets.Int().tag(sync=True)

    def __init__(self, title: str, report: Report, note: str) -> None:
        self._text, self._kernels = text(title, report), listed_kernels(report)
        self._scene = build_scene(title, report, self._kernels, note)
        weights = [
            (kernel.seconds or 0, len(kernel.steps or kernel.taped))
            for kernel in self._kernels.values()
        ]
        super().__init__(
            _data=asdict(self._scene), _chosen=weights.index(max(weights)) if weights else 0
        )
        self.on_msg(self._reply)

    def _reply(self, _: Any, request: dict[str, Any], buffers: Any) -> None:
        try:
            code = self._kernels[request["number"]].code[request["language"]]().strip()
        except WorkbenchError as error:
            self.send({**request, "code": str(error), "failed": True})
        else:
            self.send({**request, "code": "\n".join(first_lines(code, _MOST_LINES_SENT))})

    def figure(self) -> Figure:
        """Both graphs, the kernels, and the one that the page shows, as a Matplotlib figure.

        Examples
        --------
        >>> figure = wb.viz.compiled(wb.jit(lambda x: x * x), np.ones(100)).figure()
        >>> "t1 = x * x" in [text.get_text() for text in figure.axes[0].texts]
        True
        """
        return draw(self._scene, self._chosen)

    def __repr__(self) -> str:
        return self._text

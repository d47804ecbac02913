"""The compiled view as a widget. The page requests a kernel's assembly only when it shows it."""

from __future__ import annotations

from dataclasses import asdict
from types import MethodType
from typing import Any

import traitlets
from matplotlib.figure import Figure

from workbench.compiler.collector import collecting_seldom
from workbench.compiler.jit import Jitted, jit
from workbench.compiler.report import Report
from workbench.core.errors import WorkbenchError
from workbench.training.run import Run
from workbench.transforms.calling import Function
from workbench.viz._arguments import check_function
from workbench.viz._compiled import runs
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


def compiled(jitted: Function | Run, /, *args: Any, **kwargs: Any) -> CompiledView:
    """Show what `wb.jit` makes of ``jitted(*args, **kwargs)``: graphs, kernels and their times.

    The kernels are those of the fused tier. On the CPU a copy of the plan is compiled and run
    for about 0.2 s, and at least once, to time them. The jitted function is left as it was: a
    trace that the view has to make is not kept. If the function branches, the view lists its
    paths, and shows the plan of the one that these arguments take.

    Parameters
    ----------
    jitted : callable or Run
        What `wb.jit` gave. Any other function is jitted first. For a run of `wb.fit`, the view
        shows its train step.
    *args, **kwargs : trees
        The arguments of the call. With a run, a batch, which by default is the run's first.

    Returns
    -------
    widget
        An ipywidgets widget with ``.figure()`` and ``.save(path)``. It prints as text.

    Examples
    --------
    >>> bell = wb.jit(lambda x: np.exp(-x * x))
    >>> _ = bell(np.ones(100))
    >>> wb.viz.compiled(bell, np.ones(100))
    jit(<lambda>): 3 operators as traced, 3 after the passes, in 1 kernel
    Kernel 1, line 1: negative, multiply, exp
      in registers: t1, t2
      for i in range(100):
          t1 = -x[i]
          t2 = t1 * x[i]
          t3[i] = exp(t2)
    Trace 1: the first call.
    """
    renamed, note = dict[str, str](), ""
    if isinstance(jitted, Run):
        (jitted, args, renamed), note = runs.train_step(jitted, args, kwargs), runs.NOTE
    check_function("compiled", jitted)
    if isinstance(jitted, MethodType) and isinstance(jitted.__func__, Jitted):
        args = (jitted.__self__, *args)
        jitted = jitted.__func__
    jitted = jitted if isinstance(jitted, Jitted) else jit(jitted)
    with collecting_seldom():
        report = Report(jitted, args, kwargs, renamed)
    title = repr(jitted) + f" on {report.device}" * (report.device != "cpu")
    return CompiledView(title, report, note)

"""`wb.viz.compiled`, which finds the plan to show. Importing it loads no code generator."""

from __future__ import annotations

from types import MethodType
from typing import TYPE_CHECKING, Any

from workbench.compiler.collector import collecting_seldom
from workbench.compiler.jit import Jitted, jit
from workbench.training.run import Run
from workbench.transforms.calling import Function
from workbench.viz._arguments import check_function
from workbench.viz._compiled import runs

if TYPE_CHECKING:
    from workbench.viz._compiled.widget import CompiledView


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
    # These load LLVM, which no other view needs.
    from workbench.compiler.report import Report
    from workbench.viz._compiled.widget import CompiledView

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

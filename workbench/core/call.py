"""Calls: operators that hold a whole program and have several results, such as a scan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import Interpreter, Tracer, bind_call
from workbench.core.values import Spec, Values

if TYPE_CHECKING:
    from workbench.core.graph import Graph, Node

#: ``pull(residuals, cotangents)`` gives the cotangents of the wanted operands. None is zero.
Pullback: TypeAlias = Callable[[Values, Values], Values]
#: ``push(name, function, values, extras)`` runs a function under an interpreter that carries a
#: second array beside some values, as forward mode does, and gives the results and their extras.
Pushforward: TypeAlias = Callable[
    [str, Callable[[Values], Values], Values, Values], tuple[Values, Values]
]


def captured_error(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} is, or holds, a custom rule or hook that uses a traced value which is not among "
        "its arguments, so it cannot account for it.",
        "Pass that value as an argument of a custom_vjp, and keep it among the residuals.",
    )


class Call:
    """One use of an operator that holds a whole program and has several results, such as a scan.

    Each interpreter asks it for its own rule.

    Attributes
    ----------
    name : str
    graphs : tuple of Graph
        The programs that it holds.

    Examples
    --------
    >>> graph = wb.extend.stage(lambda x: wb.cond(x > 0, np.sin, np.cos, x), 1.0).graph
    >>> [(call.name, len(call.graphs)) for call in graph.calls()]
    [('cond', 2)]
    """

    name: str
    #: The programs that it holds.
    graphs: tuple[Graph, ...] = ()
    #: Whether its derivatives are true ones, and so have symmetric mixed partials.
    symmetric = True
    #: Whether its pullback does something that is due even if all cotangents are zero.
    has_effect = False

    __call__ = bind_call

    def check_results(self, results: Values, level: Interpreter) -> None:
        """Refuse results that depend on values of `level` or above other than through operands."""
        for result in results:
            if isinstance(result, Tracer) and result.interpreter.level >= level.level:
                raise captured_error(self.name)

    def every_graph(self) -> Iterator[Graph]:
        """The programs that it holds, at any depth."""
        for graph in self.graphs:
            yield graph
            for call in graph.calls():
                yield from call.graphs

    def pin(self, results: Values) -> None:
        """Be told that these are the results at the one point where it will be replayed."""

    def evaluate(self, operands: Values) -> Values:
        """The results, with no regard for derivatives."""
        raise NotImplementedError

    def staged(self, operands: Values) -> tuple[Call, Values]:
        """This call with all its Python turned into graphs, and the tracers that those captured.

        The captured values are further operands of the new call.
        """
        return self, ()

    def infer(self) -> list[Spec]:
        """The shapes and dtypes of a staged call's results."""
        return [Spec(node.shape, node.dtype) for node in self.graphs[0].outputs]

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        """The results and their tangents. None stands for a zero tangent."""
        raise NotImplementedError

    def carrying(
        self, push: Pushforward, values: Values, extras: Values
    ) -> tuple[Values, Values] | None:
        """Like `jvp`, with `push` applied to its programs. None if they are not open to that."""
        return None

    def opened(
        self,
        operands: Values,
        wanted: Callable[[Node], bool],
        apply: Callable[[Call, Values], Values],
    ) -> Values | None:
        """The results, computed so that the `wanted` nodes of its programs run outside any call.

        `apply` applies a call that is not to be opened again. None means that it cannot be done.
        """
        return None

    def vjp(
        self, primals: Values, wanted: Sequence[int]
    ) -> tuple[Values, Sequence[bool], Values, Pullback]:
        """The results, which of them depend on the wanted operands, residuals, and the pullback.

        Every traced value that the pullback needs must be among the residuals.
        """
        raise NotImplementedError

    def batch(
        self, size: int, batched: Sequence[bool], operands: Values
    ) -> tuple[Values, Sequence[bool]]:
        """The results, and which of them have a leading batch axis, as the flagged operands do."""
        raise NotImplementedError

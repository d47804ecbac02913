"""`Call`, the base of operators that hold whole programs, such as `scan` and `cond`.

No interpreter and no compiler pass knows the kinds of call. Each asks the call itself, so a new
kind is one subclass. docs/architecture.md has an example.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from workbench.core.errors import UnsupportedError
from workbench.core.flags import Flags
from workbench.core.graph import Graph
from workbench.core.interpreter import Interpreter, Operator, Tracer, bind_call
from workbench.core.node import Node
from workbench.core.values import Params, Value, Values

#: ``pullback(residuals, cotangents)`` gives the cotangents of the wanted operands. None is zero.
Pullback: TypeAlias = Callable[[Values, Values], Values]
#: ``push(name, function, values, extras)`` runs a function under an interpreter that carries a
#: second array beside some values, as forward mode does. It gives the results and their extras.
Pushforward: TypeAlias = Callable[
    [str, Callable[[Values], Values], Values, Values], tuple[Values, Values]
]


def captured_error(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} is, or holds, a custom rule or hook that uses a traced value which is not among "
        "its arguments, so it cannot account for it.",
        "Pass that value as an argument of a custom_vjp, and keep it among the residuals.",
    )


class Split(NamedTuple):
    """A call that is not pure, as one that records its callbacks' results and one that reads them.

    `replayer` is pure, so a derivative may compute it again. It gives the results of the call.
    """

    recorder: Call
    #: Where the record starts among the recorder's results.
    start: int
    replayer: Call
    #: Where the record goes among the call's operands, to make those of the replayer.
    place: int

    def with_record(self, operands: Sequence[Any], recorded: Sequence[Any]) -> list[Any]:
        return [*operands[: self.place], *recorded[self.start :], *operands[self.place :]]


class Target(Protocol):
    """The control flow that a back end offers to calls. It works on that back end's arrays.

    Examples
    --------
    >>> class Describe:
    ...     def loop(self, body, carry, xs, constants, length, backward):
    ...         return [f"{length} steps from {carry[0]}"]
    >>> double = wb.extend.stage(lambda x: 2 * x, 0.0).graph
    >>> wb.extend.Scan(double, carried=1, sequences=0, length=3).lower(Describe(), ["x"])
    ['3 steps from x']
    """

    def loop(
        self, body: Graph, carry: Values, xs: Values, constants: Values, length: int, backward: bool
    ) -> Values:
        """Run `body` `length` times, on the carry, a row of each of `xs`, and the constants.

        Its first outputs are the next carry. Give the last carry, then its other outputs stacked.
        """

    def while_loop(self, body: Graph, carry: Values, constants: Values) -> Values:
        """Run `body` on the carry and the constants while the first part of the carry is true.

        Its outputs are the next carry. Give the last one.
        """

    def sweeps(self, call: Any, operands: Values) -> Values:
        """Give the results of a `Sweeps`. Its `run` leaves only the loops to the back end."""

    def branch(self, choice: Value, if_true: Graph, if_false: Graph, operands: Values) -> Values:
        """Run one of two graphs."""

    def in_python(self, call: Call, operands: Values) -> Values:
        """Leave compiled code for `call.evaluate`."""


class Call:
    """The base of operators that hold graphs and have several results, such as a scan.

    Make a subclass a dataclass with ``eq=False``. Its fields that are graphs become `graphs`, and
    the others `params`; both are printed and compared. Calling it with operands applies it.

    It needs a `name` and `evaluate`, and then works under `jit`. For forward mode it needs `jvp`,
    for reverse mode `vjp`, and for `vmap` `batch`. To be compiled it needs `inlined` or `lower`.

    Attributes
    ----------
    name : str
    is_self_contained : bool
        Whether its graphs and params say all that it does. Then equal calls share cached work.
    is_custom : bool
        Whether its derivative is a rule of the user's, which need not be the true one.
    has_effect : bool
        Whether its pullback must run even if all cotangents are zero.

    Examples
    --------
    >>> graph = wb.extend.stage(lambda x: wb.cond(x > 0, np.sin, np.cos, x), 1.0).graph
    >>> [(call.name, len(call.graphs)) for call in graph.calls()]
    [('cond', 2)]
    """

    name: str
    is_self_contained = False
    is_custom = False
    has_effect = False
    #: Whether it gives a solver's result, and only its rule says how that depends on the operands.
    is_implicit = False

    __call__ = bind_call

    # What it holds.

    def _fields(self) -> dict[str, Any]:
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        values: dict[str, Any] = {}
        for name in (field.name for field in fields if field.repr):
            value = getattr(self, name)
            if isinstance(value, tuple | list) and Graph in map(type, value):
                values |= {f"{name}[{i}]": graph for i, graph in enumerate(value)}
            else:
                values[name] = value
        return values

    @property
    def named_graphs(self) -> dict[str, Graph]:
        """Its graphs, by the names of their fields."""
        return {name: x for name, x in self._fields().items() if type(x) is Graph}

    @property
    def graphs(self) -> tuple[Graph, ...]:
        """The programs that it holds."""
        return tuple(self.named_graphs.values())

    @property
    def params(self) -> Params:
        """Its other fields, which must be hashable. One with ``repr=False`` is left out."""
        return {name: x for name, x in self._fields().items() if type(x) is not Graph}

    @property
    def structure(self) -> Hashable:
        """Its part of `Graph.structure`: its class, params and graphs, without their constants."""
        kind: Any = type(self)
        return kind, *self.params.items(), *(graph.structure for graph in self.graphs)

    @property
    def key(self) -> Hashable:
        """Its part of `Graph.key`, which does tell constants apart."""
        return tuple(graph.key for graph in self.graphs) if self.is_self_contained else self

    @property
    def is_pure(self) -> bool:
        """False if it calls back into Python, and so must run as often as the program says."""
        return all(graph.is_pure for graph in self.graphs)

    def walk(self) -> Iterator[Node]:
        """The nodes of its graphs, at any depth."""
        for graph in self.graphs:
            yield from graph.walk()

    @property
    def may_not_end(self) -> bool:
        """Whether it is or holds a while loop, which must not run on numbers that are not meant."""
        return any(call.may_not_end for graph in self.graphs for call in graph.calls())

    @property
    def operators(self) -> Collection[Operator]:
        """The operators and calls of those nodes, each once."""
        return {node.op for node in self.walk()}

    # What it computes.

    def evaluate(self, operands: Values) -> Values:
        """The results, with no regard for derivatives."""
        raise NotImplementedError

    def infer(self) -> Values:
        """For each result, anything with its shape and dtype. By default, its first graph's."""
        return self.graphs[0].outputs

    def staged(self, operands: Values) -> tuple[Call, Values]:
        """The call with any Python that it holds turned into graphs, for a node of a graph.

        Also gives the tracers that those graphs captured, which are further operands.
        """
        return self, ()

    def remember_results(self, results: Values) -> None:
        """Note the results that a `Recording` found. Its replay must give the same ones."""

    def check_results(self, results: Values, level: Interpreter) -> None:
        """Refuse results that depend on tracers of `level` other than through the operands."""
        for result in results:
            if isinstance(result, Tracer) and result.interpreter.number >= level.number:
                raise captured_error(self.name)

    # Its rules for the interpreters.

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        """The results and their tangents. None stands for a zero tangent."""
        raise self._lacks("jvp", "forward mode")

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        """The results, which of them depend on the wanted operands, residuals, and the pullback.

        Every traced value that the pullback needs must be among the residuals.
        """
        raise self._lacks("vjp", "reverse mode")

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        """The results, and which of them have a leading batch axis, as the flagged operands do."""
        raise self._lacks("batch", "vmap")

    def split(self) -> Split | None:
        """For a call that is not pure: how to run its callbacks once, and reuse their results."""
        return None

    def _lacks(self, method: str, transform: str) -> UnsupportedError:
        return UnsupportedError(
            f"The call {self.name} has no rule for {transform}.",
            f"Define {type(self).__name__}.{method}.",
        )

    # How it is compiled.

    def inlined(self) -> Graph | None:
        """A graph that may take its place once no derivative is left to take, if there is one."""
        return None

    def lower(self, target: Target, operands: Values) -> Values:
        """Express a call that is not inlined in a back end's loops or `branch`.

        By default the compiled code returns to Python, for `evaluate`.
        """
        return target.in_python(self, operands)

    # Optional, for analyses that look inside it. None means that it stays closed to them.

    def dependents(self, flags: Flags, through: Callable[[Graph, Flags], Flags]) -> Flags | None:
        """Which results depend on the flagged operands. `through` answers that for a graph."""
        graph = self.inlined()
        return None if graph is None else through(graph, flags)

    def known_part(self, unknown: Flags) -> tuple[Call, Flags, Flags] | None:
        """For partial evaluation: a call that gives those results which need no unknown operand.

        Also says which of this call's operands that one takes, and which of its results it gives.
        """
        return None

    def push_through(
        self, push: Pushforward, values: Values, extras: Values
    ) -> tuple[Values, Values] | None:
        """Like `jvp`, with `push` in the place of forward mode.

        It carries into the graphs which elements of a derivative are unused, as those are that
        `np.where` left out. Without it such an element may turn a derivative into NaN.
        """
        return None

    def exposing(
        self,
        is_kink: Callable[[Node], bool],
        operands: Values,
        apply: Callable[[Call, Values], Values],
    ) -> Values | None:
        """The results, computed so that the nodes with a kink, such as `abs`, run outside any call.

        Only then does a second derivative get its correction, if it is taken exactly at the kink.
        A call that just runs a graph can replay that. `apply` applies a call without opening it.
        """
        return None

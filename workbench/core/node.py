"""The parts of a graph: its values, and the nodes that compute them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from workbench.core.config import Settings
from workbench.core.interpreter import Operator
from workbench.core.op import Op
from workbench.core.source import Source
from workbench.core.values import Params, Shape, Value


@dataclass(eq=False, slots=True)
class Var:
    """A value in a graph: an input, a constant, or a result of a node.

    Attributes
    ----------
    shape, dtype
        Those of the value.
    constant : array or None
        Its numbers, if it is a constant.
    name : str
        For an input, the name of the function's argument, if that is known.

    Examples
    --------
    >>> (x,) = wb.extend.stage(lambda x: x * 2, np.ones(3)).graph.inputs
    >>> x.name, x.shape, x.constant
    ('x', (3,), None)
    """

    shape: Shape
    dtype: np.dtype
    constant: Value = None
    name: str = ""

    @classmethod
    def of(cls, constant: Value) -> Var:
        """The variable for a constant."""
        return cls(constant.shape, constant.dtype, constant)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)


@dataclass(eq=False, slots=True)
class Node:
    """One operator in a graph: ``results = op(*operands, **params)``.

    Attributes
    ----------
    op : Op or Call
    operands : tuple of Var
    params : dict
        The keywords of `op`, such as the axes of a sum.
    results : tuple of Var
        An `Op` has one result, and a `Call` any number.
    sources : tuple of Source
        The user's line that made it, or several lines where a pass has merged nodes. A node of a
        derivative has the line of the operator whose rule made it.

    Examples
    --------
    >>> (node,) = wb.extend.stage(lambda x: x * 2, np.ones(3)).graph.nodes
    >>> node.op, node.operands[1].constant, node.results[0].shape
    (multiply, np.float64(2.0), (3,))
    """

    op: Operator
    operands: tuple[Var, ...]
    params: Params
    results: tuple[Var, ...]
    sources: tuple[Source, ...] = ()
    #: The `wb.config` under which it was staged, which its derivative rule will follow.
    settings: Settings | None = None

    @classmethod
    def of(
        cls, op: Op, operands: Iterable[Var], sources: tuple[Source, ...] = (), /, **params: Value
    ) -> Node:
        """The node of an `Op`, with a new variable for its result."""
        operands = tuple(operands)
        return cls(op, operands, params, (Var(*op.infer(*operands, **params)),), sources)

    @property
    def source(self) -> Source | None:
        """The first of the user's lines, if there is one."""
        return self.sources[0] if self.sources else None

    @property
    def is_call(self) -> bool:
        """Whether `op` is a `Call`."""
        return type(self.op) is not Op

    @property
    def is_pure(self) -> bool:
        """Whether it may be dropped, merged, moved or repeated, as all but a callback may."""
        return type(self.op) is Op or self.op.is_pure

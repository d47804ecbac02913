"""What `record` gives: rows and levels as plain data, and their text."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.core.printing import key_text
from workbench.core.source import Source
from workbench.core.values import Params, Spec, describe

_MOST_ROWS_SHOWN, _MOST_OPERANDS_SHOWN = 60, 12


def brief(value: Any) -> str:
    """A value in a few characters: its numbers if they are few, else its dtype and shape."""
    if value is None:
        return ""
    if isinstance(value, Spec) or value.size > 3 or value.ndim > 1:
        return describe(value)
    if value.ndim:
        return f"[{', '.join(map(brief, value))}]"
    if value.dtype.kind == "c":  # As in Python, the parentheses let it stand in a formula.
        return f"({complex(value) + 0j:.4g})" if value.real else f"{brief(value.imag)}j"
    return f"{value + 0:.4g}" if value.dtype.kind == "f" else str(value)


@dataclass(eq=False)
class Level:
    """A transform that ran.

    Attributes
    ----------
    name, function : str
        The transform and the function that it was given.
    mode : str
        "forward", "reverse", "batch" or "stage".
    number : int
        0 for the level of `record` itself, and then in the order that they started.
    source : Source or None
        The user's line that started it.
    children : list of Level
        The transforms that ran inside it.
    """

    name: str
    function: str
    mode: str
    number: int
    source: Source | None = field(repr=False)
    children: list[Level] = field(default_factory=list)

    def walk(self, depth: int = 0) -> Iterator[tuple[int, Level]]:
        """This level and all inside it, each with its depth."""
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)


@dataclass(eq=False, kw_only=True)
class Variable:
    """An argument of a transform, or with `Row` the result of an operator.

    Attributes
    ----------
    name : str
        That of the argument, or one such as "v1". If such a name means something else in your
        code, rows get another letter.
    level : int
        The number of the `Level` that it belongs to.
    value, adjoint, tangent : array or None
        NumPy values, or None where there is none. Under a batch level they have the batch axes
        in front. A staged value has only `.shape` and `.dtype`.
    """

    name: str
    level: int
    value: Any = None
    adjoint: Any = None
    tangent: Any = None


@dataclass(eq=False, kw_only=True, repr=False)
class Row(Variable):
    """One operator, as one level saw it.

    Attributes
    ----------
    op : str
        The operator's name.
    inputs : tuple
        The values of its operands.
    parents : tuple
        For each operand, the `Row` or argument that it came from, or None for a constant.
    source : Source
        The user's line, with `.file`, `.line` and `.text`.
    """

    op: str
    inputs: tuple[Any, ...]
    parents: tuple[Variable | None, ...]
    source: Source | None
    _params: Params
    #: Whether `op` names the library's operator, and not a call or a namesake of the user's.
    _is_builtin: bool
    #: Whether it is a solver's result, whose constant operands mean nothing to a reader.
    _is_implicit: bool = False
    #: Whether it is a comparison, or a loop or other call that holds one.
    _compares: bool = False
    #: What the backward sweep added to the adjoint of each operand, by the operand's position.
    _terms: dict[int, Any] = field(default_factory=dict)
    #: The elements of its result that the backward sweep did not mask.
    _used: Any = np.True_
    #: For a call with several results, the rows of them all. Only one of those has the terms.
    _all_results: Sequence[Row] = ()
    #: The row of a higher level whose rule this operator is part of, and "forward" or "backward".
    _cause: tuple[Row, str] | None = None

    def _formula(self, constant: Callable[[Any], str] = brief) -> str:
        names = [
            constant(value) if parent is None else parent.name
            for parent, value in zip(self.parents, self.inputs, strict=True)
            if parent or not self._is_implicit
        ]
        if len(names) > _MOST_OPERANDS_SHOWN:
            names[2:-1] = ["…"]
        params = dict(self._params)
        if "key" in params:
            names[0] += key_text(params.pop("key"))
        if self.op == "index":
            return names[0]
        if "axes" in params and not self.value.shape:
            params = {}
        options = [f"{name}={value}" for name, value in params.items() if value is not False]
        return f"{self.op}({', '.join(names + options)})"

    def __repr__(self) -> str:
        return f"{self.name} = {self._formula()}"


@dataclass(eq=False, repr=False)
class Tape:
    """What happened in one call, as `record` gives it. It prints as a table.

    Attributes
    ----------
    rows : list of Row
        One for each operator and each level that handled it, in order.
    inputs : list of Variable
        The arguments that each level traced.
    levels : list of Level
        The outermost transforms that ran.
    result : tree
        What the function returned.

    Examples
    --------
    >>> tape = wb.record(lambda x: np.exp(np.sin(x)), 0.0)
    >>> tape.rows
    [v1 = sin(x), v2 = exp(v1)]
    >>> tape.inputs[0].adjoint
    np.float64(1.0)
    """

    rows: list[Row]
    inputs: list[Variable]
    levels: list[Level]
    result: Any

    def _table(self) -> tuple[list[list[str]], str]:
        """The heading and the rows, and what is to stand in the middle for those left out."""

        def cells(each: Variable) -> dict[str, str]:
            source = each.source if isinstance(each, Row) else None
            return {
                "level": str(each.level),
                "step": repr(each) if isinstance(each, Row) else each.name,
                "value": brief(each.value),
                "tangent": brief(each.tangent),
                "adjoint": brief(each.adjoint),
                "source": source.text[:60] if source else "",
            }

        every = [*self.inputs, *self.rows]
        half, left_out = _MOST_ROWS_SHOWN // 2, len(every) - _MOST_ROWS_SHOWN
        table = [cells(each) for each in (every[:half] + every[-half:] if left_out > 0 else every)]
        columns = [
            name
            for name in (table[0] if table else ())
            if any(row[name] not in ("", "0" if name == "level" else "") for row in table)
        ]
        gap = f"... {left_out} more, in .rows ..." if left_out > 0 else ""
        return [columns, *([row[name] for name in columns] for row in table)], gap

    def __repr__(self) -> str:
        table, gap = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        if gap:
            lines.insert(1 + _MOST_ROWS_SHOWN // 2, gap)
        return "\n".join(lines) or "An empty tape"

    def _repr_html_(self) -> str | None:
        """A notebook wraps long lines of text, which would tear the columns apart."""
        (head, *rows), gap = self._table()
        if gap:
            rows.insert(_MOST_ROWS_SHOWN // 2, [gap])

        def line(tag: str, cells: list[str]) -> str:
            start = f'<{tag} style="text-align: left" colspan="{len(head) // len(cells)}">'
            # Inside <code>, dollar signs are not taken for mathematics.
            plain = '<code style="background: none; padding: 0">'
            return "".join(f"{start}{plain}{html.escape(x)}</code></{tag}>" for x in cells)

        if not rows:
            return None
        body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
        return f"<table><thead><tr>{line('th', head)}</tr></thead><tbody>{body}</tbody></table>"

"""Short texts for values and operators, and the form in which equations go to the page."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.printing import key_text
from workbench.debugging.rows import Row, brief
from workbench.viz._text import infix, is_few, shortened

#: A piece of a line: plain text, or a style and a text. The styles "bar" and "dot" make a name
#: that of an adjoint or a tangent; "value", "derivative" and "muted" are colours.
Piece = str | tuple[str, str]
Maths = list[Piece]

#: A larger array shows just its corners. Many short axes need the limit on characters too.
_MOST_NUMBERS, _MOST_CHARACTERS = 36, 1500


def value_text(value: Any) -> str:
    """The numbers if they are few, and else the shape."""
    if is_few(value):
        return brief(value)
    return f"[{'×'.join(map(str, value.shape))}]" if value.ndim > 1 else f"[{value.size} long]"


def _norm_text(value: Any) -> str:
    sizes = np.abs(value.astype(np.promote_types(value.dtype, np.float64), copy=False))
    largest = sizes.max(initial=0.0)  # Scaled by it, the squares cannot overflow.
    norm = largest * np.linalg.norm(sizes / largest) if 0 < largest < math.inf else largest
    return f"{norm:.4g}"


def derivative_text(value: Any) -> str:
    """The numbers if they are few, and else their norm. The shape is shown with the value."""
    return brief(value) if value is None or is_few(value) else f"norm {_norm_text(value)}"


def _ends(size: int) -> list[int]:
    return list(range(size)) if size <= 4 else [0, 1, size - 2, size - 1]


def array_text(value: Any) -> str:
    """The array's numbers, or only those at its corners if it is large."""
    if not value.ndim:
        return str(value)
    shown = value[np.ix_(*map(_ends, value.shape))] if value.size > _MOST_NUMBERS else value
    width = max((len(brief(x)) for x in shown.ravel()[:_MOST_CHARACTERS]), default=0)
    text = np.array2string(
        value,
        max_line_width=54,
        threshold=_MOST_NUMBERS,
        edgeitems=2,
        formatter={"all": lambda x: brief(x).rjust(width)},
    )
    return shortened(text, _MOST_CHARACTERS)


def _infix(row: Row, operands: list[str]) -> str | None:
    if row.op == "assign" and row._is_builtin:
        return f"{operands[0]} with {key_text(row._params['key'])} set to {operands[1]}"
    return None if any(row._params.values()) else infix(row.op, operands)


def formula(row: Row, constant: Callable[[Any], str] = brief) -> str:
    """The row as an assignment. `constant` writes an operand that has no name."""
    pairs = zip(row.parents, row.inputs, strict=True)
    names = [parent.name if parent else constant(value) for parent, value in pairs]
    which = f"[{row._all_results.index(row)}]" if row._all_results else ""
    return f"{row.name} = {_infix(row, names) or row._formula(constant)}{which}"


def with_numbers(row: Row) -> str:
    """The right side of `formula` with numbers for its operands, or "" if that would not help."""
    if len(row.inputs) > 4 or row._is_implicit or row._all_results:
        return ""
    numbers = list(map(value_text, row.inputs))
    return _infix(row, numbers) or ("" if row._params else f"{row.op}({', '.join(numbers)})")

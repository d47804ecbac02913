"""Names the rows of a tape so that no name means something else in the user's code."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from workbench.debugging.rows import Row, Variable

_STRING_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|#.*""")
_NUMBERED = re.compile(r"\b([a-z]_*)([1-9]\d*)\b")


def _is_that_row(prefix: str, number: int, rows: Sequence[Row], code: Sequence[str]) -> bool:
    """Whether the code gives that very name to the row, as a tape that is written by hand does."""
    name = rf"\b{prefix}{number}\b"
    binds = re.compile(rf"{name}.*(?<![=!<>])=(?!=)|\b(def|for|lambda|as)\b.*{name}")
    source = rows[number - 1].source if number <= len(rows) else None
    return (
        source is not None
        and re.match(rf"{name} *=", source.text) is not None
        and all(row.source != source for row in rows[number:])
        and sum(binds.search(line) is not None for line in code) == 1
    )


def name_rows(rows: Sequence[Row], inputs: Iterable[Variable], lines: Iterable[str]) -> None:
    """Name them v1, v2 and so on, or with another letter if an input or a line has such a name."""
    code = [_STRING_OR_COMMENT.sub("", line) for line in lines]
    taken = {found[1] for x in inputs if (found := _NUMBERED.match(x.name))}
    for prefix, number in {found for line in code for found in _NUMBERED.findall(line)}:
        if prefix not in taken and not _is_that_row(prefix, int(number), rows, code):
            taken.add(prefix)
    prefixes = itertools.chain("vtunw", ("v" + "_" * count for count in itertools.count(1)))
    prefix = next(each for each in prefixes if each not in taken)
    for number, row in enumerate(rows, 1):
        row.name = f"{prefix}{number}"

"""Shortens the paths of a tree's leaves, so that they can still be told apart."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

#: One step of a path: a name, an attribute, or a key, which may hold brackets inside quotes.
PATH_STEP = re.compile(r"""(?s)\[(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\]'"])*\]|.[^.\[]*""")
#: A step that is longer than this is cut into words, and a long word into parts.
_LONGEST_STEP = 16
_WORD = re.compile(r"(?s)[\W_]{0,3}[^\W_]{1,10}(?:['\"]\]$)?|.")


def _pieces(path: str) -> list[str]:
    steps = PATH_STEP.findall(path)
    return [x for s in steps for x in (_WORD.findall(s) if len(s) > _LONGEST_STEP else [s])]


def _joined(pieces: Sequence[str], kept: set[int]) -> str:
    runs = groupby(range(len(pieces)), kept.__contains__)
    texts = ((is_kept, "".join(pieces[i] for i in run)) for is_kept, run in runs)
    return "".join(text if is_kept or len(text) == 1 else "…" for is_kept, text in texts)


def short_labels(paths: Iterable[str], most: int) -> dict[str, str]:
    """A label for each path, with no two alike. It has at most `most` characters if that is enough.

    A label keeps both ends of its path, and each piece at which that parts from another path.
    """
    pieces = {path: _pieces(path) for path in paths}
    # A trie. `branches` has the nodes that follow each node, by their piece.
    branches: dict[int, dict[str, int]] = defaultdict(dict)
    routes, count = {}, 0
    for path, own in pieces.items():
        routes[path] = route = [0]
        for piece in own:
            route.append(branches[route[-1]].setdefault(piece, count := count + 1))
    sharing = defaultdict(list)
    for path, own in pieces.items():
        if len(path) <= most:
            sharing[path].append(path)
            continue
        forks = (i for i, node in enumerate(routes[path][:-1]) if len(branches[node]) > 1)
        kept = {0, len(own) - 1, *forks}
        for i in reversed(range(len(own))):
            if len(_joined(own, kept | {i})) > most:
                break
            kept.add(i)
        sharing[_joined(own, kept)].append(path)
    unique = {alike[0]: label for label, alike in sharing.items() if len(alike) == 1}
    return {path: unique.get(path, path) for path in pieces}

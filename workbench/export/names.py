"""Turns the user's text into identifiers and comments, so that none of it can become code."""

from __future__ import annotations

import builtins
import functools
import keyword
import re
import unicodedata
from collections import Counter, defaultdict

_RESERVED = frozenset([*keyword.kwlist, *vars(builtins), "np", "scipy", "function"])
_LONGEST_NAME, _LONGEST_COMMENT = 40, 200
#: A temporary's name is used again, which frees its array, once so many are out of use.
_FREE_TEMPORARIES = 50
TEMPORARY = "t"


@functools.lru_cache(maxsize=1024)
def identifier(text: str) -> str:
    """A name like `text`. It has no leading underscore, since the module's helpers have one."""
    # Python compares names in this normal form.
    letters = (x if f"_{x}".isidentifier() else " " for x in unicodedata.normalize("NFKC", text))
    name = unicodedata.normalize("NFKC", re.sub(" +", "_", "".join(letters).strip()))
    name = name.lstrip("_")[:_LONGEST_NAME]
    name = name if name.isidentifier() else f"x{name}"
    return f"{name}_" if name in _RESERVED else name


def is_plain_name(text: str) -> bool:
    """Whether it can be written as it is, as an attribute or a keyword argument."""
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def one_line(text: str) -> str:
    """`text` for a comment, with escapes for line breaks and all else that does not print."""
    text = text if len(text) <= _LONGEST_COMMENT else f"{text[:_LONGEST_COMMENT]}..."
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text.replace("\t", " "))


class Globals:
    """The names of one module. A global differs from every other name in it."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.locals: set[str] = set()
        self._counts = Counter[str]()

    def take(self, base: str) -> str:
        name = base
        while name in self.names or name in self.locals:
            self._counts[base] += 1
            name = f"{base}_{self._counts[base] + 1}"
        self.names.add(name)
        return name


class Locals:
    """The names of one function. Once a value is dead, the next of that name can have it."""

    def __init__(self, module: Globals) -> None:
        self._module = module
        self._held: set[str] = set()
        #: What each name was made from: `h_2` from `h`, and `t1` from nothing.
        self.bases: dict[str, str | None] = {}
        self._free: defaultdict[str | None, dict[str, None]] = defaultdict(dict)
        self._counts = Counter[str | None]()

    def take(self, text: str | None) -> str:
        """A name like `text`, or for None that of a temporary."""
        base = None if text is None else identifier(text)
        free, name = self._free[base], base
        if name not in free and len(free) > (0 if base else _FREE_TEMPORARIES):
            name = next(iter(free))
        while not name or (name not in free and (name in self.bases or name in self._module.names)):
            self._counts[base] += 1
            count = self._counts[base]
            name = f"{base}_{count + 1}" if base else f"{TEMPORARY}{count}"
        self.bases[name] = base
        self._module.locals.add(name)
        return self.hold(name)

    def is_held(self, name: str) -> bool:
        return name in self._held

    def hold(self, name: str) -> str:
        self._held.add(name)
        self._free[self.bases[name]].pop(name, None)
        return name

    def release(self, name: str) -> None:
        self._held.discard(name)
        self._free[self.bases[name]][name] = None

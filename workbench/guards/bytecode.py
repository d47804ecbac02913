"""Reads from a function's bytecode which variables and attributes it uses, and how.

What is not recognised counts as a read of the whole value, which is always safe.
"""

from __future__ import annotations

import bisect
import collections
import dis
import functools
import itertools
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.core.source import Source

#: One step from a value: ("attribute", name), ("item", constant key), or `LENGTH`.
Step = tuple[str, Any]
LENGTH: Step = ("length", None)

_KINDS = {
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"), "global"),
    **dict.fromkeys(("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"), "cell"),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"), "attribute"),
}
_STORES = {"STORE_GLOBAL": "global", "STORE_DEREF": "cell", "STORE_ATTR": "attribute"}
_PADDING = ("EXTENDED_ARG", "NOP", "PUSH_NULL", "PRECALL", "KW_NAMES", "NOT_TAKEN")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_SINGLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", *_CONSTANTS)
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
#: Names through which a function can read attributes that it does not name.
_REFLECTION = ("vars", "eval", "__dict__", "__getattribute__", "attrgetter", "methodcaller")
#: Methods whose arguments go to a log, where the result of the call is not used.
_LOGGING = ("append", "write", "debug", "info", "warning", "warn", "error")
#: Calls that show a message, which the program cannot read back.
_MESSAGES = {"print", *_LOGGING} - {"append"}
#: Methods that only add to their object, whatever is done with their result.
_RETURN_NOTHING = ("append", "appendleft", "extend", "write", "__setitem__")
#: Instructions that may end an expression, or give its value a second use.
_BOUNDARIES = ("STORE", "POP", "JUMP", "RETURN", "COPY", "SWAP", "UNPACK", "FOR_ITER", "YIELD")


class Use(NamedTuple):
    """One place where a variable or an attribute is loaded."""

    #: The attributes and constant keys that are then taken from it, as in ``data["x"].shape``.
    path: tuple[Step, ...]
    #: Whether the value may reach the result. It does not in ``print(n)`` or ``n += 1``.
    is_read: bool
    #: Whether the value may be changed here, as in ``log.append(1)`` or ``n += 1``.
    is_written: bool
    #: The variable that holds a function, and a position, if the value is just passed there.
    passed_to: tuple[str, int] | None = None
    source: Source | None = None


WHOLE = Use((), True, False)


class Uses(NamedTuple):
    """What a function, and the functions defined inside it, use."""

    #: For each of "global", "cell", "local" and "attribute": the uses of each name.
    loaded: dict[str, dict[str, list[Use]]]
    #: The names that it assigns to, each with its kind.
    stored: set[tuple[str, str]]
    imported: set[str]
    #: The names whose values may be compared with others, or used as keys.
    compared: set[str]
    #: Whether it may read attributes whose names it computes.
    reads_any_attribute: bool


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("BINARY_SUBSCR", "BINARY_SLICE") or (
        instruction.opname == "BINARY_OP" and instruction.argrepr == "[]"
    )


class _Body:
    """The instructions of one code object."""

    def __init__(self, code: types.CodeType, own_cells: set[str]) -> None:
        """`own_cells` are the closure variables that get their values only in a call."""
        self.steps = [x for x in dis.get_instructions(code) if x.opname not in _PADDING]
        self._with_keywords = {
            x.positions for x in dis.get_instructions(code) if x.opname in ("KW_NAMES", "CALL_KW")
        }
        self._own_cells = own_cells
        self._names = [*(x.opname for x in self.steps), "", "", ""]
        #: The instructions whose expressions start at each place in the source.
        self._starting: dict[Any, list[int]] = collections.defaultdict(list)
        for i in range(len(self.steps)):
            self._starting[self._start(i)].append(i)
        self._logged = {j for i in range(len(self.steps)) for j in self._logged_by(i)}
        self._logged |= self._conditions_of_messages()
        self._passed = dict(pair for i in range(len(self.steps)) for pair in self._passed_by(i))

    def _start(self, i: int) -> Any:
        place = self.steps[i].positions
        return i if place is None or place.col_offset is None else (place.lineno, place.col_offset)

    def _enclosing(self, i: int) -> list[int]:
        """For `a` in ``a.b[k].c()``, the instructions for ``.b``, ``[k]``, ``.c`` and the call."""
        found = []
        for j in self._starting[self._start(i)]:
            # A constant here is the tuple of a call's keywords.
            if j > i and self._names[j] not in ("COPY", "SWAP", *_CONSTANTS):
                found.append(j)
                if _KINDS.get(self._names[j]) != "attribute" and not _is_subscript(self.steps[j]):
                    break
        return found

    def _is_discarded_call(self, i: int) -> bool:
        return self._names[i] in _CALLS and self._names[i + 1] == "POP_TOP"

    def _is_global(self, i: int, *names: str) -> bool:
        return i >= 0 and self._names[i] == "LOAD_GLOBAL" and self.steps[i].argval in names

    def _logged_by(self, i: int) -> range:
        """The arguments of a call that only prints or logs, if its name starts at `i`."""
        is_outer = _KINDS.get(self._names[i]) in ("global", "cell")
        if not (is_outer or self.steps[i].argval == "self") or not (outer := self._enclosing(i)):
            return range(0)
        *parts, call = outer
        if self._is_global(i, "print") and self._names[call] in _CALLS:
            return range(i + 1, call)
        is_log = self.steps[parts[-1]].argval in _LOGGING if parts else self._is_global(i, "next")
        if is_log and self._is_discarded_call(call):
            return range(max(parts, default=i) + 1, call)
        return range(0)

    def _conditions_of_messages(self) -> set[int]:
        """The tests that only decide whether to print, as in ``if n % 100 == 0: print(n)``."""
        offsets = [step.offset for step in self.steps]
        # For each statement that only prints, by its start, where the next one starts.
        ends: dict[int, int] = {}
        for i in range(len(self.steps)):
            if (arguments := self._logged_by(i)).stop:
                names = {self.steps[j].argval for j in range(i, arguments.start)}
                if self._is_discarded_call(arguments.stop) and names & _MESSAGES:
                    ends[i] = arguments.stop + 2
        found: set[int] = set()
        for jump in reversed(range(len(self.steps))):
            if not self._names[jump].startswith("POP_JUMP"):
                continue
            target, end = bisect.bisect_left(offsets, self.steps[jump].argval), jump + 1
            while end < target and end in ends:
                end = ends[end]
            if end == target:
                start = jump
                while start and not self._names[start - 1].startswith((*_BOUNDARIES, "DELETE")):
                    start -= 1
                found.update(range(start, jump))
                ends[start] = end
        return found

    def _passed_by(self, i: int) -> Iterator[tuple[int, tuple[str, int]]]:
        """The leading arguments that are plain names, if `i` loads a function that is called."""
        outer, name = self._enclosing(i), self.steps[i].argval
        if _KINDS.get(self._names[i]) not in ("global", "cell") or name in self._own_cells:
            return
        if len(outer) != 1 or self._names[outer[0]] != "CALL":
            return
        starts = [self._start(j) for j in range(i + 1, outer[0])]
        if self.steps[outer[0]].positions in self._with_keywords or int in map(type, starts):
            return
        if any("JUMP" in between for between in self._names[i : outer[0]]):
            return
        for position, start in enumerate(starts):
            # An expression that encloses the name starts at or before it, and comes after it.
            is_whole = all(later > start for later in starts[position + 1 :])
            if not is_whole or self._names[i + 1 + position] not in _SINGLE_LOADS:
                return
            yield i + 1 + position, (name, position)

    def _is_written(self, i: int) -> bool:
        """Whether it is the target of an assignment, or of a call whose result is not used."""
        if not (outer := self._enclosing(i)):
            return False
        last, method = self.steps[outer[-1]], len(outer) > 1 and self.steps[outer[-2]].argval
        return (
            last.opname in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
            or (last.opname == "BINARY_OP" and last.argrepr.endswith("="))
            or self._is_discarded_call(outer[-1])
            or (last.opname in _CALLS and method in _RETURN_NOTHING)
        )

    def _feeds_only_itself(self, i: int) -> bool:
        """Whether it is read to be assigned to, as in ``n = n + 1`` or ``d[k] = d[k] + 1``."""
        ends = (j for j in range(i, len(self.steps)) if self._names[j].startswith(_BOUNDARIES))
        end = next(ends, None)
        if end is None or not self._names[end].startswith("STORE"):
            return False
        name, kind = self.steps[i].argval, _KINDS.get(self._names[i])
        if self._names[end] == "STORE_SUBSCR":
            targets = [j for j in self._starting[self._start(end)] if j < end]
            is_target = bool(targets) and self.steps[targets[-1]].argval == name
        else:
            is_target = (_STORES.get(self._names[end]), self.steps[end].argval) == (kind, name)
        return is_target and not self._names[end + 1].startswith("STORE")

    def _path(self, i: int) -> tuple[Step, ...]:
        path: list[Step] = []
        j = i + 1
        while j + 1 < len(self.steps):
            if self._names[j] in ("LOAD_ATTR", "LOAD_METHOD"):
                path.append(("attribute", self.steps[j].argval))
                j += 1
            elif self._names[j] in _CONSTANTS and _is_subscript(self.steps[j + 1]):
                path.append(("item", self.steps[j].argval))
                j += 2
            else:
                break
        first = self._starting[self._start(i)][0]
        if self._is_global(first - 1, "len") and self._enclosing(first - 1) == [j]:
            path.append(LENGTH)
        return tuple(path)

    def use(self, i: int, source: Source) -> Use:
        is_written = self._is_written(i)
        is_effect = is_written or i in self._logged or self._feeds_only_itself(i)
        return Use(self._path(i), not is_effect, is_written, self._passed.get(i), source)

    def is_compared(self, i: int) -> bool:
        """Whether it is an operand as in ``f is g``, ``f in (g, h)`` or ``table[f]``."""
        if any(self._names[j] in _CALLS for j in self._enclosing(i)):
            return False
        rest = (
            x
            for x in itertools.islice(self.steps, i + 1, None)
            if not x.opname.startswith(("LOAD", "BUILD_TUPLE"))
        )
        then = next(rest)
        is_key = then is self.steps[i + 1] and _is_subscript(then)
        return is_key or then.opname in ("IS_OP", "COMPARE_OP", "CONTAINS_OP")

    def constant_attribute(self, i: int) -> str | None:
        """The name in ``getattr(a.b, "name", 0)``, if `i` loads that function."""
        if outer := self._enclosing(i):
            for count in (1, 2):
                rest = range(outer[-1] - count, outer[-1])
                is_constant = all(self._names[j] in _CONSTANTS for j in rest)
                is_straight = not any("JUMP" in name for name in self._names[i : outer[-1]])
                if is_constant and is_straight and self.steps[outer[-1]].argval == count + 1:
                    return self.steps[rest[0]].argval
        return None


@functools.lru_cache(maxsize=1024)
def uses_of(code: types.CodeType, file: str) -> Uses:
    """`file` is that of `code`. Code objects of different files can be equal."""
    loaded: dict[str, dict[str, list[Use]]] = {
        kind: {} for kind in ("global", "cell", "local", "attribute")
    }
    stored, imported, compared, reads_any = set(), set(), set(), False

    def note(kind: str, name: str, use: Use) -> None:
        known = loaded[kind].setdefault(name, [])
        if all(use[:-1] != other[:-1] for other in known):
            known.append(use)

    own_cells = {name for inner in _codes(code) for name in inner.co_cellvars}
    for inner in _codes(code):
        body = _Body(inner, own_cells)
        for i, step in enumerate(body.steps):
            line = step.positions and step.positions.lineno
            source, name = Source(file, line or inner.co_firstlineno, inner.co_name), step.argval
            if kind := _KINDS.get(step.opname):
                note(kind, name, body.use(i, source))
                if body.is_compared(i):
                    compared.add(name)
            elif "LOAD_FAST" in step.opname:
                for each in name if isinstance(name, tuple) else [name]:
                    note("local", each, body.use(i, source) if each == name else WHOLE)
            elif step.opname in _STORES:
                stored.add((_STORES[step.opname], name))
            elif step.opname == "IMPORT_NAME":
                imported.add(name)
            if kind == "global" and name in ("getattr", "hasattr"):
                attribute = body.constant_attribute(i)
                note("attribute", attribute or name, WHOLE._replace(source=source))
                reads_any |= attribute is None
            elif kind == "global" and name in ("globals", "eval"):
                for word in _words(inner):
                    note("global", word, WHOLE._replace(source=source))
            reads_any |= step.opname == "MATCH_CLASS" or (kind is not None and name in _REFLECTION)
    return Uses(loaded, stored, imported, compared, reads_any)


def _words(code: types.CodeType) -> list[str]:
    return re.findall(r"\w+", " ".join(x for x in code.co_consts if isinstance(x, str)))

"""Reads from a function's bytecode which variables and attributes it uses, and how.

Knowing how lets guards be narrow: ``data["x"].shape`` needs no guard on the numbers, and
``print(n)`` none on `n`. A use that is not recognised counts as a read of the whole value, which is
always safe.
"""

from __future__ import annotations

import bisect
import collections
import dis
import enum
import functools
import itertools
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.core.source import Source

#: One access to a value: ("attribute", name), ("item", constant key), or `LENGTH`.
Access = tuple[str, Any]
LENGTH: Access = ("length", None)
Codes = frozenset[types.CodeType]
Names = frozenset[str]

_KINDS = {
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"), "global"),
    **dict.fromkeys(("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"), "cell"),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"), "attribute"),
}
_STORES = {"STORE_GLOBAL": "global", "STORE_DEREF": "cell", "STORE_ATTR": "attribute"}
_PADDING = ("EXTENDED_ARG", "NOP", "PUSH_NULL", "PRECALL", "KW_NAMES", "NOT_TAKEN")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_SINGLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", *_CONSTANTS)
_SECOND_LOAD = "LOAD_FAST_SECOND"
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_MATCHES = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
#: Names through which a function can read attributes that it does not name.
_REFLECTION = ("vars", "eval", "__dict__", "__getattribute__", "attrgetter", "methodcaller")
#: Methods that only log their arguments, provided that the call's result is discarded.
_LOGGING = ("append", "write", "debug", "info", "warning", "warn", "error")
#: Calls that show a message, which the program cannot read back.
_MESSAGES = {"print", *_LOGGING} - {"append"}
#: Methods that only add to their object, whatever is done with their result.
_RETURN_NOTHING = ("append", "appendleft", "extend", "write", "__setitem__")
#: Instructions that may end an expression, or give its value a second use.
_BOUNDARIES = ("STORE", "POP", "JUMP", "RETURN", "COPY", "SWAP", "UNPACK", "FOR_ITER", "YIELD")


class Role(enum.Enum):
    """What becomes of a loaded value. If it is a callback's function, that decides who calls it."""

    #: It is called here, or given to a function that may call it.
    RUN = enum.auto()
    #: It is stored or returned, or given to a function that is itself an argument.
    HELD = enum.auto()
    #: It is given to `callback` or to `partial`.
    DEFERRED = enum.auto()
    #: It is the `like` of a `callback`, of which only the shape and dtype matter.
    LIKE = enum.auto()
    #: It is given to one of the `callers` of `uses_in`, whose own variables tell the rest.
    PASSED = enum.auto()


class Use(NamedTuple):
    """One place where a variable or an attribute is loaded."""

    #: The attributes and constant keys that are then taken from it, as in ``data["x"].shape``.
    path: tuple[Access, ...]
    #: Whether the value may reach the result. It does not in ``print(n)`` or ``n += 1``.
    is_read: bool
    #: Whether the value may be changed here, as in ``log.append(1)`` or ``n += 1``.
    is_written: bool
    #: In a call such as ``f(a, value)``, the callee's variable and the position: ("f", 1).
    passed_to: tuple[str, int] | None = None
    role: Role = Role.RUN
    source: Source | None = None


#: The most general read.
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
    #: Whether it has a ``raise`` or an ``assert``.
    raises: bool
    #: For the code of each inner function: the variable that it is stored in, or else its role.
    defined: dict[types.CodeType, str | Role]
    #: Whether it has an ``except``.
    catches: bool
    #: Whether it has an ``is`` on something other than a constant.
    tests_identity: bool

    @property
    def sets_attributes(self) -> bool:
        names = {*self.loaded["global"], *self.loaded["attribute"]}
        is_assigned = any(kind == "attribute" for kind, _ in self.stored)
        return is_assigned or not names.isdisjoint(("setattr", "__setattr__"))


def _codes(code: types.CodeType, left_out: Codes = frozenset()) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType) and constant not in left_out:
            yield from _codes(constant, left_out)


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("BINARY_SUBSCR", "BINARY_SLICE") or (
        instruction.opname == "BINARY_OP" and instruction.argrepr == "[]"
    )


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """From Python 3.13, one instruction may serve two local variables. This gives two.

    The second variable's position is lost, so it gets an empty one behind the first.
    """
    for x in dis.get_instructions(code):
        if pair := re.fullmatch(r"(\w+?_FAST)(?:_BORROW)?_(\w+_FAST)(?:_BORROW)?", x.opname):
            yield x._replace(opname=pair[1], argval=x.argval[0])
            at = x.positions and x.positions._replace(col_offset=x.positions.end_col_offset)
            opname = _SECOND_LOAD if pair[2] == "LOAD_FAST" else pair[2]
            yield x._replace(opname=opname, argval=x.argval[1], positions=at)
        elif x.opname not in _PADDING:
            yield x


class _Code:
    """The instructions of one code object. Methods take an instruction by its index `i`.

    Expressions are recovered from source positions: in ``a.b[k]``, the instructions for `a`, ``.b``
    and ``[k]`` all start at the same line and column.
    """

    def __init__(self, code: types.CodeType, own_cells: set[str], callers: Names) -> None:
        """`own_cells` are the local variables that inner functions capture."""
        self.instructions = list(_instructions(code))
        self._count = len(self.instructions)
        self._with_keywords = {
            x.positions for x in dis.get_instructions(code) if x.opname in ("KW_NAMES", "CALL_KW")
        }
        self._own_cells, self._callers = own_cells, callers
        # The padding lets methods look ahead from the last instruction.
        self._opnames = [*(x.opname for x in self.instructions), "", "", ""]
        self._args = [x.argval for x in self.instructions]
        #: The instructions whose expressions start at each place in the source.
        self._starting: dict[Any, list[int]] = collections.defaultdict(list)
        for i in range(self._count):
            self._starting[self._start(i)].append(i)
        self._logged = {j for i in range(self._count) for j in self._logged_arguments(i)}
        self._logged |= self._conditions_of_messages()
        self._passed = dict(pair for i in range(self._count) for pair in self._passed_arguments(i))
        self._roles = dict(pair for i in range(self._count) for pair in self._roles_in_call(i))

    def _start(self, i: int) -> Any:
        place = self.instructions[i].positions
        return i if place is None or place.col_offset is None else (place.lineno, place.col_offset)

    def _enclosing(self, i: int) -> list[int]:
        """For `a` in ``a.b[k].c()``, the instructions for ``.b``, ``[k]``, ``.c`` and the call."""
        found = []
        for j in self._starting[self._start(i)]:
            # A constant here is the tuple of a call's keywords.
            if j > i and self._opnames[j] not in ("COPY", "SWAP", *_CONSTANTS):
                found.append(j)
                is_attribute = _KINDS.get(self._opnames[j]) == "attribute"
                if not (is_attribute or _is_subscript(self.instructions[j])):
                    break
        return found

    def _is_discarded_call(self, i: int) -> bool:
        return self._opnames[i] in _CALLS and self._opnames[i + 1] == "POP_TOP"

    def _loads_global(self, i: int, *names: str) -> bool:
        return i >= 0 and self._opnames[i] == "LOAD_GLOBAL" and self._args[i] in names

    def _logged_arguments(self, i: int) -> range:
        """The arguments of a call that only prints or logs, if its name starts at `i`."""
        is_outer = _KINDS.get(self._opnames[i]) in ("global", "cell")
        if not (is_outer or self._args[i] == "self") or not (outer := self._enclosing(i)):
            return range(0)
        *parts, call = outer
        if self._loads_global(i, "print") and self._opnames[call] in _CALLS:
            return range(i + 1, call)
        is_log = self._args[parts[-1]] in _LOGGING if parts else self._loads_global(i, "next")
        if is_log and self._is_discarded_call(call):
            return range(max(parts, default=i) + 1, call)
        return range(0)

    def _conditions_of_messages(self) -> set[int]:
        """The tests that only decide whether to print, as in ``if n % 100 == 0: print(n)``."""
        offsets = [instruction.offset for instruction in self.instructions]
        # For each statement that only prints, by its start, where the next one starts.
        ends: dict[int, int] = {}
        for i in range(self._count):
            if (arguments := self._logged_arguments(i)).stop:
                names = {self._args[j] for j in range(i, arguments.start)}
                if self._is_discarded_call(arguments.stop) and names & _MESSAGES:
                    ends[i] = arguments.stop + 2
        found: set[int] = set()
        for jump in reversed(range(self._count)):
            if not self._opnames[jump].startswith("POP_JUMP"):
                continue
            target, end = bisect.bisect_left(offsets, self._args[jump]), jump + 1
            while end < target and end in ends:
                end = ends[end]
            if end == target:
                start = jump
                while start and not self._opnames[start - 1].startswith((*_BOUNDARIES, "DELETE")):
                    start -= 1
                found.update(range(start, jump))
                ends[start] = end
        return found

    def _passed_arguments(self, i: int) -> Iterator[tuple[int, tuple[str, int]]]:
        """The leading arguments that are plain names, if `i` loads a function that is called."""
        outer, name = self._enclosing(i), self._args[i]
        if _KINDS.get(self._opnames[i]) not in ("global", "cell") or name in self._own_cells:
            return
        if len(outer) != 1 or self._opnames[outer[0]] != "CALL":
            return
        starts = [self._start(j) for j in range(i + 1, outer[0])]
        if self.instructions[outer[0]].positions in self._with_keywords or int in map(type, starts):
            return
        if any("JUMP" in between for between in self._opnames[i : outer[0]]):
            return
        for position, start in enumerate(starts):
            # An expression that encloses the name starts at or before it, and comes after it.
            is_whole = all(later > start for later in starts[position + 1 :])
            if not is_whole or self._opnames[i + 1 + position] not in _SINGLE_LOADS:
                return
            yield i + 1 + position, (name, position)

    def _roles_in_call(self, i: int) -> Iterator[tuple[int, Role]]:
        """The roles in the call that starts at `i`, if one does. An inner call overrides them."""
        outer = self._enclosing(i)
        if not outer or self._opnames[outer[-1]] not in _CALLS:
            return
        callee, call = [i, *outer][-2:]
        role = Role.HELD if "LOAD_FAST" in self._opnames[callee] else Role.RUN
        role = Role.DEFERRED if self._args[callee] in ("callback", "partial") else role
        yield from ((j, role if j > callee else Role.RUN) for j in range(i, call))
        if self._args[callee] in self._callers:  # Its object is passed too.
            yield from ((j, Role.PASSED) for j in range(i, call) if j != callee)
        if self._args[callee] == "callback":
            yield from ((j, Role.LIKE) for j in self._second_argument(range(callee + 1, call)))

    def _second_argument(self, arguments: range) -> list[int]:
        """Each argument is a span of the source that lies within no other."""
        spans: dict[int, Any] = {}
        for j in arguments:
            if (at := self.instructions[j].positions) and at.col_offset is not None:
                spans[j] = (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset)
        count, reached, found = 0, (0, 0), []
        for j in sorted(spans, key=spans.__getitem__):
            start, end = spans[j]
            count, reached = count + (start >= reached), max(reached, end)
            found += [j] * (count == 2)
        return found

    def definition(self, i: int) -> str | Role:
        """The entry of `Uses.defined` for the code that `i` loads."""
        then = next(j for j in range(i + 1, self._count) if "FUNCTION" not in self._opnames[j])
        if self._opnames[then] in ("STORE_FAST", "STORE_DEREF"):
            return self._args[then]
        return self._roles.get(i, Role.HELD if self._opnames[then] == "RETURN_VALUE" else Role.RUN)

    def _is_written(self, i: int) -> bool:
        """Whether it is the target of an assignment, or of a call whose result is not used."""
        if not (outer := self._enclosing(i)):
            return False
        last, method = self.instructions[outer[-1]], len(outer) > 1 and self._args[outer[-2]]
        return (
            last.opname in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
            or (last.opname == "BINARY_OP" and last.argrepr.endswith("="))
            or self._is_discarded_call(outer[-1])
            or (last.opname in _CALLS and method in _RETURN_NOTHING)
        )

    def _feeds_only_itself(self, i: int) -> bool:
        """Whether it is read to be assigned to, as in ``n = n + 1`` or ``d[k] = d[k] + 1``."""
        ends = (j for j in range(i, self._count) if self._opnames[j].startswith(_BOUNDARIES))
        end = next(ends, None)
        if end is None or not self._opnames[end].startswith("STORE"):
            return False
        name, kind = self._args[i], _KINDS.get(self._opnames[i])
        if self._opnames[end] == "STORE_SUBSCR":
            targets = [j for j in self._starting[self._start(end)] if j < end]
            is_target = bool(targets) and self._args[targets[-1]] == name
        else:
            is_target = (_STORES.get(self._opnames[end]), self._args[end]) == (kind, name)
        return is_target and not self._opnames[end + 1].startswith("STORE")

    def _path(self, i: int) -> tuple[Access, ...]:
        path: list[Access] = []
        j = i + 1
        while j + 1 < self._count:
            if self._opnames[j] in ("LOAD_ATTR", "LOAD_METHOD"):
                path.append(("attribute", self._args[j]))
                j += 1
            elif self._opnames[j] in _CONSTANTS and _is_subscript(self.instructions[j + 1]):
                path.append(("item", self._args[j]))
                j += 2
            else:
                break
        first = self._starting[self._start(i)][0]
        if self._loads_global(first - 1, "len") and self._enclosing(first - 1) == [j]:
            path.append(LENGTH)
        return tuple(path)

    def use(self, i: int, source: Source) -> Use:
        is_written = self._is_written(i)
        is_effect = is_written or i in self._logged or self._feeds_only_itself(i)
        role = self._roles.get(i, Role.HELD)
        return Use(self._path(i), not is_effect, is_written, self._passed.get(i), role, source)

    def is_compared(self, i: int) -> bool:
        """Whether it is an operand as in ``f is g``, ``f in (g, h)`` or ``table[f]``."""
        if any(self._opnames[j] in _CALLS for j in self._enclosing(i)):
            return False
        rest = (
            x
            for x in itertools.islice(self.instructions, i + 1, None)
            if not x.opname.startswith(("LOAD", "BUILD_TUPLE"))
        )
        then = next(rest)
        is_key = then is self.instructions[i + 1] and _is_subscript(then)
        return is_key or then.opname in ("IS_OP", "COMPARE_OP", "CONTAINS_OP")

    def constant_attribute(self, i: int) -> str | None:
        """The name in ``getattr(a.b, "name", 0)``, if `i` loads that function."""
        if outer := self._enclosing(i):
            for count in (1, 2):
                rest = range(outer[-1] - count, outer[-1])
                is_constant = all(self._opnames[j] in _CONSTANTS for j in rest)
                is_straight = not any("JUMP" in name for name in self._opnames[i : outer[-1]])
                if is_constant and is_straight and self._args[outer[-1]] == count + 1:
                    return self._args[rest[0]]
        return None


def uses_of(function: types.FunctionType) -> Uses:
    return uses_in(function.__code__, frozenset(), frozenset())


def uses_in(code: types.CodeType, called_back: Codes, callers: Names) -> Uses:
    """Inner functions whose code is `called_back` are left out, unless `code` runs them too.

    `callers` are the names of the functions through which those callbacks were reached.
    """
    uses = _uses(code, code.co_filename, frozenset(), callers)
    left_out = {x: uses.defined[x] for x in called_back.intersection(uses.defined)}
    while left_out:
        rest = _uses(code, code.co_filename, frozenset(left_out), callers)
        named = [*rest.loaded["local"].items(), *rest.loaded["cell"].items()]
        run = {Role.RUN, *(name for name, each in named if any(x.role is Role.RUN for x in each))}
        if run.isdisjoint(left_out.values()):
            return rest
        left_out = {x: how for x, how in left_out.items() if how not in run}
    return uses


@functools.lru_cache(maxsize=1024)
def _uses(code: types.CodeType, file: str, left_out: Codes, callers: Names) -> Uses:
    """`file` is part of the cache's key, because code objects of different files can be equal."""
    loaded: dict[str, dict[str, list[Use]]] = {
        kind: {} for kind in ("global", "cell", "local", "attribute")
    }
    stored, imported, compared, reads_any, raises = set(), set(), set(), False, False
    catches = tests_identity = False

    defined: dict[types.CodeType, str | Role] = {}

    def note(kind: str, name: str, use: Use) -> None:
        known = loaded[kind].setdefault(name, [])
        if all(use[:-1] != other[:-1] for other in known):
            known.append(use)

    own_cells = {name for inner in _codes(code) for name in inner.co_cellvars}
    for inner in _codes(code, left_out):
        body = _Code(inner, own_cells, callers)
        for i, instruction in enumerate(body.instructions):
            line = instruction.positions and instruction.positions.lineno
            source = Source(file, line or inner.co_firstlineno, inner.co_name)
            opname, name = instruction.opname, instruction.argval
            if kind := _KINDS.get(opname):
                note(kind, name, body.use(i, source))
                if body.is_compared(i):
                    compared.add(name)
            elif "LOAD_FAST" in opname:
                note("local", name, WHOLE if opname == _SECOND_LOAD else body.use(i, source))
            elif opname in _STORES:
                stored.add((_STORES[opname], name))
            elif opname == "IMPORT_NAME":
                imported.add(name)
            elif isinstance(name, types.CodeType):
                defined[name] = body.definition(i)
            if kind == "global" and name in ("getattr", "hasattr"):
                attribute = body.constant_attribute(i)
                note("attribute", attribute or name, WHOLE._replace(source=source))
                reads_any |= attribute is None
            elif kind == "global" and name in ("globals", "eval"):
                for word in _words(inner):
                    note("global", word, WHOLE._replace(source=source))
            reads_any |= opname == "MATCH_CLASS" or (kind is not None and name in _REFLECTION)
            raises |= opname == "RAISE_VARARGS"
            earlier = body.instructions[i - 1].opname
            catches |= opname in _MATCHES or (earlier, opname) == ("PUSH_EXC_INFO", "POP_TOP")
            tests_identity |= opname == "IS_OP" and earlier not in _CONSTANTS
    return Uses(
        loaded, stored, imported, compared, reads_any, raises, defined, catches, tests_identity
    )


def _words(code: types.CodeType) -> list[str]:
    """The words in the code's strings, any of which `eval` or `globals` may look up."""
    return re.findall(r"\w+", " ".join(x for x in code.co_consts if isinstance(x, str)))

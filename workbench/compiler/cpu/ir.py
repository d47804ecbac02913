"""Writes LLVM's assembly for one kernel, with Python's operators on vectors of numbers.

Numba takes tenths of a second for a loop that it may or may not vectorise. The regular kernels are
therefore written as explicit vectors for its code generator, llvmlite, which takes milliseconds.
No operation carries a fast-math flag, so a vector of any width rounds as single numbers do.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

BOOL, WORD = np.dtype(bool), np.dtype(np.int64)
#: A kernel's status: return to Python, go on, or go to the step's target. Numba gives the first
#: if a user's function raises.
LEAVE, NEXT, JUMP = 0, 1, 2


def _type(dtype: np.dtype, width: int) -> str:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    one = {32: "float", 64: "double"}[bits] if dtype.kind == "f" else f"i{bits}"
    return one if width == 1 else f"<{width} x {one}>"


def _in_memory(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def _binary(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[..., Lanes]:
    def method(self: Lanes, other: Any) -> Lanes:
        x, y = self, self.like(other)
        if x.dtype.kind == "b" and on_floats:  # Booleans count as 0 and 1.
            x, y = x.astype(WORD), y.astype(WORD)
        x, y = (y, x) if reflected else (x, y)
        return x.new(f"{on_floats if x.dtype.kind == 'f' else on_integers} {x}, {y.name}")

    return method


def _comparison(test: str) -> Callable[..., Lanes]:
    def method(self: Lanes, other: Any) -> Lanes:
        if self.dtype.kind == "f":
            how = "fcmp une" if test == "ne" else f"fcmp o{test}"
        else:
            sign = "" if test in ("eq", "ne") else "s" if self.dtype.kind == "i" else "u"
            how = f"icmp {sign}{test}"
        return self.new(f"{how} {self}, {self.like(other).name}", BOOL)

    return method


class Lanes:
    """`width` numbers of one dtype in a register. A Python number beside it takes on that dtype."""

    __slots__ = ("code", "dtype", "name", "width")
    __array_ufunc__ = None

    def __init__(self, code: Code, name: str, dtype: np.dtype, width: int) -> None:
        self.code, self.name, self.dtype, self.width = code, name, dtype, width

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return _type(self.dtype, self.width)

    def new(self, instruction: str, dtype: np.dtype | None = None, width: int = 0) -> Lanes:
        name = self.code.compute(instruction)
        return Lanes(self.code, name, self.dtype if dtype is None else dtype, width or self.width)

    def like(self, other: Any) -> Lanes:
        """`other` with this dtype and width."""
        if isinstance(other, Lanes):
            return other.astype(self.dtype)
        return self.code.constant(other, self.dtype, self.width)

    __add__, __radd__ = _binary("fadd", "add"), _binary("fadd", "add", True)
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", True)
    __mul__, __rmul__ = _binary("fmul", "mul"), _binary("fmul", "mul", True)
    __truediv__, __rtruediv__ = _binary("fdiv", "sdiv"), _binary("fdiv", "sdiv", True)
    __and__, __or__, __xor__ = _binary("", "and"), _binary("", "or"), _binary("", "xor")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")  # type: ignore[assignment]

    def __lshift__(self, other: Any) -> Lanes:
        return self.new(f"shl {self}, {self.like(other).name}")

    def __rshift__(self, other: Any) -> Lanes:
        how = "ashr" if self.dtype.kind == "i" else "lshr"
        return self.new(f"{how} {self}, {self.like(other).name}")

    def __neg__(self) -> Lanes:
        return self.new(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Lanes:
        if self.dtype.kind == "f":
            return self.call("fabs")
        return where(self < 0, -self, self) if self.dtype.kind == "i" else self

    def call(self, intrinsic: str, *others: Any) -> Lanes:
        """One of LLVM's functions from floats to a float."""
        suffix = f"{f'v{self.width}' * (self.width > 1)}f{8 * self.dtype.itemsize}"
        operands = [self, *map(self.like, others)]
        function = f"{self.type} @llvm.{intrinsic}.{suffix}"
        self.code.declarations[f"declare {function}({', '.join(x.type for x in operands)})"] = None
        return self.new(f"call {function}({', '.join(map(str, operands))})")

    def astype(self, dtype: Any) -> Lanes:
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if new.kind == "b":
            return self != 0
        if old.kind == "f" and new.kind != "f":
            # As in C, small integers come by way of a wide one. Beyond its range any value will do.
            wide = np.dtype(np.int32) if new.itemsize < 4 else WORD if new == np.uint32 else new
            whole = self._converted("fptoui" if wide.kind == "u" else "fptosi", wide)
            whole = whole.new(f"freeze {whole}").astype(new)
            if wide.kind == "u":  # A negative number wraps round.
                return where(self < 0, self.astype(WORD).view(new), whole)
            return whole
        if old.kind == "f":
            return self._converted("fpext" if new.itemsize > old.itemsize else "fptrunc", new)
        if new.kind == "f":
            return self._converted("sitofp" if old.kind == "i" else "uitofp", new)
        if old.kind == "b" or new.itemsize > old.itemsize:
            return self._converted("sext" if old.kind == "i" else "zext", new)
        return self.view(new) if new.itemsize == old.itemsize else self._converted("trunc", new)

    def view(self, dtype: Any) -> Lanes:
        """The same bits as numbers of another dtype."""
        return self._converted("bitcast", np.dtype(dtype))

    def _converted(self, how: str, dtype: np.dtype) -> Lanes:
        return self.new(f"{how} {self} to {_type(dtype, self.width)}", dtype)

    def lane(self, place: int) -> Lanes:
        return self if self.width == 1 else self.new(f"extractelement {self}, i32 {place}", width=1)

    def shuffled(self, places: Sequence[int]) -> Lanes:
        if len(places) == 1:
            return self.lane(places[0])
        mask = f"<{len(places)} x i32> <{', '.join(f'i32 {place}' for place in places)}>"
        return self.new(f"shufflevector {self}, {self.type} poison, {mask}", width=len(places))

    def repeated(self, width: int) -> Lanes:
        """One number in every lane."""
        if width == 1:
            return self
        first = f"insertelement {_type(self.dtype, width)} poison, {self}, i32 0"
        return self.new(first, width=width).shuffled([0] * width)

    def any(self) -> Lanes:
        if self.width == 1:
            return self
        bits = self.code.compute(f"bitcast {self} to i{self.width}")
        return self.new(f"icmp ne i{self.width} {bits}, 0", width=1)


def where(condition: Lanes, a: Any, b: Any) -> Lanes:
    """At least one of `a` and `b` must be lanes."""
    a, b = (a, a.like(b)) if isinstance(a, Lanes) else (b.like(a), b)
    return a.new(f"select {condition.astype(BOOL)}, {a}, {b}")


def joined(numbers: Sequence[Lanes]) -> Lanes:
    """Single numbers as the lanes of one vector."""
    if len(numbers) == 1:
        return numbers[0]
    vector = Lanes(numbers[0].code, "poison", numbers[0].dtype, len(numbers))
    for place, number in enumerate(numbers):
        vector = vector.new(f"insertelement {vector}, {number}, i32 {place}")
    return vector


class Pointer:
    """The address of numbers of one dtype. Adding to it counts elements."""

    __slots__ = ("code", "dtype", "name")

    def __init__(self, code: Code, name: str, dtype: np.dtype) -> None:
        self.code, self.name, self.dtype = code, name, dtype

    def __add__(self, count: int | Lanes) -> Pointer:
        if isinstance(count, int) and not count:
            return self
        element, steps = _type(_in_memory(self.dtype), 1), self.code.word(count)
        name = self.code.compute(f"getelementptr {element}, ptr {self.name}, {steps}")
        return Pointer(self.code, name, self.dtype)

    def load(self, width: int = 1) -> Lanes:
        stored = _in_memory(self.dtype)
        name = self.code.compute(f"load {_type(stored, width)}, ptr {self.name}, align 1")
        return Lanes(self.code, name, stored, width).astype(self.dtype)

    def store(self, value: Lanes) -> None:
        value = value.astype(self.dtype).astype(_in_memory(self.dtype))
        self.code.do(f"store {value}, ptr {self.name}, align 1")

    def read(self, width: int, stride: int | Lanes) -> Lanes:
        if isinstance(stride, int) and stride in (0, 1):
            return self.load(width) if stride else self.load().repeated(width)
        return joined([(self + stride * lane).load() for lane in range(width)])

    def write(self, value: Lanes, stride: int | Lanes) -> None:
        if isinstance(stride, int) and stride == 1:
            self.store(value)
        else:
            for lane in range(value.width):
                (self + stride * lane).store(value.lane(lane))


class Variable:
    """Lanes that can be set again. LLVM keeps them in a register."""

    def __init__(self, start: Lanes) -> None:
        self._like, self._place = start, start.code.reserve(start.type)
        self.set(start)

    def get(self) -> Lanes:
        return self._like.new(f"load {self._like.type}, ptr {self._place}")

    def set(self, value: Lanes) -> None:
        value.code.do(f"store {value}, ptr {self._place}")


class Code:
    """The body of ``kernel(views, args) -> status``.

    `views` is the address of the operands' addresses, and `args` that of the step's integers.
    """

    def __init__(self, has_fma: bool) -> None:
        self.has_fma = has_fma
        self.declarations: dict[str, None] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._arguments = itertools.count()

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def compute(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def reserve(self, kind: str, alignment: int = 0) -> str:
        name = f"%v{next(self._numbers)}"
        self._entry.append(f"  {name} = alloca {kind}{f', align {alignment}' * bool(alignment)}")
        return name

    def scratch(self, dtype: np.dtype, size: int) -> Pointer:
        """Room on the stack."""
        return Pointer(self, self.reserve(f"[{size * dtype.itemsize} x i8]", 64), dtype)

    def constant(self, number: Any, dtype: np.dtype, width: int = 1) -> Lanes:
        if dtype.kind == "f":  # LLVM writes every float as the bits of a double.
            text = "0x" + struct.pack(">d", dtype.type(number)).hex().upper()
        else:
            text = str(int(number))
        text = text if width == 1 else f"splat ({_type(dtype, 1)} {text})"
        return Lanes(self, text, dtype, width)

    def word(self, count: int | Lanes) -> Lanes:
        return count if isinstance(count, Lanes) else self.constant(count, WORD)

    def view(self, place: int, dtype: np.dtype) -> Pointer:
        """The start of one of the step's views."""
        slot = Pointer(self, "%views", WORD) + place
        return Pointer(self, self.compute(f"load ptr, ptr {slot.name}"), dtype)

    def argument(self) -> Lanes:
        """The next of the step's integers."""
        return (Pointer(self, "%args", WORD) + next(self._arguments)).load()

    def fma(self, a: Lanes, b: Any, c: Any) -> Lanes:
        """a * b + c, rounded once where the processor can."""
        return a.call("fma", b, c) if self.has_fma and a.dtype.kind == "f" else a * b + c

    def _labels(self, *names: str) -> list[str]:
        number = next(self._numbers)
        return [f"{name}{number}" for name in names]

    def _jump(self, target: str, then: str) -> None:
        self._lines += [f"  br label %{target}", f"{then}:"]

    @contextlib.contextmanager
    def when(self, condition: Lanes) -> Iterator[None]:
        taken, after = self._labels("then", "after")
        self._lines += [f"  br {condition}, label %{taken}, label %{after}", f"{taken}:"]
        yield
        self._jump(after, after)

    @contextlib.contextmanager
    def loop(self, stop: int | Lanes, start: int | Lanes = 0, step: int = 1) -> Iterator[Lanes]:
        """``for i in range(start, stop, step)``"""
        (top, after), counter = self._labels("loop", "done"), Variable(self.word(start))
        with self.when(self.word(start) < stop):
            self._jump(top, top)
            yield (i := counter.get())
            counter.set(following := i.new(f"add nsw {i}, {step}"))
            self._lines += [f"  br {following < stop}, label %{top}, label %{after}", f"{after}:"]

    def leave_unless(self, condition: Lanes) -> None:
        good, bad = self._labels("good", "bad")
        self._lines += [f"  br {condition}, label %{good}, label %{bad}", f"{bad}:"]
        self._lines += [f"  ret i64 {LEAVE}", f"{good}:"]

    def module(self, symbol: str) -> str:
        head = f"define i64 @{symbol}(ptr noalias %views, ptr noalias %args) nounwind {{"
        lines = [head, *self._entry, *self._lines, f"  ret i64 {NEXT}", "}", *self.declarations]
        return "\n".join(lines)

"""Writes one kernel in LLVM's IR, with Python's operators on vectors of numbers.

`llvmlite.ir` builds the instructions. This module adds what LLVM's types leave out: a value has a
NumPy dtype, so ``x < y`` and ``x.astype(dtype)`` choose the instruction that agrees with NumPy.

Numba takes tenths of a second for a loop that it may or may not vectorise, and LLVM takes
milliseconds for one that is written in vectors. No operation carries a fast-math flag, so a vector
of any width rounds as single numbers do.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from workbench.compiler.cpu import processor
from workbench.compiler.cpu.abi import NEXT, STOP
from workbench.compiler.cpu.complex_lanes import ComplexLanes
from workbench.core.values import real_dtype

BOOL, WORD = np.dtype(bool), np.dtype(np.int64)
_LANE_NUMBER, _POINTER = ir.IntType(32), ir.PointerType()
_KERNEL = ir.FunctionType(ir.IntType(64), [_POINTER, _POINTER])


def _of_words(count: int) -> ir.FunctionType:
    return ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * count)


@functools.cache
def _type(dtype: np.dtype, width: int = 1) -> ir.Type:
    if width > 1:
        return ir.VectorType(_type(dtype), width)
    if dtype.kind == "c":  # as it lies in memory
        return ir.ArrayType(_type(real_dtype(dtype)), 2)
    if dtype.kind == "f":
        return ir.FloatType() if dtype == np.float32 else ir.DoubleType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


class _Splat(ir.Value):
    """A vector with one constant in every lane. llvmlite's own would print it once for each."""

    def __init__(self, vector: ir.VectorType, number: ir.Constant) -> None:
        self.type, self._text = vector, f"splat ({number})"

    def get_reference(self) -> str:
        return self._text


def _in_memory(dtype: np.dtype) -> np.dtype:
    """A boolean is one bit in a register, and a byte in memory."""
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def _binary(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[..., Lanes]:
    def method(self: Lanes, other: Any) -> Lanes:
        x, y = self, self.like(other)
        if x.dtype.kind == "b" and on_floats:  # In arithmetic, booleans count as 0 and 1.
            x, y = x.astype(WORD), y.astype(WORD)
        x, y = (y, x) if reflected else (x, y)
        instruction = on_floats if x.dtype.kind == "f" else on_integers
        is_unsigned_division = instruction == "sdiv" and x.dtype.kind == "u"
        build = getattr(x.code.builder, "udiv" if is_unsigned_division else instruction)
        return x.new(build(x.value, y.value))

    return method


def _comparison(test: str) -> Callable[..., Lanes]:
    def method(self: Lanes, other: Any) -> Lanes:
        builder = self.code.builder
        if self.dtype.kind == "f":  # With a NaN, only != holds.
            compare = builder.fcmp_unordered if test == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.dtype.kind == "i" else builder.icmp_unsigned
        return self.new(compare(test, self.value, self.like(other).value), BOOL)

    return method


class Lanes:
    """`width` numbers of one dtype in a register. A Python number beside it takes on that dtype."""

    __slots__ = ("code", "dtype", "value", "width")
    __array_ufunc__ = None

    def __init__(self, code: Code, value: ir.Value, dtype: np.dtype) -> None:
        self.code, self.value, self.dtype = code, value, dtype
        self.width: int = value.type.count if type(value.type) is ir.VectorType else 1

    def new(self, value: ir.Value, dtype: np.dtype | None = None) -> Lanes:
        """Wrap the result of an instruction, which by default has this dtype."""
        return Lanes(self.code, value, self.dtype if dtype is None else dtype)

    def like(self, other: Any) -> Lanes:
        """`other` with this dtype and width."""
        if isinstance(other, Lanes):
            return other.astype(self.dtype)
        return self.code.constant(other, self.dtype, self.width)

    __add__, __radd__ = _binary("fadd", "add"), _binary("fadd", "add", True)
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", True)
    __mul__, __rmul__ = _binary("fmul", "mul"), _binary("fmul", "mul", True)
    __truediv__, __rtruediv__ = _binary("fdiv", "sdiv"), _binary("fdiv", "sdiv", True)
    __and__, __or__, __xor__ = _binary("", "and_"), _binary("", "or_"), _binary("", "xor")
    __lshift__, __mod__ = _binary("", "shl"), _binary("", "srem")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __rshift__(self, other: Any) -> Lanes:
        shift = self.code.builder.ashr if self.dtype.kind == "i" else self.code.builder.lshr
        return self.new(shift(self.value, self.like(other).value))

    def __neg__(self) -> Lanes:
        return self.new(self.code.builder.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Lanes:
        if self.dtype.kind == "f":
            return self.call("fabs")
        return where(self < 0, -self, self) if self.dtype.kind == "i" else self

    def call(self, intrinsic: str, *others: Any) -> Lanes:
        """Call one of LLVM's functions from floats to a float, such as ``sqrt``."""
        suffix = f"{f'v{self.width}' * (self.width > 1)}f{8 * self.dtype.itemsize}"
        operands = [self.value, *(self.like(x).value for x in others)]
        signature = ir.FunctionType(self.value.type, [x.type for x in operands])
        function = self.code.module.declare_intrinsic(f"llvm.{intrinsic}.{suffix}", (), signature)
        return self.new(self.code.builder.call(function, operands))

    def astype(self, dtype: Any) -> Any:
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if new.kind == "b":
            return self != 0
        if new.kind == "c":
            return ComplexLanes(self.astype(real_dtype(new)), 0)
        if old.kind == "f" and new.kind != "f":
            return self._to_integer(new)
        if old.kind == "f":
            return self._cast("fpext" if new.itemsize > old.itemsize else "fptrunc", new)
        if new.kind == "f":
            return self._cast("sitofp" if old.kind == "i" else "uitofp", new)
        if old.kind == "b" or new.itemsize > old.itemsize:
            return self._cast("sext" if old.kind == "i" else "zext", new)
        return self.view(new) if new.itemsize == old.itemsize else self._cast("trunc", new)

    def _to_integer(self, dtype: np.dtype) -> Lanes:
        """As in C, a float becomes a small integer by way of a wide one."""
        wide = np.dtype(np.int32) if dtype.itemsize < 4 else WORD if dtype == np.uint32 else dtype
        whole = self._cast("fptoui" if wide.kind == "u" else "fptosi", wide)
        # Out of range that is LLVM's poison, which `freeze` makes some ordinary number.
        # IRBuilder has no method for it.
        block = self.code.builder.block
        block.instructions.append(ir.Instruction(block, whole.value.type, "freeze", [whole.value]))
        self.code.builder.position_at_end(block)
        whole = whole.new(block.instructions[-1]).astype(dtype)
        if wide.kind == "u":  # A negative number wraps round.
            return where(self < 0, self.astype(WORD).view(dtype), whole)
        return whole

    def view(self, dtype: Any) -> Lanes:
        """The same bits as numbers of another dtype."""
        return self._cast("bitcast", np.dtype(dtype))

    def _cast(self, instruction: str, dtype: np.dtype) -> Lanes:
        build = getattr(self.code.builder, instruction)
        return self.new(build(self.value, _type(dtype, self.width)), dtype)

    def lane(self, index: int) -> Lanes:
        if self.width == 1:
            return self
        return self.new(self.code.builder.extract_element(self.value, _LANE_NUMBER(index)))

    def shuffled(self, indices: Sequence[int], following: Lanes | None = None) -> Lanes:
        """A vector of the lanes with these indices. They count on into a `following` vector."""
        if len(indices) == 1:
            return self.lane(indices[0])
        mask = ir.VectorType(_LANE_NUMBER, len(indices))(list(indices))
        second = self.value.type(ir.Undefined) if following is None else following.value
        return self.new(self.code.builder.shuffle_vector(self.value, second, mask))

    def repeated(self, width: int) -> Lanes:
        """This one number in every lane."""
        return vector([self], width).shuffled([0] * width)

    def any(self) -> Lanes:
        bits = self.code.builder.bitcast(self.value, ir.IntType(self.width))
        return self.new(self.code.builder.icmp_unsigned("!=", bits, bits.type(0)))


def where(condition: Lanes, a: Any, b: Any) -> Any:
    """At least one of `a` and `b` must be lanes."""
    if isinstance(a, ComplexLanes):
        return ComplexLanes(where(condition, a.real, b.real), where(condition, a.imag, b.imag))
    a, b = (a, a.like(b)) if isinstance(a, Lanes) else (b.like(a), b)
    chosen = a.code.builder.select(condition.astype(BOOL).value, a.value, b.value)
    if a.width == 1:  # LLVM would make a branch of it in a tight loop, such as a sort's.
        chosen.set_metadata("unpredictable", a.code.module.add_metadata([]))
    return a.new(chosen)


def minimum(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


def maximum(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the processor can."""
    if isinstance(a, ComplexLanes):
        real, imag = fma(a.real, b.real, c.real), fma(a.real, b.imag, c.imag)
        return ComplexLanes(fma(-a.imag, b.imag, real), fma(a.imag, b.real, imag))
    return a.call("fma", b, c) if a.code.has_fma and a.dtype.kind == "f" else a * b + c


def vector(numbers: Sequence[Any], width: int) -> Any:
    """A vector whose first lanes are these single numbers."""
    first = numbers[0]
    if width == 1:
        return first
    if isinstance(first, ComplexLanes):
        reals, imags = zip(*((z.real, z.imag) for z in numbers), strict=True)
        return ComplexLanes(vector(reals, width), vector(imags, width))
    value = _type(first.dtype, width)(ir.Undefined)
    for index, number in enumerate(numbers):
        value = first.code.builder.insert_element(value, number.value, _LANE_NUMBER(index))
    return first.new(value)


def _interleaved(z: ComplexLanes) -> Lanes:
    if z.width == 1:
        return vector([z.real, z.imag], 2)
    order = [lane + part for lane in range(z.width) for part in (0, z.width)]
    return z.real.shuffled(order, z.imag)


def call_c(name: str, *operands: Lanes) -> Lanes:
    """Call a function of the C maths library, such as ``cbrt``, once for each lane."""
    first, module = operands[0], operands[0].code.module
    name, number = name + "f" * (first.dtype == np.float32), _type(first.dtype)
    function = module.declare_intrinsic(name, (), ir.FunctionType(number, [number] * len(operands)))
    function.attributes.add("nobuiltin")  # LLVM must not rewrite it in one tier and not the other.
    return for_each_lane(function, operands)


def for_each_lane(function: ir.Function, operands: Sequence[Lanes], *last: ir.Value) -> Lanes:
    """Call a function of numbers once for each lane, with the same `last` arguments."""
    first = operands[0]
    lanes = [[*(x.lane(index).value for x in operands), *last] for index in range(first.width)]
    return vector([first.new(first.code.builder.call(function, xs)) for xs in lanes], first.width)


class Pointer:
    """The address of numbers of one dtype. Adding to it counts elements."""

    __slots__ = ("code", "dtype", "value")

    def __init__(self, code: Code, value: ir.Value, dtype: np.dtype) -> None:
        self.code, self.value, self.dtype = code, value, dtype

    def __add__(self, count: int | Lanes) -> Pointer:
        if isinstance(count, int) and not count:
            return self
        element, offset = _type(_in_memory(self.dtype)), self.code.word(count).value
        moved = self.code.builder.gep(self.value, [offset], source_etype=element)
        return Pointer(self.code, moved, self.dtype)

    def __getitem__(self, index: int | Lanes) -> Any:
        return (self + index).load()

    def __setitem__(self, index: int | Lanes, value: Any) -> None:
        is_number = isinstance(value, int | float)
        (self + index).store(self.code.constant(value, self.dtype) if is_number else value)

    @property
    def address(self) -> Lanes:
        return Lanes(self.code, self.code.builder.ptrtoint(self.value, _type(WORD)), WORD)

    def load(self, width: int = 1, stride: int | Lanes = 1) -> Any:
        if isinstance(stride, int) and stride == 0:
            return self.load().repeated(width)
        if not (isinstance(stride, int) and stride == 1):
            return vector([(self + stride * lane).load() for lane in range(width)], width)
        if self.dtype.kind == "c":
            parts = self._of_parts().load(2 * width)
            return ComplexLanes(*(parts.shuffled(range(i, 2 * width, 2)) for i in (0, 1)))
        stored = _in_memory(self.dtype)
        value = self.code.builder.load(self.value, align=1, typ=_type(stored, width))
        return Lanes(self.code, value, stored).astype(self.dtype)

    def store(self, lanes: Lanes, stride: int | Lanes = 1) -> None:
        if not (isinstance(stride, int) and stride == 1):
            for lane in range(lanes.width):
                (self + stride * lane).store(lanes.lane(lane))
        elif self.dtype.kind == "c":
            self._of_parts().store(_interleaved(lanes.astype(self.dtype)))
        else:
            stored = lanes.astype(self.dtype).astype(_in_memory(self.dtype))
            self.code.builder.store(stored.value, self.value, align=1)

    def acquire(self) -> Lanes:
        """Load atomically, and see all that the writer had written before."""
        value = self.code.builder.load_atomic(self.value, "acquire", 8, typ=_type(self.dtype))
        return Lanes(self.code, value, self.dtype)

    def release(self, word: int) -> None:
        """Store atomically, after all earlier writes."""
        typed = self.code.builder.inttoptr(self.address.value, _type(WORD).as_pointer())
        self.code.builder.store_atomic(self.code.word(word).value, typed, "release", 8)

    def exchange(self, word: int | Lanes, operation: str = "xchg") -> Lanes:
        """Store, or "add", in one indivisible step after all earlier writes. Give the old word."""
        builder, value = self.code.builder, self.code.word(word).value
        return Lanes(self.code, builder.atomic_rmw(operation, self.value, value, "seq_cst"), WORD)

    def _of_parts(self) -> Pointer:
        return Pointer(self.code, self.value, real_dtype(self.dtype))


class Variable:
    """Lanes that can be set again. LLVM keeps them in a register."""

    def __init__(self, start: Lanes) -> None:
        self._builder = builder = start.code.builder
        with builder.goto_entry_block():
            self._places = [(x, builder.alloca(x.value.type)) for x in _parts(start)]
        self.set(start)

    def get(self) -> Any:
        parts = [like.new(self._builder.load(address)) for like, address in self._places]
        return ComplexLanes(*parts) if len(parts) == 2 else parts[0]

    def set(self, lanes: Lanes) -> None:
        for part, (_, address) in zip(_parts(lanes), self._places, strict=True):
            self._builder.store(part.value, address)


def _parts(x: Lanes | ComplexLanes) -> list[Lanes]:
    return [x.real, x.imag] if isinstance(x, ComplexLanes) else [x]


class Code:
    """A module with one function, ``kernel(views, args) -> status``, as `abi` describes it."""

    def __init__(self, symbol: str, words: int = 0) -> None:
        """With `words` it is no kernel but a function of so many words, the `parameters`."""
        self.has_fma, self._is_x86 = processor.has_fma(), processor.is_x86()
        #: What the kernel returns at its end.
        self.status: int | Lanes = NEXT
        self.module = ir.Module()
        function = ir.Function(self.module, _of_words(words) if words else _KERNEL, symbol)
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block("entry"))
        self.parameters = [Lanes(self, x, WORD) for x in function.args[:words]]
        if not words:
            for parameter, name in zip(function.args, ("views", "args"), strict=True):
                parameter.name = name
                parameter.add_attribute("noalias")
            self.views, self.args = (Pointer(self, x, WORD) for x in function.args)
        self._argument_numbers = itertools.count()

    def finish(self, status: int | Lanes | None = None) -> None:
        self.builder.ret(self.word(self.status if status is None else status).value)

    def finish_if(self, condition: Lanes, status: int | Lanes = STOP) -> None:
        with self.when(condition, is_rare=True):
            self.finish(status)

    def view(self, index: int | Lanes, dtype: np.dtype) -> Pointer:
        """The start of one of the step's views."""
        return Pointer(self, self.builder.load((self.views + index).value, typ=_POINTER), dtype)

    def argument(self) -> Lanes:
        """The next of the step's integers."""
        return self.next_argument().load()

    def next_argument(self) -> Pointer:
        """The address of the next of the step's integers."""
        return self.args + next(self._argument_numbers)

    def argument_at(self, index: int | Lanes) -> Lanes:
        return (self.args + index).load()

    def pointer(self, address: Lanes, dtype: np.dtype = WORD) -> Pointer:
        return Pointer(self, self.builder.inttoptr(address.value, _POINTER), dtype)

    def scratch(self, dtype: np.dtype, size: int) -> Pointer:
        """An array on the stack."""
        with self.builder.goto_entry_block():
            array = self.builder.alloca(ir.ArrayType(ir.IntType(8), size * dtype.itemsize))
        array.type, array.align = _POINTER, 64  # Untyped, so that it takes vectors of any width.
        return Pointer(self, array, dtype)

    def constant(self, number: Any, dtype: np.dtype, width: int = 1) -> Any:
        if dtype.kind == "c":
            return ComplexLanes(self.constant(number.real, real_dtype(dtype), width), number.imag)
        value = _type(dtype)(float(dtype.type(number)) if dtype.kind == "f" else int(number))
        return Lanes(self, value if width == 1 else _Splat(_type(dtype, width), value), dtype)

    def word(self, count: int | Lanes) -> Lanes:
        return count.astype(WORD) if isinstance(count, Lanes) else self.constant(count, WORD)

    def ticks(self) -> Lanes:
        """The processor's clock."""
        signature = ir.FunctionType(_type(WORD), [])
        clock = self.module.declare_intrinsic("llvm.readcyclecounter", (), signature)
        return Lanes(self, self.builder.call(clock, []), WORD)

    def spin_hint(self) -> None:
        """Tell the processor that this loop is a busy wait."""
        name, given = (
            ("x86.sse2.pause", []) if self._is_x86 else ("aarch64.hint", [_LANE_NUMBER(1)])
        )
        signature = ir.FunctionType(ir.VoidType(), [x.type for x in given])
        self.builder.call(self.module.declare_intrinsic(f"llvm.{name}", (), signature), given)

    def when(
        self, condition: Lanes, is_rare: bool = False
    ) -> contextlib.AbstractContextManager[Any]:
        """``if condition:``"""
        return self.builder.if_then(condition.astype(BOOL).value, False if is_rare else None)

    def either(self, condition: Lanes) -> contextlib.AbstractContextManager[Any]:
        """Gives two contexts, for ``if condition:`` and ``else:``."""
        return self.builder.if_else(condition.astype(BOOL).value)

    @contextlib.contextmanager
    def loop(
        self,
        stop: int | Lanes,
        start: int | Lanes = 0,
        step: int | Lanes = 1,
        go_on: Variable | None = None,
    ) -> Iterator[Lanes]:
        """``for i in range(start, stop, step):``, ending with ``if not go_on: break``."""
        builder, counter = self.builder, Variable(self.word(start))
        body, after = builder.append_basic_block("loop"), builder.append_basic_block("after")
        builder.cbranch((self.word(start) < stop).value, body, after)
        builder.position_at_end(body)
        yield (i := counter.get())
        counter.set(following := i.new(builder.add(i.value, i.like(step).value, flags=["nsw"])))
        again = following < stop if go_on is None else (following < stop) & go_on.get()
        builder.cbranch(again.value, body, after)
        builder.position_at_end(after)

    @contextlib.contextmanager
    def loop_while(self, condition: Callable[[], Lanes]) -> Iterator[None]:
        """``while condition():``"""
        builder = self.builder
        body, after = builder.append_basic_block("loop"), builder.append_basic_block("after")
        builder.cbranch(condition().value, body, after)
        builder.position_at_end(body)
        yield
        builder.cbranch(condition().value, body, after)
        builder.position_at_end(after)

    def switch(self, choice: Lanes, count: int) -> Iterator[int]:
        """Gives each number below `count`, for the caller to write what happens in that case."""
        builder = self.builder
        cases = [builder.append_basic_block("case") for _ in range(count)]
        after, switch = builder.append_basic_block("after"), builder.switch(choice.value, cases[0])
        for number, case in enumerate(cases):
            switch.add_case(choice.value.type(number), case)
            builder.position_at_end(case)
            yield number
            builder.branch(after)
        builder.position_at_end(after)

    def call_kernel(self, address: Lanes, views: Sequence[Pointer], argument: int) -> None:
        """Call another kernel with one integer argument. If it stops, so does this one."""
        words = self.scratch(WORD, len(views) + 1)
        for index, view in enumerate(views):
            self.builder.store(view.value, (words + index).value)
        (args := words + len(views)).store(self.word(argument))
        self.finish_if(self.call(address, words, args) != NEXT)

    def call(self, address: Lanes, *arguments: int | Lanes | Pointer) -> Lanes:
        """Call a kernel, or any C function of words and addresses. The result is a word."""
        function = self.builder.inttoptr(address.value, _of_words(len(arguments)).as_pointer())
        words = [x.address if isinstance(x, Pointer) else self.word(x) for x in arguments]
        return address.new(self.builder.call(function, [x.value for x in words]))


class Function(NamedTuple):
    """Describes the code that ``writer(code, *constants)`` writes."""

    writer: Callable[..., None]
    constants: tuple[Any, ...] = ()
    #: The number of its parameters, unless it is a kernel.
    words: int = 0
    #: See `library`.
    is_brief: bool = False

    def write(self, code: Code) -> None:
        self.writer(code, *self.constants)

    def __repr__(self) -> str:
        return f"{self.writer.__module__}.{self.writer.__name__}{self.constants}"

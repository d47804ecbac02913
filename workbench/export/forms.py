"""The NumPy expression for each operator.

Common operators have a form of their own, as people write them. Any other is called by its name in
NumPy or SciPy, or by a copy of its implementation, or else is replaced by its decomposition.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from workbench.compiler.try_blocks import succeeds
from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import OPS
from workbench.core.node import Node, Var
from workbench.core.op import Fold, Op
from workbench.core.values import Shape
from workbench.export import stand_ins
from workbench.export.constants import dtype_text, number_text, scalar_text, shape_text
from workbench.export.definitions import Definitions, NotWritable, public_name
from workbench.export.names import is_plain_name
from workbench.ops.index import Key

#: How tightly Python binds, from the loosest to the tightest.
Binding = enum.IntEnum("Binding", "COMPARISON OR XOR AND SHIFT SUM PRODUCT SIGN POWER ATOM")


class Expression(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    @property
    def atom(self) -> str:
        return self.within(Binding.ATOM)


INFIX = {
    "equal": ("==", Binding.COMPARISON), "not_equal": ("!=", Binding.COMPARISON),
    "less": ("<", Binding.COMPARISON), "less_equal": ("<=", Binding.COMPARISON),
    "greater": (">", Binding.COMPARISON), "greater_equal": (">=", Binding.COMPARISON),
    "bitwise_or": ("|", Binding.OR), "bitwise_xor": ("^", Binding.XOR),
    "bitwise_and": ("&", Binding.AND),
    "left_shift": ("<<", Binding.SHIFT), "right_shift": (">>", Binding.SHIFT),
    "add": ("+", Binding.SUM), "subtract": ("-", Binding.SUM),
    "multiply": ("*", Binding.PRODUCT), "divide": ("/", Binding.PRODUCT),
    "floor_divide": ("//", Binding.PRODUCT), "remainder": ("%", Binding.PRODUCT),
    "matmul": ("@", Binding.PRODUCT), "power": ("**", Binding.POWER),
}  # fmt: skip
_MAY_WRAP = ("add", "subtract", "multiply", "negative", "power")
_MAKE_ARRAYS = frozenset(["where", "astype", "concatenate", "stack", "cumsum"])


def key_text(key: Key, shape: Shape) -> str:
    """What stands between the brackets, with no more bounds than it needs."""
    parts, sizes = [], iter(shape)
    for part in key:
        size = None if part is None else next(sizes)
        if not isinstance(part, range):
            parts.append(str(part))
        elif not part:
            parts.append(":0")
        else:
            whole = range(size)[:: part.step]  # type: ignore[arg-type]
            start = "" if part[0] == whole[0] else part[0]
            stop = "" if not 0 <= part[-1] + part.step < size else part.stop  # type: ignore[operator]
            parts.append(f"{start}:{stop}" + f":{part.step}" * (part.step != 1))
    while len(parts) > 1 and parts[-1] == ":":
        parts.pop()
    return ", ".join(parts) or "()"


def _reshape(node: Node, x: Expression, shape: Shape) -> str:
    old = node.operands[0].shape
    if old and 1 not in old and old == tuple(size for size in shape if size != 1):
        return f"{x.atom}[{key_text(tuple(None if n == 1 else range(n) for n in shape), old)}]"
    return f"{x.atom}.reshape({', '.join(map(str, shape)) or '()'})"


def _transpose(node: Node, x: Expression, axes: Shape) -> str:
    if axes == tuple(reversed(range(len(axes)))):
        return f"{x.atom}.T"
    is_of_matrices = axes == (*range(len(axes) - 2), len(axes) - 1, len(axes) - 2)
    return f"{x.atom}.mT" if is_of_matrices else f"{x.atom}.transpose{tuple(map(int, axes))}"


def _reduction(node: Node, x: Expression, axes: Shape, keepdims: bool) -> str:
    options = [f"axis={shape_text(axes)}"] * (len(axes) != node.operands[0].ndim)
    options += ["keepdims=True"] * keepdims + _accumulator(node) * (node.op.name == "sum")
    return f"np.{node.op.name}({', '.join([x.text, *options])})"


def _accumulator(node: Node) -> list[str]:
    """NumPy would add small integers in a wider dtype."""
    dtype = node.results[0].dtype
    return [f"dtype={dtype_text(dtype)}"] * (dtype.kind in "biu" and dtype.itemsize < 8)


def _listed(parts: Sequence[Expression]) -> str:
    return f"[{', '.join(x.text for x in parts)}]"


_FORMS: dict[str, Callable[..., str | Expression]] = {
    "negative": lambda node, x: Expression(f"-{x.within(Binding.POWER)}", Binding.SIGN),
    "logical_not": lambda node, x: (
        Expression(f"~{x.atom}", Binding.SIGN)
        if node.operands[0].dtype == bool
        else f"np.logical_not({x})"
    ),
    "absolute": lambda node, x: f"np.abs({x})",
    "where": lambda node, *xs: f"np.where({_listed(xs)[1:-1]})",
    "astype": lambda node, x, dtype: f"{x.atom}.astype({dtype_text(dtype)})",
    "real": lambda node, x: f"{x.atom}.real",
    "imag": lambda node, x: f"{x.atom}.imag",
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast_to": lambda node, x, shape: f"np.broadcast_to({x}, {shape_text(shape)})",
    "concatenate": lambda node, *xs, axis: f"np.concatenate({_listed(xs)}, axis={axis})",
    "stack": lambda node, *xs: f"np.array({_listed(xs)})",
    "index": lambda node, x, key: f"{x.atom}[{key_text(key, node.operands[0].shape)}]",
    "take": lambda node, x, rows: f"{x.atom}[{rows}]",
    "cumsum": lambda node, x, axis: (
        f"np.cumsum({', '.join([x.text, f'axis={axis}', *_accumulator(node)])})"
    ),
    **dict.fromkeys(["sum", "max", "min"], _reduction),
}


def _own_name(op: Op) -> str | None:
    """The name of one of the library's operators. A user's may be called the same."""
    return op.name if OPS.get(op.name) is op else None


@functools.lru_cache(maxsize=1024)
def _ufunc(op: Op) -> np.ufunc | None:
    """The ufunc that computes an operator, if there is one."""
    if isinstance(op.impl, np.ufunc) and public_name(op.impl):
        return op.impl
    name = _own_name(op)
    named = getattr(np, name, None) if name in INFIX else getattr(scipy.special, name or "", None)
    return named if isinstance(named, np.ufunc) else None


def makes_array(node: Node) -> bool:
    """Whether its expression surely gives new memory, as opposed to a view or an operand."""
    name = _own_name(node.op)
    if name == "take":
        return bool(node.operands[1].shape)
    return name in _MAKE_ARRAYS or type(node.op.kernel) is Fold or _ufunc(node.op) is not None


def makes_scalar(node: Node) -> bool:
    """Whether a result with no axes is surely a NumPy scalar, as opposed to an array."""
    is_read = _own_name(node.op) == "index"
    return is_read or type(node.op.kernel) is Fold or _ufunc(node.op) is not None


@functools.lru_cache(maxsize=1024)
def needs_decomposition(op: Op) -> bool:
    if op.decomposition is None or op.name == "assume" or _ufunc(op):
        return False
    if _own_name(op) in (*_FORMS, "add_at", "recompute"):
        return False
    if _own_name(op) in (None, "slopeless"):
        return True
    try:
        (definitions := Definitions()).refer(op)
        definitions.complete()
    except NotWritable:
        return True
    return False


def scalar(var: Var, is_bare: bool) -> Expression:
    """A constant with no axes. A bare one is a Python number."""
    if not is_bare:
        return Expression(scalar_text(var.constant[()]))
    text = number_text(var.constant[()])
    return Expression(text, Binding.SIGN if text.startswith("-") else Binding.ATOM)


def _is_scalar(var: Var) -> bool:
    return var.constant is not None and not var.shape


def _takes_bare_numbers(node: Node) -> bool:
    """Whether NumPy would give a Python number the dtype of the constant that it stands for."""
    is_choice = _own_name(node.op) == "where"
    operands = node.operands[is_choice:]
    if not (is_choice or _ufunc(node.op)) or len({x.dtype for x in operands}) > 1:
        return False
    return not all(map(_is_scalar, operands)) or (is_choice and operands[0].dtype == float)


def expression(
    node: Node, operand: Callable[[Var], Expression], definitions: Definitions
) -> Expression:
    """The expression of a node. `operand` gives that of each variable but a constant number."""
    op, name, (result,) = node.op, _own_name(node.op), node.results
    is_bare = _takes_bare_numbers(node)
    xs = [scalar(x, is_bare) if _is_scalar(x) else operand(x) for x in node.operands]
    # On scalars, Python's signs would warn where integers wrap around, as random bits do.
    wraps = not result.shape and result.dtype.kind in "iu" and result.dtype != np.int64
    if wraps and name in _MAY_WRAP:
        return Expression(f"np.{name}({_listed(xs)[1:-1]})")
    if name in INFIX:
        sign, binding = INFIX[name]
        left = binding + (binding in (Binding.POWER, Binding.COMPARISON))
        right = Binding.SIGN if binding is Binding.POWER else binding + 1
        return Expression(f"{xs[0].within(left)} {sign} {xs[1].within(right)}", binding)
    if name in _FORMS:
        form = _FORMS[name](node, *xs, **node.params)
        return form if isinstance(form, Expression) else Expression(form)
    try:
        return Expression(_call(node, [x.text for x in xs], definitions))
    except NotWritable as missing:
        if name is None:
            what = f"to_source cannot write the operator {op.name}, which is Python of your own."
            fix = "Write it in NumPy. One of wb.extend's needs a kernel or a decomposition."
        else:
            what = f"to_source cannot write {name}: it needs {missing}, which NumPy and SciPy lack."
            fix = "Write that step with other functions, or leave it outside the function."
        raise UnsupportedError(what, fix, node.source) from None


def _call(node: Node, arguments: list[str], definitions: Definitions) -> str:
    op, params = node.op, node.params
    function: Any = op
    if op is succeeds:
        arguments.insert(0, definitions.refer(params["of"]))
        raising = {"raising": params["raising"]} if params["raising"] else {}
        function, params = stand_ins.succeeds, dict(params["params"]) | raising
    elif _own_name(op) == "check_index":
        function = stand_ins.check_index
    elif _own_name(op) in ("fftn", "ifftn", "rfftn", "irfftn"):
        function = getattr(scipy.fft, op.name)
    elif len({x.dtype for x in node.operands}) == 1:
        function = _ufunc(op) or op
    for key, value in params.items():  # A user's operator may get any string as a keyword.
        text = definitions.refer(value)
        arguments.append(f"{key}={text}" if is_plain_name(key) else f"**{{{key!r}: {text}}}")
    text = f"{definitions.refer(function, op.name)}({', '.join(arguments)})"
    definitions.complete()
    return text

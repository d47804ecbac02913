"""The CPU's routines in words: what each step is called, its line of code, and how it works."""

from __future__ import annotations

import math
from collections.abc import Sequence

from workbench.compiler.cpu.routines.fft import radices
from workbench.compiler.program import Step
from workbench.core.values import Shape, is_complex

#: By a step's kind: its name, if that is another, and how it works.
_ROUTINES = {
    "take": ("gather", "It copies the rows that the indices name."),
    "scatter": ("", "It writes the updates into the rows that the indices name, in place."),
    "scatter_add": ("", "It adds the updates to the rows that the indices name, in place."),
    "check_index": ("", "It raises if an index is out of range, and wraps the negative ones."),
    "check_bounds": ("", "It raises if a number is out of its range."),
    "argsort": ("", "A merge sort, which gives the positions in sorted order."),
    "searchsorted": ("", "A binary search for each value."),
    "cumsum": ("", "A running sum along one axis, in order."),
    "argmax": ("", "One pass along the axis, which keeps the largest so far and its position."),
    "argmin": ("", "One pass along the axis, which keeps the smallest so far and its position."),
    "convolve": (
        "",
        "A direct convolution: the shorter operand, reversed, slides along the other.",
    ),
    "copy": ("transposing copy", "It swaps rows and columns in memory, a small square at a time."),
    "matmul": ("", "A stack of tiny products, each written out in registers."),
    "lu": ("LU factors", "Gaussian elimination, once for all uses of the matrix or its transpose."),
    "cholesky": ("", "Cholesky's factorisation. At a tiny pivot, it leaves the matrix to LAPACK."),
    "substitute": ("substitution", "It solves with a triangular matrix, a row at a time."),
    "determinant": ("", "It multiplies the pivots of the LU factors, or adds their logarithms."),
    "order": ("row order", "It turns LAPACK's row exchanges into an order of the rows and a sign."),
    "lapack": ("LAPACK", "The plan calls LAPACK itself, on a copy of the matrix by columns."),
    "check": (
        "result check",
        "If the result is not finite, a pivot was tiny or LAPACK failed, Python computes the "
        "operator again. That gives LAPACK's result, or its error.",
    ),
}
_TINY = "For tiny matrices, with all loops written out. A nearly singular one is left to LAPACK."
_TWO_TRIANGLES = "Forward and back substitution with the LU factors."
#: By operator: LAPACK's routines for real numbers and for complex ones.
_LAPACK = {
    **dict.fromkeys(("eigh", "eigvalsh"), (["dsyevd"], ["zheevd"])),
    **dict.fromkeys(("svd", "svdvals"), (["dgesdd"], ["zgesdd"])),
    "qr": (["dgeqrf", "dorgqr"], ["zgeqrf", "zungqr"]),
}


def _operator(step: Step) -> str:
    return step.node.op.name if step.node else ""


def _solves_transposed(step: Step) -> bool:
    return step.routine.constants[-1] == "out"


def routine_name(step: Step) -> str:
    if step.kind == "fft":
        (transform,) = step.routine.constants
        return "i" * (transform.sign > 0) + "r" * transform.is_real + "fft"
    return _ROUTINES.get(step.kind, ("",))[0] or step.kind


def routine_shape(step: Step) -> Shape:
    """That of the array which it works on. Its own views are cut and joined to suit the kernel."""
    if step.node is None or step.kind == "copy":
        return (step.views[0].size,)
    among = {"take": step.node.results, "scatter": step.node.operands[2:]}
    arrays = among.get(step.kind.removesuffix("_add"), step.node.operands)
    return max((x.shape for x in arrays), key=math.prod)


def routine_how(step: Step) -> str:
    if step.kind == "fft":
        (transform,) = step.routine.constants
        passes = " × ".join(map(str, radices(transform.length) or [1]))
        half = ", as a complex one of half that length" * transform.is_halved
        return (
            f"A fast Fourier transform of length {transform.n:,} along one axis{half}, with a pass "
            f"for each factor in {passes}."
        )
    if step.routine.is_fixed and step.kind != "matmul":
        return _TINY
    if step.kind == "substitute" and _operator(step) != "triangular_solve":
        return _TWO_TRIANGLES + " It solves with the matrix's transpose." * _solves_transposed(step)
    how = _ROUTINES[step.kind][1]
    return how + " If two are equal, NumPy sorts instead." * (
        step.kind == "argsort" and step.routine.may_stop
    )


def _as_in_graph(arrays: list[str], operands: Sequence[str]) -> list[str]:
    """The graph's name for each operand that is a view, such as a transpose, of another array."""
    return [x if x.startswith(f"{own}[") else own for x, own in zip(arrays, operands, strict=False)]


def routine_code(step: Step, names: Sequence[str], operands: Sequence[str]) -> list[str]:
    """`names` are those of its views, and `operands` its node's. Tables are left out."""
    out, *given = (
        x for x, view in zip(names, step.views, strict=True) if not view.buffer.is_workspace
    )
    function, operator = step.kind, _operator(step)
    match step.kind:
        case "check":
            again = f"{out} = {operator}({', '.join(_as_in_graph(given, operands))})  # in Python"
            return [f"if {out} is doubtful:", f"    {again}"]
        case "lapack":
            real, complex_ = _LAPACK.get(operator, (["dgetrf"], ["zgetrf"]))
            return [
                f"{x}({out})  # in place" for x in (complex_ if is_complex(step.views[0]) else real)
            ]
        case "scatter" | "scatter_add":
            given = [out, *given]
        case "take":
            given.reverse()
        case "fft":
            function, given = routine_name(step), given[:1]
        case "convolve":
            function, given = "correlate", given[1:]
        case "copy":
            function = "transposing_copy"
            out += "[…]" * (not step.views[0].fills_buffer)
        case "substitute" if operator == "triangular_solve":
            given = _as_in_graph(given, operands)
        case "substitute":
            sides = "identity" if operator in ("inv", "cofactors") else given[1]
            given = [given[0] + ".T" * _solves_transposed(step), sides]
        case "determinant" | "order":
            given = given[:1]
        case _:
            given = _as_in_graph(given, operands)
    return [f"{out} = {function}({', '.join(given)})"]

"""`to_source`: traces a function, and puts the module's text together.

A derivative is traced twice: with the plain chain rule, and with care for masks, infinities and
kinks. If care adds little, that is the code. Otherwise the function has the plain rule, which
people can read, and hands over to a second function where that fails, as a plan of `jit` does.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.differentiation import AssumptionFailed, Care, assume, care
from workbench.compiler.branches import Answer, BranchingStage
from workbench.compiler.collector import collecting_seldom
from workbench.compiler.signature import Arguments
from workbench.compiler.tracing import trace
from workbench.core.boundary import boundary
from workbench.core.errors import UnsupportedError
from workbench.core.graph import Graph
from workbench.core.interpreter import inside_transform, name_of, run_with
from workbench.core.source import user_source
from workbench.core.trees import Tree
from workbench.core.values import describe
from workbench.export import stand_ins
from workbench.export.constants import dtype_text
from workbench.export.definitions import Definitions, NotWritable, literal
from workbench.export.labels import Labeller
from workbench.export.names import Locals, identifier, one_line
from workbench.export.signature import Place, Results, places
from workbench.export.statements import INDENT, Line, Writer
from workbench.export.tidy import Program, tidy
from workbench.numpy._convert import DTYPES
from workbench.transforms.calling import Function, argument_names, check_function
from workbench.transforms.flat_tree import FlatTree

#: Care adds little if it adds at most this fraction of the operators, and so many more.
_LITTLE_FRACTION, _FEW_OPERATORS = 0.1, 2
#: Python compiles blocks that are nested so deep. Of deeper ones it takes some kinds.
_SURELY_COMPILED = 20
_EDGE_CASES = "The same, also where the chain rule meets 0 * inf, a masked NaN or a kink."


class _Traced(NamedTuple):
    program: Program
    result: FlatTree
    answers: Sequence[Answer]
    has_derivatives: bool


@boundary
def to_source(f: Function, /, *args: Tree) -> str:
    """Write `f` as a module that imports only NumPy and SciPy, and defines `function`.

    `function` computes `f` for arguments of the same structure, shapes and dtypes. What `f`
    captures is written into the module. Where `f` branches in Python on its arguments' numbers,
    `function` has the path that `args` take, and raises a ValueError on any other.

    Parameters
    ----------
    f : callable
        Any function that `jit` takes, such as ``wb.grad(loss)``, but for one with a callback or a
        solver of SciPy's, or one that writes into its arguments.
    *args : trees
        Examples of the arguments.

    Returns
    -------
    str

    Examples
    --------
    >>> def f(x):
    ...     y = np.sin(x)
    ...     return y * y
    >>> text = wb.to_source(wb.grad(f), 1.0)
    >>> print(text[text.index("def function") : text.index("def _argument")].strip())
    def function(x):
        x = _argument(x, np.float64, ())
    <BLANKLINE>
        # Line 2: y = np.sin(x)
        y = np.sin(x)
        # Back through line 3: return y * y
        d_y = y + y
        # Back through line 2: y = np.sin(x)
        d_x = d_y * np.cos(x)
        return d_x
    >>> exec(text, module := {})
    >>> module["function"](0.25).round(6), np.sin(0.5).round(6)
    (np.float64(0.479426), np.float64(0.479426))
    """
    check_function("to_source", f, "wb.to_source(wb.grad(f), x)")
    return "".join(f"{line.text}\n" for line in module_lines(f, args))


def module_lines(f: Function, args: tuple[Tree, ...]) -> list[Line]:
    """The lines of `to_source`, each with the user's lines that it comes from."""
    if inside_transform():
        raise UnsupportedError("to_source is inside a transform.", "Call it outside all of them.")
    with collecting_seldom():
        return _Module(f, args).lines()


class _Module:
    def __init__(self, f: Function, args: tuple[Tree, ...]) -> None:
        self._f, self._args, self._definitions = f, args, Definitions()
        self._parameters = argument_names(f, len(args))
        self._places = places(args, self._definitions)
        self._notes: dict[str, None] = {}

    def lines(self) -> list[Line]:
        careful = plain = self._traced(care.get())
        if careful.has_derivatives and care.get() is Care.FULL:
            with contextlib.suppress(AssumptionFailed):  # Constants may be an edge case already.
                plain = self._traced(Care.NONE)
        used, plainly = (Counter(x.op.name for x in y.program.nodes()) for y in (careful, plain))
        checks = plainly.pop(assume.name, 0)
        is_little = used.total() <= plainly.total() * (1 + _LITTLE_FRACTION) + _FEW_OPERATORS
        if not checks or (is_little and len(careful.answers) == len(plain.answers)):
            functions = [self._function("function", careful, is_quiet=used != plainly)]
        else:
            second = self._definitions.names.take("_with_edge_cases")
            functions = [
                self._function("function", plain, is_quiet=True, fallback=second),
                self._function(second, careful, is_quiet=True, is_second=True),
            ]
        texts = [list(map(Line, text.split("\n"))) for text in self._definitions.texts()]
        imports = [f"import {name}" for name in sorted(self._definitions.imports)]
        lines = list(map(Line, [*self._docstring(careful), "", "import numpy as np", *imports]))
        return lines + [x for part in (*functions, *texts) for x in (Line(""), Line(""), *part)]

    def _traced(self, degree: Care, is_again: bool = False) -> _Traced:
        f, labeller = self._f, Labeller()
        arguments = Arguments(f, self._args, {}, ())
        captures = arguments.captures()
        for name, array in captures.arrays.values():
            if type(array) is np.ndarray and array.dtype in DTYPES:
                self._definitions.name_array(array, name)

        def run() -> Any:
            return trace(f, arguments, captures, lambda: BranchingStage("to_source", f))

        traced, change = run_with(care, degree, lambda: labeller.observe(run))
        if traced.writes is not None:
            raise UnsupportedError(
                f"to_source cannot write {name_of(f)}, which changes its arguments.",
                "Change a copy, and return that.",
            )
        if change is not None and not is_again:  # It may have filled a cache, just this once.
            return self._traced(degree, is_again=True)
        if change is not None:
            raise UnsupportedError(
                f"to_source cannot write {name_of(f)}, which reads `{change.name}` and changes it.",
                "Change it outside the function, and pass its value as an argument.",
            )
        graph = traced.graph
        operands = [place for place in self._places if place.is_operand]
        for var, place in zip(graph.inputs, operands, strict=True):
            if place.after:
                labeller.defaults[var] = self._parameters[place.position] + place.after
            else:
                labeller.call_it(var, self._parameters[place.position])
        program = tidy(graph, labeller, hidden=user_source())
        tidied = program.graph  # Its last output may be the token of the guards.
        outputs = tidied.outputs[: len(traced.result.places)]
        program.graph = Graph(tidied.inputs, tidied.nodes, outputs)
        return _Traced(program, traced.result, traced.answers, labeller.has_derivatives)

    def _function(
        self,
        name: str,
        traced: _Traced,
        is_quiet: bool,
        fallback: str = "",
        is_second: bool = False,
    ) -> list[Line]:
        definitions, program = self._definitions, traced.program
        names = Locals(definitions.names)
        parameters = list(map(names.take, self._parameters))
        writer = Writer(program, definitions, names)
        writer.fallback = fallback and f"{fallback}({', '.join(parameters)})"
        head = ['@np.errstate(all="ignore")'] * is_quiet + [f"def {name}({', '.join(parameters)}):"]
        writer.lines += map(Line, head + [f'{INDENT}"""{_EDGE_CASES}"""'] * is_second)

        inputs, classes = iter(program.graph.inputs), dict[type, str]()
        used = {*(x for node in program.graph.nodes for x in node.operands), *program.graph.outputs}
        for place in self._places:
            text = place.text(parameters)
            if not place.is_operand:
                classes.setdefault(type(place.value), text)
                if not is_second:
                    self._check_fixed(place, text, writer)
                continue
            var, convert = next(inputs), definitions.refer(stand_ins.argument)
            call = f"{convert}({text}, {dtype_text(var.dtype)}, {var.shape})"
            if var in used:
                writer.argument(
                    var, local := names.take(program.labels[var].name) if place.after else text
                )
            if not is_second or (var in used and local != text):
                writer.emit(f"{local} = {call}" if var in used else call)
        writer.lines += [Line("")] * (len(writer.lines) > len(head) + is_second)

        results = Results(classes, definitions)
        for line in f"return {results.text(traced.result, writer.body())}".split("\n"):
            writer.emit(line)
        for kind, plain in results.replaced.items():
            self._notes[f"Each {kind} in the result is a {plain} here."] = None
        if writer.deepest >= _SURELY_COMPILED:
            _check_compiles(writer.lines)
        return writer.lines

    def _check_fixed(self, place: Place, text: str, writer: Writer) -> None:
        """The code holds for this very flag or string, and for lists of this length."""
        value = place.value
        try:
            if type(value) in (list, tuple):
                text, value = f"len({text})", len(value)
            expected = literal(value)
        except NotWritable:
            if not any(x.position == place.position and x.is_operand for x in self._places):
                argument = identifier(self._parameters[place.position])
                self._notes[f"The argument {argument} is written into the code."] = None
            return
        writer.emit(f"{self._definitions.refer(stand_ins.fixed)}({text}, {expected})")

    def _docstring(self, traced: _Traced) -> list[str]:
        title = one_line(name_of(self._f)).replace("\\", "\\\\").replace('"', "'")
        inputs = traced.program.graph.inputs
        listed = f", for {', '.join(map(describe, inputs))}" * (0 < len(inputs) <= 4)
        first = f'"""{title} in NumPy{listed}.'
        return [first, "", *self._notes, '"""'] if self._notes else [f'{first}"""']


def _check_compiles(lines: Sequence[Line]) -> None:
    try:
        compile("\n".join(line.text for line in lines), "<to_source>", "exec")
    except (SyntaxError, RecursionError, MemoryError):
        raise UnsupportedError(
            "to_source cannot write loops and branches that are nested deeper than Python allows.",
            "Choose with np.where in the innermost ones.",
        ) from None

"""Runs what `wb.to_source` writes, and holds it to the function that it was written from."""

import ast

import numpy as np

import workbench as wb
from tests.harness import assert_same, is_float


def function_from(text):
    """The module's function. The module may import only NumPy and SciPy."""
    for node in ast.walk(ast.parse(text)):
        assert not isinstance(node, ast.ImportFrom)
        if isinstance(node, ast.Import):
            assert {x.name.partition(".")[0] for x in node.names} <= {"numpy", "scipy"}
    exec(compile(text.encode(), "written", "exec"), module := {})
    return module["function"]


def written(f, *args):
    return function_from(wb.to_source(f, *args))


def body_of(text):
    """The lines of `function`, without those that convert the arguments."""
    lines = text[text.index("def function") :].partition("\n\n\n")[0].split("\n")[1:]
    return [line[4:] for line in lines if line and "_argument(" not in line]


def check(f, args, *others, tolerance=None):
    """The function agrees with `f` at `args` and at the other points, and changes no argument."""
    function = written(f, *args)
    for point in (args, *others):
        given = wb.tree_map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, point)
        assert_same(function(*given), f(*point), tolerance)
        np.testing.assert_equal(wb.tree_leaves(given), wb.tree_leaves(point))


def gradient_of(f, args):
    """The gradient, in all floats, of a real number that depends on all of `f`'s results."""

    def total(*args):
        results = [y for y in wb.tree_leaves(f(*args)) if np.result_type(y).kind in "fc"]
        return sum((np.sum(np.sin(np.real(y) + 2 * np.imag(y))) for y in results), 0.0)

    return wb.grad(total, argnums=tuple(i for i, x in enumerate(args) if is_float(x)))

"""The rules that the tape view writes out are the engine's, for every operator."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from tests.ops.operators import CASES
from tests.viz.tapes import scene, told, written
from workbench.core.interpreter import OPS
from workbench.numpy._convert import unbox
from workbench.numpy._traced import box
from workbench.viz._tape.recording import recorded
from workbench.viz._tape.rules import backward_rule, forward_rule
from workbench.viz._tape.sweep import tangents


@pytest.mark.parametrize("name", [name for name in CASES if OPS[name].derivative])
def test_what_a_written_rule_comes_to_is_what_the_engine_found(name):
    case = CASES[name][0]
    moving = [i for i, x in enumerate(case.operands) if x.dtype.kind in "fc"]

    def f(*xs):
        given = dict(zip(moving, map(unbox, xs), strict=True))
        operands = [given.get(i, x) for i, x in enumerate(case.operands)]
        return np.sum(np.sin(box(OPS[name](*operands, **case.params)))).real

    point = [case.operands[i] for i in moving]
    recording = recorded(f, point)
    row = recording.rows[0]
    use, pushed = recording.uses[row], tangents(recording, 0)
    gradient = wb.grad(f, tuple(range(len(point))))(*point)
    for position, expected in zip(moving, gradient, strict=True):
        assert_allclose(row._terms[position], expected, rtol=1e-12)
        if rule := backward_rule(row, use, position):
            assert_allclose(rule.value, expected, rtol=1e-12)
    if rule := forward_rule(row, use, pushed):
        assert_allclose(np.broadcast_to(rule.value, row.value.shape), pushed[row], rtol=1e-12)


def evaluated(text):
    """A line of numbers, worked out as Python would."""
    code = text.replace("sech²", "sech_squared").replace("²", "**2").replace("·", "*")
    calls = {name: lambda *xs, op=op: op.impl(*map(np.float64, xs)) for name, op in OPS.items()}
    return eval(code, calls)


UNARY = "sin cos tan exp log log2 log1p sqrt cbrt tanh cosh arcsin arccos arctan arctanh abs square"
BINARY = "add subtract multiply divide power hypot arctan2 maximum logaddexp remainder"


@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY.split()])
def test_each_line_of_numbers_is_true_as_written(name):
    def f(*xs):
        return -1.5 * getattr(np, name)(*xs)

    point = (0.7, 0.3)[: 1 + (name in BINARY.split())]
    (tangent,) = told(scene(f, *point, mode="forward"), "forward", "v1")[1:]
    direction = (1.0, 0.0)[: len(point)]
    expected = [*wb.gradient(f, *point), wb.jvp(getattr(np, name), point, direction)[1]]
    for lines, value in zip(
        [*told(scene(f, *point), "backward", "v1"), tangent], expected, strict=True
    ):
        assert "rule of" not in lines[0] and len(lines) > 1
        for side in re.split(r"\+?= ", " ".join(lines[1:]))[1:]:
            assert evaluated(side) == pytest.approx(value, rel=2e-3)


@pytest.mark.parametrize(
    ("function", "point", "rules"),
    [
        (lambda x: np.exp(x), [1.0], ["bar(x) += bar(v1) · v1"]),
        (lambda x: x**3, [2.0], ["bar(x) += bar(v1) · (3 · x ** 2)"]),
        (lambda x, y: x / y, [1.0, 2.0], ["bar(x) += bar(v1) · (1 / y)", "bar(y) += bar(v1) · v1 · (-1 / y)"]),
        (lambda x, y: x**y, [2.0, 3.0], ["bar(x) += bar(v1) · (y · x ** (y - 1))", "bar(y) += bar(v1) · (v1 · log(x))"]),
        (lambda a, b: np.sum(a @ b), [np.eye(2)] * 2, ["bar(a) += bar(v1) @ bᵀ", "bar(b) += aᵀ @ bar(v1)"]),
        (lambda b: np.sum(np.eye(2) + b), [np.ones(2)], ["bar(b) += sum(bar(v1), axes=(0,))"]),
    ],
)  # fmt: skip
def test_rules_read_as_in_a_textbook(function, point, rules):
    assert [lines[0] for lines in told(scene(function, *point), "backward", "v1")] == rules


@pytest.mark.parametrize("f", [lambda x: np.sqrt(x * x), lambda x: np.where(x > 0, np.sqrt(x), x)])
def test_a_rule_that_gives_nan_where_the_sweep_adds_zero_says_so(f):
    (lines,) = told(scene(f, 0.0), "backward", "v2")
    assert lines[2].endswith("· inf") and "adds 0" in lines[3] and lines[4] == "+= 0"


def test_an_operator_that_the_view_never_heard_of_shows_its_declared_rule():
    wrong = wb.extend.elementwise_op("wrong", np.sin, None, lambda x: 7 / x)
    shown = scene(lambda x: wrong(x), 2.0)
    assert written(shown.steps[-1].maths[0]) == [
        "bar(x) += bar(v1) · (7 / x)",
        "+= 1 · (7 / 2)",
        "+= 1 · 3.5 = 3.5",
    ]


def test_a_rule_that_is_a_program_is_named_and_its_amount_shown():
    @wb.custom_jvp
    def cube(x):
        return x**3

    cube.defjvp(lambda xs, ts: (cube(*xs), 3 * xs[0] ** 2 * ts[0]))
    shown = scene(cube, 2.0)
    assert told(shown, "backward", "v1") == [["bar(x) += the reverse rule of cube", "+= 12"]]

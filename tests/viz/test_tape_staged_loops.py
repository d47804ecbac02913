"""In the tape view, `scan` and `while_loop` open as Python's loops do."""

import numpy as np
import pytest

import workbench as wb
from tests.viz.page import drawn
from tests.viz.tapes import ask, block, scene
from tests.viz.test_tape_groups import outline


def python_scan(step, carry, xs=None, length=None):
    ys = []
    for i in range(length or len(xs)):
        carry, y = step(carry, None if xs is None else xs[i])
        ys.append(y)
    return carry, None if y is None else np.stack(ys)


def python_while(condition, body, carry):
    while condition(carry):
        carry = body(carry)
    return carry


def recurrence(scan, _, a):
    last, ys = scan(lambda c, x: (np.sin(c * a) + x, c * x), a, a * np.array([1.0, 2.0, 3.0]))
    return last + np.sum(ys**2)


def vectors(scan, _, a):
    def step(h, x):
        h = np.tanh(np.array([[1, 2], [3, -1]]) @ h * a + x)
        return h, h

    return np.sum(scan(step, a * np.ones(2), np.eye(2))[1] * np.array([[1, 2], [3, 4]]))


def heron(_, while_loop, a):
    return while_loop(lambda x: x * x > 0.701, lambda x: (x + a / x) / 2, a + 1)


def both(scan, while_loop, a):
    def step(c, _):
        return while_loop(lambda x: x < 2, lambda x: block(x) * a + x, c) / 5, None

    return scan(step, a, length=2)[0]


AROUND = {
    "plain": lambda f: f,
    "jit": wb.jit,
    "grad": wb.grad,
    "checkpoint": lambda f: lambda a: wb.checkpointed(f, a),
}


def numbers(function, mode):
    """The operators that carry a derivative, each with its value and that derivative."""
    view = wb.viz.tape(function, 0.7, mode=mode)
    lines = repr(view).split("\nstep")[1].splitlines()[1:]
    rows = [[cell.strip() for cell in line.split("  ") if cell] for line in lines]
    return {tuple(row[1:]) for row in rows if len(row) == 3 and "float" not in row[1]}, view


@pytest.mark.parametrize(
    ("function", "around"),
    [(vectors, "plain"), (recurrence, "grad"), (heron, "grad"), *((both, x) for x in AROUND)],
)
def test_the_numbers_inside_are_those_of_a_python_loop(function, around):
    def staged(a):
        return function(wb.scan, wb.while_loop, a)

    def plain(a):
        return function(python_scan, python_while, a)

    reference = plain if around == "jit" else AROUND[around](plain)
    for mode in ("reverse", "forward"):
        found, view = numbers(AROUND[around](staged), mode)
        assert len(found) > 6 and found <= numbers(reference, mode)[0]
        assert "scan(" not in repr(view) and "while_loop(" not in repr(view)


def test_iterations_and_the_calls_in_them_are_groups():
    def f(a):
        return wb.scan(lambda c, _: (block(c) * a, c), a, length=2)[0]

    iterations = [[f"iteration {i}", ["block", *"..."], "."] for i in (1, 2)]
    assert outline(f) == outline(wb.jit(f)) == [["scan, 2 iterations", *iterations], "."]
    halved = outline(lambda a: wb.while_loop(lambda x: x > 0.2, lambda x: x / 2, a))
    assert halved == [["while_loop, 3 iterations", *"..."]]


def test_a_while_loop_with_a_callback_has_iterations_and_calls_back_once_in_each():
    seen = []

    def body(x):
        wb.callback(seen.append, None, x)
        return x / 2

    found = outline(lambda a: wb.while_loop(lambda x: x > 0.2, body, a))
    assert found == [["while_loop, 3 iterations", *"..."]] and seen == [1, 0.5, 0.25]


def test_a_scan_under_vmap_opens():
    def f(a):
        return recurrence(wb.scan, None, a)

    a = np.array([0.3, 0.7])
    view = wb.viz.tape(lambda a: np.sum(wb.vmap(f)(a)), a)
    assert "scan(" not in repr(view)
    assert drawn(view).nodes[0].derivative == "[{:.4g}, {:.4g}]".format(*map(wb.grad(f), a))


def test_the_step_is_traced_as_often_as_without_the_view_and_leaves_no_dead_rows():
    calls = []

    def f(a):
        def step(c, _):
            calls.append(None)
            return c + np.exp(a), None

        return wb.scan(step, 0, length=5)[0]

    wb.grad(f)(1.0)
    usual = len(calls)
    assert repr(wb.viz.tape(f, 1.0)).count("exp(a)") == 1 and len(calls) == 2 * usual


def test_a_slider_changes_the_number_of_iterations_and_a_nan_opens_its_own():
    def f(a):
        return wb.while_loop(lambda x: x > 0, lambda x: np.sqrt(x - 1) ** 2, a)

    view = wb.viz.tape(f, 2.5)
    assert ask(view, input=0, value=20.5) == ""
    labels = [frame.label for frame in drawn(view).frames]
    assert labels[0] == "while_loop, 21 iterations" and labels[-1] == "iteration 21"
    assert [node.title for node in drawn(view).nodes if node.tag] == ["v62 = sqrt(v61)"]


def test_a_loop_that_is_too_large_stays_one_operator_and_says_so():
    x = np.ones(50_000, np.float32)

    def scanned(a):
        return np.sum(wb.scan(lambda c, _: (c * a, None), x, length=401)[0])

    def looped(a):
        return np.sum(
            wb.while_loop(lambda c: c[0] < 402, lambda c: (c[0] + 1, c[1] * a), (0, x))[1]
        )

    for f, steps, words in (scanned, 401, "it is"), (looped, 402, "its later iterations are"):
        shown = scene(f, 1.0)
        assert shown.nodes[0].derivative == f"{steps * x.size:.4g}"
        assert shown.notes[0].text.endswith(f"too long to open, so {words} one operator.")
    assert scene(lambda a: wb.scan(lambda c, _: (c * a, None), a, length=0)[0], 1.0).notes == []

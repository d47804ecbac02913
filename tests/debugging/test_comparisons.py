"""The tape view and check_grads explain a result that depends on an input only by comparisons."""

import warnings

import numpy as np
import pytest

import workbench as wb


def by_if(a, high=3.0, steps=50):
    low = 0.0
    for _ in range(steps):
        middle = (low + high) / 2
        if middle**2 < a:
            low = middle
        else:
            high = middle
    return low


def by_where(a):
    low, high = np.zeros(np.shape(a)), np.full(np.shape(a), 3.0)
    for _ in range(50):
        middle = (low + high) / 2
        is_low = np.sign(middle**2 - a) < 0
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return low


def by_while_loop(a):
    def halve(ends):
        low, high = ends
        middle = (low + high) / 2
        return np.where(middle**2 < a, middle, low), np.where(middle**2 < a, high, middle)

    return wb.while_loop(lambda ends: ends[1] - ends[0] > 1e-13, halve, (0.0, 3.0))[0]


def golden_section(a):
    low, high, ratio = 0.0, 3.0, (np.sqrt(5) - 1) / 2
    while high - low > 1e-7:
        left, right = high - ratio * (high - low), low + ratio * (high - low)
        if (left - a) ** 2 + np.exp(-left) < (right - a) ** 2 + np.exp(-right):
            high = right
        else:
            low = left
    return low


def said_by_check_grads(f, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            wb.check_grads(f, *args, order=1)
        except ValueError as error:
            return str(error)
    return " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (by_if, 2.0),
        (lambda a: by_if(a, steps=8), 2.0),
        (by_where, 2.0),
        (by_where, np.array([2.0, 3.0])),
        (by_while_loop, 2.0),
        (wb.jit(by_while_loop), 2.0),
        (golden_section, 2.0),
    ],
)
def test_both_say_so_and_name_custom_root(f, a):
    for text in (repr(wb.viz.tape(f, a)), said_by_check_grads(f, a)):
        assert "depends on a" in text
        assert "only through comparisons" in text
        assert "wb.custom_root" in text


def test_only_the_input_at_fault_is_named():
    text = repr(wb.viz.tape(lambda scale, a, unused: scale * by_if(a), 1.5, 2.0, 0.0))
    assert text.count("only through") == text.count("depends on a only") == 1
    assert "depends on p[1] only" in said_by_check_grads(lambda p: p[0] * by_if(p[1]), np.ones(2))


def test_a_bracket_that_holds_the_input_gives_a_wrong_slope_and_a_hint():
    text = said_by_check_grads(lambda a: by_if(a, high=a), 2.0)
    assert "a is compared" in text
    assert "wb.custom_root" in text


def validated(x, a):
    if a < 0:
        raise ValueError
    return x * x


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a: x * x,
        validated,
        lambda x, a: x * np.where(a > 0, a, 0.0),
        lambda x, a: x * np.where(a > 2.1, a, 0.0),  # flat here, and not at 2.2
        lambda x, a: x * np.where(a > 0, (a - 2) ** 2, 0.0),  # stationary
        lambda x, a: x * np.where(a > 0, 1.0, 2.0),
        lambda x, a: wb.while_loop(lambda c: c[0] < 5, lambda c: (c[0] * 2, c[1] + a), (x, 0.0))[0],
        lambda x, a: wb.custom_root(lambda r: r * r - a, x, lambda r, x: by_if(-r(0.0))),
    ],
)
def test_no_false_alarm(f):
    assert "compar" not in repr(wb.viz.tape(f, 1.5, 2.0)) + said_by_check_grads(f, 1.5, 2.0)


def test_no_alarm_for_a_random_result_or_a_stopped_derivative():
    random = np.random.default_rng(0)
    assert "compar" not in repr(wb.viz.tape(lambda x, a: validated(x, a) * random.random(), 1, 2))
    assert "compar" not in repr(wb.viz.tape(lambda a: validated(wb.stop_gradient(a), a), 2.0))

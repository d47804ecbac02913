"""The tape view and `explain_nan` blame the NaN that does the harm, and never a masked one."""

import itertools

import numpy as np
import pytest

import workbench as wb
from tests.viz.tapes import scene

KEEP = np.array([False, True, True])


@wb.custom_jvp
def flipped(y):
    return y[::-1]


flipped.defjvp(lambda ys, ts: (flipped(*ys), ts[0][::-1]))

#: Each gives an array whose first element is to be masked, from a number and such an array.
BETWEEN = {
    "scaled": lambda w, y: w * y,
    "divided": lambda w, y: y / w,
    "outer": lambda w, y: np.outer(y, w * np.ones(2)).sum(axis=1),
    "matrix": lambda w, y: np.stack([y, y], axis=1) @ (w * np.ones(2)),
    "maximum": lambda w, y: np.maximum(w * y, -5),
    "greatest": lambda w, y: np.max(np.stack([w * y, y - 1]), axis=0),
    "custom": lambda w, y: flipped(w * y[::-1]),
    "scan": lambda w, y: wb.scan(lambda c, y: (c, c * y), w, y)[1],
    "vmap": lambda w, y: wb.vmap(lambda y: w * y)(y),
    "checkpoint": lambda w, y: wb.checkpointed(lambda y: w * y, y),
}
#: Each harms the second element, which is 0: its value, or just its derivative.
FAULTS = {
    "value": lambda y: np.arccosh(y),
    "slope": lambda y: np.cbrt(y) ** 3,
}
MASKS = [
    lambda y: np.sum(np.where(KEEP, y, 0)),
    lambda y: np.sum(y[1:]),
    lambda y: np.mean(y[KEEP]),
]


def tagged(shown):
    return [(node.title, node.tag) for node in shown.nodes if node.tag.startswith("first")]


@pytest.mark.parametrize(("between", "fault"), list(itertools.product(BETWEEN, FAULTS)))
def test_a_masked_nan_changes_no_blame(between, fault):
    mask = MASKS[(len(between) + list(FAULTS).index(fault)) % len(MASKS)]

    def f(w, x):
        return mask(FAULTS[fault](BETWEEN[between](w, np.log(x))))

    harmless, masked = ((2.0, np.array([first, 1.0, 9.0])) for first in (9.0, -1.0))
    for mode in ("reverse", "forward"):
        expected = tagged(scene(f, *harmless, mode=mode))
        assert expected and tagged(scene(f, *masked, mode=mode)) == expected
    assert wb.explain_nan(f, *masked).op == {"value": "arccosh", "slope": "cbrt"}[fault]


@pytest.mark.parametrize("between", [name for name in BETWEEN if name != "custom"])
def test_a_nan_that_is_not_masked_is_followed_to_its_start(between):
    def f(w, x):
        return MASKS[0](BETWEEN[between](w, np.log(x)))

    point = 2.0, np.array([-1.0, 2.0, -1.0])
    shown = scene(f, *point)
    assert tagged(shown) == [("v1 = log(x)", "first NaN")]
    assert "in element [2]" in shown.notes[0].text
    assert wb.explain_nan(f, *point).op == "log"


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_an_additive_mask_is_not_blamed_for_a_nan_beside_it(mode):
    def softmax(x):
        scores = x + np.array([-np.inf, 0])
        weights = np.exp(scores + np.sqrt(x[0]))
        return weights[1] / np.sum(weights)

    x = np.array([-1.0, 1.0])
    assert tagged(scene(softmax, x, mode=mode)) == [("v3 = sqrt(v2)", "first NaN")]
    assert wb.explain_nan(softmax, x).op == "sqrt"


def test_a_masked_nan_is_not_outlined_and_a_note_says_why():
    shown = scene(lambda x: np.where(x > 0, np.log(x), 0) + np.sqrt(x - 1), -1.0)
    assert [node.title for node in shown.nodes if not node.finite] == [
        "v5 = sqrt(v4)",
        "v6 = v3 + v5",
    ]
    assert shown.notes[1].text.startswith("The NaN in v2 = log(x) does not reach the result")


def test_the_note_names_the_element_where_a_masked_nan_is_in_the_same_array():
    shown = scene(lambda x: np.sum(np.sqrt(x)[1:] ** 2), np.array([-1.0, 4.0, 0.0]))
    assert "sqrt(x), in element [2] of what it adds to the adjoint of x" in shown.notes[0].text


def test_a_nan_that_a_rule_reads_or_that_comes_back_as_a_constant_is_not_called_harmless():
    assert tagged(scene(lambda x: np.log(x) ** 0, -1.0)) == [("v1 = log(x)", "first NaN")]
    shown = scene(lambda x: x * (2 * wb.stop_gradient(np.log(x))), -1.0)
    assert not any("does not reach" in note.text for note in shown.notes)


def test_explain_nan_passes_over_a_masked_error_on_constants():
    def f(x):
        data = np.array([-1.0, 2.0])
        logs = np.where(data > 0, np.log(data), 0)
        roots = np.sqrt(data)
        return np.sum(x * logs + x * roots)

    assert wb.explain_nan(f, 1.0).source.text == "roots = np.sqrt(data)"

"""`check_grads` names the mode and the entry of a wrong derivative."""

import re

import numpy as np
import pytest

import workbench as wb

fixed = wb.stop_gradient


def wrong_in_a_tree(p, s):
    return {"a": p["w"] * s, "b": fixed(p["w"][1, 2]) * s}


def wrong_in_one_of_many(x):
    return np.where(np.arange(100) == 37, fixed(x), x) ** 2


def wrong_in_second_order(x):
    return fixed(x) ** 2 + 2 * fixed(x) * (x - fixed(x))


@pytest.mark.parametrize(
    ("f", "args", "mode", "entry"),
    [
        (
            wrong_in_a_tree,
            ({"empty": np.ones(0), "w": np.ones((2, 3))}, 2.0),
            "reverse",
            "the result['b'] in p['w'][1, 2]: it is 0, but finite differences give 2.",
        ),
        (wrong_in_one_of_many, (np.ones(100),), "reverse", "the result[37] in x[37]: it is 0,"),
        (wrong_in_second_order, (1.0,), "reverse over reverse", "the derivative for x in x:"),
    ],
)
def test_the_worst_entry_is_named(f, args, mode, entry):
    message = f"in the mode {mode}. The worst entry is that of {entry}"
    with pytest.raises(wb.WorkbenchError, match=re.escape(message)):
        wb.check_grads(f, *args)

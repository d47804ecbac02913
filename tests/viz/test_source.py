"""The source view: what its page gets, its text and its figure."""

import numpy as np
import pytest

import workbench as wb
from tests.viz.page import drawn


def loss(w, x):
    z = x @ w
    h = np.sin(z)
    return np.sum(h)


ARGS = np.ones(3), np.ones((4, 3))


def test_each_line_of_the_module_knows_the_lines_that_it_comes_from():
    view = wb.viz.source(wb.grad(loss), *ARGS)
    page = drawn(view)
    assert view.text == wb.to_source(wb.grad(loss), *ARGS)
    assert [line.text for line in page.written] == view.text.splitlines()
    links = {
        line.text.strip(): ([page.listing[i].text.strip() for i in line.origins], line.is_backward)
        for line in page.written
        if line.origins and "#" not in line.text
    }
    assert links == {
        "z = x @ w": (["z = x @ w"], False),
        "d_z = np.cos(z)": (["h = np.sin(z)"], True),
        "d_w = x.T @ d_z": (["z = x @ w"], True),
    }


def test_the_text_and_the_figure_have_the_function(tmp_path):
    view = wb.viz.source(wb.grad(loss), *ARGS)
    assert repr(view).startswith("grad(loss) as NumPy source\ndef function(w, x):\n")
    assert repr(view).endswith("\n    return d_w")
    texts = [text.get_text() for text in view.figure().axes[0].texts]
    assert {"    h = np.sin(z)", "    d_w = x.T @ d_z"} <= set(texts)
    view.save(tmp_path / "view.svg")
    assert (tmp_path / "view.svg").stat().st_size


def test_a_long_module_is_cut_and_the_view_says_so():
    def long(x):
        for _ in range(2100):
            x = np.sin(x)
        return x

    view = wb.viz.source(long, 1.0)
    assert len(drawn(view).written) == 2000 < view.text.count("\n")
    assert "more lines" in drawn(view).note
    assert "more lines" in repr(view)
    assert view.figure().get_figheight() < 15


@pytest.mark.parametrize(("f", "args"), [(np.sin, (1.0,)), (lambda: 1.0, ())])
def test_a_function_with_no_lines_of_the_users(f, args):
    view = wb.viz.source(f, *args)
    assert drawn(view).listing == []
    assert "return" in repr(view)
    assert view.figure().axes


def test_it_needs_a_function():
    with pytest.raises(TypeError, match="source needs a function"):
        wb.viz.source(1.0)

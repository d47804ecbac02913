"""`%load_ext workbench` in a real IPython shell, and what shows well without it."""

import subprocess
import sys

import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import workbench as wb
from tests.viz.page import drawn

START = """import numpy as np
import workbench as wb
%load_ext workbench

def f(x, scale=1.0):
    return scale * x * np.sin(x)

def g(a, b):
    return a * a * b
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a cell, and gives its variable `view`."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # A shell replaces it.
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path))

    def run(cell):
        shell.run_cell(cell, store_history=True).raise_error()
        return shell.user_ns.get("view")

    run(START)
    yield run
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("name", ["tape", "jacobian", "hessian", "nested", "compiled", "source"])
def test_a_magic_gives_its_view(run, name):
    by_magic, by_call = run(f"view = %{name} f(2.0)"), run(f"view = wb.viz.{name}(f, 2.0)")
    assert repr(by_magic) == repr(by_call) and by_magic.figure().axes


@pytest.mark.parametrize(
    ("line", "matrix"),
    [
        ("jacobian g(2.0, 3.0)", [[12, 4]]),
        ("jacobian g(*[2.0, 3.0])  # a comment", [[12, 4]]),
        ("jacobian g(b=3.0, a=2.0)", [[12, 4]]),
        ("jacobian g(2.0, **{'b': 3.0});", [[12, 4]]),
        ("jacobian g(2.0, wb.Const(3.0))", [[12]]),
        ("jacobian f(np.pi, scale=2.0)", [[-2 * np.pi]]),
        ("jacobian f(np.pi, scale=wb.Const(2.0))", [[-2 * np.pi]]),
        ("jacobian wb.grad(g)(2.0, 3.0)", [[6, 4]]),
        ("jacobian (lambda x: x * x)(g(1.0, 2.0))", [[4]]),
        ("jacobian np.exp(0.0)", [[1]]),
        ("hessian g(2.0, b=3.0)", [[6]]),
    ],
)
def test_the_forms_of_a_call(run, line, matrix):
    np.testing.assert_allclose(run(f"view = %{line}").matrix, matrix)


def test_a_transform_keeps_its_levels_and_keywords(run):
    text = repr(run("view = %nested wb.grad(wb.grad(f))(1.0, scale=2.0)"))
    second = f"{2 * (2 * np.cos(1) - np.sin(1)):.4g}"
    assert f"Levels of grad(grad(f)): 2 levels, result {second}" in text
    assert [x.endswith(second) for x in text.splitlines()[-4:]] == [True] * 4  # the pairings


def test_each_part_is_evaluated_once_and_in_order(run):
    run("seen = []\ndef note(x):\n    seen.append(x)\n    return x")
    run("%jacobian note(f)(note(1.0), scale=note(2.0))")
    assert run("view = seen[1:], seen[0] is f") == ([1.0, 2.0], True)


def test_braces_and_dollars_are_python(run):
    run("x = 5.0\ndef h(d):\n    return 3 * d['$x {x}']")
    view = run("view = %jacobian h({'$x {x}': x})")
    assert view.matrix == [[3]] and "$x {x}" in repr(view)


def test_local_variables_of_a_function(run):
    cell = "def show(c):\n    x = 1.0\n    view = %jacobian (lambda x: c * x)(x)\n    return view"
    assert run(cell + "\nview = show(4.0)").matrix == [[4]]


def test_the_view_shows_the_line_of_the_magic(run):
    (line,) = drawn(run("x = np.ones(9)\n\nview = %compiled (lambda x: -x)(x)")).lines
    assert (line.location, line.number, line.text) == ("Cell In[2]", 3, "(lambda x: -x)(x)")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%tape", "needs a call to show"),
        ("%tape f", "needs one call, but got `f`"),
        ("%tape f(1.0) + 1", "lambda x"),
        ("%tape f(1.0); f(2.0)", "needs one call"),
        ("%tape y = f(1.0)", "needs one call"),
        ("%nested f(1.0", "cannot read `f\\(1.0` as Python"),
        ("%jacobian np.pi(1.0)", "`np.pi` is of type float"),
        ("%hessian g(1.0, 2.0)", "one input, but this has 2"),
    ],
)
def test_what_is_no_call_gets_a_clear_error(run, line, message):
    with pytest.raises(UsageError, match=message):
        run(line)


def test_the_users_own_errors_stay_theirs(run):
    with pytest.raises(NameError, match="nowhere"):
        run("%tape f(nowhere)")
    with pytest.raises(TypeError, match="multiple values"):
        run("%tape f(1.0, scale=1, **{'scale': 2})")


def test_the_hook_loads_nothing_until_it_is_called():
    code = "import sys, workbench as wb; wb.load_ipython_extension; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "workbench" in loaded and not {"IPython", "matplotlib"} & set(loaded)


def shown(thing):
    return DisplayFormatter().format(thing)[0]


def test_a_tape_shows_as_a_table():
    tape = wb.record(lambda p: np.sin(p["<script>"]), {"<script>": 0.5})
    table = shown(tape)["text/html"]
    assert "<script>" not in table and "&lt;script&gt;" in table
    assert table.count("<tr>") == len(repr(tape).splitlines()) == 3 and "0.4794" in table
    long = wb.record(lambda x: sum(x * i for i in range(50)), 1.0)
    assert shown(long)["text/html"].count("<tr>") == 62 and "more, in .rows" in long._repr_html_()
    assert shown(wb.record(lambda: None)) == {"text/plain": "An empty tape"}


def test_a_duplicated_tree_shows_a_line_for_each_array():
    pair = wb.Duplicated({"w": np.ones((2, 2)), "name": "a", "none": None, "b": [np.ones(9), 1.0]})
    wb.gradient(lambda p: 2 * p["w"].sum() + p["b"][0].sum(), pair)
    assert shown(pair)["text/plain"].splitlines() == [
        "Duplicated(",
        "    val['b'][0]: float64[9],  # gradient norm 3.00",
        "    val['b'][1]: float64,  # gradient norm 0.00",
        "    val['w']: float64[2, 2],  # gradient norm 4.00",
        ")  # gradient norm 5.00",
    ]


def test_models_and_states_show_as_they_print():
    model = wb.nn.Chain(wb.nn.Dense(2, 8), wb.nn.Dense(8, 1))
    ps, st = wb.nn.setup(0, model)
    layer = wb.nn.StatefulLayer(model, ps, st)
    for each in (model, layer, wb.Duplicated(layer), wb.TrainState(model, ps, st, wb.optim.Adam())):
        assert shown(each) == {"text/plain": repr(each)}
        assert "Dense(2, 8),  # 24 parameters" in repr(each)

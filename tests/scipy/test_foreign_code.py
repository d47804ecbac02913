"""Traced values in SciPy's and scikit-learn's own code: it is right, or it says what to write."""

import json
import os
import pathlib
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose
from sklearn.metrics import mean_squared_error

import workbench as wb
import workbench.scipy
from tests.scipy.foreign_calls import DROP_IN, outcome
from tests.scipy.foreign_table import OTHERS, REACHED

if not hasattr(scipy.stats, "quantile"):  # It is new in SciPy 1.16.
    REACHED = [text for text in REACHED if "stats.quantile" not in text]


def eagerly(f):
    return f


def check_right_or_explained(text, result):
    assert result == "right" or "wb.callback" in result, f"{text}: {result}"
    if "own code" in result:
        assert 'own code.\n  File "<string>", line 1' in result
        assert ("workbench.scipy" if "SciPy's own" in result else "array_api_dispatch") in result


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("text", REACHED + OTHERS)
def test_without_the_array_api(text):
    for transform in (eagerly, wb.jit):
        check_right_or_explained(text, result := outcome(text, transform))
    if "SciPy's own" in result:
        advised = outcome(text, eagerly, workbench.scipy)
        if "Import it from `workbench.scipy`" in result:
            assert advised == "right" or ("own code" not in advised and "wb.callback" in advised)
        else:
            assert advised != "right"


def test_with_the_array_api():
    done = subprocess.run(
        [sys.executable, "-m", "tests.scipy.foreign_calls"],
        input=json.dumps([*REACHED, *OTHERS, DROP_IN + "stats.skew(X, axis=0)"]),
        env=os.environ | {"SCIPY_ARRAY_API": "1"},
        cwd=pathlib.Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout.splitlines()[-1])
    for text, both in results.items():
        for result in both:
            check_right_or_explained(text, result)
    assert results[DROP_IN + "stats.skew(X, axis=0)"] == ["right"] * 2
    # Each release of the two libraries converts more of its functions.
    is_recent = min(map(is_at_least, ("scipy", "sklearn"), ((1, 17), (1, 9))))
    expected = REACHED if is_recent else ["stats.skew(X, axis=0)"]
    assert {text: results[text] for text in expected if results[text] != ["right"] * 2} == {}


def is_at_least(library, version):
    return tuple(map(int, sys.modules[library].__version__.split(".")[:2])) >= version


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("linalg.solve_banded((1, 1), P, c[:3])", "Import it from"),
        ("fft.fft(x)", "Import it from"),
        ("spatial.distance.squareform(x[:3])", "Import it from"),
        ("sparse.diags_array(x).toarray()", "Import it from"),
        ("sparse.linalg.spsolve(s * sparse.eye_array(12, format='csc'), c)", "Import it from"),
        ("linalg.schur(P)[0]", "no rule for it either"),
        ("interpolate.UnivariateSpline(t, x, s=0)(c)", "no rule for it either"),
        ("sparse.dia_array((x[None], [0]), shape=(12, 12)) @ c", "csr_array((data"),
        ("sparse.eye_array(12).multiply(x).sum()", "only through its operators"),
        ("sparse.eye_array(12).multiply(x[:1]).sum()", "only through its operators"),
        ("preprocessing.normalize(X)", "SCIPY_ARRAY_API=1"),
    ],
)
def test_the_advice_fits(text, advice):
    assert advice in outcome(text, eagerly)
    after = outcome(text, eagerly, workbench.scipy)
    assert after == "right" if advice == "Import it from" else "wb.callback" in after


def test_the_note_has_the_users_line_once_and_no_other_fix():
    def loss(x):
        return mean_squared_error(np.ones(3), x)

    with pytest.raises(wb.WorkbenchError) as caught:
        wb.jit(wb.grad(loss))(np.zeros(3))
    (note,) = caught.value.__notes__
    for text in (note, str(caught.value)):
        assert "return mean_squared_error(np.ones(3), x)" in text
        assert "workbench.numpy" not in text


def test_the_advised_callback_works():
    target = np.arange(3.0)

    @wb.custom_jvp
    def error(x):
        return wb.callback(lambda x: mean_squared_error(target, x), 0.0, x)

    error.defjvp(lambda xs, ts: (error(xs[0]), 2 * np.mean((xs[0] - target) * ts[0])))
    assert_allclose(wb.jit(wb.grad(error))(np.zeros(3)), -2 * target / 3)


def test_an_error_that_no_traced_value_caused_has_no_note():
    with pytest.raises(scipy.linalg.LinAlgError) as caught:
        wb.grad(lambda x: x * scipy.linalg.inv(np.zeros((2, 2))))(1.0)
    assert not hasattr(caught.value, "__notes__")


def test_the_first_line_says_that_a_traced_value_is_the_cause():
    assert "traced value" in outcome("special.logsumexp(x)", eagerly).splitlines()[0]

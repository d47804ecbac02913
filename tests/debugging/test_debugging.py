import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose as close

import workbench as wb
import workbench.numpy as drop_in


def f(x, y):
    product = x * y
    return product + np.sin(x)


class TestRecord:
    def test_rows_match_the_code(self):
        tape = wb.record(f, 0.0, 3.0)
        assert [(row.op, row.inputs, row.value, row.adjoint) for row in tape.rows] == [
            ("multiply", (0, 3), 0, 1),
            ("sin", (0,), 0, 1),
            ("add", (0, 0), 0, 1),
        ]
        assert [(each.name, each.adjoint) for each in tape.inputs] == [("x", 4), ("y", 0)]
        source = tape.rows[0].source
        assert (source.file, source.line, source.text) == (
            __file__,
            f.__code__.co_firstlineno + 1,
            "product = x * y",
        )
        assert tape.rows[2].parents == tuple(tape.rows[:2])

    def test_it_prints_as_a_table(self):
        lines = str(wb.record(f, 0.0, 3.0)).splitlines()
        assert lines[0].split() == ["step", "value", "adjoint", "source"]
        assert " ".join(lines[3].split()) == "v1 = multiply(x, y) 0 1 product = x * y"
        assert "more" in str(wb.record(lambda x: sum(x * k for k in range(100)), 1.0))

    def test_modes(self):
        rows = wb.record(f, 0.0, 3.0, mode="forward").rows
        assert [(row.tangent, row.adjoint) for row in rows] == [(3, None), (1, None), (4, None)]
        plain = wb.record(f, 0.0, 3.0, mode=None)
        assert [(row.value, row.tangent, row.adjoint) for row in plain.rows] == [
            (0, None, None)
        ] * 3
        assert plain.levels == []
        assert wb.record(np.sin, np.ones(2)).rows[0].adjoint is None

    def test_an_unused_row_has_a_zero_adjoint(self):
        assert [
            row.adjoint for row in wb.record(lambda x: (np.sin(x), np.cos(x))[1], 1.0).rows
        ] == [0, 1]

    def test_levels(self):
        def shape(levels):
            return [(level.name, level.mode, shape(level.children)) for level in levels]

        tape = wb.record(wb.jit(wb.vmap(wb.grad(np.sin))), np.zeros(2), mode=None)
        assert shape(tape.levels) == [
            ("jit", "stage", [("vmap", "batch", [("grad", "reverse", [])])])
        ]
        assert {row.level for row in tape.rows} == {0, 1, 2, 3}
        close(tape.result, 1)

    def test_a_call_has_a_row_for_each_result(self):
        def g(x):
            carry, ys = wb.scan(lambda c, _: (c * x, c), x, length=2)
            return 2 * carry + np.sum(ys)

        rows = [row for row in wb.record(g, 3.0).rows if (row.op, row.level) == ("scan", 0)]
        assert [row.value.tolist() for row in rows] == [27, [3, 9]]
        assert [row.adjoint.tolist() for row in rows] == [2, [1, 1]]


def root(x):
    return np.sum(np.sqrt(x * 2))


def logarithm(x):
    return np.sum(2 * np.log(x - 1))


class TestExplainNan:
    @pytest.mark.parametrize(
        "wrap",
        [
            lambda f: f,
            wb.jit,
            lambda f: lambda x: np.sum(wb.vmap(f)(x[:, None])),
            lambda f: lambda x: wb.checkpointed(f, x),
            lambda f: lambda x: wb.scan(lambda c, x: (c + f(x), None), 0.0, x)[0],
            lambda f: lambda x: wb.value_and_grad(f)(x)[0],
        ],
    )
    def test_both_sweeps_through_other_transforms(self, wrap):
        found = wb.explain_nan(wrap(root), np.zeros(2))
        assert (found.op, found.sweep, found.source.text) == (
            "sqrt",
            "backward",
            "return np.sum(np.sqrt(x * 2))",
        )
        assert "infinite" in found.fix
        found = wb.explain_nan(wrap(logarithm), np.zeros(2))
        assert (found.op, found.sweep) == ("log", "forward")
        close(found.inputs[0], -1)
        assert "np.log(x - 1)" in str(found)
        assert wb.explain_nan(wrap(root), np.ones(2)) is None

    @pytest.mark.parametrize("compile_", [lambda f: f, wb.jit])
    def test_an_inner_sweep_names_the_users_operator(self, compile_):
        found = wb.explain_nan(compile_(lambda x: np.sum(wb.grad(root)(x) ** 2)), np.zeros(2))
        assert (found.op, found.sweep, found.source.function) == ("sqrt", "backward", "root")
        found = wb.explain_nan(compile_(wb.jacfwd(root)), np.zeros(2))
        assert (found.op, found.sweep) == ("sqrt", "forward")

    def test_only_the_second_derivative_is_infinite(self):
        found = wb.explain_nan(wb.grad(lambda x: x**1.5), 0.0)
        assert (found.op, found.sweep) == ("power", "backward")

    def test_a_harmless_inf_is_passed_over(self):
        def g(x):
            masked = np.exp(x + np.array([0, -np.inf]))
            return np.sum(masked) + np.arcsin(x[0])

        assert wb.explain_nan(g, np.zeros(2)) is None
        assert wb.explain_nan(g, np.full(2, 2.0)).op == "arcsin"

    @pytest.mark.parametrize("wrap", [lambda f: f, wb.grad, wb.jacfwd])
    @pytest.mark.parametrize(
        ("g", "op"),
        [
            (np.sqrt, None),
            (lambda x: np.arcsin(np.log(x) - 2), "arcsin"),
            (lambda x: np.cbrt(np.log(x)), "cbrt"),
            (lambda x: 1 / (1 + np.exp(800 * np.sqrt(x))), "exp"),
        ],
    )
    def test_a_nan_that_is_left_out_is_not_blamed(self, g, op, wrap):
        found = wb.explain_nan(wrap(lambda x: np.sum(g(x)[1:])), np.array([-1.0, 1.0, 4.0]))
        assert (found and found.op) == op

    @pytest.mark.parametrize(
        "g", [lambda x: np.log(np.floor(x)), lambda x: x * np.log(wb.stop_gradient(-x))]
    )
    def test_an_operator_on_constants(self, g):
        found = wb.explain_nan(g, 0.5)
        assert (found.op, found.source.line) == ("log", g.__code__.co_firstlineno)

    def test_bad_data(self):
        assert "x is not finite" in wb.explain_nan(lambda x: x * 2, np.nan).fix
        assert "data" in wb.explain_nan(lambda x: x * np.nan, 1.0).fix


class TestCheckGrads:
    @staticmethod
    def wrong(slope):
        g = wb.custom_jvp(np.sin)
        g.defjvp(lambda xs, ts: (g(*xs), slope(xs[0]) * ts[0]))
        return g

    @pytest.mark.parametrize(
        ("g", "args"),
        [
            (f, (np.float32([1, 2]), 3)),
            (
                lambda p, s: {"y": np.log(p["x"]) * len(s)},
                ({"x": np.array([1e-7, 1.0, 1e8])}, "ab"),
            ),
            (lambda x: np.sum(np.exp(30 * x)) + 1e6, (np.array([-1.0, 0.5]),)),
            (lambda x: np.cumsum(np.tanh(x)) ** 2, (np.linspace(-3, 3, 100),)),
            (np.log, (1e-9,)),
            (np.sin, (1e6,)),
            (lambda x: np.sum(np.exp(x) / np.sum(np.exp(x))), (np.array([0.1, 0.2, 0.3]),)),
            (lambda x: np.sin(x) ** 2 + np.cos(x) ** 2, (0.3,)),
        ],
    )
    def test_right_derivatives_pass(self, g, args):
        assert wb.check_grads(g, *args) is None

    @pytest.mark.parametrize("size", [4, 500])
    def test_it_names_the_worst_entry(self, size):
        g = self.wrong(lambda x: np.cos(x) * np.where(np.arange(size) == 2, 1.01, 1))
        with pytest.raises(wb.WorkbenchError, match=r"result\[2\] in x\[2\]: it is 1.01,"):
            wb.check_grads(lambda x: g(x), np.zeros(size))

    def test_a_fault_of_second_order(self):
        g = self.wrong(lambda x: wb.stop_gradient(np.cos(x)))
        wb.check_grads(g, 1.0, order=1)
        with pytest.raises(wb.WorkbenchError, match="over"):
            wb.check_grads(g, 1.0)

    def test_a_small_wrong_derivative_and_a_nan(self):
        with pytest.raises(wb.WorkbenchError):
            wb.check_grads(lambda x: 1e-12 * self.wrong(np.sin)(x), 1.0)
        with pytest.raises(wb.WorkbenchError, match="nan"):
            wb.check_grads(root, np.zeros(2))

    def test_it_says_when_it_cannot_judge(self):
        with pytest.warns(UserWarning, match="discontinuity"):
            wb.check_grads(lambda x: np.where(x > 1, x, 0), 1.0, order=1)

    def test_it_says_what_it_left_out(self):
        g = wb.custom_vjp(np.sin)
        g.defvjp(lambda x: (np.sin(x), x), lambda x, ct: (np.clip(ct, -9, 9) * np.cos(x),))
        with pytest.warns(UserWarning, match="forward"):
            wb.check_grads(g, 1.0, order=1)


@pytest.mark.parametrize(
    ("function", "op", "words"),
    [
        (np.sin, "sin", "cos(x)"),
        (drop_in.sin, "sin", "cos(x)"),
        (scipy.special.expit, "expit", "lambda"),
        (np.sum, "sum", "transpose"),
        (np.mean, None, "def mean"),
        (np.nanmedian, None, "def median"),
    ],
)
def test_which(function, op, words):
    found = wb.which(function)
    assert found.op == op
    assert words in found.rule
    with open(found.file, encoding="utf-8") as file:
        assert function.__name__ in file.readlines()[found.line - 1]
    assert f"line {found.line}" in str(found)


def test_which_knows_every_function_and_refuses_others():
    from workbench.numpy._dispatch import FUNCTIONS
    from workbench.numpy._ufuncs import UFUNCS

    assert all(wb.which(function).rule for function in [*FUNCTIONS, *UFUNCS])
    with pytest.raises(wb.WorkbenchError, match="custom_jvp"):
        wb.which(np.savetxt)


def test_a_level_that_is_opened_again_is_recorded_once():
    f = wb.custom_vjp(lambda x: np.sin(x))
    f.defvjp(lambda x: (np.sin(x), x), lambda x, g: (g * np.cos(x),))
    tape = wb.record(wb.grad(lambda x: np.sum(wb.vmap(f)(x))), np.ones(2), mode=None)

    def every(levels):
        return [each for level in levels for each in (level, *every(level.children))]

    numbers = [level.number for level in every(tape.levels)]
    assert len(numbers) == len(set(numbers))
    batched = {level.number for level in every(tape.levels) if level.mode == "batch"}
    assert [row.op for row in tape.rows if row.level in batched].count("cos") == 1


def test_a_function_with_an_operators_name_is_not_taken_for_that():
    @wb.custom_jvp
    def where(x):
        return np.log(x)

    where.defjvp(lambda xs, ts: (where(*xs), ts[0] / xs[0]))
    with np.errstate(invalid="ignore"):
        assert wb.explain_nan(lambda x: np.sum(where(np.sqrt(x))), -np.ones(2)).op == "sqrt"


def test_which_knows_scipys_functions_classes_and_distributions():
    import scipy.linalg

    from workbench.scipy import interpolate, linalg, sparse, special, stats

    assert wb.which(linalg.expm).op == wb.which(scipy.linalg.expm).op == "expm"
    for function, start in [
        (special.logsumexp, "def logsumexp"),
        (stats.norm.logpdf, "class Normal"),
        (interpolate.CubicSpline, "class CubicSpline"),
        (sparse.csr_array, "def _construct"),
    ]:
        assert wb.which(function).rule.startswith(start)
    for function in linalg.schur, stats.norm.rvs:
        with pytest.raises(wb.WorkbenchError, match="no rule"):
            wb.which(function)


@pytest.mark.parametrize(
    ("f", "fix"),
    [
        (lambda stats, s: stats.norm.logpdf(1, 0, s), "invalid parameter"),
        (lambda stats, s: stats.gamma(s).logpdf(1), "invalid parameter"),
        (lambda stats, s: stats.gamma.logpdf([-1, 1], 1 - s), "support"),
        (lambda stats, s: stats.norm.logpdf(1, 0, np.log(s)), "above 0, as with np.log"),
        (lambda stats, s: stats.norm.logpdf(np.nan, s), "check the data"),
    ],
)
def test_explain_nan_says_why_a_distribution_is_not_finite(f, fix):
    assert fix in wb.explain_nan(lambda s: f(wb.scipy.stats, s), -1.0).fix

"""The module's text: how it reads, its arguments and results, and the user's text in it."""

import collections
import dataclasses
import importlib.util
import sys

import numpy as np
import pytest

import workbench as wb
from tests.export.common import body_of, check, function_from, written
from tests.harness import assert_same, complex_normal, normal

TARGETS = np.array([0.5, 1.5])


def loss(w, X):
    z = X @ w
    h = np.sin(z)
    unused = np.exp(h)  # noqa: F841
    error = h - TARGETS
    return np.sum(error * h)


def test_a_gradient_reads_as_one_by_hand():
    line = loss.__code__.co_firstlineno
    assert body_of(wb.to_source(wb.grad(loss), np.ones(3), np.ones((2, 3)))) == [
        f"# Line {line + 1}: z = X @ w",
        "z = X @ w",
        f"# Line {line + 2}: h = np.sin(z)",
        "h = np.sin(z)",
        f"# Line {line + 4}: error = h - TARGETS",
        "error = h - TARGETS",
        f"# Back through line {line + 4}: error = h - TARGETS",
        "d_h = error + h",
        f"# Back through line {line + 2}: h = np.sin(z)",
        "d_z = d_h * np.cos(z)",
        f"# Back through line {line + 1}: z = X @ w",
        "d_w = X.T @ d_z",
        "return d_w",
    ]


def test_tangents_and_the_values_in_loops_have_names():
    def step(state, x):
        mixed = state * x
        return np.sin(mixed), None

    def f(xs):
        last, _ = wb.scan(step, 1.0, xs)
        return last

    for g in (wb.grad(f), lambda xs: wb.jvp(f, (xs,), (xs * xs,))):
        text = wb.to_source(g, np.ones(4))
        assert "mixed = state * x" in text
        assert "d_mixed = " in text


def test_edge_cases_have_a_function_of_their_own_unless_the_plain_rule_is_asked_for():
    f = wb.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0) * np.exp(x - 4) / x))
    assert "    return _with_edge_cases(x)" in body_of(wb.to_source(f, np.ones(2)))
    assert_same(written(f, np.ones(2))(np.array([-1.0, 4])), np.array([0, 0.4375]))  # No warning.
    with wb.extend.plain_chain_rule():
        assert "edge_case" not in wb.to_source(f, np.ones(2))


def test_a_loop_drops_what_nothing_reads():
    def f(xs):
        step = lambda c, x: ((c[0] + x, np.tan(c[1])), np.exp(x))  # noqa: E731
        return wb.scan(step, (0.0, 1.0), xs)[0][0]

    code = [x for x in body_of(wb.to_source(f, np.ones(3))) if "#" not in x]
    assert not [x for x in code if "tan" in x or "exp" in x or "empty" in x]


SPECIAL = np.array([0.1, -0.0, np.inf, -np.inf, np.nan, -np.nan, 5e-324, 1e308, 1 / 3])
CONSTANTS = [
    SPECIAL,
    np.resize(SPECIAL, (30, 20)).T,
    SPECIAL[:6].astype(np.float32),
    normal(300).astype(np.float32),
    complex_normal(2, 2).astype(np.complex64),
    np.array([complex(-0.0, np.inf), complex(np.nan, -0.0)]),
    complex_normal(300),
    normal(301) > 0,
    np.sign(normal(300)),
    np.array([2**63 + 1, 0], np.uint64),
    np.array([-128, 127], np.int8),
    np.arange(6).reshape(2, 3),
    np.eye(3, 4, dtype=np.float32),
    np.broadcast_to(normal(3), (2, 3)),
    np.full((2, 2), -0.0),
    np.zeros((0, 3)),
    np.float32(0.1),
    np.True_,
]


@pytest.mark.parametrize("constant", CONSTANTS, ids=lambda x: f"{x.dtype}{x.shape}")
def test_constants_keep_their_bits(constant):
    function = written(lambda: constant)
    result = function()
    assert (type(result), result.shape, result.dtype) == (
        type(constant),
        constant.shape,
        constant.dtype,
    )
    assert result.tobytes() == constant.tobytes()
    assert not np.shares_memory(result, function())


def test_a_large_constant_is_written_once_and_compactly():
    data, signs = normal(100, 100), np.sign(normal(10_000))
    text = wb.to_source(wb.grad(lambda w: np.sum(np.sin(data @ w))), np.ones(100))
    assert len(text) < 18 * data.size
    assert "data.T @" in text
    assert len(wb.to_source(lambda x: x * signs, 1.0)) < 3 * signs.size


@pytest.mark.parametrize(
    "args",
    [
        (2.0, 3),
        (np.float32(2), 0.1),
        (np.ones(2, np.float32), 3),
        (np.array([100, 3], np.int8), np.int8(2)),
        (np.int16(200), np.int16(300)),
        (1j, np.array(2.0)),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_numbers_keep_their_dtypes(args):
    check(
        lambda x, y: (x * y + 1, np.where(np.abs(x) > 2, 1, y), (-2) ** np.abs(y * 0), x - y), args
    )


def test_other_arguments_are_refused():
    function = written(lambda xs, n, how: np.mean(xs[0]) * n, [np.ones(3)], 2, "mean")
    assert function([[1, 2, 3]], 3, "mean") == 6
    for args in [
        ([np.ones(4)], 2, "mean"),
        ([np.ones(3)] * 2, 2, "mean"),
        ([np.ones(3)], 2, "sum"),
    ]:
        with pytest.raises(ValueError, match="but got"):
            function(*args)
    with pytest.raises(TypeError):
        function([np.ones(3)], 2.5, "mean")


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Model:
    weights: dict
    pair: Pair
    name: str = "model"


def test_a_gradient_has_the_classes_of_its_argument():
    def f(model, scale):
        return np.sum(model.weights[1, "a"] * model.pair.second[0]) * scale**2

    model = Model({(1, "a"): normal(2), None: None}, Pair(1.0, [normal(2, seed=1)]))
    for scale in (wb.Const(3), 3):
        got = written(wb.grad(f), model, wb.Const(3))(model, scale)
        assert (type(got), type(got.pair), got.weights[None]) == (Model, Pair, None)
        assert_same(got, wb.grad(f)(model, 3))


def test_other_classes_become_plain_and_the_module_says_so():
    text = wb.to_source(lambda x: Model({"a": x}, Pair(x, ())), 1.0)
    assert function_from(text)(2.0) == {"weights": {"a": 2}, "pair": (2, ()), "name": "model"}
    assert "Each Model in the result is a dict here." in text
    assert "Each Pair in the result is a tuple here." in text


def test_a_random_key_is_an_argument_and_a_result():
    def f(key):
        first, second = wb.random.split(key)
        return wb.random.normal(first, (2,)), second

    key = wb.random.key(7)
    draw, rest = written(f, wb.random.key(0))(key)
    assert_same(draw, f(key)[0])
    assert rest == f(key)[1]


def test_results_share_no_memory():
    def f(x):
        y = np.sin(x)
        return x, x.T, y, y, y.T, y[0], np.broadcast_to(y, (2, 2, 2)), TARGETS

    x = normal(2, 2)
    results = [x, *written(f, x)(x)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(results) for b in results[:i])
    assert all(each.flags.writeable for each in results)


HOSTILE = ["'", '"""', "\\", "a\nraise SystemExit", "\r1/0", "\x0c1/0", "\0", "\ud800", "{x}", "ﬁ"]


@pytest.mark.parametrize("text", HOSTILE, ids=ascii)
def test_keys_names_and_strings_stay_text(text):
    @wb.tree
    class Holder:
        pass

    def f(d, holder, flag):
        return {text: d[text] * getattr(holder, "x" + text), "flag": flag}, Pair(1.0, holder)

    holder, f.__name__ = Holder(), text
    setattr(holder, "x" + text, 3.0)
    result, (_, again) = written(f, {text: 1.0}, holder, text)({text: 2.0}, holder, text)
    assert (result, vars(again)) == ({text: 6.0, "flag": text}, vars(holder))


COLLIDING = '''import numpy, workbench as wb
constant = numpy.array([1.0, 2.0])
def f(np, scipy, function, _argument, *range):  # coding: utf-7 +AAo-raise SystemExit
    t1 = numpy.sin(np) * scipy  # \x0c 1/0 \u2028 1/0 \x1b """ \\
    d_t1 = len = t1 * constant * function
    i, _ = wb.scan(lambda i, t2: (i * t2 * t1, None), _argument, d_t1 * -constant)
    t1_2 = numpy.tanh(i) * range[0]
    θ = t1_2 * range[1] + t1
    return numpy.sum(θ * d_t1)
'''


def test_names_that_collide_and_lines_that_look_like_code(tmp_path, monkeypatch):
    (path := tmp_path / "users.py").write_text(COLLIDING, "utf-8")
    spec = importlib.util.spec_from_file_location("users", path)
    monkeypatch.setitem(sys.modules, "users", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    f, args = wb.grad(module.f, argnums=range(6)), tuple(normal(6))
    check(f, args, tuple(normal(6, seed=1)))
    text = wb.to_source(f, *args)
    assert "\n    θ = " in text
    assert text.splitlines() == text.split("\n")[:-1]
    assert "coding" not in "".join(text.splitlines()[:2])

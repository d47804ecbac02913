"""The products give NumPy's values and dtypes, and refuse what NumPy refuses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import workbench as wb
from tests.harness import assert_same, normal

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)
DTYPES = st.sampled_from([np.float64, np.float64, np.float32, np.int64, np.int8, bool])
SIZES = st.sampled_from([2, 3, 2, 3, 1, 0])


@st.composite
def arrays(draw, shape=None):
    """Small whole numbers, so that every order of summing gives the same result."""
    if shape is None:
        shape = draw(st.lists(SIZES, max_size=3))
    numbers = np.random.default_rng(draw(st.integers(0, 9))).integers(-3, 4, shape)
    return numbers.astype(draw(DTYPES))


def traced(f, *args):
    """`f` with every argument traced, whatever its dtype, and nothing compiled."""
    return wb.vmap(f)(*(x[None] for x in args))[0]


def agrees(f, *args, linear=True):
    try:
        want = f(*args)
    except (ValueError, IndexError, TypeError):
        with pytest.raises(wb.WorkbenchError):
            traced(f, *args)
        return
    assert_same(traced(f, *args), want)
    if linear and args[0].dtype == np.float64:  # A product is linear in each operand.

        def of_first(x):
            return f(x, *args[1:])

        v, u = normal(*args[0].shape), normal(*np.shape(want), seed=1)
        pushed = of_first(np.asarray(v))
        np.testing.assert_allclose(wb.jvp(of_first, (args[0],), (v,))[1], pushed, atol=1e-9)
        (pulled,) = wb.vjp(of_first, args[0])[1](u)
        assert np.sum(pulled * v) == pytest.approx(np.sum(pushed * u), abs=1e-9)


@st.composite
def einsums(draw):
    sizes = {letter: draw(SIZES) for letter in "abcZ"}
    stack = draw(st.lists(SIZES, max_size=2))
    terms, operands = [], []
    for _ in range(draw(st.integers(1, 4))):
        labels = draw(st.lists(st.sampled_from("abcZ"), max_size=3))
        own = {c: draw(st.sampled_from([size] * 4 + [1])) for c, size in sizes.items()}
        shape = [own[c] for c in labels]
        if draw(st.booleans()):
            place, skipped = draw(st.integers(0, len(labels))), draw(st.integers(0, len(stack)))
            labels.insert(place, "...")
            shape[place:place] = [draw(st.sampled_from([n, n, 1])) for n in stack[skipped:]]
        terms.append(labels)
        operands.append(draw(arrays(shape)))
    used = sorted({"...", *(c for labels in terms for c in labels)})
    result = draw(st.none() | st.lists(st.sampled_from(used), unique=True) | st.permutations(used))
    return terms, result, operands


@seeded
@given(einsums())
def test_einsum_with_letters(example):
    terms, result, operands = example
    subscripts = ", ".join(map("".join, terms)) + ("" if result is None else "->" + "".join(result))
    agrees(lambda *xs: np.einsum(subscripts, *xs), *operands)


@seeded
@given(einsums())
def test_einsum_with_lists(example):
    terms, result, operands = example

    def numbered(labels):
        return [{"a": 30, "b": 2, "c": 0, "Z": 51, "...": ...}[c] for c in labels]

    def f(*xs):
        pairs = [
            part for x, labels in zip(xs, terms, strict=True) for part in (x, numbered(labels))
        ]
        return np.einsum(*pairs, *([] if result is None else [numbered(result)]))

    agrees(f, *operands)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in "dot vdot inner outer kron vecdot matvec vecmat".split()
        if hasattr(np, name)
    ],
)
@settings(seeded, max_examples=80)
@given(arrays(), arrays())
def test_products_of_two(name, a, b):
    agrees(getattr(np, name), a, b)


AXES = st.lists(st.integers(-2, 1), max_size=2, unique=True)


@seeded
@given(arrays(), arrays(), st.integers(0, 3) | st.tuples(AXES, AXES) | st.just((0, -1)))
def test_tensordot(a, b, axes):
    agrees(lambda a, b: np.tensordot(a, b, axes), a, b)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@seeded
@given(st.data(), st.tuples(*[st.integers(-2, 1)] * 3))
def test_cross(data, axes):
    shapes = hnp.array_shapes(max_dims=2, min_side=2, max_side=3)
    a, b = (data.draw(arrays(data.draw(shapes))) for _ in range(2))
    agrees(lambda a, b: np.cross(a, b, *axes), a, b)


def largest_value(f, *args):
    return max(row.value.size for row in wb.record(f, *args, mode=None).rows)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b, x: np.einsum("ij,jk,k->i", a, b, x),
        lambda a, b, x: np.einsum("k,ij,jk->i", x, a, b, optimize=True),
        lambda a, b, x: np.linalg.multi_dot([a, b, x]),
    ],
)
def test_a_chain_is_multiplied_in_a_cheap_order(f):
    assert largest_value(f, normal(30, 2), normal(2, 30), normal(30)) <= 60


def test_einsum_follows_a_given_path():
    def f(a, b, x):
        return np.einsum("ij,jk,k->i", a, b, x, optimize=["einsum_path", (0, 1), (0, 1)])

    args = normal(30, 2), normal(2, 30), normal(30)
    assert largest_value(f, *args) == 900
    assert_same(traced(f, *args), f(*args))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.einsum("ij,j", a, a[0], dtype=np.float32, casting="same_kind"),
        lambda a: np.einsum("ij,j", a, a[0], dtype=np.float32),
        lambda a: np.einsum("ij,", a.astype(np.float32), 2.0),
        lambda a: np.einsum("ij->k", a),
        lambda a: np.einsum("ij->ii", a),
        lambda a: np.einsum("i.j", a),
        lambda a: np.einsum("ij,jk", a),
        lambda a: np.einsum("ij,ji", a, a),
        lambda a: np.einsum("ii", a),
        lambda a: np.einsum(a, [0, 52]),
        lambda a: np.vecdot(a, a, dtype=np.float32),
        lambda a: np.linalg.multi_dot([a]),
        lambda a: np.linalg.multi_dot([a, a, a]),
        lambda a: np.linalg.multi_dot([a, a.T, a[:, 0]]),
        lambda a: np.linalg.outer(a, a),
        lambda a: np.linalg.cross(a, a, axis=0),
    ],
)
def test_options_and_mistakes(f):
    agrees(f, normal(2, 3), linear=False)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.einsum("ij", a, order="F"),
        lambda a: np.einsum("ij", a, optimize="fastest"),
        lambda a: np.einsum("ij,ij", a, a, optimize=["einsum_path", (0, 2)]),
        lambda a: np.vecdot(a, a, axes=[0, 0]),
    ],
)
def test_no_argument_is_ignored(f):
    with pytest.raises(wb.WorkbenchError):
        traced(f, normal(2, 3))

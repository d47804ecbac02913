"""Random indices, for reading and writing, are held to NumPy in values and in derivatives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose

import workbench as wb
import workbench.numpy as wnp
from tests.harness import assert_same, normal
from tests.numpy.common import batched, compiled, eagerly
from workbench.core.errors import IndexingError, ShapeError


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


@st.composite
def shapes_and_keys(draw, masks=True, sizes=(0, 1, 2, 3, 3, 4, 4)):
    """Most keys are valid. Some have too many parts, or arrays that do not broadcast."""
    shape = tuple(draw(st.lists(st.sampled_from(sizes), min_size=1, max_size=4)))
    kinds = ["slice", "slice", "int", "array", "array", "list", "new", "dots"]
    key, axis = [], 0
    for kind in draw(st.lists(st.sampled_from(kinds + ["mask", "flag"] * masks), max_size=4)):
        size = shape[axis] if axis < len(shape) else 2
        index = st.integers(-size, max(size - 1, 0))
        if kind == "mask":
            part = draw(hnp.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))]))
            axis += part.ndim
        elif kind == "dots":
            part, axis = ..., axis + draw(st.integers(0, 1))
        elif kind in ("new", "flag"):
            part = None if kind == "new" else draw(st.booleans())
        else:
            like = st.sampled_from([(), (1,), (3,), (3,), (2, 1), (2, 3), (0,)])
            array = hnp.arrays(np.int64, like, elements=index, fill=st.nothing())
            choices = {"slice": st.slices(size), "int": index, "array": array}
            part, axis = draw(choices.get(kind, array.map(np.ndarray.tolist))), axis + 1
        key.append(part)
    return shape, tuple(key)


def read(x, key):
    return x[key]


def write(x, key, new):
    x = wnp.array(x)
    x[key] = new
    return x


def increase(x, key, new):
    x = wnp.array(x)
    x[key] += new
    return x


def add_at(x, key, new):
    x = wnp.array(x)
    wnp.add.at(x, key, new)
    return x


def assert_is_linear_map(f, *args):
    """`f` is linear, so NumPy gives its tangents, and the dot product test its cotangents."""
    want = f(*args)
    tangents = tuple(normal(*np.shape(x), seed=7) for x in args)
    assert_same(wb.jvp(f, args, tangents), (want, f(*tangents)))
    cotangent = normal(*want.shape, seed=8)
    pulled = wb.vjp(f, *args)[1](cotangent)
    got = sum(np.sum(a * b) for a, b in zip(pulled, tangents, strict=True))
    assert_allclose(got, np.sum(cotangent * f(*tangents)), atol=1e-11)


@seeded(400)
@given(shapes_and_keys(), st.integers(0, 2))
def test_any_key_reads_and_writes_as_in_numpy(shape_and_key, dropped):
    shape, key = shape_and_key
    x = normal(*shape)
    try:
        picked = x[key]
    except IndexError:
        with pytest.raises(IndexingError):
            eagerly(lambda x: x[key], x)
        return
    try:
        assert_is_linear_map(lambda x: x[key], x)
    except IndexingError:
        assert not picked.size  # NumPy does not check the indices of an empty result.
        return
    new = normal(*picked.shape[dropped:], seed=1)
    for change in (write, increase, add_at):
        assert_is_linear_map(lambda x, new: change(x, key, new), x, new)  # noqa: B023


@seeded(60)
@given(shapes_and_keys(masks=False, sizes=(2, 3, 4)))
def test_indices_may_be_staged_and_batched(shape_and_key):
    shape, key = shape_and_key
    x = normal(*shape)
    try:
        new = normal(*x[key].shape, seed=1)
    except IndexError:
        return
    places = [i for i, part in enumerate(key) if isinstance(part, int | np.ndarray)]

    def f(x, new, *indices):
        whole = tuple((dict(enumerate(key)) | dict(zip(places, indices, strict=True))).values())
        changed = [change(x, whole, new) for change in (write, increase, add_at)]
        return wnp.array(x)[whole], changed

    def gradient(x, new, *indices):
        def total(x, new):
            return sum(np.sum(y * y) for y in wb.tree_leaves(f(x, new, *indices)))

        return wb.grad(total, (0, 1))(x, new)

    indices = [np.array(key[i])[()] for i in places]
    if not np.size(new):
        return
    for g in (f, gradient):
        want = g(x, new, *indices)
        assert_same(compiled(g, x, new, *indices), want)
        assert_same(batched(g, x, new, *indices), want)
    if indices:
        pairs = [np.stack([i, 0 * i]) for i in indices]
        each = [f(x, new, *(pair[k] for pair in pairs)) for k in range(2)]
        want = wb.tree_map(lambda *ys: np.stack(ys), *each)
        assert_same(wb.vmap(lambda *ids: f(x, new, *ids))(*pairs), want)


@pytest.mark.parametrize("run", [eagerly, compiled, batched])
def test_an_index_out_of_range_raises(run):
    with pytest.raises(IndexingError, match="index 3 is out of range"):
        run(read, np.ones(3), np.array([0, 3]))


def test_bad_keys_and_values_raise_our_errors():
    for key in (0.5, "a", np.array([1.0]), slice(0.5), np.ones(2, bool)):
        with pytest.raises(IndexingError):
            eagerly(lambda x: x[key], np.ones(3))  # noqa: B023
    with pytest.raises(ShapeError):
        eagerly(lambda x: write(x, slice(2), x), np.ones(3))


def test_a_differentiated_whole_number_serves_as_index_axis_and_count():
    def f(x, n):
        return np.sum(x, axis=n - 2)[n] + sum(x[0, i] for i in range(n)) + np.sum(x[:n, n])

    dx, dn = wb.grad(f, (0, 1))(np.ones((3, 3)), 2)
    assert_same((dx, dn), (np.array([[1.0, 1, 2], [0, 0, 2], [0, 0, 1]]), 0.0))


def test_differentiated_whole_numbers_serve_as_bins_and_places():
    def f(x, bins):
        return np.sum(np.bincount(bins, x) ** 2) + np.sum(np.delete(x, bins))

    assert_same(wb.grad(f, (0, 1))(np.ones(3), np.array([0, 1, 1]))[0], np.array([2.0, 4, 5]))

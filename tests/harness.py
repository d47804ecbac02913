"""One set of checks for every operator and NumPy function.

`check` takes a function of arrays and holds it to NumPy, to finite differences and to itself under
every transform. Float and complex arguments are differentiated; the others are batched and staged too.
"""

import _thread
import contextlib
import itertools
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)[()]


def complex_normal(*shape, seed=0):
    return normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 100)


def between(low, high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)[()]


def peak_memory(function, *args):
    tracemalloc.start()
    try:
        result = function(*args)
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def returns_to_python(plan, *args):
    return ", in Python" in str(wb.viz.compiled(plan, *args))


@contextlib.contextmanager
def interrupted_after(seconds):
    """The block must end by the interrupt, which comes as Jupyter's does on Windows."""
    timer = threading.Timer(seconds, _thread.interrupt_main)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()


def is_float(x):
    return np.asarray(x).dtype.kind in "fc"


def single(x):
    return np.asarray(x, np.complex64 if np.iscomplexobj(x) else np.float32)[()]


def assert_same(got, want, tolerance=None):
    """Two trees agree in shapes and dtypes, and in their numbers to rounding."""
    got, want = wb.tree_leaves(got), wb.tree_leaves(want)
    assert len(got) == len(want)
    for a, b in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if is_float(b):
            rtol = tolerance or (2e-5 if b.real.dtype == np.float32 else 1e-11)
            scale = np.max(np.abs(b[np.isfinite(b)]), initial=0)
            assert_allclose(a, b, rtol=rtol, atol=rtol * scale)
        else:
            assert_array_equal(a, b)


def of_floats(f, args):
    """`f` as a function of the list of its float arguments, giving its float results."""

    def g(floats):
        rest = iter(floats)
        result = f(*(next(rest) if is_float(x) else x for x in args))
        return [y for y in wb.tree_leaves(result) if np.result_type(y).kind in "fc"]

    return g, [x for x in args if is_float(x)]


def random_like(arrays, seed):
    rng = np.random.default_rng(seed)
    draws = [rng.standard_normal(np.shape(x)) for x in arrays]
    return [
        d + 1j * rng.standard_normal(d.shape) if np.iscomplexobj(x) else d
        for d, x in zip(draws, arrays, strict=True)
    ]


def _dot(first, second):
    return sum((np.sum(np.real(np.conj(a) * b)) for a, b in zip(first, second, strict=True)), 0.0)


def _slope(g, xs, direction, h=1e-4):
    """Central differences of fourth order."""

    def at(t):
        return g([x + t * v for x, v in zip(xs, direction, strict=True)])

    return (8 * (at(h) - at(-h)) - (at(2 * h) - at(-2 * h))) / (12 * h)


def _forward(g, direction):
    return lambda xs: wb.jvp(g, (xs,), (direction,))[1]


def _reverse(g, direction):
    return lambda xs: _dot(wb.grad(g)(xs), direction)


def check_values(f, args, reference):
    for convert in (lambda x: np.asarray(x, np.result_type(x, np.float64))[()], single):
        typed = [convert(x) if is_float(x) else x for x in args]
        want = reference(*typed)
        floats = [x for x in typed if is_float(x)]

        def traced(floats, typed=typed):
            rest = iter(floats)
            return 0.0, f(*(next(rest) if is_float(x) else x for x in typed))

        assert_same(wb.vjp(traced, floats, has_aux=True)[2], want)
        assert_same(wb.jit(f)(*typed), want)


def check_first_derivatives(f, args):
    """A quicker check: both modes against finite differences."""
    g, xs = of_floats(f, args)
    u, v = random_like(g(xs), 1), random_like(xs, 2)

    def scalar(xs):
        return _dot(u, g(xs))

    for mode in (_forward, _reverse):
        assert_allclose(mode(scalar, v)(xs), _slope(scalar, xs, v), rtol=1e-6, atol=1e-7)


def check_derivatives(f, args):
    g, xs = of_floats(f, args)
    ys = g(xs)
    u, v, w = random_like(ys, 1), random_like(xs, 2), random_like(xs, 3)

    pushed, (pulled,) = wb.jvp(g, (xs,), (v,))[1], wb.vjp(g, xs)[1](u)
    assert_allclose(_dot(u, pushed), _dot(pulled, v), rtol=1e-9, atol=1e-11, err_msg="<u, Jv>")

    def scalar(xs):
        # Not linear in the result, so that second derivatives pass through linear rules too.
        return _dot(
            u,
            [
                y + (np.sin(y.real) * np.cos(y.imag) if np.iscomplexobj(y) else np.sin(y)) / 4
                for y in g(xs)
            ],
        )

    for inner in (_forward, _reverse):
        first = inner(scalar, v)
        want = _slope(scalar, xs, v)
        assert_allclose(first(xs), want, rtol=1e-6, atol=1e-7, err_msg=inner.__name__)
        want = _slope(first, xs, w)
        for outer in (_forward, _reverse):
            pairing = f"{outer.__name__} over {inner.__name__}"
            assert_allclose(outer(first, w)(xs), want, rtol=1e-6, atol=1e-7, err_msg=pairing)

    gradient = wb.grad(scalar)
    assert_same(wb.jit(gradient)(xs), gradient(xs), 1e-9)
    for jacobian in (wb.jacfwd, wb.jacrev):  # These batch the rules.
        assert_same(jacobian(scalar)(xs), gradient(xs), 1e-9)
    singles = [np.asarray(single(x)) for x in xs]
    assert [d.dtype for d in gradient(singles)] == [x.dtype for x in singles]
    ys, tangents = wb.jvp(g, (singles,), (v,))
    assert [y.dtype for y in ys] == [t.dtype for t in tangents]


def check_batching(f, args):
    def examples(x):
        if is_float(x):
            return np.stack([x, 0.97 * x, 1.02 * x])
        return np.stack([x, np.flip(x), x])

    for axes in itertools.product((0, None), repeat=len(args)):
        if 0 not in axes:
            continue
        pairs = list(zip(args, axes, strict=True))
        batch = [x if axis is None else examples(x) for x, axis in pairs]
        each = [f(*(x if axis is None else examples(x)[i] for x, axis in pairs)) for i in range(3)]
        want = wb.tree_map(lambda *ys: np.stack(ys), *each)
        assert_same(wb.vmap(f, axes)(*batch), want)
    # With the examples last, compiled code meets operands that are not contiguous.
    batch = [np.moveaxis(examples(x), 0, -1).copy() for x in args]
    assert_same(wb.jit(wb.vmap(f, -1))(*batch), wb.vmap(f, -1)(*batch))


def check(f, *args, reference=None):
    """`reference` gives the right values, where `f` on plain arrays is not NumPy's own code."""
    check_values(f, args, reference or f)
    check_batching(f, args)
    if any(map(is_float, args)):
        check_derivatives(f, args)

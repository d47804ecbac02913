"""Values agree with SciPy's for random shapes, dtypes and options, and so do the refusals."""

import functools

import numpy as np
import pytest
import scipy

import workbench as wb
import workbench.scipy
from tests.harness import assert_same, is_float

DRAWS = 60
MODES = "reflect grid-mirror mirror nearest wrap grid-wrap constant grid-constant".split()


class Draw:
    """Each method that is named after a function gives a program ``f(sp, *args)``, and its args."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, ndim, most=5):
        return tuple(self.rng.integers(1, most + 1, ndim).tolist())

    def array(self, *shape, kinds="dddDi"):
        x, y = self.rng.standard_normal((2, *shape))
        return {"d": x, "D": x + 1j * y, "i": (9 * x).astype(int)}[self.pick(*kinds)]

    def axes(self, ndim):
        return self.rng.permutation(ndim)[: self.rng.integers(1, ndim + 1)].tolist()

    def each(self, count, *choices):
        return self.pick(self.pick(*choices), [self.pick(*choices) for _ in range(count)])

    def knots(self, n):
        return np.cumsum(self.rng.integers(1, 5, n)) / 2

    def call(self, module, names, *args, **options):
        name = self.pick(*names.split())
        return lambda sp, *xs: getattr(getattr(sp, module), name)(*xs, **options), args

    def convolve(self):
        ndim, most = self.pick((0, 1), (1, 6), (1, 200), (2, 5), (2, 5), (3, 3))
        x, y = (self.array(*self.shape(ndim, most)) for _ in range(2))
        mode, method = self.pick("full", "same", "valid"), self.pick("auto", "direct", "fft")
        return self.call("signal", "convolve correlate", x, y, mode=mode, method=method)

    def fftconvolve(self):
        ndim = self.pick(1, 2, 3)
        x, y = (self.array(*self.shape(ndim, 3)) for _ in range(2))
        mode, axes = self.pick("full", "same", "valid"), self.pick(None, -1, self.axes(ndim))
        return self.call("signal", "fftconvolve oaconvolve", x, y, mode=mode, axes=axes)

    def convolve2d(self):
        x, y = self.array(*self.shape(2)), self.array(*self.shape(2, self.pick(4, 17)))
        mode, boundary = self.pick("full", "same", "valid"), self.pick("fill", "wrap", "symm")
        options = {"mode": mode, "boundary": boundary, "fillvalue": self.pick(0, 2.5)}
        return self.call("signal", "convolve2d correlate2d", x, y, **options)

    def lfilter(self):
        b, a = (self.array(*self.shape(1), kinds="ddD") for _ in range(2))
        x = self.array(*self.shape(self.pick(1, 2, 3)))
        a[0], axis = self.pick(1, 2.5), self.pick(*range(-1, x.ndim))
        shape = [self.pick(1, n) for n in x.shape]
        shape[axis] = max(len(a), len(b)) - 1
        states = self.pick([], [self.array(*shape)])
        return lambda sp, b, a, x, *zi: sp.signal.lfilter(b, a, x, axis, *zi), (b, a, x, *states)

    def filtfilt(self):
        order, x = self.pick(1, 2, 3), self.array(2, 16, 2)
        options = {"axis": 1, "padtype": self.pick("odd", "even", "constant", None)}
        options["padlen"] = self.pick(None, 0, 4, 16)
        b, a = scipy.signal.butter(order, 0.3)
        sos = scipy.signal.butter(order, 0.3, output="sos")
        return self.pick(
            self.call("signal", "filtfilt", 2 * b, 2 * a, x, **options),
            self.call("signal", "sosfiltfilt", sos, x, **options),
            self.call(
                "signal",
                "sosfilt",
                sos,
                x,
                axis=1,
                zi=self.pick(None, self.array(len(sos), 2, 2, 2)),
            ),
        )

    def distances(self):
        n, m, d = self.shape(3)
        metric = self.pick(
            *"euclidean sqeuclidean cityblock chebyshev minkowski minkowski cosine".split(),
            *"correlation seuclidean mahalanobis canberra braycurtis Eu".split(),
        )
        d += 2 * metric.startswith("co")
        w = self.rng.uniform(0.5, 2, d) * (np.arange(d) != 3)
        options = {"seuclidean": {"V": w + 1}, "mahalanobis": {"VI": np.diag(w + 1) + 0.1}}
        options = self.pick({}, options.get(metric, {"w": w}))
        options |= {"p": self.pick(0.5, 1, 2, 3.5, np.inf)} if metric == "minkowski" else {}
        points = [self.array(size + 6, d, kinds="d") for size in self.pick([n], [n, m])]

        def program(sp, points, options):
            distance = sp.spatial.distance
            return (distance.cdist if points[1:] else distance.pdist)(*points, metric, **options)

        return program, (points, options)

    def ndimage_convolve(self):
        x = self.array(*self.shape(self.pick(1, 2, 3)))
        axes = self.pick(None, self.axes(x.ndim))
        count = len(axes or x.shape)
        options = {"mode": self.pick(*MODES), "cval": 1.5}
        weights, origin = (
            self.array(*self.shape(count, self.pick(3, 9))),
            self.each(count, 0, 0, 1, -1),
        )
        line, axis = self.array(*self.shape(1, 19)), self.pick(0, -1)
        return self.pick(
            self.call(
                "ndimage", "convolve correlate", x, weights, origin=origin, axes=axes, **options
            ),
            self.call(
                "ndimage",
                "convolve1d correlate1d",
                x,
                line,
                axis=axis,
                origin=self.pick(0, 1, -2),
                **options,
            ),
        )

    def ndimage_filters(self):
        x = self.array(*self.shape(self.pick(1, 2, 3)))
        axes = self.pick(None, self.axes(x.ndim))
        count = len(axes or x.shape)
        options = {"mode": self.each(count, *MODES), "cval": -0.5, "axes": axes}
        gaussian = {"order": self.each(count, 0, 0, 1, 2, 3), "truncate": self.pick(4.0, 1.3)}
        gaussian["radius"], sigma = (
            self.each(count, None, None, 0, 3),
            self.each(count, 0.0, 0.6, 2.0),
        )
        return self.pick(
            *[self.call("ndimage", "gaussian_filter", x, sigma, **gaussian, **options)] * 3,
            self.call(
                "ndimage",
                "uniform_filter",
                x,
                size=self.each(count, 1, 2, 5),
                origin=self.pick(0, -1),
                **options,
            ),
            self.call("ndimage", "laplace", x, **options),
            self.call(
                "ndimage",
                "sobel prewitt",
                x,
                axis=self.pick(0, -1),
                mode=self.each(x.ndim, *MODES),
                cval=2,
            ),
        )

    def map_coordinates(self):
        image = self.array(
            *self.pick(self.shape(1), self.shape(2), self.shape(2), self.shape(3), (600,))
        )
        shape = (image.ndim, 4, 12)
        points = self.pick(
            self.rng.uniform(-1, 4, shape),
            self.rng.integers(-40, 40, shape) / 2,
            self.rng.integers(-1, 9, shape) / 2,
        )
        options = {"order": self.pick(0, 0, 1, 1, 1, 2, 3, 3, 4, 5), "mode": self.pick(*MODES)}
        options |= {"cval": 0.7, "prefilter": self.pick(True, True, False)}
        if image.dtype == int and options["order"] > 1:  # Rounding would decide the ties.
            options["output"] = float
        return self.call("ndimage", "map_coordinates", image, points, **options)

    def spline(self):
        shape = list(self.shape(self.pick(1, 2, 3), 2))
        axis = self.pick(*range(-1, len(shape)))
        shape[axis] = self.pick(2, 3, 4, 6)
        x, y = self.knots(shape[axis]), self.array(*shape)
        slope = self.array(*np.delete(shape, axis), kinds="d")
        ends = [self.pick("not-a-knot", "natural", "clamped", (1, slope), (2, slope)) for _ in "ab"]
        bc_type = self.pick("periodic", "not-a-knot", "natural", ends, ends)
        if bc_type == "periodic":
            np.moveaxis(y, axis, 0)[-1] = np.moveaxis(y, axis, 0)[0]
        kind, extrapolate = self.pick(0, 0, 0, 1, 2), self.pick(None, True, False, "periodic")
        nu, later = self.pick(0, 0, 1, 2, 3, 4), self.pick(None, None, True, False, "periodic")
        t = self.pick(
            np.r_[x, np.nan, -3.3, 21.1], self.rng.uniform(-1, 9, (2, 3)), 1.7, np.zeros(0)
        )
        limits = self.pick(
            self.rng.uniform(-9, 19, 2), self.rng.uniform(x[0], x[-1], 2), x[[-1, 0]]
        )

        def program(sp, x, y, t, limits):
            if kind == 0:
                f = sp.interpolate.CubicSpline(x, y, axis, bc_type, extrapolate)
            elif kind == 1:
                f = sp.interpolate.CubicHermiteSpline(x, y, y * y, axis, extrapolate)
            else:
                f = sp.interpolate.PchipInterpolator(x, y.real, axis, extrapolate)
            falling = sp.interpolate.PPoly(f.c, -x, extrapolate)
            results = [
                f.c,
                f(t, nu, later),
                f.derivative(nu)(t),
                f.antiderivative(nu)(t),
                falling(-t),
            ]
            return *results, f.integrate(*limits, later)

        return program, (x, y, t, limits)

    def grid(self):
        shape = self.shape(self.pick(1, 2, 3))
        lines = [self.knots(n)[:: self.pick(1, -1)] for n in shape]
        values = self.array(*shape, *self.pick((), (), (2,), (1, 3)), kinds="ddD")
        inside = np.stack([self.rng.uniform(min(x), max(x), (2, 3)) for x in lines], -1)
        anywhere = self.rng.integers(0, 24, (20, len(shape))) / 4
        anywhere[0, 0] = np.nan
        xi = self.pick(
            inside, inside[0, 0], tuple(inside.T), tuple(inside[0, 0]), anywhere, anywhere
        )
        options = (
            self.pick("linear", "nearest"),
            self.pick(True, False, False),
            self.pick(np.nan, None, 2),
        )

        def program(sp, lines, values, xi):
            f = sp.interpolate.RegularGridInterpolator(lines, values, *options)
            return f(xi), f.grid, f.values, sp.interpolate.interpn(lines, values, xi, *options)

        return program, (lines, values, xi)


def assert_close(got, want):
    """The shift gives a scale to the results that are 0 but for rounding."""
    assert_same(*wb.tree_map(lambda x: x + 1, (got, want)), 1e-10)


def traced_value(f, args):
    """``f(*args)``, with the floats traced."""
    leaves = [x for x in wb.tree_leaves(args) if is_float(x)]

    def run(floats):
        rest = iter(floats)
        return 0.0, f(*wb.tree_map(lambda x: next(rest) if is_float(x) else x, args))

    return wb.vjp(run, leaves, has_aux=True)[2] if leaves else wb.jit(f)(*args)


@pytest.mark.parametrize(
    "family",
    "convolve fftconvolve convolve2d lfilter filtfilt distances ndimage_convolve ndimage_filters "
    "map_coordinates spline grid".split(),
)
def test_agrees_with_scipy(family):
    agreed = 0
    for seed in range(DRAWS):
        program, args = getattr(Draw(seed), family)()
        ours = functools.partial(program, workbench.scipy)
        try:
            want = program(scipy, *args)
        except (ValueError, IndexError, RuntimeError):
            with pytest.raises(wb.WorkbenchError):
                traced_value(ours, args)
            continue
        got = traced_value(ours, args)
        assert_close(got, want)
        agreed += 1
    assert agreed > DRAWS / 3

"""Cases for reductions, statistics, sorting and searching."""

import numpy as np

import workbench.numpy as wnp
from tests.numpy.common import CUBE, INTS, MASK, POSITIVE, SHORT, UNIT, A, Cases, M, N, V, W

CASES, EAGER_CASES = Cases(), Cases()
call, use = CASES.call, CASES.use
HOLES = np.where(MASK, 0, np.nan).astype(np.float32)


def along_all_axes(function):
    return lambda x: (function(x), function(x, -1), function(x, (2, 0), keepdims=True))


for name in "sum prod max amax min amin ptp mean var std median average count_nonzero".split():
    use(
        getattr(np, name),
        along_all_axes(getattr(np, name)),
        CUBE if name != "prod" else 1 + CUBE / 9,
    )
for name in ["sum", "prod", "max", "min", "mean", "var", "std", "median"]:
    skipping = getattr(np, f"nan{name}")
    use(skipping, lambda x, f=skipping: (f(x + HOLES), f(x + HOLES, 1, keepdims=True)), M)
for function in (np.sum, np.prod, np.mean, np.var, np.ptp, np.median, np.cumsum, np.cumprod):
    call(function, INTS, axis=0)
for function in (np.sum, np.prod, np.max, np.min, np.nansum, np.nanmax):
    use(function, lambda x, mask, f=function: f(wnp.array(x), 1, initial=0.5, where=mask), M, MASK)
for function in (np.mean, np.var, np.std, np.nanmean):
    use(function, lambda x, mask, f=function: f(wnp.array(x), 1, where=mask), M, MASK)
for function in (np.any, np.all):
    use(function, lambda x, f=function: (f(x > 1), f(x > -1, 0, None, True, where=MASK)), M)
for function in (np.argmax, np.argmin):
    use(function, lambda x, f=function: (f(x), f(x, 0), f(x, keepdims=True)), M)
for function in (np.nanargmax, np.nanargmin, np.nancumsum, np.nancumprod):
    use(function, lambda x, f=function: (f(x + HOLES), f(x + HOLES, 0)), M)
for function in (np.cumsum, np.cumprod):
    use(function, lambda x, f=function: (f(x[:, :5]), f(x, 0), f(x[:0], 0)), M)
for function in (np.cumulative_sum, np.cumulative_prod):
    call(function, M, axis=1, include_initial=True)
use(
    np.sum,
    lambda x: (np.sum(x, 0, np.float64, None, True, 2.0, MASK), x.sum(1, None, None, True)),
    M,
)
use(
    np.sum, lambda x, y: (np.sum(x, 0, None, wnp.array(y)), np.sum(y[0], 0), np.sum(x[:0], 0)), M, V
)
use(np.max, lambda x: (np.max(x[:0], 0, initial=2.0), x.max(0, None, True)), M)
use(np.var, lambda x: (x.var(0, None, None, 1), np.var(x, correction=2), np.std(x, ddof=0.5)), M)
use(np.std, lambda x: np.std(x, 0, mean=x.mean(0, keepdims=True)), M)
use(np.average, lambda x, w: np.average(x, 1, w, returned=True), M, POSITIVE[0])
use(np.average, lambda x, w: np.average(x, (2, 1), w.T, keepdims=True), CUBE, POSITIVE)
use(np.trace, lambda x: (np.trace(x), x.trace(1, 2, 1)), CUBE)
use(
    np.cov,
    lambda x, y: (np.cov(x), np.cov(y), np.cov(x, y, bias=True), np.cov(x, None, False)),
    M,
    V,
)
use(np.cov, lambda x, w: np.cov(x, ddof=2, fweights=INTS[0] % 3 + 1, aweights=w), M, INTS[1] % 4)
use(np.corrcoef, lambda x, y: (np.corrcoef(x, y), np.corrcoef(x, rowvar=False)), M, V)
use(np.bincount, lambda w: np.bincount([3, 0, 3, 1, 3, 0], w, minlength=6), V)
call(np.histogram, M, bins=4, density=True)
use(np.histogram, lambda x, w: np.histogram(x, [-1, 0, 0.5, 1], weights=w), M, N)
use(np.histogram, lambda n: np.histogram(n, 5, (-2, 3)), INTS)

METHODS = (
    "inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen "
    "weibull linear median_unbiased normal_unbiased lower higher midpoint nearest"
).split()
for method in METHODS:
    call(np.quantile, M, q=[0, 0.05, 0.25, 0.3, 0.5, 0.7, 0.75, 0.98, 1], axis=1, method=method)
call(np.quantile, M, UNIT[0])
use(np.quantile, lambda n: (np.quantile(n, 0.3, 0), np.quantile(n, 1)), INTS)
call(np.percentile, CUBE, q=35, axis=(0, 2), keepdims=True)
use(np.nanquantile, lambda x: np.nanquantile(x + HOLES, np.array([0.1, 0.5, 1]), 1), M)
use(np.nanpercentile, lambda x: np.nanpercentile(x + HOLES, 40, 0, method="hazen"), M)


def in_place(method, *args):
    def f(x):
        x = x.copy()
        getattr(x[1:], method)(*args)
        return x

    return f


use(np.sort, lambda x: (np.sort(x), np.sort(x, 0, "stable"), np.sort(x, None)), M)
use(np.sort, in_place("sort", 0), M)
use(np.argsort, lambda x, n: (x.argsort(0), np.argsort(n, None, stable=True)), M, INTS)
use(np.partition, lambda x: (np.partition(x, 7, None), np.partition(x, [1, -1], 0)), M)
use(np.partition, in_place("partition", 2), M)
call(np.argpartition, M, kth=2)
use(np.lexsort, lambda n, x: np.lexsort((x, n % 2)), INTS, M)
use(
    np.searchsorted,
    lambda a, v: (wnp.sort(a).searchsorted(v), np.searchsorted(np.sort(a), v[0, 0])),
    V,
    M,
)
use(np.searchsorted, lambda a, v: np.searchsorted(a, v, "right", np.argsort(a)), INTS[0], INTS)
use(np.digitize, lambda x, b: (np.digitize(x, np.sort(b)), np.digitize(x, -np.sort(b), True)), M, V)
use(np.isin, lambda n, m: (np.isin(n, m), np.isin(n, m, invert=True)), INTS, INTS[0])

eager = EAGER_CASES.use
eager(np.unique, lambda x: np.unique(np.append(x, x[:2]), True, True, True), V)
eager(np.unique, lambda x: np.unique(x[[0, 2, 0]], axis=0), M)
eager(np.bincount, lambda x, w: np.bincount((x > 0) * 2, w * x), V, W)
eager(np.nonzero, lambda x: (np.nonzero(x * MASK), np.where(x * MASK)), M)
eager(np.flatnonzero, lambda x: np.flatnonzero(x * MASK), N)
eager(np.argwhere, lambda x: np.argwhere(x * MASK), N)
eager(np.compress, lambda x: x.compress(x[:, 0] > 0, 0), M)
eager(np.extract, lambda x: np.extract(x > 0, x), M)
eager(np.trim_zeros, lambda x: [np.trim_zeros(np.pad(x, 2), t) for t in ("fb", "f", "b")], SHORT)
eager(np.delete, lambda x: (np.delete(x, x > 0), np.delete(x, (x > 0) * 3)), V)
if np.lib.NumpyVersion(np.__version__) >= "2.2.0":  # Before, it took booleans for 0 and 1.
    eager(np.insert, lambda x, a: np.insert(x, x > 0, a), V, A)
eager(np.repeat, lambda x: (np.repeat(x, (x[0] > 0) * 2, 1), x.repeat(np.argmax(x) % 3)), M)
for function in (np.unique_all, np.unique_counts, np.unique_inverse):
    eager(function, lambda x, unique=function: unique(x[[0, 2, 0]]), M)
eager(np.unique_values, lambda x: np.sort(np.unique_values(x[[0, 2, 0]])), V)
for function in (np.union1d, np.intersect1d, np.setdiff1d):
    eager(function, lambda x, combine=function: combine(x[[3, 1, 0, 1]], x[1:].reshape(1, 5)), V)
use(np.delete, lambda x: np.delete(x, np.argmax(x[0]) - 6, 1), M)
use(np.insert, lambda x, a: np.insert(x, np.argmax(x), a), V, A)
use(np.insert, lambda x, y: np.insert(x, np.argmax(x, 1) - 3, y[:, :4], 1), M, N)
use(np.roll, lambda x: (np.roll(x, np.argmax(x)), np.roll(x, (np.argmin(x), -1), (1, 0))), M)

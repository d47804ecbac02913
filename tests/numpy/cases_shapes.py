"""Cases for the functions that make, view, join, pad, index and edit arrays."""

import numpy as np

import workbench.numpy as wnp
from tests.numpy.common import CUBE, INTS, MASK, POSITIVE, SHORT, A, B, Cases, M, N, V, W

CASES, EAGER_CASES = Cases(), Cases()
call, use = CASES.call, CASES.use

for name in (
    "ravel transpose matrix_transpose flip flipud fliplr rot90 copy zeros_like ones_like unstack "
    "atleast_1d atleast_2d atleast_3d diagonal tril triu"
).split():
    call(getattr(np, name), CUBE)
call(np.linalg.matrix_transpose, M)
call(np.atleast_3d, A, V, M)
use(np.shape, lambda x: x * np.shape(x)[0], M)
use(np.ndim, lambda x: x * np.ndim(x), M)
use(np.size, lambda x: x * np.size(x) / np.size(x, 1), M)
use(np.may_share_memory, lambda x: x * np.may_share_memory(x, x[1:]), M)
use(np.shares_memory, lambda x: x * np.shares_memory(x, x) + np.shares_memory(x, x + 1), M)
use(np.result_type, lambda x: x.astype(np.result_type(x, 1.0, np.int8)), M)
use(np.iscomplexobj, lambda x: x * np.iscomplexobj(x), M)
use(np.isrealobj, lambda x: x * np.isrealobj(x), M)
use(np.empty_like, lambda x: x * np.empty_like(x, shape=(2, 3)).size, M)
use(np.full_like, lambda x, a: wnp.full_like(x, a, None, "C", True, (2, 3)), M, A)
use(np.full, lambda x: wnp.full((2, 6), x), V)
use(np.array, lambda x, a: wnp.array([[a, x[0]], x[1:3]], ndmin=3), V, A)
use(np.asarray, lambda x: wnp.asarray(x.T, float, "C"), M)
use(np.asanyarray, lambda x: wnp.asanyarray([x, x]), V)
use(np.ascontiguousarray, lambda x: wnp.ascontiguousarray(x.T), M)
use(np.fromiter, lambda x: wnp.fromiter((t * t for t in x), float, 4), V)
use(np.astype, lambda x: (np.astype(x, np.float64), (3 * x).astype(int), x.astype(bool)), M)
use(np.linspace, lambda a, x: np.linspace(a, x, 4, False, True, axis=1), A, V)
use(
    np.linspace,
    lambda a, b: (np.linspace(a, b, 6), np.linspace(0, a, 1), np.linspace(a, b, 0)),
    A,
    B,
)
call(np.logspace, A, V / 4, num=4, base=2.0)
call(np.geomspace, -POSITIVE[0, 0], -POSITIVE[1], num=4)
EAGER_CASES.use(np.arange, lambda a: wnp.arange(a, 3, a / 2), np.float64(0.7))

use(
    np.reshape,
    lambda x: (x.reshape(-1, 3), np.reshape(x, (3, 8), "F", copy=True), x.flatten("F")),
    M,
)
call(np.expand_dims, M, axis=(0, -1))
use(np.squeeze, lambda x: (np.squeeze(x[:1, None]), x[:1, None].squeeze(1)), M)
call(np.transpose, CUBE, axes=(1, -1, 0))
call(np.moveaxis, CUBE, source=(0, 1), destination=(-1, 0))
call(np.swapaxes, CUBE, axis1=0, axis2=-1)
use(np.rollaxis, lambda x: [np.rollaxis(x, i, j) for i, j in ((2, 0), (0, 3), (0, -1))], CUBE)
use(np.rot90, lambda x: [np.rot90(x, k, (2, 0)) for k in (-1, 0, 1, 2)], CUBE)
call(np.broadcast_to, V, shape=(4, 6))
call(np.broadcast_arrays, A, V, M)
use(
    np.meshgrid,
    lambda x, y: (np.meshgrid(x, y, x), np.meshgrid(x, y, sparse=True, indexing="ij")),
    V,
    SHORT,
)
call(np.lib.stride_tricks.sliding_window_view, M, window_shape=(2, 3))
call(np.lib.stride_tricks.sliding_window_view, M, window_shape=3, axis=-1)
use(np.diagonal, lambda x: [np.diagonal(x, k, 2, 1) for k in (-7, -1, 2, 5)], CUBE)
use(np.diag, lambda x: (np.diag(x, 1), np.diag(x[0], -1), np.diag(x[0, :0], 1)), M)
call(np.diagflat, M[:2, :2], k=1)
use(np.tril, lambda x: (np.tril(x, 1), np.triu(x, -1), np.tril(x[0])), M)
for function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    use(function, lambda x, f=function: x[f(x[:, :4])], M)
for function in (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit):
    use(function, lambda x, f=function: (f(x, 2), f(x, [1, 9])), CUBE)
call(np.array_split, V, indices_or_sections=4)

for function in (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack):
    use(function, lambda x, y, f=function: (f([x, y]), f((x[0], y[0]))), M, N)
use(np.concatenate, lambda x, n: (np.concatenate([x, n], None), np.concatenate(x, -1)), M, INTS)
use(np.stack, lambda x, y: np.stack([x, y], -1, dtype=np.float64), M, N)
use(np.block, lambda x, y, a: np.block([[x, x[:, :1]], [y, a]]), M, V, A)
use(np.append, lambda x, y: (np.append(x, y), np.append(x, [y], 0)), M, V)
use(np.tile, lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 3)), np.tile(x, 0)), M)
use(np.repeat, lambda x: (np.repeat(x, 2), x.repeat([0, 2, 1, 3], 0)), M)
use(np.roll, lambda x: (np.roll(x, 7), np.roll(x, (1, -8), (0, 1)), np.roll(x, (1, 2), 0)), M)
use(np.resize, lambda x: (np.resize(x, (3, 5)), np.resize(x, 2), np.resize(x[:0], 2)), V)
use(np.insert, lambda x, y: (np.insert(x, 1, y, 0), np.insert(x, [5, 0, 5], y[:3])), M, V)
use(np.delete, lambda x: (np.delete(x, [1, -1], 1), np.delete(x, np.s_[::5])), M)
use(np.compress, lambda x: np.compress([False, True, True], x, 1), M)
use(np.extract, lambda x: np.extract(MASK, x), M)

for mode in "constant edge wrap reflect symmetric linear_ramp maximum minimum mean median".split():
    call(np.pad, M, pad_width=((1, 9), (2, 0)), mode=mode)
for mode in ("reflect", "symmetric"):
    call(np.pad, M, pad_width=((8, 9), (2, 0)), mode=mode, reflect_type="odd")
use(np.pad, lambda x, a: wnp.pad(x, (1, 2), constant_values=((a, 1), (2, -a))), M, A)
call(np.pad, M, pad_width=2, mode="linear_ramp", end_values=(1, -2))
call(np.pad, M, pad_width=1, mode="mean", stat_length=((1, 2), (3, 9)))

use(np.take, lambda x, n: (wnp.take(x, n), wnp.take(x, n, 1, mode="clip")), M, INTS)
use(np.take, lambda x: x.take(INTS, 0, None, "wrap"), M)
use(np.take, lambda x: (np.take(x, 3), np.take(x, [], 0), np.take(x, [True, False])), M)
use(np.take_along_axis, lambda x, n: np.take_along_axis(x, n % 4, 0), M, INTS[:2])
use(np.ix_, lambda x, n: wnp.array(x)[np.ix_(MASK[:, 0], n % 6)], M, INTS[0])
use(
    np.unravel_index,
    lambda n: (np.unravel_index(n + 3, (3, 4)), np.unravel_index(n + 3, (3, 4), "F")),
    INTS,
)
use(
    np.apply_along_axis,
    lambda x: np.apply_along_axis(lambda v, k: v[:k, None] * v, 1, x, 2),
    CUBE[..., :2],
)
use(np.apply_over_axes, lambda x: np.apply_over_axes(np.sum, x, [0, -1]), CUBE)


def writing(write):
    def f(x, *rest):
        x = wnp.array(x)
        write(x, *rest)
        return x

    return f


def set_flat(x, y):
    x.flat[3] = x.flat[-1] * sum(x.flat)
    x.T.flat[5:20:3] = y[:2]


use(np.put, writing(lambda x, n, y: x.put(n, y, "wrap")), M, INTS[0] * 5, SHORT)
use(np.put, writing(set_flat), M, V)
use(np.put_along_axis, writing(lambda x, n, y: np.put_along_axis(x, n % 4, y, 0)), M, INTS[:2], V)
use(np.putmask, writing(lambda x, y: np.putmask(x, x > 0, y[:5])), M, V)
use(np.place, writing(lambda x, y: np.place(x, MASK, y)), M, W)
use(np.fill_diagonal, writing(lambda x, y: np.fill_diagonal(x.T, y, wrap=True)), M, SHORT)
use(np.copyto, writing(lambda x, y: np.copyto(x, y, where=x > 0)), M, V)
use(np.copyto, writing(lambda x, a: (np.copyto(x[0], 2), x[1].fill(a))), M, A)

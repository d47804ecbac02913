"""The arrays that the cases share, and the ways to run a function that other tests compare."""

import numpy as np

import workbench as wb
from tests.harness import between, normal

V, W, SHORT = normal(6), normal(6, seed=1), normal(3, seed=2)
M, N, CUBE = normal(4, 6), normal(4, 6, seed=1), normal(2, 4, 6)
POSITIVE, UNIT = between(0.5, 2, 4, 6), between(0.1, 0.9, 4, 6)
INTS, MASK = np.arange(24).reshape(4, 6) * 7 % 11 - 3, np.arange(24).reshape(4, 6) % 5 != 1
A, B = normal(seed=3), normal(seed=4)


class Cases(list):
    """A list of ``(numpy_function, f, args)``."""

    def call(self, function, *args, **options):
        """A case that calls the function on traced `args`, with fixed `options`."""
        self.append((function, lambda *args: function(*args, **options), args))

    def use(self, function, f, *args):
        self.append((function, f, args))


def eagerly(f, *args):
    """What `f` gives when its float arguments are being differentiated."""
    places = [i for i, x in enumerate(args) if np.asarray(x).dtype.kind in "fc"]

    def with_result(floats):
        given = dict(enumerate(args)) | dict(zip(places, floats, strict=True))
        return 0.0, f(*given.values())

    return wb.vjp(with_result, [args[i] for i in places], has_aux=True)[2]


def compiled(f, *args):
    return wb.jit(f)(*args)


def batched(f, *args):
    return wb.tree_map(lambda ys: ys[1], wb.vmap(f)(*(np.stack([x, x]) for x in args)))


GRADIENTS = {
    "reverse": lambda f, x: wb.grad(f)(x),
    "forward": lambda f, x: wb.jacfwd(f)(x),
    "vmap": lambda f, x: batched(wb.grad(f), x),
    "jit": lambda f, x: compiled(wb.grad(f), x),
}
HESSIANS = {
    "forward over reverse": lambda f, x: wb.jacfwd(wb.grad(f))(x),
    "reverse over reverse": lambda f, x: wb.jacrev(wb.grad(f))(x),
    "reverse over forward": lambda f, x: wb.jacrev(wb.jacfwd(f))(x),
    "forward over forward": lambda f, x: wb.jacfwd(wb.jacfwd(f))(x),
    "jit": lambda f, x: compiled(wb.jacfwd(wb.grad(f)), x),
}

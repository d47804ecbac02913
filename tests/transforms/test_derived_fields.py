"""What a tree's class computes from its fields passes its gradient on, or is refused."""

import collections
import dataclasses
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb


def flat_gradient(f, tree):
    vector, unravel = wb.ravel(tree)
    return unravel(wb.grad(lambda vector: f(unravel(vector)))(vector))


def step_of_training(f, tree, compile=False):
    state = wb.TrainState(None, tree, {}, wb.optim.Descent(1.0))
    backend = wb.AutoReverse(compile=compile)
    return wb.compute_gradients(backend, lambda _, ps, st, data: (f(ps), st, {}), None, state)[0]


GRADIENTS = {
    "grad": lambda f, tree: wb.grad(f)(tree),
    "jacfwd": lambda f, tree: wb.jacfwd(f)(tree),
    "vjp": lambda f, tree: wb.vjp(f, tree)[1](1.0)[0],
    "jit": lambda f, tree: wb.jit(wb.grad(f))(tree),
    "nested in a dict": lambda f, tree: wb.grad(lambda d: f(d["a"][0]))({"a": [tree]})["a"][0],
    "gradient": lambda f, tree: wb.gradient(f, tree)[0],
    "ravel": flat_gradient,
    "training": step_of_training,
    "compiled training": functools.partial(step_of_training, compile=True),
}
every_gradient = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)


@dataclasses.dataclass(frozen=True)
class Cached:
    x: np.ndarray

    @functools.cached_property
    def y(self):
        return np.sum(self.x**2)


class CachedTuple(collections.namedtuple("CachedTuple", "x")):
    y = functools.cached_property(lambda self: np.sum(self.x**2))


@every_gradient
@pytest.mark.parametrize("kind", [Cached, CachedTuple])
def test_a_cached_property_is_computed_again(gradient, kind):
    tree = kind(np.array([3.0]))
    assert tree.y == 9
    assert_allclose(gradient(lambda tree: tree.y, tree).x, [6])


def test_the_cache_of_a_batch_is_not_that_of_its_examples():
    batch = Cached(np.array([1.0, 2.0]))
    assert batch.y == 5
    assert_allclose(wb.vmap(lambda one: one.y)(batch), [1, 4])
    assert_allclose(wb.scan(lambda _, one: (None, one.y), None, batch)[1], [1, 4])
    assert wb.tree_map(lambda x: 2 * x, batch).y == 20


@dataclasses.dataclass
class Undeclared:
    x: float

    def __post_init__(self):
        self.y = np.exp(self.x)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: float
    y: float = dataclasses.field(init=False)

    def __post_init__(self):
        half = self.x / 2
        object.__setattr__(self, "y", float(half))


@dataclasses.dataclass
class OwnInit:
    x: float
    y: float

    def __init__(self, start):
        self.x, self.y = start, 2 * start


@dataclasses.dataclass
class Defaulted:
    x: float
    y: float | None = None
    factor: dataclasses.InitVar[int] = 2

    def __post_init__(self, factor):
        if self.y is None:
            self.y = factor * self.x


@dataclasses.dataclass
class ByMethods:
    x: float

    def __post_init__(self):
        self.refresh()

    def refresh(self):
        self.y = self.twice

    @property
    def twice(self):
        return 2 * self.x


@dataclasses.dataclass
class ByName:
    x: float

    def __post_init__(self):
        for name in "yz":
            setattr(self, name, 2 * self.x)


@dataclasses.dataclass
class InAList:
    x: float

    def __post_init__(self):
        self.powers = []
        self.powers.append(self.x**2)

    y = property(lambda self: self.powers[0])


@dataclasses.dataclass
class Inherited(Undeclared):
    def __post_init__(self):
        super().__post_init__()


WithoutSource = dataclasses.make_dataclass(
    "WithoutSource", ["x"], namespace={"__post_init__": eval("lambda s: setattr(s, 'y', 2 * s.x)")}
)
DERIVING = [
    Undeclared, Frozen, OwnInit, Defaulted, ByMethods, ByName, InAList, Inherited, WithoutSource
]  # fmt: skip


@pytest.mark.parametrize("kind", DERIVING)
def test_an_attribute_that_the_constructor_derives_is_refused_when_it_is_used(kind):
    with pytest.raises(wb.WorkbenchError, match=r"(?s)computes `\w+` from `x`.*property"):
        wb.grad(lambda tree: tree.y**2)(kind(0.5))
    assert wb.grad(lambda tree: tree.x**2)(kind(0.5)).x == 1
    assert wb.jit(lambda tree: tree.y)(kind(0.5)) == kind(0.5).y


def test_a_cache_that_a_property_keeps_for_itself_is_refused_once_it_is_filled():
    @dataclasses.dataclass
    class Lazy:
        x: float
        kept: float | None = None

        @property
        def y(self):
            if self.kept is None:
                self.kept = self.x**2
            return self.kept

    tree = Lazy(3.0)
    assert wb.grad(lambda tree: tree.y)(tree).x == 6
    assert tree.y == 9
    with pytest.raises(wb.WorkbenchError, match="computes `kept` from `x`"):
        wb.grad(lambda tree: tree.y)(tree)


@every_gradient
def test_every_differentiation_refuses_a_derived_attribute(gradient):
    with pytest.raises(wb.WorkbenchError, match="computes `y` from `x`"):
        gradient(lambda tree: np.sum(tree.y), Undeclared(np.ones(1)))


def test_a_tree_that_is_built_inside_passes_its_gradient_on():
    assert wb.grad(lambda x: wb.jit(lambda tree: tree.y)(Undeclared(x)))(0.0) == 1
    assert wb.grad(lambda x: Undeclared(x).y)(0.0) == 1


@dataclasses.dataclass
class Model:
    size: int
    scale: float
    weight: np.ndarray = dataclasses.field(init=False)

    def __post_init__(self):
        assert self.scale > 0
        self.size, self.scale = int(self.size), float(self.scale)
        self.weight = np.ones(self.size) / np.sqrt(self.size)
        self.bias = np.zeros_like(self.weight) + self.weight.shape[0]


def test_attributes_that_are_only_initialised_are_parameters():
    gradient = wb.grad(lambda m: m.scale * np.sum(m.weight) + np.sum(m.bias))(Model(4, 3.0))
    assert_allclose([gradient.scale, *gradient.weight, *gradient.bias], [2] + [3] * 4 + [1] * 4)


@dataclasses.dataclass
class Drawn:
    scale: float

    def __post_init__(self):
        rng = np.random.default_rng(0)
        self.direct = self.scale * rng.normal(size=2)
        noise = rng.standard_normal(2)
        self.by_a_variable = noise * self.scale
        self.by_a_method = self.scale * self.draw(rng)
        self.in_place = np.random.default_rng(1).uniform(size=2)
        self.in_place *= self.scale
        self.derived = self.scale * self.direct

    def draw(self, rng):
        return rng.random(2)


@pytest.mark.parametrize("name", ["direct", "by_a_variable", "by_a_method", "in_place"])
def test_an_attribute_with_a_random_draw_of_its_own_is_a_parameter(name):
    gradient = wb.grad(lambda m: np.sum(3 * getattr(m, name)))(Drawn(0.1))
    assert_allclose([gradient.scale, *getattr(gradient, name)], [0, 3, 3])


def test_what_is_computed_from_a_drawn_parameter_is_refused():
    with pytest.raises(wb.WorkbenchError, match="computes `derived` from `direct`"):
        wb.grad(lambda m: np.sum(m.derived))(Drawn(0.1))


class Doubling(collections.namedtuple("Doubling", "x")):
    def __new__(cls, x):
        return super().__new__(cls, 2 * x)


class Extending(collections.namedtuple("Extending", "x y")):
    def __new__(cls, x):
        return super().__new__(cls, x, 2 * x)


class Checking(collections.namedtuple("Checking", "x")):
    def __new__(cls, x=0.0):
        assert np.ndim(x) < 2
        return super().__new__(cls, x)


@pytest.mark.parametrize("transform", [wb.grad, wb.jit, wb.vmap])
def test_a_named_tuple_that_changes_its_fields_is_refused(transform):
    for kind in (Doubling, Extending):
        with pytest.raises(wb.WorkbenchError, match=f"{kind.__name__}.*__new__"):
            transform(lambda tree: np.sum(tree.x))(kind(np.ones(1)))
    assert np.ravel(transform(lambda tree: np.sum(tree.x))(Checking(np.ones(1)))) == 1

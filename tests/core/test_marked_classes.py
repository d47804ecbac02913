"""Plain classes that `wb.tree` makes trees."""

import copy
import dataclasses
import enum
import functools
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import workbench as wb
from tests.harness import assert_same

X = np.array([0.5, -1.0])


def require(condition, message):
    """An `assert` would lead jit's guards through pytest's own variables, to all the tests."""
    if not condition:
        raise AssertionError(message)


@wb.tree
class Plain:
    def __init__(self, scale):
        require(type(scale) is float, "a transform has called __init__")
        self.w, self.name, self.activation = scale * np.array([1.0, 2.0]), "plain", np.tanh
        self.b = 0.5

    def __call__(self, x):
        return self.activation(self.w @ x + self.b)


class Child(Plain):
    pass


@wb.tree
class Slots:
    __slots__ = ("__unset", "__weakref__", "activation", "b", "name", "w")
    __init__, __call__ = Plain.__init__, Plain.__call__


class SlotsAndDict(Slots):
    def __init__(self, scale):
        super().__init__(scale)
        self.note = None


class Guarded(Plain):
    """It has hooks that rebuilding an instance must not run."""

    def __setattr__(self, name, value):
        require(name not in vars(self), "an attribute was set twice")
        require(name != "b" or value == 0.5, "a transform has called __setattr__")
        vars(self)[name] = value

    def __getattr__(self, name):
        raise AttributeError(name)


KINDS = pytest.mark.parametrize("kind", [Plain, Child, Slots, SlotsAndDict, Guarded])


def output(model):
    return model(X)


@KINDS
def test_under_every_transform(kind):
    model = kind(1.0)
    slope = 1 - np.tanh(-1.0) ** 2
    for gradient in (wb.grad(output), wb.jit(wb.grad(output)), wb.grad(wb.jit(output))):
        g = gradient(model)
        assert (type(g), g.name, g.activation) == (kind, None, None)
        assert_same([g.w, g.b], [slope * X, np.float64(slope)])
    assert_same(wb.jvp(output, (model,), (g,))[1], np.float64(slope**2 * (X @ X + 1)))

    def halved(model, _):
        return wb.tree_map(lambda x: x if callable(x) or type(x) is str else x / 2, model), model

    last, stacked = wb.jit(lambda model: wb.scan(halved, model, np.arange(3)))(model)
    assert_same(last.w, model.w / 8)
    assert_same(wb.vmap(output)(stacked), np.tanh([-1, -0.5, -0.25]))
    vector, restore = wb.ravel(model)
    assert_same(restore(2 * vector).w, 2 * model.w)
    assert_same(output(pickle.loads(pickle.dumps(model))), output(model))


@KINDS
def test_training_and_checkpoints(kind, tmp_path):
    def objective(_, model, st, x):
        return model(x) ** 2, st, {}

    ts = wb.TrainState(None, kind(1.0), {}, wb.optim.Adam(0.05))
    whole = wb.fit(objective, ts, [X], until=8).state.parameters
    wb.save(tmp_path / "run", wb.fit(objective, ts, [X], until=4))
    resumed = wb.fit(objective, wb.load(tmp_path / "run", ts), [X], until=8).state.parameters
    assert type(resumed) is kind
    assert_same([resumed.w, resumed.b], [whole.w, whole.b])
    assert abs(output(resumed)) < abs(output(ts.parameters))

    model = kind(1.0)
    wb.optim.update_(wb.optim.setup(wb.optim.Descent(1.0), model), model, wb.grad(output)(model))
    assert model.b == pytest.approx(np.tanh(-1.0) ** 2 - 0.5)


@pytest.mark.parametrize("kind", [Plain, Slots])
def test_jit_follows_changes_to_an_instance(kind):
    def step(model):
        model.b = model.b + 1
        model.w *= 2

    model, compiled = kind(1.0), wb.jit(step)
    captured = wb.jit(lambda x: model(x))
    for _ in range(2):
        compiled(model)
        assert_same(captured(X), model(X))
    assert (model.b, list(model.w)) == (2.5, [4, 8])
    model.activation = np.sin
    assert_same([captured(X), wb.jit(output)(model)], [np.sin(-3.5)] * 2)


@wb.tree
class Bag:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def test_the_order_of_assignment_does_not_matter_but_is_kept():
    ab, ba = Bag(a=1.0, b=2.0), Bag(b=2.0, a=1.0)
    assert wb.tree_leaves(ab) == wb.tree_leaves(ba) == [1, 2]
    assert list(vars(wb.tree_map(np.add, ba, ab)).items()) == [("b", 4), ("a", 2)]

    def first(bag):
        return next(iter(vars(bag).values()))

    for f in (wb.jit(first), lambda bag: wb.value_and_grad(first)(bag)[0]):
        assert (f(ab), f(ba)) == (1, 2)
    swapped = wb.scan(lambda bag, _: (Bag(b=bag.a, a=bag.b), None), ab, np.arange(3))[0]
    assert vars(swapped) == {"a": 2, "b": 1}
    choose = wb.jit(lambda flag: wb.cond(flag, lambda: Bag(a=3.0, b=4.0), lambda: ba))
    assert (choose(np.True_).a, choose(np.False_).a) == (3, 1)


def test_whole_numbers_and_constants():
    def f(bag):
        return sum(bag.x**i for i in range(bag.n)) + np.ones(bag.size).sum()

    bag = Bag(x=2.0, n=3, size=wb.Const(2))
    for gradient in (wb.grad(f), wb.jit(wb.grad(f))):
        g = gradient(bag)
        assert (g.x, g.size) == (5, None)


def test_a_cached_property_passes_its_derivative_on():
    class Cached(Bag):
        @functools.cached_property
        def square(self):
            return self.x**2

    bag = Cached(x=3.0)
    assert bag.square == 9
    for gradient in (wb.grad(lambda b: b.square), wb.jit(wb.grad(lambda b: b.square))):
        assert vars(gradient(bag)) == {"x": 6}


def test_views_name_the_attributes():
    assert "model.w" in repr(wb.viz.tape(output, Plain(1.0)))


def test_an_unmarked_class_is_named_and_can_be_marked_later():
    class Late:
        def __init__(self):
            self.x = 2.0

    class Later(Late):
        pass

    for kind in (Late, Later):
        with pytest.raises(wb.WorkbenchError, match=f"@wb.tree above `class {kind.__name__}`"):
            wb.grad(lambda p: p.x**2)(kind())
    assert wb.tree(wb.tree(Late)) is Late
    assert [wb.grad(lambda p: p.x**2)(kind()).x for kind in (Late, Later)] == [4, 4]


def test_a_class_that_is_defined_again():
    def define(power):
        @wb.tree
        class Cell:
            def __init__(self):
                self.x = 2.0

            def value(self):
                return self.x**power

        return Cell()

    old, new, compiled = define(1), define(2), wb.jit(lambda cell: cell.value())
    assert (compiled(old), compiled(new)) == (2, 4)
    with pytest.raises(wb.WorkbenchError, match="defined again"):
        wb.tree_map(np.add, old, new)


def test_classes_that_are_trees_already():
    for decorate in (
        lambda kind: wb.tree(dataclasses.dataclass(kind)),
        lambda kind: dataclasses.dataclass(wb.tree(kind), frozen=True, slots=True),
        lambda kind: wb.tree(NamedTuple("Pair", [("b", float), ("a", float)])),
    ):
        kind = decorate(type("Pair", (), {"__annotations__": {"b": float, "a": float}}))
        assert wb.tree_leaves(kind(1.0, 2.0)) == [1, 2]


def test_a_layer_can_be_marked():
    @wb.tree
    class Scale(wb.nn.Layer):
        def __init__(self):
            self.factor = 2.0

        def __call__(self, x, ps, st):
            return self.factor * x, st

    assert wb.tree_leaves(Scale()) == [2]


@pytest.mark.parametrize(
    "thing",
    [
        type("Table", (dict,), {}),
        type("Vector", (np.ndarray,), {}),
        enum.Enum("Colour", "red"),
        float,
        Bag(),
        output,
    ],
)
def test_what_cannot_be_marked(thing):
    with pytest.raises(wb.WorkbenchError, match=r"takes a class|more than its attributes"):
        wb.tree(thing)


def test_an_instance_that_holds_itself(tmp_path):
    parent = Bag(x=1.0)
    parent.child = Bag(parent=parent)
    for call in (wb.tree_leaves, wb.grad(lambda p: p.x), wb.jit(lambda p: p.x)):
        with pytest.raises(wb.WorkbenchError, match="holds itself"):
            call(copy.deepcopy(parent))
    with pytest.raises(wb.WorkbenchError, match="itself"):
        wb.save(tmp_path / "cycle", parent)
    assert wb.jit(lambda y: parent.child.parent.x * y)(2.0) == 2

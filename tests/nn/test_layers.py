import abc
import copy
import dataclasses
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench import nn


class Residual(nn.Layer):
    def __init__(self, inner, scale=1.0):
        self.inner, self.scale = inner, scale

    def __call__(self, x, ps, st):
        y, inner = self.inner(x, ps["inner"], st["inner"])
        return x + self.scale * y, {"inner": inner}


class Counter(nn.Layer):
    def init(self, rng, dtype):
        return {}, {"calls": np.zeros((), dtype)}

    def __call__(self, x, ps, st):
        return x, {"calls": st["calls"] + 1}


def mlp():
    return nn.Chain(nn.Dense(2, 3, np.tanh), np.sin, nn.Dense(3, 1))


def test_dense_is_an_affine_map_over_the_last_axis():
    ps = {"weight": np.array([[1.0, 2, 3], [4, 5, 6]]), "bias": np.array([0.5, 0, -100])}
    assert_array_equal(nn.Dense(2, 3)([1, 10], ps, {})[0], [41.5, 52, -37])
    y, st = nn.Dense(2, 3, nn.relu)(np.broadcast_to([1, 10], (4, 5, 2)), ps, {})
    assert_array_equal(y, np.broadcast_to([41.5, 52, 0], (4, 5, 3)))
    assert st == {}


def test_dense_starts_within_glorots_limits():
    ps, _ = nn.setup(0, nn.Dense(200, 400))
    assert np.abs(ps["weight"]).max() == pytest.approx(0.1, rel=1e-3)
    assert ps["weight"].var() == pytest.approx(2 / 600, rel=0.02)
    assert not ps["bias"].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "x",
    [
        np.ones((4, 2)),
        np.ones((4, 2), np.float32),
        np.ones((4, 2), int),
        np.ones((4, 2), bool),
        pd.DataFrame(np.ones((4, 2))),
    ],
)
def test_outputs_have_the_dtype_of_the_parameters(x, dtype):
    ps, st = nn.setup(0, mlp(), dtype)
    assert {leaf.dtype for leaf in wb.tree_leaves(ps)} == {np.dtype(dtype)}
    assert mlp()(x, ps, st)[0].dtype == dtype


def test_the_seed_decides_the_parameters():
    def weight(seed):
        return nn.setup(seed, mlp())[0][0]["weight"]

    generator = np.random.default_rng(7)
    assert_array_equal(weight(7), weight(generator))
    assert not np.array_equal(weight(7), weight(generator))
    assert not np.array_equal(weight(7), weight(8))


def test_one_layer_used_twice_gets_two_sets_of_parameters():
    layer = nn.Dense(2, 2)
    first, second = nn.setup(0, nn.Chain(layer, layer))[0]
    assert not np.array_equal(first["weight"], second["weight"])


def test_chain_matches_the_formula_in_value_and_derivatives():
    model = mlp()
    ps, st = nn.setup(0, model, np.float64)
    assert (ps[1], st) == ({}, [{}, {}, {}])
    x = np.random.default_rng(1).normal(size=(5, 2))
    w, v = ps[0]["weight"], ps[2]["weight"]
    h = np.tanh(x @ w)
    assert_allclose(model(x, ps, st)[0], np.sin(h) @ v)
    assert_allclose(model[:2](x, ps[:2], st[:2])[0], np.sin(h))
    assert (len(model), model[1], list(model)[2]) == (3, np.sin, nn.Dense(3, 1))

    def slope(x):
        return wb.grad(lambda x: model(x, ps, st)[0][0])(x)

    expected = (v.T * np.cos(h) * (1 - h**2)) @ w.T
    assert_allclose(wb.vmap(slope)(x), expected)
    assert_allclose(wb.jit(wb.vmap(slope))(x), expected)
    differences = [(slope(x[0] + e) - slope(x[0] - e)) / 2e-6 for e in 1e-6 * np.eye(2)]
    assert_allclose(wb.jacrev(slope)(x[0]), differences, atol=1e-8)


def test_a_subclass_gets_the_parameters_and_states_of_its_inner_layers():
    model = Residual(nn.Chain(Counter(), nn.Dense(1, 1)), scale=2.0)
    ps, st = nn.setup(0, model)
    y, after = model(np.ones((1, 1)), ps, st)
    assert_allclose(y, 1 + 2 * ps["inner"][1]["weight"], rtol=1e-6)
    assert (st["inner"][0]["calls"], after["inner"][0]["calls"]) == (0, 1)


def test_a_model_prints_as_a_tree_with_counts():
    class Heads(nn.Layer):
        def __init__(self):
            self.heads = {"mean": nn.Dense(100, 10), "rest": [nn.Dense(1, 1)]}

    model = nn.Chain(Residual(nn.Dense(2, 2, nn.relu)), np.tanh, Counter(), Heads())
    assert repr(model).splitlines() == [
        "Chain(",
        "    Residual(",
        "        inner=Dense(2, 2, relu),  # 6 parameters",
        "        scale=1.0,",
        "    ),  # 6 parameters",
        "    tanh,",
        "    Counter(),",
        "    Heads(",
        "        heads={",
        "            'mean': Dense(100, 10),  # 1,010 parameters",
        "            'rest': [",
        "                Dense(1, 1),  # 2 parameters",
        "            ],",
        "        },",
        "    ),  # 1,012 parameters",
        ")  # 1,018 parameters",
    ]
    assert sum(leaf.size for leaf in wb.tree_leaves(nn.setup(0, model)[0])) == 1018


def test_layers_are_values_and_leaves():
    assert len({mlp(), mlp(), copy.deepcopy(mlp()), pickle.loads(pickle.dumps(mlp()))}) == 1
    assert nn.Dense(2, 3) != nn.Dense(2, 3, np.tanh)
    assert Residual(mlp(), 1.0) != Residual(mlp(), 2.0)
    assert hash(Residual([mlp()])) == hash(Residual([mlp()]))
    assert wb.tree_leaves(mlp()) == [mlp()]


def test_a_layer_is_open_until_the_outermost_init_ends():
    class Named(nn.Dense):
        def __init__(self, name):
            super().__init__(1, 1)
            self.name = name

    layer = Named("a")
    with pytest.raises(AttributeError, match="immutable"):
        layer.name = "b"
    with pytest.raises(wb.WorkbenchError, match="immutable"):
        del layer.n_in
    assert (layer.name, layer.n_in) == ("a", 1)


class Forgetful(nn.Layer):
    def init(self, rng, dtype):
        return {}

    def __call__(self, x, ps, st):
        return x


def run(model, x):
    return model(x, *nn.setup(0, model))


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: nn.Dense(0, 1), ValueError, "n_in is 0"),
        (lambda: nn.Dense(1, 2.5), TypeError, "n_out is 2.5"),
        (lambda: nn.Dense(1, 1, "relu"), TypeError, "activation is 'relu'"),
        (lambda: nn.Chain([mlp()]), TypeError, r"Chain\(\*layers\)"),
        (lambda: nn.Chain(mlp(), nn.Dense), TypeError, "Layer 1 .* the class Dense"),
        (lambda: nn.setup(mlp(), 0), TypeError, r"setup\(0, model\)"),
        (lambda: nn.setup(-1, mlp()), ValueError, "seed is -1"),
        (lambda: nn.setup(0, mlp(), int), TypeError, "cannot be int64"),
        (lambda: nn.setup(0, mlp(), "nonsense"), TypeError, "cannot be nonsense"),
        (lambda: nn.setup(0, Forgetful()), TypeError, r"\(ps, st\)"),
        (lambda: nn.Chain(Forgetful())(np.ones(2), [{}], [{}]), TypeError, r"\(y, st\)"),
        (lambda: Residual(np.ones(2)), TypeError, "holds none"),
        (lambda: run(nn.Layer(), 1.0), TypeError, "Define __call__"),
        (lambda: run(mlp(), np.ones((2, 5))), ValueError, r"\(\.\.\., 2\), but got \(2, 5\)"),
        (lambda: run(nn.Dense(1, 1), np.ones(5)), ValueError, "column"),
        (
            lambda: run(nn.Dense(1, 1), np.ones(1, complex)),
            TypeError,
            "real numbers, but got complex",
        ),
        (lambda: mlp()(np.ones(2), [{}], [{}]), ValueError, "3 layers, but ps has 1"),
        (lambda: nn.Dense(1, 1)(np.ones(1), {}, {}), ValueError, "needs a weight"),
        (lambda: nn.Dense(1, 2)([1], *nn.setup(0, nn.Dense(1, 3))), ValueError, r"\(1, 3\)"),
    ],
)
def test_mistakes_are_named(mistake, kind, words):
    with pytest.raises(kind, match=words) as caught:
        mistake()
    assert isinstance(caught.value, wb.WorkbenchError)
    assert "test_layers.py" in str(caught.value)


def test_a_layer_class_has_the_signature_of_its_constructor():
    assert list(inspect.signature(nn.Embedding).parameters) == ["count", "size", "init_weight"]
    assert not inspect.signature(nn.Layer).parameters


def test_a_layer_can_be_a_dataclass_or_an_abstract_class():
    @dataclasses.dataclass(frozen=True)
    class Scale(nn.Layer, abc.ABC):
        factor: float

    assert wb.tree_leaves(Scale(2.0)) == [2.0]


def test_a_dense_layer_from_an_old_pickle_still_works():
    old = object.__new__(wb.nn.Dense)
    vars(old).update(n_in=2, n_out=3, activation=None, _sealed=True)
    new = wb.nn.Dense(2, 3)
    x = np.ones(2)
    assert np.array_equal(old(x, *wb.nn.setup(0, old))[0], new(x, *wb.nn.setup(0, new))[0])


def test_a_compiled_embedding_names_the_index_at_fault():
    layer = wb.nn.Embedding(5, 2)
    with pytest.raises(IndexError, match="-1"):
        wb.jit(layer)(np.array([0, -1]), *wb.nn.setup(0, layer))

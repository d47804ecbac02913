"""Data as people have it, and the mistakes that people make with layers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench import nn

FRAME = pd.DataFrame({"age": [1.5, 2.0, 4.0], "count": [3, 0, 1], "flag": [True, False, True]})
NUMBERS = FRAME.to_numpy(float)


@pytest.mark.parametrize("layer", [nn.Dense(3, 2), nn.BatchNorm(3), nn.LayerNorm(3)], ids=repr)
@pytest.mark.parametrize(
    "x",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype({"count": "category"}),
        FRAME.astype(np.float16),
        NUMBERS.tolist(),
        *(NUMBERS.astype(dtype) for dtype in (np.float16, np.longdouble, ">f8", object)),
    ],
)
def test_inputs_of_all_kinds_meet_float32_parameters(layer, x):
    ps, st = nn.setup(0, layer)
    assert_allclose(layer(x, ps, st)[0], layer(NUMBERS, ps, st)[0], rtol=1e-6, strict=True)
    grads = wb.grad(lambda ps: nn.mse(layer(x, ps, st)[0][:, 0], FRAME["age"]))(ps)
    assert {g.dtype for g in wb.tree_leaves(grads)} == {np.dtype(np.float32)}


@pytest.mark.parametrize("dtype", [int, "Int64", "category", np.int8])
def test_a_series_serves_as_labels_and_indices(dtype):
    labels = pd.Series([2, 0, 1], index=[7, 8, 9]).astype(dtype)
    assert nn.cross_entropy(NUMBERS, labels) == nn.cross_entropy(NUMBERS, [2, 0, 1])
    assert_allclose(nn.Embedding(3, 3)(labels, {"weight": NUMBERS}, {})[0], NUMBERS[[2, 0, 1]])


def test_a_skip_connection_keeps_the_dtype_of_its_layer():
    inner = nn.Dense(3, 3)
    ps, st = nn.setup(0, inner)
    x = np.float32(NUMBERS)
    y = inner(x, ps, st)[0]
    assert_allclose(nn.SkipConnection(inner)(FRAME, ps, st)[0], y + x, strict=True)
    assert_allclose(nn.SkipConnection(inner, np.subtract)(NUMBERS, ps, st)[0], y - x, strict=True)


def test_layers_print_the_options_that_were_chosen():
    model = nn.Chain(
        nn.Embedding(100, 8),
        nn.SkipConnection(nn.Chain(nn.LayerNorm(8), nn.MultiHeadAttention(8, 2, causal=True))),
        nn.Conv(8, 4, (3,), nn.gelu, padding=(2, 0), init_weight=nn.he_normal),
        nn.BatchNorm(4, affine=False),
        nn.MaxPool(2),
        nn.RNN(4, 2),
        nn.GRU(2, 2, return_sequences=False),
        nn.Flatten(),
        nn.Dropout(0.1),
    )
    assert repr(model).splitlines() == [
        "Chain(",
        "    Embedding(100, 8),  # 800 parameters",
        "    SkipConnection(",
        "        Chain(",
        "            LayerNorm(8),  # 16 parameters",
        "            MultiHeadAttention(8, 2, causal=True),  # 288 parameters",
        "        ),  # 304 parameters",
        "    ),  # 304 parameters",
        "    Conv(8, 4, (3,), gelu, padding=(2, 0), init_weight=he_normal),  # 100 parameters",
        "    BatchNorm(4, affine=False),",
        "    MaxPool(2),",
        "    RNN(4, 2),  # 14 parameters",
        "    GRU(2, 2, return_sequences=False),  # 32 parameters",
        "    Flatten(),",
        "    Dropout(0.1),",
        ")  # 1,250 parameters",
    ]
    assert model(np.ones((3, 6), int), *nn.setup(0, model))[0].shape == (3, 2)


def run(layer, *shapes, **options):
    xs = tuple(np.ones(shape) for shape in shapes)
    return layer(xs if len(xs) > 1 else xs[0], *nn.setup(0, layer), **options)


def dense(x):
    return nn.Dense(3, 1)(x, *nn.setup(0, nn.Dense(3, 1)))


def from_carry(layer, carry):
    return layer.run(np.ones((2, 3, 1)), nn.setup(0, layer)[0], carry)


ATTENTION = nn.MultiHeadAttention(4, 2)


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: dense(FRAME.assign(count=["a", "b", "c"])), TypeError, "'count' holds text, such as 'a'"),
        (lambda: dense(FRAME.assign(count=["1", "2", "3"])), TypeError, "'count' holds text"),
        (lambda: dense(FRAME.assign(age=pd.to_datetime([1, 2, 3]))), TypeError, "'age' holds dates"),
        (lambda: dense(FRAME.assign(flag=pd.array([True, None, True]))), TypeError, "'flag' has a missing"),
        (lambda: dense([[1, 2, "x"]]), TypeError, "text, such as 'x'"),
        (lambda: dense([[1, 2, 3], [1]]), ValueError, "different shapes"),
        (lambda: dense(np.ones((2, 1, 3, 1))), ValueError, "Flatten"),
        (lambda: nn.cross_entropy(NUMBERS, np.array(["cat"] * 3)), TypeError, "such as 'cat'.*np.unique"),
        (lambda: nn.mse(np.ones(1), pd.Series(["a"], name="kind")), TypeError, "'kind' holds text"),
        (lambda: nn.Conv((3, 3), 1, 8), TypeError, r"Conv\(n_in, n_out, kernel_size"),
        (lambda: nn.Conv(1, 8, 3, 2), TypeError, "activation is 2.*by name.*stride="),
        (lambda: nn.Conv(1, 8, (3, 0)), ValueError, "kernel_size is 0"),
        (lambda: nn.Conv(1, 8, ()), ValueError, "kernel_size is empty"),
        (lambda: nn.Conv(1, 8, 3, stride=(1, 1, 1)), ValueError, "window has 2 axes"),
        (lambda: nn.Conv(1, 8, 3, padding="full"), ValueError, "'same', 'valid'"),
        (lambda: nn.Conv(1, 8, 3, padding=-1), ValueError, "padding is -1"),
        (lambda: nn.Conv(1, 8, 3, padding=(1, 1, 1, 1)), ValueError, "window has 2 axes"),
        (lambda: nn.Conv(1, 8, 3, padding=[(1, 1, 1), 0]), ValueError, "pair"),
        (lambda: nn.Conv(4, 6, 3, groups=4), ValueError, "4 groups"),
        (lambda: run(nn.Conv(3, 8, 3), (2, 3, 8, 8)), ValueError, "moveaxis"),
        (lambda: run(nn.Conv(1, 8, 3), (2, 8, 8)), ValueError, r"x\[\.\.\., None\]"),
        (lambda: run(nn.Conv(3, 8, 3), (8, 8, 3)), ValueError, r"x\[None\].*kernel_size=\(3,\)"),
        (lambda: run(nn.Conv(1, 8, 3), (2, 4, 4, 4, 1)), ValueError, r"kernel_size=\(3, 3, 3\)"),
        (lambda: run(nn.Conv(1, 8, 3), (2, 64)), ValueError, "batch, height, width, 1"),
        (lambda: run(nn.Conv(1, 8, 3, dilation=2), (2, 8, 4, 1)), ValueError, "spans 5 .* axis 2"),
        (lambda: run(nn.MaxPool(2), (4, 4)), ValueError, "batch, .space, channels"),
        (lambda: run(nn.MeanPool((2, 2)), (4, 4, 1)), ValueError, "batch, size, size, channels"),
        (lambda: run(nn.MaxPool(2, padding=2), (1, 4, 1)), ValueError, "only padding"),
        (lambda: run(nn.Flatten(), ()), ValueError, "batch axis"),
        (lambda: run(nn.BatchNorm(3), (2, 3, 4)), ValueError, "channels on the last axis"),
        (lambda: run(nn.BatchNorm(3), (2, 1)), ValueError, r"\.\.\., 3\), but got \(2, 1\)"),
        (lambda: run(nn.LayerNorm((2, 3)), (3,)), ValueError, r"\(\.\.\., 2, 3\)"),
        (lambda: nn.BatchNorm(3, 0.1), TypeError, "by name"),
        (lambda: nn.BatchNorm(3, momentum=2), ValueError, "from 0 to 1"),
        (lambda: nn.BatchNorm(1, affine=False)(np.ones((2, 1)), {}, {}), ValueError, "'running_mean'.* in st"),
        (lambda: nn.Dropout(1.5), ValueError, "from 0 to 1"),
        (lambda: nn.Dropout(np.nan), ValueError, "is nan"),
        (lambda: nn.Dropout("0.5"), TypeError, "is '0.5'"),
        (lambda: nn.Dropout(0.5)(1.0, {}, {"key": 0, "training": True}), TypeError, "is not a key"),
        (lambda: nn.Dropout(0.5)(1.0, {}, {"key": 0, "training": "no"}), TypeError, "True or False"),
        (lambda: nn.Dense(1, 1, nn.Flatten), TypeError, "Chain"),
        (lambda: nn.Dense(1, 1, bias=0.5), TypeError, "True or False"),
        (lambda: nn.Dense(1, 1, init_weight="he"), TypeError, "init_weight is a str"),
        (lambda: nn.Dense(1, 1, init_bias=lambda shape: 0), TypeError, "three arguments"),
        (lambda: nn.setup(0, nn.Dense(1, 2, init_bias=lambda *_: 0)), ValueError, r"shape \(2,\)"),
        (lambda: nn.setup(0, nn.Dense(1, 2, init_bias=np.zeros)), TypeError, "rng, shape, dtype"),
        (lambda: nn.he_normal(0, (2, 2)), TypeError, "generator first"),
        (lambda: run(nn.SkipConnection(nn.Dense(3, 1)), (2, 3)), ValueError, r"\(2, 3\) .* \(2, 1\)"),
        (lambda: nn.SkipConnection(nn.Dense(1, 1), nn.Dense(1, 1)), TypeError, "Chain"),
        (lambda: run(nn.LSTM(2, 3), (5, 2)), ValueError, r"batch, time, 2.*x\[None\]"),
        (lambda: run(nn.GRU(1, 3), (5, 7)), ValueError, r"x\[\.\.\., None\]"),
        (lambda: run(nn.GRU(1, 3), (2, 5, 1), mask=np.ones(5, bool)), ValueError, r"shape \(2, 5\)"),
        (lambda: from_carry(nn.LSTM(1, 3), np.ones((2, 3))), ValueError, r"\(h, c\)"),
        (lambda: from_carry(nn.GRU(1, 3), np.ones(3)), ValueError, r"carry of shape \(3,\)"),
        (lambda: nn.MultiHeadAttention(2, 8), ValueError, "heads divides features"),
        (lambda: run(ATTENTION, (3, 4)), ValueError, r"x\[None\]"),
        (lambda: run(ATTENTION, (2, 3, 4), (2, 3, 5)), ValueError, "key_features"),
        (lambda: run(ATTENTION, (2, 3, 4), (1, 3, 4)), ValueError, "one batch size"),
        (lambda: run(ATTENTION, *[(2, 3, 4)] * 4), ValueError, "tuple of 4"),
        (lambda: run(ATTENTION, (2, 3, 4), mask=np.ones((2, 3), bool)), ValueError, "key_mask="),
        (lambda: run(ATTENTION, (2, 3, 4), mask=np.zeros((3, 3))), TypeError, "booleans"),
        (lambda: run(nn.MultiHeadAttention(4, 2, causal=True), (1, 1, 4), (1, 3, 4)), ValueError, r"np.tri\(1, 3, 2"),
    ],
)  # fmt: skip
def test_mistakes_are_named(mistake, kind, words):
    with pytest.raises(kind, match=f"(?s){words}") as caught:
        mistake()
    assert isinstance(caught.value, wb.WorkbenchError)
    assert "test_inputs.py" in str(caught.value)


#: A layer, and the shape of an input for it.
ONE_INPUT = [
    (nn.Dense(3, 2), (4, 3)),
    (nn.Embedding(2, 2), (4, 3)),
    (nn.Conv(3, 2, (2,)), (4, 5, 3)),
    (nn.MaxPool(2), (4, 6, 3)),
    (nn.MeanPool(2), (4, 6, 3)),
    (nn.Flatten(), (4, 5, 3)),
    (nn.BatchNorm(3), (4, 3)),
    (nn.LayerNorm(3), (4, 3)),
    (nn.Dropout(0.5), (4, 3)),
    (nn.LSTM(3, 2), (4, 5, 3)),
    (nn.SkipConnection(nn.Dense(3, 3)), (4, 3)),
    (nn.Chain(np.tanh, nn.Dense(3, 2)), (4, 3)),
]


@pytest.mark.parametrize("run", [lambda f: f, wb.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("layer", "shape"), ONE_INPUT, ids=lambda x: type(x).__name__)
def test_a_batch_of_one_array_is_that_array_and_one_of_two_is_refused(layer, shape, run):
    x, (ps, st) = np.random.default_rng(0).integers(2, size=shape) * 1.0, nn.setup(0, layer)
    (batch,) = wb.batches(x, size=4, shuffle=False)
    np.testing.assert_array_equal(
        run(layer)(batch, ps, st)[0], run(layer)(x, ps, st)[0], strict=True
    )
    with pytest.raises(wb.WorkbenchError, match=r"(?s)tuple of 2.*batch\[0\]"):
        run(layer)((x, x), ps, st)


def test_activations_and_losses_take_a_batch_of_one_array():
    x = np.array([[0.25, 0.75], [1.0, 0.0]])
    assert nn.gelu((x,)).shape == nn.softmax((x,)).shape == x.shape
    for loss in nn.mse, nn.binary_cross_entropy, nn.cross_entropy, nn.kl_divergence:
        np.testing.assert_array_equal(
            loss((x,), (x,), reduction="none"), loss(x, x, reduction="none"), strict=True
        )
    with pytest.raises(wb.WorkbenchError, match="tuple of one"):
        nn.SkipConnection(np.tanh, np.multiply)((x,), {}, {})

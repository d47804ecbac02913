"""Every layer under every transform: two derivatives, batching, compiling and steady states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from tests.harness import assert_same, check_derivatives, normal
from workbench import nn
from workbench.core.trees import flatten

SEQUENCES, IMAGES = normal(2, 3, 2), normal(2, 4, 3, 2)
#: The second sequence is all padding.
REAL = np.array([[True, False, True], [False, False, False]])
#: A layer, its input, and the keyword arguments of its call.
CASES = {
    "Dense": (nn.Dense(2, 3, nn.gelu, bias=False), SEQUENCES, {}),
    "Embedding": (nn.Embedding(4, 2), np.array([[0, 3], [3, 1]]), {}),
    "Conv, 1 axis": (nn.Conv(2, 2, (2,), nn.silu, dilation=2, padding=(1, 0)), SEQUENCES, {}),
    "Conv, 2 axes": (nn.Conv(2, 4, 3, stride=2, padding="same", groups=2), IMAGES, {}),
    "Conv, 3 axes": (nn.Conv(1, 2, (2, 2, 2)), IMAGES[..., None], {}),
    "MaxPool": (nn.MaxPool(2), IMAGES, {}),
    "MaxPool, overlapping": (nn.MaxPool(3, 1, padding="same"), IMAGES, {}),
    "MeanPool": (nn.MeanPool((2, 3), 1, padding=1), IMAGES, {}),
    "Flatten": (nn.Flatten(), IMAGES, {}),
    "BatchNorm": (nn.BatchNorm(2, nn.elu), IMAGES, {}),
    "LayerNorm": (nn.LayerNorm((3, 2)), SEQUENCES, {}),
    "Dropout": (nn.Dropout(0.4), SEQUENCES, {}),
    "SkipConnection": (nn.SkipConnection(nn.Chain(nn.Dense(2, 2), nn.Dropout(0.5))), SEQUENCES, {}),
    "RNN": (nn.RNN(2, 2, reverse=True), SEQUENCES, {}),
    "GRU": (nn.GRU(2, 2, return_sequences=False), SEQUENCES, {}),
    "LSTM": (nn.LSTM(2, 2), SEQUENCES, {"mask": REAL}),
    "MultiHeadAttention": (
        nn.MultiHeadAttention(2, 2, causal=True, dropout=0.3), SEQUENCES, {"key_mask": REAL},
    ),
}  # fmt: skip
every_layer = pytest.mark.parametrize(("layer", "x", "options"), CASES.values(), ids=CASES)


def set_up(layer, dtype=np.float64):
    """With no parameter left at 0 or 1, where a wrong term could hide."""
    ps, st = nn.setup(0, layer, dtype)
    return wb.tree_map(lambda p: (p + normal(*p.shape) / 4).astype(dtype), ps), st


def kinds(tree):
    leaves, structure = flatten(tree, exact=True)
    return structure, [(type(x), np.shape(x), np.result_type(x)) for x in leaves]


def numbers(tree):
    return flatten(tree, exact=True)[0]


def test_no_layer_is_left_out():
    public = {name for name in nn.__all__ if isinstance(getattr(nn, name), type)}
    tested = {type(layer).__name__ for layer, _, _ in CASES.values()}
    assert public - tested == {"Chain", "Layer", "StatefulLayer"}


@every_layer
def test_two_derivatives_in_all_pairings(layer, x, options):
    ps, st = set_up(layer)
    vector, unravel = wb.ravel(ps)
    for states in [st] + [nn.testmode(st)] * isinstance(layer, nn.BatchNorm):

        def output(x, vector, states=states):
            return layer(x, unravel(vector), states, **options)[0]

        check_derivatives(output, [x, vector])


@every_layer
def test_batches_of_inputs_and_of_models(layer, x, options):
    def stacked(trees):
        return [np.stack(parts) for parts in zip(*trees, strict=True)]

    ps, st = set_up(layer)
    other_x, other_ps = np.flip(x), wb.tree_map(lambda p: -p / 2, ps)

    def output(x, ps, options):
        return layer(x, ps, st, **options)[0]

    flipped = wb.tree_map(np.flip, options)
    both = wb.tree_map(
        lambda *parts: np.stack(parts), (x, ps, options), (other_x, other_ps, flipped)
    )
    first = [output(x, ps, options)]
    want = stacked([first, [output(other_x, ps, flipped)]])
    assert_same(wb.vmap(output, (0, None, 0))(both[0], ps, both[2]), want)
    want = stacked([first, [output(other_x, other_ps, flipped)]])
    assert_same(wb.jit(wb.vmap(output))(*both), want)


@every_layer
@pytest.mark.parametrize("mode", [nn.trainmode, nn.testmode], ids=["training", "test"])
def test_states_keep_their_kind_so_one_trace_serves(layer, x, options, mode):
    ps, st = set_up(layer, np.float32)
    st, traces = mode(st), []

    def call(x, ps, st, options):
        traces.append(None)
        return layer(x, ps, st, **options)

    compiled, eager_st, compiled_st = wb.jit(call), st, st
    for _ in range(3):
        y, eager_st = layer(x, ps, eager_st, **options)
        got, compiled_st = compiled(x, ps, compiled_st, options)
        assert y.dtype == (np.float32 if wb.tree_leaves(ps) else x.dtype)
        assert_same([got, numbers(compiled_st)], [y, numbers(eager_st)])
        assert kinds(eager_st) == kinds(compiled_st) == kinds(st)
    assert len(traces) == 1

    scanned, ys = wb.scan(lambda st, _: layer(x, ps, st, **options)[::-1], st, length=3)
    assert_same([ys[-1], numbers(scanned)], [y, numbers(eager_st)])
    assert kinds(scanned) == kinds(st)


@every_layer
def test_arrays_that_are_read_only_or_strided(layer, x, options):
    def awkward(array):
        view = np.repeat(array, 2, -1)[..., ::2].T.copy().T[::-1].copy("F")[::-1]
        view.flags.writeable = False
        return view

    ps, st = set_up(layer, np.float32)

    def loss(ps, x):
        return np.sum(np.sin(layer(x, ps, st, **options)[0]))

    def without_noise(leaf):
        """The gradient of attention's key bias is exactly 0, so all that it shows is rounding."""
        return np.zeros_like(leaf) if np.max(np.abs(leaf)) < np.finfo(np.float32).eps else leaf

    want = wb.value_and_grad(loss)(ps, x)
    for run in (wb.value_and_grad(loss), wb.jit(wb.value_and_grad(loss))):
        got = run(wb.tree_map(awkward, ps), awkward(x))
        assert_same(wb.tree_map(without_noise, got), wb.tree_map(without_noise, want))


@every_layer
def test_the_printed_count_is_that_of_the_parameters(layer, x, options):
    count = sum(p.size for p in wb.tree_leaves(nn.setup(0, layer)[0]))
    assert repr(layer).endswith(f")  # {count} parameters" if count else ")")


@every_layer
def test_an_empty_batch_gives_an_empty_output(layer, x, options):
    ps, st = nn.setup(0, layer)
    empty = wb.tree_map(lambda mask: mask[:0], options)
    y, _ = layer(x[:0], ps, nn.testmode(st), **empty)
    assert y.shape == (0, *layer(x, ps, st, **options)[0].shape[1:])


CRITIC = nn.Chain(
    nn.Conv(2, 3, 2, padding="same"),
    nn.BatchNorm(3, np.tanh),
    nn.MeanPool(2),
    nn.Flatten(),
    nn.Dense(6, 1, np.tanh),
)


def penalty(ps, st, gradient=lambda f, x: wb.grad(f)(x)):
    slopes = gradient(lambda x: np.sum(CRITIC(x, ps, st)[0]), IMAGES)
    return np.mean((np.linalg.norm(slopes.reshape(2, -1), axis=1) - 1) ** 2)


@pytest.mark.parametrize("mode", [nn.trainmode, nn.testmode], ids=["training", "test"])
def test_a_gradient_penalty_through_conv_and_batch_norm(mode):
    ps, st = set_up(CRITIC)
    st = mode(st)
    got = wb.grad(lambda ps: penalty(ps, st))(ps)
    vector, unravel = wb.ravel(ps)
    steps = 1e-6 * np.eye(len(vector))
    ahead, behind = ([penalty(unravel(vector + s * h), st) for h in steps] for s in (1, -1))
    want = np.subtract(ahead, behind) / 2e-6
    assert np.abs(want).max() > 0.01
    assert_allclose(wb.ravel(got)[0], want, atol=1e-7)

    def switched(ps):
        return penalty(ps, st, lambda f, x: wb.gradient(f, x)[0])

    for backend in (wb.AutoReverse(), wb.AutoReverse(compile=True), wb.AutoForward()):
        (again,) = wb.gradient(switched, ps, backend=backend)
        assert_allclose(wb.ravel(again)[0], wb.ravel(got)[0], atol=1e-12)

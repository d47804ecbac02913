import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from tests.harness import check, normal
from workbench import nn

CHANCES = np.array([[0.5, 0.25, 0.25], [0.1, 0.2, 0.7]])
ONE_HOT = np.array([[1, 0, 0], [0, 0, 1]])
both_ways = pytest.mark.parametrize("run", [lambda f: f, wb.jit], ids=["eager", "compiled"])


def test_mse():
    value, slope = wb.value_and_grad(nn.mse)(np.array([1.0, 5.0]), pd.Series([2, 2]))
    assert_allclose([value, *slope], [5, -1, 3])
    assert nn.mse([3, 4], 0) == 12.5
    assert nn.mse(np.uint8([0]), np.uint8([200])) == 40000
    assert nn.mse(np.ones(2, np.float32), np.zeros(2)).dtype == np.float32


@both_ways
@pytest.mark.parametrize(
    "labels",
    [np.array([0, 2]), np.uint8([0, 2]), np.array([0.0, 2.0]), ONE_HOT, ONE_HOT > 0, 1.0 * ONE_HOT],
)
def test_cross_entropy_takes_every_kind_of_label(labels, run):
    logits = np.log(CHANCES) + np.array([[1000], [-1000]])
    value, slope = run(wb.value_and_grad(nn.cross_entropy))(logits, labels)
    assert_allclose(value, -np.log(0.5 * 0.7) / 2)
    assert_allclose(slope, (CHANCES - ONE_HOT) / 2)
    assert nn.cross_entropy(logits.astype(np.float32), labels).dtype == np.float32


def test_cross_entropy_against_its_own_probabilities_is_the_entropy():
    value, (slope, in_labels) = wb.value_and_grad(nn.cross_entropy, (0, 1))(
        np.log(CHANCES), CHANCES
    )
    assert_allclose(value, -np.sum(CHANCES * np.log(CHANCES)) / 2)
    assert_allclose(slope, 0, atol=1e-15)
    assert_allclose(in_labels, -np.log(CHANCES) / 2)


def test_cross_entropy_for_one_example_and_for_sequences():
    each = wb.vmap(nn.cross_entropy)(np.log(CHANCES), np.array([1, 0]))
    assert_allclose(each, -np.log([0.25, 0.1]))
    assert_allclose(nn.cross_entropy(np.log(CHANCES[0]), 0), np.log(2))
    assert_allclose(nn.cross_entropy(np.zeros((4, 5, 3)), np.ones((4, 5), int)), np.log(3))


def test_curvature_of_cross_entropy():
    p = CHANCES[1]
    hessian = wb.jacfwd(wb.grad(nn.cross_entropy))(np.log(p), 0)
    assert_allclose(hessian, np.diag(p) - np.outer(p, p))


@both_ways
@pytest.mark.parametrize("labels", [np.array([0]), np.array([[1.0, 0, 0]])])
def test_a_class_that_is_ruled_out(labels, run):
    value, slope = run(wb.value_and_grad(nn.cross_entropy))(np.array([[0, 0, -np.inf]]), labels)
    assert_allclose(value, np.log(2))
    assert_allclose(slope, [[-0.5, 0.5, 0]])
    assert nn.cross_entropy(np.array([[-np.inf, 0, 0]]), labels) == np.inf


@both_ways
@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_a_label_must_name_a_class(label, run):
    with pytest.raises(IndexError) as caught:
        run(nn.cross_entropy)(CHANCES, np.array([0, label]))
    assert isinstance(caught.value, wb.WorkbenchError)


@pytest.mark.parametrize(
    ("loss", "first", "second", "words"),
    [
        (nn.mse, (4, 1), (4,), "each prediction with every target"),
        (nn.mse, (4,), (4, 1), "each prediction with every target"),
        (nn.mse, (4, 2), (2,), "one target for each"),
        (nn.mse, (0,), (0,), "empty"),
        (nn.cross_entropy, (4, 3), (4, 1), "Drop the last axis"),
        (nn.cross_entropy, (4, 1), (4,), "fewer than two classes"),
        (nn.cross_entropy, (4, 3), (5,), r"class numbers of shape \(4,\)"),
        (nn.cross_entropy, (0, 3), (0,), "empty"),
    ],
)
def test_shapes_that_do_not_fit(loss, first, second, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        loss(np.zeros(first), np.zeros(second, int))


@pytest.mark.parametrize("loss", [nn.mse, nn.mae, nn.huber, nn.binary_cross_entropy])
def test_no_loss_broadcasts_a_column_against_a_row(loss):
    for first, second in (((4, 1), (4,)), ((4,), (4, 1))):
        with pytest.raises(ValueError, match=f"{loss.__name__} got .* with every target"):
            loss(np.zeros(first), np.zeros(second))


@pytest.mark.parametrize(
    "loss", [nn.mse, nn.mae, nn.huber, nn.binary_cross_entropy, nn.cross_entropy, nn.kl_divergence]
)
class TestEveryLoss:
    def test_under_every_transform(self, loss):
        check(loss, 2 * normal(2, 3), CHANCES)

    def test_float32_meets_float64_and_integer_targets(self, loss):
        for target in (CHANCES, ONE_HOT):
            assert loss(np.float32(CHANCES), target).dtype == np.float32

    def test_reductions(self, loss):
        terms = loss(np.log(CHANCES), ONE_HOT, reduction="none")
        assert terms.shape == ((2,) if loss in (nn.cross_entropy, nn.kl_divergence) else (2, 3))
        assert_allclose(loss(np.log(CHANCES), ONE_HOT), terms.mean())
        assert_allclose(loss(np.log(CHANCES), ONE_HOT, reduction="sum"), terms.sum())
        with pytest.raises(ValueError, match="'mean', 'sum', 'none'"):
            loss(CHANCES, ONE_HOT, reduction="batchmean")

    def test_unequal_lengths(self, loss):
        with pytest.raises(ValueError, match="lengths differ: 2 and 1"):
            loss(CHANCES, ONE_HOT[:1])


@both_ways
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_cross_entropy_at_large_logits(dtype, run):
    def terms(z, y):
        return nn.binary_cross_entropy(z, y, reduction="none")

    logits = np.array([1e30, -1e30, 40, -40, np.inf, -np.inf, np.inf], dtype)
    labels = np.array([0, 1, 1, 0, 1, 0, 0], bool)
    value, slope = run(lambda z, y: wb.jvp(lambda z: terms(z, y), (z,), (np.ones(7),)))(
        logits, labels
    )
    tiny = np.exp(-40)
    assert_allclose(value, [1e30, 1e30, tiny, tiny, 0, 0, np.inf], rtol=1e-5)
    assert_allclose(slope, [1, -1, -tiny, tiny, 0, 0, 1], rtol=1e-5)


@pytest.mark.parametrize("outer", [wb.jacfwd, wb.jacrev])
@pytest.mark.parametrize("inner", [wb.jacfwd, wb.jacrev])
def test_slopes_and_curvatures_at_zero(outer, inner):
    for loss, target, slope, curvature in [
        (nn.binary_cross_entropy, 1, -0.5, 0.25),
        (nn.binary_cross_entropy, 0, 0.5, 0.25),
        (nn.huber, 0, 0, 1),
        (nn.huber, 1, -1, 1),
        (nn.mse, 0, 0, 2),
        (nn.mae, 0, 0, 0),
    ]:
        assert_allclose(inner(loss)(0.0, target), slope)
        assert_allclose(outer(inner(loss))(0.0, target), curvature)


def test_huber_does_not_square_an_outlier():
    value, slope = wb.value_and_grad(nn.huber)(np.float32([1e30]), 0, np.float64(2))
    assert (value, value.dtype, slope) == (np.float32(2e30), np.float32, 2)


def test_label_smoothing_can_be_traced_and_differentiated():
    logits, labels = np.log(CHANCES), np.array([0, 2])
    hard, even = nn.cross_entropy(logits, labels), -np.mean(logits)
    smoothed = wb.value_and_grad(lambda s: nn.cross_entropy(logits, labels, label_smoothing=s))
    assert_allclose(smoothed(0.0), [hard, even - hard])
    assert_allclose(wb.jit(smoothed)(1.0), [even, even - hard])
    assert_allclose(
        nn.binary_cross_entropy(logits[0], [1, 0, 1], label_smoothing=0.2),
        nn.binary_cross_entropy(logits[0], [0.9, 0.1, 0.9]),
    )
    with pytest.raises(ValueError, match="label_smoothing is 2"):
        nn.cross_entropy(logits, labels, label_smoothing=2)


@both_ways
def test_kl_divergence_from_a_teacher_that_is_sure(run):
    def loss(student, teacher):
        return nn.kl_divergence(student, nn.softmax(teacher))

    value, slopes = run(wb.value_and_grad(loss, (0, 1)))(
        np.array([0, 0, -np.inf]), np.array([1000.0, 0, 0])
    )
    assert_allclose(value, np.log(2))
    assert_allclose(slopes, [[-0.5, 0.5, 0], [0, 0, 0]])


@both_ways
@pytest.mark.parametrize("loss", [nn.binary_cross_entropy, nn.kl_divergence])
@pytest.mark.parametrize("target", [2 * ONE_HOT - 1, ONE_HOT + 1, np.log(CHANCES)])
def test_targets_that_are_no_probabilities(loss, target, run):
    with pytest.raises(ValueError, match="not between 0 and 1"):
        run(wb.grad(loss))(CHANCES, target)


@both_ways
def test_one_hot(run):
    def encode(labels):
        return nn.one_hot(labels, 3)

    assert_allclose(run(encode)(np.array([0, 2])), np.float32(ONE_HOT), strict=True)
    with pytest.raises(IndexError):
        run(encode)(np.array([0, -1]))

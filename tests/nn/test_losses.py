import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import workbench as wb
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

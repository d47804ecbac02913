"""A small convolutional network learns scikit-learn's digits."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import workbench as wb
from workbench import nn

MODEL = nn.Chain(
    nn.Conv(1, 16, 3, padding="same", bias=False),
    nn.BatchNorm(16, nn.relu),
    nn.Conv(16, 32, 3, bias=False),
    nn.BatchNorm(32, nn.relu),
    nn.MaxPool(2),
    nn.Flatten(),
    nn.Dropout(0.2),
    nn.Dense(288, 10),
)
HELD_OUT, EPOCHS = 453, 10  # of 1,797 images


def objective(model, ps, st, batch):
    images, labels = batch
    logits, st = model(images, ps, st)
    return nn.cross_entropy(logits, labels, label_smoothing=0.1), st, {}


def held_out_accuracy(seed):
    """The seed decides the split, the first parameters, the dropout and the order of the data."""
    images, labels = load_digits(return_X_y=True)
    images = images.reshape(-1, 8, 8, 1) / 16
    test, train = np.split(np.random.default_rng(seed).permutation(len(images)), [HELD_OUT])
    data = wb.batches(images[train], labels[train], size=32, seed=seed)
    optimizer = wb.optim.Adam(lambda step: 0.01 * (1 - step / (EPOCHS * len(data))))
    ts = wb.TrainState(MODEL, *nn.setup(seed, MODEL), optimizer)
    ts = wb.fit(objective, ts, data, epochs=EPOCHS).state
    logits, _ = MODEL(images[test], ts.parameters, nn.testmode(ts.states))
    return np.mean(logits.argmax(-1) == labels[test])


@pytest.mark.parametrize("seed", range(3))
def test_98_percent_of_held_out_digits(seed):
    assert held_out_accuracy(seed) >= 0.98


if __name__ == "__main__":
    print(*(f"{held_out_accuracy(seed):.4f}" for seed in range(20)))

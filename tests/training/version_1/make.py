"""Made checkpoint.safetensors, which stays as it is for good: every release must read it.

    python -m tests.training.version_1.make NEW_FILE

A change of format gets a folder of its own. Here only public names are used.
"""

import collections
import dataclasses
import enum
import math
import sys

import numpy as np

import workbench as wb
from workbench import nn, optim

SAVED_AT, END = 5, 12
RULES = "Descent Momentum Nesterov RMSProp AdaGrad Adam AdamW Lion ClipGrad ClipNorm WeightDecay".split()
X = np.sin(np.arange(20.0)).reshape(10, 2)

Pair = collections.namedtuple("Pair", "first second")
Colour = enum.Enum("Colour", "RED GREEN")


@dataclasses.dataclass
class Block:
    weight: np.ndarray
    activation: object = np.tanh


def leaves(n):
    """One of each kind. The file has those for 1, and those for 0 serve as `like`."""
    tied = np.full(2, n + 0.5)
    return {
        "arrays": [np.full(2, n, dtype) for dtype in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()],
        "shapes": [np.array(n / 3), np.float32(n / 3), np.ones((0, 2)), (n * X[:3].round()).T],
        "numbers": [n / 3, math.inf if n else 0.0, math.nan if n else 0.0, n * 10**30, n == 1],
        "text": ["é" * n, b"\xff" * n, np.array(["a" * n, "b"]), None, Colour(n + 1)],
        "keys": {0: n, (1, "a"): n, None: n, 2.5: n, "it's \\": n},
        "classes": (Pair(n, ()), Block(tied), wb.Const(n), wb.Param(tied), wb.random.key(n)),
    }


def objective(model, ps, st, batch):
    y, st = model(batch[0], ps, st)
    return nn.mse(y, batch[1]), st, {"mean": np.mean(y)}


def train(ts, until):
    def steer(run):
        if run.state.step == 2:
            run.adjust(beta1=0.8)
            return {"adjusted": 1}

    data = wb.batches(X, X[:, ::-1], size=4, seed=3)
    return wb.fit(objective, ts, data, until=until, backend=wb.AutoReverse(), callbacks=[steer])


def start(seed):
    model = nn.Chain(nn.Dense(2, 2, np.tanh), nn.BatchNorm(2), nn.Dropout(0.25), nn.Dense(2, 2))
    ps, st = nn.setup(seed, model, np.float64)
    ps[3]["weight"] = ps[0]["weight"]
    rule = optim.Chain(optim.AccumGrad(2), optim.Adam(optim.cosine_decay(0.1, 10)))
    return wb.TrainState(model, ps, st, rule)


def rules():
    """For each rule, its state and its parameter."""
    p = np.array([1.0, -2.0])
    return {name: (optim.setup(getattr(optim, name)(0.25), p), p) for name in RULES}


def updated(pairs):
    return {name: optim.update(state, p, p * p) for name, (state, p) in pairs.items()}


def callable_model(seed):
    """The other layers, whose outlines must go on matching. It is never called."""
    model = nn.Chain(
        nn.Embedding(2, 1),
        nn.Conv(1, 1, 1),
        nn.MaxPool(2),
        nn.MeanPool(2),
        nn.Flatten(),
        nn.SkipConnection(nn.LayerNorm(2)),
        nn.RNN(1, 1),
        nn.GRU(1, 1),
        nn.LSTM(1, 1),
        nn.MultiHeadAttention(1, 1),
        nn.Dropout(0.5),
        nn.relu,
    )
    return wb.Duplicated(nn.StatefulLayer(model, *nn.setup(seed, model)))


def like():
    return {
        "leaves": leaves(0),
        "run": train(start(1), 0),
        "rules": rules(),
        "model": callable_model(1),
        "later": {
            "loss": np.zeros(END),
            "ps": start(1).parameters,
            "rules": np.zeros((len(RULES), 2)),
        },
    }


def contents():
    ts = start(0)
    optim.freeze_(ts.optimizer_state[3]["bias"])
    unbroken, model = train(ts, END), callable_model(0)
    model.val.st = nn.testmode(model.val.st)
    model.val.ps[0]["weight"][...], model.dval.ps[0]["weight"][...] = 2, 3
    return {
        "leaves": leaves(1),
        "run": train(ts, SAVED_AT),
        "rules": updated(rules()),
        "model": model,
        # What became of the run and the rules as they went on.
        "later": {
            "loss": unbroken.history["loss"],
            "ps": unbroken.state.parameters,
            "rules": np.array([p for _, p in updated(updated(rules())).values()]),
        },
    }


if __name__ == "__main__":
    wb.save(sys.argv[1], contents())

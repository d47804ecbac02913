"""Rules as users write them, in public names only."""

from typing import NamedTuple

import numpy as np

import workbench as wb


class Lion(wb.optim.Rule):
    lr: float = 1e-4
    beta1: float = 0.9
    beta2: float = 0.99

    def init(self, p):
        return np.zeros_like(p)

    def update(self, g, m, p, count):
        step = self.lr * np.sign(self.beta1 * m + (1 - self.beta1) * g)
        return step, self.beta2 * m + (1 - self.beta2) * g


class Means(NamedTuple):
    m: np.ndarray
    v: np.ndarray


class Adam(wb.optim.Rule):
    """It needs the count, and np.sqrt of a setting promotes its step to float64."""

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def init(self, p):
        return Means(np.zeros_like(p), np.zeros_like(p))

    def update(self, g, state, p, count):
        m = self.beta1 * state.m + (1 - self.beta1) * g
        v = self.beta2 * state.v + (1 - self.beta2) * g**2
        root = np.sqrt(v) / np.sqrt(1 - self.beta2 ** (count + 1))
        return self.lr * m / (1 - self.beta1 ** (count + 1)) / (root + self.eps), Means(m, v)


class Anchored(wb.optim.Rule):
    """Its state has a scalar, an integer, and the very arrays that it was given."""

    lr: float = 0.1
    momentum: float = 1.5  # Out of the range of ours.
    period: int = 2
    centred: bool = False

    def init(self, p):
        return {"energy": 1.0, "pulls": 0, "start": p, "previous": np.zeros(p.shape)}

    def update(self, g, state, p, count):
        energy = state["energy"] + np.sum(g**2)
        is_due = (count + 1) % self.period == 0
        step = self.lr * (g + self.momentum * state["previous"]) / np.sqrt(energy)
        step = step - self.centred * np.sum(step) / max(step.size, 1)
        step = step + np.where(is_due, 0.25 * (p - state["start"]), 0)
        return step, {**state, "energy": energy, "pulls": state["pulls"] + is_due, "previous": g}

"""The built-in rules that have a learning rate. In their formulas `g` is the gradient of `p`."""

from __future__ import annotations

import numpy as np

from workbench.core.trees import Tree
from workbench.numpy._traced import Array
from workbench.optim.rule import Rule
from workbench.optim.second_moment import divide_by_root, zero_moment
from workbench.optim.settings import setting


class Descent(Rule):
    """Gradient descent: ``p - lr * g``.

    Parameters
    ----------
    lr : float or callable
        The learning rate, or a schedule: a function from the number of updates made so far to
        the learning rate.

    Examples
    --------
    >>> state = wb.optim.setup(wb.optim.Descent(0.5), 3.0)
    >>> wb.optim.update(state, 3.0, 2.0)[1]
    2.0
    """

    lr: float = 0.1

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        return self.lr * g, None


class Momentum(Rule):
    """Descent with a velocity: ``v = momentum * v + g``, then ``p - lr * v``.

    Parameters
    ----------
    lr : float or callable
        The learning rate, or a schedule.
    momentum : float
        How much of `v` each update keeps.

    Examples
    --------
    >>> state = wb.optim.setup(wb.optim.Momentum(1.0, momentum=0.5), 0.0)
    >>> state, p = wb.optim.update(state, 0.0, 1.0)
    >>> p, wb.optim.update(state, p, 0.0)[1]
    (-1.0, -1.5)
    """

    lr: float = 0.01
    momentum: float = setting(0.9, within="[0, 1)")

    def init(self, p: Array) -> Tree:
        return np.zeros_like(p)

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        velocity = self.momentum * state + g
        return self.lr * velocity, velocity


class Nesterov(Momentum):
    """`Momentum` that looks one update ahead: ``p - lr * (momentum * v + g)``, with the new `v`.

    Parameters
    ----------
    lr, momentum
        As for `Momentum`.

    Examples
    --------
    >>> state = wb.optim.setup(wb.optim.Nesterov(1.0, momentum=0.5), 0.0)
    >>> wb.optim.update(state, 0.0, 1.0)[1]
    -1.5
    """

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        velocity = self.momentum * state + g
        return self.lr * (self.momentum * velocity + g), velocity


class RMSProp(Rule):
    """RMSProp: ``p - lr * g / (sqrt(v) + eps)``, where `v` is a running mean of ``|g|**2``.

    Parameters
    ----------
    lr : float or callable
        The learning rate, or a schedule.
    rho : float
        How much of `v` each update keeps.
    eps : float
        Keeps the divisor above zero.

    Examples
    --------
    >>> p = np.zeros(2)
    >>> state = wb.optim.setup(wb.optim.RMSProp(0.1, rho=0.75), p)
    >>> wb.optim.update(state, p, np.array([5.0, -300.0]))[1]
    array([-0.2,  0.2])
    """

    lr: float = 0.001
    rho: float = setting(0.9, within="[0, 1)")
    eps: float = setting(1e-8, within="(0, inf)")

    def init(self, p: Array) -> Tree:
        return zero_moment(p)

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        direction, v = divide_by_root(g, state, g, self.eps, self.rho, 1 - self.rho)
        return self.lr * direction, v


class AdaGrad(Rule):
    """AdaGrad: ``p - lr * g / (sqrt(v) + eps)``, where `v` is the sum of all ``|g|**2`` so far.

    Parameters
    ----------
    lr : float or callable
        The learning rate, or a schedule.
    eps : float
        Keeps the divisor above zero.

    Examples
    --------
    >>> p = np.zeros(1)
    >>> state, p = wb.optim.update(wb.optim.setup(wb.optim.AdaGrad(1.0), p), p, np.array([4.0]))
    >>> p, wb.optim.update(state, p, np.array([3.0]))[1]
    (array([-1.]), array([-1.6]))
    """

    lr: float = 0.1
    eps: float = setting(1e-8, within="(0, inf)")

    def init(self, p: Array) -> Tree:
        return zero_moment(p)

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        direction, v = divide_by_root(g, state, g, self.eps, 1.0, 1.0)
        return self.lr * direction, v


class Adam(Rule):
    """Adam: ``p - lr * m / (sqrt(v) + eps)``.

    `m` and `v` are running means of the gradient and of its squared modulus, corrected for
    their start at zero.

    Parameters
    ----------
    lr : float or callable
        The learning rate, or a schedule: a function from the number of updates made so far to
        the learning rate.
    beta1, beta2 : float
        How much of `m` and of `v` each update keeps.
    eps : float
        Keeps the divisor above zero.

    Examples
    --------
    The first update moves each entry by about `lr`, whatever the size of its gradient.

    >>> p = np.zeros(2)
    >>> state = wb.optim.setup(wb.optim.Adam(0.1), p)
    >>> wb.optim.update(state, p, np.array([5.0, -300.0]))[1]
    array([-0.1,  0.1])
    """

    lr: float = 0.001
    beta1: float = setting(0.9, within="[0, 1)")
    beta2: float = setting(0.999, within="[0, 1)")
    eps: float = setting(1e-8, within="(0, inf)")

    def init(self, p: Array) -> Tree:
        return np.zeros_like(p), zero_moment(p)

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        (m, v), beta1, beta2 = state, self.beta1, self.beta2
        t = count + 1.0  # A traced integer would be checked for overflow.
        # Both corrections are folded into the rate and eps, which spares two passes over arrays.
        correction = (1 - beta2**t) ** 0.5
        rate = self.lr * correction / (1 - beta1**t)
        m = beta1 * m + (1 - beta1) * g
        direction, v = divide_by_root(m, v, g, self.eps * correction, beta2, 1 - beta2)
        return rate * direction, (m, v)


class AdamW(Adam):
    """`Adam` that also takes ``lr * weight_decay * p`` off `p`, apart from its moments.

    Parameters
    ----------
    lr, beta1, beta2, eps
        As for `Adam`.
    weight_decay : float
        Times `lr`, the share of `p` that each update takes off.

    Examples
    --------
    >>> state = wb.optim.setup(wb.optim.AdamW(0.5, weight_decay=0.25), 8.0)
    >>> wb.optim.update(state, 8.0, 0.0)[1]
    7.0
    """

    weight_decay: float = setting(0.01, within="[0, inf)")

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        step, state = super().update(g, state, p, count)
        return step + self.lr * self.weight_decay * p, state


class Lion(Rule):
    """Lion: ``p - lr * (sign(beta1 * m + (1 - beta1) * g) + weight_decay * p)``.

    Parameters
    ----------
    lr : float or callable
        The learning rate, or a schedule. Each entry moves by all of it.
    beta1 : float
        The weight of `m`, a running mean of the earlier gradients, in the direction.
    beta2 : float
        How much of `m` each update keeps.
    weight_decay : float
        As in `AdamW`.

    Examples
    --------
    >>> p = np.zeros(3)
    >>> state = wb.optim.setup(wb.optim.Lion(0.1), p)
    >>> wb.optim.update(state, p, np.array([5.0, 0.0, -300.0]))[1]
    array([-0.1,  0. ,  0.1])
    """

    lr: float = 0.0001
    beta1: float = setting(0.9, within="[0, 1)")
    beta2: float = setting(0.99, within="[0, 1)")
    weight_decay: float = setting(0.0, within="[0, inf)")

    def init(self, p: Array) -> Tree:
        return np.zeros_like(p)

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        direction = np.sign(self.beta1 * state + (1 - self.beta1) * g)
        step = self.lr * direction + self.lr * self.weight_decay * p
        return step, self.beta2 * state + (1 - self.beta2) * g

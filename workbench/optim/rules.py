"""The rules that have a learning rate. In their formulas `g` is the gradient of `p`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.numpy._traced import Array
from workbench.optim.base import Moments, Rule, rate_at, with_settings
from workbench.optim.base import Rate as Rate
from workbench.optim.second_moment import over_root


@with_settings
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

    lr: Rate = 0.1

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        return (rate_at(self.lr, count),)

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        (rate,) = coefficients
        return rate * step, ()


@with_settings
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

    lr: Rate = 0.01
    momentum: float = 0.9

    _n_coefficients, _n_moments = 2, 1

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        return rate_at(self.lr, count), self.momentum

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        rate, keep = coefficients
        velocity = keep * moments[0] + step
        return rate * velocity, (velocity,)


@with_settings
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

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        rate, keep = coefficients
        velocity = keep * moments[0] + step
        return rate * (keep * velocity + step), (velocity,)


@with_settings
class RMSProp(Rule):
    """RMSProp: ``p - lr * g / (sqrt(v) + eps)``, where `v` is a running mean of ``g**2``.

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

    lr: Rate = 0.001
    rho: float = 0.9
    eps: float = 1e-8

    _n_coefficients, _n_moments = 4, 1
    _divisors = (0,)

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        return rate_at(self.lr, count), self.eps, self.rho, 1 - self.rho

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        rate, eps, keep, take = coefficients
        quotient, squares = over_root(step, moments[0], step, eps, keep, take)
        return rate * quotient, (squares,)


@with_settings
class AdaGrad(Rule):
    """AdaGrad: ``p - lr * g / (sqrt(v) + eps)``, where `v` is the sum of all ``g**2`` so far.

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

    lr: Rate = 0.1
    eps: float = 1e-8

    _n_coefficients, _n_moments = 2, 1
    _divisors = (0,)

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        return rate_at(self.lr, count), self.eps

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        rate, eps = coefficients
        quotient, squares = over_root(step, moments[0], step, eps, 1.0, 1.0)
        return rate * quotient, (squares,)


@with_settings
class Adam(Rule):
    """Adam: ``p - lr * m / (sqrt(v) + eps)``.

    `m` and `v` are running means of the gradient and of its square, corrected for their start
    at zero.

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

    lr: Rate = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    _n_coefficients, _n_moments = 6, 2
    _divisors = (1,)

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        return self._corrected(rate_at(self.lr, count), count)

    def _corrected(self, rate: Any, count: Any) -> tuple[Any, ...]:
        # Both corrections are folded into the rate and eps, which spares two passes over arrays.
        beta1, beta2 = self.beta1, self.beta2
        correction = (1 - beta2 ** (count + 1)) ** 0.5
        rate = rate * correction / (1 - beta1 ** (count + 1))
        return rate, self.eps * correction, beta1, 1 - beta1, beta2, 1 - beta2

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        rate, eps, keep1, take1, keep2, take2 = coefficients
        mean = keep1 * moments[0] + take1 * step
        quotient, squares = over_root(mean, moments[1], step, eps, keep2, take2)
        return rate * quotient, (mean, squares)


@with_settings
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

    weight_decay: float = 0.01

    _n_coefficients = 7

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        rate = rate_at(self.lr, count)
        return *self._corrected(rate, count), rate * self.weight_decay

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        *of_adam, decay = coefficients
        step, moments = Adam._apply(of_adam, moments, value, step)
        return step + decay * value, moments


@with_settings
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

    lr: Rate = 0.0001
    beta1: float = 0.9
    beta2: float = 0.99
    weight_decay: float = 0.0

    _n_coefficients, _n_moments, _hides_faults = 6, 1, True

    def _coefficients(self, count: Any) -> tuple[Any, ...]:
        rate, beta1, beta2 = rate_at(self.lr, count), self.beta1, self.beta2
        return rate, rate * self.weight_decay, beta1, 1 - beta1, beta2, 1 - beta2

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        rate, decay, keep1, take1, keep2, take2 = coefficients
        direction = np.sign(keep1 * moments[0] + take1 * step)
        return rate * direction + decay * value, (keep2 * moments[0] + take2 * step,)

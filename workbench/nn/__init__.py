"""Neural networks: layers, activations and losses, written in NumPy so that all transforms work."""

from workbench.nn.activations import log_softmax, logsumexp, relu, sigmoid, softmax, softplus
from workbench.nn.chain import Chain
from workbench.nn.dense import Dense
from workbench.nn.layer import Layer, setup
from workbench.nn.losses import cross_entropy, mse

__all__ = [
    "Chain",
    "Dense",
    "Layer",
    "cross_entropy",
    "log_softmax",
    "logsumexp",
    "mse",
    "relu",
    "setup",
    "sigmoid",
    "softmax",
    "softplus",
]

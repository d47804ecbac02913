"""Neural networks: layers, activations and losses, written in NumPy so that all transforms work."""

from workbench.nn.activations import (
    elu,
    gelu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    logsumexp,
    mish,
    relu,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from workbench.nn.attention import MultiHeadAttention
from workbench.nn.chain import Chain, SkipConnection
from workbench.nn.convolution import Conv
from workbench.nn.dense import Dense
from workbench.nn.dropout import Dropout
from workbench.nn.embedding import Embedding
from workbench.nn.initialisers import (
    glorot_normal,
    glorot_uniform,
    he_normal,
    he_uniform,
    lecun_normal,
    normal,
    ones,
    orthogonal,
    uniform,
    zeros,
)
from workbench.nn.layer import Layer, setup
from workbench.nn.losses import (
    binary_cross_entropy,
    cross_entropy,
    huber,
    kl_divergence,
    mae,
    mse,
    one_hot,
)
from workbench.nn.modes import testmode, trainmode
from workbench.nn.normalisation import BatchNorm, LayerNorm
from workbench.nn.pooling import Flatten, MaxPool, MeanPool
from workbench.nn.recurrent import GRU, LSTM, RNN
from workbench.nn.stateful import StatefulLayer

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm",
    "Chain",
    "Conv",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "MeanPool",
    "MultiHeadAttention",
    "SkipConnection",
    "StatefulLayer",
    "binary_cross_entropy",
    "cross_entropy",
    "elu",
    "gelu",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "huber",
    "kl_divergence",
    "leaky_relu",
    "lecun_normal",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "mae",
    "mish",
    "mse",
    "normal",
    "one_hot",
    "ones",
    "orthogonal",
    "relu",
    "selu",
    "setup",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
    "testmode",
    "trainmode",
    "uniform",
    "zeros",
]

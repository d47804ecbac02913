"""Optimisers: rules, a state that mirrors the parameters, and the updates that use them."""

from workbench.optim.adjusting import adjust, adjust_, freeze_, thaw_
from workbench.optim.built_in import (
    AdaGrad,
    Adam,
    AdamW,
    Descent,
    Lion,
    Momentum,
    Nesterov,
    RMSProp,
)
from workbench.optim.chains import AccumGrad, Chain, ClipGrad, ClipNorm, WeightDecay
from workbench.optim.rule import Rule
from workbench.optim.schedules import cosine_decay, exponential_decay, step_decay, warmup
from workbench.optim.settings import setting
from workbench.optim.slots import setup
from workbench.optim.updates import update, update_

__all__ = [
    "AccumGrad",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Chain",
    "ClipGrad",
    "ClipNorm",
    "Descent",
    "Lion",
    "Momentum",
    "Nesterov",
    "RMSProp",
    "Rule",
    "WeightDecay",
    "adjust",
    "adjust_",
    "cosine_decay",
    "exponential_decay",
    "freeze_",
    "setting",
    "setup",
    "step_decay",
    "thaw_",
    "update",
    "update_",
    "warmup",
]

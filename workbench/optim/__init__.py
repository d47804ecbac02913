"""Optimisers: rules, a state that mirrors the parameters, and the updates that use them."""

from workbench.optim.adjusting import adjust, adjust_
from workbench.optim.rules import Adam, Descent
from workbench.optim.slots import setup
from workbench.optim.updates import update, update_

__all__ = ["Adam", "Descent", "adjust", "adjust_", "setup", "update", "update_"]

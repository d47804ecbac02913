"""The rules for `scipy.stats`: sixteen distributions take traced values, and the others refuse."""

from __future__ import annotations

import scipy.stats

from workbench.scipy._dispatch import ADAPTERS, SERVERS, STAND_INS
from workbench.scipy._stats import continuous, discrete, multivariate
from workbench.scipy._stats.stand_ins import FORMULAS, stand_in

FORMULAS.update(continuous.FORMULAS | discrete.FORMULAS | multivariate.FORMULAS)
STAND_INS.update({(own := getattr(scipy.stats, name)): stand_in(own, name) for name in FORMULAS})
SERVERS.update({getattr(scipy.stats, name): formulas for name, formulas in FORMULAS.items()})
ADAPTERS["scipy.stats"] = stand_in

import pytest

from tests.optim.own_rules import Anchored
from workbench import optim

#: Each rule once, with settings at which each of them has an effect.
RULES = [
    optim.Descent(0.1),
    optim.Momentum(0.1, 0.5),
    optim.Nesterov(0.1, 0.5),
    optim.RMSProp(0.1, 0.5, 0.3),
    optim.AdaGrad(0.1, 0.3),
    optim.Adam(0.1, 0.5, 0.7, 0.3),
    optim.AdamW(0.1, 0.5, 0.7, 0.3, 0.2),
    optim.Lion(0.1, 0.5, 0.7, 0.2),
    optim.Chain(optim.ClipGrad(0.7), optim.Descent(0.1)),
    optim.Chain(optim.ClipNorm(0.7), optim.Momentum(0.1)),
    optim.Chain(optim.Adam(0.1, eps=0.3), optim.WeightDecay(0.2)),
    optim.Chain(optim.AccumGrad(2), optim.ClipNorm(0.7), optim.AdamW(0.1, eps=0.3)),
    optim.Chain(Anchored(), optim.Momentum(0.5, 0.5)),
]


def _name(rule):
    return "-".join(type(link).__name__ for link in getattr(rule, "rules", [rule]))


@pytest.fixture(params=RULES, ids=_name)
def rule(request):
    return request.param

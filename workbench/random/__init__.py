"""Random numbers as pure functions of a key, so that they work under every transform.

The same key always gives the same numbers; `split` and `fold_in` make new keys. The numbers are not
for cryptography.
"""

from workbench.random.choices import categorical, choice, permutation
from workbench.random.continuous import beta, dirichlet, gamma, loggamma, normal, uniform
from workbench.random.discrete import bernoulli, poisson, randint
from workbench.random.keys import Key, fold_in, key, split
from workbench.random.keys import ShardKey as ShardKey

__all__ = [
    "Key", "bernoulli", "beta", "categorical", "choice", "dirichlet", "fold_in", "gamma", "key",
    "loggamma", "normal", "permutation", "poisson", "randint", "split", "uniform",
]  # fmt: skip

"""PyTorch under the names that the workloads use. It runs eagerly, through `torch.func`."""

import types

import numpy as np
import torch


def _reduction(function):
    def reduce(x, axis=None, keepdims=False):
        return function(x) if axis is None else function(x, dim=axis, keepdim=keepdims)

    return reduce


def _value_and_grad(f):
    return lambda *args: torch.func.grad_and_value(f)(*args)[::-1]


def _scan(step, carry, xs, length=None):
    ys = []
    for x in [None] * length if xs is None else xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, None if ys[0] is None else torch.stack(ys)


def upload(tree):
    if isinstance(tree, list | tuple):
        return type(tree)(map(upload, tree))
    return torch.from_numpy(np.array(tree))


_SAME = ["cos", "exp", "log", "reshape", "roll", "sin", "sqrt", "stack", "swapaxes", "tanh"]
xp = types.SimpleNamespace(
    **{name: getattr(torch, name) for name in (*_SAME, "where", "zeros")},
    asarray=torch.as_tensor,
    maximum=lambda x, least: torch.clamp(x, min=least),
    max=_reduction(torch.amax),
    mean=_reduction(torch.mean),
    sum=_reduction(torch.sum),
)
ad = types.SimpleNamespace(
    **{name: getattr(torch.func, name) for name in ("grad", "jacfwd", "jvp", "vmap")},
    value_and_grad=_value_and_grad,
    scan=_scan,
)

"""PyTorch under the names that the workloads use. It differentiates by `torch.func`."""

import types

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map_only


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


def upload(tree, device="cpu"):
    return tree_map_only((np.ndarray, np.generic), lambda x: torch.tensor(x, device=device), tree)


def compiled_on(device):
    """A compiler, an uploader and a waiter. A job is traced to a graph, which is compiled."""

    def compile_(function):
        made = []

        def run(*args):
            if not made:
                with torch.device(device):
                    made.append(torch.compile(make_fx(function)(*args)))
            return made[0](*args)

        return run

    def wait(_):
        if device == "cuda":
            torch.cuda.synchronize()

    return compile_, lambda tree: upload(tree, device), wait


_SAME = ["cos", "exp", "log", "reshape", "roll", "sin", "sqrt", "stack", "swapaxes", "tanh"]
xp = types.SimpleNamespace(
    **{name: getattr(torch, name) for name in (*_SAME, "where", "zeros", "diagonal", "linalg")},
    cross=torch.linalg.cross,
    take_along_axis=lambda x, indices, axis: torch.take_along_dim(
        x, torch.as_tensor(indices), axis
    ),
    transpose=torch.permute,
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

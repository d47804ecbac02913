"""Writes tests/optim/reference.json: where Optax and PyTorch take a small problem in 20 steps.

Run it with a Python that has `optax` and `torch`. It does not import Workbench, and the tests
need neither library. Each case is named by the rule of ours that must do the same.
"""

import json
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
import torch

jax.config.update("jax_enable_x64", True)

FILE = pathlib.Path(__file__).parents[1] / "tests" / "optim" / "reference.json"
STEPS, KEPT = 20, (1, 7, 20)
#: The parameters are two arrays, so that a norm over all differs from one over each.
CUT = 3

_rng = np.random.default_rng(0)
START = _rng.normal(size=5).round(3)
#: The gradient at step i is FORCES[i] + p / 2, so an early error is carried along.
FORCES = (_rng.normal(size=(STEPS, 5)) * _rng.choice([0.1, 1, 10], size=(STEPS, 1))).round(3)


def _every(n: int, rule: Any) -> Any:
    return optax.MultiSteps(rule, n, accumulator_dtype=np.float64).gradient_transformation()


def _wide(schedule: Any) -> Any:
    """Optax counts in int32, from which its schedules would compute in float32."""
    return lambda count: schedule(count.astype(np.float64))


_cosine = _wide(optax.cosine_decay_schedule(0.1, 5, alpha=0.1))
_clip_norm = optax.clip_by_global_norm

OPTAX = {
    "Descent(0.1)": optax.sgd(0.1),
    "Momentum(0.05, momentum=0.8)": optax.sgd(0.05, 0.8),
    "Nesterov(0.05, momentum=0.8)": optax.sgd(0.05, 0.8, nesterov=True),
    "RMSProp(0.05, rho=0.7, eps=0.01)": optax.rmsprop(0.05, 0.7, 0.01, eps_in_sqrt=False),
    "Adam(0.1)": optax.adam(0.1),
    "AdamW(0.1, 0.8, 0.9, 0.01, weight_decay=0.2)": optax.adamw(
        0.1, 0.8, 0.9, 0.01, weight_decay=0.2
    ),
    "Lion(0.05)": optax.lion(0.05, weight_decay=0.0),
    "Lion(0.05, 0.6, 0.8, weight_decay=0.3)": optax.lion(0.05, 0.6, 0.8, weight_decay=0.3),
    "Chain(ClipGrad(0.5), Adam(0.1))": optax.chain(optax.clip(0.5), optax.adam(0.1)),
    "Chain(Adam(0.1), ClipGrad(0.03))": optax.chain(optax.adam(0.1), optax.clip(0.03)),
    "Chain(ClipNorm(2), Momentum(0.1))": optax.chain(_clip_norm(2.0), optax.sgd(0.1, 0.9)),
    "Chain(ClipNorm(2), Adam(0.1), ClipNorm(0.1))": optax.chain(
        _clip_norm(2.0), optax.adam(0.1), _clip_norm(0.1)
    ),
    "Chain(WeightDecay(0.3), Adam(0.1))": optax.chain(
        optax.add_decayed_weights(0.3), optax.adam(0.1)
    ),
    # After the learning rate the decay is not scaled by it: 0.02 is 0.1 * 0.2.
    "Chain(Adam(0.1), WeightDecay(0.02))": optax.adamw(0.1, weight_decay=0.2),
    "Chain(AccumGrad(3), Adam(0.1))": _every(3, optax.adam(0.1)),
    "Chain(ClipNorm(2), AccumGrad(3), Descent(0.1))": optax.chain(
        _clip_norm(2.0), _every(3, optax.sgd(0.1))
    ),
    "Chain(AccumGrad(3), ClipNorm(2), AdamW(cosine_decay(0.1, 5, end=0.01), weight_decay=0.2))": (
        _every(3, optax.chain(_clip_norm(2.0), optax.adamw(_cosine, weight_decay=0.2)))
    ),
    "Descent(exponential_decay(0.1, 0.5, every=4))": optax.sgd(
        _wide(optax.exponential_decay(0.1, 4, 0.5))
    ),
    "Adam(warmup(cosine_decay(0.1, 10), 4))": optax.adam(
        _wide(optax.warmup_cosine_decay_schedule(0.0, 0.1, 4, 14))
    ),
}

_optim, _schedules = torch.optim, torch.optim.lr_scheduler

#: For each case, what makes the optimiser or its scheduler from the parameters.
TORCH: dict[str, Callable[[Any], Any]] = {
    "Momentum(0.05)": lambda ps: _optim.SGD(ps, 0.05, momentum=0.9),
    "Nesterov(0.05)": lambda ps: _optim.SGD(ps, 0.05, momentum=0.9, nesterov=True),
    "RMSProp(0.05)": lambda ps: _optim.RMSprop(ps, 0.05, alpha=0.9),
    "AdaGrad(0.3)": lambda ps: _optim.Adagrad(ps, 0.3, eps=1e-8),
    "AdaGrad(0.3, eps=0.1)": lambda ps: _optim.Adagrad(ps, 0.3, eps=0.1),
    "Adam(0.1, 0.8, 0.9, 0.01)": lambda ps: _optim.Adam(ps, 0.1, (0.8, 0.9), 0.01),
    "AdamW(0.1)": lambda ps: _optim.AdamW(ps, 0.1),
    "Chain(WeightDecay(0.3), Momentum(0.05))": lambda ps: _optim.SGD(
        ps, 0.05, momentum=0.9, weight_decay=0.3
    ),
    "Momentum(step_decay(0.1, 0.5, every=6))": lambda ps: _schedules.StepLR(
        _optim.SGD(ps, 0.1, momentum=0.9), 6, 0.5
    ),
    "Descent(exponential_decay(0.1, 0.9))": lambda ps: _schedules.ExponentialLR(
        _optim.SGD(ps, 0.1), 0.9
    ),
    "AdamW(cosine_decay(0.1, 20, end=0.01))": lambda ps: _schedules.CosineAnnealingLR(
        _optim.AdamW(ps, 0.1), 20, 0.01
    ),
}


def by_optax(rule: Any) -> list[np.ndarray]:
    ps, path = np.split(START, [CUT]), []
    state = rule.init(ps)
    for force in FORCES:
        grads = [f + p / 2 for f, p in zip(np.split(force, [CUT]), ps, strict=True)]
        steps, state = rule.update(grads, state, ps)
        ps = optax.apply_updates(ps, steps)
        path.append(np.concatenate(ps))
    return path


def by_torch(make: Callable[[Any], Any]) -> list[np.ndarray]:
    ps, path = [torch.tensor(part) for part in np.split(START, [CUT])], []
    made = make(ps)
    optimiser = getattr(made, "optimizer", made)
    for force in FORCES:
        for p, f in zip(ps, np.split(force, [CUT]), strict=True):
            p.grad = torch.tensor(f) + p / 2
        optimiser.step()
        if made is not optimiser:
            made.step()
        path.append(torch.cat(ps).numpy())
    return path


def main() -> None:
    paths = {f"optax: {name}": by_optax(rule) for name, rule in OPTAX.items()}
    paths |= {f"torch: {name}": by_torch(make) for name, make in TORCH.items()}
    head = {
        "versions": {"optax": optax.__version__, "torch": torch.__version__},
        "cut": CUT,
        "start": START.tolist(),
        "forces": FORCES.tolist(),
        "kept": KEPT,
    }
    cases = {name: [path[step - 1].tolist() for step in KEPT] for name, path in paths.items()}
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in (head | cases).items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

"""How long the nested view takes beyond the call that it shows, and how much it sends."""

import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import workbench as wb


def chain(x: Any) -> Any:
    for _ in range(5000):
        x = np.sin(x) * 1.0
    return x


def descent(x: Any) -> Any:
    for _ in range(1000):
        x = x - 0.1 * wb.grad(lambda y: y * np.sin(y))(x)
    return x


def rosenbrock(x: Any) -> Any:
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def pinn(w: Any) -> Any:
    curvature = wb.grad(wb.grad(lambda t: np.sum(np.tanh(t * w))))
    return np.mean(wb.vmap(curvature)(np.linspace(0, 1, 64)) ** 2)


JOBS = {
    "10,000 operators under grad": (wb.grad(chain), 1.0),
    "1,000 inner gradients under grad": (wb.grad(descent), 1.0),
    "pairings in 100 variables": (rosenbrock, np.linspace(0, 1, 100)),
    "a PINN, with its pairings": (wb.grad(pinn), np.linspace(1, 2, 16)),
}


def seconds(run: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run(*args)
    return time.perf_counter() - start, result


def main() -> None:
    wb.viz.nested(np.sin, 1.0)._repr_mimebundle_()  # Imports and fonts are not the view's time.
    print(f"{'job':34}{'call, s':>9}{'view, s':>9}{'PNG, s':>9}{'sent, kB':>10}")
    for name, (f, x) in JOBS.items():
        call, _ = seconds(f, x)
        making, view = seconds(wb.viz.nested, f, x)
        picture, _ = seconds(view._repr_mimebundle_)
        sent = len(json.dumps(view.get_state("_data"))) / 1000
        print(f"{name:34}{call:9.2f}{making:9.2f}{picture:9.2f}{sent:10.0f}")


if __name__ == "__main__":
    main()

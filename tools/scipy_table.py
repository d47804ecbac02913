"""Writes the table of supported functions in docs/scipy.md, from the dispatch tables."""

import importlib
import pathlib

from workbench.numpy._ufunc_rules import UFUNCS
from workbench.scipy._dispatch import RULES, STAND_INS, unwrapped_ufunc

PAGE = pathlib.Path(__file__).parents[1] / "docs" / "scipy.md"
START = "<!-- From here on, tools/scipy_table.py writes the page. -->\n"
MODULES = [
    "linalg", "special", "stats", "fft", "signal", "spatial.distance", "interpolate", "ndimage",
    "sparse", "sparse.linalg", "optimize", "integrate",
]  # fmt: skip


def table():
    """The generated part of the page."""
    for name in MODULES:
        importlib.import_module(f"workbench.scipy.{name}")
    served = set(map(id, [*RULES, *STAND_INS, *UFUNCS]))
    lines = ["| module | functions |", "|---|---|"]
    for name in MODULES:
        module = importlib.import_module(f"scipy.{name}")
        functions = {x: f for x in module.__all__ if callable(f := vars(module).get(x))}
        names = sorted(x for x, f in functions.items() if id(unwrapped_ufunc(f)) in served)
        lines.append(f"| `{name}` | {', '.join(f'`{x}`' for x in names)} |")
    return "\n".join(["", *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(START)[0] + START + table(), "utf-8")

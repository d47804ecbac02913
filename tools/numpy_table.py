"""Writes the table of supported functions in docs/numpy.md, from the dispatch tables."""

import pathlib

import numpy as np

import workbench.numpy  # noqa: F401
from workbench.numpy._dispatch import FUNCTIONS, numpy_name
from workbench.numpy._traced import Traced
from workbench.numpy._ufunc_rules import UFUNCS

PAGE = pathlib.Path(__file__).parents[1] / "docs" / "numpy.md"
START = "<!-- From here on, tools/numpy_table.py writes the page. -->\n"

#: A family's name, by the module of `workbench.numpy` that serves it.
FAMILIES = {
    "_elementwise": "Choosing, rounding, comparing",
    "_reductions": "Reductions",
    "_cumulative": "Running totals",
    "_statistics": "Statistics",
    "_quantiles": "Quantiles",
    "_nan_functions": "Missing data",
    "_sorting": "Sorting, searching",
    "_sets": "Distinct elements",
    "_creation": "Making, copying, casting",
    "_complex": "Complex numbers",
    "_ranges": "Ranges",
    "_shapes": "Views, splitting",
    "_joining": "Joining, repeating",
    "_padding": "Padding",
    "_triangles": "Diagonals, triangles",
    "_indexing": "Indexing",
    "_selecting": "Selecting",
    "_editing": "Editing",
    "_apply": "Applying a function",
    "_calculus": "Sampled signals",
    "_polynomials": "Polynomials",
}


def _family(function, name):
    if name.startswith(("np.linalg.", "np.fft.", "scipy.")):
        return f"`{name.rpartition('.')[0]}`"
    if isinstance(function, np.ufunc):
        return "Ufuncs"
    if function.__name__.startswith("nan"):
        return FAMILIES["_nan_functions"]
    rule = FUNCTIONS[function].function
    return FAMILIES.get(getattr(rule, "func", rule).__module__.rpartition(".")[2], "Products")


def table():
    """The generated part of the page."""
    order = ["Ufuncs", "`scipy.special`", *FAMILIES.values(), "Products", "`np.linalg`", "`np.fft`"]
    rows = {family: [] for family in order}
    functions = {*UFUNCS, *FUNCTIONS}
    for function in functions:
        name = "digamma" if function.__name__ == "psi" else function.__name__
        name = f"emath.{name}" if numpy_name(function).startswith("np.lib.scimath.") else name
        rows[_family(function, numpy_name(function))].append(name)
    rows["Array methods"] = [n for n in dir(np.ndarray) if n[0] != "_" and hasattr(Traced, n)]
    lines = [f"There are {len(functions)}, not counting aliases such as `np.abs`.", ""]
    lines += ["| family | functions |", "|---|---|"]
    for family, names in rows.items():
        lines.append(f"| {family} | {', '.join(f'`{name}`' for name in sorted(names))} |")
    return "\n".join(["", *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(START)[0] + START + table(), "utf-8")

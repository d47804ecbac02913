"""The point at which a view differentiates, read as `wb.gradient` reads it."""

from __future__ import annotations

from workbench.core.trees import Tree, flatten
from workbench.derivatives.params import Explicit, Params
from workbench.derivatives.shadows import Duplicated
from workbench.transforms.calling import Function


def plain_call(f: Function, args: tuple[Tree, ...]) -> tuple[Function, tuple[Tree, ...]]:
    """The same call, with the values of `Params` as an argument, and with no shadows."""
    if len(args) == 1 and isinstance(params := args[0], Params):
        explicit = Explicit(f, params)

        def f(params: list[Tree]) -> Tree:
            return explicit(*params)

        f.__name__, args = explicit.__name__, ([p.value for p in params],)
    leaves, structure = flatten(args, lambda node: isinstance(node, Duplicated))
    return f, structure.unflatten(x.val if isinstance(x, Duplicated) else x for x in leaves)

"""hook: change or look at a cotangent on its way back."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.core.call import Pullback
from workbench.core.flags import Flags, flagged
from workbench.core.trees import Tree, flatten
from workbench.core.values import Values
from workbench.guards.pinning import SavedScope
from workbench.numpy._convert import has_tracer
from workbench.transforms.calling import Function, check_function
from workbench.transforms.flat_tree import FlatTree, is_differentiable
from workbench.transforms.opaque import OpaqueCall, call_rule
from workbench.transforms.states import share_cells


class _Hook(OpaqueCall):
    name = "hook"

    def __init__(self, change: Function, tree: FlatTree) -> None:
        self.change, self.tree, self.scope = change, tree, SavedScope(change)

    def evaluate(self, operands: Values) -> Values:
        return operands

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self(*primals), tangents

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        def pullback(residuals: Values, cotangents: Values) -> Values:
            given = self.tree.derivatives(cotangents)
            changed = call_rule(self.change, [given], self.scope)
            every = self.tree.matching(
                given if changed is None else changed, "cotangent", "x", broadcast=True
            )
            return [every[i] for i in wanted]

        return primals, flagged(wanted, len(primals)), (), pullback


def hook(change_cotangent: Function, x: Tree) -> Tree:
    """Give `x`, and pass its cotangent through `change_cotangent` on the way back.

    A function that returns None, such as `print`, leaves the cotangent as it is. The innermost
    reverse mode that traces `x` calls it; forward mode does not.

    Parameters
    ----------
    change_cotangent : callable
        Takes the cotangent of `x`, and returns one of the same structure and shapes, or None.
    x : tree

    Examples
    --------
    >>> wb.grad(lambda x: wb.hook(lambda g: -g, x) ** 2)(3.0)
    np.float64(-6.0)
    """
    check_function("hook", change_cotangent, "wb.hook(change_cotangent, x)")
    if not has_tracer(flatten(x)[0]):
        return x
    tree = FlatTree(x, is_differentiable)
    hooked = _Hook(change_cotangent, FlatTree(x, is_differentiable).without_values())
    share_cells(x, result := tree.as_arguments(hooked(*tree.values)))
    return result

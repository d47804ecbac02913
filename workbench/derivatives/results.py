"""The tuples that `wb.gradient`, `wb.withgradient` and similar calls return."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

from workbench.core.errors import ArgumentTypeError, NotAnArrayError
from workbench.core.trees import TupleLike, register_node


class PerArgument(TupleLike):
    """A tuple with one derivative for each argument, which raises if it is used as an array.

    With a plain tuple, NumPy would broadcast ``x - wb.gradient(f, x)`` and hide the mistake.
    """

    __slots__ = ()

    def _advice(self) -> tuple[str, str]:
        names = "(g,)" if len(self) == 1 else ", ".join(f"g{i + 1}" for i in range(len(self)))
        return (
            "This is a tuple with one derivative for each argument, not an array.",
            f"Unpack it first, as in `{names} = ...`"
            + ("." if len(self) == 1 else ", or `(g,) = ...` for one argument."),
        )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentTypeError(*self._advice())

    __array__ = __array_ufunc__ = _as_operand = __float__ = __neg__ = __abs__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse  # type: ignore[assignment]
    __truediv__ = __rtruediv__ = __pow__ = __matmul__ = __rmatmul__ = _refuse

    def __getitem__(self, key: Any) -> Any:
        return self._refuse() if isinstance(key, tuple) else super().__getitem__(key)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotAnArrayError(*self._advice())


register_node(
    PerArgument,
    lambda parts: (tuple(parts), None),
    lambda _, parts: PerArgument(parts),
    named=False,
)


class ValueAndGrad(NamedTuple):
    """A function's value and its derivatives, as a named tuple.

    Attributes
    ----------
    val : tree
        All that the function returned.
    grad : tuple or Grads
        What `gradient` or `jacobian` would give.
    """

    val: Any
    grad: Any

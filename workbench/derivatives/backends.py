"""Backends: the ways in which a derivative can be computed."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ad.boundary import Function
from workbench.ad.transforms import value_and_grad


class Backend:
    """The base of all backends."""

    compile: bool = False
    device: str = "cpu"

    def _value_and_grad(self, f: Function) -> Function:
        """Like ``value_and_grad(f, has_aux=True)``, never compiled by itself."""
        raise NotImplementedError


@dataclass(frozen=True)
class AutoReverse(Backend):
    """Reverse mode, the default."""

    compile: bool = False
    device: str = "cpu"

    def _value_and_grad(self, f: Function) -> Function:
        return value_and_grad(f, has_aux=True)

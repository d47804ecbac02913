"""The drop-in for `numpy.fft`."""

import typing as _typing

import numpy as _numpy

from workbench.numpy._drop_in import drop_in as _drop_in


def __getattr__(name: str) -> _typing.Any:
    return globals().setdefault(name, _drop_in(_numpy.fft, name))


def __dir__() -> list[str]:
    return dir(_numpy.fft)

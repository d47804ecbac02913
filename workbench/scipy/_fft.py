"""SciPy's Fourier transforms that NumPy has too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft

from workbench.core.errors import ArgumentValueError
from workbench.numpy._convert import traced
from workbench.numpy._dispatch import FUNCTIONS
from workbench.numpy._traced import Array
from workbench.scipy._dispatch import implements

# `overwrite_x` and `workers` only allow SciPy to be quicker.


def _along_one(name: str) -> Callable[..., Array]:
    def transform(
        x: Array,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Array:
        return FUNCTIONS[getattr(np.fft, name)].function(x, n, axis, norm)

    return transform


def _along_several(name: str, usual_axes: Any) -> Callable[..., Array]:
    def transform(
        x: Array,
        s: Any = None,
        axes: Any = usual_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Array:
        x = traced(x)
        if axes is not None and len(set(np.ravel(axes) % max(x.ndim, 1))) < np.size(axes):
            raise ArgumentValueError(f"The axes {axes} repeat.", "Name each one once.")
        return FUNCTIONS[getattr(np.fft, name)].function(x, s, axes, norm)

    return transform


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(scipy.fft, _name))(_along_one(_name))
for _name in ("fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn"):
    implements(getattr(scipy.fft, _name))(_along_several(_name, (-2, -1) if "2" in _name else None))
implements(scipy.fft.fftshift)(lambda x, axes=None: np.fft.fftshift(traced(x), axes))
implements(scipy.fft.ifftshift)(lambda x, axes=None: np.fft.ifftshift(traced(x), axes))
implements(scipy.fft.fftfreq)(lambda n, d=1.0: np.fft.fftfreq(n) / traced(d))
implements(scipy.fft.rfftfreq)(lambda n, d=1.0: np.fft.rfftfreq(n) / traced(d))

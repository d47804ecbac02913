"""The namespace of the array API standard, version 2024.12, for traced arrays.

NumPy follows most of the standard, so this is `workbench.numpy` with a few differences. Its
functions also take plain arrays.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.numpy._convert import has_traced, traced
from workbench.numpy._dispatch import box_new
from workbench.numpy._drop_in import drop_in
from workbench.numpy._operators import handler
from workbench.numpy._protocols import dispatch_function
from workbench.numpy._traced import Array, Traced

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_TAKE_DEVICE = ("astype", "empty_like", "full", "full_like", "linspace", "ones_like", "zeros_like")


@handler
def check_device(device: Any, stream: Any = None) -> None:
    if device not in (None, "cpu") or stream is not None:
        raise ArgumentValueError(
            f"A traced array has the one device 'cpu' and no streams, but got {device!r}.",
            "To run on a GPU, write wb.jit(f, device='cuda').",
        )


def _with_device(function: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(function)
    def wrapper(*args: Any, device: Any = None, **kwargs: Any) -> Array:
        check_device(device)
        return function(*args, **kwargs)

    return wrapper


def _on_dtypes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*(x.dtype if hasattr(type(x), "mT") else x for x in args))


def _with_dtype(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *args, dtype=None, **options: function(*args, **options).astype(dtype or float)


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Array:
    check_device(device)
    if has_traced(obj):
        return dispatch_function(np.asarray, (obj, dtype), {"copy": copy})
    # A traced value may be written into it later, which must not reach the original.
    return np.asarray(obj, dtype, copy=False) if copy is False else box_new(np.array(obj, dtype))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    return asarray(x if type(x) is Traced else np.from_dlpack(x), device=device, copy=copy)


def clip(x: Array, /, min: Array = None, max: Array = None) -> Array:
    x = traced(x)
    return np.astype(traced(np.clip(x, min, max)), x.dtype, copy=False)


def expand_dims(x: Array, /, axis: Any = 0) -> Array:
    return np.expand_dims(x, axis)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    return np.take_along_axis(traced(x), argsort(x, axis=axis, descending=descending), axis)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """It is always stable."""
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def _special(name: str) -> Any:
    """SciPy looks here first. For what it does not find, it may have a formula of its own."""
    return importlib.import_module("workbench.scipy._dispatch").differentiable_special(name)


def _module(name: str, find: Callable[[str], Any], **members: Any) -> Any:
    """A module that has the `members`, and looks for any other name when that is first read."""
    module = ModuleType(f"workbench.array_api{name}", __doc__)
    vars(module).update(members, __getattr__=lambda x: vars(module).setdefault(x, find(x)))
    return module


@functools.cache
def _namespace() -> Any:
    of_numpy, of_fft = (functools.partial(drop_in, module) for module in (np, np.fft))
    own = (asarray, from_dlpack, clip, expand_dims, sort, argsort)
    return _module(
        "",
        of_numpy,
        **{function.__name__: function for function in own},
        **{name: _with_device(of_numpy(name)) for name in _TAKE_DEVICE},
        **{name: _on_dtypes(getattr(np, name)) for name in ("finfo", "iinfo", "can_cast")},
        vecdot=drop_in(np.linalg, "vecdot"),
        linalg=_module(".linalg", functools.partial(drop_in, np.linalg)),
        fft=_module(".fft", of_fft, **{x: _with_dtype(of_fft(x)) for x in ("fftfreq", "rfftfreq")}),
        special=_module(".special", _special),
        __array_api_version__=VERSIONS[-1],
        __array_namespace_info__=np.__array_namespace_info__,
    )


@handler
def array_namespace(api_version: str | None, caller: FrameType) -> Any:
    if api_version not in (None, *VERSIONS):
        raise ArgumentValueError(
            f"The array API version {api_version!r} is not supported.",
            f"Ask for one of {', '.join(VERSIONS)}.",
        )
    # array_api_compat collects its arguments' namespaces, and refuses two. But a function's
    # constants, and its masks under an eager transform, are NumPy arrays, which ours serves too.
    if caller.f_code.co_name == "array_namespace" and "compat" in caller.f_globals["__name__"]:
        found = caller.f_locals.get("namespaces")
        if type(found) is set:
            found -= {xp for xp in found if xp.__name__.rpartition(".")[2] == "numpy"}
    return _namespace()

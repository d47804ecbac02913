"""A strict stand-in for the part of CuPy that we call, so that device="cuda" runs without a GPU.

Its arrays refuse to become NumPy's, and its functions refuse NumPy's. It has no arithmetic, since
we must do none. Signatures and defaults are CuPy 14's. Its "PTX" is a kernel's source, which the
simulator runs from the bare addresses that a launch is given.
"""

import collections
import contextlib
import pathlib
import types
import weakref

import numpy as np

from workbench.compiler.cuda.simulator import Simulator

#: Bytes that went "up" and "down", and the number of "launches".
traffic = collections.Counter()
#: No allocation may be larger.
limit = np.inf
kernels = {}
_allocations = weakref.WeakValueDictionary()
_linalg_errors = ["ignore"]


def _current(name):
    """jit watches what a class of ours names, as it would not one of CuPy's, and traces anew."""
    return globals()[name]


class OutOfMemoryError(MemoryError):
    pass


class MemoryPointer:
    def __init__(self, memory, ptr):
        self.memory, self.ptr = memory, ptr

    def __add__(self, offset):
        assert type(offset) is int
        return MemoryPointer(self.memory, self.ptr + offset)


class ndarray:
    __hash__ = __array_ufunc__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        if memptr is None:
            nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
            if nbytes > _current("limit"):
                raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes")
            memory = np.full(nbytes + 1, 0xFF, np.uint8)[:nbytes]  # as floats, NaN
            memptr = MemoryPointer(memory, memory.base.ctypes.data)
            _current("_allocations")[memptr.ptr] = memory
        self.data = memptr
        offset = memptr.ptr - memptr.memory.base.ctypes.data
        self._numbers = np.ndarray(shape, dtype, memptr.memory, offset, strides, order)
        self.shape, self.dtype = self._numbers.shape, self._numbers.dtype
        self.size, self.ndim = self._numbers.size, self._numbers.ndim

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_function__(self, function, kinds, args, kwargs):
        allowed = function in (np.shape, np.ndim, np.size)
        return function(self._numbers) if allowed else NotImplemented

    def __dlpack__(self, **_):
        return self

    def __dlpack_device__(self):
        return 2, 0

    def get(self):
        _current("traffic")["down"] += self._numbers.nbytes
        return self._numbers.copy()

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __setitem__(self, key, value):
        self._numbers[key] = value if np.isscalar(value) else _unwrapped(value)

    def __getitem__(self, key):
        return _wrapped(self._numbers[key])

    def __getattr__(self, name):
        if name not in ("astype", "copy", "reshape", "swapaxes", "all"):
            raise AttributeError(name)
        return _on_device(getattr(self._numbers, name))


def _wrapped(value, order="C"):
    if isinstance(value, tuple):
        return tuple(map(_wrapped, value))
    array = ndarray(np.shape(value), value.dtype, order=order)
    array._numbers[...] = value
    return array


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value._numbers if type(value) is ndarray else value


def _on_device(function):
    return lambda *args, **kwargs: _wrapped(function(*_unwrapped(args), **kwargs))


def asarray(a, dtype=None, order=None):
    if type(a) is ndarray:
        return a if order != "C" or a._numbers.flags.c_contiguous else _wrapped(a._numbers)
    a = np.asarray(a, dtype)
    _current("traffic")["up"] += a.nbytes
    return _wrapped(a, order or ("F" if np.isfortran(a) else "C"))


def from_dlpack(array):
    if array.__dlpack_device__()[0] != 2:
        raise BufferError("CPU arrays cannot be directly imported to CuPy.")
    return array.__dlpack__()


def matmul(x, y, out=None):
    if out is None:
        return _on_device(np.matmul)(x, y)
    assert x.dtype == y.dtype == out.dtype and x.dtype.kind in "fc"
    assert all(v._numbers.flags.forc for v in (x, y, out)), "CuPy would copy it."
    np.matmul(x._numbers, y._numbers, out=out._numbers)
    return out


def _solve(a, b):
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    return np.linalg.solve(a, b)


def _factorisation(function):
    def run(*args, **kwargs):
        assert _linalg_errors[-1] == "raise", "CuPy would hide a failure."
        return function(*args, **kwargs)

    return _on_device(run)


empty = ndarray
zeros, isfinite, concatenate, stack, argsort, broadcast_to, ascontiguousarray = map(
    _on_device,
    (np.zeros, np.isfinite, np.concatenate, np.stack, np.argsort, np.broadcast_to, np.ascontiguousarray),
)  # fmt: skip
eye, tril, triu, where, greater, add, multiply, divide = map(
    _on_device, (np.eye, np.tril, np.triu, np.where, np.greater, np.add, np.multiply, np.divide)
)
linalg = types.SimpleNamespace(
    solve=_factorisation(_solve),
    **{name: _factorisation(getattr(np.linalg, name)) for name in "inv det slogdet cholesky qr eigh eigvalsh svd pinv".split()},
)  # fmt: skip


@contextlib.contextmanager
def errstate(*, linalg):
    """This one is cupyx's."""
    _linalg_errors.append(linalg)
    try:
        yield
    finally:
        _linalg_errors.pop()


def _place(address):
    assert type(address) is int
    for start, memory in list(_allocations.items()):
        if start <= address <= start + len(memory):
            return memory, address - start
    raise AssertionError("A kernel got an address that is not on the device.")


class RawModule:
    def __init__(self, *, path):
        self._kernel = kernels[pathlib.Path(path).read_text()]

    def get_function(self, name):
        assert name == "kernel"
        start = Simulator().load(self._kernel)

        def launch(grid, block, args):
            ((blocks,), (threads,)) = grid, block
            assert 1 <= blocks < 2**31 and 1 <= threads <= 1024 and type(args) is tuple
            traffic["launches"] += 1
            start(1, min(threads, 2), list(map(_place, args)))

        return launch


def ptx(kernel, capability):
    """Stands in for the compiler."""
    assert capability == (9, 0)
    text = f".entry kernel({kernel.dtypes}, {kernel.functions})\n{kernel.source}"
    kernels[text] = kernel
    return text


class _Device(contextlib.nullcontext):
    id, compute_capability = 0, "90"


cuda = types.SimpleNamespace(
    Device=_Device,
    memory=types.SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=types.SimpleNamespace(getDeviceCount=lambda: 1),
)

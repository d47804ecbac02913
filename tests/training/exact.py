"""Compares two trees bit for bit, and without the code that stores them."""

import struct

import numpy as np

import workbench as wb
from workbench.core.trees import flatten, paths


def _bits(leaf):
    if isinstance(leaf, wb.Const | wb.Param):
        return type(leaf), fingerprint(leaf.value)
    if isinstance(leaf, np.ndarray | np.generic):
        return type(leaf), leaf.dtype, leaf.shape, leaf.tobytes()
    if isinstance(leaf, float | complex):
        return type(leaf), struct.pack("dd", leaf.real, leaf.imag)
    return type(leaf), leaf


def fingerprint(tree):
    leaves, structure = flatten(tree, exact=True)
    return list(zip(paths(structure), map(_bits, leaves), strict=True))


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    assert fingerprint(found) == fingerprint(wanted)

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
    return type(leaf), struct.pack("d", leaf) if isinstance(leaf, float) else leaf


def fingerprint(tree):
    leaves, structure = flatten(tree, exact=True)
    return list(zip(paths(structure), map(_bits, leaves), strict=True))


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    assert fingerprint(found) == fingerprint(wanted)

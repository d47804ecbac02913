"""What a checkpoint holds, and what `load` makes of a `like` that differs."""

import collections
import dataclasses
import enum
import functools
import math

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import workbench as wb
from tests.training.exact import assert_same, fingerprint

Pair = collections.namedtuple("Pair", "first second")
Colour = enum.Enum("Colour", "RED GREEN")


@dataclasses.dataclass(frozen=True)
class Block:
    weight: np.ndarray
    activation: object = np.tanh


DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()
GRID = np.arange(24.0).reshape(2, 3, 4)
ODD_KEYS = [0, -1, 2.5, None, "0", "", "a.b", "it's", "\\", "']['", "é\n", "\ud800", (1,), (1, "a"), b"x", Colour.RED]  # fmt: skip

#: What is saved, and a `like` with other values.
ROUND_TRIPS = {
    "arrays": ([np.arange(3).astype(t) for t in DTYPES], [np.zeros(3, t) for t in DTYPES]),
    "scalars": ([np.dtype(t).type(1) for t in DTYPES], [np.dtype(t).type(0) for t in DTYPES]),
    "a bare array": (GRID, 0 * GRID),
    "a bare number": (0.1, 0.0),
    "three sorts of number": ([np.array(0.1), np.float64(0.1), 0.1], [0.0, np.array(0.0), np.float64(0)]),
    "floats": ([math.nan, -math.nan, math.inf, -math.inf, -0.0, 5e-324, 1 / 3], [0.0] * 7),
    "not finite": (np.array([np.nan, -np.inf, -0.0], np.float32), np.zeros(3, np.float32)),
    "complex": ([complex(-0.0, math.inf), complex(math.nan, 1 / 3), np.array(2j), (GRID * 1j).T[::2], np.ones((0, 2), "c8")], [0j, np.complex128(0), 0j, np.zeros((2, 3, 2), complex), np.ones((0, 2), "c8")]),
    "integers": ([2**53 + 1, -(10**40)], [0, 0]),
    "flags": ([True, np.True_, None], [False, False, None]),
    "text": (["naïve \"x\"\0", b"\xff", np.array([["a", "bc"]], "U9")], ["", b"", np.array([["", ""]])]),
    "empty": ([np.ones((0, 3)), [], (), {}], [np.ones((0, 3)), [], (), {}]),
    "nothing": ({}, {}),
    "strided": ([GRID[::-1, :, ::2], GRID.transpose(1, 0, 2)], [np.zeros((2, 3, 2)), np.zeros((3, 2, 4))]),
    "broadcast": (np.broadcast_to(np.arange(2.0), (3, 2)), np.zeros((3, 2))),
    "keys of a dict": ({k: np.full(1, i) for i, k in enumerate(ODD_KEYS)}, {k: np.zeros(1, int) for k in ODD_KEYS}),
    "order of a dict": ({"b": 1, "a": 2}, {"a": 0, "b": 0}),
    "a tuple for a list": ((1, [2]), [0, (0,)]),
    "named tuple": (Pair(1.0, GRID), Pair(0.0, 0 * GRID)),
    "dataclass": (Block(GRID), Block(0 * GRID)),
    "ordered dict": (collections.OrderedDict(a=1), collections.OrderedDict(a=0)),
    "deque": (collections.deque([1, 2], 5), collections.deque([0, 0], 5)),
    "enum": (Colour.GREEN, Colour.RED),
    "Const": ([wb.Const(3), wb.Const({"mask": GRID > 3})], [wb.Const(0), wb.Const({"mask": GRID < 0})]),
    "Param": (wb.Param(GRID), wb.Param(0 * GRID)),
    "random keys": ([wb.random.key(1), wb.random.split(wb.random.key(1))], [wb.random.key(0), wb.random.split(wb.random.key(0))]),
    "fixed things": ([np.dtype("f4"), slice(1, 2), np.float32, np.exp], [np.dtype("f4"), slice(1, 2), np.float32, np.exp]),
}  # fmt: skip


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_a_tree_comes_back_exactly(name, path):
    tree, like = ROUND_TRIPS[name]
    before = fingerprint(like)
    wb.save(path, tree)
    loaded = wb.load(path, like)
    assert_same(loaded, tree)
    assert fingerprint(like) == before
    for leaf in wb.tree_leaves(loaded):
        if isinstance(leaf, np.ndarray):
            assert leaf.flags.writeable and leaf.flags.aligned


def test_order_in_memory_is_kept_and_bytes_become_native(path):
    wb.save(path, [np.asfortranarray(GRID), GRID.astype(">f8")])
    fortran, swapped = wb.load(path, [GRID, GRID])
    assert_same([fortran, swapped], [GRID, GRID])
    assert fortran.flags.f_contiguous and swapped.flags.c_contiguous


def test_tied_arrays_are_stored_once_and_tied_again(path):
    w, param = np.arange(4.0), wb.Param(np.ones(2))
    wb.save(path, {"a": w, "b": [w, wb.Const(w)], "equal": w.copy(), "p": (param, param)})
    assert sorted(safetensors.numpy.load_file(path)) == ["['a']", "['equal']", "['p'][0].value"]
    z, params = np.zeros(4), (wb.Param(np.zeros(2)), wb.Param(np.zeros(2)))
    tree = wb.load(path, {"a": z, "b": [z + 0, wb.Const(z)], "equal": z, "p": params})
    assert tree["a"] is tree["b"][0] is tree["b"][1].value
    assert tree["p"][0] is tree["p"][1]
    assert not np.shares_memory(tree["a"], tree["equal"])


def test_the_loaded_arrays_are_the_callers_own(path):
    wb.save(path, GRID)
    first = wb.load(path, GRID)
    first += 1
    wb.save(path, 5 * GRID)
    assert_same([first, wb.load(path, GRID)], [GRID + 1, 5 * GRID])


def test_an_object_in_a_const_comes_from_like(path):
    wb.save(path, wb.Const(pd.DataFrame()))
    frame = pd.DataFrame({"x": [1]})
    assert wb.load(path, wb.Const(frame)).value is frame


def test_other_programs_can_read_the_arrays(path, line):
    wb.save(path, line)
    assert safetensors.numpy.load_file(path) == {"parameters['weight']": 3, "parameters['bias']": 0}


class Hoarder:
    def __init__(self):
        self.weight = np.ones(2)

    def __call__(self, x):
        return x * self.weight


def looped():
    tree = []
    tree.append(tree)
    return tree


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ({"rng": np.random.default_rng(0)}, r"tree\['rng'\] is a Generator.*\n(.*\n)*.*wb.random key"),
        ([np.ones(1, "M8[s]")], r"tree\[0\] is a ndarray of dtype datetime64"),
        ([np.array([None])], "dtype object"),
        ([np.ma.array([1.0], mask=True)], "MaskedArray"),
        ([pd.Series([1.0])], "is a Series"),
        ([{1, 2}], "is a set"),
        ([Hoarder()], "is a Hoarder"),
        ({object(): 1}, "key that is a object"),
        ({float("nan"): 1, float("nan"): 2}, "written alike"),
        (looped(), r"tree\[0\] holds itself"),
        (wb.nn.Dense(1, 1), "holds no arrays"),
    ],
)  # fmt: skip
def test_what_would_be_lost_is_refused(tree, words, path):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.save(path, tree)
    assert not list(path.parent.iterdir())


def test_a_traced_value_is_refused(path):
    with pytest.raises(wb.WorkbenchError, match=r"tree\[0\] is a traced value"):
        wb.grad(lambda x: wb.save(path, [x]))(1.0)


@pytest.mark.parametrize(
    ("tree", "like", "words"),
    [
        ({"w": np.ones((2, 3))}, {"w": np.ones((3, 2))}, r"like\['w'\]: it has float64\[2, 3\] there, but like has float64\[3, 2\]"),
        ([np.ones(2)], [np.ones(2, np.float32)], r"like\[0\].*float64\[2\].*float32\[2\]"),
        ([np.ones(1)], [1.0], r"like\[0\].*float64\[1\].*a float"),
        ([np.float32(1)], [np.float64(1)], "float32 there"),
        ([True], [1], "a bool there"),
        ([None], [np.ones(1)], "None there"),
        (["a"], [1.0], "a str there"),
        ([wb.random.key(0)], [np.uint64(0)], "key there"),
        ({"a": 1, "b": 2}, {"a": 1}, r"like\['b'\].*like has nothing"),
        ({"a": 1}, {"a": 1, "b": 2}, r"like\['b'\]: it has nothing"),
        ({0: 1}, {"0": 1}, r"like\[0\]"),
        ([1, 2], [1], r"like\[1\]"),
        ([1], {0: 1}, "a list there, but like has a dict"),
        ([[1]], [1], r"like\[0\]"),
        ([1], [[1]], r"like\[0\]"),
        (Pair(1, 2), (1, 2), "a Pair there"),
        (Pair(1, 2), collections.namedtuple("Other", "first second")(1, 2), "Pair there, but like has Other"),
        (Block(GRID), Block(GRID, np.sin), r"like\.activation: it has tanh there, but like has sin"),
        (functools.partial(np.round, decimals=1), functools.partial(np.round, decimals=2), "decimals"),
        (Colour.GREEN, enum.Enum("Colour", "RED").RED, "the member GREEN"),
    ],
)  # fmt: skip
def test_a_misfit_is_refused_with_its_path(tree, like, words, path):
    wb.save(path, tree)
    with pytest.raises(ValueError, match=words) as caught:
        wb.load(path, like)
    assert isinstance(caught.value, wb.WorkbenchError) and path.name in str(caught.value)


def test_without_strictness_functions_come_from_like_but_shapes_still_count(path):
    wb.save(path, Block(GRID))
    assert_same(wb.load(path, Block(0 * GRID, np.sin), strict=False), Block(GRID, np.sin))
    with pytest.raises(ValueError, match=r"like\.weight"):
        wb.load(path, Block(GRID[0]), strict=False)

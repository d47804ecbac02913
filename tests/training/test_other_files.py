"""`wb.load` with no `like`, on safetensors files from other programs."""

import json
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import workbench as wb
from tests.training.exact import assert_same


def write(path, header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def load_codes(path, dtype, codes):
    write(path, {"x": entry(dtype, list(codes.shape), 0, codes.nbytes)}, codes.tobytes())
    return wb.load(path)["x"]


def test_numpys_dtypes_come_back_exactly(path):
    tensors = {t: np.arange(3).astype(t) for t in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()}
    tensors |= {"one": np.array(2.0), "none": np.ones((0, 2)), "é/0.w": np.eye(2, 3)}
    safetensors.numpy.save_file(tensors, path, {"format": "pt"})
    loaded = wb.load(path)
    assert_same(dict(sorted(loaded.items())), dict(sorted(tensors.items())))
    assert all(x.flags.writeable and x.flags.aligned for x in loaded.values())
    assert_same(load_codes(path, "C64", np.complex64([1 + 2j])), np.complex64([1 + 2j]))
    write(path, "{}  ")
    assert wb.load(path) == {}


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("BF16", {0x3FC0: 1.5, 0xFF80: -np.inf, 1: 2.0**-133, 0x7FC0: np.nan}),
        ("F8_E4M3", {0x38: 1, 0xFE: -448, 1: 2.0**-9, 0x7F: np.nan}),
        ("F8_E4M3FNUZ", {0x40: 1, 0xFF: -240, 1: 2.0**-10, 0x80: np.nan}),
        ("F8_E5M2", {0x3C: 1, 0xFB: -57344, 1: 2.0**-16, 0x7C: np.inf}),
        ("F8_E5M2FNUZ", {0x40: 1, 0xFF: -57344, 1: 2.0**-17, 0x80: np.nan}),
        ("F8_E8M0", {127: 1, 254: 2.0**127, 0: 2.0**-127, 255: np.nan}),
    ],
)
def test_floats_that_numpy_lacks_become_float32(dtype, values, path):
    codes = np.array(list(values), "<u2" if dtype == "BF16" else "u1")
    want = np.float32(list(values.values()))
    for pick in (lambda x: x.reshape(2, 2), lambda x: x[:1].reshape(()), lambda x: x[:0]):
        np.testing.assert_array_equal(load_codes(path, dtype, pick(codes)), pick(want), strict=True)


@pytest.mark.peers
@pytest.mark.parametrize(
    "name", "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz".split()
)
def test_every_code_means_what_it_does_in_pytorch(name, path):
    import safetensors.torch
    import torch

    codes = torch.from_numpy(np.arange(2**16, dtype=np.uint16).view(np.uint8))
    safetensors.torch.save_file({"x": (x := codes.view(getattr(torch, name)))}, path)
    np.testing.assert_array_equal(wb.load(path)["x"], x.float().numpy(), strict=True)


@pytest.mark.parametrize("dtype", ["BF16", "U16"])
def test_memory_is_about_that_of_the_result(dtype, path):
    codes = (np.arange(3_000_001) % 30_000).astype("<u2")
    load_codes(path, dtype, codes)
    tracemalloc.start()
    loaded = wb.load(path)["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * loaded.nbytes
    assert np.array_equal(loaded.view(np.uint32) >> 16 if dtype == "BF16" else loaded, codes)


def test_a_file_cut_anywhere_is_refused(path):
    write(path, {"b": entry("BF16", [2], 4, 8), "a": entry("F32", [], 0, 4)}, bytes(8))
    assert list(wb.load(path)) == ["b", "a"]
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(wb.WorkbenchError, match="cut short"):
            wb.load(path)


FOUR = entry("U8", [4], 0, 4)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({"w": entry("F4", [8], 0, 4)}, "w in the dtype F4"),
        ({"w": entry("F32", [2], 0, 4)}, "offsets of w"),
        ({"w": FOUR, "x": FOUR}, "offsets of x"),
        ({"w": entry("U8", [2], 2, 4)}, "offsets of w"),
        ({"w": entry("U8", [2], 0, 2)}, "bytes after"),
        ({"w": entry("U8", [-2, -2], 0, 4)}, "w has the shape"),
        ({"w": entry("U8", [4.0], 0, 4)}, "w has the shape"),
        ({"w": entry("U8", [2**60], 0, 2**60)}, "before the end of w"),
        ({"w": {"dtype": "U8"}}, "header"),
        ({"w": 3}, "header"),
        ('{"w": ', "header"),
        (f'{{"w": {json.dumps(FOUR)}, "w": {json.dumps(FOUR)}}}', "header"),
        ("[]", "not in the safetensors format"),
    ],
)
def test_a_malformed_file_is_refused(header, words, path):
    write(path, header, bytes(4))
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.load(path)


def test_other_mistakes(path):
    with pytest.raises(wb.WorkbenchError, match="is a folder"):
        wb.load(path.parent)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(wb.WorkbenchError, match="git lfs pull"):
        wb.load(path)
    write(path, {"w": FOUR}, bytes(4))
    with pytest.raises(wb.WorkbenchError, match="with no like"):
        wb.load(path, {"w": np.zeros(4, np.uint8)})


def test_a_checkpoint_gives_its_arrays_once_they_are_checked(path):
    wb.save(path, {"z": np.array([1j]), "epoch": 3})
    assert_same(wb.load(path), {"['z']": np.array([1j])})
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pytest.raises(wb.WorkbenchError, match="checksum"):
        wb.load(path)

"""The file itself: written all or not at all, and read only if it is whole."""

import io
import json
import os
import pickle
import signal
import subprocess
import sys
import zlib

import numpy as np
import pytest
import safetensors.numpy

import workbench as wb
from tests.training.bowl import posix
from tests.training.exact import assert_same

TREE = {"first": np.arange(3.0), "second": np.arange(4.0), "epoch": 7}


def names(path):
    return sorted(os.listdir(path.parent))


def rewrite(path, change):
    """Edit a file as another writer of the format might, with a checksum that holds."""
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load(path.read_bytes())
    change(tensors, metadata)
    metadata["workbench.crc32"] = str(zlib.crc32(metadata["workbench.tree"].encode()))
    path.write_bytes(safetensors.numpy.save(tensors, metadata))


@pytest.mark.parametrize(
    "name", ["run", "run.npz", ".hidden", pytest.param("ü " + "n" * 240, marks=posix)]
)
def test_just_the_given_path_is_written(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wb.save(name, 1)
    wb.save(name, TREE)
    assert os.listdir() == [name]
    assert_same(wb.load(name, TREE), TREE)


@posix
def test_a_link_stays_a_link_and_a_private_file_private(path):
    wb.save(path, 1)
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    wb.save(link, 2)
    assert (link.is_symlink(), wb.load(path, 0), path.stat().st_mode & 0o777) == (True, 2, 0o600)


def test_bad_paths_are_named(path, line):
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        wb.save(path.parent / "absent" / "run", TREE)
    with pytest.raises(FileNotFoundError, match=r"no file .*run\.safetensors") as caught:
        wb.load(path, TREE)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(wb.WorkbenchError, match="is a folder"):
        wb.save(path.parent, TREE)
    with pytest.raises(wb.WorkbenchError, match="The path is a TrainState"):
        wb.save(line, path)
    assert names(path) == []


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_earlier_file_and_no_other(call, error, path, monkeypatch):
    def fail(*args):
        raise error

    wb.save(path, TREE)
    monkeypatch.setattr(os, call, fail)
    with pytest.raises(error):
        wb.save(path, 1)
    assert names(path) == [path.name]
    assert_same(wb.load(path, TREE), TREE)


KILLERS = {
    # The system kills a process whose file outgrows the limit, in the middle of the write.
    "SIGXFSZ": "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    "resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))",
    "SIGKILL": "os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)",
}


@posix
@pytest.mark.parametrize("killer", KILLERS)
def test_a_process_killed_during_save_leaves_the_earlier_file_whole(killer, path):
    wb.save(path, TREE)
    imports = "import os, resource, signal, sys, numpy as np, workbench as wb"
    program = f"{imports}\n{KILLERS[killer]}\nwb.save(sys.argv[1], np.ones(100_000))"
    child = subprocess.run([sys.executable, "-c", program, path], timeout=300)
    assert child.returncode == -getattr(signal, killer)
    (draft,) = path.parent.glob(".*.tmp")
    assert draft.stat().st_size >= 400_000
    assert_same(wb.load(path, TREE), TREE)


def test_a_file_cut_anywhere_is_refused(path):
    wb.save(path, TREE)
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        leaf = "second" if length >= len(content) - 32 else ""
        with pytest.raises(wb.WorkbenchError, match=f"cut short.*{leaf}"):
            wb.load(path, TREE)


def test_no_changed_byte_changes_what_is_loaded(path):
    wb.save(path, TREE)
    content = path.read_bytes()
    for place in range(len(content)):
        damaged = bytearray(content)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        with pytest.raises(wb.WorkbenchError) as caught:
            wb.load(path, TREE)
        if place >= len(content) - 32:
            assert "['second'] fails its checksum" in str(caught.value)
    path.write_bytes(content + b"\0")
    with pytest.raises(wb.WorkbenchError, match="damaged"):
        wb.load(path, TREE)


def test_a_missing_or_changed_tensor_is_named(path):
    wb.save(path, TREE)
    rewrite(path, lambda tensors, _: tensors.update({"['first']": TREE["first"].view(np.int64)}))
    with pytest.raises(ValueError, match=r"\['first'\] fails"):
        wb.load(path, TREE)
    rewrite(path, lambda tensors, _: tensors.pop("['first']"))
    with pytest.raises(ValueError, match=r"\['first'\] is missing"):
        wb.load(path, TREE)


def test_a_newer_file_is_refused(path):
    wb.save(path, TREE)
    rewrite(path, lambda _, metadata: metadata.update({"workbench.version": "2"}))
    with pytest.raises(ValueError, match=r"(?s)version 2, which is newer.*Upgrade"):
        wb.load(path, TREE)


def npz():
    np.savez(buffer := io.BytesIO(), **TREE)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        npz(),
        b"step,loss\n1,0.5\n",
        json.dumps({"first": [0, 1, 2]}).encode(),
        safetensors.numpy.save({"first": np.ones(3)}),
        safetensors.numpy.save({"first": np.ones(3)}, {"format": "pt"}),
    ],
    ids=["npz", "csv", "json", "safetensors", "safetensors with metadata"],
)
def test_a_foreign_file_is_refused(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="not a Workbench checkpoint"):
        wb.load(path, TREE)
    with pytest.raises(ValueError, match="was not replaced"):
        wb.save(path, TREE)
    assert path.read_bytes() == content


def test_a_pickle_is_not_run(path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("ran")),)

    path.write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(ValueError, match="not a Workbench checkpoint"):
        wb.load(path, TREE)
    assert names(path) == [path.name]

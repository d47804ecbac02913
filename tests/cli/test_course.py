"""Copying the course overwrites nothing, and leaves nothing half written."""

import errno
import os
from pathlib import Path

import pytest

from workbench.cli import course
from workbench.cli.errors import CommandError

ROOT = Path(__file__).parents[2]
NAMES = ["01_tour.ipynb", "02_b.ipynb", "03_c.ipynb", "04_d.ipynb", "05_e.ipynb"]


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.fixture
def source(tmp_path, monkeypatch):
    source = tmp_path / "package"
    (source / ".ipynb_checkpoints").mkdir(parents=True)
    for name in [*NAMES, ".~01_tour.ipynb", ".ipynb_checkpoints/01_tour.ipynb", "notes.txt"]:
        (source / name).write_text(name)
        (source / name).chmod(0o444)
    monkeypatch.setattr(course, "_PLACES", [source])
    return source


@pytest.fixture(params=["hard links", "none"])
def folder(request, source, tmp_path, monkeypatch):
    if request.param == "none":
        monkeypatch.setattr(os, "link", raising(OSError(errno.EPERM, "Operation not permitted")))
    (tmp_path / "mine").mkdir()
    return tmp_path / "mine"


def test_a_clone_finds_its_own_notebooks():
    assert course.notebooks() == sorted((ROOT / "notebooks").glob("[!.]*.ipynb"))
    assert course.notebooks()[0].name == course.TOUR


def test_just_the_notebooks_are_copied_and_can_be_edited(folder):
    new = folder / "a b" / "ü"
    assert course.copy_to(new) == (NAMES, [])
    assert {path.name: path.read_text() for path in new.iterdir()} == {n: n for n in NAMES}
    assert all(path.stat().st_mode & 0o200 for path in new.iterdir())
    assert course.copy_to(new) == ([], NAMES)


@pytest.mark.parametrize("came_meanwhile", [False, True])
def test_whatever_has_the_name_is_kept(folder, monkeypatch, came_meanwhile):
    edited, empty, link, directory = (folder / name for name in NAMES[:4])
    edited.write_text("my work")
    empty.touch()
    link.symlink_to(folder / "nowhere")
    directory.mkdir()
    if came_meanwhile:
        monkeypatch.setattr(os.path, "lexists", lambda path: False)
    assert course.copy_to(folder) == (NAMES[4:], NAMES[:4])
    assert (edited.read_text(), empty.read_text(), os.listdir(directory)) == ("my work", "", [])
    assert link.is_symlink() and sorted(os.listdir(folder)) == NAMES


@pytest.mark.parametrize("writes", range(4))
@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left"), CommandError),
        (KeyboardInterrupt, KeyboardInterrupt),
    ],
)
def test_a_failed_copy_leaves_whole_notebooks_alone(folder, monkeypatch, writes, fault, raised):
    outcomes = iter([lambda: None] * writes + [raising(fault)])

    def fsync(file):
        if (outcome := next(outcomes, None)) is not None:
            outcome()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(raised):
        course.copy_to(folder)
    left = sorted(os.listdir(folder))
    assert len(left) <= writes and [(folder / name).read_text() for name in left] == left
    assert course.copy_to(folder) == (NAMES[len(left) :], left)


def test_a_notebook_has_no_name_until_it_is_whole(source, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(len([*tmp_path.glob("new/*.ipynb")])))
    course.copy_to(tmp_path / "new")
    assert seen == [0, 1, 2, 3, 4]


def test_a_package_without_its_notebooks_says_so(source, tmp_path):
    (source / course.TOUR).unlink()
    with pytest.raises(CommandError, match="lacks its notebooks"):
        course.copy_to(tmp_path / "new")
    assert not (tmp_path / "new").exists()

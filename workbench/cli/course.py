"""Finds the course's notebooks, and copies them without overwriting anything."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from workbench.cli.errors import CommandError

TOUR = "01_tour.ipynb"
_HERE = Path(__file__).resolve().parent
#: Where tools/hatch_build.py puts them in a wheel, and where they lie in a clone.
_PLACES = (_HERE / "notebooks", _HERE.parents[1] / "notebooks")


def notebooks() -> list[Path]:
    for place in _PLACES:
        if (place / TOUR).is_file():
            return sorted(place.glob("[!.]*.ipynb"))
    raise CommandError("This copy of Workbench lacks its notebooks. Install it again.")


def _create(path: Path, content: bytes) -> None:
    """Write a new file. Raise if the name exists, even as a link. A failure leaves no file."""
    file = path.open("xb")
    try:
        with file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # Some file systems report a full disk only now.
    except BaseException:
        path.unlink()
        raise


def _create_atomically(path: Path, content: bytes) -> None:
    """Like `_create`, but the name appears only once the file is whole, even if we are killed."""
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        _create(draft, content)
        try:
            os.link(draft, path)  # A rename would overwrite a file that appeared meanwhile.
        except OSError:  # There are no hard links here. Any other cause makes this fail too.
            _create(path, content)
    finally:
        draft.unlink(missing_ok=True)


def _copy_if_absent(notebook: Path, folder: Path) -> bool:
    """Copy a notebook unless its name exists in `folder`. Return whether it was copied."""
    if os.path.lexists(folder / notebook.name):
        return False
    try:
        _create_atomically(folder / notebook.name, notebook.read_bytes())
    except FileExistsError:
        return False
    return True


def copy_to(folder: Path) -> tuple[list[str], list[str]]:
    """Give the names of the notebooks that were copied, and of those that were there already."""
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise CommandError(f"{folder} is not a folder. Name a folder, or a new one.")
    copied: list[str] = []
    kept: list[str] = []
    course = notebooks()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for notebook in course:
            (copied if _copy_if_absent(notebook, folder) else kept).append(notebook.name)
    except OSError as error:
        raise CommandError(
            f"Cannot write the course to {folder}: {error.strerror or error}. Name another folder."
        ) from error
    return copied, kept

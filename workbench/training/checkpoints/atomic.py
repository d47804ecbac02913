"""Replaces a file all at once, so that a crash leaves either the old one or the new."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from typing import Any, TypeAlias

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, WorkbenchError

Path: TypeAlias = str | os.PathLike[str]


class MissingFileError(WorkbenchError, FileNotFoundError):
    """A file or a folder does not exist."""


class UnwritableError(WorkbenchError, PermissionError):
    """A folder takes no new files."""


def as_path(path: Any, call: str) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentTypeError(
            f"The path is a {type(path).__name__}.", f"Name the file first, as in wb.{call}."
        )
    return os.path.expanduser(os.fsdecode(path))


def check_target(path: str) -> str:
    """The file that a write to `path` replaces. A symbolic link is followed, and so stays one."""
    target = os.path.realpath(path)
    if not os.path.basename(path) or (os.path.exists(target) and not os.path.isfile(target)):
        raise ArgumentValueError(
            f"{path!r} is a folder or a device, not a file.",
            "Name the file itself, such as 'run.safetensors'.",
        )
    if not os.path.isdir(folder := os.path.dirname(target)):
        raise MissingFileError(f"There is no folder {folder!r}.", "Make it first.")
    return target


def _temporary_path(target: str) -> str:
    folder, name = os.path.split(target)
    return os.path.join(folder, f".{name[:48]}.{secrets.token_hex(6)}.tmp")


def discard(path: str | None) -> None:
    if path is not None:
        with contextlib.suppress(OSError):
            os.remove(path)


def check_writable(path: str) -> None:
    """Try a write in the folder, since its permissions tell nothing of a read-only or full disk."""
    temporary = _temporary_path(check_target(path))
    try:
        with open(temporary, "xb") as file:
            file.write(b"\0")
    except OSError as error:
        raise UnwritableError(
            f"The folder {os.path.dirname(temporary)!r} cannot be written: {error.strerror}.",
            "Choose another folder.",
        ) from error
    finally:
        discard(temporary)


def _sync_folder(folder: str) -> None:
    """Make a rename survive a loss of power, on the systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_file(path: str, content: bytes) -> None:
    target = check_target(path)
    temporary = _temporary_path(target)
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(OSError):  # A private file stays private.
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        discard(temporary)
        if isinstance(error, OSError):
            error.add_note(f"Nothing was saved, and {path!r} is as it was.")
        raise
    _sync_folder(os.path.dirname(target))

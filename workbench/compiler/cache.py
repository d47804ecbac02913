"""Compiled code on disk, by name. A cache that cannot be read or written costs only time.

Numba's own cache goes by source file, which generated kernels do not have, and takes milliseconds
for each function that it loads.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import uuid
from pathlib import Path

_DIGEST_SIZE = hashlib.sha256().digest_size
#: With more files than this, the older half is deleted. A kernel takes a few kilobytes.
_MAX_FILES = 20_000


def folder() -> Path:
    if chosen := os.environ.get("WORKBENCH_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(os.path.expanduser(base or "~/.cache"), "workbench")


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def has(name: str) -> bool:
    return os.path.exists(folder() / name)


def read(name: str) -> bytes | None:
    """The code, unless the file is missing or damaged."""
    try:
        content = (folder() / name).read_bytes()
    except OSError:
        return None
    code = content[_DIGEST_SIZE:]
    return code if content[:_DIGEST_SIZE] == _checksum(name, code) else None


def write(name: str, code: bytes) -> None:
    """Write the file whole or not at all. `name` starts with ``kernel_``."""
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        _trim_once(folder())
        partial = folder() / f"{name}.{uuid.uuid4().hex}"
        partial.write_bytes(_checksum(name, code) + code)
        partial.replace(folder() / name)


@functools.cache
def _trim_once(directory: Path) -> None:
    files = [entry for entry in os.scandir(directory) if entry.name.startswith("kernel_")]
    if len(files) > _MAX_FILES:
        with contextlib.suppress(OSError):  # Another process may be doing the same.
            for entry in sorted(files, key=lambda entry: entry.stat().st_atime)[: len(files) // 2]:
                os.unlink(entry)

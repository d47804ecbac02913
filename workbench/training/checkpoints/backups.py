"""Earlier checkpoints, which are kept beside a file as ``<name>.earlier-<number>``."""

from __future__ import annotations

import contextlib
import os
import re
import shutil

from workbench.training.checkpoints import file

MOST_KEPT = 5


def _kept(target: str) -> dict[int, str]:
    """The paths of the files that are kept beside `target`, by their number, oldest first."""
    folder, name = os.path.split(target)
    pattern = re.compile(re.escape(name) + r"\.earlier-([1-9][0-9]*)")
    matches = filter(None, map(pattern.fullmatch, os.listdir(folder)))
    return dict(sorted((int(match[1]), os.path.join(folder, match[0])) for match in matches))


def next_path(target: str) -> str:
    return f"{target}.earlier-{max(_kept(target), default=0) + 1}"


def keep(target: str) -> str:
    """Give the file a second name, so that the next save does not destroy it, and return that."""
    path = next_path(target)
    try:
        os.link(target, path)
    except FileExistsError:
        raise
    except OSError:  # The file system has no hard links.
        try:
            shutil.copy2(target, path)
        except BaseException:
            discard(path)
            raise
    return path


def discard(path: str | None) -> None:
    if path is not None:
        with contextlib.suppress(OSError):
            os.remove(path)


def prune(target: str) -> list[str]:
    """Delete the oldest of the kept checkpoints beyond `MOST_KEPT`, and return their paths.

    The one with the most steps stays, so that many short trials cannot push out a long run.
    """
    steps = {}
    for path in _kept(target).values():
        with contextlib.suppress(OSError, file.CheckpointError):  # It is not ours to delete.
            steps[path] = file.summary(path).step or 0
    longest = max(reversed(steps), key=steps.__getitem__, default=None)
    surplus = [path for path in steps if path != longest][: 1 - MOST_KEPT]
    for path in surplus:
        discard(path)
    return surplus

"""``workbench lab``: copies the course, and runs JupyterLab in this process."""

from __future__ import annotations

import os
import sysconfig
import textwrap
from collections.abc import Container, Sequence
from importlib.util import find_spec
from pathlib import Path

from workbench.cli import course
from workbench.cli.errors import CommandError
from workbench.core.errors import install_hint

DEFAULT_FOLDER = "workbench-course"
_NEEDED = ("jupyterlab", "ipykernel", "ipywidgets", "anywidget", "matplotlib", "sklearn")


def split(arguments: Sequence[str], switches: Container[str]) -> tuple[str | None, list[str]]:
    """The folder, and JupyterLab's options. All but its `switches` take a value."""
    folders: list[str] = []
    options, words = [], iter(arguments)
    for word in words:
        if word == "--":
            folders += words
        elif not word.startswith("-"):
            folders.append(word)
        elif "=" in word or word.lstrip("-") in switches:
            options.append(word)
        elif (value := next(words, "--")).startswith("--"):
            raise CommandError(
                f"JupyterLab has no option {word} without a value. See: jupyter lab --help"
            )
        else:
            options.append(f"{word}={value}")
    if len(folders) > 1:
        raise CommandError(f"Name one folder, not {len(folders)}: {', '.join(folders)}.")
    return (folders[0] if folders else None), options


def _folder(given: str | None) -> Path:
    try:
        if given is None:
            given = "." if Path.cwd().name == DEFAULT_FOLDER else DEFAULT_FOLDER
        return Path(os.path.abspath(os.path.expanduser(given)))
    except FileNotFoundError:
        raise CommandError("The current folder is gone. Change to another.") from None


def _print_names(heading: str, names: list[str]) -> None:
    if names:
        print(heading)
        print(textwrap.indent(textwrap.fill(", ".join(names), 98), "  "), flush=True)


def _default_options(folder: Path, users: list[str]) -> list[str]:
    """Our options, except those that the user gave: Jupyter rejects a repeated option."""
    ours = {"kernel_spec_manager_class": ("ServerApp", "workbench.cli.kernels.ThisEnvironment")}
    if os.path.isfile(folder / course.TOUR):
        ours["default_url"] = ("LabApp", f"/lab/tree/{course.TOUR}")
    given = {option.partition("=")[0].rpartition(".")[2] for option in users}
    return [f"--{app}.{name}={value}" for name, (app, value) in ours.items() if name not in given]


def _put_scripts_on_path() -> None:
    """So that ``!workbench doctor`` works in a cell, though the environment was not activated."""
    scripts, path = sysconfig.get_path("scripts"), os.get_exec_path()
    if scripts not in path:
        os.environ["PATH"] = os.pathsep.join([scripts, *path])


def run(arguments: Sequence[str]) -> int:
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        raise CommandError(f"{missing[0]} is missing. {install_hint('lab')}")
    from jupyter_server.serverapp import flags
    from jupyterlab.labapp import LabApp

    switches = {"help-all", "version", *flags, *LabApp.flags}
    given, options = split(arguments, switches)
    folder = _folder(given)
    copied, kept = course.copy_to(folder)
    _print_names(f"Copied to {folder}:", copied)
    _print_names(f"Kept as they are in {folder}:", kept)
    _put_scripts_on_path()
    # Not in a subprocess, so that signals reach JupyterLab on every operating system.
    LabApp.launch_instance([str(folder), *_default_options(folder, options), *options])
    return 0

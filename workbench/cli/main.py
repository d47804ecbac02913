"""Reads the command line, and turns each outcome into an exit status."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from workbench.cli import checks, doctor, lab
from workbench.cli.errors import CommandError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="workbench",
        description="Differentiable programming in NumPy, for notebooks.",
        allow_abbrev=False,
    )
    version = checks.installed_version() or "(not installed)"
    parser.add_argument("--version", action="version", version=f"workbench {version}")
    commands = parser.add_subparsers(dest="command", title="commands")
    commands.add_parser(
        "lab",
        help="copy the course to a folder, and open it in JupyterLab",
        usage="workbench lab [folder] [JupyterLab's options]",
        description="Copy the course to a folder, overwriting nothing, and open its tour.",
        epilog="Other options go to JupyterLab, such as --no-browser, --port 8890, --allow-root.",
        allow_abbrev=False,
    ).add_argument("folder", nargs="?", help=f"made if need be (default: {lab.DEFAULT_FOLDER})")
    commands.add_parser(
        "doctor",
        help="report versions, BLAS, threads, the kernel cache and CUDA",
        description="Report versions, BLAS, threads, the processor, the kernel cache and CUDA, "
        "and check a compiled gradient. The exit status is 1 if a part is broken.",
        allow_abbrev=False,
    )
    return parser


def _run(arguments: list[str]) -> int:
    # Only JupyterLab knows which of its options take a value, so argparse cannot find the folder.
    if arguments[:1] == ["lab"] and not {"-h", "--help"} & set(arguments):
        return lab.run(arguments[1:])
    parser = _parser()
    if parser.parse_args(arguments).command == "doctor":
        return doctor.run()
    parser.print_help()
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except CommandError as error:
        print(f"workbench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `workbench doctor | head`. Python flushes again as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141

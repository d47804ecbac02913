"""``workbench doctor``: prints each check's findings, and continues if one of them fails."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import textwrap
from collections.abc import Callable

from workbench.cli import checks
from workbench.cli.checks import Finding, Findings
from workbench.core.errors import WorkbenchError

Check = Callable[[], Findings]

_TIMEOUT = 300  # seconds
_PREFIX = "finding: "


def _explained(error: Exception) -> str:
    if isinstance(error, WorkbenchError):  # without a line of source, which is not the user's
        return f"{error._what} {error._fix}"
    return f"{type(error).__name__}: {error}"


def _catching_errors(check: Check) -> Findings:
    try:
        yield from check()
    except Exception as error:
        yield Finding("check", " ".join(_explained(error).split()), True)


def report_to_parent(name: str) -> None:
    for finding in _catching_errors(getattr(checks, name)):
        print(f"\n{_PREFIX}{json.dumps(finding)}", flush=True)


def _in_subprocess(check: Check) -> Findings:
    """Run a check in a process of its own, since machine code and drivers can crash or hang."""
    program = (
        f"import sys; sys.path[:] = {sys.path!a}\n"
        f"from {__name__} import report_to_parent; report_to_parent({check.__name__!r})"
    )
    try:
        done = subprocess.run(
            [sys.executable, "-c", program],
            env=os.environ | {"WORKBENCH_QUIET": "1"},
            capture_output=True,
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        yield Finding("check", f"gave no answer in {_TIMEOUT} seconds", True)
        return
    for line in done.stdout.decode(errors="replace").splitlines():
        if line.startswith(_PREFIX):
            yield Finding(*json.loads(line.removeprefix(_PREFIX)))
    if status := done.returncode:
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        last_line = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
        yield Finding("check", " ".join([f"crashed ({cause}).", *last_line]), True)


def _line(finding: Finding) -> str:
    return textwrap.fill(
        f"FAULT: {finding.text}" if finding.is_fault else finding.text,
        100,
        initial_indent=f"  {finding.subject:<14}",
        subsequent_indent=" " * 16,
        break_long_words=False,
        break_on_hyphens=False,
    )


def run() -> int:
    sections: dict[str, Check] = {
        "Versions": checks.versions,
        "BLAS": checks.blas,
        "Threads": checks.threads,
        "Processor": checks.target,
        "Cache": checks.kernel_cache,
        "Compiler": lambda: _in_subprocess(checks.compiler),
        "CUDA": lambda: _in_subprocess(checks.cuda),
    }
    broken = []
    for title, check in sections.items():
        print(title, flush=True)
        for finding in _catching_errors(check):
            print(_line(finding), flush=True)
            if finding.is_fault and title not in broken:
                broken.append(title)
    print(f"\nFaults under: {', '.join(broken)}." if broken else "\nNo fault found.")
    return 1 if broken else 0

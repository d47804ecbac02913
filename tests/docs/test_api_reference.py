"""The API reference is that of the docstrings, and those leave nothing out."""

import inspect
import re
import subprocess
import sys

import pytest

import workbench as wb
from tools.api_reference import FOLDER, ROOT, gaps
from tools.public_names import Entry
from workbench.core.plugins import SHIPPED

EXAMPLE = "\n\nExamples\n--------\n>>> 1\n1"


def test_the_pages_are_current_and_no_docstring_has_a_gap():
    command = [sys.executable, ROOT / "tools" / "api_reference.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_index_has_every_public_name():
    listed = set(re.findall(r"^\| \[`(.*?)`\]", (FOLDER / "README.md").read_text("utf-8"), re.M))
    names = {f"wb.{name}" for name, each in SHIPPED.items() if ":" in each.target}
    for name in [*wb.__all__, "viz"]:
        thing = getattr(wb, name)
        inner = [f".{each}" for each in thing.__all__] if inspect.ismodule(thing) else [""]
        names |= {f"wb.{name}{each}" for each in inner}
    assert sorted(names - listed) == []


@pytest.mark.parametrize("page", sorted(FOLDER.glob("*.md")), ids=lambda page: page.name)
def test_a_page_shows_nothing_private(page):
    noise = r"workbench[._](?!numpy\b)\w+\.|0x[0-9a-f]{6}|<(function|object|class) |: Any\b|``\w"
    assert not re.findall(noise, re.sub(r"(?m)^```\w*$", "", page.read_text("utf-8")))


@pytest.mark.parametrize(
    ("entry", "found"),
    [
        (Entry("f", "function", "Adds." + EXAMPLE, ["x"]), []),
        (Entry("f", "function", "", ["x"]), ["f has no docstring."]),
        (Entry("f", "function", "Adds.", ["x"]), ["f has no example."]),
        (Entry("C", "class", "Holds.\n\nExamples\n--------\nNone."), ["C has no example."]),
        (Entry("C", "result", "Holds.", members=[Entry("C.m", "method", "")]), ["C.m has no docstring."]),
        (Entry("f", "function", "Adds.\n\nParameters\n----------\nx, y : int" + EXAMPLE, ["x=1"]), ["f explains y, which it does not take."]),
    ],
)  # fmt: skip
def test_gaps_are_found(entry, found):
    assert list(gaps(entry)) == found

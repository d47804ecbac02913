"""The README and the manual: their examples run, their links lead somewhere, and none is lost."""

import collections
import pathlib
import re
import urllib.parse

import pytest

from tools.api_reference import anchor

ROOT = pathlib.Path(__file__).parents[2]
README, DOCS = ROOT / "README.md", ROOT / "docs"
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
#: Blocks that are whole files, by page and first line, each with the test that runs it.
RUN_BY_A_TEST = {
    ("docs/extensions.md", "from dataclasses import dataclass"): "tests/extensions/test_plugins.py",
}


def name(page):
    return page.relative_to(ROOT).as_posix()


every_page = pytest.mark.parametrize("page", [README, *sorted(DOCS.rglob("*.md"))], ids=name)


def blocks_that_do_not_run(text):
    """The first line of each block that is Python, or might be, and is no doctest."""
    starts = [
        (language, code.lstrip().partition("\n")[0]) for language, code in FENCED.findall(text)
    ]
    pythons = ("", "py", "python", "python3", "pycon", "ipython")
    return [line for language, line in starts if language in pythons and line[:4] != ">>> "]


def links(text):
    prose = re.sub(r"`[^`]*`", "code", FENCED.sub("", text))
    found = re.findall(r'\]\(([^)\s]+)|\b(?:src|href)="([^"]+)"|^\[[^]]+\]: (\S+)', prose, re.M)
    return [link for link in map("".join, found) if not urllib.parse.urlsplit(link).scheme]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    counts = collections.Counter(anchor(re.sub(r"\]\(.*?\)", "", text)) for text in headings)
    return {f"{slug}-{i}" if i else slug for slug, count in counts.items() for i in range(count)}


def broken_links(page):
    broken, known = [], {}
    for link in links(page.read_text("utf-8")):
        path, _, fragment = urllib.parse.unquote(link).partition("#")
        target = page.parent / path if path else page
        if fragment and target.is_file() and target not in known:
            known[target] = anchors(target)
        if not target.exists() or (fragment and fragment not in known.get(target, ())):
            broken.append(link)
    return broken


def targets(page, text):
    """The files that `text` links to. A folder stands for its README, as on GitHub."""
    paths = ((page.parent / link.partition("#")[0]).resolve() for link in links(text))
    return {path / "README.md" if path.is_dir() else path for path in paths}


@every_page
def test_every_python_block_runs(page):
    text = page.read_text("utf-8")
    excused = [line for where, line in RUN_BY_A_TEST if where == name(page)]
    assert blocks_that_do_not_run(text) == excused, "Write it with >>>, or name its language."
    assert "doctest: +SKIP" not in text


def test_the_blocks_that_are_files_have_their_tests():
    for (page, _), test in RUN_BY_A_TEST.items():
        assert page in (ROOT / test).read_text("utf-8")


@every_page
def test_links_images_and_anchors_resolve(page):
    assert broken_links(page) == []


@every_page
def test_the_files_that_it_names_exist(page):
    text = FENCED.sub("", page.read_text("utf-8"))
    paths = re.findall(r"[` ]((?:\w+/)+[\w*]+\.(?:py|json))[` ]", text)
    assert [x for x in paths if not [*ROOT.glob(x), *(ROOT / "workbench").glob(x)]] == []


@every_page
def test_nothing_is_installed_by_the_projects_name(page):
    """It is not on PyPI. A requirement with a URL after the name is fine."""
    command = r"""(pip install|uv add) ["']?ad-workbench(?!(\[[\w,]*\])? ?@)"""
    assert not re.search(command, page.read_text("utf-8"))


def test_the_readme_lists_every_top_level_page():
    rows = [line for line in README.read_text("utf-8").splitlines() if line.startswith("|")]
    pages = {*DOCS.glob("*.md"), DOCS / "api" / "README.md"}
    assert sorted(map(name, pages - targets(README, "\n".join(rows)))) == []


def test_every_other_page_and_image_is_linked_to():
    pages = [README, *DOCS.rglob("*.md")]
    linked = {x for page in pages for x in targets(page, page.read_text("utf-8")) - {page}}
    assert sorted(map(name, {*DOCS.glob("*/*.md"), *DOCS.glob("images/*")} - linked)) == []


def test_the_checks_find_what_they_look_for(tmp_path):
    (tmp_path / "other.md").write_text("# A `b.c`, d_e\n## Twice\n## Twice\n```sh\n# Code\n```\n")
    good = ["other.md", "other.md#a-bc-d_e", "other.md#twice-1", "#here", "https://example.org/x"]
    bad = ["lost.md", "other.md#twice-2", "other.md#code", "#there"]
    page = tmp_path / "page.md"
    lines = ["# Here", "`x[0](y)`", *(f"[`a`]({link})" for link in good + bad), '<img src="a.png">']
    page.write_text("\n".join(lines))
    assert broken_links(page) == [*bad, "a.png"]

    text = "```python\na = 1\n>>> a\n```\n```pycon\n>>> b\n```\n```sh\nc\n```\n```\nd\n```\n"
    assert blocks_that_do_not_run(text) == ["a = 1", "d"]

"""Writes docs/api from the docstrings. With --check it writes nothing, and lists what is amiss."""

import argparse
import pathlib
import re
import sys
import textwrap

ROOT = pathlib.Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "extensions")]

from tools.public_names import read  # noqa: E402

FOLDER = ROOT / "docs" / "api"
NOTICE = "<!-- tools/api_reference.py writes this page from the docstrings. -->"
_TABLES = {"Parameters": "parameter", "Attributes": "attribute"}
_WIDTH = 100

_INDEX = """# API reference

Names are written as after `import workbench as wb`, and the examples also assume
`import numpy as np`. A name that ends in `_` works in place. A name without `wb.` is the class of
something that a call returns: its members are public, but you do not import it.

`workbench.numpy` has NumPy's own names: see the
[table of supported functions](../numpy.md#supported-functions).
`%load_ext workbench` adds the [magics](../views/magics.md)."""


def sections(doc):
    """The parts of a NumPy-style docstring, by heading. That of the first part is ""."""
    first, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", doc, flags=re.MULTILINE)
    parts = {"": first, **dict(zip(rest[::2], rest[1::2], strict=True))}
    return {heading: text.strip("\n") for heading, text in parts.items()}


def items(text):
    """Each "names : type" of a section, with the text that is indented under it."""
    for head, body in re.findall(r"^(\S.*)((?:\n .*)*)", text, re.MULTILINE):
        names, _, kind = head.partition(" : ")
        yield names.split(", "), kind, " ".join(body.split())


def anchor(heading):
    """The id that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def gaps(entry):
    """What the docstrings of an entry and its members lack."""
    parts = sections(entry.doc)
    if not parts[""]:
        yield f"{entry.name} has no docstring."
    elif entry.kind in ("function", "class") and ">>>" not in parts.get("Examples", ""):
        yield f"{entry.name} has no example."
    taken = {text.partition("=")[0] for text in entry.parameters or ()}
    explained = {name for names, _, _ in items(parts.get("Parameters", "")) for name in names}
    if not any(name.startswith("**") for name in taken):
        for name in sorted(explained - taken):
            yield f"{entry.name} explains {name}, which it does not take."
    for member in entry.members:
        yield from gaps(member)


class Reference:
    def __init__(self, areas):
        self._areas = areas
        #: The page and the anchor of every name.
        self._places = {}
        for area, entries in areas.items():
            seen = []
            for entry in (each for top in entries for each in (top, *top.members)):
                # Names that differ in case alone share an anchor, which GitHub then numbers.
                count = seen.count(slug := anchor(entry.name))
                self._places[entry.name] = area.page, slug + f"-{count}" * (count > 0)
                seen.append(slug)

    def pages(self):
        """The text of each file, by its name."""
        blocks = {"README": self._index()} | {area.page: self._page(area) for area in self._areas}
        return {f"{page}.md": "\n\n".join([NOTICE, *each]) + "\n" for page, each in blocks.items()}

    def _link(self, text, name, page):
        home, slug = self._places[name]
        return f"[`{text}`]({f'{home}.md' * (home != page)}#{slug})"

    def _prose(self, text, entry, area, page):
        """reStructuredText's inline marks as Markdown, with a link on each public name."""
        owner = entry.name if entry.members else entry.name.rpartition(".")[0]
        taken = {each.partition("=")[0].strip("*") for each in entry.parameters or ()}

        def marked(found):
            if code := found["code"]:
                return f"`{' '.join(code.split())}`"
            if not (word := found["word"]):
                return "\\" + found[0]
            names = [f"{owner}.{word}", f"{area.prefix}.{word}", f"wb.{word}", word]
            name = next((name for name in names if name in self._places), entry.name)
            return found[0] if word in taken or name == entry.name else self._link(word, name, page)

        return re.sub(r"``(?P<code>.+?)``|`(?P<word>[^`]+)`|[*<]", marked, text, flags=re.DOTALL)

    def _section(self, heading, text, entry, area):
        def prose(text):
            return self._prose(text, entry, area, area.page)

        if heading in _TABLES:
            rows = [
                [", ".join(f"`{name}`" for name in names), prose(kind), prose(meaning)]
                for names, kind, meaning in items(text)
            ]
            yield _table([_TABLES[heading], "type", "meaning"], rows)
        elif heading in ("Returns", "Raises"):
            for names, _, meaning in items(text):
                what = ", ".join(names)
                known = [x for x in (what, f"{area.prefix}.{what}") if x in self._places]
                what = self._link(what, known[0], area.page) if known else what
                yield f"**{heading}** {what}. {prose(meaning)}".strip()
        else:
            for paragraph in text.split("\n\n"):
                if paragraph.startswith(">>>"):
                    # A traceback has the private module of an error's class.
                    example = re.sub(r"(?m)^workbench\.[\w.]+\.(?=\w+Error)", "", paragraph)
                    yield f"```pycon\n{example}\n```"
                elif paragraph.startswith(" "):
                    yield f"```text\n{textwrap.dedent(paragraph)}\n```"
                else:
                    yield prose(paragraph).replace("::", ":")

    def _entry(self, entry, area, depth=2):
        yield f"{'#' * depth} `{entry.name}`"
        if entry.parameters is not None:
            yield f"```text\n{_signature(entry)}\n```"
        for heading, text in sections(entry.doc).items():
            yield from self._section(heading, text, entry, area)
        for base in entry.bases:
            yield f"It is a subclass of {self._link(base, base, area.page)}."
        for member in entry.members:
            yield from self._entry(member, area, depth + 1)

    def _page(self, area):
        yield f"# {area.title}"
        yield f"[All names](README.md) · [The manual on this topic](../{area.guide})"
        if area.page == "extend":
            yield "Unlike the rest of the interface, `wb.extend` may change between releases."
        entries = self._areas[area]
        yield " · ".join(self._link(x.name.rpartition(".")[2], x.name, area.page) for x in entries)
        for entry in entries:
            yield from self._entry(entry, area)

    def _index(self):
        yield _INDEX
        for area, entries in self._areas.items():
            yield f"## [{area.title}]({area.page}.md)"
            rows = [
                [self._link(x.name, x.name, None), self._prose(_summary(x), x, area, None)]
                for x in entries
            ]
            yield _table(["name", "summary"], rows)


def _summary(entry):
    return entry.doc.partition("\n")[0]


def _signature(entry):
    name = entry.name
    if entry.kind == "method":
        *_, owner, method = name.split(".")
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", owner).lower() + f".{method}"
        name = name.removesuffix(".__call__")
    # Lines break between parameters alone.
    text = " ".join(f"{each},".replace(" ", "\0") for each in entry.parameters).removesuffix(",")
    lines = textwrap.wrap(f"{name}({text})", _WIDTH, subsequent_indent="    ")
    return "\n".join(lines).replace("\0", " ")


def _table(head, rows):
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|" + "---|" * len(head), *lines])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_checks, areas = parser.parse_args().check, read()
    faults = [gap for entries in areas.values() for entry in entries for gap in gaps(entry)]
    pages = {FOLDER / name: text.encode() for name, text in Reference(areas).pages().items()}
    for path in sorted({*pages, *FOLDER.glob("*.md")}):
        if path.exists() and path.read_bytes() == pages.get(path):
            continue
        if only_checks:
            faults.append(f"{path.relative_to(ROOT)} is stale: run tools/api_reference.py.")
        elif path in pages:
            FOLDER.mkdir(exist_ok=True)
            path.write_bytes(pages[path])
        else:
            path.unlink()
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()

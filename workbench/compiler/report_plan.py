"""Finds the plan that a call would run, for a report, and leaves the jitted function as it was."""

from __future__ import annotations

import copy
from typing import NamedTuple

from workbench.ad.differentiation import AssumptionFailed, Care
from workbench.compiler import path_words
from workbench.compiler.jit import Jitted
from workbench.compiler.path_words import PathWords
from workbench.compiler.paths import NewPath, Path, Paths
from workbench.compiler.plan_cache import Entry
from workbench.compiler.signature import Arguments
from workbench.core.errors import UnsupportedError


class Found(NamedTuple):
    entry: Entry
    #: Why each trace was made, and whether the last was made for the report alone.
    reasons: list[str]
    is_new: bool
    #: The function's own paths for such arguments, if any, and that of the entry unless it is new.
    paths: Paths | None
    path: Path | None


def find_plan(jitted: Jitted, arguments: Arguments) -> Found:
    twin = copy.copy(jitted)
    traces = twin._plans = jitted._plans.quiet_copy()
    kept = None if arguments.is_traced else traces.find(arguments)
    entry, paths, path = kept, kept.paths if kept else None, None
    if kept and paths and not arguments.is_traced:
        try:
            entry, path = _on_its_path(twin, arguments, kept, paths)
        except AssumptionFailed:  # Only the careful plans can tell which path it is.
            key = arguments.key, Care.FULL
            kept = traces.entries.get(key)
            entry, paths = twin._planned(arguments, key, Care.FULL), kept.paths if kept else None
            if kept and paths:
                entry, path = _on_its_path(twin, arguments, kept, paths)
    elif not (kept or arguments.is_traced):
        entry = twin._compile(arguments)
    if entry is None or arguments.is_traced:
        raise UnsupportedError(
            "compiled was given a function or an argument that holds a traced value.",
            "Call it outside all transforms, on arrays.",
        )
    return Found(entry, traces.reasons, entry is not kept and path is None, paths, path)


def _on_its_path(
    twin: Jitted, arguments: Arguments, first: Entry, paths: Paths
) -> tuple[Entry | None, Path | None]:
    try:
        path = paths.find(arguments.values)
    except NewPath as new:  # It is traced into paths of the twin's own.
        plans = twin._plans
        plans.entries = {key: x for key, x in plans.entries.items() if x.paths is not paths}
        return twin._traced(arguments, first.key, first.care, new), None
    return path.entry, path


def listed_paths(found: Found) -> tuple[list[PathWords], PathWords | None, list[str]]:
    """The most frequent paths and the one that was found, that one again, and notes on the rest."""
    if not found.entry.answers:
        return [], None, []
    others = [path for path in found.paths.known if path is not found.path] if found.paths else []
    listed = path_words.most_frequent(others, path_words.MOST_PATHS - 1)
    listed = path_words.most_frequent([*listed, found.path] if found.path else listed)
    words = {x: path_words.path_words(path_words.heading(x), x.entry.answers) for x in listed}
    notes = list(path_words.notes(found.paths, listed)) if found.paths else []
    if found.path:
        return list(words.values()), words[found.path], notes
    new = path_words.path_words("A new path", found.entry.answers)
    return [*words.values(), new], new, notes

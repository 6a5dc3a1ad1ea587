"""Compares the files that a sandbox saw with the working tree's. It shares no code with FTL's own parser."""

import difflib
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

ENV_FILE = re.compile(r"^\.?env($|[._-])|[._-]env$")
SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*=[ \t]*
        (?: "(?P<double>(?:\\.|[^"\\])*)" | '(?P<single>[^']*)' | (?P<bare>.*?)(?:[ \t]*(?<=[ \t])\#.*)?[ \t\r]*$ )""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class Difference:
    """One thing that the sandbox saw differently."""

    path: str
    # `missing`, `setting` (a value in an env file), `layout` (the rest of such a file), or `text` (any other change).
    kind: str
    # The setting's name, or else the kind.
    subject: str
    # What the working tree has there, for a reader to judge.
    original: str = ""


def settings(data: bytes) -> dict[str, list[str]]:
    """Each name's values, in order, since a file may set a name twice."""
    found: dict[str, list[str]] = {}
    for match in SETTING.finditer(data.decode("utf-8-sig", errors="replace")):
        found.setdefault(match["name"], []).append(match["double"] or match["single"] or match["bare"] or "")
    return found


def without_values(data: bytes) -> bytes:
    """An env file's comments, layout and names."""

    def blank(match: re.Match[str]) -> str:
        start, end = match.span(match.lastgroup or 0)
        return match.string[match.start() : start] + match.string[end : match.end()]

    return SETTING.sub(blank, data.decode("utf-8-sig", errors="replace")).encode()


def changed_lines(outside: bytes, inside: bytes) -> str:
    """The lines that were changed or removed, and those that were added. Empty only if the two are equal."""
    before = outside.splitlines(keepends=True)
    after = inside.splitlines(keepends=True)
    lines = []
    for step, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if step != "equal":
            lines += before[start:end] or after[new_start:new_end]
    return b"".join(lines).decode(errors="replace")


def in_file(path: str, outside: bytes, inside: bytes | None) -> list[Difference]:
    if inside is None:
        return [Difference(path, "missing", "missing")]
    if inside == outside:
        return []
    if ENV_FILE.search(PurePosixPath(path).name):
        seen = settings(inside)
        changed = [
            Difference(path, "setting", name, values[-1])
            for name, values in settings(outside).items()
            if seen.get(name) != values
        ]
        if changed:
            lines = changed_lines(without_values(outside), without_values(inside))
            return [*changed, Difference(path, "layout", "layout", lines)] if lines else changed
    return [Difference(path, "text", "text", changed_lines(outside, inside))]


def between(outside: dict[str, bytes], inside: dict[str, bytes]) -> list[Difference]:
    return [found for path, data in sorted(outside.items()) for found in in_file(path, data, inside.get(path))]


def count_settings(files: dict[str, bytes]) -> int:
    return sum(len(settings(data)) for path, data in files.items() if ENV_FILE.search(PurePosixPath(path).name))

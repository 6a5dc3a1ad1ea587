"""Reads the labels that say which of the projects' settings, files and commits hold a secret."""

from pathlib import Path


def read(name: str) -> set[tuple[str, str, str]]:
    """The rows of a file in fixtures/projects. Its third column is a list, and each item becomes a row."""
    rows = set()
    for line in (Path(__file__).parents[2] / "fixtures/projects" / name).read_text().splitlines():
        if not line.startswith("#"):
            project, path, items = line.split("\t")
            rows.update({(project, path, item) for item in items.split()})
    return rows

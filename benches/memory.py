#!/usr/bin/env python3
"""Measures the peak memory of FTL, with all that it starts, on large files. Fails over the limit."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LIMIT_MEGABYTES = 200
LINE = "a line of a large file of data, of an ordinary length, that ends in a number:"
SWAP = "tr ab ba"
# How a checkout converts the tracked file.
CONVERSIONS = {
    "as stored": "true",
    "line endings": "git config core.autocrlf true",
    "a filter": f"git config filter.swap.clean '{SWAP}'; git config filter.swap.smudge '{SWAP}'; "
    "echo 'data filter=swap' > .gitattributes",
}


class Project:
    def __init__(self, folder: Path, ftl: Path) -> None:
        self.folder, self.ftl = folder / "project", ftl
        self.folder.mkdir()
        self.environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(folder),
            "FTL_SANDBOX": "bubblewrap",
            "FTL_MODELS": "off",
            "AWS_EC2_METADATA_DISABLED": "true",
            **{f"GIT_{who}_{what}": "dev" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
        }
        self.shell("git init -q; git commit -q --allow-empty -m start")

    def shell(self, script: str) -> None:
        subprocess.run(["sh", "-ec", script], cwd=self.folder, env=self.environment, check=True, capture_output=True)

    def commit(self, megabytes: int) -> None:
        # Git reads a file whole if it is as new as the index.
        self.shell(f"{text(megabytes)} > data; touch -d yesterday data; git add -A; git commit -qm data")

    def peak_megabytes(self, *arguments: str) -> int:
        quiet = subprocess.DEVNULL
        command = [str(self.ftl), *arguments]
        process = subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdin=quiet, stdout=quiet, stderr=quiet
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit(f"{' '.join(command)} failed")
        return usage.ru_maxrss >> 10


def text(megabytes: int) -> str:
    return f"seq 99999999 | sed 's/^/{LINE} /' | head -c {megabytes}m"


def tracked(project: Project, conversion: str, megabytes: int) -> int:
    project.shell(CONVERSIONS[conversion])
    project.commit(megabytes)
    return project.peak_megabytes("run", "--", "test", "-s", "data")


def review(project: Project, kind: str, megabytes: int) -> int:
    script = f"{text(megabytes)} > data"
    if kind == "edited":
        project.commit(megabytes)
        project.shell("git gc -q")
        script = "sed -i '0~50000s/a line/an edit/' data"
    project.peak_megabytes("run", "--name=t", "--", "sh", "-c", script)
    return project.peak_megabytes("review", "t")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ftl", type=Path, default=Path("target/release/ftl"), help="the program to measure")
    parser.add_argument("--tracked", type=int, default=500, metavar="MB", help="the size of the tracked file")
    parser.add_argument("--reviewed", type=int, default=60, metavar="MB", help="the size of the reviewed file")
    options = parser.parse_args()
    rows = [
        *((review, kind, options.reviewed) for kind in ("new", "edited")),
        *((tracked, conversion, options.tracked) for conversion in CONVERSIONS),
    ]
    highest = 0
    for measure, kind, megabytes in rows:
        with tempfile.TemporaryDirectory(prefix="ftl-memory-") as folder:
            peak = measure(Project(Path(folder), options.ftl.resolve()), kind, megabytes)
        print(f"{measure.__name__}, {megabytes} MB, {kind}: {peak} MB", flush=True)
        highest = max(highest, peak)
    return int(highest >= LIMIT_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())

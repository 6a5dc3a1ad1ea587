"""Runs a task in each project, and compares the files inside the sandbox with the working tree."""

import collections
import io
import os
import tarfile
from pathlib import Path

import differences
import labels
from differences import Difference
from scratch import Scratch, Stopped, copy_of, printable

NEW_FILE = "ftl-trial.md"
PLAIN_SETTINGS_LIMIT = 0.01
# The archive is compressed so that nothing on the way can recognise a secret in it and scrub it.
TASK = f"tar --create --hard-dereference --exclude=./.git . | gzip -1 && echo tried > {NEW_FILE}"


def unpack(archive: bytes) -> dict[str, bytes]:
    found = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            name = member.name.removeprefix("./")
            if member.issym():
                found[name] = os.fsencode(member.linkname)
            elif content := tar.extractfile(member):
                found[name] = content.read()
    return found


def run_task(scratch: Scratch, outside: dict[str, bytes]) -> list[Difference]:
    """Takes one task from start to apply. Returns what its sandbox saw differently from `outside`."""
    archive = scratch.ftl("run", "--no-review", "--name", "trial", "--", "sh", "-c", TASK).stdout
    scratch.ftl("approve", "trial")
    scratch.ftl("apply", "trial")
    if scratch.contents() != {**outside, NEW_FILE: b"tried\n"}:
        raise Stopped("after `ftl apply`, the task's new file is not the only change to the working tree")
    return differences.between(outside, unpack(archive))


class Tally:
    """Counts and prints the results of one way of setting the projects up."""

    def __init__(self, title: str, verbose: bool) -> None:
        self.title = title
        self.verbose = verbose
        self.secrets = labels.read("secrets.tsv")
        self.counts: collections.Counter[str] = collections.Counter()

    def try_project(self, project: str, scratch: Scratch) -> None:
        outside = scratch.contents()
        self.counts["projects"] += 1
        try:
            found = run_task(scratch, outside)
        except Stopped as error:
            self.counts["stopped"] += 1
            print(f"STOPPED\t{project}\t{self.title}\t{error}", flush=True)
            return
        self.counts["files"] += len(outside)
        self.counts["settings"] += differences.count_settings(outside)
        for difference in found:
            place = "*" if difference.kind == "setting" else difference.path
            is_secret = (project, place, difference.subject) in self.secrets
            label = "secret" if is_secret else "NEEDLESS"
            self.counts[f"{label} {difference.kind}"] += 1
            if self.verbose or not is_secret:
                columns = [label, project, self.title, difference.path, difference.subject, difference.original[:200]]
                print(*map(printable, columns), sep="\t", flush=True)

    def passed(self) -> bool:
        counts = self.counts
        if counts["stopped"] or counts["NEEDLESS missing"] or counts["NEEDLESS text"]:
            return False
        plain = counts["settings"] - counts["secret setting"]
        return counts["NEEDLESS setting"] / max(plain, 1) < PLAIN_SETTINGS_LIMIT


ROWS = {
    "projects": "Projects",
    "stopped": "Tasks that stopped",
    "files": "Files compared",
    "secret missing": "Files left out, with a secret",
    "NEEDLESS missing": "Files left out, with none",
    "secret text": "Files masked, with a secret",
    "NEEDLESS text": "Files changed, with none",
    "settings": "Settings compared",
    "secret setting": "Secret settings shadowed",
    "NEEDLESS setting": "Plain settings changed",
    "NEEDLESS layout": "Env files with other changes",
}


def run(ftl: Path, checkouts: list[Path], verbose: bool) -> bool:
    untouched = Tally("untouched", verbose)
    with_examples = Tally("with examples", verbose)
    for checkout in checkouts:
        with copy_of(checkout, ftl) as scratch:
            untouched.try_project(checkout.name, scratch)
        with copy_of(checkout, ftl) as scratch:
            if scratch.copy_examples():
                with_examples.try_project(checkout.name, scratch)
    print(f"\n{'':32}{untouched.title:>12}{with_examples.title:>16}")
    for name, title in ROWS.items():
        print(f"{title:32}{untouched.counts[name]:>12,}{with_examples.counts[name]:>16,}")
    return untouched.passed() and with_examples.passed()

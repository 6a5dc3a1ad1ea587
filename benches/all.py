#!/usr/bin/env python3
"""Builds repositories of several sizes, and prints FTL beside its baselines with each ratio and target.

Needs Linux, a release build, git, bubblewrap and rsync; for `docker`, the image of `ftl setup`; for
`proxy`, what proxy.py needs; for `codex`, `old_bubblewrap` and `fsmonitor`, the programs that
machines.py names. Exits 1 if a target is missed or a measure could not be taken.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import agent_setup
import background
import cluster
import machines
import tasks
import vm
from tasks import SMALL, CommandFailed, Project, Row

HERE = Path(__file__).parent
CHECKED_COMMITS = 300
FOR_EACH_SIZE = [background.detach, machines.codex, machines.old_bubblewrap, machines.fsmonitor, *tasks.FOR_EACH_SIZE]
ROWS = [*(measure.__name__ for measure in FOR_EACH_SIZE), "idle", "commands", "secrets", "agent_setup", "acp", "check", "proxy"]
# These rows need a cluster or a virtual machine, so they are measured only when they are named.
CHOICES = [*ROWS, "kubernetes", "vm"]


def amount(value: float, unit: str) -> str:
    return f"{value:,.{0 if value >= 20 else 1 if value >= 1 else 2}f} {unit}"


def report(project: Project, measure: Callable[[Project], Iterator[Row]]) -> bool:
    """Prints the measure's rows. Returns whether all were taken and met their targets."""
    is_met = True
    try:
        for row in measure(project):
            cells = [f"{project.files:,}", row.measure, amount(row.ftl, row.unit), row.baseline, "", "", ""]
            if row.against:
                cells[4:6] = amount(row.against, row.unit), f"{row.ftl / row.against:.2f}"
            if row.target:
                verdict = "**missed**" if row.is_missed else "met"
                cells[6] = f"{row.target}{'' if row.against else ' ' + row.unit}: {verdict}"
            print("|", " | ".join(cells), "|", flush=True)
            is_met &= not row.is_missed
    except CommandFailed as failure:
        print(f"| {project.files:,} | `{measure.__name__}`: **not run** | | | | | |", flush=True)
        print(failure, file=sys.stderr)
        return False
    return is_met


def script(name: str, *arguments: str) -> bool:
    print(f"\n{name}:\n", flush=True)
    return subprocess.run([sys.executable, HERE / name, *arguments], check=False).returncode == 0


def with_history(project: Project) -> str:
    for number in range(CHECKED_COMMITS):
        for file in project.text.sample(range(project.files), 3):
            project.write(file)
        project.run("git", "commit", "--quiet", "--all", f"--message=Change {number}")
    project.run("git", "repack", "-adq")
    return str(project.root)


def measure_all(options: argparse.Namespace, top: Path, ftl: Path) -> bool:
    def project(name: str, files: int) -> Project:
        return Project(top / name, files, ftl, options.rounds)

    results = []
    measures: list[Callable[[Project], Iterator[Row]]]
    measures = [measure for measure in FOR_EACH_SIZE if measure.__name__ in options.rows]

    def earlier(sized: Project) -> Iterator[Row]:
        return tasks.earlier(sized, str(options.earlier.resolve()))

    if options.earlier:
        measures.insert(0, earlier)
    print(f"Medians of up to {options.rounds} rounds, on {os.cpu_count()} cores.\n")
    print("| Files | Measure | FTL | Baseline | | Ratio | At most |\n|--:|---|--:|---|--:|--:|---|", flush=True)
    if "commands" in options.rows:
        results.append(report(project("commands", SMALL), tasks.commands))
    if "idle" in options.rows:
        results.append(report(project("idle", 10_000), background.idle))
    if "kubernetes" in options.rows:
        results.append(report(project("kubernetes", 10_000), cluster.kubernetes))
    if "vm" in options.rows:
        results.append(report(project("vm", SMALL), vm.vm))
    if "secrets" in options.rows:
        results.append(report(project("secrets", SMALL), tasks.many_secrets))
    if "agent_setup" in options.rows:
        results.append(report(project("agent_setup", 10_000), agent_setup.agent_setup))
    for files in sorted(set(options.sizes)) if measures else []:
        sized = project(str(files), files)
        sized.task()
        os.sync()
        results += [report(sized, measure) for measure in measures]
    if "check" in options.rows:
        repositories = options.check or [with_history(project("check", SMALL))]
        results.append(script("check.py", f"--ftl={ftl}", f"--commits={CHECKED_COMMITS}", *repositories))
    if "acp" in options.rows:
        results.append(script("acp.py", f"--ftl={ftl}"))
    if "proxy" in options.rows:
        results.append(script("proxy.py", f"--ftl={ftl}", f"--mitmdump={options.mitmdump}", "--rounds=3"))
    print(f"\nLoad average at the end: {os.getloadavg()[0]:.1f}")
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ftl", default=str(HERE.parent / "target/release/ftl"), help="a release build")
    parser.add_argument("--sizes", type=int, nargs="+", default=[SMALL, 10_000, tasks.LARGE], metavar="FILES")
    parser.add_argument("--rows", nargs="+", choices=CHOICES, default=ROWS, metavar="ROW", help=", ".join(CHOICES))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--check", nargs="+", metavar="REPOSITORY", help="for `check`, in place of a generated one")
    parser.add_argument("--earlier", type=Path, metavar="FTL", help="an earlier build, to compare warm runs with")
    parser.add_argument("--mitmdump", default="mitmdump")
    options = parser.parse_args()
    if min(options.sizes) < 2 or options.rounds < 1:
        parser.error("a size is 2 or more, and the rounds 1 or more")
    ftl = shutil.which(options.ftl) or parser.error(f"cannot find {options.ftl}; run `cargo build --release`")

    top = Path(tempfile.mkdtemp(prefix="ftl-bench-")).resolve()
    try:
        sys.exit(not measure_all(options, top, Path(ftl).resolve()))
    except CommandFailed as failure:
        sys.exit(str(failure))
    finally:
        # An overlay's work folder has no permissions.
        subprocess.run(["find", top, "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "700", "{}", ";"], check=False)
        shutil.rmtree(top)


if __name__ == "__main__":
    main()

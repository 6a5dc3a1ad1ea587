"""Runs `ftl check --secrets-only` over each project's latest commits, and counts those that it would stop."""

import json
from pathlib import Path

import labels
from scratch import Scratch, Stopped, copy_of, printable

NEEDLESS_LIMIT = 0.01


def latest(scratch: Scratch, count: int) -> str:
    """The range that starts `count` first parents back, or at the first commit.

    It is shorter where the checkout lacks an older file, as one from a mirror with a size limit may.
    """
    chain = scratch.git("rev-list", "--first-parent", f"--max-count={count + 1}", "HEAD").split()
    commits = f"{chain[-1]}..HEAD"
    objects = scratch.git("rev-list", "--objects", "--missing=print", commits).splitlines()
    return latest(scratch, count // 2) if any(line.startswith("?") for line in objects) else commits


def run(ftl: Path, checkouts: list[Path], count: int) -> bool:
    credentials = labels.read("commits.tsv")
    checked = 0
    failures = 0
    held: set[tuple[str, str]] = set()
    needless: set[tuple[str, str]] = set()
    for checkout in checkouts:
        project = checkout.name
        with copy_of(checkout, ftl) as scratch:
            # A developer has these files, and FTL searches the commits for their values.
            scratch.copy_examples()
            try:
                done = scratch.ftl("check", "--secrets-only", "--format=json", latest(scratch, count), allow=(0, 1))
                if not done.stdout:
                    raise Stopped(f"`ftl check` gave no report: {printable(done.stderr.decode(errors='replace'))}")
                report = json.loads(done.stdout)
            except (Stopped, json.JSONDecodeError) as error:
                failures += 1
                print(f"STOPPED\t{project}\t{error}", flush=True)
                continue
        checked += report["commits"]
        for item in report["withheld"] + report["findings"]:
            if item.get("level") == "warn":
                continue
            commit = item["commit"][:10]
            path = item.get("path") or ""
            held.add((project, commit))
            if (project, path, commit) not in credentials:
                needless.add((project, commit))
                columns = ["NEEDLESS", project, commit, path, str(item.get("line", "")), item["rule"]]
                print(*map(printable, columns), sep="\t", flush=True)
    if not checked:
        print("No commit was checked.")
        return False
    print(f"\n{checked:,} commits of {len(checkouts) - failures} projects")
    print(f"Held or blocked: {len(held)} ({len(held) / checked:.2%})")
    print(f"Needlessly:      {len(needless)} ({len(needless) / checked:.2%})")
    return not failures and len(needless) / checked < NEEDLESS_LIMIT

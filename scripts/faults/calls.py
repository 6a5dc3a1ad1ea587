"""Checks that need to see, or to step between, FTL's system calls.

flushes: what an apply flushes to the disk, and in which order.
run: an ordinary run flushes nothing.
saves: the user saves every file just before each rename of an apply.
"""

import argparse
import tempfile
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

import tracer
from scenarios import SCENARIOS, World

BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}
FLUSH, JOURNAL = "fsync", "project/.git/refs/ftl/undo"


def perform(world: World, name: str, before_call: Callable[[str], None]) -> tracer.Trace:
    arguments = [world.program, *BY_NAME[name].arguments]
    return tracer.run(arguments, world.project, world.environment, world.folder, None, before_call)


def calls_of(world: World, name: str) -> list[str]:
    calls: list[str] = []
    trace = perform(world, name, calls.append)
    assert trace.code == 0, trace.output
    return calls


def places(calls: list[str], pattern: str) -> list[int]:
    found = [place for place, call in enumerate(calls) if fnmatchcase(call, pattern)]
    assert found, f"no call is like {pattern}:\n" + "\n".join(calls)
    return found


def check_flushes(world: World) -> None:
    world.reset(BY_NAME["apply"])
    # Only the journal will have this version.
    edited = world.project / "app.py"
    edited.write_text("mine\n" + edited.read_text())
    mine = world.call("git", "hash-object", "app.py").strip()
    calls = calls_of(world, "apply")

    opened, closed = places(calls, f"rename* {JOURNAL}/*")
    before, during = calls[:opened], calls[opened:closed]
    entry = world.call("git", "for-each-ref", "--format=%(parent)", "refs/ftl/undo").split()
    for name in (mine, *entry):
        places(before, f"{FLUSH} project/.git/objects/{name[:2]}/{name[2:]}")
        places(before, f"{FLUSH} project/.git/objects/{name[:2]}")
    places(before, f"{FLUSH} {JOURNAL}/*.lock")
    places(before, f"{FLUSH} home/.ftl/unsettled")
    assert not [call for call in before if fnmatchcase(call, "rename* project/[!.]*")], before

    renames = places(during, "rename* project/[!.]*") + places(during, "rename* project/.git/.ftl-apply-*")
    ahead, afterwards = during[: min(renames)], during[max(renames) :]
    places(ahead, f"{FLUSH} {JOURNAL}")
    places(ahead, f"{FLUSH} project/app.py")
    # app.py, tool, new/file and swap/in
    assert len(places(ahead, f"{FLUSH} project/.git/.ftl-apply-*/*")) == 4, ahead
    for folder in ("project", "project/new", "project/swap"):
        places(afterwards, f"{FLUSH} {folder}")


def check_run(world: World) -> None:
    world.reset(BY_NAME["run"])
    flushes = [call for call in calls_of(world, "run") if call.split()[0] in tracer.FLUSHING]
    assert not flushes, flushes


def save_before_rename(world: World, number: int, replaces: bool) -> bool:
    """Returns whether the apply has that many renames."""
    world.reset(BY_NAME["apply"])
    renames, saved = 0, {}

    def before_call(call: str) -> None:
        nonlocal renames
        if not fnmatchcase(call, "rename* project/*") or "/refs/" in call or "/objects/" in call:
            return
        renames += 1
        for path in (world.project / name for name in ("app.py", "old", "tool", "new/file")):
            if renames == number and path.parent.exists():
                saved[path] = (path.read_text() if path.exists() else "") + "mine\n"
                if replaces:
                    path.unlink(missing_ok=True)
                path.write_text(saved[path])

    trace = perform(world, "apply", before_call)
    world.ftl("list")
    for path, text in saved.items():
        assert path.exists() and path.read_text() == text, f"{path.name} lost a save at {number}: {trace.output}"
    # No save touches this one, so it shows whether the rest was applied.
    assert (world.project / "swap").is_dir() == (trace.code == 0), trace.output
    return bool(saved)


def check_saves(world: World) -> None:
    for replaces in (False, True):
        number = 1
        while save_before_rename(world, number, replaces):
            number += 1
        assert number > 6, "the renames were not seen"


def main() -> None:
    checks = {"flushes": check_flushes, "run": check_run, "saves": check_saves}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ftl", type=Path, help="the program to try")
    parser.add_argument("check", choices=checks)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ftl-calls-") as scratch:
        world = World(Path(scratch).resolve() / "world", options.ftl.resolve(), docker=False)
        try:
            checks[options.check](world)
        finally:
            world.remove()


if __name__ == "__main__":
    main()

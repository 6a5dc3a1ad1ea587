"""What is run, and what has to hold after it has been killed or has met a full disk."""

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import engine
from tracer import Trace

# The agent edits, adds, deletes and changes a mode, and puts a folder where a file was.
AGENT = "echo theirs >> app.py; mkdir new; echo x > new/file; rm old swap; mkdir swap; echo y > swap/in; chmod +x tool"
CHANGED = ["app.py", "new/file", "old", "swap", "swap/in", "tool"]
FINISHED = "finished: 42"
RUN = ["run", "--name", "t", "--", "sh", "-ec", f"{AGENT}; echo finished: $((6 * 7))"]
FOLLOW_UP = ["run", "--continue", "t", "--", "sh", "-ec", "echo z > more; echo finished: $((6 * 7))"]
SHELL = "/bin/sh"
# A task in the background, with a follow-up and another task queued behind it.
QUEUE = f"""
ftl run -d --name t -- sh -ec '{AGENT}; echo finished: $((6 * 7)); sleep 0.3'
ftl run -d {shlex.join(FOLLOW_UP[1:])}
ftl run -d --after t --name u -- cp more copy
ftl wait t u
"""
STOP = f"""
trap 'ftl stop t' EXIT
ftl run -d --name t -- sh -ec '{AGENT}; touch /tmp/done; sleep 15'
ftl exec t -- sh -c 'until [ -e /tmp/done ]; do sleep 0.01; done; echo finished: $((6 * 7))'
ftl diff t
"""
# The user has staged, unstaged, untracked and ignored work.
PROJECT = """
git init --quiet --initial-branch=main
seq 20 > app.py; seq 30 40 > old; seq 50 60 > swap; seq 70 80 > tool; echo a > staged; echo a > edited
echo ignored > .gitignore
git add --all; git commit --quiet --message=start
echo b >> staged; git add staged; echo b >> edited; echo c > untracked; echo d > ignored
"""

State = tuple[dict[str, tuple[int, bytes]], str]


def remove_folder(folder: Path) -> None:
    if subprocess.run(["rm", "-rf", folder], check=False, stderr=subprocess.DEVNULL).returncode != 0:
        # An overlay's work folder has no permissions.
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=True)
        subprocess.run(["rm", "-rf", folder], check=True)


class World:
    """A repository and a home, which can be put back as they were."""

    def __init__(self, folder: Path, ftl: Path, docker: bool) -> None:
        self.folder, self.program, self.docker = folder, str(ftl), docker
        self.project = folder / "project"
        self.ftl_home = folder / "home/.ftl"
        # The volumes that each scenario's prepared copy needs.
        self.prepared: dict[str, set[str]] = {}
        self.environment = {
            "PATH": f"{ftl.parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TEMPLATE_DIR": "",
            "GIT_EDITOR": "sed -i s/theirs/by-hand/",
            "FTL_SANDBOX": "docker" if docker else "bubblewrap",
            "AWS_EC2_METADATA_DISABLED": "true",
            **{f"GIT_{who}_{what}": "dev" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
            "DOCKER_HOST": engine.HOST if docker else f"unix://{folder}/no-engine.sock",
        }

    def call(self, *arguments: str) -> str:
        ran = subprocess.run(
            arguments, check=False, cwd=self.project, env=self.environment, input="", capture_output=True, text=True
        )
        assert ran.returncode == 0, f"{arguments} exited with {ran.returncode}:\n{ran.stdout}{ran.stderr}"
        return ran.stdout

    def ftl(self, *arguments: str) -> str:
        return self.call(self.program, *arguments)

    def tasks(self) -> dict[str, Any]:
        return {task["task"]: task for task in json.loads(self.ftl("list", "--json"))}

    def in_engine(self, kind: engine.Kind, only_running: bool = False) -> set[str]:
        return engine.owned(kind, self.ftl_home, only_running) if self.docker else set()

    def state(self) -> State:
        """The user's files, with the index and what HEAD holds."""
        files = {}
        for folder, folders, names in os.walk(self.project):
            folders[:] = [name for name in folders if name != ".git"]
            for path in (Path(folder, name) for name in names):
                files[str(path.relative_to(self.project))] = (path.stat().st_mode, path.read_bytes())
        return files, self.call("git", "ls-files", "--stage") + self.call("git", "log", "--format=%T")

    def remove(self, kept_volumes: Collection[str] = ()) -> None:
        engine.remove("containers", self.in_engine("containers"))
        engine.remove("volumes", self.in_engine("volumes").difference(kept_volumes))
        remove_folder(self.folder)

    def reset(self, scenario: "Scenario") -> None:
        """Puts back a copy of the prepared world, unless a volume that it needs has gone."""
        copy = self.folder.with_name(f"{self.folder.name}-prepared-{scenario.name}")
        volumes = self.prepared.get(scenario.name)
        if volumes is not None and volumes <= self.in_engine("volumes"):
            self.remove(volumes)
            subprocess.run(["cp", "-a", copy, self.folder], check=True)
            return
        self.remove()
        remove_folder(copy)
        self.project.mkdir(parents=True)
        self.ftl_home.mkdir(mode=0o700, parents=True)
        # FTL's copy of /etc is larger than all the rest, so the worlds share one.
        shared = self.folder.with_name("etc")
        shared.mkdir(exist_ok=True)
        (self.ftl_home / "etc").symlink_to(shared)
        self.call("sh", "-ec", PROJECT)
        scenario.prepare(self)
        self.call("chmod", "-R", "u+rwX", str(self.ftl_home))
        self.call("cp", "-a", str(self.folder), str(copy))
        self.prepared[scenario.name] = self.in_engine("volumes")

    def check_repository(self) -> None:
        locks = [*(self.project / ".git").rglob("*.lock")]
        assert not locks, f"stale locks: {locks}"
        self.call("git", "fsck", "--strict", "--no-dangling")

    def check_nothing_is_left(self) -> None:
        self.ftl("gc")
        patterns = ["project/.git/.ftl-*", "home/.ftl/unsettled/*", "home/.ftl/tasks/*.discarded"]
        left = [path for pattern in patterns for path in self.folder.glob(pattern)]
        left += self.project.glob(".git/objects/ftl-*/info/alternates")
        assert not left, f"left behind: {left}"
        assert not self.in_engine("containers"), "a container is left"


@dataclass(frozen=True)
class Aftermath:
    world: World
    trace: Trace
    arguments: list[str]
    before: State
    # As a run with no fault leaves it.
    after: State


@dataclass(frozen=True)
class Scenario:
    name: str
    prepare: Callable[[World], object]
    arguments: list[str]
    check: Callable[[Aftermath], None]


def paths(task: Any) -> list[str]:
    return sorted(change["path"] for change in task["changes"])


def check_run(it: Aftermath) -> None:
    world = it.world
    task = world.tasks().get("t")
    assert world.state() == it.before, "the user's files changed"
    if task:
        assert task["state"] in ("pending", "empty"), task
        assert set(paths(task)) <= set(CHANGED), task
    if FINISHED in it.trace.output or it.trace.code == 0:
        assert task and paths(task) == CHANGED, f"the agent's work is lost: {task}"
    else:
        again = json.loads(world.ftl("run", "--json", "--", "sh", "-ec", f"cat edited untracked; {AGENT}"))
        assert paths(again) == CHANGED, again


def check_follow_up(it: Aftermath) -> None:
    world = it.world
    task = world.tasks()["t"]
    assert world.state() == it.before, "the user's files changed"
    assert task["state"] == "pending", task
    assert set(CHANGED) <= set(paths(task)) <= {*CHANGED, "more"}, f"the first turn's work is lost: {task}"
    if FINISHED in it.trace.output or it.trace.code == 0:
        assert "more" in paths(task), f"the follow-up's work is lost: {task}"


def check_queue(it: Aftermath) -> None:
    world = it.world
    tasks = world.tasks()
    assert world.state() == it.before, "the user's files changed"
    assert all(task["state"] in ("pending", "empty") for task in tasks.values()), tasks
    if "t" not in tasks:
        assert it.trace.code != 0, "it claimed success"
        return
    found, turns = paths(tasks["t"]), world.ftl("transcript", "t").count(FINISHED)
    assert set(found) <= {*CHANGED, "more"}, tasks
    if turns == 2 or it.trace.code == 0:
        assert found == sorted([*CHANGED, "more"]), f"a turn's work is lost: {tasks}"
    elif turns == 1:
        assert set(CHANGED) <= set(found) or "more" in found, f"a turn's work is lost: {tasks}"
    if "u" in tasks:
        assert paths(tasks["u"]) == ["copy"] or not paths(tasks["u"]) and it.trace.code != 0, tasks
    world.ftl(*FOLLOW_UP)


def check_stop(it: Aftermath) -> None:
    task = it.world.tasks().get("t")
    assert it.world.state() == it.before, "the user's files changed"
    assert not task or task["state"] in ("pending", "empty") and set(paths(task)) <= set(CHANGED), task
    if FINISHED in it.trace.output:
        assert task and paths(task) == CHANGED, f"the agent's work is lost: {task}"


def check_revision(mark: str) -> Callable[[Aftermath], None]:
    """`mark` is a line that the task's app.py has once the command is done."""

    def check(it: Aftermath) -> None:
        world = it.world
        task = world.tasks()["t"]
        assert world.state() == it.before, "the user's files changed"
        assert task["state"] == "pending" and paths(task) == CHANGED, f"the agent's work is lost: {task}"
        recorded = world.call("git", "show", f"{task['commit']}:app.py")
        assert mark in recorded or it.trace.code != 0, "it claimed success"
        in_workspace = world.ftl("run", "--continue", "t", "--", "cat", "app.py")
        assert in_workspace == recorded, "the record and the workspace differ"
        assert paths(world.tasks()["t"]) == CHANGED, "a follow-up changed the patch"
        world.ftl(*it.arguments)
        world.ftl("approve", "t")
        world.ftl("apply", "t")
        assert mark in (world.project / "app.py").read_text(), "a second try went wrong"

    return check


def move_on(world: World) -> None:
    world.ftl(*RUN)
    world.call("sh", "-ec", "sed -i 1imine app.py; git commit --quiet --message=mine app.py")


def check_rm(it: Aftermath) -> None:
    world = it.world
    assert world.state() == it.before, "the user's files changed"
    if "t" in world.tasks():
        assert it.trace.code != 0, "it claimed success"
        assert "+theirs" in world.ftl("diff", "t"), "the task stays, and its patch is lost"
        world.ftl(*it.arguments)
    assert not world.call("git", "for-each-ref", "refs/ftl"), "a ref is left"
    assert not [*world.ftl_home.glob("projects/*/notes/*/*")], "its transcript is left"


def check_reject(it: Aftermath) -> None:
    world = it.world
    task = world.tasks()["t"]
    assert task["state"] == "rejected" or task["state"] == "pending" and it.trace.code != 0, task
    assert world.state() == it.before, "the user's files changed"
    world.ftl(*it.arguments)
    assert "+theirs" in world.ftl("diff", "t"), "the patch is lost"


def check_approve(it: Aftermath) -> None:
    world = it.world
    state = world.tasks()["t"]["state"]
    has_branch = bool(world.call("git", "branch", "--list", "ftl/t"))
    assert state == "pending" and it.trace.code != 0 or state == "approved" and has_branch, (state, has_branch)
    assert world.state() == it.before, "the user's files changed"
    if state == "pending":
        world.ftl(*it.arguments)
    world.ftl("apply", "t")
    assert (world.project / "swap/in").exists()


def check_change(before: str, after: str, back: list[str]) -> Callable[[Aftermath], None]:
    """`before` and `after` are the task's states, and `back` is the command that reverses it."""

    def check(it: Aftermath) -> None:
        world = it.world
        found = (world.tasks()["t"]["state"], world.state())
        if found != (after, it.after):
            assert found == (before, it.before), f"neither whole nor undone: {found}"
            assert it.trace.code != 0, "it claimed success"
            world.ftl(*it.arguments)
            assert world.state() == it.after, "a second try went wrong"
        world.ftl(*back)
        assert world.state() == it.before, "it cannot be taken back"

    return check


def check_clean(it: Aftermath) -> None:
    world = it.world
    assert world.state() == it.before, "the user's files changed"
    snapshots = {snapshot["commit"] for snapshot in json.loads(world.ftl("snapshots", "--json"))}
    assert snapshots == {task["snapshot"] for task in world.tasks().values()}, "a task and its snapshot have parted"
    world.ftl(*it.arguments)
    assert [*world.tasks()] == ["t"]
    world.ftl("approve", "t", "--allow", "blob")
    world.ftl("apply", "t")
    assert (world.project / "blob").read_bytes() == b"\0"


def after(*commands: list[str]) -> Callable[[World], object]:
    return lambda world: [world.ftl(*command) for command in commands]


APPROVE, APPLY, COMMIT, UNDO = ["approve", "t"], ["apply", "t"], ["apply", "t", "--commit"], ["undo"]
COMMITTING_RUN = ["run", "--name", "t", "--", "sh", "-ec", f"{AGENT}; git commit -qm Edit app.py"]
KEEPS_A_BINARY = ["--", "sh", "-c", r"printf '\0' > blob; echo x > text"]
SCENARIOS = [
    Scenario("run", after(), RUN, check_run),
    Scenario("follow-up", after(RUN), FOLLOW_UP, check_follow_up),
    Scenario("queue", after(), [SHELL, "-ec", QUEUE], check_queue),
    Scenario("stop", after(), [SHELL, "-ec", STOP], check_stop),
    Scenario("edit", after(RUN), ["edit", "t", "app.py"], check_revision("by-hand\n")),
    Scenario("sync", move_on, ["sync", "t"], check_revision("mine\n")),
    Scenario("rm", after(RUN), ["rm", "t", "--yes"], check_rm),
    Scenario("keep-commits", after(COMMITTING_RUN), [*APPROVE, "--keep-commits"], check_approve),
    Scenario("reject", after(RUN), ["reject", "t"], check_reject),
    Scenario("approve", after(RUN), APPROVE, check_approve),
    Scenario("apply", after(RUN, APPROVE), APPLY, check_change("approved", "applied", UNDO)),
    Scenario("commit", after(RUN, APPROVE), COMMIT, check_change("approved", "applied", UNDO)),
    Scenario("undo", after(RUN, APPROVE, COMMIT), UNDO, check_change("applied", "approved", COMMIT)),
    Scenario(
        "restore",
        after(RUN, APPROVE, APPLY),
        ["snapshots", "restore", "t", "--yes"],
        check_change("applied", "applied", UNDO),
    ),
    Scenario(
        "clean",
        after(["run", "--name", "t", *KEEPS_A_BINARY], ["run", "--name", "u", *KEEPS_A_BINARY], ["reject", "u"]),
        ["snapshots", "clean", "--all", "--yes"],
        check_clean,
    ),
]

# Steps that mean the same however many others there are, and in whatever order threads take them.
SAVE, JOURNAL = "rename* */refs/ftl/tasks/t", "rename* */refs/ftl/undo/*"
PUBLISH = "link* */.git/objects/??/*"
LOCK, HALFWAY = "open* */refs/ftl/tasks/t.lock", "rename* project/app.py"
LANDMARKS: dict[str, list[tuple[str, ...]]] = {
    "run": [("rename* */layers/base-*",), ("rename* */sandbox.json",), (SAVE,), (SAVE, PUBLISH)],
    "follow-up": [(SAVE,), (SAVE, SAVE)],
    "queue": [(SAVE, "write* */transcript.v1.jsonl"), (SAVE, PUBLISH), ("rename* */refs/ftl/tasks/u",)],
    "stop": [(SAVE, PUBLISH), (SAVE, SAVE)],
    "edit": [("rename* */revised.v1.json",), (SAVE,), (SAVE, "execve */bwrap")],
    "sync": [("rename* */revised.v1.json",), (SAVE,), (SAVE, "execve */bwrap")],
    "rm": [("rename* *.discarded",), (LOCK,)],
    "keep-commits": [("execve */bwrap",), ("rename* */refs/heads/ftl/t",)],
    "reject": [(SAVE,), ("rename* *.discarded",)],
    "approve": [(PUBLISH,), ("rename* */refs/heads/ftl/t",), (SAVE,)],
    "apply": [(JOURNAL,), (HALFWAY,), (LOCK,)],
    "commit": [("rename* */.git/index",), ("rename* */refs/heads/main",), (HALFWAY,), (SAVE, JOURNAL)],
    "undo": [("rename* */refs/heads/main",), (HALFWAY,), (SAVE,)],
    "restore": [(HALFWAY,), (HALFWAY, JOURNAL)],
    "clean": [("rename* *.discarded",), ("open* */refs/ftl/tasks/u.lock",)],
}

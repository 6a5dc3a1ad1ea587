"""What `all.py` measures of tasks in the background: how soon `-d` returns, and what idle tasks cost."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

from tasks import EDIT, MB, Project, Row

IDLE_TASKS = 50
# A sandbox is sampled less often once it has been idle for a few seconds.
SETTLE_SECONDS = 10
IDLE_SECONDS = 30


def detach(project: Project) -> Iterator[Row]:
    def detached() -> float:
        name, elapsed, _ = project.start(project.ftl, "run", "-d", "--", "sh", "-c", EDIT)
        project.run(project.ftl, "wait", name.strip())
        return elapsed

    started, task = project.medians(detached, project.task)
    yield Row("`-d` returns", started, "a warm run", task, 1)


def family(process: Path) -> Iterator[Path]:
    yield process
    for listed in process.glob("task/*/children"):
        for child in listed.read_text().split():
            yield from family(Path("/proc", child))


def own_processes(project: Project) -> list[list[Path]]:
    """For each task: its supervisor, bubblewrap and the guest, without the task's own command."""
    tasks = []
    for process in Path("/proc").glob("[0-9]*"):
        # A process may end, or belong to another user.
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == project.root and (process / "comm").read_text() == "ftl\n":
                tasks.append([one for one in family(process) if (one / "comm").read_text() != "sleep\n"])
    return tasks


def private_megabytes(process: Path) -> float:
    lines = (line.split() for line in (process / "smaps_rollup").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0] in ("Private_Clean:", "Private_Dirty:")) * 1024 / MB


def processor_seconds(tasks: list[list[Path]]) -> float:
    threads = (thread for task in tasks for process in task for thread in process.glob("task/*/schedstat"))
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def idle(project: Project) -> Iterator[Row]:
    try:
        for _ in range(IDLE_TASKS):
            project.run(project.ftl, "run", "-d", "--", "sleep", "600")
        time.sleep(SETTLE_SECONDS)
        tasks = own_processes(project)
        assert len(tasks) == IDLE_TASKS, f"found {len(tasks)} supervisors"
        before = processor_seconds(tasks)
        time.sleep(IDLE_SECONDS)
        share = (processor_seconds(tasks) - before) / IDLE_SECONDS * 100
        memory = max(sum(map(private_megabytes, task)) for task in tasks)
    finally:
        for task in json.loads(project.run(project.ftl, "list", "--json")):
            if task["state"] == "running":
                project.run(project.ftl, "stop", task["task"])
    yield Row(f"Private memory of the largest of {IDLE_TASKS} idle tasks", memory, target=15, unit="MB")
    yield Row(f"Processor time of {IDLE_TASKS} idle tasks", share, target=2, unit="% of a core")

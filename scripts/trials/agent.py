"""Has Claude Code edit each planned project after `ftl init`, and compares its tests inside and outside."""

import contextlib
import json
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scratch import Scratch, Stopped, copy_of, printable

MODEL_SERVER = Path(__file__).parents[2] / "tests/e2e/support/model_server.py"
MODEL_KEY = "made-up-for-the-scripted-model"
MOST_RESULTS_SHOWN = 8


@dataclass(frozen=True)
class Plan:
    """How to try one project. docs/projects.md describes the fields."""

    task: str
    summary: str
    prepare: str = "true"
    environment: dict[str, str] = field(default_factory=dict)
    settings: dict[str, object] = field(default_factory=dict)


@contextlib.contextmanager
def scripted_model() -> Iterator[str]:
    """Yields the server's address."""
    command = [sys.executable, str(MODEL_SERVER), "--no-retry", "--key", MODEL_KEY]
    with subprocess.Popen(command, env={}, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def test_result(done: subprocess.CompletedProcess[bytes], plan: Plan) -> tuple[str, list[str]]:
    """Whether the tests passed, and the parts of their output that count them."""
    output = (done.stdout + done.stderr).decode(errors="replace")
    summary = sorted(re.findall(plan.summary, output, re.MULTILINE))
    return "passed" if done.returncode == 0 else "failed", summary


def initialise(scratch: Scratch, plan: Plan) -> str:
    """Runs `ftl init` and makes the plan's corrections. Returns the test command."""
    for line in scratch.ftl("init", "--yes").stderr.decode(errors="replace").splitlines():
        print(f"  init       {printable(line)}")
    proposed = json.loads((scratch.tree / ".ftlconfig").read_text())
    print(f"  proposed   {json.dumps(proposed)}")
    if plan.settings:
        print(f"  corrected  {json.dumps(plan.settings)}")
    settings = {**proposed, **plan.settings, "tester": "", "reviewer": ""}
    (scratch.tree / ".ftlconfig").write_text(json.dumps(settings))
    scratch.ftl("trust", "--yes")
    if not settings.get("test"):
        raise Stopped("`ftl init` proposed no test command, and the plan has none")
    return str(settings["test"])


def try_project(scratch: Scratch, plan: Plan) -> None:
    scratch.copy_examples()
    scratch.call("sh", "-ec", plan.prepare)
    test = initialise(scratch, plan)

    task = json.loads(scratch.ftl("code", "--json", "--name", "edit", plan.task).stdout)
    print(f"  edited     {json.dumps([change['path'] for change in task['changes']])}")
    if not task["changes"]:
        raise Stopped("the agent changed nothing")
    verdicts = [run["result"] for run in task["tests"] if run["kind"] == "project"]
    scratch.ftl("approve", "edit")
    scratch.ftl("apply", "edit")

    # A task reports only its tests' verdict, so the counts come from a second sandbox.
    sandboxed = scratch.ftl("run", "--no-review", "--no-tests", "--", "sh", "-c", test, allow=(0, 3))
    inside = test_result(sandboxed, plan)
    outside = test_result(scratch.call("sh", "-c", test, allow=None), plan)
    for place, (verdict, summary) in (("inside", inside), ("outside", outside)):
        shown = f"{len(summary)} results" if len(summary) > MOST_RESULTS_SHOWN else "; ".join(summary)
        print(f"  {place:10} {verdict}: {printable(shown)}")
    if not outside[1]:
        raise Stopped("the plan's `summary` matches nothing in the tests' output on the host")
    if inside != outside or verdicts != [outside[0]]:
        ending = printable((sandboxed.stdout[-600:] + sandboxed.stderr[-600:]).decode(errors="replace"))
        raise Stopped(f"the results differ. The task's own test run gave {verdicts}. The output inside ends: {ending}")


def run(ftl: Path, checkouts: list[Path], plans_file: Path, claude: Path) -> bool:
    plans = {name: Plan(**fields) for name, fields in tomllib.loads(plans_file.read_text()).items()}
    planned = [checkout for checkout in checkouts if checkout.name in plans]
    agreed = 0
    for checkout in planned:
        print(checkout.name, flush=True)
        plan = plans[checkout.name]
        with scripted_model() as model, copy_of(checkout, ftl) as scratch:
            scratch.environment.update(plan.environment)
            scratch.environment.update(
                PATH=f"{claude.parent}:{scratch.environment['PATH']}",
                ANTHROPIC_API_KEY=MODEL_KEY,
                ANTHROPIC_BASE_URL=model,
                # `ftl init` allows registries. The model server forwards nothing, so the trial stays on loopback.
                HTTPS_PROXY=model,
                HTTP_PROXY=model,
                NO_PROXY="127.0.0.1,localhost",
            )
            try:
                try_project(scratch, plan)
                agreed += 1
            except Stopped as error:
                print(f"  STOPPED    {error}")
    print(f"\n{agreed} of {len(planned)} projects give the same test results inside and outside")
    return bool(planned) and agreed == len(planned)

"""Kills or signals FTL, or fills its disk, at the steps of each command and at random moments.

Afterwards it checks the repository, the user's files, the task and what is left running.
"""

import argparse
import atexit
import functools
import os
import random
import resource
import signal
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tracer
from scenarios import (
    LANDMARKS,
    SCENARIOS,
    SHELL,
    Aftermath,
    State,
    World,
    remove_folder,
)
from tracer import Fault, Trace

BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}
CATCHABLE = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGALRM]
WORLDS: dict[Path, World] = {}
BETWEEN_REPORTS = 500


@dataclass(frozen=True)
class Place:
    scratch: Path
    ftl: Path
    docker: bool

    def world(self, name: str) -> World:
        """Each scenario has a world of its own in each process, so that its volumes can stay."""
        folder = self.scratch / f"{os.getpid()}-{name}"
        if folder not in WORLDS:
            WORLDS[folder] = World(folder, self.ftl, self.docker)
        return WORLDS[folder]

    def warm_up(self) -> None:
        """Makes what the worlds share, so that a command has the same steps each time."""
        world = self.world("warm-up")
        world.reset(BY_NAME["approve"])
        world.remove()

    def remove(self) -> None:
        for folder in self.scratch.glob("*-*"):
            World(folder, self.ftl, self.docker).remove()
        remove_folder(self.scratch)


@dataclass(frozen=True)
class Rehearsal:
    """A scenario's run with no fault."""

    name: str
    trace: Trace
    before: State
    after: State


def perform(world: World, name: str, fault: Fault | None) -> Trace:
    arguments = BY_NAME[name].arguments
    if arguments[0] != SHELL:
        arguments = [world.program, *arguments]
    return tracer.run(arguments, world.project, world.environment, world.folder, fault)


def rehearse(place: Place, name: str) -> Rehearsal:
    world = place.world(name)
    world.reset(BY_NAME[name])
    before, trace = world.state(), perform(world, name, None)
    assert trace.code == 0 and trace.steps, trace
    return Rehearsal(name, trace, before, world.state())


def attempt(place: Place, case: tuple[Rehearsal, Fault]) -> tuple[bool, str | None]:
    """Whether the fault struck before the command had ended, and what is wrong afterwards."""
    rehearsal, fault = case
    world = place.world(rehearsal.name)
    trace = Trace()
    scenario = BY_NAME[rehearsal.name]
    try:
        world.reset(scenario)
        trace = perform(world, scenario.name, fault)
        assert trace.has_struck or not fault.landmark, "no step is like that landmark"
        assert "panicked" not in trace.output, "it panicked"
        deadline = time.monotonic() + tracer.PATIENCE_SECONDS
        while world.in_engine("containers", only_running=True):
            assert time.monotonic() < deadline, "a container is still running"
            time.sleep(0.1)
        world.check_repository()
        scenario.check(Aftermath(world, trace, scenario.arguments, rehearsal.before, rehearsal.after))
        world.check_nothing_is_left()
        return trace.code != 0, None
    except (AssertionError, LookupError, OSError, ValueError) as error:
        steps = trace.steps[: (fault.step or len(trace.steps)) + 1][-3:]
        return True, f"{scenario.name}, {fault}, at {steps}: {error!r}\n{trace.output}"


def at_steps(rehearsal: Rehearsal, only_landmarks: bool) -> list[Fault]:
    """A kill at each step, and a full disk at each that needs room."""
    if only_landmarks:
        marks = LANDMARKS[rehearsal.name]
        return [fault for mark in marks for fault in (Fault("kill", landmark=mark), Fault("full", landmark=mark))]
    calls = [step.split()[0] for step in rehearsal.trace.steps]
    return [
        *(Fault("kill", step) for step in range(len(calls))),
        *(Fault("full", step) for step, call in enumerate(calls) if call in tracer.GROWING),
    ]


def at_random(rehearsal: Rehearsal, chance: random.Random) -> Fault:
    """A kill or another signal, at a moment of the command or just before one of its steps."""
    seconds = chance.uniform(0, rehearsal.trace.seconds)
    step = chance.randrange(len(rehearsal.trace.steps))
    number = chance.choice(CATCHABLE)
    return chance.choice(
        [
            Fault("kill", seconds=seconds),
            Fault("kill-one", seconds=seconds),
            Fault("kill-one", step),
            Fault("signal", seconds=seconds, number=number),
            Fault("signal", step, number=number),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ftl", type=Path, help="the program to try")
    parser.add_argument("--only", action="append", choices=BY_NAME, help="a command to try; the default is all")
    parser.add_argument("--landmarks", action="store_true", help="only a few named steps of each command")
    parser.add_argument("--faults", type=int, help="how many in all: a sample of the steps, or all and random ones")
    parser.add_argument("--seed", type=int, default=1, help="decides the sample and the random faults")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--docker", action="store_true", help="use Docker instead of bubblewrap")
    options = parser.parse_args()

    # SIGQUIT would leave a core file among the user's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    scratch = Path(tempfile.mkdtemp(prefix="ftl-faults-")).resolve()
    place, chance = Place(scratch, options.ftl.resolve(), options.docker), random.Random(options.seed)
    atexit.register(place.remove)
    place.warm_up()
    with ProcessPoolExecutor(options.jobs) as pool:
        rehearsals = [*pool.map(functools.partial(rehearse, place), options.only or BY_NAME)]
        cases = [(rehearsal, fault) for rehearsal in rehearsals for fault in at_steps(rehearsal, options.landmarks)]
        count = len(cases) if options.faults is None else options.faults
        # Even a small sample has both kinds.
        cases = chance.sample(cases, len(cases) if count >= len(cases) else count // 2)
        while len(cases) < count:
            rehearsal = chance.choice(rehearsals)
            cases.append((rehearsal, at_random(rehearsal, chance)))
        started = time.monotonic()
        stopped = failures = 0
        results = pool.map(functools.partial(attempt, place), cases)
        for number, (has_stopped, problem) in enumerate(results, 1):
            stopped += has_stopped
            if problem:
                failures += 1
                print(f"FAILED {problem}", flush=True)
            if number % BETWEEN_REPORTS == 0:
                print(f"{number} of {len(cases)} done, {failures} failed", flush=True)
    print("Steps:", ", ".join(f"{rehearsal.name} {len(rehearsal.trace.steps)}" for rehearsal in rehearsals))
    print(f"{(time.monotonic() - started) / max(len(cases), 1):.2f} s for each fault, with {options.jobs} jobs")
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{(used.ru_utime + used.ru_stime) / max(len(cases), 1):.2f} s of CPU for each, besides a Docker engine's")
    print(f"{len(cases)} faults, {stopped} of which stopped the command; {failures} failed")
    return int(failures > 0 or stopped == 0)


if __name__ == "__main__":
    sys.exit(main())

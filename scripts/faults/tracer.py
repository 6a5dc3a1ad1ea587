"""Runs a command, and makes one of its steps go wrong.

A step is a system call that starts a program or changes a file below one folder, in any thread
of the command or of a program that it starts. A seccomp filter hands each such call to this
process before it happens, so the command needs no hooks and no step can be missed. Calls
that follow one another in one of FTL's drafts, which nothing else ever reads, are one step.
"""

import contextlib
import ctypes
import errno
import os
import re
import select
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

PATIENCE_SECONDS = 120
DRAFT = re.compile(r"/(ftl-incoming-|\.ftl-apply-|layers/draft)")

ALLOW, NOTIFY, CONTINUE, MASKED_EQUAL = 0x7FFF0000, 0x7FC00000, 1, 7
PR_SET_CHILD_SUBREAPER = 36
OWN_PROCESSES = os.readlink("/proc/self/ns/pid")

# For each call, which arguments hold the folder's descriptor and the path that it makes.
GROWING: dict[str, tuple[int | None, int | None]] = {
    "open": (None, 0),
    "openat": (0, 1),
    "mkdir": (None, 0),
    "mkdirat": (0, 1),
    "mknodat": (0, 1),
    "link": (None, 1),
    "linkat": (2, 3),
    "symlink": (None, 1),
    "symlinkat": (1, 2),
    "rename": (None, 1),
    "renameat": (2, 3),
    "renameat2": (2, 3),
    "write": (0, None),
    "writev": (0, None),
    "pwrite64": (0, None),
    "copy_file_range": (2, None),
}
SHRINKING: dict[str, tuple[int | None, int | None]] = {
    "unlink": (None, 0),
    "unlinkat": (0, 1),
    "rmdir": (None, 0),
    "ftruncate": (0, None),
}
# These are shown to a watcher, and are not steps.
FLUSHING: dict[str, tuple[int | None, int | None]] = dict.fromkeys(("fsync", "fdatasync", "syncfs"), (0, None))
# Where the flags of an `open` are: only one that creates is a step.
FLAGS = {"open": 1, "openat": 2}


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


class Request(ctypes.Structure):
    _fields_ = (
        ("id", ctypes.c_uint64),
        ("thread", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("number", ctypes.c_int),
        ("architecture", ctypes.c_uint32),
        ("instruction", ctypes.c_uint64),
        ("arguments", ctypes.c_uint64 * 6),
    )


class Response(ctypes.Structure):
    _fields_ = (
        ("id", ctypes.c_uint64),
        ("value", ctypes.c_int64),
        ("error", ctypes.c_int32),
        ("flags", ctypes.c_uint32),
    )


SECCOMP = ctypes.CDLL("libseccomp.so.2")
SECCOMP.seccomp_init.restype = ctypes.c_void_p
# The library takes no notifications until it has asked the kernel what it supports.
SECCOMP.seccomp_api_get()
CALLS = {
    number: name
    for name in (*GROWING, *SHRINKING, *FLUSHING, "execve")
    if (number := SECCOMP.seccomp_syscall_resolve_name(name.encode())) >= 0
}


@dataclass(frozen=True)
class Fault:
    """`kill` sends SIGKILL to the command's process group, and `kill-one` to it alone.

    `signal` sends the signal `number` to the group. Each also strikes the command's supervisors.

    With `full`, every call that needs room fails from that step on. A `landmark` names the step by
    patterns: it is the first to match the last one, after others have matched those before it.
    """

    kind: Literal["kill", "kill-one", "full", "signal"]
    step: int | None = None
    seconds: float | None = None
    landmark: tuple[str, ...] = ()
    number: int = signal.SIGKILL

    def is_due(self, steps: Sequence[str]) -> bool:
        """Whether the last of `steps` is the one."""
        if not self.landmark:
            return self.step == len(steps) - 1
        rest = iter(steps)
        return all(any(fnmatchcase(step, pattern) for step in rest) for pattern in self.landmark)


@dataclass
class Trace:
    steps: list[str] = field(default_factory=list)
    code: int = 0
    output: str = ""
    seconds: float = 0
    has_struck: bool = False


def confine(to_parent: socket.socket) -> Callable[[], None]:
    def install() -> None:
        rules = ctypes.c_void_p(SECCOMP.seccomp_init(ALLOW))
        for number, name in CALLS.items():
            creates = Comparison(FLAGS.get(name, 0), MASKED_EQUAL, os.O_CREAT, os.O_CREAT)
            count = int(name in FLAGS)
            SECCOMP.seccomp_rule_add_array(rules, NOTIFY, number, count, ctypes.byref(creates))
        if SECCOMP.seccomp_load(rules) != 0:
            raise OSError("this kernel cannot hand over system calls")
        socket.send_fds(to_parent, [b"."], [SECCOMP.seccomp_notify_fd(rules)])

    return install


def place_of(name: str, request: Request) -> str:
    """The file that a call is about. Empty inside a sandbox, whose doings are the agent's."""
    process = f"/proc/{request.thread}"
    if os.readlink(f"{process}/ns/pid") != OWN_PROCESSES:
        return ""
    folder, path = {**GROWING, **SHRINKING, **FLUSHING}.get(name, (None, 0))
    descriptor = -1 if folder is None else ctypes.c_int(request.arguments[folder]).value
    start = os.readlink(f"{process}/fd/{descriptor}" if descriptor >= 0 else f"{process}/cwd")
    if path is None:
        return start
    with open(f"{process}/mem", "rb", buffering=0) as memory:
        text = os.pread(memory.fileno(), 4096, request.arguments[path])
    return os.path.join(start, os.fsdecode(text.split(b"\0")[0]))


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def run(
    arguments: Sequence[str],
    cwd: Path,
    environment: Mapping[str, str],
    below: Path,
    fault: Fault | None,
    before_call: Callable[[str], None] = lambda _: None,
) -> Trace:
    """Returns once every process that the command started has ended, and fails if one does not.

    `before_call` is told of each call, flushes included, while its caller waits.
    """
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ours, theirs = socket.socketpair()
    trace = Trace()
    with ours, theirs, tempfile.TemporaryFile() as output:
        # Popen would wait for the program to start, and nothing would answer that call.
        command = os.fork()
        if command == 0:
            try:
                os.setsid()
                os.chdir(cwd)
                for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (output.fileno(), 1), (1, 2)):
                    os.dup2(source, target)
                signal.signal(signal.SIGPIPE, signal.SIG_DFL)
                confine(theirs)()
                os.execve(arguments[0], list(arguments), environment)
            finally:
                os._exit(127)
        theirs.close()
        [listener] = socket.recv_fds(ours, 1, 1)[1]
        ending = os.pidfd_open(command)
        try:
            supervise(command, ending, listener, f"{below}/", fault, trace, before_call)
        finally:
            os.close(listener)
            os.close(ending)
        output.seek(0)
        trace.output = output.read().decode(errors="replace")
    return trace


def children(process: str = "self") -> list[str]:
    lists = Path("/proc", process, "task").glob("*/children")
    return [child for listed in lists for child in listed.read_text().split()]


def supervisors(below: str = "self") -> Iterator[int]:
    """The descendants that have left the command's process group to run a task in the background."""
    # A process may end while it is looked at.
    with contextlib.suppress(OSError):
        for process in children(below):
            with contextlib.suppress(OSError):
                is_leader = os.getsid(int(process)) == int(process)
                if is_leader and Path("/proc", process, "comm").read_text() == "ftl\n":
                    yield int(process)
            yield from supervisors(process)


def end_stranded_bubblewrap() -> None:
    """Ends a child of `bwrap` that waits for a parent which the fault killed, as docs/recovery.md describes."""
    for process in children():
        folder = Path("/proc", process)
        # The process may end, or be in a call that takes no descriptor.
        with contextlib.suppress(OSError, IndexError):
            descriptor = int((folder / "syscall").read_text().split()[1], 16)
            waits_for = os.readlink(folder / "fd" / str(descriptor))
            if waits_for == "anon_inode:[eventfd]" and (folder / "comm").read_text() == "bwrap\n":
                print("Ended a bwrap that was killed as it started", flush=True)
                os.kill(int(process), signal.SIGKILL)


def supervise(
    command: int,
    ending: int,
    listener: int,
    below: str,
    fault: Fault | None,
    trace: Trace,
    before_call: Callable[[str], None],
) -> None:
    """`ending` is a descriptor that becomes readable when `command` ends."""
    started, has_ended, last_draft = time.monotonic(), False, ""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    poller.register(ending, select.POLLIN)

    def strike(kind: str) -> None:
        trace.has_struck = True
        leaders = {*supervisors(), *([] if has_ended else [command])}
        for leader in leaders if kind != "full" else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(leader if kind == "kill-one" else -leader, fault.number if fault else signal.SIGKILL)

    while not has_ended or has_children():
        elapsed = time.monotonic() - started
        if elapsed > PATIENCE_SECONDS:
            left = children()
            names = [Path(f"/proc/{process}/cmdline").read_text().replace("\0", " ") for process in left]
            for process in left:
                os.kill(int(process), signal.SIGKILL)
            raise AssertionError(f"still running: {names}")
        if has_ended and trace.has_struck:
            end_stranded_bubblewrap()
        wait = 0.005 if has_ended else 1
        if fault and not trace.has_struck and fault.seconds is not None:
            wait = min(wait, max(fault.seconds - elapsed, 0))
            if wait == 0:
                strike(fault.kind)
        events = dict(poller.poll(wait * 1000))
        if ending in events:
            poller.unregister(ending)
            has_ended, trace.seconds = True, time.monotonic() - started
            trace.code = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
        if events.get(listener, 0) & select.POLLHUP:
            poller.unregister(listener)
        if not events.get(listener, 0) & select.POLLIN:
            continue
        request = Request()
        if SECCOMP.seccomp_notify_receive(listener, ctypes.byref(request)) != 0:
            continue
        name, place = CALLS[request.number], ""
        # The caller may have been killed meanwhile.
        with contextlib.suppress(OSError):
            place = place_of(name, request)
        response = Response(request.id, 0, 0, CONTINUE)
        is_watched = place.startswith(below) if name != "execve" else os.path.isfile(place)
        if is_watched:
            before_call(f"{name} {place.removeprefix(below)}")
        if is_watched and name not in FLUSHING:
            draft = found[1] if (found := DRAFT.search(place)) else ""
            if not draft or draft != last_draft:
                trace.steps.append(f"{name} {place.removeprefix(below)}")
                if fault and not trace.has_struck and fault.is_due(trace.steps):
                    strike(fault.kind)
            last_draft = draft
            is_there = name.startswith(("open", "mkdir", "link", "symlink")) and os.path.lexists(place)
            if fault and fault.kind == "full" and trace.has_struck and name in GROWING and not is_there:
                response = Response(request.id, 0, -errno.ENOSPC, 0)
        SECCOMP.seccomp_notify_respond(listener, ctypes.byref(response))

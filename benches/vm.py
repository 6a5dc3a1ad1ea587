"""What `all.py` measures in virtual machines. Run it with `scripts/vm --run`."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tasks import EDIT, CommandFailed, Project, Row

# The memory of a machine that has the default limit.
MEMORY_MIB = 4416
FURTHER_TASKS = 5
# The bare kernel's first program. It prints one byte, and the kernel then ends the machine.
FIRST_PROGRAM = '#include <unistd.h>\nint main(void) { write(1, "@", 1); sleep(9); }\n'
PAGE_BYTES = 4096


def initramfs(project: Project) -> Path:
    """Makes a file system that has only the first program, in cpio's `newc` format."""
    source, program = project.folder / "init.c", project.folder / "init"
    source.write_text(FIRST_PROGRAM)
    project.run("cc", "-static", "-w", "-o", str(program), str(source))
    archive = b""
    for name, content in ("init", program.read_bytes()), ("TRAILER!!!", b""):
        fields = 1, 0o100755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0
        for part in ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode(), content:
            archive += part + bytes(-len(part) % 4)
    file = project.folder / "initramfs"
    file.write_bytes(archive + bytes(-len(archive) % PAGE_BYTES))
    return file


def bare_boot(parts: Path, files: Path, accelerator: str) -> float:
    """Times QEMU from its start to the first byte that a program prints. It has no disk or driver to load."""
    root = parts / "qemu"
    megahertz = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "MHz" in line).split(":")[1]
    clock = f"tsc_early_khz={float(megahertz) * 1000:.0f} tsc=reliable no_timer_check"
    command: list[str | Path] = [
        *(root / "usr/bin/qemu-system-x86_64", "-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"),
        *("-machine", "microvm,pit=off,pic=off", "-accel", accelerator, "-cpu", "max", "-m", str(MEMORY_MIB)),
        *("-nodefaults", "-no-user-config", "-no-reboot", "-nic", "none", "-display", "none", "-serial", "stdio"),
        *("-kernel", next((parts / "kernel/boot").glob("vmlinuz-*")), "-initrd", files),
        *("-append", f"console=ttyS0 loglevel=0 panic=-1 reboot=t swiotlb=noforce cgroup_disable=memory {clock}"),
    ]
    variables = {
        "LD_LIBRARY_PATH": str(root / "lib/x86_64-linux-gnu"),
        "QEMU_MODULE_DIR": str(root / "usr/lib/x86_64-linux-gnu/qemu"),
    }
    started = time.perf_counter()
    with subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as qemu:
        assert qemu.stdout
        while (byte := qemu.stdout.read(1)) not in (b"@", b""):
            pass
        elapsed = (time.perf_counter() - started) * 1000
        qemu.kill()
    if not byte:
        raise CommandFailed("the bare machine did not boot")
    return elapsed


def vm(project: Project) -> Iterator[Row]:
    folder, accelerator = os.environ.get("FTL_VM_DIR"), os.environ.get("FTL_VM_ACCEL")
    if not folder or not accelerator:
        raise CommandFailed("set FTL_VM_DIR and FTL_VM_ACCEL, as `scripts/vm --run` does")
    project.environment.update(FTL_VM_DIR=folder, FTL_VM_ACCEL=accelerator, FTL_SANDBOX="vm")
    parts, files = next(Path(folder).glob("*.parts.v1")), initramfs(project)

    def boot() -> float:
        return bare_boot(parts, files, accelerator)

    def ready() -> float:
        timings = json.loads(project.run(project.ftl, "run", "--json", "--", "sh", "-c", EDIT))["timings_ms"]
        return float(timings["snapshot"] + timings["boot"])

    def fork() -> float:
        names, elapsed, _ = project.start(project.ftl, "fork", "--live", "original", "-n", "2")
        for name in names.split():
            project.run(project.ftl, "stop", name)
        return elapsed

    project.task()
    resumed, whole, booted = project.medians(ready, project.task, boot)
    yield Row("A task that resumes is ready", resumed, "a bare boot", booted, 0.5)
    yield Row("A whole run", whole, "a bare boot", booted)

    project.run(project.ftl, "run", "-d", "--name", "original", "--", "python3", "-m", "http.server")
    try:
        while "200" not in project.run(project.ftl, "exec", "original", "--", "sh", "-c", "curl -sI localhost:8000 || true"):
            time.sleep(0.2)
        forked, booted = project.medians(fork, boot)
    finally:
        project.run(project.ftl, "stop", "original")
    yield Row("A live fork of a web server into two", forked, "a bare boot", booted, 1)

    before = project.megabytes_stored()
    for _ in range(FURTHER_TASKS):
        project.task()
    yield Row("Disk for each further task", (project.megabytes_stored() - before) / FURTHER_TASKS, target=5, unit="MB")

"""A throw-away copy of a project, with a home of its own and an empty environment."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

TIMEOUT_SECONDS = 900
EXAMPLE_WORDS = {"example", "sample", "template", "dist", "demo"}


class Stopped(Exception):
    """A command that should have worked did not."""


def printable(text: str) -> str:
    """Escapes control characters, since the text comes from other people's projects."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def example_target(name: str) -> str | None:
    """The env file that `name` is an example of: `.env.dev` for `.env.dev-sample`. None for any other file."""
    words = [word for word in re.split(r"[._-]", name) if word]
    is_example = "env" in words and words[0] in {"env", *EXAMPLE_WORDS} and EXAMPLE_WORDS.intersection(words)
    # CodeIgniter calls its example `env`.
    if not is_example and name != "env":
        return None
    return ".".join([".env", *(word for word in words if word != "env" and word not in EXAMPLE_WORDS)])


class Scratch:
    """The copy, and the way to run commands in it."""

    def __init__(self, top: Path, ftl: Path) -> None:
        self.program = ftl
        self.tree = top / "project"
        self.home = top / "home"
        self.tree.mkdir()
        self.home.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = Trial\nemail = trial@example.test\n[gc]\nauto = 0\n")
        self.environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "FTL_SANDBOX": "bubblewrap",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def call(self, *command: str | Path, allow: tuple[int, ...] | None = (0,)) -> subprocess.CompletedProcess[bytes]:
        """Raises `Stopped` on an exit code that `allow` lacks. None allows any."""
        name = f"{Path(command[0]).name} {command[1]}"
        try:
            done = subprocess.run(
                command, cwd=self.tree, env=self.environment, stdin=subprocess.DEVNULL,
                capture_output=True, timeout=TIMEOUT_SECONDS, check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise Stopped(f"`{name}` took over {TIMEOUT_SECONDS} s") from error
        if allow is not None and done.returncode not in allow:
            reason = done.stderr.decode(errors="replace").strip()[-400:]
            raise Stopped(f"`{name}` exited with {done.returncode}: {printable(reason)}")
        return done

    def ftl(self, *arguments: str, allow: tuple[int, ...] | None = (0,)) -> subprocess.CompletedProcess[bytes]:
        return self.call(self.program, *arguments, allow=allow)

    def git(self, *arguments: str) -> str:
        return os.fsdecode(self.call("git", *arguments).stdout)

    def contents(self) -> dict[str, bytes]:
        """Every file of the working tree, ignored ones too. A link's content is its target."""
        found = {}
        for name in self.git("ls-files", "-z", "--cached", "--others").split("\0"):
            path = self.tree / name
            if path.is_symlink():
                found[name] = os.fsencode(os.readlink(path))
            elif path.is_file():
                found[name] = path.read_bytes()
        return found

    def copy_examples(self) -> list[Path]:
        """Copies example env files into place, over no existing file. Returns the new files."""
        examples = []
        for name in self.git("ls-files", "-z").split("\0"):
            path = self.tree / name
            if (target := example_target(path.name)) and path.is_file():
                examples.append((target, path))
        copies = []
        for target, example in sorted(examples):
            # A folder with no `.env` gets its first example under that name, as most instructions say.
            free = [path for path in (example.with_name(".env"), example.with_name(target)) if not os.path.lexists(path)]
            if free:
                shutil.copyfile(example, free[0])
                copies.append(free[0])
        return copies


@contextlib.contextmanager
def copy_of(checkout: Path, ftl: Path) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="ftl-trial-") as top:
        scratch = Scratch(Path(top), ftl)
        scratch.git("clone", "--quiet", str(checkout), ".")
        yield scratch

"""A private folder and the processes that run in it. None of them outlives the process that made it."""

import os
import pwd
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final, Self

from pgweir.stack import InputError

LOOPBACK: Final = "127.0.0.1"


class LabError(InputError):
    """The lab cannot run here: a program is missing, or does not start."""


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


class Sandbox:
    def __init__(self) -> None:
        gone, self._alive = os.pipe()
        script = Path(__file__).with_name("janitor.py")
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", script, str(gone)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[gone],
            process_group=0,
            text=True,
        )
        os.close(gone)
        assert self._janitor.stdout
        self.folder = Path(self._janitor.stdout.readline().removesuffix("\n"))
        if not self.folder.is_absolute():
            raise LabError("cannot make a temporary folder; set TMPDIR to one that can be written")
        self._children: list[subprocess.Popen[bytes]] = []
        # PostgreSQL and PgBouncer both refuse to run as root.
        self._owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self.give(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._janitor.returncode is None:
            os.close(self._alive)
            self._janitor.communicate()
            for child in self._children:
                child.wait()

    def give(self, path: Path) -> None:
        """Make a file the servers' own."""
        if self._owner:
            os.chown(path, self._owner.pw_uid, self._owner.pw_gid)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text, encoding="utf-8")
        self.give(path)
        return path

    def spawn(self, command: Sequence[str | Path], *, server: bool = True, **options: Any) -> subprocess.Popen[bytes]:
        """Start a program. A `server` drops root; anything else stays the user that we are."""
        if server and self._owner:
            options |= {"user": self._owner.pw_uid, "group": self._owner.pw_gid, "extra_groups": []}
        # PGHOST, PGOPTIONS and the like describe the user's own servers.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        environment |= {"LC_ALL": "C"} if server else {}
        options = {"stdin": subprocess.DEVNULL, "cwd": self.folder if server else None, **options}
        options["env"] = environment | options.get("env", {})
        options["pass_fds"] = [self._alive, *options.get("pass_fds", ())]
        try:
            child = subprocess.Popen(command, process_group=self._janitor.pid, **options)
        except OSError as error:
            who = f" as the user {self._owner.pw_name}" if server and self._owner else ""
            raise LabError(f"cannot run {command[0]}{who} in {self.folder}: {error.strerror}") from None
        self._children.append(child)
        return child

    def run(self, *command: str | Path) -> None:
        """Run one of a server's tools to its end."""
        child = self.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = child.communicate()[0].decode(errors="replace")
        if child.returncode:
            raise LabError(f"{Path(command[0]).name} failed: {output.strip()}")

"""Finding PostgreSQL and PgBouncer on this machine."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Final

from msgspec import Struct

from pgweir.lab.sandbox import LabError

_USUAL_FOLDERS: Final = (
    "usr/lib/postgresql/*/bin",  # Debian, Ubuntu
    "usr/pgsql-*/bin",  # Red Hat
    "usr/libexec/postgresql*",  # Alpine
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
    "opt/homebrew/bin",
    "usr/local/bin",
    "usr/local/sbin",
    "usr/sbin",
)


class MissingProgram(LabError):
    """Says how to install it."""


class Program(Struct, frozen=True):
    title: str
    path: Path
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.title} {'.'.join(map(str, self.version))}"


@cache
def find_postgres(place: Path | None = None) -> Program:
    """The server in `place` (the program, or its folder); else on PATH; else the newest in the usual folders."""
    return _find("PostgreSQL", "postgres", place)


@cache
def find_pgbouncer(place: Path | None = None) -> Program:
    """As `find_postgres`."""
    return _find("PgBouncer", "pgbouncer", place)


def _find(title: str, name: str, place: Path | None) -> Program:
    if place:
        if found := _newest(title, [place / name if place.is_dir() else place]):
            return found
        raise LabError(f"is not {title}'s `{name}` program, nor a folder that holds it", str(place))
    usual = (path for folder in _USUAL_FOLDERS for path in Path("/").glob(f"{folder}/{name}"))
    if found := _newest(title, [Path(shutil.which(name) or os.devnull)]) or _newest(title, usual):
        return found
    package = title.lower()
    raise MissingProgram(
        f"{title} was not found on PATH or in the usual folders. Install it (`apt install {package}` or"
        f" `brew install {package}`), or name its folder with --{name}-bin"
    )


def _newest(title: str, paths: Iterable[Path]) -> Program | None:
    found = [Program(title, path.resolve(), version) for path in paths if (version := _version(title, path))]
    return max(found, key=lambda program: program.version, default=None)


def _version(title: str, path: Path) -> tuple[int, ...]:
    try:
        said = subprocess.run([path.absolute(), "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except OSError, subprocess.TimeoutExpired:
        return ()
    match = re.search(rf"{title}\)? (\d+(?:\.\d+)*)", said.stdout.decode(errors="replace"))
    return tuple(map(int, match[1].split("."))) if match else ()

"""What the readers of pgbouncer.ini and postgresql.conf share: finding included files, within limits."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Final, Self

from msgspec import Struct, structs

from pgweir.readers.files import read_text
from pgweir.stack import Basis, Finding, InputError, Note, Origin, Severity, rejected

BOM: Final = "\ufeff"
MAX_BYTES: Final = 4 << 20
MAX_DEPTH: Final = 10
"""Both programs stop at this many nested includes."""
MAX_FILES: Final = 1000
MAX_FINDINGS: Final = 200

PLACEHOLDER: Final = re.compile(r"\$[{(]|\$[A-Z_]{2}|\{\{|\{%|<%|%\(\w|__[A-Z][A-Z_]{0,60}__")
"""The start of something that a template engine or `envsubst` replaces before the program reads the file."""


class Source(Struct, frozen=True):
    """The text of a configuration file."""

    text: str
    file: str
    line_offset: int = 0
    """Lines of `file` that come before the text, when it is embedded in a manifest."""

    @classmethod
    def read(cls, path: Path) -> Self:
        text = read_text(path, MAX_BYTES)
        if path.is_file():  # A pipe cannot be read twice.
            with path.open("rb") as file:  # Neither program skips a byte order mark, so it has to be seen.
                text = BOM + text if file.read(len(BOM_UTF8)) == BOM_UTF8 else text
        return cls(text, str(path))

    def lines(self) -> Iterator[tuple[str, Origin]]:
        for number, line in enumerate(self.text.removeprefix(BOM).split("\n"), self.line_offset + 1):
            if line := line.strip(" \t\r\f\v"):
                yield line, Origin(Basis.GIVEN, self.file, number)


class Files:
    """Finds what a configuration file names. This one knows only `sources`, such as the keys of a ConfigMap."""

    exact = False
    """Whether the files are just as the program will see them: nothing is mounted elsewhere or filled in later."""

    def __init__(self, sources: Mapping[str, Source] | None = None) -> None:
        self._sources = {PurePosixPath(path): source for path, source in (sources or {}).items()}

    def file(self, path: str, beside: str) -> Source | None:
        """The file that the file `beside` calls `path`."""
        return next((self._sources[tail] for tail in _tails(path) if tail in self._sources), None)

    def folder(self, path: str, beside: str) -> Mapping[str, Source] | None:
        """The `.conf` files of a folder, by name."""
        for tail in _tails(path):
            if found := {at.name: it for at, it in self._sources.items() if at.parent == tail and _is_conf(at.name)}:
                return found
        return None


class Disk(Files):
    """Files on this machine. Unless `exact`, a container's path is also looked for near the file that names it."""

    def __init__(self, *, exact: bool = False) -> None:
        self.exact = exact

    def file(self, path: str, beside: str) -> Source | None:
        return next((Source.read(place) for place in self._places(path, beside) if place.is_file()), None)

    def folder(self, path: str, beside: str) -> Mapping[str, Source] | None:
        for place in self._places(path, beside):
            if place.is_dir():
                files = (file for file in place.glob("*") if _is_conf(file.name) and file.is_file())
                return {file.name: Source.read(file) for file in files}
        return None

    def _places(self, path: str, beside: str) -> Iterator[Path]:
        yield Path(path)
        if self.exact:
            return
        here = Path(beside).parent
        for tail in _tails(path.lstrip("/")):
            if here / tail != Path(beside) or str(tail) == path:  # Else it means a namesake elsewhere.
                yield here / tail
            if len(tail.parts) > 1:  # /etc/pgbouncer-custom/x.ini, from a copy of /etc/pgbouncer.
                yield here / ".." / tail


class ConfigReader:
    """Reads a program's configuration and keeps what there is to say about it."""

    program: str

    def __init__(self, files: Files | None) -> None:
        self.files = files or Files()
        self.findings: list[Finding] = []
        self.notes: list[Note] = []
        self._open: list[Source] = []
        self._loaded = self._bytes = 0

    def load(self, source: Source) -> Self:
        """Apply a file, and those that it includes."""
        self._loaded += 1
        self._bytes += len(source.text)
        if self._loaded > MAX_FILES or self._bytes > MAX_BYTES:
            limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
            raise InputError(f"with its includes, is past the limit of {limit}", [*self._open, source][0].file)
        if (note := Note("read", source.file, f"{self.program}'s settings")) not in self.notes:
            self.notes.append(note)
        if source.text.startswith(BOM):
            start = Origin(Basis.GIVEN, source.file, source.line_offset + 1)
            self._reject("the file starts with a byte order mark", start, "save it as UTF-8 without a BOM")
        self._open.append(source)
        for line, at in source.lines():
            self._read_line(line, at)
        self._open.pop()
        return self

    def _read_line(self, line: str, at: Origin) -> None:
        raise NotImplementedError

    def _include(self, found: Sequence[Source] | None, path: str, at: Origin) -> None:
        if found is None and self.files.exact:
            self._reject(f"{path} cannot be found", at)
        elif found is None:
            message = f"{path} was not found, and may override the settings that were read"
            help = "put a copy beside this file; where it runs, a missing include stops " + self.program
            self._report("include-not-found", Severity.WARNING, message, at, help)
        for source in found or ():
            chain = [opened.file for opened in self._open]
            if any(opened.text == source.text for opened in self._open):  # However its path is spelled.
                self._reject(f"{path} includes itself: {' -> '.join([*chain, source.file])}", at, "remove this line")
            elif len(chain) > MAX_DEPTH:
                self._reject(f"{path} is more than {MAX_DEPTH} includes deep", at)
            else:
                self.load(source)

    def _is_template(self, text: str) -> bool:
        return not self.files.exact and PLACEHOLDER.search(text) is not None

    def _reject(self, why: str, at: Origin, help: str = "", severity: Severity = Severity.ERROR) -> None:
        finding = rejected(f"{self.program} does not start: {why}", at, help)
        self._report(finding.rule, severity, finding.message, at, help)

    def _report(self, rule: str, severity: Severity, message: str, at: Origin, help: str = "") -> None:
        if len(self.findings) >= MAX_FINDINGS:
            raise InputError(f"has over {MAX_FINDINGS} faults, and does not look like {self.program}'s", at.file)
        self.findings.append(
            Finding(
                rule=rule, severity=severity, message=message, file=at.file, line=at.line, source=at.text, help=help
            )
        )


def written(at: Origin, key: str, text: str) -> Origin:
    """`at`, with the assignment's spelling unless the caller has supplied its own."""
    return structs.replace(at, key=at.key or key, text=at.text or text)


def unfilled(at: Origin) -> Origin:
    """The origin of a value that is still a template's placeholder."""
    return structs.replace(at, basis=Basis.UNKNOWN, note=f"{at.key} is filled in at deployment")


def _tails(path: str) -> list[PurePosixPath]:
    """a/b/c, b/c and c."""
    parts = PurePosixPath(path).parts[-20:]
    return [PurePosixPath(*parts[start:]) for start in range(len(parts))]


def _is_conf(name: str) -> bool:
    return name.endswith(".conf") and not name.startswith(".")

"""postgresql.conf as the server reads it, and the `Server` that it describes.

Apply the sources weakest first: the file, postgresql.auto.conf, then `-c` flags. Only numbers and choices are ever
shown, since text such as `primary_conninfo` can hold a password.
"""

import posixpath
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Final, Self

from msgspec import structs

from pgweir.readers.config_files import ConfigReader, Disk, Files, Source, unfilled, written
from pgweir.readers.postgresql_conf_keys import RETIRED, VERSIONS, Key, keys
from pgweir.stack import Basis, Note, Origin, Server, Severity, Stack, Value, assumed
from pgweir.stack.values import GIVEN

_LETTER: Final = r"A-Za-z_\x80-\U0010ffff"
_WORD: Final = rf"[{_LETTER}][{_LETTER}0-9]*+"
_NAME: Final = re.compile(rf"{_WORD}(?:\.{_WORD})?+")
_BARE: Final = rf"[{_LETTER}][-.:/{_LETTER}0-9]*+"
_NUMBER: Final = r"[+-]?(?:[0-9]*+\.[0-9]*+(?:[Ee][+-]?[0-9]++)?|(?:0x[0-9a-fA-F]++|[0-9]++)[A-Za-z]*+)"
_LINE: Final = re.compile(
    rf"({_BARE})[ \t\r]*+=?[ \t\r]*+(?:'((?:[^'\\]|\\.|'')*+)'|({_BARE}|{_NUMBER}))[ \t\r]*+(?:#.*)?"
)
_NEARLY_A_LINE: Final = re.compile(r"([\w.-]++)\s*+[=:]?\s*+([^#;]*+)")
_ESCAPE: Final = re.compile(r"''|\\([0-7]{1,3}|.)")
_CONTROLS: Final = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_INCLUDES: Final = ("include", "include_if_exists", "include_dir")
_COUNTS: Final = ("max_connections", "superuser_reserved_connections", "reserved_connections")
_MILLISECONDS: Final = (
    "statement_timeout", "transaction_timeout", "idle_in_transaction_session_timeout", "idle_session_timeout",
    "client_connection_check_interval",
)  # fmt: skip


class Conf(ConfigReader):
    """`version` is the server's major version. Without one, whatever any version accepts is accepted."""

    program = "PostgreSQL"

    def __init__(self, version: Value[int] | None = None, files: Files | None = None) -> None:
        super().__init__(files)
        self.version = version
        self.settings: dict[str, Value[float | str]] = {}
        """By name in lower case; numbers are in the setting's own unit. Text may be secret."""
        self._pending: dict[str, tuple[str, Origin]] = {}

    def load(self, *sources: Source) -> Self:
        """Apply files that the server reads together, such as postgresql.conf and postgresql.auto.conf."""
        for source in sources:
            super().load(source)
        if not self._open:  # The server judges only the last of the lines that spell a name alike.
            pending, self._pending = self._pending, {}
            for name, (text, at) in pending.items():
                self.set(name, text, at)
        return self

    def set(self, name: str, text: str, at: Origin) -> None:
        """Apply one setting, whose text has no quotes. A bare number is in the setting's own unit."""
        if not (candidates := self._keys(name, written(at, name, f"{name[:80]} = ..."))):
            return
        key = candidates[-1]
        plain = key.type != "string" and re.fullmatch(r"[\w .,+${}:\"-]{0,40}", text)
        at = written(at, name, f"{name} = {text if plain else '...'}")
        if key.type != "string" and self._is_template(text):
            self.settings[name.lower()] = Value(text, unfilled(at))
            return
        value = next((value for key in reversed(candidates) if (value := key.parse(text)) is not None), None)
        if value is None:
            value = key.intended(text)
            self._reject(f"{name} must be {key.expected}", at, "" if value is None else f"write {_spelled(key, value)}")
        if value is not None:
            self.settings[name.lower()] = Value(value, at)

    @property
    def port(self) -> int:
        port = self.settings.get("port")
        return port.value if port and isinstance(port.value, int) else 5432

    def server(self, name: str = "", origin: Origin = GIVEN) -> Server:
        """Call it before taking `findings`: settings that cannot hold together add one."""
        server = Server.of(name, origin, version=self._modelled_version())
        for setting in (*_COUNTS, *_MILLISECONDS):
            if given := self.settings.get(setting):
                value = getattr(server, setting).value if isinstance(given.value, str) else given.value
                seconds = setting in _MILLISECONDS
                server = server.with_(**{setting: Value(value / 1000 if seconds else value, given.origin)})
        if not server.usable and not any("reserved slots" in finding.message for finding in self.findings):
            at = next(server.given[setting].origin for setting in _COUNTS if setting in server.given)
            self._reject("max_connections must be above the reserved slots", at, "raise it, or reserve fewer")
        return server

    def _modelled_version(self) -> Value[int] | None:
        if not self.version or self.version.value in VERSIONS:
            return self.version
        nearest = max(VERSIONS[0], min(self.version.value, VERSIONS[-1]))
        return assumed(nearest, f"the nearest to {self.version.value} that pgweir models")

    def _read_line(self, line: str, at: Origin) -> None:
        if line.startswith("#"):
            return
        match = _LINE.fullmatch(line)
        # To the server's lexer a bare a.b is a name, which cannot be a value; a.b.c can.
        if match and _NAME.fullmatch(match[1]) and not ("." in (match[3] or "") and _NAME.fullmatch(match[3])):
            self._assign(match[1], match[3] or _ESCAPE.sub(_unescaped, match[2]), at)
            return
        nearly = _NEARLY_A_LINE.match(line)
        known = nearly and (nearly[1].lower() in keys() or nearly[1].lower() in _INCLUDES)
        if self._is_template(line.partition("#")[0]):
            self.notes.append(Note("assumed", at.file or "", f"line {at.line} is a template's"))
        elif any(space.isspace() and not space.isascii() for space in line.partition("#")[0]):
            self._reject("this line has a no-break space", at, "type a plain space")
        elif nearly and known:
            help = "put the value in single quotes, and start a comment with #"
            self._reject("syntax error", written(at, nearly[1], f"{nearly[1]} = ..."), help)
        else:
            self._reject("syntax error", at, "write name = 'value' on one line, or start a comment with #")
        if nearly and known and (text := nearly[2].strip().strip("'\"")):
            # The line has had its finding, so what cannot be made out is dropped in silence.
            key = keys().get(nearly[1].lower(), [None])[-1]
            if key is None or self._is_template(text) or key.parse(text) is not None:
                self._assign(nearly[1], text, at)
            elif (value := key.intended(text)) is not None:
                self._assign(nearly[1], str(value), at)

    def _assign(self, name: str, text: str, at: Origin) -> None:
        if name.lower() not in _INCLUDES:
            self._pending.pop(name, None)
            self._pending[name] = text, at
            return
        at, beside = written(at, name, f"{name} {text[:200]!r}"), at.file or ""
        path = posixpath.join(posixpath.dirname(beside), text)
        if not text.strip():
            self._reject(f"{name} needs a path", at)
        elif name.lower() == "include_dir":
            folder = self.files.folder(path, beside)
            self._include(None if folder is None else [folder[name] for name in sorted(folder)], text, at)
        elif (found := self.files.file(path, beside)) or name.lower() == "include":
            self._include([found] if found else None, text, at)
        else:
            self.notes.append(Note("assumed", beside, f"{text} was not found; where it exists, it may override"))

    def _keys(self, name: str, at: Origin) -> list[Key]:
        """What the setting is in each version that this may be. There is nothing for an extension's."""
        known = keys().get(name.lower(), [])
        version = self.version.value if self.version else None
        if "." in name:
            return []
        if version is not None and version not in VERSIONS:  # Its names are not known, so only these are judged.
            return known if name.lower() in (*_COUNTS, *_MILLISECONDS, "port") else []
        if fitting := [key for key in known if version is None or key.first <= version <= key.last]:
            if all(key.type == "internal" for key in fitting):
                self._reject(f"{name} cannot be changed", at, "remove it")
            return [key for key in fitting if key.type != "internal"]
        if known and version:
            span = f"came with {known[0].first}" if version < known[0].first else f"ended with {known[-1].last}"
            self._reject(f"{name} {span}, and this is {version}", at, "remove it")
            return known
        if name.lower() in RETIRED:
            severity = Severity.ERROR if version else Severity.WARNING
            self._reject(f"{name} is not a setting from {VERSIONS[0]} on", at, "remove it", severity)
        else:
            close = get_close_matches(name.lower()[:80], keys(), n=1, cutoff=0.8)
            self._reject(f"{name[:80]} is not a setting", at, f"did you mean {close[0]}?" if close else "remove it")
        return []


def read_conf(path: Path, version: Value[int] | None = None) -> Conf:
    """The file, and the postgresql.auto.conf beside it. In a data directory, PG_VERSION gives the version."""
    files = Disk()
    marker, auto = (path.with_name(name) for name in ("PG_VERSION", "postgresql.auto.conf"))
    if not version and marker.is_file() and (major := re.match(r"\d{1,3}", Source.read(marker).text)):
        version = Value(int(major[0]), Origin(Basis.GIVEN, str(marker), 1, "PG_VERSION"))
    paths = [path, auto] if auto != path and auto.is_file() else [path]
    return Conf(version, files).load(*map(Source.read, paths))


def to_stack(conf: Conf, origin: Origin = GIVEN) -> Stack:
    """A server on its own."""
    stack = Stack.of(servers=[conf.server(origin=origin)])
    return structs.replace(stack, findings=tuple(conf.findings), notes=tuple(conf.notes))


def _spelled(key: Key, value: float | str) -> str:
    return f"{value}{key.unit}" if key.unit and key.unit != "8kB" else str(value)


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1] is None:
        return "'"
    return chr(int(escape[1], 8)) if escape[1][0] in "01234567" else _CONTROLS.get(escape[1], escape[1])

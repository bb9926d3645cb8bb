"""pgbouncer.ini as PgBouncer reads it: every setting and every pair, secrets included.

Values are exact. Origins and findings are safe to show. Where PgBouncer would refuse a line there is a finding, and
the value is the one that was meant. `pgbouncer_ini_stack` turns the document into a `Pooler`.
"""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from string import whitespace
from typing import Final, Self

from msgspec import Struct, structs

from pgweir.readers import pgbouncer_ini_keys as keys
from pgweir.readers.config_files import ConfigReader, Files, Source, unfilled, written
from pgweir.readers.pgbouncer_ini_keys import TRAILING_COMMENT, Key, Kind, Scalar
from pgweir.stack import Basis, Note, Origin, Pooler, Severity, Value, assumed, nearest

_ASSIGNMENT: Final = re.compile(r"(?:'([^']+)'|([\w.*-]*))[ \t]*=[ \t]*(.*)", re.ASCII | re.DOTALL)
_NEARLY_AN_ASSIGNMENT: Final = re.compile(r"""(?:"([^"]+)"|([^\s=:"]++))\s*+[=:\s]?\s*+(.*)""", re.DOTALL)
_PAIR: Final = re.compile(r" *([^= ]++) *= *+(?:'((?:[^']|'')++)'(?:.|$)|([^' ][^ ]*+)) *", re.DOTALL)
_NEARLY_A_PAIR: Final = re.compile(r"""\b(\w++)\s*+=\s*+(?:'((?:[^']|'')*+)'|(?!\w+=)([^\s,;]*+)|)""")
_LOGIN: Final = re.compile(r'"((?:[^"]|"")*+)"[^"]*+"((?:[^"]|"")*+)"')
_SPILLED_SECRET: Final = re.compile(r"(?i)(?:password|passwd|pwd)\s*=.*|(?<=://).*@|\t.*")
_SECTIONS: Final = ("pgbouncer", *keys.PAIRS)


class Entry(Struct, frozen=True):
    """A line of `[databases]`, `[users]` or `[peers]`."""

    origin: Origin
    pairs: dict[str, Value[Scalar]]


class Ini(ConfigReader):
    """`version` is PgBouncer's, as a tag spells it. `extra` names further settings to accept."""

    program = "PgBouncer"

    def __init__(
        self, version: Value[str] | None = None, files: Files | None = None, extra: Mapping[str, Key] | None = None
    ) -> None:
        super().__init__(files)
        self.version = version and _modelled(version)
        self.settings: dict[str, Value[Scalar]] = {}
        """What `[pgbouncer]` gives, without defaults."""
        self.databases: dict[str, Entry] = {}
        """`reserve_pool` is kept under its later name, `reserve_pool_size`."""
        self.users: dict[str, Entry] = {}
        self.peers: dict[str, Entry] = {}
        self.origin: Origin | None = None
        """The `[pgbouncer]` header."""
        self._keys = {**keys.SETTINGS, **(extra or {})}
        self._release = Pooler.of(version=self.version).release
        self._section: str | None = None

    def load(self, source: Source) -> Self:
        super().load(source)
        if not self._open and not self.origin:
            start = Origin(Basis.GIVEN, source.file, source.line_offset + 1)
            if not any(finding.rule == "include-not-found" for finding in self.findings):
                self._reject("there is no [pgbouncer] section", start)
            self.origin = start
        return self

    def set(self, name: str, text: str, at: Origin) -> None:
        """Apply one setting of `[pgbouncer]`."""
        if not (known := self._key(name, self._keys, "[pgbouncer]", written(at, name, f"{name[:60]} = ..."))):
            return
        name, kind = known
        at = written(at, name, f"{name} = {_shown(kind, text)}".rstrip())
        if (value := self._value(name, kind, text.strip(whitespace), at)) is None:
            return
        if kind is keys.TEXT and TRAILING_COMMENT.search(text.strip().rstrip(";")) and not name.endswith("_query"):
            self._misread(f"the comment is part of the value of {name}", at, "move the comment to a line of its own")
        earlier = self.settings.get(name)
        if earlier and earlier.value != value.value and earlier.origin.file == at.file and at.line:
            message = f"{name} is set again on line {at.line}, so this line has no effect"
            self._report("setting-overridden", Severity.WARNING, message, earlier.origin, "keep one of the two")
        self.settings[name] = value

    def add(self, section: str, name: str, text: str, at: Origin) -> None:
        """Apply one line of `[databases]`, `[users]` or `[peers]`."""
        entries: dict[str, Entry] = getattr(self, section)
        line = written(at, name, f"{name[:60]} = ...")
        if (section, name) == ("databases", "pgbouncer"):
            return self._reject("the database name pgbouncer is reserved for the console", line, "rename the entry")
        if name in self._keys and "=" not in text and text:
            self._reject(f"{name} is in [{section}]", line, "move it under [pgbouncer]")
            return self.set(name, text, at)
        faults = len(self.findings)
        pairs: dict[str, Value[Scalar]] = {}
        for key, raw in self._split(text.strip(whitespace), line):
            if known := self._key(key, keys.PAIRS[section], f"[{section}]", line):
                key, kind = known
                here = written(at, key, f"{key}={_shown(kind, raw)}")
                if kind is keys.TEXT and re.search(r"\t\w+=", raw):
                    self._misread(f"what follows the tab is part of {key}", here, "put spaces between the pairs")
                if value := self._value(key, kind, raw, here):
                    pairs["reserve_pool_size" if key == "reserve_pool" else key] = value
        if (section, name) == ("databases", "*"):
            self._defer(faults)
        if section == "peers" and not ("host" in pairs and re.fullmatch(r"0*[1-9][0-9]{0,4}", name)):
            self._reject("a peer needs a number above 0 for its name, and a host", line)
        if earlier := entries.get(name):
            if "user" in earlier.pairs and "user" not in pairs and name != "*":  # A forced user is never dropped.
                pairs.pop("password", None)
                pairs |= {key: earlier.pairs[key] for key in ("user", "password") if key in earlier.pairs}
            if earlier.origin.file == at.file and at.line:
                message = f"{name} is defined again on line {at.line}, which replaces this line"
                self._report("setting-overridden", Severity.WARNING, message, earlier.origin, "join the two lines")
        entries[name] = Entry(line, pairs)
        return None

    def auth_file(self) -> Source | None:
        """The file that `auth_file` names, if it can be found."""
        path = self.settings.get("auth_file")
        return self.files.file(str(path.value), path.origin.file or "") if path and path.value else None

    def _read_line(self, line: str, at: Origin) -> None:
        while header := re.match(r"\[([^\]]*)\]\s*", line):  # A header can share its line with anything.
            self._enter(header[1], at)
            line = line[header.end() :]
        if not line or line[0] in ";#":
            return
        if re.search(r"[^\S\x00-\x7f]", line):
            self._misread("PgBouncer takes the no-break space on this line for a letter", at, "type a plain space")
        if include := re.match(r"%include[ \t]+(.*)", line):
            found = self.files.file(include[1], at.file or "")
            self._include([found] if found else None, include[1], written(at, "%include", line))
        elif match := _ASSIGNMENT.match(line):
            if match[1] and self._release < (1, 25):
                self._reject("a name in quotes needs PgBouncer 1.25", at, "use only letters, digits and _.-*")
            self._assign(match[1] or match[2], match[3], at)
        elif self._is_template(line):
            self.notes.append(Note("assumed", at.file or "", f"line {at.line} is a template's, and was left out"))
        elif (match := _NEARLY_AN_ASSIGNMENT.match(line)) and ("=" in line or match[2] in self._keys):
            help = "write name = value; a name with other characters than letters, digits and _.-* takes single quotes"
            self._reject("syntax error", at, help)
            if match[1] or match[2] in self._keys:
                self._assign(match[1] or match[2], match[3], at)
        else:
            self._reject("syntax error", at, "write name = value on one line, or start a comment with ; or #")

    def _enter(self, section: str, at: Origin) -> None:
        at = written(at, "", f"[{section[:60]}]")
        self._section = section.strip().lower()
        if section not in _SECTIONS:
            self._reject(f"there is no such section{nearest(section[:60], _SECTIONS)}", at)
        elif section == "peers" and self._release < (1, 19):
            self._reject("[peers] needs PgBouncer 1.19", at)
        if self._section != "pgbouncer":
            return
        if lost := [name for name in self.settings if name not in keys.KEPT_BY_A_HEADER]:
            message = f"a second [pgbouncer] header resets {', '.join(lost)} to the default"
            self._report("setting-overridden", Severity.WARNING, message, at, "remove this header")
        for name in lost:
            del self.settings[name]
        self.origin = Origin(Basis.GIVEN, at.file, at.line)

    def _assign(self, name: str, text: str, at: Origin) -> None:
        if self._section is None:
            self._section = "pgbouncer"
            self._reject("a setting comes before any section", at, "put [pgbouncer] above it")
        if self._section == "pgbouncer":
            self.set(name, text, at)
        elif self._section in keys.PAIRS:
            self.add(self._section, name, text, at)

    def _split(self, text: str, at: Origin) -> list[tuple[str, str]]:
        """The pairs of a connection string, as `cstr_get_pair` finds them or else as they were meant."""
        pairs, position = [], 0
        while pair := _PAIR.match(text, position):
            pairs.append((pair[1], pair[3] or pair[2].replace("''", "'")))
            position = pair.end()
        rest = text[position:]
        if self._is_template(text) and rest:
            text = re.sub(r"\{\{[^{}]*\}\}", "${...}", text)
        elif TRAILING_COMMENT.match(rest):
            self._reject("a comment must have a line of its own", at)
            return pairs
        elif rest:
            self._reject("syntax error", at, "write key=value pairs with spaces between; quote a value as 'a b'")
        else:
            return pairs
        found = ((pair[1], pair[3] or (pair[2] or "").replace("''", "'")) for pair in _NEARLY_A_PAIR.finditer(text))
        return [(key, value) for key, value in found if value and key in keys.PAIRS["databases"] | keys.PAIRS["users"]]

    def _key(self, name: str, known: Mapping[str, Key], section: str, at: Origin) -> tuple[str, Kind] | None:
        """The key that was meant, if any version has it."""
        if not (key := known.get(name.lower())):
            close = get_close_matches(name.lower()[:60], known, n=1, cutoff=0.8)
            familiar = close or name in keys.FOREIGN_PAIRS or name in self._keys or known is self._keys
            # An unfamiliar word in a connection string may be the second half of a password.
            what = f"{name[:60]} is not a setting" if familiar else "this line has a key that is not a setting"
            self._reject(f"{what} of {section}", at, f"did you mean {close[0]}?" if close else "remove it")
            return None
        if name not in known:
            self._reject(f"{name} must be in lower case", at, f"write {name.lower()}")
        version = "{}.{}".format
        if self._release < key.since:
            why = f"{name} in {section} needs {version(*key.since)}, and this is {version(*self._release)}"
            self._reject(why, at, "upgrade PgBouncer, or remove it")
        elif self.version and self._release >= key.removed:
            self._reject(f"{name} was removed in {version(*key.removed)}", at, "remove it")
        return name.lower(), key.kind

    def _value(self, name: str, kind: Kind, text: str, at: Origin) -> Value[Scalar] | None:
        if self._is_template(text) and kind is not keys.SECRET:
            return Value(text, unfilled(at))
        value = kind.parse(text)
        if kind in (keys.TEXT, keys.SECRET):
            return Value(text, at)
        if value is None:
            value = keys.intended(kind, text)
            if re.search(r"[;#]|//", text):
                self._reject(f"the comment is part of the value of {name}", at, "move the comment to a line of its own")
            else:
                self._reject(f"{name} must be {kind.expected}", at, "" if value is None else f"write {value}")
        elif kind in (keys.PAIR_INTEGER, keys.PAIR_SECONDS) and not re.fullmatch(r"[+-]?[0-9]+", text):
            self._misread(f"PgBouncer reads this {name} as {value}", at, f"write {kind.expected}")
        elif kind is keys.INTEGER and re.fullmatch(r"0+[1-7][0-7]+", text) and name != "unix_socket_mode":
            self._misread(f"PgBouncer reads {name} as octal, which makes it {value}", at, "drop the leading zero")
        return None if value is None else Value(value, at)

    def _misread(self, message: str, at: Origin, help: str) -> None:
        self._report("setting-misread", Severity.WARNING, message, at, help)

    def _defer(self, first: int) -> None:
        """The `*` entry is parsed at each login, not at the start: its faults turn clients away instead."""
        for index, finding in enumerate(self.findings[first:], first):
            if finding.rule == "config-rejected":
                why = finding.message.partition(": ")[2]
                message = f"PgBouncer starts, but refuses every client of the * entry: {why}"
                self.findings[index] = structs.replace(finding, rule="setting-misread", message=message)


def parse_auth_file(source: Source) -> tuple[dict[str, str], int | None]:
    """The password or verifier of each user, and the line at which PgBouncer gives up on the file, if it does."""
    logins: dict[str, str] = {}
    for line, at in source.lines():
        if match := _LOGIN.match(line):
            logins[match[1].replace('""', '"')] = match[2].replace('""', '"')
        elif not line.startswith(";"):
            return logins, at.line
    return logins, None


def public(text: str) -> str:
    """A value without the password that a slip, such as `host= password=x`, can put into it."""
    return _SPILLED_SECRET.sub("...", text[:4096])


def _shown(kind: Kind, text: str) -> str:
    if kind is keys.SECRET:
        return "..."
    value, *comment = TRAILING_COMMENT.split(text.strip(), maxsplit=1)
    marker = text.strip()[len(value) :][:1]
    shown = f"{value}{marker} ..." if comment and comment[0] else value + marker
    return "".join(filter(str.isprintable, public(shown)))[:120]


def _modelled(version: Value[str]) -> Value[str] | None:
    """The version in a tag such as `v1.23.1-p2`, or the nearest one that is modelled."""
    if not (match := re.search(r"(?<![\d.])1\.(\d{1,2})(\.\d+)?(?!\d)", version.value)):
        return None
    minor = int(match[1])
    if 18 <= minor <= 26:
        return Value(match[0], version.origin)
    return assumed("1.18" if minor < 18 else "1.26", f"the nearest to {match[0]} that pgweir models")

"""Where a client connects: URLs (JDBC, R2DBC and SQLAlchemy's too), libpq's `key=value` and Npgsql's `Key=Value;`.

The password is dropped here, and so is everything that could be part of it.
"""

import re
from collections.abc import Mapping
from typing import Final, Self

from msgspec import Struct, structs

from pgweir.readers.syntax.text import HOLE, Text

MAX_LENGTH: Final = 4096
LOOPBACK: Final = frozenset(("localhost", "127.0.0.1", "::1", "[::1]", "0.0.0.0", "host.docker.internal"))

_SCHEME: Final = re.compile(r"""[\s"']*+((?:[\w+-]++:){1,4})//""")
_POSTGRES: Final = re.compile(r"postg|pgsql|psql|timescale|^pg[x:]", re.IGNORECASE)
_LOCATION: Final = re.compile(
    r"(?P<host>\[[\da-fA-F:]*\]|\$\{[^}]*\}|[^:/?,@\s]*)(?::(?P<port>[^/?,@\s]*))?(?:,[^/?@]*)?"
    r"""(?:/(?P<database>[^?;@\s"']*))?(?:[?;](?P<query>(?:[\w.-]+=.*|[^@]*)))?[\s"']*"""
)
_LOGIN_PARAMETER: Final = re.compile(r"[?&;](?:user(?:name)?|(?:ssl)?password)=", re.IGNORECASE)
_PARAMETER: Final = re.compile(r"""(?<![\w.-])([\w.-]++)=([^&"'\s]*)""")
_LIBPQ: Final = re.compile(r"\b(\w++) *+= *+('(?:\\.|[^'\\])*+'|\S*)")
_ADO: Final = re.compile(r"""(?:^|;) *([A-Za-z][\w ]*?) *= *("[^"]*"|'[^']*'|[^;]*)""")
_FIELDS: Final = {
    "host": "host", "server": "host", "port": "port", "dbname": "database", "database": "database",
    "user": "user", "username": "user", "userid": "user",
}  # fmt: skip


class Address(Struct, frozen=True):
    """A part that is None was not given. One with a hole was given, but cannot be known."""

    host: Text | None = None
    port: Text | None = None
    database: Text | None = None
    user: Text | None = None
    parameters: Mapping[str, Text] = {}
    scheme: str = ""

    @property
    def foreign(self) -> bool:
        """Whether it leads to some other kind of database."""
        return bool(self.scheme) and not _POSTGRES.search(self.scheme)

    @property
    def has_host(self) -> bool:
        """Whether one is given, even if it cannot be seen."""
        return bool(self.host and self.host.value)

    @property
    def hostname(self) -> str:
        """In lower case, or empty if it is not known. A socket's folder counts as this machine."""
        name = self.host.value.strip().lower().rstrip(".") if self.host and self.host.known else ""
        if name.startswith("/cloudsql/"):
            return name.rpartition(":")[2].partition("/")[0] + ".cloudsql"
        if name.startswith(("/", "%2f")) or name in LOOPBACK:
            return "localhost"
        return name if re.fullmatch(r"[\w.-]{1,253}", name) else ""

    @property
    def port_number(self) -> int | None:
        if not self.port or not self.port.value:
            return 5432
        port = self.port.count(1, 65535)
        return port.value if port.known else None

    def over(self, other: Address) -> Self:
        """This address, with what it leaves out taken from the other."""
        missing = {
            part: getattr(other, part)
            for part in ("host", "port", "database", "user")
            if not getattr(self, part) or not getattr(self, part).value
        }
        parameters = {**other.parameters, **self.parameters}
        return structs.replace(self, **missing, parameters=parameters, scheme=self.scheme or other.scheme)


POSTGRES: Final = Address(scheme="postgres")
"""What a driver for PostgreSQL says about an address."""


def parse(text: Text) -> Address | None:
    """The address that the text spells, or None if it is not a connection string."""
    if len(text.value) > MAX_LENGTH:
        return None
    if scheme := _SCHEME.match(text.value):
        return _url(text[scheme.end() :], scheme[1].lower())
    if other := re.match(r"(?:jdbc|r2dbc):(?:h2|hsqldb|derby|oracle|sqlite|tc)\b|sqlite3?:|file:", text.value):
        return Address(scheme=other[0])
    if re.search(r"(?i)(?:^|;) *(?:host|server) *=[^;=]*;", text.value + ";") and ";" in text.value:
        pairs = {match[1].replace(" ", "").lower(): _value(text, match) for match in _ADO.finditer(text.value)}
        return _from_pairs(pairs, "postgres:ado" if "host" in pairs or "port" in pairs else "sqlserver")
    if re.match(r"\s*\w+=", text.value) and re.search(r"\bdbname=|\bhost=.*\buser=|\buser=.*\bhost=", text.value):
        return _from_pairs({match[1]: _value(text, match) for match in _LIBPQ.finditer(text.value)}, "postgres")
    return None


def of(text: Text) -> Address:
    """The address in text that is meant to hold one; all holes if it does not."""
    if found := parse(text):
        return found
    gap = text.saying(HOLE)
    return Address(gap, gap, gap, gap)


def _url(rest: Text, scheme: str) -> Address:
    # A password may hold any character unescaped, so the location is what follows the last `@`. The exception is
    # an `@` in a login that is given as a parameter, as in `host/db?password=a@b`.
    value = rest.value
    login = _LOGIN_PARAMETER.search(value)
    location = _LOCATION.fullmatch(value, value.rfind("@", 0, login.start() if login else None) + 1)
    if not location or not re.fullmatch(r"\d*|.*[\0$].*", location["port"] or ""):
        return structs.replace(of(rest.saying(HOLE)), scheme=scheme)
    parts = {name: rest.group(location, name) for name in ("host", "port", "database") if location[name]}
    if "host" in parts and HOLE in location["host"]:
        parts.setdefault("port", parts["host"])
    if location.start():
        parts["user"] = rest[: min(location.start() - 1, (value + ":").index(":"))]
    query = rest.group(location, "query") if location["query"] else Text("")
    in_parameters = _from_pairs({match[1]: _value(query, match) for match in _PARAMETER.finditer(query.value)}, scheme)
    return in_parameters.over(Address(parts.get("host"), parts.get("port"), parts.get("database"), parts.get("user")))


def _value(text: Text, match: re.Match[str]) -> Text:
    value = text.group(match, 2)
    return (value[1:-1] if value.value.startswith(("'", '"')) else value).named(match[1])


def _from_pairs(pairs: Mapping[str, Text], scheme: str) -> Address:
    parts = {_FIELDS[name]: value for name, value in pairs.items() if name in _FIELDS}
    rest = {name: value for name, value in pairs.items() if name not in _FIELDS and "password" not in name.lower()}
    return Address(**parts, parameters=rest, scheme=scheme)

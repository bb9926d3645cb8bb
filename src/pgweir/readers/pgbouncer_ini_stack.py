"""From a pgbouncer.ini document to a `Pooler`, which holds no secret."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from msgspec import Struct, structs

from pgweir.readers.config_files import PLACEHOLDER, Disk, Source
from pgweir.readers.pgbouncer_ini import Entry, Ini, parse_auth_file, public
from pgweir.readers.pgbouncer_ini_keys import TRAILING_COMMENT, Scalar
from pgweir.stack import Basis, Component, Database, Origin, Pooler, Server, Stack, User, Value, component, unknown
from pgweir.stack.forms import Count, Duration, Flag, Names
from pgweir.stack.values import GIVEN

_YEAR: Final = 366 * 86400.0


class Address(Struct, frozen=True):
    """Where a database entry leads."""

    host: str | None
    """Empty for the default Unix socket; None if a template fills it in. It may be a list with commas."""
    port: int
    origin: Origin

    def __str__(self) -> str:
        host = "postgres" if not self.host or self.host.startswith(("/", "@")) else self.host
        return host if self.port == 5432 else f"{host}:{self.port}"


def to_pooler(ini: Ini, name: str = "", origin: Origin | None = None) -> Pooler:
    """The entries' `server` is left for the caller, who knows what `addresses(ini)` lead to."""
    return Pooler.of(
        name,
        origin or ini.origin or GIVEN,
        **_settings(Pooler, ini.settings),
        version=ini.version,
        logins=_logins(ini),
        databases=[_entry(Database, *named) for named in ini.databases.items()] or None,
        users=[_entry(User, *named) for named in ini.users.items()] or None,
    )


def addresses(ini: Ini) -> dict[str, Address]:
    """By the name of each database entry."""
    found = {}
    for name, entry in ini.databases.items():
        host, port = entry.pairs.get("host", Value("", entry.origin)), entry.pairs.get("port", Value(5432))
        number = port.value if isinstance(port.value, int) else 5432
        found[name] = Address(public(str(host.value))[:240] if host.known else None, number, host.origin)
    return found


def listen_port(ini: Ini) -> int:
    port = ini.settings.get("listen_port")
    return port.value if port and isinstance(port.value, int) else 6432


def unseen_server(name: str, origin: Origin) -> Server:
    """A server of which only the address is known."""
    return Server.of(name, origin, max_connections=unknown(100, f"nothing that was read configures {name}"))


def to_stack(ini: Ini) -> Stack:
    """A pooler on its own, with a server for each address that it names."""
    pooler, where = to_pooler(ini), addresses(ini)
    names = {entry: str(address) if str(address) != pooler.name else "postgres" for entry, address in where.items()}
    servers = {name: unseen_server(name, where[entry].origin) for entry, name in reversed(names.items())}
    entries = [entry.with_(server=Value(names[entry.name], where[entry.name].origin)) for entry in pooler.databases]
    stack = Stack.of(
        servers=list(reversed(servers.values())) or [unseen_server("postgres", pooler.origin)],
        poolers=[pooler.with_(databases=entries or None)],
    )
    return structs.replace(stack, findings=tuple(ini.findings), notes=tuple(ini.notes))


def read_ini(path: Path, version: Value[str] | None = None) -> Ini:
    return Ini(version, Disk()).load(Source.read(path))


def _entry[C: Component](kind: type[C], name: str, entry: Entry) -> C:
    # On these lines a negative number means "inherit".
    pairs = {key: pair for key, pair in entry.pairs.items() if isinstance(pair.value, str) or pair.value >= 0}
    return kind.of(name, entry.origin, **_settings(kind, pairs))


def _settings(kind: type[Component], given: Mapping[str, Value[Scalar]]) -> dict[str, Value[Any]]:
    declared = kind.declarations()
    return {
        name: Value(_modelled(setting, value), value.origin)
        for name, value in given.items()
        if isinstance(setting := declared.get(name), component.Scalar)
    }


def _modelled(setting: component.Scalar[Any], given: Value[Scalar]) -> object:
    """The value in the form and range that the model keeps."""
    form, value = setting.form, given.value
    if not given.known and setting.name not in ("user", "dbname"):
        if setting.name in ("default_pool_size", "pool_size"):
            return 1  # The least that it can be, since 0 is unlimited.
        default = Pooler.declarations().get(setting.name)
        return default.default if isinstance(default, component.Setting) else 0
    if isinstance(value, str):
        text = "".join(filter(str.isprintable, public(value)))
        return form.parse(TRAILING_COMMENT.split(text)[0]) if isinstance(form, Names) else text
    if isinstance(form, Count):
        return max(0, min(int(value), form.most))
    if isinstance(form, Duration):
        return max(0.0, min(float(value), _YEAR))
    return bool(value) if isinstance(form, Flag) else value


def _logins(ini: Ini) -> Value[tuple[str, ...]] | None:
    """The users of `auth_file`, unless others can log in too."""
    auth_type = ini.settings.get("auth_type", Value("md5")).value
    looked_up = ini.settings.get("auth_user", Value("")).value or any(
        "auth_user" in entry.pairs for entry in ini.databases.values()
    )
    if looked_up or auth_type in ("any", "pam", "ldap") or not (source := ini.auth_file()):
        return None
    users = [user for user in parse_auth_file(source)[0] if user.isprintable()]
    if not users or any(PLACEHOLDER.search(user) for user in users):
        return None
    return Value(tuple(users), Origin(Basis.GIVEN, source.file, source.line_offset + 1, "auth_file"))

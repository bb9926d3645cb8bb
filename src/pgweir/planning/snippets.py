"""Settings in the syntax of the program that takes them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from pgweir.planning.differences import Difference
from pgweir.planning.records import Snippet
from pgweir.stack import NEVER, UNLIMITED, Pooler, Server, Service, Stack, duration_text

_NOT_IN_FILES: Final = frozenset(
    {"kind", "version", "provider", "plan", "server", "sidecar", "pairs", "logins", "file_limit", "connect_time"}
    | {"replicas", "max_replicas", "max_surge", "cores", "other_connections", "role_limits", "database_limits"}
)


class _Syntax(NamedTuple):
    where: str
    line: str
    """A template over `key` and `value`."""
    time: str
    """A template over `s` and `ms`."""
    comment: str = "#"


_PYTHON: Final = "{key}={value},"
_JAVASCRIPT: Final = _Syntax("the pool's options", "{key}: {value},", "{ms}", "//")
_SYNTAXES: Final = {
    "hikari": _Syntax("application.properties", "spring.datasource.hikari.{key}={value}", "{ms}"),
    "r2dbc": _Syntax("application.properties", "spring.r2dbc.pool.{key}={value}", "{ms}ms"),
    "pgx": _Syntax("the connection string", "{key}={value}", "{s}s"),
    "database-sql": _Syntax("after sql.Open", "db.{key}({value})", "{ms} * time.Millisecond", "//"),
    "sqlalchemy": _Syntax("create_engine(...)", _PYTHON, "{s}"),
    "psycopg": _Syntax("ConnectionPool(...)", _PYTHON, "{s}"),
    "asyncpg": _Syntax("asyncpg.create_pool(...)", _PYTHON, "{s}"),
    "pgweir": _Syntax("pgweir.Pool(...)", _PYTHON, "{s}"),
    "django": _Syntax("DATABASES", '"{key}": {value},', "{s}"),
    "node-postgres": _JAVASCRIPT,
    "prisma": _JAVASCRIPT,
    "knex": _JAVASCRIPT,
    "sequelize": _JAVASCRIPT,
    "prisma-6": _Syntax("the connection URL", "&{key}={value}", "{s}"),
    "rails": _Syntax("config/database.yml", "{key}: {value}", "{s}"),
    "npgsql": _Syntax("the connection string", "{key}={value};", "{s}"),
}


def snippets(changes: Sequence[Difference], stack: Stack) -> list[Snippet]:
    by_part: dict[tuple[type, str], list[Difference]] = defaultdict(list)
    for change in changes:
        by_part[type(change.part), change.part.name].append(change)
    found = []
    for (_, name), own in by_part.items():
        match part := own[0].part:
            case Service():
                syntax = _SYNTAXES.get(part.pool.kind.value, _Syntax("its settings", "{key} = {value}", "{s}s"))
                where, lines = syntax.where, list(_application(part, own, syntax, stack))
            case Pooler():
                where, lines = "pgbouncer.ini", list(_pooler(part, own))
            case Server():
                where = "postgresql.conf"
                lines = [f"{each.address[0]} = {text}" for each in own if (text := native_text(each))]
        if lines:
            found.append(Snippet(name, where, "\n".join(lines)))
    return found


def native_text(change: Difference) -> str | None:
    """A pooler's or server's value as its own file has it; None for what is not a setting of that file."""
    value = change.value
    if change.address[-1] in _NOT_IN_FILES:
        return None
    if isinstance(value, float):
        return f"'{duration_text(value)}'" if isinstance(change.part, Server) else f"{value:g}"
    return ",".join(value) if isinstance(value, tuple) else str(int(value) if isinstance(value, bool) else value)


def _pooler(pooler: Pooler, changes: list[Difference]) -> Iterator[str]:
    sections: dict[str, dict[str, str]] = defaultdict(dict)
    for change in changes:
        if (text := native_text(change)) is None:
            continue
        match change.address:
            case (section, name, setting):
                key = name if name.replace("_", "").replace("-", "").isalnum() else f"'{name.replace("'", "''")}'"
                sections[section][key] = f"{sections[section].get(key, '')} {setting}={text}".lstrip()
            case (setting,):
                sections["pgbouncer"][setting] = text
    if any(change.address == ("sidecar",) and not change.value for change in changes):
        yield "; Run it as a service of its own, not in each replica."
    for section, settings in sorted(sections.items()):
        yield f"[{section}]"
        if section == "databases":
            yield "; Add to each entry's host, port and dbname."
        yield from (f"{key} = {value}" for key, value in settings.items())


def _application(service: Service, changes: list[Difference], syntax: _Syntax, stack: Stack) -> Iterator[str]:
    pool, kind = service.pool, service.pool.kind.value
    settings = {change.address[1]: change.value for change in changes if len(change.address) == 2}
    if kind == "sqlalchemy" and settings.keys() & {"max_size", "max_idle"}:
        kept = min(pool.max_idle.value, pool.max_size.value)
        settings = {"max_idle": kept, "max_overflow": pool.max_size.value - kept} | settings
        settings.pop("max_size", None)
    for setting, value in settings.items():
        if setting == "prepared_statements":
            yield (
                f"{syntax.comment} "
                + ("Use" if value else f"{pool.traits.prepared_off}, for no")
                + " named statements."
            )
        elif setting == "acquire_timeout" and pool.timeout_per_call:
            yield f"{syntax.comment} Give each call a timeout of {duration_text(value)}: the pool has none of its own."
        elif setting != "kind" and value != NEVER and value < UNLIMITED:
            text = syntax.time.format(s=f"{value:g}", ms=f"{value * 1000:.0f}") if isinstance(value, float) else value
            key = pool.traits.spellings.get(setting, setting)
            outer, _, inner = key.rpartition(".")
            yield f"{outer}.{inner} = {text};" if outer else syntax.line.format(key=key, value=text)
    moved = any(change.address == ("via",) for change in changes) and isinstance(stack.target_of(service), Pooler)
    if moved and service.via:
        yield f"{syntax.comment} Connect to the host and port of {json.dumps(service.via.value)}."

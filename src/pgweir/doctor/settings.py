"""Live settings as a `Pooler` and a `Server`. What is at its default is left to be the default."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

from pgweir.doctor.link import Row
from pgweir.doctor.samples import Trace
from pgweir.readers.pgbouncer_ini import Ini
from pgweir.readers.pgbouncer_ini_keys import PGWEIR_SETTINGS, SETTINGS
from pgweir.readers.pgbouncer_ini_stack import Address, to_pooler
from pgweir.readers.postgresql_conf import Conf
from pgweir.stack import Basis, Component, Database, Origin, Pooler, Server, User, Value

LIVE: Final = Origin(Basis.LIVE)

DATABASE_COLUMNS: Final = {
    "pool_mode": "pool_mode",
    "pool_size": "pool_size",
    "min_pool_size": "min_pool_size",
    "reserve_pool": "reserve_pool_size",
    "reserve_pool_size": "reserve_pool_size",
    "max_connections": "max_db_connections",
    "max_client_connections": "max_db_client_connections",
    "server_lifetime": "server_lifetime",
}
"""The setting that each column of SHOW DATABASES gives."""
USER_COLUMNS: Final = {
    name: name
    for name in ("pool_mode", "pool_size", "reserve_pool_size", "max_user_connections", "max_user_client_connections")
}
_OWN_SOURCES: Final = ("user", "database", "database user", "client", "session")
"""A setting from one of these is the doctor's own login's, and says nothing of other clients."""


def blank_ini(version: Sequence[Row]) -> Ini:
    """For the program that gave this answer to SHOW VERSION. pgweir's own pooler follows the newest PgBouncer."""
    return Ini(None if _is_pgweir(version) else Value(version[0].get("version", ""), LIVE), extra=PGWEIR_SETTINGS)


def _is_pgweir(version: Sequence[Row]) -> bool:
    return version[0].get("version", "").startswith("pgweir")


def live_pooler(trace: Trace) -> Pooler:
    ini, ours = blank_ini(trace.settings["VERSION"]), _is_pgweir(trace.settings["VERSION"])
    for row in trace.settings["CONFIG"]:
        if (key := row.get("key", "")) in Pooler.declarations() and (key in SETTINGS or key in PGWEIR_SETTINGS):
            ini.set(key, row.get("value", ""), LIVE)
    pooler = to_pooler(ini, origin=LIVE).with_(kind=Value("pgweir", LIVE) if ours else None)
    bare = Pooler.of(version=ini.version)
    usual = [key for key in ini.settings if getattr(pooler, key).value == getattr(bare, key).value]
    pooler = pooler.with_(**dict.fromkeys(set(usual) - {"pool_mode", "default_pool_size", "max_client_conn"}))

    databases = [
        _overrides(Database, row, DATABASE_COLUMNS, pooler).with_(
            dbname=Value(row["database"], LIVE) if row["database"] != row["name"] else None,
            user=Value(row["force_user"], LIVE) if "force_user" in row else None,
        )
        for row in _entries(trace)
    ]
    rows = [row for row, _ in _user_rows(trace.settings["USERS"], pooler)]
    users = [user for row in rows if (user := _overrides(User, row, USER_COLUMNS, pooler)).given]
    return pooler.with_(databases=databases or None, users=users or None)


def doubtful_users(trace: Trace, pooler: Pooler) -> set[str]:
    """Those whose own pool size cannot be told from the console."""
    return {row["name"] for row, doubtful in _user_rows(trace.settings["USERS"], pooler) if doubtful}


def user_settings(trace: Trace) -> list[str]:
    """Those that this version shows. Only `pool_mode` can be NULL, and so be missing from every row."""
    columns = {"pool_mode"}.union(*trace.settings["USERS"])
    return [name for name in USER_COLUMNS if name in columns]


def addresses(trace: Trace) -> dict[str, Address]:
    return {row["name"]: Address(row.get("host", ""), int(row.get("port", 5432)), LIVE) for row in _entries(trace)}


def halted(trace: Trace) -> set[str]:
    """The database entries that an administrator has paused."""
    everything = {"key": "paused", "value": "yes"} in trace.settings.get("STATE", ())
    return {row["name"] for row in _entries(trace) if everything or row.get("paused", "0") != "0"}


def live_server(trace: Trace, name: str) -> Server:
    rows = {row["name"]: row for row in trace.settings["settings"]}
    conf = Conf(Value(int(rows.pop("server_version_num")["setting"]) // 10_000, LIVE))
    for key, row in rows.items():
        if key == "max_connections" or row["source"] not in ("default", *_OWN_SOURCES):
            conf.set(key, row["setting"], LIVE)
    server = conf.server(name, LIVE)
    for kind in ("role", "database"):
        if limits := {row["name"]: int(row["most"]) for row in trace.settings["limits"] if row["kind"] == kind}:
            server = server.with_(**{f"{kind}_limits": Value(limits, LIVE)})
    return server


def masked_settings(trace: Trace) -> list[str]:
    return [row["name"] for row in trace.settings.get("settings", ()) if row["source"] in _OWN_SOURCES]


def _entries(trace: Trace) -> list[Row]:
    return [row for row in trace.settings["DATABASES"] if row["name"] != "pgbouncer"]


def _user_rows(rows: Sequence[Row], pooler: Pooler) -> Iterator[tuple[Row, bool]]:
    """Before 1.26, a user with no size of its own is shown with that of the row above."""
    repeats = pooler.release < (1, 26)
    for above, row in zip([{}, *rows], rows, strict=False):
        sizes = (key for key in ("pool_size", "reserve_pool_size") if row.get(key, "").strip())
        stale = {key for key in sizes if repeats and row[key] == above.get(key)}
        yield {key: value for key, value in row.items() if key not in stale}, bool(stale)


def _overrides[C: Component](kind: type[C], row: Row, columns: dict[str, str], pooler: Pooler) -> C:
    """The console shows inherited values as if they were the entry's own, except for a user's sizes and modes."""
    given: dict[str, Value[Any]] = {}
    for column, setting in columns.items():
        if not (text := row.get(column, "").strip()):
            continue
        value: str | int = text if setting == "pool_mode" else max(0, int(float(text)))
        inherited = getattr(pooler, "default_pool_size" if setting == "pool_size" else setting).value
        explicit = setting == "pool_mode" or (kind is User and setting.endswith("size"))
        if explicit or value != (int(inherited) if isinstance(inherited, float) else inherited):
            given[setting] = Value(value, Origin(Basis.LIVE, key=setting, text=f"{setting}={value}"))
    return kind.of(row["name"], LIVE, **given)

"""A stack's servers and poolers, running on this machine.

Only numbers, fixed words and plain names reach their configuration: no host, path or SQL of the user's does.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Final, Self

import psycopg
from psycopg.sql import SQL, Identifier

from pgweir.lab.programs import Program
from pgweir.lab.servers import PgBouncer, Postgres
from pgweir.stack import Component, Database, Pooler, Server, Stack

_NOT_IN_INI: Final = frozenset({
    "kind", "version", "provider", "server", "sidecar", "pairs", "logins", "file_limit", "connect_time", "replicas",
    "max_replicas", "max_surge", "ignore_startup_parameters", "track_extra_parameters",
})  # fmt: skip
_ONLY_IN_PGWEIR: Final = ("max_waiting", "queue_target")
_SLOTS: Final = ("max_connections", "superuser_reserved_connections", "reserved_connections")
_TIMEOUTS: Final = (
    "statement_timeout", "transaction_timeout", "idle_in_transaction_session_timeout", "idle_session_timeout",
    "client_connection_check_interval",
)  # fmt: skip
_LOGGING: Final = {
    "log_connections": "on",
    "log_disconnections": "on",
    "log_line_prefix": "%n %p %e ",
    "log_min_messages": "log",  # In the server's log, this ranks above ERROR.
}
_PROBE: Final = "pgweir_probe"
_RESERVED_NAMES: Final = frozenset({"pgbouncer", "public", "none", "template0", "template1"})


def plain(name: str) -> str:
    """A role's or database's name, or a stand-in for one that needs quoting or that a program keeps for itself."""
    if re.fullmatch(r"(?!pg_|pgweir_)\w{1,63}", name, re.ASCII) and name not in _RESERVED_NAMES:
        return name
    return "name_" + hashlib.sha256(name.encode()).hexdigest()[:12]


class Rig:
    """Sidecars are not started here: each comes and goes with its replica, by `start_pooler`."""

    def __init__(self, stack: Stack, postgres: Program, pgbouncer: Program | None) -> None:
        self.stack = stack
        self.servers: dict[str, Postgres] = {}
        self.poolers: dict[str, list[PgBouncer]] = {pooler.name: [] for pooler in stack.poolers}
        self._postgres, self._pgbouncer = postgres, pgbouncer
        self._started = ExitStack()

    def __enter__(self) -> Self:
        try:
            for server in self.stack.servers:
                self.servers[server.name] = self._start_server(server)
            for pooler in self.stack.poolers:
                for _ in range(0 if pooler.sidecar.value else pooler.replicas.value):
                    self.start_pooler(pooler)
        except BaseException:
            self._started.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    @property
    def probe_dsn(self) -> str:
        """A login like the services', to which none of the scenario's limits apply."""
        return next(iter(self.servers.values())).dsn(_PROBE, "template1", sslmode="disable", gssencmode="disable")

    def start_pooler(self, pooler: Pooler) -> PgBouncer:
        own = pooler.kind.value == "pgweir"
        settings = {name: value for name, value in _settings(pooler) if own or name not in _ONLY_IN_PGWEIR}
        # The lab watches through the console, and that takes one client's place.
        settings["max_client_conn"] = pooler.max_client_conn.value + 1
        settings |= {"log_connections": 0, "log_disconnections": 0, "listen_backlog": 4096}
        databases = {
            entry.name
            if entry.name == "*"
            else plain(entry.name): f"port={self.servers[server.name].port} {_line(entry)}"
            for entry in pooler.databases or [Database("*")]
            if (server := self.stack.server_of(pooler, entry))
        }
        instance = PgBouncer(
            next(iter(self.servers.values())),
            settings,
            databases=databases,
            users={plain(user.name): line for user in pooler.users if (line := _line(user))},
            program=self._pgbouncer,
            command=[sys.executable, "-m", "pgweir", "proxy"] if own else (),
        )
        self.poolers[pooler.name].append(self._started.enter_context(instance))
        return instance

    def _start_server(self, server: Server) -> Postgres:
        roles, databases = self._logins()
        slots = {name: server.given[name].value for name in _SLOTS if name in server.given}
        postgres = Postgres(_LOGGING | slots, roles={_PROBE, *roles}, databases=databases, program=self._postgres)
        self._started.enter_context(postgres)
        with psycopg.connect(postgres.admin_dsn, autocommit=True) as admin:
            for kind, known, limits in (
                ("ROLE", roles, server.role_limits.value),
                ("DATABASE", databases, server.database_limits.value),
            ):
                for name, limit in limits.items():
                    if plain(name) in known:
                        alter = SQL("ALTER {} {} CONNECTION LIMIT {}")
                        admin.execute(alter.format(SQL(kind), Identifier(plain(name)), limit))
            # By role, so that they spare the lab's own connections.
            for name in server.given.keys() & _TIMEOUTS:
                milliseconds = round(server.given[name].value * 1000)
                for role in roles:
                    admin.execute(SQL("ALTER ROLE {} SET {} = {}").format(Identifier(role), SQL(name), milliseconds))
        return postgres

    def hold_other_connections(self) -> None:
        """Take the slots of the clients that the stack does not list."""
        for server in self.stack.servers:
            for _ in range(min(server.other_connections.value, server.max_connections.value)):
                self._started.enter_context(psycopg.connect(self.servers[server.name].admin_dsn))

    def _logins(self) -> tuple[set[str], set[str]]:
        """Every role, and every database, that anything logs in to."""
        roles = {service.user.value for service in self.stack.services}
        databases = {service.database.value for service in self.stack.services}
        for pooler in self.stack.poolers:
            roles |= {entry.user.value for entry in pooler.databases if entry.user}
            databases |= {entry.dbname.value if entry.dbname else entry.name for entry in pooler.databases} - {"*"}
        return set(map(plain, roles)), set(map(plain, databases))


def _line(entry: Component) -> str:
    return " ".join(f"{name}={value}" for name, value in _settings(entry))


def _settings(component: Component) -> Iterator[tuple[str, object]]:
    """What was given, as pgbouncer.ini writes it. The rest is left to the program, whose defaults are on trial too."""
    for name, given in component.given.items():
        match name, given.value:
            case _ if name in _NOT_IN_INI:
                continue
            case "server_check_query" | "server_reset_query", query:
                if not query:  # Any other query is the user's code, so the program's own runs in its place.
                    yield name, ""
            case "reserve_pool_size", size if isinstance(component, Database):
                yield "reserve_pool", size  # The spelling that every version takes.
            case _, str() as word:
                yield name, plain(word)
            case _, number:
                yield name, f"{number:.6f}".rstrip("0").rstrip(".")

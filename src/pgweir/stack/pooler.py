"""A pooler: PgBouncer 1.18 to 1.26, or pgweir's own, which takes the same settings.

Settings keep PgBouncer's meaning of 0. `Pooler.rules_for` resolves overrides and those zeros for one pool.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Final

from msgspec import Struct

from pgweir.stack.component import Component, Option, Setting, Tables, Version
from pgweir.stack.forms import Choice, Count, Duration, Flag, Identifier, Names, Release, Text
from pgweir.stack.replicas import Replicated
from pgweir.stack.service import Service
from pgweir.stack.values import NEVER, UNLIMITED, Basis, Value, assumed

TICK: Final = 1 / 3
"""PgBouncer enforces its timeouts on a timer with this period."""

_MODE: Final = Choice("session", "transaction", "statement")
_COUNT: Final = Count()
_TIME: Final = Duration()


class Database(Component, frozen=True):
    """A line of `[databases]`. The name `*` is a template for every name that has no line."""

    server = Option(Text(), "The server that it reaches. Default: the pooler's.")
    dbname = Option(Identifier(), "The database on the server. Default: the entry's name.")
    user = Option(Identifier(), "Forces every login onto this user, and so into one pool.")
    pool_mode = Option(_MODE, "Overrides the pooler's.")
    pool_size = Option(_COUNT, "Overrides `default_pool_size`.")
    min_pool_size = Option(_COUNT, "Overrides the pooler's.")
    reserve_pool_size = Option(_COUNT, "Overrides the pooler's. Spelled `reserve_pool` before 1.24.")
    max_db_connections = Option(_COUNT, "Overrides the pooler's, unless 0.")
    max_db_client_connections = Option(_COUNT, "Overrides the pooler's, unless 0.", since=(1, 24))
    server_lifetime = Option(_TIME, "Overrides the pooler's, unless 0.", since=(1, 23))
    query_wait_timeout = Option(_TIME, "Overrides the pooler's.", since=(1, 26))


class User(Component, frozen=True):
    """A line of `[users]`."""

    pool_mode = Option(_MODE, "Overrides the database's and the pooler's.")
    pool_size = Option(_COUNT, "Overrides the database's and the pooler's.", since=(1, 23))
    reserve_pool_size = Option(_COUNT, "Overrides the database's and the pooler's.", since=(1, 24))
    max_user_connections = Option(_COUNT, "Overrides the pooler's, unless 0.")
    max_user_client_connections = Option(_COUNT, "Overrides the pooler's, unless 0.", since=(1, 24))
    query_wait_timeout = Option(_TIME, "Overrides the database's and the pooler's.", since=(1, 26))
    query_timeout = Option(_TIME, "Overrides the pooler's, unless 0.", since=(1, 24))
    transaction_timeout = Option(_TIME, "Overrides the pooler's, unless 0.", since=(1, 25))
    idle_transaction_timeout = Option(_TIME, "Overrides the pooler's, unless 0.", since=(1, 24))
    client_idle_timeout = Option(_TIME, "Overrides the pooler's, unless 0.", since=(1, 24))


class PoolRules(Struct, frozen=True, kw_only=True):
    """The settings in force for one login to one database entry. "Off" is `UNLIMITED` or `NEVER` here, not 0."""

    entry: Database
    database: str
    """The name that clients ask for. With `user`, it identifies the pool."""
    user: str
    """The user on the server's side."""
    dbname: str
    pool_mode: Value[str]
    pool_size: Value[int]
    min_pool_size: Value[int]
    reserve_pool_size: Value[int]
    """0 when `reserve_pool_timeout = 0` has switched the reserve off."""
    max_db_connections: Value[int]
    max_user_connections: Value[int]
    max_db_client_connections: Value[int]
    max_user_client_connections: Value[int]
    server_lifetime: Value[float]
    query_wait_timeout: Value[float]
    query_timeout: Value[float]
    transaction_timeout: Value[float]
    idle_transaction_timeout: Value[float]
    client_idle_timeout: Value[float]
    tracked_statements: int
    """Prepared statements that the pooler keeps per server; 0 when it does not track them."""


class Pooler(Replicated, frozen=True):
    default_name: ClassVar[str] = "pgbouncer"

    kind = Setting(Choice("pgbouncer", "pgweir"), assumed("pgbouncer"), "The program: PgBouncer, or `pgweir proxy`.")
    version = Setting(Release(18, 26), assumed("1.26", "the newest"), "PgBouncer's version.")
    provider = Option(Text(), "A managed pooler, whose published settings become estimates for those below.")
    server = Option(Text(), "The server that it reaches. Default: the only one.")
    sidecar = Setting(Flag(), assumed(False), "One instance runs in each replica of the service that uses it.")
    pairs = Option(Count(1, 100_000), "(database, user) pairs in use, those of the listed services included.")
    logins = Option(Names(), "The users who can log in, where they are known.")
    file_limit = Option(Count(1, 1 << 31), "The process's limit on open files.")
    connect_time = Setting(Duration(positive=True), assumed(0.001), "Time for a client to connect and log in.")

    pool_mode = Setting(_MODE, "session", "When a server connection goes back to its pool.")
    default_pool_size = Setting(_COUNT, 20, "Server connections per (database, user) pair; 0 is unlimited.")
    min_pool_size = Setting(_COUNT, 0, "Server connections that a pool with clients keeps open.")
    reserve_pool_size = Setting(_COUNT, 0, "Extra server connections per pair, opened when a client has waited.")
    reserve_pool_timeout = Setting(_TIME, 5.0, "The wait that opens the reserve; 0 switches the reserve off.")
    max_client_conn = Setting(_COUNT, 100, "Client connections per instance.")
    max_db_connections = Setting(_COUNT, 0, "Server connections per database entry; 0 is off.")
    max_user_connections = Setting(_COUNT, 0, "Server connections per user; 0 is off.")
    max_db_client_connections = Setting(_COUNT, 0, "Clients per database entry; 0 is off.", since=(1, 24))
    max_user_client_connections = Setting(_COUNT, 0, "Clients per user; 0 is off.", since=(1, 24))
    max_prepared_statements = Setting(
        _COUNT, 0, "Prepared statements kept per server; 0 is no tracking.", since=(1, 21), changes={(1, 24): 200}
    )
    query_wait_timeout = Setting(_TIME, 120.0, "Longest wait for a server; 0 is off.")
    query_wait_notify = Setting(
        _TIME, 0.0, "Wait after which a client gets a NOTICE; 0 is off.", since=(1, 25), changes={(1, 25): 5.0}
    )
    query_timeout = Setting(_TIME, 0.0, "Longest query, its wait included; 0 is off.")
    transaction_timeout = Setting(_TIME, 0.0, "Longest transaction, its wait included; 0 is off.", since=(1, 25))
    idle_transaction_timeout = Setting(_TIME, 0.0, "Longest silence inside a transaction; 0 is off.")
    client_idle_timeout = Setting(_TIME, 0.0, "Longest silence of a client that holds no server; 0 is off.")
    client_login_timeout = Setting(_TIME, 60.0, "Longest login; 0 is off.")
    server_lifetime = Setting(_TIME, 3600.0, "Age at which a server connection is recycled; 0 uses each once.")
    server_idle_timeout = Setting(_TIME, 600.0, "Closes an unused server connection; 0 is off.")
    server_connect_timeout = Setting(_TIME, 15.0, "Longest login to the server.")
    server_login_retry = Setting(_TIME, 15.0, "Back-off after a failed login to the server.")
    server_check_delay = Setting(_TIME, 30.0, "Idle time after which a server connection is checked before reuse.")
    server_check_query = Setting(
        Text(4096), "select 1", "The check; blank switches it off.", changes={(1, 25): "<empty>"}
    )
    server_reset_query = Setting(Text(4096), "DISCARD ALL", "Run when a session-mode client leaves.")
    server_reset_query_always = Setting(Flag(), False, "Run the reset query in every mode.")
    server_round_robin = Setting(Flag(), False, "Reuse the server connection that has been idle longest.")
    ignore_startup_parameters = Setting(Names(), (), "Startup parameters that are accepted and dropped.")
    track_extra_parameters = Setting(
        Names(),
        (),
        "Further parameters that follow a client from server to server.",
        since=(1, 20),
        changes={(1, 20): ("IntervalStyle",), (1, 26): ()},
    )

    server_budget = Setting(Flag(), True, "`pgweir` only: keep all pools together within the server's free slots.")
    server_headroom = Setting(_COUNT, 1, "`pgweir` only: slots that the budget leaves free for other clients.")
    max_waiting = Setting(_COUNT, 0, "`pgweir` only: clients that may wait in one pool; 0 is unlimited.")
    queue_target = Setting(_TIME, 0.0, "`pgweir` only: under lasting overload, shed clients at this wait; 0 is off.")

    databases = Tables(Database, "The `[databases]` section, by name. Default: `*`.", keyed=True)
    users = Tables(User, "The `[users]` section, by name.", keyed=True)

    @property
    def program(self) -> str:
        return "pgweir proxy" if self.kind.value == "pgweir" else "PgBouncer {}.{}".format(*self.release)

    @cached_property
    def release(self) -> Version:
        return tuple(int(number) for number in self.version.value.split(".")[:2])

    @property
    def tracked_parameters(self) -> frozenset[str]:
        """In lower case: the parameters that a client may set at startup, and that follow it between servers."""
        names = {"application_name", "client_encoding", "datestyle", "standard_conforming_strings", "timezone"}
        if self.release >= (1, 26):
            names |= {"default_transaction_read_only", "intervalstyle", "scram_iterations"}
            names |= {"search_path", "session_authorization"}
        return frozenset(names | {name.lower() for name in self.track_extra_parameters.value})

    @cached_property
    def _entries(self) -> Mapping[str, Database]:
        return {entry.name: entry for entry in self.databases} or {"*": Database("*", self.origin)}

    @cached_property
    def _users(self) -> Mapping[str, User]:
        return {user.name: user for user in self.users}

    def rules_of(self, service: Service) -> PoolRules | None:
        """What applies to a service. One whose database is not known is taken to use the first entry."""
        rules = self.rules_for(service.database.value, service.user.value)
        if rules is None and service.database.origin.basis in (Basis.ASSUMED, Basis.UNKNOWN):
            return self.rules_for(self.databases[0].name, service.user.value)
        return rules

    def rules_for(self, database: str, login: str) -> PoolRules | None:
        """What applies when `login` connects to `database`, or None if there is no such entry."""
        entry = self._entries.get(database) or self._entries.get("*")
        if entry is None:
            return None
        name = entry.user.value if entry.user else login
        # Limits on servers follow the user on the server's side; those on clients follow the login.
        user, client = self._users.get(name, _NOBODY), self._users.get(login, _NOBODY)
        mode = user.pool_mode or entry.pool_mode or self.pool_mode
        reserve = user.reserve_pool_size or entry.reserve_pool_size or self.reserve_pool_size
        tracks = mode.value != "session" and self.has("max_prepared_statements")
        return PoolRules(
            entry=entry,
            database=database,
            user=name,
            dbname=entry.dbname.value if entry.dbname else database,
            pool_mode=mode,
            pool_size=_cap(user.pool_size or entry.pool_size or self.default_pool_size),
            min_pool_size=entry.min_pool_size or self.min_pool_size,
            reserve_pool_size=reserve
            if self.reserve_pool_timeout.value
            else Value(0, self.reserve_pool_timeout.origin),
            max_db_connections=_cap(_nonzero(entry.max_db_connections) or self.max_db_connections),
            max_user_connections=_cap(_nonzero(user.max_user_connections) or self.max_user_connections),
            max_db_client_connections=_cap(_nonzero(entry.max_db_client_connections) or self.max_db_client_connections),
            max_user_client_connections=_cap(
                _nonzero(client.max_user_client_connections) or self.max_user_client_connections
            ),
            server_lifetime=_nonzero(entry.server_lifetime) or self.server_lifetime,
            query_wait_timeout=_time(client.query_wait_timeout or entry.query_wait_timeout or self.query_wait_timeout),
            query_timeout=_time(_nonzero(user.query_timeout) or self.query_timeout),
            transaction_timeout=_time(_nonzero(user.transaction_timeout) or self.transaction_timeout),
            idle_transaction_timeout=_time(_nonzero(user.idle_transaction_timeout) or self.idle_transaction_timeout),
            client_idle_timeout=_time(_nonzero(client.client_idle_timeout) or self.client_idle_timeout),
            tracked_statements=self.max_prepared_statements.value if tracks else 0,
        )


_NOBODY: Final = User()


def _nonzero[T](override: Value[T] | None) -> Value[T] | None:
    return override if override and override.value else None


def _cap(limit: Value[int]) -> Value[int]:
    return limit if limit.value > 0 else Value(UNLIMITED, limit.origin)


def _time(limit: Value[float]) -> Value[float]:
    return limit if limit.value > 0 else Value(NEVER, limit.origin)

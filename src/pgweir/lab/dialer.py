"""How a service's connections are made, and spoken to.

Each round trip adds the load generator's own delays to the time for which a server is held. So the lab makes only
those that the outcome can depend on, and leaves the rest of a transaction's time to its query.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import asyncpg  # type: ignore[import-untyped]

from pgweir.lab.causes import Failure
from pgweir.lab.rig import plain
from pgweir.lab.servers import Daemon, password_of
from pgweir.lab.sessions import AsyncpgSession, LibpqSession, Psycopg, PsycopgSession, Session
from pgweir.sim.engine.meter import Meter
from pgweir.sim.inputs import route_of
from pgweir.stack import Service, Stack


class Driver(NamedTuple):
    untracked: bool
    """Named statements meet a pooler that does not follow them, so every habit of the driver shows."""
    sends_blocks: bool
    """`BEGIN` and `COMMIT` are round trips. Otherwise a transaction is one pipeline, which also keeps to one server."""
    prepares_apart: bool


def driver_of(stack: Stack, service: Service) -> Driver:
    _, _, rules = route_of(stack, service)
    mode, work = rules.pool_mode.value if rules else "session", service.work
    untracked = bool(rules and mode != "session" and not rules.tracked_statements)
    untracked &= service.pool.prepared_statements.value
    opens_blocks = service.opens_blocks(mode)
    sends_blocks = opens_blocks and (untracked or work.transaction_block.value or work.in_transaction.value)
    return Driver(untracked, sends_blocks, service.pool.traits.prepares_apart and not opens_blocks)


class Dialer:
    """Makes one process's connections, each to the daemon that `choose` gives, and keeps count of them."""

    def __init__(self, service: Service, driver: Driver, choose: Callable[[], Awaitable[Daemon]], meter: Meter) -> None:
        self._sessions: list[Session] = []
        self._driver, self._choose, self._meter = driver, choose, meter
        self._pool = pool = service.pool
        self._kept = pool.statement_cache_size.value if pool.prepared_statements.value else 0
        self._login = plain(service.user.value), plain(service.database.value)
        self._gone = False

    @property
    def open(self) -> int:
        self._sessions = [session for session in self._sessions if not session.closed]
        return len(self._sessions)

    async def psycopg(self) -> Psycopg:
        dsn = (await self.daemon()).dsn(*self._login, sslmode="disable", gssencmode="disable")
        connection: Psycopg = await self._count(Psycopg.connect(dsn, autocommit=True))
        if self._driver.untracked and self._pool.kind.value in ("psycopg", "sqlalchemy"):
            connection.prepared_max = self._kept
            connection.session = PsycopgSession(connection)
        else:
            connection.session = LibpqSession(connection, self._pool.traits, self._kept, self._driver.prepares_apart)
        self._sessions.append(connection.session)
        return connection

    async def asyncpg(self, *_: object, **options: Any) -> Any:
        daemon, (user, database) = await self.daemon(), self._login
        options |= {"host": daemon.host, "port": daemon.port, "ssl": False, "statement_cache_size": self._kept}
        connecting = asyncpg.connect(user=user, database=database, password=password_of(user), **options)
        connection = await self._count(connecting)
        self._sessions.append(AsyncpgSession(connection))
        return connection

    def hang_up(self) -> None:
        """Close every connection, in use or not, as the end of the process would."""
        self._gone = True
        for session in self._sessions:
            session.sever()

    async def daemon(self) -> Daemon:
        if self._gone:
            raise Failure("replica_stopped", "the replica is killed at the end of its grace period")
        return await self._choose()

    async def _count(self, connecting: Awaitable[Any]) -> Any:
        try:
            connection = await connecting
        except Exception:
            self._meter.usage.refused += 1
            raise
        self._meter.opened()
        return connection

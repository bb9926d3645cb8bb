"""The pool in one application process: the real library where it is Python's, and otherwise `core` with its policy."""

import asyncio
from contextlib import suppress
from typing import Any, Final, Protocol

import asyncpg  # type: ignore[import-untyped]
import psycopg_pool
from sqlalchemy import AsyncAdaptedQueuePool, exc
from sqlalchemy.util import await_, greenlet_spawn

from pgweir.client.errors import PoolFull, PoolTimeout
from pgweir.client.pool import AsyncPool
from pgweir.lab.causes import Failure
from pgweir.lab.dialer import Dialer
from pgweir.lab.sessions import AsyncpgSession, Psycopg, PsycopgSession
from pgweir.policies import app_policy
from pgweir.stack import NEVER, UNLIMITED, AppPool

_A_YEAR: Final = 365 * 86400.0
"""For libraries that have no word for "never"."""
_MOST_HOLDERS: Final = 20_000
"""asyncpg makes an object for each connection that it may ever have."""


class ProcessPool(Protocol):
    """`acquire` gives a `Session`. It raises `Failure` for the pool's own refusals, or else the driver's error."""

    def __init__(self, pool: AppPool, dialer: Dialer) -> None: ...

    async def open(self) -> None: ...

    async def acquire(self) -> Any: ...

    async def release(self, session: Any) -> None: ...

    async def close(self) -> None: ...


class _Psycopg:
    def __init__(self, pool: AppPool, dialer: Dialer) -> None:
        class Dialed(Psycopg):
            @classmethod
            async def connect(cls, *_: Any, **__: Any) -> Any:
                return await dialer.psycopg()

        self._pool = psycopg_pool.AsyncConnectionPool(
            connection_class=Dialed,
            min_size=pool.min_size.value,
            max_size=pool.max_size.value,
            timeout=min(pool.acquire_timeout.value, _A_YEAR),
            max_waiting=pool.max_waiting.value if pool.max_waiting else 0,
            max_lifetime=min(pool.max_lifetime.value, _A_YEAR),
            max_idle=min(pool.idle_timeout.value, _A_YEAR),
            open=False,
        )

    async def open(self) -> None:
        await self._pool.open()

    async def acquire(self) -> PsycopgSession:
        try:
            return (await self._pool.getconn()).session
        except psycopg_pool.PoolTimeout as error:
            raise Failure("acquire_timeout", f"PoolTimeout: {error}") from None
        except psycopg_pool.TooManyRequests as error:
            raise Failure("queue_full", f"TooManyRequests: {error}") from None

    async def release(self, session: Any) -> None:
        await self._pool.putconn(session.connection)

    async def close(self) -> None:
        await self._pool.close(timeout=0)


class _SQLAlchemy:
    """The pool alone. An engine would add its compiler's time, which is no part of the scenario."""

    def __init__(self, pool: AppPool, dialer: Dialer) -> None:
        def connect() -> Any:
            return await_(dialer.psycopg()).session

        self._checkouts: dict[PsycopgSession, Any] = {}
        size, lifetime = pool.max_size.value, pool.max_lifetime.value
        kept = max(1, min(size, pool.max_idle.value))  # To SQLAlchemy, 0 means no limit.
        self._pool = AsyncAdaptedQueuePool(
            connect,
            pool_size=kept,
            max_overflow=-1 if size >= UNLIMITED else size - kept,
            timeout=min(pool.acquire_timeout.value, _A_YEAR),
            recycle=-1 if lifetime == NEVER else lifetime,
            reset_on_return=None,
        )

    async def open(self) -> None:
        """It connects only on demand."""

    async def acquire(self) -> PsycopgSession:
        try:
            checkout: Any = await greenlet_spawn(self._pool.connect)
        except exc.TimeoutError as error:
            raise Failure("acquire_timeout", f"sqlalchemy.exc.TimeoutError: {error.args[0]}") from None
        session: PsycopgSession = checkout.dbapi_connection
        self._checkouts[session] = checkout
        return session

    async def release(self, session: Any) -> None:
        checkout = self._checkouts.pop(session)
        await greenlet_spawn(checkout.invalidate if session.closed else checkout.close)

    async def close(self) -> None:
        await greenlet_spawn(self._pool.dispose)


class _Asyncpg:
    def __init__(self, pool: AppPool, dialer: Dialer) -> None:
        self._settings, self._dialer = pool, dialer
        self._opened = asyncio.Event()

    async def open(self) -> None:
        """One refused connect fails the whole pool. A scenario's pools start as full as the limits allow instead."""
        pool, minimum = self._settings, self._settings.min_size.value
        while not self._opened.is_set():
            with suppress(Exception):
                self._pool = await asyncpg.create_pool(
                    connect=self._dialer.asyncpg,
                    min_size=minimum,
                    max_size=min(pool.max_size.value, _MOST_HOLDERS),
                    max_inactive_connection_lifetime=min(pool.idle_timeout.value, _A_YEAR),
                )
                self._opened.set()
            minimum //= 2

    async def acquire(self) -> AsyncpgSession:
        await self._opened.wait()
        try:
            async with asyncio.timeout(min(self._settings.acquire_timeout.value, _A_YEAR)):
                return AsyncpgSession(await self._pool.acquire())
        except TimeoutError:
            raise Failure("acquire_timeout", "TimeoutError") from None

    async def release(self, session: Any) -> None:
        await self._pool.release(session.connection)

    async def close(self) -> None:
        if self._opened.is_set():
            self._pool.terminate()


class _Core:
    def __init__(self, pool: AppPool, dialer: Dialer) -> None:
        self._settings = pool
        self._pool = AsyncPool.from_policy(dialer.psycopg, app_policy(pool))

    async def open(self) -> None:
        """It began to fill when it was made."""

    async def acquire(self) -> PsycopgSession:
        try:
            return (await self._pool.acquire()).session
        except PoolTimeout:
            raise Failure("acquire_timeout", self._settings.timeout_error) from None
        except PoolFull as error:
            raise Failure("queue_full", str(error)) from None

    async def release(self, session: Any) -> None:
        await self._pool.release(session.connection)

    async def close(self) -> None:
        await self._pool.close()


REAL_POOLS: Final[dict[str, type[ProcessPool]]] = {"psycopg": _Psycopg, "sqlalchemy": _SQLAlchemy, "asyncpg": _Asyncpg}


def pool_for(pool: AppPool, dialer: Dialer) -> ProcessPool:
    return REAL_POOLS.get(pool.kind.value, _Core)(pool, dialer)

"""One application connection, over each of the drivers that the lab uses.

A query sleeps on the server, and answers with its statement's number and the time that it took there. Cancelling the
task that waits for it sends a real cancel request.
"""

import asyncio
import os
import socket
from collections import Counter
from contextlib import suppress
from typing import Any, Protocol

import psycopg
from psycopg import pq

from pgweir.core.statements import StatementCache
from pgweir.lab.causes import failure_of
from pgweir.stack import AppPool

type Psycopg = psycopg.AsyncConnection[Any]


def sleep_query(statement: int, parameter: str = "$1") -> str:
    return f"SELECT {statement}, pg_sleep({parameter}), date_part('epoch', clock_timestamp() - statement_timestamp())"


class Session(Protocol):
    async def query(self, statement: int, seconds: float) -> tuple[int, float]: ...

    async def command(self, sql: str) -> None: ...

    def sever(self) -> None:
        """Hang up, without a word to the server."""


class PsycopgSession:
    def __init__(self, connection: Psycopg, checkout: Any = None) -> None:
        self.connection = connection
        self.checkout = checkout
        """What the pool wants back, if that is not the connection."""

    async def query(self, statement: int, seconds: float) -> tuple[int, float]:
        cursor = await self.connection.execute(sleep_query(statement, "%s").encode(), (seconds,))
        [(ran, _, took)] = await cursor.fetchall()
        return ran, took

    async def command(self, sql: str) -> None:
        await self.connection.execute(sql.encode(), prepare=False)

    def close(self) -> None:
        self.connection.pgconn.finish()

    def sever(self) -> None:
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self.connection.fileno())) as wire:
            wire.shutdown(socket.SHUT_RDWR)


class AsyncpgSession:
    def __init__(self, connection: Any) -> None:
        self.connection = connection

    async def query(self, statement: int, seconds: float) -> tuple[int, float]:
        ran, _, took = await self.connection.fetchrow(sleep_query(statement), seconds)
        return ran, took

    async def command(self, sql: str) -> None:
        await self.connection.execute(sql)

    def sever(self) -> None:
        self.connection.terminate()


class LibpqSession(PsycopgSession):
    """Stands in for the driver of another language: it names and keeps prepared statements as that one does."""

    def __init__(self, connection: Psycopg, pool: AppPool) -> None:
        super().__init__(connection)
        self._pool = pool
        self._runs = Counter[int]()
        self._cache = StatementCache()
        self._names: dict[int, bytes] = {}
        self._named = 0

    async def query(self, statement: int, seconds: float) -> tuple[int, float]:
        libpq, parameters = self.connection.pgconn, [b"%f" % seconds]
        if name := await self._prepare(statement):
            libpq.send_query_prepared(name, parameters)
        else:
            libpq.send_query_params(sleep_query(statement).encode(), parameters)
        try:
            result = await self._result()
        except psycopg.Error as error:
            if self._pool.traits.prepares_again and failure_of(error).cause == "prepared_statement_missing":
                self._cache.forget(statement)
            raise
        return int(result.get_value(0, 0) or 0), float(result.get_value(0, 2) or 0)

    async def command(self, sql: str) -> None:
        self.connection.pgconn.send_query(sql.encode())
        await self._result()

    async def _prepare(self, statement: int) -> bytes | None:
        pool, libpq = self._pool, self.connection.pgconn
        self._runs[statement] += 1
        names = pool.prepared_statements.value and pool.statement_cache_size.value
        if not names or self._runs[statement] < pool.traits.prepares_on_run:
            return None
        if not self._cache.has(statement):
            self._named += 1
            name = pool.traits.statement_name.format(
                statement if pool.traits.names_by == "text" else self._named
            ).encode()
            libpq.send_prepare(name, sleep_query(statement).encode())
            await self._result()
            self._names[statement] = name
        self._cache.use(statement)
        if (oldest := self._cache.evict(pool.statement_cache_size.value)) is not None:
            libpq.send_close_prepared(self._names.pop(oldest))
            await self._result()
        return self._names[statement]

    async def _result(self) -> pq.abc.PGresult:
        libpq, loop = self.connection.pgconn, asyncio.get_running_loop()
        results: list[pq.abc.PGresult] = []
        answered = loop.create_future()
        descriptor = libpq.socket

        def read() -> None:
            try:
                libpq.consume_input()
                while not libpq.is_busy():
                    if (result := libpq.get_result()) is None:
                        break
                    results.append(result)
                else:
                    return
            except psycopg.OperationalError:  # The socket has closed. What came before it says why.
                results.append(libpq.make_empty_result(pq.ExecStatus.FATAL_ERROR))
            loop.remove_reader(descriptor)
            answered.set_result(None)

        loop.add_reader(descriptor, read)
        try:
            await asyncio.shield(answered)
        except asyncio.CancelledError:
            with suppress(psycopg.Error):
                await self.connection.cancel_safe()
            await asyncio.shield(answered)
            raise
        if results[0].status == pq.ExecStatus.FATAL_ERROR:
            raise psycopg.OperationalError(results[0].get_error_message())
        return results[0]

"""One application connection, over each of the drivers that the lab uses.

A query sleeps on the server, and answers with its statement's number and the time that it took there. Cancelling the
task that waits for it sends a real cancel request.
"""

import asyncio
import os
import socket
from collections import Counter
from contextlib import suppress
from typing import Any, Final, Protocol

import psycopg
from psycopg import pq

from pgweir.core.statements import StatementCache
from pgweir.lab.causes import failure_of
from pgweir.stack.pool_kinds import PoolKind

_LOOK_AGAIN_S: Final = 1


class Psycopg(psycopg.AsyncConnection[Any]):
    session: PsycopgSession


def sleep_query(statement: int, parameter: str = "$1") -> str:
    return f"SELECT {statement}, pg_sleep({parameter}), date_part('epoch', clock_timestamp() - statement_timestamp())"


class Session(Protocol):
    @property
    def closed(self) -> bool: ...

    async def query(self, statement: int, seconds: float) -> tuple[int, float]: ...

    async def command(self, sql: str) -> None: ...

    def sever(self) -> None:
        """Hang up, without a word to the server."""


class PsycopgSession:
    def __init__(self, connection: Psycopg) -> None:
        self.connection = connection

    @property
    def closed(self) -> bool:
        return self.connection.closed

    async def query(self, statement: int, seconds: float) -> tuple[int, float]:
        cursor = await self.connection.execute(sleep_query(statement, "%s").encode(), (seconds,))
        [(ran, _, took)] = await cursor.fetchall()
        return ran, took

    async def command(self, sql: str) -> None:
        if sql == "ROLLBACK":  # The method also makes psycopg forget its statements.
            await self.connection.rollback()
        else:
            await self.connection.execute(sql.encode(), prepare=False)

    def close(self) -> None:
        """To SQLAlchemy's pool, this object is the connection."""
        self.connection.pgconn.finish()

    def sever(self) -> None:
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self.connection.fileno())) as wire:
            wire.shutdown(socket.SHUT_RDWR)


class AsyncpgSession:
    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @property
    def closed(self) -> bool:
        return bool(self.connection.is_closed())

    async def query(self, statement: int, seconds: float) -> tuple[int, float]:
        ran, _, took = await self.connection.fetchrow(sleep_query(statement), seconds)
        return ran, took

    async def command(self, sql: str) -> None:
        await self.connection.execute(sql)

    def sever(self) -> None:
        self.connection.terminate()


class LibpqSession(PsycopgSession):
    """Stands in for any driver, at a fraction of its cost: it names and keeps prepared statements as that one does."""

    def __init__(self, connection: Psycopg, traits: PoolKind, kept: int = 0, prepares_apart: bool = False) -> None:
        super().__init__(connection)
        self._traits, self._kept, self._prepares_apart = traits, kept, prepares_apart
        self._runs = Counter[int]()
        self._cache = StatementCache()
        self._names: dict[int, bytes] = {}
        self._named = 0

    async def query(self, statement: int, seconds: float) -> tuple[int, float]:
        libpq, traits = self.connection.pgconn, self._traits
        text, parameters = sleep_query(statement).encode(), [b"%f" % seconds]
        self._runs[statement] += 1
        try:
            libpq.enter_pipeline_mode()
            if self._runs[statement] < traits.prepares_on_run or not self._kept:
                libpq.send_query_params(text, parameters)
            else:
                if not self._cache.use(statement):
                    self._prepare(statement, text)
                    if self._prepares_apart:
                        await self._exchange()
                        libpq.enter_pipeline_mode()
                libpq.send_query_prepared(self._names[statement], parameters)
            result = await self._exchange()
        except psycopg.Error as error:
            cause = failure_of(error).cause
            if cause == "prepared_statement_exists" or (
                cause == "prepared_statement_missing" and traits.prepares_again
            ):
                self._cache.forget(statement)
            raise
        return int(result.get_value(0, 0) or 0), float(result.get_value(0, 2) or 0)

    async def command(self, sql: str) -> None:
        self.connection.pgconn.enter_pipeline_mode()
        self.connection.pgconn.send_query_params(sql.encode(), None)
        await self._exchange()

    def _prepare(self, statement: int, text: bytes) -> None:
        libpq, traits = self.connection.pgconn, self._traits
        if (oldest := self._cache.evict(self._kept)) is not None:
            libpq.send_close_prepared(self._names.pop(oldest))
        self._named += 1
        name = traits.statement_name.format(statement if traits.names_by == "text" else self._named).encode()
        self._names[statement] = name
        libpq.send_prepare(name, text)

    async def _exchange(self) -> pq.abc.PGresult:
        """Send what is queued in one round trip, and give its last result."""
        libpq, loop = self.connection.pgconn, asyncio.get_running_loop()
        results: list[pq.abc.PGresult] = []
        answered, descriptor = loop.create_future(), libpq.socket

        def read() -> None:
            with suppress(psycopg.OperationalError):  # The socket has closed. What came before it says why.
                libpq.consume_input()
            while not libpq.is_busy():
                result = libpq.get_result()
                if result and result.status != pq.ExecStatus.PIPELINE_SYNC:
                    results.append(result)
                elif result or self.connection.closed:
                    loop.remove_reader(descriptor)
                    answered.set_result(None)
                    return

        async def wait() -> None:
            """uvloop drops the reader of a socket that was reset, without calling it; so look at once, and again."""
            while not answered.done():
                read()
                await asyncio.wait([answered], timeout=_LOOK_AGAIN_S)

        libpq.pipeline_sync()
        loop.add_reader(descriptor, read)
        try:
            await wait()
        except asyncio.CancelledError:
            with suppress(psycopg.Error):
                await self.connection.cancel_safe()
            await wait()
            raise
        finally:
            with suppress(psycopg.OperationalError):
                libpq.exit_pipeline_mode()  # The pool tests an idle connection with a plain query.
        failed = [result for result in results if result.status == pq.ExecStatus.FATAL_ERROR]
        if failed or not results:
            raise psycopg.OperationalError((failed[0] if failed else libpq).get_error_message())
        return results[-1]

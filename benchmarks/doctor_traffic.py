"""An application for the doctor to look at, which keeps its own record of what it asked for and what it got."""

import asyncio
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import psycopg

# It reads a table, as real work does: until a backend has, it reports nothing to pg_stat_database.
_QUERY = "SELECT pg_sleep({:.6f}), extract(epoch FROM clock_timestamp() - now())::float FROM pg_am LIMIT 1"


@dataclass
class Request:
    arrived: float
    ended: float | None = None
    held: float | None = None
    """By PostgreSQL's own clock; None unless it was served."""


class Traffic:
    """Runs while it is entered. With a `rate`, callers arrive whatever happens; else each client asks again at once.

    `hold` is a transaction's time, or a function that draws it. Arrivals are evenly spaced unless `poisson`.
    """

    def __init__(
        self,
        dsn: str,
        clients: int,
        hold: float | Callable[[random.Random], float],
        rate: float | None = None,
        poisson: bool = False,
    ) -> None:
        self.requests: list[Request] = []
        self._dsn, self._clients, self._hold, self._rate, self._poisson = dsn, clients, hold, rate, poisson
        self._random = random.Random(rate or clients)
        self._connected, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))

    def __enter__(self) -> Self:
        self._thread.start()
        self._connected.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._thread.join()

    def between(self, start: float, end: float) -> list[Request]:
        """Those that arrived between two readings of `time.monotonic`."""
        return [request for request in self.requests if start <= request.arrived < end]

    async def _connect(self) -> psycopg.AsyncConnection:
        return await psycopg.AsyncConnection.connect(self._dsn, autocommit=True, prepare_threshold=None)

    async def _run(self) -> None:
        try:
            connections = [await self._connect() for _ in range(self._clients)]
        finally:
            self._connected.set()
        callers: asyncio.Queue[Request] = asyncio.Queue()
        clients = [asyncio.create_task(self._client(connection, callers)) for connection in connections]
        due = time.monotonic()
        while not self._stopping:
            rate = self._rate or 100
            due += self._random.expovariate(rate) if self._poisson else 1 / rate
            await asyncio.sleep(due - time.monotonic())
            if self._rate:
                callers.put_nowait(self._arrival())
        callers.shutdown(immediate=True)
        await asyncio.gather(*clients)

    def _arrival(self) -> Request:
        self.requests.append(Request(time.monotonic()))
        return self.requests[-1]

    async def _client(self, connection: psycopg.AsyncConnection, callers: asyncio.Queue[Request]) -> None:
        with suppress(asyncio.QueueShutDown, psycopg.OperationalError):
            while not self._stopping:
                request = await callers.get() if self._rate else self._arrival()
                hold = self._hold(self._random) if callable(self._hold) else self._hold
                try:
                    [(_, request.held)] = await (await connection.execute(_QUERY.format(hold))).fetchall()
                    request.ended = time.monotonic()
                except psycopg.OperationalError:  # The pooler hangs up on a client that has waited for too long.
                    await connection.close()
                    connection = await self._connect()
        await connection.close()

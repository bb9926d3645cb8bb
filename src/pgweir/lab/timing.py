"""Keeping time on a real machine: what it adds to a query, and how late it runs."""

import asyncio
import statistics
import time
from collections.abc import Awaitable

import psycopg
from msgspec import Struct

from pgweir.lab.sessions import LibpqSession
from pgweir.sim.engine.books import Histogram
from pgweir.stack import AppPool

_PROBES = 15
_PROBE_MS = 5


def sleep_argument(milliseconds: int) -> float:
    """pg_sleep waits whole milliseconds, rounded up. A little less than the aim keeps it from waiting one more."""
    return max(0.0, (milliseconds - 0.25) / 1000)


class Calibration(Struct, frozen=True, kw_only=True):
    """Medians on the idle server, in seconds."""

    login: float
    round_trip: float
    overhead: float
    """What a query takes beyond its sleep, as the client sees it."""
    oversleep: float
    """The part of that which the server sees."""


async def calibrate(dsn: str) -> Calibration:
    logins, trips, overheads, oversleeps = [], [], [], []
    for _ in range(_PROBES):
        connecting, connection = await _timed(psycopg.AsyncConnection.connect(dsn, autocommit=True))
        async with connection:
            session = LibpqSession(connection, AppPool())
            first, _ = await _timed(session.query(0, 0))  # A new backend has its catalogs still to read.
            elapsed, (_, took) = await _timed(session.query(0, sleep_argument(_PROBE_MS)))
            trips.append((await _timed(session.command("SELECT")))[0])
        logins.append(connecting + first)
        overheads.append(elapsed - _PROBE_MS / 1000)
        oversleeps.append(took - _PROBE_MS / 1000)
    login, trip, overhead, oversleep = map(statistics.median, (logins, trips, overheads, oversleeps))
    return Calibration(login=round(login - trip, 4), round_trip=trip, overhead=overhead, oversleep=oversleep)


async def _timed[T](job: Awaitable[T]) -> tuple[float, T]:
    start = time.monotonic()
    value = await job
    return time.monotonic() - start, value


class Lag(Struct, frozen=True):
    mean_ms: float
    p99_ms: float


class Lags:
    def __init__(self) -> None:
        self._histogram = Histogram()
        self._total_us = 0

    def add(self, lag_us: int) -> None:
        self._histogram.add(max(0, lag_us))
        self._total_us += lag_us

    def summary(self) -> Lag:
        mean_ms = self._total_us / max(1, self._histogram.count) / 1000
        return Lag(round(max(0.0, mean_ms), 2), self._histogram.quantile_ms(0.99) or 0.0)


class Clock:
    """Microseconds from the start of the load."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._zero_ns = time.monotonic_ns()

    @property
    def now_us(self) -> int:
        return (time.monotonic_ns() - self._zero_ns) // 1000

    async def until(self, time_us: int) -> None:
        """The loop's timers count milliseconds, so this may return up to one early. It does not yield if it is late."""
        if (ahead_us := time_us - self.now_us) > 0:
            await asyncio.sleep(ahead_us / 1e6)

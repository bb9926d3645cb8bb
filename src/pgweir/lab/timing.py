"""Keeping time on a real machine: what it adds to a query, and how late it runs."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Final

from msgspec import Struct

from pgweir.lab.sessions import LibpqSession, Psycopg
from pgweir.sim.engine.books import Histogram
from pgweir.stack import AppPool

MOST_MADE_UP: Final = 0.02
"""The share by which a query may be cut, to make up for others that woke late."""
_PROBES: Final = 15
_PROBE_MS: Final = 5


def sleep_argument(milliseconds: int) -> float:
    """pg_sleep waits whole milliseconds, rounded up. A little less than the aim keeps it from waiting one more."""
    return max(0.0, (milliseconds - 0.25) / 1000)


class Calibration(Struct, frozen=True, kw_only=True):
    """Seconds, each the least of several tries on the idle server: whatever else runs can only add to them."""

    connect: float
    login: float
    """The connect, and what the first query takes beyond a later one."""
    round_trip: float
    overhead: float
    """What a query takes beyond its sleep, as the client sees it."""
    oversleep: float
    """The part of that which the server sees."""


async def calibrate(dsn: str) -> Calibration:
    connects, logins, trips, overheads, oversleeps = [], [], [], [], []
    for _ in range(_PROBES):
        connecting, connection = await _timed(Psycopg.connect(dsn, autocommit=True))
        async with connection:
            session = LibpqSession(connection, AppPool().traits)
            first, _ = await _timed(session.query(0, 0))  # A new backend has its catalogs still to read.
            elapsed, (_, took) = await _timed(session.query(0, sleep_argument(_PROBE_MS)))
            trips.append((await _timed(session.command("SELECT")))[0])
        connects.append(connecting)
        logins.append(connecting + first)
        overheads.append(elapsed - _PROBE_MS / 1000)
        oversleeps.append(took - _PROBE_MS / 1000)
    connect, login, trip, overhead, oversleep = map(min, (connects, logins, trips, overheads, oversleeps))
    return Calibration(
        connect=connect, login=round(login - trip, 4), round_trip=trip, overhead=overhead, oversleep=oversleep
    )


async def _timed[T](job: Awaitable[T]) -> tuple[float, T]:
    start = time.monotonic()
    value = await job
    return time.monotonic() - start, value


class Pacer:
    """Chooses each query's sleep, so that transactions take the time that was drawn for them.

    What one gains or loses, by rounding or by waking late, is made up by those after it: near saturation a queue
    follows the mean, and a steady 1% would move it far.
    """

    def __init__(self, calibration: Calibration, extra_trips: int) -> None:
        self._oversleep = calibration.oversleep
        self._overhead_ms = (calibration.overhead + extra_trips * calibration.round_trip) * 1000
        self._ahead_ms = 0.0

    def sleep_ms(self, hold_us: int) -> int:
        wanted_ms = max(0.0, hold_us / 1000 - self._overhead_ms)
        whole_ms = round(max(wanted_ms + self._ahead_ms, wanted_ms * (1 - MOST_MADE_UP) - 0.5, 0))
        self._ahead_ms += wanted_ms - whole_ms
        return whole_ms

    def overslept_us(self, sleep_ms: int, took_s: float) -> int:
        late_ms = (took_s - self._oversleep) * 1000 - sleep_ms
        self._ahead_ms -= late_ms
        return round(late_ms * 1000)


class Lag(Struct, frozen=True):
    count: int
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
        return Lag(self._histogram.count, round(max(0.0, mean_ms), 2), self._histogram.quantile_ms(0.99) or 0.0)


class Clock:
    """Microseconds from the start of the load."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._zero_ns = time.monotonic_ns()
        self._zero_of_day = time.time()

    def time_of_day(self, time_us: int) -> float:
        return self._zero_of_day + time_us / 1e6

    @property
    def now_us(self) -> int:
        return (time.monotonic_ns() - self._zero_ns) // 1000

    async def until(self, time_us: int) -> None:
        """The loop's timers count milliseconds, so this may return up to one early. It does not yield if it is late."""
        if (ahead_us := time_us - self.now_us) > 0:
            await asyncio.sleep(ahead_us / 1e6)

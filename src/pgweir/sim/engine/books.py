"""Counts and latencies of requests, by service and stage and over time, in memory that does not grow with the run."""

from bisect import bisect_right
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from pgweir.core.policy import FOREVER

_PRECISION_BITS: Final = 6
_ROWS: Final = 120


@final
class Histogram:
    """Buckets about 1% wide. Each keeps its sum, so a quantile is the mean of its bucket: exact for equal values."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self._cells = vec[i64]()  # Count, sum, count, sum...

    def add(self, value: i64) -> None:
        shift: i64 = int(value >> _PRECISION_BITS + 1).bit_length()
        self._put(2 * ((shift << _PRECISION_BITS) + (value >> shift)), 1, value)

    def absorb(self, other: Histogram) -> None:
        cells = other._cells
        at: i64 = len(cells) - 2
        while at >= 0:
            self._put(at, cells[at], cells[at + 1])
            at -= 2

    def quantile_ms(self, share: float) -> float | None:
        cells = self._cells
        seen: i64 = 0
        at: i64 = 0
        while at < len(cells):
            seen += cells[at]
            if seen and float(seen) >= share * float(self.count):
                return round(float(cells[at + 1]) / float(cells[at]) / 1000, 2)
            at += 2
        return None

    def _put(self, at: i64, count: i64, total: i64) -> None:
        while at >= len(self._cells):
            self._cells = append(append(self._cells, 0), 0)
        self._cells[at] += count
        self._cells[at + 1] += total
        self.count += count


@final
class Tally:
    """One service in one stage, or everything in one row of the series."""

    def __init__(self) -> None:
        self.requests: i64 = 0
        self.completed: i64 = 0
        """Successes that ended here. All else is about the requests that arrived here."""
        self.retries: i64 = 0
        self.failures: dict[str, int] = {}
        self.latencies = Histogram()
        self.latency_us = 0.0
        self.application_queue_us = 0.0
        self.pooler_queue_us = 0.0
        self.connecting_us = 0.0
        self.server_us = 0.0

    def absorb(self, other: Tally) -> None:
        self.requests += other.requests
        self.completed += other.completed
        self.retries += other.retries
        for cause, count in other.failures.items():
            self.failures[cause] = self.failures.get(cause, 0) + count
        self.latencies.absorb(other.latencies)
        self.latency_us += other.latency_us
        self.application_queue_us += other.application_queue_us
        self.pooler_queue_us += other.pooler_queue_us
        self.connecting_us += other.connecting_us
        self.server_us += other.server_us


@final
class Books:
    """Times count from the start of the load, and may come in any order. `ends_us` are the ends of the stages."""

    def __init__(self, services: int, ends_us: list[int]) -> None:
        self.ends_us = ends_us
        self.end_us: i64 = ends_us[-1]
        self.row_us: i64 = _round_step(ends_us[-1])
        # The extra stage and row take what ends after the load.
        self.stages = [[Tally() for _ in range(services)] for _ in range(len(ends_us) + 1)]
        self.rows = [Tally() for _ in range((ends_us[-1] - 1) // self.row_us + 2)]
        self._stage = self.stages[0]
        self._row = self.rows[0]
        self._from_us: i64 = 0
        self._until_us: i64 = 0

    def arrived(self, service: i64, now_us: i64) -> Tally:
        """Count a request. One that never ends is `stuck`."""
        self._turn_to(now_us)
        tally = self._stage[service]
        tally.requests += 1
        self._row.requests += 1
        return tally

    def succeeded(self, service: i64, tally: Tally, latency_us: i64, now_us: i64) -> None:
        self._turn_to(now_us)
        tally.latencies.add(latency_us)
        tally.latency_us += float(latency_us)
        current = self._stage[service]
        current.completed += 1
        self._row.latencies.add(latency_us)

    def failed(self, tally: Tally, cause: str, now_us: i64) -> None:
        self._turn_to(now_us)
        for failures in (tally.failures, self._row.failures):
            failures[cause] = failures.get(cause, 0) + 1

    def _turn_to(self, time_us: i64) -> None:
        if not self._from_us <= time_us < self._until_us:
            self._look_up(time_us)

    def _look_up(self, time_us: i64) -> None:
        stage = bisect_right(self.ends_us, time_us)
        self._stage = self.stages[stage]
        if time_us >= self.end_us:
            self._row, self._from_us, self._until_us = self.rows[-1], self.end_us, FOREVER
            return
        row = time_us // self.row_us
        self._row = self.rows[row]
        self._from_us = max(row * self.row_us, i64(self.ends_us[stage - 1] if stage else 0))
        self._until_us = min((row + 1) * self.row_us, i64(self.ends_us[stage]))


def _round_step(duration_us: int) -> int:
    """The shortest of 1, 2, 5, 10... ms that makes no more than `_ROWS` rows."""
    decade = 1000
    while True:
        for step in (decade, 2 * decade, 5 * decade):
            if step * _ROWS >= duration_us:
                return step
        decade *= 10

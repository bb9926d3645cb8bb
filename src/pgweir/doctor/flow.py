"""Arrival rate, hold time and waiting time, from counters and gauges.

PgBouncer counts per database, so the pools of one database share out its figures by the servers that each keeps busy.
A transaction is counted when it arrives, its wait when it gets a server, and its time, wait included, when it ends.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import fmean, linear_regression, stdev
from typing import Final

from msgspec import Struct

from pgweir.doctor.samples import Activity, Gauges, Pair, Pulse, Totals

STANDING: Final = 0.9
"""A queue that is there in this share of the samples never really drains."""

_COUNTERS: Final = Totals.__struct_fields__[1:]


class Flow(Struct, frozen=True, kw_only=True):
    """One pool over the whole time. Rates are per second, times are seconds, and plain figures are means."""

    arrivals: float = 0.0
    served: float = 0.0
    hold: float | None = None
    """None if no transaction ended."""
    wait: float | None = None
    """Of the clients that got a server."""
    busy: float = 0.0
    waiting: float = 0.0
    oldest: float = 0.0
    """The longest wait that was seen, whether or not that client was served."""
    queued: float = 0.0
    """The share of the samples with a queue."""
    shared: bool = False
    """Whether the rates and `hold` are a share of the database's."""


class Counted(Struct, frozen=True):
    """How far one database's counters moved. An interval in which they were reset is left out, with its time."""

    seconds: float
    moved: dict[str, float]

    def rate(self, counter: str) -> float | None:
        return self.moved[counter] / self.seconds if counter in self.moved and self.seconds else None


def count(pulses: Sequence[Pulse]) -> dict[str, Counted]:
    seconds: dict[str, float] = defaultdict(float)
    moved: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for (before, earlier), (after, later) in pairwise((pulse, _in_flight(pulse)) for pulse in pulses):
        for database, new in after.totals.items():
            old = before.totals.get(database)  # A database is listed from its first client on.
            counters = {name: total for name in _COUNTERS if (total := getattr(new, name)) is not None}
            steps = {name: total - (getattr(old, name, 0) or 0) for name, total in counters.items()}
            if before.run == after.run and min(steps.values()) >= 0:
                steps["waiting"] = later[database][0] - earlier[database][0]
                steps["waited"] = later[database][1] - earlier[database][1]
                seconds[database] += after.at - before.at
                for name, step in steps.items():
                    moved[database][name] += step
    return {database: Counted(seconds[database], dict(moved[database])) for database in seconds}


def _in_flight(pulse: Pulse) -> dict[str, list[float]]:
    """By database: the clients that wait, and the seconds that those now holding a server had waited.

    Those seconds are already in `wait_time` and not yet in `xact_time`. Each had waited about as long as the client
    that is next.
    """
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for pool in pulse.pools.values():
        sums[pool.database][0] += pool.cl_waiting
        sums[pool.database][1] += pool.oldest * pool.sv_active * (pool.pool_mode != "session")
    return sums


def flows(pulses: Sequence[Pulse], counted: dict[str, Counted], timeout: dict[Pair, float]) -> dict[Pair, Flow]:
    """For each pool in `timeout`, which gives its `query_wait_timeout`."""
    found: dict[Pair, Flow] = {}
    for database, pairs in groupby(sorted(timeout), key=lambda pair: pair[0]):
        series = {pair: [pulse.pools[pair] for pulse in pulses if pair in pulse.pools] for pair in pairs}
        expiring = any(expires(gauges.oldest, timeout[pair]) for pair in series for gauges in series[pair])
        found.update(_flows(series, counted.get(database), expiring))
    return found


def expires(wait: float, timeout: float) -> bool:
    """Samples seldom catch a wait at its very end."""
    return wait >= 0.9 * timeout


def _flows(series: dict[Pair, list[Gauges]], counted: Counted | None, expiring: bool) -> Iterator[tuple[Pair, Flow]]:
    busy = {pair: fmean(gauges.sv_active for gauges in seen) for pair, seen in series.items()}
    waiting = {pair: fmean(gauges.cl_waiting for gauges in seen) for pair, seen in series.items()}
    queued = {pair: fmean(gauges.cl_waiting > 0 for gauges in seen) for pair, seen in series.items()}
    clients = {pair: fmean(gauges.clients for gauges in seen) for pair, seen in series.items()}
    rate = (counted or Counted(0.0, {})).rate
    arrivals, growth = rate("total_xact_count") or 0.0, rate("waiting") or 0.0
    waited = (rate("total_wait_time") or 0.0) / 1e6
    ended = (rate("total_xact_time") or 0.0) / 1e6
    held = ended - waited + (rate("waited") or 0.0)
    served = max(0.0, arrivals - growth)
    session = any(seen[-1].pool_mode == "session" for seen in series.values())
    if not session and (assigned := rate("total_server_assignment_count")) is not None:
        served = assigned
    elif expiring and (heads := [gauges.oldest for seen in series.values() for gauges in seen if gauges.cl_waiting]):
        served = min(served, waited / fmean(heads))  # Those who are served are served from the head of the queue.
    if not session and max(queued.values()) >= STANDING:
        held = sum(busy.values())  # The gauge is then steady, while the counters are small differences of large sums.

    shares = _shares(busy, clients, dict.fromkeys(series, 1.0))
    queue_shares = _shares(waiting, shares)
    # A pool with no server serves nobody, so its queue adds no wait.
    wait_shares = _shares({pair: waiting[pair] * bool(shares[pair]) for pair in series}, shares)
    for pair, seen in series.items():
        own = served * shares[pair]
        flow = Flow(
            arrivals=max(0.0, own + (arrivals - served) * queue_shares[pair]),
            served=own,
            hold=held / served if own and ended and held > 0 else None,
            wait=waited * wait_shares[pair] / own if own else None,
            busy=busy[pair],
            waiting=waiting[pair],
            oldest=max(gauges.oldest for gauges in seen),
            queued=queued[pair],
            shared=own > 0 and shares[pair] < 1,
        )
        yield pair, flow


def _shares(*measures: dict[Pair, float]) -> dict[Pair, float]:
    """In proportion to the first measure that the samples have caught above zero."""
    weights = next(measure for measure in measures if any(measure.values()))
    total = sum(weights.values())
    return {pair: weight / total for pair, weight in weights.items()}


def server_rate(activities: Sequence[Activity], database: str, counter: str) -> float:
    """The slope of a pg_stat_database counter since it was last reset. It moves in steps, as backends report."""
    points: list[tuple[float, float]] = []
    sessions = 0
    for activity in activities:
        if activity.run == activities[-1].run and (work := activity.work.get(database)):
            if work.sessions < sessions:
                points.clear()
            sessions = work.sessions
            points.append((activity.at, getattr(work, counter)))
    return max(0.0, linear_regression(*zip(*points, strict=True)).slope) if len(points) > 1 else 0.0


def variability(ages: Sequence[float], hold: float, transactions: float) -> float | None:
    """The variance of the hold time over the square of its mean, from the ages of transactions caught in flight.

    Their mean age is hold x (1 + variability) / 2. An estimate that cannot be told from 1 (exponential) or 0
    (constant) is rounded to it; one that cannot be told from either is None.
    """
    if len(ages) < 20:
        return None
    estimate = 2 * fmean(ages) / hold - 1
    # A transaction that is caught twice is not two observations.
    error = 3 * 2 * stdev(ages) / hold / math.sqrt(max(1.0, min(len(ages), transactions)))
    near = [shape for shape in (0.0, 1.0) if abs(max(0.0, estimate) - shape) <= error]
    return estimate if not near else near[0] if len(near) == 1 else None

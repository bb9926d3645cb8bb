"""What a pool's measurements come to: rates, the size that they call for, and a scenario."""

from typing import Final

from msgspec import Struct

from pgweir.analysis.queueing import size_for
from pgweir.analysis.words import duration, number, percent, plural
from pgweir.client.engine.ledger import PEAK_WINDOW_US, Claim, Ledger
from pgweir.client.engine.times import clock_us
from pgweir.client.subject import Subject
from pgweir.stack import UNLIMITED, AppPool, Load, Server, Service, Stack, Work

_CONSTANT_BELOW: Final = 0.01
"""Hold times whose standard deviation is under a tenth of their mean count as constant."""


class Stats(Struct, frozen=True, kw_only=True):
    """One process's pool. Times are seconds."""

    name: str
    max_size: int | None
    in_use: int
    idle: int
    waiting: int

    seconds: float
    """For how long the figures below were measured."""
    acquires: int
    """Also those that failed or still wait."""
    timeouts: int
    leaks: int
    arrivals_per_s: float
    peak_arrivals_per_s: float
    """In the busiest ten seconds."""
    hold_mean: float
    hold_p50: float
    hold_p99: float
    hold_variability: float
    """The variance over the square of the mean."""
    wait_mean: float
    wait_p99: float
    """Of acquires that got a connection."""
    mean_in_use: float
    utilisation: float | None
    recommended_size: int | None
    """The size at which 99% of acquires at the peak rate find a free connection. None until one has come back."""

    @property
    def size(self) -> int:
        return self.in_use + self.idle

    def __str__(self) -> str:
        share = "" if self.utilisation is None else f" ({percent(self.utilisation)} of {self.max_size})"
        lines = [
            f'pool "{self.name}": {self.in_use} in use, {self.idle} idle, {self.waiting} waiting',
            f"over {duration(self.seconds)}: {plural(self.acquires, 'acquire')},"
            f" {plural(self.timeouts, 'timeout')}, {plural(self.leaks, 'leak')}",
            f"arrivals: {number(self.arrivals_per_s)} a second, {number(self.peak_arrivals_per_s)} at the peak",
            f"hold: mean {duration(self.hold_mean)}, p99 {duration(self.hold_p99)}",
            f"wait: mean {duration(self.wait_mean)}, p99 {duration(self.wait_p99)}",
            f"in use: {number(self.mean_in_use)} on average{share}",
        ]
        if self.recommended_size:
            lines.append(f"size: with {self.recommended_size}, 99% of acquires at the peak would not wait")
        return "\n  ".join(lines)


def measure(name: str, ledger: Ledger, subject: Subject, holds: list[Claim], leaks: int) -> Stats:
    tally, now_us = ledger.tally, clock_us()
    seconds = max(now_us - tally.since_us, 1) / 1e6
    rate = tally.arrivals / seconds
    peak_rate = max(rate, tally.peak_arrivals * 1e6 / PEAK_WINDOW_US)
    mean_in_use = (
        tally.holds.total + sum(now_us - max(hold.taken_us, tally.since_us) for hold in holds) / 1e6
    ) / seconds
    max_size = subject.settings().max_size.value
    size = None
    if tally.holds.count:
        # The formula assumes endless callers. A few threads never need more than one connection each.
        size = min(size_for(peak_rate, tally.holds.mean, wait=0.0), max(1, tally.peak_demand))
    return Stats(
        name=name,
        max_size=max_size if max_size < UNLIMITED else None,
        in_use=len(holds),
        idle=subject.idle(),
        waiting=len(ledger.waits),
        seconds=seconds,
        acquires=tally.arrivals,
        timeouts=tally.timeouts,
        leaks=leaks,
        arrivals_per_s=rate,
        peak_arrivals_per_s=peak_rate,
        hold_mean=tally.holds.mean,
        hold_p50=tally.holds.quantile(0.5),
        hold_p99=tally.holds.quantile(0.99),
        hold_variability=tally.holds.variability,
        wait_mean=tally.waits.mean,
        wait_p99=tally.waits.quantile(0.99),
        mean_in_use=mean_in_use,
        utilisation=min(1.0, mean_in_use / max_size) if max_size < UNLIMITED else None,
        recommended_size=size,
    )


def scenario(stats: Stats, pool: AppPool, replicas: int, processes: int) -> Stack:
    """Every process of every replica is taken to have this one's load."""
    if stats.recommended_size is None:
        raise ValueError(f'pool "{stats.name}" has measured nothing yet: no connection has come back')
    if replicas < 1 or processes < 1:
        raise ValueError("replicas and processes must be at least 1")
    service = Service.of(
        stats.name,
        replicas=replicas,
        processes=processes,
        pool=pool,
        work=_work(stats),
        load=Load.of(rate=_rounded(stats.peak_arrivals_per_s * replicas * processes)),
    )
    description = (
        f"Measured in one process over {duration(stats.seconds)}, from {plural(stats.acquires, 'acquire')}."
        " The rate is that of the busiest ten seconds. query_time is the whole time for which a connection was held."
        " The server and any pooler were not measured: add their tables, or name their files in sources."
    )
    return Stack.of(title=f"Pool {stats.name}", description=description, servers=[Server.of()], services=[service])


def _work(stats: Stats) -> Work:
    work = Work.of(
        query_time=max(_rounded(stats.hold_mean), 1e-6),
        leak=_rounded(min(1, stats.leaks / max(1, stats.acquires))) or None,
    )
    if stats.hold_variability < _CONSTANT_BELOW:
        return work.with_(distribution="constant")
    lognormal = work.with_(distribution="lognormal", query_p99=_rounded(stats.hold_p99))
    # No lognormal fits every mean and p99. What is left is the default, the exponential.
    return work if any(lognormal.contradictions()) else lognormal


def _rounded(value: float) -> float:
    return round(float(f"{value:.4g}"), 6)

"""A run's books as the records that it reports. The lab keeps its measurements in the same books."""

from collections.abc import Iterable, Sequence

from pgweir.core.policy import microseconds
from pgweir.sim.engine.books import Books, Tally
from pgweir.sim.result import LayerSeries, Series, Summary, Time
from pgweir.stack import Goal, Stack


def open_books(stack: Stack) -> Books:
    """Books with a stage for each stretch in which no service's load changes."""
    ends = {microseconds(step.end) for service in stack.services for step in service.load.steps}
    return Books(len(stack.services), sorted(ends))


def summarize(books: Books, stages: Sequence[int], services: Iterable[int], peak_server_connections: int) -> Summary:
    """The requests of these services in these consecutive stages."""
    total = Tally()
    for service in services:
        for stage in stages:
            total.absorb(books.stages[stage][service])
    served = int(total.latencies.count)
    failures = dict(total.failures)
    if stuck := total.requests - served - sum(failures.values()):
        failures["stuck"] = stuck
    seconds = (books.ends_us[stages[-1]] - (books.ends_us[stages[0] - 1] if stages[0] else 0)) / 1e6
    return Summary(
        requests=total.requests,
        failed=total.requests - served,
        failures=dict(sorted(failures.items(), key=lambda failure: -failure[1])),
        throughput_per_s=round(int(total.completed) / seconds, 2),
        p50_ms=total.latencies.quantile_ms(0.5),
        p90_ms=total.latencies.quantile_ms(0.9),
        p99_ms=total.latencies.quantile_ms(0.99),
        mean_ms=round(total.latency_us / served / 1000, 2) if served else None,
        peak_server_connections=peak_server_connections,
        retries=total.retries,
        time=_time(total) if total.server_us else None,
    )


def _time(tally: Tally) -> Time:
    def mean_ms(total_us: float) -> float:
        return round(total_us / int(tally.latencies.count) / 1000, 2)

    accounted_us = tally.application_queue_us + tally.pooler_queue_us + tally.connecting_us + tally.server_us
    return Time(
        application_queue_ms=mean_ms(tally.application_queue_us),
        pooler_queue_ms=mean_ms(tally.pooler_queue_us),
        connecting_ms=mean_ms(tally.connecting_us),
        server_ms=mean_ms(tally.server_us),
        other_ms=mean_ms(tally.latency_us - accounted_us),
    )


def row_ends_us(books: Books) -> list[int]:
    return [min((row + 1) * books.row_us, books.end_us) for row in range(len(books.rows) - 1)]


def series(books: Books, layers: list[LayerSeries]) -> Series:
    """`layers` hold a sample for each of `row_ends_us`."""
    rows, ends = books.rows[:-1], row_ends_us(books)

    def per_second(counts: Iterable[int]) -> list[float]:
        spans = zip(counts, [0, *ends], ends, strict=False)
        return [round(count * 1e6 / (end - start), 2) for count, start, end in spans]

    causes = dict.fromkeys(cause for row in rows for cause in row.failures)
    return Series(
        time_s=[end / 1e6 for end in ends],
        arrivals_per_s=per_second(row.requests for row in rows),
        goodput_per_s=per_second(row.latencies.count for row in rows),
        p50_ms=[row.latencies.quantile_ms(0.5) for row in rows],
        p99_ms=[row.latencies.quantile_ms(0.99) for row in rows],
        failures_per_s={cause: per_second(row.failures.get(cause, 0) for row in rows) for cause in causes},
        layers=layers,
    )


def goal_misses(goal: Goal, services: dict[str, Summary]) -> list[str]:
    """Each service must meet the goal by itself, or a busy one would hide a starved one."""
    misses = []
    for name, summary in services.items():
        if goal.p99 and summary.requests and (summary.p99_ms is None or summary.p99_ms > goal.p99.value * 1000):
            found = "no request succeeds" if summary.p99_ms is None else f"p99 is {summary.p99_ms:,.0f} ms"
            misses.append(f"{name}: {found}, and the goal is {goal.p99.value * 1000:,g} ms")
        if goal.max_failures and summary.failure_share > goal.max_failures.value:
            most = goal.max_failures.value * 100
            misses.append(f"{name}: {summary.failure_share:.2%} of requests fail, and the goal is at most {most:g}%")
    return misses

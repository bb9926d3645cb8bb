"""Simulate once, or several times on all cores for confidence intervals."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from msgspec import structs

from pgweir.sim.inputs import MAX_REQUESTS, require_runnable
from pgweir.sim.outcome import outcome
from pgweir.sim.result import Interval, Result, Summary
from pgweir.sim.run import Progress, Run
from pgweir.sim.workers import worker_pool
from pgweir.stack import Stack

MAX_RUNS: Final = 1000

_FIGURES: Final[dict[str, Callable[[Summary], float | None]]] = {
    "throughput_per_s": lambda summary: summary.throughput_per_s,
    "failure_share": lambda summary: summary.failure_share,
    "p50_ms": lambda summary: summary.p50_ms,
    "p99_ms": lambda summary: summary.p99_ms,
    "peak_server_connections": lambda summary: summary.peak_server_connections,
}
_STUDENT_T: Final = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
"""Two-sided 95% points, from one degree of freedom."""


def simulate(
    stack: Stack, *, seed: int = 1, runs: int = 1, progress: Progress | None = None, max_events: int | None = None
) -> Result:
    """What the stack does under its load. The same seed gives the same result.

    With several `runs`, the result is that of the first, with `intervals` over all and a goal that all must meet.
    `progress` is called with the share that is done. A run of more than `max_events` (about two per request) raises
    `InputError`, as does a stack that has no load or is too large.
    """
    require_runnable(stack)
    once = partial(_once, stack, max_events or 4 * MAX_REQUESTS)
    if runs == 1:
        return once(seed, progress)

    results = []
    with worker_pool() as workers:
        for result in workers.imap(once, range(seed, seed + runs)):
            results.append(result)
            if progress:
                progress(len(results) / runs)
    samples = {name: [figure(result.summary) for result in results] for name, figure in _FIGURES.items()}
    missed = next((result for result in results if result.goal_misses), results[0])
    return structs.replace(
        results[0],
        runs=runs,
        intervals={name: _interval(values) for name, values in _complete(samples).items()},
        goal_met=missed.goal_met,
        goal_misses=[f"{miss} (seed {missed.seed})" for miss in missed.goal_misses],
    )


def _once(stack: Stack, max_events: int, seed: int, progress: Progress | None = None) -> Result:
    return outcome(Run(stack, seed, max_events, progress).play())


def _complete(samples: dict[str, list[float | None]]) -> dict[str, list[float]]:
    """The figures that every run has. One in which nothing succeeds has no latency."""
    return {name: [each or 0.0 for each in values] for name, values in samples.items() if None not in values}


def _interval(values: Sequence[float]) -> Interval:
    count, mean = len(values), math.fsum(values) / len(values)
    # Beyond the table, the first term of the expansion about the normal's 1.96 is within 1%.
    t = _STUDENT_T[count - 2] if count - 1 <= len(_STUDENT_T) else 1.96 + 2.4 / (count - 1)
    half = t * math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (count - 1) / count)
    return Interval(round(mean, 5), round(max(0.0, mean - half), 5), round(mean + half, 5))

"""Simulating candidate stacks, with a bounded amount of work for each."""

import statistics
from collections.abc import Callable, Collection, Iterator
from itertools import count, islice
from typing import Final

from pgweir.sim import Result, simulate
from pgweir.sim.inputs import expected_requests
from pgweir.sim.result import Summary
from pgweir.sim.summary import goal_misses
from pgweir.stack import Goal, Stack

_REQUESTS_PER_SERVICE: Final = 100_000
_REQUESTS_PER_RUN: Final = 300_000
_SHORTEST_IN_REQUESTS: Final = 200
"""A shortened run still lasts this many times a request, so that its queues can form."""
_REQUESTS_PER_CANDIDATE: Final = 360_000
_SPREADS: Final = 3.0
"""A candidate must meet the goal by this many standard deviations between runs, to meet it on runs not yet seen."""
_SEEDS_APART: Final = 1 << 20


def shortened(stack: Stack) -> Stack:
    loaded = [service for service in stack.services if service.load.steps]
    requests = [max(1.0, expected_requests(service)) for service in loaded]
    affordable = min(_REQUESTS_PER_SERVICE / max(requests), _REQUESTS_PER_RUN / sum(requests))
    needed = max(_SHORTEST_IN_REQUESTS * service.work.request_time / service.load.steps[-1].end for service in loaded)
    return stack.scaled(time=min(1.0, max(affordable, needed)))


class Trials:
    """Every candidate of the search meets the same requests, so that only its settings tell it from the others."""

    def __init__(self, stack: Stack, goal: Goal, seed: int, headroom: float, on_run: Callable[[], object]) -> None:
        self.goal = goal
        self.headroom = headroom
        self._on_run = on_run
        requests = max(expected_requests(service) for service in shortened(stack).services)
        self.repeats = max(6, min(20, round(_REQUESTS_PER_CANDIDATE / max(requests, 1))))
        self._fresh: Iterator[int] = count(seed * _SEEDS_APART + _SEEDS_APART)
        self._search_seeds = self.fresh_seeds(self.repeats)

    def fresh_seeds(self, how_many: int) -> list[int]:
        return list(islice(self._fresh, how_many))

    def run(self, stack: Stack, seed: int | None = None, load: float | None = None) -> Result:
        self._on_run()
        candidate = shortened(stack.scaled(load or 1 + self.headroom).with_(goal=self.goal))
        return simulate(candidate, seed=self._search_seeds[0] if seed is None else seed)

    def misses(self, result: Result) -> set[str]:
        return {name for name, summary in result.services.items() if goal_misses(self.goal, {name: summary})}

    def unsafe(self, stack: Stack, groups: Collection[Collection[str]]) -> set[str]:
        """Services that miss the goal, or come too close to it. It stops once each group has one."""
        missed: set[str] = set()
        results = []
        for seed in self._search_seeds:
            results.append(self.run(stack, seed))
            missed |= self.misses(results[-1])
            if all(missed.intersection(group) for group in groups):
                return missed
        return missed | self.close(results)

    def close(self, results: list[Result]) -> set[str]:
        return {name for name in results[0].services if self._close([result.services[name] for result in results])}

    def _close(self, runs: list[Summary]) -> bool:
        def high(values: list[float]) -> float:
            return statistics.fmean(values) + _SPREADS * statistics.stdev(values)

        p99, failures = self.goal.p99, self.goal.max_failures
        slow = p99 and high([run.p99_ms or 0.0 for run in runs]) > p99.value * 1000
        return bool(slow or (failures and high([run.failure_share for run in runs]) > failures.value))

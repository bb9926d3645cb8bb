"""Simulating candidate stacks, with a bounded amount of work for each."""

import statistics
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import batched, count, islice
from typing import Final

from pgweir.sim import Result, simulate
from pgweir.sim.inputs import expected_requests
from pgweir.sim.result import Summary
from pgweir.sim.summary import goal_misses
from pgweir.sim.workers import worker_pool
from pgweir.stack import Goal, Stack

type Summaries = dict[str, Summary]

_REQUESTS_PER_SERVICE: Final = 100_000
_REQUESTS_PER_RUN: Final = 300_000
_SHORTEST_IN_REQUESTS: Final = 200
"""A shortened run still lasts this many times a request, so that its queues can form."""
_SHORTEST_IN_FILLS: Final = 500
_REQUESTS_PER_CANDIDATE: Final = 360_000
_REQUESTS_PER_FLEET: Final = 3_600_000
_REQUESTS_WORTH_A_WORKER: Final = 30_000
_REQUESTS_FOR_A_P99: Final = 5000
_LONGEST_S: Final = 86400
_RISK: Final = 0.001
"""The chance, were runs to vary normally, that some service misses its goal on a run not yet seen."""
_SEEDS_APART: Final = 1 << 20


def shortened(stack: Stack) -> Stack:
    loaded = [service for service in stack.services if service.load.steps]
    requests = [max(1.0, expected_requests(service)) for service in loaded]
    affordable = min(_REQUESTS_PER_SERVICE / max(requests), _REQUESTS_PER_RUN / sum(requests))
    needed = max(_SHORTEST_IN_REQUESTS * service.work.request_time / service.load.steps[-1].end for service in loaded)
    # Pools that start empty fill one login at a time, and in too short a run the backlog from that is the p99.
    login = max(server.connect_time.value for server in stack.servers)
    filling = max(one.peak_rate * one.work.server_time * login / one.load.steps[-1].end for one in loaded)
    return stack.scaled(time=min(1.0, max(affordable, needed, min(_SHORTEST_IN_FILLS * filling, 3 * affordable))))


def _length(stack: Stack) -> float:
    return max(service.load.steps[-1].end for service in stack.services if service.load.steps)


def _summaries(stack: Stack, seed: int) -> Summaries:
    return simulate(stack, seed=seed).services


class Trials(ExitStack):
    """Every candidate of the search meets the same requests, so that only its settings tell it from the others."""

    def __init__(
        self, stack: Stack, goal: Goal, seed: int, headroom: float, workers: int, on_run: Callable[[], object]
    ) -> None:
        super().__init__()
        self.goal = goal
        self.headroom = headroom
        self.lengthened = 1.0
        requests = [max(1.0, expected_requests(service)) for service in shortened(stack).services]
        affordable = min(_REQUESTS_PER_CANDIDATE / max(requests), _REQUESTS_PER_FLEET / sum(requests))
        repeats = max(6, min(20, round(affordable)))
        self.confirmations = 2 * repeats
        self._spreads = statistics.NormalDist().inv_cdf(1 - _RISK / len(requests))
        self._on_run = on_run
        self._fresh: Iterator[int] = count(seed * _SEEDS_APART + _SEEDS_APART)
        self._search_seeds = list(islice(self._fresh, repeats))
        self._workers = min(workers, repeats) if sum(requests) >= _REQUESTS_WORTH_A_WORKER else 1
        self._map = self.enter_context(worker_pool(self._workers)).map if self._workers > 1 else map

    def run(self, stack: Stack, seed: int | None = None, load: float | None = None) -> Result:
        self._on_run()
        return simulate(self._candidate(stack, load), seed=self._search_seeds[0] if seed is None else seed)

    def lengthen(self, stack: Stack) -> bool:
        """From now on, run for long enough that chance does not decide a p99. False if runs are that long already."""
        loads = [service for service in stack.services if service.peak_rate]
        wanted = max((_REQUESTS_FOR_A_P99 / expected_requests(service) for service in loads), default=1)
        longer = shortened(stack.scaled(time=max(1, min(wanted, _LONGEST_S / _length(stack)))))
        factor = _length(longer) / _length(stack)
        if factor < 2 * self.lengthened:
            return False
        self.lengthened = factor
        return True

    def misses(self, services: Summaries) -> set[str]:
        return {name for name, summary in services.items() if goal_misses(self.goal, {name: summary})}

    def unsafe(self, stack: Stack, groups: Collection[Collection[str]]) -> set[str]:
        """Services that miss the goal, or come too close to it. It stops once each group has one."""
        missed: set[str] = set()
        runs = []
        for services in self._runs(stack, self._search_seeds):
            runs.append(services)
            missed |= self.misses(services)
            if all(missed.intersection(group) for group in groups):
                return missed
        return missed | {name for name in runs[0] if self._close([services[name] for services in runs])}

    def confirm(self, stack: Stack) -> dict[str, int]:
        """Each service that misses the goal on random numbers that nothing has seen yet, with the seed of a miss."""
        seeds = list(islice(self._fresh, self.confirmations))
        runs = zip(seeds, self._runs(stack, seeds), strict=True)
        return {name: seed for seed, services in runs for name in self.misses(services)}

    def _candidate(self, stack: Stack, load: float | None = None) -> Stack:
        return shortened(stack.scaled(load or 1 + self.headroom, self.lengthened).with_(goal=self.goal))

    def _runs(self, stack: Stack, seeds: list[int]) -> Iterator[Summaries]:
        run = partial(_summaries, self._candidate(stack))
        for batch in batched(seeds, self._workers, strict=False):
            for services in self._map(run, batch):
                self._on_run()
                yield services

    def _close(self, runs: list[Summary]) -> bool:
        def high(values: list[float]) -> float:
            return statistics.fmean(values) + self._spreads * statistics.stdev(values)

        p99, failures = self.goal.p99, self.goal.max_failures
        slow = p99 and high([run.p99_ms or 0.0 for run in runs]) > p99.value * 1000
        return bool(slow or (failures and high([run.failure_share for run in runs]) > failures.value))

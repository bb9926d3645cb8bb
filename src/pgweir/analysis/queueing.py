"""Queueing formulas. Times are seconds, and a "server" is whatever callers wait for: here, a connection."""

import math
from bisect import bisect_left
from typing import Final

from msgspec import Struct

_NEGLIGIBLE: Final = 1e-17
_VAST: Final = 100_000


def little(rate: float, time: float) -> float:
    """Little's law: how many are in a system, on average, that `rate` a second enter and each stays in for `time`."""
    return rate * time


def erlang_c(servers: int, load: float) -> float:
    """The chance that an arrival waits in an M/M/c queue that is offered `load` busy servers."""
    if load >= servers:
        return 1.0
    if load <= 0:
        return 0.0
    if load > _VAST:  # Halfin and Whitt's limit, whose error shrinks as the sum below grows longer.
        margin = (servers - load) / math.sqrt(load)
        density = math.exp(-(margin**2) / 2) / math.sqrt(math.tau)
        return density / (density + margin * math.erfc(-margin / math.sqrt(2)) / 2)
    # 1 / Erlang B is the sum over k of c! / ((c - k)! load^k). Summed from k = 0 it needs no factorial, and it has
    # either converged or made the answer negligible after a few times sqrt(load) terms.
    term = inverse = 1.0
    for busy in range(servers, 0, -1):
        term *= busy / load
        inverse += term
        if inverse > 1e100:
            return 0.0
        if term < inverse * _NEGLIGIBLE:
            break
    return servers / (inverse * (servers - load) + load)


class Queue(Struct, frozen=True):
    """Poisson arrivals that share some servers. Exact for exponential `hold`; otherwise Allen and Cunneen's rule."""

    servers: int
    rate: float
    hold: float
    variability: float = 1.0
    """The variance of `hold` over the square of its mean: 1 if exponential, 0 if constant."""

    @property
    def load(self) -> float:
        return little(self.rate, self.hold)

    @property
    def stable(self) -> bool:
        return self.load < self.servers

    @property
    def wait_chance(self) -> float:
        return erlang_c(self.servers, self.load)

    @property
    def mean_wait(self) -> float:
        return self.wait_chance * self._wait_if_any

    def wait_quantile(self, share: float) -> float:
        """The wait that `share` of all arrivals stay within; infinite if the queue grows without end."""
        chance = self.wait_chance
        return self._wait_if_any * math.log(chance / (1 - share)) if chance > 1 - share else 0.0

    @property
    def _wait_if_any(self) -> float:
        return self.hold * (1 + self.variability) / 2 / (self.servers - self.load) if self.stable else math.inf


def size_for(rate: float, hold: float, wait: float, share: float = 0.99, variability: float = 1.0) -> int:
    """The fewest servers with which `share` of arrivals wait no longer than `wait`."""
    least = math.floor(little(rate, hold)) + 1
    # Ten standard deviations above the load, nobody waits.
    sizes = range(least, least + 10 * math.isqrt(least) + 20)
    return least + bisect_left(
        sizes, True, key=lambda size: Queue(size, rate, hold, variability).wait_quantile(share) <= wait
    )


class Closed(Struct, frozen=True):
    """The steady state of a closed system."""

    throughput: float
    busy: float
    waiting: float
    mean_wait: float


def machine_repair(servers: int, users: int, think: float, hold: float) -> Closed:
    """M/M/c//N: `users` who each think, take one of the `servers` for `hold`, and think again."""
    weights = _population(servers, users, hold / think) if think else {users: 1.0}
    total = sum(weights.values())
    busy = sum(min(present, servers) * weight for present, weight in weights.items()) / total
    waiting = sum(max(0, present - servers) * weight for present, weight in weights.items()) / total
    return Closed(busy / hold, busy, waiting, waiting * hold / busy if busy else 0.0)


def _population(servers: int, users: int, intensity: float) -> dict[int, float]:
    """The relative chance of each number of users being served or waiting, outwards from the likeliest."""

    def step(present: int) -> float:
        return (users - present) * intensity / min(present + 1, servers)

    mode = bisect_left(range(users), True, key=lambda present: step(present) < 1)
    weights = {mode: 1.0}
    above = below = mode
    while above < users and weights[above] > _NEGLIGIBLE:
        weights[above + 1] = weights[above] * step(above)
        above += 1
    while below > 0 and weights[below] > _NEGLIGIBLE:
        weights[below - 1] = weights[below] / step(below - 1)
        below -= 1
    return weights

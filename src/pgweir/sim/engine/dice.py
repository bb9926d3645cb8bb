"""The random side of a workload, drawn so that it does not depend on what happens to the requests.

Each service, user and attempt has a stream of its own. With the same seed, two configurations therefore meet the very
same requests, and so do the lab's real servers: what differs is then the stack, and not luck.
"""

import math
from typing import Final, final

from librt.random import Random
from mypy_extensions import i64

from pgweir.core.policy import FOREVER
from pgweir.stack import Load, Step, Work

_BASE: Final = 1 << 31
_MULTIPLIER: Final = 1700000091
"""Times the base, less one, it is a safe prime, which gives a period near 2^61."""


@final
class Dice:
    """Marsaglia's multiply-with-carry: a stream starts from one integer, at no cost, and never overflows."""

    def __init__(self, seed: i64) -> None:
        self.state = seed

    def fork(self) -> i64:
        """The seed of a new stream."""
        return (self._roll() << 30 ^ self._roll()) + 1

    def uniform(self) -> float:
        return (float(self._roll()) + 0.5) * (1 / _BASE)

    def exponential(self, mean: float) -> float:
        return -mean * math.log(self.uniform())

    def _roll(self) -> i64:
        self.state = _MULTIPLIER * (self.state & _BASE - 1) + (self.state >> 31)
        return self.state & _BASE - 1


def service_dice(seed: int, service: int) -> Dice:
    """Its forks seed the service's requests (open load), or its users in the order that they start (closed load)."""
    return Dice(Random(seed << 20 | service).randrange(1, 1 << 60))


@final
class Poisson:
    """The arrivals of one stage. On a ramp it runs at the higher rate, and drops those that are too many."""

    def __init__(self, step: Step, dice: Dice) -> None:
        top = max(step.first_rate, step.rate)
        self._dice = dice
        self._length_us = (step.end - step.start) * 1e6 if top > 0 else 0.0
        self._time_us = 0.0  # Not rounded, or high rates would drift.
        self._gap_us = 1e6 / top if top > 0 else 1.0
        self._first_share = step.first_rate / top if top > 0 else 1.0
        self._share_per_us = (step.rate - step.first_rate) / top / self._length_us if top > 0 else 0.0

    def next_us(self) -> i64:
        """The next arrival, from the start of the stage; `FOREVER` after the last."""
        while True:
            self._time_us += self._dice.exponential(self._gap_us)
            if self._time_us >= self._length_us:
                return FOREVER
            if self._share_per_us == 0 or self._dice.uniform() < self._first_share + self._share_per_us * self._time_us:
                return i64(self._time_us)


@final
class Thinking:
    """A user thinks before every request, the first included, and then seeds the request with a fork."""

    def __init__(self, load: Load) -> None:
        think = load.think_time.value
        self._uniform = isinstance(think, tuple)
        self._least_us = think[0] * 1e6 if isinstance(think, tuple) else 0.0
        self._spread_us = (think[1] - think[0] if isinstance(think, tuple) else think) * 1e6

    def pause_us(self, user: Dice) -> i64:
        return i64(
            self._least_us + (user.uniform() * self._spread_us if self._uniform else user.exponential(self._spread_us))
        )


@final
class Shape:
    """The distributions of a service's requests."""

    def __init__(self, work: Work) -> None:
        self.mean_us = work.query_time.value * 1e6
        self.exponential = work.distribution.value == "exponential"
        self.sigma = work.log_sigma
        self.leak = work.leak.value
        self.statements: i64 = work.statements.value


@final
class Draws:
    """The luck of one attempt. It can be used again for another."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._dice = Dice(1)
        self._place = 0.0
        self.leaks = False
        self.statement: i64 = 0
        """Which statement the latest transaction runs."""
        self.seed: i64 = 1

    def begin(self, seed: i64) -> None:
        self.seed = self._dice.state = seed
        self._place = self._dice.uniform()
        self.leaks = self._shape.leak > 0 and self._dice.uniform() < self._shape.leak

    def process(self, processes: i64) -> i64:
        """Which of the serving processes gets it."""
        return i64(self._place * float(processes))

    def transaction_us(self) -> i64:
        """Draw the next transaction."""
        shape, dice = self._shape, self._dice
        if shape.statements > 1:
            self.statement = i64(dice.uniform() * float(shape.statements))
        if shape.exponential:
            return i64(dice.exponential(shape.mean_us) + 0.5)
        if shape.sigma == 0:
            return i64(shape.mean_us + 0.5)
        normal = math.sqrt(dice.exponential(2.0)) * math.cos(2 * math.pi * dice.uniform())
        return i64(shape.mean_us * math.exp(shape.sigma * (normal - shape.sigma / 2)) + 0.5)

    def retry_seed(self) -> i64:
        """The same however far this attempt got."""
        return Dice(self.seed).fork()

"""A pool's waiters: whose turn it is, and when the first has waited too long."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64

from pgweir.core.line import Line
from pgweir.core.parts import Waiter
from pgweir.core.policy import FOREVER, Policy


def on_grid(time_us: i64, grain_us: i64) -> i64:
    """The first multiple of `grain_us` that is not before `time_us`."""
    if grain_us == 1 or time_us >= FOREVER:
        return time_us
    return (time_us + grain_us - 1) // grain_us * grain_us


@final
class Queue:
    """All waiters have the same timeout, so the first in line is always the next to expire."""

    def __init__(self, random_order: bool, draw: Callable[[], float]) -> None:
        self.line: Line[Waiter] = Line()
        self._draw = draw
        self._lottery: list[Waiter] | None = [] if random_order else None
        self._unbroken_since_us: i64 = 0

    def join(self, waiter: Waiter, now_us: i64) -> None:
        if self.line.size == 0:
            self._unbroken_since_us = now_us
        waiter.queued = True
        waiter.noticed = False
        self.line.append(waiter)
        lottery = self._lottery
        if lottery is not None:
            waiter.place = len(lottery)
            lottery.append(waiter)

    def leave(self, waiter: Waiter) -> None:
        waiter.queued = False
        self.line.remove(waiter)
        lottery = self._lottery
        if lottery is not None:
            moved = lottery.pop()
            if moved is not waiter:
                moved.place = waiter.place
                lottery[moved.place] = moved

    def call(self) -> Waiter:
        """Take out the waiter whose turn it is."""
        lottery = self._lottery
        waiter = self.line.first if lottery is None else lottery[int(self._draw() * len(lottery))]
        assert waiter is not None
        self.leave(waiter)
        return waiter

    def since_us(self) -> i64:
        """When the first waiter arrived."""
        first = self.line.first
        if first is None:
            return FOREVER
        return first.since_us

    def timeout_us(self, policy: Policy) -> i64:
        return on_grid(self.since_us() + policy.wait_timeout_us, policy.wait_grain_us)

    def shed_us(self, policy: Policy) -> i64:
        """A burst may queue, but a queue that never empties only adds delay: the idea of CoDel."""
        return max(self.since_us() + policy.shed_wait_us, self._unbroken_since_us + policy.shed_after_us)

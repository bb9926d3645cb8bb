"""A pool's waiters: whose turn it is, and when the first has waited too long."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from pgweir.core.line import Line
from pgweir.core.parts import Waiter
from pgweir.core.policy import FOREVER, Policy

_QUITTERS: Final = 8
"""One waiter who gives up is chance. This many in a row say that the queue is too long for the callers' deadline."""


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
        self._quitters: i64 = 0
        self._quit_us: i64 = 0
        self._patience_us: i64 = 0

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

    def note_quitter(self, waiter: Waiter, now_us: i64) -> None:
        """Patience is the longest of the recent times after which a caller gave up, most of it spent in the queue."""
        waited_us = now_us - waiter.since_us
        if not waiter.queued and 2 * (waiter.called_us - waiter.since_us) <= waited_us:
            return
        self._quitters = self._quitters + 1 if now_us - self._quit_us <= waited_us else 1
        self._patience_us = max(waited_us, self._patience_us * 15 // 16 if self._quitters > 1 else 0)
        self._quit_us = now_us

    def call(self, now_us: i64) -> Waiter:
        """Take out the waiter whose turn it is."""
        lottery = self._lottery
        waiter = self.line.first if lottery is None else lottery[int(self._draw() * len(lottery))]
        if self._quitters >= _QUITTERS and self._is_hopeless(now_us):
            waiter = self.line.last
        assert waiter is not None
        waiter.called_us = now_us
        self.leave(waiter)
        return waiter

    def _is_hopeless(self, now_us: i64) -> bool:
        """Whether the first waiter is about to give up like the others, so that serving it would be in vain.

        One that has outlasted their patience has more, and gets its turn: nobody is passed over for long.
        """
        patience_us = self._patience_us
        waited_us = now_us - self.since_us()
        return now_us - self._quit_us <= patience_us and patience_us // 2 < waited_us < patience_us * 5 // 4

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

"""Who holds a connection, who waits for one, and how long each took. Every kind of pool writes the same ledger.

It has no lock: the garbage collector may write to it at any point, and a watched pool must never wait for its watcher.
Each entry is made or removed by one dictionary operation, and readers work on copies.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, Final, final

from pgweir.client.drivers import in_transaction
from pgweir.client.engine.callers import Owner, this_task, this_thread, trail, weak_ref
from pgweir.client.engine.times import Times, clock_us
from pgweir.core.effects import Fail
from pgweir.core.parts import Conn, Waiter

PEAK_WINDOW_US: Final = 10_000_000

_this_frame: Final[Any] = sys._getframe


@final
class Claim:
    """One acquire, from the asking to the return."""

    def __init__(self, steps: list[Any]) -> None:
        self.trail = steps
        self.thread: Owner = this_thread()
        self.task: Owner | None = this_task(self.thread)
        self.asked_us = clock_us()
        self.taken_us = 0
        self.returned_us = 0
        self.connection: Any = None
        """What tells the connection's status, while it is out."""
        self.handle: Any = None
        """A weak reference to what the application was given, if the pool does not keep that alive."""
        self.dropped = False
        """The application no longer refers to the connection."""
        self.collected = False
        self.collected_in_transaction: bool | None = None
        self.verdict = ""
        """The kind of report that it is in."""

        # Used by our own pools only.
        self.timeout: float | None = None
        """If the caller has one of its own."""
        self.waiter: Waiter | None = None
        self.signal: Any = None
        self.conn: Conn | None = None
        self.failure: Fail | None = None
        self.counts = ""
        """The pool's state when it failed, which others may have changed by the time its caller wakes."""
        self.undelivered: Any = None
        """Stands in for the application's reference, or a connection on its way there would look dropped."""

    def deliver(self) -> Any:
        connection, self.undelivered = self.undelivered, None
        return connection


@final
class Tally:
    """What has been measured since a point in time."""

    def __init__(self) -> None:
        self.since_us = clock_us()
        self.arrivals = 0
        self.timeouts = 0
        self.holds = Times()
        self.waits = Times()
        self.peak_demand = 0
        """The most callers that held or wanted a connection at once."""
        self.peak_arrivals = 0
        """The most that arrived within one window."""
        self._window_arrivals = 0
        self._window_end_us = 0

    def arrive(self, now_us: int, demand: int) -> None:
        if now_us >= self._window_end_us:
            self._window_end_us = now_us + PEAK_WINDOW_US
            self._window_arrivals = 0
        self.arrivals += 1
        self._window_arrivals += 1
        self.peak_arrivals = max(self.peak_arrivals, self._window_arrivals)
        self.peak_demand = max(self.peak_demand, demand)


@final
class Ledger:
    def __init__(self) -> None:
        self.depth = 1
        """Frames recorded for each acquire."""
        self.holds: dict[object, Claim] = {}
        """By a key of the pool's choosing."""
        self.waits: dict[Claim, None] = {}
        self.tally = Tally()
        self.timeouts = 0
        """Since the start, unlike the tally's."""
        self.on_collected: list[Callable[[Claim], None]] = []
        """Each is given a hold whose handle has been collected. They run inside the collector, so may only note it."""
        self.on_next_use: Callable[[], None] | None = None
        self.on_time: Callable[[str, float], None] | None = None
        """Is given each "wait", "use" and "create" time, in seconds."""
        self._handle_callback: Any = self._note_collected

    def ask(self, frame: FrameType | None = None) -> Claim:
        """An acquire begins, at `frame` or else here."""
        rouse = self.on_next_use
        if rouse is not None:
            self.on_next_use = None
            rouse()
        claim = Claim(trail(_this_frame() if frame is None else frame, self.depth))
        self.tally.arrive(claim.asked_us, len(self.holds) + len(self.waits) + 1)
        return claim

    def queue(self, frame: FrameType) -> Claim:
        """The same for a watched pool, which does not say whether the caller has to wait."""
        claim = self.ask(frame)
        self.waits[claim] = None
        return claim

    def leave(self, claim: Claim) -> None:
        if claim in self.waits:
            del self.waits[claim]

    def lend(self, claim: Claim, key: object, connection: object, now_us: int) -> None:
        claim.connection = connection
        claim.taken_us = now_us
        self.holds[key] = claim
        self.tally.waits.add(now_us - claim.asked_us)
        self.publish("wait", now_us - claim.asked_us)

    def served(self, claim: Claim, key: object, connection: object, handle: object) -> None:
        """A watched pool has handed out a connection."""
        self.leave(claim)
        if handle is not None:
            claim.handle = weak_ref(handle, self._handle_callback)
        self.lend(claim, key, connection, clock_us())

    def settle(self, key: object) -> Claim | None:
        """A connection comes back. The answer is None if it was not out."""
        claim = self.holds.pop(key, None)
        if claim is not None:
            claim.returned_us = clock_us()
            claim.connection = claim.handle = None
            if not claim.collected:
                self.tally.holds.add(claim.returned_us - claim.taken_us)
                self.publish("use", claim.returned_us - claim.taken_us)
        return claim

    def count_timeout(self) -> None:
        self.timeouts += 1
        self.tally.timeouts += 1

    def publish(self, what: str, time_us: int) -> None:
        on_time = self.on_time
        if on_time is not None:
            on_time(what, float(time_us) / 1e6)

    def clear(self) -> None:
        self.holds.clear()
        self.waits.clear()

    def _note_collected(self, handle: object) -> None:
        """The newest weak reference hears first, so this runs before SQLAlchemy's finalizer rolls back."""
        for key, claim in self.holds.copy().items():
            if claim.handle is handle:
                claim.collected_in_transaction = in_transaction(claim.connection)
                claim.collected = True
                if key is claim.connection:  # Only we keep its socket open now. Its place in the pool stays taken.
                    self.holds[claim] = claim
                    self.holds.pop(key, None)
                    claim.connection = None
                for listener in self.on_collected:
                    listener(claim)

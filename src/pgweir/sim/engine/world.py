"""The simulator's kernel: it advances the clock, and performs the core's effects."""

from collections.abc import Callable
from typing import Final, final

from librt.random import Random
from mypy_extensions import i64

from pgweir.core.effects import Cause, Clean, Close, Fail, Grant, Notice, Open, Outbox, Wake
from pgweir.core.parts import Conn
from pgweir.core.policy import Policy
from pgweir.core.pool import Pool
from pgweir.sim.engine.clock import Call, Event, Heap

ROUND_TRIP_US: Final = 200
"""A check, a reset or an error: anything that goes to the next layer and comes straight back."""


@final
class Failure:
    def __init__(self, cause: str, text: str) -> None:
        self.cause = cause
        self.text = text
        """What the caller sees."""


class Caller(Event):
    """What waits for connections and queries: the `data` of a core waiter."""

    def granted(self, conn: Conn) -> None:
        raise NotImplementedError

    def denied(self, cause: Cause, refusal: object) -> None:
        raise NotImplementedError

    def query_done(self) -> None:
        raise NotImplementedError


class Driver(Event):
    """What opens and closes a pool's connections, and wakes it: the `data` of a core pool."""

    def __init__(self, world: World, name: str, policy: Policy) -> None:
        super().__init__()
        self.world = world
        self.pool = Pool(name, policy, world.outbox, world.random.random)
        self._booked_us: i64 = -1

    def open(self, effect: Open) -> None:
        raise NotImplementedError

    def clean(self, conn: Conn) -> None:
        raise NotImplementedError

    def close(self, effect: Close) -> None:
        raise NotImplementedError

    def wake(self) -> None:
        time_us = max(self.pool.wake_us, self.world.now_us)
        if time_us == self._booked_us and time_us > self.world.now_us:
            self.due_us = time_us  # A far sweep is asked for again after every near wake; its entry is still there.
        else:
            self.world.timers.push(self, time_us)
            self._booked_us = max(self._booked_us, time_us)

    def fire(self) -> None:
        self.pool.tick(self.world.now_us)


@final
class World:
    def __init__(self, seed: int) -> None:
        self.now_us: i64 = 0
        self.fired: i64 = 0
        self.random = Random(seed)
        self.outbox = Outbox()
        # Timers are many and seldom due. Apart, they do not deepen the heap that every request goes through.
        self.work = Heap()
        self.timers = Heap()
        self.events: dict[str, int] = {}

    def after(self, delay_us: i64, action: Callable[[], object]) -> None:
        self.timers.push(Call(action), self.now_us + delay_us)

    def count(self, event: str) -> None:
        self.events[event] = self.events.get(event, 0) + 1

    def run(self, until_us: i64, most_events: i64) -> bool:
        """Fire what is due before `until_us`. False if it stopped early, after `most_events`."""
        work, timers, outbox = self.work, self.timers, self.outbox
        last = self.fired + most_events
        while self.fired < last:
            if outbox.first is not None:
                self._perform()
            heap = work if work.first_us <= timers.first_us else timers
            time_us = heap.first_us
            if time_us >= until_us:
                self.now_us = until_us
                return True
            event = heap.pop()
            if event.due_us == time_us:
                self.now_us = time_us
                self.fired += 1
                event.due_us = -1
                event.fire()
        return False

    def _perform(self) -> None:
        caller: Caller
        driver: Driver
        while (effect := self.outbox.take()) is not None:
            if isinstance(effect, Grant):
                caller = effect.waiter.data
                caller.granted(effect.conn)
            elif isinstance(effect, Wake):
                driver = effect.pool.data
                driver.wake()
            elif isinstance(effect, Fail):
                caller = effect.waiter.data
                caller.denied(effect.cause, effect.refusal)
            elif isinstance(effect, Open):
                driver = effect.conn.pool.data
                driver.open(effect)
            elif isinstance(effect, Close):
                driver = effect.conn.pool.data
                driver.close(effect)
            elif isinstance(effect, Clean):
                driver = effect.conn.pool.data
                driver.clean(effect.conn)
            elif isinstance(effect, Notice):
                self.count("queued_notices")

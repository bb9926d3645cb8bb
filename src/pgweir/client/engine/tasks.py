"""The lender for asyncio tasks.

A caller awaits a future of its own. Connects, rollbacks, checks and closes run in tasks that belong to the pool, so a
caller's cancellation never interrupts one. No coroutine is written here: compiled ones are slower than Python's own,
and give a DeprecationWarning whenever an error is thrown into them.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, final

from pgweir.client.drivers import status_of
from pgweir.client.engine.callers import running_loop
from pgweir.client.engine.ledger import Claim
from pgweir.client.engine.lender import Lender, Slot, raw_of
from pgweir.client.errors import PoolError
from pgweir.core.effects import Effect
from pgweir.core.parts import Conn
from pgweir.core.policy import Policy


@final
class TaskLender(Lender):
    def __init__(self, name: str, connect: Callable[[], Any], policy: Policy) -> None:
        super().__init__(name, connect, policy)
        self._tasks: set[asyncio.Task[object]] = set()
        """The loop itself refers to its tasks only weakly."""
        self._loop: Any = None
        self._alarm: asyncio.TimerHandle | None = None

    def ask(self, timeout: float | None) -> Claim:
        """If the claim has a signal, await that and `conclude`, or else `abandon`."""
        self.start()
        claim = self.ledger.ask()
        claim.timeout = timeout
        try:
            self._ask(claim)
            if claim.signal is not None and timeout is not None:
                timer = self._loop.call_later(timeout, _resolve, claim.signal)
                claim.signal.add_done_callback(partial(_cancel, timer))
        except BaseException:
            self.abandon(claim)
            raise
        return claim

    def release(self, raw: object, expected: Claim | None) -> Any:
        """The answer is the task that rolls it back or closes it, if it needs one."""
        claim = self._settle(raw, expected)
        if claim is None or (conn := claim.conn) is None:
            return None
        slot: Slot = conn.data
        if running_loop() is not self._loop:  # A finalizer is closing an abandoned coroutine.
            self._put_back_later(conn, status_of(raw))
            return None
        self._put_back(conn, slot.driver.status(raw), claim.returned_us)
        return slot.job

    def start(self) -> None:
        if not self.started:
            self._loop = asyncio.get_running_loop()
            self._fill()
        elif running_loop() is not self._loop:
            raise PoolError(f'pool "{self.name}" belongs to another event loop: make one pool in each')

    def disown(self) -> list[Conn]:
        self._tasks = set()
        self._loop = self._alarm = None
        return super().disown()

    def _new_signal(self) -> Any:
        return self._loop.create_future()

    def _signal(self, signal: Any) -> None:
        _resolve(signal)

    def _set_alarm(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm = self._loop.call_later(self._until_alarm(), self._ring, context=Context())

    def _ring(self) -> None:
        self.tick()
        if not self.core.stopped:
            self._set_alarm()  # A loop's timers may fire a little early, and then the core has not asked again.

    def _poke(self) -> None:
        if self._loop is not None:
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self.tick)

    def _begin(self, job: Effect, conn: Conn) -> None:
        # Not through the loop's task factory: an eager one would run the job under the lock.
        work = self.jobs.run_async(job, raw_of(conn))
        task = asyncio.Task(work, loop=self._loop, name=f"pgweir {self.name}", context=Context())
        task.add_done_callback(partial(self._done, job, conn))
        self._tasks.add(task)
        if conn.data is not None:
            conn.data.job = task

    def _done(self, job: Effect, conn: Conn, task: asyncio.Task[object]) -> None:
        """A callback, since a task that is cancelled before its first step runs none of its own code."""
        self._tasks.discard(task)
        if conn.data is not None:
            conn.data.job = None
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        self._finish(job, conn, task.result() if error is None else None, error)
        if self.core.stopped and self._alarm is not None:
            self._alarm.cancel()  # Or the loop would keep a closed pool alive until it rings.


def _resolve(future: Any) -> None:
    if not future.done():
        future.set_result(None)


def _cancel(timer: Any, future: object) -> None:
    timer.cancel()

"""The lender for threads.

A caller blocks on a lock of its own. One housekeeper thread keeps time, and gives each connect, check and close a
thread to itself, so that one which hangs holds up no other.
"""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import TIMEOUT_MAX, Lock, Thread
from time import monotonic, sleep
from typing import Any, Final, final

from pgweir.client.drivers import BROKEN
from pgweir.client.engine.ledger import Claim
from pgweir.client.engine.lender import ONE_BLOCK, POLL, Lender, Slot, raw_of
from pgweir.client.jobs import roll_back
from pgweir.core.effects import Effect
from pgweir.core.parts import Conn
from pgweir.core.policy import Policy

_WAKING_US: Final = 5
"""About the least that it takes to wake a thread."""


@final
class ThreadLender(Lender):
    def __init__(self, name: str, connect: Callable[[], Any], policy: Policy) -> None:
        super().__init__(name, connect, policy)
        self._inbox: SimpleQueue[tuple[Effect, Conn] | None] = SimpleQueue()

    def acquire(self, timeout: float | None) -> Any:
        return self.take(timeout).deliver()

    def take(self, timeout: float | None) -> Claim:
        claim = self.ledger.ask()
        claim.timeout = timeout
        try:
            self._ask(claim)
            if claim.signal is not None:
                self.start()
                claim.signal.acquire(True, -1.0 if timeout is None else min(max(timeout, 0.0), TIMEOUT_MAX / 2))
                self.conclude(claim)
        except BaseException:
            self.abandon(claim)
            raise
        return claim

    def release(self, raw: object, expected: Claim | None) -> None:
        claim = self._settle(raw, expected)
        if claim is None or (conn := claim.conn) is None:
            return
        slot: Slot = conn.data
        status, contended = BROKEN, self.core.waiting > 0
        try:
            status = roll_back(slot.driver, raw)  # Here, so that its locks are gone when this thread goes on.
        except Exception:
            pass  # The caller is done with it, and has nothing to learn from its being dropped.
        finally:
            self._put_back(conn, status, claim.returned_us)
        if contended and claim.returned_us - claim.taken_us < _WAKING_US:
            # Asking again at once would queue behind threads that are still waking: a convoy that never ends.
            sleep(0)
        if self.core.stopped:
            self.wait_until(self.is_quiet, self.patience)

    def wait_until(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = monotonic() + seconds
        while not done():
            if monotonic() >= deadline:
                return False
            sleep(POLL)
        return True

    def start(self) -> None:
        if not self.started and self._fill():
            try:
                Thread(target=self._keep_house, name=f"pgweir {self.name}", daemon=True).start()
            except BaseException:
                self.started = False  # The next caller tries again.
                raise

    def disown(self) -> list[Conn]:
        self._inbox = SimpleQueue()
        return super().disown()

    def _new_signal(self) -> Any:
        signal = Lock()
        signal.acquire()
        return signal

    def _signal(self, signal: Any) -> None:
        signal.release()

    def _begin(self, job: Effect, conn: Conn) -> None:
        self._inbox.put((job, conn))

    def _set_alarm(self) -> None:
        self._poke()

    def _poke(self) -> None:
        self._inbox.put(None)

    def _keep_house(self) -> None:
        while not self.core.stopped or self.core.size > 0:
            with suppress(Empty):
                self._hand_out(self._inbox.get(True, self._until_alarm()))
            self.tick()

    def _hand_out(self, order: tuple[Effect, Conn] | None) -> None:
        if order is not None:
            try:
                Thread(target=self._perform, args=order, name=f"pgweir {self.name} job", daemon=True).start()
            except RuntimeError:  # The process is out of threads, or is exiting.
                self._perform(order[0], order[1])

    def _perform(self, job: Effect, conn: Conn) -> None:
        try:
            result = self.jobs.run(job, raw_of(conn))
        except BaseException as error:
            self._finish(job, conn, None, error)
        else:
            self._finish(job, conn, result, None)
        self._poke()  # The housekeeper may have nothing left to keep.


@final
class Lease:
    """A `with` block. Compiled, it leaves KeyboardInterrupt no gap before the block, nor before the release."""

    def __init__(self, pool: object, lender: ThreadLender, timeout: float | None) -> None:
        self._pool = pool  # A pool closes once nothing refers to it.
        self._lender = lender
        self._timeout = timeout
        self._claim: Claim | None = None
        self._raw: object = None

    def __enter__(self) -> Any:
        if self._claim is not None:
            raise RuntimeError(ONE_BLOCK)
        claim = self._claim = self._lender.take(self._timeout)
        self._raw = claim.deliver()
        return self._raw

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._lender.release(self._raw, self._claim)

"""The lender for threads.

A caller blocks on a lock of its own. One housekeeper thread keeps time, and gives each connect, check and close a
thread to itself, so that one which hangs holds up no other.
"""

from collections.abc import Callable
from contextlib import suppress
from inspect import iscoroutine
from queue import Empty, SimpleQueue
from threading import TIMEOUT_MAX, Lock, Thread, Timer
from time import monotonic, sleep
from typing import Any, Final, final

from pgweir.client.engine.drivers import ACTIVE, BROKEN, IDLE
from pgweir.client.engine.ledger import Claim
from pgweir.client.engine.lender import ONE_BLOCK, POLL, Lender, Slot
from pgweir.core.effects import Close, Effect, Open
from pgweir.core.parts import Conn, Waiter
from pgweir.core.policy import Policy

_LONGEST_WAIT: Final = TIMEOUT_MAX / 2


@final
class ThreadLender(Lender):
    def __init__(self, name: str, connect: Callable[[], Any], policy: Policy, timeout: float) -> None:
        super().__init__(name, connect, policy, timeout)
        self._inbox: SimpleQueue[tuple[Effect, Conn] | None] = SimpleQueue()

    def acquire(self, timeout: float | None) -> Any:
        return self.serve(self.ledger.ask(), timeout)

    def serve(self, claim: Claim, timeout: float | None) -> Any:
        waiter = Waiter(claim)
        try:
            if not self._ask(waiter, claim):
                seconds = self.timeout if timeout is None else timeout
                self.start()
                claim.signal.acquire(True, max(seconds, 0.0) if seconds < _LONGEST_WAIT else -1.0)
                self._conclude(waiter, claim, seconds)
            return self._lend(claim)
        except BaseException:
            self._abandon(waiter, claim)
            raise

    def release(self, raw: object, claim: Claim | None) -> None:
        """The rollback runs here, so that the transaction's locks are gone when this returns."""
        conn = self._settle(raw, claim)
        if conn is None:
            return
        slot: Slot = conn.data
        outcome = BROKEN
        try:
            _roll_back(slot)
            outcome = IDLE
        except Exception:
            pass
        finally:
            self._put_back(conn, outcome)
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
            Thread(target=self._keep_house, name=f"pgweir {self.name}", daemon=True).start()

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
            result = self._work(job, conn)
        except BaseException as error:
            self._finish(job, conn, None, error)
        else:
            self._finish(job, conn, result, None)
        self._poke()  # The housekeeper may have nothing left to keep.

    def _work(self, job: Effect, conn: Conn) -> object:
        if isinstance(job, Open):
            raw = self.connect()
            if iscoroutine(raw):
                raw.close()
                raise TypeError("connect() is asynchronous: use pgweir.AsyncPool")
            return raw
        slot: Slot = conn.data
        if isinstance(job, Close):
            return slot.raw.close()
        timer = Timer(self.patience, slot.driver.sever, (slot.raw,))
        timer.start()
        try:
            slot.driver.ping(slot.raw)
            _roll_back(slot)
        finally:
            timer.cancel()
        return None


def _roll_back(slot: Slot) -> None:
    status = slot.driver.status(slot.raw)
    if status in (BROKEN, ACTIVE):
        raise ConnectionError
    if status != IDLE:
        slot.driver.roll_back(slot.raw)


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
        claim = self._claim = self._lender.ledger.ask()
        self._raw = self._lender.serve(claim, self._timeout)
        return self._raw

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._lender.release(self._raw, self._claim)

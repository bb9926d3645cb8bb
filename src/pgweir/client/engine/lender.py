"""The driver of `core` that `Pool` and `AsyncPool` share. A subclass says how to wait, and where slow work runs.

The core is only called under the lock, and its effects are passed on before the lock is let go. Nothing under the lock
blocks. Compiled, no bytecode runs there either, so KeyboardInterrupt cannot land inside a transition.
"""

import logging
import random
from collections.abc import Callable
from functools import partial
from typing import Any, Final, final

from librt.threading import Lock
from mypy_extensions import i64

from pgweir.client.drivers import ACTIVE, BROKEN, IDLE, Driver, driver_of
from pgweir.client.engine.ledger import Claim, Ledger
from pgweir.client.engine.times import clock_us
from pgweir.client.errors import PoolClosed, PoolFull, PoolTimeout, ReleaseError
from pgweir.client.jobs import Jobs
from pgweir.client.redaction import error_text
from pgweir.core.effects import Cause, Clean, Close, Effect, Fail, Grant, Open, Outbox, Wake
from pgweir.core.parts import Conn, State, Waiter
from pgweir.core.policy import Policy
from pgweir.core.pool import Pool

POLL: Final = 0.002
"""Seconds between looks while a pool starts up or shuts down."""
ONE_BLOCK: Final = "each pool.connection() serves one block: call it again"

_LONGEST_SLEEP: Final = 3600.0
_log: Final = logging.getLogger("pgweir")


@final
class Slot:
    """An open connection."""

    def __init__(self, raw: object) -> None:
        self.raw: Any = raw
        self.driver: Driver = driver_of(raw)
        self.job: Any = None
        """The task that is cleaning or closing it."""


def raw_of(conn: Conn) -> object:
    """None until it is open."""
    return None if conn.data is None else conn.data.raw


class Lender:
    def __init__(self, name: str, connect: Callable[[], Any], policy: Policy) -> None:
        self.name = name
        self.patience = min(max(float(policy.wait_timeout_us) / 2e6, 1.0), 5.0)
        """Seconds that a check may take: little enough to serve its waiter from a new connection."""
        self.jobs = Jobs(connect, self.patience)
        self.ledger = Ledger()
        self.explain: Callable[[Claim | None], str] | None = None
        """Lists the holders, for a claim that has failed."""
        self.started = False
        self._outbox = Outbox()
        self.core = Pool(name, policy, self._outbox, random.random)
        self._lock = Lock()
        self._spare = Waiter()
        self._returns: list[tuple[Conn, int]] = []
        self._orphaned = False
        self._inherited: set[int] = set()

    # What a subclass provides.

    def start(self) -> None:
        """Begin background work, if it has not begun."""
        raise NotImplementedError

    def _new_signal(self) -> Any:
        raise NotImplementedError

    def _signal(self, signal: Any) -> None:
        raise NotImplementedError

    def _begin(self, job: Effect, conn: Conn) -> None:
        """Have an `Open`, `Clean` or `Close` performed, and `_finish` called."""
        raise NotImplementedError

    def _set_alarm(self) -> None:
        """Have `tick` called at the core's `wake_us`."""
        raise NotImplementedError

    def _poke(self) -> None:
        """Have `tick` called soon. This may be called from anywhere, even a finalizer."""
        raise NotImplementedError

    # An acquire: `_ask`, and if that gives the claim a signal, a wait and `conclude`. Whatever fails calls `abandon`.

    def _ask(self, claim: Claim) -> None:
        with self._lock:
            self._catch_up()
            conn = claim.conn = self.core.acquire(self._spare, claim.asked_us)
            if conn is None:
                self._spare.data = claim
                claim.waiter, self._spare = self._spare, Waiter()
                claim.signal = self._new_signal()
                self.ledger.waits[claim] = None
            self._dispatch()
        if conn is not None:
            self._lend(claim, conn, claim.asked_us)

    def conclude(self, claim: Claim) -> None:
        """The wait is over. A grant that came after the caller's time ran out is taken all the same."""
        self._withdraw(claim)
        conn = claim.conn
        if conn is None:
            raise self._error(claim)
        self.ledger.leave(claim)
        self._lend(claim, conn, clock_us())

    def abandon(self, claim: Claim) -> None:
        self.ledger.leave(claim)
        self._withdraw(claim)
        conn = claim.conn
        if conn is not None:
            self.ledger.settle(id(conn.data.raw))
            self._put_back(conn, IDLE, clock_us())

    def _withdraw(self, claim: Claim) -> None:
        waiter = claim.waiter
        if waiter is not None:
            with self._lock:
                self.core.cancel(waiter)
            claim.waiter = None

    def _lend(self, claim: Claim, conn: Conn, now_us: int) -> None:
        slot: Slot = conn.data
        claim.undelivered = slot.raw
        self.ledger.lend(claim, id(slot.raw), slot.raw, now_us)

    # A release: `_settle`, then `_put_back`.

    def _settle(self, raw: object, expected: Claim | None) -> Claim | None:
        """Strike a hold from the ledger. The answer is None for a connection of the parent process."""
        key = id(raw)
        claim = self.ledger.settle(key) if expected is None or expected.returned_us == 0 else None
        if claim is not None:
            return claim
        if key in self._inherited:
            return None
        if expected is not None or any(slot.raw is raw for slot in self._slots()):
            raise ReleaseError(f'double release: this connection has already been released to pool "{self.name}"')
        raise ReleaseError(f'this is not on loan from pool "{self.name}": a double release, or not its connection')

    def _put_back(self, conn: Conn, status: i64, now_us: i64) -> None:
        """A finalizer may release a connection while its own thread has the lock, so a release never waits for that."""
        if self._lock.locked():
            self._put_back_later(conn, status)
            return
        with self._lock:
            self._take_back(conn, status, now_us)
            self._dispatch()

    def _put_back_later(self, conn: Conn, status: i64) -> None:
        self._returns.append((conn, status))
        self._poke()

    def _take_back(self, conn: Conn, status: i64, now_us: i64) -> None:
        if status == IDLE:
            self.core.release(conn, now_us)
        elif status in (BROKEN, ACTIVE):
            self.core.discard(conn, now_us)
        else:
            self.core.reset(conn, now_us)

    def _catch_up(self) -> None:
        while self._returns:
            conn, status = self._returns.pop()
            self._take_back(conn, status, clock_us())

    # Effects.

    def _dispatch(self) -> None:
        while (effect := self._outbox.take()) is not None:
            if isinstance(effect, Grant):
                self._grant(effect.waiter, effect.conn)
            elif isinstance(effect, Fail):
                self._fail(effect)
            elif isinstance(effect, Wake):
                self._set_alarm()
            elif isinstance(effect, (Open, Clean, Close)):
                self._begin(effect, effect.conn)

    def _grant(self, waiter: Waiter, conn: Conn) -> None:
        claim: Claim = waiter.data
        claim.conn = conn
        self._signal(claim.signal)

    def _fail(self, failure: Fail) -> None:
        claim: Claim = failure.waiter.data
        if failure.cause is not Cause.TIMEOUT or claim.timeout is None:
            claim.failure, claim.counts = failure, self._counts()
            self._signal(claim.signal)
        elif (conn := self.core.acquire(failure.waiter, clock_us())) is not None:  # It may wait longer than the others.
            self._grant(failure.waiter, conn)

    def _finish(self, job: Effect, conn: Conn, result: object, error: BaseException | None) -> None:
        if isinstance(job, Open) and error is None:
            slot = conn.data = Slot(result)
            slot.driver.tell_when_lost(result, partial(self._lose, conn))
            self.ledger.publish("create", clock_us() - conn.born_us)
        with self._lock:
            core, now_us = self.core, clock_us()
            was_refused = core.refusal is not None
            if isinstance(job, Close):
                core.closed(conn, now_us)
            elif isinstance(job, Open):
                core.opened(conn, now_us) if error is None else core.refused(conn, error, now_us)
            else:
                core.cleaned(conn, now_us) if error is None else core.discard(conn, now_us)
            self._dispatch()
        if isinstance(job, Open) and isinstance(error, Exception) and not was_refused:
            _log.warning('pool "%s" cannot connect: %s', self.name, error_text(error))

    def _lose(self, conn: Conn, raw: object) -> None:
        with self._lock:
            if conn.state is State.IDLE:
                conn.pool.discard(conn, clock_us())
                self._dispatch()

    def tick(self) -> None:
        if self._orphaned:
            self.stop()
        with self._lock:
            self._catch_up()
            self.core.tick(clock_us())
            self._dispatch()

    def _until_alarm(self) -> float:
        return min(max(0.0, float(self.core.wake_us - clock_us()) / 1e6), _LONGEST_SLEEP)

    # The pool as a whole.

    def _fill(self) -> bool:
        """Start towards the minimum. Only the first call says True."""
        with self._lock:
            first = not self.started
            self.started = True
            self.core.keep_minimum(True, clock_us())
            self._dispatch()
        return first

    def stop(self) -> None:
        with self._lock:
            self._catch_up()
            self.core.stop(clock_us())
            self._dispatch()

    def orphan(self) -> None:
        """The application has let go of the pool without closing it."""
        self._orphaned = True
        self._poke()

    def disown(self) -> list[Conn]:
        """Start afresh in a forked child, where a thread that no longer exists may have the lock."""
        self._inherited.update([id(slot.raw) for slot in self._slots()])
        parents = self.core
        self.started = False
        self._outbox = Outbox()
        self.core = Pool(self.name, parents.policy, self._outbox, random.random)
        self.core.stopped = parents.stopped
        self._lock = Lock()
        self._returns = []
        return list(parents.conns)

    def idle(self) -> int:
        """Any thread may ask."""
        return self.core.idle.size + len(self._returns)

    def is_ready(self) -> bool:
        core = self.core
        if core.stopped:
            raise self._closed()
        return core.live - core.opening >= max(core.policy.min_size, core.policy.min_idle)

    def is_quiet(self) -> bool:
        """Whether every connection that is not on loan has been closed."""
        return self.core.size == self.core.busy and not self._returns

    def _slots(self) -> list[Slot]:
        return [conn.data for conn in list(self.core.conns) if conn.data is not None]

    # Errors.

    def _error(self, claim: Claim) -> BaseException:
        failure, claim.failure = claim.failure, None
        if failure is None:
            return self._timeout(f"no connection after {claim.timeout:g} s", claim)
        if failure.cause is Cause.STOPPED:
            return self._closed()
        if failure.cause is Cause.QUEUE_FULL:
            return PoolFull(self._state(f"the queue is full (max_waiting={self.core.policy.max_waiting})", claim))
        if failure.cause in (Cause.REFUSED, Cause.FAILING) and isinstance(failure.refusal, Exception):
            return failure.refusal
        return self._timeout(f"no connection after {float(self.core.policy.wait_timeout_us) / 1e6:g} s", claim)

    def not_ready(self, timeout: float) -> PoolTimeout:
        return self._timeout(f"the minimum was not open after {timeout:g} s", None)

    def _timeout(self, headline: str, claim: Claim | None) -> PoolTimeout:
        if claim is not None:
            self.ledger.count_timeout()
        error = PoolTimeout(self._state(headline, claim))
        refusal = self.core.refusal
        error.refusal = refusal if isinstance(refusal, BaseException) else None
        return error

    def _closed(self) -> PoolClosed:
        return PoolClosed(f'pool "{self.name}" is closed')

    def _counts(self) -> str:
        core = self.core
        counts = f"{core.busy} of {core.policy.max_size} in use, {core.idle.size} idle, {core.opening} opening"
        if core.cleaning > 0:
            counts += f", {core.cleaning} being checked"
        return f"{counts}, {core.waiting} waiting"

    def _state(self, headline: str, claim: Claim | None) -> str:
        counts = claim.counts if claim is not None and claim.counts else self._counts()
        lines = [f'{headline}: pool "{self.name}" has {counts}']
        refusal, explain = self.core.refusal, self.explain
        if isinstance(refusal, BaseException):
            lines.append(f"The last connect was refused: {error_text(refusal)}")
        if explain is not None:
            lines.append(explain(claim))
        return "\n".join(lines).rstrip()

"""The pool state machine: every transition of a connection or a waiter is in this file.

After each call:

- A connection is granted to at most one waiter, and is booked as busy before the grant is announced.
- Opening and closing connections count towards the size and the limits, so no limit is passed however late effects are.
- No waiter is forgotten: each is granted, failed or cancelled exactly once, and whatever it waits for (a release, an
  effect's answer, a place under a limit or a time) is either under way or has a `Wake` asked for.
"""

from collections.abc import Callable
from typing import Any, final

from mypy_extensions import i64

from pgweir.core.effects import Cause, Clean, Close, Fail, Grant, Notice, Open, Outbox, Reason, Wake
from pgweir.core.limit import Limit
from pgweir.core.line import Line
from pgweir.core.parts import Conn, State, StateError, Waiter
from pgweir.core.policy import FOREVER, Policy
from pgweir.core.queue import Queue, on_grid


@final
class Pool:
    """`draw` gives uniform numbers from [0, 1), for jitter and random order."""

    def __init__(self, name: str, policy: Policy, outbox: Outbox, draw: Callable[[], float]) -> None:
        self.name = name
        self.policy = policy
        self.data: Any = None
        """The driver's own object."""
        self.conns: dict[Conn, None] = {}
        """Every connection that is not yet closed, oldest first."""
        self.idle: Line[Conn] = Line()
        self.queue = Queue(policy.random_order, draw)
        self.limits: list[Limit] = []
        self.size: i64 = 0
        self.opening: i64 = 0
        self.cleaning: i64 = 0
        self.closing: i64 = 0
        self.refusal: object = None
        """The last connect's error, until one succeeds."""
        self.paused = False
        self.stopped = False
        self.wake_us: i64 = FOREVER
        self._outbox = outbox
        self._draw = draw
        self._filling = False
        self._floor: i64 = 0  # The size that replacements and top-ups restore.
        self._least_idle: i64 = 0
        self._backoff_us: i64 = 0
        self._open_at_us: i64 = -FOREVER
        self._fill_at_us: i64 = -FOREVER
        self._recycle_at_us: i64 = -FOREVER
        self._shrink_at_us: i64 = -FOREVER
        self._sweep_at_us: i64 = FOREVER

    @property
    def live(self) -> i64:
        return self.size - self.closing

    @property
    def busy(self) -> i64:
        return self.size - self.opening - self.cleaning - self.closing - self.idle.size

    @property
    def waiting(self) -> i64:
        """Waiters in the queue. Those that wait for a connect of their own are not in it."""
        return self.queue.line.size

    @property
    def waiting_since_us(self) -> i64:
        return self.queue.since_us()

    @property
    def hungry(self) -> bool:
        """Whether a waiter would gain from one more connect now."""
        return self.waiting > self.cleaning and not (self.paused or (self.policy.serial and self.opening > 0))

    # What callers do.

    def acquire(self, waiter: Waiter, now_us: i64) -> Conn | None:
        """An idle connection; or None, and the waiter's answer will be a `Grant` or a `Fail`."""
        policy = self.policy
        conn = self.idle.last if policy.lifo else self.idle.first
        if conn is not None and now_us - conn.idle_since_us <= policy.check_after_us:
            self._unpark(conn)
            conn.state = State.BUSY
            if self.idle.size < policy.min_idle and self.size < policy.max_size:
                self.advance(now_us)
            return conn
        waiter.since_us = now_us
        waiter.retries = 0
        if self.stopped:
            self._fail(waiter, Cause.STOPPED)
        elif policy.fails_fast and not waiter.patient and self._is_failing():
            self._fail(waiter, Cause.FAILING)
            if self.opening == 0 and now_us >= self._open_at_us and self._has_room(policy.max_size, False, now_us):
                self._open(None, now_us)
        elif not policy.serial and conn is None and self._has_room(policy.max_size, False, now_us):
            self._open(waiter, now_us)
        elif self.waiting >= policy.max_waiting and conn is None:
            self._fail(waiter, Cause.QUEUE_FULL)
        else:
            self.queue.join(waiter, now_us)
            if self.waiting == 1 or conn is not None or self.size < policy.max_size:
                self.advance(now_us)
        return None

    def cancel(self, waiter: Waiter) -> bool:
        """Withdraw a waiter. False means too late: its `Grant` or `Fail` has been issued, and must be honoured."""
        conn = waiter.opening
        if conn is not None:  # The connect runs on, for whoever comes next.
            conn.opener = waiter.opening = None
        elif waiter.queued:
            self.queue.leave(waiter)
        else:
            return False
        return True

    def give_up(self, waiter: Waiter, now_us: i64) -> bool:
        """`cancel` for a caller that leaves unanswered, even after its grant. While many do, the newest go first."""
        self.queue.note_quitter(waiter, now_us)
        return self.cancel(waiter)

    def release(self, conn: Conn, now_us: i64) -> None:
        """A granted connection comes back, ready for anyone."""
        _expect(conn, State.BUSY)
        if not self._retires(conn, now_us):
            self._place(conn, now_us)

    def reset(self, conn: Conn, now_us: i64) -> None:
        """A granted connection comes back, and must be reset before its next use."""
        _expect(conn, State.BUSY)
        if not self._retires(conn, now_us):
            self._clean(conn, True)

    def discard(self, conn: Conn, now_us: i64) -> None:
        """A connection that was open has turned out broken, or in a state that cannot be trusted."""
        if conn.state is State.OPENING:
            raise StateError("a connection that is still opening is reported with refused()")
        if conn.state is not State.CLOSING and conn.state is not State.CLOSED:
            self._close(conn, Reason.BROKEN, None)
            self.advance(now_us)

    # How effects turned out.

    def opened(self, conn: Conn, now_us: i64) -> None:
        _expect(conn, State.OPENING)
        policy = self.policy
        self.opening -= 1
        self.refusal = None
        self._backoff_us = 0
        self._open_at_us = now_us + policy.open_pause_us
        conn.opened_us = now_us
        self._set_lifetime(conn)
        self._sweep_by(min(conn.expires_us, now_us + policy.idle_timeout_us), now_us)
        conn.state = State.BUSY
        waiter = self._unbind(conn)
        if waiter is not None:
            self._outbox.put(Grant(waiter, conn))
        else:
            self._arrive(conn, now_us)
        self.advance(now_us)

    def refused(self, conn: Conn, error: object, now_us: i64, passing: bool = False) -> None:
        """A connect failed. It is `passing` if the server did not say no: it was unreachable, or starting up."""
        _expect(conn, State.OPENING)
        policy = self.policy
        self.refusal = error
        waiter = conn.opener
        if waiter is not None and waiter.retries < policy.own_retries:
            waiter.retries += 1
            self._outbox.put(Open(conn, False))
            return
        failing = self._is_failing()
        self.opening -= 1
        self._unbind(conn)
        if waiter is not None:
            self._fail(waiter, Cause.REFUSED)
        else:
            self._backoff_us = min(max(2 * self._backoff_us, policy.retry_us), policy.max_retry_us)
            self._open_at_us = conn.born_us + self._backoff_us
            if policy.fails_fast and failing and not passing:
                self._fail_all(Cause.REFUSED)
        self._forget(conn, now_us)
        if policy.refusal_wakes:
            self.advance(now_us)

    def cleaned(self, conn: Conn, now_us: i64) -> None:
        if conn.state is State.CLOSING or conn.state is State.CLOSED:  # It was discarded meanwhile.
            return
        _expect(conn, State.CLEANING)
        self.cleaning -= 1
        conn.state = State.BUSY
        self._arrive(conn, now_us)
        self.advance(now_us)

    def closed(self, conn: Conn, now_us: i64) -> None:
        _expect(conn, State.CLOSING)
        self.closing -= 1
        for limit in self.limits:
            limit.closing -= 1
        self._forget(conn, now_us)
        self._top_up(now_us)
        self.advance(now_us)

    def tick(self, now_us: i64) -> None:
        """Do what has come due. Servers come before clients, as in PgBouncer 1.26 `do_full_maint`."""
        if now_us < self.wake_us:
            return
        self.wake_us = FOREVER
        if now_us >= self._sweep_at_us:
            self._sweep(now_us)
        self._expire(now_us)
        if self.policy.refusal_wakes:
            self.advance(now_us)
        else:
            self._plan_wake(now_us)

    # What operators do.

    def join(self, limit: Limit) -> None:
        """Come under a limit that is shared with other pools."""
        self.limits.append(limit)
        limit.pools.append(self)
        limit.used += self.size
        limit.closing += self.closing

    def keep_minimum(self, filling: bool, now_us: i64) -> None:
        """Start or stop opening connections to reach the policy's minimum."""
        self._filling = filling
        self._top_up(now_us)
        self.advance(now_us)

    def configure(self, policy: Policy, now_us: i64) -> None:
        """Change any setting but `random_order`."""
        self.policy = policy
        for conn in self.conns:
            self._set_lifetime(conn)
        self._sweep(now_us)
        self.advance(now_us)

    def recycle(self, now_us: i64) -> None:
        """Close every present connection as soon as it is free."""
        for conn in self.conns:
            conn.stale = True
        self._sweep(now_us)
        self.advance(now_us)

    def pause(self, paused: bool, now_us: i64) -> None:
        """While paused, connections are closed as soon as they are free, and callers queue."""
        self.paused = paused
        self._sweep(now_us)
        self.advance(now_us)

    def stop(self, now_us: i64) -> None:
        """Fail all waiters, now and later, and close each connection as soon as it is free."""
        self.stopped = True
        self._fail_all(Cause.STOPPED)
        for conn in self.conns:
            waiter = self._unbind(conn)
            if waiter is not None:
                self._fail(waiter, Cause.STOPPED)
        self._sweep(now_us)
        self._leave_limits()

    # What limits do.

    def advance(self, now_us: i64) -> None:
        """Do all that can be done now for the waiters and the minimum, and ask to be woken for the rest."""
        policy = self.policy
        while self.waiting > self.cleaning:
            conn = self.idle.last if policy.lifo else self.idle.first
            if conn is None:
                break
            self._unpark(conn)
            conn.state = State.BUSY
            if now_us - conn.idle_since_us > policy.check_after_us:
                self._clean(conn, False)
            else:
                self._outbox.put(Grant(self.queue.call(now_us), conn))
        if self.size < policy.max_size + policy.reserve_size:
            self._grow(now_us)
        self._plan_wake(now_us)

    def evict(self, conn: Conn, limit: Limit) -> None:
        self._close(conn, Reason.EVICTED, limit)

    def wake_at(self, time_us: i64) -> None:
        if time_us < self.wake_us:
            self.wake_us = time_us
            self._outbox.put(Wake(self))

    # A connection that has come free.

    def _retires(self, conn: Conn, now_us: i64) -> bool:
        """Close a connection that has just been used, if there is a reason to."""
        if now_us >= conn.expires_us and self._recycles(conn, now_us):
            return True
        return self._is_unwanted(conn) or (len(self.limits) > 0 and self._is_claimed(conn, now_us))

    def _arrive(self, conn: Conn, now_us: i64) -> None:
        """A connection that was opened or cleaned for a waiter serves one, whatever its age, or none ever would."""
        if self._is_unwanted(conn) or (self.waiting == 0 and self._is_claimed(conn, now_us)):
            return
        if now_us >= conn.expires_us:
            self._sweep_by(now_us, now_us)
        self._place(conn, now_us)

    def _is_claimed(self, conn: Conn, now_us: i64) -> bool:
        for limit in self.limits:
            if limit.claims(conn, now_us):
                self.evict(conn, limit)
                return True
        return False

    def _is_unwanted(self, conn: Conn) -> bool:
        """Close a free connection that the pool may no longer have."""
        if self.paused or self.stopped:
            self._close(conn, Reason.STOPPED, None)
        elif conn.stale:
            self._close(conn, Reason.STALE, None)
        elif self.live > self.policy.max_size + self.policy.reserve_size:
            self._close(conn, Reason.SURPLUS, None)
        else:
            return False
        return True

    def _recycles(self, conn: Conn, now_us: i64) -> bool:
        """Close an overdue connection if it is its turn: PgBouncer 1.26 `life_over`."""
        if now_us < self._recycle_at_us:
            self._sweep_by(self._recycle_at_us, now_us)
            return False
        self._recycle_at_us = now_us + self.policy.recycle_gap_us
        self._close(conn, Reason.LIFETIME, None)
        return True

    def _place(self, conn: Conn, now_us: i64) -> None:
        """Pass a clean connection, still booked as busy, to a waiter; or park it."""
        if self.waiting > 0:
            self._outbox.put(Grant(self.queue.call(now_us), conn))
        elif self.idle.size >= self.policy.max_idle and self.live > self.policy.min_size:
            self._close(conn, Reason.SURPLUS, None)
        else:
            conn.state = State.IDLE
            conn.idle_since_us = now_us
            self.idle.append(conn)

    def _unpark(self, conn: Conn) -> None:
        self.idle.remove(conn)
        self._least_idle = min(self._least_idle, self.idle.size)

    def _clean(self, conn: Conn, reset: bool) -> None:
        conn.state = State.CLEANING
        self.cleaning += 1
        self._outbox.put(Clean(conn, reset))

    def _close(self, conn: Conn, reason: Reason, evicted_for: Limit | None) -> None:
        if conn.state is State.IDLE:
            self._unpark(conn)
        elif conn.state is State.CLEANING:
            self.cleaning -= 1
        if self.policy.replaces and (reason is Reason.BROKEN or reason is Reason.LIFETIME):
            self._floor = max(self._floor, self.live)
        conn.state = State.CLOSING
        self.closing += 1
        for limit in self.limits:
            limit.closing += 1
        self._outbox.put(Close(conn, reason, evicted_for))

    def _forget(self, conn: Conn, now_us: i64) -> None:
        conn.state = State.CLOSED
        del self.conns[conn]
        self.size -= 1
        for limit in self.limits:
            limit.used -= 1
            if len(limit.starved) and self.hungry and self not in limit.starved:
                limit.starved.append(self)  # It has no more right to its old place than the others have.
        for limit in self.limits:
            limit.offer(now_us)
        self._leave_limits()

    def _leave_limits(self) -> None:
        if self.stopped and self.size == 0:
            for limit in self.limits:
                limit.pools.remove(self)
            self.limits = []

    # Growth.

    def _grow(self, now_us: i64) -> None:
        """The gates of PgBouncer 1.26 `launch_new_connection`, which other pools use in part."""
        policy = self.policy
        if policy.serial:
            in_need = now_us - self.waiting_since_us >= policy.reserve_after_us
            ceiling = policy.max_size + (policy.reserve_size if in_need else 0)
            if self.hungry and now_us >= self._open_at_us and self._has_room(ceiling, True, now_us):
                self._open(None, now_us)
        else:
            while self.hungry and self._has_room(policy.max_size, True, now_us):
                self._open(self.queue.call(now_us), now_us)
        while self._is_short() and self.opening < policy.fillers:
            start_us = max(self._open_at_us, self._fill_at_us)
            if now_us < start_us:
                self.wake_at(start_us)
            elif self._has_room(policy.max_size, False, now_us):
                self._fill_at_us = now_us + policy.fill_pause_us
                self._open(None, now_us)
                continue
            elif self.size < policy.max_size:  # A limit is full. The minimum never evicts, so look again later.
                self.wake_at(on_grid(now_us + 1, policy.sweep_grain_us))
            break

    def _is_short(self) -> bool:
        if not self._filling or self.paused or self.stopped:
            return False
        policy = self.policy
        return self.live < max(policy.min_size, self._floor) or (not policy.tops_up_at_sweep and self._idle_lack() > 0)

    def _idle_lack(self) -> i64:
        return self.policy.min_idle - max(0, self.idle.size + self.opening + self.cleaning - self.waiting)

    def _top_up(self, now_us: i64) -> None:
        policy = self.policy
        if policy.tops_up_at_sweep and self._filling and not self.stopped:
            self._floor = min(policy.max_size, self.live + max(0, self._idle_lack()))
            if self._floor < policy.max_size:
                self._sweep_by(now_us, now_us)

    def _is_failing(self) -> bool:
        return self.refusal is not None and self.live == self.opening and not self.paused

    def _has_room(self, ceiling: i64, evicting: bool, now_us: i64) -> bool:
        if self.size >= ceiling or self.paused:
            return False
        for limit in self.limits:
            if limit.used >= limit.most:
                if evicting:
                    limit.ask(self, now_us)
                return False
        return True

    def _open(self, waiter: Waiter | None, now_us: i64) -> None:
        conn = Conn(self, now_us)
        self.conns[conn] = None
        self.size += 1
        self.opening += 1
        for limit in self.limits:
            limit.used += 1
        if waiter is not None:
            conn.opener = waiter
            waiter.opening = conn
        self._outbox.put(Open(conn, self.size > self.policy.max_size))

    def _unbind(self, conn: Conn) -> Waiter | None:
        waiter = conn.opener
        if waiter is not None:
            conn.opener = waiter.opening = None
        return waiter

    # Time.

    def _fail(self, waiter: Waiter, cause: Cause) -> None:
        self._outbox.put(Fail(waiter, cause, self.refusal))

    def _fail_all(self, cause: Cause) -> None:
        for waiter in self.queue.line.members():
            self.queue.leave(waiter)
            self._fail(waiter, cause)

    def _expire(self, now_us: i64) -> None:
        policy, queue = self.policy, self.queue
        while (first := queue.line.first) is not None:
            timed_out = now_us >= queue.timeout_us(policy)
            if not timed_out and now_us < queue.shed_us(policy):
                if not first.noticed and now_us - first.since_us >= policy.notice_after_us:
                    first.noticed = True
                    self._outbox.put(Notice(first))
                return
            queue.leave(first)
            if not policy.refusal_wakes and self._has_room(policy.max_size, False, now_us):
                self._open(first, now_us)
            else:
                self._fail(first, Cause.TIMEOUT if timed_out else Cause.SHED)

    def _plan_wake(self, now_us: i64) -> None:
        """The first waiter only ever gets younger, so a wake planned for it is early enough for the next."""
        policy = self.policy
        time_us = self._sweep_at_us
        first = self.queue.line.first
        if first is not None:
            time_us = min(time_us, min(self.queue.timeout_us(policy), self.queue.shed_us(policy)))
            if first.noticed:
                time_us = min(time_us, now_us + policy.sweep_grain_us)
            else:
                time_us = min(time_us, first.since_us + policy.notice_after_us)
            if policy.reserve_size > 0 and first.since_us + policy.reserve_after_us > now_us:
                time_us = min(time_us, first.since_us + policy.reserve_after_us)
            if policy.serial and self._open_at_us > now_us:
                time_us = min(time_us, self._open_at_us)
        if time_us < FOREVER // 2:
            self.wake_at(time_us)

    def _set_lifetime(self, conn: Conn) -> None:
        lifetime_us, jitter = self.policy.lifetime_us, self.policy.lifetime_jitter
        if jitter > 0 and lifetime_us < FOREVER:
            lifetime_us -= int(float(lifetime_us) * jitter * self._draw())
        conn.expires_us = conn.born_us + lifetime_us

    def _sweep_by(self, time_us: i64, now_us: i64) -> None:
        if time_us < FOREVER // 2:
            self._sweep_at_us = min(self._sweep_at_us, on_grid(max(time_us, now_us + 1), self.policy.sweep_grain_us))
            self.wake_at(self._sweep_at_us)

    def _sweep(self, now_us: i64) -> None:
        """Close the idle connections that are due, and plan the next sweep so that a release never has to."""
        policy = self.policy
        self._sweep_at_us = FOREVER
        shrinking = policy.shrinks_by_one and now_us >= self._shrink_at_us
        spare = shrinking and self._least_idle > 0
        for conn in self.idle.members():
            if self._is_unwanted(conn) or (now_us >= conn.expires_us and self._recycles(conn, now_us)):
                continue
            idle_until_us = self._shrink_at_us if policy.shrinks_by_one else conn.idle_since_us + policy.idle_timeout_us
            due = spare if policy.shrinks_by_one else now_us >= idle_until_us
            if due and self.live > policy.min_size and self.idle.size > policy.min_idle:
                self._close(conn, Reason.IDLE_TIMEOUT, None)
                self._floor = 0
                spare = False
            elif idle_until_us > now_us:
                self._sweep_by(idle_until_us, now_us)
        if shrinking:
            self._shrink_at_us = now_us + policy.idle_timeout_us
            self._least_idle = self.idle.size
        next_us = now_us + policy.idle_timeout_us if self.live > 0 else FOREVER
        for conn in self.conns:
            if conn.expires_us > now_us:
                next_us = min(next_us, conn.expires_us)
        self._sweep_by(next_us, now_us)
        self._top_up(now_us)


def _expect(conn: Conn, state: State) -> None:
    if conn.state is not state:
        raise StateError(f"expected a connection that is {state.name.lower()}, but it is {conn.state.name.lower()}")

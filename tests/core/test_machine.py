"""Pools under any order of events, with effects that are answered late or fail."""

import random
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from pgweir.core.effects import Clean, Close, Fail, Grant, Notice, Open, Outbox, Wake
from pgweir.core.limit import Limit
from pgweir.core.parts import State, Waiter
from pgweir.core.policy import FOREVER, Policy
from pgweir.core.pool import Pool

SECOND = 1_000_000
times = st.sampled_from([FOREVER, SECOND // 10, 2 * SECOND])
index = st.integers(0, 50)
policies = st.builds(
    Policy,
    max_size=st.integers(1, 3),
    min_size=st.sampled_from([0, 0, 1]),
    min_idle=st.sampled_from([0, 0, 1]),
    tops_up_at_sweep=st.booleans(),
    max_idle=st.sampled_from([FOREVER, FOREVER, 1]),
    reserve_size=st.integers(0, 1),
    reserve_after_us=times,
    lifo=st.booleans(),
    wait_timeout_us=times,
    wait_grain_us=st.sampled_from([1, 333_333]),
    notice_after_us=times,
    max_waiting=st.sampled_from([FOREVER, FOREVER, 2]),
    shed_wait_us=times,
    shed_after_us=times,
    random_order=st.booleans(),
    serial=st.booleans(),
    open_pause_us=st.sampled_from([0, 30_000]),
    fillers=st.integers(0, 2),
    replaces=st.booleans(),
    max_retry_us=st.just(2 * SECOND),
    own_retries=st.integers(0, 1),
    fails_fast=st.booleans(),
    lifetime_us=st.sampled_from([FOREVER, FOREVER, 0, 2 * SECOND]),
    lifetime_jitter=st.sampled_from([0.0, 0.25]),
    recycle_gap_us=st.sampled_from([0, SECOND]),
    idle_timeout_us=times,
    shrinks_by_one=st.booleans(),
    check_after_us=st.sampled_from([FOREVER, 0, SECOND]),
)


class Pools(RuleBasedStateMachine):
    """The driver keeps its own books, from effects alone, and the pools' counts must agree with them."""

    @initialize(
        chosen=st.lists(policies, min_size=1, max_size=3),
        caps=st.lists(st.tuples(st.integers(1, 4), st.booleans()), max_size=2),
    )
    def start(self, chosen, caps):
        self.now = 0
        self.outbox = Outbox()
        self.pools = [Pool(str(n), policy, self.outbox, random.Random(n).random) for n, policy in enumerate(chosen)]
        self.limits = [Limit(str(n), most, fair) for n, (most, fair) in enumerate(caps)]
        self.sockets = []
        self.held = []
        self.pending = []
        self.waiters = {}
        self.timers = {}
        for pool in self.pools:
            for limit in self.limits:
                pool.join(limit)
            pool.keep_minimum(True, 0)
        self.drain()

    def drain(self):
        while effect := self.outbox.take():
            match effect:
                case Open():
                    if effect.conn not in self.sockets:
                        self.sockets.append(effect.conn)
                        self.assert_within_limits(effect.conn.pool)
                    self.pending.append(effect)
                case Clean() | Close():
                    assert effect.conn not in self.held
                    self.pending.append(effect)
                case Grant():
                    assert self.waiters.pop(effect.waiter) is effect.conn.pool
                    self.take(effect.conn)
                case Fail():
                    del self.waiters[effect.waiter]
                case Notice():
                    assert effect.waiter in self.waiters
                case Wake():
                    self.timers[effect.pool] = effect.pool.wake_us

    def assert_within_limits(self, pool):
        assert sum(conn.pool is pool for conn in self.sockets) <= pool.policy.max_size + pool.policy.reserve_size
        assert all(len(self.sockets) <= limit.most for limit in self.limits)

    def take(self, conn):
        assert conn not in self.held, "granted twice"
        assert conn in self.sockets
        assert all(effect.conn is not conn for effect in self.pending), "granted while opening, cleaning or closing"
        self.held.append(conn)

    def finish(self, effect, works):
        conn = effect.conn
        match effect:
            case Open() if works:
                conn.pool.opened(conn, self.now)
            case Open():
                conn.pool.refused(conn, "no", self.now)
            case Clean() if works:
                conn.pool.cleaned(conn, self.now)
            case Clean():
                conn.pool.discard(conn, self.now)
            case Close():
                conn.pool.closed(conn, self.now)
        if conn.state is State.CLOSED and conn in self.sockets:
            self.sockets.remove(conn)
        self.drain()

    def pass_time(self, micros):
        """Pools are ticked only when they have asked to be."""
        end = self.now + micros
        while self.timers and min(self.timers.values()) <= end:
            pool = min(self.timers, key=self.timers.get)
            self.now = max(self.now, self.timers.pop(pool))
            pool.tick(self.now)
            self.drain()
        self.now = end

    @rule(which=index, count=st.integers(1, 3))
    def acquire(self, which, count):
        pool = self.pools[which % len(self.pools)]
        for waiter in (Waiter() for _ in range(count)):
            if conn := pool.acquire(waiter, self.now):
                self.take(conn)
            else:
                self.waiters[waiter] = pool
            self.drain()

    @precondition(lambda self: self.waiters)
    @rule(which=index)
    def cancel(self, which):
        waiter = list(self.waiters)[which % len(self.waiters)]
        assert self.waiters.pop(waiter).give_up(waiter, self.now)
        self.drain()

    @precondition(lambda self: self.held)
    @rule(which=index, how=st.sampled_from(["release", "release", "reset", "discard"]))
    def give_back(self, which, how):
        conn = self.held.pop(which % len(self.held))
        getattr(conn.pool, how)(conn, self.now)
        self.drain()

    @precondition(lambda self: self.pending)
    @rule(which=index, works=st.sampled_from([True, True, True, False]))
    def answer_an_effect(self, which, works):
        self.finish(self.pending.pop(which % len(self.pending)), works)

    @rule(which=index)
    def lose_a_free_connection(self, which):
        free = [conn for conn in self.sockets if conn.state in (State.IDLE, State.CLEANING)]
        if free:
            conn = free[which % len(free)]
            conn.pool.discard(conn, self.now)
            self.drain()

    @rule(micros=st.sampled_from([1, 50_000, SECOND, 3 * SECOND]))
    def wait(self, micros):
        self.pass_time(micros)

    @rule(which=index, action=st.sampled_from(["pause", "resume", "resume", "recycle", "resize", "stop"]))
    def operate(self, which, action):
        pool = self.pools[which % len(self.pools)]
        if action in ("pause", "resume"):
            pool.pause(action == "pause", self.now)
        elif action != "resize":
            getattr(pool, action)(self.now)
        elif self.limits:
            self.limits[0].resize(1 + which % 4, self.now)
        self.drain()

    @invariant()
    def no_connection_is_lost(self):
        for pool in self.pools:
            states = Counter(conn.state for conn in self.sockets if conn.pool is pool)
            assert pool.size == states.total()
            assert pool.busy == states[State.BUSY] == sum(conn.pool is pool for conn in self.held)
            assert pool.idle.size == states[State.IDLE]
            assert (pool.opening, pool.closing) == (states[State.OPENING], states[State.CLOSING])
        for limit in self.limits:
            assert limit.used == len(self.sockets)
            assert limit.closing == sum(pool.closing for pool in self.pools)

    @invariant()
    def nobody_waits_past_the_timeout_or_beside_an_idle_connection(self):
        for waiter, pool in self.waiters.items():
            if waiter.queued:
                assert self.now < waiter.since_us + pool.policy.wait_timeout_us + pool.policy.wait_grain_us
                assert not pool.idle.size or pool.waiting <= pool.cleaning

    def teardown(self):
        """Once everything works and all that is held comes back, every waiter is answered."""
        for pool in getattr(self, "pools", ()):
            pool.pause(False, self.now)
            self.drain()
        for _ in range(1000):
            if not getattr(self, "waiters", None):
                return
            for _ in range(len(self.pending)):
                self.finish(self.pending.pop(0), True)
            for _ in range(len(self.held)):
                self.give_back(0, "release")
            self.pass_time(50_000)
        raise AssertionError("a waiter was forgotten")


TestPools = Pools.TestCase
TestPools.settings = settings(max_examples=1000, stateful_step_count=40, deadline=None, derandomize=True)

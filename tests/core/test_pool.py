"""One decision at a time, on a clock that the test moves."""

import pytest

from pgweir.core.admission import Cap, admit
from pgweir.core.effects import Cause, Close, Fail, Grant, Open, Outbox, Reason
from pgweir.core.limit import Limit
from pgweir.core.parts import StateError, Waiter
from pgweir.core.policy import Policy
from pgweir.core.pool import Pool

SECOND = 1_000_000


class Bench:
    def __init__(self):
        self.outbox = Outbox()
        self.now = 0

    def pool(self, name="", limit=None, **policy):
        pool = Pool(name, Policy(**policy), self.outbox, lambda: 0.5)
        if limit:
            pool.join(limit)
        return pool

    def effects(self, kind):
        """Those of one kind since the last call."""
        return [effect for effect in iter(self.outbox.take, None) if isinstance(effect, kind)]

    def ask(self, pool):
        waiter = Waiter()
        assert pool.acquire(waiter, self.now) is None
        return waiter

    def hold(self, pool):
        """Open a connection, and keep it."""
        self.ask(pool)
        (opening,) = self.effects(Open)
        pool.opened(opening.conn, self.now)
        (grant,) = self.effects(Grant)
        return grant.conn

    def wait(self, pool, microseconds):
        self.now += microseconds
        pool.tick(self.now)


@pytest.fixture
def bench():
    return Bench()


def test_waiters_are_served_in_the_order_that_they_came(bench):
    pool = bench.pool(max_size=1)
    conn = bench.hold(pool)
    for waiter in [bench.ask(pool) for _ in range(3)]:
        pool.release(conn, 0)
        assert [grant.waiter for grant in bench.effects(Grant)] == [waiter]


def test_a_waiter_that_has_timed_out_is_never_granted_a_connection(bench):
    pool = bench.pool(max_size=1, wait_timeout_us=SECOND)
    conn, waiter = bench.hold(pool), bench.ask(pool)
    bench.wait(pool, SECOND)
    assert [(fail.waiter, fail.cause) for fail in bench.effects(Fail)] == [(waiter, Cause.TIMEOUT)]
    pool.release(conn, bench.now)
    assert (bench.effects(Grant), pool.idle.size) == ([], 1)


@pytest.mark.parametrize(("quitters", "later", "newest_first"), [(7, 0, False), (8, 0, True), (8, SECOND // 2, False)])
def test_while_waiters_give_up_the_newest_is_served_but_not_before_one_that_outlasts_them(
    bench, quitters, later, newest_first
):
    pool = bench.pool(max_size=1)
    conn = bench.hold(pool)
    *impatient, oldest = (bench.ask(pool) for _ in range(quitters + 1))
    bench.wait(pool, SECOND)
    assert all(pool.give_up(waiter, bench.now) for waiter in impatient)
    bench.wait(pool, later)
    newest = bench.ask(pool)
    pool.release(conn, bench.now)
    assert [grant.waiter for grant in bench.effects(Grant)] == [newest if newest_first else oldest]


def test_a_cancel_after_the_grant_is_too_late(bench):
    pool = bench.pool(max_size=1)
    conn, waiter = bench.hold(pool), bench.ask(pool)
    pool.release(conn, 0)
    assert not pool.cancel(waiter)


def test_a_second_release_is_refused_by_name(bench):
    pool = bench.pool(max_size=1)
    conn = bench.hold(pool)
    pool.release(conn, 0)
    with pytest.raises(StateError, match="busy, but it is idle"):
        pool.release(conn, 0)


def test_the_reserve_opens_after_its_wait_and_not_before(bench):
    pool = bench.pool(max_size=1, reserve_size=1, reserve_after_us=3 * SECOND)
    bench.hold(pool)
    bench.ask(pool)
    bench.wait(pool, 3 * SECOND - 1)
    assert bench.effects(Open) == []
    bench.wait(pool, 1)
    assert [opening.from_reserve for opening in bench.effects(Open)] == [True]


@pytest.mark.parametrize(("held", "passing", "dropped"), [(0, False, 2), (0, True, 0), (1, False, 0)])
def test_a_refusal_drops_the_waiters_only_if_it_is_final_and_no_connection_is_left(bench, held, passing, dropped):
    pool = bench.pool(max_size=5, fails_fast=True)
    for _ in range(held):
        bench.hold(pool)
    bench.ask(pool)
    bench.ask(pool)
    (opening,) = bench.effects(Open)
    pool.refused(opening.conn, "full", 0, passing)
    assert [(fail.cause, fail.refusal) for fail in bench.effects(Fail)] == [(Cause.REFUSED, "full")] * dropped


def test_the_back_off_doubles_up_to_its_maximum(bench):
    pool = bench.pool(max_size=1, retry_us=SECOND, max_retry_us=4 * SECOND)
    bench.ask(pool)
    attempts = []
    for _ in range(12):
        for opening in bench.effects(Open):
            attempts.append(bench.now // SECOND)
            pool.refused(opening.conn, "down", bench.now)
        bench.wait(pool, SECOND)
    assert attempts == [0, 1, 3, 7, 11]


@pytest.mark.parametrize(("at_sweep", "at_once"), [(False, 1), (True, 0)])
def test_the_idle_minimum_is_restored_at_once_or_at_the_next_sweep(bench, at_sweep, at_once):
    pool = bench.pool(max_size=5, min_idle=1, tops_up_at_sweep=at_sweep, sweep_grain_us=30 * SECOND)
    pool.keep_minimum(True, 0)
    pool.opened(bench.effects(Open)[0].conn, 0)
    assert pool.acquire(Waiter(), 0)
    assert len(bench.effects(Open)) == at_once
    bench.wait(pool, 30 * SECOND)
    assert pool.size == 2


def test_a_place_under_a_limit_is_free_only_once_the_evicted_connection_has_closed(bench):
    limit = Limit("max_db_connections", 1)
    idle, starved = bench.pool("a", limit, max_size=1), bench.pool("b", limit, max_size=1)
    idle.release(bench.hold(idle), 0)
    bench.ask(starved)
    (close,) = bench.effects(Close)
    assert (close.reason, starved.size) == (Reason.EVICTED, 0)
    idle.closed(close.conn, 0)
    assert [opening.conn.pool for opening in bench.effects(Open)] == [starved]


@pytest.mark.parametrize("fair", [False, True])
def test_only_a_fair_limit_takes_a_place_from_a_pool_that_has_waiters_too(bench, fair):
    limit = Limit("slots", 2, fair)
    greedy, starved = bench.pool("a", limit, max_size=2), bench.pool("b", limit, max_size=2)
    conn, _ = bench.hold(greedy), bench.hold(greedy)
    bench.ask(greedy)
    bench.ask(starved)
    greedy.release(conn, 0)
    assert len(bench.effects(Close)) == fair


def test_a_client_that_one_cap_refuses_takes_no_place_under_the_others():
    roomy, full = Cap("roomy", 5), Cap("full", 0)
    assert admit([roomy, full]) is full
    assert roomy.used == 0

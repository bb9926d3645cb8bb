"""Measured figures against the application's own record, and against arithmetic."""

import random
import time
from statistics import fmean

import pytest

from pgweir.doctor import flow
from pgweir.doctor.samples import Gauges, Pulse, Totals

PAIR = ("app", "app")


@pytest.mark.realtime
@pytest.mark.parametrize(
    ("timeout", "clients", "rate"),
    [(120, 20, 100), (120, 40, None), (120, 200, 250), (0.3, 200, 300)],
    ids=["no-queue", "standing-queue", "growing-queue", "clients-time-out"],
)
def test_rate_and_hold_time_are_within_five_percent(clinic, timeout, clients, rate):
    pooler = clinic.pooler({"default_pool_size": 8, "query_wait_timeout": timeout})
    traffic = clinic.traffic(pooler, clients, 0.04, rate=rate)
    time.sleep(0.7)
    with clinic.doctor(role=None, duration=5) as doctor:
        start = time.monotonic()
        time.sleep(1.7)
        end = time.monotonic()
    [pool] = doctor.diagnosis().live.pools
    ended = [request for request in traffic.requests if request.ended and start <= request.ended < end]
    assert pool.arrivals_per_s == pytest.approx(len(traffic.between(start, end)) / (end - start), rel=0.05)
    assert pool.hold_ms == pytest.approx(1000 * fmean(request.held for request in ended), rel=0.05)


def pulse(at, transactions, run=1, users=(("app", 2),)):
    """Each transaction has waited 5 ms, and held a server for 20."""
    pools = {("app", user): Gauges("app", user, "transaction", 10, 0, busy, 0) for user, busy in users}
    totals = Totals("app", transactions, transactions, 25_000 * transactions, 5_000 * transactions)
    return Pulse(at, run, pools, {"app": totals})


def flows(*pulses):
    return flow.flows(pulses, flow.count(pulses), dict.fromkeys(pulses[-1].pools, 120.0))


@pytest.mark.parametrize("after", [{"transactions": 7}, {"transactions": 90_000, "run": 2}], ids=["reset", "restart"])
def test_an_interval_in_which_counters_were_reset_is_left_out(after):
    later = after | {"transactions": after["transactions"] + 100}
    seen = flows(pulse(0, 5000), pulse(1, 5100), pulse(2, **after), pulse(3, **later))[PAIR]
    assert (seen.arrivals, seen.hold, seen.wait) == pytest.approx((100, 0.02, 0.005))


def test_the_pools_of_one_database_share_its_counters_by_their_busy_servers():
    users = (("app", 3), ("alice", 1))
    seen = flows(pulse(0, 0, users=users), pulse(1, 200, users=users))
    assert [(seen["app", user].arrivals, seen["app", user].shared) for user, _ in users] == [(150, True), (50, True)]


@pytest.mark.parametrize(
    ("draw", "expected"),
    [(lambda _: 1.0, 0), (lambda dice: dice.expovariate(1), 1), (lambda dice: dice.choice([0.5] * 9 + [5.5]), 2.25)],
    ids=["constant", "exponential", "two-kinds"],
)
def test_the_ages_of_transactions_in_flight_give_their_variability(draw, expected):
    dice = random.Random(1)
    holds = [draw(dice) for _ in range(50_000)]
    ages = [dice.uniform(0, caught) for caught in dice.choices(holds, weights=holds, k=5000)]
    assert flow.variability(ages, 1.0, len(holds)) == pytest.approx(expected, rel=0.1)
    assert flow.variability(ages[:10], 1.0, 10) is None

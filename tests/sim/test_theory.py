"""The simulator against queueing theory, worked out here from first principles."""

import math

import pytest

from pgweir.sim import simulate
from tests.tables import pooler, service, stack

EXPONENTIAL = {"query_time": "100ms", "distribution": "exponential"}


def fixed(size):
    return {"min_size": size, "max_size": size, "acquire_timeout": "never"}


def erlang_c(servers, load):
    waiting = load**servers / math.factorial(servers) * servers / (servers - load)
    return waiting / (sum(load**k / math.factorial(k) for k in range(servers)) + waiting)


@pytest.mark.parametrize(("servers", "rate"), [(1, 6), (4, 30), (20, 170)])
def test_the_mean_wait_in_an_application_pool_is_that_of_m_m_c(servers, rate):
    load = {"rate": rate, "duration": f"{300_000 // rate}s"}
    summary = simulate(stack(service(pool=fixed(servers), work=EXPONENTIAL, load=load))).summary
    wait_ms = erlang_c(servers, rate * 0.1) / (servers / 0.1 - rate) * 1000
    assert summary.time.application_queue_ms == pytest.approx(wait_ms, rel=0.08)
    assert summary.time.server_ms == pytest.approx(100, rel=0.01)


def test_the_mean_wait_at_a_pooler_is_that_of_m_m_c():
    load = {"rate": 30, "duration": "10000s"}
    app = service(pool=fixed(200), work=EXPONENTIAL, load=load)
    summary = simulate(stack(app, pgbouncer=pooler(default_pool_size=4))).summary
    assert summary.time.pooler_queue_ms == pytest.approx(erlang_c(4, 3) / (40 - 30) * 1000, rel=0.08)


def test_latency_in_m_m_1_is_exponential():
    summary = simulate(stack(service(pool=fixed(1), work=EXPONENTIAL, load={"rate": 5, "duration": "60000s"}))).summary
    mean_ms = 1000 / (10 - 5)
    assert summary.p50_ms == pytest.approx(mean_ms * math.log(2), rel=0.03)
    assert summary.p99_ms == pytest.approx(mean_ms * math.log(100), rel=0.04)


def test_constant_queries_wait_half_as_long():
    """M/D/1, by Pollaczek and Khinchine."""
    app = service(pool=fixed(1), work={"query_time": "100ms"}, load={"rate": 6, "duration": "40000s"})
    assert simulate(stack(app)).summary.time.application_queue_ms == pytest.approx(0.6 * 100 / (2 * 0.4), rel=0.04)


@pytest.mark.parametrize(("users", "servers"), [(10, 1), (40, 3), (30, 5)])
def test_users_who_wait_follow_the_machine_repair_model(users, servers):
    weights = [1.0]
    for asking in range(users):
        weights.append(weights[-1] * (users - asking) * 0.1 / min(asking + 1, servers))
    throughput = sum(weight * min(asking, servers) for asking, weight in enumerate(weights)) / sum(weights) / 0.1
    load = {"users": users, "think_time": "1s", "duration": "8000s"}
    summary = simulate(stack(service(pool=fixed(servers), work=EXPONENTIAL, load=load))).summary
    assert summary.throughput_per_s == pytest.approx(throughput, rel=0.01)
    assert summary.mean_ms == pytest.approx((users / throughput - 1) * 1000, rel=0.04)


def test_a_bounded_queue_turns_away_the_share_of_m_m_1_k():
    app = service(pool=fixed(1) | {"max_waiting": 2}, work=EXPONENTIAL, load={"rate": 8, "duration": "20000s"})
    full = 0.8**3 / sum(0.8**k for k in range(4))
    summary = simulate(stack(app)).summary
    assert summary.failures["queue_full"] / summary.requests == pytest.approx(full, rel=0.03)


def test_one_core_shared_by_all_queries_is_m_g_1_processor_sharing():
    app = service(
        pool=fixed(90), work={"query_time": "10ms", "cpu_time": "10ms"}, load={"rate": 70, "duration": "3000s"}
    )
    assert simulate(stack(app, postgres={"cores": 1})).summary.mean_ms == pytest.approx(10 / (1 - 0.7), rel=0.05)


def test_a_lognormal_query_has_the_given_mean_and_99th_percentile():
    work = {"query_time": "20ms", "distribution": "lognormal", "query_p99": "120ms"}
    summary = simulate(stack(service(pool=fixed(50), work=work, load={"duration": "2000s"}))).summary
    assert (summary.mean_ms, summary.p99_ms) == pytest.approx((20, 120), rel=0.03)

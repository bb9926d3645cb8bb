"""Several runs, goals, and the limits of a run."""

import statistics

import pytest

from pgweir.sim import simulate
from pgweir.stack import InputError
from tests.tables import service, stack

VARIED = service(work={"distribution": "exponential"})


def test_an_interval_is_students_over_consecutive_seeds():
    means = [simulate(stack(VARIED), seed=seed).summary.p99_ms for seed in (5, 6, 7, 8)]
    interval = simulate(stack(VARIED), seed=5, runs=4).intervals["p99_ms"]
    half = 3.182 * statistics.stdev(means) / 2
    middle = statistics.fmean(means)
    assert (interval.low, interval.mean, interval.high) == pytest.approx((middle - half, middle, middle + half))


def test_each_service_must_meet_the_goal_by_itself():
    starved = service("starved", work={"query_time": "1s"}, load={"rate": 0.5})
    result = simulate(stack(service(), starved, goal={"p99": "100ms"}))
    assert result.summary.p99_ms < 100
    assert [miss.split(":")[0] for miss in result.goal_misses] == ["starved"]


def test_the_series_adds_up_to_the_summary():
    result = simulate(stack(VARIED))
    step = result.series.time_s[0]
    assert sum(result.series.arrivals_per_s) * step == pytest.approx(result.summary.requests)
    assert result.series.time_s[-1] == 20


@pytest.mark.parametrize(
    ("app", "key"),
    [
        (service(load={"rate": 10_000_000, "duration": "1h"}), "service[0].load.rate"),
        (service(load={"rate": 0.001, "duration": "30d"}), "service[0].load.duration"),
        (service(replicas=100_000, processes=100), "service[0].replicas"),
        ({"load": {"rate": 1}}, "service[0].work.query_time"),
        ({}, "service.load"),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_key(app, key):
    with pytest.raises(InputError) as refusal:
        simulate(stack(app))
    assert refusal.value.key == key


def test_a_run_stops_at_its_limit_of_events():
    with pytest.raises(InputError, match="limit of 1,000 events"):
        simulate(stack(VARIED), max_events=1000)


def test_a_scaled_stack_has_so_many_times_the_rate_or_the_users():
    closed = service("closed", load={"stages": [{"duration": "5s", "users": 10}, {"duration": "5s", "users": 30}]})
    opened, ramp = stack(VARIED, closed).scaled(1.1).services
    assert [step.rate for step in opened.load.steps] == pytest.approx([110])
    assert [(step.end, step.users) for step in ramp.load.steps] == [(5, 11), (10, 33)]


def test_logins_that_are_refused_behind_the_callers_backs_are_reported():
    result = simulate(stack(service(replicas=15, pool={"kind": "hikari"})))
    assert result.summary.failed == 0
    assert "But postgres refused" in result.bottleneck

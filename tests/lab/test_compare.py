import pytest

from pgweir.lab.compare import compare
from pgweir.lab.timing import Calibration, Pacer
from pgweir.sim.result import Summary


def summary(failures=None, p50=100.0, p99=1000.0, peak=10, requests=1000):
    failures = failures or {}
    return Summary(
        requests=requests,
        failed=sum(failures.values()),
        failures=failures,
        throughput_per_s=0,
        p50_ms=p50,
        p90_ms=None,
        p99_ms=p99,
        mean_ms=None,
        peak_server_connections=peak,
    )


@pytest.mark.parametrize(
    ("within", "beyond"),
    [
        ({"p50": 109}, {"p50": 111}),
        ({"p99": 860}, {"p99": 840}),
        ({"requests": 1049}, {"requests": 1051}),
        ({"peak": 11}, {"peak": 12}),
    ],
)
def test_each_figure_has_its_tolerance(within, beyond):
    assert [compare([summary(**case)], summary(), 0, 1).agrees for case in (within, beyond)] == [True, False]


def test_failure_shares_may_be_two_points_apart():
    measured = summary({"deadline": 100})
    assert [compare([summary({"deadline": count})], measured, 0, 1).agrees for count in (119, 121)] == [True, False]


def test_the_same_failures_for_another_cause_disagree():
    found = compare([summary({"deadline": 100})], summary({"stuck": 100}), 0, 1)
    assert (found.agrees, found.unshared_causes) == (False, ["deadline", "stuck"])


def test_a_figure_that_only_a_nudged_prediction_meets_is_marked():
    found = compare([summary(p50=50), summary(p50=95)], summary(), 0, 1)
    assert {figure.name: figure.agrees for figure in found.figures if figure.agrees != "yes"} == {"p50_ms": "sensitive"}


def test_rounding_and_late_wakeups_do_not_move_the_mean_query_time():
    pacer = Pacer(Calibration(connect=0, login=0, round_trip=0, overhead=0.0002, oversleep=0), 0)
    held_ms = 0
    for _ in range(1000):
        sleep_ms = pacer.sleep_ms(45_500)
        pacer.overslept_us(sleep_ms, (sleep_ms + 0.4) / 1000)
        held_ms += sleep_ms + 0.4 + 0.2
    assert held_ms / 1000 == pytest.approx(45.5, abs=0.01)

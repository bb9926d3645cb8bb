import math
from fractions import Fraction

import pytest

from pgweir.analysis.queueing import Queue, erlang_c, machine_repair, size_for


def textbook_erlang_c(servers, load):
    last = Fraction(load) ** servers / math.factorial(servers) * servers / (servers - Fraction(load))
    return float(last / (sum(Fraction(load) ** k / math.factorial(k) for k in range(servers)) + last))


@pytest.mark.parametrize(("servers", "load"), [(1, 0.5), (2, 1), (6, 3), (50, 45), (300, 290), (300, 200), (40, 0.25)])
def test_erlang_c_matches_the_formula_in_exact_fractions(servers, load):
    assert erlang_c(servers, load) == pytest.approx(textbook_erlang_c(servers, load), rel=1e-9)


@pytest.mark.parametrize(("servers", "load"), [(100_300, 100_000), (100_300, 100_001), (201_000, 200_000)])
def test_erlang_c_of_a_vast_pool_matches_the_recurrence(servers, load):
    blocking = 1.0
    for count in range(1, servers + 1):
        blocking = load * blocking / (count + load * blocking)
    assert erlang_c(servers, load) == pytest.approx(blocking / (1 - load / servers * (1 - blocking)), rel=1e-2)
    assert erlang_c(1_000_000_000, 45) == 0


def test_one_server_waits_as_pollaczek_and_khinchine_say():
    assert Queue(1, 8, 0.1).mean_wait == pytest.approx(0.4)
    assert Queue(1, 8, 0.1, variability=0).mean_wait == pytest.approx(0.2)
    assert Queue(1, 8, 0.1).wait_quantile(0.99) == pytest.approx(math.log(80) / 2)


def test_a_full_queue_waits_for_ever_and_an_idle_one_not_at_all():
    assert Queue(3, 1000, 0.003).wait_quantile(0.99) == math.inf
    assert Queue(30, 1000, 0.003).wait_quantile(0.99) == 0


@pytest.mark.parametrize(("rate", "hold", "wait"), [(1000, 0.003, 0.003), (1000, 0.045, 0), (0.1, 1, 5), (1e6, 1, 0)])
def test_size_for_is_the_smallest_that_meets_the_goal(rate, hold, wait):
    size = size_for(rate, hold, wait)
    assert Queue(size, rate, hold).wait_quantile(0.99) <= wait < Queue(size - 1, rate, hold).wait_quantile(0.99)


def test_machine_repair_matches_two_users_at_one_server():
    # The weights of 0, 1 and 2 users present are 1, 2r and 2r^2, with r = 1/2.
    closed = machine_repair(1, 2, think=2, hold=1)
    assert (closed.busy, closed.waiting, closed.mean_wait) == pytest.approx((0.6, 0.2, 1 / 3))


@pytest.mark.parametrize(("servers", "users", "think"), [(10, 14, 0.1), (5, 1_000_000, 1), (1000, 700, 1), (4, 9, 0)])
def test_machine_repair_keeps_littles_law(servers, users, think):
    closed = machine_repair(servers, users, think, hold=0.3)
    assert closed.throughput * (think + closed.mean_wait + 0.3) == pytest.approx(users)

"""What the planner recommends, and when it refuses to."""

import pytest

import pgweir
from benchmarks.plan_quality import generated, judge
from pgweir import examples
from pgweir.planning import plan
from tests.tables import pooler, service, stack

GOAL = {"p99": "100ms"}


def after(planned):
    return {(change.subject, change.setting): change.after for change in planned.changes}


@pytest.fixture(scope="module")
def fares():
    return plan(examples.load("fare-service"))


def test_the_fare_service_meets_its_goal_within_the_servers_slots(fares):
    (budget,) = pgweir.check(fares.stack).servers
    assert 1000 * 0.045 < budget.claim.rollout <= budget.usable == 97
    assert not pgweir.check(fares.stack).failed
    assert all(pgweir.simulate(fares.stack, seed=seed).summary.p99_ms <= 500 for seed in range(900, 905))


def test_the_plan_says_where_it_breaks(fares):
    size = after(fares)["pgbouncer", "default_pool_size"]
    assert 1000 < fares.breaks_at.requests_per_s < 1.05 * size / 0.045
    assert fares.pooler.startswith("A pooler is needed")


@pytest.mark.parametrize("seed", [6, 7, 12, 15, 16])
def test_a_plan_is_close_to_the_smallest_and_holds_on_unseen_seeds(seed):
    verdict = judge(generated(seed))
    assert (verdict.passes_check, verdict.unseen_misses) == (True, 0)
    assert verdict.claim <= 1.1 * verdict.smallest


def test_no_pooler_is_added_where_the_pools_fit():
    planned = plan(stack(service(replicas=2), goal=GOAL))
    assert planned.stack.poolers == ()
    assert planned.pooler.startswith("No pooler is needed")


def test_a_pooler_is_added_where_even_pools_of_one_do_not_fit():
    planned = plan(stack(service(replicas=2, max_replicas=200), goal=GOAL))
    (added,) = planned.stack.poolers
    assert added.pool_mode.value == "transaction"
    assert added.max_client_conn.value >= 200 * after(planned)["app", "pool.max_size"]
    assert not pgweir.check(planned.stack).failed


def test_a_pooler_that_is_not_needed_is_called_so():
    assert "do not need a pooler" in plan(stack(service(), pgbouncer=pooler(), goal=GOAL)).pooler


def test_services_that_share_a_server_each_get_the_size_of_their_own_load():
    light, heavy = service("light", database="a"), service("heavy", database="b", load={"rate": 1000})
    sizes = after(plan(stack(light, heavy, pgbouncer=pooler(), goal=GOAL)))
    assert 1 < sizes["pgbouncer", "databases.a.pool_size"] <= 3
    assert 10 < sizes["pgbouncer", "databases.b.pool_size"] <= 13


def test_the_plan_does_not_depend_on_the_number_of_workers(fares):
    assert plan(examples.load("fare-service"), workers=2).changes == fares.changes


def test_without_a_goal_waiting_may_double_the_p99():
    planned = plan(stack(service()))
    assert planned.goal.startswith("p99 of at most 20 ms")
    assert planned.after.summary.p99_ms <= 20


def test_headroom_sizes_for_more_than_the_load():
    assert after(plan(stack(service(load={"rate": 400}), goal=GOAL), headroom=1))["app", "pool.max_size"] > 8


@pytest.mark.parametrize(
    ("app", "server", "why", "remedy"),
    [
        (service(work={"leak": 0.01}), {}, "empties a pool of any size", "Find the leak"),
        (service(work={"nested": True}), {}, "deadlocks", "the connection that the request already has"),
        (service(work={"query_time": "150ms"}), {}, "its own work is slower than the goal", "Make its queries faster"),
        (service(work={"cpu_time": "10ms"}, load={"rate": 250}), {"cores": 2}, "needs 2.5 cores", "at least 3 cores"),
        (service(threads=4, load={"rate": 500}), {}, "queue for the 4 threads", "more threads or replicas"),
        (service(load={"rate": 1000}), {"max_connections": 8}, "it admits 5", "Raise max_connections to 14"),
    ],
)
def test_where_no_setting_can_meet_the_goal_it_says_why_and_changes_nothing(app, server, why, remedy):
    planned = plan(stack(app, postgres=server, goal=GOAL))
    (obstacle,) = planned.obstacles
    assert why in obstacle.why
    assert remedy in obstacle.remedy
    assert planned.changes == []


def test_a_cap_that_holds_back_pools_with_no_load_is_not_raised_for_them():
    idle = [{"name": f"job{n}", "user": f"job{n}", "pool": {"max_size": 20}} for n in range(6)]
    planned = plan(stack(service(), *idle, pgbouncer=pooler(max_db_connections=50), goal=GOAL))
    assert planned.after.servers[0].claim.rollout == 50


def test_a_service_that_fills_the_server_and_has_no_load_is_named():
    (obstacle,) = plan(stack(service(), {"name": "legacy", "pool": {"max_size": 97}}, goal=GOAL)).obstacles
    assert "the pools of legacy were left as they are" in obstacle.remedy


def test_a_load_beyond_any_server_is_refused_without_a_search():
    (obstacle,) = plan(stack(service(work={"query_time": "1h"}, load={"duration": "1s"}))).obstacles
    assert "keeps 360,000 connections" in obstacle.why


def test_a_short_deadline_gives_only_timeouts_that_each_program_takes():
    app = service(pool={"kind": "hikari"}, work={"deadline": "200ms"})
    sizes = after(plan(stack(app, pgbouncer=pooler(users={"app": {"query_wait_timeout": "30s"}}), goal=GOAL)))
    assert (sizes["app", "pool.acquire_timeout"], sizes["pgbouncer", "users.app.query_wait_timeout"]) == ("250ms", "1s")


def test_chance_in_a_run_of_few_requests_does_not_make_a_goal_hopeless():
    """The true p99 is 10 ms x ln 100 = 46 ms, but one run of 40 requests in ten has a request over 60 ms."""
    planned = plan(stack(service(work={"distribution": "exponential"}, load={"rate": 2}), goal={"p99": "60ms"}))
    assert planned.feasible
    assert planned.lengthened > 1


def test_a_pool_that_open_and_closed_loads_share_is_sized_for_at_least_the_open_one():
    users = service("users", load={"users": 30, "think_time": "100ms"})
    planned = plan(stack(service(load={"rate": 200}), users, pgbouncer=pooler(), goal={"p99": "5s"}))
    assert after(planned)["pgbouncer", "default_pool_size"] > 200 * 0.010
    assert not pgweir.check(planned.stack).failed


def test_a_ceiling_on_a_service_with_no_pool_is_sized_like_a_pool():
    planned = plan(stack(service(pool={"kind": "none", "max_size": 1}), goal=GOAL))
    assert after(planned)["app", "pool.max_size"] > 1

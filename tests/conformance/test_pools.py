"""How pools grow, shrink and share, and how replicas come and go: the model beside the real programs."""

import pytest

from tests.conformance.cases import callers, layers, open_at_end, summaries
from tests.tables import pooler

pytestmark = pytest.mark.realtime


@pytest.mark.parametrize(("query", "peak"), [("600ms", 4), ("30ms", 2)])
def test_the_reserve_opens_only_if_a_client_waits_long_enough_at_the_pooler(provoke, query, peak):
    """Ten users queue either way, but six of them do so in the application's pool."""
    bouncer = pooler(default_pool_size=2, reserve_pool_size=2, reserve_pool_timeout="200ms")
    provoke(callers(10, query, duration="0.6s", pool={"max_size": 4}), pgbouncer=bouncer, peak=peak)


def test_a_pool_with_a_client_fills_to_its_minimum(provoke):
    provoke(callers(1, "10ms", duration="1.6s"), pgbouncer=pooler(min_pool_size=3), peak=3)


@pytest.mark.parametrize(("round_robin", "left"), [(False, 1), (True, 3)])
def test_spare_servers_age_out_unless_they_are_used_in_turn(provoke, round_robin, left):
    bouncer = pooler(server_idle_timeout="500ms", server_round_robin=round_robin)
    trial = provoke(callers([("0.3s", 3), ("1.3s", 1)], "50ms", "10ms"), pgbouncer=bouncer, peak=3)
    assert open_at_end(trial) == [left, left]


@pytest.mark.parametrize(
    ("cap", "second"), [("max_db_connections", {"user": "bob"}), ("max_user_connections", {"database": "other"})]
)
def test_at_a_shared_cap_an_idle_server_is_evicted_for_another_pool(provoke, cap, second):
    early = callers([("0.3s", 3), ("0.9s", 0)], "100ms")
    late = callers([("0.7s", 0), ("0.5s", 3)], "100ms", name="late", **second)
    trial = provoke(early, late, pgbouncer=pooler(**{cap: 2}))
    assert [server.opened for server in layers(trial, "postgres")] == [4, 4]
    assert open_at_end(trial) == [2, 2]


def test_a_forced_user_puts_every_login_in_one_pool(provoke):
    logins = (callers(3, "100ms", duration="0.4s", name=user, user=user) for user in ("alice", "bob"))
    provoke(*logins, pgbouncer=pooler(databases={"app": {"user": "owner", "pool_size": 2}}), peak=2)


def test_each_sidecar_has_limits_of_its_own(provoke):
    crowd = callers(20, "20ms", duration="0.4s", replicas=2)
    provoke(crowd, pgbouncer=pooler(sidecar=True, default_pool_size=2), peak=4)


@pytest.mark.parametrize(
    ("kind", "pool", "left"),
    [
        ("sqlalchemy", {"max_idle": 2}, 2),
        ("psycopg", {"min_size": 1}, 4),
        ("asyncpg", {"min_size": 1, "idle_timeout": "200ms"}, 1),
    ],
)
def test_what_a_pool_keeps_after_a_burst(provoke, kind, pool, left):
    trial = provoke(callers([("0.2s", 4), ("0.9s", 0)], "250ms", kind=kind, pool=pool), peak=4)
    assert open_at_end(trial) == [left, left]


@pytest.mark.parametrize(("kind", "first_ms"), [("sqlalchemy", 400), ("psycopg", 600)])
def test_in_sqlalchemy_a_caller_that_asks_again_at_once_overtakes_the_queue(provoke, kind, first_ms):
    """Two requests, of two transactions each, share one connection."""
    pair = callers(2, "200ms", duration="0.1s", kind=kind, pool={"max_size": 1}, work={"transactions": 2})
    for side in summaries(provoke(pair)):
        assert side.p50_ms == pytest.approx(first_ms, abs=90)


def fixed_pools(**options):
    return callers(2, "10ms", kind="psycopg", pool={"min_size": 3, "max_size": 3}, shutdown_time="100ms", **options)


def test_a_stage_adds_and_removes_replicas_with_their_connections(provoke):
    scaling = fixed_pools()
    del scaling["load"]["duration"]
    scaling["load"]["stages"] = [{"duration": "0.6s", "replicas": count} for count in (3, 1)]
    trial = provoke(scaling, peak=9)
    assert open_at_end(trial) == [3, 3]


def test_a_rollout_holds_the_surge_beside_the_old_replicas(provoke):
    rolling = fixed_pools(duration="1.5s", replicas=2, max_surge=2, startup_time="300ms", load={"rollout_at": "0.2s"})
    assert open_at_end(provoke(rolling, peak=12)) == [6, 6]


def test_the_autoscaler_adds_replicas_up_to_its_ceiling(provoke):
    autoscaler = {"target_rate": 5, "period": "400ms"}
    provoke(fixed_pools(max_replicas=3, startup_time="100ms", autoscaler=autoscaler), peak=9)

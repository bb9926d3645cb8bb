"""Each mechanism by itself, against arithmetic."""

import pytest

from pgweir.sim import simulate
from pgweir.stack import KINDS
from tests.tables import pooler, service, stack

SLOW = {"query_time": "100ms"}
WIDE = {"min_size": 200, "max_size": 200}


def run(*services, **tables):
    return simulate(stack(*services, **tables))


def layer(result, name):
    return next(each for each in result.layers if each.name == name)


def series(result, name):
    return next(each for each in result.series.layers if each.name == name)


# Load and work.


def test_the_same_seed_gives_the_same_run_and_another_does_not():
    one = stack(service(work={"distribution": "exponential"}))
    assert simulate(one, seed=7) == simulate(one, seed=7)
    assert simulate(one, seed=7).summary != simulate(one, seed=8).summary


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("through", [{}, {"pgbouncer": pooler()}], ids=["direct", "pooled"])
def test_every_kind_of_pool_serves_a_light_load(kind, through):
    summary = run(service(pool={"kind": kind}, load={"duration": "5s"}), **through).summary
    assert summary.failed == 0
    assert 10 <= summary.p50_ms < 16


def test_each_stage_is_reported_with_its_own_rate():
    stages = [{"duration": "20s", "rate": 100}, {"duration": "20s", "rate": 300, "ramp": True}, {"duration": "10s"}]
    requests = [stage.summary.requests for stage in run(service(load={"stages": stages})).stages]
    assert requests == pytest.approx([20 * 100, 20 * 200, 10 * 300], rel=0.06)


def test_users_start_at_the_spawn_rate():
    load = {"users": 100, "spawn_rate": 5, "think_time": ["90ms", "90ms"]}
    assert run(service(pool=WIDE, load=load), postgres={"max_connections": 300}).summary.requests == pytest.approx(
        50 * 10 * 20, rel=0.03
    )


def test_a_request_takes_all_its_transactions_and_its_other_time():
    result = run(service(pool={"min_size": 10}, work={"transactions": 3, "other_time": "70ms"}, load={"rate": 50}))
    assert result.summary.p50_ms == 100
    assert layer(result, "app").busy == pytest.approx(50 * 0.03, rel=0.15)


@pytest.mark.parametrize(("in_transaction", "servers"), [(False, 1), (True, 10)])
def test_a_kept_connection_keeps_its_server_only_inside_a_transaction(in_transaction, servers):
    work = {"other_time": "90ms", "hold": "request", "in_transaction": in_transaction}
    result = run(service(pool={"max_size": 40, "min_size": 40}, work=work), pgbouncer=pooler(default_pool_size=40))
    assert layer(result, "app").busy == pytest.approx(10, rel=0.1)
    assert layer(result, "pgbouncer").busy == pytest.approx(servers, rel=0.15)


def test_a_leak_empties_the_pool_and_every_later_caller_times_out():
    result = run(service(pool={"acquire_timeout": "1s"}, work={"leak": 1.0}))
    assert (result.summary.served, result.events["leaks"]) == (10, 10)
    assert result.errors == {"acquire_timeout": "PoolTimeout: couldn't get a connection after 1.00 sec"}
    assert "leak" in result.bottleneck


@pytest.mark.parametrize(("users", "failures"), [(9, {}), (30, {"stuck": 30})])
def test_nested_acquires_deadlock_a_pool_that_has_no_connection_to_spare(users, failures):
    pool = {"min_size": 10, "acquire_timeout": "never"}
    app = service(pool=pool, work={"nested": True}, load={"users": users, "duration": "5s"})
    assert run(app).summary.failures == failures


def test_every_failed_attempt_is_retried_the_given_number_of_times():
    summary = run(service(work=SLOW | {"deadline": "50ms", "retries": 2}, load={"rate": 10})).summary
    assert summary.failures == {"deadline": summary.requests}
    assert summary.retries == 2 * summary.requests


@pytest.mark.parametrize(("reaction", "busy"), [("cancel", 20 * 0.1), ("continue", 20 * 0.5), ("disconnect", 20 * 0.5)])
def test_only_a_cancel_stops_the_query_of_a_caller_that_gives_up(reaction, busy):
    work = {"query_time": "500ms", "deadline": "100ms", "on_deadline": reaction}
    result = run(service(pool={"kind": "pgx", "max_size": 50}, work=work, load={"rate": 20, "duration": "100s"}))
    assert layer(result, "postgres").busy == pytest.approx(busy, rel=0.1)
    assert ("orphaned_backends" in result.events) == (reaction == "disconnect")


def test_queries_slow_down_as_they_outnumber_the_cores():
    app = service(pool={"min_size": 8}, work={"cpu_time": "10ms"}, load={"users": 8})
    result = run(app, postgres={"cores": 2})
    assert (result.summary.p50_ms, result.summary.throughput_per_s) == pytest.approx((40, 200), rel=0.01)
    assert result.binds == "postgres"


# Replicas.


def test_a_stage_changes_the_number_of_replicas():
    stages = [{"duration": "5s", "rate": 10, "replicas": count} for count in (2, 5, 1)]
    result = run(service(pool={"min_size": 10}, load={"stages": stages}))
    assert [stage.summary.peak_server_connections for stage in result.stages[:2]] == [20, 50]
    assert series(result, "postgres").open[-1] == 10


def test_a_rollout_adds_the_surge_and_loses_no_request():
    app = service(replicas=4, max_surge=2, shutdown_time="0s", pool={"min_size": 10}, load={"rollout_at": "2s"})
    result = run(app)
    # As in Kubernetes, replicas that are finishing their last requests do not count towards the surge.
    assert (4 + 2) * 10 <= result.summary.peak_server_connections <= (4 + 2 + 2) * 10
    assert result.summary.failed == 0
    assert layer(result, "postgres").opened == 40


def test_the_autoscaler_follows_the_load_up_to_its_ceiling():
    def replicas(ceiling):
        app = service(max_replicas=ceiling, autoscaler={"target_rate": 30, "period": "5s"}, load={"duration": "40s"})
        return series(run(app), "app").replicas[-1]

    assert (replicas(3), replicas(20)) == (3, 4)


# Application pools against a full server.


def test_a_pool_that_connects_in_the_background_hides_refusals():
    app = service(pool={"kind": "hikari", "max_size": 30, "acquire_timeout": "1s"}, work=SLOW, load={"rate": 250})
    result = run(app, postgres={"max_connections": 23})
    assert list(result.summary.failures) == ["acquire_timeout"]
    assert result.summary.peak_server_connections == 20
    assert result.summary.throughput_per_s == pytest.approx(200, rel=0.02)
    assert result.binds == "postgres"


@pytest.mark.parametrize(
    ("server", "error"),
    [
        ({"max_connections": 8}, "remaining connection slots are reserved for roles with the SUPERUSER attribute"),
        ({"max_connections": 5, "superuser_reserved_connections": 0}, "sorry, too many clients already"),
        ({"role_limits": {"app": 5}}, 'too many connections for role "app"'),
        ({"database_limits": {"app": 5}}, 'too many connections for database "app"'),
    ],
)
def test_a_caller_that_connects_for_itself_sees_the_servers_refusal(server, error):
    result = run(service(pool={"kind": "pgx", "max_size": 30}, work=SLOW), postgres=server)
    assert result.errors == {"connect_refused": f"FATAL: {error}"}
    assert result.summary.peak_server_connections == 5


def test_sqlalchemy_closes_its_overflow_when_a_burst_is_over():
    stages = [{"duration": "5s", "rate": 400}, {"duration": "25s", "rate": 1}]
    result = run(
        service(pool={"kind": "sqlalchemy", "max_size": 15}, work={"query_time": "50ms"}, load={"stages": stages})
    )
    assert (result.summary.peak_server_connections, series(result, "app").open[-1]) == (15, 5)


# PgBouncer.


def test_the_pool_size_caps_throughput_and_the_wait_timeout_sheds_the_rest():
    app = service(pool=WIDE, work=SLOW, load={"duration": "60s"})
    result = run(app, pgbouncer=pooler(default_pool_size=5, query_wait_timeout="1s"))
    assert result.summary.throughput_per_s == pytest.approx(50, rel=0.01)
    assert result.errors == {"query_wait_timeout": "FATAL: query_wait_timeout"}
    assert 1100 < result.summary.p99_ms <= 1000 + 334 + 100  # Waits expire on a tick of 1/3 s.
    assert result.binds == "pgbouncer"


@pytest.mark.parametrize(("users", "peak"), [(20, 5), (100, 8)])
def test_the_reserve_opens_only_once_a_client_has_waited_long_enough(users, peak):
    bouncer = pooler(default_pool_size=5, reserve_pool_size=3, reserve_pool_timeout="1s")
    result = run(service(pool=WIDE, work=SLOW, load={"users": users}), pgbouncer=bouncer)
    assert result.summary.peak_server_connections == peak


def test_a_client_that_waits_six_seconds_gets_a_notice():
    def notices(users):
        app = service(pool=WIDE, work={"query_time": "1s"}, load={"users": users})
        return run(app, pgbouncer=pooler(default_pool_size=1)).events.get("queued_notices", 0)

    assert notices(6) == 0 < notices(9)


def test_each_database_and_user_pair_has_its_own_pool():
    apps = [service(name, user=name, work=SLOW, load={"users": 10}) for name in "abc"]
    assert run(*apps, pgbouncer=pooler(default_pool_size=4)).summary.peak_server_connections == 12


def test_instances_do_not_share_their_pools():
    app = service(pool=WIDE, work=SLOW, load={"users": 200, "duration": "5s"})
    assert run(app, pgbouncer=pooler(default_pool_size=4, replicas=3)).summary.peak_server_connections == 12


def test_a_sidecar_comes_with_each_replica():
    app = service(replicas=5, work=SLOW, load={"users": 100, "duration": "5s"})
    assert run(app, pgbouncer=pooler(default_pool_size=2, sidecar=True)).summary.peak_server_connections == 10


def test_a_database_cap_is_kept_by_evicting_idle_servers():
    early = service("early", user="a", work=SLOW, load={"stages": [{"duration": "5s", "users": 6}]})
    stages = [{"duration": "6s", "users": 0}, {"duration": "5s", "users": 6}]
    result = run(
        early, service("late", user="b", work=SLOW, load={"stages": stages}), pgbouncer=pooler(max_db_connections=6)
    )
    assert (result.summary.peak_server_connections, result.summary.failed) == (6, 0)
    assert result.stages[-1].summary.throughput_per_s == pytest.approx(60, rel=0.05)
    assert result.events["evictions"] >= 5


@pytest.mark.parametrize(
    ("cap", "error"),
    [
        ("max_client_conn", "no more connections allowed (max_client_conn)"),
        ("max_db_client_connections", "client connections exceeded (max_db_client_connections)"),
        ("max_user_client_connections", "client connections exceeded (max_user_client_connections)"),
    ],
)
def test_a_client_cap_refuses_at_once(cap, error):
    result = run(service(pool={"kind": "pgx", "max_size": 50}, work=SLOW), pgbouncer=pooler(**{cap: 5}))
    assert result.errors == {cap: f"FATAL: {error}"}
    assert layer(result, "app").peak_open == 5


def test_in_session_mode_idle_clients_keep_their_servers():
    bouncer = pooler(pool_mode="session", default_pool_size=10, query_wait_timeout="1s")
    result = run(service(replicas=4, pool={"min_size": 5, "max_size": 5}), pgbouncer=bouncer)
    assert layer(result, "pgbouncer").busy == pytest.approx(10, rel=0.05)
    assert "query_wait_timeout" in result.summary.failures


def test_statement_mode_refuses_a_transaction_block():
    result = run(service(work={"transaction_block": True}), pgbouncer=pooler(pool_mode="statement"))
    assert result.errors == {"transaction_block": "FATAL: transaction blocks not allowed in statement pooling mode"}
    assert result.summary.served == 0


def test_the_minimum_stays_open_and_the_rest_time_out():
    stages = [{"duration": "5s", "rate": 150}, {"duration": "15s", "rate": 0}]
    app = service(pool=WIDE, work=SLOW, load={"stages": stages})
    result = run(app, pgbouncer=pooler(min_pool_size=3, server_idle_timeout="5s"))
    assert (result.summary.peak_server_connections, series(result, "postgres").open[-1]) == (20, 3)


def test_servers_are_recycled_one_per_lifetime_over_size():
    app = service(work=SLOW, load={"users": 10, "duration": "100s"})
    result = run(app, pgbouncer=pooler(default_pool_size=5, server_lifetime="10s"))
    assert result.events["lifetime_closes"] == pytest.approx((100 - 10) / (10 / 5), abs=3)


def test_a_pool_that_has_lost_its_last_server_passes_on_the_refusal_and_then_fails_fast():
    def during(*rates):
        return {"stages": [{"duration": "5s", "rate": rate} for rate in rates]}

    early = service("early", user="a", pool={"kind": "sqlalchemy"}, load=during(10, 0, 10))
    greedy = service("greedy", user="b", pool={"kind": "pgx"}, work=SLOW, load=during(0, 60, 60))
    bouncer = pooler(server_idle_timeout="1s", server_login_retry="2s")
    result = run(early, greedy, pgbouncer=bouncer, postgres={"max_connections": 8})
    assert (result.services["greedy"].failed, result.stages[-1].services["early"].served) == (0, 0)
    assert result.errors["connect_refused"].startswith("FATAL: remaining connection slots are reserved")
    assert result.errors["server_login_failing"].startswith(
        "FATAL: server login has been failing, cached error: remaining"
    )


@pytest.mark.parametrize(
    ("bouncer", "causes"),
    [
        ({}, set()),
        ({"pool_mode": "session", "max_prepared_statements": 0}, set()),
        ({"max_prepared_statements": 0}, {"prepared_statement_missing"}),
        ({"version": "1.20"}, {"prepared_statement_missing"}),
    ],
)
def test_named_statements_fail_only_where_the_pooler_does_not_track_them(bouncer, causes):
    app = service(pool={"kind": "asyncpg", "prepared_statements": True}, work={"query_time": "30ms"})
    assert set(run(app, pgbouncer=pooler(**bouncer)).summary.failures) - {"prepared_statement_exists"} == causes


def test_statements_beyond_the_cap_are_parsed_again():
    work = {"statements": 40, "parse_time": "4ms"}
    app = service(pool={"kind": "asyncpg", "prepared_statements": True}, work=work, load={"duration": "60s"})
    result = run(app, pgbouncer=pooler(max_prepared_statements=10))
    assert result.summary.time.server_ms == pytest.approx(10 + 4 * (1 - 10 / 40), rel=0.02)


@pytest.mark.parametrize(
    ("tables", "error"),
    [
        ({"postgres": {"statement_timeout": "200ms"}}, "ERROR: canceling statement due to statement timeout"),
        ({"pgbouncer": pooler(query_timeout="200ms")}, "FATAL: query timeout"),
    ],
)
def test_a_query_that_runs_too_long_is_cut_off(tables, error):
    result = run(service(work={"query_time": "1s"}, load={"rate": 2}), **tables)
    assert list(result.errors.values()) == [error]
    assert result.summary.served == 0


# pgweir's own pooler.


def four_users(**settings):
    apps = [service(name, user=name, work=SLOW, load={"users": 10}) for name in "abcd"]
    return run(*apps, pgbouncer=pooler(default_pool_size=10, **settings), postgres={"max_connections": 20})


def test_pgweir_keeps_to_the_servers_slots_and_shares_them_fairly():
    result = four_users(kind="pgweir")
    assert (layer(result, "postgres").refused, result.summary.failed) == (0, 0)
    assert [each.throughput_per_s for each in result.services.values()] == pytest.approx([16 / 4 / 0.1] * 4, rel=0.05)
    assert layer(four_users(), "postgres").refused > 0


def test_shedding_keeps_waits_near_the_target_and_the_servers_busy():
    app = service(pool=WIDE, work=SLOW, load={"duration": "60s"})
    summary = run(app, pgbouncer=pooler(kind="pgweir", default_pool_size=5, queue_target="200ms")).summary
    assert list(summary.failures) == ["shed"]
    assert summary.p90_ms <= 200 + 100 + 3
    assert summary.throughput_per_s == pytest.approx(50, rel=0.02)


def test_with_callers_that_give_up_pgweir_keeps_its_goodput_where_pgbouncer_collapses():
    def goodput(kind):
        work = SLOW | {"deadline": "1s", "on_deadline": "disconnect"}
        app = service(pool={"kind": "none", "max_size": "unlimited"}, work=work)
        return run(app, pgbouncer=pooler(kind=kind, default_pool_size=5)).summary.throughput_per_s

    assert goodput("pgweir") == pytest.approx(5 / 0.1, rel=0.1)
    assert goodput("pgbouncer") < 10

"""Each way in which the model says that a request can fail, provoked on the real programs."""

import pytest

from tests.conformance.cases import callers, summaries
from tests.tables import pooler

pytestmark = pytest.mark.realtime


def crowd(**options):
    return callers(6, "300ms", ["20ms", "100ms"], "0.6s", **options)


@pytest.mark.parametrize("kind", ["psycopg", "sqlalchemy", "asyncpg"])
def test_a_full_pool_times_its_callers_out(provoke, kind):
    provoke(crowd(kind=kind, pool={"max_size": 2, "acquire_timeout": "100ms"}), causes=["acquire_timeout"], peak=2)


def test_a_pool_with_a_bounded_queue_turns_the_next_caller_away(provoke):
    provoke(crowd(kind="psycopg", pool={"max_size": 2, "max_waiting": 1}), causes=["queue_full"], peak=2)


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ({"max_connections": 10, "other_connections": 4}, "remaining connection slots are reserved"),
        ({"max_connections": 3, "superuser_reserved_connections": 0}, "sorry, too many clients already"),
        ({"role_limits": {"app": 3}}, 'too many connections for role "app"'),
        ({"database_limits": {"app": 3}}, 'too many connections for database "app"'),
    ],
)
def test_postgres_refuses_the_connection_beyond_a_limit(provoke, limit, text):
    # Logins that overlap count each other, so these come one at a time.
    four = callers(4, "700ms", "100ms", "0.6s", kind="none", load={"spawn_rate": 8})
    trial = provoke(four, postgres=limit, causes=["connect_refused"], peak=3)
    assert text in trial.measured.errors["connect_refused"]


def test_a_pool_that_connects_in_the_background_hides_the_refusal(provoke):
    hiding = crowd(kind="psycopg", pool={"min_size": 1, "acquire_timeout": "100ms"})
    provoke(hiding, postgres={"max_connections": 5}, causes=["acquire_timeout"], peak=2)


@pytest.mark.parametrize("cap", ["max_db_client_connections", "max_user_client_connections"])
def test_pgbouncer_turns_away_the_client_beyond_a_cap(provoke, cap):
    provoke(crowd(), pgbouncer=pooler(**{cap: 3}), causes=[cap])


def test_query_timeout_also_ends_a_wait_for_a_server(provoke):
    bouncer = pooler(pool_mode="session", default_pool_size=1, query_timeout="400ms")
    provoke(callers(3, "100ms", duration="0.3s"), pgbouncer=bouncer, causes=["query_timeout"], peak=1)


@pytest.mark.parametrize(
    ("layers", "cause", "peak"),
    [
        ({"postgres": {"statement_timeout": "200ms"}}, "statement_timeout", 1),
        ({"postgres": {"transaction_timeout": "200ms"}}, "transaction_timeout", 1),
        # PgBouncer hangs up without a cancel, so the backend sleeps on beside its replacement.
        ({"pgbouncer": pooler(default_pool_size=1, query_timeout="200ms")}, "query_timeout", 2),
        ({"pgbouncer": pooler(transaction_timeout="200ms")}, "transaction_timeout", 2),
    ],
)
def test_a_long_query_is_ended(provoke, postgres_program, pgbouncer_program, layers, cause, peak):
    has_setting = postgres_program.version >= (17,) if "postgres" in layers else pgbouncer_program.version >= (1, 25)
    if cause == "transaction_timeout" and not has_setting:
        pytest.skip("this version has no transaction_timeout")
    trial = provoke(callers(1, "3s", duration="0.9s", work={"transaction_block": True}), causes=[cause], **layers)
    assert all(side.peak_server_connections >= peak for side in summaries(trial))


@pytest.mark.parametrize(
    "layers",
    [
        {"postgres": {"idle_in_transaction_session_timeout": "100ms"}},
        {"pgbouncer": pooler(idle_transaction_timeout="100ms")},
    ],
)
def test_a_transaction_left_idle_is_ended(provoke, layers):
    work = {"other_time": "700ms", "hold": "request", "in_transaction": True}
    provoke(callers(1, "10ms", duration="0.1s", work=work), causes=["idle_in_transaction_timeout"], **layers)


@pytest.mark.parametrize(
    "layers", [{"postgres": {"idle_session_timeout": "100ms"}}, {"pgbouncer": pooler(client_idle_timeout="100ms")}]
)
def test_a_connection_closed_for_idleness_fails_its_next_user(provoke, layers):
    provoke(callers(1, "10ms", "600ms", "1.5s"), causes=["connection_closed"], **layers)


def test_a_pooler_that_has_lost_its_last_server_fails_fast(provoke):
    """The first service's only server goes when idle, and the second takes the slot."""
    provoke(
        callers([("0.3s", 1), ("1.2s", 0), ("0.6s", 1)], "20ms", "100ms"),
        callers([("1.1s", 0), ("1s", 1)], "20ms", "10ms", name="late", user="other"),
        pgbouncer=pooler(server_idle_timeout="200ms"),
        postgres={"max_connections": 4},
        causes=["connect_refused", "server_login_failing"],
        peak=1,
    )


@pytest.mark.parametrize(
    ("reaction", "postgres", "peak"),
    [
        ("cancel", {}, 1),
        ("disconnect", {}, 3),
        ("disconnect", {"client_connection_check_interval": "20ms"}, 1),
        ("continue", {}, 3),
    ],
)
def test_a_query_outlives_its_deadline_unless_the_server_is_told(provoke, reaction, postgres, peak):
    impatient = callers(1, "1s", "200ms", work={"deadline": "100ms", "on_deadline": reaction})
    provoke(impatient, postgres=postgres, causes=["deadline"], peak=peak)


def test_each_retry_is_more_work_for_the_server(provoke):
    work = {"deadline": "100ms", "on_deadline": "continue", "retries": 2}
    trial = provoke(callers([("0.1s", 1), ("0.6s", 0)], "600ms", work=work), causes=["deadline"], peak=3)
    assert [(side.requests, side.retries) for side in summaries(trial)] == [(1, 2)] * 2


def test_a_leak_empties_a_pool_that_has_no_timeout_and_then_requests_never_end(provoke):
    leaking = callers(6, "10ms", duration="0.4s", kind="asyncpg", pool={"max_size": 3}, work={"leak": 1})
    trial = provoke(leaking, causes=["stuck"], peak=3)
    assert [(side.served, side.failed) for side in summaries(trial)] == [(3, 6)] * 2


def test_a_leak_inside_a_transaction_takes_the_poolers_servers_too(provoke):
    leaking = callers(1, "10ms", duration="0.4s", work={"leak": 1, "in_transaction": True})
    bouncer = pooler(default_pool_size=2, query_wait_timeout="300ms")
    trial = provoke(leaking, pgbouncer=bouncer, causes=["query_wait_timeout"], peak=2)
    assert [side.served for side in summaries(trial)] == [2, 2]


def test_nested_acquires_deadlock_a_pool_of_one(provoke):
    pool = {"max_size": 1, "acquire_timeout": "100ms"}
    nesting = callers(1, "10ms", duration="0.3s", kind="psycopg", pool=pool, work={"nested": True})
    assert provoke(nesting, causes=["acquire_timeout"]).measured.summary.served == 0

"""The founding cases: modes, sizing, transaction against session, prepared statements, and the two-pool stack."""

import random
import time
from contextlib import ExitStack

import psycopg
import pytest

from pgweir.sim import simulate
from pgweir.stack import errors
from tests.conformance.cases import callers, layers, summaries
from tests.tables import pooler, service, stack

pytestmark = pytest.mark.realtime

NAMED = {"prepared_statements": True}


@pytest.mark.parametrize(
    ("mode", "in_transaction", "peak"),
    [("session", False, 3), ("transaction", True, 3), ("transaction", False, 1), ("statement", False, 1)],
)
def test_a_server_is_released_on_disconnect_or_with_the_transaction(provoke, mode, in_transaction, peak):
    """Three users, whose queries never overlap, each keep their connection for a while afterwards."""
    work = {"other_time": "500ms", "hold": "request", "in_transaction": in_transaction}
    three = callers(3, "10ms", duration="0.5s", work=work, load={"spawn_rate": 6})
    provoke(three, pgbouncer=pooler(pool_mode=mode), peak=peak)


def test_statement_mode_refuses_an_open_transaction(provoke):
    blocks = callers(1, "10ms", duration="0.2s", work={"transaction_block": True})
    provoke(blocks, pgbouncer=pooler(pool_mode="statement"), causes=["transaction_block"])


def handlers():
    """Two hundred, each with a connection of its own and one request, whose query takes 3 ms."""
    work = {"hold": "request", "other_time": "2s"}
    return callers([("0.2s", 200), ("2s", 0)], "3ms", "100ms", pool={"max_size": 200, "max_idle": 200}, work=work)


def test_two_hundred_handlers_keep_about_three_servers_busy(provoke):
    pool, load = {"min_size": 200, "max_size": 200}, {"rate": 200 / 0.2, "duration": "2s"}
    trial = provoke(service(pool=pool, work={"query_time": "3ms"}, load=load), pgbouncer=pooler())
    for server in layers(trial, "postgres"):
        assert server.busy == pytest.approx(1000 * 0.003, rel=0.6)


def test_in_session_mode_two_hundred_handlers_take_two_hundred_servers(postgres, make_pgbouncer):
    settings = pooler(pool_mode="session", default_pool_size=250)
    bouncer = make_pgbouncer(postgres, settings)
    with ExitStack() as opened:
        connections = [opened.enter_context(psycopg.connect(bouncer.dsn(), autocommit=True)) for _ in range(200)]
        backends = {connection.execute("SELECT pg_backend_pid()").fetchone() for connection in connections}
    model = simulate(stack(handlers(), pgbouncer=settings, postgres={"max_connections": 300}))
    assert len(backends) == model.summary.peak_server_connections == 200


def test_the_stock_client_cap_refuses_half_of_two_hundred_handlers(provoke):
    trial = provoke(handlers(), pgbouncer={"pool_mode": "transaction"}, causes=["max_client_conn"])
    assert [(side.served, side.failed) for side in summaries(trial)] == [(100, 100)] * 2


@pytest.mark.parametrize("size", [2, 4])
def test_pool_size_sets_the_capacity_and_the_claim_of_each_pair(provoke, size):
    pairs = (callers(6, "100ms", "1ms", name=user, user=user) for user in ("alice", "bob"))
    trial = provoke(*pairs, pgbouncer=pooler(default_pool_size=size), peak=2 * size)
    for side in summaries(trial):
        assert side.throughput_per_s == pytest.approx(2 * size / 0.1, rel=0.25)


@pytest.mark.parametrize(("size", "users", "reconnects"), [(40, 1, 3), (4, 4, 11)])
def test_reconnects_follow_the_servers_that_are_open_and_not_the_pool_size(provoke, size, users, reconnects):
    """min(open, size) / lifetime, from the end of the first lifetime."""
    trial = provoke(
        callers(users, "30ms", "1ms", "1.9s"), pgbouncer=pooler(default_pool_size=size, server_lifetime="0.5s")
    )
    for server in layers(trial, "postgres"):
        assert server.opened - users == pytest.approx(reconnects, abs=2)


def naming(kind, **work):
    return callers(4, "15ms", ["1ms", "30ms"], kind=kind, pool=NAMED, work=work)


@pytest.mark.parametrize("kind", ["psycopg", "asyncpg", "pgx"])
def test_tracked_statements_work_in_transaction_mode(provoke, kind):
    provoke(naming(kind, statements=3), pgbouncer=pooler(default_pool_size=2, max_prepared_statements=200))


def test_session_mode_needs_no_tracking(provoke):
    provoke(naming("psycopg"), pgbouncer=pooler(pool_mode="session", max_prepared_statements=0))


def test_untracked_statements_are_missing_or_there_already_or_someone_elses(provoke):
    provoke(
        callers(8, "5ms", ["1ms", "20ms"], kind="hikari", pool=NAMED, work={"statements": 3}),
        pgbouncer=pooler(default_pool_size=3, max_prepared_statements=0),
        causes=["prepared_statement_missing", "prepared_statement_exists", "wrong_statement"],
    )


@pytest.mark.parametrize(("cap", "share"), [(2, 0.75), (8, 0)])
def test_more_statements_than_the_cap_are_parsed_again_and_again(postgres, make_pgbouncer, cap, share):
    """Of eight statements in random order, a cache of two misses three quarters."""
    bouncer, dice = make_pgbouncer(postgres, pooler(max_prepared_statements=cap)), random.Random(1)
    with psycopg.connect(bouncer.dsn(), autocommit=True, prepare_threshold=0) as connection:
        for _ in range(400):
            connection.execute(f"SELECT {dice.randrange(8)}")
    [parses] = [row["total_server_parse_count"] for row in bouncer.console("SHOW STATS") if row["database"] == "app"]
    alone = callers(1, "5ms", "5ms", "4s", pool=NAMED, work={"statements": 8})
    model = simulate(stack(alone, pgbouncer=pooler(max_prepared_statements=cap)))
    assert float(parses) / 400 == pytest.approx(share, abs=0.07)
    assert model.events.get("reparses", 0) / model.summary.requests == pytest.approx(share, abs=0.07)


def test_five_stock_pools_ask_for_100_and_get_97_and_no_client_is_told(provoke):
    pool = {"min_size": 20, "max_size": 20}
    five = (callers(20, "2s", duration="2s", kind="psycopg", pool=pool, name=user, user=user) for user in "abcde")
    trial = provoke(*five, pgbouncer=pooler(), peak=97)
    assert all(server.refused for server in layers(trial, "postgres"))


def test_a_pool_without_a_timeout_blocks_until_the_callers_deadline(provoke):
    blocked = callers(3, "1s", duration="0.1s", kind="pgx", pool={"max_size": 1}, work={"deadline": "300ms"})
    provoke(blocked, pgbouncer=pooler(), causes=["deadline"], peak=1)


def test_a_queued_client_gets_a_notice_and_then_a_fatal_and_postgres_sees_nothing(
    postgres, make_pgbouncer, pgbouncer_program
):
    if pgbouncer_program.version < (1, 25):
        pytest.skip("this version has no query_wait_notify")
    settings = pooler(default_pool_size=1, query_wait_notify=1, query_wait_timeout=2.5)
    bouncer, notices = make_pgbouncer(postgres, settings), []
    with psycopg.connect(bouncer.dsn()) as holder, psycopg.connect(bouncer.dsn()) as waiter:
        holder.execute("SELECT")
        start = time.monotonic()
        waiter.add_notice_handler(lambda notice: notices.append((notice.message_primary, time.monotonic() - start)))
        with pytest.raises(psycopg.OperationalError) as dropped:
            waiter.execute("SELECT")
        assert time.monotonic() - start >= 2.5
        assert waiter.closed
        assert len(bouncer.console("SHOW SERVERS")) == 1
    [(notice, after)], error = notices, dropped.value.diag
    assert (notice, after >= 2) == (errors.QUEUED_NOTICE, True)  # It takes more than one whole second.
    assert error.sqlstate == "08P01"

    timers = {"query_wait_notify": "1s", "query_wait_timeout": "2.5s"}
    model = simulate(stack(callers(2, "4s", duration="0.1s"), pgbouncer=settings | timers))
    assert model.errors == {"query_wait_timeout": f"{error.severity}: {error.message_primary}"}
    assert (model.events["queued_notices"], model.summary.peak_server_connections) == (1, 1)

"""Each fault is provoked on real servers, and named."""

import signal
import threading

import psycopg
import pytest

from tests.doctor.clinic import PROXY, advises_a_larger_pool, errors, first, found, said, shown, until

either_pooler = pytest.mark.parametrize("command", [(), PROXY], ids=["pgbouncer", "pgweir-proxy"])


def caused_by(cause):
    return lambda diagnosis: diagnosis.live.pools and diagnosis.live.pools[0].cause == cause


def pid_of(connection):
    return connection.execute("SELECT pg_backend_pid()").fetchone()[0]


@either_pooler
def test_a_pool_that_is_too_small_is_named_with_a_size(clinic, command):
    clinic.traffic(clinic.pooler(command=command), 20, 0.05)
    diagnosis = clinic.diagnose("pool-queueing", "pool-below-demand", when=lambda seen: seen.live.seconds >= 1)
    assert (diagnosis.live.layer, diagnosis.live.pools[0].cause) == ("pooler", "demand")
    assert errors(diagnosis) == {"pool-queueing", "pool-below-demand"}
    assert advises_a_larger_pool(diagnosis)


def test_from_the_pooler_alone_no_size_is_advised(clinic):
    clinic.traffic(clinic.pooler(), 20, 0.05)
    diagnosis = clinic.diagnose("pool-queueing", "pool-below-demand", role=None)
    assert "rule out locks" in found(diagnosis, "pool-below-demand")[0].help
    assert "PostgreSQL was not read" in shown(diagnosis)


@either_pooler
@pytest.mark.parametrize("role", ["monitor", None])
def test_transactions_left_open_are_listed_by_application_and_age(clinic, command, role):
    pooler = clinic.pooler(command=command)
    pids = [pid_of(clinic.connect(pooler, "BEGIN", application_name=name)) for name in ("billing", "search")]
    clinic.send(pooler, "SELECT 1", 3)
    diagnosis = clinic.diagnose(
        "pool-queueing",
        role=role,
        when=lambda seen: "2 connections are idle" in shown(seen) and caused_by("leak")(seen),
    )
    holders = said(*found(diagnosis, "idle-in-transaction-holders", "error"))
    assert "1 billing (app at 127.0.0.1), idle for" in holders
    assert all(f"pid {pid}" in holders for pid in pids)
    assert "idle_in_transaction_session_timeout" in holders
    assert not advises_a_larger_pool(diagnosis)


def test_a_leak_of_part_of_a_busy_pool_is_not_taken_for_load(clinic):
    pooler = clinic.pooler({"default_pool_size": 4, "max_db_connections": 80})
    for _ in range(2):
        clinic.connect(pooler, "BEGIN")
    clinic.traffic(pooler, 20, 0.05)
    diagnosis = clinic.diagnose("pool-queueing", "idle-in-transaction-holders")
    assert (diagnosis.live.pools[0].cause, advises_a_larger_pool(diagnosis)) == ("leak", False)


def test_a_lock_that_pins_a_pool_is_traced_to_the_head_of_its_chain(clinic):
    pooler = clinic.pooler()
    blocker = pid_of(clinic.connect(clinic.postgres, "BEGIN; UPDATE fares SET cents = 1", application_name="migrate"))
    clinic.send(pooler, "UPDATE fares SET cents = 2 /* private */", 5)
    diagnosis = clinic.diagnose("pool-queueing", "lock-wait", when=caused_by("lock"))
    [lock] = found(diagnosis, "lock-wait", "error")
    assert f"pid {blocker} keeps 2 backends waiting" in lock.message
    assert f"pid {blocker}, migrate (app at 127.0.0.1), idle in transaction" in said(lock)
    assert "fares" not in shown(diagnosis)
    assert not advises_a_larger_pool(diagnosis)
    assert "/* private */" in shown(clinic.diagnose("lock-wait", queries=True))


def test_a_hot_row_is_a_lock_though_no_wait_is_long(clinic):
    pooler = clinic.pooler({"default_pool_size": 4})
    clinic.send(pooler, "UPDATE fares SET cents = 2; SELECT pg_sleep(0.05)", 300)
    diagnosis = clinic.diagnose("pool-queueing", "lock-wait", when=lambda seen: "take turns" in shown(seen))
    assert (diagnosis.live.pools[0].cause, advises_a_larger_pool(diagnosis)) == ("lock", False)


def test_without_a_pooler_the_queue_for_a_lock_is_inside_postgresql(clinic):
    clinic.connect(clinic.postgres, "BEGIN; LOCK fares")
    clinic.send(clinic.postgres, "SELECT * FROM fares", 3)
    diagnosis = clinic.diagnose("lock-wait")
    assert diagnosis.live.layer == "server"
    assert "No pooler was read" in shown(diagnosis)


@pytest.mark.parametrize("cores", [1, None])
def test_a_saturated_server_is_not_answered_with_a_larger_pool(clinic, cores):
    spin = "DO $$ BEGIN WHILE clock_timestamp() < now() + '50ms' LOOP END LOOP; END $$"
    clinic.send(clinic.pooler(), spin, 300)
    diagnosis = clinic.diagnose("pool-queueing", cores=cores, when=caused_by("server"))
    assert not advises_a_larger_pool(diagnosis)
    assert bool(found(diagnosis, "server-saturated", "error")) == bool(cores)


@pytest.mark.parametrize("role", ["monitor", None])
def test_long_queries_are_not_taken_for_load(clinic, role):
    clinic.send(clinic.pooler(), "SELECT pg_sleep(60)", 4)
    diagnosis = clinic.diagnose("pool-queueing", role=role, when=caused_by("long-queries"))
    assert not advises_a_larger_pool(diagnosis)


@either_pooler
def test_idle_session_clients_that_starve_a_pool_are_named(clinic, command):
    pooler = clinic.pooler({"pool_mode": "session"}, command=command)
    for _ in range(2):
        clinic.connect(pooler, "SELECT 1", application_name="worker")
    clinic.send(pooler, "SELECT 1")
    diagnosis = clinic.diagnose("pool-queueing", "session-clients-idle", when=caused_by("sessions"))
    idle = said(*found(diagnosis, "session-clients-idle", "error"))
    assert "keep 2 of the 2 servers of app/app, with 1 client waiting" in idle
    assert "2 worker (app at 127.0.0.1)" in idle


@pytest.mark.parametrize("role", ["monitor", "plain"])
def test_an_advisory_lock_left_on_a_pooled_backend_is_named(clinic, role):
    client = clinic.connect(clinic.pooler(), "SELECT pg_advisory_lock(-42), pg_advisory_lock(7, -8)")
    pid = pid_of(client)
    client.close()
    stranded = said(*found(clinic.diagnose("advisory-lock-stranded", role=role), "advisory-lock-stranded", "error"))
    assert f"key -42 on pid {pid}" in stranded
    assert f"key 7, -8 on pid {pid}" in stranded
    assert "DISCARD ALL" in stranded


def test_advisory_locks_that_have_an_owner_are_not_stranded(clinic):
    pooler = clinic.pooler(users={"alice": "pool_mode=session"})
    clinic.connect(pooler, "SELECT pg_advisory_lock(1)", user="alice")
    clinic.connect(pooler, "BEGIN; SELECT pg_advisory_xact_lock(2)")
    clinic.connect(clinic.postgres, "SELECT pg_advisory_lock(3)")
    assert not found(clinic.diagnose("idle-in-transaction-holders"), "advisory-lock-stranded")


def test_backends_that_the_pooler_has_dropped_are_named(clinic):
    pooler = clinic.pooler()
    running = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"

    def abandon(nth):
        [client] = clinic.send(pooler, "SELECT pg_sleep(60)")
        until(lambda: len(clinic.postgres.sql(running)) == nth)
        return client

    abandon(1).close()
    client = abandon(2)
    with clinic.doctor(duration=30) as doctor:
        client.close()
        orphans = said(*found(first(doctor, when=lambda seen: "runs 2 backends" in shown(seen)), "orphaned-backends"))
    assert all(str(pid) in orphans for (pid,) in clinic.postgres.sql(running))
    assert "client_connection_check_interval" in orphans


def test_a_direct_clients_long_query_is_no_orphan(clinic):
    clinic.connect(clinic.pooler(), "SELECT 1")
    clinic.send(clinic.postgres, "SELECT pg_sleep(60)", user="alice")
    assert not found(clinic.diagnose(duration=2, when=lambda seen: seen.live.seconds > 1.3), "orphaned-backends")


@pytest.fixture
def repeat():
    """Runs a job over and over until the test ends."""
    ended, threads = threading.Event(), []

    def start(job):
        def loop():
            while not ended.wait(0.005):
                job()

        threads.append(threading.Thread(target=loop))
        threads[-1].start()

    yield start
    ended.set()
    for thread in threads:
        thread.join()


def visit(dsn):
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute("SELECT pg_sleep(0.03)")


def test_clients_that_reconnect_for_each_query_are_churn(clinic, repeat):
    pooler = clinic.pooler()
    repeat(lambda: visit(pooler.dsn()))
    [churn] = found(clinic.diagnose("connection-churn"), "connection-churn")
    assert "clients reconnect to PgBouncer" in churn.message


def test_a_short_server_lifetime_is_churn(clinic):
    clinic.traffic(clinic.pooler({"server_lifetime": 0}), 1, 0.05)
    churn = said(*found(clinic.diagnose("connection-churn"), "connection-churn"))
    assert "reconnects to PostgreSQL" in churn or "starts a new backend" in churn
    assert "server_lifetime" in churn


def test_direct_logins_are_churn(clinic, repeat):
    repeat(lambda: visit(clinic.postgres.dsn()))
    assert "PostgreSQL starts a new backend" in shown(clinic.diagnose("connection-churn"))


@pytest.mark.parametrize(("command", "cache"), [((), 3), ((), 30), (PROXY, 3)], ids=["small", "enough", "pgweir-proxy"])
def test_statements_that_outnumber_the_cache_miss_it(clinic, repeat, pgbouncer_program, command, cache):
    if not command and pgbouncer_program.version < (1, 24):
        pytest.skip("PgBouncer counts parses from 1.24")
    client = clinic.connect(clinic.pooler({"max_prepared_statements": cache}, command=command))
    client.prepare_threshold = 0
    repeat(lambda: [client.execute(f"SELECT {n}") for n in range(10)])
    diagnosis = clinic.diagnose(
        when=lambda seen: any(p.served_per_s * seen.live.seconds > 100 for p in seen.live.pools)
    )
    assert len(found(diagnosis, "prepared-cache-misses")) == (cache < 10)


def test_a_paused_database_is_named(clinic):
    pooler = clinic.pooler()
    client = clinic.connect(pooler, "SELECT 1")
    pooler.console("PAUSE app")
    client.pgconn.send_query(b"SELECT 1")
    assert "RESUME" in shown(clinic.diagnose("pool-queueing", when=caused_by("paused")))


def test_a_pooler_that_is_paused_as_a_whole_is_named(clinic, pgbouncer_program):
    if pgbouncer_program.version < (1, 19):
        pytest.skip("PgBouncer shows its state from 1.19")
    pooler = clinic.pooler()
    client = clinic.connect(pooler, "SELECT 1")
    pooler.process.send_signal(signal.SIGUSR1)
    until(lambda: not pooler.console("SHOW SERVERS"))
    client.pgconn.send_query(b"SELECT 1")
    assert "RESUME" in shown(clinic.diagnose("pool-queueing"))


def test_a_cap_that_another_pool_takes_up_is_named(clinic):
    pooler = clinic.pooler({"max_db_connections": 2})
    starved = clinic.connect(pooler, "SELECT 1", user="alice")
    clinic.traffic(pooler, 10, 0.05)
    until(lambda: any(row["sv_active"] == 2 for row in pooler.console("SHOW POOLS")))
    starved.pgconn.send_query(b"SELECT 1")
    clinic.send(pooler, "SELECT pg_sleep(0.05)", 100, user="alice")
    diagnosis = clinic.diagnose(when=lambda seen: "cap" in [pool.cause for pool in seen.live.pools])
    assert "max_db_connections 2 is taken up by" in said(*found(diagnosis, "pool-queueing"))


def test_a_pooler_at_its_client_cap_still_lets_the_doctor_in(clinic):
    pooler = clinic.pooler({"max_client_conn": 5})
    for _ in range(5):
        clinic.connect(pooler, application_name="leaky")
    [cap] = found(clinic.diagnose("client-cap-reached"), "client-cap-reached", "error")
    assert "5 leaky at 127.0.0.1" in said(cap)


def test_slots_are_counted_by_user_application_and_address(clinic):
    clinic.connect(clinic.pooler(), "BEGIN", application_name="api")
    for _ in range(3):
        clinic.connect(clinic.postgres, user="alice", application_name="cron")
    live = clinic.diagnose().live
    assert (live.slots_in_use, live.slots_usable) == (4, 97)
    assert [
        (s.user, s.application, s.address, s.total, s.pooled, s.idle, s.idle_in_transaction) for s in live.slots
    ] == [
        ("alice", "cron", "127.0.0.1", 3, 0, 3, 0),
        ("app", "api", "127.0.0.1", 1, 1, 0, 1),
    ]


def test_when_every_client_is_busy_the_application_is_pointed_at(clinic):
    clinic.traffic(clinic.pooler({"default_pool_size": 10}), 3, 0.2)
    diagnosis = clinic.diagnose(when=lambda seen: seen.live.layer == "application")
    assert errors(diagnosis) == set()


@pytest.mark.realtime
@either_pooler
@pytest.mark.parametrize(
    "load", [{"rate": 300, "poisson": True, "hold": 0.01}, {"hold": 0.002}], ids=["open", "flat-out"]
)
def test_a_healthy_busy_stack_gets_no_error(clinic, command, load):
    clinic.traffic(clinic.pooler({"default_pool_size": 6}, command=command), 12, **load)
    diagnosis = clinic.doctor().examine()
    assert diagnosis.live.pools[0].served_per_s > 100
    assert errors(diagnosis) == set()

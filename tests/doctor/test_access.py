"""How the doctor connects, what it does with too few rights, and with servers that are full, down or hung."""

import json
import re
import signal
import socket

import psycopg
import pytest
from click.testing import CliRunner

from pgweir.cli import main
from pgweir.doctor import Doctor
from pgweir.lab.sandbox import LOOPBACK
from pgweir.lab.servers import ADMIN, password_of
from tests.doctor.clinic import errors, first, found, said, shown, until


def run(*arguments, **environment):
    return CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)


@pytest.fixture
def closed_port():
    """Ours, so that nothing else can come to listen on it."""
    with socket.socket() as unused:
        unused.bind((LOOPBACK, 0))
        yield unused.getsockname()[1]


def test_a_full_server_is_a_finding_and_the_pooler_is_still_read(make_clinic):
    clinic = make_clinic({"max_connections": 8})
    pooler = clinic.pooler({"default_pool_size": 10, "server_login_retry": 0.2})
    until(lambda: clinic.postgres.sql("SELECT sum(numbackends) FROM pg_stat_database") == [(1,)])
    for _ in range(5):
        clinic.connect(pooler, "BEGIN", application_name="api")
    clinic.send(pooler, "SELECT 1")
    refused = clinic.diagnose("server-full")
    assert "remaining connection slots are reserved" in said(*found(refused, "server-full", "error"))
    assert "5 for app/app" in said(*found(refused, "server-full"))
    assert (refused.live.pools[0].servers, refused.live.slots_in_use) == (5, None)

    inside = clinic.diagnose("server-full", role=ADMIN)
    assert "5 api (app at 127.0.0.1)" in said(*found(inside, "server-full", "error"))


def test_a_role_at_its_limit_is_named(clinic):
    clinic.postgres.sql("ALTER ROLE alice CONNECTION LIMIT 1")
    try:
        clinic.connect(clinic.postgres, user="alice")
        diagnosis = clinic.diagnose()
    finally:
        clinic.postgres.sql("ALTER ROLE alice CONNECTION LIMIT -1")
    assert "role alice is full, with 1 of 1 slot taken" in said(*found(diagnosis, "server-full", "error"))


def test_a_server_that_goes_down_and_comes_back_is_followed(make_clinic):
    clinic = make_clinic()
    pooler = clinic.pooler()
    client = clinic.connect(pooler, "SELECT 1")
    with clinic.doctor() as doctor:
        clinic.postgres.stop(signal.SIGINT)
        until(lambda: not pooler.console("SHOW SERVERS"))
        client.pgconn.send_query(b"SELECT 1")
        down = first(doctor, "server-unreachable", "pool-queueing")
        assert down.live.pools[0].cause == "no-servers"
        assert down.live.slots_in_use is None
        assert run(*clinic.arguments()).exit_code == 1
        clinic.postgres.start()
        first(doctor, when=lambda seen: not found(seen, "server-unreachable"))


def test_a_pooler_that_hangs_holds_up_nothing_for_longer_than_the_timeout(clinic):
    pooler = clinic.pooler()
    with Doctor(clinic.postgres.dsn("monitor"), [pooler.dsn("monitor")], timeout=0.5) as doctor:
        pooler.process.send_signal(signal.SIGSTOP)
        diagnosis = first(doctor, "pooler-unreachable", when=lambda seen: seen.live.slots_usable)
        pooler.stop()
    assert re.search("no answer within 0.5 s|timeout expired", said(*found(diagnosis, "pooler-unreachable")))


def test_when_nothing_answers_that_is_the_report(closed_port):
    address = f"host={LOOPBACK} port={closed_port} password=hunter2"
    result = run("doctor", "--postgres", address, "--pgbouncer", address, "--format", "json")
    assert result.exit_code == 1
    assert [one["rule"] for one in json.loads(result.stdout)["findings"]] == [
        "pooler-unreachable",
        "server-unreachable",
    ]
    assert "hunter2" not in result.output


def test_without_pg_monitor_it_says_what_is_hidden_and_uses_the_poolers_view(clinic):
    clinic.connect(clinic.pooler(), "BEGIN", application_name="billing")
    diagnosis = clinic.diagnose("idle-in-transaction-holders", role="plain")
    assert "GRANT pg_monitor TO plain" in " ".join(diagnosis.live.unseen)
    assert "billing" in said(*found(diagnosis, "idle-in-transaction-holders"))
    assert diagnosis.live.slots_in_use == 1


def test_a_user_outside_stats_users_is_told_so_and_postgresql_is_still_read(clinic):
    console = clinic.pooler().dsn("plain")
    diagnosis = Doctor(clinic.postgres.dsn("monitor"), [console], duration=0.1).examine()
    assert "stats_users" in said(*found(diagnosis, "pooler-unreachable"))
    assert diagnosis.live.slots_usable == 97
    alone = run("doctor", "--pgbouncer", console)
    assert (alone.exit_code, "not allowed" in alone.stderr, "stats_users" in alone.stderr) == (2, True, True)


def test_addresses_that_are_swapped_are_refused_with_the_reason(clinic):
    console = clinic.pooler().dsn("monitor", "pgbouncer")
    for option, address in (("--postgres", console), ("--pgbouncer", clinic.postgres.dsn("monitor"))):
        result = run("doctor", option, address)
        assert result.exit_code == 2
        assert "--postgres" in result.stderr or "--pgbouncer" in result.stderr


def test_it_holds_one_connection_to_each_and_writes_nothing(make_clinic):
    clinic = make_clinic({"log_connections": "on"})
    pooler = clinic.pooler()
    position = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text"
    before = clinic.postgres.sql(position)
    assert errors(clinic.doctor(duration=0.3).examine()) == set()
    assert clinic.postgres.sql(position) == before
    assert clinic.postgres.log.count("connection authorized: user=monitor") == 1
    assert pooler.log.count("login attempt: db=pgbouncer user=monitor") == 1


def test_libpqs_variables_files_and_tls_apply(make_clinic, tmp_path):
    clinic = make_clinic(auth="scram-sha-256", tls=True)
    server, pooler = clinic.postgres, clinic.pooler({"client_tls_sslmode": "require"}, auth="scram-sha-256", tls=True)
    passwords, services = tmp_path / "pgpass", tmp_path / "services"
    passwords.write_text(f"*:*:*:monitor:{password_of('monitor')}\n")
    passwords.chmod(0o600)
    services.write_text(f"[pool]\nhost={pooler.host}\nport={pooler.port}\nsslrootcert={pooler.certificate}\n")
    environment = {
        "PGHOST": server.host,
        "PGPORT": str(server.port),
        "PGUSER": "monitor",
        "PGDATABASE": "app",
        "PGSSLMODE": "verify-full",
        "PGSSLROOTCERT": str(server.certificate),
        "PGOPTIONS": "-c work_mem=1MB",
        "PGPASSFILE": str(passwords),
        "PGSERVICEFILE": str(services),
    }
    common = ["doctor", "--duration", "100ms", "--format", "json"]
    programs = json.loads(run(*common, "--postgres", "", "--pgbouncer", "service=pool", **environment).stdout)
    assert set(programs["live"]["programs"]) == {f"{one.host}:{one.port}" for one in (server, pooler)}
    assert run(*common, **environment).exit_code == 0

    wrong = run(*common, **environment, PGPASSWORD="hunter2")
    assert (wrong.exit_code, "password authentication failed" in wrong.stderr) == (2, True)
    assert "hunter2" not in wrong.output
    assert run(*common, **environment | {"PGSSLROOTCERT": str(pooler.certificate)}).exit_code == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["--postgres", "postgresql://me:hun@ter2@127.0.0.1:{port}/app"],
        ["--postgres", "postgresql://me:hun/ter2@127.0.0.1:{port}/app"],
        ["--postgres", "postgresql://me:hunter2%zz@127.0.0.1:{port}/app"],
        ["--pgbouncer", "host=127.0.0.1 port={port} password=hun ter2"],
        ["--pgbouncer", "host= password=hunter2"],
        ["--pgbouncer", "host=127.0.0.1 port={port} sslmode= password=hunter2"],
        ["postgresql://me:hunter2@127.0.0.1:{port}/app"],
    ],
)
def test_a_mistyped_address_is_refused_without_its_password(arguments, closed_port):
    result = run("doctor", *(word.format(port=closed_port) for word in arguments))
    assert (result.exit_code, "ter2" in result.output) == (2, False)


def test_with_no_address_it_connects_nowhere():
    result = run("doctor", PGHOST=None, PGHOSTADDR=None, PGSERVICE=None)
    assert (result.exit_code, "give --postgres, --pgbouncer or both" in result.stderr) == (2, True)


def test_queries_that_were_asked_for_lose_their_passwords(clinic):
    clinic.connect(clinic.postgres, "BEGIN; ALTER ROLE app PASSWORD 'hunter2'")
    report = shown(clinic.diagnose("idle-in-transaction-holders", queries=True))
    assert ("ALTER ROLE" in " ".join(report.split()), "hunter2" in report) == (True, False)


def test_counters_that_are_reset_do_not_spoil_the_rate(clinic):
    pooler = clinic.pooler()

    def transactions(count):
        with psycopg.connect(pooler.dsn(), autocommit=True) as client:
            for _ in range(count):
                client.execute("SELECT pg_sleep(0.01)")

    transactions(30)
    with clinic.doctor(duration=60) as doctor:
        pooler.stop()
        first(doctor, "pooler-unreachable")
        pooler.start()
        first(doctor, when=lambda seen: not found(seen, "pooler-unreachable"))
        transactions(20)
    [pool] = doctor.diagnosis().live.pools
    assert "went away and came back" in doctor.diagnosis().live.unseen[0]
    assert 0 < pool.arrivals_per_s <= 100
    assert pool.hold_ms > 5

"""Starting, the console, reloading and stopping."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.proxy.rig import COMMAND, PATIENCE_S, Raw, errors, query, rows, until, value

TABLES = (
    "active_sockets clients config databases dns_hosts dns_zones lists mem peer_pools peers pools servers sockets state"
    " stats stats_averages stats_totals totals users version"
)


def test_the_console_has_pgbouncers_columns_with_their_types(postgres, proxy, make_pgbouncer, pgbouncer_program):
    if pgbouncer_program.version[:2] != (1, 26):
        pytest.skip("the columns are those of PgBouncer 1.26")

    def columns(pooler):
        with psycopg.connect(pooler.admin_dsn, autocommit=True) as console:
            cursors = {table: console.execute(f"SHOW {table}") for table in TABLES.split()}
            totals = [name for name, _ in cursors["totals"]]
            return totals, {table: [it[:2] for it in cursor.description] for table, cursor in cursors.items()}

    assert columns(proxy) == columns(make_pgbouncer(postgres))


def test_the_doctor_reads_it(proxy):
    proxy.connect().close()
    options = ["--pgbouncer", proxy.admin_dsn, "--duration", "0.3s", "--format", "json"]
    done = subprocess.run([sys.executable, "-m", "pgweir", "doctor", *options], capture_output=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    assert "findings" in json.loads(done.stdout)


def test_the_console_is_for_those_listed_and_only_administrators_command(make_proxy):
    proxy = make_proxy({"stats_users": "alice"})
    with proxy.connect("alice", "pgbouncer") as console:
        assert "pgweir" in value(console, "SHOW VERSION")
        for command in ("SHUTDOWN", "PAUSE", "SET max_client_conn = 1"):
            with pytest.raises(psycopg.Error, match="admin access needed"):
                console.execute(command)
    with pytest.raises(psycopg.Error, match="not allowed"):
        proxy.connect("bob", "pgbouncer")


def test_pause_waits_for_transactions_and_holds_queries_until_resume(make_proxy):
    proxy = make_proxy()
    with Raw(proxy) as client, ThreadPoolExecutor() as threads:
        client.ask(query("BEGIN"))
        pausing = threads.submit(proxy.console, "PAUSE")
        until(lambda: {"key": "paused", "value": "yes"} in proxy.console("SHOW STATE"))
        assert not pausing.done()
        client.ask(query("COMMIT"))
        pausing.result()
        client.send(query("SELECT 1"))
        until(lambda: proxy.pool()["cl_waiting"])
        assert proxy.console("SHOW SERVERS") == []
        proxy.console("RESUME")
        assert rows(client.read()) == ["1"]


def test_reconnect_disable_and_kill(make_proxy):
    proxy = make_proxy()
    with Raw(proxy) as client:
        backend = client.value("SELECT pg_backend_pid()")
        proxy.console("RECONNECT")
        assert client.value("SELECT pg_backend_pid()") != backend
        proxy.console("DISABLE app")
        with pytest.raises(psycopg.Error, match='database "app" is disabled'):
            proxy.connect()
        proxy.console("KILL app")
        assert errors(client.rest()) == [("08P01", "database removed")]


def test_a_reload_moves_a_client_to_the_new_database_after_its_transaction(make_proxy):
    proxy = make_proxy(databases={"app": ""})
    with Raw(proxy) as client:
        client.ask(query("BEGIN"))
        proxy.databases["app"] = "dbname=other"
        proxy.reload()
        assert client.value("SELECT current_database()") == "app"
        client.ask(query("COMMIT"))
        assert client.value("SELECT current_database()") == "other"


def test_a_failed_reload_changes_nothing(make_proxy):
    proxy = make_proxy({"default_pool_size": 3}, databases={"app": ""})
    good, before = dict(proxy.settings), [proxy.console(f"SHOW {table}") for table in ("CONFIG", "DATABASES")]
    proxy.databases = {"renamed": "dbname=app"}
    faults = [
        {"pool_mode": "sometimes"},
        {"client_tls_sslmode": "require"},
        {"logfile": proxy.folder / "absent/log"},
        {"auth_type": "pam"},
    ]
    for fault in faults:
        proxy.settings = good | {"default_pool_size": 9} | fault
        with pytest.raises(psycopg.errors.ConfigFileError):
            proxy.reload()
        assert [proxy.console(f"SHOW {table}") for table in ("CONFIG", "DATABASES")] == before
    assert proxy.log.count("so nothing has changed") == len(faults)


def test_servers_are_replaced_at_their_lifetime_and_closed_when_idle(make_proxy):
    proxy = make_proxy({"server_lifetime": 0}, databases={"app": "connect_query='SET work_mem = 777'"})
    with Raw(proxy) as client:
        assert len({client.value("SELECT pg_backend_pid()") for _ in range(3)}) == 3
        proxy.console("SET server_lifetime = 3600")
        proxy.console("SET server_idle_timeout = 0.1")
        assert client.value("SHOW work_mem") == "777kB"
        until(lambda: "closing because: server idle timeout" in proxy.log)


@pytest.mark.parametrize(("check", "backends"), [("SELECT 1", 1), ("SELECT 1 / 0", 2)])
def test_a_server_that_fails_its_check_is_replaced_unnoticed(make_proxy, check, backends):
    proxy = make_proxy({"server_check_query": check, "server_check_delay": 0.1, "default_pool_size": 1})
    with Raw(proxy) as client:
        first = client.value("SELECT pg_backend_pid()")
        until(lambda: proxy.pool()["sv_used"])
        assert len({first, client.value("SELECT pg_backend_pid()")}) == backends


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_a_shutdown_lets_a_transaction_end(make_proxy, how):
    proxy = make_proxy()
    with Raw(proxy) as client:
        client.ask(query("BEGIN"))
        proxy.process.send_signal(how)
        until(lambda: "shutting down" in proxy.log)
        assert client.ask(query("COMMIT"))[0] == ("C", b"COMMIT\0")
        if how is signal.SIGTERM:
            assert client.value("SELECT 1") == "1"
            client.close()
        assert proxy.process.wait(PATIENCE_S) == 0


def test_it_listens_on_a_unix_socket_and_is_quiet_when_asked(make_proxy):
    proxy = make_proxy(command=[*COMMAND, "--quiet"])
    proxy.settings |= {"unix_socket_dir": proxy.folder, "pidfile": proxy.folder / "pid"}
    proxy.restart()
    with psycopg.connect(proxy.dsn(host=proxy.folder, hostaddr="")) as connection:
        assert value(connection, "SELECT 1") == 1
    assert int((proxy.folder / "pid").read_text()) == proxy.pid
    proxy.stop(signal.SIGINT)
    assert proxy.log == ""
    assert not [*proxy.folder.glob(".s.*"), *proxy.folder.glob("pid")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("auth_type = hba", "auth_type = hba is not supported"),
        ("peer_id = 1", "peer_id is not supported"),
        ("default_pool_sise = 5", "default_pool_sise"),
        ("queue_target = 100ms", "queue_target"),
        ("server_tls_protocols = tlsv1.0", "server_tls_protocols must be"),
    ],
)
def test_a_setting_that_cannot_be_honoured_stops_the_start_by_name(tmp_path, line, cause):
    ini = tmp_path / "pgbouncer.ini"
    ini.write_text(f"[pgbouncer]\nunix_socket_dir =\n{line}\n")
    done = subprocess.run([*COMMAND, ini], capture_output=True, text=True, check=False, timeout=PATIENCE_S)
    assert done.returncode == 2
    assert "pgbouncer.ini:3" in done.stderr
    assert cause in " ".join(done.stderr.split())

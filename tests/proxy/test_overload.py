"""Queues, clients that go away, timeouts, leaks, and memory under pressure."""

import socket
import time
from contextlib import ExitStack, suppress
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pgweir.lab.sandbox import free_port
from tests.proxy.rig import EXECUTE, LONG_SLEEP, SYNC, Raw, bind, errors, message, parse, query, rows, sleepers, until

RETRYABLE = "53300"


@pytest.fixture
def clients():
    with ExitStack() as held:
        yield lambda *args, **parameters: held.enter_context(Raw(*args, **parameters))


@pytest.fixture
def full(make_proxy, clients):
    """Makes a proxy whose only server is in a transaction. Returns it, and the client that holds the server."""

    def make(**settings):
        proxy = make_proxy({"default_pool_size": 1, **settings})
        holder = clients(proxy, application_name="holder")
        holder.ask(query("BEGIN"))
        return proxy, holder

    return make


def queue_up(proxy, client, request):
    before = proxy.pool()["cl_waiting"]
    client.send(request)
    until(lambda: proxy.pool()["cl_waiting"] > before)
    return client


def test_waiters_are_served_in_order_but_for_those_that_hang_up_or_cancel(full, clients):
    proxy, holder = full()
    holder.ask(query("CREATE TEMP SEQUENCE turns"))
    first, gone, cancelled, last = (queue_up(proxy, clients(proxy), query("SELECT nextval('turns')")) for _ in range(4))
    gone.close()
    clients(proxy, login=False).ask(message("", (80877102).to_bytes(4), dict(cancelled.greeting)["K"]))
    assert errors(cancelled.read())[0][0] == "57014"
    until(lambda: proxy.pool()["cl_waiting"] == 2)
    holder.ask(query("COMMIT"))
    assert [rows(client.read()) for client in (first, last)] == [["1"], ["2"]]


@pytest.mark.parametrize("request_", [query("SELECT 1"), parse("s", "SELECT 1") + bind("s") + EXECUTE + SYNC], ids="QP")
def test_a_full_queue_refuses_with_a_retryable_error_and_keeps_the_connection(full, clients, request_):
    proxy, holder = full(max_waiting=1)
    queue_up(proxy, clients(proxy), query("SELECT 1"))
    refused = clients(proxy)
    replies = refused.ask(request_)
    assert errors(replies) == [(RETRYABLE, "too many clients are waiting for a server (max_waiting)")]
    assert replies[1:] == [("Z", b"I")]
    holder.ask(query("COMMIT"))
    assert rows(refused.ask(request_)) == ["1"]


def test_what_is_pipelined_behind_a_refused_begin_never_runs(full, clients):
    proxy, _ = full(max_waiting=1)
    queue_up(proxy, clients(proxy), query("SELECT 1"))
    replies = clients(proxy).ask(query("BEGIN") + query("SELECT 'outside the transaction'"), None)
    assert [letter for letter, _ in replies] == ["E"]


def test_a_lasting_queue_is_shed_and_a_burst_is_not(full, clients):
    proxy, holder = full(queue_target=0.1)
    client, start = clients(proxy), time.monotonic()
    assert errors(client.ask(query("SELECT 1"))) == [(RETRYABLE, "server pool is overloaded, try again (queue_target)")]
    assert time.monotonic() - start >= 5 * 0.1
    holder.ask(query("COMMIT"))
    assert client.value("SELECT 1") == "1"


def test_the_reserve_opens_for_a_client_that_has_waited(full, clients):
    proxy, _ = full(reserve_pool_size=1, reserve_pool_timeout=0.1)
    assert clients(proxy).value("SELECT 1") == "1"
    assert "taking connection from reserve_pool" in proxy.log


def test_the_query_of_a_client_that_has_gone_is_cancelled(postgres, proxy):
    with Raw(proxy) as client:
        client.send(query(LONG_SLEEP))
        until(lambda: sleepers(postgres))
    until(lambda: not sleepers(postgres))


@pytest.mark.parametrize(
    ("setting", "sql", "text"),
    [
        ("query_timeout", LONG_SLEEP, "query timeout"),
        ("transaction_timeout", f"BEGIN; {LONG_SLEEP}", "transaction timeout"),
        ("idle_transaction_timeout", "BEGIN", "idle transaction timeout"),
        ("client_idle_timeout", "SELECT 1", "client_idle_timeout"),
    ],
)
def test_a_timeout_ends_the_client_with_pgbouncers_words_and_leaves_no_orphan(postgres, make_proxy, setting, sql, text):
    proxy = make_proxy()
    with Raw(proxy) as client:
        client.send(query(sql))
        proxy.console(f"SET {setting} = 0.1")
        assert errors(client.rest()) == [("08P01", text)]
    until(lambda: not sleepers(postgres))


def test_a_wait_ends_at_query_wait_timeout(full, clients):
    proxy, _ = full()
    proxy.console("SET query_wait_timeout = 0.1")
    assert errors(clients(proxy).ask(query("SELECT 1"))) == [("08P01", "query_wait_timeout")]


def test_a_server_held_too_long_is_reported_once_with_its_client_and_counted(full, clients):
    port = free_port()
    proxy, holder = full(leak_threshold=0.2, metrics_port=port)
    queue_up(proxy, clients(proxy), query("SELECT 1"))
    (report,) = until(lambda: [line for line in proxy.log.splitlines() if "possible leak" in line])
    assert f"app/app@127.0.0.1:{holder.socket.getsockname()[1]}" in report
    assert f"application_name='holder' has held backend {holder.value('SELECT pg_backend_pid()')}" in report
    time.sleep(0.7)
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    figures = {(sample.name, *sample.labels.values()): sample.value for it in families for sample in it.samples}
    assert figures["pgweir_leaks_total",] == 1
    assert figures["pgweir_pool_clients", "app", "waiting", "app"] == 1
    assert figures["pgweir_pool_servers", "app", "active", "app"] == 1
    assert figures["pgweir_transactions_total", "app"] == 2
    assert figures["pgweir_budget_usable", f"127.0.0.1:{proxy.postgres.port}"] == 300 - 3


def test_a_client_that_does_not_read_holds_up_the_server_and_not_the_memory(postgres, proxy):
    before = proxy.resident_mb
    with Raw(proxy) as client:
        client.send(query("SELECT repeat('x', 100000) FROM generate_series(1, 2000)"))
        until(lambda: postgres.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'ClientWrite'"))
        time.sleep(0.3)
        assert proxy.resident_mb - before < 20
        assert sum(len(client.read("D")[-1][1]) for _ in range(2000)) == 2000 * (6 + 100_000)
    assert proxy.resident_mb - before < 20


@pytest.mark.parametrize("state", ["waiting", "behind a slow query", "deaf to its replies"])
def test_a_client_that_floods_is_no_longer_read(full, clients, state):
    proxy, holder = full()
    before, client = proxy.resident_mb, clients(proxy) if state == "waiting" else holder
    if state == "behind a slow query":
        client.send(query(LONG_SLEEP))
    client.socket.settimeout(0.5)
    chunk, sent = query(f"SELECT '{'x' * 100_000}'"), 0
    with suppress(TimeoutError):
        while sent < 200e6:
            client.send(chunk)
            sent += len(chunk)
    assert sent < 200e6
    assert proxy.resident_mb - before < 20
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, (1).to_bytes(4, "little") + bytes(4))
    client.close()
    until(lambda: not sleepers(proxy.postgres))


def test_a_stream_that_stalls_is_not_held_back(proxy):
    rows_then_sleep = f"SELECT repeat('x', 9000), pg_sleep(0.004) FROM generate_series(1, 20); {LONG_SLEEP}"
    with Raw(proxy) as client:
        client.send(query(rows_then_sleep))
        # PostgreSQL itself keeps the end of the last row in its buffer.
        assert all(client.read("D") for _ in range(19))
    until(lambda: not sleepers(proxy.postgres))


def test_one_huge_message_passes_through_in_pieces(proxy):
    before = proxy.resident_mb
    with proxy.connect() as connection:
        assert connection.execute("SELECT length(%b::bytea)", [bytes(60_000_000)]).fetchone() == (60_000_000,)
    assert proxy.resident_mb - before < 20

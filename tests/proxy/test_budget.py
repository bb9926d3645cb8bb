"""Keeping to the server's limit. The server has 20 - 3 = 17 usable slots, of which one is left as headroom."""

import re
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from pgweir.lab.servers import Postgres
from tests.proxy.rig import Raw, errors, query, until

USERS = ["u1", "u2", "u3", "u4"]
ROOM = 16


@pytest.fixture(scope="module")
def server(postgres_program):
    with Postgres({"max_connections": 20}, roles=["app", *USERS]) as started:
        yield started


@pytest.fixture
def small(server):
    """The server, once the last test's backends have gone."""
    until(lambda: not server.sql("SELECT pid FROM pg_stat_activity WHERE datname = 'app'"))
    return server


@contextmanager
def busy(*crowds):
    """Ten clients for each (proxy, user) query without a pause. Yields their answers by user; an error fails."""
    served, failures, stop = Counter(), [], threading.Event()

    def work(proxy, user):
        with Raw(proxy, user=user) as client:
            while not stop.is_set():
                replies = client.ask(query("SELECT pg_sleep(0.02)"))
                failures.extend(errors(client.greeting + replies))
                served[user] += 1

    threads = [threading.Thread(target=work, args=crowd) for crowd in crowds for _ in range(10)]
    for thread in threads:
        thread.start()
    try:
        yield served
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not failures


def held(proxy):
    return {
        row["user"]: row["sv_active"] + row["sv_idle"] for row in proxy.console("SHOW POOLS") if row["user"] in USERS
    }


def test_four_busy_users_share_the_slots_and_nobody_is_refused(small, make_proxy):
    proxy, logged = make_proxy({"default_pool_size": 10}, small), len(small.log)
    with busy((proxy, "u1"), (proxy, "u2")):
        until(lambda: sum(held(proxy).values()) == ROOM)
        with busy((proxy, "u3"), (proxy, "u4")) as served:
            until(lambda: held(proxy) == dict.fromkeys(USERS, ROOM // 4))
            until(lambda: served["u3"] > 100 and served["u4"] > 100)
    assert not re.search("slots are reserved|too many clients", small.log[logged:])
    assert "server login failed" not in proxy.log


def test_without_the_budget_the_server_refuses_logins(small, make_proxy):
    proxy = make_proxy({"default_pool_size": 10, "server_budget": 0}, small)
    with ExitStack() as clients:
        for user in ["u1"] * 10 + ["u2"] * 7:
            clients.enter_context(Raw(proxy, user=user)).ask(query("BEGIN"))
        assert errors(clients.enter_context(Raw(proxy, user="u3")).greeting)[0][0] == "53300"


def test_other_clients_slots_are_left_to_them_and_taken_up_when_they_go(small, make_proxy):
    proxy = make_proxy({"default_pool_size": 10}, small)
    with ExitStack() as others:
        for _ in range(6):
            others.enter_context(psycopg.connect(small.dsn()))
        with busy((proxy, "u1"), (proxy, "u2")):
            until(lambda: held(proxy) == {"u1": 5, "u2": 5})
            (budget,) = proxy.console("SHOW BUDGETS")
            assert (budget["usable"], budget["other_connections"]) == (17, 6)
            others.close()
            until(lambda: held(proxy) == {"u1": 8, "u2": 8})
    assert "server login failed" not in proxy.log


def test_a_second_instance_gets_its_half_from_the_first(small, make_proxy):
    first, second = (make_proxy({"default_pool_size": 10}, small) for _ in range(2))
    with busy((first, "u1"), (first, "u2")):
        until(lambda: sum(held(first).values()) == ROOM)
        with busy((second, "u3"), (second, "u4")):
            until(lambda: sum(held(first).values()) == sum(held(second).values()) == ROOM // 2)
            until(lambda: [row["peers"] for row in second.console("SHOW BUDGETS")] == [1])
        second.console("KILL")
        until(lambda: sum(held(first).values()) == ROOM)


def test_an_idle_pool_gives_its_slots_to_a_session_that_waits(small, make_proxy):
    proxy = make_proxy({"pool_mode": "session"}, small)
    for user in USERS[:2]:
        with ExitStack() as clients:
            for _ in range(ROOM):
                assert clients.enter_context(Raw(proxy, user=user)).value("SELECT current_user") == user
    assert "server login failed" not in proxy.log


def test_a_role_that_may_not_see_the_backends_still_keeps_to_the_limit(make_postgres, make_proxy):
    server = make_postgres({"max_connections": 8}, roles=USERS)
    server.sql("REVOKE SELECT ON pg_stat_activity FROM PUBLIC", dbname="app")
    proxy = make_proxy(server=server)
    with busy((proxy, "u1"), (proxy, "u2")):
        until(lambda: held(proxy) == {"u1": 2, "u2": 2})
    assert "other clients are not counted" in proxy.log
    assert "server login failed" not in proxy.log

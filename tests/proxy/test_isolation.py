"""Nothing of one client reaches the next. Each pool here has a single server, so the next client does get the same."""

import pytest

from tests.proxy.rig import EXECUTE, FLUSH, SYNC, Raw, bind, errors, message, parse, query, rows, value


@pytest.fixture
def pair(proxy):
    with Raw(proxy, database="single") as first, Raw(proxy, database="single") as second:
        yield first, second


def test_clients_share_one_backend(pair):
    assert len({client.value("SELECT pg_backend_pid()") for client in pair}) == 1


def test_each_client_keeps_its_own_parameters(proxy):
    show = "SELECT concat_ws('|', current_setting('TimeZone'), current_setting('application_name'))"
    odd = "it's \\ odd; --"
    with (
        proxy.connect(dbname="single", options="-c timezone=Asia/Tokyo", application_name=odd) as first,
        proxy.connect(dbname="single", application_name="plain") as second,
    ):
        second.execute("SET timezone = 'Europe/Oslo'")
        for _ in range(2):
            assert (value(first, show), value(second, show)) == (f"Asia/Tokyo|{odd}", "Europe/Oslo|plain")


def test_a_search_path_from_the_login_does_not_pass_on(proxy):
    with proxy.connect(dbname="single", options="-c search_path=a,b") as first, proxy.connect(dbname="single") as other:
        assert value(first, "SHOW search_path") == "a,b"
        assert value(other, "SHOW search_path") == '"$user", public'


@pytest.mark.parametrize("name", ["s", ""])
def test_equal_statement_names_mean_each_clients_own(pair, name):
    for client, sql in zip(pair, ("SELECT 'first'", "SELECT 'second'"), strict=True):
        client.ask(parse(name, sql) + SYNC)
    assert [rows(client.ask(bind(name) + EXECUTE + SYNC)) for client in pair] == [["first"], ["second"]]


@pytest.mark.parametrize(("theirs", "asked"), [("s", "s"), ("s", "PGBOUNCER_1"), ("", "")])
def test_anothers_statement_cannot_be_bound(pair, theirs, asked):
    first, second = pair
    first.ask(parse(theirs, "SELECT 'secret'") + SYNC)
    replies = second.ask(bind(asked) + EXECUTE + SYNC)
    assert not rows(replies)
    assert "exist" in errors(replies)[0][1]


LEAVINGS = {
    "in a transaction": (query("BEGIN; SELECT 'secret'"), "Z", b""),
    "in a failed transaction": (query("BEGIN; SELECT 1 / 0"), "Z", b""),
    "in a result": (query("SELECT repeat('secret', 999) FROM generate_series(1, 9999)"), "D", b""),
    "in a pipeline": (query("SELECT 'secret'") + query("SELECT pg_sleep(0.1), 'secret'"), "Z", b""),
    "before a Sync": (parse("", "SELECT 'secret'") + bind("") + EXECUTE + FLUSH, "C", b""),
    "in a COPY": (query("CREATE TEMP TABLE t (a text); COPY t FROM STDIN"), "G", message("d", b"secret\n")),
    "in a message": (query("SELECT 1"), "Z", query("SELECT 'secret'")[:-4]),
}


@pytest.mark.parametrize("farewell", [b"", message("X")], ids=["vanishing", "saying goodbye"])
@pytest.mark.parametrize("when", LEAVINGS)
def test_a_client_that_leaves_early_leaves_nothing_behind(pair, when, farewell):
    (first, second), (request, last, more) = pair, LEAVINGS[when]
    first.ask(request, last)
    first.send(more + farewell)
    first.close()
    replies = second.ask(query("SELECT now() = statement_timestamp()"))
    assert [letter for letter, _ in replies] == ["T", "D", "C", "Z"]
    assert (rows(replies), replies[-1][1]) == (["t"], b"I")


def test_a_session_is_reset_for_the_next_client(proxy):
    with proxy.connect(dbname="session") as first:
        first.execute("CREATE TEMP TABLE mine (); SET work_mem = '77MB'")
        backend = value(first, "SELECT pg_backend_pid()")
    with proxy.connect(dbname="session") as second:
        found = second.execute("SELECT pg_backend_pid(), to_regclass('mine'), current_setting('work_mem')").fetchone()
    assert found == (backend, None, "4MB")


def test_a_notification_does_not_reach_a_client_that_never_listened(pair):
    first, second = pair
    first.ask(query("LISTEN private"))
    assert [letter for letter, _ in second.ask(query("NOTIFY private, 'secret'"))] == ["C", "Z"]
    first.ask(query("UNLISTEN *"))


def test_a_late_cancel_request_does_not_hit_the_next_client(proxy, pair):
    first, second = pair
    first.value("SELECT 1")
    second.send(query("SELECT 'done' FROM pg_sleep(0.2)"))
    with Raw(proxy, login=False) as canceller:
        canceller.ask(message("", (80877102).to_bytes(4), dict(first.greeting)["K"]))
    assert rows(second.read()) == ["done"]

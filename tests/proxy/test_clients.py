"""Real drivers and tools, through the proxy."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
import psycopg
import pytest
import sqlalchemy

from tests.proxy.rig import LONG_SLEEP, sleepers, tool, until, value


@pytest.fixture(scope="module")
def accounts(postgres, proxy):
    """pgbench loads its tables with COPY."""
    tool(postgres, "pgbench", "-i", "-I", "dtgp", proxy.dsn())
    yield
    tool(postgres, "pgbench", "-i", "-I", "d", proxy.dsn())


@pytest.mark.parametrize("entry", ["session", "app", "statement"])
def test_psql_works_in_each_mode(postgres, proxy, entry):
    assert tool(postgres, "psql", "-XAtc", "SELECT 6 * 7", proxy.dsn(dbname=entry)) == "42\n"


@pytest.mark.parametrize("protocol", ["simple", "extended", "prepared"])
def test_pgbench_runs_more_clients_than_servers(postgres, proxy, accounts, protocol):
    # A thread each, since pgbench prepares with a blocking call.
    said = tool(postgres, "pgbench", "-n", "-M", protocol, "-c", 6, "-j", 6, "-t", 20, proxy.dsn())
    assert "actually processed: 120/120" in said


def test_pg_dump_gives_what_it_gives_directly(postgres, proxy, accounts):
    def dump(dsn):
        return re.sub(r"\\(un)?restrict .*", "", tool(postgres, "pg_dump", "-t", "pgbench_accounts", dsn))

    assert dump(proxy.dsn(dbname="session")) == dump(postgres.dsn())


def test_psycopg_prepares_pipelines_and_copies_on_shared_servers(proxy):
    def work(factor):
        with proxy.connect() as connection:
            products = [value(connection, f"SELECT {factor} * %s", n, prepare=True) for n in range(20)]
            with connection.pipeline():
                cursors = [connection.execute(f"SELECT {factor} + %s", [n]) for n in range(20)]
            sums = [cursor.fetchone()[0] for cursor in cursors]
            with connection.transaction(force_rollback=True):
                connection.execute("CREATE TEMP TABLE copied (n int)")
                with connection.cursor().copy("COPY copied FROM STDIN") as copy:
                    copy.write(f"{factor}\n" * 50_000)
                return products, sums, value(connection, "SELECT sum(n) FROM copied")

    with ThreadPoolExecutor(6) as threads:
        for factor, results in enumerate(threads.map(work, range(6))):
            assert results == ([factor * n for n in range(20)], [factor + n for n in range(20)], factor * 50_000)


@pytest.mark.parametrize("cache", [100, 0])
def test_asyncpg_works_with_named_and_with_unnamed_statements(proxy, cache):
    """Without its cache, it parses in one round trip and binds in the next, which may reach another server."""

    async def run():
        async with asyncpg.create_pool(proxy.url(), min_size=8, max_size=8, statement_cache_size=cache) as pool:
            return await asyncio.gather(*(pool.fetchval(f"SELECT {n % 7} * $1::int", n) for n in range(200)))

    assert asyncio.run(run()) == [n % 7 * n for n in range(200)]


def test_sqlalchemy_commits_and_rolls_back(proxy):
    engine = sqlalchemy.create_engine(proxy.url().replace("postgresql", "postgresql+psycopg"), pool_pre_ping=True)
    table = sqlalchemy.Table("proxy_rides", sqlalchemy.MetaData(), sqlalchemy.Column("fare", sqlalchemy.Integer))
    table.create(engine)
    for fare in range(20):
        with engine.connect() as connection:
            connection.execute(table.insert(), {"fare": fare})
            connection.commit() if fare % 2 else connection.rollback()
    with engine.connect() as connection:
        assert sorted(connection.scalars(table.select())) == list(range(1, 20, 2))
    table.drop(engine)
    engine.dispose()


def test_jdbc_prepares_and_fetches_on_one_shared_server(make_proxy, jdbc_driver):
    proxy = make_proxy({"default_pool_size": 1, "ignore_startup_parameters": "extra_float_digits"})
    url = f"jdbc:postgresql://{proxy.host}:{proxy.port}/app?user=app&prepareThreshold=1"
    said = subprocess.check_output(["java", "-cp", jdbc_driver, Path(__file__).with_name("Jdbc.java"), url])
    assert int(said) == sum(2 * n + n * (n + 1) // 2 for n in range(1, 21))


@pytest.fixture
def jdbc_driver():
    """Debian's libpostgresql-jdbc-java, installed or unpacked by `scripts/reference-stack clients`."""
    homes = [os.environ.get("PGWEIR_SERVERS", "/opt/pgweir-servers"), Path.home() / ".cache/pgweir-servers"]
    jars = (Path(root, "usr/share/java/postgresql.jar") for root in ["/", *(Path(home, "clients") for home in homes)])
    jar = next((jar for jar in jars if os.access(jar, os.R_OK)), None)
    return jar if jar and shutil.which("javac") else pytest.skip("needs a JDK and pgjdbc")


def test_a_listener_in_session_mode_is_notified(postgres, proxy):
    with proxy.connect(dbname="session") as listener:
        listener.execute("LISTEN fares")
        postgres.sql("NOTIFY fares, 'surge'", dbname="app")
        assert [note.payload for note in listener.notifies(timeout=30, stop_after=1)] == ["surge"]


def test_a_cancel_request_stops_the_query_and_keeps_the_connection(postgres, proxy):
    with proxy.connect() as connection, ThreadPoolExecutor() as threads:
        sleeping = threads.submit(connection.execute, LONG_SLEEP)
        until(lambda: sleepers(postgres))
        connection.cancel_safe()
        assert isinstance(sleeping.exception(), psycopg.errors.QueryCanceled)
        assert value(connection, "SELECT 1") == 1


def test_statement_mode_refuses_a_transaction_block(proxy):
    with proxy.connect(dbname="statement") as connection, pytest.raises(psycopg.Error, match="blocks not allowed"):
        connection.execute("BEGIN")


def test_it_serves_where_there_is_no_epoll(make_proxy, postgres):
    """As on macOS."""
    start = "import runpy, select; vars(select).pop('epoll', 0); runpy.run_module('pgweir', run_name='__main__')"
    proxy = make_proxy({"default_pool_size": 2}, command=[sys.executable, "-c", start, "proxy"])
    script = "SELECT repeat('x', 1000) FROM generate_series(1, 2000)"
    said = tool(postgres, "pgbench", "-nf-", "-c", 5, "-t", 4, "-C", proxy.dsn(), text=script)
    assert "actually processed: 20/20" in said

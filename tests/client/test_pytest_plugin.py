"""The pytest plugin, in a suite of its own."""

import re
import subprocess
import sys

import pytest

SUITE = """
import asyncio, os
import asyncpg, psycopg, psycopg_pool, pytest, sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session
import pgweir

URL = os.environ["URL"]
engine = sqlalchemy.create_engine(URL.replace(":", "+psycopg:", 1))
kept = []

@pytest.fixture(scope="module")
def pool():
    with psycopg_pool.ConnectionPool(URL, min_size=2) as pool:
        yield pool

@pytest.fixture(scope="module")
def shared():
    with engine.connect() as connection:
        yield connection

@pytest.fixture
def session():
    with Session(engine) as session:
        yield session

def test_leak_sqlalchemy():
    engine.connect().exec_driver_sql("SELECT 1")  # leak

def test_leak_psycopg(pool):
    pool.getconn()  # leak

def test_leak_pgweir():
    with pgweir.Pool(lambda: psycopg.connect(URL)) as pool:
        connection = pool.acquire()  # leak

def test_leak_asyncpg():
    async def main():
        pool = await asyncpg.create_pool(URL, min_size=1)
        await pool.acquire()  # leak
    asyncio.run(main())

def test_leak_psycopg_async():
    async def main():
        async with psycopg_pool.AsyncConnectionPool(URL, min_size=1, open=False) as pool:
            await pool.getconn()  # leak
    asyncio.run(main())

def test_leak_sqlalchemy_async():
    async def main():
        await create_async_engine(engine.url).connect()  # leak
    asyncio.run(main())

def test_leak_that_is_kept():
    kept.append(engine.connect())  # leak

def test_tidy_after_the_leaks(pool):
    with engine.connect(), pool.connection():
        pass

def test_tidy_with_fixtures(shared, session):
    session.execute(sqlalchemy.select(1))

@pytest.mark.pgweir_allow_leaks
def test_allowed():
    kept.append(engine.connect())
"""


@pytest.fixture
def run_suite(app, tmp_path, monkeypatch):
    def run(*options):
        command = [sys.executable, "-m", "pytest", "-p", "pgweir", "-rfE", "--show-capture=no", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    (tmp_path / "test_suite.py").write_text(SUITE)
    monkeypatch.setenv("URL", app.url)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return run


def test_each_test_that_leaks_fails_with_its_line_and_no_other_does(run_suite):
    output = run_suite("--pgweir-leaks").stdout
    failed = re.findall(r"^(?:FAILED|ERROR) test_suite.py::(\w+)", output, re.MULTILINE)
    assert sorted(failed) == sorted(re.findall(r"test_leak_\w+", SUITE)), output
    lines = {str(number) for number, line in enumerate(SUITE.splitlines(), 1) if line.endswith("# leak")}
    assert set(re.findall(r"1 connection taken at \S*test_suite.py:(\d+)", output)) == lines


def test_it_can_be_asked_for_in_the_configuration(run_suite):
    assert run_suite("-o", "pgweir_leaks=true", "-k", "leak_psycopg").returncode == 1


def test_it_is_off_until_asked_for(run_suite):
    assert run_suite().returncode == 0

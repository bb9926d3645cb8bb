"""A forked child neither uses nor closes its parent's sockets. Each program runs in a process of its own."""

import subprocess
import sys

import pytest

BLOCKING = """
import gc, os, sys, psycopg, pgweir

def pid_of(connection):
    return connection.execute("SELECT pg_backend_pid()").fetchone()[0]

pool = pgweir.Pool(lambda: psycopg.connect(sys.argv[1]), max_size=2, min_idle=2, leak_threshold=600)
pool.wait()
with pool.connection() as held:
    with pool.connection() as idle:
        parents = {pid_of(held), pid_of(idle)}
    held.execute("CREATE TEMP TABLE uncommitted ()")
    child = os.fork()
    if child:
        assert os.waitpid(child, 0)[1] == 0
        held.execute("TABLE uncommitted")
        with pool.connection() as idle:
            assert {pid_of(held), pid_of(idle)} == parents
if not child:
    with pool.connection() as first, pool.connection() as second:
        assert not {pid_of(first), pid_of(second)} & parents
    assert pool.watch.reports() == []
    del held, idle
pool.close()
gc.collect()
print("parent" if child else "child")
"""

ASYNC = """
import asyncio, gc, os, sys, asyncpg, psycopg, pgweir

async def backends():
    async with pool.connection() as first, pool.connection() as second:
        for connection in (first, second):
            await connection.execute("SELECT 1")
        return {c.get_server_pid() if driver is asyncpg else c.info.backend_pid for c in (first, second)}

async def in_child():
    assert not await backends() & parents
    await pool.close()

driver = %s
pool = pgweir.AsyncPool(lambda: driver.connect(sys.argv[1]), max_size=2)
loop = asyncio.new_event_loop()
parents = loop.run_until_complete(backends())
child = os.fork()
if child:
    assert os.waitpid(child, 0)[1] == 0
    assert loop.run_until_complete(backends()) == parents
    loop.run_until_complete(pool.close())
else:
    asyncio.run(in_child())
gc.collect()
print("parent" if child else "child")
"""

WATCHED = """
import logging, os, sys, threading, sqlalchemy, pgweir

reported = threading.Event()
logging.getLogger("pgweir").addFilter(lambda record: reported.set())
engine = sqlalchemy.create_engine(sys.argv[1].replace(":", "+psycopg:", 1))
watch = pgweir.watch(engine, leak_threshold=600)
parents = engine.connect()
child = os.fork()
if child:
    assert os.waitpid(child, 0)[1] == 0
    assert watch.stats().in_use == 1
else:
    engine.dispose(close=False)
    assert watch.stats().in_use == 0
    with engine.connect():
        watch.leak_threshold = 0.01
        assert reported.wait(30)
print("parent" if child else "child")
"""


@pytest.mark.parametrize(
    "program",
    [BLOCKING, ASYNC % "asyncpg", ASYNC % "psycopg.AsyncConnection", WATCHED],
    ids=["Pool", "AsyncPool of asyncpg", "AsyncPool of psycopg", "watch"],
)
def test_a_child_starts_afresh_and_its_parent_goes_on(program, app):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program, app.url]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.stdout.split(), run.stderr) == (["child", "parent"], "")

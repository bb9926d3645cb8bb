"""Every supported pool behind one face, so that each claim is written once and tested on all of them.

A caller is written as a coroutine. For an asynchronous pool it runs as a task. For a blocking pool it runs in a thread
with no event loop, where none of its awaits ever suspends.
"""

import asyncio
import inspect
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from operator import methodcaller

import asyncpg
import psycopg
import psycopg_pool
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

import pgweir
from pgweir.client.adapters import watch_of

OURS = ["pgweir", "pgweir-async-psycopg", "pgweir-async-asyncpg"]
THEIRS = ["sqlalchemy", "sqlalchemy-async", "sqlalchemy-asyncpg", "psycopg", "psycopg-async", "asyncpg"]
EVERY = OURS + THEIRS


def done(value):
    """Something to await, which puts no frame between the caller and the library."""
    return value if inspect.isawaitable(value) else _ready(value)


async def _ready(value):
    return value


def here(offset=0):
    """The caller's file and line, as a report writes them."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + offset} "


class Face:
    """`await done(face.take())` calls the library directly, so the caller's own line is the one to be named."""

    def __init__(self, pool, take, give, timeout_error, *, blocking, query="execute"):
        self.pool, self.timeout_error, self.blocking = pool, timeout_error, blocking
        self._take, self._give, self._query = take, give, query

    @property
    def take(self):
        return partial(self._take, self.pool)

    def be_impatient(self, seconds):
        """For later acquires only, so that a slow connect cannot fail a test's first ones."""
        if self._give is None:
            self.pool.pool._timeout = seconds
        else:
            self._take = methodcaller("getconn" if self._give == "putconn" else "acquire", timeout=seconds)

    async def give(self, connection):
        await done(connection.close() if self._give is None else getattr(self.pool, self._give)(connection))

    async def query(self, connection, sql="SELECT 1"):
        return await done(getattr(connection, self._query)(sql))

    async def begin(self, connection):
        await self.query(connection, "BEGIN" if hasattr(connection, "is_in_transaction") else "SELECT 1")

    async def use(self, seconds=0):
        """What a tidy caller does."""
        connection = await done(self.take())
        try:
            await self.query(connection)
            await self.pause(seconds)
        finally:
            await self.give(connection)

    async def pause(self, seconds):
        await done((time.sleep if self.blocking else asyncio.sleep)(seconds))

    async def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            await self.pause(0.005)

    def spawn(self, caller, name="caller"):
        """An awaitable for the caller's result, by which time its thread or task has ended."""
        return asyncio.create_task(_in_thread(caller, name) if self.blocking else caller(), name=name)


async def _in_thread(caller, name):
    def run():
        try:
            caller().send(None)
        except StopIteration as stop:
            outcome.set_result(stop.value)
        except BaseException as error:
            outcome.set_exception(error)

    outcome = Future()
    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    await asyncio.wait([finished := asyncio.wrap_future(outcome)])
    thread.join()
    return finished.result()


def connector(kind, url):
    driver = {"pgweir": psycopg, "pgweir-async-psycopg": psycopg.AsyncConnection, "pgweir-async-asyncpg": asyncpg}[kind]
    return partial(driver.connect, url)


@asynccontextmanager
async def ours(kind, url, connect=None, **settings):
    blocking = kind == "pgweir"
    pool = (pgweir.Pool if blocking else pgweir.AsyncPool)(connect or connector(kind, url), **settings)
    try:
        yield Face(pool, methodcaller("acquire"), "release", pgweir.PoolTimeout, blocking=blocking)
    finally:
        await done(pool.close())


@asynccontextmanager
async def any_pool(kind, url, size=3):
    timeout = 30
    blocking = "async" not in kind
    if kind in OURS:
        async with ours(kind, url, max_size=size, min_idle=size, acquire_timeout=timeout) as face:
            await done(face.pool.wait())
            yield face
        return
    if kind.startswith("sqlalchemy"):
        create = sqlalchemy.create_engine if blocking else create_async_engine
        source = {"async_creator": partial(asyncpg.connect, url)} if "asyncpg" in kind else {}
        url = url.replace(":", "+asyncpg:" if source else "+psycopg:", 1)
        pool = create(url, pool_size=size, max_overflow=0, pool_timeout=timeout, **source)
        error, close = sqlalchemy.exc.TimeoutError, "dispose"
        face = Face(pool, methodcaller("connect"), None, error, blocking=blocking, query="exec_driver_sql")
    elif kind.startswith("psycopg"):
        create = psycopg_pool.ConnectionPool if blocking else psycopg_pool.AsyncConnectionPool
        pool = create(url, min_size=size, timeout=timeout, open=False)
        await done(pool.open(wait=True))
        face, close = (
            Face(pool, methodcaller("getconn"), "putconn", psycopg_pool.PoolTimeout, blocking=blocking),
            "close",
        )
    else:
        pool = await asyncpg.create_pool(url, min_size=size, max_size=size)
        take = methodcaller("acquire", timeout=timeout)
        face, close = Face(pool, take, "release", TimeoutError, blocking=False), "terminate"
    try:
        yield face
    finally:
        if watch := watch_of(getattr(pool, "pool", pool)):
            watch.close()
        await done(getattr(pool, close)())

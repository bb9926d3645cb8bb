"""Watching another library's pool changes nothing for the application, and can be undone."""

import asyncio
import gc
import logging
import subprocess
import sys
import threading
import weakref
from contextlib import suppress

import asyncpg
import psycopg_pool
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import pgweir
from tests.client.faces import THEIRS, any_pool, done, here

each_pool = pytest.mark.parametrize("kind", THEIRS)


def make_up(pool):
    """All that a watch might leave behind."""
    pool = getattr(pool, "pool", pool)
    listeners = [list(getattr(pool.dispatch, name)) for name in ("checkin", "detach") if hasattr(pool, "dispatch")]
    return type(pool), set(getattr(pool, "__dict__", ())), listeners


@each_pool
async def test_a_closed_watch_leaves_the_pool_as_it_was_found(kind, app, logged):
    async with any_pool(kind, app.url) as face:
        await face.spawn(face.use)
        before = make_up(face.pool)
        with pgweir.watch(face.pool, leak_threshold=600) as watch:
            out_all_along = await done(face.take())
        assert make_up(face.pool) == before

        await face.spawn(face.use)
        await face.give(out_all_along)
        assert watch.stats().acquires == 1

        again = pgweir.watch(face.pool)
        watch.close()
        await face.spawn(face.use)
        assert again.stats().acquires == 1
    assert logged() == []


@each_pool
async def test_watching_twice_counts_once(kind, app):
    async with any_pool(kind, app.url) as face:
        early = await done(face.take())
        watch = pgweir.watch(face.pool)
        assert pgweir.watch(face.pool, leak_threshold=99) is watch
        await face.give(early)
        await face.spawn(face.use)
        assert (watch.leak_threshold, watch.stats().acquires, watch.stats().in_use) == (99, 1, 0)


@each_pool
async def test_a_watch_can_come_and_go_under_load(kind, app, eager_switching):
    async def busy():
        while not finished:
            await face.use()

    finished = False
    async with any_pool(kind, app.url) as face:
        if kind.startswith("sqlalchemy"):
            sqlalchemy.event.listen(face.pool.pool, "checkin", lambda *_: sum(range(2000)))
        load = asyncio.gather(*(face.spawn(busy) for _ in range(4)))
        for _ in range(40):
            with pgweir.watch(face.pool) as watch:
                await asyncio.sleep(0.001)
                assert watch.reports() == []
        finished = True
        await load


@each_pool
async def test_a_killed_backend_is_not_taken_for_a_leak(kind, app, logged):
    async with any_pool(kind, app.url, size=1) as face:
        watch = pgweir.watch(face.pool, leak_threshold=600)
        connection = await done(face.take())
        app.kill()
        with pytest.raises(Exception, match=r"connection|released"):
            await face.query(connection)
        await face.give(connection)
        del connection
        gc.collect()
        await face.use()
        assert (watch.reports(), watch.stats().in_use) == ([], 0)
    assert logged() == []


@pytest.mark.parametrize("kind", [kind for kind in THEIRS if "async" in kind])
async def test_a_cancelled_waiter_is_neither_waiting_nor_a_timeout(kind, app, eventually):
    async with any_pool(kind, app.url, size=1) as face:
        watch = pgweir.watch(face.pool)
        held = await done(face.take())
        waiter = face.spawn(face.use)
        await eventually(lambda: watch.stats().waiting)
        waiter.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiter
        await face.give(held)
        assert (watch.stats().waiting, watch.stats().timeouts) == (0, 0)


@each_pool
async def test_a_log_handler_that_raises_does_not_reach_the_application(kind, app):
    class Faulty(logging.Handler):
        def emit(self, record):
            raise OSError("the disk is full")

    logger, handler = logging.getLogger("pgweir"), Faulty()
    logger.addHandler(handler)
    try:
        async with any_pool(kind, app.url, size=1) as face:
            watch = pgweir.watch(face.pool, leak_threshold=1e-6)
            held = await done(face.take())
            face.be_impatient(0.02)
            with pytest.raises(face.timeout_error, match="1 taken at"):
                await done(face.take())
            assert watch.reports()
            await face.give(held)
    finally:
        logger.removeHandler(handler)


async def test_a_watch_follows_an_engine_through_dispose(app):
    async with any_pool("sqlalchemy", app.url) as face:
        before = make_up(face.pool)
        watch = pgweir.watch(face.pool)
        with face.pool.connect():
            face.pool.dispose()
            with face.pool.connect():
                assert watch.stats().in_use == 2
        assert watch.stats().in_use == 0
        watch.close()
        assert make_up(face.pool)[::2] == before[::2]


@pytest.mark.parametrize("leave", ["detach", "invalidate"])
async def test_a_detached_or_invalidated_connection_is_no_longer_the_pools(leave, app):
    async with any_pool("sqlalchemy", app.url) as face:
        watch = pgweir.watch(face.pool)
        with face.pool.connect() as connection:
            getattr(connection, leave)()
            assert watch.stats().in_use == 0
        del connection
        gc.collect()
        assert watch.reports() == []


@pytest.mark.parametrize(("kind", "session_class"), [("sqlalchemy", Session), ("sqlalchemy-async", AsyncSession)])
async def test_a_session_is_named_by_the_line_of_its_first_query(kind, session_class, app):
    async with any_pool(kind, app.url) as face:
        await face.use()
        watch = pgweir.watch(face.pool, leak_threshold=600)
        session = session_class(face.pool)
        await done(session.execute(sqlalchemy.select(1)))
        line = here(-1)
        watch.track(1e-6)
        (report,) = watch.reports()
        await done(session.close())
    assert str(report.site).startswith(line)
    assert report.in_transaction


@pytest.mark.parametrize("pool_class", [sqlalchemy.NullPool, sqlalchemy.StaticPool, sqlalchemy.SingletonThreadPool])
def test_a_pool_without_a_limit_can_be_watched(pool_class):
    engine = sqlalchemy.create_engine("sqlite://", poolclass=pool_class)
    with pgweir.watch(engine) as watch:
        with engine.connect(), engine.connect():
            pass
        gc.collect()
        assert (watch.reports(), watch.stats().in_use, watch.stats().max_size) == ([], 0, None)
    engine.dispose()


def test_psycopg_blocks_and_close_returns_are_followed(app):
    with psycopg_pool.ConnectionPool(app.url, min_size=1, close_returns=True) as pool, pgweir.watch(pool) as watch:
        with pool.connection():
            assert watch.stats().in_use == 1
        pool.getconn().close()
        assert (watch.reports(), watch.stats().acquires, watch.stats().in_use) == ([], 2, 0)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_a_dropped_psycopg_connection_is_still_closed_by_the_collector(app, eventually):
    with psycopg_pool.ConnectionPool(app.url, min_size=1) as pool, pgweir.watch(pool):
        pool.getconn().execute("SELECT 1")
        gc.collect()
        await eventually(lambda: not app.backends())


def test_a_watch_does_not_keep_a_psycopg_pool_alive(app):
    pool = psycopg_pool.ConnectionPool(app.url, min_size=1, open=False)
    with pgweir.watch(pool) as watch:
        alive = weakref.ref(pool)
        del pool
        assert alive() is None
        assert watch.stats().max_size == 1


async def test_asyncpg_shortcuts_and_closed_connections_are_followed(app):
    async with asyncpg.create_pool(app.url, min_size=1, max_size=1) as pool:
        with pgweir.watch(pool) as watch:
            assert await pool.fetchval("SELECT 7") == 7
            async with pool.acquire():
                assert watch.stats().in_use == 1
            await (await pool.acquire()).close()
            assert (watch.reports(), watch.stats().acquires, watch.stats().in_use) == ([], 3, 0)


async def test_a_holder_that_gathers_more_acquires_is_deadlocked_too(app, eventually):
    async def parent():
        async with pool.acquire():
            await asyncio.gather(pool.fetchval("SELECT 1"), pool.fetchval("SELECT 2"))

    async with asyncpg.create_pool(app.url, min_size=1, max_size=1) as pool:
        with pgweir.watch(pool, leak_threshold=0.01) as watch:
            task = asyncio.create_task(parent())
            await eventually(lambda: [report for report in watch.reports() if report.kind == "deadlock"])
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


async def test_a_query_that_is_a_task_of_its_own_is_told_by_the_line_that_awaits_it(app, eventually):
    async def parent():
        lines.append(here(1))
        await asyncio.gather(pool.execute("SELECT pg_sleep(600)"))

    lines = []
    async with asyncpg.create_pool(app.url, min_size=1, max_size=1) as pool:
        with pgweir.watch(pool, leak_threshold=600) as watch:
            task = asyncio.create_task(parent())
            await eventually(lambda: app.states() == ["active"])
            watch.track(1e-6)
            reports = watch.reports()
            task.cancel()
            await asyncio.wait([task])
    assert str(reports[0].now[0]).startswith(lines[0])


async def test_the_watch_thread_ends_with_the_watch(app, eventually):
    def running():
        return any(thread.name == "pgweir watch brief" for thread in threading.enumerate())

    async with any_pool("psycopg", app.url) as face:
        with pgweir.watch(face.pool, name="brief"):
            assert not running()
            await face.use()
            assert running()
        await eventually(lambda: not running())


def test_one_line_in_a_script_reports_its_leak_on_standard_error(app, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import pgweir, psycopg_pool\n"
        f"with psycopg_pool.ConnectionPool({app.url!r}, min_size=1) as pool:\n"
        "    pgweir.watch(pool)\n"
        f"    pool.getconn().execute('SELECT 1')  # {app.url}\n"
    )
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert f"1 connection taken at {script}:4 in <module>" in run.stderr
    assert app.password not in run.stderr


def test_what_cannot_be_watched_is_refused_at_once():
    with pytest.raises(TypeError, match=r"expected a SQLAlchemy engine.* not str"):
        pgweir.watch("postgresql://")
    with pytest.raises(ValueError, match="leak_threshold must be a number above zero, not '10s'"):
        pgweir.watch(sqlalchemy.create_engine("sqlite://"), leak_threshold="10s")

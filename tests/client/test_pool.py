"""`Pool` and `AsyncPool`, one promise at a time."""

import asyncio
import gc
import itertools
import signal
import sqlite3
import threading
import time
from functools import partial
from unittest import mock

import psycopg
import pytest

import pgweir
from pgweir.lab.servers import ADMIN, password_of
from tests.client.faces import OURS, connector, done, here, ours

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")
each_pool = pytest.mark.parametrize("kind", OURS)
each_async_pool = pytest.mark.parametrize("kind", OURS[1:])


def pid_of(connection):
    return connection.get_server_pid() if hasattr(connection, "get_server_pid") else connection.info.backend_pid


def block(pool, **options):
    """`pool.connection()` for `async with`, whichever kind the pool is."""
    return Blocking(pool.connection(**options)) if isinstance(pool, pgweir.Pool) else pool.connection(**options)


class Blocking:
    def __init__(self, lease):
        self._lease = lease

    async def __aenter__(self):
        return self._lease.__enter__()

    async def __aexit__(self, *error):
        return self._lease.__exit__(*error)


@each_pool
async def test_connections_are_opened_on_demand_and_reused(kind, app):
    async with ours(kind, app.url) as face:
        assert app.backends() == set()
        async with block(face.pool) as first:
            pass
        async with block(face.pool) as second:
            assert second is first
        assert app.backends() == {pid_of(first)}


@each_pool
async def test_the_minimum_is_kept_idle_as_far_as_the_maximum_allows(kind, app, eventually):
    async with ours(kind, app.url, min_idle=2, max_size=3) as face:
        await done(face.pool.wait())
        assert len(app.backends()) == 2
        async with block(face.pool), block(face.pool):
            await eventually(lambda: face.pool.stats().idle == 1)
            assert len(app.backends()) == 3


@each_pool
async def test_waiters_are_served_in_the_order_of_their_coming(kind, app, eventually):
    async def waiter(number):
        async with block(face.pool):
            served.append(number)

    served, waiters = [], []
    async with ours(kind, app.url, max_size=1) as face:
        async with block(face.pool):
            for number in range(8):
                waiters.append(face.spawn(partial(waiter, number)))
                await eventually(lambda: face.pool.stats().waiting == len(waiters))
        await face.spawn(partial(waiter, "late"))
        await asyncio.gather(*waiters)
    assert served == [*range(8), "late"]


@each_pool
async def test_a_full_queue_refuses_at_once(kind, app, eventually):
    async with ours(kind, app.url, max_size=1, max_waiting=1) as face:
        async with block(face.pool):
            waiter = face.spawn(face.use)
            await eventually(lambda: face.pool.stats().waiting)
            with pytest.raises(pgweir.PoolFull, match=r"max_waiting=1.* 1 of 1 in use.* 1 waiting"):
                await face.use()
        await waiter


@each_pool
async def test_a_timeout_gives_the_state_and_the_holders_even_without_tracking(kind, app):
    async with ours(kind, app.url, max_size=1, acquire_timeout=0.05, name="fares") as face:
        held, line = await done(face.pool.acquire(timeout=30)), here()
        began = time.monotonic()
        with pytest.raises(pgweir.PoolTimeout) as raised:
            await face.spawn(face.use)
        assert time.monotonic() - began >= 0.05
        await face.give(held)

    headline, _, holder, *_ = str(raised.value).splitlines()
    assert headline == 'no connection after 0.05 s: pool "fares" has 1 of 1 in use, 0 idle, 0 opening, 0 waiting'
    assert holder.startswith(f"  1 taken at {line}")
    assert face.pool.stats().timeouts == 1


async def test_a_long_queue_times_out_without_a_look_for_each(app):
    async with ours("pgweir-async-asyncpg", app.url, max_size=1, acquire_timeout=0.01) as face:
        async with face.pool.connection(timeout=30):
            with mock.patch.object(face.pool.watch, "look", wraps=face.pool.watch.look) as look:
                errors = await asyncio.gather(*(face.use() for _ in range(1000)), return_exceptions=True)
        assert all("1 taken at" in str(error) for error in errors)
        assert look.call_count < 500


@each_pool
async def test_a_caller_may_wait_longer_than_the_others(kind, app, eventually):
    async def patient():
        await face.give(await done(face.pool.acquire(timeout=30)))

    async with ours(kind, app.url, max_size=1, acquire_timeout=0.01) as face:
        async with block(face.pool, timeout=30):
            waiter = face.spawn(patient)
            await eventually(lambda: face.pool.stats().waiting)
            await asyncio.sleep(0.05)
        await waiter
        assert face.pool.stats().timeouts == 0


@each_pool
@pytest.mark.parametrize("failed", [False, True])
async def test_an_open_transaction_is_rolled_back_before_release_returns(kind, failed, app):
    async with ours(kind, app.url, max_size=1) as face:
        async with block(face.pool) as first:
            await face.begin(first)
            await face.query(first, "CREATE TEMP TABLE undone ()")
            if failed:
                with pytest.raises(Exception, match="division by zero"):
                    await face.query(first, "SELECT 1 / 0")
        assert app.states() == ["idle"]
        async with block(face.pool) as second:
            assert second is first
            await face.query(second, "CREATE TEMP TABLE undone ()")


@each_pool
@pytest.mark.parametrize("fate", ["killed", "killed unnoticed", "closed"])
async def test_a_broken_connection_is_dropped(kind, fate, app):
    async with ours(kind, app.url, max_size=1, check_after=None) as face:
        async with block(face.pool) as broken:
            await face.begin(broken)
            await done(broken.close() if fate == "closed" else app.kill())
            if fate == "killed":
                with pytest.raises(Exception, match="connection"):
                    await face.query(broken)
        async with block(face.pool) as fresh:
            await face.query(fresh)
            assert fresh is not broken


@each_pool
async def test_connections_that_died_while_idle_are_not_handed_out(kind, app):
    async with ours(kind, app.url, min_idle=3, max_size=3, check_after=0.01) as face:
        await done(face.pool.wait())
        app.kill()
        await asyncio.sleep(0.02)
        await face.use()


@each_pool
async def test_the_check_leaves_no_trace(kind, app):
    async with ours(kind, app.url, max_size=1, check_after=0) as face:
        async with block(face.pool) as first:
            pass
        async with block(face.pool) as second:
            assert second is first
            assert app.states() == ["idle"]
            assert not getattr(second, "autocommit", False)


@each_pool
async def test_a_check_that_hangs_gives_way_to_a_new_connection(kind, app):
    async with ours(kind, app.url, max_size=1, check_after=0, acquire_timeout=1) as face:
        async with block(face.pool, timeout=30) as frozen:
            pass
        with app.frozen(pid_of(frozen)):
            async with block(face.pool, timeout=30) as fresh:
                assert fresh is not frozen


@each_pool
async def test_old_connections_are_replaced_but_never_taken_from_their_holder(kind, app, eventually):
    async with ours(kind, app.url, min_idle=1, max_size=2, max_lifetime=0.1) as face:
        async with block(face.pool) as held:
            pid = pid_of(held)
            spare = await eventually(lambda: app.backends() - {pid})
            await eventually(lambda: app.backends() - {pid} - spare)
            await face.query(held)
        await eventually(lambda: pid not in app.backends())


@each_pool
async def test_idle_connections_are_closed_down_to_the_minimum(kind, app, eventually):
    async with ours(kind, app.url, min_idle=1, max_size=3, idle_timeout=0.05) as face:
        async with block(face.pool), block(face.pool), block(face.pool):
            before = app.backends()
        await eventually(lambda: len(app.backends()) == 1)
        assert app.backends() < before


@each_pool
async def test_refused_connects_are_retried_ever_more_slowly_and_named(kind, app, logged, eventually):
    def connect():
        attempts.append(time.monotonic())
        return connector(kind, url)()

    attempts, url = [], app.url.replace("/app?", "/missing?")
    async with ours(kind, url, connect) as face:
        began, waiter = time.monotonic(), face.spawn(face.use)
        await eventually(lambda: len(attempts) >= 3)
        with pytest.raises(pgweir.PoolTimeout, match=r'last connect was refused.*"missing" does not exist') as raised:
            await done(face.pool.acquire(timeout=0.01))
        url = app.url
        await waiter

    assert attempts[3] - began >= 0.05 + 0.1 + 0.2
    assert "does not exist" in str(raised.value.refusal)
    assert len(logged()) == 1


@each_pool
async def test_a_wrong_password_is_never_shown(kind, postgres, logged, eventually):
    url = postgres.url(ADMIN).replace(password_of(ADMIN), "hunter2")
    async with ours(kind, url, min_idle=1) as face:
        await eventually(logged)
        with pytest.raises(pgweir.PoolTimeout, match="password authentication failed") as raised:
            await done(face.pool.wait(0.01))
        assert "hunter2" not in f"{raised.value} {logged()} {face.pool!r} {face.pool.stats()}"


@each_pool
async def test_a_double_release_fails_by_name_and_harms_nothing(kind, app):
    async with ours(kind, app.url, max_size=2, name="fares") as face:
        connection = await done(face.take())
        await face.give(connection)
        with pytest.raises(pgweir.ReleaseError, match=r'double release: .* already been released to pool "fares"'):
            await face.give(connection)
        with pytest.raises(pgweir.ReleaseError, match="not on loan"):
            await face.give(object())
        async with block(face.pool) as first, block(face.pool) as second:
            assert first is not second


@each_pool
async def test_a_block_does_not_release_the_next_holders_connection(kind, app):
    async with ours(kind, app.url, max_size=1) as face:
        lease = block(face.pool)
        await face.give(await lease.__aenter__())
        async with block(face.pool):
            with pytest.raises(pgweir.ReleaseError, match="double release"):
                await lease.__aexit__(None, None, None)
            assert face.pool.stats().in_use == 1
        with pytest.raises(RuntimeError, match="serves one block"):
            await lease.__aenter__()


@each_pool
async def test_closing_fails_the_waiters_and_lets_the_holders_finish(kind, app, eventually):
    async with ours(kind, app.url, max_size=1) as face:
        async with block(face.pool) as held:
            waiter = face.spawn(face.use)
            await eventually(lambda: face.pool.stats().waiting)
            await done(face.pool.close())
            with pytest.raises(pgweir.PoolClosed):
                await waiter
            await face.query(held)
        await eventually(lambda: not app.backends())
        with pytest.raises(pgweir.PoolClosed):
            await face.use()


@each_pool
async def test_a_pool_that_is_dropped_closes_its_connections_and_threads(kind, app, eventually):
    def threads_have_ended():
        gc.collect()
        return not any("dropped" in thread.name for thread in threading.enumerate())

    create = pgweir.Pool if kind == "pgweir" else pgweir.AsyncPool
    pool = create(connector(kind, app.url), min_idle=2, leak_threshold=1, name="dropped")
    await done(pool.release(await done(pool.acquire())))
    del pool
    await eventually(lambda: not app.backends())
    await eventually(threads_have_ended)


@each_async_pool
async def test_cancellation_at_every_step_loses_no_connection(kind, app, eventually):
    """The caller is cancelled after one turn of the loop, then after two, and so on until it gets to its end."""

    async def caller():
        async with face.pool.connection() as connection:
            await face.begin(connection)

    async with ours(kind, app.url, max_size=1, check_after=0) as face:
        await face.use()
        for turns in itertools.count():
            held = await face.take()
            task = asyncio.create_task(caller())
            release = asyncio.create_task(face.give(held))
            for _ in range(turns * (1 + turns // 30)):
                await asyncio.sleep(0)
            if not task.cancel():
                break
            await asyncio.wait([task, release])
            assert face.pool.stats().in_use == 0
        await release
        assert turns > 3
        await eventually(lambda: app.states() == ["idle"])


@each_async_pool
async def test_a_waiter_cancelled_just_after_its_grant_passes_the_connection_on(kind, app, eventually):
    async with ours(kind, app.url, max_size=1) as face:
        async with face.pool.connection():
            first, second = face.spawn(face.use), face.spawn(face.use)
            await eventually(lambda: face.pool.stats().waiting == 2)
        first.cancel()
        await second
        assert first.cancelled()


@each_async_pool
async def test_a_connect_outlives_the_caller_that_was_cancelled(kind, app, eventually):
    async def connect():
        await gate.wait()
        return await connector(kind, app.url)()

    gate = asyncio.Event()
    async with ours(kind, app.url, connect) as face:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(face.take(), 0.01)
        gate.set()
        await eventually(lambda: face.pool.stats().idle == 1)


@each_pool
async def test_a_statement_that_is_abandoned_does_not_run_on(kind, app, eventually):
    async with ours(kind, app.url, max_size=1) as face:
        async with block(face.pool) as connection:
            if hasattr(connection, "pgconn"):
                connection.pgconn.send_query(b"SELECT pg_sleep(600)")
                await eventually(lambda: app.states() == ["active"])
            else:
                query = asyncio.create_task(connection.execute("SELECT pg_sleep(600)"))
                await eventually(lambda: app.states() == ["active"])
                query.cancel()
                await asyncio.wait([query])
        await face.use()
        await eventually(lambda: app.states() == ["idle"])


def test_keyboard_interrupt_ends_a_wait_and_loses_nothing(app):
    def interrupt():
        while not pool.stats().waiting:
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pgweir.Pool(partial(psycopg.connect, app.url), max_size=1) as pool:
        with pool.connection():
            threading.Thread(target=interrupt).start()
            with pytest.raises(KeyboardInterrupt):
                pool.acquire()
        assert (pool.stats().idle, pool.stats().waiting) == (1, 0)
    signal.signal(signal.SIGUSR1, usual)


def test_any_db_api_connection_is_checked_and_rolled_back():
    with pgweir.Pool(partial(sqlite3.connect, ":memory:", check_same_thread=False), max_size=1, check_after=0) as pool:
        with pool.connection() as first:
            first.execute("CREATE TABLE fares (cents)")
            first.execute("INSERT INTO fares VALUES (1)")
        with pool.connection() as second:
            assert second.execute("SELECT count(*) FROM fares").fetchone() == (0,)
            second.close()
        with pool.connection() as third:
            assert third is not second


@pytest.mark.parametrize(
    ("kind", "connect", "advice"),
    [
        ("pgweir", partial(asyncio.sleep, 0), "use pgweir.AsyncPool"),
        ("pgweir", lambda: None, "returned None"),
        ("pgweir-async-psycopg", partial(sqlite3.connect, ":memory:"), "use pgweir.Pool"),
    ],
)
async def test_the_wrong_kind_of_connect_is_named(kind, connect, advice, logged, eventually):
    async with ours(kind, "", connect, min_idle=1):
        assert advice in (await eventually(logged))[0]


def test_an_async_pool_refuses_a_second_event_loop(app):
    pool = pgweir.AsyncPool(connector("pgweir-async-asyncpg", app.url), min_idle=1)
    with asyncio.Runner() as runner:
        runner.run(pool.wait())
        with pytest.raises(pgweir.PoolError, match="belongs to another event loop"):
            asyncio.run(pool.acquire())
        runner.run(pool.close())


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"max_size": 0}, "max_size must be a whole number of at least 1, not 0"),
        ({"max_size": "5"}, "max_size must be a whole number"),
        ({"min_idle": 11}, r"min_idle \(11\) is above max_size \(10\)"),
        ({"max_waiting": -1}, "max_waiting must be"),
        ({"acquire_timeout": float("nan")}, "acquire_timeout must be a number above zero"),
        ({"check_after": -1}, "check_after must be"),
        ({"leak_threshold": "10s"}, "leak_threshold must be"),
    ],
)
def test_a_bad_setting_is_refused(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        pgweir.Pool(object, **settings)


def test_an_address_in_place_of_a_function_is_refused_without_being_shown():
    with pytest.raises(TypeError, match="connect must be a function") as raised:
        pgweir.Pool("postgresql://app:hunter2@db")
    assert "hunter2" not in str(raised.value)

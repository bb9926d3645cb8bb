"""The in-process pools and `watch`, against the pools of psycopg, SQLAlchemy and asyncpg.

Every pool holds real connections to a local PostgreSQL, and sends nothing on them: SQLAlchemy's rollback and asyncpg's
reset query on release are turned off. A figure is the time of one acquire and one release, made by a pair of calls,
which is each peer's fastest form. The pools take turns, and the peer shown is the fastest. Each keeps its best round,
or when contended its median one.

"Contended" is 16 threads or 64 tasks on 4 connections, and the figure is wall time per checkout. A task gives way while
it holds a connection, or none would ever wait. Threads are run both without that and "yielding". Then a pool with a
fair queue must wake a thread for each checkout, whereas SQLAlchemy lets the thread that is running take it again.

"Deep" makes each checkout from ten fresh frames, which is more than the tracker records. Both sides' figures include
those calls. The cost of `watch` is the difference between a pool and its watched twin.
"""

import asyncio
import os
import resource
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from operator import attrgetter, methodcaller

import asyncpg
import psycopg
import psycopg_pool
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

import pgweir
from benchmarks.rows import Row, show
from pgweir.lab.servers import Postgres

SIZE = 4
ROUNDS = 50
CONTENDED_ROUNDS = 7
DEPTH = 10
CHECKOUTS = 10_000_000
OURS, TRACKED, BARE = "pgweir", "pgweir, tracking", "SQLAlchemy pool"
WATCHED = ", watched"
ACQUIRE_AND_RELEASE, GET_AND_PUT = attrgetter("acquire", "release"), attrgetter("getconn", "putconn")
ENGINE = {"pool_size": SIZE, "max_overflow": 0, "pool_reset_on_return": None}


def alone(acquire, release, count=500):
    start = time.perf_counter()
    for _ in range(count):
        release(acquire())
    return (time.perf_counter() - start) / count


def deep(acquire, release, count=500):
    def call(depth):
        return call(depth - 1) if depth > 1 else release(acquire())

    start = time.perf_counter()
    for _ in range(count):
        call(DEPTH)
    return (time.perf_counter() - start) / count


def contended(acquire, release, hold=int, threads=16, seconds=0.15):
    """For a fixed time, as with a fixed count the first threads would be done before the last had begun."""

    def work(_):
        count = 0
        gate.wait()
        while time.perf_counter() < start + seconds:
            for _ in range(10):
                connection = acquire()
                hold()
                release(connection)
            count += 10
        return count

    gate, start = threading.Barrier(threads), time.perf_counter()
    with ThreadPoolExecutor(threads) as executor:
        count = sum(executor.map(work, range(threads)))
    return (time.perf_counter() - start) / count


async def alone_async(acquire, release, count=200):
    start = time.perf_counter()
    for _ in range(count):
        await release(await acquire())
    return (time.perf_counter() - start) / count


async def deep_async(acquire, release, count=200):
    async def call(depth):
        return await (call(depth - 1) if depth > 1 else release(await acquire()))

    start = time.perf_counter()
    for _ in range(count):
        await call(DEPTH)
    return (time.perf_counter() - start) / count


async def contended_async(acquire, release, tasks=64, each=20):
    async def work():
        for _ in range(each):
            connection = await acquire()
            await asyncio.sleep(0)
            await release(connection)

    start = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(tasks)))
    return (time.perf_counter() - start) / (tasks * each)


def with_watched_twins(pools, twins):
    """Each pool's acquire and release, by name. Watching a pool changes its methods, so they are looked up last."""
    for name, (pool, _) in twins.items():
        if name != BARE:
            pgweir.watch(pool)
            pools[name + WATCHED] = twins[name]
    return {name: calls(pool) for name, (pool, calls) in pools.items()}


def without_twins(pools):
    return {name: calls for name, calls in pools.items() if not name.endswith(WATCHED)}


def sync_pools(postgres, stack):
    def peers():
        pool = stack.enter_context(psycopg_pool.ConnectionPool(postgres.dsn(), min_size=SIZE, open=False))
        pool.wait()
        engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=connect, **ENGINE)
        stack.callback(engine.dispose)
        return {
            "psycopg_pool": (pool, GET_AND_PUT),
            "SQLAlchemy engine": (engine, connect_and_close),
            BARE: (engine.pool, connect_and_close),
        }

    connect, pools = partial(psycopg.connect, postgres.dsn()), {}
    for name, threshold in ((OURS, None), (TRACKED, 10)):
        pool = pgweir.Pool(connect, max_size=SIZE, min_idle=SIZE, leak_threshold=threshold)
        stack.enter_context(pool).wait()
        pools[name] = pool, ACQUIRE_AND_RELEASE
    return with_watched_twins(pools | peers(), peers())


async def async_pools(postgres, stack):
    async def no_reset(_):
        pass

    async def peers():
        pool = await stack.enter_async_context(psycopg_pool.AsyncConnectionPool(url, min_size=SIZE, open=False))
        await pool.wait()
        other = await stack.enter_async_context(asyncpg.create_pool(url, min_size=SIZE, max_size=SIZE, reset=no_reset))
        engine = create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:"), **ENGINE)
        stack.push_async_callback(engine.dispose)
        return {
            "psycopg_pool": (pool, GET_AND_PUT),
            "asyncpg": (other, ACQUIRE_AND_RELEASE),
            "SQLAlchemy engine": (engine, connect_and_close),
        }

    url, pools = postgres.url(), {}
    for name, threshold in ((OURS, None), (TRACKED, 10)):
        pool = pgweir.AsyncPool(partial(asyncpg.connect, url), max_size=SIZE, min_idle=SIZE, leak_threshold=threshold)
        await (await stack.enter_async_context(pool)).wait()
        pools[name] = pool, ACQUIRE_AND_RELEASE
    return with_watched_twins(pools | await peers(), await peers())


def connect_and_close(engine):
    return engine.connect, methodcaller("close")


def race(job, pools, rounds, pick=min):
    """In microseconds."""
    results = [{name: job(*calls) for name, calls in pools.items()} for _ in range(rounds)]
    return {name: pick(times[name] for times in results) * 1e6 for name in pools}


def against_the_fastest(case, times, ours, factor):
    peer = min((name for name in times if name not in (OURS, TRACKED)), key=times.get)
    met = times[peer] >= factor * times[ours]
    return Row(case, times[ours], "us", peer, times[peer], target=f"{factor}x", met=met)


def compare(style, pools, run_alone, run_deep, run_contended):
    unwatched = without_twins(pools)
    flat, nested = race(run_alone, unwatched, ROUNDS), race(run_deep, pools, ROUNDS)
    crowd = race(run_contended, unwatched, CONTENDED_ROUNDS, statistics.median)
    yield against_the_fastest(f"Pool, {style}, alone", flat, OURS, 2)
    yield against_the_fastest(f"Pool, {style}, contended", crowd, OURS, 2)
    yield against_the_fastest(f"Pool with leak tracking, {style}, alone, deep", nested, TRACKED, 1)
    yield against_the_fastest(f"Pool with leak tracking, {style}, contended", crowd, TRACKED, 1)
    for name in unwatched:
        if name + WATCHED in pools:
            added = nested[name + WATCHED] - nested[name]
            case = f"Added by `watch` to the {nested[name]:.3g} us of {name}, {style}, deep"
            yield Row(case, added, "us", target="3 us", met=added <= 3)


def growth(acquire, release):
    """Peak resident memory, after a warm-up. One byte kept per checkout would show as 10 MB."""
    alone(acquire, release, CHECKOUTS // 100)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    alone(acquire, release, CHECKOUTS)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return Row("Memory growth over ten million tracked checkouts", grown, "MB", target="flat", met=grown < 1)


def measure() -> list[Row]:
    with Postgres({}, roles=["app"], databases=["app"]) as postgres:
        with ExitStack() as stack:
            pools = sync_pools(postgres, stack)
            memory = growth(*pools[TRACKED])
            rows = list(compare("sync", pools, alone, deep, contended))
            yielding = partial(contended, hold=os.sched_yield)
            times = race(yielding, without_twins(pools), CONTENDED_ROUNDS, statistics.median)
            rows.insert(2, against_the_fastest("Pool, sync, contended, yielding", times, OURS, 2))
        with asyncio.Runner() as runner:
            stack = AsyncExitStack()
            pools = runner.run(async_pools(postgres, stack))
            jobs = (alone_async, deep_async, contended_async)
            rows += compare("async", pools, *(lambda *calls, job=job: runner.run(job(*calls)) for job in jobs))
            runner.run(stack.aclose())
    return [*rows, memory]


if __name__ == "__main__":
    show(measure())

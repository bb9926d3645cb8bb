"""What the tracker says of a leak, a long hold and a deadlock, with every kind of pool."""

import asyncio
import gc
import logging
import random
import threading
from functools import partial

import pytest

import pgweir
from tests.client.faces import EVERY, any_pool, done, here

pytestmark = [
    pytest.mark.parametrize("kind", EVERY),
    # The libraries complain of the connections that these tests drop.
    pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SAWarning", "ignore::ResourceWarning"),
]


async def test_a_forgotten_connection_is_named_by_file_and_line(kind, app, logged, eventually):
    async def forgetful():
        connection = await done(face.take())
        await face.begin(connection)
        return here(-2)

    async with any_pool(kind, app.url) as face:
        watch = pgweir.watch(face.pool, leak_threshold=600, name="fares")
        line = await face.spawn(forgetful, name="handler")
        gc.collect()
        (message,) = await eventually(logged)
        (report,) = watch.reports()

    assert message.startswith("leak in pool")
    assert f"1 connection taken at {line}" in message
    assert "connection = await done(face.take())" in message
    assert f'{"thread" if face.blocking else "task"} "handler", inside a transaction' in message
    assert (report.kind, report.count, report.in_transaction) == ("leak", 1, True)


async def test_a_connection_whose_owner_has_ended_is_a_leak_until_it_comes_back(kind, app, logged, eventually):
    async def keeper():
        return await done(face.take()), here()

    async with any_pool(kind, app.url) as face:
        watch = pgweir.watch(face.pool, leak_threshold=600)
        connection, line = await face.spawn(keeper)
        assert watch.reports() == []  # It may have been passed on.

        watch.track(1e-6)
        (report,) = watch.reports()
        assert (report.kind, report.in_transaction) == ("leak", False)
        assert "that took it has ended" in report.reason

        await face.give(connection)
        assert watch.reports() == []
        assert line in (await eventually(lambda: logged(logging.INFO)))[-1]
        assert "withdrawn" in logged(logging.INFO)[-1]


async def test_a_long_hold_shows_where_its_holder_is_now_and_is_withdrawn(kind, app, eventually):
    async def slow():
        connection = await done(face.take())
        lines.extend([here(-1), here(1)])
        await face.until(is_released)
        await face.give(connection)

    def is_released():
        waiting.set()
        return released

    lines, waiting, released = [], threading.Event(), False
    async with any_pool(kind, app.url) as face:
        watch = pgweir.watch(face.pool, leak_threshold=600)
        holder = face.spawn(slow)
        await eventually(waiting.is_set)
        assert watch.reports() == []

        pgweir.watch(face.pool, leak_threshold=1e-6)
        (report,) = watch.reports()
        released = True
        await holder
        assert watch.reports() == []

    assert report.kind == "long-hold"
    assert str(report.site).startswith(lines[0])
    assert any(str(site).startswith(lines[1]) for site in report.now)


async def test_repeats_from_one_line_are_one_report_that_lists_their_callers(kind, app, logged, eventually):
    async def helper():
        return await done(face.take())

    async def first():
        return await helper()

    async def second():
        return await helper()

    async with any_pool(kind, app.url, size=4) as face:
        watch = pgweir.watch(face.pool, leak_threshold=600)
        kept = [await face.spawn(caller) for caller in (first, second, second, second)]
        watch.track(1e-6)
        (report,) = watch.reports()
        assert len(await eventually(logged)) == 1
        for connection in kept:
            await face.give(connection)

    assert report.count == 4
    assert [site.function.rpartition(".")[2] for site in report.callers] == ["first", "second"]


async def test_a_timeout_lists_the_holders_by_line_and_age(kind, app):
    async def keeper():
        return await done(face.take()), here()

    async with any_pool(kind, app.url, size=2) as face:
        pgweir.watch(face.pool, leak_threshold=600)
        kept = [await face.spawn(keeper) for _ in range(2)]
        face.be_impatient(0.02)
        with pytest.raises(face.timeout_error, match=rf"2 taken at {kept[0][1]}.*, held for \d") as raised:
            await face.spawn(keeper)
        for connection, _ in kept:
            await face.give(connection)

    assert raised.type is face.timeout_error


async def test_ten_callers_that_nest_an_acquire_on_a_pool_of_ten_are_a_deadlock(kind, app, logged, eventually):
    async def nester():
        outer = await done(face.take())
        holders.append(outer)
        lines[:] = here(-2), here(2)
        await face.until(lambda: len(holders) == 10)
        await face.give(await done(face.take()))
        if outer is not holders[0]:
            await face.give(outer)

    holders, lines = [], []
    async with any_pool(kind, app.url, size=10) as face:
        watch = pgweir.watch(face.pool, leak_threshold=600)
        callers = asyncio.gather(*(face.spawn(nester) for _ in range(10)))
        await eventually(lambda: watch.stats().waiting == 10 == len(holders))
        watch.track(0.01)
        report = await eventually(lambda: next((one for one in watch.reports() if one.kind == "deadlock"), None))
        await face.give(holders[0])
        await callers

    assert report.count == 10
    assert str(report.site).startswith(lines[0])
    assert str(report.now[0]).startswith(lines[1])
    assert any(message.startswith("deadlock in pool") for message in await eventually(logged))


async def nest_impatiently(face):
    outer = await done(face.take())
    try:
        face.be_impatient(0.02)
        await done(face.take())
    finally:
        await face.give(outer)


async def test_a_timeout_in_a_deadlock_says_so(kind, app):
    async with any_pool(kind, app.url, size=1) as face:
        pgweir.watch(face.pool)
        with pytest.raises(face.timeout_error, match="This is a deadlock"):
            await face.spawn(partial(nest_impatiently, face))


async def test_a_nested_acquire_that_another_holder_could_yet_serve_is_no_deadlock(kind, app):
    async def keeper():
        return await done(face.take())

    async with any_pool(kind, app.url, size=2) as face:
        watch = pgweir.watch(face.pool, leak_threshold=600)
        kept = await face.spawn(keeper)
        with pytest.raises(face.timeout_error):
            await face.spawn(partial(nest_impatiently, face))
        await face.give(kept)
        assert [report.kind for report in watch.reports()] == ["nested"]


async def test_one_caller_that_piles_connections_up_is_no_deadlock(kind, app):
    async def hoarder():
        kept = [await done(face.take()) for _ in range(2)]
        face.be_impatient(0.02)
        with pytest.raises(face.timeout_error, match="2 taken at"):
            await done(face.take())
        for connection in kept:
            await face.give(connection)

    async with any_pool(kind, app.url, size=2) as face:
        watch = pgweir.watch(face.pool, leak_threshold=600)
        await face.spawn(hoarder)
        assert watch.reports() == []


async def test_a_tidy_program_under_load_gets_no_report(kind, app, logged, eager_switching):
    async def tidy():
        for _ in range(25):
            await face.use(draw.random() / 5000)

    draw = random.Random(1)
    async with any_pool(kind, app.url) as face:
        watch = pgweir.watch(face.pool, leak_threshold=60)
        load = asyncio.gather(*(face.spawn(tidy) for _ in range(12)))
        while not load.done():
            assert await asyncio.to_thread(watch.reports) == []
        await load
        gc.collect()
        stats = watch.stats()

    assert (stats.acquires, stats.in_use, stats.waiting, stats.leaks, stats.timeouts) == (300, 0, 0, 0, 0)
    assert logged() == logged(logging.INFO) == []

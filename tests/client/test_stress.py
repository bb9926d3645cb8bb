"""Many callers, with cancellations, killed backends and a restart: never above the maximum, and nothing lost."""

import asyncio
import gc
import random
import sqlite3
import sys
from collections import Counter
from functools import partial

import pytest

import pgweir
from pgweir.lab.servers import Postgres
from tests.client.faces import OURS, connector, done, ours

SIZE = 4


@pytest.fixture(scope="module")
def own_postgres(postgres_program):
    with Postgres() as server:
        yield server


class Census:
    """Counts the connections that are open or opening, whenever one more is asked for."""

    def __init__(self, connect):
        self._connect, self.made, self.most = connect, [], 0

    def __call__(self):
        self.most = max(self.most, self.open() + 1)
        connection = self._connect()
        return self._keep_later(connection) if asyncio.iscoroutine(connection) else self._keep(connection)

    def open(self):
        return sum(not (one.is_closed() if hasattr(one, "is_closed") else one.closed) for one in self.made)

    def _keep(self, connection):
        self.made.append(connection)
        return connection

    async def _keep_later(self, opening):
        return self._keep(await opening)


@pytest.mark.parametrize("kind", OURS)
async def test_a_pool_keeps_its_maximum_and_recovers_by_itself(kind, own_postgres, eager_switching, eventually):
    async def request():
        connection = await done(face.pool.acquire(timeout=draw.choice([0, 0.001, 0.02, None])))
        try:
            outcomes["shared"] += id(connection) in in_use
            in_use.add(id(connection))
            await draw.choice([face.begin, face.query])(connection)
            await face.pause(draw.random() / 1000)
        finally:
            in_use.discard(id(connection))
            await face.give(connection)

    async def caller():
        while not finished:
            try:
                await (
                    request() if face.blocking else asyncio.wait_for(request(), draw.choice([0.001, 0.005, 0.02, 9]))
                )
                outcomes["served"] += 1
            except pgweir.ReleaseError:
                raise
            except Exception as error:
                outcomes["timed out" if isinstance(error, TimeoutError) else "broken"] += 1
                await face.pause(0.005)

    async def serves_again():
        before = outcomes["served"]
        await eventually(lambda: outcomes["served"] > before + 30, seconds=60)

    draw, outcomes, in_use, finished = random.Random(6), Counter(), set(), False
    census = Census(connector(kind, own_postgres.url()))
    kill = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'"
    async with ours(kind, "", census, max_size=SIZE, min_idle=2, max_lifetime=0.5, check_after=0.005) as face:
        load = asyncio.gather(*(face.spawn(caller) for _ in range(24)))
        try:
            for upset in (partial(own_postgres.sql, kill), own_postgres.restart, partial(own_postgres.sql, kill)):
                await serves_again()
                await asyncio.to_thread(upset)
            await serves_again()
        finally:
            finished = True
            await load

        assert (face.pool.stats().in_use, face.pool.stats().waiting) == (0, 0)
        for connection in [await done(face.take()) for _ in range(SIZE)]:
            await face.give(connection)

    assert census.most == SIZE
    assert census.open() == 0
    assert outcomes["shared"] == 0
    assert outcomes["timed out"] > 0
    assert len(census.made) > SIZE


def test_memory_is_flat_over_many_checkouts():
    def blocks_after(checkouts):
        for _ in range(checkouts):
            with pool.connection():
                pass
        gc.collect()
        return sys.getallocatedblocks()

    with pgweir.Pool(partial(sqlite3.connect, ":memory:", check_same_thread=False), leak_threshold=10) as pool:
        before = blocks_after(1000)
        assert blocks_after(20_000) - before < 2000

"""Goodput at twice a pool's capacity, with callers that give up after a second and close their connection.

Tuned, PgBouncer has `query_wait_timeout = 0.5`. The proxy runs with `queue_target = 0.1`, and at its defaults.
"""

import asyncio
import random
import time

import uvloop

from benchmarks.proxy_rig import OURS, compare, poolers, proxy
from benchmarks.rows import Row, show
from pgweir.lab.servers import Daemon, Postgres
from pgweir.proxy.engine import wire

POOL_SIZE, QUERY_S, PATIENCE_S = 10, 0.05, 1
RATE = 2 * POOL_SIZE / QUERY_S
SETTLING_S, MEASURED_S = 3, 8
STARTUP = wire.startup({"user": "app", "database": "app"})


class Callers:
    """Poisson arrivals. Each takes a connection that an earlier one has left, or opens its own."""

    def __init__(self, pooler: Daemon) -> None:
        self.pooler = pooler
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def goodput(self) -> float:
        draw, start, at_s = random.Random(1), time.monotonic(), 0.0
        calls = []
        async with asyncio.TaskGroup() as group:
            while (at_s := at_s + draw.expovariate(RATE)) < SETTLING_S + MEASURED_S:
                await asyncio.sleep(start + at_s - time.monotonic())
                calls.append((at_s, group.create_task(self.call())))
        for _, writer in self.idle:
            writer.close()
        return sum(call.result() for at_s, call in calls if at_s >= SETTLING_S) / MEASURED_S

    async def call(self) -> bool:
        known = bool(self.idle)
        reader, writer = self.idle.pop() if known else await asyncio.open_connection(self.pooler.host, self.pooler.port)
        try:
            async with asyncio.timeout(PATIENCE_S):
                if not known:
                    writer.write(STARTUP)
                    await reader.readuntil(wire.READY)
                writer.write(wire.query(f"SELECT pg_sleep({QUERY_S})"))
                answer = await reader.readuntil(wire.READY)
        except OSError, EOFError:
            writer.close()
            return False
        self.idle.append((reader, writer))
        return b"SELECT 1\0" in answer


def measure() -> list[Row]:
    with (
        Postgres() as postgres,
        poolers(postgres, POOL_SIZE, ours={"queue_target": 0.1}, tuned={"query_wait_timeout": 0.5}) as daemons,
        proxy(postgres, POOL_SIZE) as plain,
    ):
        figures = {name: uvloop.run(Callers(daemon).goodput()) for name, daemon in daemons.items()}
        unshed = figures | {OURS: uvloop.run(Callers(plain).goodput())}
    return [
        *compare("goodput at twice capacity, with queue_target", "/s", figures, higher_is_better=True, times=2),
        *compare("goodput at twice capacity, at its defaults", "/s", unshed, higher_is_better=True, times=2),
    ]


if __name__ == "__main__":
    show(measure())

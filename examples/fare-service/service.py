"""A fare service: GET /fare. One process plays all the pods, each of which has a pool of its own.

python service.py --dsn postgresql://app@localhost/ride_hailing --leaky
"""

import argparse
import logging
import random
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import pgweir

# The sleep stands for the work of a real query.
FARE = "SELECT 250 + 120 * $1::int FROM pg_sleep($2)"


async def quote_leaky(pool, km, seconds, promo_expired):
    connection = await pool.acquire()
    cents = await connection.fetchval(FARE, km, seconds)
    if promo_expired:
        return {"cents": cents, "promo": "expired"}  # The leak: this path never gets to release().
    await pool.release(connection)
    return {"cents": cents}


async def quote(pool, km, seconds, promo_expired):
    async with pool.connection() as connection:
        cents = await connection.fetchval(FARE, km, seconds)
        if promo_expired:
            return {"cents": cents, "promo": "expired"}
        return {"cents": cents}


def application(options):
    handler = quote_leaky if options.leaky else quote
    pods = [
        pgweir.AsyncPool(
            lambda: asyncpg.connect(options.dsn),
            name=f"fares-{pod}",
            max_size=options.max_size,
            min_idle=options.min_idle,
            acquire_timeout=options.acquire_timeout,
            leak_threshold=options.leak_threshold,
        )
        for pod in range(options.pods)
    ]

    @asynccontextmanager
    async def lifespan(_):
        async with AsyncExitStack() as opened:
            for pool in pods:
                await opened.enter_async_context(pool)
            yield

    async def fare(_):
        ride = random.randint(1, 30), random.expovariate(1 / options.query_time), random.random() < options.expired
        try:
            return JSONResponse(await handler(random.choice(pods), *ride))
        except pgweir.PoolTimeout:
            return JSONResponse({"error": "no database connection"}, status_code=503)

    return Starlette(routes=[Route("/fare", fare)], lifespan=lifespan)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dsn", required=True)
    parser.add_argument("--leaky", action="store_true", help="use the handler that leaks")
    parser.add_argument("--expired", type=float, default=0.005, help="share of requests with an expired promo code")
    parser.add_argument("--query-time", type=float, default=0.045, help="mean, in seconds")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--pods", type=int, default=1)
    parser.add_argument("--max-size", type=int, default=10)
    parser.add_argument("--min-idle", type=int, default=0)
    parser.add_argument("--acquire-timeout", type=float, default=3)
    parser.add_argument("--leak-threshold", type=float, default=2)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    uvicorn.run(application(arguments), port=arguments.port, log_level="warning", timeout_keep_alive=60)

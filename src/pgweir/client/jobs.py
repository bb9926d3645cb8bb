"""The slow work of a pool: opening, cleaning and closing a connection, in a thread or in a task."""

import asyncio
from collections.abc import Callable
from inspect import isawaitable, iscoroutine
from threading import Timer
from typing import Any

from pgweir.client.drivers import ACTIVE, BROKEN, IDLE, Driver, driver_of
from pgweir.core.effects import Clean, Effect, Open


class Jobs:
    """One that is not a connect is cut off after `patience` seconds."""

    def __init__(self, connect: Callable[[], Any], patience: float) -> None:
        self._connect = connect
        self._patience = patience

    def run(self, job: Effect, raw: Any) -> object:
        if isinstance(job, Open):
            raw = self._connect()
            if iscoroutine(raw):
                raw.close()
                raise TypeError("connect() is asynchronous: use pgweir.AsyncPool")
            return _connection(raw)
        driver = driver_of(raw)
        if not isinstance(job, Clean):
            return driver.close(raw)
        timer = Timer(self._patience, driver.sever, (raw,))
        timer.start()
        try:
            driver.ping(raw)
            if roll_back(driver, raw) != IDLE:
                raise ConnectionError
        finally:
            timer.cancel()
        return None

    async def run_async(self, job: Effect, raw: Any) -> object:
        if isinstance(job, Open):
            opening = _connection(self._connect())
            if not isawaitable(opening):
                opening.close()
                raise TypeError("connect() is not asynchronous: use pgweir.Pool")
            return _connection(await opening)
        driver = driver_of(raw)
        timer = asyncio.get_running_loop().call_later(self._patience, driver.sever, raw)
        try:
            if not isinstance(job, Clean):
                return await driver.close(raw)
            if not job.reset:
                await driver.ping(raw)
            if driver.status(raw) != IDLE:
                await driver.roll_back(raw)
        finally:
            timer.cancel()
        return None


def roll_back(driver: Driver, raw: object) -> int:
    """Roll back if there may be a need to, and give the status that is left."""
    status = driver.status(raw)
    if status in (IDLE, BROKEN, ACTIVE):
        return status
    driver.roll_back(raw)
    return IDLE


def _connection(result: Any) -> Any:
    if result is None:
        raise TypeError("connect() returned None, not a connection")
    return result

"""What all the services of one run share: the clock, the books, the tasks, and the record of the machine's lateness."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from pgweir.lab.timing import Calibration, Clock, Lags
from pgweir.sim.engine.books import Books


class Bench:
    def __init__(self, books: Books, calibration: Calibration) -> None:
        self.books = books
        self.calibration = calibration
        self.clock = Clock()
        self.errors: dict[str, str] = {}
        self.late_arrivals = Lags()
        self.late_wakeups = Lags()
        """Of PostgreSQL's backends, from pg_sleep."""
        self.served = 0
        self.failed = 0
        self.tasks: set[asyncio.Task[Any]] = set()
        self.crash: BaseException | None = None

    def spawn[T](self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(job)
        self.tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled():
            self.crash = self.crash or task.exception()

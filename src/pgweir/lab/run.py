"""One run in real time: open the pools, apply the load, and follow the last requests to their end."""

import asyncio
import gc
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Final, Literal, NamedTuple

from pgweir.core.policy import microseconds
from pgweir.lab.bench import Bench
from pgweir.lab.deployment import Deployment
from pgweir.lab.load import Users, send_arrivals
from pgweir.lab.requests import Traffic
from pgweir.lab.rig import Rig
from pgweir.lab.timing import Calibration, Lag
from pgweir.lab.watch import ServerWatch, poll_pooler
from pgweir.sim.engine.dice import service_dice
from pgweir.sim.engine.meter import Meter
from pgweir.sim.inputs import route_of
from pgweir.sim.outcome import outcome
from pgweir.sim.recording import Gauge, Recording
from pgweir.sim.result import Result
from pgweir.sim.summary import open_books, row_ends_us
from pgweir.stack import Service, Stack

_SAMPLE_US: Final = 100_000
_STEADY_US: Final = 500_000
"""Warm-up ends when no connection has been opened for this long: more than PgBouncer's pause between two."""
_LONGEST_WARM_UP_US: Final = 120_000_000
_LEAST_PATIENCE_S: Final = 1.5

# These report each refused connect and broken connection, which here are results and not news.
for _library in ("psycopg", "sqlalchemy.pool", "asyncpg", "pgweir"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Status(NamedTuple):
    phase: Literal["opening pools", "load", "last requests"]
    share: float
    served: int
    failed: int
    in_flight: int


type Progress = Callable[[Status], object]


class Measurement(NamedTuple):
    result: Result
    late_arrivals: Lag
    late_wakeups: Lag


class Run:
    def __init__(self, stack: Stack, rig: Rig, calibration: Calibration, seed: int, progress: Progress | None) -> None:
        self._stack, self._rig, self._seed, self._progress = stack, rig, seed, progress
        self._bench = bench = Bench(open_books(stack), calibration)
        self._poolers = {pooler.name: Meter() for pooler in stack.poolers}
        self._servers = {name: ServerWatch(postgres) for name, postgres in rig.servers.items()}
        self._deployments = [
            Deployment(service, Traffic(bench, stack, service), rig, self._poolers)
            for index, service in enumerate(stack.services)
            if service.load.steps or stack.target_of(service)
        ]
        gauges = [Gauge(each.service, "service", each.traffic.meter) for each in self._deployments]
        gauges += [Gauge(pooler, "pooler", self._poolers[pooler.name]) for pooler in stack.poolers]
        self._recording = Recording(stack, seed, bench.books, gauges, errors=bench.errors)

    async def play(self) -> Measurement:
        bench, thresholds = self._bench, gc.get_threshold()
        # psycopg_pool's timed-out waiters, and others' abandoned connects, leave errors that nobody reads.
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)
        try:
            await self._warm_up()
            # A pass of the collector over everything that is loaded would show as a stall.
            gc.freeze()
            gc.set_threshold(10_000, 1_000_000)
            await self._apply_load()
            await self._drain()
            return Measurement(
                outcome(self._with_servers()), bench.late_arrivals.summary(), bench.late_wakeups.summary()
            )
        finally:
            gc.set_threshold(*thresholds)
            gc.unfreeze()
            await self._end()

    async def _warm_up(self) -> None:
        for watch in self._servers.values():
            self._bench.spawn(watch.poll())
        for name, instances in self._rig.poolers.items():
            for instance in instances:
                self._bench.spawn(poll_pooler(instance, self._poolers[name]))
        for deployment in self._deployments:
            deployment.adjust()
        clock, opened, since_us = self._bench.clock, -1, 0
        clock.restart()
        while clock.now_us < min(since_us + _STEADY_US, _LONGEST_WARM_UP_US):
            await asyncio.sleep(_SAMPLE_US / 1e6)
            self._look("opening pools")
            if (peaks := sum(gauge.meter.usage.peak_open for gauge in self._recording.gauges)) > opened:
                opened, since_us = peaks, clock.now_us

    async def _apply_load(self) -> None:
        bench = self._bench
        bench.clock.restart()
        for deployment in self._deployments:
            load, traffic = deployment.service.load, deployment.traffic
            dice = service_dice(self._seed, traffic.index)
            deployment.follow_plan()
            bench.spawn(Users(traffic, load, dice).run() if load.closed else send_arrivals(traffic, load, dice))
        for time_us in _samples(self._recording, Meter()):
            await bench.clock.until(time_us)
            self._look("load")

    def _with_servers(self) -> Recording:
        """The recording, with the servers' side of it played back from their logs."""
        gauges = [Gauge(server, "server", self._servers[server.name].meter) for server in self._stack.servers]
        servers, total = replace(self._recording, gauges=gauges, peaks=[]), Meter()
        for watch in self._servers.values():
            watch.read_log(self._bench.calibration.login)
        for time_us in _samples(servers, total):
            for watch in self._servers.values():
                watch.replay(self._bench.clock.time_of_day(time_us), total)
        return replace(servers, gauges=self._recording.gauges + gauges)

    async def _drain(self) -> None:
        """A request is stuck if nothing has ended for longer than any timer that could end its wait."""
        clock, ended, since_us = self._bench.clock, -1, 0
        while True:
            await asyncio.sleep(_SAMPLE_US / 1e6)
            status = self._look("last requests")
            if status.served + status.failed > ended or any(watch.busy for watch in self._servers.values()):
                ended, since_us = status.served + status.failed, clock.now_us
            waiting = [each.service for each in self._deployments if each.traffic.in_flight]
            if not waiting or clock.now_us - since_us > microseconds(max(map(self._patience, waiting))):
                return

    def _patience(self, service: Service) -> float:
        work, (_, pooler, rules) = service.work, route_of(self._stack, service)
        timers = [service.pool.acquire_timeout.value, work.deadline.value]
        if pooler and rules and self._poolers[pooler.name].waiting:
            timers += [rules.query_wait_timeout.value, pooler.server_login_retry.value]
        attempt = max(filter(math.isfinite, [0, *timers])) + work.other_time.value + work.retry_delay.value
        return _LEAST_PATIENCE_S + (work.retries.value + 1) * attempt

    def _look(self, phase: Literal["opening pools", "load", "last requests"]) -> Status:
        bench = self._bench
        if bench.crash:
            raise bench.crash
        for each in self._deployments:
            each.traffic.meter.open = sum(process.dialer.open for process in each.processes)
        share = 0 if phase == "opening pools" else min(1, bench.clock.now_us / bench.books.end_us)
        status = Status(phase, share, bench.served, bench.failed, sum(d.traffic.in_flight for d in self._deployments))
        if self._progress:
            self._progress(status)
        return status

    async def _end(self) -> None:
        """Sockets first: a query without its connection ends at once, where a cancelled one would tell the server."""
        processes = [process for deployment in self._deployments for process in deployment.processes]
        for process in processes:
            process.dialer.hang_up()
        await asyncio.sleep(0.01)
        for task in self._bench.tasks:
            task.cancel()
        await asyncio.gather(*self._bench.tasks, *(process.exit() for process in processes), return_exceptions=True)


def _samples(recording: Recording, all_servers: Meter) -> Iterator[int]:
    """Each time at which the meters are read. They are read when the caller, having brought them there, comes back."""
    books = recording.books
    rows = set(row_ends_us(books))
    for time_us in sorted({*rows, *books.ends_us, *range(0, books.end_us, _SAMPLE_US)}):
        yield time_us
        if time_us:
            recording.sample(time_us in rows)
        if time_us in (0, *books.ends_us[:-1]):
            recording.start_stage(all_servers)

"""One run: build the stack's parts, warm them up, apply the load, and follow the last requests to their end."""

import gc
import math
from collections.abc import Callable
from functools import partial
from typing import Final

from pgweir.core.policy import microseconds
from pgweir.sim.deployment import Deployment
from pgweir.sim.engine.clock import HORIZON_US
from pgweir.sim.engine.dice import service_dice
from pgweir.sim.engine.load import Arrivals, Source, Users
from pgweir.sim.engine.meter import Meter
from pgweir.sim.engine.pooler import Fleet
from pgweir.sim.engine.postgres import Postgres
from pgweir.sim.engine.request import MAX_IN_FLIGHT, Traffic
from pgweir.sim.engine.route import Route
from pgweir.sim.engine.world import World
from pgweir.sim.inputs import route_of
from pgweir.sim.recording import Gauge, Recording
from pgweir.sim.summary import open_books, row_ends_us
from pgweir.stack import InputError, Stack, Step

type Progress = Callable[[float], object]

_SECOND_US: Final = 1_000_000
_LONGEST_WARM_UP_S: Final = 600
_EVENTS_PER_SLICE: Final = 200_000
"""Compiled code does not see Ctrl-C, so it is left this often."""
_POOL_SAMPLES_PER_ROW: Final = 2000


class Run:
    def __init__(self, stack: Stack, seed: int, max_events: int, progress: Progress | None = None) -> None:
        self.stack = stack
        self.world = world = World(seed)
        self.books = open_books(stack)
        self.recording = Recording(stack, seed, self.books, events=world.events)
        self._total = Meter()
        self._max_events = max_events
        self._progress = progress
        self._start_us = 0
        self._servers = servers = {server.name: Postgres(world, server, self._total) for server in stack.servers}
        fleets = {pooler.name: Fleet(world, pooler) for pooler in stack.poolers}
        for fleet in fleets.values():
            fleet.start()
        self.deployments: list[Deployment] = []
        gauges = self.recording.gauges
        for index, service in enumerate(stack.services):
            if not service.load.steps and stack.target_of(service) is None:
                continue
            server, pooler, rules = route_of(stack, service)
            route = Route(service, server, servers[server.name], fleets[pooler.name] if pooler else None, rules)
            traffic = Traffic(world, self.books, index, service, route, server.cores is not None)
            self.deployments.append(Deployment(traffic, service))
            gauges.append(Gauge(service, "service", self.deployments[-1].meter))
        gauges += [Gauge(pooler, "pooler", fleets[pooler.name].meter) for pooler in stack.poolers]
        gauges += [Gauge(server, "server", servers[server.name].meter) for server in stack.servers]

    def play(self) -> Recording:
        # Nearly everything lives to the end of the run, so the collector's full passes would find nothing.
        thresholds = gc.get_threshold()
        gc.set_threshold(200_000)
        try:
            self._warm_up()
            self._apply_load()
            self._drain()
        except MemoryError:
            cause = (
                f"more than {MAX_IN_FLIGHT:,} requests pile up; lower the load, or shorten the pool's acquire_timeout"
            )
            raise InputError(cause, self.stack.origin.file, key="service.load") from None
        finally:
            gc.set_threshold(*thresholds)
        for deployment in self.deployments:
            self.recording.errors |= deployment.traffic.errors
        return self.recording

    def _warm_up(self) -> None:
        """Pools fill to their minimum, as far as the limits allow."""
        for deployment in self.deployments:
            deployment.update()
        opened = -1
        for _ in range(_LONGEST_WARM_UP_S):
            self._run_to(self.world.now_us + _SECOND_US)
            before, opened = opened, sum(gauge.meter.usage.peak_open for gauge in self.recording.gauges)
            if opened == before:
                break
        self.world.events.clear()
        self._start_us = self.world.now_us

    def _apply_load(self) -> None:
        books = self.books
        changes: dict[int, list[Callable[[], None]]] = {}
        for deployment in self.deployments:
            service, traffic = deployment.service, deployment.traffic
            traffic.start_us = self._start_us
            dice = service_dice(self.recording.seed, traffic.index)
            source = Users(traffic, dice, service.load) if service.load.closed else Arrivals(traffic, dice)
            for step in service.load.steps:
                changes.setdefault(microseconds(step.start), []).append(partial(_begin, deployment, source, step))
            if service.load.steps:
                changes.setdefault(microseconds(service.load.steps[-1].end), []).append(source.end)
            deployment.start_timers()

        pools = sum(len(gauge.meter.pools) for gauge in self.recording.gauges)
        per_row = max(1, min(8, _POOL_SAMPLES_PER_ROW // (pools + 10 * len(self.recording.gauges))))
        rows, stages = set(row_ends_us(books)), {0, *books.ends_us}
        samples = {end - back * books.row_us // per_row for end in rows for back in range(per_row)}
        for time_us in sorted(time_us for time_us in samples | stages if time_us >= 0):
            self._run_to(self._start_us + time_us)
            if time_us:
                self.recording.sample(time_us in rows)
            if time_us in stages and time_us < books.end_us:
                self.recording.start_stage(self._total)
            for change in changes.get(time_us, ()):
                change()

    def _drain(self) -> None:
        """A request is stuck if nothing has ended for longer than any timer that could free it."""
        self.recording.end_stages(self._total)
        patience_us = microseconds(_longest_timer(self.stack))
        step_us, quiet_us, before = _SECOND_US, 0, -1
        while (left := sum(each.traffic.in_flight for each in self.deployments)) and self.world.now_us < HORIZON_US:
            working = left != before or any(server.meter.busy for server in self._servers.values())
            quiet_us, before = 0 if working else quiet_us + step_us, left
            if quiet_us > patience_us:
                break
            step_us = max(_SECOND_US, quiet_us)
            self._run_to(self.world.now_us + step_us)

    def _run_to(self, time_us: int) -> None:
        while True:
            arrived = self.world.run(time_us, _EVENTS_PER_SLICE)
            if self.world.fired > self._max_events:
                cause = f"takes more than the limit of {self._max_events:,} events; shorten it or lower the load"
                raise InputError(cause, self.stack.origin.file, key="service.load")
            if self._progress and self._start_us:
                self._progress(min(1.0, int(self.world.now_us - self._start_us) / int(self.books.end_us)))
            if arrived:
                return


def _begin(deployment: Deployment, source: Source, step: Step) -> None:
    deployment.begin(step)
    deployment.update()
    source.begin(step)


def _longest_timer(stack: Stack) -> float:
    seconds = [0.0]
    for service in stack.services:
        pool, work = service.pool, service.work
        attempt = max(time for time in (0, pool.acquire_timeout.value, work.deadline.value) if math.isfinite(time))
        retried = (work.retries.value + 1) * (attempt + work.retry_delay.value + work.other_time.value)
        seconds += [retried, pool.idle_timeout.value, pool.traits.retry[1]]
    for pooler in stack.poolers:
        waits = [part.given.get("query_wait_timeout") for part in (*pooler.databases, *pooler.users)]
        seconds += [wait.value for wait in (pooler.query_wait_timeout, *waits) if wait]
        seconds += [pooler.server_idle_timeout.value, pooler.server_login_retry.value]
        seconds += [pooler.idle_transaction_timeout.value]
    seconds += [server.idle_in_transaction_session_timeout.value for server in stack.servers]
    return 2 * max(filter(math.isfinite, seconds))

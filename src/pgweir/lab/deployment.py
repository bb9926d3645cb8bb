"""A service's replicas as they come and go. Each is its processes' pools and, if it has one, a sidecar pooler."""

import asyncio
import random
from typing import NamedTuple

from pgweir.core.policy import microseconds
from pgweir.lab.dialer import Dialer
from pgweir.lab.requests import Process, Traffic
from pgweir.lab.rig import Rig
from pgweir.lab.servers import Daemon, PgBouncer
from pgweir.lab.watch import poll_pooler
from pgweir.sim.engine.meter import Meter
from pgweir.sim.replicas import GRACE_US, PROBE_US, ReplicaSet
from pgweir.stack import Pooler, Service


class Replica(NamedTuple):
    processes: list[Process]
    sidecar: asyncio.Task[PgBouncer] | None


class Deployment(ReplicaSet[Replica]):
    def __init__(self, service: Service, traffic: Traffic, rig: Rig, pooler_meters: dict[str, Meter]) -> None:
        super().__init__(service)
        self.traffic = traffic
        self.processes: list[Process] = []
        self._bench = traffic.bench
        self._rig = rig
        self._pooler_meters = pooler_meters
        self._balancer = random.Random(service.name)

    def start(self) -> Replica:
        rig, target = self._rig, self._rig.stack.target_of(self.service)
        assert target
        sidecar = None
        if isinstance(target, Pooler) and target.sidecar.value:
            sidecar = self._bench.spawn(self._start_sidecar(target))

        async def choose() -> Daemon:
            if sidecar:
                return await asyncio.shield(sidecar)
            if isinstance(target, Pooler):
                return self._balancer.choice(rig.poolers[target.name])
            return rig.servers[target.name]

        processes = [
            Process(self.service, Dialer(self.service, self.traffic.driver, choose, self.traffic.meter))
            for _ in range(self.service.processes.value)
        ]
        for process in processes:
            self._bench.spawn(process.pool.open())
        self.processes += processes
        self.traffic.meter.replicas += 1
        return Replica(processes, sidecar)

    def connected(self, replica: Replica) -> bool:
        return all(process.dialer.open for process in replica.processes)

    def retire(self, replica: Replica) -> None:
        self._bench.spawn(self._stop(replica))

    def adjust(self) -> None:
        serving = self.reconcile(self._bench.clock.now_us)
        self.traffic.serving = [process for replica in serving for process in replica.processes]

    def follow_plan(self) -> None:
        """From the start of the load."""
        service, spawn = self.service, self._bench.spawn
        spawn(self._follow_stages())
        spawn(self._probe())
        if service.load.rollout_at:
            spawn(self._roll_out_at(service.load.rollout_at.value))
        if service.replicas.value and (service.autoscaler.target_rate or service.autoscaler.target_concurrency):
            spawn(self._autoscale())

    async def _follow_stages(self) -> None:
        for step in self.service.load.steps:
            await self._bench.clock.until(microseconds(step.start))
            self.begin(step)
            self.adjust()

    async def _probe(self) -> None:
        while True:
            await asyncio.sleep(PROBE_US / 1e6)
            self.adjust()

    async def _roll_out_at(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self.roll_out()
        self.adjust()

    async def _autoscale(self) -> None:
        traffic = self.traffic
        while True:
            before = traffic.arrivals
            await asyncio.sleep(self.service.autoscaler.period.value)
            self.autoscale(traffic.arrivals - before, traffic.in_flight, self._bench.clock.now_us)
            self.adjust()

    async def _start_sidecar(self, pooler: Pooler) -> PgBouncer:
        instance = await asyncio.to_thread(self._rig.start_pooler, pooler)
        self._bench.spawn(poll_pooler(instance, self._pooler_meters[pooler.name]))
        return instance

    async def _stop(self, replica: Replica) -> None:
        clock, meter = self._bench.clock, self.traffic.meter
        kill_us = clock.now_us + GRACE_US
        await asyncio.sleep(self.service.shutdown_time.value)
        while clock.now_us < kill_us and any(process.requests for process in replica.processes):
            await asyncio.sleep(PROBE_US / 1e6)
        meter.replicas -= 1
        for process in replica.processes:
            meter.busy -= len(process.leaked)
            meter.leaked -= len(process.leaked)
            self.processes.remove(process)
            await process.exit()
        if replica.sidecar:
            await asyncio.to_thread((await replica.sidecar).stop)

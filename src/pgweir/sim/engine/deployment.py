"""A service's replicas as they come and go: by stage, by autoscaler and in a rollout."""

import math
from dataclasses import replace
from typing import Final, final

from mypy_extensions import i64

from pgweir.core.policy import microseconds
from pgweir.policies import app_policy
from pgweir.sim.engine.clock import Event
from pgweir.sim.engine.meter import Meter
from pgweir.sim.engine.pooler import Instance
from pgweir.sim.engine.process import Process, Session
from pgweir.sim.engine.request import Traffic
from pgweir.stack import Service

# Kubernetes' defaults.
_GRACE_US: Final = 30_000_000
_TOLERANCE: Final = 0.1

_PROBE_US: Final = 250_000


@final
class Replica:
    def __init__(self, processes: list[Process], sidecar: Instance | None, ready_us: i64) -> None:
        self.processes = processes
        self.sidecar = sidecar
        self.ready_us = ready_us
        self.ready = False


@final
class Deployment(Event):
    """As an event, it moves the replicas towards what is wanted."""

    def __init__(self, traffic: Traffic, service: Service) -> None:
        super().__init__()
        self.traffic = traffic
        self.meter = Meter()
        self._world = traffic.world
        self._service = service
        self._policy = replace(app_policy(service.pool), max_size=service.per_process.value)
        self._wanted = 0
        self._startup_us: i64 = 0
        self._current: list[Replica] = []
        self._outdated: list[Replica] = []
        self._needs: list[tuple[int, int]] = []
        self._arrivals: i64 = 0

    def scale(self, replicas: int, startup_us: i64) -> None:
        self._wanted = replicas
        self._startup_us = startup_us
        self.fire()

    def roll_out(self) -> None:
        self._outdated += self._current
        self._current = []
        self.scale(self._wanted, microseconds(self._service.startup_time.value))

    def autoscale(self) -> None:
        """One pass of the horizontal pod autoscaler, with no `behavior` set."""
        service, now_us = self._service, self._world.now_us
        scaler = service.autoscaler
        needed = 0.0
        if scaler.target_rate:
            needed = float(self.traffic.arrivals - self._arrivals) / scaler.period.value / scaler.target_rate.value
        if scaler.target_concurrency:
            needed = max(needed, float(self.traffic.in_flight) / scaler.target_concurrency.value)
        self._arrivals = self.traffic.arrivals
        need = self._wanted if abs(needed / self._wanted - 1) <= _TOLERANCE else math.ceil(needed)
        since_us = now_us - microseconds(scaler.scale_down_after.value)
        self._needs = [past for past in self._needs if past[0] > since_us and past[1] > need] + [(int(now_us), need)]
        wanted = min(need, max(2 * self._wanted, 4)) if need > self._wanted else min(self._wanted, self._needs[0][1])
        wanted = max(service.replicas.value, min(wanted, service.max_replicas.value))
        self.scale(wanted, microseconds(service.startup_time.value))
        self._world.after(microseconds(scaler.period.value), self.autoscale)

    def fire(self) -> None:
        current, outdated, wanted = self._current, self._outdated, self._wanted
        surge = self._service.surge(wanted)
        while len(current) > wanted:
            self._retire(current.pop())
        ready = sum(self._is_ready(replica) for replica in current + outdated)
        # With no surge, an old replica has to go before its successor can start.
        while outdated and (ready > wanted - (surge == 0) or not outdated[-1].ready):
            ready -= outdated[-1].ready
            self._retire(outdated.pop())
        while len(current) < wanted and len(current) + len(outdated) < wanted + surge:
            current.append(self._start())
        serving = [replica for replica in outdated + current if self._is_ready(replica)]
        self.traffic.serving = [process for replica in serving for process in replica.processes]
        if outdated or len(serving) < wanted:
            self._world.timers.push(self, self._world.now_us + _PROBE_US)

    def _is_ready(self, replica: Replica) -> bool:
        if not replica.ready and self._world.now_us >= replica.ready_us:
            # The first replicas have been running all along; a later one fails to start while it cannot connect.
            must_connect = replica.ready_us > 0 and self._policy.min_size + self._policy.min_idle > 0
            connected = all(process.pool.size > process.pool.opening for process in replica.processes)
            replica.ready = connected or not (must_connect and self._service.pool.traits.must_connect)
        return replica.ready

    def _start(self) -> Replica:
        world, route = self._world, self.traffic.route
        fleet = route.fleet
        sidecar = Instance(fleet) if fleet is not None and not fleet.shared else None
        processes = [
            Process(world, self._policy, route, self.meter, sidecar) for _ in range(self._service.processes.value)
        ]
        for process in processes:
            process.pool.data = process
            process.pool.keep_minimum(True, world.now_us)
            self.meter.pools.append(process.pool)
        self.meter.replicas += 1
        return Replica(processes, sidecar, world.now_us + self._startup_us)

    def _retire(self, replica: Replica) -> None:
        """It gets no more requests, and exits when it has finished those that it has."""
        kill_us = self._world.now_us + _GRACE_US
        self._world.after(microseconds(self._service.shutdown_time.value), lambda: self._stop(replica, kill_us))

    def _stop(self, replica: Replica, kill_us: i64) -> None:
        now_us = self._world.now_us
        if now_us < kill_us and any(process.requests > 0 for process in replica.processes):
            self._world.after(_PROBE_US, lambda: self._stop(replica, kill_us))
            return
        self.meter.replicas -= 1
        for process in replica.processes:
            process.pool.stop(now_us)
            for conn in process.pool.conns:
                if isinstance(conn.data, Session) and conn.data.leaked:
                    self.meter.leaked -= 1
                    process.pool.discard(conn, now_us)
        if replica.sidecar is not None:
            replica.sidecar.stop()

"""A service's simulated replicas."""

from dataclasses import replace
from typing import NamedTuple

from pgweir.core.policy import microseconds
from pgweir.policies import app_policy
from pgweir.sim.engine.clock import Call
from pgweir.sim.engine.meter import Meter
from pgweir.sim.engine.pooler import Instance
from pgweir.sim.engine.process import Process
from pgweir.sim.engine.request import Traffic
from pgweir.sim.replicas import GRACE_US, PROBE_US, ReplicaSet
from pgweir.stack import Service


class Replica(NamedTuple):
    processes: list[Process]
    sidecar: Instance | None


class Deployment(ReplicaSet[Replica]):
    def __init__(self, traffic: Traffic, service: Service) -> None:
        super().__init__(service)
        self.traffic = traffic
        self.meter = Meter()
        self._world = traffic.world
        self._policy = replace(app_policy(service.pool), max_size=service.per_process.value)
        self._probe = Call(self.update)

    def start_timers(self) -> None:
        """The load begins now."""
        service = self.service
        if service.load.rollout_at:
            self._world.after(microseconds(service.load.rollout_at.value), self._roll_out)
        if service.replicas.value and service.autoscaler.enabled:
            self._plan_autoscaling()

    def update(self) -> None:
        serving = self.reconcile(self._world.now_us)
        self.traffic.serving = [process for replica in serving for process in replica.processes]
        if not self.settled:
            self._world.timers.push(self._probe, self._world.now_us + PROBE_US)

    def start(self) -> Replica:
        fleet = self.traffic.route.fleet
        sidecar = Instance(fleet) if fleet and not fleet.shared else None
        processes = [
            Process(self._world, self._policy, self.traffic.route, self.meter, sidecar).start()
            for _ in range(self.service.processes.value)
        ]
        self.meter.replicas += 1
        return Replica(processes, sidecar)

    def connected(self, replica: Replica) -> bool:
        return all(process.pool.size > process.pool.opening for process in replica.processes)

    def retire(self, replica: Replica) -> None:
        kill_us = self._world.now_us + GRACE_US
        self._world.after(microseconds(self.service.shutdown_time.value), lambda: self._stop(replica, kill_us))

    def _stop(self, replica: Replica, kill_us: int) -> None:
        if self._world.now_us < kill_us and any(process.requests for process in replica.processes):
            self._world.after(PROBE_US, lambda: self._stop(replica, kill_us))
            return
        self.meter.replicas -= 1
        for process in replica.processes:
            process.stop()
        if replica.sidecar:
            replica.sidecar.stop()

    def _roll_out(self) -> None:
        self.roll_out()
        self.update()

    def _plan_autoscaling(self) -> None:
        arrivals = self.traffic.arrivals

        def decide() -> None:
            self.autoscale(self.traffic.arrivals - arrivals, self.traffic.in_flight, self._world.now_us)
            self.update()
            self._plan_autoscaling()

        self._world.after(microseconds(self.service.autoscaler.period.value), decide)

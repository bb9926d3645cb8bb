"""When a service's replicas start, serve and go, as Kubernetes decides it. It has no clock, so the lab runs it too."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Final

from pgweir.core.policy import microseconds
from pgweir.stack import Service, Step

PROBE_US: Final = 250_000
GRACE_US: Final = 30_000_000
"""How long a replica that is told to stop may go on with the requests that it has."""
_TOLERANCE: Final = 0.1


@dataclass(slots=True)
class _Member[R]:
    replica: R
    ready_us: int
    must_connect: bool
    ready: bool = False


class ReplicaSet[R](ABC):
    """Say what is wanted, then call `reconcile`: at once, and every `PROBE_US` until it is `settled`."""

    def __init__(self, service: Service) -> None:
        self.service = service
        first = service.load.steps[0].replicas if service.load.steps else None
        self._wanted = first or service.replicas.value
        self._startup_us = 0
        self._running = False
        self._current: list[_Member[R]] = []
        self._outdated: list[_Member[R]] = []
        self._needs: list[tuple[int, int]] = []

    @abstractmethod
    def start(self) -> R:
        """A new replica, which opens its pools."""

    @abstractmethod
    def connected(self, replica: R) -> bool:
        """Whether each of its pools has a connection."""

    @abstractmethod
    def retire(self, replica: R) -> None:
        """It gets no more requests. It exits after `shutdown_time`, once it has none or its grace is over."""

    @property
    def settled(self) -> bool:
        return not self._outdated and all(member.ready for member in self._current)

    def begin(self, step: Step) -> None:
        """A stage's replicas are there when it starts, unless the scenario says how long they take."""
        if step.replicas:
            self._want(step.replicas, at_once="startup_time" not in self.service.given)

    def roll_out(self) -> None:
        self._outdated += self._current
        self._current = []
        self._want(self._wanted)

    def autoscale(self, arrivals: int, in_flight: int, now_us: int) -> None:
        """One pass of the horizontal pod autoscaler with no `behavior` set. `arrivals` are those since the last."""
        service, scaler = self.service, self.service.autoscaler
        needed = max(
            arrivals / scaler.period.value / scaler.target_rate.value if scaler.target_rate else 0,
            in_flight / scaler.target_concurrency.value if scaler.target_concurrency else 0,
        )
        need = self._wanted if abs(needed / self._wanted - 1) <= _TOLERANCE else math.ceil(needed)
        since_us = now_us - microseconds(scaler.scale_down_after.value)
        self._needs = [*(past for past in self._needs if past[0] > since_us and past[1] > need), (now_us, need)]
        wanted = min(need, max(2 * self._wanted, 4)) if need > self._wanted else min(self._wanted, self._needs[0][1])
        self._want(max(service.replicas.value, min(wanted, service.max_replicas.value)))

    def reconcile(self, now_us: int) -> list[R]:
        """Start and retire replicas, and return those that serve."""
        service, current, outdated, wanted = self.service, self._current, self._outdated, self._wanted
        surge = service.surge(wanted)
        while len(current) > wanted:
            self.retire(current.pop().replica)
        ready = sum(self._is_ready(member, now_us) for member in current + outdated)
        # With no surge, an old replica has to go before its successor can start.
        while outdated and (ready > wanted - (surge == 0) or not outdated[-1].ready):
            ready -= outdated[-1].ready
            self.retire(outdated.pop().replica)
        # The first replicas have been running all along; a later one may fail to start while it cannot connect.
        must_connect = self._running and service.pool.traits.must_connect and service.pool.min_size.value > 0
        while len(current) < wanted and len(current) + len(outdated) < wanted + surge:
            current.append(_Member(self.start(), now_us + self._startup_us, must_connect))
        self._running = True
        return [member.replica for member in outdated + current if self._is_ready(member, now_us)]

    def _want(self, replicas: int, at_once: bool = False) -> None:
        self._wanted = replicas
        self._startup_us = 0 if at_once else microseconds(self.service.startup_time.value)

    def _is_ready(self, member: _Member[R], now_us: int) -> bool:
        if not member.ready and now_us >= member.ready_us:
            member.ready = not member.must_connect or self.connected(member.replica)
        return member.ready

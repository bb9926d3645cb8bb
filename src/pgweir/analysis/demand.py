"""What the stated load asks of each pool: likely demand, as opposed to a ceiling."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Final

from msgspec import Struct, structs

from pgweir.analysis.clients import Client
from pgweir.analysis.pools import Limit, Pool
from pgweir.analysis.queueing import Queue, little, size_for
from pgweir.analysis.records import Phase
from pgweir.analysis.words import cited, duration, number, plural
from pgweir.stack import NEVER, Origin, Service, Value, Work

WAITING_GOAL: Final = "99% of callers wait no longer than a connection is held"


class Station(Struct, frozen=True, kw_only=True, dict=True):
    """A place where callers queue for connections: `copies` pools alike, which share the peak load evenly."""

    node: str
    label: str
    setting: str
    size: Value[int]
    origin: Origin
    copies: int
    queue: Queue
    """Of one copy."""
    clients: Sequence[Client]
    limit: Limit | None = None
    """None for an application's own pool."""

    @property
    def rate(self) -> float:
        return self.queue.rate * self.copies

    @property
    def demand(self) -> float:
        return self.queue.load * self.copies

    @property
    def capacity(self) -> float:
        """Per second, over all copies."""
        return self.queue.servers * self.copies / self.queue.hold

    @property
    def utilisation(self) -> float:
        return self.queue.load / self.queue.servers

    @property
    def size_workings(self) -> str:
        size = cited(f"{self.setting} {number(self.queue.servers)}", self.size)
        return f"{size} carries {number(self.capacity)}/s" + (" in all" if self.copies > 1 else "")

    @property
    def closed(self) -> bool:
        """Whether its callers wait for their answers, so that overload slows them down and builds no backlog."""
        return all(client.service.load.closed for client in self.clients)

    @property
    def runs_away(self) -> bool:
        """Whether the callers who do not slow down are by themselves more than it can carry."""
        if self.queue.stable or not any(client.service.load.closed for client in self.clients):
            return not self.queue.stable
        return open_load(self.clients) >= self.queue.servers * self.copies

    @cached_property
    def wait_p99(self) -> float:
        return self.queue.wait_quantile(0.99)

    @cached_property
    def enough(self) -> int:
        """The size of each copy that meets `WAITING_GOAL`."""
        return size_for(self.queue.rate, self.queue.hold, self.queue.hold, variability=self.queue.variability)

    def resized(self, size: int) -> Station:
        return structs.replace(self, queue=structs.replace(self.queue, servers=size))

    @property
    def workings(self) -> str:
        """Little's law."""
        queue = self.queue
        shared = f" / {plural(self.copies, 'instance' if self.limit else 'pool')}" if self.copies > 1 else ""
        each = " in each" if shared else ""
        return f"{number(self.rate)}/s{shared} x {duration(queue.hold)} = {number(queue.load)} busy{each} on average"


def loaded(service: Service) -> bool:
    return service.work.query_time.known and service.peak_rate > 0


def mostly_idle(work: Work) -> bool:
    """Whether a request holds its connection through other work for longer than it uses it."""
    return work.query_time.known and work.hold.value == "request" and work.other_time.value > work.held_time / 2


def variability(work: Work) -> float:
    """The variance of `query_time` over the square of its mean."""
    if work.query_p99:
        return math.expm1(work.log_sigma**2)
    return 0.0 if work.distribution.value == "constant" else 1.0


def stages(service: Service) -> list[tuple[float, int]]:
    """The rate and the replicas of each stage."""
    replicas, found = service.replicas.value, []
    for step in service.load.steps:
        replicas = step.replicas or replicas
        found.append((service.rate_in(step), replicas))
    return found


def hardest_stage(service: Service, least: int) -> tuple[float, int]:
    """The rate and the replicas of the stage that presses each hardest, if there are never fewer than `least`."""
    raised = ((rate, max(1, least, replicas)) for rate, replicas in stages(service))
    return max(raised, key=lambda stage: stage[0] / stage[1])


def application_station(client: Client, least: int = 1) -> Station | None:
    """A service's own pools, at the stage that presses them hardest, with at least so many replicas."""
    service, work = client.service, client.service.work
    if not loaded(service):
        return None
    rate, replicas = hardest_stage(service, least)
    pools, size = replicas * service.processes.value, service.in_use
    # A pool that is asked once per transaction sees shorter holds than one that is asked once per request.
    asks = 1 if work.hold.value == "request" else work.transactions.value
    hold = work.held_time / asks
    spread = variability(work) * work.transactions.value / asks * (work.query_time.value / hold) ** 2
    return Station(
        node=service.name,
        label=service.name,
        setting="threads" if client.threads or size is service.threads else client.setting,
        size=size,
        origin=client.origin,
        copies=pools,
        queue=Queue(size.value, rate * asks / pools, hold, spread),
        clients=(client,),
    )


def pooler_station(limit: Limit, phase: Phase = "steady") -> Station | None:
    """The pools under a limit, without their reserve. Sessions that stay open never queue for long: they starve."""
    holds = {
        client.name: server_time(client, pool)
        for pool in limit.pools
        for client in pool.clients
        if loaded(client.service) and not (pool.session and client.keeps_connections)
    }
    clients = [client for pool in limit.pools for client in pool.clients if client.name in holds]
    rates = peak_rates(clients, lambda client: holds[client.name])
    if not (rates and limit.value.value and limit.value.known):
        return None
    asks = {client.name: rate * _transactions(client.service.work) for client, rate in rates}
    rate, load = sum(asks.values()), sum(little(rate, holds[client.name]) for client, rate in rates)
    mean_square = sum(
        asks[client.name] * (holds[client.name] / _transactions(work)) ** 2 * (1 + variability(work))
        for client, _ in rates
        for work in (client.service.work,)
    )
    # Sidecars are as many as the replicas that a stage asks for.
    copies, staged = limit.fleet.copies, limit.fleet.pooler.sidecar.value
    instances = max(1, copies.count[phase], *(hardest_stage(client.service, 1)[1] for client in clients if staged))
    return Station(
        node=limit.fleet.pooler.name,
        label=limit.label,
        setting=limit.setting,
        size=limit.value,
        origin=limit.origin,
        copies=instances,
        queue=Queue(limit.value.value, rate / instances, load / rate, max(0.0, mean_square * rate / load**2 - 1)),
        clients=clients,
        limit=limit,
    )


def server_time(client: Client, pool: Pool | None) -> float:
    """How long a request keeps a server connection busy."""
    work = client.service.work
    return work.held_time if pool is None or pool.session else work.server_time


def _transactions(work: Work) -> int:
    return 1 if work.in_transaction.value else work.transactions.value


def peak_rates(clients: Iterable[Client], weight: Callable[[Client], float]) -> list[tuple[Client, float]]:
    """Each client's rate at the moment when their weighted sum is highest: services need not peak together."""
    busy = [client for client in clients if loaded(client.service)]
    changes: dict[float, float] = defaultdict(float)
    for client in busy:
        for step in client.service.load.steps:
            load = client.service.rate_in(step) * weight(client)
            changes[step.start] += load
            changes[step.end] -= load
    level = highest = moment = 0.0
    for time in sorted(changes):
        level += changes[time]
        if level > highest:
            highest, moment = level, time
    return [
        (client, rate)
        for client in busy
        for step in client.service.load.steps
        if step.start <= moment < step.end and (rate := client.service.rate_in(step))
    ]


def peak_load(clients: Iterable[Client], time: Callable[[Client], float]) -> float | None:
    """Little's law at that moment, where each request takes `time`; None if there is no load."""
    rates = peak_rates(clients, time)
    return sum(little(rate, time(client)) for client, rate in rates) if rates else None


def open_load(clients: Iterable[Client]) -> float:
    """The servers that are kept busy by callers who do not wait for their answers, and so do not slow down."""
    arriving = (client for client in clients if not client.service.load.closed)
    return peak_load(arriving, lambda client: client.service.work.server_time) or 0.0


def longest_wait(pool: Pool) -> float:
    """How long a client waits at the pooler when every connection that can reach it is asking; `NEVER` if unknown.

    The application pools bound that queue, so under overload the backlog forms in them and not at the pooler.
    """
    works = [client.service.work for client in pool.clients]
    if pool.session or not pool.clients_known or not all(work.query_time.known for work in works):
        return NEVER
    if any(work.leak.value and work.in_transaction.value for work in works):
        return NEVER
    servers = min(pool.rules.pool_size.value, pool.limit.most) * pool.fleet.serving("rollout")
    slowest = max(work.server_time / _transactions(work) for work in works)
    return max(0, pool.arriving.rollout - servers) / servers * slowest if servers else NEVER

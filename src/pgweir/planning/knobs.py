"""The sizes that the planner may move, each with the range that queueing formulas give it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pgweir.analysis.clients import Client
from pgweir.analysis.demand import hardest_stage, open_load, peak_load, peak_rates, variability
from pgweir.analysis.queueing import Queue, size_for
from pgweir.analysis.words import duration, number, plural
from pgweir.planning.draft import Address, holder
from pgweir.stack import UNLIMITED, Goal, Pooler, PoolRules, Service, Stack


@dataclass(frozen=True, eq=False)
class Knob:
    part: Service | Pooler
    address: Address
    services: frozenset[str]
    """Those whose goal depends on it."""
    least: int
    """Any smaller, and the queue grows without end."""
    guess: int
    ample: int
    """Almost nobody waits, even if connections are held twice as long."""
    demand: str


def sizable(service: Service) -> bool:
    """Without a pool, a process has as many connections as requests."""
    pool = service.pool
    return bool(service.load.steps) and (pool.kind.value not in ("none", "django") or pool.max_size.value < UNLIMITED)


def application_knobs(stack: Stack, goal: Goal) -> Iterator[Knob]:
    for service in filter(sizable, stack.services):
        rate, replicas = hardest_stage(service, service.max_replicas.value if service.autoscaler.enabled else 1)
        pools, work = replicas * service.processes.value, service.work
        queue = Queue(1, rate / pools, work.held_time, variability(work))
        demand = f"{number(rate)}/s / {plural(pools, 'pool')} x {duration(work.held_time)}"
        yield _knob(service, ("pool", "max_size"), [service], queue, goal, demand)


def pools_of(stack: Stack, pooler: Pooler) -> list[tuple[PoolRules, list[Service]]]:
    pools: dict[tuple[str, str], tuple[PoolRules, list[Service]]] = {}
    for service in stack.clients_of(pooler):
        if rules := pooler.rules_of(service):
            pools.setdefault((rules.database, rules.user), (rules, []))[1].append(service)
    return list(pools.values())


def size_addresses(stack: Stack, pooler: Pooler) -> dict[Address, list[tuple[PoolRules, list[Service]]]]:
    """Each setting that sizes some of a pooler's pools. A pool gets one of its own where PgBouncer allows it."""
    pools = pools_of(stack, pooler)
    databases, users = Counter(rules.database for rules, _ in pools), Counter(rules.user for rules, _ in pools)
    addresses = defaultdict(list)
    for rules, services in pools:
        by_user, by_database = ("users", rules.user, "pool_size"), ("databases", rules.database, "pool_size")
        address: Address = ("default_pool_size",)
        if "pool_size" in holder(pooler, by_user).given:
            address = by_user
        elif rules.entry.pool_size:
            address = ("databases", rules.entry.name, "pool_size")
        elif len(pools) > 1 and databases[rules.database] == 1:
            address = by_database
        elif len(pools) > 1 and users[rules.user] == 1 and pooler.release >= (1, 23):
            address = by_user
        addresses[address].append((rules, services))
    return addresses


def pooler_knobs(stack: Stack, goal: Goal) -> Iterator[Knob]:
    """Pools that share servers between their clients. In session mode there is nothing to choose."""
    for pooler in stack.poolers:
        for address, pools in size_addresses(stack, pooler).items():
            loaded = [[each for each in services if each.peak_rate] for _, services in pools]
            if any(loaded) and all(rules.pool_mode.value != "session" for rules, _ in pools):
                queue, demand = max((_pool_demand(pooler, each) for each in loaded if each), key=lambda q: q[0].load)
                # Nothing says that a pool whose load is not given could do with less than it has.
                kept = max(0 if some else rules.pool_size.value for (rules, _), some in zip(pools, loaded, strict=True))
                yield _knob(pooler, address, [each for pool in loaded for each in pool], queue, goal, demand, kept)


def _pool_demand(pooler: Pooler, services: Sequence[Service]) -> tuple[Queue, str]:
    instances = max(1, (services[0] if pooler.sidecar.value else pooler).replicas.value)
    peak = peak_rates(map(Client.of, services), lambda client: client.service.work.server_time)
    rate = sum(rate for _, rate in peak)
    hold = sum(rate * client.service.work.server_time for client, rate in peak) / rate
    shared = f" / {plural(instances, 'instance')}" if instances > 1 else ""
    queue = Queue(1, rate / instances, hold, max(variability(service.work) for service in services))
    return queue, f"{number(rate)}/s{shared} x {duration(hold)}"


def _knob(
    part: Service | Pooler,
    address: Address,
    services: list[Service],
    queue: Queue,
    goal: Goal,
    demand: str,
    kept: int = 0,
) -> Knob:
    # Users who wait for their answers slow down, so they have no size below which the queue runs away.
    clients = [Client.of(service) for service in services]
    whole = peak_load(clients, lambda client: client.service.work.server_time)
    least = math.floor(round(queue.load * (open_load(clients) / whole if whole else 0), 9)) + 1
    work = max(service.work.request_time for service in services)
    wait = max(goal.p99.value - work, 0) / 2 if goal.p99 else work
    ample = size_for(queue.rate, 2 * queue.hold, 0, share=0.999) + 1
    guess = min(ample, size_for(queue.rate, queue.hold, wait, variability=queue.variability))
    names = frozenset(service.name for service in services)
    return Knob(
        part,
        address,
        names,
        max(kept, least),
        max(kept, guess),
        max(kept, ample),
        f"{demand} = {number(queue.load)} busy on average",
    )

"""What a stack needs in order to be simulated, and what the simulation has to assume about it."""

from typing import Final, NoReturn

from pgweir.analysis.clients import Client
from pgweir.stack import (
    UNLIMITED,
    Basis,
    Component,
    InputError,
    Pooler,
    PoolRules,
    Server,
    Service,
    Stack,
    duration_text,
    errors,
)

MAX_REQUESTS: Final = 500_000_000
MAX_SECONDS: Final = 7 * 86400
MAX_PROCESSES: Final = 200_000
MAX_CONNECTIONS: Final = 2_000_000
MAX_TALLIES: Final = 10_000


def route_of(stack: Stack, service: Service) -> tuple[Server, Pooler | None, PoolRules | None]:
    target = stack.target_of(service)
    if target is None:
        _refuse(stack, service, service, "via", "is not known; name the pooler or server that it connects to")
    if isinstance(target, Server):
        return target, None, None
    rules = target.rules_of(service)
    if rules is None:
        refusal = errors.NO_SUCH_DATABASE.format(name=service.database.value)
        _refuse(stack, service, service, "database", f'{target.name} has no such entry, and answers "{refusal}"')
    server = stack.server_of(target, rules.entry)
    if server is None or not (target.replicas.value or target.sidecar.value):
        _refuse(stack, service, service, "via", f"{target.name} needs a server, and at least one replica")
    return server, target, rules


def expected_requests(service: Service) -> float:
    return sum(service.rate_in(step) * (step.end - step.start) for step in service.load.steps)


def require_runnable(stack: Stack) -> None:
    """Refuse, by key, a stack that lacks a load or is too large."""
    if not any(service.load.steps for service in stack.services):
        raise InputError(
            "there is no load to simulate; give a service a [service.load] with rate or users,"
            " and a [service.work] with query_time",
            stack.origin.file,
            key="service.load",
        )
    transactions = processes = connections = 0.0
    ends: set[float] = set()
    for service in stack.services:
        load, work = service.load, service.work
        if load.steps and not work.query_time.known:
            _refuse(stack, service, work, "work.query_time", "is required to simulate a load")
        if load.steps and load.steps[-1].end > MAX_SECONDS:
            _refuse(stack, service, load, "load.duration", f"is above the limit of {MAX_SECONDS // 86400} days")
        pools = Client.of(service).pools("rollout")
        transactions += expected_requests(service) * work.transactions.value
        processes += pools
        connections += pools * min(service.pool.min_size.value, service.per_process.value)
        ends.update(step.end for step in load.steps)
        for part, key, count, limit, what in (
            (load, "load.users" if load.closed else "load.rate", transactions, MAX_REQUESTS, "transactions"),
            (service, "replicas", processes, MAX_PROCESSES, "processes"),
            (service.pool, "pool.min_size", connections, MAX_CONNECTIONS, "open connections"),
            (load, "load.stages", len(ends) * len(stack.services), MAX_TALLIES, "stages times services"),
        ):
            if count > limit:
                _refuse(stack, service, part, key, f"makes {count:,.0f} {what}, above the limit of {limit:,}")


def _refuse(stack: Stack, service: Service, part: Component, key: str, cause: str) -> NoReturn:
    given = part.given.get(key.rpartition(".")[2])
    at = next((origin for origin in (given and given.origin, part.origin) if origin and origin.file), service.origin)
    raise InputError(cause, at.file, at.line, f"service[{stack.services.index(service)}].{key}")


def assumptions(stack: Stack) -> list[str]:
    """The values that shape the result, and that nobody gave."""
    notes = []
    for server in stack.servers:
        if not server.max_connections.known:
            notes.append(f"{server.name}: max_connections is not known; taken as {server.max_connections.value}")
        if server.connect_time.origin.basis is Basis.ASSUMED:
            notes.append(f"{server.name}: a login takes {duration_text(server.connect_time.value)} (connect_time)")
    for pooler in stack.poolers:
        pairs = {(service.database.value, service.user.value) for service in stack.clients_of(pooler)}
        if pooler.pairs and pooler.pairs.value > len(pairs):
            notes.append(f"{pooler.name}: {pooler.pairs.value - len(pairs)} of its pairs have no service, so no load")
    for service in stack.services:
        for name, value in (("replicas", service.replicas), ("processes", service.processes)):
            if not value.known:
                notes.append(f"{service.name}: {name} is not known; taken as {value.value}")
        if not (size := service.per_process).known:
            taken = "a connection per request" if size.value >= UNLIMITED else size.value
            notes.append(f"{service.name}: {size.origin.note}; taken as {taken}")
        if service.load.steps and service.in_use.value < size.value:
            notes.append(f"{service.name}: a process uses all {size.value} connections, though it has fewer threads")
        if service.load.rollout_at or service.autoscaler.enabled:
            for name, time in (("startup_time", service.startup_time), ("shutdown_time", service.shutdown_time)):
                if time.origin.basis is Basis.ASSUMED:
                    notes.append(f"{service.name}: {name} is {duration_text(time.value)}")
    return notes

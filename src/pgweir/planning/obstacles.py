"""What keeps a stack from its goal whatever its settings are."""

from collections.abc import Iterator

from pgweir.analysis import Budget
from pgweir.analysis.clients import Client
from pgweir.analysis.demand import application_station, open_load, peak_load
from pgweir.analysis.survey import Survey
from pgweir.analysis.words import duration, listed, number, percent, plural
from pgweir.planning.records import Obstacle
from pgweir.sim import Result
from pgweir.stack import Goal, Stack
from pgweir.stack.server import MOST_SLOTS


def in_the_code(stack: Stack) -> Iterator[Obstacle]:
    for service in (service for service in stack.services if service.peak_rate):
        work = service.work
        if work.leak.value:
            lost = service.peak_rate * work.leak.value
            yield Obstacle(
                f"{service.name} leaks a connection in {percent(work.leak.value)} of its requests, one every"
                f" {duration(1 / lost)} at this load. That empties a pool of any size.",
                "Find the leak (leak-detection-threshold in HikariCP, pgweir.watch in Python), fix it, set"
                " work.leak = 0, and plan again.",
            )
        if work.nested.value:
            yield Obstacle(
                f"Requests in {service.name} wait for a second connection while they hold one, so a pool deadlocks as"
                " soon as it has as many callers as connections.",
                "Run the inner query on the connection that the request already has, set work.nested = false, and"
                " plan again.",
            )


def in_the_load(stack: Stack) -> Iterator[Obstacle]:
    """Users who wait for their answers slow down, so only an open load can ask for more than there is."""
    survey = Survey(stack)
    for client in survey.clients.values():
        station = application_station(client, client.copies.count.scaled if client.service.autoscaler.enabled else 1)
        if station and station.setting == "threads" and station.runs_away:
            yield _too_few_threads(client.name, station.size.value)
    for server in stack.servers:
        clients = [client for client in survey.reaching(server) if not client.service.load.closed]
        if (busy := open_load(clients)) > MOST_SLOTS:
            yield Obstacle(
                f"The load keeps {busy:,.0f} connections of {server.name} busy, and no PostgreSQL admits more than"
                f" {MOST_SLOTS:,}.",
                "Hold connections for less time, or spread the load over several servers.",
            )
        needed = peak_load(clients, lambda client: client.cpu_time) or 0
        if server.cores and needed >= server.cores.value:
            yield Obstacle(
                f"The load needs {number(needed)} cores of {server.name}, which has {server.cores.value}. More"
                " connections would only make each query slower.",
                f"Make the queries cheaper, or give it at least {plural(int(needed) + 1, 'core')}.",
            )


def _too_few_threads(name: str, threads: int) -> Obstacle:
    return Obstacle(
        f"Requests queue for the {plural(threads, 'thread')} in each process of {name}, however large its pool is.",
        "Run more threads or replicas, or hold connections for less time.",
    )


def with_ample_pools(stack: Stack, result: Result, names: set[str], goal: Goal) -> Iterator[Obstacle]:
    """`result` is of a run in which next to nobody waited for a connection."""
    for service in (service for service in stack.services if service.name in names):
        name, summary = service.name, result.services[service.name]
        if (threads := Client.of(service).threads) and result.binds == name:
            yield _too_few_threads(name, threads.value)
        elif goal.p99 and summary.p99_ms and summary.p99_ms > goal.p99.value * 1000:
            floor = duration(summary.p99_ms / 1000)
            yield Obstacle(
                f"Even with no wait for a connection, the p99 of {name} is {floor}: its own work is slower than the"
                f" goal of {duration(goal.p99.value)}.",
                f"Make its queries faster, or set a goal above {floor}.",
            )
        else:
            cause = next(iter(summary.failures))
            yield Obstacle(
                f"Even with no wait for a connection, {percent(summary.failure_share)} of the requests of {name} fail,"
                f" most with {cause}: {result.errors[cause]}.",
                "Raise that limit, or make the work fit within it.",
            )


def too_few_slots(stack: Stack, budget: Budget) -> Obstacle:
    server = next(server for server in stack.servers if server.name == budget.name)
    needed = budget.claim.rollout
    terms = "; ".join(f"{term.label} {term.connections:,}" for term in budget.terms.rollout[:4])
    unloaded = [client.name for client in Survey(stack).reaching(server) if not client.service.load.steps]
    kept = f" With no load given, the pools of {listed(unloaded)} were left as they are: give one." if unloaded else ""
    return Obstacle(
        f"The smallest pools that meet the goal claim {needed:,} connections of {server.name} ({terms}), and it admits"
        f" {budget.usable:,}.",
        f"Raise max_connections to {needed + server.max_connections.value - server.usable:,}, or hold connections for"
        f" less time.{kept}",
    )

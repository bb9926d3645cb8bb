"""Rules that set the stated load against the pools that must carry it."""

import math
from collections.abc import Iterator

from pgweir.analysis.demand import WAITING_GOAL, Station, application_station, longest_wait, mostly_idle, pooler_station
from pgweir.analysis.rules.registry import flag, rule
from pgweir.analysis.survey import Survey
from pgweir.analysis.words import at_least, duration, number, percent, plural
from pgweir.stack import NEVER, Finding, Severity


@rule("pool-below-demand", Severity.ERROR, "sizing")
def pool_below_demand(survey: Survey) -> Iterator[Finding]:
    """The load keeps more connections busy than a pool has.

    By Little's law, a pool needs arrivals per second times the time for which each holds a connection. At or above
    its size, the queue grows until callers time out. It is a warning where callers wait for their answers (they slow
    down instead), and where an autoscaler or PgBouncer's reserve makes up the difference.

    Fix: shorten the time for which a connection is held, or raise the pool to the size that the finding gives, if the
    server has the slots. `pgweir plan` finds sizes that fit together.

    Ignore it if the peak is brief, and callers can wait it out.
    """
    for station in survey.stations:
        # Users who wait for their answers can keep a pool exactly full without ever queueing.
        if station.queue.stable or (station.closed and math.isclose(station.utilisation, 1)):
            continue
        relief = _relief(station)
        has = at_least(station.size.known) + number(station.size.value * station.copies)
        outcome = "the queue grows until callers time out" if station.runs_away else "callers slow down"
        yield flag(
            station.node,
            f"the load needs {plural(station.demand, 'connection')} from {station.label}, which has {has}:"
            f" {relief or outcome}",
            station.origin,
            workings=(("demand", station.workings), ("limit", station.size_workings)),
            help=_remedy(survey, station),
            sure=station.size.known and station.runs_away and not relief,
        )


def _relief(station: Station) -> str:
    """What makes up the shortfall, if anything does."""
    first = station.clients[0]
    scaled = (
        pooler_station(station.limit, "scaled")
        if station.limit
        else application_station(first, first.service.max_replicas.value)
    )
    if scaled and scaled.queue.stable:
        return "it copes only once it has scaled out"
    if not station.limit:
        return ""
    pool = station.limit.pools[0]
    opens = pool.pooler.reserve_pool_timeout.value < min(longest_wait(pool), pool.rules.query_wait_timeout.value)
    return "it copes only by opening its reserve" if opens and station.queue.load < station.limit.most else ""


def _remedy(survey: Survey, station: Station) -> str:
    """A larger pool, unless the fault is of a kind that a larger pool only hides."""
    works = [client.service.work for client in station.clients]
    if any(work.leak.value for work in works):
        return "fix the leak first: a larger pool only delays it"
    if any(work.nested.value for work in works):
        return "first stop taking a second connection while holding one"
    if any(mostly_idle(work) and (work.in_transaction.value or not station.limit) for work in works):
        return "give the connection back before the rest of the request"
    server = survey.routes[station.clients[0].name].server
    if server and server.cores and survey.cores_needed[server.name] >= server.cores.value:
        return "make the queries cheaper, or add cores: the server is saturated, so a larger pool adds nothing"
    if station.setting == "threads":
        return f"run more replicas, or {number(station.enough)} threads in each process with a pool to match"
    advice = f"raise {station.setting} to {number(station.enough)}, at which {WAITING_GOAL}"
    if not server or not survey.budgets[server.name].limit_known:
        return f"{advice}, if the server has the slots"
    budget = survey.budgets[server.name]
    claim = budget.claim.rollout + survey.worth[station.node, station.origin] * (station.enough - station.size.value)
    if claim <= max(budget.usable, budget.claim.rollout):
        return advice
    return f"{advice}; but the claim could then reach {number(claim)} of {number(budget.usable)}: see `pgweir plan`"


@rule("pool-near-demand", Severity.WARNING, "sizing")
def pool_near_demand(survey: Survey) -> Iterator[Finding]:
    """A pool carries the average load, but its queue is too long.

    Arrivals bunch, so a pool that is nearly full on average is often quite full. By Erlang's C formula, more than 1%
    of callers wait longer than their timeout, their deadline or the goal's `p99`.

    Fix: raise the pool to the size that the finding gives, or shorten the time for which a connection is held.

    Ignore it if arrivals are more even than chance, as when a queue feeds the service.
    """
    goal = survey.stack.goal.p99
    for station in survey.stations:
        if not station.queue.stable or station.closed or not station.size.known:
            continue
        limits = {"the goal's p99": goal.value if goal else NEVER}
        limits["the deadline"] = min(client.service.work.deadline.value for client in station.clients)
        if station.limit:
            limits["query_wait_timeout"] = min(pool.rules.query_wait_timeout.value for pool in station.limit.pools)
        else:
            pool = station.clients[0].service.pool
            limits[pool.spelling("acquire_timeout")] = pool.acquire_timeout.value
        name = min(limits, key=limits.__getitem__)
        if station.wait_p99 > limits[name]:
            yield flag(
                station.node,
                f"{station.label} is {percent(station.utilisation)} busy, so 1% of callers wait"
                f" {duration(station.wait_p99)} or more, against {name} of {duration(limits[name])}",
                station.origin,
                workings=(("demand", station.workings),),
                help=_remedy(survey, station),
            )


@rule("server-saturated", Severity.ERROR, "sizing")
def server_saturated(survey: Survey) -> Iterator[Finding]:
    """The load needs more processor time than the server has.

    Beyond that point queries slow down as more of them run, so pools fill and look too small. More connections only
    move the queue into the server. It is a warning where callers wait for their answers.

    Fix: make the queries cheaper, move reads to a standby, or add cores. Keep the pools small.

    Ignore it if `cpu_time` or `cores` is only a rough guess.
    """
    for server in survey.stack.servers:
        if server.cores and (needed := survey.cores_needed[server.name]) >= server.cores.value:
            yield flag(
                server.name,
                f"the load needs {plural(needed, 'core')} of {server.name}, which has {server.cores.value}",
                server.cores.origin,
                help="make the queries cheaper, or add cores; a larger pool adds nothing",
                sure=not all(client.service.load.closed for client in survey.reaching(server) if client.cpu_time),
            )

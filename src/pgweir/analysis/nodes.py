"""The picture of the stack: how full each service, pooler and server is, and which limit is reached first."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from pgweir.analysis.budget import terms_of
from pgweir.analysis.claims import total
from pgweir.analysis.clients import Client, Copies, place
from pgweir.analysis.demand import Station, peak_load, server_time, stages
from pgweir.analysis.pools import Pool
from pgweir.analysis.queueing import little
from pgweir.analysis.records import Binding, ByPhase, Node, by_phase
from pgweir.analysis.survey import Route, Survey
from pgweir.analysis.words import number, percent, plural
from pgweir.stack import UNLIMITED, Component, Origin, Pooler, Server, Value
from pgweir.stack.component import Scalar
from pgweir.stack.forms import Duration


def nodes_of(survey: Survey) -> list[Node]:
    return [
        *(_service(survey, client) for client in survey.clients.values()),
        *(_pooler(survey, pooler) for pooler in survey.stack.poolers),
        *(_server(survey, server) for server in survey.stack.servers),
    ]


def _settings(part: Component, prefix: str = "", also: Sequence[str] = ()) -> dict[str, Value[Any]]:
    """What was given, and `also` some defaults. Durations are the only floats. SQL could hold a secret."""
    return {
        prefix + name: Value(float(value.value), value.origin) if isinstance(declared.form, Duration) else value
        for name in (*also, *part.given)
        if isinstance(declared := part.declarations()[name], Scalar) and not name.endswith("_query")
        for value in (getattr(part, name),)
    }


def _loaded(node: Node, demand: float | None, stations: Sequence[Station]) -> Node:
    """The node with its demand, and the queue of its tightest pool."""
    if demand is None:
        return node
    busy = demand if node.limit is None else min(demand, node.limit)
    node = structs.replace(node, demand=demand, busy=busy, summary=f"{node.summary}; the load needs {number(demand)}")
    if not stations:
        return structs.replace(node, utilisation=demand / node.limit if node.limit else None)
    tightest = max(stations, key=lambda station: station.utilisation)
    return structs.replace(
        node,
        utilisation=tightest.utilisation,
        wait_chance=tightest.queue.wait_chance,
        wait_p99_ms=tightest.wait_p99 * 1000 if tightest.queue.stable else None,
    )


def _service(survey: Survey, client: Client) -> Node:
    target, station = survey.stack.target_of(client.service), survey.application_stations.get(client.name)
    pool = client.service.pool
    usual = ("max_size", "min_size", "acquire_timeout", "idle_timeout", "max_lifetime") if pool.kind.known else ()
    # Its figures are those of the peak stage, which may have more replicas than are steady.
    rate, replicas = max(stages(client.service)) if station else (0, client.copies.count.steady)
    opens = client.callers or replicas * client.service.processes.value * client.each.value
    node = Node(
        name=client.name,
        kind="service",
        program=pool.program if pool.kind.known else "",
        targets=[target.name] if target else [],
        replicas=client.copies.count,
        limit=opens if client.known else None,
        always_open=client.always_open,
        summary=f"opens {'up to' if client.known else 'at least'} {number(opens)}"
        + f" from {plural(replicas, 'replica')} at its peak" * (replicas != client.copies.count.steady),
        settings=_settings(client.service) | _settings(pool, "pool.", usual),
    )
    return _loaded(node, little(rate, client.service.work.held_time) if station else None, [station] if station else [])


def _pooler(survey: Survey, pooler: Pooler) -> Node:
    pools = survey.pools_in[pooler.name]
    fleets = [fleet.copies for fleet in dict.fromkeys(pool.fleet for pool in pools)] or [Copies.of(pooler)]
    replicas = by_phase(lambda phase: sum(copies.count[phase] for copies in fleets))
    terms = terms_of((), [structs.replace(pool, clients=()) for pool in pools], "steady")
    known = all(term.known for term in terms)
    settings = _settings(pooler)
    for table, parts in (("databases", pooler.databases), ("users", pooler.users)):
        for part in parts:
            settings |= _settings(part, f"{table}.{part.name}.")
    arriving = sum(pool.arriving.steady for pool in pools)
    node = Node(
        name=pooler.name,
        kind="pooler",
        program=pooler.program,
        targets=list(dict.fromkeys(pool.server.name for pool in pools if pool.server)),
        replicas=replicas,
        limit=total(terms) if known else None,
        reserve=total(terms) - total(terms_of((), [_without_reserve(pool) for pool in pools], "steady")),
        always_open=sum(pool.floor("steady") for pool in pools),
        clients=arriving if all(pool.clients_known for pool in pools) else None,
        client_limit=pooler.max_client_conn.value * replicas.steady,
        summary=f"opens {'up to' if known else 'at least'} {number(total(terms))}",
        settings=settings,
    )
    working = [client for pool in pools for client in pool.clients if not (pool.session and client.keeps_connections)]
    pinned = sum(client.opens.steady for pool in pools for client in pool.clients) - sum(
        client.opens.steady for client in working
    )
    demand = peak_load(working, lambda client: server_time(client, survey.pool_of[client.name]))
    stations = [station for pool in pools if (station := survey.pooler_stations.get(pool.limit))]
    return _loaded(node, (demand or 0) + pinned if pinned else demand, stations)


def _without_reserve(pool: Pool) -> Pool:
    return structs.replace(pool, clients=(), rules=structs.replace(pool.rules, reserve_pool_size=Value(0)))


def _server(survey: Survey, server: Server) -> Node:
    budget = survey.budgets[server.name]
    node = Node(
        name=server.name,
        kind="server",
        program=server.program,
        targets=[],
        replicas=ByPhase(1, 1, 1),
        limit=budget.usable if budget.limit_known else None,
        always_open=budget.always_open,
        clients=budget.claim.steady if budget.complete else None,
        summary=f"admits {number(budget.usable)}" + ("" if budget.limit_known else " by default"),
        settings=_settings(server),
    )
    return _loaded(node, budget.likely_busy, [])


def first_limit(survey: Survey, service: str = "") -> tuple[Binding, Route] | None:
    """The limit that is reached first as load rises, and a route through it; with `service`, on that one's way."""
    limits = [limit for limit in _limits(survey) if not service or any(_through(service, limit[2]))]
    if not limits:
        return None
    _, binding, routes = max(limits, key=lambda limit: limit[0])
    return binding, survey.routes[service] if service else routes[0]


def _through(service: str, routes: Sequence[Route]) -> Iterator[bool]:
    return (route.client is not None and route.client.name == service for route in routes)


def _limits(survey: Survey) -> Iterator[tuple[float, Binding, Sequence[Route]]]:
    """Each limit that can be reached, with how hard it is pressed: by the load if there is one, else by a ceiling."""

    def routes(clients: Sequence[Client]) -> list[Route]:
        return [survey.routes[client.name] for client in sorted(clients, key=lambda client: -client.opens.rollout)]

    def carrying(station: Station) -> str:
        share, size = percent(station.utilisation), plural(station.size.value * station.copies, "connection")
        return f"its {size} carry {number(station.capacity)}/s, and the load is {share} of that"

    for server in survey.stack.servers:
        budget, pools = survey.budgets[server.name], survey.pools_on[server.name]
        if not budget.fits:
            message = f"{plural(budget.claim.rollout, 'connection')} can ask for {plural(budget.usable, 'slot')}"
            message += "" if budget.limit_known else ", if it is left at its default"
            binding = _binding(server.name, "max_connections", message, place(server.max_connections, server))
            through = routes(survey.reaching(server)) or [Route(None, pool, server) for pool in pools[:1]]
            if through:
                yield budget.claim.rollout / max(1, budget.usable), binding, through
    for fleet, caps in survey.client_caps.items():
        for cap in caps:
            if (arriving := cap.arriving.rollout) > (admits := cap.admits("rollout")):
                message = f"{plural(arriving, 'client')} can connect, and it admits {number(admits)}"
                binding = _binding(fleet.pooler.name, cap.setting, message, place(cap.value, fleet.pooler))
                # A client that is refused never gets as far as the pool's queue.
                yield UNLIMITED + arriving / max(1, admits), binding, routes(cap.clients)
    for limit in survey.limits:
        servers = limit.value.value * max(1, limit.fleet.serving("rollout"))
        arriving = sum(pool.arriving.rollout for pool in limit.pools)
        reachable = sum(pool.ceiling("rollout") for pool in limit.pools) >= servers
        if not (reachable and limit.known) or (arriving <= servers and all(pool.clients_known for pool in limit.pools)):
            continue
        if station := survey.pooler_stations.get(limit):
            pressure, message = station.utilisation, carrying(station)
        else:
            pressure = max(1, arriving / max(1, servers)) if any(pool.session for pool in limit.pools) else 1
            message = f"clients queue beyond {plural(limit.value.value, 'server')} for {limit.scope or 'each pair'}"
        through = routes([client for pool in limit.pools for client in pool.clients])
        binding = _binding(limit.fleet.pooler.name, limit.setting, message, limit.origin)
        yield pressure, binding, through or [Route(None, limit.pools[0], limit.pools[0].server)]
    for name, client in survey.clients.items():
        if client.each.known:
            station = survey.application_stations.get(name)
            message = carrying(station) if station else f"callers queue beyond {number(client.each.value)} per process"
            pressure = station.utilisation if station else 0
            setting = station.setting if station else "threads" if client.threads else client.setting
            yield pressure, _binding(name, setting, message, client.origin), [survey.routes[name]]


def _binding(node: str, setting: str, detail: str, origin: Origin) -> Binding:
    return Binding(
        node=node,
        setting=setting,
        message=f"The limit that binds first is {setting} of {node}: {detail}.",
        origin=origin,
    )

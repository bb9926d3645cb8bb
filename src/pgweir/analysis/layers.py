"""The cascade: for one route through the stack, a verdict and its arithmetic at each of five layers."""

from collections.abc import Callable, Mapping
from typing import Final

from msgspec import Struct

from pgweir.analysis.budget import claim_workings
from pgweir.analysis.demand import WAITING_GOAL, Station, loaded, peak_load, server_time
from pgweir.analysis.overload import timeline_of
from pgweir.analysis.pools import mode_overrides
from pgweir.analysis.queueing import machine_repair
from pgweir.analysis.records import PHASES, Figure, LayerId
from pgweir.analysis.sizes import Dial
from pgweir.analysis.survey import Route, Survey
from pgweir.analysis.words import WHEN, cited, duration, listed, number, percent, plural
from pgweir.stack import UNLIMITED

_USUAL_UTILISATION: Final = 0.8
_RELEASED: Final = {
    "session": "when its client disconnects",
    "transaction": "at the end of each transaction",
    "statement": "after each statement, and an open transaction is refused",
}


class Account(Struct):
    """What one layer has to say, as it is being written."""

    workings: list[tuple[str, str]] = []
    figures: list[Figure] = []

    def line(self, label: str, text: str) -> None:
        self.workings.append((label, text))

    def figure(self, key: str, label: str, value: float | None, unit: str = "") -> None:
        if value is not None and value < UNLIMITED:
            self.figures.append(Figure(key, label, value, unit))


def _modes(survey: Survey, route: Route, account: Account) -> str:
    client, pool = route.client, route.pool
    if not pool:
        if route.server and client:
            return (
                f"{client.name} connects straight to {route.server.name}, so each connection is a backend of its own."
            )
        return f"What {route.names[0]} connects to is not known."
    pooler, mode = pool.pooler, pool.rules.pool_mode
    account.line("mode", cited(f"pool_mode = {mode.value}", mode))
    if others := [f"{own} for {whom}" for whom, own in mode_overrides(pooler).items() if own != mode.value]:
        account.line("except", listed(others))
    resets = (pool.session or pooler.server_reset_query_always.value) and pooler.server_reset_query.value
    account.line("between clients", "the reset query runs" if resets else "no reset: session state passes on")
    if client and client.service.work.query_time.known and not (pool.session and client.keeps_connections):
        account.figure("server_time", "Server held per request", server_time(client, pool) * 1000, "ms")
    return f"In {mode.value} mode, {pooler.name} releases a server {_RELEASED[mode.value]}."


def _sizing(survey: Survey, route: Route, account: Account) -> str:
    dial = Dial(survey, route)
    own = survey.application_stations.get(route.client.name) if route.client else None
    pooled = survey.pooler_stations.get(route.pool.limit) if route.pool else None
    stations = [station for station in (own, pooled) if station]
    for station in stations:
        _queue(station, account)
    size = dial.size.value
    account.figure("pool_size", "Pool size", size)
    if dial.size.known and (gap := dial.recycle_gap(size)) and route.pool:
        reconnects = dial.reconnects_per_h(size) or 0
        pace = f"at least {duration(gap)} apart, and {'about' if pooled else 'at most'} {number(reconnects)} an hour"
        account.line("recycles", f"server_lifetime {duration(dial.lifetime)} / {number(size)} = {pace}")
        account.figure("recycle_gap", "Least gap between recycles", gap, "s")
    if not stations:
        each = "per (database, user) pair" if route.pool else "per process"
        has = f"allows {number(size)} {each}" if dial.size.known else "has a pool of unknown size"
        return f"{dial.subject} {has}; give load.rate and work.query_time to set that against demand."
    station = max(stations, key=lambda station: station.utilisation)
    main = stations[-1]
    account.figure("demand", "Busy on average", main.demand)
    account.figure("capacity", "Capacity", main.capacity if main.size.value < UNLIMITED else None, "/s")
    account.figure("utilisation", "Utilisation", 100 * station.utilisation, "%")
    account.figure("wait_p99", "Wait, p99", station.wait_p99 * 1000, "ms")
    account.figure("enough", "Size for the waiting goal", main.enough)
    if station.queue.stable:
        station = main
    size, demand = station.size.value * station.copies, plural(station.demand, "connection")
    if not station.queue.stable:
        return f"The load needs {demand} from {station.label}, which has {number(size)}."
    each = " each" if station.copies > 1 else ""
    return (
        f"The load keeps {demand} of {station.label} busy on average, out of {number(size)};"
        f" with {number(station.enough)}{each}, {WAITING_GOAL}."
    )


def _queue(station: Station, account: Account) -> None:
    queue, service = station.queue, station.clients[0].service
    account.line(station.node, station.workings)
    usual = f"{number(round(queue.load / _USUAL_UTILISATION, 1))} for {percent(_USUAL_UTILISATION)} utilisation"
    account.line("", f"that is a mean: size it at {usual}, or {number(station.enough)} for the waiting goal")
    if queue.servers >= UNLIMITED:
        return
    size = cited(f"{station.setting} {number(queue.servers)}", station.size)
    if station.closed and len(station.clients) == 1:
        # Users who wait ask less often, which an open queue does not allow for.
        users = -(-max(step.users for step in service.load.steps) // station.copies)
        closed = machine_repair(queue.servers, users, max(0.0, users / queue.rate - queue.hold), queue.hold)
        outcome = f"its {plural(users, 'user')} wait {duration(round(closed.mean_wait, 4))} on average"
    elif queue.stable:
        outcome = f"{percent(queue.wait_chance)} of callers wait, 99% within {duration(round(station.wait_p99, 4))}"
    else:
        outcome = "the queue grows without end"
    account.line("", f"{size} carries {number(station.capacity)}/s; {outcome}")


def _multiplexing(survey: Survey, route: Route, account: Account) -> str:
    pool = route.pool
    clients = pool.clients if pool else [route.client] if route.client else []
    if not clients or not all(client.known for client in clients):
        if pool and not pool.session:
            return f"Clients share {plural(pool.limit.most, 'server')} per pair, a transaction at a time."
        return "Every connection that a client keeps open needs a server of its own, whatever the load."
    sessions = sum(client.opens.steady for client in clients)
    account.workings.extend(claim_workings([client.term("steady") for client in clients], "session"))
    account.figure("session_servers", "Servers in session mode", sessions)
    busy = peak_load(clients, lambda client: client.service.work.server_time)
    if busy is not None:
        account.line("transaction", f"{number(busy)} busy on average")
        account.figure("transaction_servers", "Busy in transaction mode", busy)
    connections = plural(sessions, "client connection")
    if pool and not pool.session:
        servers = pool.ceiling("steady")
        account.figure("servers", "Servers at most", servers)
        return f"{connections} share at most {plural(servers, 'server')}; in session mode they would need one each."
    if not all(client.keeps_connections for client in clients):
        return "Clients connect for each request, so each holds a server for as long as its request lasts."
    instead = f"; transaction pooling would keep {number(busy)} busy" if busy is not None else ""
    return f"{connections} need {plural(sessions, 'server')} whatever the load{instead}."


def _prepared(survey: Survey, route: Route, account: Account) -> str:
    client, pool = route.client, route.pool
    if not pool or pool.session:
        return "Each client keeps its backend, so prepared statements need no tracking."
    pooler, kept = pool.pooler, pool.rules.tracked_statements
    if pooler.has("max_prepared_statements"):
        account.line("cap", cited(f"max_prepared_statements = {kept}", pooler.max_prepared_statements))
    else:
        account.line("cap", f"{pooler.program} has no max_prepared_statements")
    account.figure("tracked", "Statements kept per server", kept)
    prepares = client.service.pool.prepared_statements if client else None
    if client and prepares and prepares.known:
        account.line("driver", cited("names its statements" if prepares.value else "names no statements", prepares))
        if not prepares.value:
            return f"{client.name} names no statements, so tracking does not matter to it."
    if not kept:
        return (
            'Named statements are not tracked: they fail with "does not exist" or "already exists", or another'
            " client's statement runs."
        )
    if client and loaded(client.service) and (used := client.service.work.statements.value) > kept:
        account.figure("reparsed", "Runs that are parsed again", 100 * (1 - kept / used), "%")
        return f"{pooler.name} keeps {number(kept)} of {number(used)} statements per server, and parses the rest again."
    return f"{pooler.name} tracks up to {plural(kept, 'named statement')} per server, so they work on any of them."


def _stack(survey: Survey, route: Route, account: Account) -> str:
    timeline = timeline_of(survey, route)
    if pool := route.pool:
        cap = pool.pooler.max_client_conn
        clients = sum(client.opens.rollout for client in pool.fleet.clients)
        known = bool(pool.fleet.clients) and all(client.known for client in pool.fleet.clients)
        admits = cited(f"max_client_conn {number(cap.value)}", cap)
        account.line("clients", f"{f'up to {number(clients)}' if known else 'not all known'}, against {admits}")
        account.figure("client_room", "Room for more clients", cap.value * pool.fleet.serving("rollout") - clients)
    for exit in timeline.exits:
        when = "never" if exit.at_s is None else f"at {duration(exit.at_s)}" if exit.at_s else "at once"
        unreached = " (not reached)" if exit.at_s is not None and not exit.reached else ""
        account.line(when, f"{exit.title}{unreached}: {exit.database if exit.id == 'refused' else exit.application}")
        account.figure(exit.id, exit.title, exit.at_s or None, "s")
    if not route.server:
        return timeline.verdict
    budget = survey.budgets[route.server.name]
    account.figure("usable", "Usable slots", budget.usable)
    for phase in PHASES:
        account.figure(phase, f"Claim, {phase}", budget.claim[phase])
    worst = next(phase for phase in PHASES if budget.claim[phase] == max(budget.claim.steady, budget.claim.rollout))
    claim = f"{'Up to' if budget.complete else 'At least'} {plural(budget.claim[worst], 'connection')}"
    admits = f"{number(budget.usable)}{'' if budget.limit_known else ' by default'}"
    return f"{claim} can reach {budget.name}{WHEN[worst]}, which admits {admits}. {timeline.verdict}"


LAYERS: Final[Mapping[LayerId, tuple[str, Callable[[Survey, Route, Account], str]]]] = {
    "modes": ("Connection modes", _modes),
    "sizing": ("Pool sizing", _sizing),
    "multiplexing": ("Transaction against session", _multiplexing),
    "prepared": ("Prepared statements", _prepared),
    "stack": ("The two-pool stack", _stack),
}
"""Each layer's title, and what writes its account and gives its verdict."""

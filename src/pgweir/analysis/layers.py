"""The cascade: for one route through the stack, a verdict and its arithmetic at each of five layers."""

from collections.abc import Callable, Mapping
from typing import Final

from msgspec import Struct

from pgweir.analysis.budget import claim_workings
from pgweir.analysis.clients import certain
from pgweir.analysis.demand import WAITING_GOAL, Station, loaded, peak_load, server_time
from pgweir.analysis.overload import timeline_of
from pgweir.analysis.pools import mode_overrides
from pgweir.analysis.queueing import machine_repair
from pgweir.analysis.records import PHASES, Exit, Figure, LayerId, Phase
from pgweir.analysis.sizes import Dial
from pgweir.analysis.survey import Route, Survey
from pgweir.analysis.words import WHEN, cited, duration, listed, number, percent, plural
from pgweir.stack import UNLIMITED, Basis

_USUAL_UTILISATION: Final = 0.8
_DEPENDS: Final = "That depends on whether it is pooled by transaction, which is not known."
_RELEASED: Final = {
    "session": "when its client disconnects",
    "transaction": "at the end of each transaction",
    "statement": "after each statement, and an open transaction is refused",
}


class Account(Struct):
    """What one layer has to say, as it is being written."""

    workings: list[tuple[str, str]] = []
    figures: list[Figure] = []
    judged: bool = True

    def unknown(self, verdict: str) -> str:
        """A verdict that says only what the files leave open."""
        self.judged = False
        return verdict

    def line(self, label: str, text: str) -> None:
        self.workings.append((label, text))

    def figure(self, key: str, label: str, value: float | None, unit: str = "") -> None:
        if value is not None and value < UNLIMITED:
            self.figures.append(Figure(key, label, value, unit))


def _modes(survey: Survey, route: Route, account: Account) -> str:
    client, pool = route.client, route.pool
    if not route.pool and route.server:
        return f"{route.names[0]} connects straight to {route.server.name}, so each connection is a backend of its own."
    if not pool:
        return account.unknown(f"What {route.names[0]} connects to is not known.")
    pooler, mode = pool.pooler, pool.rules.pool_mode
    if not mode.known:
        return account.unknown(f"The mode of {pooler.name} is not known.")
    account.line("mode", cited(f"pool_mode = {mode.value}", mode))
    if others := [f"{own} for {whom}" for whom, own in mode_overrides(pooler).items() if own != mode.value]:
        account.line("except", listed(others))
    if pooler.server_reset_query.value and (pool.session or pooler.server_reset_query_always.value):
        account.line("reset", "server_reset_query runs between clients")
    else:
        account.line("reset", f"none in {mode.value} mode, so session state passes to the next client")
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
        return account.unknown(
            f"{dial.subject} {has}. To judge that, give load.rate and work.query_time in a scenario."
        )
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
    staged = not station.limit and len(service.load.steps) > 1
    account.line(station.node, station.workings + (", in the stage that presses it hardest" if staged else ""))
    if queue.load >= _USUAL_UTILISATION:
        usual = f"{number(round(queue.load / _USUAL_UTILISATION, 1))} for {percent(_USUAL_UTILISATION)} utilisation"
        account.line("", f"that is a mean: size it at {usual}, or {number(station.enough)} for the waiting goal")
    if queue.servers >= UNLIMITED:
        return
    if station.closed and len(station.clients) == 1:
        # Users who wait ask less often, which an open queue does not allow for.
        users = -(-max(step.users for step in service.load.steps) // station.copies)
        closed = machine_repair(queue.servers, users, max(0.0, users / queue.rate - queue.hold), queue.hold)
        wait = round(closed.mean_wait, 4)
        outcome = f"users wait {duration(wait)} on average" if wait else "users hardly ever wait"
    elif queue.stable:
        wait = round(station.wait_p99, 4)
        outcome = f"{percent(queue.wait_chance)} of callers wait" + (f", 99% within {duration(wait)}" if wait else "")
    else:
        outcome = "the queue grows without end"
    account.line("", f"{station.size_workings}; {outcome}")


def _multiplexing(survey: Survey, route: Route, account: Account) -> str:
    pool = route.pool
    clients = pool.clients if pool else [route.client] if route.client else []
    if route.lost:
        return account.unknown(_DEPENDS)
    if not clients or not all(client.known for client in clients):
        if pool and not pool.session:
            unit = pool.rules.pool_mode.value
            return f"Clients share {plural(pool.limit.most, 'server')} per pair, a {unit} at a time."
        return "Every connection that a client keeps open needs a server of its own, whatever the load."
    # The peak load is set against the replicas that run at that peak.
    staged = any(step.replicas for client in clients for step in client.service.load.steps)
    phase: Phase = "scaled" if staged else "steady"
    sessions = sum(client.opens[phase] for client in clients)
    account.workings.extend(claim_workings([client.term(phase) for client in clients], "session"))
    account.figure("session_servers", "Servers in session mode", sessions)
    busy = peak_load(clients, lambda client: client.service.work.server_time)
    if busy is not None:
        account.line("transaction", f"{number(busy)} busy on average")
        account.figure("transaction_servers", "Busy in transaction mode", busy)
    connections = plural(sessions, "client connection") + WHEN[phase]
    if pool and not pool.session:
        servers = pool.ceiling(phase)
        account.figure("servers", "Servers at most", servers)
        return f"{connections} share at most {plural(servers, 'server')}; in session mode they would need one each."
    if not all(client.keeps_connections for client in clients):
        return "Clients connect for each request, so each holds a server for as long as its request lasts."
    instead = f"; transaction pooling would keep {number(busy)} busy" if busy is not None else ""
    return f"{connections} need {plural(sessions, 'server')} whatever the load{instead}."


def _prepared(survey: Survey, route: Route, account: Account) -> str:
    client, pool = route.client, route.pool
    if route.lost:
        return account.unknown(_DEPENDS)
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
    tracks = f"{pooler.name} tracks up to {plural(kept, 'named statement')} per server"
    if pooler.max_prepared_statements.origin.basis is Basis.DEFAULT and not certain(pooler.version):
        return account.unknown(f"From version 1.24, {tracks}, and before it none; its version is not stated.")
    return f"{tracks}, so they work on any of them."


def _stack(survey: Survey, route: Route, account: Account) -> str:
    timeline = timeline_of(survey, route)
    if pool := route.pool:
        cap = pool.pooler.max_client_conn
        clients = sum(client.opens.rollout for client in pool.fleet.clients)
        known = bool(pool.fleet.clients) and all(client.known for client in pool.fleet.clients)
        instances = pool.fleet.serving("rollout")
        admits = f"{plural(instances, 'instance')} x " * (instances > 1) + cited(
            f"max_client_conn {number(cap.value)}", cap
        )
        account.line("clients", f"{f'up to {number(clients)}' if known else 'not all known'}, against {admits}")
        account.figure("client_room", "Room for more clients", cap.value * instances - clients)
    for exit in timeline.exits:
        _exit(exit, account)
    if not route.server:
        return account.unknown(f"The server that {route.names[-1]} reaches is not known.")
    budget = survey.budgets[route.server.name]
    account.figure("usable", "Usable slots", budget.usable)
    for phase in PHASES:
        account.figure(phase, f"Claim, {phase}", budget.claim[phase])
    worst = next(phase for phase in PHASES if budget.claim[phase] == max(budget.claim.steady, budget.claim.rollout))
    claim = f"{'Up to' if budget.complete else 'At least'} {plural(budget.claim[worst], 'connection')}"
    account.judged = budget.complete and budget.limit_known
    admits = f"which admits {number(budget.usable)}" if budget.limit_known else "whose limit is not known"
    return f"{claim} can reach {budget.name}{WHEN[worst]}, {admits}."


def _exit(exit: Exit, account: Account) -> None:
    if exit.at_s is None:
        account.line("off", exit.application)
    elif exit.at_s:
        unreached = "" if exit.reached else " (not reached)"
        account.line(f"at {duration(exit.at_s)}", f"{exit.title}{unreached}: {exit.application}")
        account.figure(exit.id, exit.title, exit.at_s, "s")
    else:
        hidden = f" with {exit.database}" if exit.id == "refused" and exit.database not in exit.application else ""
        account.line("at once", f"{exit.title}{hidden}; callers see {exit.application}")


LAYERS: Final[Mapping[LayerId, tuple[str, Callable[[Survey, Route, Account], str]]]] = {
    "modes": ("Connection modes", _modes),
    "sizing": ("Pool sizing", _sizing),
    "multiplexing": ("Transaction against session", _multiplexing),
    "prepared": ("Prepared statements", _prepared),
    "stack": ("The two-pool stack", _stack),
}
"""Each layer's title, and what writes its account and gives its verdict."""

"""Rules about a pooler's own limits: clients, descriptors, the reserve and the caps."""

from collections.abc import Iterator
from typing import Final

from pgweir.analysis.budget import claim_workings
from pgweir.analysis.claims import instance_limit, pooled_terms, total
from pgweir.analysis.clients import certain, place
from pgweir.analysis.demand import longest_wait
from pgweir.analysis.pools import ANY, Limit, Pool, shared_caps
from pgweir.analysis.records import PHASES
from pgweir.analysis.rules.registry import flag, rule
from pgweir.analysis.survey import Survey
from pgweir.analysis.words import WHEN, at_least, cited, duration, listed, number, plural
from pgweir.stack import UNLIMITED, Basis, Finding, Origin, Severity, errors

_OWN_DESCRIPTORS: Final = 12
"""Listening sockets, the log and the console, as PgBouncer 1.26 `check_limits` counts them."""
_USUAL_FILE_LIMIT: Final = 1024


@rule("client-cap-exceeded", Severity.ERROR, "stack")
def client_cap_exceeded(survey: Survey) -> Iterator[Finding]:
    """More clients can connect to a pooler than it admits.

    `max_client_conn` (100 by default), `max_db_client_connections` and `max_user_client_connections` refuse a client
    at once; they do not queue it. Idle connections in application pools count.

    Fix: raise the cap, and the limit on open files with it. Clients cost a pooler little.

    Ignore it if the cap is meant to shed load.
    """
    for fleet, caps in survey.client_caps.items():
        for cap in caps:
            phase = next((phase for phase in PHASES if cap.arriving[phase] > cap.admits(phase)), None)
            if not phase:
                continue
            least = at_least(all(client.known for client in cap.clients))
            instances = f"{plural(fleet.serving(phase), 'instance')} x " if fleet.serving(phase) > 1 else ""
            needs = {each: -(-cap.arriving[each] // max(1, fleet.serving(each))) for each in PHASES}
            worst = max(PHASES, key=needs.__getitem__)
            yield flag(
                fleet.pooler.name,
                f"{least}{plural(cap.arriving[phase], 'client')} can connect to {fleet.pooler.name}{cap.scope}"
                f"{WHEN[phase]}, which admits {number(cap.admits(phase))}",
                place(cap.value, fleet.pooler),
                workings=(
                    *claim_workings([client.term(phase) for client in cap.clients], "clients"),
                    ("limit", instances + cited(f"{cap.setting} {number(cap.value.value)}", cap.value)),
                    ("error", cap.error),
                ),
                help=f"raise {cap.setting} to at least {number(needs[worst])}, for the"
                f" {plural(cap.arriving[worst], 'client')} that can connect{WHEN[worst]}",
                sure=certain(cap.value) and fleet.copies.known,
            )


@rule("file-descriptors-exceeded", Severity.ERROR, "stack")
def file_descriptors_exceeded(survey: Survey) -> Iterator[Finding]:
    """A pooler's limits need more file descriptors than its process may open.

    Every client and every server is a socket. PgBouncer logs its estimate at startup but clamps nothing, so at the
    limit both `accept()` and connects to PostgreSQL fail. It is a note if the known clients stay below the limit, or
    if that is not in the files and `max_client_conn` is above the 1,024 that many runtimes give.

    Fix: raise the limit (`ulimits: nofile` in Compose, `LimitNOFILE` in systemd), or lower `max_client_conn`.

    Ignore it if the runtime's limit is known to be high enough.
    """
    for fleet, pools in survey.fleets.items():
        pooler, instances = fleet.pooler, max(1, fleet.copies.count.scaled)
        clients, limit = pooler.max_client_conn, pooler.file_limit
        servers = instance_limit(pools)
        needed = clients.value + servers + _OWN_DESCRIPTORS
        allowed = limit.value if limit else _USUAL_FILE_LIMIT
        in_use = sum(pool.arriving.rollout + pool.ceiling("rollout") for pool in pools) / instances
        reached = not all(pool.clients_known for pool in pools) or in_use + _OWN_DESCRIPTORS > allowed
        if needed <= allowed or not (limit or (reached and clients.value > allowed)):
            continue
        has = f"may open {number(allowed)}" if limit else f"many runtimes allow only {number(allowed)}"
        ceiling = f"about {number(max(0, allowed - _OWN_DESCRIPTORS))} clients and servers together"
        needs = f"{cited(f'max_client_conn {number(clients.value)}', clients)} + {plural(servers, 'server')}"
        yield flag(
            pooler.name,
            f"{pooler.name} can need {number(needed)} file descriptors, and {has}",
            place(limit or clients, pooler),
            workings=(
                ("needs", f"{needs} + {_OWN_DESCRIPTORS} of its own = {number(needed)}"),
                *([("ceiling", ceiling)] if limit else ()),
            ),
            help=f"set its limit on open files to at least {number(needed)}",
            sure=bool(limit and certain(limit, clients)),
            minor=not (limit and reached),
        )


@rule("reserve-never-opens", Severity.WARNING, "sizing")
def reserve_never_opens(survey: Survey) -> Iterator[Finding]:
    """A reserve pool is configured, but no client can wait long enough to open it.

    The reserve opens when a client has waited `reserve_pool_timeout` at the pooler. Application pools bound that
    queue: under overload the backlog forms in them, and the wait at the pooler stays short. A cap, a shorter
    `query_wait_timeout` or a timeout of 0 has the same effect. It is a note unless the load needs the reserve.

    Fix: move the reserve into the pool's size, or lower `reserve_pool_timeout`.

    Ignore it if the reserve is meant for times when queries are far slower than usual.
    """
    for pool in survey.pools:
        if why := _why_closed(pool):
            station = survey.pooler_stations.get(pool.limit)
            reserve = (
                pool.rules.reserve_pool_size if pool.rules.reserve_pool_size.value else pool.pooler.reserve_pool_size
            )
            yield flag(
                pool.pooler.name,
                f"the reserve of {pool.pooler.name} never opens: {why}",
                place(reserve, pool.pooler),
                help=f"count on {pool.size_setting} alone, and raise that if the load needs more",
                minor=not station or station.queue.stable,
            )


def _why_closed(pool: Pool) -> str:
    rules, after = pool.rules, pool.pooler.reserve_pool_timeout
    if not after.value:
        return "reserve_pool_timeout = 0 switches it off" if pool.pooler.reserve_pool_size.value else ""
    if not (rules.reserve_pool_size.value and after.known and rules.pool_size.known):
        return ""
    if pool.limit.most <= rules.pool_size.value:
        return f"{pool.limit.setting} stops the pool at {number(pool.limit.most)}"
    if rules.query_wait_timeout.value < after.value:
        return f"clients are dropped after {duration(rules.query_wait_timeout.value)}, before {duration(after.value)}"
    steady, most = pool.arriving.steady, pool.arriving.rollout
    clients = plural(steady, "client") + (f" ({number(most)} at most)" if most > steady else "")
    if not pool.can_queue:
        return f"only {clients} can reach the {number(rules.pool_size.value)} servers of {pool.pair}"
    if (wait := longest_wait(pool)) < after.value:
        return (
            f"only {clients} can reach {pool.pair}, so they wait up to about {duration(wait)} there, not"
            f" {duration(after.value)}; a backlog forms in the application"
        )
    return ""


@rule("cap-never-binds", Severity.WARNING, "sizing")
def cap_never_binds(survey: Survey) -> Iterator[Finding]:
    """`max_db_connections` or `max_user_connections` is above what the pools under it can open.

    These are ceilings over several pools, not sizes: raising one adds no connections. It is a warning if the pool
    size was left at its default, which suggests that the wrong setting was raised. Otherwise it is a note, and only
    if one more pool would not reach the cap either.

    Fix: to allow more connections, raise `default_pool_size`.

    Ignore it if the cap is a guard against users or databases that may be added.
    """
    caps: dict[tuple[str, str, Origin], list[Limit]] = {}
    for cap in shared_caps(survey.pools, unnamed=True):
        caps.setdefault((cap.fleet.pooler.name, cap.setting, cap.origin), []).append(cap)
    for alike in caps.values():
        cap = max(alike, key=_allowed)
        pool, allowed = cap.pools[0], _allowed(cap)
        if not 0 < allowed < cap.most or not (certain(cap.value) and pool.limit.known):
            continue
        raised_alone = pool.rules.pool_size.origin.basis is Basis.DEFAULT
        per_pair = max(pool.limit.most for pool in cap.pools)
        if not raised_alone and (allowed + per_pair > cap.most or not all(pool.counted for pool in cap.pools)):
            continue
        others = plural(cap.most // per_pair, "user" if cap.setting == "max_db_connections" else "database")
        yield flag(
            pool.pooler.name,
            f"{cap.setting} {number(cap.most)} does not bind: the limit is {number(per_pair)} per (database,"
            f" user) pair, so it matters only beyond {others}",
            cap.origin,
            workings=(("per pair", pool.limit.workings),),
            help=f"to allow more connections, raise {pool.limit.setting}",
            minor=not raised_alone,
        )


def _allowed(cap: Limit) -> int:
    return min(UNLIMITED, sum(pool.count * pool.limit.most for pool in cap.pools))


@rule("sidecar-pools-nothing", Severity.WARNING, "multiplexing")
def sidecar_pools_nothing(survey: Survey) -> Iterator[Finding]:
    """A sidecar pooler has a server for every connection that its pod can open.

    Instances share nothing, so a sidecar pools within one pod only. When its pool is as large as the application's,
    the server sees as many connections as it would without it, and they still grow with the replicas.

    Fix: make the sidecar's pool smaller than the pod's, in transaction mode, or run one shared pooler.

    Ignore it if the sidecar is there for TLS, authentication or failover.
    """
    for fleet, pools in survey.fleets.items():
        if not (
            fleet.pooler.sidecar.value and pools and all(pool.clients_known and pool.limit.known for pool in pools)
        ):
            continue
        pods, clients = fleet.copies.count.rollout, sum(pool.arriving.rollout for pool in pools)
        # A service that connects for each request still saves its logins.
        if pods and total(pooled_terms(pools, "rollout")) >= clients and fleet.clients[0].keeps_connections:
            yield flag(
                fleet.pooler.name,
                f"the sidecar {fleet.pooler.name} saves no connections: each replica of"
                f" {listed(client.name for client in fleet.clients)} opens {number(clients // pods)}, and it passes on"
                " as many",
                pools[0].limit.origin,
                help=f"set {pools[0].size_setting} below {number(clients // pods)}, or run one shared pooler",
            )


@rule("database-not-listed", Severity.ERROR, "stack")
def database_not_listed(survey: Survey) -> Iterator[Finding]:
    """A service asks a pooler for a database that has no entry.

    PgBouncer accepts only the names in `[databases]`, or any name if there is a `*` entry. Names are case-sensitive.

    Fix: add the entry, or correct the name in the service's address.

    Ignore it if entries are added when the pooler starts.
    """
    for fleet in survey.fleets:
        names = [entry.name for entry in fleet.pooler.databases]
        for client in fleet.clients:
            if client.name not in survey.pool_of:
                database = client.service.database
                yield flag(
                    client.name,
                    f"{client.name} asks {fleet.pooler.name} for database {database.value}, which has no entry",
                    place(database, client.service),
                    workings=(("error", errors.NO_SUCH_DATABASE.format(name=database.value)),),
                    help=f"ask for {listed(names).replace(' and ', ' or ')}, or add an entry for it or for {ANY}",
                )

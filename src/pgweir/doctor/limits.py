"""Findings about what is full, down or queueing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final

from pgweir.analysis.records import Workings
from pgweir.analysis.words import duration, listed, number, plural
from pgweir.doctor.records import Cause
from pgweir.doctor.samples import Trace
from pgweir.doctor.scene import Doing, Pool, Scene
from pgweir.stack import Finding, Severity, errors

MOST_POOLS: Final = 10
"""Findings of one rule. The table of pools has the rest."""
LOOK_INSIDE: Final = "rule out locks and a saturated server before any change of size: give --postgres, with pg_monitor"
_NEARLY: Final = 0.9

REMEDIES: Final[dict[Cause, str]] = {
    "paused": "run RESUME in the console once the maintenance is over",
    "leak": "end those transactions, and fix the code that leaves them open",
    "lock": "end the blocker, or shorten the transactions that take the lock",
    "sessions": "use pool_mode = transaction, or have the clients close idle connections",
    "long-queries": "cancel them, bound them with statement_timeout, or move them to a pool of their own",
    "server": "make the queries cheaper, shed load, or add cores",
    "cap": "see whether the pools under the cap need what they hold",
    "no-servers": "see PgBouncer's log for `server login failed`, and whether PostgreSQL is up and has slots",
    "demand": "shorten the transactions, or see pool-below-demand for a size that carries the load",
}


def found(rule: str, subject: str, message: str, workings: Workings, help: str, *, error: bool) -> Finding:
    severity = Severity.ERROR if error else Severity.WARNING
    return Finding(rule=rule, severity=severity, message=message, subject=subject, workings=workings, help=help)


def lines(label: str, texts: Iterable[str], most: int = 5) -> Workings:
    """Workings under one label; a long list ends in a count."""
    texts = list(texts)
    shown = texts if len(texts) <= most else [*texts[: most - 1], f"and {number(len(texts) - most + 1)} more"]
    return tuple(("" if index else label, text) for index, text in enumerate(shown))


def unreachable(scene: Scene) -> Iterator[Finding]:
    for trace in scene.traces:
        if not trace.failure:
            continue
        workings, name = (("error", trace.failure.text),), title(trace)
        if trace.failure.kind == "full" and trace.kind == "server":
            pooled = Counter({pool.label: pool.gauges[-1].servers for pool in scene.pools if pool.gauges[-1].servers})
            holders = lines("pooled", (f"{number(count)} for {label}" for label, count in pooled.most_common()))
            help = "to see who holds the slots, run the doctor as a superuser or a pg_use_reserved_connections member"
            message = f"{name} is full" + " for the doctor's login" * ("connections for" in trace.failure.text)
            yield found("server-full", scene.server.name, message, workings + holders, help, error=True)
        elif trace.failure.kind == "refused":
            message, help = f"{name} refuses the doctor's login", login_help(trace)
            yield found(f"{trace.kind}-unreachable", trace.label, message, workings, help, error=True)
        else:
            state = "stopped answering" if trace.settings else "does not answer"
            help = "check the address, and that the process is running"
            yield found(f"{trace.kind}-unreachable", trace.label, f"{name} {state}", workings, help, error=True)


def login_help(trace: Trace) -> str:
    if trace.kind == "server":
        return "--postgres needs PostgreSQL's address, and the login of a role with pg_monitor"
    return "--pgbouncer needs the pooler's address, and the login of one of its stats_users"


def title(trace: Trace) -> str:
    return f"{'PostgreSQL' if trace.kind == 'server' else 'PgBouncer'} at {trace.label}"


def server_full(scene: Scene) -> Iterator[Finding]:
    server, backends = scene.server, list(scene.now.backends.values())
    limits = [("PostgreSQL", server.usable, server.full_error, backends)] if scene.activities else []
    for name, most in server.role_limits.value.items():
        own = [backend for backend in backends if backend.usename == name]
        limits.append((f"role {name}", most, errors.ROLE_LIMIT.format(name=name), own))
    for name, most in server.database_limits.value.items():
        own = [backend for backend in backends if backend.datname == name]
        limits.append((f"database {name}", most, errors.DATABASE_LIMIT.format(name=name), own))
    applications = {holder.pid: holder.application for holder in scene.holders if holder.backend}
    for what, most, error, own in limits:
        if own and len(own) >= _NEARLY * most:
            who = Counter(applications[backend.pid] for backend in own)
            states = Counter(backend.state or "hidden" for backend in own)
            workings = (
                *lines("held by", (f"{number(count)} {name}" for name, count in who.most_common())),
                ("state", ", ".join(f"{number(count)} {state}" for state, count in states.most_common())),
                ("next login" if len(own) >= most else "when full", error),
            )
            full = "is full" if len(own) >= most else "is nearly full"
            message = f"{what} {full}, with {number(len(own))} of {plural(most, 'slot')} taken"
            help = "close what is idle or stuck, and bound the largest holder's pool"
            yield found("server-full", server.name, message, workings, help, error=len(own) >= most)


def client_cap(scene: Scene) -> Iterator[Finding]:
    for instance in scene.instances:
        pooler = instance.pooler
        clients = [client for client in instance.census.clients if client.database != "pgbouncer"]
        caps = {("max_client_conn", ""): (pooler.max_client_conn.value, errors.MAX_CLIENT_CONN, clients)}
        for pool in scene.pools:
            by_database, by_user = pool.rules.max_db_client_connections, pool.rules.max_user_client_connections
            database, user = pool.pair
            if pool.instance is instance and _NEARLY * by_database.value <= len(clients):
                own = [client for client in clients if client.database == database]
                scope = "max_db_client_connections", f" for database {database}"
                caps[scope] = by_database.value, errors.MAX_DB_CLIENT_CONNECTIONS, own
            if pool.instance is instance and _NEARLY * by_user.value <= len(clients):
                own = [client for client in clients if client.user == user]
                scope = "max_user_client_connections", f" for user {user}"
                caps[scope] = by_user.value, errors.MAX_USER_CLIENT_CONNECTIONS, own
        for (setting, scope_text), (most, error, own) in caps.items():
            if own and len(own) >= _NEARLY * most:
                who = Counter(f"{client.application_name or 'no name'} at {client.addr}" for client in own)
                has = f"{title(instance.trace)} has {plural(len(own), 'client')}{scope_text}"
                yield found(
                    "client-cap-reached",
                    instance.label,
                    f"{has}, and {setting} is {number(most)}",
                    (
                        *lines("clients", (f"{number(n)} {name}" for name, n in who.most_common())),
                        ("at the cap", error),
                    ),
                    f"unless a client is leaking connections, raise {setting}",
                    error=len(own) >= most,
                )


def queueing(scene: Scene) -> Iterator[Finding]:
    hurting = sorted((pool for pool in scene.pools if pool.cause), key=lambda pool: -pool.flow.waiting)
    for pool in hurting[:MOST_POOLS]:
        seen, timeout = pool.flow, pool.rules.query_wait_timeout.value
        workings = [("flow", f"{number(seen.arrivals)}/s arrive, and {number(seen.served)}/s get a server")]
        if seen.hold and seen.wait is not None:
            workings.append(("each", f"waits {duration(seen.wait)}, then holds a server for {duration(seen.hold)}"))
        doing = [f"{number(round(count, 1))} {what}" for what, count in pool.doing.items() if count >= 0.05]
        in_use = f"{number(round(seen.busy, 1))} of {number(pool.rules.pool_size.value)} in use"
        workings.append(("servers", ": ".join(filter(None, (in_use, ", ".join(doing))))))
        who = Counter(holder.application for holder in scene.holders if holder.pool is pool and holder.client)
        workings += lines("held by", (f"{number(count)} {name}" for name, count in who.most_common()), 3)
        if pool.expiring:
            dropped = f"after {duration(timeout)}, clients are dropped with {errors.QUERY_WAIT_TIMEOUT}"
            workings.append(("error", f"{dropped}; PostgreSQL never sees them"))
        message = f"clients of {pool.label} wait up to {duration(seen.oldest)} for a server: {why(pool)}"
        yield found("pool-queueing", pool.instance.label, message, tuple(workings), _remedy(pool), error=True)


def why(pool: Pool) -> str:
    servers, size = pool.gauges[-1].servers, plural(pool.rules.pool_size.value, "server")
    match pool.suspect:
        case "paused":
            return "the database is paused"
        case "leak":
            return "its servers are held by transactions that were left open"
        case "lock":
            return "its servers are waiting for a lock"
        case "sessions":
            return "session-mode clients keep its servers while they are idle"
        case "long-queries":
            return "long transactions hold its servers"
        case "server" if pool.scene.server.cores:
            return "PostgreSQL is saturated"
        case "server":
            return "its servers are hard at work, so PostgreSQL may be saturated"
        case "cap" if pool.cap:
            setting, cap, under = pool.cap
            largest = sorted(under, key=lambda one: -one.servers)
            holders = (f"{one.database}/{one.user} ({one.servers})" for one in largest if one.servers)
            return f"{setting} {number(cap.value)} is taken up by {listed(holders)}"
        case "no-servers":
            return f"it has {number(servers)} of its {size}, and PostgreSQL is down, refusing logins or slow to admit"
    return f"the load needs more than its {size}"


def _remedy(pool: Pool) -> str:
    if pool.suspect in ("demand", "long-queries") and pool.blind:
        return LOOK_INSIDE
    if pool.suspect == "server" and not pool.scene.server.cores:
        return f"{REMEDIES['server']}; give --cores to learn whether it has room"
    return REMEDIES[pool.suspect]


def saturated(scene: Scene) -> Iterator[Finding]:
    cores, running, contended = scene.server.cores, scene.work[Doing.ON_CPU], scene.work[Doing.CONTENDED]
    blamed = any(pool.cause == "server" for pool in scene.pools)
    if cores and (blamed or running >= 2 * cores.value):
        workings = (("backends", f"{number(running)} {Doing.ON_CPU}, {number(contended)} {Doing.CONTENDED}"),)
        message = f"PostgreSQL has {plural(running + contended, 'backend')} at work on {plural(cores.value, 'core')}"
        yield found("server-saturated", scene.server.name, message, workings, REMEDIES["server"], error=blamed)

"""Findings about work that is done over and over: logins, and preparing statements."""

from collections.abc import Iterator, Sequence
from typing import Final

from pgweir.analysis.words import duration, listed, number, percent, plural
from pgweir.doctor.flow import server_rate
from pgweir.doctor.limits import MOST_POOLS, found, title
from pgweir.doctor.samples import Socket
from pgweir.doctor.scene import Instance, Scene
from pgweir.stack import Finding

_LEAST_REPLACED: Final = 5
_SHORT_LIFE: Final = 30.0
"""Connections churn when several were replaced, at a rate that gives them a mean life shorter than this."""
_MISS_SHARE: Final = 0.1
_LEAST_BINDS: Final = 50


def _churns(per_second: float, open: int, seconds: float) -> bool:
    return per_second * seconds >= _LEAST_REPLACED and per_second * _SHORT_LIFE > open


def _replaced(samples: Sequence[Sequence[Socket]]) -> int:
    """At least this many were closed and opened again. A pool that only grows or only shrinks has replaced none."""
    seen = {socket.identity for sockets in samples for socket in sockets}
    return len(seen) - max(map(len, samples))


def _client_logins(instance: Instance) -> float:
    """Per second, without those that only added to the clients."""
    pulses, censuses = instance.trace.pulses, instance.trace.censuses
    rates = [
        counted.rate("total_client_login_count") for name, counted in instance.counted.items() if name != "pgbouncer"
    ]
    if any(rates):
        clients = [sum(gauges.clients for gauges in pulse.pools.values()) for pulse in pulses]
        return sum(filter(None, rates)) - (max(clients) - clients[0]) / (pulses[-1].at - pulses[0].at)
    seconds = censuses[-1].at - censuses[0].at
    return _replaced([census.clients for census in censuses]) / seconds if seconds else 0.0


def churn(scene: Scene) -> Iterator[Finding]:
    def finding(subject: str, who: str, per_second: float, workings: str, help: str) -> Finding:
        message = f"{who} about {number(float(f'{per_second:.2g}'))} times a second"
        return found("connection-churn", subject, message, (("open", workings),), help, error=False)

    recycle = "raise server_lifetime and server_idle_timeout, and look for clients that hang up inside a transaction"
    keep = "keep connections open in an application pool, with a lifetime of minutes"
    pooled = 0.0
    for instance in scene.instances:
        censuses, name = instance.trace.censuses, title(instance.trace)
        # Clients that the pooler drops have to come back: that is the queue's doing.
        dropping = any(pool.expiring for pool in scene.pools if pool.instance is instance)
        if not dropping and _churns(logins := _client_logins(instance), len(instance.census.clients), scene.seconds):
            clients = plural(len(instance.census.clients) - 1, "client")
            yield finding(instance.label, f"clients reconnect to {name}", logins, clients, keep)
        reopened = _replaced([census.servers for census in censuses]) / scene.seconds if scene.seconds else 0.0
        if _churns(reopened, len(instance.census.servers), scene.seconds):
            pooled += reopened
            lifetime = duration(instance.pooler.server_lifetime.value)
            servers = f"{plural(len(instance.census.servers), 'server')}, with server_lifetime {lifetime}"
            yield finding(instance.label, f"{name} reconnects to PostgreSQL", reopened, servers, recycle)

    rates = {name: server_rate(scene.activities, name, "sessions") for name in scene.now.work}
    if rates and scene.seconds and not pooled:
        sizes = [len(activity.backends) for activity in scene.activities]
        # A backend reports its session up to ten seconds late, so those that were there from the start may count too.
        logins = sum(rates.values()) - (max(sizes) + 1) / scene.seconds
        if _churns(logins, sizes[-1], scene.seconds):
            busiest = listed(
                name for name in sorted(rates, key=lambda name: -rates[name]) if rates[name] >= logins / 10
            )
            backends = f"{plural(sizes[-1], 'backend')}; the logins are to {busiest}"
            help = f"{keep}; behind a pooler, {recycle}" if scene.instances else f"{keep}, or pool through PgBouncer"
            yield finding(scene.server.name, "PostgreSQL starts a new backend", sum(rates.values()), backends, help)


def statement_misses(scene: Scene) -> Iterator[Finding]:
    for instance in scene.instances:
        cap = instance.pooler.max_prepared_statements.value
        # New servers miss until they are warm. Only a cache that is full evicts.
        full = {server.database for server in instance.servers.values() if 0 < cap <= server.prepared_statements}
        for database in sorted(full & instance.counted.keys())[:MOST_POOLS]:
            counted = instance.counted[database]
            binds, parses = (counted.rate(f"total_{name}_count") or 0.0 for name in ("bind", "server_parse"))
            if binds * counted.seconds >= _LEAST_BINDS and parses >= _MISS_SHARE * binds:
                yield found(
                    "prepared-cache-misses",
                    instance.label,
                    f"{percent(min(1.0, parses / binds))} of the prepared statements that run on {database} miss"
                    " the cache, and are prepared again",
                    (
                        ("rate", f"{number(parses)} parses/s for {number(binds)} executions/s"),
                        ("cache", f"servers are at max_prepared_statements {number(cap)}"),
                    ),
                    "raise max_prepared_statements to the number of statements in regular use",
                    error=False,
                )

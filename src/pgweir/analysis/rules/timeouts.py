"""Rules about timeouts that disagree from one layer to the next."""

from collections.abc import Iterator

from pgweir.analysis.clients import Client, certain, place
from pgweir.analysis.rules.registry import flag, rule
from pgweir.analysis.survey import Route, Survey
from pgweir.analysis.words import cited, duration, number
from pgweir.stack import NEVER, UNLIMITED, Basis, Finding, Severity, Value, errors


def _named(name: str, timeout: Value[float]) -> str:
    return cited(f"{name} {duration(timeout.value)}", timeout)


def _on(timeout: Value[float]) -> bool:
    return timeout.known and 0 < timeout.value < NEVER


@rule("timeouts-out-of-order", Severity.WARNING, "stack")
def timeouts_out_of_order(survey: Survey) -> Iterator[Finding]:
    """An outer layer gives up before the layer inside it does.

    The inner layer then goes on waiting or working for a caller who has gone. A client that is queued in PgBouncer
    keeps its place even if it hangs up, and cannot be cancelled. PgBouncer's `query_timeout` closes the server
    connection without a cancel, so only a shorter `statement_timeout` stops the query. A timeout below the usual
    length of a query is reported too, and one below its 99th percentile is a note.

    Fix: order them from the inside out: the query, `statement_timeout`, the pooler's timeouts, the application pool's
    timeout, the caller's deadline.

    Ignore it if the outer timeout is meant only as a last resort.
    """
    for pool in survey.pools:
        query, server = pool.rules.query_timeout, pool.server
        if server and _on(query) and _on(statement := server.statement_timeout) and statement.value >= query.value:
            yield flag(
                pool.pooler.name,
                f"{pool.pooler.name} drops a slow query's connection before {server.name} cancels it, so it runs on",
                query.origin,
                workings=(("outer", _named("query_timeout", query)), ("inner", _named("statement_timeout", statement))),
                help=f"set statement_timeout below {duration(query.value)}",
            )
    for name, route in survey.routes.items():
        yield from _outlasting_the_caller(survey.clients[name], route)
        yield from _shorter_than_the_work(survey.clients[name], route)


def _outlasting_the_caller(client: Client, route: Route) -> Iterator[Finding]:
    work, own = client.service.work, client.service.pool
    deadline, acquire = work.deadline, own.acquire_timeout
    if work.on_deadline.value == "continue" and deadline.value < acquire.value:
        yield flag(
            client.name,
            f"{client.name} goes on waiting for a connection after its caller has given up",
            place(acquire, own, client.service),
            workings=(("outer", _named("deadline", deadline)), ("inner", _named("acquire timeout", acquire))),
            help=f"set {own.spelling('acquire_timeout')} below {duration(deadline.value)}",
        )
    if (pool := route.pool) and pool.can_queue:
        queue = min(pool.rules.query_wait_timeout, pool.rules.query_timeout, key=lambda timeout: timeout.value)
        if _on(queue) and deadline.value < queue.value:
            yield flag(
                client.name,
                f"{pool.pooler.name} keeps requests of {client.name} queued after their callers have given up",
                place(queue, pool.pooler),
                workings=(("outer", _named("deadline", deadline)), ("inner", _named("query_wait_timeout", queue))),
                help=f"set query_wait_timeout to {duration(deadline.value)} or less",
            )


def _shorter_than_the_work(client: Client, route: Route) -> Iterator[Finding]:
    work = client.service.work
    query, idle = (
        work.query_time.value,
        work.other_time.value * (work.in_transaction.value and work.hold.value == "request"),
    )
    limits = [("deadline", work.deadline, work.request_time)]
    if pool := route.pool:
        limits.append(("query_timeout", pool.rules.query_timeout, query))
        limits.append(("transaction_timeout", pool.rules.transaction_timeout, query + idle))
    if server := route.server:
        limits.append(("statement_timeout", server.statement_timeout, query))
        limits.append(("transaction_timeout", server.transaction_timeout, query + idle))
    for name, timeout, usual in limits:
        slow = usual + work.tail_time
        if _on(timeout) and timeout.value <= slow:
            mostly = timeout.value <= usual
            takes = f"{duration(usual)} on average" + ("" if mostly else f", and {duration(slow)} once in 100 times")
            yield flag(
                client.name,
                f"{name} of {duration(timeout.value)} ends work of {client.name} that takes {takes}",
                timeout.origin,
                help=f"raise {name} well above {duration(slow)}, or shorten the work",
                minor=not mostly,
            )


@rule("idle-timeout-mismatch", Severity.WARNING, "stack")
def idle_timeout_mismatch(survey: Survey) -> Iterator[Finding]:
    """The next layer closes idle connections that a pool still holds.

    PgBouncer's `client_idle_timeout` and PostgreSQL's `idle_session_timeout` close a connection without the pool
    knowing. After a quiet spell, its next caller gets a dead one. It is a note for pools that test a connection before
    they hand it out. `server_lifetime` does not matter here: clients never see it.

    Fix: keep the pool's idle timeout below the other, with a minimum size of 0, or switch the other off.

    Ignore it if the pool sends keepalives, or tests connections on checkout (`pool_pre_ping`).
    """
    for name, route in survey.routes.items():
        client = survey.clients[name]
        own = client.service.pool
        if not (own.kind.known and client.keeps_connections):
            continue
        if route.pool and not route.pool.session:
            closer, setting, timeout = (
                route.pool.pooler.name,
                "client_idle_timeout",
                route.pool.rules.client_idle_timeout,
            )
        elif route.server:
            closer, setting, timeout = route.server.name, "idle_session_timeout", route.server.idle_session_timeout
        else:
            continue
        floor = own.min_size.value
        kept = min(NEVER if floor else own.idle_timeout.value, own.max_lifetime.value)
        if _on(timeout) and kept >= timeout.value:
            ages = "max_lifetime" if floor or "idle_timeout" not in own.traits.spellings else "idle_timeout"
            yield flag(
                name,
                f"{closer} closes connections that have been idle for {duration(timeout.value)}, and {name} keeps them"
                f" {'for ever' if kept == NEVER else f'for {duration(kept)}'}",
                place(own.idle_timeout, own) if own.idle_timeout.origin.file else timeout.origin,
                workings=(("closes", _named(setting, timeout)),),
                help=f"set {own.spelling(ages)} below {duration(timeout.value)}, or switch {setting} off",
                minor=own.traits.checks_after < timeout.value,
            )
    for pool in survey.pools:
        kept = pool.pooler.server_idle_timeout.value or NEVER
        if pool.server and _on(timeout := pool.server.idle_session_timeout) and kept >= timeout.value:
            yield flag(
                pool.pooler.name,
                f"{pool.server.name} closes the idle connections of {pool.pooler.name}, which then logs"
                f' "{errors.SERVER_CRASHED}"',
                timeout.origin,
                help=f"set server_idle_timeout below {duration(timeout.value)}",
                minor=True,
            )


@rule("wait-unbounded", Severity.WARNING, "stack")
def wait_unbounded(survey: Survey) -> Iterator[Finding]:
    """Callers can wait for a connection for ever.

    pgxpool, `database/sql`, asyncpg, node-postgres and r2dbc-pool have no timeout by default, and
    `query_wait_timeout = 0` removes PgBouncer's. An exhausted pool then shows as a hang and growing memory, with no
    error that names it. It is a note where the timeout is given with each call, which files do not show.

    Fix: set the pool's timeout, or give every caller a deadline.

    Ignore it if every caller has a deadline; say so with `work.deadline`.
    """
    for client in survey.clients.values():
        service, own = client.service, client.service.pool
        waits = (
            own.kind.value not in ("none", "django") and own.max_size.value < UNLIMITED and own.acquire_timeout.known
        )
        if waits and own.acquire_timeout.value == service.work.deadline.value == NEVER:
            per_call = own.timeout_per_call
            yield flag(
                client.name,
                f"callers of {client.name} wait for ever when all {number(own.max_size.value)} connections are busy"
                + (", unless each brings a deadline" if per_call else ""),
                place(own.acquire_timeout, own, service),
                help="pass a deadline with every call" if per_call else f"set {own.spelling('acquire_timeout')}",
                minor=per_call,
            )
    for pool in survey.pools:
        wait = pool.rules.query_wait_timeout
        if wait.known and wait.value == pool.rules.query_timeout.value == NEVER and pool.can_queue:
            message = f"clients of {pool.pooler.name} wait for ever when no server comes free"
            yield flag(pool.pooler.name, message, wait.origin, help="set query_wait_timeout")


@rule("abandoned-backends", Severity.WARNING, "stack")
def abandoned_backends(survey: Survey) -> Iterator[Finding]:
    """Queries that were given up on keep their slots, outside every pool's count.

    When a client drops in mid-query, or `query_timeout` fires, the connection is closed without a cancel and another
    is opened. The old backend runs on. With slow queries and retries they pile up, so a claim that fits is no proof
    of safety. It is a note if no load is stated.

    Fix: set `client_connection_check_interval` in PostgreSQL, or a `statement_timeout` no longer than the timeout
    that gives up.

    Ignore it if each role has its own `statement_timeout`.
    """
    for route in survey.all_routes:
        server, client, pool = route.server, route.client, route.pool
        if not server or server.client_connection_check_interval.value or not certain(server.max_connections):
            continue
        if client and client.service.work.on_deadline.value == "disconnect" and _on(client.service.work.deadline):
            subject, timeout = client.name, client.service.work.deadline
        elif pool and pool.rules.query_timeout.origin.basis is not Basis.ESTIMATE and _on(pool.rules.query_timeout):
            subject, timeout = pool.pooler.name, pool.rules.query_timeout
        else:
            continue
        if not 0 < server.statement_timeout.value <= timeout.value:
            yield flag(
                subject,
                f"{subject} drops queries after {duration(timeout.value)}, and {server.name} lets them run on, in slots"
                " that no pool counts",
                timeout.origin,
                help="set client_connection_check_interval = 1s in PostgreSQL, or a statement_timeout",
                minor=survey.budgets[server.name].likely_busy is None,
            )

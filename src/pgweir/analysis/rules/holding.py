"""Rules about code that holds a connection for too long: leaks, slow requests and nested acquires."""

from collections.abc import Iterator

from pgweir.analysis.clients import place
from pgweir.analysis.demand import mostly_idle
from pgweir.analysis.rules.registry import flag, rule
from pgweir.analysis.survey import Survey
from pgweir.analysis.words import duration, number, percent, plural
from pgweir.stack import NEVER, UNLIMITED, Finding, Severity


@rule("connection-leak", Severity.ERROR, "sizing")
def connection_leak(survey: Survey) -> Iterator[Finding]:
    """Some requests never return their connection.

    Each leak takes one connection out of its pool for good, so failure follows the number of calls, not the load, and
    a restart cures it for a while. A larger pool only delays it.

    Fix: find the code path with the pool's leak detection or `pgweir.watch`. Close every result, and release in a
    `finally` block.

    Ignore it if the scenario models a leak on purpose.
    """
    for client in survey.clients.values():
        service, leak = client.service, client.service.work.leak
        if not leak.value:
            continue
        message = f"{percent(leak.value)} of the requests to {client.name} never return their connection"
        workings = []
        if (size := service.pool.max_size.value) < UNLIMITED:
            calls = size / leak.value
            message += f": each pool is empty after about {plural(round(calls), 'call')}"
            if station := survey.application_stations.get(client.name):
                rate = station.queue.load / service.work.held_time
                workings = [("time", f"{number(calls)} calls / {number(rate)}/s per pool = {duration(calls / rate)}")]
        yield flag(
            client.name,
            message,
            leak.origin,
            workings=tuple(workings),
            help="find the code path that keeps it; a larger pool only delays the failure",
        )


@rule("nested-acquire", Severity.ERROR, "sizing")
def nested_acquire(survey: Survey) -> Iterator[Finding]:
    """Callers that hold one connection while they ask for another can deadlock the pool.

    Once as many callers as the pool has connections each hold one, none can get its second. N callers need N + 1
    connections. It is a warning if the number of concurrent callers is not bounded by the scenario.

    Fix: run the inner query on the transaction that is already open.

    Ignore it if fewer callers than the pool's size can ever run at once.
    """
    for client in survey.clients.values():
        service, size = client.service, client.service.pool.max_size
        if not service.work.nested.value or size.value >= UNLIMITED:
            continue
        users = max(step.users for step in service.load.steps) if service.load.closed else UNLIMITED
        callers = min(users, service.threads.value if service.threads and service.threads.known else UNLIMITED)
        if callers >= size.value:
            enough = f"; {plural(callers, 'caller')} would need {number(callers + 1)}" if callers < UNLIMITED else ""
            yield flag(
                client.name,
                f"{client.name} stalls when {plural(size.value, 'caller')} in one process each hold a connection and"
                " ask for another",
                service.work.nested.origin,
                help=f"run the inner query on the connection that is already held{enough}",
                sure=callers < UNLIMITED and size.known,
            )


@rule("connection-held", Severity.WARNING, "multiplexing")
def connection_held(survey: Survey) -> Iterator[Finding]:
    """A request keeps its connection through other work that takes longer than its queries.

    The pool then limits concurrent requests, not concurrent queries: 30 connections held through a 60 s stream carry
    half a request a second. It is a note while the pool still carries the load.

    Fix: give the connection back before streaming, calling another service or rendering.

    Ignore it if few such requests run at once.
    """
    for client in survey.clients.values():
        work, size = client.service.work, client.service.per_process.value
        if not mostly_idle(work) or work.in_transaction.value or size >= UNLIMITED:
            continue
        station, slots = survey.application_stations.get(client.name), size * client.pools("steady")
        yield flag(
            client.name,
            f"{client.name} holds a connection for {duration(work.held_time)} to run"
            f" {duration(work.held_time - work.other_time.value)} of queries",
            work.hold.origin,
            workings=(
                ("capacity", f"{number(slots)} / {duration(work.held_time)} = {number(slots / work.held_time)}/s"),
            ),
            help="give the connection back before the rest of the request",
            minor=not station or station.queue.stable,
        )


@rule("idle-in-transaction", Severity.WARNING, "multiplexing")
def idle_in_transaction(survey: Survey) -> Iterator[Finding]:
    """Open transactions pin connections while nothing runs in them.

    They hold a server connection even under transaction pooling, keep their locks, and hold back vacuum. Pools fill
    while the server is nearly idle, so a higher limit does not help.

    Fix: commit before the slow work. Set `idle_in_transaction_session_timeout` to end those that are forgotten.

    Ignore it if the transaction has to span that work, and few run at once.
    """
    for name, route in survey.routes.items():
        work = survey.clients[name].service.work
        if not (work.in_transaction.value and (mostly_idle(work) or work.leak.value)):
            continue
        guarded = route.server and route.server.idle_in_transaction_session_timeout.value
        time = "for good when it leaks" if work.leak.value else f"for {duration(work.other_time.value)} per request"
        yield flag(
            name,
            f"{name} stays idle in a transaction {time}, and pins a server connection meanwhile",
            work.in_transaction.origin,
            help="commit before the slow work" + ("" if guarded else ", and set idle_in_transaction_session_timeout"),
        )


@rule("leak-detection-off", Severity.WARNING, "sizing")
def leak_detection_off(survey: Survey) -> Iterator[Finding]:
    """A pool that can report leaks has that switched off.

    Without it, a leak looks like a pool that is too small, and nothing says which code holds the connections. It is a
    note, unless the scenario has a leak.

    Fix: set the threshold above the longest time for which a connection is rightly held. HikariCP ignores one below
    2 s or above `maxLifetime`.

    Ignore it if leaks are found in some other way.
    """
    for client in survey.clients.values():
        pool = client.service.pool
        if pool.kind.value in ("hikari", "pgweir") and pool.leak_threshold.value == NEVER:
            yield flag(
                client.name,
                f"{client.name} has leak detection switched off",
                place(pool.leak_threshold, pool, client.service),
                help=f"set {pool.spelling('leak_threshold')} above the longest time that a connection should be held",
                minor=not client.service.work.leak.value,
            )

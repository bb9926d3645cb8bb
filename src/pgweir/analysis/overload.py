"""What happens, and when, to a request that finds no free connection: what each side sees, in the real words."""

import math
from collections.abc import Iterator

from msgspec import structs

from pgweir.analysis.clients import Client
from pgweir.analysis.demand import longest_wait
from pgweir.analysis.pools import Pool
from pgweir.analysis.records import Exit, Timeline
from pgweir.analysis.survey import Route, Survey
from pgweir.analysis.words import duration, number, plural
from pgweir.stack import NEVER, UNLIMITED, Server, errors


def timeline_of(survey: Survey, route: Route) -> Timeline:
    client, pool, server = route.client, route.pool, route.server
    deadline = client.service.work.deadline.value if client else NEVER
    exits = [*(_in_application(client) if client else ()), *(_at_pooler(pool, deadline) if pool else ())]
    if client and pool:
        exits.extend(_client_caps(survey, client, pool))
    budget = survey.budgets[server.name] if server else None
    if server and budget and (not budget.fits or (client and client.unbounded and not pool)):
        exits.append(_refusal(server, client, pool))
    exits.sort(key=lambda exit: NEVER if exit.at_s is None else exit.at_s)
    first = next((exit for exit in exits if exit.reached and exit.id not in ("notice", "reserve")), None)
    quiet = "; PostgreSQL sees nothing" if budget and budget.complete and budget.limit_known else ""
    if first and first.at_s:
        verdict = f"Under overload a caller waits {duration(first.at_s)} and then sees {first.application}{quiet}."
    elif first:
        verdict = f"When {first.node} is full, callers see {first.application}."
    elif exits:
        verdict = f"Under overload callers wait for ever{quiet}."
    else:
        verdict = "What callers see under overload is not known."
    return Timeline(subject=route.names[0], exits=exits, verdict=verdict)


def _when(seconds: float) -> float | None:
    return seconds if 0 < seconds < NEVER else None


def _in_application(client: Client) -> Iterator[Exit]:
    pool, deadline = client.service.pool, client.service.work.deadline.value
    timeout = pool.acquire_timeout.value
    if pool.kind.known and pool.max_size.value < UNLIMITED:
        yield Exit(
            id="acquire",
            title=f"{pool.program} gives up",
            node=client.name,
            at_s=_when(timeout),
            reached=timeout < NEVER and timeout <= deadline,
            application=pool.timeout_error if timeout < NEVER else f"{pool.program} blocks until its caller gives up",
            database="nothing",
        )
    if deadline < NEVER:
        yield Exit(
            id="deadline",
            title="The caller gives up",
            node=client.name,
            at_s=deadline,
            reached=deadline < timeout,
            application=pool.timeout_error if pool.kind.value in ("pgx", "database-sql") else "its own deadline",
            database="nothing",
        )


def _at_pooler(pool: Pool, deadline: float) -> Iterator[Exit]:
    pooler, rules = pool.pooler, pool.rules
    timeout, error = min(
        (rules.query_wait_timeout.value, errors.QUERY_WAIT_TIMEOUT),
        (pooler.query_timeout.value or NEVER, errors.QUERY_TIMEOUT_QUEUED),
    )
    notify, reserve = pooler.query_wait_notify.value, rules.reserve_pool_size.value
    longest = min(longest_wait(pool) if pool.can_queue else 0, deadline, timeout)
    exits = (
        Exit(
            id="notice",
            title="A notice, and the wait goes on",
            node=pooler.name,
            at_s=_when(notify and math.floor(notify) + 1),  # PgBouncer needs more whole seconds than the setting.
            reached=False,
            application=f"NOTICE: {errors.QUEUED_NOTICE}" if notify else "a queued client gets no notice",
            database="nothing",
        ),
        Exit(
            id="reserve",
            title="The reserve opens",
            node=pooler.name,
            at_s=_when(reserve and pooler.reserve_pool_timeout.value),
            reached=False,
            application="a server, if the reserve has one left" if reserve else "the reserve is empty",
            database=f"up to {plural(reserve, 'more connection')}" if reserve else "nothing",
        ),
        Exit(
            id="timeout",
            title="The pooler gives up",
            node=pooler.name,
            at_s=_when(timeout),
            reached=False,
            application=f"FATAL 08P01 {error} and a closed socket" if timeout < NEVER else "query_wait_timeout is 0",
            database="nothing",
        ),
    )
    return (structs.replace(exit, reached=exit.at_s is not None and exit.at_s <= longest) for exit in exits)


def _client_caps(survey: Survey, client: Client, pool: Pool) -> list[Exit]:
    """The first cap on clients that this one can run into, if any."""
    return [
        Exit(
            id="client_cap",
            title=f"Client {number(cap.value.value + 1)} is refused",
            node=pool.pooler.name,
            at_s=0.0,
            reached=True,
            application=_as_seen(f"FATAL 08P01 {cap.error}", client),
            database="nothing",
        )
        for cap in survey.client_caps[pool.fleet]
        if cap.arriving.rollout > cap.admits("rollout") and any(other is client for other in cap.clients)
    ][:1]


def _as_seen(refusal: str, client: Client | None) -> str:
    if client and (pool := client.service.pool).traits.grows_in_background:
        return f"{pool.timeout_error}, as {pool.program} hides the refusal and retries"
    return refusal


def _refusal(server: Server, client: Client | None, pool: Pool | None) -> Exit:
    error = f"FATAL 53300 {server.full_error}"
    seen = f"a longer queue or, in a pool that has no server yet, {error}" if pool else _as_seen(error, client)
    return Exit(
        id="refused",
        title=f"Login {number(server.usable + 1)} is refused",
        node=server.name,
        at_s=0.0,
        reached=True,
        application=seen,
        database=error,
    )

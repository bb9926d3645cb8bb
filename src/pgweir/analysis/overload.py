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
    if server and not survey.budgets[server.name].fits:
        exits.append(_refusal(server, client, pool))
    exits.sort(key=lambda exit: NEVER if exit.at_s is None else exit.at_s)
    ends = [exit for exit in exits if exit.reached and exit.id in ("acquire", "deadline", "timeout")]
    refusals = [exit for exit in exits if exit.id == "refused"]
    if refusals and server:
        verdict = f"When {server.name} is full, callers see {refusals[0].application}."
    elif ends:
        verdict = (
            f"Under overload a caller waits {duration(ends[0].at_s or 0)} and then sees {ends[0].application};"
            " PostgreSQL sees nothing."
        )
    else:
        verdict = "Under overload callers wait for ever, and PostgreSQL sees nothing."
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
            application=pool.timeout_error if timeout < NEVER else "no timeout: it blocks until its caller gives up",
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
            application=f"NOTICE: {errors.QUEUED_NOTICE}" if notify else "nothing: query_wait_notify is off",
            database="nothing",
        ),
        Exit(
            id="reserve",
            title="The reserve opens",
            node=pooler.name,
            at_s=_when(reserve and pooler.reserve_pool_timeout.value),
            reached=False,
            application="a server, if the reserve has one left" if reserve else "nothing: the reserve is empty",
            database=f"up to {plural(reserve, 'more connection')}" if reserve else "nothing",
        ),
        Exit(
            id="timeout",
            title="The pooler gives up",
            node=pooler.name,
            at_s=_when(timeout),
            reached=False,
            application=f"FATAL 08P01 {error} and a closed socket" if timeout < NEVER else "no timeout: it waits on",
            database="nothing",
        ),
    )
    return (structs.replace(exit, reached=exit.at_s is not None and exit.at_s <= longest) for exit in exits)


def _refusal(server: Server, client: Client | None, pool: Pool | None) -> Exit:
    error = f"FATAL 53300 {server.full_error}"
    if pool:
        seen = f"a longer queue or, in a pool that has no server yet, {error}"
    elif client and (own := client.service.pool).traits.grows_in_background:
        seen = f"no refusal, which {own.program} hides and retries, but {own.timeout_error}"
    else:
        seen = error
    return Exit(
        id="refused",
        title=f"Login {number(server.usable + 1)} is refused",
        node=server.name,
        at_s=0.0,
        reached=True,
        application=seen,
        database=error,
    )

"""Rules about PostgreSQL's own limits: its slots, and those of roles and databases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final

from pgweir.analysis.budget import claim_workings, terms_of
from pgweir.analysis.claims import total
from pgweir.analysis.clients import Client, certain, place
from pgweir.analysis.cuts import way_to_fit
from pgweir.analysis.demand import loaded, peak_load
from pgweir.analysis.pools import Pool
from pgweir.analysis.records import PHASES, Budget, ByPhase, Gap, Phase, Term, Workings, by_phase
from pgweir.analysis.rules.registry import flag, rule
from pgweir.analysis.survey import Survey
from pgweir.analysis.words import WHEN, at_least, cited, listed, number, plural
from pgweir.stack import UNLIMITED, Finding, Server, Severity, Value, errors

_CEILINGS: Final = {"django": 'set OPTIONS["pool"]', "none": "give it a pool"}
"""How to get a ceiling, for the kinds that have no setting for one."""


@rule("server-slots-exceeded", Severity.ERROR, "stack")
def server_slots_exceeded(survey: Survey) -> Iterator[Finding]:
    """More connections can reach a server than it admits.

    Replicas, processes and pool sizes multiply, and PgBouncer's size applies to every (database, user) pair in every
    instance. Nothing reads `max_connections`, and PostgreSQL has no queue: it refuses the first login too many. The
    claim is counted when steady, with every autoscaler at its ceiling, and in a rollout at that ceiling, which is
    reached when the load is already at its worst. A pool with no ceiling counts for what its load keeps busy.
    It is only a warning if `max_connections` is not known.

    Fix: lower the pool sizes, the autoscaler's ceiling or the surge; set `max_db_connections`; or pool through
    PgBouncer in transaction mode. Raise `max_connections` only if the server has the memory.

    Ignore it if something that the files do not show keeps the pools from filling together.
    """
    for server in survey.stack.servers:
        budget = survey.budgets[server.name]
        if budget.fits:
            yield from _flooded(survey, server, budget)
            continue
        phase = next(phase for phase in PHASES if budget.claim[phase] > budget.usable)
        origin, help = way_to_fit(budget.terms.rollout, budget.usable, survey.stations)
        admits = f"admits {number(budget.usable)}"
        if not budget.limit_known:
            admits = f"would admit {number(budget.usable)} by default; its max_connections is not known"
        likely = [] if budget.likely_busy is None else [("likely", f"{number(budget.likely_busy)} busy on average")]
        pools = survey.pools_on[server.name]
        yield flag(
            server.name,
            f"{_amount(budget.terms[phase])} can reach {server.name}{WHEN[phase]}, which {admits}",
            origin if origin.file else place(server.max_connections, server),
            workings=(
                *_workings(budget.terms, phase),
                ("limit", budget.limit),
                *_false_comfort(pools, budget),
                *likely,
                ("error", server.full_error),
            ),
            help=help + _other_ways(pools, budget),
            sure=budget.limit_known,
        )


def _flooded(survey: Survey, server: Server, budget: Budget) -> Iterator[Finding]:
    """A pool with no ceiling has no claim to count, but it opens at least what its load keeps busy."""
    clients = [client for client in survey.clients_of(server) if client.unbounded]
    needed = peak_load(clients, lambda client: client.service.work.held_time) or 0
    if needed > budget.usable:
        names = listed(client.name for client in clients if loaded(client.service))
        yield flag(
            server.name,
            f"with no ceiling, {names} can open the {plural(needed, 'connection')} that the load needs on average,"
            f" and {server.name} admits {number(budget.usable)}",
            clients[0].origin,
            workings=(("limit", budget.limit), ("error", server.full_error)),
            help="hold connections for less time, or raise max_connections; a ceiling would turn refusals into waits",
            sure=budget.limit_known,
        )


def _false_comfort(pools: Sequence[Pool], budget: Budget) -> Workings:
    """A cap on clients that is below the claim looks like a ceiling, but is one only if it is below the limit too."""
    caps = {pool.fleet: pool.pooler.max_client_conn.value * pool.fleet.copies.count.rollout for pool in pools}
    if budget.usable < (clients := sum(caps.values())) < sum(pool.ceiling("rollout") for pool in pools):
        return (("clients", f"max_client_conn admits {number(clients)}, which does not save it"),)
    return ()


def _other_ways(pools: Sequence[Pool], budget: Budget) -> str:
    if (budget.likely_busy or 0) >= budget.usable:
        return "; the load itself needs more than the server has, so shorten the work or raise max_connections"
    if any(pool.session and client.keeps_connections for pool in pools for client in pool.clients):
        return "; in session mode that turns errors into waits, so also set pool_mode = transaction"
    return "" if pools else "; or pool through PgBouncer"


def _amount(terms: Sequence[Term]) -> str:
    return at_least(all(term.known for term in terms)) + plural(total(terms), "connection")


def _workings(terms: ByPhase[list[Term]], phase: Phase) -> Workings:
    """The phase that first fails and, since the help is sized for it, the worst."""
    worse = total(terms.rollout) > total(terms[phase])
    worst: Phase = "rollout" if total(terms.rollout) > total(terms.scaled) else "scaled"
    return claim_workings(terms[phase]) + (claim_workings(terms[worst], worst) if worse else ())


@rule("role-limit-exceeded", Severity.ERROR, "stack")
def role_limit_exceeded(survey: Survey) -> Iterator[Finding]:
    """More connections can log in as a role than its `CONNECTION LIMIT` admits.

    A role's limit spans all databases, and is checked before the server's slots: logins fail while the server still
    has room.

    Fix: lower the pools that use the role, set `max_user_connections` in PgBouncer, or raise the limit with
    `ALTER ROLE`.

    Ignore it if the role is a superuser, to which the limit does not apply.
    """
    for server in survey.stack.servers:
        yield from _over_limits(
            survey,
            server,
            "role",
            server.role_limits,
            errors.ROLE_LIMIT,
            lambda client: client.service.user,
            lambda pool: pool.rules.user,
        )


@rule("database-limit-exceeded", Severity.ERROR, "stack")
def database_limit_exceeded(survey: Survey) -> Iterator[Finding]:
    """More connections can reach a database than its `CONNECTION LIMIT` admits.

    A database's limit spans all roles. PgBouncer counts `max_db_connections` for each entry, so two entries that lead
    to one database can together pass it.

    Fix: lower the pools that reach the database, or raise the limit with `ALTER DATABASE`.

    Ignore it if those clients are superusers, who are counted but never refused.
    """
    for server in survey.stack.servers:
        yield from _over_limits(
            survey,
            server,
            "database",
            server.database_limits,
            errors.DATABASE_LIMIT,
            lambda client: client.service.database,
            lambda pool: pool.rules.dbname,
        )


def _over_limits(
    survey: Survey,
    server: Server,
    noun: str,
    limits: Value[Mapping[str, int]],
    error: str,
    of_client: Callable[[Client], Value[str]],
    of_pool: Callable[[Pool], str],
) -> Iterator[Finding]:
    users: dict[str, tuple[list[Client], list[Pool]]] = {name: ([], []) for name in limits.value}
    for client in survey.clients_of(server):
        if (name := of_client(client)).known and name.value in users:
            users[name.value][0].append(client)
    for pool in survey.pools_on[server.name]:
        if of_pool(pool) in users:
            users[of_pool(pool)][1].append(pool)
    for who, limit in limits.value.items():
        terms = _terms(*users[who])
        if phase := next((phase for phase in PHASES if total(terms[phase]) > limit), None):
            origin, help = way_to_fit(terms.rollout, limit, survey.stations)
            yield flag(
                server.name,
                f"{_amount(terms[phase])} can reach {noun} {who}{WHEN[phase]}, which admits {number(limit)}",
                origin if origin.file else limits.origin,
                workings=(
                    *_workings(terms, phase),
                    ("limit", cited(f"CONNECTION LIMIT {number(limit)}", limits)),
                    ("error", error.format(name=who)),
                ),
                help=help,
                sure=certain(limits),
            )


def _terms(clients: list[Client], pools: list[Pool]) -> ByPhase[list[Term]]:
    return by_phase(lambda phase: terms_of(clients, pools, phase))


@rule("pool-unbounded", Severity.WARNING, "stack")
def pool_unbounded(survey: Survey) -> Iterator[Finding]:
    """A service that connects straight to a server has no ceiling on its connections.

    Go's `database/sql`, Django without a pool, and SQLAlchemy's `NullPool` open a connection for every concurrent
    caller. When queries slow down, callers pile up, and the service takes every slot that the server has.

    Fix: give the pool a maximum. If the number of threads bounds it, say so with `threads` in the scenario.

    Ignore it if concurrency is limited in some other way.
    """
    for server in survey.stack.servers:
        for client in survey.clients_of(server):
            # Where it is not known how Django is started, its threads are not known to be unbounded.
            if client.unbounded and (client.service.pool.kind.value != "django" or client.service.processes.known):
                yield flag(
                    client.name,
                    f"{client.name} opens a connection to {server.name} for every concurrent caller, with no ceiling",
                    client.origin,
                    help=f"{_CEILINGS.get(client.service.pool.kind.value, f'set {client.setting}')}, or state its"
                    " threads per process in pgweir.toml",
                )


@rule("claim-incomplete", Severity.WARNING, "stack")
def claim_incomplete(survey: Survey) -> Iterator[Finding]:
    """A factor of a server's budget is not in the files.

    pgweir does not guess a worker count, the number of users behind a wildcard entry, or `max_connections`. It counts
    the least that is possible, and gives the value at which the budget breaks. This is a note, unless more users can
    log in to a pooler than there is room for.

    Fix: add the line that the finding gives to `pgweir.toml`. `pgweir init` writes that file.

    Ignore it if you know that the value is well below the break-even.
    """
    for budget in survey.budgets.values():
        if budget.limit_known and not budget.fits:
            continue  # That is an error at the lower bound already.
        by_subject: dict[str, list[Gap]] = {}
        for gap in budget.gaps:
            by_subject.setdefault(gap.subject, []).append(gap)
        for subject, gaps in by_subject.items():
            *others, last = gaps
            if others:
                message = f"{listed(gap.what for gap in gaps)} of {subject} are not known"
                workings = tuple((gap.key, gap.break_even) for gap in gaps)
            else:
                message, workings = f"{last.what} of {subject} is not known: {last.break_even}", last.workings
            yield flag(
                subject,
                message,
                gaps[0].origin,
                workings=workings,
                help=f"in pgweir.toml, add {listed([*(f'{gap.key} = N' for gap in others), last.add])}",
                minor=not any(gap.likely_over for gap in gaps),
            )


@rule("target-unknown", Severity.WARNING, "stack")
def target_unknown(survey: Survey) -> Iterator[Finding]:
    """The files do not say which server a service or pooler connects to.

    The address is often in a secret. What can be opened is still counted, but against no server, and every server's
    claim is then a lower bound. It is a note, unless the files have only one pooler or server to connect to, and it
    would not fit there.

    Fix: name the server in `pgweir.toml`, with `via` for a service or `server` for a pooler.

    Ignore it if the server is checked elsewhere.
    """
    by_subject: dict[str, ByPhase[list[Term]]] = {}
    for phase in PHASES:
        for term in survey.unplaced_budget.terms[phase] if survey.unplaced_budget else ():
            by_subject.setdefault(term.subject, ByPhase([], [], []))[phase].append(term)
    largest = max(survey.unplaced, key=lambda client: client.opens.rollout, default=None)
    for subject, own in by_subject.items():
        client = None if survey.pools_in.get(subject) else survey.clients[subject]
        risk = _if_the_only_target(survey) if client and client is largest else ""
        if client and not client.each.known:
            extent = "nor is its pool size"
        else:
            counts = {total(own[phase]): phase for phase in reversed(PHASES)}
            figures = listed(f"{number(count)}{WHEN[phase]}" for count, phase in sorted(counts.items()))
            extent = f"and it can open {at_least(all(term.known for term in own.rollout))}{figures}"
        yield flag(
            subject,
            f"what {subject} connects to is not known, {extent}{risk}",
            own.rollout[0].origin,
            workings=claim_workings(own.rollout),
            help=f'in pgweir.toml, give {subject} {"via" if client else "server"} = "NAME", and describe that server'
            " under [[postgres]] if the files do not",
            minor=not risk,
        )


def _if_the_only_target(survey: Survey) -> str:
    """What follows if every unplaced service connects to the only candidate, where that would not fit."""
    if len(survey.fleets) == 1:
        ((cap, *_),) = survey.client_caps.values()
        name, limit, claim = cap.fleet.pooler.name, cap.admits("rollout"), cap.arriving.rollout
    elif len(survey.budgets) == 1 and not survey.fleets:
        (budget,) = survey.budgets.values()
        name, limit, claim = budget.name, budget.known_usable or UNLIMITED, budget.claim.rollout
    else:
        return ""
    claim += sum(client.opens.rollout for client in survey.unplaced)
    return f"; if that is {name}, {number(claim)} can reach it, and it admits {number(limit)}" if claim > limit else ""

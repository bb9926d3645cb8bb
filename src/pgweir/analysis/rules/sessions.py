"""Rules about pool modes: what a session pins, and what is lost when it is not pinned."""

from collections.abc import Iterator
from typing import Final

from pgweir.analysis.budget import claim_workings
from pgweir.analysis.clients import Client, certain, place
from pgweir.analysis.demand import loaded
from pgweir.analysis.pools import Limit, Pool
from pgweir.analysis.records import PHASES
from pgweir.analysis.rules.registry import flag, rule
from pgweir.analysis.survey import Survey
from pgweir.analysis.words import WHEN, cited, duration, listed, number, plural
from pgweir.stack import NEVER, Basis, Finding, Severity, errors

_FEATURES: Final = {
    "advisory-locks": (
        "session advisory locks",
        "the unlock runs on another backend, and the lock stays on a pooled one",
        "use transaction-level locks (pg_advisory_xact_lock)",
    ),
    "listen": ("LISTEN", "notifications go to whichever client has that backend, or to none", ""),
    "set": ("SET", "the setting stays on the backend, and passes to other clients", "use SET LOCAL or ALTER ROLE"),
    "temp-tables": ("temporary tables", "the next transaction may not find them", "use ON COMMIT DROP"),
    "sql-prepare": ("SQL PREPARE", "it is never tracked, so EXECUTE fails on another backend", "prepare in the driver"),
    "held-cursors": ("WITH HOLD cursors", "the next fetch may not find the cursor", "fetch inside one transaction"),
}
"""What each is called, what goes wrong, and what to use in its place."""

_HARMLESS_PARAMETERS: Final = frozenset({"extra_float_digits"})
_WEIGHTY_PARAMETERS: Final = frozenset(
    {"options", "search_path", "statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"}
)


@rule("session-pool-starved", Severity.ERROR, "multiplexing")
def session_pool_starved(survey: Survey) -> Iterator[Finding]:
    """In session mode, more pooled clients stay connected than there are servers.

    A session keeps its server until it disconnects, and an application pool does not disconnect. So each of its
    connections needs a server of its own, whatever the load, and the rest wait until `query_wait_timeout`. A smaller
    PgBouncer pool only turns PostgreSQL's errors into waits. It is a note for clients that connect for each request,
    unless their load is stated, in which case `pool-below-demand` judges it.

    Fix: use `pool_mode = transaction`, or shrink the application pools until they fit.

    Ignore it if the application pools never grow that far.
    """
    for limit in survey.limits:
        pools = [pool for pool in limit.pools if pool.session and pool.rules.pool_mode.known and limit.known]
        clients = [client for pool in pools for client in pool.clients]
        staying = [client for client in clients if client.keeps_connections]
        unjudged = [client for client in clients if client.keeps_connections or not loaded(client.service)]
        if found := _starved(limit, pools, staying, lasting=True) or _starved(limit, pools, unjudged, lasting=False):
            yield found


def _starved(limit: Limit, pools: list[Pool], clients: list[Client], *, lasting: bool) -> Finding | None:
    for phase in PHASES:
        wanted, instances = sum(client.opens[phase] for client in clients), limit.fleet.serving(phase)
        if wanted <= (servers := limit.most * instances):
            continue
        rules, pooler = pools[0].rules, limit.fleet.pooler
        wait = rules.query_wait_timeout.value
        fate = (
            "wait for ever" if wait == NEVER else f"wait up to {duration(wait)}, then get {errors.QUERY_WAIT_TIMEOUT}"
        )
        who, when = ("pooled client", "whatever the load") if lasting else ("client", "while they are connected")
        return flag(
            pooler.name,
            f"in session mode, {plural(wanted, who)} of {limit.label}{WHEN[phase]} each need a server {when}, and"
            f" there are {number(servers)}",
            place(rules.pool_mode, pooler),
            workings=(
                *claim_workings([client.term(phase) for client in clients], "clients"),
                ("limit", limit.times([plural(instances, "instance")] if instances > 1 else [])),
                ("the rest", fate),
            ),
            help=f"set pool_mode = transaction, or shrink the application pools to {number(servers)} in all",
            sure=certain(rules.pool_mode, limit.value) and limit.fleet.copies.known,
            minor=not lasting,
        )
    return None


def _mode(pool: Pool) -> str:
    return cited(f"pool_mode = {pool.rules.pool_mode.value}", pool.rules.pool_mode)


def _reset(pool: Pool) -> str:
    if pool.pooler.server_reset_query_always.value:
        return "server_reset_query_always clears that state after each transaction, so its owner loses it too"
    return "server_reset_query (DISCARD ALL) is not run in this mode"


@rule("session-feature-lost", Severity.ERROR, "modes")
def session_feature_lost(survey: Survey) -> Iterator[Finding]:
    """A service keeps state in its session, behind transaction or statement pooling.

    Each transaction may run on another backend, and `server_reset_query` is not run in these modes. Session advisory
    locks, `LISTEN`, `SET`, temporary tables, SQL `PREPARE` and held cursors stay behind, and pass to other clients.
    Light load hides it, because the same backend keeps coming back.

    Fix: use the transaction-level form, or give that work a direct connection or a session-mode entry. Migration
    tools that take an advisory lock need the same.

    Ignore it if the state is set and used within one transaction.
    """
    for client, pool in survey.pooled():
        features = client.service.session_features
        for feature in () if pool.session else features.value:
            name, harm, instead = _FEATURES[feature]
            yield flag(
                client.name,
                f"{client.name} uses {name} through {pool.pooler.name}: {harm}",
                place(features, client.service),
                workings=(("mode", _mode(pool)), ("reset", _reset(pool))),
                help=f"{instead}{', or ' if instead else ''}connect directly or in session mode",
                sure=certain(pool.rules.pool_mode, features),
            )


@rule("transaction-block-refused", Severity.ERROR, "modes")
def transaction_block_refused(survey: Survey) -> Iterator[Finding]:
    """A service opens transactions through a pool in statement mode.

    Statement mode releases the server after every statement, so it disconnects a client that leaves a transaction
    open.

    Fix: use `pool_mode = transaction`, or run the driver in autocommit.

    Ignore it if each transaction is sent as one message.
    """
    for client, pool in survey.pooled():
        work = client.service.work
        if pool.rules.pool_mode.value == "statement" and (work.transaction_block.value or work.in_transaction.value):
            yield flag(
                client.name,
                f"{pool.pooler.name} disconnects {client.name} at its first BEGIN",
                place(pool.rules.pool_mode, pool.pooler),
                workings=(("mode", _mode(pool)), ("error", errors.TRANSACTION_BLOCK)),
                help="set pool_mode = transaction",
                sure=certain(pool.rules.pool_mode),
            )


def _untracked(client: Client, pool: Pool) -> list[str]:
    """What the client sends at startup and the pooler does not carry to servers."""
    harmless = pool.pooler.tracked_parameters
    return [name for name in client.service.startup_parameters.value if name.lower() not in harmless]


def _ignored(pool: Pool) -> set[str]:
    return {name.lower() for name in pool.pooler.ignore_startup_parameters.value}


@rule("startup-parameter-refused", Severity.ERROR, "modes")
def startup_parameter_refused(survey: Survey) -> Iterator[Finding]:
    """A service sends a startup parameter that the pooler refuses.

    PgBouncer accepts only the parameters that it tracks and those in `ignore_startup_parameters`. Any other fails the
    login.

    Fix: set the parameter with `ALTER ROLE ... SET`, and stop sending it. If it does not matter, list it in
    `ignore_startup_parameters`.

    Ignore it if the parameter is not sent to this address.
    """
    for client, pool in survey.pooled():
        if refused := [name for name in _untracked(client, pool) if name.lower() not in _ignored(pool)]:
            sent = client.service.startup_parameters
            yield flag(
                client.name,
                f"{pool.pooler.name} refuses every login of {client.name}, which sends {listed(refused)}",
                place(sent, client.service),
                workings=(("error", errors.UNSUPPORTED_PARAMETER.format(name=refused[0])),),
                help="set it with ALTER ROLE ... SET, or list it in ignore_startup_parameters",
                sure=certain(sent, pool.pooler.ignore_startup_parameters),
            )


@rule("startup-parameter-dropped", Severity.WARNING, "modes")
def startup_parameter_dropped(survey: Survey) -> Iterator[Finding]:
    """A startup parameter is accepted by the pooler, and never reaches PostgreSQL.

    `ignore_startup_parameters` drops what it lists. A client that sends `statement_timeout` or `search_path` then runs
    without it, and is not told. It is a note if no listed service is known to send it.

    Fix: set the parameter with `ALTER ROLE ... SET`, or with `SET LOCAL` in each transaction.

    Ignore it if the server's own value is the one that you want.
    """
    help = "set it with ALTER ROLE ... SET, or with SET LOCAL"
    warned = set()
    for client, pool in survey.pooled():
        dropping = _ignored(pool) - _HARMLESS_PARAMETERS
        if dropped := [name for name in _untracked(client, pool) if name.lower() in dropping]:
            warned.add(pool.pooler.name)
            message = f"{pool.pooler.name} drops {listed(dropped)}, which {client.name} sends when it connects"
            yield flag(client.name, message, place(client.service.startup_parameters, client.service), help=help)
    for pooler in survey.stack.poolers:
        ignored = pooler.ignore_startup_parameters
        dropped = [name for name in ignored.value if name.lower() in _WEIGHTY_PARAMETERS]
        if dropped and pooler.name not in warned and ignored.origin.basis is Basis.GIVEN:
            message = f"{pooler.name} drops {listed(dropped)} when a client sends it at startup"
            yield flag(pooler.name, message, ignored.origin, help=help, minor=True)


@rule("prepared-statements-untracked", Severity.ERROR, "prepared")
def prepared_statements_untracked(survey: Survey) -> Iterator[Finding]:
    """A driver names its prepared statements, and the pooler does not track them.

    Outside session mode, a statement that was prepared on one server is run on another. It fails with "does not exist"
    or "already exists", or another client's statement of that name runs. PgBouncer tracks statements when
    `max_prepared_statements` is above 0: the default is 200 from 1.24 and 0 in 1.21 to 1.23, and before that the
    setting does not exist. It is a warning if the drivers are not known.

    Fix: set `max_prepared_statements = 200` on 1.21 or later, or switch named statements off in the driver.

    Ignore it if no client names a statement.
    """
    for pool in survey.pools:
        pooler = pool.pooler
        if pool.session or pool.rules.tracked_statements:
            continue
        cap = pooler.max_prepared_statements
        if pooler.has("max_prepared_statements"):
            why, fix = cited("max_prepared_statements = 0", cap), "set max_prepared_statements = 200"
        else:
            why, fix = f"{pooler.program} cannot track them", "upgrade PgBouncer to 1.24 or later"
        at = place(cap if cap.origin.file else pooler.version, pooler)
        sure = certain(pool.rules.pool_mode, cap) and (cap.origin.basis is not Basis.DEFAULT or certain(pooler.version))
        workings = (("mode", _mode(pool)), ("tracking", why))
        drivers = [(client, client.service.pool.prepared_statements) for client in pool.clients]
        for client, prepares in drivers:
            if prepares.value and prepares.known:
                traits = client.service.pool.traits
                name = traits.statement_name.format(1)
                seen = f"{errors.STATEMENT_MISSING.format(name=name)}, or {errors.STATEMENT_EXISTS.format(name=name)}"
                yield flag(
                    client.name,
                    f"{client.name} names its prepared statements, and {pooler.name} does not track them",
                    at,
                    workings=(*workings, ("driver", cited("named statements", prepares)), ("error", seen)),
                    help=f"{fix}, or switch them off: {traits.prepared_off}" if traits.prepared_off else fix,
                    sure=sure and certain(prepares),
                )
        if not (drivers and all(prepares.known for _, prepares in drivers)):
            message = f"{pooler.name} does not track prepared statements, so any client that names one will fail"
            yield flag(pooler.name, message, at, workings=workings, help=fix, sure=False)


@rule("prepared-cache-too-small", Severity.WARNING, "prepared")
def prepared_cache_too_small(survey: Survey) -> Iterator[Finding]:
    """The services of a pool use more distinct statements than the pooler keeps on each server.

    Nothing fails: PgBouncer evicts the least recently used statement, and prepares it again on demand. But the server
    then parses and plans over and over.

    Fix: raise `max_prepared_statements` to the number of statements in regular use.

    Ignore it if most of those statements are rare.
    """
    for pool in survey.pools:
        preparing = [client.service for client in pool.clients if client.service.pool.prepared_statements.value]
        used, kept = sum(service.work.statements.value for service in preparing), pool.rules.tracked_statements
        if 0 < kept < used and any("statements" in service.work.given for service in preparing):
            yield flag(
                pool.pooler.name,
                f"{pool.limit.label} keeps {number(kept)} of {plural(used, 'statement')} on each server, so the rest"
                " are parsed again and again",
                place(pool.pooler.max_prepared_statements, pool.pooler),
                help=f"raise max_prepared_statements to {number(used)}",
            )

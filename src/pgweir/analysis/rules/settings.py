"""Rules about settings that do not do what they say, and the entries of what the readers report."""

from collections.abc import Iterator

from pgweir.analysis.clients import certain, place
from pgweir.analysis.pools import Pool, mode_overrides
from pgweir.analysis.rules.registry import describe, flag, rule
from pgweir.analysis.survey import Survey
from pgweir.analysis.words import duration, number
from pgweir.stack import UNLIMITED, Basis, Component, Finding, Origin, Pooler, Server, Severity
from pgweir.stack.component import Scalar

describe(
    "config-rejected",
    Severity.ERROR,
    None,
    """The real program refuses a line, and does not start.

    The commonest cause is a comment after a value in `pgbouncer.ini`: there are no trailing comments, so it becomes
    part of the value. The analysis goes on with the value that was meant.

    Fix: correct the line.

    Ignore it if the file is a template that something rewrites before the program reads it.
    """,
)

describe(
    "file-unreadable",
    Severity.WARNING,
    None,
    """A file that may hold settings could not be read.

    It is broken or too large. The other files are still checked, but this one may add to them or override them.

    Fix: correct the file.

    Ignore it if the file has nothing to do with connections.
    """,
)

describe(
    "include-not-found",
    Severity.WARNING,
    None,
    """An included file was not found, so it may override what was read.

    Includes often have a path that exists only in the container or on the server.

    Fix: put a copy beside the file that includes it.

    Ignore it if that file sets nothing about connections.
    """,
)

describe(
    "setting-misread",
    Severity.ERROR,
    None,
    """PgBouncer loads a line, but takes it otherwise than it was meant.

    `pool_size=abc` is 0 and so unlimited, `010` is 8, and a comment after a text value becomes part of it. It is an
    error on the `*` entry, which is not checked at load and then refuses every client; otherwise a warning.

    Fix: write a plain value, and put comments on lines of their own.

    Ignore it if that reading is the one that you meant.
    """,
)

describe(
    "ignore-unused",
    Severity.WARNING,
    None,
    """An `[[ignore]]` table suppresses nothing.

    Its finding has gone, or it names a rule that does not exist. Left in place, it would hide the finding's return.

    Fix: remove the table, or correct its `rule` or `subject`.

    Ignore it if the finding arises only in an environment that this run left out.
    """,
)


@rule("setting-unavailable", Severity.ERROR)
def setting_unavailable(survey: Survey) -> Iterator[Finding]:
    """A setting is newer than the version in use.

    PgBouncer and PostgreSQL both refuse to start on a setting that they do not know. It is a warning if the version
    is only assumed, and for a pool size of 0, which means unlimited only from PgBouncer 1.24.

    Fix: upgrade, or remove the setting.

    Ignore it if the stated version is out of date.
    """
    reported = {(found.file, found.line) for found in survey.stack.findings if found.rule == "config-rejected"}
    owners: tuple[Server | Pooler, ...] = (*survey.stack.servers, *survey.stack.poolers)
    for owner in owners:
        for part in (owner, *owner.databases, *owner.users) if isinstance(owner, Pooler) else (owner,):
            for name, value in part.given.items():
                declared = part.declarations()[name]
                if value.origin.basis is not Basis.GIVEN or (value.origin.file, value.origin.line) in reported:
                    continue
                if isinstance(declared, Scalar) and declared.since > owner.release:
                    since = ".".join(map(str, declared.since))
                    where = "" if part is owner else f" for one {type(part).__name__.lower()}"
                    yield flag(
                        owner.name,
                        f"{owner.program} has no {name}{where}, and does not start with it",
                        value.origin,
                        help=f"upgrade to {since} or later, or remove it",
                        sure=certain(owner.version),
                    )
    for pool in survey.pools:
        size, pooler = pool.rules.pool_size, pool.pooler
        if size.value >= UNLIMITED and size.origin.basis is Basis.GIVEN and pooler.release < (1, 24):
            message = f"{pooler.program} does not take a {pool.size_setting} of 0 to mean unlimited"
            yield flag(pooler.name, message, size.origin, help="give a size, or upgrade to 1.24 or later", sure=False)


@rule("settings-conflict", Severity.WARNING)
def settings_conflict(survey: Survey) -> Iterator[Finding]:
    """Two settings cannot both hold.

    A minimum is above its maximum, or the reserved slots leave none to use. Some programs refuse to start, and others
    quietly pick one of the two.

    Fix: change one of them.

    Ignore it if one is overridden where the program runs.
    """
    reported = {(found.file, found.line) for found in survey.stack.findings}
    parts: list[tuple[str, Component]] = [(server.name, server) for server in survey.stack.servers]
    parts += [(service.name, service.pool) for service in survey.stack.services]
    for subject, part in parts:
        for key, cause in part.contradictions():
            value = part.given.get(key)
            if value and value.known and (value.origin.file, value.origin.line) not in reported:
                name = value.origin.key or key
                yield flag(subject, f"{name} of {subject}: {cause}", value.origin, help="change one of the two")


@rule("setting-ignored", Severity.WARNING)
def setting_ignored(survey: Survey) -> Iterator[Finding]:
    """A setting is accepted, and has no effect.

    The program does not read it, replaces it with a value of its own, or needs another setting first. Examples are
    `POSTGRES_MAX_CONNECTIONS` on the `postgres` image, a HikariCP value that is out of range, and `server_reset_query`
    outside session mode. It is a note where no harm follows.

    Fix: use the setting that the finding names, or remove the line.

    Ignore it if the line is kept for another environment.
    """
    for pooler in survey.stack.poolers:
        for message, at, help, minor in _without_effect(pooler, survey.pools_in[pooler.name]):
            if at.basis is Basis.GIVEN:
                yield flag(pooler.name, message, at, help=help, minor=minor)
    for server in survey.stack.servers:
        whole = server.transaction_timeout.value
        for name in ("statement_timeout", "idle_in_transaction_session_timeout"):
            if 0 < whole <= (timeout := getattr(server, name)).value:
                message = f"{name} never fires: transaction_timeout ends the session after {duration(whole)}"
                yield flag(server.name, message, timeout.origin, help=f"set it below {duration(whole)}", minor=True)


def _without_effect(pooler: Pooler, pools: list[Pool]) -> Iterator[tuple[str, Origin, str, bool]]:
    """For each: what happens, where, what to do, and whether it is harmless."""
    modes = {pooler.pool_mode.value, *mode_overrides(pooler).values()}
    reset, cap = pooler.server_reset_query, pooler.max_prepared_statements
    if pooler.pool_mode.known:
        if "session" not in modes and reset.value and not pooler.server_reset_query_always.value:
            message = f"server_reset_query is not run in {pooler.pool_mode.value} mode"
            yield message, reset.origin, "do not count on it to clear session state", True
        if modes == {"session"} and cap.value and pooler.has("max_prepared_statements"):
            yield "max_prepared_statements does nothing in session mode", cap.origin, "remove it", True
    if pooler.kind.value != "pgweir":
        for name in ("max_waiting", "queue_target"):
            if (own := getattr(pooler, name)).value:
                yield f"PgBouncer has no {name}", own.origin, 'remove it, or set kind = "pgweir"', False
        for user in pooler.users:
            if user.query_wait_timeout and user.query_wait_timeout.value and not pooler.query_wait_timeout.value:
                message = f"the query_wait_timeout of user {user.name} is not enforced while the global one is 0"
                yield message, user.query_wait_timeout.origin, "set the global one too", False
    for pool in pools:
        floor, size = pool.rules.min_pool_size, pool.rules.pool_size
        if floor.value and size.known and not floor.value <= size.value < UNLIMITED:
            effect = (
                "does nothing in an unlimited pool" if size.value >= UNLIMITED else f"stops at {number(size.value)}"
            )
            yield f"min_pool_size {floor.value} {effect}", floor.origin, f"keep it within {pool.size_setting}", False


@rule("setting-overridden", Severity.WARNING)
def setting_overridden(survey: Survey) -> Iterator[Finding]:
    """Another line takes the place of a setting.

    The last of two assignments wins, a second `[pgbouncer]` header resets everything before it, and a database's or
    user's own value beats the global one. It is a note where that is the usual way to write it.

    Fix: remove the line that loses, so that nobody edits it in vain.

    Ignore it if the override is deliberate.
    """
    for pooler in survey.stack.poolers:
        size = pooler.default_pool_size
        if size.origin.basis is Basis.GIVEN and pooler.databases and all(entry.pool_size for entry in pooler.databases):
            yield flag(
                pooler.name,
                f"default_pool_size {number(size.value)} applies to no pool: every database has its own pool_size",
                place(size, pooler),
                help="change pool_size in [databases] instead",
                minor=True,
            )

"""Where the live settings differ from the files."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

from msgspec import structs

from pgweir.analysis.clients import certain, place
from pgweir.analysis.words import listed
from pgweir.doctor import settings
from pgweir.doctor.limits import title
from pgweir.doctor.scene import Instance, Scene
from pgweir.readers.pgbouncer_ini_keys import PGWEIR_SETTINGS, SETTINGS
from pgweir.stack import Basis, Component, Database, Finding, Origin, Pooler, Server, Severity, Stack, User, Value
from pgweir.stack.component import Scalar
from pgweir.stack.forms import duration_text

_POOLER: Final = [name for name in Pooler.declarations() if name in SETTINGS or name in PGWEIR_SETTINGS]
_SERVER: Final = [
    "max_connections", "superuser_reserved_connections", "reserved_connections", "statement_timeout",
    "transaction_timeout", "idle_in_transaction_session_timeout", "idle_session_timeout",
    "client_connection_check_interval",
]  # fmt: skip
_HELP: Final = "deploy the file and reload or restart, or bring the file up to date"


def closest(scene: Scene, alternatives: Sequence[Stack]) -> Stack:
    """Of dev and prod, say, the one that is running."""
    return min(alternatives, key=lambda files: (len(list(uncompared(scene, files))), len(list(drift(scene, files)))))


def uncompared(scene: Scene, files: Stack) -> Iterator[str]:
    if scene.instances and not files.poolers:
        yield "The files have no PgBouncer settings to compare."
    if scene.activities and not _configured(files):
        yield "The files have no PostgreSQL settings to compare."


def drift(scene: Scene, files: Stack) -> Iterator[Finding]:
    """Files do not say which address is which, so each program is compared with the one that it is most like."""
    for instance in scene.instances:
        yield from min((list(_pooler(instance, written)) for written in files.poolers), key=len, default=[])
    if scene.postgres and scene.activities:
        names = [name for name in _SERVER if name not in settings.masked_settings(scene.postgres)]
        who = title(scene.postgres)
        compared = (list(_compare(who, scene.server, written, names)) for written in _configured(files))
        yield from min(compared, key=len, default=[])


def located[C: Component](running: C, written: Sequence[C]) -> C:
    """`running`, in which each value that a file agrees with has that file's line, so that findings point at it."""
    if len(written) != 1:
        return running
    agreed = {
        name: Value(value.value, structs.replace(given.origin, basis=Basis.LIVE))
        for name, value in running.given.items()
        if (given := written[0].given.get(name)) and given.origin.file and given.value == value.value
    }
    return running.with_(**agreed)


def _configured(files: Stack) -> list[Server]:
    return [server for server in files.servers if server.max_connections.known]


def _pooler(instance: Instance, written: Pooler) -> Iterator[Finding]:
    running, who = instance.pooler, title(instance.trace)
    yield from _compare(who, running, written, _POOLER)
    ours, theirs = ({entry.name: entry for entry in pooler.databases} for pooler in (running, written))
    if missing := [name for name in theirs if name not in ours and name != "*"]:
        yield _finding(who, f"{who} has no entry for {listed(missing)}", theirs[missing[0]].origin)
    if theirs and "*" not in theirs and (extra := [name for name in ours if name not in theirs]):
        yield _finding(who, f"{who} has an entry for {listed(extra)}, which the files lack", written.origin)
    for name, entry in ours.items():
        if counterpart := theirs.get(name) or theirs.get("*"):
            names = [*settings.DATABASE_COLUMNS.values(), "user"]
            yield from _overrides(who, f" of database {name}", running, entry, counterpart, names)
    users = {user.name: user for user in running.users}
    doubtful, shown = settings.doubtful_users(instance.trace, running), settings.user_settings(instance.trace)
    for user in ({name: User(name) for name in users} | {user.name: user for user in written.users}).values():
        names = [name for name in shown if not (user.name in doubtful and name.endswith("size"))]
        yield from _overrides(who, f" of user {user.name}", running, users.get(user.name, User()), user, names)


def _overrides[C: (Database, User)](
    who: str, scope: str, pooler: Pooler, running: C, written: C, names: Iterable[str]
) -> Iterator[Finding]:
    """An override that changes nothing cannot be told from none."""
    for name in dict.fromkeys(names):
        usual = getattr(pooler, "default_pool_size" if name == "pool_size" else name, None)
        ours, theirs = (part.given.get(name) for part in (running, written))
        if theirs and not theirs.value and not name.endswith("size"):  # On these lines, a cap of 0 inherits.
            theirs = None
        declared = written.declarations()[name]
        if isinstance(declared, Scalar) and declared.since <= pooler.release:
            yield from _difference(who, name + scope, ours or usual, theirs or usual, written)


def _compare[C: (Pooler, Server)](who: str, running: C, written: C, names: Iterable[str]) -> Iterator[Finding]:
    if certain(running.version, written.version) and running.release != written.release:
        message = f"{who} is {running.program}, but the files say {written.program}"
        yield _finding(who, message, place(written.version, written))
    written = written.with_(version=running.version)  # A default that changed between versions is not drift.
    for name in names:
        if running.has(name):
            yield from _difference(who, name, getattr(running, name), getattr(written, name), written)


def _difference(
    who: str, setting: str, ours: Value[Any] | None, theirs: Value[Any] | None, written: Component
) -> Iterator[Finding]:
    if (theirs and not theirs.known) or _text(ours) == _text(theirs):
        return
    given = theirs is not None and theirs.origin.basis not in (Basis.DEFAULT, Basis.LIVE)
    said = f"say {_text(theirs)}" if given else f"leave it at {_text(theirs)}"
    at = place(theirs, written) if theirs else written.origin
    yield _finding(who, f"{setting} is {_text(ours)} in {who}, but the files {said}", at)


def _text(value: Value[Any] | None) -> str:
    match value and value.value:
        case None | "" | ():
            return "none"
        case float(seconds):
            return duration_text(seconds)
        case tuple(words):
            return ", ".join(sorted(words))
        case other:
            return str(int(other) if isinstance(other, bool) else other)


def _finding(who: str, message: str, at: Origin) -> Finding:
    return Finding(
        rule="config-drift",
        severity=Severity.WARNING,
        message=message,
        file=at.file,
        line=at.line,
        source=at.text,
        subject=who.rpartition(" at ")[2],
        help=_HELP,
    )

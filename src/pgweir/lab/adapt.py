"""From the user's stack to the one that the lab can really run, and that it therefore predicts for."""

import resource
from importlib.metadata import version
from typing import Final

from pgweir.lab.pools import REAL_POOLS
from pgweir.lab.programs import Program
from pgweir.lab.sandbox import LabError
from pgweir.stack import Component, Pooler, Server, Service, Stack, duration_text

MAX_RATE: Final = 20_000
MAX_SECONDS: Final = 3600
MAX_DAEMONS: Final = 64
MAX_SLOTS: Final = 10_000
MAX_CLIENTS: Final = 20_000
_SPARE_FILES: Final = 200


def require_modest(stack: Stack) -> None:
    """Refuse what one machine cannot run, before anything is started."""
    daemons, clients = len(stack.servers) + sum(pooler.replicas.value for pooler in stack.poolers), 0
    for service in stack.services:
        most = max([service.max_replicas.value, *(step.replicas or 0 for step in service.load.steps)])
        target = stack.target_of(service)
        daemons += most if isinstance(target, Pooler) and target.sidecar.value else 0
        clients += most * service.processes.value * max(1, min(service.pool.min_size.value, service.per_process.value))
    steps = [step for service in stack.services for step in service.load.steps]
    for count, limit, what in (
        (sum(service.peak_rate for service in stack.services), MAX_RATE, "requests/s"),
        (max(step.end for step in steps), MAX_SECONDS, "seconds of load (--duration shortens it)"),
        (max(step.users for step in steps), MAX_CLIENTS, "users"),
        (daemons, MAX_DAEMONS, "servers and poolers"),
        (sum(server.max_connections.value for server in stack.servers), MAX_SLOTS, "server slots"),
        (clients, _allow_files() - _SPARE_FILES, "open connections"),
    ):
        if count > limit:
            cause = f"needs {count:,.0f} {what}, and the lab's limit is {limit:,}; `pgweir simulate` can run it"
            raise LabError(cause, stack.origin.file)


def _allow_files() -> int:
    """Raise the limit on open files, which the servers inherit, as far as is allowed and needed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = MAX_CLIENTS + _SPARE_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_CLIENTS + _SPARE_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, files), hard))
    return files


def as_found(stack: Stack, postgres: Program, pgbouncer: Program | None) -> tuple[Stack, list[str]]:
    """The stack with the programs that were found and without what a sleeping query cannot show; and what changed."""
    notes: list[str] = []
    parts: list[Server | Pooler | Service] = []
    for server in stack.servers:
        found = server.with_(version=postgres.version[0], cores=None)
        if "connect_time" in server.given:
            notes.append(f"{server.name}: connect_time is replaced by the time that a login takes on this machine")
        if server.cores:
            notes.append(f"{server.name}: cores is left out, since the lab's queries sleep and use no CPU")
        parts.append(_within_version(server, found, notes))
    for pooler in stack.poolers:
        if pgbouncer and pooler.kind.value == "pgbouncer":
            release = "{}.{}".format(*pgbouncer.version)
            parts.append(_within_version(pooler, pooler.with_(version=release, connect_time=None), notes))
        else:
            parts.append(pooler.with_(kind="pgweir", connect_time=None))
            notes.append(f"{pooler.name} is `pgweir proxy`, which shares the simulator's core")
    for service in stack.services:
        work, pool = service.work, service.pool
        if work.parse_time.value:
            notes.append(f"{service.name}: parse_time of {duration_text(work.parse_time.value)} is left out")
        if pool.kind.value not in REAL_POOLS:
            notes.append(
                f"{service.name}: the pool is not the real one ({pool.program}), but pgweir's core with its policy"
            )
        parts.append(service.with_(work=work.with_(parse_time=None)))
    return stack.replacing(*parts), notes


def libraries(stack: Stack) -> list[str]:
    """The real pools that it runs, with their versions."""
    pools = [service.pool for service in stack.services if service.pool.kind.value in REAL_POOLS]
    return sorted({f"{pool.program} {version(pool.program)}" for pool in pools})


def _within_version[C: Server | Pooler](written: C, found: C, notes: list[str]) -> C:
    if "version" in written.given and written.release != found.release:
        notes.append(f"{written.name}: the scenario has {written.program}; both sides use {found.program}")

    def trimmed[P: Component](part: P) -> P:
        newer = [name for name in part.given if getattr(type(part), name).since > found.release]
        notes.extend(f"{written.name}: {name} is left out, since {found.program} lacks it" for name in newer)
        tables = {name: [trimmed(each) for each in table] for name, table in part.parts.items()}
        return part.with_(**dict.fromkeys(newer), **tables)

    return trimmed(found)

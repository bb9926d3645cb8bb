"""Findings about who holds connections without using them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Final

from msgspec import structs

from pgweir.analysis.records import Workings
from pgweir.analysis.words import duration, listed, number, plural
from pgweir.doctor.limits import MOST_POOLS, REMEDIES, found, lines
from pgweir.doctor.samples import AdvisoryLock, Backend
from pgweir.doctor.scene import STUCK, Holder, Pool, Scene
from pgweir.stack import Finding, Severity

_QUERY_LENGTH: Final = 200


def _by_application(holders: Sequence[Holder]) -> Workings:
    """Oldest first."""
    groups: dict[str, list[Holder]] = defaultdict(list)
    for holder in sorted(holders, key=lambda holder: -holder.silence):
        groups[holder.application].append(holder)
    texts = []
    for name, group in groups.items():
        ages = " to ".join(dict.fromkeys(duration(round(holder.silence, 1)) for holder in (group[-1], group[0])))
        pids = listed(str(holder.pid) for holder in group)
        texts.append(f"{number(len(group))} {name}, idle for {ages}; pid {pids}{_query(group[0].backend)}")
    return lines("held by", texts)


def _query(backend: Backend | None) -> str:
    return f"; query: {backend.query[:_QUERY_LENGTH]}" if backend and backend.query else ""


def _in_transaction(holder: Holder) -> bool:
    """Outside session mode, a client keeps its server only while it is in one."""
    return holder.backend.idle_in_transaction if holder.backend else bool(holder.pool and not holder.pool.session)


def idle_in_transaction(scene: Scene) -> Iterator[Finding]:
    if not (idle := [holder for holder in scene.holders if holder.silence >= STUCK and _in_transaction(holder)]):
        return
    pools = Counter(holder.pool for holder in idle if holder.pool)
    pinned = (
        f"{number(n)} of the {number(pool.rules.pool_size.value)} of {pool.label}" for pool, n in pools.most_common()
    )
    blockers = {pid for backend in scene.now.backends.values() for pid in backend.blocked_by}
    timeout = scene.server.idle_in_transaction_session_timeout.value
    guard = f"lower {{}} from {duration(timeout)}" if timeout else "set {}"
    yield found(
        "idle-in-transaction-holders",
        scene.server.name,
        f"{plural(len(idle), 'connection')} {'is' if len(idle) == 1 else 'are'} idle in a transaction, the oldest for"
        f" {duration(round(max(holder.silence for holder in idle), 1))}",
        (*_by_application(idle), *lines("servers", pinned)),
        f"commit or roll back on every path, and {guard.format('idle_in_transaction_session_timeout')}",
        error=any(pool.cause == "leak" for pool in pools) or any(holder.pid in blockers for holder in idle),
    )


def idle_sessions(scene: Scene) -> Iterator[Finding]:
    idle: dict[Pool, list[Holder]] = defaultdict(list)
    for holder in scene.holders:
        if holder.pool and holder.pool.session and holder.client and not _in_transaction(holder):
            starving = holder.pool.cause == "sessions" and not holder.client.query_age
            if starving or holder.silence >= STUCK:
                idle[holder.pool].append(holder)
    for pool in sorted(idle, key=lambda pool: (not pool.cause, -len(idle[pool])))[:MOST_POOLS]:
        size, now = pool.rules.pool_size.value, pool.gauges[-1]
        kept = f"{number(len(idle[pool]))} of the {plural(size, 'server')} of {pool.label}"
        waiting = f", with {plural(now.cl_waiting, 'client')} waiting" if now.cl_waiting else ""
        finding = found(
            "session-clients-idle",
            pool.instance.label,
            f"idle session-mode clients keep {kept}{waiting}",
            _by_application(idle[pool]),
            REMEDIES["sessions"],
            error=pool.cause == "sessions",
        )
        yield finding if pool.cause or now.sv_active >= size else structs.replace(finding, severity=Severity.NOTE)


def lock_waits(scene: Scene) -> Iterator[Finding]:
    """One finding for each backend at the head of a chain. Under a hot lock that may change from sample to sample."""
    pinned = {pool for pool in scene.pools if pool.cause == "lock"}
    seen = next((one for one in reversed(scene.activities) if any(b.blockers for b in one.backends.values())), None)
    if not seen or not (pinned or seen is scene.now):
        return
    chains: dict[int, list[Backend]] = defaultdict(list)
    for backend in seen.backends.values():
        if backend.blockers and (backend.state_age >= STUCK or scene.pool_of.get(backend.pid) in pinned):
            chains[_head(backend, seen.backends)].append(backend)
    holders = {holder.pid: holder for holder in scene.holders if holder.backend}
    for pid, waiters in sorted(chains.items(), key=lambda chain: -len(chain[1]))[:MOST_POOLS]:
        blocker, longest = seen.backends.get(pid), max(waiters, key=lambda waiter: waiter.state_age)
        if blocker:
            name = holders.get(pid, Holder(pid, None, None, blocker, 0.0)).application
            who = f"pid {pid}, {name}, {blocker.state} for {duration(round(blocker.state_age, 3))}{_query(blocker)}"
        else:
            who = f"pid {pid}, which is not a client (autovacuum, say)" if pid else "a prepared transaction"
        pools = Counter(scene.pool_of.get(waiter.pid) for waiter in waiters)
        where = (
            f"{number(n)} {f'of {pool.label}' if pool else 'outside the pools'}" for pool, n in pools.most_common()
        )
        yield found(
            "lock-wait",
            scene.server.name,
            f"{f'pid {pid}' if pid else who} keeps {plural(len(waiters), 'backend')} waiting for a lock, for up to"
            f" {duration(round(longest.state_age, 3))}",
            (
                ("blocker", who),
                ("lock", listed(waiter.wait_event for waiter in waiters)),
                ("waiting", listed(where) + _query(longest)),
            ),
            _unblocking(pid, blocker),
            error=not pinned.isdisjoint(pools),
        )


def _unblocking(pid: int, blocker: Backend | None) -> str:
    if blocker and blocker.state == "active" and blocker.xact_age < STUCK:
        return "transactions take turns at this lock: take it later in each, or spread the work over more rows"
    ending = f"SELECT pg_terminate_backend({pid})" if pid else "see pg_prepared_xacts"
    return f"have the blocker finish, or end it ({ending}); lock_timeout bounds such waits"


def _head(backend: Backend, backends: dict[int, Backend]) -> int:
    """The backend that waits for nobody, or in a deadlock the one at which the chain closes."""
    pid, passed = backend.pid, set()
    while pid not in passed and pid in backends and (blockers := backends[pid].blocked_by):
        passed.add(pid)
        pid = blockers[0]
    return pid


def stranded_locks(scene: Scene) -> Iterator[Finding]:
    """An advisory lock that is held between transactions is a session's, and outside session mode nobody owns that."""
    stranded: dict[Pool, list[AdvisoryLock]] = defaultdict(list)
    held = [set(activity.locks) for activity in scene.activities]
    for lock in scene.now.locks:
        if (pool := scene.pool_of.get(lock.pid)) and not pool.session and _outlives_transactions(lock, pool, held):
            stranded[pool].append(lock)
    for pool, own in list(stranded.items())[:MOST_POOLS]:
        waiting = Counter(pid for backend in scene.now.backends.values() for pid in backend.blocked_by)
        texts = (
            f"key {lock.key} on pid {lock.pid}" + (f", which {number(n)} wait for" if (n := waiting[lock.pid]) else "")
            for lock in own
        )
        yield found(
            "advisory-lock-stranded",
            pool.instance.label,
            f"{plural(len(own), 'session advisory lock')} {'is' if len(own) == 1 else 'are'} stranded on pooled"
            f" backends of {pool.label}, which no client owns",
            (
                *lines("lock", texts),
                (
                    "mode",
                    f"in {pool.gauges[-1].pool_mode} mode the unlock may run elsewhere, and DISCARD ALL is not run",
                ),
            ),
            f"SELECT pg_terminate_backend({own[0].pid}); then use pg_advisory_xact_lock, or a direct connection",
            error=True,
        )


def _outlives_transactions(lock: AdvisoryLock, pool: Pool, held: Sequence[set[AdvisoryLock]]) -> bool:
    """Locks are read a moment after states, so once or twice a transaction's own can seem to be on an idle backend."""
    unbroken = takewhile(lambda sample: lock in sample[1], zip(pool.scene.activities[::-1], held[::-1], strict=True))
    backends = [activity.backends[lock.pid] for activity, _ in unbroken if lock.pid in activity.backends]
    if backends and not backends[0].state:  # Without pg_monitor; but the pooler knows which servers are unused.
        servers = (server for census in pool.instance.trace.censuses for server in census.servers)
        return len(backends) == len(held) and not any(one.link for one in servers if one.remote_pid == lock.pid)
    idle = [backend for backend in backends if backend.state == "idle"]
    return len(idle) >= 5 or any(backend.state_age >= STUCK for backend in idle[:1] if len(idle) > 1)


def orphans(scene: Scene) -> Iterator[Finding]:
    """Backends that a pooler was seen to drop, or that look just like those."""
    if not scene.instances or any(trace.failure for trace in scene.traces):
        return
    # A query that began after a pooler was last read may be on a connection that it has opened since.
    age = STUCK + max(0.0, *(scene.now.at - instance.census.at for instance in scene.instances))
    running = [one for one in scene.now.backends.values() if one.state == "active" and one.state_age >= age]
    pooled = {scene.now.backends[pid].address for pid in scene.pool_of.keys() & scene.now.backends.keys()}
    for instance in scene.instances:
        sockets = any(
            address.host == "" or str(address.host).startswith("/") for address in instance.addresses.values()
        )
        pooled |= {instance.trace.peer, "local"} if sockets else {instance.trace.peer}
    logins = {(pool.rules.dbname, pool.pair[1]) for pool in scene.pools}
    # An orphan never starts another query. If strangers from the same place do, they are ordinary clients.
    shared = {
        (backend.address, backend.datname, backend.usename)
        for activity in scene.activities
        for pid, backend in activity.backends.items()
        if pid not in scene.pool_of and backend.state.startswith("idle") and backend.state_age >= STUCK
    }
    certain = [backend for backend in running if backend.pid in scene.dropped]
    likely = [
        backend
        for backend in running
        if backend.pid not in scene.pool_of
        and backend.address in pooled
        and (backend.datname, backend.usename) in logins
        and (backend.address, backend.datname, backend.usename) not in shared
    ]
    if not (backends := certain + likely):
        return
    workings = [("backends", f"pid {listed(str(backend.pid) for backend in backends)}{_query(backends[0])}")]
    if likely:
        unless = "which a direct client or an instance that was not given could share"
        workings.append(("matched", f"{number(len(likely))} only by a pool's address, database and user, {unless}"))
    yield found(
        "orphaned-backends",
        scene.server.name,
        f"PostgreSQL runs {plural(len(backends), 'backend')} that PgBouncer no longer knows, for up to"
        f" {duration(round(max(backend.state_age for backend in backends), 1))}; they take slots beyond its limits",
        tuple(workings),
        "set client_connection_check_interval and statement_timeout, and have clients cancel before they hang up",
        error=bool(certain) and len(scene.now.backends) >= scene.server.usable,
    )

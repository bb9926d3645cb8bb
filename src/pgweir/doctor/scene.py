"""The traces joined: each pool with its flow, what its servers are doing, and why it queues."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property
from statistics import fmean
from typing import Final

from msgspec import Struct

from pgweir.doctor import flow, settings
from pgweir.doctor.flow import STANDING, Flow
from pgweir.doctor.records import Cause
from pgweir.doctor.samples import Activity, Backend, Census, Gauges, Pair, Socket, Trace
from pgweir.stack import PoolRules, Server, Value, unknown

STUCK: Final = 1.0
"""Seconds after which a wait, or a silence inside a transaction, is worth a finding."""
_NOTICEABLE: Final = 0.1
"""Seconds. A shorter wait is a pooler doing its job, and a shorter silence may be the network."""
_TO_BLAME: Final = 0.2
"""A fault that holds this share of a queueing pool's servers is its cause."""


class Doing(StrEnum):
    LEFT_OPEN = "idle in a transaction"
    LOCKED = "waiting for a lock"
    IDLE_SESSION = "kept by an idle session"
    LONG = "in a long transaction"
    ON_CPU = "on the CPU"
    CONTENDED = "waiting for I/O or an internal lock"


_FAULTS: Final[dict[Doing, Cause]] = {
    Doing.LEFT_OPEN: "leak",
    Doing.LOCKED: "lock",
    Doing.IDLE_SESSION: "sessions",
    Doing.LONG: "long-queries",
}


class Holder(Struct, frozen=True):
    """A server connection that is in use, as each side that was read sees it."""

    pid: int
    pool: Pool | None
    client: Socket | None
    backend: Backend | None
    silence: float
    """For how long no query has been running; 0 if one is."""

    @property
    def application(self) -> str:
        """Behind a pooler, only the pooler knows the client's address."""
        backend = self.backend or Backend(self.pid)
        if client := self.client:
            name, user, address = client.application_name, client.user, client.addr
        else:
            name, user, address = backend.application_name, backend.usename, backend.address
        return f"{name or 'no name'} ({user}{' at ' if address else ''}{address})"


class Instance:
    """One PgBouncer process that answered."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.label = trace, trace.label
        self.pooler = settings.live_pooler(trace)
        self.addresses = settings.addresses(trace)
        self.paused = settings.halted(trace)
        self.census = trace.censuses[-1]
        self.counted = flow.count(trace.pulses)
        self.servers = {server.identity: server for census in trace.censuses for server in census.servers}
        """Every server connection that was seen."""

    @cached_property
    def stayed(self) -> dict[Pair, float]:
        """By pool, the share of the first look's clients that were still there at the last."""
        forced = {entry.name: entry.user.value for entry in self.pooler.databases if entry.user}
        last, kept = {client.identity for client in self.census.clients}, defaultdict(list)
        for client in self.trace.censuses[0].clients:
            kept[client.database, forced.get(client.database, client.user)].append(client.identity in last)
        return {pair: fmean(clients) for pair, clients in kept.items()}


class Pool(Struct, frozen=True, eq=False, dict=True):
    scene: Scene
    instance: Instance
    pair: Pair
    rules: PoolRules
    flow: Flow

    @property
    def label(self) -> str:
        return "/".join(self.pair) + (f" on {self.instance.label}" if len(self.scene.instances) > 1 else "")

    @cached_property
    def gauges(self) -> list[Gauges]:
        return [pulse.pools[self.pair] for pulse in self.instance.trace.pulses if self.pair in pulse.pools]

    @property
    def session(self) -> bool:
        return self.gauges[-1].pool_mode == "session"

    @cached_property
    def visible(self) -> bool:
        """Whether its backends can be seen in PostgreSQL."""
        return any(backend.state for backends in self.scene.backends_of[self] for backend in backends)

    @cached_property
    def doing(self) -> dict[Doing, float]:
        """How many of its servers are doing what, on average. A fault may have begun while we looked: lately counts."""
        linked = _lately(self.scene.clients_of[self])
        if self.visible:
            doing = _mean([[self.scene.doing(one) for one in seen] for seen in _lately(self.scene.backends_of[self])])
        else:  # The pooler's stamps are coarse, and tell only of what has lasted.
            doing = _mean([[self._doing(client) for client in linked[-1]]])
        if self.session:
            quiet = fmean(sum(not client.query_age for client in clients) for clients in linked)
            doing[Doing.IDLE_SESSION] = max(0.0, quiet - doing[Doing.LEFT_OPEN])
        return doing

    def _doing(self, client: Socket) -> Doing | None:
        if client.query_age:
            waited = self.flow.oldest if self.flow.served else 0.0  # A query's age includes its wait.
            return Doing.LONG if client.query_age - waited >= self.scene.long else None
        return Doing.LEFT_OPEN if not self.session and self.instance.census.silence(client) >= STUCK else None

    @property
    def expiring(self) -> bool:
        """Whether clients wait until the pooler drops them."""
        return flow.expires(self.flow.oldest, self.rules.query_wait_timeout.value)

    @cached_property
    def hurts(self) -> bool:
        """Whether its queue is more than the give and take of a busy pool."""
        seen, usual = self.flow, fmean(gauges.oldest for gauges in self.gauges)
        if not seen.hold:
            return self.expiring or seen.oldest >= STUCK
        standing = seen.queued >= STANDING and usual >= max(_NOTICEABLE, seen.hold)
        return self.expiring or standing or seen.oldest >= max(STUCK, 5 * seen.hold)

    @property
    def blind(self) -> bool:
        """Whether its servers are at work, and PostgreSQL does not show at what."""
        return self.flow.busy > 0 and not self.visible

    @property
    def cause(self) -> Cause | None:
        return self.suspect if self.hurts else None

    @property
    def faulty(self) -> bool:
        """Whether it queues for a reason that no size mends."""
        return self.flow.queued > 0 and self.suspect not in ("demand", "cap")

    @cached_property
    def suspect(self) -> Cause:
        """What would be to blame if it queued."""
        if self.pair[0] in self.instance.paused:
            return "paused"
        busy = fmean(gauges.sv_active for gauges in _lately(self.gauges))
        fault = max(_FAULTS, key=lambda doing: self.doing[doing])
        if self.doing[fault] and self.doing[fault] >= _TO_BLAME * busy:
            return _FAULTS[fault]
        if busy and self.doing[Doing.ON_CPU] + self.doing[Doing.CONTENDED] >= busy / 2 and not self.scene.idle_cores:
            return "server"
        short = [gauges.servers < self.rules.pool_size.value for gauges in self.gauges if gauges.cl_waiting]
        if short and fmean(short) > 0.5:
            return "cap" if self.cap else "no-servers"
        return "demand"

    @cached_property
    def cap(self) -> tuple[str, Value[int], list[Gauges]] | None:
        """The shared cap that is reached, and the pools under it."""
        pools, rules = self.instance.trace.pulses[-1].pools, self.rules
        for side, name, cap in (
            (0, "max_db_connections", rules.max_db_connections),
            (1, "max_user_connections", rules.max_user_connections),
        ):
            under = [gauges for pair, gauges in pools.items() if pair[side] == self.pair[side]]
            if sum(gauges.servers for gauges in under) >= cap.value:
                return name, cap, under
        return None


class Scene:
    def __init__(self, traces: Sequence[Trace], cores: Value[int] | None) -> None:
        self.traces = traces
        self.instances = [Instance(trace) for trace in traces if trace.censuses and trace.pulses]
        self.postgres = next((trace for trace in traces if trace.kind == "server"), None)
        self.activities = self.postgres.activities if self.postgres else []
        self.now = self.activities[-1] if self.activities else Activity(0.0, 0, {}, [], {})
        if self.postgres and self.postgres.settings:
            self.server = settings.live_server(self.postgres, Server.default_name).with_(cores=cores)
        else:
            self.server = Server.of(max_connections=unknown(100, "PostgreSQL was not read"), cores=cores)
        spans = (samples[-1].at - samples[0].at for trace in traces if (samples := trace.pulses or trace.activities))
        self.seconds = max(spans, default=0.0)
        self.long = max(STUCK, 0.8 * self.seconds)
        """A transaction of this age at the last look has held its server for nearly all of the time."""
        self.pools = [pool for instance in self.instances for pool in self._pools(instance)]
        self._by_pair = {(pool.instance, pool.pair): pool for pool in self.pools}

    def _pools(self, instance: Instance) -> Iterator[Pool]:
        pulses = instance.trace.pulses
        listed = (pair for pair in pulses[-1].pools if pair[0] in instance.addresses)
        rules = {pair: found for pair in listed if (found := instance.pooler.rules_for(*pair))}
        timeouts = {pair: found.query_wait_timeout.value for pair, found in rules.items()}
        for pair, seen in flow.flows(pulses, instance.counted, timeouts).items():
            yield Pool(self, instance, pair, rules[pair], seen)

    @cached_property
    def pool_of(self) -> dict[int, Pool]:
        """By pid, for each backend of this server that a pooler was seen to hold. Other servers reuse the numbers."""
        logins = {pid: (one.datname, one.usename) for seen in self.activities for pid, one in seen.backends.items()}
        return {
            server.remote_pid: pool
            for instance in self.instances
            for server in instance.servers.values()
            if (pool := self._by_pair.get((instance, server.pair)))
            and logins.get(server.remote_pid) == (pool.rules.dbname, pool.pair[1])
        }

    @cached_property
    def backends_of(self) -> dict[Pool, list[list[Backend]]]:
        """Each pool's backends, sample by sample."""
        found: dict[Pool, list[list[Backend]]] = {pool: [[] for _ in self.activities] for pool in self.pools}
        for index, activity in enumerate(self.activities):
            for pid, backend in activity.backends.items():
                if (pool := self.pool_of.get(pid)) and pid not in self.dropped:
                    found[pool][index].append(backend)
        return found

    @cached_property
    def dropped(self) -> set[int]:
        """Backends that run on although their pooler has closed its connection."""
        kept = {server.remote_pid for instance in self.instances for server in instance.census.servers}
        return (self.pool_of.keys() & self.now.backends.keys()) - kept

    @cached_property
    def clients_of(self) -> dict[Pool, list[list[Socket]]]:
        """Each pool's clients that hold a server, sample by sample."""
        found: dict[Pool, list[list[Socket]]] = {pool: [] for pool in self.pools}
        for instance in self.instances:
            pools = [pool for pool in self.pools if pool.instance is instance]
            for census in instance.trace.censuses:
                linked = defaultdict(list)
                for server, client in _linked(census):
                    linked[server.pair].append(client)
                for pool in pools:
                    found[pool].append(linked[pool.pair])
        return found

    @cached_property
    def holders(self) -> list[Holder]:
        """At the last look: each server that a pooler has lent out, and every other backend."""
        holders, lent = [], set()
        for instance in self.instances:
            for server, client in _linked(instance.census):
                pid, pool = server.remote_pid, self._by_pair.get((instance, server.pair))
                backend = self.now.backends.get(pid) if pool and self.pool_of.get(pid) is pool else None
                if backend and backend.state:
                    lent.add(pid)
                    holders.append(Holder(pid, pool, client, backend, _silence(backend)))
                else:
                    silence = 0.0 if client.query_age else instance.census.silence(client)
                    holders.append(Holder(pid, pool, client, None, silence))
        others = (backend for pid, backend in self.now.backends.items() if pid not in lent)
        return holders + [Holder(one.pid, self.pool_of.get(one.pid), None, one, _silence(one)) for one in others]

    def doing(self, backend: Backend) -> Doing | None:
        if backend.state != "active":
            return Doing.LEFT_OPEN if backend.idle_in_transaction and backend.state_age >= _NOTICEABLE else None
        if backend.wait_event_type == "Lock":
            return Doing.LOCKED
        last = self.now.backends.get(backend.pid, backend)
        return Doing.LONG if last.xact_age >= self.long else _work(backend)

    @cached_property
    def work(self) -> dict[Doing, float]:
        """How many of the whole server's backends are on the CPU or contended, on average."""
        return _mean([[_work(one) for one in seen.backends.values()] for seen in _lately(self.activities)])

    @property
    def idle_cores(self) -> bool:
        """Whether the server is known to have room for more work."""
        cores, running = self.server.cores, self.work[Doing.ON_CPU]
        return cores is not None and self.work[Doing.CONTENDED] <= running < 0.9 * cores.value


def _work(backend: Backend) -> Doing | None:
    if backend.state != "active":
        return None
    if not backend.wait_event_type:
        return Doing.ON_CPU
    return Doing.CONTENDED if backend.wait_event_type in ("IO", "LWLock", "BufferPin") else None


def _silence(backend: Backend) -> float:
    return backend.state_age if backend.state.startswith("idle") else 0.0


def _linked(census: Census) -> Iterator[tuple[Socket, Socket]]:
    """Each server with its client. The two lists are read one after the other, so the client's word is taken."""
    servers = {server.ptr: server for server in census.servers}
    return ((servers[client.link], client) for client in census.clients if client.link and client.link in servers)


def _lately[T](samples: Sequence[T]) -> Sequence[T]:
    return samples[len(samples) // 2 :]


def _mean(samples: Sequence[Sequence[Doing | None]]) -> dict[Doing, float]:
    counts = Counter(doing for sample in samples for doing in sample)
    return {doing: counts[doing] / max(1, len(samples)) for doing in Doing}

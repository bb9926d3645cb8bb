"""The scene as a `Stack`: one to check, which claims only what was seen, and one to simulate."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Final

from msgspec import structs

from pgweir.analysis.words import duration, listed
from pgweir.doctor import flow
from pgweir.doctor.samples import Backend, Pair
from pgweir.doctor.scene import Instance, Pool, Scene
from pgweir.doctor.settings import LIVE
from pgweir.readers.pgbouncer_ini_stack import unseen_server
from pgweir.stack import UNLIMITED, AppPool, Load, Pooler, Server, Service, Stack, Value, Work, unknown
from pgweir.stack.workload import Z99

_WIDEST: Final = 2.0
"""The largest deviation of a lognormal hold time's logarithm that a few seconds of samples can support."""
_OVERRUN: Final = 1.05
"""Demand of this many times a pool's size is beyond the error of its measurement."""


def live[T](value: T) -> Value[T]:
    return Value(value, LIVE)


class Model:
    """Instances with the same settings are replicas of one pooler, and each of its pools is one service."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.servers: dict[str, Server] = {}
        groups: list[tuple[Pooler, list[Instance]]] = []
        for instance in scene.instances:
            pooler = self._joined(instance)
            if alike := next((group for group in groups if _alike(group[0], pooler)), None):
                groups[groups.index(alike)] = alike[0].overlaid(pooler), [*alike[1], instance]
            else:
                groups.append((pooler, [instance]))
        self.poolers: list[Pooler] = []
        self.pools: dict[tuple[str, Pair], list[Pool]] = defaultdict(list)
        for pooler, instances in groups:
            name = pooler.name if len(groups) == 1 else instances[0].label
            self.poolers.append(structs.replace(pooler, name=name).with_(replicas=live(len(instances))))
            for pool in scene.pools:
                if pool.instance in instances and (pool.flow.arrivals or any(one.clients for one in pool.gauges)):
                    self.pools[name, pool.pair].append(pool)

    def _joined(self, instance: Instance) -> Pooler:
        """Its entries lead to the server that was read if their backends are there, or else if nothing says not."""
        scene, where = self.scene, instance.addresses
        here = {str(where[pool.pair[0]]) for pool in scene.pool_of.values() if pool.instance is instance}
        if scene.postgres and not here:
            used = {
                str(where[one.database]) for one in instance.census.servers if one.remote_pid and one.database in where
            }
            open_to_doubt = {str(address) for address in where.values()} - (used if scene.activities else set())
            told = {
                str(at)
                for at in where.values()
                if (at.host, str(at.port)) == (scene.postgres.host, scene.postgres.port)
            }
            here = told or (open_to_doubt if len(open_to_doubt) == 1 else set())
        entries = []
        for entry in instance.pooler.databases:
            name = scene.server.name if (address := str(where[entry.name])) in here else address
            if address not in here:
                name += ":5432" * (name in (Server.default_name, Pooler.default_name))
                self.servers.setdefault(name, unseen_server(name, LIVE))
            entries.append(entry.with_(server=live(name)))
        return instance.pooler.with_(databases=entries or None)

    def to_check(self) -> Stack:
        """An entry that nobody uses just now can still open a pool, as it can in a check of the files."""
        services = [self._checked(*key, pools) for key, pools in self.pools.items()]
        used = {(pooler, database) for pooler, (database, _) in self.pools}
        for pooler in self.poolers:
            for entry in pooler.databases:
                if (pooler.name, entry.name) not in used:
                    services.append(self._service(pooler.name, (entry.name, entry.user.value if entry.user else "*")))
        return self._stack(services, ())

    def to_simulate(self, files: Stack | None) -> Stack | None:
        """None if there is no load to describe."""
        direct = list(self._direct())
        services = [self._simulated(*key, pools, files) for key, pools in self.pools.items()] + direct
        if not any(service.load.steps for service in services):
            return None
        faults = [pool.label for pool in self.scene.pools if pool.hurts and pool.faulty]
        full = [pool.label for pool in self.scene.pools if pool.flow.queued >= flow.STANDING]
        description = [
            f"Measured for {duration(round(self.scene.seconds, 1))}. A request is one transaction.",
            "Unless it comes from your files, an application's pool is only a stand-in for the clients that were seen.",
            *[f"Times are swollen by a fault in {listed(faults)}."] * bool(faults),
            *[f"Callers were being held back in {listed(full)}, so the real demand may be higher."] * bool(full),
        ]
        return self._stack(services, direct).with_(title="Measured by pgweir doctor", description=" ".join(description))

    def _stack(self, services: Sequence[Service], direct: Sequence[Service]) -> Stack:
        """The backends that no service accounts for are the server's other connections."""
        scene, databases = self.scene, {service.database.value for service in direct}
        modelled = {pool for pools in self.pools.values() for pool in pools}
        spare = {service.database.value for service in services} - {pool.pair[0] for pool in modelled}
        pooled = {pid for pid, pool in scene.pool_of.items() if pool in modelled or pool.pair[0] in spare}
        outside = (scene.now.backends[pid] for pid in scene.now.backends.keys() - (pooled - scene.dropped))
        others = sum(backend.datname not in databases for backend in outside)
        read = [scene.server.with_(other_connections=live(others) if others else None)] if scene.postgres else []
        return Stack.of(servers=[*read, *self.servers.values()], poolers=self.poolers, services=list(services))

    def _service(self, pooler: str, pair: Pair) -> Service:
        name = "/".join(pair) + (f" on {pooler}" if len(self.poolers) > 1 else "")
        return Service.of(name, LIVE, database=live(pair[0]), user=live(pair[1]), via=live(pooler))

    def _checked(self, pooler: str, pair: Pair, pools: Sequence[Pool]) -> Service:
        """An application's ceiling cannot be seen from here: its clients are only a lower bound."""
        clients = max(1, sum(pool.gauges[-1].clients for pool in pools))
        ceiling = unknown(UNLIMITED, "only the clients that are connected now can be seen")
        kept = AppPool.of(min_size=live(clients), max_size=ceiling if _stay(pools) else None)
        service = self._service(pooler, pair).with_(pool=kept)
        rate, hold = _demand(pools)
        if not hold or any(pool.faulty for pool in pools):
            return service  # A fault is not demand, and must not be answered with a larger pool.
        load = Load.of(rate=live(rate))
        if _held_back(pools, rate * hold):
            # The rate is then only what the pool lets through. Little's law gives the clients' time between requests.
            in_flight = rate * hold + sum(pool.flow.waiting for pool in pools)
            users = max(clients, round(in_flight))
            load = Load.of(users=live(users), think_time=live(max(0.0, users - in_flight) / rate))
        return service.with_(work=_work(hold, None), load=load)

    def _simulated(self, pooler: str, pair: Pair, pools: Sequence[Pool], files: Stack | None) -> Service:
        service = self._service(pooler, pair)
        counts = [[gauges.clients for gauges in pool.gauges] for pool in pools]
        in_use = sum(max(gauges.sv_active + gauges.cl_waiting for gauges in pool.gauges) for pool in pools)
        always = sum(pool.flow.busy + pool.flow.waiting for pool in pools)
        clients = sum(map(max, counts))
        # A pool that keeps far more than it uses, or that does not grow though all are in use, is at its ceiling.
        fixed = all(min(seen) == max(seen) for seen in counts) and (clients >= 2 * in_use or always >= 0.9 * clients)
        service = service.with_(pool=_stand_in(clients, fixed=fixed, kept=_stay(pools)))
        listed_there = [
            one for one in (files.services if files else ()) if (one.database.value, one.user.value) == pair
        ]
        if len(listed_there) == 1 and len(self.poolers) == 1 and listed_there[0].pool.max_size.known:
            service = listed_there[0].with_(via=service.via, work=None, load=None, autoscaler=None)
        rate, hold = _demand(pools)
        if not hold:
            return service
        ages = [age for pool in pools for age in _ages(pool)]
        spread = flow.variability(ages, hold, rate * self.scene.seconds)
        return service.with_(work=_work(hold, spread), load=Load.of(rate=live(_rounded(rate))))

    def _direct(self) -> Iterator[Service]:
        """For each database that no pool reaches. PostgreSQL counts by database, so one user stands for all."""
        scene, pooled = self.scene, {pool.rules.dbname for pool in self.scene.pool_of.values()}
        for database in sorted(scene.now.work.keys() - pooled):
            seen = [[one for one in at.backends.values() if one.datname == database] for at in scene.activities]
            users = Counter(backend.usename for backends in seen for backend in backends)
            rate = flow.server_rate(scene.activities, database, "transactions")
            busy = flow.server_rate(scene.activities, database, "held_s")
            caught = fmean(sum(backend.xact_age > 0 for backend in backends) for backends in seen)
            # Backends report late, or never if they touch no table. Counters that fall far short measure nothing.
            if not (users and busy > caught / 2 and rate * scene.seconds >= 10):
                continue
            pids = [{backend.pid for backend in backends} for backends in seen]
            fixed = all(some == pids[0] for some in pids)
            spread = flow.variability(_transaction_ages(seen), busy / rate, rate * scene.seconds)
            yield Service.of(
                f"{database} direct",
                LIVE,
                database=live(database),
                user=live(users.most_common(1)[0][0]),
                via=live(scene.server.name),
                pool=_stand_in(max(map(len, pids)), fixed=fixed, kept=bool(pids[0] & pids[-1])),
                work=_work(busy / rate, spread),
                load=Load.of(rate=live(_rounded(rate))),
            )


def _alike(one: Pooler, other: Pooler) -> bool:
    """Wildcard entries come and go, so only those that both have are compared."""
    entries = {entry.name: entry for entry in one.databases}
    same = one.given == other.given and one.users == other.users
    shared = [entry for entry in other.databases if entry.name in entries]
    return same and all(entries[entry.name] == entry for entry in shared)


def _stay(pools: Sequence[Pool]) -> bool:
    """Whether most clients were there from the first look to the last, as those of an application's pool are."""
    return fmean(pool.instance.stayed.get(pool.pair, 0.0) for pool in pools) > 0.5


def _held_back(pools: Sequence[Pool], demand: float) -> bool:
    """Whether the pools are full of clients that ask only as fast as they are answered."""
    size = sum(pool.rules.pool_size.value for pool in pools)
    if demand > _OVERRUN * size and any(pool.hurts for pool in pools):
        return False
    return demand >= size or all(pool.flow.queued >= flow.STANDING for pool in pools)


def _demand(pools: Sequence[Pool]) -> tuple[float, float | None]:
    """Arrivals per second, and the mean hold."""
    timed = [pool.flow for pool in pools if pool.flow.hold]
    rate = sum(pool.flow.arrivals for pool in pools)
    return rate, fmean([one.hold or 0.0 for one in timed], [one.served for one in timed]) if timed and rate else None


def _ages(pool: Pool) -> list[float]:
    """Of transactions caught in flight. The pooler has only those of queries, with their wait."""
    if pool.visible:
        return _transaction_ages(pool.scene.backends_of[pool])
    counted = pool.instance.counted.get(pool.pair[0])
    single = counted and counted.moved["total_query_count"] <= 1.05 * counted.moved["total_xact_count"]
    if not single or (pool.flow.wait or 0.0) > 0.05 * (pool.flow.hold or 0.0):
        return []
    return [client.query_age for clients in pool.scene.clients_of[pool] for client in clients if client.query_age]


def _transaction_ages(samples: Sequence[Sequence[Backend]]) -> list[float]:
    return [backend.xact_age for backends in samples for backend in backends if backend.xact_age > 0]


def _work(hold: float, spread: float | None) -> Work:
    mean = max(1e-6, _rounded(hold))
    work = Work.of(query_time=live(mean))
    if spread is None:
        return work
    if spread in (0, 1):
        return work.with_(distribution=live("exponential" if spread else "constant"))
    sigma = min(_WIDEST, math.sqrt(math.log1p(spread)))
    p99 = max(mean + 2e-6, _rounded(mean * math.exp(Z99 * sigma - sigma**2 / 2)))
    return work.with_(distribution=live("lognormal"), query_p99=live(p99))


def _stand_in(clients: int, *, fixed: bool, kept: bool) -> AppPool:
    """An application's pool with no timeout, as large as the clients that were seen or with no ceiling."""
    if not (kept and clients):
        return AppPool.of(kind="none")
    return AppPool.of(kind="other", max_size=live(clients) if fixed else UNLIMITED)


def _rounded(figure: float) -> float:
    return float(f"{figure:.4g}")

"""A pooler's pools: one for each (database entry, server-side user) pair, in each of its instances."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Final

from msgspec import Struct

from pgweir.analysis.clients import Client, Copies, place
from pgweir.analysis.records import ByPhase, Phase, by_phase
from pgweir.analysis.words import cited, number
from pgweir.stack import UNLIMITED, Database, Origin, Pooler, PoolRules, Server, Stack, Value, errors

ANY: Final = "*"
"""Stands for a database or a user that the files do not name."""

_MOST_PAIRS_IMPLIED: Final = 2_000
"""With more, every user does not use every database: they are tenants, and the pairs in use are not known."""


class Fleet(Struct, frozen=True, eq=False):
    """Instances of a pooler that share the same clients: all of them or, for a sidecar, those of one workload."""

    pooler: Pooler
    copies: Copies
    clients: Sequence[Client]

    def serving(self, phase: Phase) -> int:
        """Instances that clients can count on. A shared pooler need not be surging when its clients are."""
        shared = self.copies.part is self.pooler
        return self.copies.count["scaled" if shared and phase == "rollout" else phase]


class Pool(Struct, frozen=True, eq=False, dict=True):
    fleet: Fleet
    rules: PoolRules
    server: Server | None
    clients: Sequence[Client] = ()
    """Empty for a pair that no listed service uses, and which can therefore fill."""
    count: int = 1
    """This many pools alike, whose databases or users have no names."""
    counted: bool = True
    """False if there may be more like it."""

    @property
    def pooler(self) -> Pooler:
        return self.fleet.pooler

    @property
    def pair(self) -> str:
        return f"{self.rules.database}/{self.rules.user}"

    @property
    def session(self) -> bool:
        return self.rules.pool_mode.value == "session"

    @property
    def size_setting(self) -> str:
        size, default = self.rules.pool_size, self.pooler.default_pool_size
        inherited = size.origin == default.origin and size.value == (default.value or UNLIMITED)
        return "default_pool_size" if inherited else "pool_size"

    @cached_property
    def cap(self) -> Limit:
        """The lowest of the limits that hold whatever its size."""
        rules = self.rules

        def lowest(**caps: Value[int]) -> Limit:
            name = min(caps, key=lambda name: caps[name].value if caps[name].known else UNLIMITED)
            return Limit(name, caps[name], (self,))

        # Beyond its minimum, a pool opens a server only for a client that waits: no more than it admits clients.
        opens = lowest(
            max_client_conn=self.pooler.max_client_conn, max_db_client_connections=rules.max_db_client_connections
        )
        if opens.most < rules.min_pool_size.value:
            opens = lowest(min_pool_size=rules.min_pool_size)
        return lowest(
            max_db_connections=rules.max_db_connections,
            max_user_connections=rules.max_user_connections,
            **{opens.setting: opens.value},
        )

    @cached_property
    def size(self) -> Limit:
        reserve = self.rules.reserve_pool_size
        return Limit(self.size_setting, self.rules.pool_size, (self,), reserve if reserve.value else None)

    @cached_property
    def limit(self) -> Limit:
        """The most servers that this pool holds in one instance: its size and reserve, unless a cap is lower."""
        return self.cap if self.cap.most < self.size.most else self.size

    @cached_property
    def clients_known(self) -> bool:
        return bool(self.clients) and all(client.known for client in self.clients)

    @cached_property
    def arriving(self) -> ByPhase[int]:
        """Client connections; a lower bound unless `clients_known`."""
        return _opened(self.clients)

    def allows(self, phase: Phase, size: int = 0) -> int:
        """Here and below, `size` stands in for the pool's own."""
        most = min(size + self.rules.reserve_pool_size.value, self.cap.most) if size else self.limit.most
        return self.count * self.fleet.copies.count[phase] * most

    def floor(self, phase: Phase, size: int = 0) -> int:
        """What `min_pool_size` holds. It needs a client in the pool, or a forced user."""
        size, least = size or self.rules.pool_size.value, self.rules.min_pool_size.value
        if not least or size >= UNLIMITED:
            return 0
        instances = self.fleet.copies.count[phase]
        if self.clients_known and not self.rules.entry.user:
            instances = min(instances, self.arriving[phase])
        return self.count * instances * min(least, size, self.cap.most)

    def ceiling(self, phase: Phase, size: int = 0) -> int:
        """The smaller of what its limits allow and what its clients, where they are known, can keep busy."""
        if not self.clients_known:
            return self.allows(phase, size)
        return max(self.floor(phase, size), min(self.allows(phase, size), self.arriving[phase]))

    @property
    def can_queue(self) -> bool:
        """Whether more clients can ask for a server than it has before its reserve."""
        size = min(self.rules.pool_size.value, self.limit.most)
        return not self.clients_known or self.arriving.rollout > size * self.fleet.serving("rollout")


class Limit(Struct, frozen=True, eq=False):
    """A setting that bounds the server connections of some pools, in each instance."""

    setting: str
    value: Value[int]
    pools: Sequence[Pool]
    reserve: Value[int] | None = None
    scope: str = ""
    """What a shared cap applies to, such as "database shop"."""

    @property
    def most(self) -> int:
        return self.value.value + (self.reserve.value if self.reserve else 0)

    @property
    def fleet(self) -> Fleet:
        return self.pools[0].fleet

    @property
    def label(self) -> str:
        return f"{self.fleet.pooler.name} {self.scope or self.pools[0].pair}"

    @property
    def origin(self) -> Origin:
        return place(self.value, self.fleet.pooler)

    @property
    def known(self) -> bool:
        return self.value.known and (not self.reserve or self.reserve.known)

    @property
    def workings(self) -> str:
        text = cited(f"{self.setting} {number(self.value.value)}", self.value)
        return f"{text} + {cited(f'reserve {number(self.reserve.value)}', self.reserve)}" if self.reserve else text

    def times(self, factors: Sequence[str]) -> str:
        """The workings, multiplied by these."""
        return " x ".join([*factors, f"({self.workings})" if factors and self.reserve else self.workings])


class ClientCap(Struct, frozen=True, dict=True):
    """A setting that bounds the client connections of each instance."""

    fleet: Fleet
    setting: str
    value: Value[int]
    error: str
    scope: str
    clients: list[Client]

    @cached_property
    def arriving(self) -> ByPhase[int]:
        return _opened(self.clients)

    def admits(self, phase: Phase) -> int:
        return self.value.value * self.fleet.serving(phase) if self.value.known else UNLIMITED


def _opened(clients: Sequence[Client]) -> ByPhase[int]:
    return by_phase(lambda phase: sum(client.opens[phase] for client in clients))


def client_caps(fleet: Fleet, pools: Iterable[Pool]) -> list[ClientCap]:
    pooler = fleet.pooler
    caps = {"": ClientCap(fleet, "max_client_conn", pooler.max_client_conn, errors.MAX_CLIENT_CONN, "", [])}
    for pool in pools:
        for client in pool.clients:
            caps[""].clients.append(client)
            # Unlike the limits on servers, that on a user's clients follows the login.
            rules, login = pooler.rules_of(client.service) or pool.rules, client.service.user.value
            for setting, error, scope in (
                ("max_db_client_connections", errors.MAX_DB_CLIENT_CONNECTIONS, f" for database {rules.database}"),
                ("max_user_client_connections", errors.MAX_USER_CLIENT_CONNECTIONS, f" as user {login}"),
            ):
                if (value := getattr(rules, setting)).value < UNLIMITED:
                    caps.setdefault(scope, ClientCap(fleet, setting, value, error, scope, [])).clients.append(client)
    return list(caps.values())


def shared_caps(pools: Iterable[Pool], *, unnamed: bool = False) -> Iterator[Limit]:
    """`max_db_connections` and `max_user_connections`, where they are on, each with the pools under it.

    Databases and users without names may all differ, and so share no cap; `unnamed` takes them to be one.
    """
    groups: dict[tuple[Fleet, str, str], tuple[Value[int], list[Pool]]] = {}
    for pool in pools:
        rules = pool.rules
        for setting, cap, noun, name in (
            ("max_db_connections", rules.max_db_connections, "database", rules.database),
            ("max_user_connections", rules.max_user_connections, "user", rules.user),
        ):
            if cap.value < UNLIMITED and (unnamed or name != ANY):
                groups.setdefault((pool.fleet, setting, f"{noun} {name}"), (cap, []))[1].append(pool)
    for (_, setting, scope), (cap, under) in groups.items():
        yield Limit(setting, cap, under, scope=scope)


def fleets_of(pooler: Pooler, clients: Sequence[Client]) -> list[Fleet]:
    if not (pooler.sidecar.value and clients):
        return [Fleet(pooler, Copies.of(pooler), clients)]
    # Services that take their replicas from the same line run in the same pods, and so share a sidecar.
    pods: dict[object, list[Client]] = {}
    for client in clients:
        origin = client.service.replicas.origin
        pods.setdefault(origin if origin.line else client.name, []).append(client)
    return [Fleet(pooler, together[0].copies, together) for together in pods.values()]


def mode_overrides(pooler: Pooler) -> dict[str, str]:
    """The mode of each database entry and user that has its own."""
    databases = {f"database {one.name}": one.pool_mode.value for one in pooler.databases if one.pool_mode}
    return databases | {f"user {one.name}": one.pool_mode.value for one in pooler.users if one.pool_mode}


def pools_of(stack: Stack, fleet: Fleet, pairs: int | None = None) -> list[Pool]:
    """The pools in use. `pairs` stands in for the pooler's own setting."""
    pooler = fleet.pooler
    used: dict[tuple[str, str], tuple[PoolRules, list[Client]]] = {}
    for client in fleet.clients:
        if rules := pooler.rules_of(client.service):
            used.setdefault((rules.database, rules.user), (rules, []))[1].append(client)
    counted = pairs is not None or (pooler.pairs is not None and pooler.pairs.known)
    pools = [
        Pool(fleet, rules, stack.server_of(pooler, rules.entry), clients, counted=counted or _one_pair(rules, clients))
        for rules, clients in used.values()
    ]

    def unlisted(entry: Database, login: str, count: int, counted: bool) -> Iterator[Pool]:
        if count > 0 and (rules := pooler.rules_for(entry.name, login)):
            yield Pool(fleet, rules, stack.server_of(pooler, entry), (), count, counted)

    entries = pooler.databases or (Database(ANY),)
    if total := pairs or (pooler.pairs and pooler.pairs.value):
        for entry, count in _spread(total - len(pools), entries, {database for database, _ in used}):
            pools.extend(unlisted(entry, ANY, count, counted))
    elif not fleet.clients:
        logins = pooler.logins.value if pooler.logins and pooler.logins.known else ()
        if len(logins) * len(entries) > _MOST_PAIRS_IMPLIED:
            logins = ()
        for entry in entries:
            named = entry.name != ANY
            for login in logins if logins and named and not entry.user else (ANY,):
                pools.extend(unlisted(entry, login, 1, named and bool(entry.user or logins)))
    return pools


def _one_pair(rules: PoolRules, clients: Sequence[Client]) -> bool:
    """False if services were put in one pool only because their databases or users are not known."""
    return len(clients) == 1 or all(
        client.service.database.known and (rules.entry.user or client.service.user.known) for client in clients
    )


def _spread(pairs: int, entries: Sequence[Database], used: set[str]) -> Iterator[tuple[Database, int]]:
    """Further pairs by entry: one for each unused entry that forces its user, and the rest evenly."""
    open_to_all = [entry for entry in entries if entry.name == ANY or not entry.user]
    for entry in entries:
        if pairs > 0 and entry.name != ANY and entry.user and entry.name not in used:
            pairs -= 1
            yield entry, 1
    for index, entry in enumerate(sorted(open_to_all, key=lambda entry: entry.name in used)):
        yield entry, pairs // len(open_to_all) + (index < pairs % len(open_to_all))

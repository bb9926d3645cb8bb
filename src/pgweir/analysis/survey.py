"""A stack with its routes worked out once: which client uses which pool, and which pool reaches which server."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Final

from msgspec import Struct

from pgweir.analysis.budget import budget_of
from pgweir.analysis.clients import Client
from pgweir.analysis.demand import Station, application_station, peak_load, pooler_station
from pgweir.analysis.pools import ClientCap, Fleet, Limit, Pool, client_caps, fleets_of, pools_of, shared_caps
from pgweir.analysis.records import Budget
from pgweir.stack import Origin, Pooler, Server, Stack, unknown

NO_SERVER: Final = Server.of("unknown server", max_connections=unknown(Server().max_connections.value, ""))


class Route(Struct, frozen=True):
    """The way from a service to a server. What the files do not give is None."""

    client: Client | None
    pool: Pool | None
    server: Server | None

    @property
    def lost(self) -> bool:
        """Whether it is not known if clients share servers on the way."""
        return not (self.pool.rules.pool_mode.known if self.pool else self.server)

    @property
    def names(self) -> list[str]:
        return [part.name for part in (self.client, self.pool.pooler if self.pool else None, self.server) if part]


class Survey:
    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.clients = {service.name: Client.of(service) for service in stack.services}
        self.fleets: dict[Fleet, list[Pool]] = {
            fleet: pools_of(stack, fleet)
            for pooler in stack.poolers
            for fleet in fleets_of(pooler, self.clients_of(pooler))
        }
        self.pools = [pool for pools in self.fleets.values() for pool in pools]
        self.pool_of = {client.name: pool for pool in self.pools for client in pool.clients}
        self.pools_in: dict[str, list[Pool]] = defaultdict(list)
        """By pooler."""
        self.pools_on: dict[str | None, list[Pool]] = defaultdict(list)
        """By server; under None where that is not known."""
        for pool in self.pools:
            self.pools_in[pool.pooler.name].append(pool)
            self.pools_on[pool.server.name if pool.server else None].append(pool)

    def clients_of(self, target: Pooler | Server) -> list[Client]:
        return [self.clients[service.name] for service in self.stack.clients_of(target)]

    @cached_property
    def unplaced(self) -> list[Client]:
        """Clients whose target is not known."""
        return [client for client in self.clients.values() if not self.stack.target_of(client.service)]

    def reaching(self, server: Server) -> list[Client]:
        """Its clients, direct or through a pooler."""
        return [*self.clients_of(server), *(client for pool in self.pools_on[server.name] for client in pool.clients)]

    @cached_property
    def routes(self) -> dict[str, Route]:
        """By service."""
        routes = {}
        for name, client in self.clients.items():
            pool, target = self.pool_of.get(name), self.stack.target_of(client.service)
            routes[name] = Route(client, pool, pool.server if pool else target if isinstance(target, Server) else None)
        return routes

    @cached_property
    def all_routes(self) -> list[Route]:
        """Those of the services, and of each pool that has none."""
        return [*self.routes.values(), *(Route(None, pool, pool.server) for pool in self.pools if not pool.clients)]

    @cached_property
    def budgets(self) -> dict[str, Budget]:
        others = bool(self.unplaced or self.pools_on[None])
        return {
            server.name: budget_of(self.stack, server, self.clients_of(server), self.pools_on[server.name], others)
            for server in self.stack.servers
        }

    @cached_property
    def unplaced_budget(self) -> Budget | None:
        if not (self.unplaced or self.pools_on[None]):
            return None
        return budget_of(self.stack, NO_SERVER, self.unplaced, self.pools_on[None], True)

    @cached_property
    def worth(self) -> Counter[tuple[str, Origin]]:
        """By subject and setting: what each unit of that setting adds to the claims, during a rollout."""
        worth: Counter[tuple[str, Origin]] = Counter()
        for term in (term for budget in self.budgets.values() for term in budget.terms.rollout):
            worth[term.subject, term.origin] += term.copies
        return worth

    @cached_property
    def cores_needed(self) -> dict[str, float]:
        """By server."""
        return {
            server.name: peak_load(self.reaching(server), lambda client: client.cpu_time) or 0.0
            for server in self.stack.servers
        }

    def pooled(self) -> Iterator[tuple[Client, Pool]]:
        return ((client, pool) for pool in self.pools for client in pool.clients)

    @cached_property
    def limits(self) -> list[Limit]:
        """Each pool's own limit, and each cap that several share."""
        return [pool.limit for pool in self.pools] + [cap for cap in shared_caps(self.pools) if len(cap.pools) > 1]

    @cached_property
    def client_caps(self) -> dict[Fleet, list[ClientCap]]:
        return {fleet: client_caps(fleet, pools) for fleet, pools in self.fleets.items()}

    @cached_property
    def application_stations(self) -> dict[str, Station]:
        return {name: station for name, client in self.clients.items() if (station := application_station(client))}

    @cached_property
    def pooler_stations(self) -> dict[Limit, Station]:
        return {limit: station for limit in self.limits if (station := pooler_station(limit))}

    @cached_property
    def stations(self) -> list[Station]:
        return [*self.application_stations.values(), *self.pooler_stations.values()]

"""Joins a deployment's services, poolers and servers into one stack, by host name and port."""

from collections.abc import Container, Iterable
from typing import Final

from msgspec import structs

from pgweir.readers.apps.services import Connected
from pgweir.readers.deploy import network
from pgweir.readers.deploy.model import Deployment, Listener, Workload
from pgweir.readers.pgbouncer_ini_stack import unseen_server
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text, hole
from pgweir.stack import Finding, Origin, Pooler, Server, Service, Stack, Value, assumed, unknown

_LONGEST_NAME: Final = 240

type Kind = type[Pooler] | type[Server]


class Joiner:
    """Add what listens, then what connects, and take the `stack`. Without a deployment, addresses are only hints."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.findings: list[Finding] = list(deployment.findings)
        self.certain = bool(deployment.operated)
        """Whether anything shows that the database is PostgreSQL."""
        self._listeners = dict(deployment.operated)
        self._by_workload = {name: [listener] for name, listener in deployment.operated.items()}
        self._homes: dict[str, Workload] = {}
        self._unplaced: list[Listener] = []
        self._connections: list[tuple[Connected, Workload | None]] = []
        self._unseen: dict[str, Server] = {}
        self._claims: dict[str, str] = {}

    def listen(self, listener: Listener, home: Workload | None) -> None:
        """Without a `home`, it was read from a file of its own, and stands for any address that leads nowhere else."""
        name = fresh(listener.component.name, self._listeners)
        listener = structs.replace(listener, component=structs.replace(listener.component, name=name))
        self._listeners[name], self.certain = listener, True
        if home:
            self._homes[name] = home
            self._by_workload.setdefault(home.name, []).append(listener)
        else:
            self._unplaced.append(listener)

    def connect(self, connected: Connected, home: Workload | None) -> None:
        where = connected.address
        behind = {name for name, _ in network.behind(self.deployment, where, home)} - {home.name if home else ""}
        if where.scheme or not behind or behind & self._by_workload.keys():  # Else it is MySQL, say.
            self._connections.append((connected, home))
            self.certain |= bool(where.scheme) or connected.service.pool.max_size.known

    def dependencies(self, workload: Workload) -> list[Listener]:
        """Its poolers or, if it depends on none, its servers."""
        behind = (self._behind(Address(Text(host)), workload) for host in workload.depends_on)
        found = list({one.component.name: one for several in behind for one, _ in several}.values())
        return _of(Pooler, found) or found

    @property
    def runs_services(self) -> bool:
        return any(home for _, home in self._connections)

    def lacks(self, kind: Kind, *, is_named: bool) -> bool:
        """Whether it has no pooler, or no server, and the user says that it should, or an address may lead there."""
        if _of(kind, self._listeners.values()):
            return False
        addresses = [one.address for one, _ in self._connections]
        addresses += (where for one in self._listeners.values() for where in one.upstream.values())
        own = [where for where in addresses if where.hostname and not network.provider_of(where)]
        is_open = not self._listeners and not all(where.has_host for where in addresses)
        return is_named or is_open or any(network.is_pooled(where) == (kind is Pooler) for where in own)

    def would_take(self, services: Iterable[Connected], *, is_named: bool) -> bool:
        """Whether an application that runs outside it, as on a developer's machine, connects into it."""
        return is_named or (not self.runs_services and any(self._behind(one.address, None) for one in services))

    def stack(self) -> Stack:
        listeners = self._listeners.values()
        poolers = [self._pooler(one, one.component) for one in listeners if isinstance(one.component, Pooler)]
        services: dict[str, Service] = {}
        sidecars = set()
        for connected, home in self._connections:
            name, where = fresh(connected.service.name, services), connected.address
            via = self._via(connected, home)
            services[name] = structs.replace(connected.service, name=name).with_(
                via=via,
                database=(where.database or hole("its database is not named in these files")).name(),
                user=(where.user or hole("its user is not named in these files")).name(),
            )
            if home and self._homes.get(via.value) is home:
                sidecars.add(via.value)
        poolers = [one.with_(sidecar=Value(True, one.origin)) if one.name in sidecars else one for one in poolers]
        links = [one.via for one in services.values()]
        links += (link for one in poolers for link in (one.server, *(entry.server for entry in one.databases)))
        used = {link.value for link in links if link}
        kept = [one for one in listeners if not one.on_demand or one.component.name in used]
        findings = dict.fromkeys([*self.findings, *(finding for one in kept for finding in one.findings)])
        return Stack(self.deployment.name, findings=tuple(findings)).with_(
            servers=[*(one.component for one in _of(Server, kept)), *self._unseen.values()],
            poolers=poolers,
            services=list(services.values()),
        )

    def _via(self, connected: Connected, home: Workload | None) -> Value[str]:
        where = connected.address
        at = where.host.place if where.host and where.host.file else connected.service.origin
        if target := self._placed(where, home) or self._loose(where, home):
            name = target.component.name
            return Value(name, at) if where.hostname else assumed(name, "the only one in these files")
        where = network.tunnelled(self.deployment, where, home)
        if home and not network.is_remote(where) and len(near := self.dependencies(home)) == 1:
            return assumed(near[0].component.name, f"{home.name} depends on it")
        if not where.has_host and len(usual := self._usual()) == 1:
            return assumed(usual[0].component.name, "the only one in these files")
        if network.is_pooled(where):
            return unknown("", "it connects to a pooler whose settings are not in these files")
        if network.is_remote(where) or (where.hostname == "localhost" and not home):
            return self._unseen_at(where, home, at)
        why = where.host.doubt if where.host and not where.host.known else ""
        return (where.host or Text("")).unknown("", why or "its host is not set in these files")

    def _usual(self) -> list[Listener]:
        listeners = [one for one in self._listeners.values() if not one.on_demand]
        return _of(Pooler, listeners) or listeners

    def _pooler(self, listener: Listener, pooler: Pooler) -> Pooler:
        home = self._homes.get(pooler.name)
        upstream = listener.upstream or {"*": Address()}
        targets = {entry: self._server(where, home, pooler) for entry, where in upstream.items()}
        pooler = pooler.with_(**(home.scale if home else {}))
        if len({target.value for target in targets.values()}) == 1:
            return pooler.with_(server=next(iter(targets.values())))
        return pooler.with_(databases=[entry.with_(server=targets[entry.name]) for entry in pooler.databases])

    def _server(self, where: Address, home: Workload | None, pooler: Pooler) -> Value[str]:
        at = where.host.place if where.host and where.host.file else pooler.origin
        if target := self._placed(where, home, Server) or self._loose_server(where, home):
            return Value(target.component.name, at)
        where = network.tunnelled(self.deployment, where, home)
        servers = [one for one in _of(Server, self._listeners.values()) if not one.on_demand]
        if not network.is_remote(where) and len(servers) == 1:
            return assumed(servers[0].component.name, "the only server")
        return self._unseen_at(where, home, at)

    def _behind(self, where: Address, home: Workload | None) -> list[tuple[Listener, int | None]]:
        routes = network.behind(self.deployment, where, home)
        return [(one, port) for name, port in routes for one in self._by_workload.get(name, ())]

    def _placed(self, where: Address, home: Workload | None, kind: Kind | None = None) -> Listener | None:
        behind = [(one, port) for one, port in self._behind(where, home) if isinstance(one.component, kind or object)]
        return next((one for one, port in behind if one.port == port), behind[0][0] if behind else None)

    def _loose(self, where: Address, home: Workload | None) -> Listener | None:
        """An address that a loose pooler itself connects to goes past it."""
        poolers = _of(Pooler, self._unplaced)
        upstream = {network.place(each, home) for one in poolers for each in one.upstream.values()}
        if poolers and not (where.hostname and network.place(where, home) in upstream):
            on_port = [one for one in poolers if one.port == where.port_number]
            if on_port or network.is_pooled(where) or not where.hostname:
                return (on_port or poolers)[0]
        is_pooled = network.is_pooled(where) or (not where.hostname and _of(Pooler, self._listeners.values()))
        return None if is_pooled else self._loose_server(where, home)

    def _loose_server(self, where: Address, home: Workload | None) -> Listener | None:
        """A postgresql.conf on its own describes the first address that asks for it, and no other."""
        place = network.place(where, home)
        for server in _of(Server, self._unplaced) if not network.provider_of(where) else ():
            if not where.hostname or self._claims.setdefault(server.component.name, place) == place:
                return server
        return None

    def _unseen_at(self, where: Address, home: Workload | None, at: Origin) -> Value[str]:
        name = fresh(network.place(where, home), self._listeners)
        if name not in self._unseen:
            provider = network.provider_of(where)
            named = assumed(provider, "by its host name") if provider else None
            self._unseen[name] = unseen_server(name, at).with_(provider=named)
        return Value(name, at)


def fresh(name: str, taken: Container[str]) -> str:
    """A name that is not taken, and that a scenario can repeat."""
    name, number = "".join(filter(str.isprintable, name))[:_LONGEST_NAME].strip() or "unnamed", 1
    while (candidate := name if number == 1 else f"{name}-{number}") in taken:
        number += 1
    return candidate


def _of(kind: Kind, listeners: Iterable[Listener]) -> list[Listener]:
    return [one for one in listeners if isinstance(one.component, kind)]

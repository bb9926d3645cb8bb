"""Joins a deployment's services, poolers and servers into one stack, by host name and port."""

import re
from collections.abc import Iterable, Mapping
from typing import Final

from msgspec import structs

from pgweir.readers.apps.services import Connected
from pgweir.readers.deploy.model import Deployment, Listener, Workload
from pgweir.readers.pgbouncer_ini_stack import unseen_server
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text
from pgweir.stack import Finding, Origin, Pooler, Server, Service, Stack, Value, assumed, unknown
from pgweir.stack.providers import PROVIDERS

_PLACEHOLDER_HOST: Final = re.compile(
    r"(?:db[-_]?)?host(?:name)?|.*(?:your|change[-_]?me|replace|placeholder|endpoint|xxx|todo).*|.*\bexample\b.*"
)
_POOLER_HOST: Final = re.compile(r"bouncer|pooler|pgpool|pgcat|\.proxy-")
_POOLER_PORTS: Final = (6432, 6543)


class Joiner:
    """Add what listens, then what connects, and take the `stack`. Without a deployment, addresses are only hints."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self._by_workload = {name: [listener] for name, listener in deployment.operated.items()}
        self._homes: dict[str, Workload | None] = dict.fromkeys(deployment.operated)
        self._listeners = dict(deployment.operated)
        self._unplaced: list[Listener] = []
        self._unseen: dict[str, Server] = {}
        self._services: dict[str, Service] = {}
        self._used: set[str] = set()
        self._sidecars: set[str] = set()
        self._claims: dict[str, str] = {}
        self._connections: list[tuple[Connected, Workload | None]] = []
        self.findings: list[Finding] = list(deployment.findings)
        self.certain = bool(deployment.operated)
        """Whether anything shows that the database is PostgreSQL."""

    def listen(self, listener: Listener, home: Workload | None) -> None:
        """Without a `home`, it was read from a file of its own, and stands for any address that leads nowhere else."""
        name = _fresh(listener.component.name, self._listeners)
        listener = structs.replace(listener, component=structs.replace(listener.component, name=name))
        self._listeners[name], self._homes[name], self.certain = listener, home, True
        (self._by_workload.setdefault(home.name, []) if home else self._unplaced).append(listener)

    def dependencies(self, workload: Workload) -> list[Listener]:
        """Its poolers or, if it depends on none, its servers."""
        found = [listener for name in workload.depends_on for listener in self._by_workload.get(name, ())]
        return [listener for listener in found if isinstance(listener.component, Pooler)] or found

    def connect(self, connected: Connected, home: Workload | None) -> None:
        where = connected.address
        behind = [name for name, _ in self._routes(where, home)]
        if where.scheme or not behind or any(name in self._by_workload for name in behind):  # Else it is MySQL, say.
            self._connections.append((connected, home))
            self.certain |= bool(where.scheme) or connected.service.pool.max_size.known

    @property
    def has_services(self) -> bool:
        return bool(self._connections)

    def lacks(self, kind: type, is_named: bool) -> bool:
        """Whether it has no pooler, or no server, and either the user or an address says that it should."""
        if any(isinstance(one.component, kind) for one in self._listeners.values()):
            return False
        return is_named or (kind is Pooler and any(_is_pooled(one.address) for one, _ in self._connections))

    def would_take(self, services: Iterable[Connected], is_named: bool) -> bool:
        """Whether an application that runs outside it, as on a developer's machine, connects into it."""
        return is_named or (
            not any(home for _, home in self._connections) and any(self._routes(one.address, None) for one in services)
        )

    def _resolve(self, connected: Connected, home: Workload | None) -> None:
        service, where = connected.service, connected.address
        target = self._find(where, home)
        at = where.host.place if where.host and where.host.file else service.origin
        if target:
            via = Value(target.component.name, at)
        elif home and not self._is_remote(where) and len(near := self.dependencies(home)) == 1:
            target, via = near[0], assumed(near[0].component.name, f"{home.name} depends on it")
        else:
            via = self._elsewhere(where, home, at)
        if target and home and self._homes.get(target.component.name) is home:
            self._sidecars.add(target.component.name)
        self._used.add(via.value)
        database = (where.database or Text("\0", doubt="its database is not named in these files")).name()
        user = (where.user or Text("\0", doubt="its user is not named in these files")).name()
        name = _fresh(service.name, self._services)
        self._services[name] = structs.replace(service, name=name).with_(via=via, database=database, user=user)

    def stack(self) -> Stack:
        listeners = self._listeners.values()
        poolers = [self._pooler(one, one.component) for one in listeners if isinstance(one.component, Pooler)]
        for connected, home in self._connections:
            self._resolve(connected, home)
        poolers = [one.with_(sidecar=Value(True, one.origin)) if one.name in self._sidecars else one for one in poolers]
        kept = [one for one in listeners if not one.on_demand or one.component.name in self._used]
        servers = [one.component for one in kept if isinstance(one.component, Server)]
        findings = [*self.findings, *(finding for one in kept for finding in one.findings)]
        stack = Stack(self.deployment.name, findings=tuple(dict.fromkeys(findings)))
        return stack.with_(
            servers=[*servers, *self._unseen.values()], poolers=poolers, services=list(self._services.values())
        )

    def _pooler(self, listener: Listener, pooler: Pooler) -> Pooler:
        home = self._homes[pooler.name]
        targets = {entry: self._server(where, home, pooler) for entry, where in listener.upstream.items()}
        targets = targets or {"*": self._server(Address(Text("\0")), home, pooler)}
        self._used.update(target.value for target in targets.values())
        return pooler.with_(
            **(home.scale if home else {}),
            server=next(iter(targets.values())) if len({one.value for one in targets.values()}) == 1 else None,
            databases=[entry.with_(server=targets[entry.name]) for entry in pooler.databases]
            if len({one.value for one in targets.values()}) > 1
            else pooler.databases or None,
        )

    def _server(self, where: Address, home: Workload | None, pooler: Pooler) -> Value[str]:
        at = where.host.place if where.host and where.host.file else pooler.origin
        target = self._find(where, home, Server)
        if target and isinstance(target.component, Server):
            return Value(target.component.name, at)
        servers = [one for one in self._listeners.values() if isinstance(one.component, Server) and not one.on_demand]
        if not self._is_remote(where) and len(servers) == 1:
            return assumed(servers[0].component.name, "the only server")
        return Value(self._unseen_at(where, at), at)

    def _routes(self, where: Address, home: Workload | None) -> list[tuple[str, int | None]]:
        """The workloads behind an address, each with the port there."""
        host, port, routes = where.hostname, where.port_number, self.deployment.routes
        if host == "localhost" and home and self._by_workload.get(home.name):
            return [(home.name, port)]
        if host == "localhost" and home and where.host and where.host.value != "host.docker.internal":
            return []
        parts = re.sub(r"\.svc(?:\..*)?$", "", host).split(".")
        names = [f"{host}.{home.namespace}" if home else host, host]
        if len(parts) <= 2 or ".svc" in host:  # service.namespace, or pod.service.namespace
            names += [".".join(parts[-2:]), f"{parts[-2:][0]}.", *(parts[-2:] if ".svc" in host or "-" in host else ())]
        found = next((routes[name] for name in names if name in routes), [])
        exact = [(route.workload, route.target) for route in found if route.port == port]
        return exact or [(route.workload, port) for route in found if route.port is None]

    def _find(self, where: Address, home: Workload | None, kind: type | None = None) -> Listener | None:
        if routes := self._routes(where, home):
            behind = [(one, port) for name, port in routes for one in self._by_workload.get(name, ())]
            behind = [(one, port) for one, port in behind if isinstance(one.component, kind or object)]
            return next((one for one, port in behind if one.port == port), behind[0][0] if behind else None)
        candidates = [one for one in self._unplaced if isinstance(one.component, kind or object)]
        if not candidates or not (where.hostname or len(self._listeners) == 1 or kind):
            return None
        poolers = [one for one in candidates if isinstance(one.component, Pooler)]
        upstream = {(each.hostname, each.port_number) for one in poolers for each in one.upstream.values()}
        if (where.hostname, where.port_number) not in upstream:
            on_port = [one for one in poolers if one.port == where.port_number]
            if on_port or (poolers and (_is_pooled(where) or not where.hostname)):
                return (on_port or poolers)[0]
        servers = [one for one in candidates if isinstance(one.component, Server)]
        if _is_pooled(where) and not kind:
            return None
        return next((one for one in servers if self._takes(one, where)), None)

    def _takes(self, server: Listener, where: Address) -> bool:
        """A postgresql.conf on its own describes the first address that asks for it, and no other."""
        claimed = self._claims.setdefault(server.component.name, _place(where))
        return claimed == _place(where) or not where.hostname

    def _is_remote(self, where: Address) -> bool:
        return where.hostname not in ("", "localhost") and not _PLACEHOLDER_HOST.fullmatch(where.hostname)

    def _elsewhere(self, where: Address, home: Workload | None, at: Origin) -> Value[str]:
        if _is_pooled(where):
            return unknown("", "it connects to a pooler whose settings are not in these files")
        if self._is_remote(where) or (where.hostname == "localhost" and not home):
            return Value(self._unseen_at(where, at), at)
        why = where.host.doubt if where.host and not where.host.known else ""
        return (where.host or Text("")).unknown("", why or "its host is not set in these files")

    def _unseen_at(self, where: Address, at: Origin) -> str:
        name = _place(where) if self._is_remote(where) else _place(structs.replace(where, host=None))
        name = name if name in self._unseen else _fresh(name, self._listeners)
        server = unseen_server(name, at)
        for key, provider in PROVIDERS.items():
            if provider.domain and where.hostname.endswith(provider.domain):
                server = server.with_(provider=assumed(key, "by its host name"))
        return self._unseen.setdefault(name, server).name


def _place(where: Address) -> str:
    host = "postgres" if where.hostname in ("", "localhost") else where.hostname
    return host if where.port_number in (5432, None) else f"{host}:{where.port_number}"


def _is_pooled(where: Address) -> bool:
    return bool(_POOLER_HOST.search(where.hostname)) or where.port_number in _POOLER_PORTS


def _fresh(name: str, taken: Mapping[str, object] | Iterable[str]) -> str:
    number = 1
    while (candidate := name if number == 1 else f"{name}-{number}") in taken:
        number += 1
    return candidate

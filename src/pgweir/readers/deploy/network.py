"""Where a host name and a port lead inside a deployment, and what they say about a server outside it."""

import re
from typing import Final

from msgspec import structs

from pgweir.readers.deploy.model import Deployment, Workload
from pgweir.readers.syntax.address import Address
from pgweir.stack.providers import PROVIDERS

_PLACEHOLDER_HOST: Final = re.compile(
    r"(?:db[-_]?)?host(?:name)?|.*(?:your|change[-_]?me|replace|placeholder|endpoint|xxx|todo).*"
)
_POOLER_HOST: Final = re.compile(r"bouncer|pooler|pgpool|pgcat|\.proxy-")
_POOLER_PORTS: Final = (6432, 6543)
_IN_CLUSTER: Final = re.compile(r"\.svc(?:\..*)?$")


def behind(deployment: Deployment, where: Address, home: Workload | None) -> list[tuple[str, int | None]]:
    """The workloads that an address leads to from `home`, each with the port there."""
    host, port, routes = where.hostname, where.port_number, deployment.routes
    neighbours: list[tuple[str, int | None]] = []
    if host == "localhost" and not (where.host and where.host.value == "host.docker.internal"):
        shared = (home.network or home.name) if home else "localhost"
        neighbours = [(name, port) for name in (shared, *deployment.guests.get(shared, ())) if name != "localhost"]
        if shared != "localhost":
            return neighbours
    parts = _IN_CLUSTER.sub("", host).split(".")
    names = [f"{host}.{home.namespace}" if home else host, host]
    if len(parts) <= 2 or ".svc" in host:  # service.namespace, or pod.service.namespace
        names += [".".join(parts[-2:]), f"{parts[-2:][0]}.", *(parts[-2:] if ".svc" in host or "-" in host else ())]
    found = next((routes[name] for name in names if name in routes), [])
    exact = [(route.workload, route.target) for route in found if route.port == port]
    return exact or [(route.workload, port) for route in found if route.port is None] or neighbours


def tunnelled(deployment: Deployment, where: Address, home: Workload | None) -> Address:
    """The far end, if the address is that of a proxy beside `home`."""
    far = deployment.tunnels.get(home.name) if home and where.hostname == "localhost" else None
    return structs.replace(where, host=far, port=None) if far else where


def is_remote(where: Address) -> bool:
    return where.hostname not in ("", "localhost") and not _PLACEHOLDER_HOST.fullmatch(where.hostname)


def is_pooled(where: Address) -> bool:
    return bool(_POOLER_HOST.search(where.hostname)) or where.port_number in _POOLER_PORTS


def provider_of(where: Address) -> str | None:
    return next((key for key, one in PROVIDERS.items() if one.domain and where.hostname.endswith(one.domain)), None)


def place(where: Address, home: Workload | None) -> str:
    """One name for each spelling of an address."""
    host = _IN_CLUSTER.sub("", where.hostname) if is_remote(where) else "postgres"
    host = host.removesuffix(f".{home.namespace or 'default'}") if home else host
    return host if where.port_number in (5432, None) else f"{host}:{where.port_number}"

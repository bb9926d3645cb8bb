"""Putting a tier into a stack that has none: an application, a server or poolers."""

from typing import Final

from pgweir.stack import Basis, Origin, Pooler, Server, Service, Stack, Value

ADDED: Final = Origin(Basis.GIVEN, note="added here")


def with_service(stack: Stack) -> Stack:
    """For files that describe no application: one that uses the first pooler, or else the first server."""
    if stack.services:
        return stack
    target = next(iter(stack.poolers + stack.servers), None)
    return stack.with_(services=[Service.of("", ADDED, via=target and Value(target.name, ADDED))])


def with_server(stack: Stack) -> Stack:
    """For files that describe no server: a stock one, for everything whose target is not known."""
    if stack.servers:
        return stack
    server = Server.of("", ADDED)
    name = Value(server.name, ADDED)
    poolers = [
        pooler.with_(server=name, databases=[entry.with_(server=None) for entry in pooler.databases])
        for pooler in stack.poolers
    ]
    services = [service if stack.target_of(service) else service.with_(via=name) for service in stack.services]
    return stack.with_(servers=[server], poolers=poolers, services=services)


def with_poolers(stack: Stack) -> Stack:
    """A pooler in transaction mode in front of each server."""
    if stack.poolers:
        return stack
    pooler = Pooler.of("", ADDED, pool_mode=Value("transaction", ADDED))
    if len(stack.servers) > 1:
        before = {
            server.name: Pooler.of(f"{pooler.name}-{server.name}", ADDED, server=server.name, **pooler.given)
            for server in stack.servers
        }
        poolers = list(before.values())
        services = [
            service.with_(via=Value(before[server.name].name, ADDED))
            if (server := stack.target_of(service))
            else service
            for service in stack.services
        ]
    else:
        poolers, services = [pooler], [service.with_(via=Value(pooler.name, ADDED)) for service in stack.services]
    return stack.with_(poolers=poolers, services=services)

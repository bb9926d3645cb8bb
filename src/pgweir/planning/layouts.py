"""The arrangements that the planner tries, from the least change to the most."""

from collections.abc import Iterator

from pgweir.planning.draft import PLANNED, Draft
from pgweir.planning.knobs import pools_of
from pgweir.planning.settings import address_of
from pgweir.stack import Pooler, Server, Stack


def as_given(stack: Stack) -> Draft:
    draft = Draft(stack)
    _mend(draft)
    return draft


def leaner(draft: Draft, overfull: set[str]) -> Iterator[Draft]:
    """Further layouts, each with one more change that takes connections off the overfull servers."""
    for change in (_share_servers, _share_sidecars, _add_poolers):
        changed = draft.copy()
        change(changed, overfull)
        _mend(changed)
        if changed.stack != draft.stack:
            draft = changed
            yield draft


def without_poolers(stack: Stack) -> Draft:
    direct = []
    for service in stack.services:
        target = stack.target_of(service)
        rules = target.rules_of(service) if isinstance(target, Pooler) else None
        server = stack.server_of(target, rules.entry) if isinstance(target, Pooler) and rules else target
        direct.append(service.with_(via=server.name) if server else service)
    return Draft(stack.with_(services=direct, poolers=[]))


def _mend(draft: Draft) -> None:
    """Failures that no size prevents."""
    for pooler in draft.stack.poolers:
        for rules, services in pools_of(draft.stack, pooler):
            mode = address_of(pooler, rules, "pool_mode")
            if rules.pool_mode.value == "statement" and any(each.opens_blocks("statement") for each in services):
                draft.set(pooler, mode, "transaction", "statement mode refuses an open transaction")
            if rules.pool_mode.value == "session" or rules.tracked_statements:
                continue
            for service in (each for each in services if each.pool.prepared_statements.value):
                if pooler.has("max_prepared_statements"):
                    most = max(Pooler().max_prepared_statements.value, service.work.statements.value)
                    draft.set(pooler, ("max_prepared_statements",), most, "named statements fail unless it tracks them")
                else:
                    why = f"{pooler.program} cannot track them; 1.21 and later can"
                    draft.set(service, ("pool", "prepared_statements"), False, why)


def _poolers_on(stack: Stack, servers: set[str]) -> Iterator[Pooler]:
    for pooler in stack.poolers:
        reached = (stack.server_of(pooler, rules.entry) for rules, _ in pools_of(stack, pooler))
        if any(server and server.name in servers for server in reached):
            yield pooler


def _share_servers(draft: Draft, overfull: set[str]) -> None:
    for pooler in _poolers_on(draft.stack, overfull):
        sessions = [pool for pool in pools_of(draft.stack, pooler) if pool[0].pool_mode.value == "session"]
        needed = {
            address_of(pooler, rules, "pool_mode")
            for rules, services in sessions
            if any(service.session_features.value for service in services)
        }
        for address in dict.fromkeys(address_of(pooler, rules, "pool_mode") for rules, _ in sessions):
            if address not in needed:
                draft.set(pooler, address, "transaction", "session mode needs a server for every client connection")


def _share_sidecars(draft: Draft, overfull: set[str]) -> None:
    for pooler in _poolers_on(draft.stack, overfull):
        if pooler.sidecar.value:
            draft.set(pooler, ("sidecar",), False, "a sidecar shares nothing between replicas; run it as a service")
            for setting, value in (("replicas", 1), ("max_replicas", 1), ("max_surge", 0)):
                draft.set(pooler, (setting,), value)


def _add_poolers(draft: Draft, overfull: set[str]) -> None:
    stack = draft.stack
    for server in (server for server in stack.servers if server.name in overfull):
        movable = [each for each in stack.clients_of(server) if each.load.steps and not each.session_features.value]
        if not movable:
            continue
        # A second pooler takes away the default of `via`, so say where everyone goes.
        for service in stack.services:
            if target := stack.target_of(service):
                draft.set(service, ("via",), target.name)
        pooler = _new_pooler(draft.stack, server)
        draft.add(pooler)
        draft.set(pooler, ("pool_mode",), "transaction", "clients take a server only for the length of a transaction")
        for service in movable:
            draft.set(service, ("via",), pooler.name, "its pools alone are more than the server admits")


def _new_pooler(stack: Stack, server: Server) -> Pooler:
    taken = {*stack.targets, *(service.name for service in stack.services)}
    names = (Pooler.default_name, f"{Pooler.default_name}-{server.name}")
    name = next((name for name in names if name not in taken), f"{names[1]}-{len(taken)}")
    return Pooler.of(name, PLANNED, server=server.name, version=Pooler().version.value)

"""Each server's budget: its usable slots, the claim on them, and the break-even of whatever is not known."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec
from msgspec import structs

from pgweir.analysis.claims import by_fleet, pooled_terms, total
from pgweir.analysis.clients import Client, Copies, certain, place
from pgweir.analysis.demand import peak_load, server_time
from pgweir.analysis.pools import Fleet, Pool, pools_of
from pgweir.analysis.records import Budget, Gap, Phase, Term, Workings, by_phase
from pgweir.analysis.words import cited, number, plural
from pgweir.stack import Component, Origin, Pooler, Server, Stack

_MOST_PAIRS: Final = 100_000
_TERMS_SHOWN: Final = 6


def terms_of(direct: Sequence[Client], pools: Sequence[Pool], phase: Phase, server: Server | None = None) -> list[Term]:
    """The largest first. With `server`, what it knows of other clients is counted too."""
    terms = [*(client.term(phase) for client in direct), *pooled_terms(pools, phase, server)]
    if server and (others := server.other_connections).value:
        workings = cited(f"other_connections {number(others.value)}", others)
        terms.append(
            Term(label="others", subject=server.name, connections=others.value, workings=workings, origin=others.origin)
        )
    return sorted(terms, key=lambda term: -term.connections)


def budget_of(stack: Stack, server: Server, direct: Sequence[Client], pools: Sequence[Pool], unplaced: bool) -> Budget:
    """`unplaced` says that something connects to a server with no name, which may be this one."""
    terms = by_phase(lambda phase: terms_of(direct, pools, phase, server))
    claim = by_phase(lambda phase: total(terms[phase]))
    spare = server.usable - claim.rollout
    gaps = [gap for client in direct for gap in _client_gaps(client, spare)]
    for fleet, own in by_fleet(pools).items():
        gaps.extend(_pooler_gaps(stack, server, fleet, own, spare))
    if claim.rollout and not certain(server.max_connections):
        needed = claim.rollout + server.max_connections.value - server.usable
        gaps.append(_gap(server, "max_connections", f"it must be at least {number(needed)}", "max_connections"))
    pool_of = {client.name: pool for pool in pools for client in pool.clients}
    clients = [*direct, *(client for pool in pools for client in pool.clients)]
    return Budget(
        name=server.name,
        usable=server.usable,
        claim=claim,
        complete=all(term.known for term in terms.rollout) and not unplaced,
        limit_known=certain(server.max_connections),
        limit=_slot_workings(server),
        terms=terms,
        likely_busy=peak_load(clients, lambda client: server_time(client, pool_of.get(client.name))),
        always_open=sum(client.always_open for client in direct) + sum(pool.floor("steady") for pool in pools),
        gaps=gaps,
        environment=stack.name,
    )


def claim_workings(terms: Sequence[Term], label: str = "claim") -> Workings:
    """The terms as lines. Pools that are alike share one, and a long tail is summed."""
    alike: dict[tuple[str, str], list[Term]] = {}
    for term in terms:
        if term.connections:
            alike.setdefault((term.subject, term.workings), []).append(term)
    groups = sorted(alike.values(), key=lambda group: -total(group))
    lines = []
    for first, *rest in groups[:_TERMS_SHOWN]:
        if rest:
            count = len(rest) + 1
            product = f"{number(count)} x {number(first.connections)} = {number(count * first.connections)}"
            lines.append(f"{first.subject}: {plural(count, 'pool')}, each {first.workings}; {product}")
        else:
            lines.append(first.workings if len(groups) == 1 else f"{first.label}: {first.workings}")
    if tail := [term for group in groups[_TERMS_SHOWN:] for term in group]:
        lines.append(f"{number(len(tail))} more = {number(total(tail))}")
    if len(lines) > 1:
        lines.append(f"in all {'' if all(term.known for term in terms) else 'at least '}{number(total(terms))}")
    return tuple(("" if index else label, line) for index, line in enumerate(lines))


def _slot_workings(server: Server) -> str:
    names = ["max_connections", "superuser_reserved_connections"]
    if server.reserved_connections.value:
        names.append("reserved_connections")
    parts = (cited(f"{name} {number(value.value)}", value) for name in names for value in (getattr(server, name),))
    return f"{' - '.join(parts)} = {number(server.usable)}"


def _break_even(most: int, noun: str) -> str:
    if most < 1:
        return f"not even one {noun} fits"
    return f"{plural(most, noun)} {'fits' if most == 1 else 'fit'}, {number(most + 1)} do not"


def _gap(part: Component, what: str, break_even: str, key: str, origin: Origin | None = None) -> Gap:
    table = "postgres" if isinstance(part, Server) else "pgbouncer" if isinstance(part, Pooler) else "service"
    add = f"{key} = N under [[{table}]] name = {msgspec.json.encode(part.name).decode()}"
    return Gap(subject=part.name, what=what, break_even=break_even, add=add, origin=origin or part.origin)


def _replica_gaps(copies: Copies, connections: int, spare: int) -> Iterator[Gap]:
    if not copies.known and connections:
        most = (spare + connections) * copies.count.rollout // connections
        key = "replicas" if not copies.part.replicas.known else "max_surge" if copies.ceiling.known else "max_replicas"
        yield _gap(copies.part, "the replica count", _break_even(most, "replica"), key)


def _client_gaps(client: Client, spare: int) -> Iterator[Gap]:
    service, opens = client.service, client.opens.rollout
    if client.known or not opens:
        return
    if not client.each.known:
        most = _break_even((spare + opens) // client.pools("rollout"), "connection")
        yield _gap(service, "the pool size", most, "pool.max_size", client.origin)
    if not service.processes.known:
        most = _break_even((spare + opens) * service.processes.value // opens, "process")
        yield _gap(service, "the process count", most, "processes", place(service.processes, service))
    yield from _replica_gaps(client.copies, opens, spare)


def _pooler_gaps(stack: Stack, server: Server, fleet: Fleet, pools: list[Pool], spare: int) -> Iterator[Gap]:
    pooler = fleet.pooler
    if fleet.copies.known and all(pool.counted and pool.limit.known for pool in pools):
        return
    held = total(pooled_terms(pools, "rollout", server))

    def claim_with(pairs: int) -> int:
        there = [pool for pool in pools_of(stack, fleet, pairs) if pool.server is server]
        return total(pooled_terms(there, "rollout", server))

    if not all(pool.counted for pool in pools):
        fitting, logins = _MOST_PAIRS, len(pooler.logins.value) if pooler.logins else 0
        if (bound := claim_with(_MOST_PAIRS)) <= spare + held:
            most = f"any number fits, as they are held to {number(bound)} connections"
        else:
            fitting = bisect_left(range(1, _MOST_PAIRS), True, key=lambda pairs: claim_with(pairs) > spare + held)
            most = _break_even(fitting, "pair")
        crowded = logins > fitting and spare >= 0
        most += f", and {number(logins)} users can log in" if crowded else ""
        yield structs.replace(_gap(pooler, "the number of (database, user) pairs", most, "pairs"), likely_over=crowded)
    if unsized := [pool for pool in pools if not pool.limit.known]:
        copies = sum(pool.count for pool in unsized) * max(1, fleet.copies.count.rollout)
        most = _break_even((spare + sum(pool.ceiling("rollout") for pool in unsized)) // copies, "connection")
        yield _gap(pooler, "the pool size", most, "default_pool_size", unsized[0].limit.origin)
    yield from _replica_gaps(fleet.copies, held, spare)

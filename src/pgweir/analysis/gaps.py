"""The factors of a budget that the files do not give, each with the value at which the budget breaks."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, Final

import msgspec
from msgspec import structs

from pgweir.analysis.claims import by_fleet, pooled_terms, total
from pgweir.analysis.clients import Client, Copies, certain, place
from pgweir.analysis.pools import Fleet, Pool, pools_of, shared_caps
from pgweir.analysis.records import ByPhase, Gap, Phase, by_phase
from pgweir.analysis.words import number, plural
from pgweir.stack import Component, Pooler, Server, Stack, Value

_MOST_PAIRS: Final = 100_000


def gaps_of(
    stack: Stack, server: Server, direct: Sequence[Client], pools: Sequence[Pool], claim: ByPhase[int]
) -> Iterator[Gap]:
    """Each break-even holds during a rollout, with every other unknown at its least."""
    spare = by_phase(lambda phase: server.usable - claim[phase])
    gaps = [gap for client in direct for gap in _client_gaps(client, spare.rollout)]
    for fleet, own in by_fleet(pools).items():
        gaps.extend(_pooler_gaps(stack, server, fleet, own, spare))
    if certain(limit := server.max_connections):
        yield from gaps
    elif claim.rollout:
        proviso = f" (at a max_connections of {number(limit.value)})"
        yield from (structs.replace(gap, break_even=gap.break_even + proviso) for gap in gaps)
        needed = number(claim.rollout + limit.value - server.usable)
        yield _gap(server, "max_connections", f"it must be at least {needed}", "max_connections", limit)


def _break_even(most: int, noun: str) -> str:
    if most < 1:
        return f"not even one {noun} fits"
    return f"{plural(most, noun)} {'fits' if most == 1 else 'fit'}, {number(most + 1)} do not"


def _gap(part: Component, what: str, break_even: str, key: str, value: Value[Any] | None) -> Gap:
    table = "postgres" if isinstance(part, Server) else "pgbouncer" if isinstance(part, Pooler) else "service"
    return Gap(
        subject=part.name,
        what=what,
        break_even=break_even,
        key=key,
        add=f"{key} = N under [[{table}]] name = {msgspec.json.encode(part.name).decode()}",
        origin=place(value, part) if value else part.origin,
        workings=(("why", value.origin.note),) if value and value.origin.note else (),
    )


def _replica_gaps(copies: Copies, connections: int, spare: int) -> Iterator[Gap]:
    if not copies.known and connections:
        part, most = copies.part, (spare + connections) * copies.count.rollout // connections
        key = "replicas" if not part.replicas.known else "max_surge" if copies.ceiling.known else "max_replicas"
        yield _gap(part, "the replica count", _break_even(most, "replica"), key, getattr(part, key))


def _client_gaps(client: Client, spare: int) -> Iterator[Gap]:
    service, opens = client.service, client.opens.rollout
    if client.known or not opens:
        return
    if not client.each.known:
        most = _break_even((spare + opens) // client.pools("rollout"), "connection")
        what, key = ("the thread count", "threads") if client.unbounded else ("the pool size", "pool.max_size")
        yield structs.replace(_gap(service, what, most, key, client.each), origin=client.origin)
    if not service.processes.known:
        most = _break_even((spare + opens) * service.processes.value // opens, "process")
        yield _gap(service, "the process count", most, "processes", service.processes)
    yield from _replica_gaps(client.copies, opens, spare)


def _pooler_gaps(stack: Stack, server: Server, fleet: Fleet, pools: list[Pool], spare: ByPhase[int]) -> Iterator[Gap]:
    if not all(pool.counted for pool in pools):
        yield _pair_gap(stack, server, fleet, pools, spare)
    if unsized := [pool for pool in pools if not pool.limit.known]:
        copies = sum(pool.count for pool in unsized) * max(1, fleet.copies.count.rollout)
        most = _break_even((spare.rollout + sum(pool.ceiling("rollout") for pool in unsized)) // copies, "connection")
        yield _gap(fleet.pooler, "the pool size", most, "default_pool_size", unsized[0].limit.value)
    if not fleet.copies.known:
        yield from _replica_gaps(fleet.copies, total(pooled_terms(pools, "rollout", server)), spare.rollout)


def _pair_gap(stack: Stack, server: Server, fleet: Fleet, pools: list[Pool], spare: ByPhase[int]) -> Gap:
    def claim_with(pairs: int, phase: Phase) -> int:
        return total(pooled_terms((p for p in pools_of(stack, fleet, pairs) if p.server is server), phase, server))

    def fitting(phase: Phase) -> int:
        room = spare[phase] + total(pooled_terms(pools, phase, server))
        return bisect_left(range(1, _MOST_PAIRS + 1), True, key=lambda pairs: claim_with(pairs, phase) > room)

    pooler, most = fleet.pooler, fitting("rollout")
    logins = len(pooler.logins.value) if pooler.logins else 0
    crowded = logins > most and spare.rollout >= 0
    if most == _MOST_PAIRS:
        words = f"any number fits, as they are held to {number(claim_with(most, 'rollout'))} connections"
    else:
        words = _break_even(most, "pair") + (f", and {number(logins)} users can log in" if crowded else "")
    gap = _gap(pooler, "the number of (database, user) pairs", words, "pairs", pooler.pairs)
    workings = list(gap.workings)
    if spare.steady > spare.rollout and most < (steady := fitting("steady")) < _MOST_PAIRS:
        workings.append(("steady", f"that is during a rollout; otherwise {_break_even(steady, 'pair')}"))
    instances = fleet.copies.count.steady
    for cap in {cap.setting: cap for cap in shared_caps(pools, unnamed=True)}.values():
        product = cap.times([plural(instances, "instance")] if instances > 1 else [])
        workings.append((f"per {cap.scope.split()[0]}", f"at most {product} = {number(cap.most * instances)}"))
    return structs.replace(gap, workings=tuple(workings), likely_over=crowded)

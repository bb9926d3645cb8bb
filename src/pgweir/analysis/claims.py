"""The most server connections that some of a pooler's pools can hold at once, as terms that add up to it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import pairwise

from pgweir.analysis.clients import place
from pgweir.analysis.pools import Fleet, Limit, Pool, shared_caps
from pgweir.analysis.records import Phase, Term
from pgweir.analysis.words import at_least, number, plural
from pgweir.stack import Server


def total(terms: Iterable[Term]) -> int:
    return sum(term.connections for term in terms)


def by_fleet(pools: Iterable[Pool]) -> dict[Fleet, list[Pool]]:
    fleets: dict[Fleet, list[Pool]] = {}
    for pool in pools:
        fleets.setdefault(pool.fleet, []).append(pool)
    return fleets


def pooled_terms(pools: Iterable[Pool], phase: Phase, server: Server | None = None) -> Iterator[Term]:
    """A term for each pool, except that pools which a shared cap holds back make one term together."""
    for fleet, own in by_fleet(pools).items():
        ceilings = {pool: pool.ceiling(phase) for pool in own}
        terms = []
        for cap in binding_caps(ceilings, fleet.copies.count[phase]):
            terms.append(_cap_term(cap, sum(ceilings.pop(pool, 0) for pool in cap.pools), phase))
        terms.extend(_pool_term(pool, phase) for pool in ceilings)
        if server and _keeps_to_slots(fleet):
            terms = _kept_to_slots(terms, fleet, server, phase)
        yield from terms


def pooled_claim(fleet: Fleet, ceilings: Mapping[Pool, int], phase: Phase, server: Server) -> int:
    """What the terms of these pools would add up to if they had these ceilings, without the cost of writing them."""
    instances = fleet.copies.count[phase]
    claim = _within_caps(ceilings, instances)
    return min(claim, server.usable * instances) if _keeps_to_slots(fleet) else claim


def instance_limit(pools: Iterable[Pool]) -> int:
    """The most servers that one instance's settings allow these pools, whatever their clients do."""
    return _within_caps({pool: pool.count * pool.limit.most for pool in pools}, 1)


def _within_caps(ceilings: Mapping[Pool, int], instances: int) -> int:
    caps = binding_caps(ceilings, instances)
    capped = {pool for cap in caps for pool in cap.pools}
    return instances * sum(cap.most for cap in caps) + sum(ceilings[pool] for pool in ceilings if pool not in capped)


def _keeps_to_slots(fleet: Fleet) -> bool:
    """Each instance of pgweir's own pooler reads the server's limit, and stays within it."""
    return fleet.pooler.kind.value == "pgweir" and fleet.pooler.server_budget.value


def binding_caps(ceilings: Mapping[Pool, int], instances: int) -> list[Limit]:
    """The caps that decide the total, those on databases first."""
    over = [cap for cap in shared_caps(ceilings) if sum(map(ceilings.__getitem__, cap.pools)) > cap.most * instances]
    databases = [cap for cap in over if cap.setting == "max_db_connections"]
    users = [cap for cap in over if cap.setting == "max_user_connections"]
    if not (databases and users):
        return over
    # Each server counts against one database and one user, so the total is a maximum flow from the first caps,
    # through the pools, to the second. The caps that bind are those in its minimum cut.
    room: dict[Hashable, dict[Hashable, int]] = defaultdict(lambda: defaultdict(int))
    database_of = {pool: cap for cap in databases for pool in cap.pools}
    user_of = {pool: cap for cap in users for pool in cap.pools}
    for cap in databases:
        room["source"][cap] = cap.most * instances
    for cap in users:
        room[cap]["sink"] = cap.most * instances
    for pool, ceiling in ceilings.items():
        room[database_of.get(pool, "source")][user_of.get(pool, "sink")] += ceiling
    reached = _saturate(room)
    return [cap for cap in databases if cap not in reached] + [cap for cap in users if cap in reached]


def _saturate(room: dict[Hashable, dict[Hashable, int]]) -> set[Hashable]:
    """Push flow along shortest paths until there is none (Edmonds and Karp); gives what the source still reaches."""
    while True:
        paths: dict[Hashable, tuple[Hashable, ...]] = {"source": ("source",)}
        queue: list[Hashable] = ["source"]
        for node in queue:
            for following, left in room[node].items():
                if left and following not in paths:
                    paths[following] = (*paths[node], following)
                    queue.append(following)
            if "sink" in paths:
                break
        else:
            return set(paths)
        edges = list(pairwise(paths["sink"]))
        flow = min(room[start][end] for start, end in edges)
        for start, end in edges:
            room[start][end] -= flow
            room[end][start] += flow


def _instances(fleet: Fleet, phase: Phase) -> list[str]:
    return [] if fleet.copies.count[phase] == 1 and fleet.copies.known else [fleet.copies.workings(phase)]


def _pool_term(pool: Pool, phase: Phase) -> Term:
    limit, allowed, ceiling = pool.limit, pool.allows(phase), pool.ceiling(phase)
    factors = _instances(pool.fleet, phase)
    if not pool.counted:
        factors.insert(0, f"{number(pool.count)}+ pairs (not known)")
    elif pool.count > 1:
        factors.insert(0, plural(pool.count, "pair"))
    known = pool.counted and ((limit.known and pool.fleet.copies.known) or ceiling < allowed)
    workings = f"{limit.times(factors)} = {at_least(known)}{number(allowed)}"
    if ceiling < allowed:
        clients = pool.arriving[phase]
        reason = "min_pool_size holds" if ceiling > clients else "its clients can use only"
        workings += f", but {reason} {number(ceiling)}"
    lever = limit if limit.setting in ("max_db_connections", "max_user_connections") else pool.size
    return Term(
        label=limit.label,
        subject=pool.pooler.name,
        connections=ceiling,
        workings=workings,
        known=known,
        setting=lever.setting + (" + reserve_pool_size" if lever.reserve else ""),
        origin=lever.origin,
        copies=pool.count * pool.fleet.copies.count[phase],
    )


def _cap_term(cap: Limit, wanted: int, phase: Phase) -> Term:
    instances = cap.fleet.copies.count[phase]
    known = cap.known and cap.fleet.copies.known
    held = f"{cap.times(_instances(cap.fleet, phase))} = {at_least(known)}{number(cap.most * instances)}"
    return Term(
        label=cap.label,
        subject=cap.fleet.pooler.name,
        connections=cap.most * instances,
        workings=f"its pools allow {number(wanted)}, but {held}",
        known=known and all(pool.counted for pool in cap.pools),
        setting=cap.setting,
        origin=cap.origin,
        copies=instances,
    )


def _kept_to_slots(terms: list[Term], fleet: Fleet, server: Server, phase: Phase) -> list[Term]:
    instances, wanted = fleet.copies.count[phase], total(terms)
    if wanted <= server.usable * instances:
        return terms
    held = " x ".join([*_instances(fleet, phase), f"the usable slots = {number(server.usable * instances)}"])
    term = Term(
        label=fleet.pooler.name,
        subject=fleet.pooler.name,
        connections=server.usable * instances,
        workings=f"its pools allow {number(wanted)}, but it keeps to {held}",
        origin=place(fleet.pooler.kind, fleet.pooler),
    )
    return [term]

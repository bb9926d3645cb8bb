"""Each server's budget: its usable slots, and the claim on them."""

from collections.abc import Sequence
from typing import Final

from pgweir.analysis.claims import pooled_terms, total
from pgweir.analysis.clients import Client, certain
from pgweir.analysis.demand import peak_load, server_time
from pgweir.analysis.gaps import gaps_of
from pgweir.analysis.pools import Pool
from pgweir.analysis.records import Budget, Phase, Term, Workings, by_phase
from pgweir.analysis.words import at_least, cited, number, plural
from pgweir.stack import Server, Stack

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
    pool_of = {client.name: pool for pool in pools for client in pool.clients}
    clients = [*direct, *(client for pool in pools for client in pool.clients)]
    return Budget(
        name=server.name,
        usable=server.usable,
        claim=claim,
        complete=all(term.known for term in terms.rollout) and bool(stack.services or stack.poolers) and not unplaced,
        limit_known=certain(server.max_connections),
        limit=_slot_workings(server),
        terms=terms,
        likely_busy=peak_load(clients, lambda client: server_time(client, pool_of.get(client.name))),
        always_open=sum(client.always_open for client in direct) + sum(pool.floor("steady") for pool in pools),
        gaps=list(gaps_of(stack, server, direct, pools, claim)),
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
        lines.append(f"in all {at_least(all(term.known for term in terms))}{number(total(terms))}")
    return tuple(("" if index else label, line) for index, line in enumerate(lines))


def _slot_workings(server: Server) -> str:
    if not server.max_connections.known:
        default = number(server.max_connections.value)
        return f"max_connections is not known; at {default}, {number(server.usable)} slots would be usable"
    names = ["max_connections", "superuser_reserved_connections"]
    if server.reserved_connections.value:
        names.append("reserved_connections")
    parts = (cited(f"{name} {number(value.value)}", value) for name in names for value in (getattr(server, name),))
    return f"{' - '.join(parts)} = {number(server.usable)}"

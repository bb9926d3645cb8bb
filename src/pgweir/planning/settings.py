"""From sizes to a whole configuration: the minimums, caps and timeouts that go with them, each with its reason."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Final

from pgweir.analysis.clients import Client
from pgweir.analysis.words import duration, number, plural
from pgweir.planning.draft import Address, Draft, holder
from pgweir.planning.knobs import Knob, pools_of, sizable, size_addresses
from pgweir.stack import UNLIMITED, Goal, Pooler, PoolRules, Service
from pgweir.stack.app_pool import HIKARI_SHORTEST_TIMEOUT

_PATIENCE: Final = 4
"""A wait is cut off at this many times the goal's p99: long enough to ride out a burst, too short for a backlog."""
_SPARE_CLIENTS: Final = 5
"""Places under `max_client_conn` for the console and for people."""


def apply(layout: Draft, sizes: Mapping[Knob, int], goal: Goal) -> Draft:
    draft = layout.copy()
    for knob, size in sizes.items():
        if isinstance(knob.part, Service):
            _size_application(draft, knob.part, size, _reason(knob, size))
    for service in draft.stack.services:
        if goal.p99 and sizable(service):
            _limit_wait(draft, service, ("pool", "acquire_timeout"), goal.p99.value, service.work.deadline.value)
    for pooler in draft.stack.poolers:
        if any(service.load.steps for service in draft.stack.clients_of(pooler)):
            _size_pooler(draft, pooler, {knob: size for knob, size in sizes.items() if _turns(knob, pooler)})
            _raise_caps(draft, pooler.name)
            _limit_queue(draft, pooler, goal)
    return draft


def _turns(knob: Knob, pooler: Pooler) -> bool:
    return isinstance(knob.part, Pooler) and knob.part.name == pooler.name


def _reason(knob: Knob, size: int) -> str:
    smaller = "cannot keep up" if size == knob.least else "does not meet the goal reliably"
    return knob.demand + (f"; {size - 1:,} {smaller}" if size > 1 else "")


def _size_application(draft: Draft, service: Service, size: int, reason: str) -> None:
    pool = service.pool
    draft.set(service, ("pool", "max_size"), size, reason)
    # Hikari's minimum follows its maximum. The other libraries refuse to start with a minimum above it.
    if pool.min_size.value > size and ("min_size" in pool.given or pool.traits.min_size < UNLIMITED):
        draft.set(service, ("pool", "min_size"), size, "cannot be above max_size")
    elif pool.kind.value == "psycopg" and "min_size" not in pool.given and size > pool.min_size.value:
        draft.set(service, ("pool", "min_size"), pool.min_size.value)
    if 0 < pool.max_idle.value < UNLIMITED:
        draft.set(service, ("pool", "max_idle"), size, "keeps every connection, so that none is opened per request")


def _limit_wait(draft: Draft, part: Service | Pooler, address: Address, p99: float, deadline: float) -> None:
    patience = float(math.ceil(_PATIENCE * p99))
    wait = _as_accepted(deadline, part, address) if deadline < patience else patience
    present = getattr(holder(part, address), address[-1]).value or math.inf
    if present > wait or present < min(p99, wait):
        why = "the caller's deadline" if deadline < patience else f"{_PATIENCE} x the goal's p99, in whole seconds"
        draft.set(part, address, wait, f"{why}: overload then fails fast, instead of building a backlog")


def _as_accepted(seconds: float, part: Service | Pooler, address: Address) -> float:
    """The nearest timeout that the program takes. On a database's or user's line, PgBouncer reads 0.5 as off."""
    kind = part.pool.kind.value if isinstance(part, Service) else ""
    if len(address) == 3 or kind in ("npgsql", "prisma-6"):
        return max(1.0, float(math.floor(seconds)))
    return max(seconds, HIKARI_SHORTEST_TIMEOUT) if kind == "hikari" else seconds


def _size_pooler(draft: Draft, pooler: Pooler, sizes: Mapping[Knob, int]) -> None:
    addresses = size_addresses(draft.stack, pooler)
    chosen = {knob.address: (size, _reason(knob, size)) for knob, size in sizes.items()}
    for address, pools in addresses.items():
        if address not in chosen and any(rules.pool_mode.value == "session" for rules, _ in pools):
            clients = max(_clients(services, pooler) for _, services in pools)
            chosen[address] = (clients, "in session mode, each client connection keeps a server")
    inherited = all(
        not (rules.entry.pool_size or _user_has(pooler, rules, "pool_size")) for rules in _rules(draft, pooler)
    )
    sizes_chosen = [size for size, _ in chosen.values()]
    # Pools that need about the same are better served by one line than by an override each.
    if inherited and len(chosen) == len(addresses) > 1 and max(sizes_chosen) * len(chosen) <= 1.05 * sum(sizes_chosen):
        chosen = {("default_pool_size",): max(chosen.values())}
    for address, (size, reason) in chosen.items():
        draft.set(pooler, address, size, reason)
    for address, pools in addresses.items():
        for rules, _ in pools if address in chosen or ("default_pool_size",) in chosen else ():
            if rules.reserve_pool_size.value:
                why = "the pool itself now meets the goal, and a reserve would only add to the claim"
                draft.set(pooler, address_of(pooler, rules, "reserve_pool_size"), 0, why)


def _rules(draft: Draft, pooler: Pooler) -> list[PoolRules]:
    return [rules for rules, _ in pools_of(draft.stack, pooler)]


def _user_has(pooler: Pooler, rules: PoolRules, setting: str) -> bool:
    return setting in holder(pooler, ("users", rules.user, setting)).given


def address_of(pooler: Pooler, rules: PoolRules, setting: str) -> Address:
    """Where the value that is in force for a pool is set."""
    if _user_has(pooler, rules, setting):
        return ("users", rules.user, setting)
    return ("databases", rules.entry.name, setting) if setting in rules.entry.given else (setting,)


def _clients(services: list[Service], pooler: Pooler) -> int:
    """Client connections that one instance can get. If others are lost or not yet ready, it gets them all."""
    return sum(
        _connections(service)
        * (service.processes.value if pooler.sidecar.value else Client.of(service).pools("rollout"))
        for service in services
    )


def _connections(service: Service) -> int:
    """Per process. One with no ceiling is given room for the requests of a second that cannot be served."""
    size = service.per_process.value
    if size < UNLIMITED:
        return size
    processes = max(1, service.replicas.value) * service.processes.value
    return math.ceil(service.peak_rate * (service.work.request_time + 1) / processes) + 1


def _raise_caps(draft: Draft, name: str) -> None:
    """A cap that is too high costs nothing, and there may be clients that the stack does not list: none is lowered."""
    pooler = next(pooler for pooler in draft.stack.poolers if pooler.name == name)
    pools = pools_of(draft.stack, pooler)
    clients = _clients([service for _, services in pools for service in services], pooler)
    why = f"the application pools open up to {plural(clients, 'connection')} in a rollout"
    if clients > pooler.max_client_conn.value:
        draft.set(pooler, ("max_client_conn",), clients + _SPARE_CLIENTS, f"{why}, plus {_SPARE_CLIENTS} for people")
    needs = Counter[tuple[str, str]]()
    for rules, services in pools:
        # A cap is often there to hold back pools that were never sized. Those need only not be shut out.
        sized = rules.pool_mode.value == "session" or any(service.peak_rate for service in services)
        for scope, of in (("db", rules.database), ("user", rules.user)):
            needs[f"max_{scope}_connections", of] += rules.pool_size.value if sized else 1
            needs[f"max_{scope}_client_connections", of] += _clients(services, pooler)
    for (setting, of), need in sorted(needs.items(), key=lambda item: item[1]):
        rules = next(each for each, _ in pools if of == (each.database if "_db_" in setting else each.user))
        if getattr(rules, setting).value < need:
            draft.set(pooler, address_of(pooler, rules, setting), need, f"the pools of {of} need {number(need)}")


def _limit_queue(draft: Draft, pooler: Pooler, goal: Goal) -> None:
    if not goal.p99:
        return
    deadline = max(service.work.deadline.value for service in draft.stack.clients_of(pooler))
    for address in dict.fromkeys(address_of(pooler, rules, "query_wait_timeout") for rules in _rules(draft, pooler)):
        _limit_wait(draft, pooler, address, goal.p99.value, deadline)


def goal_text(goal: Goal) -> str:
    p99 = [f"p99 of at most {duration(goal.p99.value)}"] if goal.p99 else []
    failures = [f"at most {goal.max_failures.value * 100:g}% failures"] if goal.max_failures else []
    chosen = (
        f" (no [goal] is given, so this p99 is {goal.p99.origin.note})" if goal.p99 and goal.p99.origin.note else ""
    )
    return " and ".join(p99 + failures) + chosen

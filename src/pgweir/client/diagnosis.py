"""What one look at a ledger shows: which holds are leaked, which are only long, and which wait for each other."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, Final

from pgweir.analysis.words import duration, listed, plural
from pgweir.client.drivers import BROKEN, in_transaction, status_of
from pgweir.client.engine.callers import Owner, trail
from pgweir.client.engine.ledger import Claim, Ledger
from pgweir.client.engine.times import clock_us
from pgweir.client.reports import Kind, Report
from pgweir.client.sites import Site, sites_of
from pgweir.client.subject import Subject

DEADLOCK: Final = "The pool is full, and every holder waits for another connection (a nested acquire)."

_FRAMES_NOW: Final = 8
_SITES_LISTED: Final = 10


class Look:
    """The ledger at one moment. Its pool runs on meanwhile, so a verdict is only as good as the hold is still out."""

    def __init__(self, name: str, ledger: Ledger, subject: Subject) -> None:
        self._name = name
        self._subject = subject
        if subject.closing_returns:
            for key, claim in ledger.holds.copy().items():
                if self._is_taken_back(claim):
                    ledger.settle(key)
        self._waits = list(ledger.waits)
        self.holds = sorted(ledger.holds.copy().values(), key=lambda claim: claim.taken_us)
        self.now_us = clock_us()

    def age(self, hold: Claim) -> float:
        return (self.now_us - hold.taken_us) / 1e6

    def waited(self, wait: Claim) -> float:
        return (self.now_us - wait.asked_us) / 1e6

    def is_lost(self, hold: Claim) -> bool:
        """Whether nobody can return it any more. Unlike an ended owner, who may have passed it on, this is certain."""
        keepers = self._subject.keepers
        # Beside the pool's own references, there are the claim's and the argument's.
        if keepers and sys.getrefcount(hold.connection) <= keepers + 2 and not self._is_taken_back(hold):
            hold.dropped = True
        return hold.collected or hold.dropped

    def _is_taken_back(self, hold: Claim) -> bool:
        return bool(hold.returned_us) or (self._subject.closing_returns and status_of(hold.connection) == BROKEN)

    def is_ownerless(self, hold: Claim) -> bool:
        return _has_ended(hold.task or hold.thread)

    def wait_of(self, hold: Claim) -> Claim | None:
        """The acquire for which this hold's owner is waiting."""
        owner = id(self._actor(hold).ref)
        wait = self._blocked.get(owner)
        return None if wait is None or self.is_lost(hold) or owner in self._hoarders else wait

    @cached_property
    def is_full(self) -> bool:
        return len(self.holds) >= self._subject.settings().max_size.value

    @cached_property
    def deadlock(self) -> list[Claim]:
        """Every hold that could yet come back, if the pool is full and each one's owner waits for it. Else none."""
        if not (self._waits and self.is_full):
            return []
        live = [hold for hold in self.holds if not self.is_lost(hold)]
        stuck = all(map(self.wait_of, live)) and not any(hold.returned_us for hold in self.holds)
        return live if stuck else []

    def report(self, hold: Claim, kind: Kind) -> Report:
        owner = hold.task or hold.thread
        wait = self.wait_of(hold) if kind in (Kind.NESTED, Kind.DEADLOCK) else None
        return Report(
            pool=self._name,
            kind=kind,
            age=self.age(hold),
            owner=f'{"task" if hold.task else "thread"} "{_name(owner)}"',
            reason=self._reason(hold, kind),
            in_transaction=hold.collected_in_transaction if hold.collected else in_transaction(hold.connection),
            stack=sites_of(hold.trail),
            now=sites_of(wait.trail) if wait else _whereabouts(hold) if kind is Kind.LONG_HOLD else (),
        )

    def holders(self) -> Iterator[str]:
        """A line for each call site, the oldest first."""
        by_site: defaultdict[Site, list[Claim]] = defaultdict(list)
        for hold in self.holds:
            by_site[sites_of(hold.trail)[0]].append(hold)
        for site, holds in islice(by_site.items(), _SITES_LISTED):
            ages = dict.fromkeys(duration(self.age(hold)) for hold in (holds[-1], holds[0]))
            remarks = {
                "leaked": sum(self.is_lost(hold) for hold in holds),
                "whose owner has ended": sum(self.is_ownerless(hold) and not self.is_lost(hold) for hold in holds),
                "waiting for another connection": sum(self.wait_of(hold) is not None for hold in holds),
            }
            line = f"{len(holds)} taken at {site}, held for {' to '.join(ages)}"
            if callers := listed((str(caller) for hold in holds for caller in sites_of(hold.trail)[1:2]), 3):
                line += f", called from {callers}"
            yield line + "".join(f"; {count} {remark}" for remark, count in remarks.items() if count)
        if len(by_site) > _SITES_LISTED:
            yield f"and those of {plural(len(by_site) - _SITES_LISTED, 'more line')}"

    def _reason(self, hold: Claim, kind: Kind) -> str:
        match kind:
            case Kind.LEAK if hold.collected:
                return "It was never returned: its handle was garbage-collected."
            case Kind.LEAK if self.is_lost(hold):
                return "It was never returned, and the application no longer refers to it."
            case Kind.LEAK if self.is_ownerless(hold):
                return f"It has not been returned, and the {'task' if hold.task else 'thread'} that took it has ended."
            case Kind.LEAK:
                return "It has not been returned."
            case Kind.DEADLOCK:
                return DEADLOCK
            case Kind.NESTED:
                return "Its holder waits for another connection of the full pool. Enough such callers deadlock it."
        own = len(self._beside(hold))
        return "Its holder is still running." + (f" It has {own} connections at once." if own > 1 else "")

    def _beside(self, hold: Claim) -> list[Claim]:
        """All that its owner holds, and has not lost."""
        return self._by_owner[id(self._actor(hold).ref)]

    @cached_property
    def _by_owner(self) -> defaultdict[int, list[Claim]]:
        by_owner = defaultdict(list)
        for hold in self.holds:
            if not self.is_lost(hold):
                by_owner[id(self._actor(hold).ref)].append(hold)
        return by_owner

    @cached_property
    def _hoarders(self) -> set[int]:
        """Owners that hold two from the same line and caller. They are not nesting, but piling connections up."""
        return {
            owner
            for owner, holds in self._by_owner.items()
            if len({sites_of(hold.trail)[:2] for hold in holds}) < len(holds)
        }

    def _actor(self, claim: Claim) -> Owner:
        """What stands still while this acquire waits. A blocking pool stops every task of its thread."""
        return (self._subject.asynchronous and claim.task) or claim.thread

    @cached_property
    def _blocked(self) -> dict[int, Claim]:
        """Each owner that waits, by itself or through `gather` or a task group, with the acquire that it waits for."""
        blocked: dict[int, Claim] = {}
        holders = {id(hold.task.ref()): hold.task for hold in self.holds if hold.task}
        for wait in self._waits:
            if wait.taken_us or (wait.conn is not None):
                continue
            blocked.setdefault(id(self._actor(wait).ref), wait)
            if self._subject.asynchronous and wait.task:
                for awaiter in _awaiters(wait.task.ref()):
                    if holder := holders.get(id(awaiter)):
                        blocked.setdefault(id(holder.ref), wait)
        return blocked


def _awaiters(task: object) -> Iterator[object]:
    """Every task that waits for this one, by the links of `asyncio.capture_call_graph` but without its stacks."""
    seen, unvisited = {id(task)}, [task]
    while unvisited:
        for awaiter in tuple(getattr(unvisited.pop(), "_asyncio_awaited_by", None) or ()):
            if id(awaiter) not in seen:
                seen.add(id(awaiter))
                unvisited.append(awaiter)
                yield awaiter


def _name(owner: Owner) -> str:
    runner = owner.ref()
    return owner.name if runner is None else runner.name if hasattr(runner, "name") else runner.get_name()


def _has_ended(owner: Owner) -> bool:
    runner = owner.ref()
    if runner is None:
        return True
    # Not by the thread's class, which gevent replaces.
    return runner.done() or runner.get_loop().is_closed() if asyncio.isfuture(runner) else not runner.is_alive()


def _whereabouts(hold: Claim) -> tuple[Site, ...]:
    steps: list[Any] = []
    task = hold.task and hold.task.ref()
    if task and not getattr(task.get_coro(), "cr_running", False):
        graph = asyncio.capture_call_graph(task)
        while graph and not steps:  # A task that runs library code alone is told by the one that awaits it.
            for entry in graph.call_stack:
                steps += trail(entry.frame, 1)  # A suspended frame has no caller.
            graph = next(iter(graph.awaited_by), None)
    elif thread := hold.thread.ref():
        steps = trail(sys._current_frames().get(thread.ident), _FRAMES_NOW)
    return sites_of(steps[: 2 * _FRAMES_NOW]) if steps else ()

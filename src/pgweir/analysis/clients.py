"""What a service can open: replicas, times processes, times the pool in each."""

from typing import Any

from msgspec import Struct

from pgweir.analysis.records import ByPhase, Phase, Term, by_phase
from pgweir.analysis.words import at_least, cited, factor, number, plural
from pgweir.stack import UNLIMITED, Basis, Component, Origin, Service, Value, unknown
from pgweir.stack.replicas import Replicated


def place(value: Value[Any], *owners: Component) -> Origin:
    """The line that sets a value or, for a default, where the line would go."""
    origins = (value.origin, *(owner.origin for owner in owners))
    return next((origin for origin in origins if origin.file), value.origin)


def certain(*values: Value[Any]) -> bool:
    """Whether an error may rest on these values."""
    return not any(value.origin.basis in (Basis.ASSUMED, Basis.UNKNOWN) for value in values)


class Copies(Struct, frozen=True):
    """How many replicas of a service or pooler run in each phase."""

    part: Replicated
    ceiling: Value[int]
    count: ByPhase[int]

    @classmethod
    def of(cls, part: Replicated) -> Copies:
        staged = [stage.replicas for stage in part.load.stages if stage.replicas] if isinstance(part, Service) else []
        ceiling = max(part.max_replicas, part.replicas, *staged, key=lambda replicas: replicas.value)
        return cls(
            part, ceiling, ByPhase(part.replicas.value, ceiling.value, ceiling.value + part.surge(ceiling.value))
        )

    @property
    def known(self) -> bool:
        return self.part.replicas.known and self.ceiling.known and self.part.max_surge.known

    def workings(self, phase: Phase) -> str:
        replicas = self.part.replicas if phase == "steady" else self.ceiling
        implied = replicas.origin.basis is Basis.ASSUMED and not replicas.origin.note
        text = plural(replicas.value, "replica") if implied else factor(replicas, "replica")
        surge = self.count[phase] - replicas.value
        return f"({text} + {cited(f'{surge} surge', self.part.max_surge)})" if surge else text


class Client(Struct, frozen=True):
    """A service, as the next layer sees it."""

    service: Service
    copies: Copies
    each: Value[int]
    """Connections per process. Where that has no ceiling or is not known, a lower bound."""
    callers: int
    """For a pool with no ceiling under a closed load, the users, who are then its only limit. Otherwise 0."""
    opens: ByPhase[int]

    @classmethod
    def of(cls, service: Service) -> Client:
        copies, each, callers = Copies.of(service), service.per_process, 0
        if each.value >= UNLIMITED:
            if each.known and service.load.closed:
                callers = max(step.users for step in service.load.steps) * (2 if service.work.nested.value else 1)
            why = "the pool has no ceiling" if each.known else each.origin.note
            each = unknown(max(1, service.pool.min_size.value), why)
        per_replica = service.processes.value * each.value
        return cls(service, copies, each, callers, by_phase(lambda phase: callers or copies.count[phase] * per_replica))

    @property
    def name(self) -> str:
        return self.service.name

    @property
    def known(self) -> bool:
        return bool(self.callers) or (self.each.known and self.service.processes.known and self.copies.known)

    @property
    def unbounded(self) -> bool:
        size = self.service.per_process
        return size.known and size.value >= UNLIMITED

    @property
    def keeps_connections(self) -> bool:
        """Whether a connection stays open from one request to the next."""
        pool = self.service.pool
        if not pool.kind.known:
            return "max_size" in pool.given
        return pool.max_idle.value > 0 and pool.max_lifetime.value > 0

    @property
    def threads(self) -> Value[int] | None:
        """Its threads, if they bound its connections before its pool does."""
        return self.service.threads if self.each.known and self.each.value < self.service.pool.max_size.value else None

    @property
    def setting(self) -> str:
        """What to change for fewer connections, as the user spells it."""
        pool = self.service.pool
        if self.threads and pool.max_size.value >= UNLIMITED:
            return self.threads.origin.key or "threads"
        if pool.kind.value == "sqlalchemy" and pool.max_size.origin.key != "max_size":
            return pool.traits.spellings["max_size"]  # A sum, of which its origin names only one part.
        return pool.spelling("max_size")

    @property
    def origin(self) -> Origin:
        pool = self.service.pool
        return place((pool.max_size.value >= UNLIMITED and self.threads) or pool.max_size, pool, self.service)

    @property
    def always_open(self) -> int:
        pool = self.service.pool
        return self.pools("steady") * min(pool.min_size.value, self.each.value) if pool.traits.fills else 0

    @property
    def cpu_time(self) -> float:
        """Of the server's, per request."""
        work = self.service.work
        return work.cpu_time.value * work.transactions.value if work.cpu_time else 0.0

    def pools(self, phase: Phase) -> int:
        return self.copies.count[phase] * self.service.processes.value

    def workings(self, phase: Phase) -> str:
        if self.callers:
            return f"no ceiling, so as many as its users ask for = {number(self.callers)}"
        factors, processes = [self.copies.workings(phase)], self.service.processes
        if processes.value > 1 or not processes.known:
            factors.append(factor(processes, "process"))
        each = number(self.each.value) + ("" if self.each.known else "+")
        factors.append(cited(f"{each} {'for its threads' if self.threads else 'per pool'}", self.each))
        return f"{' x '.join(factors)} = {at_least(self.known)}{number(self.opens[phase])}"

    def term(self, phase: Phase) -> Term:
        return Term(
            label=self.name,
            subject=self.name,
            connections=self.opens[phase],
            workings=self.workings(phase),
            known=self.known,
            setting=self.setting,
            origin=self.origin,
            copies=self.pools(phase),
        )

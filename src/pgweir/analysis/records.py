"""What a check reports. Every rendering, and the explorer's page, reads these records and does no arithmetic."""

from collections.abc import Callable
from typing import Any, Final, Literal

from msgspec import Struct

from pgweir.stack import Finding, Note, Origin, Severity, Value

type Phase = Literal["steady", "scaled", "rollout"]
type LayerId = Literal["modes", "sizing", "multiplexing", "prepared", "stack"]
type Workings = tuple[tuple[str, str], ...]
"""Labelled lines of arithmetic, as in a `Finding`."""

PHASES: Final[tuple[Phase, ...]] = ("steady", "scaled", "rollout")


class ByPhase[T](Struct, frozen=True):
    steady: T
    scaled: T
    """With every autoscaler at its ceiling."""
    rollout: T
    """Scaled, plus every surge."""

    def __getitem__(self, phase: Phase) -> T:
        value: T = getattr(self, phase)
        return value


def by_phase[T](value: Callable[[Phase], T]) -> ByPhase[T]:
    return ByPhase(value("steady"), value("scaled"), value("rollout"))


class Term(Struct, frozen=True, kw_only=True):
    """A part of a claim: one service's pools, one pool of a pooler, or the pools that share a cap."""

    label: str
    subject: str
    """The service or pooler that opens these connections."""
    connections: int
    workings: str
    """Such as "15 replicas (hpa.yaml:12) x 10 per pool (HikariCP default) = 150"."""
    known: bool = True
    setting: str = ""
    """The setting that sizes it, as the user spells it."""
    origin: Origin
    """The place to change that setting."""
    copies: int = 1
    """How many connections each unit of that setting is worth."""


class Gap(Struct, frozen=True, kw_only=True):
    """A factor of a claim that the files do not give."""

    subject: str
    what: str
    break_even: str
    """Such as "4 pairs fit, 5 do not"."""
    key: str
    add: str
    """The line of a scenario that closes the gap, by setting `key`, and the table that it goes in."""
    origin: Origin
    workings: Workings = ()
    likely_over: bool = False
    """What the files do give suggests a value beyond the break-even."""


class Budget(Struct, frozen=True, kw_only=True):
    """A server's slots, and the most connections that can reach it."""

    name: str
    usable: int
    claim: ByPhase[int]
    complete: bool
    """False if a factor is unknown, so that `claim` is a lower bound."""
    limit_known: bool
    """False if `max_connections` is not in the files, so that `usable` is only PostgreSQL's default."""
    limit: str
    """The arithmetic behind `usable`."""
    terms: ByPhase[list[Term]]
    """The largest first. They add up to `claim`."""
    likely_busy: float | None = None
    """Connections at work, on average, at the peak of the stated load; None if no load is stated."""
    always_open: int = 0
    """Connections that the pools' minimums hold with no load at all, when steady."""
    gaps: list[Gap] = []
    environment: str = ""

    @property
    def known_usable(self) -> int | None:
        return self.usable if self.limit_known else None

    @property
    def fits(self) -> bool:
        return self.claim.rollout <= self.usable


class Node(Struct, frozen=True, kw_only=True):
    """A service, pooler or server in the picture of the stack. Figures are totals over its replicas, at peak load."""

    name: str
    kind: Literal["service", "pooler", "server"]
    program: str
    targets: list[str]
    """What it connects to."""
    replicas: ByPhase[int]
    limit: int | None
    """Connections that it can open (for a server, admit); None if unlimited or unknown."""
    reserve: int = 0
    """The part of a pooler's `limit` that opens only when a client has waited."""
    always_open: int = 0
    """Connections that are held with no load at all."""
    clients: int | None = None
    """Connections that can arrive at a pooler or server; None if unknown."""
    client_limit: int | None = None
    demand: float | None = None
    """Connections that the peak load keeps busy on average, or would; None if no load is stated."""
    busy: float | None = None
    """The same, cut to the limit."""
    utilisation: float | None = None
    """Demand over limit, in its tightest pool. At 1 and above, a queue stands."""
    wait_chance: float | None = None
    wait_p99_ms: float | None = None
    """None if there is no load, or if the queue grows until something times out."""
    summary: str
    settings: dict[str, Value[Any]]
    """What the files say about it, by scenario key, and the defaults of a service's pool."""


class Binding(Struct, frozen=True, kw_only=True):
    """The limit that is reached first as load rises."""

    node: str
    setting: str
    message: str
    origin: Origin


class Figure(Struct, frozen=True):
    """A number to watch while settings move. Its `key` stays the same."""

    key: str
    label: str
    value: float
    unit: str = ""


class Layer(Struct, frozen=True, kw_only=True):
    id: LayerId
    title: str
    status: Literal["ok", "warning", "error"]
    """The worst of the findings that belong to it."""
    judged: bool
    """False if the files say too little for "ok" to mean anything."""
    verdict: str
    workings: Workings
    figures: list[Figure]
    rules: list[str]
    """The ids of those findings."""


class Suppressed(Struct, frozen=True):
    finding: Finding
    reason: str


class Report(Struct, frozen=True, kw_only=True):
    title: str
    environment: str
    servers: list[Budget]
    findings: list[Finding]
    """Errors first."""
    layers: list[Layer]
    nodes: list[Node]
    binds: Binding | None
    unplaced: Budget | None
    """What can be opened towards servers that the files do not name, as if they were one."""
    suppressed: list[Suppressed] = []
    notes: list[Note] = []

    @property
    def budgets(self) -> list[Budget]:
        return [*self.servers, self.unplaced] if self.unplaced else self.servers

    @property
    def failed(self) -> bool:
        return any(finding.severity is Severity.ERROR for finding in self.findings)


class Point(Struct, frozen=True, kw_only=True):
    size: int
    capacity_per_s: float | None
    """Transactions a second that the pool can carry; None without a `query_time`."""
    wait_p99_ms: float | None
    claim: int
    """On the server, during a rollout."""
    recycle_gap_s: float | None
    """The least time between two recycles; None if connections are never recycled."""
    reconnects_per_h: float | None
    feasible: bool


class Sweep(Struct, frozen=True, kw_only=True):
    """What one pool size moves: a pooler's, or the application's where there is no pooler."""

    subject: str
    setting: str
    current: int
    demand_per_s: float | None
    usable: int | None
    points: list[Point]
    feasible: tuple[int, int] | None
    """The sizes that both meet the waiting goal and fit the server, if there are any."""
    verdict: str


class Exit(Struct, frozen=True, kw_only=True):
    """Something that may happen to a request that finds no free connection."""

    id: Literal["acquire", "deadline", "notice", "reserve", "timeout", "client_cap", "refused"]
    title: str
    node: str
    at_s: float | None
    """From the start of the wait; None if it is switched off."""
    reached: bool
    """False if it is off, or if something else ends the wait first."""
    application: str
    """What the application sees, in the real error's words; or why this never happens."""
    database: str


class Timeline(Struct, frozen=True, kw_only=True):
    subject: str
    exits: list[Exit]
    """In order of time."""
    verdict: str


class Change(Struct, frozen=True, kw_only=True):
    """One server's budget at another revision, and now. None where it does not exist, or is not known."""

    environment: str
    name: str
    usable: tuple[int | None, int | None]
    claim: tuple[ByPhase[int] | None, ByPhase[int] | None]
    terms: list[tuple[str, int, int]]
    """Each part of the rollout claim that moved: its label, and its connections before and after."""


class Comparison(Struct, frozen=True, kw_only=True):
    """What has changed since another revision."""

    base: str
    changes: list[Change]
    introduced: list[Finding]
    resolved: list[Finding]
    unreadable: str = ""
    """Why the other revision could not be checked, if it could not; everything then counts as new."""

"""What the doctor reports. Every rendering reads these records."""

from typing import Literal

from msgspec import Struct

from pgweir.analysis import Report
from pgweir.stack import Stack

type Cause = Literal["paused", "leak", "lock", "sessions", "long-queries", "server", "cap", "no-servers", "demand"]
"""Why a pool queues."""


class PoolFigures(Struct, frozen=True, kw_only=True):
    """One pool of one instance. `busy` and `waiting` are means; `clients` and `servers` are the latest."""

    instance: str
    database: str
    user: str
    pool_mode: str
    pool_size: int | None
    """None if unlimited."""
    clients: int
    servers: int
    busy: float
    waiting: float
    arrivals_per_s: float
    served_per_s: float
    hold_ms: float | None
    """Time for which a transaction holds a server, without its wait; None if none ended."""
    wait_ms: float | None
    """Of the clients that got a server."""
    longest_wait_ms: float
    """Of any client, also one that was never served."""
    shared: bool
    """True if the rates and `hold_ms` are a share of the database's, because several of its pools were at work."""
    cause: Cause | None
    """None unless its queue does harm."""


class Slots(Struct, frozen=True, kw_only=True):
    """The server's connections that have these three in common."""

    user: str
    application: str
    address: str
    total: int
    active: int
    idle: int
    idle_in_transaction: int
    pooled: int
    """Those that belong to one of the poolers that were read."""


class Live(Struct, frozen=True, kw_only=True):
    verdict: str
    layer: Literal["application", "pooler", "server"] | None
    """Where callers are held up, if they are."""
    seconds: float
    programs: dict[str, str]
    """What answered at each address."""
    pools: list[PoolFigures]
    """The longest queue first, then the busiest."""
    slots_in_use: int | None
    slots_usable: int | None
    slots: list[Slots]
    unseen: list[str]
    """What could not be seen, and why."""


class Diagnosis(Struct, frozen=True, kw_only=True):
    live: Live
    report: Report
    """The check of the live settings, with the findings from the samples."""
    scenario: Stack | None
    """Calibrated from the samples; None if no transaction was seen to end."""

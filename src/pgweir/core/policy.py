"""What makes one pool differ from another. HikariCP, pgxpool and PgBouncer are each a `Policy`."""

from dataclasses import dataclass
from typing import Final

from mypy_extensions import i64

FOREVER: Final = 1 << 60
"""A time that never comes, or a count that is never reached. A few of them can be added without overflow."""


def microseconds(seconds: float) -> i64:
    return round(seconds * 1e6) if seconds * 1e6 < FOREVER else FOREVER


@dataclass(frozen=True, kw_only=True)
class Policy:
    max_size: i64
    min_size: i64 = 0
    min_idle: i64 = 0
    tops_up_at_sweep: bool = False
    """Restore `min_idle` only at a sweep and after a close, as HikariCP's `fillPool` does."""
    max_idle: i64 = FOREVER
    """A connection that comes back beyond this many idle ones is closed."""
    reserve_size: i64 = 0
    """Connections beyond `max_size`, opened while the first waiter has waited `reserve_after_us`."""
    reserve_after_us: i64 = FOREVER
    lifo: bool = True
    """Reuse the connection that came back last, so that spare ones age out."""

    wait_timeout_us: i64 = FOREVER
    wait_grain_us: i64 = 1
    """Waits expire only at multiples of this."""
    notice_after_us: i64 = FOREVER
    max_waiting: i64 = FOREVER
    shed_wait_us: i64 = FOREVER
    """Once the queue has not been empty for `shed_after_us`, waits are cut to this."""
    shed_after_us: i64 = FOREVER
    random_order: bool = False

    serial: bool = True
    """The pool opens one connection at a time, for whoever is first by then. Otherwise each waiter opens its own."""
    open_pause_us: i64 = 0
    fillers: i64 = 1
    """Connections that may be opening at once on the way to the minimum; 0 leaves the minimum as a floor only."""
    fill_pause_us: i64 = 0
    replaces: bool = False
    """Replace a broken or expired connection at once, also above the minimum."""

    retry_us: i64 = 1_000_000
    """Back-off after a refusal that no waiter owns, from the start of that attempt. It doubles up to the maximum."""
    max_retry_us: i64 = 60_000_000
    own_retries: i64 = 0
    """Immediate further tries of a waiter's own connect."""
    refusal_wakes: bool = True
    """The slot of a refused connect goes to the next waiter. SQLAlchemy's sleep on until their timeout."""
    fails_fast: bool = False
    """While there is no connection and the last attempt was refused, waiters fail instead of waiting."""

    lifetime_us: i64 = FOREVER
    lifetime_jitter: float = 0.0
    """Each connection's lifetime is cut by up to this share."""
    recycle_gap_us: i64 = 0
    """The least time between two closes for age. An overdue connection serves on until its turn."""
    idle_timeout_us: i64 = FOREVER
    shrinks_by_one: bool = False
    """Close one connection per `idle_timeout_us`, if one was spare throughout."""
    sweep_grain_us: i64 = 100_000
    """Idle connections are closed, for age or idleness, only at multiples of this."""
    check_after_us: i64 = FOREVER
    """A connection that has been idle for longer is tested before it is granted."""

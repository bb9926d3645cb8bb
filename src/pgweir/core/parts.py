"""The two things that a pool keeps track of: connections, and those who wait for one.

OPENING --> IDLE <--> BUSY         Any state after OPENING can also lead to CLOSING.
   |         ^ \\      /           A connection that is ready while someone waits skips IDLE.
   |         |  v    v
   |         CLEANING
   v
CLOSED <-- CLOSING
"""

from enum import Enum, auto
from typing import TYPE_CHECKING, Any, final

from mypy_extensions import i64

from pgweir.core.line import Link
from pgweir.core.policy import FOREVER

if TYPE_CHECKING:
    from pgweir.core.pool import Pool


class State(Enum):
    OPENING = auto()
    IDLE = auto()
    BUSY = auto()
    CLEANING = auto()
    CLOSING = auto()
    CLOSED = auto()


class StateError(Exception):
    """The driver reported something that cannot have happened, such as a second release."""


@final
class Conn(Link):
    def __init__(self, pool: Pool, now_us: i64) -> None:
        super().__init__()
        self.pool = pool
        self.state = State.OPENING
        self.data: Any = None
        """The driver's own object."""
        self.opener: Waiter | None = None
        """The waiter that it is being opened for, if that one waits for its own connect."""
        self.born_us = now_us
        """When the connect began."""
        self.opened_us: i64 = FOREVER
        self.idle_since_us = now_us
        self.expires_us: i64 = FOREVER
        self.stale = False
        """To be closed when it is next free."""


@final
class Waiter(Link):
    """A request for a connection. Once it has been granted one, failed or cancelled, it can be used again."""

    def __init__(self, data: Any = None) -> None:
        super().__init__()
        self.data = data
        """The driver's own object."""
        self.patient = False
        """Set by the driver: this one is not failed fast, but shares the fate of the next attempt to connect."""
        self.since_us: i64 = 0
        self.called_us: i64 = 0
        self.queued = False
        self.opening: Conn | None = None
        self.noticed = False
        self.retries: i64 = 0
        self.place: i64 = 0

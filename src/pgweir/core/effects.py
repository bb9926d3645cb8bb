"""What a pool asks its driver to do. The package's docstring says how each is answered."""

from enum import Enum, auto
from typing import TYPE_CHECKING, final

from pgweir.core.parts import Conn, Waiter

if TYPE_CHECKING:
    from pgweir.core.limit import Limit
    from pgweir.core.pool import Pool


class Reason(Enum):
    """Why a connection is closed."""

    BROKEN = auto()
    LIFETIME = auto()
    IDLE_TIMEOUT = auto()
    SURPLUS = auto()  # The pool is above its size, or has enough idle ones.
    EVICTED = auto()  # Another pool needs its place under a limit.
    STALE = auto()
    STOPPED = auto()


class Cause(Enum):
    """Why a waiter gets no connection."""

    TIMEOUT = auto()
    QUEUE_FULL = auto()
    SHED = auto()
    REFUSED = auto()  # The connect that it waited for was refused.
    FAILING = auto()  # An earlier connect was refused, and there is no connection to wait for.
    STOPPED = auto()


class Effect:
    def __init__(self) -> None:
        self.next: Effect | None = None


@final
class Open(Effect):
    def __init__(self, conn: Conn, from_reserve: bool) -> None:
        super().__init__()
        self.conn = conn
        self.from_reserve = from_reserve


@final
class Clean(Effect):
    def __init__(self, conn: Conn, reset: bool) -> None:
        super().__init__()
        self.conn = conn
        self.reset = reset
        """Undo what its last user left. Otherwise only test that it is alive."""


@final
class Close(Effect):
    def __init__(self, conn: Conn, reason: Reason, limit: Limit | None) -> None:
        super().__init__()
        self.conn = conn
        self.reason = reason
        self.limit = limit
        """The limit that it was evicted for."""


@final
class Grant(Effect):
    def __init__(self, waiter: Waiter, conn: Conn) -> None:
        super().__init__()
        self.waiter = waiter
        self.conn = conn


@final
class Fail(Effect):
    def __init__(self, waiter: Waiter, cause: Cause, refusal: object) -> None:
        super().__init__()
        self.waiter = waiter
        self.cause = cause
        self.refusal = refusal
        """What the driver passed to `refused`, if the pool's last connect was refused; else None."""


@final
class Notice(Effect):
    def __init__(self, waiter: Waiter) -> None:
        super().__init__()
        self.waiter = waiter


@final
class Wake(Effect):
    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.pool = pool


@final
class Outbox:
    """Effects in the order that they arose. Pools that share a limit share an outbox."""

    def __init__(self) -> None:
        self.first: Effect | None = None
        self._last: Effect | None = None

    def put(self, effect: Effect) -> None:
        last = self._last
        if last is None:
            self.first = effect
        else:
            last.next = effect
        self._last = effect

    def take(self) -> Effect | None:
        effect = self.first
        if effect is not None:
            self.first = effect.next
            effect.next = None
            if self.first is None:
                self._last = None
        return effect

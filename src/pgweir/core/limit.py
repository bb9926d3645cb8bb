"""A cap on the connections of several pools together, and who gets a place under it."""

from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from pgweir.core.parts import Conn

if TYPE_CHECKING:
    from pgweir.core.pool import Pool

TURN_US: Final = 100_000
"""Under a fair limit, how long a connection is left to its pool before an equal may have its place.

Moving a place costs a login, so it must last many logins' time.
"""


@final
class Limit:
    """A place is taken from the start of a connect to the end of the close.

    PgBouncer's limits take only idle connections for a starved pool, and give freed places out in order of name.
    A `fair` one also takes them from busy pools as they come free, until the pools that wait have equal shares.
    """

    def __init__(self, name: str, most: i64, fair: bool = False) -> None:
        self.name = name
        self.most = most
        self.fair = fair
        self.used: i64 = 0
        self.closing: i64 = 0
        self.pools: list[Pool] = []
        self.starved: list[Pool] = []
        """Pools that this limit has kept from growing. Some may no longer want to."""

    def resize(self, most: i64, now_us: i64) -> None:
        """Above a lowered limit, idle connections are closed now, and busy ones as they come back."""
        self.most = most
        while self.used - self.closing > most:
            victim = self._victim(None, now_us)
            if victim is None:
                break
            victim.pool.evict(victim, self)
        self.offer(now_us)

    def ask(self, pool: Pool, now_us: i64) -> None:
        """A pool with waiters has found no room: remember it, and evict for it unless a place is on its way."""
        if pool not in self.starved:
            self.starved.append(pool)
        if self._neediest() is not None:
            victim = self._victim(pool, now_us)
            if victim is not None:
                victim.pool.evict(victim, self)
            elif self.fair:
                pool.wake_at(now_us + TURN_US)

    def claims(self, conn: Conn, now_us: i64) -> bool:
        """Whether a connection that has just come free must give up its place."""
        if self.used - self.closing > self.most:
            return True
        needy = self._neediest() if len(self.starved) else None
        owner = conn.pool
        if needy is None or needy is owner:
            return False
        if not self.fair:
            return owner.waiting == 0
        if owner.live > needy.live + 1:
            return True
        # With more pools than places, they take turns.
        had_turn = now_us - conn.born_us >= TURN_US
        return needy.live == 0 and had_turn and needy.waiting_since_us < owner.waiting_since_us

    def offer(self, now_us: i64) -> None:
        """Give free places to starved pools."""
        while len(self.starved) and self.used < self.most:
            pool = self._first_in_turn()
            self.starved.remove(pool)
            pool.advance(now_us)

    def _neediest(self) -> Pool | None:
        """The starved pool whose turn it is, unless closes under way will already serve them all."""
        self.starved = [pool for pool in self.starved if pool.hungry]
        return self._first_in_turn() if len(self.starved) > max(0, self.most - self.used + self.closing) else None

    def _first_in_turn(self) -> Pool:
        first = self.starved[0]
        for pool in self.starved:
            if not self.fair:
                sooner = pool.name < first.name
            elif pool.live != first.live:
                sooner = pool.live < first.live
            else:
                sooner = pool.waiting_since_us < first.waiting_since_us
            if sooner:
                first = pool
        return first

    def _victim(self, needy: Pool | None, now_us: i64) -> Conn | None:
        """The connection that has been idle longest, of those that may be taken."""
        victim: Conn | None = None
        for pool in self.pools:
            conn = pool.idle.first
            if conn is None or (victim is not None and victim.idle_since_us <= conn.idle_since_us):
                continue
            if needy is None or not self.fair or pool.live > needy.live + 1 or now_us - conn.idle_since_us >= TURN_US:
                victim = conn
        return victim

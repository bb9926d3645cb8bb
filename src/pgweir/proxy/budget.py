"""How many connections this process may hold on one server.

The server is counted over connections that the pools have anyway: at each login, and then between two clients or
while one is idle. So counting takes no slot, and needs no privilege or credentials of its own.

Instances agree through the server alone. When it is nearly full, each marks its connections with a shared advisory
lock, which all can see in `pg_locks`. All leave `server_headroom` slots free. An instance that is short of its equal
share takes one of those, and that is the sign for the instances above their share to give way.
"""

import re
import secrets
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from pgweir.core.limit import Limit
from pgweir.core.parts import State
from pgweir.core.policy import microseconds
from pgweir.proxy import talk
from pgweir.proxy.engine import wire
from pgweir.proxy.engine.server import Chore, Server
from pgweir.stack import UNLIMITED

if TYPE_CHECKING:
    from pgweir.proxy.service import Proxy

LOCK_CLASS: Final = int.from_bytes(b"pgwr")

_USABLE: Final = (
    "pg_catalog.current_setting('max_connections')::int"
    " - pg_catalog.current_setting('superuser_reserved_connections')::int"
    " - coalesce(pg_catalog.current_setting('reserved_connections', true)::int, 0)"
)
# Other users' backend_type is hidden, but only client backends and their helpers have both a database and a user.
_BACKENDS: Final = (
    "(SELECT pg_catalog.string_agg(pid::text, ' ') FROM pg_catalog.pg_stat_activity"
    " WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND coalesce(backend_type = 'client backend', true))"
)
_MARKS: Final = (
    "(SELECT pg_catalog.string_agg(pid || ':' || objid, ' ') FROM pg_catalog.pg_locks"
    f" WHERE locktype = 'advisory' AND classid = {LOCK_CLASS} AND objsubid = 2)"
)
# What the role may read. Each error gives up one level.
_EVERYTHING, _BACKENDS_ONLY, _SETTINGS_ONLY, _NOTHING = range(4)
_WITHOUT: Final = {
    _BACKENDS_ONLY: "other instances are taken for ordinary clients",
    _SETTINGS_ONLY: "other clients are not counted",
    _NOTHING: "only the configured sizes apply",
}
_QUIET_S, _LARGE_S, _TIGHT_S, _SHARED_S = 10, 2, 1, 0.25
_BLIND_S: Final = 5


def allowance(usable: int, headroom: int, mine: int, peers: list[int], others: int) -> int:
    """The connections that an instance may hold until the next count, given what each party holds now."""
    instances = len(peers) + 1
    free = usable - mine - sum(peers) - others
    spare = free - headroom
    # A client that leaks connections can keep the pools from growing, but cannot take their half from them.
    share = max(usable - headroom - others, usable // 2) // instances
    if spare > 0:
        # Others may be acting on the same count, so take only a part. Logins count again.
        return mine + (-(-spare // max(instances, 2)) if mine < share or not peers else spare // instances)
    if mine < share and peers and free > 0:
        return mine + 1
    if spare < 0 and mine > share:
        surplus = (mine - share + 1) // 2 if any(peer < share for peer in peers) else 0
        return max(1, share, mine - max(-spare, surplus))
    return max(1, mine)


class Budget:
    def __init__(self, proxy: Proxy, name: str) -> None:
        self.name = name
        self.limit = Limit("server_budget", 1, fair=True)
        """One connection, until that one has counted."""
        self.usable = self.others = 0
        self.peers: list[int] = []
        self._proxy = proxy
        self._mark = secrets.randbits(31)
        self._level = _EVERYTHING
        self._tight = False
        self._counted_us = self._ample = 0
        self._strangers: set[int] = set()
        self._marked: set[int] = set()
        self._new: set[Server] = set()

    @property
    def is_known(self) -> bool:
        return self.usable > 0 and self._level != _NOTHING

    async def learn(self, server: Server) -> None:
        """Count the server over a connection that has just logged in."""
        # A new backend takes milliseconds over its first count, so while there is ample room a recent one will do.
        if self.limit.used < self._ample and self._proxy.seconds_since(self._counted_us) < _TIGHT_S:
            return
        self._new.add(server)
        try:
            before = None
            while self._level != _NOTHING and not server.farewell and before != (self._level, self._tight):
                before, mine = (self._level, self._tight), self._pids()
                self._take(server, await talk.ask(server, self._query(server)), mine, is_new=True)
                if before[1] and before[0] == self._level:
                    break
        finally:
            self._new.remove(server)

    def overdrawn(self) -> None:
        """The server has refused a login for want of a slot."""
        if self._level != _NOTHING:
            self._resize(max(1, self.limit.used - self.limit.closing - 1))

    def tick(self) -> None:
        limit = self.limit
        if self._level == _NOTHING:
            return
        if limit.used == 0:  # What was counted may be long out of date.
            self._resize(1)
        large = 4 * limit.used > self.usable
        period = _SHARED_S if self.peers else _TIGHT_S if self._tight else _LARGE_S if large else _QUIET_S
        age_us = self._proxy.relay.now_us - self._counted_us
        due = age_us >= microseconds(period)
        for server in self._servers():
            unmarked = self._marks and server.origin.pid not in self._marked
            if not (due or unmarked) or server.chore is not None:
                continue
            if server.conn.state is State.IDLE and (self._tight or large):
                self._count(server)
                due = False
            else:
                server.errand = self._count
        # Clients that keep their servers leave no way to count but a new login.
        blind = age_us >= microseconds(_BLIND_S) and self._room() > limit.most
        if blind and limit.used == limit.most and any(pool.hungry for pool in limit.starved):
            self._counted_us = self._proxy.relay.now_us
            self._resize(limit.most + 1)

    @property
    def _marks(self) -> bool:
        return self._tight and self._level == _EVERYTHING

    def _room(self) -> int:
        return self.usable - self._proxy.config.settings.server_headroom

    def _servers(self) -> Iterator[Server]:
        return (conn.data for pool in self.limit.pools for conn in pool.conns if conn.data is not None)

    def _pids(self) -> set[int]:
        return {server.origin.pid for server in (*self._servers(), *self._new)}

    def _query(self, server: Server) -> bytes:
        backends = _BACKENDS if self._level < _SETTINGS_ONLY else "NULL"
        sql = f"SELECT pg_catalog.pg_backend_pid(), {_USABLE}, {backends}, {_MARKS if self._marks else 'NULL'}"
        if self._marks and server.origin.pid not in self._marked:
            sql = f"SELECT pg_catalog.pg_try_advisory_lock_shared({LOCK_CLASS}, {self._mark}); {sql}"
        return wire.query(f"/* pgweir server_budget */ {sql}")

    def _count(self, server: Server) -> None:
        if self._level == _NOTHING:
            return
        for other in self._servers():
            if not self._marks or other is server or other.origin.pid in self._marked:
                other.errand = None
        mine = self._pids()

        def done(chore: Chore) -> None:
            self._take(server, chore, mine, is_new=False)
            server.proceed()

        self._counted_us = self._proxy.relay.now_us
        server.run(self._query(server), done)

    def _take(self, server: Server, chore: Chore, mine: set[int], is_new: bool) -> None:
        """`mine` are the backends that were this process's when the query was sent."""
        if server.farewell:
            return
        if chore.error or not chore.rows or len(chore.rows[-1]) != 4:
            # A client may have left a role or a timeout behind, so only a new connection's error is believed.
            if is_new and not chore.code.startswith("57"):
                self._give_up(_BACKENDS_ONLY if self._marks else max(self._level + 1, _SETTINGS_ONLY), chore.error)
            elif not self.usable:
                self._resize(self.limit.used + 1)
            return
        pid, usable, backends, marks = (text or "" for text in chore.rows[-1])
        if pid != str(server.origin.pid) or not usable.isdecimal():
            self._give_up(_NOTHING, "it is another pooler")
            return
        if int(usable) != self.usable:
            self._proxy.log.info(f"server {self.name} has {usable} usable slots, which all pools share")
        self.usable, self._counted_us = int(usable), self._proxy.relay.now_us
        owners = {int(pid): int(mark) for pid, mark in re.findall(r"(\d+):(\d+)", marks)}
        self._apply(set(map(int, re.findall(r"\d+", backends))), owners, mine | self._pids())

    def _apply(self, backends: set[int], owners: dict[int, int], mine: set[int]) -> None:
        self._marked = mine & owners.keys()
        self.peers = list(Counter(mark for pid, mark in owners.items() if mark != self._mark).values())
        strangers = backends - mine - owners.keys()
        lasting, self._strangers, self.others = len(strangers & self._strangers), strangers, len(strangers)
        used, headroom = self.limit.used, self._proxy.config.settings.server_headroom
        self._tight = self.usable - len(backends) < max(headroom + 2, self.usable // 4)
        most = allowance(self.usable, headroom, used, self.peers, self.others)
        if most < used:  # Close nothing for a passing visitor, a parallel worker, or a login of this process's own.
            most = min(used, allowance(self.usable, headroom, used, self.peers, lasting))
        self._ample = 0 if self._tight else (used + most) // 2
        self._resize(most)

    def _give_up(self, level: int, why: str) -> None:
        self._level = min(max(level, self._level), _NOTHING)
        self._proxy.log.warning(f"server {self.name} cannot be counted in full ({why}): {_WITHOUT[self._level]}")
        if self._level == _NOTHING:
            self._resize(UNLIMITED)

    def _resize(self, most: int) -> None:
        self.limit.resize(most, self._proxy.relay.now_us)

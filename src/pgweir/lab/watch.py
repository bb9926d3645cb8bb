"""What the servers and poolers are doing, from their own statistics and logs."""

import asyncio
import math
import re
import time
from contextlib import suppress
from typing import Final

import psycopg
from psycopg.rows import dict_row

from pgweir.lab.servers import ADMIN, PgBouncer, Postgres
from pgweir.sim.engine.meter import Meter

_POLL_S: Final = 0.1
_BUSY: Final = (  # The function behind pg_stat_activity, whose joins take ten times as long to plan.
    "SELECT count(*) FROM pg_stat_get_activity(NULL) WHERE backend_type = 'client backend' AND state = 'active'"
)
_LOGIN: Final = "00000 LOG:  connection authorized"
_EXIT: Final = "00000 LOG:  disconnection"
_REFUSAL: Final = "53300 FATAL"
_LOG_LINE: Final = re.compile(rf"^([\d.]+) (\d+) ({_LOGIN}(?!: user=pgweir_)|{_EXIT}|{_REFUSAL})", re.MULTILINE)


class ServerWatch:
    """Samples would miss short connections, and so the true peak. They are counted from the log, after the run."""

    def __init__(self, postgres: Postgres) -> None:
        self.busy = 0
        self.meter = Meter()
        self.meter.replicas = 1
        self._postgres = postgres
        self._events: list[tuple[float, str, int]] = []

    async def poll(self) -> None:
        # A replication connection has a slot of its own, so the watcher takes none from the stack.
        dsn = self._postgres.dsn(ADMIN, "postgres", replication="database")
        async with await psycopg.AsyncConnection.connect(dsn, autocommit=True, prepare_threshold=None) as connection:
            while True:
                [(self.busy,)] = await (await connection.execute(_BUSY)).fetchall()
                self._events.append((time.time(), "busy", self.busy))
                await asyncio.sleep(_POLL_S)

    def read_log(self, login_s: float) -> None:
        """A login is logged early, before its limits are tested, and an exit late; so it counts from `login_s` on."""
        logins: dict[str, float] = {}
        for logged, pid, event in _LOG_LINE.findall(self._postgres.log):
            at, since = float(logged), logins.pop(pid, math.inf)
            if event == _LOGIN:
                logins[pid] = at + login_s
            elif event == _REFUSAL:
                self._events.append((at, "refused", 1))
            elif since < math.inf:  # However short its stay, it held a slot.
                self._events += [(min(since, at - 1e-4), "open", 1), (at, "open", -1)]
        self._events += [(since, "open", 1) for since in logins.values()]
        self._events.sort(reverse=True)

    def replay(self, until: float, all_servers: Meter) -> None:
        """Bring the meters to where they stood at this time of day."""
        while self._events and self._events[-1][0] <= until:
            match self._events.pop()[1:]:
                case "busy", count:
                    self.meter.busy = count
                case "refused", _:
                    self.meter.usage.refused += 1
                case "open", 1:
                    self.meter.opened()
                    all_servers.opened()
                case _:
                    self.meter.open -= 1
                    all_servers.open -= 1


async def poll_pooler(instance: PgBouncer, meter: Meter) -> None:
    """Keep this instance's share of the meter up to date, until it stops."""
    counts = (0, 0, 0)

    def update(open_now: int, busy: int, waiting: int) -> None:
        nonlocal counts
        for _ in range(open_now - counts[0]):
            meter.opened()
        meter.open -= max(0, counts[0] - open_now)
        meter.busy += busy - counts[1]
        meter.waiting += waiting - counts[2]
        counts = open_now, busy, waiting

    meter.replicas += 1
    with suppress(psycopg.OperationalError):
        connecting = psycopg.AsyncConnection.connect(
            instance.admin_dsn, autocommit=True, prepare_threshold=None, row_factory=dict_row
        )
        async with await connecting as console:
            while True:
                pools = await (await console.execute("SHOW POOLS")).fetchall()
                active, idle, used, tested, waiting = (
                    sum(pool[column] for pool in pools)
                    for column in ("sv_active", "sv_idle", "sv_used", "sv_tested", "cl_waiting")
                )
                update(active + idle + used + tested, active, waiting)
                await asyncio.sleep(_POLL_S)
    update(0, 0, 0)
    meter.replicas -= 1

"""What the servers and poolers are doing, from their own statistics and logs."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Final

import psycopg
from psycopg.rows import dict_row

from pgweir.lab.servers import ADMIN, PgBouncer, Postgres
from pgweir.sim.engine.meter import Meter

_POLL_S: Final = 0.1
_BUSY: Final = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND state = 'active'"
_LOG_LINE: Final = re.compile(
    rf"^([\d.]+) (\d+) (?:\w+ LOG:  (connection authorized(?!: user={ADMIN} )|disconnection)|(53300) FATAL)",
    re.MULTILINE,
)
_VERDICT_S: Final = 0.05
"""PostgreSQL logs a login as authorized, and only then tests its limits. A refusal follows within this time."""


class ServerWatch:
    """Connections are counted from the log, since samples would miss short ones, and so the true peak."""

    def __init__(self, postgres: Postgres, total: Meter) -> None:
        self.meter = Meter()
        self.meter.replicas = 1
        self._postgres = postgres
        self._total = total
        self._read_to = (postgres.folder / "log").stat().st_size
        self._recent: list[tuple[str, str, str, str]] = []
        self._open: set[str] = set()

    async def poll(self) -> None:
        # A replication connection has a slot of its own, so the watcher takes none from the stack.
        dsn = self._postgres.dsn(ADMIN, "postgres", replication="database")
        async with await psycopg.AsyncConnection.connect(dsn, autocommit=True, prepare_threshold=None) as connection:
            while True:
                [(self.meter.busy,)] = await (await connection.execute(_BUSY)).fetchall()
                await asyncio.sleep(_POLL_S)

    def read_log(self) -> None:
        with (self._postgres.folder / "log").open("rb") as log:
            log.seek(self._read_to)
            text = log.read().rpartition(b"\n")[0]
        self._read_to += len(text)
        lines = self._recent + _LOG_LINE.findall(text.decode(errors="replace"))
        refused = {pid for _, pid, _, refusal in lines if refusal}
        settled = time.time() - _VERDICT_S
        self._recent = [line for line in lines if float(line[0]) > settled]
        for logged, pid, event, refusal in lines:
            if float(logged) > settled:
                continue
            if refusal:
                self.meter.usage.refused += 1
            elif event != "disconnection" and pid not in refused:
                self._open.add(pid)
                self.meter.opened()
                self._total.opened()
            elif event == "disconnection" and pid in self._open:
                self._open.remove(pid)
                self.meter.open -= 1
                self._total.open -= 1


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

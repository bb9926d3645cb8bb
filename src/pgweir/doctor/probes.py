"""Sampling: a thread and a connection for each address, so that one that hangs holds up no other."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct, structs

from pgweir.doctor.link import Failure, Link, Row, Unavailable
from pgweir.doctor.samples import Activity, AdvisoryLock, Backend, Census, Gauges, Pulse, Socket, Totals, Trace, Work
from pgweir.doctor.settings import blank_ini
from pgweir.readers.pgbouncer_ini_stack import to_pooler

_SHORTEST_GAP: Final = 0.04
_MOST_SAMPLES: Final = 200
_REST: Final = 9
"""After each reading it rests this many times as long as the reading took: the servers may be in trouble already."""
_SETTINGS_GAP: Final = 5.0
_RETRY_GAP: Final = 0.5

_SETTINGS: Final = """
SELECT name, setting, source FROM pg_catalog.pg_settings WHERE name IN (
    'server_version_num', 'max_connections', 'superuser_reserved_connections', 'reserved_connections',
    'statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout', 'idle_session_timeout',
    'client_connection_check_interval');
SELECT 'role' AS kind, rolname AS name, rolconnlimit AS most FROM pg_catalog.pg_roles
    WHERE rolconnlimit >= 0 AND rolcanlogin AND NOT rolsuper
UNION ALL SELECT 'database', datname, datconnlimit FROM pg_catalog.pg_database WHERE datconnlimit >= 0;
SELECT current_user AS name, pg_catalog.current_database() AS database,
    pg_catalog.pg_has_role('pg_read_all_stats', 'USAGE') AS sees_all
"""

# SET LOCAL leaves nothing behind, even if the address turns out to be a pooler's.
_ACTIVITY: Final = """
BEGIN READ ONLY; SET LOCAL statement_timeout = {timeout_ms}; SET LOCAL search_path = pg_catalog;
SELECT pid, usename, datname, application_name, state, wait_event_type, wait_event, query_start, {query}
    coalesce(host(client_addr), CASE WHEN client_port = -1 THEN 'local' END) AS address,
    extract(epoch FROM now() - xact_start) AS xact_age, extract(epoch FROM now() - state_change) AS state_age,
    CASE WHEN wait_event_type = 'Lock' THEN array_to_string(pg_blocking_pids(pid), ' ') END AS blockers
FROM pg_stat_activity WHERE pid <> pg_backend_pid()
    AND coalesce(backend_type = 'client backend', datid IS NOT NULL AND usesysid IS NOT NULL);
SELECT pid, CASE objsubid WHEN 1 THEN (classid::int8 << 32 | objid::int8)::text
    ELSE classid::int4 || ', ' || objid::int4 END AS key
FROM pg_locks WHERE locktype = 'advisory' AND granted AND pid IS NOT NULL;
SELECT datname, xact_commit + xact_rollback AS transactions, sessions,
    (active_time + idle_in_transaction_time) / 1000 AS held_s
FROM pg_stat_database WHERE datname IS NOT NULL;
SELECT extract(epoch FROM clock_timestamp() - now()) AS took;
COMMIT
"""
_PASSWORD: Final = re.compile(r"(?is)(?<=password)\b.*|(?<=://)[^@\s]*@.*")


class Probe:
    """Keeps the samples of the last `window` seconds."""

    kind: Literal["pooler", "server"]

    def __init__(self, link: Link, window: float) -> None:
        self.link, self._window = link, window
        self.tried = threading.Event()
        """Set once there is a first sample, or a first failure."""
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._series: dict[str, deque[Any]] = {name: deque() for name in self.readings()}
        self._settings: dict[str, list[Row]] = {}
        self._failure: Failure | None = None
        self._due = dict.fromkeys(["settings", *self._series], 0.0)
        self._run = 0

    def readings(self) -> dict[str, Callable[[], Pulse | Census | Activity]]:
        """By the field of `Trace` that each fills."""
        raise NotImplementedError

    def _read_settings(self) -> dict[str, list[Row]]:
        raise NotImplementedError

    @property
    def answered(self) -> bool:
        return bool(self._settings)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Have it take a last sample and hang up."""
        self._stop.set()

    def join(self) -> None:
        self._thread.join()

    def trace(self) -> Trace:
        link = self.link
        with self._lock:
            failure = self._failure  # What an address said before it failed is no longer so.
            series: dict[str, Any] = {name: [] if failure else list(seen) for name, seen in self._series.items()}
            where: dict[str, Any] = {"host": link.host, "port": link.port, "label": str(link), "peer": link.peer}
            return Trace(kind=self.kind, failure=failure, settings=self._settings, **where, **series)

    def _sample(self) -> None:
        try:
            while True:
                last = self._stop.is_set()
                if last and not self.answered:
                    return
                try:
                    self.read(everything=last)
                except Unavailable as unavailable:
                    self._failure = unavailable.failure
                    last = self._stop.is_set()
                    self.link.close()
                    self._due = dict.fromkeys(self._due, time.monotonic() + _RETRY_GAP)
                self.tried.set()
                if last or (self._failure and self._failure.kind == "refused"):
                    return
                self._stop.wait(min(self._due.values()) - time.monotonic())
        finally:
            self.tried.set()
            self.link.close()

    def read(self, *, everything: bool = True) -> None:
        """Take one sample: of everything, or of what is due."""
        due = self._due
        if not self.link.open:
            self.link.connect()
            self._run += 1
        if everything or due["settings"] <= time.monotonic():
            self._settings = self._read_settings()
            due["settings"] = time.monotonic() + _SETTINGS_GAP
        for name, read in self.readings().items():
            if everything or due[name] <= time.monotonic():
                start = time.monotonic()
                sample = read()
                rest = _REST * (time.monotonic() - start)
                due[name] = time.monotonic() + max(rest, _SHORTEST_GAP, self._window / _MOST_SAMPLES)
                with self._lock:
                    samples = self._series[name]
                    samples.append(sample)
                    while len(samples) > 2 and samples[1].at <= sample.at - self._window:
                        samples.popleft()
        self._failure = None


class ConsoleProbe(Probe):
    kind = "pooler"

    def __init__(self, dsn: str, window: float, timeout: float) -> None:
        # PGOPTIONS and the like are meant for PostgreSQL, and the console refuses them.
        fixed = {"dbname": "pgbouncer", "options": "", "target_session_attrs": "any"}
        super().__init__(Link(dsn, "--pgbouncer", timeout, **fixed), window)

    def readings(self) -> dict[str, Callable[[], Pulse | Census | Activity]]:
        return {"pulses": self._pulse, "censuses": self._census}

    def _read_settings(self) -> dict[str, list[Row]]:
        settings = {what: self._table(what) for what in ("VERSION", "CONFIG", "DATABASES", "USERS")}
        if to_pooler(blank_ini(settings["VERSION"])).release >= (1, 19):
            settings["STATE"] = self._table("STATE")
        return settings

    def _table(self, what: str, columns: frozenset[str] | None = None) -> list[Row]:
        if not (tables := self.link.ask(f"SHOW {what}", columns)):
            raise _unknown(f"SHOW {what} gives no table")
        return tables[0]

    def _pulse(self) -> Pulse:
        totals, at = self._show("STATS", Totals), time.monotonic()
        pools = {(row.database, row.user): row for row in self._show("POOLS", Gauges) if row.database != "pgbouncer"}
        if not {database for database, _ in pools} <= {row.get("name") for row in self._settings["DATABASES"]}:
            self._settings = self._read_settings()  # The * entry has made another.
        return Pulse(at, self._run, pools, {row.database: row for row in totals})

    def _census(self) -> Census:
        servers, at = self._show("SERVERS", Socket), time.monotonic()
        clients = self._show("CLIENTS", Socket)
        # The latest request is this very one.
        return Census(at, clients, servers, max((client.request_time for client in clients), default=""))

    def _show[R: Struct](self, what: str, kind: type[R]) -> list[R]:
        return _records(self._table(what, frozenset(kind.__struct_fields__)), kind)


class ServerProbe(Probe):
    kind = "server"

    def __init__(self, dsn: str, window: float, timeout: float, *, queries: bool = False) -> None:
        super().__init__(Link(dsn, "--postgres", timeout), window)
        self._query = _ACTIVITY.format(timeout_ms=round(timeout * 1000), query="query," if queries else "")
        self._own = Work("", 0, 0, 0.0)

    def readings(self) -> dict[str, Callable[[], Pulse | Census | Activity]]:
        return {"activities": self._activity}

    def _read_settings(self) -> dict[str, list[Row]]:
        if self.link.console:
            raise Unavailable(Failure("refused", "it is a pooler's console, whose address goes after --pgbouncer"))
        settings = dict(zip(("settings", "limits", "login"), self.link.ask(_SETTINGS), strict=True))
        self._own = structs.replace(self._own, datname=settings["login"][0]["database"])
        return settings

    def _activity(self) -> Activity:
        backends, locks, databases, [cost] = self.link.ask(self._query)
        for row in backends:
            if "query" in row:
                row["query"] = " ".join(_PASSWORD.sub(" ...", row["query"]).split())
        work = {row.datname: row for row in _records(databases, Work)}
        own = self._own
        if counted := work.get(own.datname):  # The doctor's own readings are no part of the load.
            transactions, held = counted.transactions - own.transactions, counted.held_s - own.held_s
            work[own.datname] = structs.replace(counted, transactions=transactions, held_s=held)
        self._own = Work(own.datname, own.transactions + 1, 0, own.held_s + float(cost["took"]))
        by_pid = {backend.pid: backend for backend in _records(backends, Backend)}
        return Activity(time.monotonic(), self._run, by_pid, _records(locks, AdvisoryLock), work)


def _records[R: Struct](rows: list[Row], kind: type[R]) -> list[R]:
    try:
        return [msgspec.convert(row, kind, strict=False) for row in rows]
    except msgspec.ValidationError as error:
        raise _unknown(str(error)) from None


def _unknown(why: str) -> Unavailable:
    return Unavailable(Failure("refused", f"its answer is not one that pgweir knows: {why}"))

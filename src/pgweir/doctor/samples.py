"""What is read from PgBouncer's console and from PostgreSQL. Fields have the names of the columns that fill them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from pgweir.doctor.link import Failure, Row

type Pair = tuple[str, str]
"""A database and a user."""


class Gauges(Struct, frozen=True):
    """A row of SHOW POOLS."""

    database: str
    user: str
    pool_mode: str
    cl_active: int
    cl_waiting: int
    sv_active: int
    sv_idle: int
    sv_used: int = 0
    sv_tested: int = 0
    maxwait: int = 0
    maxwait_us: int = 0

    @property
    def clients(self) -> int:
        return self.cl_active + self.cl_waiting

    @property
    def servers(self) -> int:
        return self.sv_active + self.sv_idle + self.sv_used + self.sv_tested

    @property
    def oldest(self) -> float:
        return self.maxwait + self.maxwait_us / 1e6


class Totals(Struct, frozen=True):
    """A row of SHOW STATS. Times are microseconds; a counter that the version lacks is None."""

    database: str
    total_xact_count: int
    total_query_count: int
    total_xact_time: int
    total_wait_time: int
    total_server_assignment_count: int | None = None
    total_server_parse_count: int | None = None
    total_bind_count: int | None = None
    total_client_login_count: int | None = None


class Socket(Struct, frozen=True, gc=False):
    """A row of SHOW CLIENTS or SHOW SERVERS."""

    database: str = ""
    user: str = ""
    state: str = ""
    addr: str = ""
    port: int = 0
    local_port: int = 0
    connect_time: str = ""
    request_time: str = ""
    wait: int = 0
    wait_us: int = 0
    ptr: str = ""
    link: str = ""
    remote_pid: int = 0
    application_name: str = ""
    prepared_statements: int = 0

    @property
    def pair(self) -> Pair:
        return self.database, self.user

    @property
    def identity(self) -> tuple[object, ...]:
        """`ptr` alone is reused at once."""
        return self.ptr, self.port, self.local_port, self.remote_pid, self.connect_time

    @property
    def query_age(self) -> float:
        """Of a client: how long ago it sent the query that is still unanswered; 0 if there is none."""
        return self.wait + self.wait_us / 1e6


class Pulse(Struct, frozen=True):
    """The pooler's gauges and counters, which are cheap enough to read many times a second."""

    at: float
    run: int
    """Rises with each reconnect. Counters of different runs cannot be compared."""
    pools: dict[Pair, Gauges]
    totals: dict[str, Totals]


class Census(Struct, frozen=True):
    """Every connection of the pooler."""

    at: float
    clients: list[Socket]
    servers: list[Socket]
    clock: str
    """The pooler's own time, to the second."""

    def silence(self, client: Socket) -> float:
        """At least how long the client has sent nothing."""
        try:
            then, now = (datetime.fromisoformat(stamp[:19]) for stamp in (client.request_time, self.clock))
        except ValueError:
            return 0.0
        return max(0.0, (now - then).total_seconds() - 1)


class Backend(Struct, frozen=True):
    """A client's row of pg_stat_activity. Without pg_monitor, only the first four are there for other roles."""

    pid: int
    usename: str = ""
    datname: str = ""
    application_name: str = ""
    address: str = ""
    state: str = ""
    wait_event_type: str = ""
    wait_event: str = ""
    xact_age: float = 0.0
    state_age: float = 0.0
    query_start: str = ""
    blockers: str = ""
    query: str = ""

    @property
    def blocked_by(self) -> list[int]:
        return [int(pid) for pid in self.blockers.split()]

    @property
    def idle_in_transaction(self) -> bool:
        return self.state.startswith("idle in")


class AdvisoryLock(Struct, frozen=True):
    pid: int
    key: str


class Work(Struct, frozen=True):
    """A row of pg_stat_database."""

    datname: str
    transactions: int
    sessions: int
    held_s: float


class Activity(Struct, frozen=True):
    """Every client of the server, other than the doctor."""

    at: float
    run: int
    backends: dict[int, Backend]
    locks: list[AdvisoryLock]
    work: dict[str, Work]


class Trace(Struct, frozen=True, kw_only=True):
    """What one address showed during the time that is looked at."""

    kind: Literal["pooler", "server"]
    host: str
    port: str
    label: str
    peer: str
    failure: Failure | None
    """Why the last attempt failed, if it did."""
    settings: dict[str, list[Row]]
    pulses: list[Pulse] = []
    censuses: list[Census] = []
    activities: list[Activity] = []

"""A PostgreSQL server: its slots, its backends and its cores."""

from heapq import heappop, heappush
from typing import final

from mypy_extensions import i64

from pgweir.core.admission import Cap, admit, leave
from pgweir.core.policy import FOREVER, microseconds
from pgweir.core.statements import StatementCache
from pgweir.sim.engine.clock import Event
from pgweir.sim.engine.meter import Meter
from pgweir.sim.engine.world import Caller, Failure, World
from pgweir.stack import Server, errors


@final
class Postgres:
    """Each of its caps is named by the error that it gives."""

    def __init__(self, world: World, server: Server, total: Meter) -> None:
        self.world = world
        self.meter = Meter()
        self.meter.replicas = 1
        self.total = total
        """The connections of all servers together."""
        self.slots = Cap(server.full_error, max(0, server.usable - server.other_connections.value))
        self.connect_us = microseconds(server.connect_time.value)
        self.check_interval_us = microseconds(server.client_connection_check_interval.value)
        self.cpu = Cpu(world, self.meter, server.cores.value if server.cores else FOREVER)
        self._roles = _caps(dict(server.role_limits.value), errors.ROLE_LIMIT)
        self._databases = _caps(dict(server.database_limits.value), errors.DATABASE_LIMIT)

    def login(self, role: str, database: str) -> Backend | Failure:
        caps = [cap for cap in (self._roles.get(role), self.slots, self._databases.get(database)) if cap is not None]
        full = admit(caps)
        if full is not None:
            self.meter.usage.refused += 1
            return Failure("connect_refused", f"FATAL: {full.name}")
        self.meter.opened()
        self.total.opened()
        return Backend(self, caps)


def _caps(limits: dict[str, int], error: str) -> dict[str, Cap]:
    return {name: Cap(error.format(name=name), most) for name, most in limits.items()}


@final
class Backend(Event):
    """A query first gets its CPU time, then waits out the rest."""

    def __init__(self, postgres: Postgres, caps: list[Cap]) -> None:
        super().__init__()
        self.postgres = postgres
        self.statements = StatementCache()
        self.names: dict[int, int] = {}
        """Where no pooler tracks them: the statement that each name stands for here."""
        self.running = False
        self.job: i64 = 0
        """Its number with the CPU, while it is there."""
        self.rest_us: i64 = 0
        self._client: Caller | None = None
        self._caps = caps

    def run(self, client: Caller, cpu_us: i64, rest_us: i64) -> None:
        postgres = self.postgres
        self._client = client
        self.running = True
        postgres.meter.busy += 1
        if cpu_us:
            self.rest_us = rest_us
            postgres.cpu.start(self, cpu_us)
        else:
            postgres.world.work.push(self, postgres.world.now_us + rest_us)

    def fire(self) -> None:
        self.running = False
        self.postgres.meter.busy -= 1
        client = self._client
        if client is None:
            self.disconnect()
        else:
            client.query_done()

    def abort(self) -> None:
        """Cancel the query, if one is running."""
        if self.running:
            self.running = False
            self.postgres.meter.busy -= 1
            self.cancel()
            if self.job:
                self.postgres.cpu.stop(self)

    def disconnect(self) -> None:
        """Its client has gone. Nobody tells a running query, so the backend keeps its slot until that ends."""
        postgres = self.postgres
        self._client = None
        if not self.running:
            leave(self._caps)
            postgres.meter.open -= 1
            postgres.total.open -= 1
            return
        postgres.world.count("orphaned_backends")
        if postgres.check_interval_us:
            phase = postgres.world.random.random()
            postgres.world.after(int(phase * float(postgres.check_interval_us)), self._notice)

    def _notice(self) -> None:
        if self.running:
            self.abort()
            self.disconnect()


@final
class Cpu(Event):
    """Processor sharing: with more queries than cores, all slow down alike. So one clock of work done serves all."""

    def __init__(self, world: World, meter: Meter, cores: i64) -> None:
        super().__init__()
        self._world = world
        self._meter = meter
        self._cores = cores
        self._queries: i64 = 0
        self._jobs: i64 = 0
        self._done_us = 0.0
        self._as_of_us: i64 = 0
        self._ends: list[tuple[float, int, Backend]] = []

    def start(self, backend: Backend, cpu_us: i64) -> None:
        self._change(1)
        self._jobs += 1
        backend.job = self._jobs
        heappush(self._ends, (self._done_us + float(cpu_us), int(self._jobs), backend))
        self._plan()

    def stop(self, backend: Backend) -> None:
        self._change(-1)
        backend.job = 0
        self._plan()

    def fire(self) -> None:
        backend = heappop(self._ends)[2]
        self.stop(backend)
        self._world.work.push(backend, self._world.now_us + backend.rest_us)

    def _speed(self) -> float:
        return 1.0 if self._queries <= self._cores else float(self._cores) / float(self._queries)

    def _change(self, queries: i64) -> None:
        self._done_us += float(self._world.now_us - self._as_of_us) * self._speed()
        self._as_of_us = self._world.now_us
        self._queries += queries
        self._meter.waiting = max(0, self._queries - self._cores)

    def _plan(self) -> None:
        ends = self._ends
        while ends and ends[0][2].job != ends[0][1]:  # Aborted.
            heappop(ends)
        if ends:
            delay_us = max(0, round((ends[0][0] - self._done_us) / self._speed()))
            self._world.work.push(self, self._world.now_us + delay_us)
        else:
            self.cancel()

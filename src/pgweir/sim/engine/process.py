"""One application process: its pool, and that pool's connections to the next layer."""

from typing import final

from mypy_extensions import i64

from pgweir.core.admission import Cap, admit, leave
from pgweir.core.effects import Cause, Close, Open
from pgweir.core.parts import Conn, State, Waiter
from pgweir.core.policy import Policy
from pgweir.sim.engine.meter import Meter
from pgweir.sim.engine.pooler import Instance, ServerPool, turned_away
from pgweir.sim.engine.postgres import Backend
from pgweir.sim.engine.route import Route
from pgweir.sim.engine.world import ROUND_TRIP_US, Caller, Driver, Failure, World


@final
class Process(Driver):
    """Each connection's `data` is its session."""

    def __init__(self, world: World, policy: Policy, route: Route, meter: Meter, sidecar: Instance | None) -> None:
        super().__init__(world, "", policy)
        self.route = route
        self.meter = meter
        self.sidecar = sidecar
        self.requests: i64 = 0
        """In flight."""
        self.statement_names: i64 = 0

    def start(self) -> Process:
        self.pool.data = self
        self.meter.pools.append(self.pool)
        self.pool.keep_minimum(True, self.world.now_us)
        return self

    def stop(self) -> None:
        """Exiting is the one thing that closes a leaked connection."""
        self.pool.stop(self.world.now_us)
        for conn in self.pool.conns:
            if isinstance(conn.data, Session) and conn.data.leaked:
                self.meter.leaked -= 1
                self.pool.discard(conn, self.world.now_us)

    def open(self, effect: Open) -> None:
        fleet = self.route.fleet
        effect.conn.data = session = Session(self, effect.conn)
        delay_us = self.route.postgres.connect_us if fleet is None else fleet.connect_us
        self.world.work.push(session, self.world.now_us + delay_us)

    def clean(self, conn: Conn) -> None:
        self.world.work.push(conn.data, self.world.now_us + ROUND_TRIP_US)

    def close(self, effect: Close) -> None:
        session: Session = effect.conn.data
        session.hang_up()
        effect.conn.data = None
        self.meter.open -= 1
        self.pool.closed(effect.conn, self.world.now_us)


@final
class Session(Caller):
    """A connection to a server or a pooler. It is an event while it connects, and while its pool tests it."""

    def __init__(self, process: Process, conn: Conn) -> None:
        super().__init__()
        self.process = process
        self.conn = conn
        self.servers: ServerPool | None = None
        self.server: Conn | None = None
        """The pooler's connection that is linked to it."""
        self.backend: Backend | None = None
        self.in_transaction = False
        self.leaked = False
        self.runs: dict[int, int] | None = None
        self.names: dict[int, int] | None = None
        """The name of each statement that it has prepared."""
        self.named: i64 = 0
        self.names_given: i64 = 0
        self._caps: list[Cap] | None = None

    def link(self, server: Conn) -> None:
        self.server = server
        self.backend = server.data

    def unlink(self) -> None:
        """Give the server back to the pooler."""
        servers, server = self.servers, self.server
        if servers is not None and server is not None:
            self.server = self.backend = None
            servers.give_back(server)

    def hang_up(self) -> None:
        """Close the socket. A pooler drops a server that is in the middle of something."""
        backend, server = self.backend, self.server
        if self._caps is not None:
            leave(self._caps)
            self._caps = None
        if backend is None:
            return
        if server is None:
            backend.disconnect()
        elif backend.running or self.in_transaction:
            server.pool.discard(server, self.process.world.now_us)
        else:
            self.unlink()
        self.server = self.backend = None

    def was_closed_idle(self) -> bool:
        """Whether the next layer has closed it for idleness; a pool finds out only by using it."""
        return self.process.world.now_us - self.conn.idle_since_us > self.process.route.idle.after_us

    def fire(self) -> None:
        if self.conn.state is State.OPENING:
            self._log_in()
        elif self.was_closed_idle():
            self.process.pool.discard(self.conn, self.process.world.now_us)
        elif self.backend is None:
            self._visit_server()  # A pooler passes the test on, like any query.
        else:
            self._ready()

    def _log_in(self) -> None:
        route = self.process.route
        fleet, rules = route.fleet, route.rules
        if fleet is None or rules is None:
            backend = route.postgres.login(route.user, route.database)
            if isinstance(backend, Failure):
                self._fail(backend)
            else:
                self.backend = backend
                self._ready()
            return
        # A load balancer picks an instance per TCP connection.
        instance = self.process.sidecar or fleet.shared[fleet.world.random.randrange(len(fleet.shared))]
        caps = instance.caps(rules, route.user)
        full = admit(caps)
        if full is not None:
            self._fail(turned_away(full))
            return
        self._caps = caps
        self.servers = servers = instance.pool(rules, route.postgres)
        if servers.welcomed:
            self._ready()
        else:
            self._visit_server()

    def _visit_server(self) -> None:
        assert self.servers is not None
        waiter = Waiter(self)
        waiter.patient = self.conn.state is State.OPENING
        server = self.servers.pool.acquire(waiter, self.process.world.now_us)
        if server is not None:
            self.granted(server)

    def granted(self, conn: Conn) -> None:
        if self.conn.state is State.OPENING or self.process.route.shares_servers:
            conn.pool.release(conn, self.process.world.now_us)
        else:
            self.link(conn)
        self._ready()

    def denied(self, cause: Cause, refusal: object) -> None:
        assert self.servers is not None
        self._fail(self.servers.failure(cause, refusal))

    def _ready(self) -> None:
        process = self.process
        self.conn.idle_since_us = process.world.now_us
        if self.conn.state is State.OPENING:
            process.meter.opened()
            process.pool.opened(self.conn, process.world.now_us)
        else:
            process.pool.cleaned(self.conn, process.world.now_us)

    def _fail(self, failure: Failure) -> None:
        process = self.process
        if self.conn.state is State.OPENING:
            self.hang_up()
            self.conn.data = None
            process.meter.usage.refused += 1
            process.pool.refused(self.conn, failure, process.world.now_us)
        else:
            process.pool.discard(self.conn, process.world.now_us)

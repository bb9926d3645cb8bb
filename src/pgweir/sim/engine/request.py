"""One attempt at a request, from its arrival to its answer; and the service that sends and counts them.

    WAITING -> ACQUIRING -> QUEUED (at a pooler) -> RUNNING -> ... again for each transaction ... -> FINISHING

A caller that gives up is answered at once, but the attempt may go on without it, and hold what it holds.
"""

from enum import Enum, auto
from typing import Final, final

from mypy_extensions import i64

from pgweir.core.effects import Cause
from pgweir.core.parts import Conn, Waiter
from pgweir.core.policy import FOREVER, microseconds
from pgweir.core.queue import on_grid
from pgweir.sim.engine.books import Books, Tally
from pgweir.sim.engine.clock import Event
from pgweir.sim.engine.dice import Draws, Shape
from pgweir.sim.engine.postgres import Backend
from pgweir.sim.engine.process import Process, Session
from pgweir.sim.engine.route import Route, Timeout
from pgweir.sim.engine.statements import Statements
from pgweir.sim.engine.world import ROUND_TRIP_US, Caller, Failure, World
from pgweir.stack import TICK, Service, errors

MAX_IN_FLIGHT: Final = 2_000_000

_TICK_US: Final = microseconds(TICK)
_DEADLINE: Final = Failure("deadline", "the caller's own deadline passes, such as: context deadline exceeded")
_NO_REPLICA: Final = Failure("no_replica", "no replica is ready: 503 Service Unavailable")
_SHUT_DOWN: Final = Failure("replica_stopped", "the replica is killed at the end of its grace period")
_POOL_QUEUE_FULL: Final = Failure("queue_full", "the pool has too many requests waiting")
_TRANSACTION_BLOCK: Final = Failure("transaction_block", f"FATAL: {errors.TRANSACTION_BLOCK}")


class Phase(Enum):
    WAITING = auto()  # To be sent again.
    ACQUIRING = auto()
    QUEUED = auto()
    RUNNING = auto()
    FINISHING = auto()


class Errand(Enum):
    """A driver's own trip to the server, before or after a query."""

    NONE = auto()
    PREPARED = auto()
    RESET = auto()


class Asker(Event):
    """A caller who waits for its answer before it asks again."""

    def answered(self, failed: bool) -> None:
        raise NotImplementedError


@final
class Traffic:
    """A service's requests: what they do, where they go, and where they are counted."""

    def __init__(self, world: World, books: Books, index: i64, service: Service, route: Route, cores: bool) -> None:
        work = service.work
        self.world = world
        self.books = books
        self.index = index
        self.route = route
        self.serving: list[Process] = []
        self.start_us: i64 = 0
        self.arrivals: i64 = 0
        self.in_flight: i64 = 0
        self.errors: dict[str, str] = {}
        self.spare: list[Request] = []
        self.shape = Shape(work)
        self.cpu_share = work.cpu_time.value / work.query_time.value if work.cpu_time and cores else 0.0
        self.statements = Statements(world, service, route)
        self.transactions: i64 = work.transactions.value
        self.other_us = microseconds(work.other_time.value)
        self.keeps = work.hold.value == "request"
        self.pins = work.in_transaction.value
        self.nests = work.nested.value
        self.resets = service.pool.traits.resets
        self.barges = service.pool.traits.barges
        self.deadline_us = microseconds(work.deadline.value)
        self.on_deadline = work.on_deadline.value
        self.retries: i64 = work.retries.value
        self.retry_us = max(ROUND_TRIP_US, microseconds(work.retry_delay.value))
        self._timed_out = Failure("acquire_timeout", service.pool.timeout_error)

    def arrive(self, seed: i64, asker: Asker | None) -> None:
        now_us = self.world.now_us
        self.arrivals += 1
        self.attempt(self.books.arrived(self.index, now_us - self.start_us), now_us, 0, seed, asker).send()

    def attempt(self, tally: Tally, arrived_us: i64, retries: i64, seed: i64, asker: Asker | None) -> Request:
        self.in_flight += 1
        if len(self.spare) == 0:
            if self.in_flight > MAX_IN_FLIGHT:
                raise MemoryError
            fresh = Request(self, tally)
            fresh.waiter.data = fresh
            self.spare.append(fresh)
        request = self.spare.pop()
        request.prepare(tally, arrived_us, retries, seed, asker)
        return request

    def pool_failure(self, cause: Cause, refusal: object) -> Failure:
        """What the application's own pool raises."""
        if cause is Cause.TIMEOUT:
            return self._timed_out
        if cause is Cause.QUEUE_FULL:
            return _POOL_QUEUE_FULL
        return refusal if cause is Cause.REFUSED and isinstance(refusal, Failure) else _SHUT_DOWN


@final
class Deadline(Event):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request

    def fire(self) -> None:
        self._request.give_up()


@final
class Request(Caller):
    """As an event it is the end of a pause, or a timeout on what it is doing."""

    def __init__(self, traffic: Traffic, tally: Tally) -> None:
        super().__init__()
        self.waiter = Waiter()
        self._traffic = traffic
        self._world = traffic.world
        self._tally = tally
        self._draws = Draws(traffic.shape)
        self._asker: Asker | None = None
        self._phase = Phase.WAITING
        self._process: Process | None = None
        self._session: Session | None = None
        self._outer: Session | None = None  # Held while a nested acquire does the work.
        self._deadline: Deadline | None = None
        self._timeout: Timeout | None = None
        self._answered = False
        self._errand = Errand.NONE
        self._retries: i64 = 0
        self._left: i64 = 0
        self._duration_us: i64 = 0
        self._arrived_us: i64 = 0
        self._since_us: i64 = 0
        self._application_queue_us: i64 = 0
        self._pooler_queue_us: i64 = 0
        self._connecting_us: i64 = 0
        self._server_us: i64 = 0

    def prepare(self, tally: Tally, arrived_us: i64, retries: i64, seed: i64, asker: Asker | None) -> None:
        self._tally = tally
        self._arrived_us = arrived_us
        self._retries = retries
        self._draws.begin(seed)
        self._asker = asker
        self._phase = Phase.WAITING
        self._left = self._traffic.transactions
        self._answered = False
        self._errand = Errand.NONE
        self._application_queue_us = self._pooler_queue_us = self._connecting_us = self._server_us = 0

    def send(self) -> None:
        traffic, world = self._traffic, self._world
        if len(traffic.serving) == 0:
            self._fail(_NO_REPLICA, False)
            return
        self._process = process = traffic.serving[self._draws.process(len(traffic.serving))]
        process.requests += 1
        if traffic.deadline_us < FOREVER:
            self._deadline = deadline = self._deadline or Deadline(self)
            world.timers.push(deadline, world.now_us + traffic.deadline_us)
        self._acquire()

    def fire(self) -> None:
        if self._timeout is not None:
            self._time_out(self._timeout)
        elif self._phase is Phase.WAITING:
            self.send()
        elif self._session is None:
            self._succeed()
        else:
            self._let_go(self._session)

    # Getting a connection, and a server.

    def _acquire(self) -> None:
        assert self._process is not None
        self._phase = Phase.ACQUIRING
        conn = self._process.pool.acquire(self.waiter, self._world.now_us)
        if conn is not None:
            self._take(conn.data)

    def granted(self, conn: Conn) -> None:
        now_us, since_us = self._world.now_us, self.waiter.since_us
        waited_us = now_us - since_us
        # If the connection has only just been opened, its connect took up the end of the wait.
        connecting_us = min(waited_us, now_us - conn.born_us) if conn.opened_us == now_us else 0
        self._connecting_us += connecting_us
        if self._phase is Phase.ACQUIRING:
            self._application_queue_us += waited_us - connecting_us
            conn.idle_since_us = now_us
            self._take(conn.data)
        elif self._session is not None:
            self._pooler_queue_us += waited_us - connecting_us
            self._session.link(conn)
            self._run(self._session)
        else:  # PgBouncer notices that a waiter has hung up only when its turn comes.
            conn.pool.release(conn, now_us)
            self._end()

    def denied(self, cause: Cause, refusal: object) -> None:
        session = self._session
        if self._phase is Phase.ACQUIRING:
            self._fail(self._traffic.pool_failure(cause, refusal), False)
        elif session is None or session.servers is None:
            self._end()
        else:
            self._fail(
                session.servers.failure(cause, refusal), cause is not Cause.SHED and cause is not Cause.QUEUE_FULL
            )

    def _take(self, session: Session) -> None:
        self._session = session
        if session.was_closed_idle():
            self._fail(self._traffic.route.idle.failure, True)
        else:
            self._begin(session)

    def _begin(self, session: Session) -> None:
        self._since_us = self._world.now_us
        servers = session.servers
        if servers is not None and session.backend is None:
            self._phase = Phase.QUEUED
            server = servers.pool.acquire(self.waiter, self._world.now_us)
            if server is None:
                return
            session.link(server)
        self._run(session)

    # A transaction.

    def _run(self, session: Session) -> None:
        traffic, backend = self._traffic, session.backend
        assert backend is not None
        self._phase = Phase.RUNNING
        if self._errand is Errand.RESET:
            backend.run(self, 0, ROUND_TRIP_US)
            return
        session.in_transaction = traffic.pins
        if traffic.route.refuses_block:
            session.in_transaction = True
            self._fail(_TRANSACTION_BLOCK, True)
            return
        if traffic.nests and self._outer is None:
            self._outer, self._session = session, None
            if not traffic.pins:
                self._leave_server(session)
            self._acquire()
            return
        statements = traffic.statements
        if self._errand is not Errand.PREPARED:
            self._duration_us = self._draws.transaction_us()
            if (session.named < statements.to_name or statements.untracked) and self._prepare(session, backend):
                return
        self._errand = Errand.NONE
        duration_us = self._duration_us
        if statements.cached:
            duration_us += statements.parse_us(backend, self._draws.statement)
        elif statements.untracked and (failure := statements.bind(session, backend, self._draws.statement)):
            self._fail(failure, False)
            return
        timeout = traffic.route.query
        if timeout.after_us < FOREVER:
            self._arm(timeout, self._since_us if timeout.by_pooler else self._world.now_us)
        cpu_us = i64(float(duration_us) * traffic.cpu_share)
        self._since_us = self._world.now_us
        backend.run(self, cpu_us, duration_us - cpu_us)

    def _prepare(self, session: Session, backend: Backend) -> bool:
        """Prepare the statement if the driver would now. True if the query cannot follow at once."""
        statements = self._traffic.statements
        if not statements.is_due(session, self._draws.statement):
            return False
        failure = statements.prepare(session, backend, self._draws.statement)
        if failure is not None:
            self._fail(failure, False)
        elif statements.apart:
            self._errand = Errand.PREPARED
            backend.run(self, 0, ROUND_TRIP_US)
        return failure is not None or statements.apart

    def query_done(self) -> None:
        traffic, session = self._traffic, self._session
        assert session is not None
        self._disarm()
        if self._errand is Errand.RESET:
            self._give_back(session)
            return
        if self._errand is Errand.PREPARED:
            self._leave_server(session)
            self._begin(session)
            return
        self._server_us += self._world.now_us - self._since_us
        self._left -= 1
        if not traffic.keeps:
            self._let_go(session)
            return
        if not traffic.pins:
            self._leave_server(session)
        if self._left > 0:
            self._begin(session)
        elif session.in_transaction and traffic.route.idle_in_transaction.after_us < traffic.other_us:
            self._phase = Phase.FINISHING
            self._arm(traffic.route.idle_in_transaction, self._world.now_us)
        else:
            self._pause()

    def _pause(self) -> None:
        self._phase = Phase.FINISHING
        self._world.work.push(self, self._world.now_us + self._traffic.other_us)

    def _leave_server(self, session: Session) -> None:
        session.in_transaction = False
        if self._traffic.route.shares_servers:
            session.unlink()

    def _let_go(self, session: Session) -> None:
        """The application is done with its connection."""
        traffic = self._traffic
        if self._left == 0 and self._draws.leaks:
            self._leak(session)
        elif traffic.resets:
            self._leave_server(session)
            self._errand = Errand.RESET
            self._begin(session)
        elif self._left > 0 and traffic.barges and session.process.pool.waiting > 0:
            self._leave_server(session)
            self._begin(session)
        else:
            self._give_back(session)

    def _leak(self, session: Session) -> None:
        session.leaked = True
        session.process.meter.leaked += 1
        self._world.count("leaks")
        if session.in_transaction:
            self._world.after(self._traffic.route.idle_in_transaction.after_us, session.hang_up)
        else:
            self._leave_server(session)
        self._go_on()

    def _give_back(self, session: Session) -> None:
        self._release(session)
        self._go_on()

    def _release(self, session: Session) -> None:
        self._leave_server(session)
        session.process.pool.release(session.conn, self._world.now_us)

    def _go_on(self) -> None:
        self._session = None
        self._errand = Errand.NONE
        if self._left > 0:
            self._acquire()
        elif self._traffic.other_us > 0 and not self._traffic.keeps:
            self._release_outer()
            self._pause()
        else:
            self._succeed()

    def _release_outer(self) -> None:
        if self._outer is not None:
            self._release(self._outer)
            self._outer = None

    # Timeouts.

    def _arm(self, timeout: Timeout, since_us: i64) -> None:
        time_us = max(since_us + timeout.after_us, self._world.now_us)
        self._timeout = timeout
        self._world.timers.push(self, on_grid(time_us, _TICK_US) if timeout.by_pooler else time_us)

    def _disarm(self) -> None:
        self.cancel()
        if self._timeout is not None:
            self._timeout = None

    def _time_out(self, timeout: Timeout) -> None:
        if not timeout.by_pooler:
            self._abort_query()
        self._fail(timeout.failure, timeout.failure.cause != "statement_timeout")

    def _abort_query(self) -> None:
        if self._session is not None and self._session.backend is not None:
            self._session.backend.abort()

    def give_up(self) -> None:
        """The caller's deadline has passed."""
        reaction, session, process = self._traffic.on_deadline, self._session, self._process
        assert process is not None
        self._answer(_DEADLINE)
        if reaction == "continue":
            return
        servers = session.servers if session is not None and self._phase is not Phase.FINISHING else None
        if servers is not None and servers.fleet.own:
            servers.pool.give_up(self.waiter, self._world.now_us)
        if self._phase is Phase.ACQUIRING:
            process.pool.cancel(self.waiter)
        elif self._phase is Phase.QUEUED and servers is not None and not servers.fleet.own:
            # PgBouncer keeps the waiter: a cancel does nothing to it, and a hang-up is not noticed.
            self._left = min(self._left, 1)
            if reaction == "disconnect":
                self._drop(True)
            return
        elif reaction == "cancel":
            self._abort_query()
        self._fail(_DEADLINE, reaction == "disconnect" and self._phase is not Phase.FINISHING)

    # The end.

    def _drop(self, broken: bool) -> None:
        session, self._session = self._session, None
        if session is not None and broken:
            session.process.pool.discard(session.conn, self._world.now_us)
        elif session is not None:
            self._release(session)
        self._release_outer()

    def _fail(self, failure: Failure, broken: bool) -> None:
        self._disarm()
        self._drop(broken)
        self._answer(failure)
        self._end()

    def _answer(self, failure: Failure) -> None:
        if self._answered:
            return
        traffic, now_us = self._traffic, self._world.now_us
        self._answered = True
        if self._retries < traffic.retries:
            self._tally.retries += 1
            again = traffic.attempt(
                self._tally, self._arrived_us, self._retries + 1, self._draws.retry_seed(), self._asker
            )
            self._world.work.push(again, now_us + traffic.retry_us)
        else:
            traffic.errors.setdefault(failure.cause, failure.text)
            traffic.books.failed(self._tally, failure.cause, now_us - traffic.start_us)
            if self._asker is not None:
                self._asker.answered(True)

    def _succeed(self) -> None:
        self._release_outer()
        if not self._answered:
            traffic, tally, now_us = self._traffic, self._tally, self._world.now_us
            traffic.books.succeeded(traffic.index, tally, now_us - self._arrived_us, now_us - traffic.start_us)
            tally.application_queue_us += float(self._application_queue_us)
            tally.pooler_queue_us += float(self._pooler_queue_us)
            tally.connecting_us += float(self._connecting_us)
            tally.server_us += float(self._server_us)
            if self._asker is not None:
                self._asker.answered(False)
        self._end()

    def _end(self) -> None:
        if self._process is not None:
            self._process.requests -= 1
            self._process = None
        if self._deadline is not None:
            self._deadline.cancel()
        self._traffic.in_flight -= 1
        self._traffic.spare.append(self)

"""What becomes of a service's prepared statements, in its driver and on the server."""

from typing import final

from mypy_extensions import i64

from pgweir.core.policy import microseconds
from pgweir.sim.engine.postgres import Backend
from pgweir.sim.engine.process import Session
from pgweir.sim.engine.route import Route
from pgweir.sim.engine.world import Failure, World
from pgweir.stack import Service, errors


@final
class Statements:
    """With no tracking, a driver trusts that the backend is the one that it has always talked to."""

    def __init__(self, world: World, service: Service, route: Route) -> None:
        pool, work = service.pool, service.work
        named = pool.prepared_statements.value
        tracked = route.rules.tracked_statements if route.rules else 0
        self._world = world
        self._offset: i64 = world.random.randrange(1 << 40)  # Tells this service's statements from others'.
        self._parse_us = microseconds(work.parse_time.value)
        self._driver_keeps: i64 = pool.statement_cache_size.value
        self._server_keeps: i64 = (tracked or self._driver_keeps) if named else 0
        self._traits = pool.traits
        self._deallocates = pool.traits.rollback_deallocates and route.opens_blocks
        self.untracked = named and route.shares_servers and not tracked
        self.cached = not self.untracked and (self._parse_us > 0 or (work.statements.value > 1 and named))
        self.apart = named and route.shares_servers and pool.traits.prepares_apart and not route.opens_blocks
        """Preparing is a transaction of its own, which queues at the pooler like any other."""
        self.to_name: i64 = work.statements.value if self.untracked or self.apart else 0
        """How many a session names before there is nothing more to follow."""

    def is_due(self, session: Session, number: int) -> bool:
        """Count a run of a statement, and say whether the driver now prepares it."""
        runs = session.runs = session.runs or {}
        if session.names is not None and number in session.names:
            session.names[number] = session.names.pop(number)  # The most recently used comes last.
            return False
        runs[number] = runs.get(number, 0) + 1
        return runs[number] >= self._traits.prepares_on_run

    def prepare(self, session: Session, backend: Backend, number: int) -> Failure | None:
        name = self._new_name(session, number)
        if self.untracked:
            if name in backend.names:
                self._roll_back(session, backend)
                return self._failure("prepared_statement_exists", errors.STATEMENT_EXISTS, name)
            backend.names[name] = self._offset + number
        names = session.names = session.names or {}
        names[number] = name
        if len(names) > self._driver_keeps:
            self._forget(session, next(iter(names)))
        session.named = len(names)
        return None

    def bind(self, session: Session, backend: Backend, number: int) -> Failure | None:
        """Run a statement that nobody tracks."""
        name = None if session.names is None else session.names.get(number)
        if name is None or backend.names.get(name) == self._offset + number:
            return None
        if name in backend.names:
            return Failure("wrong_statement", "no error: another client's statement of the same name runs")
        if self._traits.prepares_again:
            self._forget(session, number)
        self._roll_back(session, backend)
        return self._failure("prepared_statement_missing", errors.STATEMENT_MISSING, name)

    def parse_us(self, backend: Backend, number: i64) -> i64:
        """The extra time, if this backend does not have the statement."""
        if backend.statements.use(self._offset + number):
            return 0
        if backend.statements.evict(self._server_keeps) is not None and self._server_keeps > 0:
            self._world.count("reparses")
        return self._parse_us

    def _roll_back(self, session: Session, backend: Backend) -> None:
        """The server that has just come free is the first to be reused, so `DEALLOCATE ALL` reaches that one."""
        if self._deallocates:
            if session.named > 0:
                backend.names.clear()
            session.names = session.runs = None
            session.named = 0

    def _forget(self, session: Session, number: int) -> None:
        if session.names is not None and session.runs is not None:
            del session.names[number], session.runs[number]
            session.named = len(session.names)

    def _new_name(self, session: Session, number: int) -> int:
        if self._traits.names_by == "text":
            return self._offset + number
        if self._traits.names_by == "process":
            session.process.statement_names += 1
            return session.process.statement_names
        session.names_given += 1
        return session.names_given

    def _failure(self, cause: str, error: str, name: int) -> Failure:
        return Failure(cause, "ERROR: " + error.format(name=self._traits.statement_name.format(name)))
